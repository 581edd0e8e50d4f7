"""Choose which loops become maps, and give their reductions the form that expanded ones have."""

from __future__ import annotations

from sdflow.analysis import accesses
from sdflow.errors import Refused
from sdflow.ir import Graph, LibraryNode, Loop, Map, maps_below
from sdflow.transformations.cleanup import OpenScope
from sdflow.transformations.control.loop_to_map import LoopToMap, private_tensors, reductions
from sdflow.transformations.data import AccumulateLocally
from sdflow.transformations.maps import CollapseMaps, PermuteMap, SeparateMap
from sdflow.transformations.maps.nesting import NestedMaps, only_inner_map
from sdflow.transformations.plans.shape import Estimates
from sdflow.transformations.statements import attempt

FEWEST_TRIPS = 4
"""A shorter loop is left to the compiler."""

ENOUGH_TRIPS = 64
"""With this many, a loop can take the place of the parallel work inside it."""

SMALL_ARRAY = 64
"""The most elements that every GPU thread can have for itself."""


def parallelize(graph: Graph, on_gpu: bool) -> None:
    """Inner loops go first, so that each outer one is judged by what it then holds."""
    for loop in reversed(graph.all(Loop)):
        if _is_worth_a_map(loop, on_gpu):
            attempt(LoopToMap(), graph, loop)
    for outer in reversed(graph.all(Map)):
        inner = only_inner_map(outer)
        if inner and outer.params and not (outer.schedule or inner.schedule):
            attempt(CollapseMaps(), graph, NestedMaps(outer, inner))


def _is_worth_a_map(loop: Loop, on_gpu: bool) -> bool:
    if loop.axis is None or not loop.body.structured or loop.all(LibraryNode):
        return False
    trips, inside = Estimates(loop).size(loop.axis), maps_below(loop)
    if any(node.schedule for node in inside):
        return False
    is_perfect = len(inside) == 1 and loop.body.statements() == (inside[0],) and not inside[0].uses.updates
    if trips < (ENOUGH_TRIPS if inside and not is_perfect else FEWEST_TRIPS) and not is_perfect:
        return False
    sizes = (tensor.size.constant for tensor in (*loop.tensors.values(), *private_tensors(loop)))
    if on_gpu and any(size is None or size > SMALL_ARRAY for size in sizes):
        return False
    # Totals at changing places would need atomics, and floating-point ones are not reproducible.
    totals, fixed = reductions(loop), loop.uses.symbols - loop.uses.assigned
    return all(touch.subset.symbols <= fixed for touch in accesses(loop) if touch.tensor in totals)


def accumulate_in_registers(graph: Graph) -> None:
    """Turn `map i, k: y[i] += ...` into a map over `i` with a register that a sweep over `k` updates."""
    for node in reversed(graph.all(Map)):
        totals = _totals(node)
        if not totals:
            continue
        try:
            with graph.journal.transaction("AccumulateLocally"):
                _accumulate(graph, node, totals)
        except Refused:
            continue


def _totals(node: Map) -> dict[str, tuple[str, ...]]:
    """The tensors in memory of which the map updates one element for each value of some parameters, with those."""
    if node.schedule or node.derived or not node.params or not node.uses.updates:
        return {}
    names, totals = [axis.name for axis in node.params], {}
    for name in sorted(node.uses.updates - node.uses.reads - node.uses.writes):
        (subset, *others) = {touch.subset for touch in accesses(node) if touch.tensor == name}
        kept = tuple(axis for axis in names if axis in subset.symbols)
        is_register = not subset.indices and isinstance(node.owner_of(name), Map)
        is_separable = all(len(index.symbols.intersection(names)) <= 1 for index in subset.indices)
        if not (others or is_register) and is_separable and subset.symbols <= node.uses.symbols.union(names):
            totals[name] = kept
    fewest = min(totals.values(), key=len, default=())
    return {name: kept for name, kept in totals.items() if kept == fewest and len(kept) < len(names)}


def _accumulate(graph: Graph, node: Map, totals: dict[str, tuple[str, ...]]) -> None:
    kept, names = next(iter(totals.values())), tuple(axis.name for axis in node.params)
    if names[: len(kept)] != kept:
        PermuteMap((*kept, *(name for name in names if name not in kept))).apply(graph, node)
    SeparateMap(len(kept)).apply(graph, node)
    for name in totals:
        AccumulateLocally(name).apply(graph, node)
    if not kept and node.enclosing(Map):
        attempt(OpenScope(), graph, node)
