"""The plan for reductions across the contiguous axis: lanes own neighbouring outputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from sdflow.analysis.cost.shape import Shape, shape_of
from sdflow.ir import Device, Graph, Map, Schedule, Storage
from sdflow.transformations.auto.plans.gpu.limits import sharer_count
from sdflow.transformations.auto.plans.gpu.runs import Run, chunk_count, to_chunks, unpeeled_run, unroll_for
from sdflow.transformations.auto.plans.gpu.sizing import (
    BLOCK_THREADS,
    LARGE_BLOCK,
    SECTOR_BYTES,
    blocks_for,
    ceiling,
    power_of_two,
    repeat_for,
    resident_threads,
)
from sdflow.transformations.auto.plans.gpu.splitting import inner, outer, over_threads, scheduled
from sdflow.transformations.auto.plans.pieces import pieces
from sdflow.transformations.data import SetStorage
from sdflow.transformations.maps import CollapseMaps, ReorderMaps

_SPAN_BYTES = 256
"""How much contiguous memory the threads of a block should read together."""

_WAVES, _BATCHES_EACH = 4, 4
"""Threads share columns until they make this many waves, or each has only this many batches of loads left."""

_NARROW_BLOCK = 64
"""Threads in a block, where there are too few columns for blocks of the usual size to reach every multiprocessor."""

_MANY_SHARERS, _VERY_MANY_SHARERS = 64, 128
"""From so many threads to a column, a small array gets narrow tiles; and any array gets large blocks."""

_FEW_TOTALS = 8
"""So few totals of a block are cheap to combine with those of other blocks."""


@dataclass(frozen=True)
class ColumnPlan:
    """A block is `groups` by `rows` by `columns` threads, each with `vector` outputs, on `unroll` rows at a time.

    The `rows` threads share a column's inputs, and so do `blocks` blocks.
    A thread that shares with none may take `repeat` short columns.
    """

    columns: int = BLOCK_THREADS
    rows: int = 1
    groups: int = 1
    vector: int = 1
    unroll: int = 1
    blocks: int = 1
    repeat: int = 1

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> ColumnPlan:
        sweep, run = max(shape.sweeps, key=lambda sweep: sweep.work), unpeeled_run(shape)
        lanes, unroll = max(chunk_count(shape, run), 1), unroll_for(sweep, run)
        resident, span, batches = resident_threads(device), _span(shape, sweep, run), ceiling(sweep.trips, unroll)
        wanted = max(resident // lanes, min(_WAVES * resident // lanes, batches // _BATCHES_EACH))
        is_dense = span.rows == span.whole_rows and span.rows * run.itemsize <= SECTOR_BYTES
        sharers = min(max(wanted, 1 if batches <= 2 or is_dense else span.rows), batches)
        if sharers <= 1:
            repeat = repeat_for(lanes, sweep.trips * run.width * run.itemsize, device)
            columns = BLOCK_THREADS if lanes * BLOCK_THREADS > resident * _NARROW_BLOCK else _NARROW_BLOCK
            return cls(columns, vector=run.width, unroll=unroll, repeat=repeat)
        threads = LARGE_BLOCK if sharers >= _VERY_MANY_SHARERS else BLOCK_THREADS
        columns = span.columns if span.rows > 1 else min(max(span.columns, power_of_two(threads / sharers)), lanes)
        if lanes * batches <= resident and span.rows == 1 and sharers >= _MANY_SHARERS:
            # All loads are in flight at once, so combining totals takes most time. Narrow tiles have fewer of them.
            columns = min(columns, ceiling(2 * SECTOR_BYTES, run.width * run.itemsize))
        rows = _aligned_rows(min(threads // columns, batches if span.rows > 1 else sharers), span.whole_rows)
        groups = max(min(BLOCK_THREADS // (columns * rows), lanes // columns), 1)
        blocks = blocks_for(
            ceiling(lanes, columns * groups),
            columns * rows * groups,
            batches // rows,
            device,
            is_cheap=columns * run.width <= _FEW_TOTALS,
        )
        return cls(columns, rows, groups, run.width, unroll, blocks)

    def neighbours(self, shape: Shape, device: Device) -> Iterator[ColumnPlan]:
        yield from (replace(self, unroll=unroll) for unroll in (max(self.unroll // 2, 1), self.unroll * 2))
        yield from (replace(self, blocks=max(self.blocks * k // 4, 1)) for k in (0, 1, 2, 8, 16))
        if self.rows == 1:
            yield from (replace(self, repeat=repeat) for repeat in (1, 2, 4))
        for factor in (0.25, 0.5, 2, 4):
            rows = max(int(self.rows * factor), 1)
            yield replace(self, rows=rows, blocks=max(int(self.blocks / factor), 1))
            if self.groups > 1:
                yield replace(self, rows=rows, groups=max(int(self.groups / factor), 1))
            elif self.columns.bit_count() == 1:
                yield replace(
                    self,
                    rows=rows,
                    columns=max(int(self.columns / factor), 1),
                    blocks=max(int(self.blocks / factor), 1),
                )

    def apply(self, graph: Graph, node: Map) -> None:
        shape = shape_of(node)
        lanes = to_chunks(graph, shape, min(self.vector, unpeeled_run(shape).width))
        is_shared = self.rows > 1 or self.blocks > 1
        if is_shared:
            columns = inner(graph, node, self.columns, "tile column")
            groups = inner(graph, node, self.groups, "block group") if self.groups > 1 else None
            levels = [level for level in (groups, columns, lanes) if level]
        else:
            columns = over_threads(graph, node, self.columns, self.repeat, "column")
            levels = [lanes] if lanes else []
        scheduled(graph, node, Schedule.GPU_BLOCK)
        if not levels:
            for sweep in shape_of(columns).sweeps:
                self._split_sweep(graph, sweep)
            return
        owner = levels[0].enclosing(Map)
        assert owner is not None
        for level in levels[1:]:
            CollapseMaps().apply(graph, (levels[0], level))
        for part in pieces(graph, levels[0]):
            self._apply_to_part(graph, part, has_lanes=lanes is not None)
        for tensor in list(owner.tensors) if is_shared else ():
            SetStorage(Storage.GPU_SHARED).apply(graph, (owner, tensor))

    def _apply_to_part(self, graph: Graph, part: Map, *, has_lanes: bool) -> None:
        """Order the tile's parameters, and those of the sweep inside if there is one, as threads and memory are."""
        names = [axis.name for axis in part.params]
        vector = [(names.pop(), Schedule.VECTOR)] if has_lanes else []
        threads = [(name, Schedule.GPU_THREAD) for name in names]
        sweeps = shape_of(part).sweeps
        blocks, rows, own = self._split_sweep(graph, sweeps[0]) if sweeps else ([], [], [])
        order = [*blocks, *threads[:-1], *rows, *threads[-1:], *own, *vector]
        maps = ReorderMaps(tuple(name for name, _ in order)).apply(graph, part)
        for level, (_, schedule) in zip(maps, order, strict=True):
            scheduled(graph, level, schedule)

    def _split_sweep(self, graph: Graph, sweep: Shape) -> tuple[list[tuple[str, Schedule]], ...]:
        """Returns the parameters for blocks, for threads, and for one thread's own inputs."""
        node, rows, blocks = sweep.map, [], []
        to_chunks(graph, sweep, 1)
        if self.rows > 1:
            rows, node = [node], outer(graph, node, self.rows, "row own", Schedule.GPU_THREAD)
        is_one_batch = self.blocks == 1 and node.trips.is_constant and node.trips.offset <= self.unroll
        batch = (
            [] if is_one_batch or self.unroll == 1 else [inner(graph, node, self.unroll, "batch u", Schedule.UNROLLED)]
        )
        if self.blocks > 1:
            blocks, node = [node], outer(graph, node, sharer_count(self.blocks, node), "part step", Schedule.GPU_BLOCK)
        scheduled(graph, node, Schedule.UNROLLED if is_one_batch else Schedule.SEQUENTIAL)
        levels = blocks, rows, [node, *batch]
        return tuple([(m.params[0].name, m.schedule or Schedule.SEQUENTIAL) for m in maps] for maps in levels)


