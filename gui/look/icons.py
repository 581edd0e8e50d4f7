"""Line icons on a grid of 16, in the colours of the current look."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer

from sdflow.files.pictures.style import mix
from sdflow.gui.look import look

_LENS = "M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0M10.3 10.3 14 14"
_PATHS = {
    "new": "M3.5 1.5h6l3 3v10h-9zM9.5 1.5v3h3",
    "open": "M1.5 13.5v-11h4l1.5 2h6v2M1.5 13.5l2-7h11.5l-2 7z",
    "save": "M2.5 2.5h9l2 2v9h-11zM5 2.5v3h5v-3M5 13.5v-4.5h6v4.5",
    "undo": "M5.5 3 2.5 6l3 3M2.5 6h7.5a3.5 3.5 0 0 1 0 7h-4",
    "redo": "M10.5 3l3 3-3 3M13.5 6H6a3.5 3.5 0 0 0 0 7h4",
    "zoom in": _LENS + "M5 7h4M7 5v4",
    "zoom out": _LENS + "M5 7h4",
    "search": _LENS,
    "fit": "M2 5.5V2h3.5M10.5 2H14v3.5M14 10.5V14h-3.5M5.5 14H2v-3.5M6 6h4v4H6z",
    "collapse": "M5 2l3 3 3-3M2.5 8h11M5 14l3-3 3 3",
    "expand": "M5 4.5l3-3 3 3M2.5 8h11M5 11.5l3 3 3-3",
    "cpu": "M4 4h8v8H4zM6.5 6.5h3v3h-3zM6 4V1.5M10 4V1.5M6 12v2.5M10 12v2.5M4 6H1.5M4 10H1.5M12 6h2.5M12 10h2.5",
    "gpu": "M1.5 2.5v11M1.5 4h13v7.5h-13M5 11.5v2h6v-2M12.3 7.75a1.8 1.8 0 1 1-3.6 0 1.8 1.8 0 0 1 3.6 0M4 6.5h2M4 9h2",
    "run": "M4.5 2.5v11l9-5.5z",
    "stop": "M3.5 3.5h9v9h-9z",
    "code": "M5 4.5 1.5 8 5 11.5M11 4.5 14.5 8 11 11.5M9.2 3l-2.4 10",
    "theme": "M13.5 9.6A5.8 5.8 0 1 1 6.4 2.5a5 5 0 0 0 7.1 7.1z",
    "overlays": "M8 2l6.5 3.5L8 9 1.5 5.5zM1.5 8.2 8 11.7l6.5-3.5M1.5 10.9 8 14.4l6.5-3.5",
    "tune": "M2 4.5h6M11 4.5h3M2 11.5h3M8 11.5h6M8 3v3h3V3zM5 10v3h3v-3z",
    "warning": "M8 2.2 14.3 13.5H1.7zM8 6.5v3.3M8 11.6v.1",
    "left panel": "M1.5 2.5h13v11h-13zM5.5 2.5v11",
    "right panel": "M1.5 2.5h13v11h-13zM10.5 2.5v11",
    "lower panel": "M1.5 2.5h13v11h-13zM1.5 9.5h13",
    "unfold": "M4.5 6.5 8 10l3.5-3.5",
    "fold": "M4.5 10 8 6.5l3.5 3.5",
    "add": "M8 3.5v9M3.5 8h9",
    "remove": "M3.5 8h9",
    "close": "M4 4l8 8M12 4l-8 8",
    "brand": "M3 1.5h10l1.5 3h-13zM1.5 11.5h13l-1.5 3H3zM5.5 4.5C5.5 8 8 8 8 11.5M10.5 4.5C10.5 8 8 8 8 11.5",
}


def _pixmap(name: str, colour: str, pixels: int, opacity: float = 1) -> QPixmap:
    stroke = f'fill="none" stroke="{colour}" stroke-width="1.2" stroke-linecap="round" stroke-linejoin="round"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><path d="{_PATHS[name]}" {stroke}/></svg>'
    image = QPixmap(pixels, pixels)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        painter.setOpacity(opacity)
        QSvgRenderer(svg.encode()).render(painter)
    return image


def icon(name: str, colour: str = "") -> QIcon:
    result, colour = QIcon(), colour or mix(look().muted, look().text, 0.5)
    for pixels in (16, 32, 48):
        result.addPixmap(_pixmap(name, colour, pixels))
        result.addPixmap(_pixmap(name, colour, pixels, 0.35), QIcon.Mode.Disabled)
    return result


def neutral_icon(name: str) -> QIcon:
    """One that suits both themes, for widgets that outlive a change of theme."""
    return icon(name, mix(look().theme.tones["plain"], look().muted, 0.2))
