"""The canvas of the document: it shows the selection, and turns the mouse into edits."""

from __future__ import annotations

import html

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QCursor,
    QDragEnterEvent,
    QDropEvent,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QPainter,
)
from PySide6.QtWidgets import QApplication, QToolTip

from sdflow import ir
from sdflow.files.pictures.painting import Painter
from sdflow.files.pictures.scene import FRAMES, Shape, Wire
from sdflow.gui.canvas import picking
from sdflow.gui.canvas.gestures import Connect, Gesture, Lasso, Move, Pan
from sdflow.gui.canvas.live import LiveChart
from sdflow.gui.canvas.overlays import Overlays
from sdflow.gui.canvas.pen import QtPen, faded
from sdflow.gui.canvas.tiles import WORDS_ZOOM
from sdflow.gui.look import look
from sdflow.gui.model import drawing, tracing
from sdflow.gui.model.document import Document
from sdflow.gui.units import quoted

STAMP_TYPE = "application/x-sdflow-stamp"
_HINT = (
    "Drag tensors and nodes here from the palette, or right-click.\nJoin them by dragging from the dot under a node."
)
_HANDLE_PIXELS = 9
_PAN_STEP = 60
_HALF_A_NODE = 14
_ARROWS = {Qt.Key.Key_Left: (1, 0), Qt.Key.Key_Right: (-1, 0), Qt.Key.Key_Up: (0, 1), Qt.Key.Key_Down: (0, -1)}
_ADDING = Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.ControlModifier


