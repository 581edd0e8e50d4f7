"""The tests that make compiled code raise where Python does.

Each operation emits its own. When the trace is complete, `pruning` removes those that cannot fail, and `hoisting`
moves the rest out of the loops that do not change them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

from sdflow.frontend.arrays.drafts import Draft, Fork, Item
from sdflow.frontend.arrays.values import Number
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Op, Raise, Scalar, op

AnyFork = TypeVar("AnyFork", bound=Fork)


@dataclass(frozen=True)
class Check(Fork):
    """A branch for the rare case.

    A test for an int that wraps has `operations`. If any are listed, it is needed only if one of them can.
    """

    operations: tuple[Op, ...] | None = None

    def cancel(self) -> None:
        self.then.items.clear()


def only_if(branch: AnyFork, test: Scalar) -> AnyFork:
    return replace(branch, condition=op("logical_and", test, branch.condition))


def rare_branch(t: Tracer, condition: Scalar, operations: tuple[Op, ...] | None) -> Check:
    t.note_reads(condition)
    t.emit(branch := Check(condition, t.new_draft(assuming=()), Draft(), t.location, operations))
    return branch


def check(
    t: Tracer, fails: Scalar, error: type[Exception], message: str, operations: tuple[Op, ...] | None = None
) -> Check:
    branch = rare_branch(t, fails, operations)
    with t.inside(branch.then):
        t.fail(error, message)
    return branch


def only_checks(draft: Draft) -> bool:
    return all(raises(item) or (isinstance(item, Check) and item.then.is_empty) for item in draft.flat())


def speculate(t: Tracer, draft: Draft, taken: Number) -> None:
    """Emit the checks of an arm whose value is computed on every path."""
    for item in draft.flat():
        assert isinstance(item, Fork)
        t.note_reads(taken.tree)
        t.emit(only_if(item, taken.tree))


def raises(item: Item) -> bool:
    """Whether this is a branch that does nothing but raise."""
    return isinstance(item, Fork) and [*map(type, item.then.flat())] == [Raise] and item.otherwise.is_empty
