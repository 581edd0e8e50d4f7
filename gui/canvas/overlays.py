"""What is added to the picture: problems, bytes on memlets, the times and operations of kernels, and their names.

Figures become lines of the captions, for which the layout makes room. Only colours and marks are painted on top.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from PySide6.QtCore import QObject, QRectF, Signal
from PySide6.QtGui import QPainter

from sdflow.analysis.advice import Advice
from sdflow.analysis.traffic import Traffic
from sdflow.errors import Refusal
from sdflow.files.pictures.painting import Painter
from sdflow.files.pictures.scene import Shape, Wire, label_size
from sdflow.files.pictures.style import SMALL_SIZE, mix, text_width
from sdflow.gui.canvas.pen import QtPen
from sdflow.gui.canvas.picking import label_centre
from sdflow.gui.canvas.tiles import WORDS_ZOOM
from sdflow.gui.look import look
from sdflow.gui.model.document import Document
from sdflow.gui.model.times import KernelTime
from sdflow.gui.units import bandwidth_text, bytes_text, operations_text, seconds_text
from sdflow.gui.work import checking
from sdflow.gui.work.pool import Job

if TYPE_CHECKING:
    from sdflow.gui.canvas.canvas import Canvas

Overlay: TypeAlias = Literal["bytes", "times", "operations", "intensity"]

_NAME_SIZE = 11


class Overlays(QObject):
    resized = Signal()
    """The sizes at which things are counted have changed."""

    def __init__(self, document: Document, canvas: Canvas) -> None:
        super().__init__(canvas)
        self._document, self._canvas = document, canvas
        self.shown: set[Overlay] = {"times"}
        self.sizes: Mapping[str, int] = {}
        self.traffic: Mapping[int, int] = {}
        self.work: Mapping[int, Traffic] = {}
        self._findings: dict[int, list[tuple[str, str]]] = {}
        document.opened.connect(lambda: self._take({}, {}))
        document.settled.connect(self._count)
        document.timed.connect(self._update_remarks)

    @property
    def times(self) -> dict[int, KernelTime]:
        measurement = self._document.measurement
        return {kernel.id: kernel for kernel in measurement.kernels if kernel.id} if measurement else {}

    def show(self, overlay: Overlay, is_shown: bool) -> None:
        self.shown = self.shown | {overlay} if is_shown else self.shown - {overlay}
        self._count()

    def set_sizes(self, sizes: Mapping[str, int]) -> None:
        if sizes != self.sizes:
            self.sizes = sizes
            self._count()
            self.resized.emit()

    def set_findings(self, problems: Sequence[Refusal], advice: Sequence[Advice]) -> None:
        self._findings = {}
        found = [(p.element_ids, "bad", f"Problem: {p.reason}") for p in problems[: checking.MOST_LISTED]]
        for ids, colour, text in (*found, *((a.element_ids, "warm", f"Advice: {a.finding}") for a in advice)):
            for number in ids:
                self._findings.setdefault(number, []).append((colour, text))
        self._canvas.update()

    def tips(self, element_id: int) -> list[str]:
        """More lines for an element's tooltip."""
        lines = [text for _, text in self._findings.get(element_id, ())]
        if element_id in self.traffic:
            lines.append(f"{self.traffic[element_id]:,} bytes for each run of its node")
        levels = self.work[element_id].levels if element_id in self.work else {}
        lines += [f"{level}: {bytes_text(count)}" for level, count in levels.items() if count]
        return lines + ([self.times[element_id].details] if element_id in self.times else [])

    def _count(self) -> None:
        document = self._document
        if document.text and self.shown - {"times"}:
            arguments = document.text, self.sizes, "bytes" in self.shown
            job = Job(checking.traffic, arguments, lambda counts: self._take(*counts), title="Counting")
            document.workers.submit("check", "traffic", job)
        else:
            document.workers.cancel("traffic")
            self._take({}, {})
        if document.text and document.sheet.times.states and not document.state_key:
            document.workers.submit("check", "identify", Job(checking.identify, (document.text,), document.identify))

    def _take(self, traffic: Mapping[int, int], work: Mapping[int, Traffic]) -> None:
        self.traffic, self.work = traffic, work
        self._update_remarks()

    def _update_remarks(self) -> None:
        times = self.times if "times" in self.shown else {}
        remarks = {number: bytes_text(count) for number, count in self.traffic.items()}
        for number in times.keys() | self.work.keys():
            timing = (
                [seconds_text(times[number].seconds), bandwidth_text(times[number].bandwidth)]
                if number in times
                else []
            )
            remarks[number] = " · ".join(filter(None, (*timing, *self._work_words(number))))
        if remarks != self._canvas.remarks:
            self._canvas.remarks = remarks
            self._canvas.lay_out()

    def _work_words(self, number: int) -> list[str]:
        work = self.work.get(number)
        if work is None:
            return []
        words: dict[Overlay, str] = {
            "bytes": " · ".join(f"{level} {bytes_text(count)}" for level, count in work.levels.items() if count),
            "operations": operations_text(work.operations) if work.operations else "",
            "intensity": f"{work.intensity:.3g} op/B" if work.intensity else "",
        }
        return [text for overlay, text in words.items() if overlay in self.shown]

    def _heat(self) -> Mapping[int, float]:
        """What the kernels are coloured by."""
        if "times" in self.shown and self.times:
            return {number: kernel.seconds for number, kernel in self.times.items()}
        if "operations" in self.shown:
            return {number: work.operations or 0 for number, work in self.work.items()}
        return {number: work.intensity or 0 for number, work in self.work.items()} if "intensity" in self.shown else {}

    def paint(self, painter: QPainter) -> None:
        self._paint_traffic(painter)
        heat = self._heat()
        most = max(heat.values(), default=0) or 1
        is_far = self._canvas.zoom < WORDS_ZOOM
        for shape in self._canvas.parts_in_view(heat if len(heat) > 1 and not is_far else ()):
            if isinstance(shape, Shape):
                share, thickness = heat[shape.id] / most, 3 / min(self._canvas.zoom, 1)
                colour = mix(look().warm, look().bad, round(share, 1))
                length = max((shape.width - 8) * share, thickness)
                QtPen(painter).box(shape.x + 4, shape.y - thickness / 2, length, thickness, thickness / 2, colour)
        if is_far:
            self._paint_names(painter, {number: value / most for number, value in heat.items()})
        self._paint_findings(painter)

    def _paint_traffic(self, painter: QPainter) -> None:
        canvas, colours, most = self._canvas, look(), max(self.traffic.values(), default=0) or 1
        for wire in canvas.parts_in_view(self.traffic):
            if isinstance(wire, Wire):
                heat = round((self.traffic[wire.id] / most) ** 0.4, 1)
                colour = mix(colours.theme.tones["edge"], colours.warm, heat)
                Painter(QtPen(painter), colours.theme, canvas.zoom >= WORDS_ZOOM).wire(wire, colour, 1.3 + 2.5 * heat)

    def _paint_names(self, painter: QPainter, heat: Mapping[int, float]) -> None:
        """Too far away for captions, kernels keep their names. Where two would meet, the hotter kernel's is shown."""
        canvas, times, taken = self._canvas, self.times if "times" in self.shown else {}, list[QRectF]()
        shapes = [part for part in canvas.parts_in_view(canvas.chart.named) if isinstance(part, Shape)]
        painter.save()
        painter.resetTransform()
        for shape in sorted(shapes, key=lambda shape: -heat.get(shape.id, 0)):
            text = shape.caption.name + (f"  {seconds_text(times[shape.id].seconds)}" if shape.id in times else "")
            area = QRectF(0, 0, text_width(text, _NAME_SIZE) + 12, 16)
            area.moveCenter(canvas.to_pixel(QRectF(shape.x, shape.y, shape.width, shape.head).center()))
            if not any(map(area.intersects, taken)):
                taken.append(area)
                self._paint_name(painter, area, text, shape.caption.tone, heat.get(shape.id))
        painter.restore()

    def _paint_name(self, painter: QPainter, area: QRectF, text: str, tone: str, heat: float | None) -> None:
        theme, pen = look().theme, QtPen(painter)
        fill = theme.tint(tone, 0.2) if heat is None else mix(theme.card, look().warm, round(0.6 * heat, 1))
        pen.box(area.x(), area.y(), area.width(), area.height(), 4, fill, theme.tones[tone])
        pen.text(area.x() + 6, area.y() + 12, text, theme.text, _NAME_SIZE, True)

    def _paint_findings(self, painter: QPainter) -> None:
        """A mark beside the element, or beside the folded scope that it is in."""
        canvas, scale = self._canvas, max(1 / self._canvas.zoom, 1)
        colours = {
            number: found[0][0]
            for number, found in zip(canvas.visible(self._findings), self._findings.values(), strict=False)
        }
        for part in canvas.parts_in_view(colours):
            if isinstance(part, Wire):
                x, y = label_centre(part).x() + label_size(part.link.label)[0] / 2, label_centre(part).y()
            else:
                x, y = part.x + part.width, part.y + min(part.head / 2, 13)
            painter.save()
            painter.translate(x, y)
            painter.scale(scale, scale)
            QtPen(painter).box(2, -6, 12, 12, 6, look().colour(colours[part.id]))
            QtPen(painter).text(5, 3.7, "!", look().theme.background, SMALL_SIZE, True)
            painter.restore()
