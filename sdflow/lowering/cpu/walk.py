"""The walk over host code that gives each element its decisions, outer elements first."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sdflow.analysis import enclosing_maps, facts_at, schedule_of
from sdflow.analysis.tiles.kernel import is_tile_kernel
from sdflow.ir import Assign, Element, Graph, Map, Nest, Node, Schedule, State, node_of
from sdflow.lowering.cpu import accumulators
from sdflow.lowering.cpu.accumulators import Accumulator, ShortVersion
from sdflow.lowering.cpu.columns import transposed_rows
from sdflow.lowering.cpu.memory import ReusedBuffer, allocations, reused_buffers
from sdflow.lowering.cpu.outlining import can_outline, outline
from sdflow.lowering.cpu.prefetching import prefetches
from sdflow.lowering.cpu.streaming import StoreFence, StreamingStore, streamed_stores
from sdflow.lowering.cpu.tails import clamped_loop
from sdflow.lowering.cpu.targets import can_defer, combiner_of, path_to, updates_in
from sdflow.lowering.cpu.threads import ParallelRegion, parallel_region
from sdflow.lowering.cpu.vectors import Holding, PlainLoop, SimdLanes, lanes_of, registers_of
from sdflow.lowering.gpu.grid import serves
from sdflow.lowering.gpu.tile_waits import lower_tile_kernel
from sdflow.lowering.gpu.walk import lower_kernel
from sdflow.lowering.repeats import Pattern, decide_repeat
from sdflow.lowering.tensors import is_variable
from sdflow.lowering.updates import UpdateRoute, Via


@dataclass(frozen=True)
class _Around:
    """What the maps around an element have decided: by tasklet, an update's route and its innermost accumulator."""

    graph: Graph
    seen: dict[Hashable, list[Pattern]]
    routes: Mapping[Node, UpdateRoute] = field(default_factory=dict)
    collected: Mapping[Node, Accumulator] = field(default_factory=dict)
    reused: tuple[ReusedBuffer, ...] = ()
    lanes: SimdLanes | None = None
    in_threads: bool = False

    def route(self, update: Assign) -> UpdateRoute:
        return self.routes.get(node_of(update), UpdateRoute())

    def collecting(self, opened: Sequence[Accumulator]) -> _Around:
        routes = {node_of(each.update): self.route(each.update).after(*each.steps) for each in opened}
        collected = {node_of(each.update): each for each in opened}
        return replace(self, routes={**self.routes, **routes}, collected={**self.collected, **collected})

    def accumulators(self, map_: Map) -> list[Accumulator]:
        return [self.collected[node] for node in map(node_of, updates_in(map_)) if node in self.collected]


def lower_host(graph: Graph) -> None:
    _visit(graph, _Around(graph, {}))
    outline(graph)


def _visit(element: Element, around: _Around) -> None:
    if isinstance(element, State):
        for step in element.steps():
            if isinstance(step, Assign):
                _assignment(step, around)
            elif isinstance(step, Map) and is_tile_kernel(step):
                lower_tile_kernel(step)
            elif isinstance(step, Map) and _repeats(step, around):
                continue
            elif isinstance(step, Map) and schedule_of(step).on_gpu:
                lower_kernel(step, around.graph)
            elif isinstance(step, Map):
                _visit(step, _map(step, around))
        return
    if isinstance(element, Nest):
        element.decide(*allocations(element, around.graph, around.reused))
    for child in element.children():
        _visit(child, around)


def _repeats(map_: Map, around: _Around) -> bool:
    """Whether the map can run the code of an earlier one. If so, that is all there is to decide."""
    is_kernel = schedule_of(map_).on_gpu
    pattern = Pattern.of(map_, around.graph) if is_kernel or can_outline(map_) else None
    if pattern is None:
        return False
    earlier = around.seen.setdefault((is_kernel, pattern.key), [])
    for repeat in map(pattern.repeating, earlier):
        if not is_kernel or serves(repeat, map_, around.graph):
            decide_repeat(map_, repeat)
            return True
    earlier.append(pattern)
    return False


def _assignment(step: Assign, around: _Around) -> None:
    node, lanes = node_of(step), around.lanes
    if step.target.wcr:
        shares_target = lanes and node not in around.collected and not lanes.is_varying_leaf(step.element, node)
        node.decide(around.route(step).after(*[Via.LANES] * bool(shares_target and combiner_of(step).reorderable)))
    if lanes:
        node.decide(*prefetches(step, lanes))
        node.decide(StreamingStore() if node in streamed_stores(enclosing_maps(node)[-1]) else None)


