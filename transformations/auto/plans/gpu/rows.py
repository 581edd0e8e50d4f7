"""The plan for reductions along the contiguous axis: a team of threads sweeps each row."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from sdflow.analysis.cost.shape import Shape, shape_of
from sdflow.errors import Refused
from sdflow.ir import Device, Graph, Map, Schedule, Storage
from sdflow.transformations.auto.plans.gpu.limits import require_shared_memory, sharer_count
from sdflow.transformations.auto.plans.gpu.runs import chunk_count, run_of, to_chunks
from sdflow.transformations.auto.plans.gpu.sizing import (
    BLOCK_THREADS,
    LARGE_BLOCK,
    SMALL_BLOCK,
    VECTOR_BYTES,
    ceiling,
)
from sdflow.transformations.auto.plans.gpu.splitting import fresh, in_batches, inner, outer, over_threads, scheduled
from sdflow.transformations.auto.plans.gpu.sweeps import (
    is_cached,
    is_short,
    reread,
    rows_per_block,
    shared_updates,
    team_sweeps,
)
from sdflow.transformations.auto.plans.pieces import pieces
from sdflow.transformations.data import AccumulateLocally, CacheLocally
from sdflow.transformations.maps import BoundMap, FlattenMap, InterchangeMaps, PermuteMap, SplitMap
from sdflow.transformations.maps.nesting import only_inner_map
from sdflow.transformations.reductions import SplitReduction

_PLAIN_UNROLL = 4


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

    def plainer(self) -> RowPlan:
        """The same teams, without what asks much of a kernel's form."""
        return (
            replace(self, keep=False, blocks=1, unroll=min(self.unroll, _PLAIN_UNROLL))
            if self.keep
            else replace(self, jam=1)
        )

    def neighbours(self, shape: Shape, device: Device) -> Iterator[RowPlan]:
        for threads in (self.threads // 4, self.threads // 2, self.threads * 2, self.threads * 4):
            if 1 <= threads <= device.threads_per_block:
                rows = 1 if self.blocks > 1 else rows_per_block(shape, threads, device)
                unroll = ceiling(self.unroll * self.threads, threads) if self.keep else self.unroll
                workers = ceiling(self.workers * self.threads, threads)
                yield replace(self, threads=threads, rows=rows, unroll=unroll, workers=workers)
        if self.workers:
            yield from (replace(self, workers=workers) for workers in (ceiling(self.workers, 2), self.workers * 2))
            yield self.plainer()
        elif self.keep:
            for blocks in (1, 2, 4, 8):
                for threads in (SMALL_BLOCK, BLOCK_THREADS, LARGE_BLOCK) if self.blocks > 1 else ():
                    unroll = ceiling(self.unroll * self.threads * self.blocks, threads * blocks)
                    yield replace(self, threads=threads, blocks=blocks, unroll=unroll)
            yield self.plainer()
        else:
            yield from (replace(self, unroll=unroll) for unroll in (max(self.unroll // 2, 1), self.unroll * 2))
            if self.rows == 1:
                yield from (replace(self, blocks=max(self.blocks * k // 4, 1)) for k in (1, 2, 8, 16))
        if is_cached(shape) and not self.keep:
            yield from (replace(self, jam=jam) for jam in (1, 2, 4))
        if self.rows > 1:
            yield replace(self, rows=self.rows // 2)
            yield from (replace(self, repeat=repeat) for repeat in (1, 2, 4))

    def apply(self, graph: Graph, node: Map) -> None:
        shape = shape_of(node)
        kept, updated, sweeps = reread(shape) if self.keep else [], shared_updates(shape), team_sweeps(shape)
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
        for part in pieces(graph, rows) if nesting else (rows,):
            if (sweep := only_inner_map(part)) in nesting:
                InterchangeMaps().apply(graph, (part, sweep))
            scheduled(graph, part, Schedule.VECTOR if nesting else Schedule.UNROLLED)

    def _apply_to_rows(self, graph: Graph, node: Map, updated: list[str]) -> Map:
        """Returns the map whose body is one row's work."""
        if len(node.params) > 1:
            FlattenMap().apply(graph, node)
        if self.workers:
            row = outer(graph, node, sharer_count(self.workers, node), "worker turn", Schedule.GPU_BLOCK)
            scheduled(graph, row, Schedule.SEQUENTIAL)
            for tensor in updated:
                if self.keep:
                    AccumulateLocally(tensor, Storage.REGISTER, "sweep").apply(graph, node)
                elif self.rows == 1:
                    _accumulate_in_shared_memory(graph, node, tensor)
                SplitReduction(tensor).apply(graph, node)
            if self.rows > 1:
                over_threads(graph, node, self.rows, 1, "team")
            return row
        row = over_threads(graph, node, self.rows, self.repeat, "team") if self.rows > 1 and node.params else node
        scheduled(graph, node, Schedule.GPU_CLUSTER if self.keep and self.blocks > 1 else Schedule.GPU_BLOCK)
        return row

    def _apply_to_sweep(self, graph: Graph, sweep: Shape) -> None:
        node = sweep.map
        for nested in filter(is_short, sweep.sweeps):
            to_chunks(graph, nested, VECTOR_BYTES)
            scheduled(graph, nested.map, Schedule.UNROLLED)
        trips = ceiling(chunk_count(sweep, run_of(sweep, self.vector)), self.threads * self.blocks)
        to_chunks(graph, sweep, self.vector)
        own = outer(graph, node, self.threads, "thread own", Schedule.GPU_THREAD) if self.threads > 1 else node
        if self.keep:
            self._in_one_batch(graph, node, own)
        elif self.blocks > 1:
            inner(graph, own, self.unroll, "batch u", Schedule.UNROLLED)
            steps = outer(graph, own, sharer_count(self.blocks, own), "part step", Schedule.GPU_BLOCK)
            scheduled(graph, steps, Schedule.SEQUENTIAL)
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


def _accumulate_in_shared_memory(graph: Graph, node: Map, tensor: str) -> None:
    """Partial results that might not fit stay in global memory."""
    with suppress(Refused), graph.journal.transaction("AccumulateLocally"):
        AccumulateLocally(tensor, Storage.GPU_SHARED, "sweep").apply(graph, node)
        require_shared_memory(node, graph.device)
