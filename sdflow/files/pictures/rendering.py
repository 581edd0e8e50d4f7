"""A scene as PNG or PDF: Graphviz's renderer is given our strokes as the background of an empty graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from sdflow.files.pictures.ordering import graphviz_library
from sdflow.files.pictures.painting import Painter
from sdflow.files.pictures.pinning import Point
from sdflow.files.pictures.scene import Scene
from sdflow.files.pictures.style import FONTS, Theme, text_width

_LONGEST_SIDE, _MOST_PIXELS = 32_000, 64e6
_UNHINTED = 0.96
"""Pango rounds the width of each character up, so text is set a little smaller."""

_CIRCLE = 0.448
"""How far from the corner a cubic's handles stand to make a quarter circle, as a share of the radius."""


def render(scene: Scene, theme: Theme, format: str) -> bytes:
    """A PNG has two pixels for each unit, or as many as a very large picture leaves room for."""
    pen = _XdotPen(scene.height)
    for part in scene.parts:
        Painter(pen, theme).part(part)
    room = min(_LONGEST_SIDE / max(scene.width, scene.height), math.sqrt(_MOST_PIXELS / (scene.width * scene.height)))
    dpi = 72 * min(2, room) if format == "png" else 72
    corner = f"{scene.width:.0f},{scene.height:.0f}"
    page = graphviz_library().AGraph(
        bb=f"0,0,{corner}", pad="0", margin="0", dpi=f"{dpi:.3f}", bgcolor=theme.background
    )
    page.graph_attr["_background"] = " ".join(pen.operations)
    for position in ("0,0", corner):
        page.add_node(position, pos=position, shape="point", style="invis", width="0")
    data: bytes = page.draw(format=format, prog="nop2")
    return data


def _string(text: str) -> str:
    """Its length comes first, so nothing in it can end it."""
    return f"{len(text.encode())} -{text}"


class _XdotPen:
    def __init__(self, height: float) -> None:
        self.height = height
        self.operations: list[str] = []

    def _shape(self, letter: str, points: Sequence[Point], fill: str, line: str, style: Sequence[str] = ()) -> None:
        self.operations += [f"S {_string(word)}" for word in style or ("solid", "setlinewidth(1)")]
        self.operations += [f"c {_string(line or '#00000000')}", f"C {_string(fill or '#00000000')}"]
        self.operations += [letter, str(len(points)), *(f"{x:.1f} {self.height - y:.1f}" for x, y in points)]

    def box(self, x: float, y: float, width: float, height: float, radius: float, fill: str, line: str = "") -> None:
        def toward(a: Point, b: Point, distance: float) -> Point:
            share = distance / (math.dist(a, b) or 1)
            return a[0] + (b[0] - a[0]) * share, a[1] + (b[1] - a[1]) * share

        corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
        points = [toward(corners[0], corners[1], radius)]
        for (before, corner), after in zip(pairwise([*corners, corners[0]]), corners[2:] + corners[:2], strict=True):
            arrival, handle = toward(corner, before, radius), radius * _CIRCLE
            points += [points[-1], arrival, arrival]
            points += [toward(corner, before, handle), toward(corner, after, handle), toward(corner, after, radius)]
        self._shape("b", points, fill, line)

    def polygon(self, points: Sequence[Point], fill: str, line: str = "") -> None:
        self._shape("P", points, fill, line)

    def curve(self, points: Sequence[Point], colour: str, width: float, dashed: bool = False) -> None:
        self._shape("B", points, "", colour, ("dashed" if dashed else "solid", f"setlinewidth({width})"))

    def text(self, x: float, y: float, text: str, colour: str, size: int, bold: bool = False) -> None:
        font = ",".join(FONTS) + " Bold" * bold
        self.operations += [f"F {size * _UNHINTED:.2f} {_string(font)}", f"c {_string(colour)}"]
        self.operations.append(f"T {x:.1f} {self.height - y:.1f} -1 {text_width(text, size):.0f} {_string(text)}")
