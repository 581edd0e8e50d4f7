"""The graph as a tree, and the search in it."""

from __future__ import annotations

from collections.abc import Iterator

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QTreeWidgetItem

from sdflow import ir
from sdflow.files.pictures.captions import caption, kernels_to_fold
from sdflow.gui.model.document import Document
from sdflow.gui.model.ports import state_of
from sdflow.gui.panels.rows import Row, Rows, row_of
from sdflow.gui.panels.widgets import Panel, fill, row, search_box
from sdflow.gui.units import counted
from sdflow.gui.work import checking
from sdflow.gui.work.pool import Job
from sdflow.ir.connecting import free_ports

_PAGE = 200
"""Rows are made when their parent opens, and at most this many at once."""

_OPENED_AT_FIRST = 150


class Outline(Panel):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document, self._stale = document, True
        self.query = search_box("Search the graph")
        self.tree, self.hits = Rows("The graph is empty.", nested=True), Rows("Nothing matches.")
        self.hits.hide()
        self._items: dict[int, QTreeWidgetItem] = {}
        fill(self, "column", row(self.query, margin=7), self.tree, self.hits)
        self.query.textChanged.connect(self._search)
        self.query.returnPressed.connect(self._next_hit)
        self.tree.itemExpanded.connect(self._fill)
        self.tree.itemSelectionChanged.connect(lambda: self._choose(self.tree))
        self.hits.itemSelectionChanged.connect(lambda: self._choose(self.hits))
        document.opened.connect(self._start_afresh)
        document.settled.connect(self._outdate)
        document.selection_changed.connect(self._follow_selection)

    def showEvent(self, event: QShowEvent) -> None:
        if self._stale:
            self._outdate()

    def _start_afresh(self) -> None:
        self._items.clear()
        self.tree.verticalScrollBar().setValue(0)

    def _outdate(self) -> None:
        self._stale = not self.isVisible()
        if self._stale:
            return
        opened = {number for number, item in self._items.items() if item.isExpanded()}
        closed, scrolled = self._items.keys() - opened, self.tree.verticalScrollBar().value()
        closed |= kernels_to_fold(self._document.graph) - opened
        self._items.clear()
        self.tree.blockSignals(True)
        self.tree.clear()
        self._add_all(list(_parts(self._document.graph)), None)
        self.tree.blockSignals(False)
        for item in self.tree.all_items():
            number = row_of(item).value
            if isinstance(number, int) and (
                number in opened or (number not in closed and len(self._items) < _OPENED_AT_FIRST)
            ):
                item.setExpanded(True)
        self.tree.doItemsLayout()
        self.tree.verticalScrollBar().setValue(scrolled)
        self._search()

    def _add_all(self, elements: list[ir.Element], parent: QTreeWidgetItem | None) -> None:
        if len(elements) > _PAGE:
            for start in range(0, len(elements), _PAGE):
                page = elements[start : start + _PAGE]
                item = self.tree.add(Row(f"{start + 1} to {start + len(page)}", style="muted", value=page), parent)
                item.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)
            return
        for element in elements:
            item = self._items[element.id] = self.tree.add(_row_for(element), parent)
            if any(_parts(element)):
                item.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)

    def _fill(self, item: QTreeWidgetItem) -> None:
        value = row_of(item).value
        element = self._document.graph.find(value) if isinstance(value, int) else None
        if not item.childCount():
            self._add_all(list(_parts(element)) if element else value if isinstance(value, list) else [], item)

    def _choose(self, rows: Rows) -> None:
        if ids := [value for value in rows.chosen() if isinstance(value, int)]:
            self._document.select(ids, reveal=True)

    def _follow_selection(self) -> None:
        item = self._items.get(next(iter(self._document.selection), 0))
        self.tree.blockSignals(True)
        self.tree.clearSelection()
        if item:
            self.tree.setCurrentItem(item)
        self.tree.blockSignals(False)

    def _search(self) -> None:
        query, text = self.query.text().strip(), self._document.text
        self.tree.setVisible(not query)
        self.hits.setVisible(bool(query))
        if query and text:
            self._document.workers.submit("check", "search", Job(checking.search, (text, query), self._show_hits))

    def _show_hits(self, hits: list[checking.Hit]) -> None:
        self.hits.clear()
        if hits:
            count = counted(len(hits), "result")
            self.hits.add(Row(f"First {count}" if len(hits) == checking.MOST_LISTED else count, style="heading"))
        for hit in hits:
            self.hits.add(Row(hit.text, remark=hit.kind, style="code", tip=hit.text, value=hit.id))

    def _next_hit(self) -> None:
        if (count := self.hits.topLevelItemCount() - 1) > 0:
            self.hits.setCurrentIndex(self.hits.model().index(max(self.hits.currentIndex().row(), 0) % count + 1, 0))


def _parts(element: ir.Element) -> Iterator[ir.Element]:
    """What is listed under an element. A body of one state is opened up, as on the canvas."""
    match element:
        case ir.Nest(body=body):
            yield from _parts(body)
        case ir.StateGraph(blocks=[ir.State() as only]):
            yield from _parts(only)
        case ir.StateGraph(blocks=blocks):
            yield from blocks
        case ir.State(nodes=nodes):
            yield from (n for n in nodes if not isinstance(n, ir.Access) or not element.enclosing(ir.Map))
        case _:
            yield from element.children()


def _statement(element: ir.Element) -> str:
    """A tasklet reads better with its tensors in place of its ports, once they are all joined."""
    if not isinstance(element, ir.Tasklet) or free_ports(element, reading=True) or free_ports(element, reading=False):
        return ""
    try:
        return ir.title(state_of(element).step_of(element))
    except (KeyError, AssertionError):
        return ""


def _row_for(element: ir.Element) -> Row:
    words = caption(element)
    title = _statement(element) or " ".join(words.title)
    if isinstance(element, ir.Access):
        return Row(title, colour=words.tone, mark="pill", style="code", value=element.id)
    tip = _statement(element) or ir.title(element)
    return Row(
        title, colour=words.tone, mark="frame" if element.CHILDREN else "box", style="code", tip=tip, value=element.id
    )
