"""The plan for a map whose iterations each belong to one thread."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.ir import Assign, Device, Graph, Map, Schedule
from sdflow.transformations.plans.gpu.lanes import (
    BLOCK_THREADS,
    chunk_count,
    over_threads,
    repeat_for,
    run_of,
    scheduled,
    to_chunks,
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
        run = run_of(shape, 16 if _is_light(shape) else 1)
        read = {stream.tensor: stream.itemsize for stream in shape.heavy_streams if not stream.written}
        unroll = repeat_for(chunk_count(shape, run), run.width * max(sum(read.values()), run.itemsize), device)
        return cls(vector=run.width, unroll=unroll if _is_light(shape) else 1)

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
        over_threads(graph, node, self.threads, self.unroll, "thread")
        scheduled(graph, node, Schedule.GPU_BLOCK)


def _is_light(shape: Shape) -> bool:
    """Long bodies, and those that branch or loop, gain nothing from being written out again."""
    body = shape.map.body
    return body.structured and len(body.statements()) <= 32 and all(isinstance(s, Assign) for s in body.statements())
