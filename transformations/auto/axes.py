"""Change the axes of maps where that lets them line up with others, or read their data once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from sdflow.analysis.cost.shape import shape_of
from sdflow.analysis.cost.sizes import estimate
from sdflow.errors import Refused
from sdflow.ir import Graph, Map, Region, maps_below
from sdflow.symbolic import Expr, Func
from sdflow.transformations.cleanup import OpenScope
from sdflow.transformations.control import UnrollLoop
from sdflow.transformations.core.statements import assigns_in, attempt
from sdflow.transformations.fusion.factor_axis import FactorAxis
from sdflow.transformations.maps import MapToLoop, PermuteMap, SeparateMap
from sdflow.transformations.maps.peel_edges import PeelEdges, interior
from sdflow.transformations.maps.unwrap import UnwrapMap, remainders

SHORTEST_ROW = 8
"""A shorter last axis would be worse for vectors than the division that it saves."""

LONGEST_UNROLLED = 4

MOST_WRAPS = 6
"""Each makes another copy of the map."""


def undo_reshapes(graph: Graph) -> int:
    """Factor the parameters that subscripts divide. Returns how many."""
    count = 0
    for node in graph.all(Map):
        while not node.schedule and any(attempt(step, graph, node) for step in _factorings(node)):
            count += 1
    return count


def _factorings(node: Map) -> Iterator[FactorAxis]:
    elements = (load for step in assigns_in(node) for load in (step.element, *step.value.loads))
    divisions = dict.fromkeys(d for element in elements for index in element.indices for d in _divisions(index))
    for dividend, divisor in divisions:
        for axis in node.params:
            slope = dividend.coefficient(axis.name) if axis.name in dividend.symbols else None
            if slope is None or (size := divisor // slope) * slope != divisor or size in (1, axis.length):
                continue
            if axis is not node.params[-1] or estimate([size], node) >= SHORTEST_ROW:
                yield FactorAxis(axis.name, size)


def _divisions(index: Expr) -> Iterator[tuple[Expr, ...]]:
    """Dividends with their divisors, inner ones first."""
    for atoms, _ in index.terms:
        for atom in atoms:
            if isinstance(atom, Func):
                yield from (inner for argument in atom.args for inner in _divisions(argument))
                if atom.kind in ("floordiv", "mod"):
                    yield atom.args


def unwrap_rows(graph: Graph) -> None:
    """Part the edges of a clamped or periodic stencil from its inside, whose rows can then be loaded as vectors."""
    for node in graph.all(Map):
        if not node.schedule and not node.inner_maps() and _is_mostly_inside(node):
            attempt(PeelEdges(), graph, node)
    for node in graph.all(Map):
        if not node.schedule and not node.inner_maps() and 0 < len(remainders(node)) <= MOST_WRAPS:
            _unwrap(graph, node)


def _is_mostly_inside(node: Map) -> bool:
    inside = interior(node)
    whole = estimate([node.params[-1].length], node) if inside else 0
    return inside is not None and estimate([inside.length], node) >= max(whole // 2, SHORTEST_ROW)


def _unwrap(graph: Graph, node: Map) -> None:
    if estimate([node.params[-1].length], node) >= SHORTEST_ROW:
        with suppress(Refused):
            for part in UnwrapMap().apply(graph, node):
                _unwrap(graph, part)


def unroll_short_axes(graph: Graph) -> None:
    """Write out a kept axis of a few values, such as x, y and z, if the reductions along it all read the same data."""
    for node in maps_below(graph):
        if name := _short_axis(node):
            try:
                with graph.journal.transaction("UnrollLoop"):
                    _unroll(graph, node, name)
            except Refused:
                continue


def _short_axis(node: Map) -> str | None:
    short = [axis.name for axis in node.params if 1 < (axis.length.constant or 0) <= LONGEST_UNROLLED]
    if not short or len(node.params) < 2 or node.schedule or node.bindings or len(node.inner_maps()) != 1:
        return None
    main = shape_of(node).main_access
    return next((name for name in short if main and not main.written and not main.depends_on([name])), None)


def _unroll(graph: Graph, node: Map, name: str) -> None:
    others = tuple(axis.name for axis in node.params if axis.name != name)
    PermuteMap((*others, name)).apply(graph, node)
    _, inner = SeparateMap(len(others)).apply(graph, node)
    (loop,) = MapToLoop().apply(graph, inner)
    UnrollLoop().apply(graph, loop)
    for region in node.all(Region):
        OpenScope().apply(graph, region)