class Canvas(LiveChart):
    stamp_changed = Signal(str)
    activated = Signal()
    """The user wants to edit the selected element's properties."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.overlays = Overlays(document, self)
        self.stamp = ""
        self.traced: tracing.Trace | None = None
        self.lit: list[int] = []
        self._pointed: list[int] = []
        self._selected: list[int] = []
        self._hovered: Shape | None = None
        self._gesture: Gesture | None = None
        self._pressed_at: QPointF | None = None
        self.setMouseTracking(True)
        self.setAcceptDrops(True)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        document.changed.connect(self.clear_marks)
        document.selection_changed.connect(self._mark_selection)
        self.laid_out.connect(self._mark_selection)
        document.lit.connect(self.light)
        document.pointed.connect(self.point_at)

    def light(self, ids: tuple[int, ...]) -> None:
        self.lit = list(ids)
        self.uncover(ids)
        self.update()

    def point_at(self, ids: tuple[int, ...]) -> None:
        self._pointed = list(ids)
        self.uncover(ids)
        self.update()

    def trace(self, place: ir.Element, name: str) -> None:
        self.traced = tracing.trace(place, name)
        self.document.told.emit(f"The readers of {name} are green and its writers orange. Esc ends the trace.")
        self.update()

    def clear_marks(self) -> None:
        self.traced, self.lit, self._pointed = None, [], []
        self.update()

    def arm(self, stamp: str) -> None:
        """The next click puts this entry of the palette on the canvas."""
        self.stamp = stamp
        self.setCursor(Qt.CursorShape.CrossCursor if stamp else Qt.CursorShape.ArrowCursor)
        self.stamp_changed.emit(stamp)

    def place_at(self, point: QPointF) -> ir.Element:
        frames = (shape for shape in picking.shapes_at(self.chart, point) if shape.form in FRAMES)
        places = (self.document.graph.find(frame.inside or frame.id) for frame in frames)
        return next((place for place in places if place), self.document.graph)

    def place_under_pointer(self) -> ir.Element:
        return self.place_at(self.to_chart(QPointF(self.mapFromGlobal(QCursor.pos()))))

    def put(self, name: str, place: ir.Element, point: QPointF | None = None) -> None:
        """Add an entry of the palette, at a point of the chart or else where the layout puts it."""

        def add() -> list[ir.Element]:
            added = drawing.add(drawing.stamps()[name], place)
            if point is not None:
                self.pin({added[0]: point - QPointF(0, _HALF_A_NODE)})
            return added

        self.document.attempt(f"Add {name}", add)
        self._to_reveal = self.document.selection if point is None else ()
        self.arm("")
        self.setFocus()

    def _mark_selection(self) -> None:
        selected, self._hovered = self.document.selected, None
        pieces = [piece.id for edge in selected[:50] if isinstance(edge, ir.Edge) for piece in tracing.whole_edge(edge)]
        self._selected = self.visible(self.document.selection) + pieces
        self.update()

    def paint_above(self, painter: QPainter) -> None:
        colours = look()
        if len(self.chart.scene.parts) == 1 and not self.collapsed:
            self._paint_hint(painter)
        if self.traced:
            self._paint_trace(painter, self.traced)
        self.paint_marks(painter, dict.fromkeys(self._selected, colours.accent))
        self.paint_marks(painter, dict.fromkeys(self.visible(self._pointed), colours.good))
        self.paint_marks(painter, dict.fromkeys(self.visible(self.lit), colours.bad))
        self.overlays.paint(painter)
        if self._gesture and self._pressed_at is None:
            self._gesture.paint(painter)
        elif self._hovered and self.zoom >= WORDS_ZOOM:
            handle, radius = picking.handle_of(self._hovered), picking.HANDLE_RADIUS
            corner = handle - QPointF(radius, radius)
            QtPen(painter, 2).box(corner.x(), corner.y(), 2 * radius, 2 * radius, radius, colours.panel, colours.accent)

    def _paint_hint(self, painter: QPainter) -> None:
        painter.setPen(QColor(look().muted))
        area = QRectF(self.whole().center().x() - 200, self.whole().bottom(), 400, 60)
        painter.drawText(area, Qt.AlignmentFlag.AlignHCenter, _HINT)

    def _paint_trace(self, painter: QPainter, trace: tracing.Trace) -> None:
        colours = look()
        painter.fillRect(self.seen().adjusted(-9, -9, 9, 9), QColor(faded(colours.theme.background, 0.72)))
        for part in self.parts_in_view({*trace.accesses, *trace.readers, *trace.writers}):
            Painter(QtPen(painter), colours.theme, self.zoom >= WORDS_ZOOM).part(part)
        self.paint_marks(
            painter, dict.fromkeys(trace.readers, colours.good) | dict.fromkeys(trace.writers, colours.warm)
        )

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point, self._pressed_at = self.to_chart(event.position()), event.position()
        part = picking.part_at(self.chart, point)
        if event.button() == Qt.MouseButton.MiddleButton:
            self._gesture = Pan(self, point)
        elif event.button() == Qt.MouseButton.RightButton:
            if part is None or part.id not in self.document.selection:
                self.document.select([part.id] if part else [])
        elif self.stamp:
            self.put(self.stamp, self.place_at(point), point)
        elif isinstance(part, Shape) and picking.is_fold_mark(part, point):
            self.set_collapsed(self.collapsed ^ {part.id})
        else:
            self._gesture = self._gesture_at(point, part, bool(event.modifiers() & _ADDING))

    def _gesture_at(self, point: QPointF, part: Shape | Wire | None, adding: bool) -> Gesture:
        if source := self._handle_at(point):
            return Connect(self, source)
        if isinstance(part, Shape) and picking.is_grip(part, point) and not adding:
            if part.id not in self.document.selection:
                self.document.select([part.id])
            return Move(self, point)
        return Lasso(self, point) if adding else Pan(self, point)

    def _handle_at(self, point: QPointF) -> Shape | None:
        return picking.handle_at(self.chart, point, _HANDLE_PIXELS / self.zoom) if self.zoom >= WORDS_ZOOM else None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._gesture is None:
            point = self.to_chart(event.position())
            under = (shape for shape in picking.shapes_at(self.chart, point)[:1] if picking.is_grip(shape, point))
            hovered = self._handle_at(point) or next(under, None)
            if hovered is not self._hovered:
                self._hovered = hovered
                self.update()
            return
        if self._pressed_at is not None:
            if (event.position() - self._pressed_at).manhattanLength() < QApplication.startDragDistance() / 2:
                return
            self._pressed_at = None
        self._gesture.drag(event.position())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        gesture, self._gesture = self._gesture, None
        if gesture and self._pressed_at is None:
            gesture.finish(event)
        elif gesture and event.button() == Qt.MouseButton.LeftButton:
            self._click(picking.part_at(self.chart, gesture.start), bool(event.modifiers() & _ADDING))
        self.update()

    def _click(self, part: Shape | Wire | None, adding: bool) -> None:
        clicked, selection = [part.id] if part else [], self.document.selection
        toggled = [number for number in (*selection, *clicked) if (number in selection) != (number in clicked)]
        self.clear_marks()
        self.document.select(toggled if adding else clicked)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        point = self.to_chart(event.position())
        part = picking.part_at(self.chart, point)
        if self.stamp or part is None or (isinstance(part, Shape) and picking.is_fold_mark(part, point)):
            self.mousePressEvent(event)
        else:
            self.document.select([part.id])
            self.activated.emit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key(event.key())
        if key == Qt.Key.Key_Escape:
            self._gesture = None
            self.clear_marks()
            if not self.stamp:
                self.document.select(())
            self.arm("")
        elif key in _ARROWS:
            self.set_view(self.zoom, self.origin + QPointF(*_ARROWS[key]) * _PAN_STEP)
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.activated.emit()
        else:
            super().keyPressEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(event.mimeData().hasFormat(STAMP_TYPE))

    def dropEvent(self, event: QDropEvent) -> None:
        point = self.to_chart(event.position())
        self.put(event.mimeData().text(), self.place_at(point), point)
        event.acceptProposedAction()

    def event(self, event: QEvent) -> bool:
        if not isinstance(event, QHelpEvent) or event.type() != QEvent.Type.ToolTip:
            return super().event(event)
        QToolTip.showText(event.globalPos(), self.tip_at(QPointF(event.pos())), self)
        return True

    def tip_at(self, pixel: QPointF) -> str:
        point = self.to_chart(pixel)
        part = picking.part_at(self.chart, point)
        inside_frame = isinstance(part, Shape) and part.form in FRAMES and not picking.is_grip(part, point)
        element = self.document.graph.find(part.id) if part and not inside_frame else None
        if element is None:
            return ""
        first, *rest = (
            html.escape(quoted(line)) for line in [*tracing.describe(element), *self.overlays.tips(element.id)]
        )
        return f"<pre><b>{first}</b>{''.join(f'<br>{line}' for line in rest)}</pre>"
