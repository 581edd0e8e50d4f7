"""A chart at one zoom as cached squares, so that panning only copies pixels and no frame takes long."""

from __future__ import annotations

import time
from collections import OrderedDict

from PySide6.QtCore import QPoint, QRect, QRectF
from PySide6.QtGui import QColor, QPainter, QPixmap

from sdflow.files.pictures.painting import Painter
from sdflow.files.pictures.scene import FRAMES, Shape
from sdflow.files.pictures.style import Theme
from sdflow.gui.canvas.pen import QtPen
from sdflow.gui.work.charting import Chart

WORDS_ZOOM = 0.42
"""Below this, text cannot be read and is left out."""

_BLOCKS_ZOOM = 0.12
"""Below this, shapes are plain blocks and there are no links."""

_SIDE = 256
_MOST_KEPT = 256
_SMALLEST_PIXELS = 2.5
_BLEED = 8


class Tiles:
    def __init__(self, chart: Chart, theme: Theme, zoom: float, pixel_ratio: float) -> None:
        self.chart, self.theme, self.zoom, self.pixel_ratio = chart, theme, zoom, pixel_ratio
        self._kept: OrderedDict[tuple[int, int], QPixmap] = OrderedDict()

    def paint(self, painter: QPainter, area: QRect, origin: QPoint, seconds: float) -> bool:
        """Fill an area in which the chart starts at `origin`. False if time ran out for making tiles."""
        deadline, complete, seen = time.perf_counter() + seconds, True, area.translated(-origin)
        for row in range(seen.top() // _SIDE, seen.bottom() // _SIDE + 1):
            for column in range(seen.left() // _SIDE, seen.right() // _SIDE + 1):
                if (column, row) not in self._kept and time.perf_counter() > deadline:
                    complete = False
                else:
                    painter.drawPixmap(origin + QPoint(column * _SIDE, row * _SIDE), self._tile(column, row))
        return complete

    def paint_scaled(self, painter: QPainter, area: QRect, origin: QPoint, zoom: float) -> None:
        """What there is, stretched to another zoom, to stand in while new tiles are made."""
        side = _SIDE * zoom / self.zoom
        for (column, row), tile in self._kept.items():
            place = QRectF(origin.x() + column * side, origin.y() + row * side, side, side)
            if place.intersects(QRectF(area)):
                painter.drawPixmap(place, tile, QRectF(tile.rect()))

    def _tile(self, column: int, row: int) -> QPixmap:
        if (column, row) not in self._kept:
            self._kept[column, row] = self._rendered(column, row)
            if len(self._kept) > _MOST_KEPT:
                self._kept.popitem(last=False)
        self._kept.move_to_end((column, row))
        return self._kept[column, row]

    def _rendered(self, column: int, row: int) -> QPixmap:
        pixels, side = int(_SIDE * self.pixel_ratio + 0.999), _SIDE / self.zoom
        tile = QPixmap(pixels, pixels)
        tile.setDevicePixelRatio(self.pixel_ratio)
        tile.fill(QColor(self.theme.background))
        left, top = column * side, row * side
        smallest = _SMALLEST_PIXELS / self.zoom
        parts = self.chart.within(left - _BLEED, top - _BLEED, left + side + _BLEED, top + side + _BLEED, smallest)
        with QPainter(tile) as painter:
            painter.scale(self.zoom, self.zoom)
            painter.translate(-left, -top)
            if self.zoom < _BLOCKS_ZOOM:
                for shape in parts:
                    if isinstance(shape, Shape):
                        painter.fillRect(QRectF(*shape[4:8]), self._block_colour(shape))
                return tile
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            artist = Painter(QtPen(painter), self.theme, words=self.zoom >= WORDS_ZOOM)
            for part in parts:
                artist.part(part)
        return tile

    def _block_colour(self, shape: Shape) -> str:
        strength = 0.08 if shape.form == "state" else 0.3 if shape.form in FRAMES else 0.7
        return self.theme.tint(shape.caption.tone, strength)
