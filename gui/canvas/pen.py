"""The strokes of a picture, on a QPainter."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QFont, QPainter, QPainterPath, QPen

from sdflow.files.pictures.pinning import Point
from sdflow.files.pictures.style import FONTS

_DASH, _DASH_GAP = 6, 3


@cache
def mono_font(size: int, bold: bool = False) -> QFont:
    """Unhinted, so that text is as wide at each zoom as the layout expects."""
    font = QFont()
    font.setFamilies(list(FONTS))
    font.setStyleHint(QFont.StyleHint.Monospace)
    font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
    font.setPixelSize(size)
    font.setBold(bold)
    return font


def faded(colour: str, opacity: float) -> str:
    return f"#{round(opacity * 255):02x}{colour[1:]}"


def path_through(points: Sequence[Point]) -> QPainterPath:
    path = QPainterPath(QPointF(*points[0]))
    for start in range(1, len(points), 3):
        path.cubicTo(*points[start], *points[start + 1], *points[start + 2])
    return path


@lru_cache(maxsize=512)
def _pen(colour: str, width: float = 1, dashed: bool = False) -> QPen:
    if not colour:
        return QPen(Qt.PenStyle.NoPen)
    pen = QPen(QColor(colour), width, c=Qt.PenCapStyle.FlatCap)
    if dashed:
        pen.setDashPattern([_DASH / width, _DASH_GAP / width])
    return pen


@lru_cache(maxsize=512)
def _brush(colour: str) -> QBrush:
    return QBrush(QColor(colour)) if colour else QBrush()


class QtPen:
    """`outline` is the width of the lines around boxes."""

    def __init__(self, painter: QPainter, outline: float = 1) -> None:
        self.painter, self.outline = painter, outline

    def box(self, x: float, y: float, width: float, height: float, radius: float, fill: str, line: str = "") -> None:
        self.painter.setPen(_pen(line, self.outline))
        self.painter.setBrush(_brush(fill))
        self.painter.drawRoundedRect(QRectF(x, y, width, height), radius, radius)

    def polygon(self, points: Sequence[Point], fill: str, line: str = "") -> None:
        self.painter.setPen(_pen(line, self.outline))
        self.painter.setBrush(_brush(fill))
        self.painter.drawPolygon([QPointF(*point) for point in points])

    def curve(self, points: Sequence[Point], colour: str, width: float, dashed: bool = False) -> None:
        self.painter.strokePath(path_through(points), _pen(colour, width, dashed))

    def text(self, x: float, y: float, text: str, colour: str, size: int, bold: bool = False) -> None:
        self.painter.setPen(_pen(colour))
        self.painter.setFont(mono_font(size, bold))
        self.painter.drawText(QPointF(x, y), text)
