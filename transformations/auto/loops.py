"""Choose which loops become maps, and give their reductions the form that expanded ones have."""

from __future__ import annotations

from contextlib import suppress

from sdflow.analysis import accesses
from sdflow.analysis.conflicts import data_symbols
from sdflow.analysis.cost.shape import shape_of
from sdflow.analysis.cost.sizes import Estimates, estimate
from sdflow.analysis.segments import is_segment
from sdflow.errors import Refusal, Refused
from sdflow.ir import Graph, LibraryNode, Loop, Map, maps_below
from sdflow.symbolic import Subset
from sdflow.transformations.auto.profit import FEWEST_ROWS, LONGEST_ROW_BYTES
from sdflow.transformations.auto.tidying import open_scopes
from sdflow.transformations.cleanup import FoldUpdates, OpenScope
from sdflow.transformations.control.loop_to_map import LoopToMap, private_tensors, reductions
from sdflow.transformations.control.sink_loop import SinkLoop, map_inside
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.data import AccumulateLocally, PromoteElements
from sdflow.transformations.maps import CollapseMaps, PermuteMap, SeparateMap
from sdflow.transformations.maps.nesting import NestedMaps, only_inner_map
from sdflow.transformations.reductions.expand import has_expansion

FEWEST_TRIPS = 4
"""A shorter loop is left to the compiler."""

ENOUGH_TRIPS = 64
"""With this many, a loop can take the place of the parallel work inside it."""

LITTLE_WORK = 4096
"""So few iterations are not worth a launch or a team of threads, and any loop around them can take their place."""

SMALL_ARRAY = 64
"""The most elements that every GPU thread can have for itself."""

FULL_GPU = 1 << 15
"""So many iterations occupy any machine, without the parallel work inside them."""

MANY_TRIPS = 1024
"""With this many in a nest, its iterations alone give every core work, and each can have arrays of its own."""

MOST_SCRATCH = 1 << 25
"""The most elements that those arrays may have together on a GPU."""

SMALL_CALL = 1 << 14
"""A routine whose operands have no more elements gains little from threads. One GPU thread can take a sixteenth."""

MOST_BINS = 1 << 16
"""Each CPU thread gets its own copy of a histogram."""


def find_maps(graph: Graph, on_gpu: bool) -> None:
    """Totals in registers can show that each trip of an outer loop fills a whole array, and so open a second round."""
    for _ in range(2):
        if _parallelize(graph, on_gpu) + collapse_nests(graph):
            open_scopes(graph)
        if not (_accumulate_in_registers(graph) and graph.all(Loop) and FoldUpdates().apply_everywhere(graph)):
            return


def _parallelize(graph: Graph, on_gpu: bool) -> int:
    """Inner loops go first, so that each outer one is judged by what it then holds. Returns how many were changed."""
    count = 0
    for loop in reversed(graph.all(Loop)):
        if _make_map(graph, loop, on_gpu) or _sink(graph, loop, on_gpu):
            count += 1
        elif _adds_up_rows(loop) and _has_room_for_a_map(loop, on_gpu, FEWEST_TRIPS):
            count += attempt(LoopToMap(), graph, loop)
    return count


def collapse_nests(graph: Graph) -> int:
    """A dense index stays inside the rows of a sparse matrix, since all its values share one segment."""
    nests = reversed(graph.all(Map))
    return sum(_collapse(graph, o) for o in nests if not (o.bindings and any(map(is_segment, o.body.all(Map)))))


def _collapse(graph: Graph, outer: Map) -> bool:
    inner = only_inner_map(outer)
    if inner is None or not outer.params or outer.schedule or inner.schedule:
        return False
    return attempt(CollapseMaps(), graph, NestedMaps(outer, inner))


def _make_map(graph: Graph, loop: Loop, on_gpu: bool, fewest_trips: int = FEWEST_TRIPS) -> bool:
    if not _has_room_for_a_map(loop, on_gpu, fewest_trips):
        return False
    if _has_cheap_totals(loop) and attempt(LoopToMap(), graph, loop):
        return True
    with suppress(Refused), graph.journal.transaction("LoopToMap"):
        PromoteElements().apply(graph, loop)
        if not _has_cheap_totals(loop):
            raise Refused(Refusal("the totals would need atomics."))
        LoopToMap().apply(graph, loop)
        return True
    return False


