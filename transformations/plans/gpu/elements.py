"""The plan for a map whose iterations each belong to one thread."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.ir import Device, Graph, Map, Schedule
from sdflow.transformations.plans.gpu.lanes import (
    BLOCK_THREADS,
    chunk_count,
    in_batches,
    inner,
    outer,
    run_of,
    scheduled,
    to_chunks,
    unroll_for,
)
from sdflow.transformations.plans.shape import Shape, shape_of


@dataclass(frozen=True)
class ElementPlan:
    """Each of a block's `threads` takes `unroll` chunks of `vector` elements."""

    threads: int = BLOCK_THREADS
    vector: int = 1
    unroll: int = 1

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> ElementPlan:
        run = run_of(shape, 1 if shape.sweeps else 16)
        spare = chunk_count(shape, run) // (device.multiprocessors * device.threads_per_multiprocessor)
        return cls(vector=run.width, unroll=max(min(unroll_for(shape, run), 4, spare), 1))

    def neighbours(self, shape: Shape, device: Device) -> Iterator[ElementPlan]:
        yield from (replace(self, unroll=unroll) for unroll in (1, 2, 4, 8))
        yield from (replace(self, threads=threads) for threads in (128, 512))
        yield replace(self, vector=1, unroll=4)

    def apply(self, graph: Graph, node: Map) -> None:
        if not node.params:
            scheduled(graph, node, Schedule.GPU_THREAD)
            return
        # Unravelling by symbolic sizes divides, so long rows do it once a block instead of once a thread.
        rows_are_long = run_of(shape_of(node)).length >= 2 * self.threads * self.unroll * self.vector
        to_chunks(graph, node, self.vector, flatten=node.trips.is_constant or not rows_are_long)
        tile = inner(graph, node, self.threads * self.unroll, "block " + ("item" if self.unroll > 1 else "thread"))
        scheduled(graph, node, Schedule.GPU_BLOCK)
        if self.unroll > 1:
            in_batches(
                graph, outer(graph, tile, self.threads, "thread u", Schedule.GPU_THREAD), self.unroll, self.unroll
            )
        else:
            scheduled(graph, tile, Schedule.GPU_THREAD)