class _Span(NamedTuple):
    """The fewest columns and rows that cover `_SPAN_BYTES`. `whole_rows` counts those of the axes that lie within."""

    columns: int
    rows: int
    whole_rows: int


def _span(shape: Shape, sweep: Shape, run: Run) -> _Span:
    main, sizes = shape.main_access, {**shape.sizes, **sweep.sizes}
    strides = {axis: abs(main.strides.get(axis) or 0) for axis in sizes} if main else {}
    columns = rows = whole_rows = 1
    for axis in sorted(filter(strides.get, sizes), key=strides.__getitem__):
        wanted = ceiling(_SPAN_BYTES, strides[axis] * run.itemsize)
        if wanted <= 1:
            break
        taken = max(sizes[axis], 1) if sizes[axis] <= 2 * wanted else wanted
        if axis in shape.sizes:
            columns *= taken
        else:
            rows *= taken
            whole_rows *= taken if taken == sizes[axis] else 1
    return _Span(min(ceiling(columns, run.width), BLOCK_THREADS), rows, whole_rows)


def _aligned_rows(most: int, whole_rows: int) -> int:
    """A power of two times the short axes, so that each step starts on a new line and indices divide out."""
    unit = whole_rows if most >= whole_rows else 1
    return unit << max((most // unit).bit_length() - 1, 0)
