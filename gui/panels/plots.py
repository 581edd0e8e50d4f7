"""The two plots: the times of a sweep, and the roofline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QHelpEvent, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QToolTip, QWidget

from sdflow.gui.canvas.pen import QtPen, faded, mono_font
from sdflow.gui.look import look
from sdflow.gui.model.times import KernelTime, Measurement, SweptValue
from sdflow.gui.panels.widgets import tip
from sdflow.gui.units import bandwidth_text, seconds_text, speed_text

_Align = Qt.AlignmentFlag
_BAR_ROW = 22
LEVEL_TONES = {
    "memory": "accent",
    "global": "gpu_global",
    "L2": "gpu_global",
    "shared": "gpu_shared",
    "L1": "gpu_shared",
}


def _write(painter: QPainter, area: QRectF, text: str, colour: str, side: Qt.AlignmentFlag = _Align.AlignLeft) -> None:
    painter.setPen(QColor(colour))
    shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(area.width()))
    painter.drawText(area, side | _Align.AlignVCenter, shown)


class _Plot(QWidget):
    picked = Signal(object)

    def under(self, pixel: QPointF) -> tuple[object, str]:
        """What a click there picks, and its tooltip."""
        raise NotImplementedError

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if value := self.under(event.position())[0]:
            self.picked.emit(value)

    def event(self, event: QEvent) -> bool:
        if not isinstance(event, QHelpEvent) or event.type() != QEvent.Type.ToolTip:
            return super().event(event)
        QToolTip.showText(event.globalPos(), tip(self.under(QPointF(event.pos()))[1]), self)
        return True


class SweepPlot(_Plot):
    """A bar for each value. The best is green, and the step's own is bold."""

    def __init__(self) -> None:
        super().__init__()
        self.show_points((), "")

    def show_points(self, points: Sequence[SweptValue], current: str) -> None:
        self._points, self._current = points, current
        self.setFixedHeight(_BAR_ROW * len(points))
        self.update()

    def under(self, pixel: QPointF) -> tuple[object, str]:
        at = int(pixel.y() // _BAR_ROW)
        point = self._points[at] if 0 <= at < len(self._points) else SweptValue("", None)
        return point.seconds and point.text, point.failure or "Click to take this value."

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, times = look(), [point.seconds for point in self._points if point.seconds] or [1.0]
        left = min(max((len(point.text) for point in self._points), default=0) * 7 + 10, self.width() // 3)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for at, point in enumerate(self._points):
                top, is_current = at * _BAR_ROW, point.text == self._current
                painter.setFont(mono_font(11, is_current))
                ink = colours.text if is_current else colours.muted
                _write(painter, QRectF(0, top, left - 8, _BAR_ROW), point.text, ink, _Align.AlignRight)
                if point.seconds is None:
                    painter.setFont(self.font())
                    reason = point.failure.partition("\n")[0].rpartition(": ")[2].replace("`", "")
                    _write(painter, QRectF(left, top, self.width() - left, _BAR_ROW), reason, colours.bad)
                    continue
                length = max((self.width() - left - 62) * point.seconds / max(times), 2)
                colour = colours.good if point.seconds == min(times) else faded(colours.accent, 0.55)
                QtPen(painter).box(left, top + 5, length, _BAR_ROW - 10, 2, colour)
                _write(painter, QRectF(left + length + 6, top, 60, _BAR_ROW), seconds_text(point.seconds), ink)


class Roofline(_Plot):
    """Each kernel has a dot for each level of memory, at its speed and its operations for a byte of that level."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(230, 120)
        self.show_kernels(None, None, ())

    def show_kernels(self, now: Measurement | None, baseline: Measurement | None, selected: Sequence[int]) -> None:
        self._roofs, self._selected = now.roofs if now else None, selected
        self.dots = [(k, level) for k in (now.kernels if now else ()) for level in k.levels if k.intensity(level)]
        self._earlier = [kernel for kernel in (baseline.kernels if baseline else ()) if kernel.intensity()]
        every = [*self.dots, *((kernel, "memory") for kernel in self._earlier)]
        xs, ys = [k.intensity(level) or 1 for k, level in every], [kernel.speed or 1 for kernel, _ in every]
        if self._roofs:
            self._roofs = replace(self._roofs, speed=max([self._roofs.speed, *ys]))  # a kernel may beat the product
            xs, ys = [*xs, self._roofs.speed / self._roofs.bandwidth * 2], [*ys, self._roofs.speed]
        self._decades = [_decades(values) for values in (xs, ys)]
        self.setVisible(bool(self.dots))
        self.update()

    def under(self, pixel: QPointF) -> tuple[object, str]:
        kernel, level = min(self.dots, key=lambda dot: (self._dot(*dot) - pixel).manhattanLength())
        if (self._dot(kernel, level) - pixel).manhattanLength() > 12:
            return 0, "The roofs are what a large copy and a large matrix product reach here. Rings are the baseline."
        return kernel.id, f"{kernel.name}: {speed_text(kernel.speed)}, {kernel.intensity(level):.3g} a byte of {level}"

    def _area(self) -> QRectF:
        return QRectF(self.rect()).adjusted(48, 40, -14, -20)

    def _pixel(self, intensity: float, speed: float) -> QPointF:
        area = self._area()
        x, y = ((math.log10(v) - d[0]) / (d[-1] - d[0]) for v, d in zip((intensity, speed), self._decades, strict=True))
        return QPointF(area.left() + x * area.width(), area.bottom() - y * area.height())

    def _dot(self, kernel: KernelTime, level: str = "memory") -> QPointF:
        return self._pixel(kernel.intensity(level) or 1, kernel.speed or 1)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = look()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(mono_font(10))
            self._paint_axes(painter)
            self._paint_roofs(painter)
            for kernel in self._earlier:
                QtPen(painter).box(self._dot(kernel).x() - 4, self._dot(kernel).y() - 4, 8, 8, 4, "", colours.muted)
            for kernel, level in reversed(self.dots):
                at, is_selected = self._dot(kernel, level), kernel.id in self._selected
                radius = (4 if level == "memory" else 2.5) + 1.5 * is_selected
                colour = faded(colours.colour(LEVEL_TONES[level]), 0.35 if self._selected and not is_selected else 0.9)
                QtPen(painter).box(at.x() - radius, at.y() - radius, 2 * radius, 2 * radius, radius, colour)

    def _paint_axes(self, painter: QPainter) -> None:
        colours, area, (across, up) = look(), self._area(), self._decades
        for decade in across[:: 1 + len(across) // 7]:
            x = self._pixel(10.0**decade, 1).x()
            painter.setPen(QColor(colours.hover))
            painter.drawLine(QPointF(x, area.top()), QPointF(x, area.bottom()))
            _write(
                painter,
                QRectF(x - 24, area.bottom() + 3, 48, 14),
                f"{10.0**decade:g}",
                colours.muted,
                _Align.AlignHCenter,
            )
        for decade in up[:: 1 + len(up) // 6]:
            y = self._pixel(1, 10.0**decade).y()
            painter.setPen(QColor(colours.hover))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
            text = speed_text(10.0**decade).removesuffix("op/s")
            _write(painter, QRectF(0, y - 7, area.left() - 6, 14), text, colours.muted, _Align.AlignRight)
        x = 8.0
        legend = {level: colours.colour(LEVEL_TONES[level]) for _, level in self.dots}
        for text, colour in {"op/s by op/B of": colours.muted, **legend}.items():
            _write(painter, QRectF(x, 4, self.width() - x, 14), text, colour)
            x += painter.fontMetrics().horizontalAdvance(f"{text} ")

    def _paint_roofs(self, painter: QPainter) -> None:
        if not self._roofs:
            return
        bandwidth, speed, (across, up) = self._roofs.bandwidth, self._roofs.speed, self._decades
        start = max(10.0 ** across[0], 10.0 ** up[0] / bandwidth)
        corners = [(start, start * bandwidth), (speed / bandwidth, speed), (10.0 ** across[-1], speed)]
        left, ridge, right = (self._pixel(*corner) for corner in corners)
        painter.setPen(QPen(QColor(look().muted), 1.5))
        painter.drawPolyline([left, ridge, right])
        text = f"{bandwidth_text(bandwidth)}, {speed_text(speed)}"
        _write(painter, QRectF(8, 17, self.width() - 8, 14), f"roofs: {text}", look().muted)


def _decades(values: Sequence[float]) -> range:
    low, high = math.log10(min(values, default=1)), math.log10(max(values, default=1))
    return range(math.floor(low - 0.1), math.ceil(high + 0.1) + 1)
