"""The ends of paths, and the places that they lead to."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

from sdflow.frontend.arrays.drafts import Draft
from sdflow.frontend.arrays.values import Failure, Value
from sdflow.frontend.python.heap import Instance, members_by_key, store_of, value_in
from sdflow.frontend.python.tracer import Tracer


@dataclass(frozen=True)
class Arrival:
    """The end of one path, and the variables and cells there."""

    draft: Draft
    variables: dict[str, Value]

    def value(self, name: str) -> Value:
        return value_in(self.variables, name)


@dataclass
class Target:
    """A place that paths lead to: the end of `draft`, if that is given. It was set up at the time `opened`."""

    draft: Draft | None = None
    opened: int = 0
    arrivals: list[Arrival] = field(default_factory=list)

    def arrive(self, t: Tracer, variables: dict[str, Value]) -> None:
        self.arrivals.append(Arrival(t.draft, variables | t.heap.snapshot()))

    def jump(self, t: Tracer, variables: dict[str, Value]) -> None:
        """Arrive from elsewhere than the end. If that may not happen, neither may what is traced from here on."""
        self.arrive(t, variables)
        left = [*takewhile(lambda draft: draft is not self.draft, t.draft.path())]
        if not self.draft or any(draft.may_be_skipped for draft in left):
            memo: dict[int, Value] = {}  # other paths may go on to change what was made on the way
            saved = self.arrivals[-1].variables
            saved |= {name: _snapshot(t, value, self.opened, memo) for name, value in saved.items()}
        if self.draft and any(draft.may_be_skipped for draft in left):
            for draft in (*left, self.draft):
                draft.conditional = draft.may_be_skipped = True


def _snapshot(t: Tracer, value: Value, since: int, memo: dict[int, Value]) -> Value:
    """The value with copies of the lists, dicts and objects in it that were made after `since`."""
    if isinstance(value, tuple):
        members = [_snapshot(t, member, since, memo) for member in value]
        return value if all(map(operator.is_, members, value)) else getattr(value, "_make", tuple)(members)
    store = store_of(value)
    if not since or t.heap.born.get(id(store), 0) < since:
        return value
    if id(store) not in memo:
        copy = Instance(value.cls, dict(store)) if isinstance(value, Instance) else store.copy()
        memo[id(store)] = t.created(copy, t.containers[id(store)].site)
        for key, member in (members_by_key(value) or {}).items():
            store_of(copy)[key] = _snapshot(t, member, since, memo)
        if id(store) in t.heap.copied:
            t.heap.copied[id(store_of(copy))] = t.heap.copied[id(store)]
    return memo[id(store)]


class Unreachable(Exception):
    """An expression has no value, since every path through it raises."""


def attempt(t: Tracer, step: Callable[[], bool]) -> bool:
    """Trace a step, and say whether its end is reached. An error on a path that may not be taken joins the graph."""
    try:
        return step()
    except Failure as failure:
        if not t.draft.conditional or not t.can_raise(failure.error):
            raise
        t.raise_error(failure.error, failure.message)
        for draft in t.draft.path():
            draft.conditional = True  # a later error must not overtake this one
    except Unreachable:
        pass
    return False
