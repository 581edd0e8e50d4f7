"""The one record of changes to a graph. It serves rollback, undo and the invalidation of cached analysis."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from sdflow.ir.element import Element


class Change(NamedTuple):
    element: Element
    attribute: str
    old: Any
    new: Any


@dataclass
class Transaction:
    """Changes that are undone together."""

    label: str
    changes: list[Change] = field(default_factory=list)

    def revert(self, keep: int = 0) -> None:
        for change in reversed(self.changes[keep:]):
            change.element.restore(change.attribute, change.old)

    def replay(self) -> None:
        for change in self.changes:
            change.element.restore(change.attribute, change.new)


class Journal:
    """Every attribute of an element holds an immutable value, so every change is one assignment."""

    def __init__(self) -> None:
        self.done: list[Transaction] = []
        self.undone: list[Transaction] = []
        self._open: Transaction | None = None

    def record(self, change: Change) -> None:
        with self.transaction("Edit") as transaction:
            transaction.changes.append(change)

    @contextmanager
    def transaction(self, label: str) -> Iterator[Transaction]:
        """Group changes, and roll them back on an exception. An inner transaction joins the outer one."""
        outermost = self._open is None
        transaction = self._open = self._open or Transaction(label)
        start = len(transaction.changes)
        try:
            yield transaction
        except BaseException:
            transaction.revert(start)
            del transaction.changes[start:]
            raise
        finally:
            if outermost:
                self._open = None
        if outermost and transaction.changes:
            self.done.append(transaction)
            self.undone.clear()

    @contextmanager
    def trial(self) -> Iterator[Transaction]:
        """Changes that are always rolled back, for previews and for checks that look at the result."""
        with self.transaction("Trial") as transaction:
            start = len(transaction.changes)
            yield transaction
            transaction.revert(start)
            del transaction.changes[start:]

    def undo(self) -> Transaction:
        transaction = self.done.pop()
        transaction.revert()
        self.undone.append(transaction)
        return transaction

    def redo(self) -> Transaction:
        transaction = self.undone.pop()
        transaction.replay()
        self.done.append(transaction)
        return transaction

    def forget(self) -> None:
        """Make the graph as it stands the oldest one that undo can reach."""
        self.done.clear()
        self.undone.clear()
