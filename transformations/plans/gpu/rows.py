"""The plan for reductions along the contiguous axis: a team of threads sweeps each row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis import facts_at
from sdflow.ir import Assign, Device, Graph, Map, Schedule, Storage
from sdflow.transformations.data import AccumulateLocally, CacheLocally
from sdflow.transformations.maps import BoundMap, FlattenMap, InterchangeMaps, PermuteMap, SplitMap
from sdflow.transformations.maps.nesting import only_inner_map
from sdflow.transformations.plans.gpu.kernels import fission_round_sweeps
from sdflow.transformations.plans.gpu.lanes import (
    BLOCK_THREADS,
    SECTOR_BYTES,
    Run,
    blocks_for,
    ceiling,
    chunk_count,
    fresh,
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
    unpeeled_run,
    unroll_for,
)
from sdflow.transformations.plans.shape import Shape, shape_of
from sdflow.transformations.reductions import SplitReduction
from sdflow.transformations.statements import attempt

_KEPT_BYTES = 256
"""How much of a row one thread can hold in registers. Half of that is comfortable."""
_SHORT_SWEEP = 32
_SHORT_VECTOR = 128
_JAMMED_BLOCK = 128
_LONG_ROW = 4096
"""From so many chunks, large blocks read faster: memory then serves fewer rows at once."""


@dataclass(frozen=True)
class RowPlan:
    """A block has `rows` teams of `threads`; each thread takes `unroll` chunks of `vector` elements at a time.

    repeat   how many short rows a team takes
    jam      how many rows a team takes through one sweep together, so that they share what they all load
    blocks   how many blocks share a row
    keep     the row and any partials stay in registers; several blocks then form a cluster
    workers  if set, so many teams take the rows in turn, each with its own partial of what all rows update
    """

    threads: int = 1
    rows: int = BLOCK_THREADS
    vector: int = 1
    unroll: int = 1
    blocks: int = 1
    keep: bool = False
    workers: int = 0
    repeat: int = 1
    jam: int = 1

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> RowPlan:
        sweep = max(team_sweeps(shape), key=lambda sweep: sweep.work)
        run = run_of(sweep, 1 if sweep.sweeps else 16)
        chunks, unroll = chunk_count(sweep, run), unroll_for(sweep, run)
        resident, outputs = resident_threads(device), shape.trips
        if any(tensor.shape for tensor in shape.map.tensors.values()):
            # A row's own arrays are one thread's.
            unroll = _SHORT_SWEEP if sweep.trips <= _SHORT_SWEEP else unroll
            return cls(1, _rows_per_block(shape, 1, device), unpeeled_run(sweep).width, unroll)
        if _shared_updates(shape):
            return cls._with_workers(shape, sweep, device)
        if special := cls._keeping(shape, sweep, device) or cls._jamming(shape, sweep, device):
            return special
        threads = _team_for(chunks, unroll if _is_cached(shape) else 2 * unroll, BLOCK_THREADS)
        threads = threads if chunks < _LONG_ROW else 512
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
        tensors = _reread(shape)
        run = run_of(replace(sweep, leader=tensors[0]) if tensors else sweep)
        most = _proved_chunks(shape, sweep, run)
        if not tensors or most is None:
            return None
        room = _room(run, len(tensors))
        threads = max(_team_for(most, unroll_for(sweep, run), BLOCK_THREADS), power_of_two(2 * most / room, most=512))
        threads = _team_for_kept(threads, most, run)
        blocks = (
            1 if threads * room >= most else power_of_two(2 * most / (threads * room), most=device.blocks_per_cluster)
        )
        if threads * blocks * room < most:
            return None
        rows = 1 if blocks > 1 else _rows_per_block(shape, threads, device)
        unroll = ceiling(most, threads * blocks)
        is_light = rows > 1 and threads > 1 and unroll * run.width * run.itemsize <= 16
        repeat = min(repeat_for(shape.trips * threads, 16, device), 2) if is_light else 1
        return cls(threads, rows, run.width, unroll, blocks, keep=True, repeat=repeat)

    @classmethod
    def _jamming(cls, shape: Shape, sweep: Shape, device: Device) -> RowPlan | None:
        """The plan for all pairs of two sets of short vectors, where loads from the cache would take most time."""
        vectors = sweep.sweeps or (sweep,)
        if not shape.sizes or not _is_cached(shape) or not all(map(_is_short, vectors)):
            return None
        if not shape.map.body.structured or not all(isinstance(s, Assign | Map) for s in shape.map.body.statements()):
            return None
        run, enough = run_of(max(vectors, key=lambda vector: vector.work)), resident_threads(device) // 4
        size = run.length * run.itemsize
        jam = 4 if size <= 16 or run.itemsize > 4 or not sweep.sweeps else 2
        # Threads that share a row each load another vector, which is dear if it is long.
        threads = 1
        if sweep.sweeps and shape.trips < (enough // 2 if size > 32 else 2 * enough):
            threads = power_of_two(min(8 * enough * jam / shape.trips, sweep.trips / 8), most=_JAMMED_BLOCK)
        while jam > 1 and (shape.trips * threads < enough * jam or jam > shape.sizes[shape.memory_order()[0]]):
            jam //= 2
        if shape.trips * threads < enough // 2:
            return None
        if sweep.sweeps:
            return cls(threads, _JAMMED_BLOCK // threads, 1, min(max(256 // size, 2), 8), jam=jam)
        return cls(1, _JAMMED_BLOCK, run.width, chunk_count(sweep, run), jam=jam) if len(shape.sizes) > 1 else None

    @classmethod
    def _with_workers(cls, shape: Shape, sweep: Shape, device: Device) -> RowPlan:
        """One wave of teams. Their partials are in registers, or else in shared memory, or else in the cache."""
        run, arrays = unpeeled_run(sweep), max(len(_reread(shape)), 1)
        arrays += sum(ceiling(shape.map.tensor(name).dtype.itemsize, run.itemsize) for name in _shared_updates(shape))
        most, room, unroll = _proved_chunks(shape, sweep, run), _room(run, arrays), unroll_for(sweep, run)
        chunks, resident = most or chunk_count(sweep, run), resident_threads(device)
        threads = max(_team_for(chunks, unroll, 512), power_of_two(2 * chunks / room, most=512))
        keep = most is not None and most <= threads * room
        if keep:
            unroll = ceiling(chunks, threads)
        elif chunks >= _LONG_ROW:
            threads = device.threads_per_block
        workers = max(min(resident // threads, shape.trips), 1)
        rows = min(max(BLOCK_THREADS // threads, 1), workers)
        return cls(threads, rows, run.width, unroll, keep=keep, workers=workers)

    def without_keeping(self) -> RowPlan:
        return replace(self, keep=False, blocks=1, unroll=min(self.unroll, 4))

    def neighbours(self, shape: Shape, device: Device) -> Iterator[RowPlan]:
        for threads in (self.threads // 4, self.threads // 2, self.threads * 2, self.threads * 4):
            if 1 <= threads <= device.threads_per_block:
                rows = 1 if self.blocks > 1 else _rows_per_block(shape, threads, device)
                unroll = ceiling(self.unroll * self.threads, threads) if self.keep else self.unroll
                workers = ceiling(self.workers * self.threads, threads)
                yield replace(self, threads=threads, rows=rows, unroll=unroll, workers=workers)
        if self.workers:
            yield from (replace(self, workers=workers) for workers in (ceiling(self.workers, 2), self.workers * 2))
            yield self.without_keeping()
        elif self.keep:
            for blocks in (1, 2, 4, 8):
                for threads in (128, 256, 512) if self.blocks > 1 else ():
                    unroll = ceiling(self.unroll * self.threads * self.blocks, threads * blocks)
                    yield replace(self, threads=threads, blocks=blocks, unroll=unroll)
            yield self.without_keeping()
        else:
            yield from (replace(self, unroll=unroll) for unroll in (max(self.unroll // 2, 1), self.unroll * 2))
            if self.rows == 1:
                yield from (replace(self, blocks=max(self.blocks * k // 4, 1)) for k in (1, 2, 8, 16))
        if _is_cached(shape) and not self.keep:
            yield from (replace(self, jam=jam) for jam in (1, 2, 4))
        if self.rows > 1:
            yield replace(self, rows=self.rows // 2)
            yield from (replace(self, repeat=repeat) for repeat in (1, 2, 4))

    def apply(self, graph: Graph, node: Map) -> None:
        shape = shape_of(node)
        kept, updated, sweeps = _reread(shape) if self.keep else [], _shared_updates(shape), team_sweeps(shape)
        if shape.memory_order() != shape.axes:
            PermuteMap(shape.memory_order()).apply(graph, node)
        if self.jam > 1:
            self._jam(graph, node, shape)
        for sweep in sweeps:
            # Every sweep must cut a kept row into the same chunks.
            self._apply_to_sweep(graph, replace(sweep, leader=kept[0]) if kept else sweep)
        row = self._apply_to_rows(graph, node, updated)
        for tensor in kept:
            CacheLocally(tensor, Storage.REGISTER, "sweep").apply(graph, row)

    def _jam(self, graph: Graph, node: Map, shape: Shape) -> None:
        """The rows go inside each sweep that has others inside. A short sweep is written out whole anyway."""
        rows = SplitMap(node.params[0].name, self.jam, names=fresh(node, "bunch row")).apply(graph, node).inner
        nesting = [sweep.map for sweep in shape.sweeps if sweep.sweeps]
        for part in fission_round_sweeps(graph, rows) if nesting else (rows,):
            if (sweep := only_inner_map(part)) in nesting:
                InterchangeMaps().apply(graph, (part, sweep))
            scheduled(graph, part, Schedule.VECTOR if nesting else Schedule.UNROLLED)

    def _apply_to_rows(self, graph: Graph, node: Map, updated: list[str]) -> Map:
        """Returns the map whose body is one row's work."""
        if len(node.params) > 1:
            FlattenMap().apply(graph, node)
        if self.workers:
            row = outer(graph, node, self.workers, "worker turn", Schedule.GPU_BLOCK)
            scheduled(graph, row, Schedule.SEQUENTIAL)
            for tensor in updated:
                if self.keep:
                    AccumulateLocally(tensor, Storage.REGISTER, "sweep").apply(graph, node)
                elif self.rows == 1:
                    attempt(AccumulateLocally(tensor, Storage.GPU_SHARED, "sweep"), graph, node)
                SplitReduction(tensor).apply(graph, node)
            if self.rows > 1:
                over_threads(graph, node, self.rows, 1, "team")
            return row
        row = over_threads(graph, node, self.rows, self.repeat, "team") if self.rows > 1 and node.params else node
        scheduled(graph, node, Schedule.GPU_CLUSTER if self.keep and self.blocks > 1 else Schedule.GPU_BLOCK)
        return row

    def _apply_to_sweep(self, graph: Graph, sweep: Shape) -> None:
        node = sweep.map
        for nested in sweep.sweeps:
            unroll_if_short(graph, nested)
        trips = ceiling(chunk_count(sweep, run_of(sweep, self.vector)), self.threads * self.blocks)
        to_chunks(graph, sweep, self.vector)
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
    return power_of_two(chunks / each, least=8 if chunks >= 16 else 4 if chunks > 8 >= each else 1, most=most)


