"""The plan for a time loop of stencil sweeps: overlapped tiles, in cache or in shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.analysis.cost.sizes import estimate
from sdflow.analysis.cost.stencils import StencilTimes, SweepWork
from sdflow.ir import Device, Graph, Loop, Map, Schedule, Storage, Swap
from sdflow.symbolic import maximum
from sdflow.transformations.auto.plans import cpu
from sdflow.transformations.cleanup import CopyToSwap
from sdflow.transformations.control import UnrollSwaps
from sdflow.transformations.core.checks import together
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.data import SetStorage
from sdflow.transformations.fusion.overlap_tiles import OverlapTiles
from sdflow.transformations.fusion.stencils import Stencil, Sweep, as_stencil
from sdflow.transformations.maps import BoundMap, SetSchedule, SplitMap
from sdflow.transformations.maps.unwrap import functions_in

_MOST_TRIPS = 32
_LEAST_GAIN = 1.2
"""The model is rough, so tiles have to promise this much."""

_THREADS_PER_BLOCK = 512
_FEWEST_SWAPPED = 1 << 15
"""Copying fewer elements costs little, and a loop without swaps can run in one block of a GPU."""

_GPU_SIDES = (16, 32, 64)
_CPU_WIDTHS, _CPU_HEIGHTS = (64, 128, 256, 512), (12, 16, 24, 32, 48, 64, 96)
"""The sides of the windows that are tried."""

_RESERVED_SHARED_BYTES = 1024
"""The driver takes this much of a multiprocessor's shared memory for each block."""

_CACHE_SHARE = 3 / 4
"""How much of a core's second cache a tile may fill."""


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
    if _gathers_inputs(stencil):
        return None
    model = _Model(stencil, device, on_gpu)
    best = min(model.plans(), key=model.time, default=None)
    return best if best and model.time(best) * _LEAST_GAIN < model.time_untiled() else None


def _gathers_inputs(stencil: Stencil) -> bool:
    """Whether an array that stays in memory is read round the ends of its rows, which makes tiles slow."""
    loads = (load for sweep in stencil.sweeps for step in sweep.steps for load in step.value.loads)
    return any(
        any(functions_in(load.indices[-1])) for load in loads if load.indices and load.tensor not in stencil.fields
    )


class _Model:
    """Measures a stencil and its tiles for `StencilTimes`."""

    def __init__(self, stencil: Stencil, device: Device, on_gpu: bool) -> None:
        loop, fields = stencil.loop, stencil.fields
        assert loop.axis is not None
        self.stencil, self.trips = stencil, estimate([loop.axis.length], loop)
        shapes = zip(*(field.shape for field in fields.values()), strict=True)
        self.grid = [estimate([maximum(*extents)], loop) for extents in shapes]
        self.points = math.prod(self.grid)
        self.work = list(map(self._work, stencil.sweeps))
        self.input_bytes = self._bytes_per_point(sorted(loop.uses.reads - fields.keys()))
        self.times = StencilTimes(device, on_gpu, self.points, self._bytes_per_point(fields) + self.input_bytes)

    def _bytes_per_point(self, names: Iterable[str]) -> float:
        tensors = [self.stencil.loop.tensor(name) for name in names]
        return sum(t.dtype.itemsize * min(estimate(t.shape, self.stencil.loop) / self.points, 1) for t in tensors)

    def _work(self, sweep: Sweep) -> SweepWork:
        return SweepWork(
            estimate((part.length for part in sweep.domain), self.stencil.loop) / self.points,
            sum(arithmetic(step.value) for step in sweep.steps),
            sum(self.stencil.fields[name].dtype.itemsize for name, _ in (*sweep.reads, *sweep.writes)),
            self._bytes_per_point([*sorted(sweep.node.uses.reads), *sorted(sweep.node.uses.writes)]),
        )

    def plans(self) -> Iterator[StencilPlan]:
        ndim, room = self.stencil.ndim, _room_for_a_tile(self.times.device, self.times.on_gpu)
        itemsizes = sum(field.dtype.itemsize for field in self.stencil.fields.values())
        sides = product(_GPU_SIDES, _GPU_SIDES) if self.times.on_gpu else product(_CPU_WIDTHS, _CPU_HEIGHTS)
        windows = [(*[height] * (ndim - 1), width if ndim > 1 else width * height) for width, height in sides]
        fitting = [window for window in dict.fromkeys(windows) if math.prod(window) * itemsizes <= room]
        for trips in range(1, min(math.ceil(self.trips / 2), _MOST_TRIPS) + 1):
            margins = self.stencil.window(trips).margins
            roomy = (window for window in fitting if all(2 * m <= w for m, w in zip(margins, window, strict=True)))
            yield from (StencilPlan(window, trips) for window in roomy)

    def time_untiled(self) -> float:
        return self.trips * self.times.untiled_trip(self.work)

    def time(self, plan: StencilPlan) -> float:
        """A sweep's region shrinks from trip to trip, so that of the middle trip stands for all."""
        stencil, sizes = self.stencil, plan.sizes(self.stencil)
        tiles = math.prod(math.ceil(extent / size) for extent, size in zip(self.grid, sizes, strict=True))
        regions = (region.grown(stencil.growth, plan.trips // 2) for region in stencil.regions)
        shapes = ([size + margin for size, margin in zip(sizes, region.margins, strict=True)] for region in regions)
        carried = self._bytes_per_point(stencil.carried)
        moved = math.prod(plan.window) * (carried + self.input_bytes) + math.prod(sizes) * carried
        passes = 2 * math.ceil(self.trips / (2 * plan.trips))
        computing = self.times.trip_in_tiles(tiles, zip(self.work, shapes, strict=True))
        return passes * self.times.moving_tiles(tiles, moved) + self.trips * computing


def _room_for_a_tile(device: Device, on_gpu: bool) -> int:
    """On a GPU two blocks share a multiprocessor, so that one computes while the other waits for memory."""
    if on_gpu:
        return min(device.shared_bytes_per_multiprocessor // 2 - _RESERVED_SHARED_BYTES, device.shared_bytes_per_block)
    return int(device.cpu_l2_bytes * _CACHE_SHARE)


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
