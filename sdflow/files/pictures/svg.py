"""A scene as SVG."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from sdflow.files.pictures.painting import Painter
from sdflow.files.pictures.pinning import Point
from sdflow.files.pictures.scene import FRAMES, Scene, Shape, Wire
from sdflow.files.pictures.style import FONTS, Theme


def to_svg(scene: Scene, theme: Theme) -> str:
    pen = _SvgPen()
    width, height = round(scene.width), round(scene.height)
    pen.box(0, 0, width, height, 0, theme.background)
    for part in scene.parts:
        pen.lines.append(f"<g {_attributes(part)}>")
        Painter(pen, theme).part(part)
        pen.lines.append("</g>")
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="{", ".join(FONTS)}">'
    return "\n".join([head, *pen.lines, "</svg>\n"])


def _attributes(part: Shape | Wire) -> str:
    """What the script of an HTML page needs, to fold frames and to name kernels."""
    text = f'data-id="{part.id:d}" data-parent="{part.parent:d}"'
    if isinstance(part, Wire):
        return text
    measures = " ".join(f"{value:.1f}" for value in (part.x, part.y, part.width, part.height, part.head))
    name = f' data-name="{escape(part.caption.name)}"' * bool(part.caption.name)
    return f'{text} data-form="{"frame" if part.form in FRAMES else part.form}" data-box="{measures}"{name}'


def _points(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _paint(fill: str, line: str) -> str:
    return f'fill="{fill or "none"}"' + (f' stroke="{line}"' if line else "")


class _SvgPen:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def box(self, x: float, y: float, width: float, height: float, radius: float, fill: str, line: str = "") -> None:
        place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius:.1f}"'
        self.lines.append(f"<rect {place} {_paint(fill, line)}/>")

    def polygon(self, points: Sequence[Point], fill: str, line: str = "") -> None:
        self.lines.append(f'<polygon points="{_points(points)}" {_paint(fill, line)}/>')

    def curve(self, points: Sequence[Point], colour: str, width: float, dashed: bool = False) -> None:
        dashes = ' stroke-dasharray="6 3"' if dashed else ""
        path = f"M{_points(points[:1])} C{_points(points[1:])}"
        self.lines.append(f'<path d="{path}" {_paint("", colour)} stroke-width="{width}"{dashes}/>')

    def text(self, x: float, y: float, text: str, colour: str, size: int, bold: bool = False) -> None:
        font = f'font-size="{size}"' + ' font-weight="bold"' * bold
        self.lines.append(f'<text x="{x:.1f}" y="{y:.1f}" {font} fill="{colour}">{escape(text)}</text>')
