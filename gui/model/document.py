"""The graph that is being edited, with its file, its undo stack and its selection."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import QObject, Signal

from sdflow.errors import SdflowError
from sdflow.files import dumps, loads, write_text
from sdflow.gui.work.pool import Job, Workers
from sdflow.ir import Element, Graph

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Edit:
    """One step of undo. Where both graphs are the same one, its journal holds the changes."""

    label: str
    before: Graph
    after: Graph


class Document(QObject):
    """`changed` follows each edit at once. `settled` follows when `text`, which the workers get, is ready."""

    opened = Signal()
    changed = Signal()
    settled = Signal()
    saved = Signal()
    selection_changed = Signal()
    revealed = Signal(object)
    """Ids that the canvas should bring into view."""
    lit = Signal(object)
    """The ids of the elements behind a problem or refusal."""
    pointed = Signal(object)
    """The ids of the site that a transformation would change."""
    refused = Signal(str)
    told = Signal(str)

    def __init__(self, workers: Workers) -> None:
        super().__init__()
        self.workers = workers
        self.graph = Graph("untitled")
        self.text: str | None = None
        self.path: Path | None = None
        self.selection: tuple[int, ...] = ()
        self.done: list[Edit] = []
        self.undone: list[Edit] = []
        self._saved_at: list[Edit] | None = []

    def open(self, graph: Graph, text: str | None = None, path: Path | None = None, modified: bool = False) -> None:
        self.workers.cancel("apply")
        graph.journal.forget()
        self.graph, self.path, self.selection = graph, path, ()
        self.done, self.undone, self._saved_at = [], [], None if modified else []
        self.opened.emit()
        self._announce(text)
        self.selection_changed.emit()

    @property
    def modified(self) -> bool:
        return self.done[-1:] != self._saved_at

    @property
    def title(self) -> str:
        return self.path.name if self.path else self.graph.name

    def current_text(self) -> str:
        return self.text or dumps(self.graph)

    def save(self, path: Path) -> None:
        write_text(self.current_text(), path)
        self.path, self._saved_at = path, self.done[-1:]
        self.saved.emit()

    def edit(self, label: str, change: Callable[[], T]) -> T:
        """Make one undoable change. If it raises, nothing has changed."""
        journal = self.graph.journal
        count = len(journal.done)
        try:
            with journal.transaction(label):
                result = change()
        except BaseException:
            if self.text is None:
                self._take_snapshot()  # the one under way may have seen the changes
            raise
        if len(journal.done) > count:
            self._push(Edit(label, self.graph, self.graph))
        return result

    def attempt(self, label: str, change: Callable[[], Iterable[Element] | None]) -> None:
        """As `edit`, but tell the user of a refusal, and select what the change returns."""
        try:
            made = self.edit(label, change)
        except SdflowError as error:
            self.refused.emit(str(error))
            return
        if made is not None:
            self.select(element.id for element in made)

    def transform(self, label: str, function: Callable[..., str], *arguments: object) -> None:
        """Have a worker make the next graph from the text of this one. An edit meanwhile calls it off."""
        job = Job(function, (self.current_text(), *arguments), lambda text: self.replace(label, text), title=label)
        self.workers.cancel("survey", "compare")
        self.workers.submit("transform", "apply", job)

    def replace(self, label: str, text: str) -> None:
        """Take the graph that a worker has made, as one undoable change."""
        job = Job(loads, (text,), lambda graph: self._push(Edit(label, self.graph, graph), text), title=label)
        self.workers.submit("thread", "apply", job)

    def undo(self) -> None:
        if self.done:
            edit = self.done.pop()
            if edit.before is edit.after:
                edit.before.journal.undo()
            self.graph = edit.before
            self.undone.append(edit)
            self._announce()

    def redo(self) -> None:
        if self.undone:
            edit = self.undone.pop()
            if edit.before is edit.after:
                edit.after.journal.redo()
            self.graph = edit.after
            self.done.append(edit)
            self._announce()

    @property
    def selected(self) -> list[Element]:
        return [element for element in map(self.graph.find, self.selection) if element]

    def select(self, ids: Iterable[int], reveal: bool = False) -> None:
        selection = tuple(number for number in dict.fromkeys(ids) if self.graph.find(number))
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()
        if reveal and selection:
            self.revealed.emit(selection)

    def _push(self, edit: Edit, text: str | None = None) -> None:
        self.workers.cancel("open")  # the user has gone back to this graph
        self.graph = edit.after
        self.done.append(edit)
        self.undone.clear()
        self._announce(text)

    def _announce(self, text: str | None = None) -> None:
        self.text = None
        self.workers.cancel("snapshot", "apply")  # their results would be of a graph that is no more
        self.select(self.selection)
        self.changed.emit()
        if text is None:
            self._take_snapshot()
        else:
            self._settle(text)

    def _take_snapshot(self) -> None:
        self.workers.submit("thread", "snapshot", Job(dumps, (self.graph,), self._settle))

    def _settle(self, text: str) -> None:
        self.text = text
        self.settled.emit()
