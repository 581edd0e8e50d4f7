"""The ends of paths, and the places that they lead to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

from sdflow.frontend.arrays.drafts import Draft
from sdflow.frontend.arrays.tracer import RUN_TIME_ERRORS
from sdflow.frontend.arrays.values import Failure, Value
from sdflow.frontend.python.forms import UNBOUND
from sdflow.frontend.python.tracer import Tracer


@dataclass(frozen=True)
class Arrival:
    """The end of one path, and the variables there."""

    draft: Draft
    variables: dict[str, Value]

    def value(self, name: str) -> Value:
        return self.variables.get(name, UNBOUND)


@dataclass
class Target:
    """A place that paths lead to: the end of `draft`, if that is given."""

    draft: Draft | None = None
    arrivals: list[Arrival] = field(default_factory=list)

    def arrive(self, t: Tracer, variables: dict[str, Value]) -> None:
        self.arrivals.append(Arrival(t.draft, dict(variables)))

    def jump(self, t: Tracer, variables: dict[str, Value]) -> None:
        """Arrive from elsewhere than the end. If that may not happen, neither may what is traced from here on."""
        self.arrive(t, variables)
        left = [*takewhile(lambda draft: draft is not self.draft, t.draft.path())]
        if self.draft and any(draft.may_be_skipped for draft in left):
            for draft in (*left, self.draft):
                draft.conditional = draft.may_be_skipped = True


class Unreachable(Exception):
    """An expression has no value, since every path through it raises."""


def attempt(t: Tracer, step: Callable[[], bool]) -> bool:
    """Trace a step, and say whether its end is reached. An error on a path that may not be taken joins the graph."""
    try:
        return step()
    except Failure as failure:
        if not t.draft.conditional or failure.error not in RUN_TIME_ERRORS:
            raise
        t.fail(failure.error, failure.message)
        for draft in t.draft.path():
            draft.conditional = True  # a later error must not overtake this one
    except Unreachable:
        pass
    return False
