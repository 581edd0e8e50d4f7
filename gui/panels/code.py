"""The Python source and the generated code. Selecting in either, or on the canvas, selects in the others."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication, QShowEvent

from sdflow import ir
from sdflow.errors import Location
from sdflow.gui.model.document import Document
from sdflow.gui.panels.text import SourceText
from sdflow.gui.panels.widgets import Choice, Panel, bar, fill, label, search_box
from sdflow.gui.work import checking
from sdflow.gui.work.pool import Job
from sdflow.gui.work.server import Failure

_TARGETS = {"Automatic": "", "C++": "cpu", "CUDA": "cuda"}
_OTHER_VIEWS: dict[str, Callable[[str], checking.Listing]] = {
    "PTX": partial(checking.machine_code, language="ptx"),
    "SASS": partial(checking.machine_code, language="sass"),
    "Graph text": checking.graph_text,
    "Lowered graph": checking.lowered_text,
    "Report": checking.report,
}


def _with_contents(selected: list[ir.Element]) -> list[ir.Element]:
    """An edge stands for the node that computes at it, and a tensor for the nodes at its edges."""
    found: list[ir.Element] = []
    for element in selected:
        edges = [element] if isinstance(element, ir.Edge) else []
        if isinstance(element, ir.Access) and isinstance(element.parent, ir.State):
            edges = list(element.parent.edges_into(element) or element.parent.edges_from(element))
        roots: list[ir.Element] = [
            end for edge in edges for end in (edge.source, edge.target) if not isinstance(end, ir.Access)
        ]
        found += [part for root in roots or [element] for part in root.walk()]
    return found


class PythonSource(Panel):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document, self.text, self._files = document, SourceText(), Choice()
        self._files.setSizeAdjustPolicy(Choice.SizeAdjustPolicy.AdjustToContents)
        self._files.setMaximumWidth(260)
        fill(self, "column", bar("Source", None, self._files), self.text)
        self._files.currentTextChanged.connect(self._show_file)
        self.text.line_chosen.connect(self._select)
        document.changed.connect(self._list_files)
        document.selection_changed.connect(self._follow)

    def _list_files(self) -> None:
        graph = self._document.graph
        names = list(graph.sources)
        self.setVisible(bool(names))
        if names != [self._files.itemText(position) for position in range(self._files.count())]:
            self._files.clear()
            self._files.addItems(names)
        self._show_file()

    def _show_file(self) -> None:
        name, graph = self._files.currentText(), self._document.graph
        text = graph.sources.get(name, "")
        if text != self.text.toPlainText():
            self.text.show_text(text, "python")
            lines = (e.location.line for e in graph.walk() if e.location and e.location.file == name)
            self.text.verticalScrollBar().setValue(max(next(lines, 0) - 4, 0))

    def _follow(self) -> None:
        selected = self._document.selected
        places = [element.location for element in _with_contents(selected) if element.location]
        places = places or [place for element in selected if (place := element.nearest_location)]
        if places and all(place.file != self._files.currentText() for place in places):
            self._files.setCurrentText(places[0].file)
        self.text.mark(place.line for place in places if place.file == self._files.currentText())

    def _select(self, line: int, column: int) -> None:
        """The elements of the narrowest expression under the cursor, or else all of the line."""
        where, found = (self._files.currentText(), line), dict[Location, list[ir.Element]]()
        for element in self._document.graph.body.walk():
            if element.location and (element.location.file, element.location.line) == where:
                found.setdefault(element.location, []).append(element)
        under = [place for place in found if place.column <= column < place.end_column]
        places = [min(under, key=lambda place: place.end_column - place.column)] if under else list(found)
        elements = dict.fromkeys(element for place in places for element in found[place])
        outermost = (e.id for e in elements if not any(outer in elements for outer in e.ancestors()))
        self._document.select(outermost, reveal=True)


class GeneratedCode(Panel):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document, self.text, self.target = document, SourceText(), Choice(*_TARGETS, *_OTHER_VIEWS)
        self.listing: checking.Listing | None = None
        self._stale = True
        self.target.setMinimumWidth(110)
        self.query, self.hits = search_box("Find"), label(role="muted")
        self.query.setMaximumWidth(150)
        fill(self, "column", bar("Code", None, self.hits, self.query, self.target), self.text)
        self.query.textChanged.connect(lambda words: self.hits.setText(self.text.find_next(words, from_here=True)))
        self.query.returnPressed.connect(self._find_next)
        self.target.currentTextChanged.connect(self._generate)
        self.text.line_chosen.connect(self._select)
        document.opened.connect(lambda: self.text.show_text("", "cpp"))
        document.changed.connect(self._outdate)
        document.settled.connect(self._generate)
        document.selection_changed.connect(self._follow)

    @property
    def target_name(self) -> str:
        return _TARGETS.get(self.target.currentText(), "")

    def showEvent(self, event: QShowEvent) -> None:
        if self._stale:
            self._generate()

    def _find_next(self) -> None:
        backwards = bool(QGuiApplication.keyboardModifiers() & Qt.KeyboardModifier.ShiftModifier)
        self.hits.setText(self.text.find_next(self.query.text(), backwards))

    def _outdate(self) -> None:
        self.listing = None
        self._document.workers.cancel("code")

    def _generate(self) -> None:
        self._stale = not (self.isVisible() and self._document.text)
        if not self._stale:
            view = _OTHER_VIEWS.get(self.target.currentText(), partial(checking.generate, target=self.target_name))
            job = Job(view, (self._document.text,), self._show, self._show_failure, "Generating code")
            self._document.workers.submit("check", "code", job)

    def _show(self, listing: checking.Listing) -> None:
        self.listing = listing
        self.text.show_text(listing.text, listing.language)
        self._follow()

    def _show_failure(self, failure: Failure) -> None:
        self.listing = None
        self.text.show_text("", "cpp", failure.message)

    def _follow(self) -> None:
        ids = {element.id for element in _with_contents(self._document.selected)}
        owners = self.listing.owners if self.listing else ()
        self.text.mark((line for line, owner in enumerate(owners, 1) if owner in ids), scroll=not self.text.hasFocus())

    def _select(self, line: int) -> None:
        if self.listing and line <= len(self.listing.owners):
            owner = self.listing.owners[line - 1]
            self._document.select([owner] if owner != self._document.graph.id else [], reveal=True)
