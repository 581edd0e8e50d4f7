"""What the editor keeps in `Graph.notes`."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from sdflow.errors import SdflowError
from sdflow.files.pictures.pinning import Point
from sdflow.files.pictures.scene import Placement
from sdflow.ir import Graph
from sdflow.ir.plain import from_plain, to_plain

_MOVED, _PINNED = "editor.moved", "editor.pinned"
_ENTRY = re.compile(r"^([0-9]{1,16}) (-?[0-9]{1,7}) (-?[0-9]{1,7})$", re.MULTILINE)


def set_note(graph: Graph, name: str, text: str) -> None:
    """An empty text removes the note."""
    if graph.notes.get(name, "") != text:
        graph.notes = {key: note for key, note in {**graph.notes, name: text}.items() if note or key != name}


def read_note(graph: Graph, name: str, hint: Any) -> Any:
    """A value of a declared type, or None. A damaged note must not keep a graph from opening."""
    try:
        return from_plain(json.loads(graph.notes.get(name, "null")), hint | None)
    except (SdflowError, ValueError, RecursionError):
        return None


def write_note(graph: Graph, name: str, value: object) -> None:
    set_note(graph, name, "" if value is None else json.dumps(to_plain(value), indent=0))


def placement_of(graph: Graph) -> Placement:
    return Placement(_points(graph, _PINNED), _points(graph, _MOVED))


def pin(graph: Graph, places: Mapping[int, Point]) -> None:
    _set_points(graph, _PINNED, {**_points(graph, _PINNED), **places})


def unpin(graph: Graph, ids: Collection[int] | None = None) -> None:
    """Leave some elements, or all, to the layout."""
    for name in (_PINNED, _MOVED):
        _set_points(graph, name, {n: at for n, at in _points(graph, name).items() if ids is not None and n not in ids})


def _points(graph: Graph, name: str) -> dict[int, Point]:
    return {int(number): (int(x), int(y)) for number, x, y in _ENTRY.findall(graph.notes.get(name, ""))}


def _set_points(graph: Graph, name: str, points: Mapping[int, Point]) -> None:
    lines = (f"{number} {round(x)} {round(y)}" for number, (x, y) in sorted(points.items()) if graph.find(number))
    set_note(graph, name, "\n".join(lines))
