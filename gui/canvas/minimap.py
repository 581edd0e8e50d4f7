"""The whole chart in small, beside the canvas so that it covers nothing."""

from __future__ import annotations

from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QWidget

from sdflow.gui.canvas.pen import QtPen, faded
from sdflow.gui.canvas.tiles import Tiles
from sdflow.gui.canvas.view import FRAME_SECONDS, ChartView
from sdflow.gui.look import look

_HEIGHT = 130
_LEAST_ZOOM = 0.012


class Minimap(QWidget):
    """It shows while the chart does not fit. Of a very long chart it shows the stretch around the view."""

    def __init__(self, view: ChartView) -> None:
        super().__init__()
        self._view, self._tiles, self._origin = view, Tiles(view.chart, look().theme, 1, 1), QPoint()
        self._zoom, self._dragging, self._enabled = 1.0, False, True
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFixedHeight(_HEIGHT)
        self.hide()
        view.view_changed.connect(self.follow)

    def set_enabled(self, enabled: bool) -> None:
        self._enabled = enabled
        self.follow()

    def follow(self) -> None:
        view, whole = self._view, self._view.whole()
        self.setVisible(self._enabled and not view.seen().adjusted(-20, -20, 20, 20).contains(whole))
        self._zoom = max(min(self.width() / whole.width(), self.height() / whole.height()), _LEAST_ZOOM)
        full, size = whole.size() * self._zoom, self.size()
        if not self._dragging:
            middle = view.seen().center()
            share_x, share_y = middle.x() / whole.width(), middle.y() / whole.height()
            self._origin = QPoint(
                _slid(size.width() - full.width(), share_x), _slid(size.height() - full.height(), share_y)
            )
        self.update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.follow()

    def paintEvent(self, event: QPaintEvent) -> None:
        view, colours, tiles = self._view, look(), self._tiles
        if tiles.chart is not view.chart or (tiles.theme, tiles.zoom) != (colours.theme, self._zoom):
            tiles = self._tiles = Tiles(view.chart, colours.theme, self._zoom, self.devicePixelRatioF())
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(colours.theme.background))
            if not tiles.paint(painter, self.rect(), self._origin, FRAME_SECONDS):
                self.update()
            seen = QRectF(view.seen().topLeft() * self._zoom + QPointF(self._origin), view.seen().size() * self._zoom)
            seen &= QRectF(self.rect()).adjusted(1, 1, -2, -2)
            pen = QtPen(painter)
            pen.box(seen.x(), seen.y(), seen.width(), seen.height(), 0, faded(colours.accent, 0.13), colours.accent)
            painter.fillRect(0, 0, self.width(), 1, QColor(colours.border))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._dragging = True
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._dragging:
            self._view.centre_on((event.position() - QPointF(self._origin)) / self._zoom)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._dragging = False
        self.follow()


def _slid(room: float, share: float) -> int:
    """Where a picture starts in a window that has `room` to spare: centred, or slid by a share of what is lacking."""
    return round(room / 2 if room >= 0 else room * min(max(share, 0), 1))
