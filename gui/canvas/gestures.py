"""What a drag on the canvas does, from press to release."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QMouseEvent, QPainter

from sdflow import ir
from sdflow.files.pictures.scene import FRAMES, Shape, socket_places
from sdflow.gui.canvas.pen import QtPen, faded
from sdflow.gui.canvas.picking import handle_of, shapes_at, socket_at, top_of
from sdflow.gui.canvas.view import rect_of
from sdflow.gui.look import look
from sdflow.gui.model import drawing, moving

if TYPE_CHECKING:
    from sdflow.gui.canvas.canvas import Canvas


class Gesture:
    """`start` and `end` are in the chart's units."""

    def __init__(self, canvas: Canvas, start: QPointF) -> None:
        self.canvas, self.document = canvas, canvas.document
        self.start = self.end = start

    def drag(self, pixel: QPointF) -> None:
        self.end = self.canvas.to_chart(pixel)
        self.canvas.update()

    def finish(self, event: QMouseEvent) -> None:
        pass

    def paint(self, painter: QPainter) -> None:
        pass


class Pan(Gesture):
    def drag(self, pixel: QPointF) -> None:
        self.canvas.set_view(self.canvas.zoom, pixel - self.start * self.canvas.zoom)


class Lasso(Gesture):
    def _area(self) -> QRectF:
        return QRectF(self.start, self.end).normalized()

    def finish(self, event: QMouseEvent) -> None:
        area = self._area()
        parts = self.canvas.chart.within(area.left(), area.top(), area.right(), area.bottom())
        caught = {part.id: part for part in parts if isinstance(part, Shape) and area.contains(rect_of(part))}
        self.document.select(number for number, shape in caught.items() if shape.parent not in caught)

    def paint(self, painter: QPainter) -> None:
        area, accent = self._area(), look().accent
        pen = QtPen(painter, 1 / self.canvas.zoom)
        pen.box(area.x(), area.y(), area.width(), area.height(), 0, faded(accent, 0.1), accent)


class Move(Gesture):
    """Letting go over another scope moves the selection into it. Anywhere else, it stays in its own."""

    def _shapes(self) -> list[Shape]:
        return [part for part in map(self.canvas.chart.part, self.document.selection) if isinstance(part, Shape)]

    def _new_frame(self) -> Shape | None:
        shapes = self._shapes()
        frames = [shape for shape in shapes_at(self.canvas.chart, self.end) if shape.form in FRAMES]
        # The frames that are being moved, and those inside them, cannot be the new one.
        while any(frame in shapes for frame in frames):
            frames.pop(0)
        return frames[0] if frames and shapes and frames[0].id != shapes[0].parent else None

    def finish(self, event: QMouseEvent) -> None:
        frame, by, find = self._new_frame(), self.end - self.start, self.document.graph.find
        place = frame and find(frame.inside or frame.id)
        points = {element: top_of(shape) + by for shape in self._shapes() if (element := find(shape.id))}

        def move() -> list[ir.Element] | None:
            moved = moving.move_into(self.document.selected, place) if place else None
            self.canvas.pin({element: points[element] for element in drawing.outermost(points)})
            return moved

        self.document.attempt("Move", move)

    def paint(self, painter: QPainter) -> None:
        if frame := self._new_frame():
            self.canvas.paint_marks(painter, {frame.id: look().good})
        for shape in self._shapes():
            ghost, accent = rect_of(shape).translated(self.end - self.start), look().accent
            QtPen(painter).box(ghost.x(), ghost.y(), ghost.width(), ghost.height(), 6, faded(accent, 0.2), accent)


class Connect(Gesture):
    def __init__(self, canvas: Canvas, source: Shape) -> None:
        super().__init__(canvas, handle_of(source))
        self.source = source

    def _target(self) -> Shape | None:
        """A ring stands half above its node."""
        below = shapes_at(self.canvas.chart, self.end + QPointF(0, 6))
        aimed_at = (shape for shape in below if socket_at(shape, self.end))
        return next(aimed_at, None) or next(iter(shapes_at(self.canvas.chart, self.end)), None)

    def finish(self, event: QMouseEvent) -> None:
        shape, find = self._target(), self.document.graph.find
        source, target = find(self.source.id), shape and find(shape.id)
        ordering = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
        if source and shape and isinstance(target, ir.Element):
            port = socket_at(shape, self.end)
            self.document.attempt("Connect", lambda: drawing.link(source, target, ordering, port))

    def paint(self, painter: QPainter) -> None:
        target = self._target()
        if target and (port := socket_at(target, self.end)):
            QtPen(painter).box(socket_places(target)[port] - 6, target.y - 6, 12, 12, 6, look().good)
        elif target:
            self.canvas.paint_marks(painter, {target.id: look().good})
        (x0, y0), (x1, y1) = (self.start.x(), self.start.y()), (self.end.x(), self.end.y())
        QtPen(painter).curve([(x0, y0), (x0, y0 + 40), (x1, y1 - 40), (x1, y1)], look().accent, 2)
