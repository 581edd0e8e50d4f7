"""How each part of a scene looks, in terms of the few strokes that SVG, Graphviz and Qt all have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from sdflow.files.pictures.pinning import Point
from sdflow.files.pictures.scene import (
    EXIT_BAR,
    FOLD_MARK,
    FRAMES,
    SMALL_LINE,
    Shape,
    Wire,
    badge_width,
    label_size,
    socket_places,
)
from sdflow.files.pictures.style import LINE_HEIGHT, SMALL_SIZE, TEXT_SIZE, Theme, text_width

WIRES = {
    # style: (tone, width, dashed)
    "data": ("edge", 1.2, False),
    "wcr": ("wcr", 2.0, True),
    "order": ("plain", 1.0, True),
    "transition": ("host", 2.0, False),
}
_GROUND = 0.055
_RADII = {"tensor": 18, "tasklet": 3, "library": 3, "jump": 6, "map": 6, "control": 6, "state": 8}


class Pen(Protocol):
    """A colour of "" paints nothing. Text is placed by the left end of its baseline."""

    def box(
        self, x: float, y: float, width: float, height: float, radius: float, fill: str, line: str = ""
    ) -> None: ...

    def polygon(self, points: Sequence[Point], fill: str, line: str = "") -> None: ...

    def curve(self, points: Sequence[Point], colour: str, width: float, dashed: bool = False) -> None: ...

    def text(self, x: float, y: float, text: str, colour: str, size: int, bold: bool = False) -> None: ...


def corner_radius(shape: Shape) -> float:
    return min(_RADII.get(shape.form, 4), shape.height / 2)


def absolute(wire: Wire) -> list[Point]:
    return [(x + wire.x, y + wire.y) for x, y in wire.route.curve]


@dataclass(frozen=True)
class Painter:
    """Without `words`, only what can be told apart from far away is painted."""

    pen: Pen
    theme: Theme
    words: bool = True

    def part(self, part: Shape | Wire) -> None:
        if isinstance(part, Wire):
            self.wire(part)
        elif part.form in FRAMES:
            self.frame(part)
        elif part.form in ("entry", "exit"):
            self.port(part)
        else:
            self.node(part)

    def node(self, shape: Shape) -> None:
        theme, tone, (x, y, width, height) = self.theme, shape.caption.tone, shape[4:8]
        fill = theme.card if shape.form == "tasklet" else theme.tint(tone, 0.15 if self.words else 0.5)
        if shape.form == "library":
            cut, right, bottom = 8, x + width, y + height
            upper = [(x, y + cut), (x + cut, y), (right - cut, y), (right, y + cut)]
            lower = [(right, bottom - cut), (right - cut, bottom), (x + cut, bottom), (x, bottom - cut)]
            self.pen.polygon(upper + lower, fill, theme.tones[tone])
        else:
            self.pen.box(x, y, width, height, corner_radius(shape), fill, theme.tones[tone])
        if self.words:
            self._caption(shape, theme.text, centred=True, bold=shape.form != "tasklet")
            for name, middle in socket_places(shape).items():
                self.pen.box(middle - 4, y - 4, 8, 8, 4, theme.background, theme.tones["wcr"])
                self.pen.text(middle - text_width(name, SMALL_SIZE) / 2, y + 14, name, theme.ink("wcr"), SMALL_SIZE)

    def frame(self, shape: Shape) -> None:
        theme, tone, (x, y, width, height) = self.theme, shape.caption.tone, shape[4:8]
        radius, quiet = corner_radius(shape), shape.form == "state"
        line = theme.tint(tone, 0.45 if quiet else 0.8)
        self.pen.box(x, y, width, height, radius, theme.tint(tone, _GROUND), line)
        bar = theme.tint(tone, (0.22 if self.words else 0.5) if shape.form == "map" else 0.14)
        if not quiet:
            self._bar(x, y, width, shape.head, radius, bar, square_at=shape.head - radius if shape.inside else None)
        if shape.form == "map":
            self._bar(x, y + height - EXIT_BAR, width, EXIT_BAR, radius - 2, bar, square_at=0)
        if self.words:
            self._fold_mark(x + 11, y + 13, bool(shape.inside), theme.ink(tone))
            self._caption(shape, theme.muted if quiet else theme.text, centred=False, bold=not quiet)
            self._badge(shape)

    def port(self, shape: Shape) -> None:
        """A dot on each side of the bar, where an edge goes through it."""
        colour, size = self.theme.tones[shape.caption.tone], shape.width - 1
        if shape.form == "exit":
            self.pen.box(shape.x + 0.5, shape.y - 2, size, shape.height + 4, size / 2, colour)
            return
        for y in (shape.y, shape.y + shape.height):
            self.pen.box(shape.x + 0.5, y - size / 2, size, size, size / 2, colour)

    def wire(self, wire: Wire, colour: str = "", width: float = 0) -> None:
        tone, own_width, dashed = WIRES[wire.link.style]
        points, colour = absolute(wire), colour or self.theme.tones[tone]
        self.pen.curve(points, colour, width or own_width, dashed)
        if self.words:
            if wire.link.ends_at_port:
                self.pen.box(points[-1][0] - 3.5, points[-1][1] - 6, 7, 7, 3.5, colour)
            elif wire.arrow and len(points) > 1:
                self._arrow(points[-2], points[-1], colour, 5.5 + (width or own_width))
            ink = self.theme.muted if colour == self.theme.tones["edge"] else colour
            self.label(wire, wire.link.label, ink)

    def label(self, wire: Wire, lines: tuple[str, ...], colour: str) -> None:
        if not lines:
            return
        width, height = label_size(lines)
        x, y = wire.x + wire.route.label[0], wire.y + wire.route.label[1] - height / 2
        ground = self.theme.tint(wire.ground, _GROUND) if wire.ground else self.theme.background
        self.pen.box(x - width / 2, y, width, height, 4, ground)
        for row, line in enumerate(lines):
            self.pen.text(x - text_width(line, SMALL_SIZE) / 2, y + 11.5 + row * SMALL_LINE, line, colour, SMALL_SIZE)

    def _bar(self, x: float, y: float, w: float, h: float, radius: float, fill: str, square_at: float | None) -> None:
        """Inside a frame's outline, and square on the side of the body."""
        self.pen.box(x + 0.5, y + 0.5, w - 1, h - 1, radius, fill)
        if square_at is not None:
            self.pen.box(x + 0.5, y + square_at, w - 1, radius, 0, fill)

    def _caption(self, shape: Shape, colour: str, *, centred: bool, bold: bool) -> None:
        rows = [(line, colour, TEXT_SIZE, bold, LINE_HEIGHT) for line in shape.caption.title]
        rows += [
            (line, self.theme.ink(shape.caption.tone), SMALL_SIZE, False, SMALL_LINE) for line in shape.caption.details
        ]
        y = shape.y + 1.3 + SMALL_LINE * bool(shape.caption.sockets)
        for line, ink, size, heavy, height in rows:
            y += height
            indent = (shape.width - text_width(line, size)) / 2 if centred else FOLD_MARK + 6
            self.pen.text(shape.x + indent, y, line, ink, size, heavy)

    def _badge(self, shape: Shape) -> None:
        if badge := shape.caption.badge:
            x = shape.x + shape.width - badge_width(badge) - 6
            self.pen.box(x, shape.y + 5, badge_width(badge), 16, 8, self.theme.tones[shape.caption.tone])
            self.pen.text(x + 6, shape.y + 16.5, badge, self.theme.background, SMALL_SIZE, True)

    def _fold_mark(self, x: float, y: float, unfolded: bool, colour: str) -> None:
        corners = [(-4, -2), (4, -2), (0, 3)] if unfolded else [(-2, -4), (-2, 4), (3, 0)]
        self.pen.polygon([(x + dx, y + dy) for dx, dy in corners], colour)

    def _arrow(self, tail: Point, tip: Point, colour: str, length: float) -> None:
        angle = math.atan2(tail[1] - tip[1], tail[0] - tip[0])
        barbs = [(tip[0] + length * math.cos(a), tip[1] + length * math.sin(a)) for a in (angle - 0.45, angle + 0.45)]
        self.pen.polygon([tip, *barbs], colour)
