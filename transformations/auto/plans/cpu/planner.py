"""Apply a plan to each map: which loops get the threads and the lanes, and in what order they walk memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sdflow.analysis.cost.cpu import (
    is_short,
    lane_count,
    operations,
    reads_flat,
    run_along,
)
from sdflow.analysis.cost.shape import Shape, shape_of
from sdflow.errors import Refused
from sdflow.ir import Branch, Device, Graph, Loop, Map, Schedule, maps_below
from sdflow.transformations.algebra import OnePassMoments, OnlineSoftmax
from sdflow.transformations.auto.plans.cpu.choice import (
    CpuPlan,
    can_go_in_step,
    candidates,
    choose,
    lies_inside_sweeps,
    sharing_axis,
)
from sdflow.transformations.auto.plans.cpu.nests import MOST_REGISTERS, LoopNest
from sdflow.transformations.auto.plans.pieces import pieces
from sdflow.transformations.auto.plans.sparse import lanes_inside_segment, sweeps_a_segment
from sdflow.transformations.control import BranchToSelect, RaiseLoop
from sdflow.transformations.control.raise_loop import only_inner_loop
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import together
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.data import KeepValues
from sdflow.transformations.maps import CollapseMaps, InterchangeMaps, SeparateMap, SetSchedule
from sdflow.transformations.maps.nesting import NestedMaps, only_inner_map
from sdflow.transformations.reductions.block_positions import BlockArgReduction, search_in

_COSTLIEST_SELECTION = 400
"""Both arms of a branch are computed, so that it can run in lanes, if the body has no more instructions."""
_LONG_SEARCH, _LONG_NARROW_SEARCH = 1 << 16, 1 << 11
_SHORTEST_BLOCK, _LONGEST_BLOCK, _BLOCKS_A_SEARCH = 512, 8192, 16
"""Of an argmax. Each block ends with a tree over the lanes, and one block is read twice."""
_LONG_ROW_BYTES, _LONG_RUN_BYTES = 4096, 64 << 10
"""A row of a page or more is a stream of its own to the prefetcher; a shorter run of rows is not worth cutting."""

_BETWEEN_SWEEPS: dict[str, tuple[Transformation[Map], ...]] = {
    "recompute": (),
    "keep": (KeepValues(),),
    "merge": (OnePassMoments(), OnlineSoftmax()),
}


def plan_cpu(graph: Graph, device: Device, plans: Mapping[int, Any] | None = None) -> None:
    """Plan each top-level map that has no schedule yet. `plans` overrides the choices, by the maps' ordinals."""
    for ordinal, node in enumerate(maps_below(graph)):
        if _is_unplanned(node):
            _straighten(graph, node)
            _block_searches(graph, node)
            apply_plan(graph, node, (plans or {}).get(ordinal) or choose(node, device))


def plan_space(graph: Graph, device: Device) -> dict[int, list[CpuPlan]]:
    """What `plan_cpu` could be given for each top-level map of the same graph."""
    graph, space = graph.copy(), {}
    for ordinal, node in enumerate(maps_below(graph)):
        if _is_unplanned(node):
            _straighten(graph, node)
            _block_searches(graph, node)
            space[ordinal] = candidates(node, device)
    return space


def _straighten(graph: Graph, node: Map) -> None:
    """Turn the branches of innermost maps into selections, where that leaves nothing in the way of lanes."""
    for inner in node.all(Map):
        branches = [branch for branch in inner.all(Branch) if not branch.is_check]
        if branches and not inner.inner_maps() and not inner.all(Loop) and operations(inner) <= _COSTLIEST_SELECTION:
            with suppress(Refused), graph.journal.transaction("BranchToSelect"):
                for branch in reversed(branches):
                    BranchToSelect().apply(graph, branch)


