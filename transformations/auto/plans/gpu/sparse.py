"""The plans for maps over stored entries: by segments where those are alike, and otherwise by chunks or positions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis import accesses
from sdflow.analysis.cost.shape import Shape, shape_of
from sdflow.analysis.cost.sizes import Estimates
from sdflow.analysis.segments import is_segment, searches
from sdflow.ir import WARP_SIZE, Device, Graph, Map, Schedule, Storage, body_around, maps_below
from sdflow.transformations.auto.plans.gpu.runs import unpeeled_run
from sdflow.transformations.auto.plans.gpu.sizing import (
    BLOCK_THREADS,
    LARGE_BLOCK,
    SMALL_BLOCK,
    VECTOR_BYTES,
    WORD_BYTES,
    ceiling,
    power_of_two,
    resident_threads,
)
from sdflow.transformations.auto.plans.gpu.splitting import fresh, in_batches, inner, outer, scheduled
from sdflow.transformations.auto.plans.sparse import (
    is_straight,
    lanes_inside_segment,
    longest,
    mean_length,
    segments_in,
    sweeps_a_segment,
)
from sdflow.transformations.core.statements import attempt, positions
from sdflow.transformations.data import SetStorage
from sdflow.transformations.fusion import FuseMaps
from sdflow.transformations.maps import (
    BoundMap,
    CollapseMaps,
    FlattenMap,
    InterchangeMaps,
    ReorderMaps,
    SeparateMap,
    SplitMap,
)
from sdflow.transformations.maps.nesting import NestedMaps, only_inner_map
from sdflow.transformations.sparse import ChunkSegments, FuseSegments
from sdflow.transformations.sparse.fuse_segments import segment_inside

_UNROLLED, _MOST_UNROLLED = 4, 8
"""How many entries a lane loads before it uses them: as a rule, and at most."""
_ENTRIES_A_LANE = 5
"""A segment of the mean length gets enough lanes that each has about this many entries."""
_WORTH_VECTORS, _WORDS_IN_A_VECTOR = 12, VECTOR_BYTES // WORD_BYTES
"""From this mean length, 4-byte entries are loaded four at a time, which leaves more requests for the gathers."""
_BYTES_A_THREAD = 32
"""What each thread puts in shared memory for one chunk."""
_WORTH_TURNS, _TURNS = 64, 4
"""With this many positions for each resident thread, a warp takes several runs in turn, and its searches are short."""
_WAVES_OF_WARPS = 4
"""With rows for fewer waves, at a warp for each row, a row may get a whole block."""
_FEW_ENTRIES = 1 << 14
"""So few are done before uneven segments matter."""
_ALIKE = 8
"""Segments are alike if none is more than this many times as long as the mean, or than half a warp."""


def balance(graph: Graph, device: Device) -> None:
    """Cut each nest into chunks, or else fuse its levels from the top, until the segments that are left are alike."""
    for node in maps_below(graph):
        if any(map_.schedule for map_ in node.all(Map)):
            continue
        while (below := only_inner_map(node)) and segments_in(node) and not _suits_teams(node, device):
            site = NestedMaps(node, below)
            if is_segment(below) and _cut_into_chunks(graph, site):
                break
            if segment_inside(below):
                if not attempt(FuseSegments(), graph, site):
                    break
            elif attempt(CollapseMaps(), graph, site):
                FlattenMap().apply(graph, node)
            else:
                break


def _cut_into_chunks(graph: Graph, site: NestedMaps) -> bool:
    step = ChunkSegments(_chunk_size(site.inner))
    if step.check(graph, site):
        return False
    chunks = step.apply(graph, site)
    # The pass that finds the chunks can set the result to zero on its way.
    body = body_around(chunks)
    if body.structured and (at := positions(body)[chunks]) >= 2:
        reset, noting = body.statements()[at - 2 : at]
        if isinstance(reset, Map) and isinstance(noting, Map) and not reset.uses.reads and reset.trips == noting.trips:
            attempt(FuseMaps(), graph, (reset, noting))
    return True


def _chunk_size(segment: Map) -> int:
    """It leaves room for starting at a whole line."""
    itemsize = max((segment.tensor(name).dtype.itemsize for name in segment.uses.updates), default=WORD_BYTES)
    return BLOCK_THREADS * min(max(_BYTES_A_THREAD // itemsize, 1), _MOST_UNROLLED) - WARP_SIZE


def _suits_teams(node: Map, device: Device) -> bool:
    """Whether a team for each segment would do. Not where neighbouring segments add to the same elements."""
    segment, *deeper = segments_in(node)
    updated = (access.subset.symbols for access in accesses(node) if access.mode == "update")
    if deeper or (searches(node) and any(node.params[0].name not in symbols for symbols in updated)):
        return False
    most, mean, rows = longest(segment), mean_length(segment), node.trips.evaluate(Estimates(node))
    if most is None:
        return rows * mean < _FEW_ENTRIES
    fills_device = rows * BLOCK_THREADS >= resident_threads(device)
    return most <= _ALIKE * max(mean, WARP_SIZE / 2) and (fills_device or most <= BLOCK_THREADS * _MOST_UNROLLED)


@dataclass(frozen=True)
class SegmentPlan:
    """Each segment has a team in a block of `threads`.

    lanes   how many of the team share the entries, each taking `unroll` at a time
    across  how many share a dense index
    width   how many neighbouring values of that index, or else entries, a lane loads at once
    """

    threads: int = BLOCK_THREADS
    lanes: int = WARP_SIZE
    unroll: int = _UNROLLED
    across: int = 1
    width: int = 1

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> SegmentPlan | None:
        segments = segments_in(shape.map)
        if not segments or not shape.sizes:
            return None
        mean = max(map(mean_length, segments))
        if dense := _dense_sweep(shape):
            across, width = _shared_across(dense)
            lanes = 1 if segments_in(dense.map) else power_of_two(mean / 2, most=WARP_SIZE // across)
            return cls(lanes=lanes, unroll=2 if width > 1 else _UNROLLED, across=across, width=width)
        itemsize = max(access.itemsize for access in shape.accesses) if shape.accesses else VECTOR_BYTES
        most_lanes = (
            BLOCK_THREADS if shape.trips * WARP_SIZE < _WAVES_OF_WARPS * resident_threads(device) else WARP_SIZE
        )
        if itemsize == WORD_BYTES and mean >= _WORTH_VECTORS and all(map(is_straight, segments)):
            return cls(
                lanes=power_of_two(mean / _WORDS_IN_A_VECTOR + 1, most=most_lanes), unroll=1, width=_WORDS_IN_A_VECTOR
            )
        lanes = 1 if mean <= _MOST_UNROLLED else power_of_two(mean / _ENTRIES_A_LANE, most=most_lanes)
        share = max(math.ceil(round(mean / lanes, 1)), 1)
        return cls(lanes=lanes, unroll=share if lanes == 1 else min(share, _ENTRIES_A_LANE))

    def neighbours(self, shape: Shape, device: Device) -> Iterator[SegmentPlan]:
        for lanes in (self.lanes // 2, self.lanes * 2, self.lanes * 4) if self.across == 1 else ():
            if 1 <= lanes <= self.threads:
                unroll = min(ceiling(self.unroll * self.lanes, lanes), 2 * _MOST_UNROLLED)
                yield replace(self, lanes=lanes, unroll=unroll)
        yield from (replace(self, unroll=unroll) for unroll in (ceiling(self.unroll, 2), _MOST_UNROLLED))
        yield from (replace(self, threads=n) for n in (SMALL_BLOCK, LARGE_BLOCK) if n >= self.lanes * self.across)
        if self.across > 1:
            yield replace(self, across=self.across // 2)

    def apply(self, graph: Graph, node: Map) -> None:
        _flatten(graph, node)
        rows = inner(graph, node, self.threads // (self.lanes * self.across), "block row", Schedule.GPU_THREAD)
        scheduled(graph, node, Schedule.GPU_BLOCK)
        for sweep in rows.inner_maps():
            if is_segment(sweep):
                self._along_segment(graph, sweep)
            elif sweep.params:
                self._along_dense(graph, sweep)

    def _along_segment(self, graph: Graph, node: Map) -> None:
        is_innermost = not node.inner_maps()
        if is_innermost and self.width > 1:
            scheduled(graph, _aligned(graph, node, self.width, "chunk v"), Schedule.VECTOR)
        if self.lanes > 1:
            node = outer(graph, node, self.lanes, "lane turn", Schedule.GPU_THREAD)
        if is_innermost:
            self._in_batches(graph, node)
        for sweep in () if is_innermost else node.inner_maps():
            if sweep.params and not is_segment(sweep):
                self._along_dense(graph, sweep)

    def _along_dense(self, graph: Graph, node: Map) -> None:
        segments = [segment for segment in segments_in(node) if not segment.inner_maps()]
        if self.width > 1 and sweeps_a_segment(node):
            _flatten(graph, node)
            lanes_inside_segment(graph, inner(graph, node, self.width, "chunk v"))
        _share(graph, node, self.across, self.width)
        for segment in segments:
            self._in_batches(graph, segment)

    def _in_batches(self, graph: Graph, node: Map) -> None:
        if node.body.structured:
            in_batches(graph, node, self.unroll + 1, self.unroll)


@dataclass(frozen=True)
class ChunkPlan:
    """After ChunkSegments: a block's `threads` put the terms in shared memory, and teams of `lanes` add them up."""

    threads: int = BLOCK_THREADS
    lanes: int = 4
    unroll: int = _UNROLLED

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> ChunkPlan | None:
        node = shape.map
        if len(node.tensors) != 1 or len(shape.sweeps) != 2 or not node.bindings or len(shape.axes) != 1:
            return None
        (terms,), (fill, rows) = node.tensors.values(), node.inner_maps()
        offsets = (rows.tensor(load.tensor) for binding in rows.bindings for load in binding.value.loads)
        mean = next(filter(None, map(Estimates(node).mean_segment, offsets)), None)
        if mean is None or not terms.size.is_constant or fill.uses.changes != {terms.name} or not rows.inner_maps():
            return None
        return cls(lanes=power_of_two(mean / _MOST_UNROLLED, least=2 if mean < _MOST_UNROLLED else 4, most=WARP_SIZE))

    def neighbours(self, shape: Shape, device: Device) -> Iterator[ChunkPlan]:
        yield from (replace(self, lanes=lanes) for lanes in (self.lanes // 2, min(self.lanes * 2, WARP_SIZE)))
        yield from (replace(self, threads=threads) for threads in (SMALL_BLOCK, LARGE_BLOCK))

    def apply(self, graph: Graph, node: Map) -> None:
        (terms,), (fill, rows) = node.tensors.values(), node.inner_maps()
        scheduled(graph, node, Schedule.GPU_BLOCK)
        self._fill(graph, fill, ceiling(terms.size.offset + WARP_SIZE, self.threads))
        rows = outer(graph, rows, self.threads // self.lanes, "team round", Schedule.GPU_THREAD)
        for segment in rows.inner_maps():
            segment = outer(graph, segment, self.lanes, "lane turn", Schedule.GPU_THREAD)
            in_batches(graph, segment, self.unroll + 1, self.unroll)
        SetStorage(Storage.GPU_SHARED).apply(graph, (node, terms.name))

    def _fill(self, graph: Graph, fill: Map, turns: int) -> None:
        """Each load of a warp is one line. Gathers are limited by the requests that leave the first cache."""
        lanes = _aligned(graph, fill, WARP_SIZE, "line lane")
        lines = outer(graph, fill, self.threads // WARP_SIZE, "warp turn", Schedule.GPU_THREAD)
        BoundMap(turns).apply(graph, lines)
        InterchangeMaps().apply(graph, NestedMaps(lines, scheduled(graph, lanes, Schedule.GPU_THREAD)))
        scheduled(graph, lines, Schedule.UNROLLED)


@dataclass(frozen=True)
class PositionPlan:
    """Each of a block's `threads` takes `turns` runs of `entries` neighbouring positions.

    With dense indices beside the positions, a team of `lanes` takes them instead and shares those indices,
    `width` values a lane where they are summed.
    Updates of one element are totalled in the thread and across the warp, so that few need to be atomic.
    """

    threads: int = BLOCK_THREADS
    entries: int = _MOST_UNROLLED
    turns: int = 1
    lanes: int = 1
    width: int = 1

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> PositionPlan | None:
        node = shape.map
        if not node.params or not (searches(node) or _scatters_in_runs(node)) or segments_in(node):
            return None
        positions, *dense = shape.sizes.values()
        lanes, width = power_of_two(math.prod(dense), most=WARP_SIZE), 1
        if not dense and (sweep := _dense_sweep(shape)):
            lanes, width = _shared_across(sweep, vectors=not _is_kept(sweep.map))
        share = positions * lanes / resident_threads(device)
        if lanes == 1 and searches(node) and share >= _WORTH_TURNS:
            return cls(threads=SMALL_BLOCK, entries=_UNROLLED, turns=_TURNS, width=width)
        return cls(
            entries=power_of_two(share, most=_MOST_UNROLLED if lanes == 1 else WARP_SIZE), lanes=lanes, width=width
        )

    def neighbours(self, shape: Shape, device: Device) -> Iterator[PositionPlan]:
        yield from (replace(self, entries=entries) for entries in (4, 8, 16))
        yield replace(self, turns=2 * self.turns)
        yield replace(self, threads=SMALL_BLOCK)

    def apply(self, graph: Graph, node: Map) -> None:
        if len(node.params) > 1:
            SeparateMap(1).apply(graph, node)
        dense = node.inner_maps()
        entries = inner(graph, node, self.entries, "chunk entry")
        if self.turns > 1:
            # A warp stays in one stretch of positions, so that each search starts near its answer.
            inner(graph, node, WARP_SIZE // self.lanes, "stretch thread", Schedule.GPU_THREAD)
            inner(graph, node, self.turns, "share turn", Schedule.SEQUENTIAL)
            inner(graph, node, self.threads // WARP_SIZE, "block warp", Schedule.GPU_WARP)
        else:
            inner(graph, node, self.threads // self.lanes, "block thread", Schedule.GPU_THREAD)
        scheduled(graph, node, Schedule.GPU_BLOCK)
        if not dense:
            scheduled(graph, entries, Schedule.VECTOR if is_straight(entries) else Schedule.SEQUENTIAL)
        for sweep in dense:
            if _is_kept(sweep) and only_inner_map(entries) is sweep and not entries.tensors:
                self._outside_entries(graph, entries, sweep)
            elif sweep.params:
                _share(graph, sweep, self.lanes, self.width)

    def _outside_entries(self, graph: Graph, entries: Map, sweep: Map) -> None:
        """A lane keeps its value of an index of the result through all the entries, so that their updates add up."""
        _flatten(graph, sweep)
        turn, lane = fresh(sweep, "turn lane")
        SplitMap(size=self.lanes, names=(turn, lane)).apply(graph, sweep)
        _, lanes, entries = ReorderMaps((turn, lane, entries.params[0].name)).apply(graph, entries)
        scheduled(graph, lanes, Schedule.GPU_THREAD)
        in_batches(graph, entries, self.entries, _MOST_UNROLLED)


def _dense_sweep(shape: Shape) -> Shape | None:
    """The longest of the inner maps that run through no segment."""
    dense = (sweep for sweep in list(shape.walk())[1:] if sweep.sizes and not is_segment(sweep.map))
    return max(dense, key=lambda sweep: sweep.trips, default=None)


def _shared_across(dense: Shape, *, vectors: bool = True) -> tuple[int, int]:
    """How many lanes share a dense index, and how many neighbouring values each takes."""
    fits = vectors and len(dense.axes) == 1 and (is_straight(dense.map) or sweeps_a_segment(dense.map))
    width = min(unpeeled_run(dense).width, power_of_two(dense.trips)) if fits else 1
    return power_of_two(dense.trips / width, most=WARP_SIZE), width


def _share(graph: Graph, dense: Map, lanes: int, width: int) -> None:
    _flatten(graph, dense)
    if width > 1 and is_straight(dense):
        inner(graph, dense, width, "chunk v", Schedule.VECTOR)
    if lanes > 1:
        outer(graph, dense, lanes, "lane turn", Schedule.GPU_THREAD)


def _aligned(graph: Graph, entries: Map, size: int, names: str) -> Map:
    """Split off `size` positions that start at a multiple of it, and return their map."""
    accesses = (s for s in shape_of(entries).accesses if s.strides.get(entries.params[0].name) == 1 and not s.written)
    split = SplitMap(size=size, align=next((access.tensor for access in accesses), None), names=fresh(entries, names))
    added: Map = split.apply(graph, entries).inner
    return added


def _flatten(graph: Graph, node: Map) -> None:
    if len(node.params) > 1:
        FlattenMap().apply(graph, node)


def _is_kept(dense: Map) -> bool:
    """Whether the map runs through an index of the result, and not one that is summed."""
    updated = (access.subset.symbols for access in accesses(dense) if access.mode != "read")
    return any(axis.name in symbols for symbols in updated for axis in dense.params)


def _scatters_in_runs(node: Map) -> bool:
    """Whether it updates elements by coordinates that are expected to repeat."""
    bindings = [(map_, binding) for map_ in node.all(Map) for binding in map_.bindings]
    repeating = {b.name for map_, b in bindings if any(map_.tensor(load.tensor).longest for load in b.value.loads)}
    return any(access.mode == "update" and access.subset.symbols & repeating for access in accesses(node))
