"""The plan for a map that reads along one axis and writes along another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.analysis.cost.shape import Shape, Stream, shape_of
from sdflow.ir import Device, Graph, Map, Schedule, Storage
from sdflow.transformations.auto.plans.gpu.lanes import BLOCK_THREADS, outer, scheduled
from sdflow.transformations.data import CacheLocally
from sdflow.transformations.maps import FlattenMap, PermuteMap, TileMap

_SECTOR_BYTES = 32


@dataclass(frozen=True)
class TransposePlan:
    """Tiles of `tile` by `tile` pass through shared memory, so that both sides move whole lines."""

    tile: int = 64
    threads: int = BLOCK_THREADS

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> TransposePlan | None:
        crossing = _crossing(shape)
        return cls(64 if crossing[2][0].itemsize <= 4 else 32) if crossing else None

    def neighbours(self, shape: Shape, device: Device) -> Iterator[TransposePlan]:
        return (TransposePlan(tile, threads) for tile in (32, 64) for threads in (128, 256, 512))

    def apply(self, graph: Graph, node: Map) -> None:
        shape = shape_of(node)
        crossing = _crossing(shape)
        assert crossing is not None
        read_axis, write_axis, streams = crossing
        others = [axis for axis in shape.memory_order() if axis not in (read_axis, write_axis)]
        PermuteMap((*others, read_axis, write_axis)).apply(graph, node)
        sizes = tuple(min(self.tile, shape.sizes[axis]) for axis in (read_axis, write_axis))
        work = [TileMap(sizes).apply(graph, node).inner]
        scheduled(graph, node, Schedule.GPU_BLOCK)
        for tensor in dict.fromkeys(stream.tensor for stream in streams):
            work.append(CacheLocally(tensor, Storage.GPU_SHARED, pad=1).apply(graph, node).fill)
        for part in work:
            FlattenMap().apply(graph, part)
            scheduled(graph, outer(graph, part, self.threads, "thread u", Schedule.GPU_THREAD), Schedule.UNROLLED)


def _crossing(shape: Shape) -> tuple[str, str, list[Stream]] | None:
    """The axis of the crossing reads, that of the write, and those reads."""
    written = max((stream for stream in shape.streams if stream.written), key=lambda s: s.bytes, default=None)
    write_axis = written and _contiguous_axis(shape, written)
    if written is None or not write_axis or shape.sweeps:
        return None
    reads = [s for s in shape.streams if s.tensor not in shape.map.uses.changes and 4 * s.bytes >= written.bytes]
    crossing = [s for s in reads if _contiguous_axis(shape, s) not in (None, write_axis) and s.strides[write_axis]]
    read_axis = crossing and _contiguous_axis(shape, crossing[0])
    return (read_axis, write_axis, crossing) if read_axis else None


def _contiguous_axis(shape: Shape, stream: Stream) -> str | None:
    long_enough = (axis for axis, size in shape.sizes.items() if size * stream.itemsize >= _SECTOR_BYTES or size >= 8)
    return next((axis for axis in long_enough if stream.strides.get(axis) in (1, -1)), None)
