"""The plans for maps over stored entries: by segments where those are alike, and otherwise by positions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis import accesses
from sdflow.ir import WARP_SIZE, Assign, Device, Graph, Map, Schedule, maps_below
from sdflow.transformations.editing import index_namer
from sdflow.transformations.maps import CollapseMaps, FlattenMap, ReorderMaps, SeparateMap, SplitMap
from sdflow.transformations.maps.nesting import NestedMaps, only_inner_map
from sdflow.transformations.plans.gpu.lanes import (
    BLOCK_THREADS,
    ceiling,
    in_batches,
    inner,
    outer,
    power_of_two,
    resident_threads,
    scheduled,
)
from sdflow.transformations.plans.shape import Estimates, Shape
from sdflow.transformations.plans.sparse import longest, mean_length, segments_in
from sdflow.transformations.sparse import FuseSegments
from sdflow.transformations.sparse.fuse_segments import segment_inside
from sdflow.transformations.sparse.segments import is_segment, searches
from sdflow.transformations.statements import attempt

_ENTRIES_A_LANE, _MOST_UNROLLED = 4, 8
_ALIKE = 8
"""Segments are alike if none is more than this many times as long as the mean, or than a warp."""


def balance(graph: Graph, device: Device) -> None:
    """Fuse the segments of each nest into one run of positions, unless they are known to be alike."""
    for node in maps_below(graph):
        segments = segments_in(node)
        if not segments or any(map_.schedule for map_ in node.all(Map)) or _are_alike(node, segments, device):
            continue
        while (below := only_inner_map(node)) and segments_in(node):
            site = NestedMaps(node, below)
            if segment_inside(below):
                if not attempt(FuseSegments(), graph, site):
                    break
            elif attempt(CollapseMaps(), graph, site):
                FlattenMap().apply(graph, node)
            else:
                break


def _are_alike(node: Map, segments: list[Map], device: Device) -> bool:
    most, mean = longest(segments[0]), mean_length(segments[0])
    if len(segments) > 1 or most is None or most > _ALIKE * max(mean, WARP_SIZE / 2):
        return False
    fills_device = node.trips.evaluate(Estimates(node)) * BLOCK_THREADS >= resident_threads(device)
    return fills_device or most <= BLOCK_THREADS * _MOST_UNROLLED


@dataclass(frozen=True)
class SegmentPlan:
    """Each segment has a team of `lanes` in a block of `threads`, and each lane takes `unroll` entries at a time.

    Where the segment is swept once for each value of a dense index, the lanes share those values instead.
    """

    threads: int = BLOCK_THREADS
    lanes: int = WARP_SIZE
    unroll: int = _ENTRIES_A_LANE

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> SegmentPlan | None:
        segments = segments_in(shape.map)
        if not segments or not shape.sizes:
            return None
        mean = max(map(mean_length, segments))
        if not any(is_segment(sweep.map) for sweep in shape.sweeps):
            width = max(sweep.trips for sweep in shape.sweeps)
            return cls(lanes=power_of_two(width, most=BLOCK_THREADS))
        most = min(max(longest(segment) or 2 * mean for segment in segments), 2 * mean)
        few_rows = shape.trips * WARP_SIZE < 4 * resident_threads(device)
        lanes = power_of_two(most / _MOST_UNROLLED, most=BLOCK_THREADS if few_rows else WARP_SIZE)
        return cls(lanes=lanes, unroll=min(max(ceiling(round(most), lanes), 1), _MOST_UNROLLED))

    def neighbours(self, shape: Shape, device: Device) -> Iterator[SegmentPlan]:
        for lanes in (self.lanes // 2, self.lanes * 2, self.lanes * 4):
            if 1 <= lanes <= self.threads:
                yield replace(
                    self, lanes=lanes, unroll=min(ceiling(self.unroll * self.lanes, lanes), 2 * _MOST_UNROLLED)
                )
        yield replace(self, unroll=ceiling(self.unroll, 2))
        yield from (replace(self, threads=threads) for threads in (128, 512) if threads >= self.lanes)

    def apply(self, graph: Graph, node: Map) -> None:
        if len(node.params) > 1:
            FlattenMap().apply(graph, node)
        rows = inner(graph, node, self.threads // self.lanes, "block row", Schedule.GPU_THREAD)
        scheduled(graph, node, Schedule.GPU_BLOCK)
        for sweep in [sweep for sweep in rows.inner_maps() if sweep.params]:
            innermost = [below for below in segments_in(sweep) if not below.inner_maps()]
            is_light = not sweep.inner_maps()
            if self.lanes > 1:
                if len(sweep.params) > 1:
                    FlattenMap().apply(graph, sweep)
                sweep = outer(graph, sweep, self.lanes, "lane turn", Schedule.GPU_THREAD)
            for below in [sweep] if is_light else innermost:
                in_batches(graph, below, self.unroll + 1, self.unroll)


@dataclass(frozen=True)
class PositionPlan:
    """Each of a block's `threads` takes `turns` runs of `entries` neighbouring positions.

    With dense indices beside the positions, a team of `lanes` takes them instead and shares those indices.
    Updates of one element are totalled in the thread and across the warp, so that few need to be atomic.
    """

    threads: int = BLOCK_THREADS
    entries: int = 8
    turns: int = 1
    lanes: int = 1

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> PositionPlan | None:
        node = shape.map
        if not node.params or not (searches(node) or _scatters_in_runs(node)) or segments_in(node):
            return None
        positions, *dense = shape.sizes.values()
        width = max([shape.trips // max(positions, 1) if dense else 1, *(sweep.trips for sweep in shape.sweeps)])
        lanes = power_of_two(width, most=WARP_SIZE)
        entries = power_of_two(positions * lanes / resident_threads(device), most=8 if lanes == 1 else 32)
        return cls(entries=entries, lanes=lanes)

    def neighbours(self, shape: Shape, device: Device) -> Iterator[PositionPlan]:
        yield from (replace(self, entries=entries) for entries in (4, 8, 16))
        yield replace(self, turns=2)
        yield replace(self, threads=128)

    def apply(self, graph: Graph, node: Map) -> None:
        if len(node.params) > 1:
            SeparateMap(1).apply(graph, node)
        dense, teams = node.inner_maps(), self.threads // self.lanes
        entries = inner(graph, node, self.entries, "chunk entry")
        team = inner(graph, node, teams * self.turns, "block thread")
        if self.turns > 1:
            scheduled(graph, outer(graph, team, teams, "team turn", Schedule.GPU_THREAD), Schedule.SEQUENTIAL)
        scheduled(graph, team, Schedule.GPU_THREAD)
        scheduled(graph, node, Schedule.GPU_BLOCK)
        if not dense:
            is_light = entries.body.structured and all(isinstance(s, Assign) for s in entries.body.statements())
            scheduled(graph, entries, Schedule.VECTOR if is_light else Schedule.SEQUENTIAL)
        for sweep in dense:
            self._share(graph, entries, sweep)

    def _share(self, graph: Graph, entries: Map, sweep: Map) -> None:
        """A lane keeps its value of an index of the result through all the entries, so that their updates add up."""
        if not sweep.params:
            return
        updated = (touch.subset.symbols for touch in accesses(sweep) if touch.mode != "read")
        is_kept = any(axis.name in symbols for symbols in updated for axis in sweep.params)
        if len(sweep.params) > 1:
            FlattenMap().apply(graph, sweep)
        turn, lane = map(index_namer(sweep).fresh, ("turn", "lane"))
        if is_kept and only_inner_map(entries) is sweep and not entries.tensors:
            SplitMap(size=self.lanes, names=(turn, lane)).apply(graph, sweep)
            _, lanes, entries = ReorderMaps((turn, lane, entries.params[0].name)).apply(graph, entries)
            scheduled(graph, lanes, Schedule.GPU_THREAD)
            in_batches(graph, entries, self.entries, _MOST_UNROLLED)
        else:
            outer(graph, sweep, self.lanes, "lane turn", Schedule.GPU_THREAD)


def _scatters_in_runs(node: Map) -> bool:
    """Whether it updates elements by coordinates that are expected to repeat."""
    bindings = [binding for map_ in node.all(Map) for binding in map_.bindings]
    repeating = {b.name for b in bindings if any(node.tensor(load.tensor).longest for load in b.value.loads)}
    return any(touch.mode == "update" and touch.subset.symbols & repeating for touch in accesses(node))
