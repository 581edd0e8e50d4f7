"""The CPU planner: which loops get the threads and the lanes, and in what order they walk memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from sdflow.analysis import collides, facts_inside
from sdflow.analysis.widths import MOST_COLUMNS, copies_pay
from sdflow.errors import Refused
from sdflow.ir import Branch, Device, Graph, Loop, Map, Raise, Schedule, maps_below
from sdflow.symbolic import less
from sdflow.transformations.algebra import OnePassMoments, OnlineSoftmax
from sdflow.transformations.base import Transformation
from sdflow.transformations.checks import together
from sdflow.transformations.control import BranchToSelect
from sdflow.transformations.data import KeepValues
from sdflow.transformations.estimates import estimate
from sdflow.transformations.maps import CollapseMaps, FissionMap, InterchangeMaps, SeparateMap, SetSchedule
from sdflow.transformations.maps.nesting import NestedMaps, only_inner_map
from sdflow.transformations.plans.cpu_cost import (
    LINE_BYTES,
    SHORT_SWEEP,
    Costs,
    assignments,
    is_short,
    lane_count,
    operations,
    reads_flat,
    run_along,
    traffic,
)
from sdflow.transformations.plans.cpu_layout import Layout, is_balanced
from sdflow.transformations.plans.shape import Shape, shape_of
from sdflow.transformations.plans.sparse import lanes_inside_segment, sweeps_a_segment
from sdflow.transformations.segments import is_segment
from sdflow.transformations.statements import attempt

# In the units of cpu_cost: sharing out less than this takes longer than it saves.
_WORTH_THREADS = 50_000
_HEAVY_BODY, _DEAREST_SELECTION = 24, 400
_SHORT_ROW_BYTES, _LONG_ROW_BYTES = 512, 4096
_STREAMS, _LEAST_STREAM_BYTES, _BLOCK = 4, 16 << 10, 4
_REGISTERS_FOR_A_ROW = 8
_ROWS_PER_KEPT = 24  # So that the kept rows of all threads take less than a tenth of the input's memory.

_BETWEEN_SWEEPS: dict[str, tuple[Transformation[Map], ...]] = {
    "recompute": (),
    "keep": (KeepValues(),),
    "merge": (OnePassMoments(), OnlineSoftmax()),
}

Sweeps = Literal["recompute", "keep", "merge"]
Threads = Literal["none", "outer", "inner"]


@dataclass(frozen=True)
class CpuPlan:
    """How one map runs.

    threads    on the map's own parameters, or in each of the maps inside it
    lanes      the parameter whose neighbouring values share a vector; with None, the maps inside choose
    registers  how many vectors one trip of an innermost loop takes
    columns    with lanes outside a sweep: how many of their values go through the sweep together, row by row.
               With 0, each vector goes through the whole body by itself
    rows       how many rows are combined in registers before a column's total in memory is updated
    sweeps     what to do about sweeps over the same row: keep a dear value from one for the next, or merge those
               of a variance or a softmax at the price of more arithmetic
    streams    how many distant parts of the map take turns, since a core reads fastest from several places
    block      with lanes outside a sweep: how many values of a second parameter go through it together, sharing the
               vectors that it loads, as in a matrix product
    """

    threads: Threads = "none"
    lanes: str | None = None
    registers: int = 1
    columns: int = 0
    rows: int = 8
    sweeps: Sweeps = "recompute"
    streams: int = 1
    block: int = 1


def plan_cpu(graph: Graph, device: Device, plans: Mapping[int, Any] | None = None) -> None:
    """Plan each top-level map that has no schedule yet. `plans` overrides the choices, by the maps' ordinals."""
    for ordinal, node in enumerate(maps_below(graph)):
        if _is_unplanned(node):
            _straighten(graph, node)
            apply_plan(graph, node, (plans or {}).get(ordinal) or choose(node, device))


