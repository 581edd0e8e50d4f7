"""The chart of the document, kept current: what is folded, and what stays in view when the layout changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from PySide6.QtCore import QPointF, QRectF, QSizeF, Signal
from PySide6.QtGui import (
    QResizeEvent,
)

from sdflow import ir
from sdflow.files.pictures.captions import kernels_to_fold, names_in
from sdflow.files.pictures.scene import Scene, Shape
from sdflow.gui.canvas import picking
from sdflow.gui.canvas.view import ChartView
from sdflow.gui.model import notes
from sdflow.gui.model.document import Document
from sdflow.gui.work import charting
from sdflow.gui.work.pool import Job

_FEW_STEPS = 3
_OVERVIEW_ZOOM, _COMFORTABLE_ZOOM = 0.1, 0.9


class LiveChart(ChartView):
    """`remarks` are further lines for captions and labels, by id."""

    laid_out = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.document = document
        self.collapsed: frozenset[int] = frozenset()
        self.remarks: Mapping[int, str] = {}
        self._to_reveal: tuple[int, ...] = ()
        self._held: tuple[int, QPointF] | None = None
        self._graph, self._is_new = document.graph, True
        document.leaving.connect(self._keep_view)
        document.opened.connect(self._start_afresh)
        document.changed.connect(self._fold_kernels)
        document.settled.connect(self.lay_out)
        document.revealed.connect(self.uncover)

    def _keep_view(self) -> None:
        self.document.sheet.view = self.collapsed, self.chart, self.zoom, self.origin

    def _start_afresh(self) -> None:
        graph = self.document.graph
        first = kernels_to_fold(graph), charting.Chart.of(Scene()), self.zoom, self.origin
        self.collapsed, chart, self.zoom, self.origin = self.document.sheet.view or first
        self._graph, self._is_new = graph, not chart.scene.parts
        self.show_chart(chart)

    def _fold_kernels(self) -> None:
        """Kernels stay folded by name, since a new trace has other ids. After the optimiser, the view starts anew."""
        graph, earlier = self.document.graph, self._graph
        self._graph = graph
        if abs(len(graph.history) - len(earlier.history)) > _FEW_STEPS:
            self.collapsed, self._is_new = kernels_to_fold(graph), True
        elif graph is not earlier and self.collapsed:
            was_folded = {name: number in self.collapsed for number, name in names_in(earlier).items()}
            names, usual = names_in(graph), kernels_to_fold(graph)
            kernels = (number for number, name in names.items() if was_folded.get(name, number in usual))
            self.collapsed = self.collapsed.difference(names_in(earlier), names).union(kernels)

    def lay_out(self) -> None:
        if text := self.document.text:
            job = Job(charting.charts, (text, self.collapsed, self.remarks), self._take, title="Laying out")
            self.document.workers.submit("layout", "layout", job)

    def _take(self, chart: charting.Chart) -> None:
        """What the user has just put down, or else is looking at, keeps its place. What was all in view stays so."""
        fitted, anchor = self.seen().adjusted(-20, -20, 20, 20).contains(self.whole()), self._anchor(chart)
        allowed = self.whole().united(self.seen())
        allowed.adjust(0, 0, chart.scene.width - self.whole().width(), chart.scene.height - self.whole().height())
        self.show_chart(chart)
        if self._held and isinstance(shape := chart.part(self._held[0]), Shape):
            self.set_view(self.zoom, self._held[1] - picking.top_of(shape) * self.zoom)
        elif self._is_new or anchor is None:
            self.show_start()
        else:
            self.set_view(self.zoom, self.origin + anchor * self.zoom)
            self._keep_within(allowed)
            if fitted and not self.seen().contains(self.whole()):
                self.show_start()
        self._held, self._is_new = None, False
        self.laid_out.emit()
        self.reveal(self.visible(self._to_reveal))
        self._to_reveal = ()

    def show_start(self) -> None:
        """Folded kernels keep their names at any zoom, so all of them are shown if they can be told apart."""
        if self.collapsed & self.chart.named and self.fitting_zoom(self.whole()) >= _OVERVIEW_ZOOM:
            self.fit()
        else:
            self.frame()

    def _keep_within(self, area: QRectF) -> None:
        """So that a new layout brings no more of the empty background into view."""
        seen = self.seen()
        left = max(min(seen.left(), area.right() - seen.width()), area.left())
        top = max(min(seen.top(), area.bottom() - seen.height()), area.top())
        self.set_view(self.zoom, -QPointF(left, top) * self.zoom)

    def _anchor(self, chart: charting.Chart) -> QPointF | None:
        """How far back the part nearest to the middle of the view has to be moved."""
        seen = self.seen()
        parts = self.chart.within(seen.left(), seen.top(), seen.right(), seen.bottom())
        pairs = [(old, new) for old in parts if isinstance(old, Shape) and isinstance(new := chart.part(old.id), Shape)]
        if not pairs:
            return None
        old, new = min(pairs, key=lambda pair: (picking.top_of(pair[0]) - seen.center()).manhattanLength())
        return picking.top_of(old) - picking.top_of(new)

    def visible(self, ids: Iterable[int]) -> list[int]:
        """For each element, itself or the nearest one around it that the chart shows."""
        chains = ((element, *element.ancestors()) if element else () for element in map(self.document.graph.find, ids))
        return [next((e.id for e in chain if e.id in self.chart.positions), 0) for chain in chains]

    def set_collapsed(self, ids: Iterable[int]) -> None:
        self.collapsed = frozenset(ids)
        self.lay_out()

    def uncover(self, ids: tuple[int, ...]) -> None:
        """Bring elements into view, opening the scopes around them."""
        around = {
            outer.id for element in map(self.document.graph.find, ids) if element for outer in element.ancestors()
        }
        if around & self.collapsed:
            self.set_collapsed(self.collapsed - around)
        if {"layout", "snapshot"} & self.document.workers.pending.keys():
            self._to_reveal = ids
        self.reveal(self.visible(ids))

    def pin(self, places: Mapping[ir.Element, QPointF]) -> None:
        """Within an edit: put the middles of some elements' top edges at points. Their siblings stay as they are."""
        holders = {element.parent for element in places if element.parent}
        shapes = (self.chart.part(sibling.id) for holder in holders for sibling in holder.children())
        points = {s.id: picking.top_of(s) for s in shapes if isinstance(s, Shape) and s.form not in ("entry", "exit")}
        points |= {element.id: point for element, point in places.items()}
        notes.pin(self.document.graph, {number: (point.x(), point.y()) for number, point in points.items()})
        self._held = next(((element.id, self.to_pixel(point)) for element, point in places.items()), None)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """A graph that was all in view stays so when a panel takes some of the room."""
        seen = QRectF(self.seen().topLeft(), QSizeF(event.oldSize()) / self.zoom).adjusted(-20, -20, 20, 20)
        was_fitted = event.oldSize().isValid() and seen.contains(self.whole())
        super().resizeEvent(event)
        if was_fitted and (self.zoom < _COMFORTABLE_ZOOM or not self.seen().contains(self.whole())):
            self.show_start()
