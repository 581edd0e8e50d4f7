"""The one record of changes to a graph. It serves rollback, undo and the invalidation of cached analysis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from sdflow.ir.element import Element


class Change(Protocol):
    """One change to one field of an element. It holds only what differs, so its size is that of the edit."""

    @property
    def element(self) -> Element: ...

    @property
    def attribute(self) -> str: ...

    def undo(self) -> None: ...

    def redo(self) -> None: ...


@dataclass
class Transaction:
    """Changes that are undone together."""

    label: str
    changes: list[Change] = field(default_factory=list)

    def revert(self, keep: int = 0) -> None:
        for change in reversed(self.changes[keep:]):
            change.undo()

    def replay(self) -> None:
        for change in self.changes:
            change.redo()

    def elements(self, start: int = 0) -> Iterable[Element]:
        """Those that were changed or added, from the change at `start` on."""
        return dict.fromkeys(change.element for change in self.changes[start:])


class Journal:
    def __init__(self) -> None:
        self.done: list[Transaction] = []
        self.undone: list[Transaction] = []
        self._open: Transaction | None = None

    def record(self, change: Change) -> None:
        if self._open is not None:
            self._open.changes.append(change)
        else:
            self.done.append(Transaction("Edit", [change]))
            self.undone.clear()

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
