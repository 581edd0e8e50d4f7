"""Choose a plan for each kernel, and apply it."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from sdflow.analysis import schedule_of
from sdflow.analysis.cost.shape import Shape, shape_of
from sdflow.errors import Refused
from sdflow.ir import Aligned, Device, Graph, Map, Schedule, Storage, maps_below, title
from sdflow.transformations.algebra import OnePassMoments, OnlineSoftmax
from sdflow.transformations.auto.plans.gpu.columns import ColumnPlan
from sdflow.transformations.auto.plans.gpu.elements import ElementPlan
from sdflow.transformations.auto.plans.gpu.kernels import split_at_sweeps
from sdflow.transformations.auto.plans.gpu.limits import require_shared_memory
from sdflow.transformations.auto.plans.gpu.row_choice import choose_rows
from sdflow.transformations.auto.plans.gpu.rows import RowPlan
from sdflow.transformations.auto.plans.gpu.runs import run_of
from sdflow.transformations.auto.plans.gpu.sizing import (
    LINE_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
)
from sdflow.transformations.auto.plans.gpu.sparse import ChunkPlan, PositionPlan, SegmentPlan
from sdflow.transformations.auto.plans.gpu.sweeps import is_straight, team_sweeps
from sdflow.transformations.auto.plans.gpu.transposes import TransposePlan
from sdflow.transformations.core.checks import together
from sdflow.transformations.data import Assume

GpuPlan: TypeAlias = ElementPlan | TransposePlan | RowPlan | ColumnPlan | SegmentPlan | ChunkPlan | PositionPlan

_log = logging.getLogger(__name__)


def plan_gpu(graph: Graph, device: Device, plans: Mapping[int, GpuPlan] | None = None) -> None:
    """Schedule every kernel that has no plan yet. `plans` overrides the choice for kernels, by their ordinals."""
    kernels = _kernels(graph, device)
    for ordinal, node in enumerate(kernels):
        if plans and ordinal in plans:
            apply_plan(graph, node, plans[ordinal])
        else:
            _plan(graph, node, device)
    # A plan with partial results adds kernels that reset and combine them.
    for node in _unplanned(graph):
        if node not in kernels:
            _plan(graph, node, device)


def _plan(graph: Graph, node: Map, device: Device) -> None:
    """If every plan is refused, the kernel keeps one thread for each iteration, which is always legal."""
    chosen = choose(shape_of(node), device)
    for plan in dict.fromkeys([chosen, chosen.plainer() if isinstance(chosen, RowPlan) else chosen]):
        try:
            return apply_plan(graph, node, plan)
        except Refused as refused:
            _log.info("%s does not suit %s: %s", plan, title(node), refused)


def plan_space(graph: Graph, device: Device) -> dict[int, list[GpuPlan]]:
    """The plans worth timing for each kernel, the planner's own choice first."""
    with graph.journal.trial():
        shapes = enumerate(map(shape_of, _kernels(graph, device)))
        return {ordinal: list(dict.fromkeys(_candidates(shape, device))) for ordinal, shape in shapes}


def choose(shape: Shape, device: Device) -> GpuPlan:
    for kind in (ChunkPlan, PositionPlan, SegmentPlan):
        if sparse := kind.choose(shape, device):
            return sparse
    if not team_sweeps(shape):
        return TransposePlan.choose(shape, device) or ElementPlan.choose(shape, device)
    return ColumnPlan.choose(shape, device) if _suits_columns(shape) else choose_rows(shape, device)


def apply_plan(graph: Graph, node: Map, plan: GpuPlan) -> None:
    with together(graph):
        plan.apply(graph, node)
        require_shared_memory(node, graph.device)


def _candidates(shape: Shape, device: Device) -> Iterator[GpuPlan]:
    chosen = choose(shape, device)
    yield chosen
    yield from chosen.neighbours(shape, device)
    if isinstance(chosen, ColumnPlan):
        yield choose_rows(shape, device)
    elif isinstance(chosen, RowPlan) and _can_be_columns(shape):
        yield ColumnPlan.choose(shape, device)


def _kernels(graph: Graph, device: Device) -> list[Map]:
    """The unplanned kernels, after those that cannot fill the device as they stand are cut into several."""
    _assume_aligned(graph)
    for node in _unplanned(graph):
        if len(node.inner_maps()) > 1:
            _save_passes(graph, node, device)
    return _unplanned(graph)


def _save_passes(graph: Graph, node: Map, device: Device) -> None:
    """A row that does not stay on the chip is read again by each sweep, so algebra that merges two sweeps pays."""
    shape = shape_of(node)
    plan = choose(shape, device)
    transposes = any(not sweep.map.uses.updates and _scatters(sweep) for sweep in shape.sweeps)
    if isinstance(plan, RowPlan) and plan.keep and not transposes:
        return
    for step in (OnePassMoments(), OnlineSoftmax()):
        while not step.check(graph, node):
            step.apply(graph, node)
    if isinstance(plan, RowPlan | ColumnPlan) and (plan.blocks > 1 or transposes):
        split_at_sweeps(graph, node)


def _scatters(sweep: Shape) -> bool:
    """Whether a long sweep reads along its axis and writes across it, which takes a kernel with tiles."""
    axis = sweep.memory_order()[-1] if sweep.trips >= SECTOR_BYTES else ""
    steps = {(s.written, abs(s.strides.get(axis) or 0) * s.itemsize >= SECTOR_BYTES) for s in sweep.heavy_accesses}
    return steps == {(False, False), (True, True)}


def _unplanned(graph: Graph) -> list[Map]:
    kernels = [node for node in maps_below(graph) if schedule_of(node) == Schedule.GPU_THREAD]
    return [node for node in kernels if not any(inner.schedule for inner in node.body.all(Map))]


def _assume_aligned(graph: Graph) -> None:
    """Every allocator aligns arrays for vectors. Where a call knows better it has said so, or else it copies."""
    stated = {assumption.tensor for assumption in graph.assumptions if isinstance(assumption, Aligned)}
    for name in graph.arguments:
        tensor = graph.tensors.get(name)
        if tensor and tensor.shape and tensor.storage == Storage.GPU_GLOBAL and name not in stated:
            Assume(Aligned(name, VECTOR_BYTES)).apply(graph, graph)


def _can_be_columns(shape: Shape) -> bool:
    return is_straight(shape) and bool(shape.sizes) and all(sweep.sizes and not sweep.sweeps for sweep in shape.sweeps)


def _suits_columns(shape: Shape) -> bool:
    """Whether less memory is wasted with neighbouring lanes on outputs than on one output's inputs."""
    kept = [axis for axis, size in shape.sizes.items() if size > 1]
    reduced = [axis for sweep in shape.sweeps for axis, size in sweep.sizes.items() if size > 1]
    if not kept or not _can_be_columns(shape):
        return False
    across, along = (min((_cost(shape, axis) for axis in axes), default=(math.inf, 0)) for axes in (kept, reduced))
    sweep = max(shape.sweeps, key=lambda sweep: sweep.work)
    run = run_of(sweep)
    runs_are_short = run.length < sweep.trips and run.length * run.itemsize < LINE_BYTES
    return across < along or (runs_are_short and across[1] <= run.length * along[1])


def _cost(shape: Shape, axis: str) -> tuple[float, int]:
    main = shape.main_access
    stride = main.strides.get(axis) if main else 0
    return shape.line_cost(axis, SECTOR_BYTES), abs(stride or 0)
