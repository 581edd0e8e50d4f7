"""How many seconds a time loop of stencil sweeps takes, as it is written and in tiles that stay on the chip."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sdflow.ir import Device

_CACHE_SPEEDUP = 10 / 3
"""How much faster a grid is read that never leaves the cache."""

_CPU_ROW_OVERHEAD = 32
"""Starting a row of a tile takes a core as long as computing so many elements."""


class SweepWork(NamedTuple):
    """For each point of the grid: the share that a sweep computes, and for one of those its operations and its bytes.

    `chip_bytes` counts each access, and `memory_bytes` each array.
    """

    share: float
    operations: int
    chip_bytes: int
    memory_bytes: float


@dataclass(frozen=True)
class StencilTimes:
    """`point_bytes` counts all the arrays of the loop."""

    device: Device
    on_gpu: bool
    points: int
    point_bytes: float

    def untiled_trip(self, sweeps: Iterable[SweepWork]) -> float:
        point_times = (s.share * max(s.memory_bytes / self._bandwidth, self._computing(s)) for s in sweeps)
        return sum(self._starting + self.points * time for time in point_times)

    def trip_in_tiles(self, tiles: int, sweeps: Iterable[tuple[SweepWork, list[int]]]) -> float:
        """Each sweep comes with the shape of what it computes in one tile."""
        overhead = 0 if self.on_gpu else _CPU_ROW_OVERHEAD
        each = sum(math.prod(shape[:-1]) * (shape[-1] + overhead) * s.share * self._computing(s) for s, shape in sweeps)
        return self._whole_waves(tiles) * each

    def moving_tiles(self, tiles: int, tile_bytes: float) -> float:
        """One pass that loads and stores so many bytes for each tile."""
        return self._starting + self._whole_waves(tiles) * tile_bytes / self._bandwidth

    def _whole_waves(self, tiles: int) -> int:
        units = self.device.multiprocessors if self.on_gpu else self.device.cpu_threads
        return math.ceil(tiles / units) * units

    def _computing(self, sweep: SweepWork) -> float:
        device = self.device
        if self.on_gpu:
            return sweep.chip_bytes / device.shared_bandwidth + sweep.operations / device.gpu_tile_operations
        return sweep.chip_bytes / device.cpu_l1_bandwidth + sweep.operations / device.cpu_vector_operations

    @property
    def _starting(self) -> float:
        return self.device.launch_seconds if self.on_gpu else self.device.team_seconds

    @property
    def _bandwidth(self) -> float:
        device = self.device
        cache = device.gpu_cache_bytes // 2 if self.on_gpu else device.cpu_l2_bytes * device.cpu_threads
        from_memory = device.gpu_bandwidth if self.on_gpu else device.cpu_bandwidth
        return from_memory * (_CACHE_SPEEDUP if self.points * self.point_bytes <= cache else 1)
