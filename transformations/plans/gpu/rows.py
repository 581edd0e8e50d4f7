"""The plan for reductions along the contiguous axis: a team of threads sweeps each row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis import facts_at
from sdflow.ir import Device, Graph, Map, Schedule, Storage
from sdflow.transformations.data import AccumulateLocally, CacheLocally
from sdflow.transformations.maps import BoundMap, FlattenMap, InterchangeMaps, PermuteMap
from sdflow.transformations.plans.gpu.lanes import (
    BLOCK_THREADS,
    blocks_for,
    ceiling,
    chunk_count,
    in_batches,
    inner,
    outer,
    over_threads,
    power_of_two,
    repeat_for,
    resident_threads,
    run_of,
    scheduled,
    to_chunks,
    unroll_for,
)
from sdflow.transformations.plans.shape import Shape, shape_of
from sdflow.transformations.reductions import SplitReduction

_KEPT_BYTES = 256
"""How much of a row one thread can hold in registers. Half of that is comfortable."""
_SHORT_SWEEP = 32
_LONG_ROW = 4096
"""From so many chunks, large blocks read faster: memory then serves fewer rows at once."""


@dataclass(frozen=True)
class RowPlan:
    """A block has `rows` teams of `threads`; each thread takes `unroll` chunks of `vector` elements at a time.

    repeat   how many short rows a team takes
    blocks   how many blocks share a row
    keep     the row stays in registers between sweeps; several blocks then form a cluster
    workers  if set, so many blocks take the rows in turn, each with its own partial of what all rows update
    """

    threads: int = 1
    rows: int = BLOCK_THREADS
    vector: int = 1
    unroll: int = 1
    blocks: int = 1
    keep: bool = False
    workers: int = 0
    repeat: int = 1

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> RowPlan:
        sweep = max(team_sweeps(shape), key=lambda sweep: sweep.work)
        run = run_of(sweep, 1 if sweep.sweeps else 16)
        chunks, unroll = chunk_count(sweep, run), unroll_for(sweep, run)
        kept = cls._keeping(shape, sweep, device)
        if kept is not None:
            return kept
        resident, outputs = resident_threads(device), shape.trips
        threads = _team_for(chunks, 2 * unroll, BLOCK_THREADS) if chunks < _LONG_ROW else 512
        if sweep.sweeps and 2 * outputs >= resident:
            threads = 1
        while outputs * threads < resident and threads < min(chunks, BLOCK_THREADS):
            threads *= 2
        blocks = 1
        if chunks >= 4 * threads * unroll and _runs_once(sweep, shape) and threads >= BLOCK_THREADS:
            blocks = blocks_for(outputs, threads, chunks // (threads * unroll), device, is_cheap=True)
        if blocks == 1 and chunks >= _LONG_ROW and outputs >= 4 * device.multiprocessors:
            fills = (team for team in (1024, 512) if chunks >= 0.9 * team * unroll * ceiling(chunks, team * unroll))
            threads = next(fills, BLOCK_THREADS)
        rows = 1 if blocks > 1 else _rows_per_block(shape, threads, device)
        asked = ceiling(chunks, threads) * run.width * run.itemsize
        repeat = 1 if rows == 1 or sweep.sweeps else repeat_for(shape.trips * threads, asked, device)
        return cls(threads, rows, run.width, unroll, blocks, repeat=repeat)

    @classmethod
    def _keeping(cls, shape: Shape, sweep: Shape, device: Device) -> RowPlan | None:
        """The plan that reads a row once for all its sweeps, if it fits on the chip and there are rows enough."""
        run, tensors = run_of(sweep), _reread(shape)
        most = _proved_chunks(sweep)
        if not tensors or most is None or any(other.trips != sweep.trips or other.sweeps for other in shape.sweeps):
            return None
        shared = len(_shared_updates(shape))
        room = max(_KEPT_BYTES // (run.width * max(run.itemsize, 4 // run.width) * (len(tensors) + shared)), 1)
        threads = _team_for(most, unroll_for(sweep, run), most=512 if shared else BLOCK_THREADS)
        threads = max(threads, power_of_two(2 * most / room, most=512))
        blocks = (
            1 if threads * room >= most else power_of_two(2 * most / (threads * room), most=device.blocks_per_cluster)
        )
        if threads * blocks * room < most or (shared and blocks > 1):
            return None
        if shared:
            workers = min(resident_threads(device) // threads, max(shape.trips, 1))
            return cls(threads, 1, run.width, ceiling(most, threads), keep=True, workers=workers)
        rows = 1 if blocks > 1 else _rows_per_block(shape, threads, device)
        return cls(threads, rows, run.width, ceiling(most, threads * blocks), blocks, keep=True)

    def neighbours(self, shape: Shape, device: Device) -> Iterator[RowPlan]:
        for threads in (self.threads // 4, self.threads // 2, self.threads * 2, self.threads * 4):
            if 1 <= threads <= device.threads_per_block:
                rows = 1 if self.workers or self.blocks > 1 else _rows_per_block(shape, threads, device)
                unroll = ceiling(self.unroll * self.threads, threads) if self.keep else self.unroll
                yield replace(self, threads=threads, rows=rows, unroll=unroll)
        if self.workers:
            yield from (replace(self, workers=workers) for workers in (self.workers // 2 + 1, self.workers * 2))
        elif self.keep:
            for blocks in (1, 2, 4, 8):
                for threads in (128, 256, 512) if self.blocks > 1 else ():
                    unroll = ceiling(self.unroll * self.threads * self.blocks, threads * blocks)
                    yield replace(self, threads=threads, blocks=blocks, unroll=unroll)
            yield replace(self, keep=False, blocks=1, unroll=4)
        else:
            yield from (replace(self, unroll=unroll) for unroll in (max(self.unroll // 2, 1), self.unroll * 2))
            if self.rows == 1:
                yield from (replace(self, blocks=max(self.blocks * k // 4, 1)) for k in (1, 2, 8, 16))
        if self.rows > 1:
            yield replace(self, rows=self.rows // 2)
            yield from (replace(self, repeat=repeat) for repeat in (1, 2, 4))

    def apply(self, graph: Graph, node: Map) -> None:
        shape = shape_of(node)
        kept, updated = _reread(shape) if self.keep else [], _shared_updates(shape)
        for sweep in team_sweeps(shape):
            self._apply_to_sweep(graph, sweep)
        row = self._apply_to_rows(graph, shape, updated)
        for tensor in kept:
            CacheLocally(tensor, Storage.REGISTER, "sweep").apply(graph, row)

    def _apply_to_rows(self, graph: Graph, shape: Shape, updated: list[str]) -> Map:
        """Returns the map whose body is one row's work."""
        node = shape.map
        if len(node.params) > 1:
            PermuteMap(shape.memory_order()).apply(graph, node)
            FlattenMap().apply(graph, node)
        if self.workers:
            row = scheduled(
                graph, outer(graph, node, self.workers, "block turn", Schedule.GPU_BLOCK), Schedule.SEQUENTIAL
            )
            for tensor in updated:
                partials = SplitReduction(tensor).apply(graph, node)
                AccumulateLocally(partials.tensor, Storage.REGISTER, "sweep").apply(graph, node)
            return row
        row = over_threads(graph, node, self.rows, self.repeat, "team") if self.rows > 1 and node.params else node
        scheduled(graph, node, Schedule.GPU_CLUSTER if self.keep and self.blocks > 1 else Schedule.GPU_BLOCK)
        return row

    def _apply_to_sweep(self, graph: Graph, sweep: Shape) -> None:
        node = sweep.map
        for nested in sweep.sweeps:
            unroll_if_short(graph, nested)
        trips = ceiling(chunk_count(sweep, run_of(sweep, self.vector)), self.threads * self.blocks)
        to_chunks(graph, node, self.vector)
        own = outer(graph, node, self.threads, "thread own", Schedule.GPU_THREAD) if self.threads > 1 else node
        if self.keep:
            self._in_one_batch(graph, node, own)
        elif self.blocks > 1:
            inner(graph, own, self.unroll, "batch u", Schedule.UNROLLED)
            scheduled(graph, outer(graph, own, self.blocks, "part step", Schedule.GPU_BLOCK), Schedule.SEQUENTIAL)
        else:
            in_batches(graph, own, trips, self.unroll)
        if self.blocks > 1 and own is not node:
            InterchangeMaps().apply(graph, (node, own))

    def _in_one_batch(self, graph: Graph, node: Map, own: Map) -> None:
        """Registers need a constant count, also where only a bound on the row's length is known."""
        if self.blocks > 1:
            own = outer(graph, own, self.blocks, "part u", Schedule.GPU_BLOCK)
        if not own.trips.is_constant:
            BoundMap(self.unroll).apply(graph, own)
        scheduled(graph, own, Schedule.UNROLLED)