def _map(map_: Map, around: _Around) -> _Around:
    region = parallel_region(map_, around.graph) if _starts_threads(map_, around) else None
    map_.decide(region)
    around = _in_region(region, around) if region else around
    outermost = [map_, *enclosing_maps(map_)][-1]
    if (region or outermost is map_) and streamed_stores(outermost):
        map_.decide(StoreFence())
    if not map_.params:
        return around
    reused = [
        each for each in reused_buffers(map_, around.graph, in_threads=around.in_threads) if each not in around.reused
    ]
    map_.decide(*reused)
    around = replace(around, reused=(*around.reused, *reused))
    lanes, schedule = lanes_of(map_), schedule_of(map_)
    is_loop = not (lanes or region or schedule == Schedule.UNROLLED)
    around = _accumulate(map_, around, can_cut=is_loop and not map_.params[-1].range.descends)
    if lanes:
        limits = [limit for _, limit in lanes.limits]
        facts = facts_at(map_).assuming(*(bound for axis in map_.params[:-1] for bound in axis.bounds))
        map_.decide(registers_of(lanes, limits, facts, _holding(lanes, around)), *transposed_rows(lanes))
        return replace(around, lanes=lanes)
    if is_loop:
        map_.decide(None if schedule.in_order else PlainLoop(), clamped_loop(map_))
    return around


def _starts_threads(map_: Map, around: _Around) -> bool:
    return schedule_of(map_) == Schedule.CPU_THREAD and bool(map_.params) and not around.in_threads


def _in_region(region: ParallelRegion, around: _Around) -> _Around:
    routes = {node_of(update): UpdateRoute((Via.PARTIALS,)) for copy in region.copies for update in copy.updates}
    routes |= {node_of(update): UpdateRoute((Via.ATOMIC,)) for update in region.atomic}
    routes |= {node_of(update): UpdateRoute((Via.RUNS, Via.ATOMIC)) for update in region.in_runs}
    return _Around(around.graph, around.seen, routes, in_threads=True)


def _accumulate(map_: Map, around: _Around, *, can_cut: bool) -> _Around:
    """Opens the accumulators that last for the whole map, and then those that take a block of a long sum."""
    updates = updates_in(map_)
    free = [
        each for each in updates if node_of(each) not in around.collected and Via.RUNS not in around.route(each).steps
    ]
    deferred = [each for each in free if can_defer(each, map_) and not _passes_threads(each, map_, around)]
    totals = _totals(map_, deferred, around)
    if can_cut and len(free) == len(updates) and (fits := accumulators.fits_one_block(map_, updates, totals)):
        map_.decide(ShortVersion(fits, _totals(map_, deferred, around, is_short=True)))
    around = around.collecting(totals)
    whole = accumulators.whole_blocks(map_, _long(around.accumulators(map_)))
    map_.decide(*totals, *whole)
    around = around.collecting(whole)
    blocks = accumulators.sum_blocks(map_, _long(around.accumulators(map_))) if can_cut else None
    map_.decide(blocks)
    return around.collecting(blocks.accumulators) if blocks else around


def _totals(
    map_: Map, updates: Sequence[Assign], around: _Around, *, is_short: bool = False
) -> tuple[Accumulator, ...]:
    found = []
    for update in updates:
        is_cheap = is_variable(map_.tensor(update.target.name), around.graph) and not around.route(update).steps
        found.append(accumulators.accumulator_for(update, map_, around.lanes, is_cheap=is_cheap, is_short=is_short))
    return tuple(filter(None, found))


def _passes_threads(update: Assign, map_: Map, around: _Around) -> bool:
    """Whether threads or a kernel start between a map and an update. They could not share the map's accumulator."""
    inner = (scope for scope in path_to(update, map_)[1:] if isinstance(scope, Map))
    return any(_starts_threads(scope, around) or schedule_of(scope).on_gpu for scope in inner)


def _long(collected: Iterable[Accumulator]) -> list[Accumulator]:
    return [each for each in collected if each.is_long]


def _holding(lanes: SimdLanes, around: _Around) -> Holding:
    held = [each for each in around.accumulators(lanes.map) if each.lanes]
    return Holding.OWN_TARGETS if any(each.apart for each in held) else Holding.ONE_TARGET if held else Holding.NOTHING
