"""Tracing a function to call it. Unlike a graph that is handed out, such a one may rely on the call's help."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sdflow.api.progress import progress
from sdflow.api.specs import Path
from sdflow.errors import Unsupported
from sdflow.frontend.arrays.arguments import Spec
from sdflow.frontend.python.strategy import Strategy
from sdflow.frontend.python.tracing import Traced, trace
from sdflow.runtime.calling.views import view_of


@dataclass(eq=False)
class CallTracer:
    """A global or an attribute is built into the graph until it changes. From then on it is an argument.

    `unread` are the places, among the arguments, of the lists that the function has only added to.
    """

    function: Callable[..., Any]
    returns_views: bool
    unread: frozenset[Path] = frozenset()
    _seen: dict[Hashable, Sequence[object]] = field(default_factory=dict)
    _varying: set[Hashable] = field(default_factory=set)

    def trace(self, specs: Mapping[str, Spec], sizes: Mapping[str, int]) -> Traced:
        def attempt(varying: set[Hashable]) -> Traced:
            strategy = Strategy(can_raise_late=True)
            with progress("reading the function"):
                traced = trace(self.function, specs, sizes, view_of if self.returns_views else None, varying, strategy)
            self.unread |= {key for key, is_all in strategy.appended.items() if is_all and isinstance(key, tuple)}
            return traced

        try:
            traced = attempt(self._varying)
        except Unsupported:  # with these arguments, one of the numbers may have to be a constant
            if not self._varying:
                raise
            return attempt(set())
        changed = [key for key, values in traced.numbers.items() if self._seen.get(key, values) != values]
        self._seen |= traced.numbers
        for key in changed:
            with contextlib.suppress(Unsupported):  # it has to be a constant, as the length of a tuple does
                traced = attempt(self._varying | {key})
                self._varying.add(key)
        return traced
