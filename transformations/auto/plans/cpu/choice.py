"""Choosing a CPU plan for a map, from its shape and the processor."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from sdflow.analysis import collides, facts_inside
from sdflow.analysis.cost.cpu import (
    LINE_BYTES,
    SHORT_SWEEP,
    MapTimes,
    is_short,
    lane_count,
    operations,
    run_along,
)
from sdflow.analysis.cost.shape import Shape, shape_of
from sdflow.analysis.cost.sizes import estimate
from sdflow.analysis.segments import is_segment
from sdflow.analysis.widths import MOST_COLUMNS, copies_pay
from sdflow.ir import Branch, Device, Loop, Map, Raise, assignments_in
from sdflow.symbolic import less
from sdflow.transformations.auto.plans.cpu.nests import is_balanced
from sdflow.transformations.auto.plans.sparse import sweeps_a_segment
from sdflow.transformations.control.raise_loop import same_trips

_TEAM_STARTS = 5
"""Threads pay for work that takes this many times as long as starting them."""

_THREADS_STARTED_AT_ONCE = 16
"""A larger team takes longer to start and to gather."""

_WORTH_THREADS_INSIDE = 4
"""Threads that start again for each sweep need this many times as much work."""

_MUCH_WORK = 50_000
"""So many innermost iterations are worth a nest with more code."""

_HEAVY_BODY = 24
"""A body of more instructions hides the time of its loads and updates by itself, and needs the registers."""

_TOTALS, _VECTORS = 4, 2
"""The vectors in one trip of a light reduction, which cover the latency of an update; and of any other light loop."""

_ROWS, _ROWS_WITH_POSITIONS = 8, 16
"""The default of `CpuPlan.rows`, and that for an argmax, whose totals in memory are twice as large."""

_STREAMS = 4
"""A core that reads so many distant places in turns gets half as much bandwidth again as from one."""

_BLOCK, _WIDE_VECTOR_BYTES = 4, 64
"""The rows of a block of totals in registers. A processor with such wide vectors has twice as many registers."""

_BEYOND_THE_CACHE = 4
"""Data this many times as large as the second cache comes from memory, or from a cache that is hardly faster."""

_SHORT_ROW_BYTES = 512
"""Longer rows that are also stored are not taken in turns."""

_LEAST_TILE_BYTES = 2048
"""The prefetcher needs contiguous runs of about this length."""

_BAND_BYTES, _WORTH_FOLDING_BYTES = 32 << 10, 128
"""How much neighbouring short runs add up to, if each is at least so long."""

_REGISTERS_FOR_A_ROW = 8
"""How many vectors of a dense index stay in registers through a sparse row."""

_ROWS_PER_KEPT = 24
"""With so many rows for each thread, the rows that threads keep take less than a tenth of the input's memory."""

_UPDATES_PER_BIN = 4
"""A thread's own copy of a table pays if there are this many updates for each element."""