def _team_for(chunks: int, each: int, most: int) -> int:
    """Threads for about `each` chunks apiece, but where there are many, at least the eight that read a whole line."""
    return power_of_two(chunks / each, least=8 if chunks >= 16 else 1, most=most)


def _runs_once(sweep: Shape, shape: Shape) -> bool:
    """Blocks cannot wait for one another, so they share no sweep that is inside a loop or a branch."""
    return shape.map.body.structured and any(statement is sweep.map for statement in shape.map.body.statements())


def team_sweeps(shape: Shape) -> list[Shape]:
    """The maps that a team shares: those in the row's body, or the long contiguous ones inside those."""
    found: list[Shape] = []
    for sweep in shape.sweeps:
        long = [nested for nested in sweep.sweeps if nested.trips > 4 * _SHORT_SWEEP and is_contiguous(nested)]
        found += team_sweeps(sweep) if not sweep.sizes else long or [sweep]
    return found


def is_contiguous(shape: Shape) -> bool:
    main = shape.main_stream
    return main is not None and any(main.strides.get(axis) in (1, -1) for axis in shape.axes)


def unroll_if_short(graph: Graph, shape: Shape) -> None:
    """For a map that one thread runs."""
    if shape.sizes and not shape.sweeps and shape.map.trips.is_constant and shape.trips <= _SHORT_SWEEP:
        to_chunks(graph, shape.map, 16)
        scheduled(graph, shape.map, Schedule.UNROLLED)


