"""How wide a thread's accesses can be, and how a map becomes one run of such chunks."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from sdflow.analysis import facts_inside
from sdflow.analysis.cost.shape import AccessPattern, Shape
from sdflow.ir import Aligned, Graph, Loop, Map, Schedule
from sdflow.symbolic import equal
from sdflow.transformations.auto.plans.gpu.sizing import (
    BYTES_IN_FLIGHT,
    HALF_BYTES,
    SHORT_SWEEP,
    VECTOR_BYTES,
    WORD_BYTES,
    ceiling,
)
from sdflow.transformations.auto.plans.gpu.splitting import fresh, scheduled
from sdflow.transformations.maps import FlattenMap, PermuteMap, SplitMap

_WIDTHS = (16, 8, 4, 2)
"""How many elements one load can take."""

_CHUNKS_WORTH_PEELING = 8
"""In a shorter run, the extra code for a first chunk that is not aligned takes longer than wide loads save."""

_DOUBLE_BYTES = 8

_MOST_UNROLLED, _MOST_UNROLLED_NARROW = 8, 16
"""How many chunks a thread loads before it uses them: in general, and of chunks that are two bytes or less."""


@dataclass(frozen=True)
class Run:
    """The last parameters of a map in memory order, which walk its main access as one axis would.

    `width` is the number of elements that a thread can take at once; with `peel`, after a shorter first chunk.
    """

    axes: tuple[str, ...]
    length: int
    itemsize: int
    width: int = 1
    peel: str | None = None


def run_of(shape: Shape, widest: int = VECTOR_BYTES) -> Run:
    order, main = shape.memory_order(), shape.main_access
    if not order or main is None:
        return Run(order[-1:], shape.sizes[order[-1]] if order else 1, WORD_BYTES)
    axes = order[-1:]
    while len(axes) < len(order) and _continues(shape, order[-len(axes) - 1], axes):
        axes = order[-len(axes) - 1 :]
    length = math.prod(shape.sizes[axis] for axis in axes)
    widest = min(widest, VECTOR_BYTES // main.itemsize)
    if main.strides.get(axes[-1]) != 1 or widest < 2 or is_stencil(shape, main) or _has_loop(shape.map):
        return Run(axes, length, main.itemsize)
    alignment = _alignment(shape.map, main.tensor) // main.itemsize
    widths = [width for width in _WIDTHS if width <= min(widest, alignment)]
    width = next((width for width in widths if _starts_aligned(shape, main, axes, width)), 1)
    # A load of one double is fast enough that peeling pays only if it is done once, and not for each row.
    pays = main.itemsize < _DOUBLE_BYTES or length == shape.trips
    if widths and width < widths[0] and length >= _CHUNKS_WORTH_PEELING * widths[0] and pays:
        return Run(axes, length, main.itemsize, widths[0], main.tensor)
    return Run(axes, length, main.itemsize, width)


def unpeeled_run(shape: Shape) -> Run:
    """The widest run that needs no peeling. A thread that keeps totals must get the same columns of every row."""
    runs = (run_of(shape, width) for width in (*_WIDTHS, 1))
    return next(run for run in runs if not run.peel)


def _continues(shape: Shape, outer: str, axes: tuple[str, ...]) -> bool:
    """A broadcast operand ends a run, unless the run would then be too short or odd for whole vectors."""
    main, length = shape.main_access, math.prod(shape.sizes[axis] for axis in axes)
    assert main is not None
    if main.tensor == shape.leader:
        return replace(shape, own_accesses=(main,), sweeps=()).mergeable(outer, axes[0])
    if shape.mergeable(outer, axes[0]):
        return True
    heavy = shape.heavy_accesses
    is_flat = all(access.strides.get(outer) == (access.strides.get(axes[-1]) or 0) * length != 0 for access in heavy)
    return is_flat and length * main.itemsize % VECTOR_BYTES != 0


def is_stencil(shape: Shape, main: AccessPattern) -> bool:
    """Neighbours cannot all be aligned, and single elements from neighbouring threads coalesce better."""
    gaps = [(access.offset - main.offset).constant for access in shape.accesses if access.tensor == main.tensor]
    return any(gap is not None and gap * main.itemsize % VECTOR_BYTES for gap in gaps)


def _has_loop(node: Map) -> bool:
    """A thread would run the loop for one lane after another, so the loads inside it would not coalesce."""
    return any(isinstance(block, Loop) for block in node.body.blocks)


def _alignment(node: Map, tensor: str) -> int:
    graph = node.graph
    if graph is None or tensor not in graph.arguments:
        return VECTOR_BYTES
    stated = [a.bytes for a in graph.assumptions if isinstance(a, Aligned) and a.tensor == tensor]
    return max(stated, default=VECTOR_BYTES)


def _starts_aligned(shape: Shape, main: AccessPattern, axes: tuple[str, ...], width: int) -> bool:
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


def unroll_for(shape: Shape, run: Run) -> int:
    """How many chunks of a thread make `BYTES_IN_FLIGHT`."""
    heavy = {access.tensor for access in shape.heavy_accesses if not access.written}
    if not shape.map.body.structured:
        return 1
    if shape.sweeps:
        return _MOST_UNROLLED if shape.work <= SHORT_SWEEP * shape.trips else 1
    chunk_bytes = run.width * run.itemsize * max(len(heavy), 1)
    return min(
        max(BYTES_IN_FLIGHT // chunk_bytes, 1), _MOST_UNROLLED if chunk_bytes > HALF_BYTES else _MOST_UNROLLED_NARROW
    )