_WORD_BYTES = 4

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
    sweeps     what to do about sweeps over the same row: keep a costly value from one for the next, or merge those
               of a variance or a softmax at the price of more arithmetic
    streams    how many distant parts of the map take turns, since a core reads fastest from several places
    block      how many neighbouring values of a parameter without lanes go through the sweeps together: they share
               the vectors that are loaded, as in a matrix product, or they lie side by side in memory
    """

    threads: Threads = "none"
    lanes: str | None = None
    registers: int = 1
    columns: int = 0
    rows: int = _ROWS
    sweeps: Sweeps = "recompute"
    streams: int = 1
    block: int = 1


def choose(node: Map, device: Device) -> CpuPlan:
    shape = shape_of(node)
    if sweeps_a_segment(node):
        fastest = shape.memory_order()[-1]
        return CpuPlan(_threads(shape, device, fastest, 0), fastest, _REGISTERS_FOR_A_ROW)
    if is_segment(node) and node.bindings and not shape.sweeps:
        return CpuPlan(_threads(shape, device, None, 0))  # Lanes would gather one by one, and end in a slow tail.
    times = MapTimes(shape, device)
    lanes = min([*times.lane_axes(), None], key=times.computing)
    return _plan_with(shape, device, lanes)


def candidates(node: Map, device: Device) -> list[CpuPlan]:
    """Plans for the tuner to time, the planner's own first."""
    shape, best = shape_of(node), choose(node, device)
    plans = [
        best,
        *(replace(best, threads=threads) for threads in get_args(Threads)[: 2 + bool(shape.sweeps)]),
    ]
    plans += [replace(best, registers=registers) for registers in (1, 2, 4, 8)]
    plans += [_plan_with(shape, device, lanes) for lanes in (*MapTimes(shape, device).lane_axes()[:2], None)]
    plans += [replace(best, sweeps="recompute"), *(replace(best, streams=streams) for streams in (1, 2, 4))]
    if best.block > 1:
        plans += [replace(best, block=block) for block in (2, 3, 4, 6, 8)]
    if best.columns:
        plans += [replace(best, rows=rows) for rows in (2, 4, 16)]
        plans += [replace(best, columns=columns) for columns in (0, best.columns // 4)]
    return list(dict.fromkeys(plans))


def product_plan(threads: Threads, lanes: str, vectors: int, device: Device) -> CpuPlan:
    """For a matrix product with so many vectors along `lanes`: a block of its sums takes half of the registers."""
    registers = min(vectors, 2 * _VECTORS if device.vector_bytes == _WIDE_VECTOR_BYTES else _VECTORS)
    return CpuPlan(threads, lanes, registers, block=_BLOCK if registers > 1 else 2 * _BLOCK)


def _plan_with(shape: Shape, device: Device, lanes: str | None) -> CpuPlan:
    # Each block makes the whole sweep again, so the lines that it reads have to stay in the cache.
    if lanes and sharing_axis(shape, lanes) and 2 * LINE_BYTES * shape.sweeps[0].trips <= device.cpu_l2_bytes:
        vectors = math.ceil(shape.sizes[lanes] / lane_count(shape.map, device))
        return product_plan(_threads(shape, device, lanes, 0), lanes, vectors, device)
    if lanes and _has_column_loops(shape, lanes):
        return _plan_for_loops(shape, device, lanes)
    columns = _columns(shape, device, lanes) if lanes else 0
    heavy = all(operations(part.map) > _HEAVY_BODY for part in shape.walk() if not part.sweeps)
    reduces = any(part.map.uses.updates for part in shape.walk())
    whole_body = lanes is not None and bool(shape.sweeps) and not columns
    registers = 1 if whole_body else (_TOTALS if reduces else _VECTORS) // (2 if heavy else 1)
    threads, sweeps = _threads(shape, device, lanes, columns), _between_sweeps(shape, device, lanes, columns)
    plan = CpuPlan(
        threads, lanes, registers, columns, _ROWS_WITH_POSITIONS if _finds_positions(shape) else _ROWS, sweeps
    )
    if lanes is None and threads != "inner" and (block := _neighbours(shape, device)) > 1:
        return replace(plan, block=block, sweeps="recompute" if sweeps == "keep" else sweeps)
    return replace(plan, streams=_streams(shape, device, plan))


def _plan_for_loops(shape: Shape, device: Device, lanes: str) -> CpuPlan:
    """The trips of a loop cannot be shared out, so there must be a tile for each thread."""
    threads, width = _threads(shape, device, lanes, 0), 2 * _VECTORS * lane_count(shape.map, device)
    fair = math.ceil(shape.trips / (1 if threads == "none" else device.cpu_threads) / width) * width
    return CpuPlan(threads, lanes, _VECTORS, min(_columns_in_cache(shape, device), max(fair, width)))


def _has_column_loops(shape: Shape, lanes: str) -> bool:
    """Whether the map is made of long, plain loops that go down the columns that its lanes lie across."""
    node, main, loops = shape.map, shape.main_access, shape.map.all(Loop)
    if not loops or shape.sweeps or node.bindings or node.all(Raise) or main is None or main.strides.get(lanes) != 1:
        return False
    if any(not loop.axis or loop not in node.body.statements() or same_trips(loop, node) for loop in loops):
        return False
    length = math.prod(shape.sizes[name] for name in run_along(shape, lanes))
    return main.bytes > SHORT_SWEEP * shape.trips * main.itemsize and length * main.itemsize > LINE_BYTES


def _neighbours(shape: Shape, device: Device) -> int:
    """Where each iteration sweeps short runs that lie far apart, how many neighbours make those runs long."""
    name, main = shape.memory_order()[-1] if shape.axes else "", shape.main_access
    if main is None or not lies_inside_sweeps(shape, name) or not can_go_in_step(shape):
        return 1
    run_bytes = abs(main.strides.get(name) or 1) * main.itemsize
    if run_bytes >= _LEAST_TILE_BYTES or main.bytes <= device.cpu_l2_bytes or not shape.trips:
        return 1
    most = min(_BAND_BYTES // run_bytes if run_bytes >= _WORTH_FOLDING_BYTES else 2 * _BLOCK, shape.sizes[name])
    blocks = [most, *(1 << bits for bits in reversed(range(1, most.bit_length())))]
    others = shape.trips // max(shape.sizes[name], 1)
    return next((size for size in blocks if is_balanced(others * math.ceil(shape.sizes[name] / size), device)), 1)


def lies_inside_sweeps(shape: Shape, name: str, measure: Callable[[list[int]], int] = max) -> bool:
    """Whether a parameter takes shorter steps through the main access than the sweeps' longest or shortest."""
    strides = shape.main_access.strides if shape.main_access else {}
    steps = [abs(step) for sweep in shape.sweeps for axis in sweep.axes if (step := strides.get(axis))]
    return 0 < abs(strides.get(name) or 0) < measure(steps or [0])


def _streams(shape: Shape, device: Device, plan: CpuPlan) -> int:
    """Light work on data beyond the core's own caches waits for memory. Stores gain nothing by taking turns."""
    main, threads = shape.main_access, 1 if plan.threads == "none" else device.cpu_threads
    shares_loads = not plan.lanes and shape.work > _MUCH_WORK and any(_is_shared(shape, a) for a in shape.axes)
    if main is None or (main.bytes < _BEYOND_THE_CACHE * device.cpu_l2_bytes * threads and not shares_loads):
        return 1
    if any(operations(part.map) > _HEAVY_BODY or part.map.bindings for part in shape.walk()):
        return 1
    streams = max(_STREAMS // max(len({s.tensor for s in shape.heavy_accesses if not s.written}), 1), 1)
    stores, row_bytes = any(access.written for access in shape.heavy_accesses), main.bytes // max(shape.trips, 1)
    if plan.lanes and (plan.columns or not shape.sweeps):
        return 1 if _finds_positions(shape) or (stores and not plan.columns) else streams
    if plan.lanes:
        return 1 if stores or lies_inside_sweeps(shape, plan.lanes) else streams
    if plan.threads == "inner":  # A few rows that are swept together need to start the threads only once.
        are_few = len(shape.axes) == len(shape.sweeps) == 1 and shape.trips <= 2 * _STREAMS
        return shape.trips if are_few and can_go_in_step(shape) else 1
    longest = _SHORT_ROW_BYTES if stores else device.cpu_l2_bytes // 2 // streams if len(shape.sweeps) > 1 else math.inf
    fits = row_bytes <= longest and is_balanced(shape.trips // streams, device)
    return streams if fits and can_go_in_step(shape) else 1


def sharing_axis(shape: Shape, lanes: str) -> str | None:
    """A parameter whose values all load the same vectors in the map's one light reduction."""
    if len(shape.sweeps) != 1 or not can_go_in_step(shape):
        return None
    (sweep,), run = shape.sweeps, run_along(shape, lanes)
    is_light = sweep.map.uses.updates and not sweep.map.uses.writes and operations(sweep.map) <= _HEAVY_BODY
    if not is_light or is_short(sweep) or any(access.strides.get(lanes, 0) not in (0, 1) for access in sweep.accesses):
        return None
    others = [name for name in shape.memory_order()[::-1] if name not in run and shape.sizes[name] >= _BLOCK]
    return next((name for name in others if _is_shared(shape, name, lanes)), None)


def _is_shared(shape: Shape, name: str, lanes: str | None = None) -> bool:
    """Whether a sweep loads the same vectors for all values of a parameter."""
    loads = [s for sweep in shape.sweeps for s in sweep.accesses if s.depends_on(sweep.axes) and not s.written]
    return any(not load.depends_on([name]) and (lanes is None or load.depends_on([lanes])) for load in loads)


def _finds_positions(shape: Shape) -> bool:
    """An argmax is fastest if it meets its values in order."""
    return any(
        step.target.wcr and step.target.wcr.builtin in ("argmax", "argmin") for step in assignments_in(shape.map)
    )


def can_go_in_step(shape: Shape) -> bool:
    """Whether the map's iterations all make the same plain sweeps, so that several can make them together."""
    node = shape.map
    if not shape.sweeps or not node.body.structured or node.bindings or node.body.uses.assigned:
        return False
    if any(isinstance(element, Loop | Branch | Raise) for element in node.walk()):
        return False
    ranges = [axis.range for sweep in shape.sweeps for axis in sweep.map.params]
    is_plain = not any(sweep.sweeps for sweep in shape.sweeps)
    return is_plain and not any(values.symbols.intersection(node.indices) for values in ranges)


def _between_sweeps(shape: Shape, device: Device, lanes: str | None, columns: int) -> Sweeps:
    """Keep values while a row fits in the cache, and merge sweeps once it has left. Doubles gain nothing by merging."""
    main, facts = shape.main_access, facts_inside(shape.map)
    if len(shape.sweeps) < 2 or main is None:
        return "recompute"
    row_bytes = main.bytes // max(shape.trips, 1) * (min(shape.sizes[lanes], columns) if lanes else 1)
    if lanes and not columns and all(0 < (sweep.map.trips.constant or 0) <= MOST_COLUMNS for sweep in shape.sweeps):
        return "keep"
    if lanes is None and row_bytes <= device.cpu_l2_bytes and shape.trips >= _ROWS_PER_KEPT * device.cpu_threads:
        return "keep"
    if row_bytes <= _BEYOND_THE_CACHE * device.cpu_l2_bytes or main.itemsize > _WORD_BYTES:
        return "recompute"
    axes = [axis for sweep in shape.sweeps for axis in sweep.map.params]
    return "merge" if all(facts.proves(less(0, axis.length)) for axis in axes) else "recompute"


def _columns(shape: Shape, device: Device, lanes: str) -> int:
    """Long sweeps across the lanes have to go row by row, or else each vector would stride through memory."""
    main, sweeps = shape.main_access, shape.sweeps
    plain = shape.map.body.structured and not any(sweep.sweeps for sweep in sweeps)
    if not sweeps or not plain or main is None or shape.map.bindings:
        return 0
    if main.strides.get(lanes) != 1 and not (lies_inside_sweeps(shape, lanes) and lanes == shape.memory_order()[-1]):
        return 0
    if sum(sweep.trips for sweep in sweeps) <= SHORT_SWEEP and shape.sizes[lanes] >= lane_count(shape.map, device):
        return 0
    if any(axis.range.symbols.intersection(shape.axes) for sweep in sweeps for axis in sweep.map.params):
        return 0
    columns = _columns_in_cache(shape, device)
    fair = math.ceil(shape.trips / device.cpu_threads / LINE_BYTES) * LINE_BYTES
    if fair * main.itemsize >= _LEAST_TILE_BYTES and shape.work > _MUCH_WORK * lane_count(shape.map, device):
        columns = min(columns, fair)
    return columns


def _columns_in_cache(shape: Shape, device: Device) -> int:
    state = sum(tensor.dtype.itemsize * (tensor.size.constant or 1) for tensor in shape.map.tensors.values())
    return max(device.cpu_l1_bytes // 2 // max(state, _WORD_BYTES) // LINE_BYTES * LINE_BYTES, LINE_BYTES)


def _threads(shape: Shape, device: Device, lanes: str | None, columns: int) -> Threads:
    times = MapTimes(shape, device)
    work = times.computing(lanes) + times.loading()
    worth = _TEAM_STARTS * device.team_seconds * max(device.cpu_threads / _THREADS_STARTED_AT_ONCE, 1)
    if device.cpu_threads < 2 or work < worth or _scatters_widely(shape):
        return "none"
    if not shape.sweeps or (lanes and not columns):
        return "outer" if shape.axes else "none"
    length = math.prod(shape.sizes[name] for name in run_along(shape, lanes)) if lanes else 1
    shares = shape.trips // length * math.ceil(length / (columns or 1))
    worth_inside = work / max(shares, 1) / len(shape.sweeps) > _WORTH_THREADS_INSIDE * worth or shares == 1
    return "inner" if worth_inside and not is_balanced(shares, device) else "outer"


def _scatters_widely(shape: Shape) -> bool:
    """Whether threads would need atomics for light work, which cost more than a few threads gain."""
    node = shape.map
    scattered = {access.tensor for access in shape.accesses if access.updated and None in access.strides.values()}
    updates = (step for step in assignments_in(node) if step.target.name in scattered & node.uses.updates)
    sizes = [node.tensor(step.target.name).size for step in updates if collides(step, node)]
    return any(not copies_pay(size, node) or estimate([size], node) > shape.work // _UPDATES_PER_BIN for size in sizes)
