"""A chart that can be panned and zoomed, with marks on its parts."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, QSizeF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QNativeGestureEvent, QPainter, QPaintEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from sdflow.files.pictures.painting import Painter, absolute, corner_radius
from sdflow.files.pictures.scene import FRAMES, Scene, Shape, Wire
from sdflow.gui.canvas.pen import QtPen, faded
from sdflow.gui.canvas.tiles import WORDS_ZOOM, Tiles
from sdflow.gui.look import look
from sdflow.gui.work.charting import Chart

_LEAST_ZOOM, _MOST_ZOOM = 0.001, 4.0
_READABLE_ZOOM, _LARGEST_FIT = 0.6, 1.15
FRAME_SECONDS = 0.02
_MOST_MARKS = 400
"""Painted in one frame. More than that are in view only where each is a speck."""


def rect_of(shape: Shape) -> QRectF:
    return QRectF(shape.x, shape.y, shape.width, shape.height)


class ChartView(QWidget):
    """`origin` is the pixel at which the chart starts."""

    view_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.chart = Chart.of(Scene())
        self.zoom, self.origin = 1.0, QPointF()
        self.marks: Mapping[int, str] = {}
        self._tiles: Tiles | None = None
        self._stand_in: Tiles | None = None
        self._grip: QPointF | None = None
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMinimumSize(220, 160)

    def show_chart(self, chart: Chart) -> None:
        self.chart, self._stand_in = chart, None
        self.set_view(self.zoom, self.origin)

    def to_chart(self, pixel: QPointF) -> QPointF:
        return (pixel - self.origin) / self.zoom

    def to_pixel(self, point: QPointF) -> QPointF:
        return point * self.zoom + self.origin

    def seen(self) -> QRectF:
        return QRectF(self.to_chart(QPointF()), QSizeF(self.size()) / self.zoom)

    def whole(self) -> QRectF:
        return QRectF(0, 0, max(self.chart.scene.width, 1), max(self.chart.scene.height, 1))

    def bounds_of(self, ids: Iterable[int]) -> QRectF | None:
        found = self.chart.bounds[[self.chart.positions[n] for n in ids if n in self.chart.positions]]
        if not len(found):
            return None
        return QRectF(QPointF(*map(float, found[:, :2].min(0))), QPointF(*map(float, found[:, 2:].max(0))))

    def set_view(self, zoom: float, origin: QPointF) -> None:
        """Some of the chart always stays in view."""
        size, keep = self.whole().size() * zoom, 40
        x = min(max(origin.x(), keep - size.width()), self.width() - keep)
        y = min(max(origin.y(), keep - size.height()), self.height() - keep)
        self.zoom, self.origin = zoom, QPointF(x, y)
        self.view_changed.emit()
        self.update()

    def centre_on(self, point: QPointF, zoom: float | None = None) -> None:
        zoom = zoom or self.zoom
        self.set_view(zoom, QRectF(self.rect()).center() - point * zoom)

    def zoom_by(self, factor: float, pixel: QPointF | None = None) -> None:
        pixel = QRectF(self.rect()).center() if pixel is None else pixel
        zoom = min(max(self.zoom * factor, _LEAST_ZOOM), _MOST_ZOOM)
        self.set_view(zoom, pixel - self.to_chart(pixel) * zoom)

    def fitting_zoom(self, area: QRectF) -> float:
        fitting = min(self.width() / (area.width() + 8), self.height() / (area.height() + 8))
        return min(max(fitting, _LEAST_ZOOM), _LARGEST_FIT)

    def fit(self) -> None:
        self.centre_on(self.whole().center(), self.fitting_zoom(self.whole()))

    def frame(self, area: QRectF | None = None) -> None:
        """Show all of an area if it can then be read, and else its beginning."""
        area = area or self.whole()
        if self.fitting_zoom(area) >= _READABLE_ZOOM:
            self.centre_on(area.center(), self.fitting_zoom(area))
            return
        zoom = min(max(self.width() / area.width(), _READABLE_ZOOM), 0.85)
        start = self.chart.within(area.left(), area.top(), area.right(), area.top() + self.height() / zoom)
        middles = [rect_of(p).center().x() for p in start if isinstance(p, Shape) and p.form not in FRAMES]
        slack = max(area.width() - self.width() / zoom, 0) / 2
        x = float(np.clip(np.median(middles) if middles else 0, area.center().x() - slack, area.center().x() + slack))
        self.centre_on(QPointF(x, area.top() + self.height() / zoom / 2), zoom)

    def reveal(self, ids: Iterable[int]) -> None:
        area = self.bounds_of(ids)
        if area is None or (self.seen().contains(area) and self.zoom >= WORDS_ZOOM):
            return
        area.adjust(-24, -24, 24, 24)
        if self.fitting_zoom(area) >= self.zoom >= WORDS_ZOOM:
            self.centre_on(area.center())
        else:
            self.frame(area)

    def paintEvent(self, event: QPaintEvent) -> None:
        wanted = (self.chart, look().theme, self.zoom, self.devicePixelRatioF())
        tiles = self._tiles
        if not tiles or tiles.chart is not self.chart or (tiles.theme, tiles.zoom, tiles.pixel_ratio) != wanted[1:]:
            tiles = self._tiles = Tiles(*wanted)
        origin = self.origin.toPoint()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(tiles.theme.background))
            zooming = self._stand_in is not None and self._stand_in.zoom != self.zoom
            if self._stand_in and zooming:
                self._stand_in.paint_scaled(painter, self.rect(), origin, self.zoom)
            # A new chart has nothing to stand in for it, and gets more time so that it appears in one piece.
            seconds = FRAME_SECONDS * (1 if zooming or self._stand_in is tiles else 4)
            if tiles.paint(painter, self.rect(), origin, seconds):
                self._stand_in = tiles
            else:
                self.update()
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.translate(origin)
            painter.scale(self.zoom, self.zoom)
            self.paint_above(painter)

    def paint_above(self, painter: QPainter) -> None:
        """What changes often is painted over the tiles in each frame, in the chart's units."""
        self.paint_marks(painter, self.marks)

    def parts_in_view(self, ids: Collection[int]) -> list[Shape | Wire]:
        if not ids:
            return []
        seen = self.seen()
        parts = self.chart.within(seen.left(), seen.top(), seen.right(), seen.bottom())
        return [part for part in parts if part.id in ids][:_MOST_MARKS]

    def paint_marks(self, painter: QPainter, colours: Mapping[int, str]) -> None:
        thickness = max(2.0, 1.5 / self.zoom)
        pen = QtPen(painter, thickness)
        for part in self.parts_in_view(colours):
            colour = colours[part.id]
            if isinstance(part, Wire) and colours.get(part.parent) == colour:
                continue  # its frame says it already
            if isinstance(part, Wire):
                pen.curve(absolute(part), faded(colour, 0.22), thickness * 3.5)
                Painter(pen, look().theme, self.zoom >= WORDS_ZOOM).wire(part, colour, thickness)
            elif part.form not in ("entry", "exit") or len(colours) == 1:
                halo = rect_of(part).adjusted(-2.5, -2.5, 2.5, 2.5)
                fill = faded(colour, 0 if part.form in FRAMES else 0.1)
                pen.box(halo.x(), halo.y(), halo.width(), halo.height(), corner_radius(part) + 2, fill, colour)

    def resizeEvent(self, event: QResizeEvent) -> None:
        grown = event.size().width() - event.oldSize().width() if event.oldSize().isValid() else 0
        self.set_view(self.zoom, self.origin + QPointF(grown / 2, 0))

    def wheelEvent(self, event: QWheelEvent) -> None:
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_by(math.exp(event.angleDelta().y() / 700), event.position())
            return
        step = QPointF(event.angleDelta() if event.pixelDelta().isNull() else event.pixelDelta())
        sideways = event.modifiers() & Qt.KeyboardModifier.ShiftModifier and not step.x()
        self.set_view(self.zoom, self.origin + (QPointF(step.y(), 0) if sideways else step))

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
            self.zoom_by(1 + event.value(), event.position())
            return True
        return super().event(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._grip = event.position() - self.origin

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._grip is not None:
            self.set_view(self.zoom, event.position() - self._grip)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._grip = None
