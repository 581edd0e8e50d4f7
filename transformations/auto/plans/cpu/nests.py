"""The loop nests that CPU plans are made of, each reached through the public transformations."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from sdflow.analysis.cost.cpu import FLAT_REGISTERS, LINE_BYTES, SHORT_SWEEP
from sdflow.ir import Device, Graph, Map, Schedule
from sdflow.transformations.maps import CollapseMaps, FlattenMap, PermuteMap, SeparateMap, SetSchedule, SplitMap
from sdflow.transformations.maps.nesting import NestedMaps

MOST_REGISTERS = 8
"""How many vectors of totals a loop keeps. That leaves half the registers of AVX2 for its loads."""

_TRIPS_IN_A_SHARE, _SHARES_PER_THREAD = 64, 8
"""A light loop is cut into shares of at most so many trips, and each thread should get at least so many shares."""

_STRIP_BYTES, _LEAST_COLUMNS, _STRIPS_IN_A_TILE = 16, 4, 64
"""The width of a strip that is transposed in registers, in bytes and in elements; and how many make a tile."""

_LINES_IN_A_TILE = 2048
"""So many cache lines stay in the second cache while their other elements wait to be used."""

_TILE_MULTIPLE = 64
"""Tiles of a multiple of so many elements hold whole vectors and whole lines, whatever their type."""

_ALIASING_MULTIPLE, _STAGGER = 64, 100
"""Parts whose length is a multiple of this are made longer by an odd number of about one in so many elements."""

_BUSY = 0.9


def is_balanced(shares: int, device: Device) -> bool:
    """Whether so many equal shares keep the threads busy for nine tenths of the time."""
    return shares >= _BUSY * math.ceil(shares / device.cpu_threads) * device.cpu_threads > 0


class LoopNest:
    """Rearranges one map. `sizes` holds the likely extent of each parameter, and follows the steps."""

    def __init__(self, graph: Graph, node: Map, sizes: Mapping[str, int]) -> None:
        self.graph, self.node, self.sizes = graph, node, dict(sizes)

    @property
    def names(self) -> list[str]:
        return [axis.name for axis in self.node.params]

    def order(self, names: Sequence[str]) -> None:
        if list(names) != self.names:
            PermuteMap(tuple(names)).apply(self.graph, self.node)

    def merge(self, names: Sequence[str]) -> None:
        """Make one parameter of the last ones."""
        if len(names) > 1:
            FlattenMap(tuple(names)).apply(self.graph, self.node)
            self.sizes[self.names[-1]] = math.prod(self.sizes[name] for name in names)

    def tile(self, size: int, threads: bool, *, tall: bool = False) -> LoopNest:
        """Move up to `size` values of the last parameter into an inner map, and return that.

        A `tall` tile fills the room that is left with values of the parameter before.
        """
        extent, length = self.node.params[-1].length.constant, self.sizes[self.names[-1]]
        if extent is not None and extent <= size:
            inner = LoopNest(
                self.graph, SeparateMap(len(self.names) - 1).apply(self.graph, self.node).inner, self.sizes
            )
            shares = self.graph.device.cpu_threads * _SHARES_PER_THREAD if threads else 1
            rows = min(size // max(extent, 1), math.prod(self.sizes[name] for name in self.names) // shares)
            if tall and (rows := min(rows, self.sizes[self.names[-1]])) > 1:
                band = self._split(self.names[-1], rows)
                CollapseMaps().apply(self.graph, NestedMaps(band.node, inner.node))
                inner = LoopNest(self.graph, band.node, inner.sizes | band.sizes)
        else:
            even = (
                math.ceil(length / math.ceil(max(length, 1) / size) / _TILE_MULTIPLE) * _TILE_MULTIPLE
                if extent
                else size
            )
            inner = self._split(self.names[-1], min(size, even))
        self.share(threads, heavy=True)
        return inner

    def block(self, rows: int, columns: int, threads: bool, *, by_columns: bool) -> Map:
        """Move so many values of the last two parameters into an inner map, and return that."""
        extents = [axis.length.constant for axis in self.node.params[-2:]]
        lanes = self._split(self.names[-1], min(columns, extents[1] or columns)).node
        block = self._split(self.names[-2], min(rows, extents[0] or rows)).node
        if by_columns:
            self.order([*self.names[:-2], *self.names[:-3:-1]])
        self.share(threads, heavy=True)
        CollapseMaps().apply(self.graph, NestedMaps(block, lanes))
        return block

    def neighbours(self, count: int) -> Map:
        """Move so many values of the last parameter into an inner map, and return that."""
        return self._split(self.names[-1], count).node

    def interleave(self, parts: int, name: str = "") -> Map | None:
        """Take so many distant parts of a parameter in turns, in an inner map. By default, the first long enough."""
        name = name or next((name for name in self.names if self.sizes[name] >= parts), "")
        if parts < 2 or not name or self.sizes[name] < parts:
            return None
        names, at = self.names, self.names.index(name)
        length = math.ceil((self.node.params[at].length.constant or 0) / parts)
        # Parts that lie a large power of two apart would compete for the same sets of the caches.
        is_round = length > 0 and length % _ALIASING_MULTIPLE == 0
        step = SplitMap(name, length + (length // _STAGGER | 1)) if is_round else SplitMap(name, pieces=parts)
        split = step.apply(self.graph, self.node)
        part, names[at] = self.names[at], split.inner.params[0].name
        self.sizes[names[at]] = split.inner.trips.constant or math.ceil(self.sizes[name] / parts)
        CollapseMaps().apply(self.graph, split)
        self.order([*names, part])
        turns: Map = SeparateMap(len(names)).apply(self.graph, self.node).inner
        return turns

    def share(self, threads: bool, *, heavy: bool) -> None:
        """Give the map its schedule. Threads take whole runs of a light loop, so that it stays a plain one."""
        names, device = self.names, self.graph.device
        if threads and names and not heavy:
            others = math.prod(self.sizes[name] for name in names[:-1])
            if is_balanced(others, device):
                inner = SeparateMap(len(names) - 1).apply(self.graph, self.node).inner
            else:
                fair = others * self.sizes[names[-1]] // (device.cpu_threads * _SHARES_PER_THREAD)
                inner = self._split(names[-1], min(1 << max(fair, 1).bit_length() - 1, _TRIPS_IN_A_SHARE)).node
            self._schedule(inner, Schedule.SEQUENTIAL)
        self._schedule(self.node, Schedule.CPU_THREAD if threads and names else Schedule.SEQUENTIAL)

    def vectorize(
        self,
        lanes: int,
        registers: int,
        threads: bool,
        streams: int = 1,
        *,
        heavy: bool = False,
        align: str | None = None,
        nearer: Sequence[str] = (),
    ) -> None:
        """map ...: map chunk: map lane [vector]. Parameters that are `nearer` in memory go inside the chunks."""
        self._split_off_lanes(self._chunk(lanes, registers, whole_up_to=1 if heavy else registers), align)
        self.order([*(name for name in self.names if name not in nearer), *nearer])
        self._take_turns(streams, unrolled=not heavy)
        self.share(threads, heavy=heavy or self.sizes[self.names[-1]] == 1 < len(self.names))

    def vectorize_flat(self, lanes: int, threads: bool, streams: int) -> None:
        """The same over the last two parameters as one. A chunk holds whole rows, so a lane stays in its column."""
        row = self.sizes[self.names[-1]]
        self.merge(self.names[-2:])
        period = math.lcm(row, lanes)
        unit = period if period <= FLAT_REGISTERS * lanes else row
        self._split_off_lanes(FLAT_REGISTERS * lanes // unit * unit)
        self._take_turns(streams)
        self.share(threads, heavy=False)

    def vectorize_in_rows(
        self, row: str, lanes: int, registers: int, rows: int, threads: bool, streams: int, nearer: Sequence[str] = ()
    ) -> None:
        """map ..., some rows: map chunk: map row: map lane [vector]. A chunk's totals stay in registers meanwhile."""
        self._split_off_lanes(
            self._chunk(lanes, registers, whole_up_to=MOST_REGISTERS if registers > 2 else 2 * registers)
        )
        inside = [*nearer, self.names[-1]]
        self.order([*(name for name in self.names if name not in (row, *inside)), row, *inside])
        if self._take_turns(streams, row, unrolled=False):
            row, rows = self.names[-1 - len(inside)], rows // (2 * streams)
        if all(self.sizes[name] == 1 for name in inside):
            shares = self.graph.device.cpu_threads * _SHARES_PER_THREAD if threads else 1
            rows = max(rows, math.ceil(self.sizes[row] / shares))
        self._schedule(self._split(row, max(min(rows, self.sizes[row]), 1)).node, Schedule.SEQUENTIAL)
        self.share(threads, heavy=False)

    def vectorize_in_tiles(self, partner: str, itemsize: int, lanes: int, threads: bool) -> None:
        """map ..., tiles: map strips: map lane [vector]: map column. A strip is transposed in registers.

        The lanes fill a cache line, and a tile is long the other way.
        """
        at, columns = self.names.index(partner), max(_STRIP_BYTES // itemsize, _LEAST_COLUMNS)
        is_whole = 0 < (self.node.params[at].length.constant or 0) <= SHORT_SWEEP
        if is_whole:
            self.order([*(name for name in self.names if name != partner), partner])
            inner = SeparateMap(len(self.names) - 1).apply(self.graph, self.node).inner
        else:
            inner, partner = self._split(partner, columns).node, self.names[at]
        self._schedule(inner, Schedule.UNROLLED)
        registers = 1 if is_whole else min(max(LINE_BYTES // itemsize // lanes, 1), FLAT_REGISTERS)
        self._split_off_lanes(self._chunk(lanes, registers, whole_up_to=registers))
        if not is_whole:
            strips = math.ceil(self.sizes[partner] / math.ceil(max(self.sizes[partner], 1) / _STRIPS_IN_A_TILE))
            self._schedule(self._split(partner, max(strips, 1)).node, Schedule.SEQUENTIAL)
        self.share(threads, heavy=not is_whole)

    def vectorize_beside(self, partner: str, itemsize: int, lanes: int, threads: bool) -> None:
        """map ..., tiles: map column, chunk: map lane [vector]. The lines that the lanes cut across stay cached."""
        self._split_off_lanes(self._chunk(lanes, 1, whole_up_to=1))
        chunks = self._split(self.names[-1], max(min(_LINES_IN_A_TILE // lanes, self.sizes[self.names[-1]]), 1)).node
        length = max(self.sizes[partner], 1)
        columns = self._split(partner, math.ceil(length / max(length * itemsize // LINE_BYTES, 1))).node
        self._schedule(CollapseMaps().apply(self.graph, NestedMaps(columns, chunks)), Schedule.SEQUENTIAL)
        self.share(threads, heavy=True)

    def _take_turns(self, streams: int, name: str = "", *, unrolled: bool = True) -> bool:
        if turns := self.interleave(streams, name):
            self._schedule(turns, Schedule.UNROLLED if unrolled else Schedule.SEQUENTIAL)
        return turns is not None

    def _chunk(self, lanes: int, registers: int, whole_up_to: int) -> int:
        """How many values of the last parameter one vector map takes. A short axis is taken whole."""
        length, extent = self.sizes[self.names[-1]], self.node.params[-1].length.constant
        if length > lanes * whole_up_to:
            return lanes * registers
        whole = max(math.ceil(length / lanes), 1) * lanes
        return min(extent or whole, whole)

    def _split_off_lanes(self, count: int, align: str | None = None) -> None:
        if align and SplitMap(size=count, align=align).check(self.graph, self.node):
            align = None
        self._schedule(self._split(self.names[-1], count, align).node, Schedule.VECTOR)

    def _split(self, name: str, size: int, align: str | None = None) -> LoopNest:
        at = self.names.index(name)
        inner = SplitMap(name, size, align=align).apply(self.graph, self.node).inner
        self.sizes[self.names[at]] = math.ceil(self.sizes[name] / size)
        return LoopNest(self.graph, inner, {inner.params[0].name: min(size, self.sizes[name])})

    def _schedule(self, node: Map, schedule: Schedule) -> None:
        SetSchedule(schedule).apply(self.graph, node)
