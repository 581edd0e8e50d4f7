"""Jobs that lay graphs out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sdflow.files import write_atomically
from sdflow.files.pictures import picture
from sdflow.files.pictures.captions import subset_of
from sdflow.files.pictures.diagram import Propagate
from sdflow.files.pictures.scene import Scene, Shape, Wire, label_size, lay_out
from sdflow.gui.model.notes import placement_of
from sdflow.gui.work.snapshots import shared_graph
from sdflow.ir import Edge, Graph
from sdflow.symbolic import Subset

_LARGE_TEXT = 300_000
"""A graph with a longer text is first shown with the subsets that the outsides of its maps had last time, if any."""


@dataclass(frozen=True)
class Chart:
    """A scene, with what finds its parts quickly: their bounds (left, top, right, bottom) and positions by id."""

    scene: Scene
    bounds: NDArray[np.float64]
    positions: dict[int, int]
    named: frozenset[int]

    @classmethod
    def of(cls, scene: Scene) -> Chart:
        bounds = np.array([_bounds(part) for part in scene.parts]).reshape(-1, 4)
        positions: dict[int, int] = {}
        for position, part in enumerate(scene.parts):
            if not (isinstance(part, Shape) and part.form == "exit" and part.id in positions):
                positions[part.id] = position
        named = frozenset(part.id for part in scene.parts if isinstance(part, Shape) and part.caption.name)
        return cls(scene, bounds, positions, named)

    def part(self, element_id: int) -> Shape | Wire | None:
        return self.scene.parts[self.positions[element_id]] if element_id in self.positions else None

    def within(self, left: float, top: float, right: float, bottom: float, smallest: float = 0) -> list[Shape | Wire]:
        """The parts that meet a rectangle, in the order of painting."""
        lefts, tops, rights, bottoms = self.bounds.T
        found = np.flatnonzero((tops <= bottom) & (bottoms >= top) & (lefts <= right) & (rights >= left))
        if smallest:
            found = found[np.maximum(rights[found] - lefts[found], bottoms[found] - tops[found]) >= smallest]
        return [self.scene.parts[position] for position in found.tolist()]


def _bounds(part: Shape | Wire) -> tuple[float, float, float, float]:
    if isinstance(part, Shape):
        return part.x, part.y, part.x + part.width, part.y + part.height
    (x, y), (width, height) = part.route.label, label_size(part.link.label)
    xs, ys = zip(*part.route.curve, (x - width / 2, y - height / 2), (x + width / 2, y + height / 2), strict=True)
    return part.x + min(xs), part.y + min(ys), part.x + max(xs), part.y + max(ys)


def chart_of(
    graph: Graph,
    collapsed: Collection[int] = (),
    propagate: Propagate = subset_of,
    remarks: Mapping[int, str] | None = None,
) -> Chart:
    return Chart.of(lay_out(graph, collapsed, placement_of(graph), propagate, remarks))


_last_subsets: dict[tuple[int, str | None], Subset | None] = {}


def prepare(text: str) -> None:
    """Read a new document, whose chart is about to be asked for, while the window reads it too."""
    _last_subsets.clear()
    shared_graph(text)


def charts(text: str, collapsed: Collection[int], remarks: Mapping[int, str]) -> Iterator[Chart]:
    graph, is_large = shared_graph(text), len(text) > _LARGE_TEXT
    guessed: dict[Edge, Subset | None] = {}
    if is_large:
        yield chart_of(graph, collapsed, lambda edge: guessed.setdefault(edge, _guess(edge)), remarks)
        _last_subsets.update({_key(edge): subset_of(edge) for edge in guessed})
    if not is_large or any(subset != _last_subsets[_key(edge)] for edge, subset in guessed.items()):
        yield chart_of(graph, collapsed, (lambda edge: _last_subsets[_key(edge)]) if is_large else subset_of, remarks)


def _guess(edge: Edge) -> Subset | None:
    return edge.memlet.subset or _last_subsets.get(_key(edge))


def _key(edge: Edge) -> tuple[int, str | None]:
    return edge.id, edge.memlet.tensor


def export_picture(text: str, collapsed: Collection[int], theme: str, path: Path) -> Path:
    graph = shared_graph(text)
    scene = lay_out(graph, collapsed, placement_of(graph))
    write_atomically(picture(graph, path.suffix.lower().removeprefix("."), theme, scene), path)
    return path