def plan_space(graph: Graph, device: Device) -> dict[int, list[CpuPlan]]:
    """What `plan_cpu` could be given for each top-level map of the same graph."""
    graph, space = graph.copy(), {}
    for ordinal, node in enumerate(maps_below(graph)):
        if _is_unplanned(node):
            _straighten(graph, node)
            space[ordinal] = candidates(node, device)
    return space


def _straighten(graph: Graph, node: Map) -> None:
    """Turn the branches of innermost maps into selections, where that leaves nothing in the way of lanes."""
    for inner in node.all(Map):
        branches = inner.all(Branch)
        if branches and not inner.inner_maps() and not inner.all(Loop) and operations(inner) <= _DEAREST_SELECTION:
            with suppress(Refused), graph.journal.transaction("BranchToSelect"):
                for branch in reversed(branches):
                    BranchToSelect().apply(graph, branch)


def _is_unplanned(node: Map) -> bool:
    return all(inner.schedule is None for inner in node.all(Map))


def choose(node: Map, device: Device) -> CpuPlan:
    shape = shape_of(node)
    if sweeps_a_segment(node):
        lanes = shape.memory_order()[-1]
        return CpuPlan(_threads(shape, device, lanes, 0), lanes, _REGISTERS_FOR_A_ROW)
    if is_segment(node) and node.bindings and not shape.sweeps:
        return CpuPlan(_threads(shape, device, None, 0))  # Lanes would gather one by one, and end in a slow tail.
    costs = Costs(shape, device)
    lanes = min([*costs.lane_axes(), None], key=lambda name: costs.across(name) if name else costs.inside())
    return _plan_with(shape, device, lanes)


