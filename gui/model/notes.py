"""What the editor keeps in `Graph.notes` about the picture."""

from __future__ import annotations

import re
from collections.abc import Mapping

from sdflow.files.pictures.layers import Point
from sdflow.ir import Graph

MOVED = "editor.moved"
_ENTRY = re.compile(r"^([0-9]{1,16}) (-?[0-9]{1,6}) (-?[0-9]{1,6})$", re.MULTILINE)


def set_note(graph: Graph, name: str, text: str) -> None:
    """An empty text removes the note."""
    if graph.notes.get(name, "") != text:
        graph.notes = {key: note for key, note in {**graph.notes, name: text}.items() if note or key != name}


def moved_elements(graph: Graph) -> dict[int, Point]:
    """How far elements have been dragged from where the layout puts them, by their ids."""
    return {int(number): (int(x), int(y)) for number, x, y in _ENTRY.findall(graph.notes.get(MOVED, ""))}


def set_moved(graph: Graph, moved: Mapping[int, Point]) -> None:
    lines = (f"{number} {round(x)} {round(y)}" for number, (x, y) in sorted(moved.items()) if graph.find(number))
    set_note(graph, MOVED, "\n".join(line for line in lines if not line.endswith(" 0 0")))