def _rows_per_block(shape: Shape, threads: int, device: Device) -> int:
    """Fewer where that spreads few rows over more multiprocessors."""
    enough = power_of_two(shape.trips / device.multiprocessors / 2, least=max(32 // threads, 1))
    return max(min(BLOCK_THREADS // threads, enough), 1) if shape.sizes else 1


def _reread(shape: Shape) -> list[str]:
    """The tensors of which several sweeps read the same row."""
    reads = Counter(
        tensor
        for sweep in shape.sweeps
        for tensor in dict.fromkeys(
            s.tensor for s in sweep.streams if s.depends_on(shape.axes) and s.depends_on(sweep.axes)
        )
    )
    return [tensor for tensor, count in reads.items() if count > 1 and tensor not in shape.map.uses.changes]


def _shared_updates(shape: Shape) -> list[str]:
    """The arrays to which every row adds a row."""
    streams = ((sweep, stream) for sweep in shape.sweeps for stream in sweep.own_streams if stream.updated)
    names = (s.tensor for sweep, s in streams if s.depends_on(sweep.axes) and not s.depends_on(shape.axes))
    return list(dict.fromkeys(names))


def _proved_chunks(sweep: Shape) -> int | None:
    """The most chunks that a row can have."""
    if sweep.map.trips.is_constant:
        return chunk_count(sweep, run_of(sweep))
    most = facts_at(sweep.map).bounds(sweep.map.trips)[1]
    run = run_of(sweep)
    return None if most is None or len(sweep.sizes) > 1 else ceiling(most + (run.width - 1) * bool(run.peel), run.width)
