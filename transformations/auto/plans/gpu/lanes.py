"""What all GPU plans share: how wide a thread's accesses can be, and how a map becomes one run of such chunks."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from sdflow.analysis import facts_inside
from sdflow.analysis.cost.shape import Shape, Stream
from sdflow.ir import Aligned, Device, Graph, Map, Schedule
from sdflow.symbolic import Expr, equal
from sdflow.transformations.core.editing import index_namer
from sdflow.transformations.maps import FlattenMap, PermuteMap, SetSchedule, SplitMap

VECTOR_BYTES, SECTOR_BYTES, LINE_BYTES = 16, 32, 128
BLOCK_THREADS = 256
BYTES_IN_FLIGHT = 64
"""What each thread should have asked for before it waits. With half the threads resident, that fills the memory bus."""

_CHUNKS_WORTH_PEELING = 8
_WAVES = 6
_BATCHES_WORTH_A_BLOCK = 8


@dataclass(frozen=True)
class Run:
    """The last parameters of a map in memory order, which walk its main stream as one axis would.

    `width` is the number of elements that a thread can take at once; with `peel`, after a shorter first chunk.
    """

    axes: tuple[str, ...]
    length: int
    itemsize: int
    width: int = 1
    peel: str | None = None


def run_of(shape: Shape, widest: int = VECTOR_BYTES) -> Run:
    order, main = shape.memory_order(), shape.main_stream
    if not order or main is None:
        return Run(order[-1:], shape.sizes[order[-1]] if order else 1, 4)
    axes = order[-1:]
    while len(axes) < len(order) and _continues(shape, order[-len(axes) - 1], axes):
        axes = order[-len(axes) - 1 :]
    length = math.prod(shape.sizes[axis] for axis in axes)
    widest = min(widest, VECTOR_BYTES // main.itemsize)
    if main.strides.get(axes[-1]) != 1 or widest < 2 or is_stencil(shape, main):
        return Run(axes, length, main.itemsize)
    alignment = _alignment(shape.map, main.tensor) // main.itemsize
    widths = [width for width in (16, 8, 4, 2) if width <= min(widest, alignment)]
    width = next((width for width in widths if _starts_aligned(shape, main, axes, width)), 1)
    # Doubles are wide enough alone, where peeling would have to be done again for each of many runs.
    pays = main.itemsize < 8 or length == shape.trips
    if widths and width < widths[0] and length >= _CHUNKS_WORTH_PEELING * widths[0] and pays:
        return Run(axes, length, main.itemsize, widths[0], main.tensor)
    return Run(axes, length, main.itemsize, width)


def unpeeled_run(shape: Shape) -> Run:
    """For lanes that own outputs. Peeling would give each input row other ones, so the width must suit all rows."""
    runs = (run_of(shape, width) for width in (16, 8, 4, 2, 1))
    return next(run for run in runs if not run.peel)


def _continues(shape: Shape, outer: str, axes: tuple[str, ...]) -> bool:
    """A broadcast operand ends a run, unless the run would then be too short or odd for whole vectors."""
    main, length = shape.main_stream, math.prod(shape.sizes[axis] for axis in axes)
    assert main is not None
    if main.tensor == shape.leader:
        return replace(shape, own_streams=(main,), sweeps=()).mergeable(outer, axes[0])
    if shape.mergeable(outer, axes[0]):
        return True
    heavy = shape.heavy_streams
    is_flat = all(stream.strides.get(outer) == (stream.strides.get(axes[-1]) or 0) * length != 0 for stream in heavy)
    return is_flat and length * main.itemsize % VECTOR_BYTES != 0


def is_stencil(shape: Shape, main: Stream) -> bool:
    """Neighbours cannot all be aligned, and single elements from neighbouring threads coalesce better."""
    gaps = [(stream.offset - main.offset).constant for stream in shape.streams if stream.tensor == main.tensor]
    return any(gap is not None and gap * main.itemsize % VECTOR_BYTES for gap in gaps)


def _alignment(node: Map, tensor: str) -> int:
    graph = node.graph
    if graph is None or tensor not in graph.arguments:
        return VECTOR_BYTES
    stated = [a.bytes for a in graph.assumptions if isinstance(a, Aligned) and a.tensor == tensor]
    return max(stated, default=VECTOR_BYTES)


def _starts_aligned(shape: Shape, main: Stream, axes: tuple[str, ...], width: int) -> bool:
    starts = {axis.name: axis.range.start for axis in shape.map.params if axis.name in axes}
    first, facts = main.offset.substitute(starts), facts_inside(shape.map)
    if first % width == 0:
        return True
    steps = [first.coefficient(name) for name in main.strides if name in first.symbols]
    parts = [first.substitute(dict.fromkeys(main.strides, 0)), *steps]
    return all(part is not None and facts.proves(equal(part % width, 0)) for part in parts)


def chunk_count(shape: Shape, run: Run) -> int:
    """The trips that `to_chunks` leaves."""
    per_run = ceiling(run.length + (run.width - 1 if run.peel else 0), run.width)
    return shape.trips // max(run.length, 1) * per_run


def to_chunks(graph: Graph, shape: Shape, width: int, *, flatten: bool = True) -> Map | None:
    """Leave a map with one parameter that counts chunks in memory order, and return the vector map inside, if any."""
    node, run, order = shape.map, run_of(shape, width), shape.memory_order()
    if order != shape.axes:
        PermuteMap(order).apply(graph, node)
    lanes = None
    if len(run.axes) > 1:
        FlattenMap(run.axes).apply(graph, node)
    if run.width > 1:
        split = SplitMap(size=run.width, align=run.peel, names=fresh(node, "chunk lane"))
        split = replace(split, align=None) if split.check(graph, node) else split
        lanes = scheduled(graph, split.apply(graph, node).inner, Schedule.VECTOR)
    if flatten and len(node.params) > 1:
        FlattenMap().apply(graph, node)
    return lanes


def inner(graph: Graph, node: Map, trips: int, names: str, schedule: Schedule | None = None) -> Map:
    """Split `trips` neighbouring iterations off into a new inner map. `names` are for the two parameters."""
    added: Map = SplitMap(size=trips, names=fresh(node, names)).apply(graph, node).inner
    return scheduled(graph, added, schedule) if schedule else added


def outer(graph: Graph, node: Map, trips: int | Expr, names: str, schedule: Schedule) -> Map:
    """Leave a map `trips` iterations on `schedule`, and return the new inner map, which strides."""
    rest: Map = SplitMap(size=trips, interleaved=True, names=fresh(node, names)).apply(graph, node).inner
    scheduled(graph, node, schedule)
    return rest


def over_threads(graph: Graph, node: Map, threads: int, repeat: int, name: str) -> Map:
    """Leave a map the blocks, and give each of `threads` `repeat` iterations. Returns the innermost map."""
    if repeat == 1:
        return inner(graph, node, threads, f"block {name}", Schedule.GPU_THREAD)
    tile = inner(graph, node, threads * repeat, "block item")
    return scheduled(graph, outer(graph, tile, threads, f"{name} turn", Schedule.GPU_THREAD), Schedule.UNROLLED)


def resident_threads(device: Device) -> int:
    """How many threads run at once, if each may need 64 registers."""
    return device.multiprocessors * min(device.threads_per_multiprocessor, device.registers_per_multiprocessor // 64)


def blocks_for(teams: int, threads: int, batches: int, device: Device, *, is_cheap: bool) -> int:
    """How many blocks share each team's `batches`. A last wave that is part empty idles the device, so the grid is
    one full wave, or else several; always several where a block's partial result `is_cheap` to combine."""
    units = device.multiprocessors
    wave, teams = units * max(resident_threads(device) // units // threads, 1), max(teams, 1)
    blocks = wave // teams
    if blocks * teams >= 0.85 * wave:
        blocks *= 4 if is_cheap and batches >= 3 * blocks * _BATCHES_WORTH_A_BLOCK else 1
    else:
        blocks = min(ceiling(_WAVES * wave, teams), max(batches // _BATCHES_WORTH_A_BLOCK, blocks))
        waves, over = divmod(blocks * teams, wave)
        blocks = waves * wave // teams if 1 <= waves <= 2 and 2 * over < wave else blocks
    return max(min(blocks, batches), 1)


def repeat_for(iterations: int, bytes_each: int, device: Device) -> int:
    """How many iterations a thread takes, where one asks for too little memory and there are plenty."""
    spare = iterations // (device.multiprocessors * device.threads_per_multiprocessor)
    return max(min(BYTES_IN_FLIGHT // max(bytes_each, 1), spare, 4), 1)


def fresh(node: Map, names: str) -> tuple[str, ...]:
    return tuple(map(index_namer(node).fresh, names.split()))


def scheduled(graph: Graph, node: Map, schedule: Schedule | None) -> Map:
    if node.schedule != schedule:
        SetSchedule(schedule).apply(graph, node)
    return node


def in_batches(graph: Graph, node: Map, trips: int, unroll: int) -> None:
    """A thread's own iterations, `unroll` at a time so that their loads overlap."""
    if node.trips.is_constant and trips <= unroll:
        scheduled(graph, node, Schedule.UNROLLED)
        return
    if unroll > 1:
        inner(graph, node, unroll, "step u", Schedule.UNROLLED)
    scheduled(graph, node, Schedule.SEQUENTIAL)


def unroll_for(shape: Shape, run: Run) -> int:
    """How many chunks of a thread make `BYTES_IN_FLIGHT`."""
    heavy = {stream.tensor for stream in shape.heavy_streams if not stream.written}
    if not shape.map.body.structured:
        return 1
    if shape.sweeps:
        return 8 if shape.work <= 32 * shape.trips else 1
    chunk_bytes = run.width * run.itemsize * max(len(heavy), 1)
    return min(max(BYTES_IN_FLIGHT // chunk_bytes, 1), 8 if chunk_bytes > 2 else 16)


def power_of_two(value: float, least: int = 1, most: int = 1 << 30) -> int:
    """The least power of two that is at least `value`, within bounds."""
    return min(max(1 << max(math.ceil(value) - 1, 0).bit_length(), least), most)


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