def _block_searches(graph: Graph, node: Map) -> None:
    """Along a long row, a maximum takes a third of an argmax's instructions, and in narrow types far fewer vectors."""
    for sweep in shape_of(node).sweeps:
        update, main = search_in(sweep.map), sweep.main_access
        if update is None or main is None or main.strides.get(sweep.axes[-1]) != 1:
            continue
        value = update.value.field(0).dtype
        if sweep.trips >= (_LONG_NARROW_SEARCH if value.kind in "biu" and value.itemsize < 4 else _LONG_SEARCH):
            size = min(max(sweep.trips // _BLOCKS_A_SEARCH, _SHORTEST_BLOCK), _LONGEST_BLOCK)
            attempt(BlockArgReduction(1 << size.bit_length() - 1), graph, sweep.map)


def _is_unplanned(node: Map) -> bool:
    return all(inner.schedule is None for inner in node.all(Map))


def apply_plan(graph: Graph, node: Map, plan: CpuPlan) -> None:
    """Carry a plan out with the public transformations. If one refuses, the graph is as it was."""
    with together(graph):
        for step in _BETWEEN_SWEEPS[plan.sweeps]:
            attempt(step, graph, node)
        _apply(graph, node, plan)


def _apply(graph: Graph, node: Map, plan: CpuPlan) -> None:
    shape = shape_of(node)
    if plan.lanes is None:
        _by_rows(graph, shape, plan)
    elif plan.block > 1 and (sharing := sharing_axis(shape, plan.lanes)):
        _in_blocks(graph, shape, plan, plan.lanes, sharing)
    elif plan.columns:
        _by_columns(graph, shape, plan, plan.lanes)
    else:
        _by_vectors(graph, shape, plan, plan.lanes)


def _by_rows(graph: Graph, shape: Shape, plan: CpuPlan) -> None:
    """Leave the lanes to the sweeps. A band of the map's iterations may go through those together."""
    nest, order = LoopNest(graph, shape.map, shape.sizes), shape.memory_order()
    nest.order(order)
    band, rows = None, plan.block if plan.block > 1 else plan.streams
    if rows > 1 and order and can_go_in_step(shape):
        band = nest.neighbours(rows) if plan.block > 1 else nest.interleave(rows)
    nest.share(plan.threads == "outer", heavy=bool(shape.sweeps))
    is_unrolled = band is not None and rows <= MOST_REGISTERS
    registers = max(2 * plan.registers // rows, 1) if is_unrolled else plan.registers
    for sweep in shape.sweeps:
        node = _within_a_run(graph, sweep, order[-1]) if band and not is_unrolled else sweep.map
        inner = choose(node, graph.device)
        threads, streams = inner.threads if plan.threads == "inner" else "none", 1 if band else inner.streams
        fewer = inner.registers if sweep.sweeps else min(inner.registers, registers)
        _apply(graph, node, replace(inner, threads=threads, streams=streams, registers=fewer))
    for piece in pieces(graph, band, (Map, Loop)) if band else ():
        _sink(graph, piece, to_lanes=is_unrolled)


def _within_a_run(graph: Graph, sweep: Shape, name: str) -> Map:
    """Separate the parameters of a sweep that take shorter steps than `name`, and return their map."""
    strides, order = sweep.main_access.strides if sweep.main_access else {}, sweep.memory_order()
    LoopNest(graph, sweep.map, sweep.sizes).order(order)
    far = sum(abs(strides.get(axis) or 0) > abs(strides.get(name) or 0) for axis in order)
    nest: NestedMaps = SeparateMap(far).apply(graph, sweep.map)
    SetSchedule(Schedule.SEQUENTIAL).apply(graph, nest.outer)
    return nest.inner


def _sink(graph: Graph, band: Map, *, to_lanes: bool) -> None:
    """Move a map over some rows into its sweep: down to the lanes, where it is unrolled, or by one level."""
    while (inner := only_inner_map(band)) and inner.schedule in (Schedule.CPU_THREAD, Schedule.SEQUENTIAL):
        if not attempt(InterchangeMaps(), graph, NestedMaps(band, inner)) or not to_lanes:
            break
    is_unrolled = to_lanes and all(inner.schedule == Schedule.VECTOR for inner in band.inner_maps())
    SetSchedule(Schedule.UNROLLED if is_unrolled else Schedule.SEQUENTIAL).apply(graph, band)


def _by_vectors(graph: Graph, shape: Shape, plan: CpuPlan, name: str) -> None:
    """Take each vector through the whole body by itself."""
    node, order, threads = shape.map, shape.memory_order(), plan.threads == "outer"
    nest = LoopNest(graph, node, shape.sizes)
    run, lanes = run_along(shape, name), lane_count(node, graph.device)
    flat = not shape.sweeps and reads_flat(shape, shape, name, lanes)
    partner = _transposed_partner(shape, run)
    nest.order([*(axis for axis in order if axis not in run), *run])
    nest.merge(run)
    if sweeps_a_segment(node):
        size = nest.sizes[nest.names[-1]]
        tile = nest.tile(lanes * min(plan.registers, math.ceil(max(size, 1) / lanes)), threads)
        SetSchedule(Schedule.SEQUENTIAL).apply(graph, lanes_inside_segment(graph, tile.node))
        return
    if flat:
        nest.vectorize_flat(lanes, threads, plan.streams)
    elif partner and not shape.sweeps:
        nest.vectorize_in_tiles(*partner, lanes, threads)
    elif partner:
        nest.vectorize_beside(*partner, lanes, threads)
    elif row := _reduced_row(shape, run):
        nest.vectorize_in_rows(row, lanes, plan.registers, plan.rows, threads, plan.streams)
    else:
        main, heavy, align = shape.main_access, bool(shape.sweeps), _large_output(shape, run)
        faster = [axis for axis in order[order.index(name) + 1 :] if axis not in run]
        nearer = [axis for axis in faster if main and main.depends_on(run) and main.depends_on([axis])]
        nest.vectorize(lanes, plan.registers, threads, plan.streams, heavy=heavy, align=align, nearer=nearer)
    for part in list(shape.walk())[1:]:
        SetSchedule(Schedule.UNROLLED if is_short(part) else Schedule.SEQUENTIAL).apply(graph, part.map)


def _transposed_partner(shape: Shape, run: tuple[str, ...]) -> tuple[str, int] | None:
    """If the lanes cut across an access, the parameter along which it is contiguous, and its elements' size."""
    for access in shape.own_accesses:
        if abs(access.strides.get(run[-1]) or 0) > 1 and not access.updated:
            for name in shape.axes:
                if name not in run and access.strides.get(name) in (1, -1) and shape.sizes[name] > 1:
                    return name, access.itemsize
    return None


def _large_output(shape: Shape, run: tuple[str, ...]) -> str | None:
    """A tensor of our own that long rows of vectors fill. Its stores are fastest when each fills a line."""
    graph, length = shape.map.graph, math.prod(shape.sizes[name] for name in run)
    for access in shape.own_accesses:
        fills = access.written and not access.updated and access.strides.get(run[-1]) == 1
        if graph and fills and access.tensor not in graph.arguments and length * access.itemsize >= _LONG_ROW_BYTES:
            return access.tensor if shape.map.owner_of(access.tensor) is graph else None
    return None


def _reduced_row(shape: Shape, run: tuple[str, ...]) -> str | None:
    """A parameter along which the lanes keep updating the same places."""
    totals = [access for access in shape.own_accesses if access.updated and access.depends_on(run)]
    rows = [name for name in shape.memory_order() if name not in run and not any(t.depends_on([name]) for t in totals)]
    return rows[-1] if totals and rows and not shape.sweeps else None


def _in_blocks(graph: Graph, shape: Shape, plan: CpuPlan, name: str, sharing: str) -> None:
    """Take a few rows of a few vectors through the sweep, with all their totals in registers."""
    node, run, nest = shape.map, run_along(shape, name), LoopNest(graph, shape.map, shape.sizes)
    nest.order([*(axis for axis in shape.memory_order() if axis not in (*run, sharing)), sharing, *run])
    nest.merge(run)
    shared_bytes = sum(access.bytes for access in shape.sweeps[0].accesses if not access.depends_on([sharing]))
    width, by_columns = plan.registers * lane_count(node, graph.device), shared_bytes > graph.device.cpu_l2_bytes // 2
    block = nest.block(plan.block, width, plan.threads == "outer", by_columns=by_columns)
    names = [axis.name for axis in block.params]
    for piece in pieces(graph, block, (Map, Loop)):
        if sweep := only_inner_map(piece):
            order = shape.sweeps[0].memory_order()
            LoopNest(graph, CollapseMaps().apply(graph, NestedMaps(piece, sweep)), {}).order([*order, *names])
            SetSchedule(Schedule.SEQUENTIAL).apply(graph, piece)
        rows = SeparateMap(len(piece.params) - 2).apply(graph, piece).inner if sweep else piece
        SetSchedule(Schedule.VECTOR).apply(graph, SeparateMap().apply(graph, rows).inner)
        SetSchedule(Schedule.UNROLLED).apply(graph, rows)


def _by_columns(graph: Graph, shape: Shape, plan: CpuPlan, name: str) -> None:
    """Take a tile of the lanes' axis through one statement after another, with that axis innermost in each."""
    node, lanes, run = shape.map, lane_count(shape.map, graph.device), run_along(shape, name)
    sweeps, threads = {sweep.map: sweep for sweep in shape.sweeps}, plan.threads == "inner"
    flat = {sweep.map: reads_flat(shape, sweep, name, lanes) for sweep in shape.sweeps}
    order, nest = [axis for axis in shape.memory_order() if axis not in run], LoopNest(graph, node, shape.sizes)
    nest.order([*order, *run])
    nest.merge(run)
    is_tall = bool(order) and not any(flat.values()) and lies_inside_sweeps(shape, order[-1], min)
    tile = nest.tile(plan.columns, plan.threads == "outer", tall=is_tall)
    for piece in pieces(graph, tile.node, (Map, Loop)):
        sweep = only_inner_map(piece)
        if sweep is None:
            is_raised = only_inner_loop(piece) and attempt(RaiseLoop(), graph, piece)
            LoopNest(graph, piece, tile.sizes).vectorize(lanes, plan.registers if is_raised else 1, threads=False)
            continue
        names, order = [axis.name for axis in piece.params], list(sweeps[sweep].memory_order())
        CollapseMaps().apply(graph, NestedMaps(piece, sweep))
        rows, reduces = LoopNest(graph, piece, {**tile.sizes, **sweeps[sweep].sizes}), bool(piece.uses.updates)
        rows.order([*order, *names])
        if flat[sweep]:
            rows.vectorize_flat(lanes, threads, plan.streams if reduces else 1)
        elif reduces and order:
            streams = plan.streams if _gains_by_streams(sweeps[sweep], graph.device) else 1
            rows.vectorize_in_rows(order[-1], lanes, plan.registers, plan.rows, threads, streams, nearer=names[:-1])
        else:
            rows.vectorize(lanes, min(plan.registers, 2), threads)


def _gains_by_streams(sweep: Shape, device: Device) -> bool:
    """Rows that lie a page apart are streams already. A short run of rows that fit in the registers is not cut."""
    main, row = sweep.main_access, sweep.memory_order()[-1]
    pitch = abs(main.strides.get(row) or 0) * main.itemsize if main else 0
    is_short_run = pitch <= MOST_REGISTERS * device.vector_bytes and pitch * sweep.sizes[row] < _LONG_RUN_BYTES
    return pitch < _LONG_ROW_BYTES and not is_short_run
