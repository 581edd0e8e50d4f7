"""What is painted over the graph: problems, the bytes on each memlet, and the time of each kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject
from PySide6.QtGui import QPainter

from sdflow.errors import Refusal
from sdflow.files.pictures.painting import Painter
from sdflow.files.pictures.scene import Shape, Wire, badge_width
from sdflow.files.pictures.style import SMALL_SIZE, mix
from sdflow.gui.canvas.pen import QtPen
from sdflow.gui.canvas.picking import label_centre
from sdflow.gui.canvas.tiles import WORDS_ZOOM
from sdflow.gui.look import look
from sdflow.gui.model.document import Document
from sdflow.gui.units import bandwidth_text, bytes_text, seconds_text
from sdflow.gui.work import checking
from sdflow.gui.work.pool import Job
from sdflow.gui.work.running import KernelTime

if TYPE_CHECKING:
    from sdflow.gui.canvas.canvas import Canvas


class Overlays(QObject):
    def __init__(self, document: Document, canvas: Canvas) -> None:
        super().__init__(canvas)
        self._document, self._canvas = document, canvas
        self.shows_traffic, self.shows_times = False, True
        self.sizes: Mapping[str, int] = {}
        self.traffic: Mapping[int, int] = {}
        self.times: Mapping[int, KernelTime] = {}
        self._most_bytes = 1
        self._problems: dict[int, list[str]] = {}
        document.changed.connect(lambda: self.set_times(()))
        document.settled.connect(self._count_traffic)

    def show_traffic(self, shown: bool) -> None:
        self.shows_traffic = shown
        self._count_traffic()

    def show_times(self, shown: bool) -> None:
        self.shows_times = shown
        self._canvas.update()

    def set_sizes(self, sizes: Mapping[str, int]) -> None:
        self.sizes = sizes
        self._count_traffic()

    def set_times(self, times: Sequence[KernelTime]) -> None:
        self.times = {kernel.id: kernel for kernel in times}
        self._canvas.update()

    def set_problems(self, problems: Sequence[Refusal]) -> None:
        self._problems = {}
        for problem in problems[: checking.MOST_LISTED]:
            for number in problem.element_ids:
                self._problems.setdefault(number, []).append(problem.reason)
        self._canvas.update()

    def remarks(self, element_id: int) -> list[str]:
        """More lines for an element's tooltip."""
        lines = [f"Problem: {reason}" for reason in self._problems.get(element_id, ())]
        if element_id in self.traffic:
            lines.append(f"{self.traffic[element_id]:,} bytes for each run of its node")
        return lines + ([_timing_text(self.times[element_id])] if element_id in self.times else [])

    def _count_traffic(self) -> None:
        if self.shows_traffic and self._document.text:
            job = Job(checking.traffic, (self._document.text, self.sizes), self._set_traffic, title="Counting bytes")
            self._document.workers.submit("check", "traffic", job)
        elif not self.shows_traffic:
            self._document.workers.cancel("traffic")
            self._set_traffic({})

    def _set_traffic(self, traffic: Mapping[int, int]) -> None:
        self.traffic, self._most_bytes = traffic, max(traffic.values(), default=0) or 1
        self._canvas.update()

    def paint(self, painter: QPainter) -> None:
        pen, canvas, colours = QtPen(painter), self._canvas, look()
        for wire in canvas.parts_in_view(self.traffic):
            if isinstance(wire, Wire):
                heat = (self.traffic[wire.id] / self._most_bytes) ** 0.4
                colour = mix(colours.theme.tones["edge"], colours.warm, round(heat, 1))
                counted = wire._replace(link=wire.link._replace(label=()))
                artist = Painter(pen, colours.theme, canvas.zoom >= WORDS_ZOOM)
                artist.wire(counted, colour, round(1.5 + 3 * heat, 1))
                if artist.words:
                    width = max(map(len, wire.link.label), default=0)
                    artist.label(
                        wire, (bytes_text(self.traffic[wire.id]).center(width),), mix(colour, colours.theme.text, 0.3)
                    )
        total = sum(kernel.seconds for kernel in self.times.values()) or 1
        for shape in canvas.parts_in_view(self.times if self.shows_times else ()):
            if isinstance(shape, Shape):
                kernel = self.times[shape.id]
                colour = mix(colours.warm, colours.bad, round(kernel.seconds / total, 1))
                self._flag(painter, shape.x + shape.width + 5, shape.y + 13, _timing_text(kernel), colour)
        for part in canvas.parts_in_view(self._problems):
            if isinstance(part, Wire):
                self._flag(painter, label_centre(part).x() + 4, label_centre(part).y() - 14, "!", colours.bad)
            else:
                self._flag(painter, part.x + part.width - 10, part.y, "!", colours.bad)

    def _flag(self, painter: QPainter, left: float, middle: float, text: str, colour: str) -> None:
        """It stays readable at any zoom, and inside the view."""
        scale, width = max(1 / self._canvas.zoom, 1), badge_width(text)
        painter.save()
        painter.translate(min(left, self._canvas.seen().right() - (width + 4) * scale), middle)
        painter.scale(scale, scale)
        QtPen(painter).box(0, -9, width, 18, 9, colour)
        QtPen(painter).text(6, 3.5, text, look().theme.background, SMALL_SIZE, True)
        painter.restore()


def _timing_text(kernel: KernelTime) -> str:
    return " · ".join(filter(None, (seconds_text(kernel.seconds), bandwidth_text(kernel.bandwidth))))
