"""The plan for a time loop of stencil sweeps: overlapped tiles, in cache or in shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.analysis.cost.sizes import estimate
from sdflow.ir import Device, Graph, Loop, Map, Schedule, Storage, Swap
from sdflow.symbolic import maximum
from sdflow.transformations.auto.plans import cpu
from sdflow.transformations.cleanup import CopyToSwap
from sdflow.transformations.control import UnrollSwaps
from sdflow.transformations.core.checks import together
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.data import SetStorage
from sdflow.transformations.fusion.overlap_tiles import OverlapTiles
from sdflow.transformations.fusion.stencils import Reach, Stencil, as_stencil
from sdflow.transformations.maps import BoundMap, SetSchedule, SplitMap

_MOST_TRIPS = 32
_LEAST_GAIN = 1.2
"""The model is rough, so tiles have to promise this much."""

_THREADS_PER_BLOCK = 512
_FEWEST_SWAPPED = 1 << 15
"""Copying fewer elements costs little, and a loop without swaps can run in one block of a GPU."""


@dataclass(frozen=True)
class _Machine:
    """Times are in bytes: what memory could have moved meanwhile."""

    tile_bytes: int
    cached_bytes: int
    """Grids that are no larger never leave the cache."""
    units: int
    """How many tiles it takes to occupy the machine."""
    per_chip_byte: float
    per_operation: float
    per_pass: int
    per_row: int
    """The overhead of one row of a sweep, in elements."""
    widths: tuple[int, ...]
    heights: tuple[int, ...]

    @classmethod
    def of(cls, device: Device, on_gpu: bool) -> _Machine:
        if on_gpu:
            # With two blocks on a multiprocessor, one computes while the other waits for memory.
            room = min(device.shared_bytes_per_multiprocessor // 2 - 1024, device.shared_bytes_per_block)
            sides = (16, 32, 64)
            return cls(room, device.gpu_cache_bytes // 2, device.multiprocessors, 0.12, 0.15, 6 << 20, 0, sides, sides)
        room, cached = device.cpu_l2_bytes * 3 // 4, device.cpu_l2_bytes * device.cpu_threads
        return cls(
            room, cached, device.cpu_threads, 0.08, 0.1, 1 << 15, 32, (64, 128, 256, 512), (12, 16, 24, 32, 48, 64, 96)
        )


@dataclass(frozen=True)
class StencilPlan:
    """`window` is the shape of a tile with its margins, which stays on chip for `trips` trips of the loop."""

    window: tuple[int, ...]
    trips: int

    def sizes(self, stencil: Stencil) -> tuple[int, ...]:
        margins = stencil.window(self.trips).margins
        return tuple(extent - margin for extent, margin in zip(self.window, margins, strict=True))


def tile_stencils(graph: Graph, device: Device, on_gpu: bool) -> list[Map]:
    """Tile every time loop that gains by it, and return the maps over tiles, which have no schedules yet."""
    for copy in list(CopyToSwap().sites(graph)):
        if estimate([axis.length for axis in copy.params], copy) >= _FEWEST_SWAPPED:
            attempt(CopyToSwap(), graph, copy)
    tiled: list[Map] = []
    for loop in graph.all(Loop):
        plan = None if loop.enclosing(Map) else _plan_for(graph, loop, device, on_gpu)
        if plan is None:
            continue
        loop = _without_swaps(graph, loop)
        stencil = as_stencil(loop)
        assert isinstance(stencil, Stencil)
        tiled += OverlapTiles(plan.sizes(stencil), plan.trips).apply(graph, loop)
    return tiled


def _plan_for(graph: Graph, loop: Loop, device: Device, on_gpu: bool) -> StencilPlan | None:
    if not loop.body.structured or not all(isinstance(step, Map | Swap) for step in loop.body.statements()):
        return None
    with graph.journal.trial():
        stencil = as_stencil(_without_swaps(graph, loop))
        return choose(stencil, device, on_gpu) if isinstance(stencil, Stencil) else None


def _without_swaps(graph: Graph, loop: Loop) -> Loop:
    if UnrollSwaps().check(graph, loop):
        return loop
    unrolled: Loop = UnrollSwaps().apply(graph, loop)[0]
    return unrolled


def choose(stencil: Stencil, device: Device, on_gpu: bool) -> StencilPlan | None:
    """The plan that should be fastest; None if that is to leave the sweeps as they are."""
    model = _Model(stencil, _Machine.of(device, on_gpu))
    best = min(model.plans(), key=model.time, default=None)
    return best if best and model.time(best) * _LEAST_GAIN < model.time_untiled() else None


class _Model:
    def __init__(self, stencil: Stencil, machine: _Machine) -> None:
        loop, fields = stencil.loop, stencil.fields
        assert loop.axis is not None
        self.stencil, self.machine, self.trips = stencil, machine, estimate([loop.axis.length], loop)
        shapes = zip(*(field.shape for field in fields.values()), strict=True)
        self.grid = [estimate([maximum(*extents)], loop) for extents in shapes]
        self.points = math.prod(self.grid)
        self.shares = [estimate((part.length for part in s.domain), loop) / self.points for s in stencil.sweeps]
        self.work = [self._work_per_point(at) for at in range(len(stencil.sweeps))]
        self.point_bytes = self._bytes_per_point(fields)
        self.inputs = sorted(loop.uses.reads - fields.keys())
        is_cached = self.points * (self.point_bytes + self._bytes_per_point(self.inputs)) <= machine.cached_bytes
        self.per_byte = 0.3 if is_cached else 1.0

    def _bytes_per_point(self, names: Iterable[str]) -> float:
        tensors = [self.stencil.loop.tensor(name) for name in names]
        return sum(t.dtype.itemsize * min(estimate(t.shape, self.stencil.loop) / self.points, 1) for t in tensors)

    def _work_per_point(self, at: int) -> float:
        sweep, machine = self.stencil.sweeps[at], self.machine
        moved = sum(self.stencil.fields[name].dtype.itemsize for name, _ in (*sweep.reads, *sweep.writes))
        return moved * machine.per_chip_byte + sum(arithmetic(s.value) for s in sweep.steps) * machine.per_operation

    def plans(self) -> Iterator[StencilPlan]:
        machine, ndim = self.machine, self.stencil.ndim
        itemsizes = sum(field.dtype.itemsize for field in self.stencil.fields.values())
        sides = product(machine.widths, machine.heights)
        windows = [(*[height] * (ndim - 1), width if ndim > 1 else width * height) for width, height in sides]
        fitting = [window for window in dict.fromkeys(windows) if math.prod(window) * itemsizes <= machine.tile_bytes]
        for trips in range(1, min(math.ceil(self.trips / 2), _MOST_TRIPS) + 1):
            margins = self.stencil.window(trips).margins
            roomy = (window for window in fitting if all(2 * m <= w for m, w in zip(margins, window, strict=True)))
            yield from (StencilPlan(window, trips) for window in roomy)

    def time_untiled(self) -> float:
        total = 0.0
        for sweep, share, work in zip(self.stencil.sweeps, self.shares, self.work, strict=True):
            uses = sweep.node.uses
            moved = self._bytes_per_point([*sorted(uses.reads), *sorted(uses.writes)]) * self.per_byte
            total += self.machine.per_pass + self.points * share * max(moved, work)
        return total * self.trips

    def time(self, plan: StencilPlan) -> float:
        stencil, machine, sizes = self.stencil, self.machine, plan.sizes(self.stencil)
        tiles = math.prod(math.ceil(extent / size) for extent, size in zip(self.grid, sizes, strict=True))
        tiles = math.ceil(tiles / machine.units) * machine.units

        def points(reach: Reach) -> int:
            *rows, columns = (size + margin for size, margin in zip(sizes, reach.margins, strict=True))
            return math.prod(rows) * (columns + machine.per_row)

        regions = (region.grown(stencil.growth, plan.trips // 2) for region in stencil.regions)
        trip = sum(points(r) * share * work for r, share, work in zip(regions, self.shares, self.work, strict=True))
        window, carried = math.prod(plan.window), self._bytes_per_point(stencil.carried)
        moved = window * (carried + self._bytes_per_point(self.inputs)) + math.prod(sizes) * carried
        passes = 2 * math.ceil(self.trips / (2 * plan.trips))
        return passes * (machine.per_pass + tiles * moved * self.per_byte) + self.trips * tiles * trip


def schedule_tiles(graph: Graph, tiles: Map, on_gpu: bool) -> None:
    with together(graph):
        if on_gpu:
            _schedule_in_block(graph, tiles)
            return
        SetSchedule(Schedule.CPU_THREAD).apply(graph, tiles)
        for sweep in tiles.inner_maps():
            cpu.apply_plan(graph, sweep, cpu.CpuPlan("none", sweep.params[-1].name, registers=2))


def _schedule_in_block(graph: Graph, tiles: Map) -> None:
    """A thread takes a few neighbouring rows of one column, so that it loads what they share once."""
    SetSchedule(Schedule.GPU_BLOCK).apply(graph, tiles)
    for name in tiles.tensors:
        SetStorage(Storage.GPU_SHARED).apply(graph, (tiles, name))
    window = [extent.offset for extent in next(iter(tiles.tensors.values())).shape]
    each = max(math.prod(window) // _THREADS_PER_BLOCK, 1)
    for sweep in tiles.inner_maps():
        names = [graph.namer().fresh(f"w{axis}") for axis in range(len(window))]
        for axis, extent, name in zip(sweep.params, window, names, strict=True):
            BoundMap(extent, axis.name, name).apply(graph, sweep)
        if len(window) > 1:
            outer, inner = SplitMap(names[0], min(each, window[0])).apply(graph, sweep)
        else:
            outer, inner = SplitMap(names[0], window[0] // each, interleaved=True).apply(graph, sweep)
        SetSchedule(Schedule.GPU_THREAD).apply(graph, outer)
        SetSchedule(Schedule.UNROLLED).apply(graph, inner)
