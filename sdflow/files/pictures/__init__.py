"""Pictures of graphs. The editor's canvas shows the same scenes, painted by the same code."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from pathlib import Path

from sdflow.errors import SdflowError
from sdflow.files.disk import PathLike, write_atomically
from sdflow.files.pictures.page import page
from sdflow.files.pictures.rendering import render
from sdflow.files.pictures.scene import Scene, lay_out
from sdflow.files.pictures.style import THEMES
from sdflow.files.pictures.svg import to_svg
from sdflow.ir import Graph, Node
from sdflow.ir.graph import require_graph

__all__ = ["FORMATS", "draw", "notebook_html", "notebook_svg", "picture"]

FORMATS = ("svg", "png", "pdf", "dot", "html")
_LARGEST_IN_NOTEBOOKS = 2000


def draw(graph: Graph, path: PathLike, theme: str = "light") -> None:
    """Write a picture of a graph, valid or not. The suffix chooses SVG, PNG, PDF, DOT or HTML."""
    require_graph(graph, "draw")
    write_atomically(picture(graph, Path(path).suffix.lower().removeprefix("."), theme), path)


def picture(graph: Graph, format: str = "svg", theme: str = "light", scene: Scene | None = None) -> bytes:
    """The bytes of a picture. `scene` is the graph's layout, if there is one already."""
    if format not in FORMATS:
        raise SdflowError(f"There is no picture format {format!r}.", remedy=f"Use one of {', '.join(FORMATS)}.")
    if theme not in THEMES:
        raise SdflowError(f"There is no theme {theme!r}.", remedy=f"Use one of {', '.join(THEMES)}.")
    if format == "dot":
        from sdflow.files.pictures.dot import to_dot

        return to_dot(graph, THEMES[theme]).encode()
    if format == "html":
        return page(graph, THEMES[theme]).encode()
    scene = scene or lay_out(graph)
    return to_svg(scene, THEMES[theme]).encode() if format == "svg" else render(scene, THEMES[theme], format)


def notebook_svg(graph: Graph) -> str | None:
    """What Jupyter shows for a graph. A very large one would stall the page, and is shown as text."""
    return picture(graph).decode() if len(graph.all(Node)) <= _LARGEST_IN_NOTEBOOKS else None


def notebook_html(graph: Graph, remarks: Mapping[int, str] | None = None) -> str | None:
    """The same, foldable and zoomable. A frame keeps its script and its styles apart from the notebook's."""
    if len(graph.all(Node)) > _LARGEST_IN_NOTEBOOKS:
        return None
    style = "width: 100%; height: 560px; border: 1px solid #8884; border-radius: 6px; resize: vertical"
    content = escape(page(graph, THEMES["light"], remarks))
    return f'<iframe title="{escape(graph.name)}" sandbox="allow-scripts" style="{style}" srcdoc="{content}"></iframe>'
