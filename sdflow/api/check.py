"""`sdflow.check`: all that keeps a function from compiling, at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sdflow.api.call_traces import CallTracer
from sdflow.api.program import Program
from sdflow.errors import Refusal, Refused, Unsupported
from sdflow.frontend.arrays.arguments import Spec
from sdflow.frontend.python.strategy import Strategy
from sdflow.frontend.python.tracing import Traced, trace
from sdflow.runtime.calling.views import view_of


def check(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Refusal]:
    """Every refusal that a call with these arguments would meet; none if it compiles. Nothing runs.

    A statement that needs the value of a refused one is passed over, so mending one may bring out more.
    """
    program = function if isinstance(function, Program) else Program(function)
    checker = _Checker(program.__sdflow_function__, returns_views=True)
    try:
        with suppress(_Found):
            program.resolve(args, kwargs, reuse=False, apart=checker)
    except Unsupported as error:  # of the arguments themselves
        checker.refusals.append(_refusal(error))
    return checker.refusals


class _Found(Exception):
    """There are refusals, and so there is no graph."""


@dataclass(eq=False)
class _Checker(CallTracer):
    """Traces again and again, each time without the statements that were refused."""

    refusals: list[Refusal] = field(default_factory=list)

    def trace(self, specs: Mapping[str, Spec], sizes: Mapping[str, int]) -> Traced:
        while True:
            skipped = {(one.location.file, one.location.line) for one in self.refusals if one.location}
            try:
                traced = trace(self.function, specs, sizes, view_of, (), Strategy(can_raise_late=True, skipped=skipped))
            except (Unsupported, Refused) as error:
                place = (refusal := _refusal(error)).location
                if place is None or (place.file, place.line) in skipped:
                    self.refusals += [refusal] * (place is None)
                    raise _Found from None
                self.refusals.append(refusal)
            else:
                if self.refusals:
                    raise _Found
                return traced


def _refusal(error: Unsupported | Refused) -> Refusal:
    return error.refusal if isinstance(error, Refused) else Refusal(error.cause, error.location, remedy=error.remedy)
