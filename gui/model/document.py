"""The open graphs, each with its file, its undo stack, its selection and its times. One of them is being edited."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Signal

from sdflow.errors import Refusal, SdflowError
from sdflow.files import dumps, loads, write_text
from sdflow.gui.model.notes import read_note, write_note
from sdflow.gui.model.revision import Revision
from sdflow.gui.model.times import TIMES, Measurement, Times
from sdflow.gui.work.pool import Job, Workers
from sdflow.ir import Element, Graph

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Edit:
    """One step of undo. Where both graphs are the same one, its journal holds the changes."""

    label: str
    before: Graph
    after: Graph


@dataclass(eq=False)
class Sheet:
    """One open graph.

    module    the Python file that it follows, once the user has let that run
    saved_at  the last edit that the file has; None if it has none of this graph
    view      whatever the canvas keeps while another sheet is shown
    """

    graph: Graph
    text: str | None = None
    path: Path | None = None
    module: Path | None = None
    selection: tuple[int, ...] = ()
    done: list[Edit] = field(default_factory=list)
    undone: list[Edit] = field(default_factory=list)
    saved_at: list[Edit] | None = field(default_factory=list)
    times: Times = field(default_factory=Times)
    has_unsaved_times: bool = False
    view: Any = None

    @property
    def modified(self) -> bool:
        return self.done[-1:] != self.saved_at or self.has_unsaved_times

    @property
    def title(self) -> str:
        return self.path.name if self.path else self.graph.name


class Document(QObject):
    """`changed` follows each edit at once. `settled` follows when `text`, which the workers get, is ready."""

    leaving = Signal()
    opened = Signal()
    """Another sheet is shown."""
    changed = Signal()
    settled = Signal()
    saved = Signal()
    timed = Signal()
    """The times, or the state that they are shown for, have changed."""
    selection_changed = Signal()
    revealed = Signal(object)
    """Ids that the canvas should bring into view."""
    lit = Signal(object)
    """The ids of the elements behind a problem or refusal."""
    pointed = Signal(object)
    """The ids of the site that a transformation would change."""
    refused = Signal(str)
    asked = Signal(str, object)
    """A question, and what each answer does."""
    told = Signal(str)

    def __init__(self, workers: Workers) -> None:
        super().__init__()
        self.workers = workers
        self.sheets: list[Sheet] = []
        self.sheet = Sheet(Graph("untitled"))
        self.problems: list[Refusal] = []
        self.state_key = ""

    @property
    def graph(self) -> Graph:
        return self.sheet.graph

    @property
    def text(self) -> str | None:
        return self.sheet.text

    @property
    def selection(self) -> tuple[int, ...]:
        return self.sheet.selection

    @property
    def measurement(self) -> Measurement | None:
        """That of the graph as it is."""
        return self.sheet.times.states.get(self.state_key)

    def open(self, sheet: Sheet, instead_of: Sheet | None = None) -> None:
        sheet.graph.journal.forget()
        sheet.times = sheet.times if sheet.has_unsaved_times else read_note(sheet.graph, TIMES, Times) or Times()
        at = self.sheets.index(instead_of) if instead_of in self.sheets else len(self.sheets)
        self.sheets[at : at + 1] = [sheet]
        self.show(sheet)

    def show(self, sheet: Sheet) -> None:
        self.sheet.text = self.current_text()
        self.leaving.emit()
        self.sheet = sheet
        self.opened.emit()
        self._announce(sheet.text)
        self.selection_changed.emit()

    def close(self, sheet: Sheet) -> None:
        at = self.sheets.index(sheet)
        del self.sheets[at]
        others = self.sheets[max(at - 1, 0) :] or [Sheet(Graph("untitled"))]
        self.show(others[0] if sheet is self.sheet else self.sheet)

    def current_text(self) -> str:
        return self.text or dumps(self.graph)

    def save(self, path: Path) -> None:
        sheet, text = self.sheet, self.current_text()
        if sheet.times != (read_note(sheet.graph, TIMES, Times) or Times()):
            with sheet.graph.journal.trial():
                write_note(sheet.graph, TIMES, sheet.times)
                text = dumps(sheet.graph)
        write_text(text, path)
        sheet.path, sheet.saved_at, sheet.has_unsaved_times = path, sheet.done[-1:], False
        self.saved.emit()

    def keep_times(self, worth_saving: bool = False, **changes: Any) -> None:
        """A plain run is saved with the graph, but is no reason to ask about saving."""
        self.sheet.times = replace(self.sheet.times, **changes)
        self.sheet.has_unsaved_times |= worth_saving
        self.timed.emit()

    def identify(self, state_key: str) -> None:
        self.state_key = state_key
        self.timed.emit()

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

    def transform(self, label: str, function: Callable[..., str | Revision], *arguments: object) -> None:
        """Have a worker make the next graph from the text of this one. An edit meanwhile calls it off."""
        job = Job(function, (self.current_text(), *arguments), lambda made: self.replace(label, made), title=label)
        self.workers.cancel("survey", "compare")
        self.workers.submit("transform", "apply", job)

    def replace(self, label: str, made: str | Revision) -> None:
        """Take the graph that a worker has made, as one undoable change."""
        revision = Revision(made) if isinstance(made, str) else made

        def take(graph: Graph) -> None:
            self._push(Edit(label, self.graph, graph), revision.text)
            self.told.emit(revision.remark)

        def load() -> None:
            self.workers.submit("thread", "apply", Job(loads, (revision.text,), take, title=label))

        if revision.question:
            self.asked.emit(revision.question, {revision.answer: load})
        else:
            load()

    def undo(self) -> None:
        if self.sheet.done:
            edit = self.sheet.done.pop()
            if edit.before is edit.after:
                edit.before.journal.undo()
            self.sheet.graph = edit.before
            self.sheet.undone.append(edit)
            self._announce()

    def redo(self) -> None:
        if self.sheet.undone:
            edit = self.sheet.undone.pop()
            if edit.before is edit.after:
                edit.after.journal.redo()
            self.sheet.graph = edit.after
            self.sheet.done.append(edit)
            self._announce()

    @property
    def selected(self) -> list[Element]:
        return [element for element in map(self.graph.find, self.selection) if element]

    def select(self, ids: Iterable[int], reveal: bool = False) -> None:
        selection = tuple(number for number in dict.fromkeys(ids) if self.graph.find(number))
        if selection != self.selection:
            self.sheet.selection = selection
            self.selection_changed.emit()
        if reveal and selection:
            self.revealed.emit(selection)

    def _push(self, edit: Edit, text: str | None = None) -> None:
        self.sheet.graph = edit.after
        self.sheet.done.append(edit)
        self.sheet.undone.clear()
        self._announce(text)

    def _announce(self, text: str | None = None) -> None:
        self.sheet.text, self.state_key = None, ""
        self.workers.cancel("snapshot", "apply", "identify", "compare")  # they are about a graph that is no more
        self.select(self.selection)
        self.changed.emit()
        self.timed.emit()
        if text is None:
            self._take_snapshot()
        else:
            self._settle(text)

    def _take_snapshot(self) -> None:
        self.workers.submit("thread", "snapshot", Job(dumps, (self.graph,), self._settle))

    def _settle(self, text: str) -> None:
        self.sheet.text = text
        self.settled.emit()
