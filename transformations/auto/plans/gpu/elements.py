"""The plan for a map whose iterations each belong to one thread."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis.cost.shape import Shape, shape_of
from sdflow.analysis.cost.sizes import estimate
from sdflow.ir import Assign, Device, Graph, Map, Schedule
from sdflow.transformations.auto.plans.gpu.runs import chunk_count, is_stencil, run_of, to_chunks
from sdflow.transformations.auto.plans.gpu.sizing import (
    BLOCK_THREADS,
    LARGE_BLOCK,
    SMALL_BLOCK,
    ceiling,
    repeat_for,
    resident_threads,
)
from sdflow.transformations.auto.plans.gpu.splitting import fresh, outer, over_threads, scheduled
from sdflow.transformations.maps import FlattenMap, SplitMap

_SMALL_TABLE_BYTES, _UPDATES_PER_ENTRY = 16 << 10, 16
"""A block gets its own copy of a table that is no larger, and that is updated at least this often."""

_LIGHT_STATEMENTS = 32

_BATCHES_PER_WORKER, _BUNCHES_FOR_JAMMING = 4, 4
"""The least work that pays for a block's copy of a table; the fewest groups of rows for which rows are grouped."""


@dataclass(frozen=True)
class ElementPlan:
    """Each of a block's `threads` takes `unroll` chunks of `vector` elements.

    jam      how many neighbouring rows a thread takes, so that it loads what they share once
    workers  if set, so many blocks take all chunks in turn, each with its own copy of a small table that they update
    """

    threads: int = BLOCK_THREADS
    vector: int = 1
    unroll: int = 1
    jam: int = 1
    workers: int = 0

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> ElementPlan:
        run = run_of(shape) if _is_light(shape) else run_of(shape, 1)
        read = {access.tensor: access.itemsize for access in shape.heavy_accesses if not access.written}
        unroll = repeat_for(chunk_count(shape, run), run.width * max(sum(read.values()), run.itemsize), device)
        main, unroll = shape.main_access, unroll if _is_light(shape) else 1
        if any(access.updated and _is_small(shape, access.tensor) for access in shape.accesses):
            wave = resident_threads(device) // BLOCK_THREADS
            workers = min(wave, ceiling(chunk_count(shape, run), _BATCHES_PER_WORKER * unroll * BLOCK_THREADS))
            return cls(vector=run.width, unroll=unroll, workers=max(workers, 1))
        if main and unroll > 1 and len(shape.sizes) > len(run.axes) and is_stencil(shape, main):
            return cls(jam=unroll if shape.sizes[shape.memory_order()[0]] >= _BUNCHES_FOR_JAMMING * unroll else 1)
        return cls(vector=run.width, unroll=unroll)

    def neighbours(self, shape: Shape, device: Device) -> Iterator[ElementPlan]:
        yield from (replace(self, unroll=unroll) for unroll in (1, 2, 4, 8))
        yield from (replace(self, threads=threads) for threads in (SMALL_BLOCK, LARGE_BLOCK))
        yield replace(self, vector=1, unroll=4)
        if self.jam > 1:
            yield from (replace(self, jam=jam) for jam in (2, 8))
            yield replace(self, jam=1, unroll=4)

    def apply(self, graph: Graph, node: Map) -> None:
        if not node.params:
            scheduled(graph, node, Schedule.GPU_THREAD)
            return
        # Finding the row and column of a flat index takes a division. With long rows, each block does that only once.
        shape = shape_of(node)
        rows_are_long = run_of(shape).length >= 2 * self.threads * self.unroll * self.vector
        to_chunks(graph, shape, self.vector, flatten=False)
        if self.jam > 1:
            rows = SplitMap(node.params[0].name, self.jam, names=fresh(node, "bunch row")).apply(graph, node).inner
            scheduled(graph, rows, Schedule.UNROLLED)
        if len(node.params) > 1 and (node.trips.is_constant or not rows_are_long or self.workers):
            FlattenMap().apply(graph, node)
        over_threads(graph, node, self.threads, self.unroll, "thread")
        if self.workers:
            scheduled(graph, outer(graph, node, self.workers, "worker step", Schedule.GPU_BLOCK), Schedule.SEQUENTIAL)
        scheduled(graph, node, Schedule.GPU_BLOCK)


def _is_small(shape: Shape, name: str) -> bool:
    tensor = shape.map.tensor(name) if name in shape.map.uses.tensors else None
    size = estimate(tensor.shape, shape.map) if tensor else shape.trips
    return (
        tensor is not None
        and size * tensor.dtype.itemsize <= _SMALL_TABLE_BYTES
        and _UPDATES_PER_ENTRY * size <= shape.trips
    )


def _is_light(shape: Shape) -> bool:
    """Long bodies, and those that branch or loop, gain nothing from being written out again."""
    body = shape.map.body
    return (
        body.structured
        and len(body.statements()) <= _LIGHT_STATEMENTS
        and all(isinstance(s, Assign) for s in body.statements())
    )