def _has_room_for_a_map(loop: Loop, on_gpu: bool, fewest_trips: int) -> bool:
    if loop.axis is None or not loop.body.structured or not _can_hold_its_calls(loop, on_gpu):
        return False
    trips, inside = Estimates(loop).size(loop.axis), maps_below(loop)
    if any(node.schedule for node in inside):
        return False
    is_perfect = len(inside) == 1 and loop.body.statements() == (inside[0],) and not inside[0].uses.updates
    widest = max((_width(node) for node in inside), default=0)
    is_short = trips < (ENOUGH_TRIPS if widest > LITTLE_WORK else min(widest, FEWEST_TRIPS) if inside else fewest_trips)
    if is_short and not (is_perfect or _is_total(loop) or (inside and _breadth(loop) >= min(widest, MANY_TRIPS))):
        return False
    own = (*loop.tensors.values(), *private_tensors(loop))
    large = [tensor for tensor in own if tensor.size.constant is None or tensor.size.offset > SMALL_ARRAY]
    if not (on_gpu and large):
        return True
    scratch = _breadth(loop) * sum(estimate(tensor.shape, loop.body) for tensor in large)
    is_bounded = all(tensor.symbols.isdisjoint(loop.uses.assigned) for tensor in large)
    return is_bounded and _breadth(loop) >= max(MANY_TRIPS, widest // SMALL_ARRAY) and scratch <= MOST_SCRATCH


def _can_hold_its_calls(loop: Loop, on_gpu: bool) -> bool:
    """Many small calls are better run side by side: as they are on a CPU, and expanded, a thread each, on a GPU."""
    calls = [call_of(node) for node in loop.all(LibraryNode)]
    if not calls:
        return True
    largest = max(estimate(memlet.shape, call.node) for call in calls for memlet in call.memlets.values())
    if largest > SMALL_CALL or any(call.node.HAS_EFFECTS or not has_expansion(call) for call in calls):
        return False
    if not on_gpu:
        return _breadth(loop) >= ENOUGH_TRIPS
    return (
        _breadth(loop) >= MANY_TRIPS
        and largest <= SMALL_CALL // 16
        and (largest <= SMALL_ARRAY or _breadth(loop) * largest <= MOST_SCRATCH)
    )


def _breadth(loop: Loop) -> int:
    """How many of its trips could run at once, with those of the loops around it that can become maps."""
    around = (scope for scope in loop.ancestors() if isinstance(scope, Loop) and scope.axis and not reductions(scope))
    free = [scope for scope in around if scope.graph and LoopToMap().check(scope.graph, scope) is None]
    return estimate((scope.axis.length for scope in (loop, *free) if scope.axis), loop)


def _width(node: Map) -> int:
    """How many iterations could run at once."""
    return estimate((axis.length for axis in node.params), node) * max(map(_width, maps_below(node)), default=1)


def _is_total(loop: Loop) -> bool:
    """Whether the loop is only a further axis of the sweep inside it."""
    inner = map_inside(loop)
    return inner is not None and len(loop.body.statements()) == 1 and _is_one_place(inner) and not inner.uses.writes


def _is_one_place(node: Map) -> bool:
    changes = (access for access in accesses(node) if access.mode != "read")
    return all(access.subset.symbols <= node.uses.symbols for access in changes)


def _has_cheap_totals(loop: Loop) -> bool:
    """Totals at places that follow from the indices would need atomics, where another order of the loops needs none."""
    totals, fixed = reductions(loop), loop.uses.symbols - loop.uses.assigned
    moving = [access for access in accesses(loop) if access.tensor in totals and not access.subset.symbols <= fixed]
    return all(data_symbols(access) & access.subset.symbols and _is_histogram(loop, access.tensor) for access in moving)


def _adds_up_rows(loop: Loop) -> bool:
    """Whether each trip adds to all of some short vectors, for which each thread can have totals of its own."""
    if loop.axis is None or len(loop.all(Loop)) > 1 or Estimates(loop).size(loop.axis) < FEWEST_ROWS:
        return False
    accessed = [access for access in accesses(loop) if access.tensor in reductions(loop)]
    if any(loop.axis.name in access.subset.symbols or data_symbols(access) for access in accessed):
        return False
    tensors = [loop.tensor(name) for name in reductions(loop)]
    is_regular = all(loop.axis.name not in node.trips.symbols and not node.inner_maps() for node in maps_below(loop))
    return is_regular and 0 < sum(estimate(t.shape, loop) * t.dtype.itemsize for t in tensors) <= LONGEST_ROW_BYTES


def _is_histogram(loop: Loop, name: str) -> bool:
    return estimate(loop.tensor(name).shape, loop) <= MOST_BINS


def _sink(graph: Graph, loop: Loop, on_gpu: bool) -> bool:
    """Move a loop that has to run in order into its map, where it may turn out to be a reduction."""
    inner = map_inside(loop)
    if inner is None or any(node.schedule for node in loop.all(Map)):
        return False
    _collapse(graph, inner)
    with suppress(Refused), graph.journal.transaction("SinkLoop"):
        inner = map_inside(loop)
        assert inner is not None
        pays = _pays_to_sink(loop, inner, on_gpu)
        SinkLoop().apply(graph, loop)
        attempt(OpenScope(), graph, inner)
        if not (_make_map(graph, loop, on_gpu, fewest_trips=2) or pays):
            raise Refused(Refusal("the loop does better outside."))
        return True
    return False


def _pays_to_sink(loop: Loop, inner: Map, on_gpu: bool) -> bool:
    """On a GPU it saves launches. On a CPU it makes sense where the loop, not the map, walks along memory."""
    assert loop.axis is not None
    shape = shape_of(inner)
    if any(isinstance(statement, Loop) for statement in inner.body.statements()):
        return True
    if shape.sweeps or inner.all(Loop):
        widths = estimate((axis.length for axis in inner.params), inner), _width(inner)
        return widths[0] ** 2 >= widths[1] and (widths[1] <= SMALL_ARRAY * widths[0] or widths[0] >= FULL_GPU)
    if on_gpu:
        return True
    accesses = shape.heavy_accesses
    along = [s for s in accesses if s.offset.coefficient(loop.axis.name) in (1, -1) and 1 not in s.strides.values()]
    return 2 * len(along) >= len(accesses) > 0


def _accumulate_in_registers(graph: Graph) -> int:
    """Turn `map i, k: y[i] += ...` into a map over `i` with a register that a sweep over `k` updates."""
    count = 0
    for node in reversed(graph.all(Map)):
        if totals := _totals(node):
            with suppress(Refused), graph.journal.transaction("AccumulateLocally"):
                _accumulate(graph, node, totals)
                count += 1
    return count


def _totals(node: Map) -> dict[str, tuple[str, ...]]:
    """The tensors in memory of which the map updates one element for each value of some parameters, with those."""
    if node.schedule or node.derived or not node.params or not node.uses.updates:
        return {}
    names, totals = [axis.name for axis in node.params], {}
    for name in sorted(node.uses.updates - node.uses.reads - node.uses.writes):
        (subset, *others) = _subsets(node, name)
        kept = tuple(axis for axis in names if axis in subset.symbols)
        is_register = not subset.indices and isinstance(node.owner_of(name), Map)
        is_separable = all(len(index.symbols.intersection(names)) <= 1 for index in subset.indices)
        are_alike = all(other.symbols == subset.symbols for other in others)
        if are_alike and not is_register and is_separable and subset.symbols <= node.uses.symbols.union(names):
            totals[name] = kept
    fewest = min(totals.values(), key=len, default=())
    return {name: kept for name, kept in totals.items() if kept == fewest and len(kept) < len(names)}


def _subsets(node: Map, name: str) -> list[Subset]:
    return list(dict.fromkeys(access.subset for access in accesses(node) if access.tensor == name))


def _accumulate(graph: Graph, node: Map, totals: dict[str, tuple[str, ...]]) -> None:
    kept, names = next(iter(totals.values())), tuple(axis.name for axis in node.params)
    if names[: len(kept)] != kept:
        PermuteMap((*kept, *(name for name in names if name not in kept))).apply(graph, node)
    _, sweep = SeparateMap(len(kept)).apply(graph, node)
    if any(len(_subsets(sweep, name)) > 1 for name in totals):
        PromoteElements().apply(graph, sweep)
    else:
        for name in totals:
            AccumulateLocally(name).apply(graph, node)
    if not kept and node.enclosing(Map):
        attempt(OpenScope(), graph, node)