def _team_for_kept(threads: int, chunks: int, run: Run) -> int:
    """A team writes whole sectors. Idle lanes and the ragged ends of a row cost instructions, which halves lack."""

    def slots(team: int) -> int:
        return team * (ceiling(chunks, team) + 2 * bool(run.peel))

    if chunks * run.width * run.itemsize >= SECTOR_BYTES and threads < 4:
        return max(threads, min(SECTOR_BYTES // (run.width * run.itemsize), 4))
    is_wasteful = run.itemsize == 2 or 4 * chunks < 3 * threads * ceiling(chunks, threads)
    can_halve = 8 <= threads <= BLOCK_THREADS and chunks <= 4 * threads
    return threads // 2 if is_wasteful and can_halve and slots(threads // 2) < 0.9 * slots(threads) else threads


def _runs_once(sweep: Shape, shape: Shape) -> bool:
    """Blocks cannot wait for one another, so they share no sweep that is inside a loop or a branch."""
    return shape.map.body.structured and any(statement is sweep.map for statement in shape.map.body.statements())


def team_sweeps(shape: Shape) -> list[Shape]:
    """The maps that a team shares: those in the row's body, or the long contiguous ones inside those."""
    found: list[Shape] = []
    for sweep in shape.sweeps:
        long = [nested for nested in sweep.sweeps if nested.trips > _SHORT_VECTOR and is_contiguous(nested)]
        found += team_sweeps(sweep) if not sweep.sizes else long or [sweep]
    return found


def is_contiguous(shape: Shape) -> bool:
    main = shape.main_stream
    return main is not None and any(main.strides.get(axis) in (1, -1) for axis in shape.axes)


def _is_short(shape: Shape) -> bool:
    return bool(shape.sizes) and not shape.sweeps and shape.map.trips.is_constant and shape.trips <= _SHORT_VECTOR


def _is_cached(shape: Shape) -> bool:
    """Whether each element is used many times."""
    return all(8 * stream.bytes <= shape.work * stream.itemsize for stream in shape.streams if not stream.written)


def unroll_if_short(graph: Graph, shape: Shape) -> None:
    """For a map that one thread runs."""
    if _is_short(shape):
        to_chunks(graph, shape, 16)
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
    rows = (s for sweep, s in streams if s.depends_on(sweep.axes) and not s.depends_on(shape.axes))
    return list(dict.fromkeys(stream.tensor for stream in rows if None not in stream.strides.values()))


def _room(run: Run, arrays: int) -> int:
    """How many chunks of each of so many arrays a thread can hold."""
    return max(_KEPT_BYTES // (max(run.width * run.itemsize, 4) * arrays), 1)


def _proved_chunks(shape: Shape, sweep: Shape, run: Run) -> int | None:
    """The most chunks that a row can have, if all its sweeps are alike."""
    if any(other.trips != sweep.trips or other.sweeps for other in shape.sweeps):
        return None
    if sweep.map.trips.is_constant:
        return chunk_count(sweep, run)
    most = facts_at(sweep.map).bounds(sweep.map.trips)[1]
    return None if most is None or len(sweep.sizes) > 1 else ceiling(most + (run.width - 1) * bool(run.peel), run.width)