def candidates(node: Map, device: Device) -> list[CpuPlan]:
    """Plans for the tuner to time, the planner's own first."""
    shape, best = shape_of(node), choose(node, device)
    plans = [
        best,
        *(replace(best, threads=threads) for threads in get_args(Threads)[: 2 + bool(shape.sweeps)]),
    ]
    plans += [replace(best, registers=registers) for registers in (1, 2, 4, 8)]
    plans += [_plan_with(shape, device, lanes) for lanes in (*Costs(shape, device).lane_axes()[:2], None)]
    plans += [replace(best, sweeps="recompute"), *(replace(best, streams=streams) for streams in (1, 2, 4))]
    if best.block > 1:
        plans += [replace(best, block=block) for block in (2, 3, 4, 6, 8)]
    if best.columns:
        plans += [replace(best, rows=rows) for rows in (2, 4, 16)]
        plans += [replace(best, columns=columns) for columns in (0, best.columns // 4)]
    return list(dict.fromkeys(plans))


def _plan_with(shape: Shape, device: Device, lanes: str | None) -> CpuPlan:
    if lanes and _sharing_axis(shape, lanes):
        vectors = math.ceil(shape.sizes[lanes] / lane_count(shape.map, device))
        registers = min(vectors, 4 if device.vector_bytes == 64 else 2)
        block = _BLOCK if registers > 1 else 2 * _BLOCK
        return CpuPlan(_threads(shape, device, lanes, 0), lanes, registers, block=block)
    columns = _columns(shape, device, lanes) if lanes else 0
    heavy = all(operations(part.map) > _HEAVY_BODY for part in shape.walk() if not part.sweeps)
    reduces = any(part.map.uses.updates for part in shape.walk())
    whole_body = lanes is not None and bool(shape.sweeps) and not columns
    registers = 1 if whole_body else (4 if reduces else 2) // (2 if heavy else 1)
    threads, sweeps = _threads(shape, device, lanes, columns), _between_sweeps(shape, device, lanes, columns)
    plan = CpuPlan(threads, lanes, registers, columns, sweeps=sweeps)
    return replace(plan, streams=_streams(shape, device, plan))


def _streams(shape: Shape, device: Device, plan: CpuPlan) -> int:
    """Light work on data beyond the core's own caches waits for memory. Stores gain nothing by taking turns."""
    main, threads = shape.main_stream, 1 if plan.threads == "none" else device.cpu_threads
    shares_loads = not plan.lanes and shape.work > _WORTH_THREADS and any(_is_shared(shape, a) for a in shape.axes)
    if main is None or (main.bytes < 2 * device.cpu_l2_bytes * threads and not shares_loads):
        return 1
    if any(operations(part.map) > _HEAVY_BODY or part.map.bindings for part in shape.walk()):
        return 1
    streams = max(_STREAMS // max(len({s.tensor for s in shape.heavy_streams if not s.written}), 1), 1)
    stores, row_bytes = any(stream.written for stream in shape.heavy_streams), main.bytes // shape.trips
    if plan.lanes and plan.columns:
        is_long = row_bytes * min(shape.sizes[plan.lanes], plan.columns) >= streams * _LEAST_STREAM_BYTES
        return streams if is_long and not _finds_positions(shape) else 1
    if plan.lanes:
        return 1 if stores or (_finds_positions(shape) and not shape.sweeps) else streams
    if plan.threads == "inner":  # A few rows that are swept together need to start the threads only once.
        are_few = len(shape.axes) == len(shape.sweeps) == 1 and shape.trips <= 2 * _STREAMS
        return shape.trips if are_few and _can_go_in_step(shape) else 1
    longest = _SHORT_ROW_BYTES if stores else device.cpu_l2_bytes // 2 // streams if len(shape.sweeps) > 1 else math.inf
    fits = row_bytes <= longest and is_balanced(shape.trips // streams, device)
    return streams if fits and _can_go_in_step(shape) else 1


def _sharing_axis(shape: Shape, lanes: str) -> str | None:
    """A parameter whose values all load the same vectors in the map's one light reduction."""
    if len(shape.sweeps) != 1 or not _can_go_in_step(shape):
        return None
    (sweep,), run = shape.sweeps, run_along(shape, lanes)
    is_light = sweep.map.uses.updates and not sweep.map.uses.writes and operations(sweep.map) <= _HEAVY_BODY
    if not is_light or is_short(sweep) or any(stream.strides.get(lanes, 0) not in (0, 1) for stream in sweep.streams):
        return None
    others = [name for name in shape.memory_order()[::-1] if name not in run and shape.sizes[name] >= _BLOCK]
    return next((name for name in others if _is_shared(shape, name, lanes)), None)


def _is_shared(shape: Shape, name: str, lanes: str | None = None) -> bool:
    """Whether a sweep loads the same vectors for all values of a parameter."""
    loads = [s for sweep in shape.sweeps for s in sweep.streams if s.depends_on(sweep.axes) and not s.written]
    return any(not load.depends_on([name]) and (lanes is None or load.depends_on([lanes])) for load in loads)


def _finds_positions(shape: Shape) -> bool:
    """An argmax is fastest if it meets its values in order."""
    return any(step.target.wcr and step.target.wcr.builtin in ("argmax", "argmin") for step in assignments(shape.map))


def _can_go_in_step(shape: Shape) -> bool:
    """Whether the map's iterations all make the same plain sweeps, so that several can make them together."""
    node = shape.map
    if not shape.sweeps or not node.body.structured or node.bindings or node.all(Loop) or node.all(Branch):
        return False
    ranges = [axis.range for sweep in shape.sweeps for axis in sweep.map.params]
    is_plain = not any(sweep.sweeps for sweep in shape.sweeps) and not node.body.uses.assigned and not node.all(Raise)
    return is_plain and not any(values.symbols.intersection(node.indices) for values in ranges)


def _between_sweeps(shape: Shape, device: Device, lanes: str | None, columns: int) -> Sweeps:
    """Keep values while a row fits in the cache, and merge sweeps once it has left. Doubles gain nothing by merging."""
    main, facts = shape.main_stream, facts_inside(shape.map)
    if len(shape.sweeps) < 2 or main is None:
        return "recompute"
    row_bytes = main.bytes // max(shape.trips, 1) * (min(shape.sizes[lanes], columns) if lanes else 1)
    if lanes and not columns and all(0 < (sweep.map.trips.constant or 0) <= MOST_COLUMNS for sweep in shape.sweeps):
        return "keep"
    if lanes is None and row_bytes <= device.cpu_l2_bytes and shape.trips >= _ROWS_PER_KEPT * device.cpu_threads:
        return "keep"
    if row_bytes <= 4 * device.cpu_l2_bytes or main.itemsize > 4:
        return "recompute"
    axes = [axis for sweep in shape.sweeps for axis in sweep.map.params]
    return "merge" if all(facts.proves(less(0, axis.length)) for axis in axes) else "recompute"


def _columns(shape: Shape, device: Device, lanes: str) -> int:
    """Long sweeps across contiguous lanes have to go row by row, or else each vector would stride through memory."""
    main, sweeps = shape.main_stream, shape.sweeps
    plain = shape.map.body.structured and not any(sweep.sweeps for sweep in sweeps)
    if not sweeps or not plain or main is None or main.strides.get(lanes) != 1 or shape.map.bindings:
        return 0
    if sum(sweep.trips for sweep in sweeps) <= SHORT_SWEEP and shape.sizes[lanes] >= lane_count(shape.map, device):
        return 0
    if any(axis.range.symbols.intersection(shape.axes) for sweep in sweeps for axis in sweep.map.params):
        return 0
    state = sum(tensor.dtype.itemsize for tensor in shape.map.tensors.values())
    return max(device.cpu_l1_bytes // 2 // max(state, 1) // LINE_BYTES * LINE_BYTES, LINE_BYTES)


def _threads(shape: Shape, device: Device, lanes: str | None, columns: int) -> Threads:
    costs = Costs(shape, device)
    work = (costs.across(lanes) if lanes else costs.inside()) + traffic(shape)
    if device.cpu_threads < 2 or work < _WORTH_THREADS or _scatters_widely(shape):
        return "none"
    if not shape.sweeps or (lanes and not columns):
        return "outer" if shape.axes else "none"
    length = math.prod(shape.sizes[name] for name in run_along(shape, lanes)) if lanes else 1
    shares = shape.trips // length * math.ceil(length / (columns or 1))
    worth_inside = work / max(shares, 1) / len(shape.sweeps) > 4 * _WORTH_THREADS or shares == 1
    return "inner" if worth_inside and not is_balanced(shares, device) else "outer"


def _scatters_widely(shape: Shape) -> bool:
    """Whether threads would need atomics for light work, which cost more than a few threads gain."""
    node = shape.map
    scattered = {stream.tensor for stream in shape.streams if stream.updated and None in stream.strides.values()}
    updates = (step for step in assignments(node) if step.target.name in scattered & node.uses.updates)
    sizes = [node.tensor(step.target.name).size for step in updates if collides(step, node)]
    return any(not copies_pay(size, node) or estimate([size], node) > shape.work // 4 for size in sizes)


def apply_plan(graph: Graph, node: Map, plan: CpuPlan) -> None:
    """Carry a plan out with the public transformations. If one refuses, the graph is as it was."""
    with together(graph):
        for step in _BETWEEN_SWEEPS[plan.sweeps]:
            attempt(step, graph, node)
        _apply(graph, node, plan)


def _apply(graph: Graph, node: Map, plan: CpuPlan) -> None:
    shape = shape_of(node)
    if plan.lanes and plan.block > 1 and (sharing := _sharing_axis(shape, plan.lanes)):
        _in_blocks(graph, shape, plan, plan.lanes, sharing)
        return
    if plan.lanes and plan.columns:
        _by_columns(graph, shape, plan, plan.lanes)
        return
    layout = Layout(graph, node, shape.sizes)
    threads = plan.threads == "outer"
    order = shape.memory_order()
    if plan.lanes is None:
        layout.order(order)
        band = layout.interleave(plan.streams) if _can_go_in_step(shape) else None
        layout.share(threads, heavy=bool(shape.sweeps))
        registers = max(2 * plan.registers // plan.streams, 1) if band else plan.registers
        for sweep in shape.sweeps:
            inner = choose(sweep.map, graph.device)
            inner = replace(inner, threads=inner.threads if plan.threads == "inner" else "none")
            inner = replace(inner, streams=1) if band else inner
            _apply(
                graph, sweep.map, inner if sweep.sweeps else replace(inner, registers=min(inner.registers, registers))
            )
        if band:
            _sweep_in_step(graph, band)
        return
    run, lanes = run_along(shape, plan.lanes), lane_count(node, graph.device)
    flat = not shape.sweeps and reads_flat(shape, shape, plan.lanes, lanes)
    layout.order([*(name for name in order if name not in run), *run])
    layout.merge(run)
    if sweeps_a_segment(node):
        size = layout.sizes[layout.names[-1]]
        tile = layout.tile(lanes * min(plan.registers, math.ceil(max(size, 1) / lanes)), threads)
        SetSchedule(Schedule.SEQUENTIAL).apply(graph, lanes_inside_segment(graph, tile.node))
        return
    if flat:
        layout.vectorize_flat(lanes, threads, plan.streams)
    elif partner := _transposed_partner(shape, run):
        layout.vectorize_in_tiles(*partner, lanes, threads)
    elif row := _reduced_row(shape, run):
        layout.vectorize_in_rows(row, lanes, plan.registers, plan.rows, threads, plan.streams)
    else:
        faster = order[order.index(plan.lanes) + 1 :] if shape.main_stream and shape.main_stream.depends_on(run) else ()
        nearer = [
            name for name in faster if name not in run and shape.main_stream and shape.main_stream.depends_on([name])
        ]
        layout.vectorize(
            lanes,
            plan.registers,
            threads,
            heavy=bool(shape.sweeps),
            align=_large_output(shape, run),
            nearer=nearer,
            streams=plan.streams,
        )
    for part in list(shape.walk())[1:]:
        SetSchedule(Schedule.UNROLLED if is_short(part) else Schedule.SEQUENTIAL).apply(graph, part.map)


def _sweep_in_step(graph: Graph, band: Map) -> None:
    """Move a map over a few rows into each of its sweeps, down to their lanes."""
    for piece in _pieces(graph, band):
        while (inner := only_inner_map(piece)) and inner.schedule in (Schedule.CPU_THREAD, Schedule.SEQUENTIAL):
            if not attempt(InterchangeMaps(), graph, NestedMaps(piece, inner)):
                break
        is_innermost = all(inner.schedule == Schedule.VECTOR for inner in piece.inner_maps())
        SetSchedule(Schedule.UNROLLED if is_innermost else Schedule.SEQUENTIAL).apply(graph, piece)


def _pieces(graph: Graph, node: Map) -> Sequence[Map]:
    """Give each inner map, and each run of other statements, a copy of the map around it."""
    statements = node.body.statements()
    cuts = tuple(at for at in range(1, len(statements)) if any(isinstance(s, Map) for s in statements[at - 1 : at + 1]))
    return FissionMap(cuts).apply(graph, node) if cuts else [node]


def _transposed_partner(shape: Shape, run: tuple[str, ...]) -> tuple[str, int] | None:
    """If the lanes cut across an access, the parameter along which it is contiguous, and its elements' size."""
    for stream in shape.own_streams if not shape.sweeps else ():
        if abs(stream.strides.get(run[-1]) or 0) > 1 and not stream.updated:
            for name in shape.axes:
                if name not in run and stream.strides.get(name) in (1, -1) and shape.sizes[name] > 1:
                    return name, stream.itemsize
    return None


def _large_output(shape: Shape, run: tuple[str, ...]) -> str | None:
    """A tensor of our own that long rows of vectors fill. Its stores are fastest when each fills a line."""
    graph, length = shape.map.graph, math.prod(shape.sizes[name] for name in run)
    for stream in shape.own_streams:
        fills = stream.written and not stream.updated and stream.strides.get(run[-1]) == 1
        if graph and fills and stream.tensor not in graph.arguments and length * stream.itemsize >= _LONG_ROW_BYTES:
            return stream.tensor if shape.map.owner_of(stream.tensor) is graph else None
    return None


def _reduced_row(shape: Shape, run: tuple[str, ...]) -> str | None:
    """A parameter along which the lanes keep updating the same places."""
    totals = [stream for stream in shape.own_streams if stream.updated and stream.depends_on(run)]
    rows = [name for name in shape.memory_order() if name not in run and not any(t.depends_on([name]) for t in totals)]
    return rows[-1] if totals and rows and not shape.sweeps else None


def _in_blocks(graph: Graph, shape: Shape, plan: CpuPlan, name: str, sharing: str) -> None:
    """Take a few rows of a few vectors through the sweep, with all their totals in registers."""
    node, run, layout = shape.map, run_along(shape, name), Layout(graph, shape.map, shape.sizes)
    layout.order([*(axis for axis in shape.memory_order() if axis not in (*run, sharing)), sharing, *run])
    layout.merge(run)
    shared_bytes = sum(stream.bytes for stream in shape.sweeps[0].streams if not stream.depends_on([sharing]))
    width, by_columns = plan.registers * lane_count(node, graph.device), shared_bytes > graph.device.cpu_l2_bytes // 2
    block = layout.block(plan.block, width, plan.threads == "outer", by_columns=by_columns)
    names = [axis.name for axis in block.params]
    for piece in _pieces(graph, block):
        if sweep := only_inner_map(piece):
            order = shape.sweeps[0].memory_order()
            Layout(graph, CollapseMaps().apply(graph, NestedMaps(piece, sweep)), {}).order([*order, *names])
            SetSchedule(Schedule.SEQUENTIAL).apply(graph, piece)
        rows = SeparateMap(len(piece.params) - 2).apply(graph, piece).inner if sweep else piece
        SetSchedule(Schedule.VECTOR).apply(graph, SeparateMap().apply(graph, rows).inner)
        SetSchedule(Schedule.UNROLLED).apply(graph, rows)


def _by_columns(graph: Graph, shape: Shape, plan: CpuPlan, name: str) -> None:
    """Take a tile of the lanes' axis through one statement after another, with that axis innermost in each."""
    node, lanes, run = shape.map, lane_count(shape.map, graph.device), run_along(shape, name)
    sweeps = {sweep.map: sweep for sweep in shape.sweeps}
    flat = {sweep.map: reads_flat(shape, sweep, name, lanes) for sweep in shape.sweeps}
    layout = Layout(graph, node, shape.sizes)
    layout.order([*(axis for axis in shape.memory_order() if axis not in run), *run])
    layout.merge(run)
    tile = layout.tile(plan.columns, plan.threads == "outer")
    column, threads = tile.node.params[0].name, plan.threads == "inner"
    for piece in _pieces(graph, tile.node):
        sweep = only_inner_map(piece)
        if sweep is None:
            Layout(graph, piece, tile.sizes).vectorize(lanes, 1, threads=False)
            continue
        order, reduces = sweeps[sweep].memory_order(), bool(sweep.uses.updates)
        rows = Layout(
            graph, CollapseMaps().apply(graph, NestedMaps(piece, sweep)), {**tile.sizes, **sweeps[sweep].sizes}
        )
        rows.order([*order, column])
        if flat[sweep]:
            rows.vectorize_flat(lanes, threads, plan.streams if reduces else 1)
        elif reduces and order:
            rows.vectorize_in_rows(order[-1], lanes, plan.registers, plan.rows, threads, plan.streams)
        else:
            rows.vectorize(lanes, min(plan.registers, 2), threads)
