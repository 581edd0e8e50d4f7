"""The plan for a map that reads along one axis and writes along another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.analysis.cost.shape import HEAVY_RATIO, AccessPattern, Shape, shape_of
from sdflow.ir import Device, Graph, Map, Schedule, Storage
from sdflow.transformations.auto.plans.gpu.sizing import (
    BLOCK_THREADS,
    LARGE_BLOCK,
    SECTOR_BYTES,
    SMALL_BLOCK,
    WORD_BYTES,
)
from sdflow.transformations.auto.plans.gpu.splitting import outer, scheduled
from sdflow.transformations.data import CacheLocally
from sdflow.transformations.maps import FlattenMap, PermuteMap, TileMap

_TILE, _TILE_OF_DOUBLES = 64, 32
"""The side of a tile. A row of it is at most two lines."""

_SHORTEST_SIDE = 8
"""An axis with fewer elements, and less than a sector, is not worth tiles."""


@dataclass(frozen=True)
class TransposePlan:
    """Tiles of `tile` by `tile` pass through shared memory, so that both sides move whole lines."""

    tile: int = _TILE
    threads: int = BLOCK_THREADS

    @classmethod
    def choose(cls, shape: Shape, device: Device) -> TransposePlan | None:
        crossing = _crossing(shape)
        return cls(_TILE if crossing[2][0].itemsize <= WORD_BYTES else _TILE_OF_DOUBLES) if crossing else None

    def neighbours(self, shape: Shape, device: Device) -> Iterator[TransposePlan]:
        blocks = SMALL_BLOCK, BLOCK_THREADS, LARGE_BLOCK
        return (TransposePlan(tile, threads) for tile in (_TILE_OF_DOUBLES, _TILE) for threads in blocks)

    def apply(self, graph: Graph, node: Map) -> None:
        shape = shape_of(node)
        crossing = _crossing(shape)
        assert crossing is not None
        read_axis, write_axis, accesses = crossing
        others = [axis for axis in shape.memory_order() if axis not in (read_axis, write_axis)]
        PermuteMap((*others, read_axis, write_axis)).apply(graph, node)
        sizes = tuple(min(self.tile, shape.sizes[axis]) for axis in (read_axis, write_axis))
        work = [TileMap(sizes).apply(graph, node).inner]
        scheduled(graph, node, Schedule.GPU_BLOCK)
        for tensor in dict.fromkeys(access.tensor for access in accesses):
            work.append(CacheLocally(tensor, Storage.GPU_SHARED, pad=1).apply(graph, node).fill)
        for part in work:
            FlattenMap().apply(graph, part)
            scheduled(graph, outer(graph, part, self.threads, "thread u", Schedule.GPU_THREAD), Schedule.UNROLLED)


def _crossing(shape: Shape) -> tuple[str, str, list[AccessPattern]] | None:
    """The axis of the crossing reads, that of the write, and those reads."""
    written = max((access for access in shape.accesses if access.written), key=lambda s: s.bytes, default=None)
    write_axis = written and _contiguous_axis(shape, written)
    if written is None or not write_axis or shape.sweeps:
        return None
    reads = [
        s for s in shape.accesses if s.tensor not in shape.map.uses.changes and HEAVY_RATIO * s.bytes >= written.bytes
    ]
    crossing = [s for s in reads if _contiguous_axis(shape, s) not in (None, write_axis) and s.strides[write_axis]]
    read_axis = crossing and _contiguous_axis(shape, crossing[0])
    return (read_axis, write_axis, crossing) if read_axis else None


def _contiguous_axis(shape: Shape, access: AccessPattern) -> str | None:
    long_enough = (
        axis for axis, size in shape.sizes.items() if size * access.itemsize >= SECTOR_BYTES or size >= _SHORTEST_SIDE
    )
    return next((axis for axis in long_enough if access.strides.get(axis) in (1, -1)), None)
