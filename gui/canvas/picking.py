"""What lies under the pointer."""

from __future__ import annotations

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPainterPathStroker

from sdflow.files.pictures.painting import absolute
from sdflow.files.pictures.scene import EXIT_BAR, FOLD_MARK, FRAMES, Shape, Wire, label_size, socket_places
from sdflow.gui.canvas.pen import path_through
from sdflow.gui.canvas.view import rect_of
from sdflow.gui.work.charting import Chart

HANDLE_RADIUS = 5.5
_REACH = 4
_SOCKET_REACH = 9


def shapes_at(chart: Chart, point: QPointF) -> list[Shape]:
    """Innermost first."""
    parts = chart.within(point.x(), point.y(), point.x(), point.y())
    return [part for part in reversed(parts) if isinstance(part, Shape)]


def part_at(chart: Chart, point: QPointF) -> Shape | Wire | None:
    x, y = point.x(), point.y()
    for part in reversed(chart.within(x - _REACH, y - _REACH, x + _REACH, y + _REACH)):
        if rect_of(part).contains(point) if isinstance(part, Shape) else _is_on(part, point):
            return part
    return None


def _is_on(wire: Wire, point: QPointF) -> bool:
    label = QRectF(0, 0, *label_size(wire.link.label))
    label.moveCenter(label_centre(wire))
    stroker = QPainterPathStroker()
    stroker.setWidth(2 * _REACH)
    return label.contains(point) or stroker.createStroke(path_through(absolute(wire))).contains(point)


def label_centre(wire: Wire) -> QPointF:
    return QPointF(wire.x + wire.route.label[0], wire.y + wire.route.label[1])


def is_grip(shape: Shape, point: QPointF) -> bool:
    """A frame is moved by its bars. Dragging its inside pans."""
    if shape.form not in FRAMES:
        return shape.form not in ("entry", "exit")
    return point.y() <= shape.y + shape.head or point.y() >= shape.y + shape.height - EXIT_BAR


def is_fold_mark(shape: Shape, point: QPointF) -> bool:
    return shape.form in FRAMES and QRectF(shape.x, shape.y, FOLD_MARK + 4, 26).contains(point)


def top_of(shape: Shape) -> QPointF:
    return QPointF(shape.x + shape.width / 2, shape.y)


def socket_at(shape: Shape, point: QPointF) -> str | None:
    """The free input port whose ring is under a point."""
    rings = ((name, QPointF(x, shape.y)) for name, x in socket_places(shape).items())
    return next((name for name, ring in rings if (ring - point).manhattanLength() <= _SOCKET_REACH), None)


def handle_of(shape: Shape) -> QPointF:
    """Where links are drawn from."""
    return QPointF(shape.x + shape.width / 2, shape.y + shape.height)


def handle_at(chart: Chart, point: QPointF, reach: float) -> Shape | None:
    x, y = point.x(), point.y()
    for part in reversed(chart.within(x - reach, y - reach, x + reach, y + reach)):
        if isinstance(part, Shape) and part.form != "exit" and (handle_of(part) - point).manhattanLength() <= reach:
            return part
    return None
