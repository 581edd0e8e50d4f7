"""The automatic pipeline: from a graph as it was written to one that is planned for a target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sdflow.analysis import problems
from sdflow.errors import Refused, SdflowError
from sdflow.ir import Device, Graph, Loop, Map, Reduce, Schedule, maps_below
from sdflow.ir.garbage import collector_paused
from sdflow.ir.graph import require_graph
from sdflow.ir.library import Nonzero
from sdflow.transformations.algebra import FuseSumsOfProducts, OnePassMoments
from sdflow.transformations.auto.axes import undo_reshapes, unroll_short_axes, unwrap_rows
from sdflow.transformations.auto.expanding import expand, has_routine, routine_is_faster
from sdflow.transformations.auto.fusion import fuse, fuse_small_siblings, sweep_masks
from sdflow.transformations.auto.gpu_loops import reshape_loops
from sdflow.transformations.auto.loops import accumulate_in_registers, collapse_nests, parallelize
from sdflow.transformations.auto.plans import cpu, gpu
from sdflow.transformations.auto.plans.stencil import schedule_tiles, tile_stencils
from sdflow.transformations.auto.products import lift_products
from sdflow.transformations.cleanup import (
    FoldUpdates,
    OpenScope,
    PropagateScalars,
    RemoveCommonSubexpressions,
    RemoveDeadCode,
    RemoveRedundantCopy,
    ReuseTemporaries,
    UnbindSymbols,
)
from sdflow.transformations.control import CountLoop, HoistInvariant, RaiseControlFlow
from sdflow.transformations.core.checks import together
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.data import PromoteElements
from sdflow.transformations.distribution import Distribute
from sdflow.transformations.maps import SetSchedule
from sdflow.transformations.offload import GpuOffload, ReturnToHost
from sdflow.transformations.reductions import NarrowPositions

_ON_GPU = {"cpu": False, "interpreter": False, "cuda": True, "emulator": True}

_WORTH_HOISTING = 4
"""The cost of a division. The C++ compiler moves cheaper expressions, where that helps."""


@collector_paused()
def optimize(
    graph: Graph, target: str = "cpu", device: Device | None = None, plans: Mapping[int, Any] | None = None
) -> Graph:
    """Simplify, fuse and plan a graph in place, recording each step in its history, and return it.

    `plans` overrides the planner's choice for top-level maps, by their ordinals.
    """
    require_graph(graph, "optimize")
    prepare(graph, target, device)
    (gpu.plan_gpu if _on_gpu(target) else cpu.plan_cpu)(graph, graph.device, plans)
    FuseSumsOfProducts().apply_everywhere(graph)
    return graph


def plan_space(graph: Graph, target: str = "cpu", device: Device | None = None) -> Mapping[int, Sequence[Any]]:
    """The plans worth timing for each ordinal of `optimize`, its own choice first. The graph is left as it is."""
    prepared = prepare(graph.copy(), target, device)
    if _on_gpu(target):
        return gpu.plan_space(prepared, prepared.device)
    return cpu.plan_space(prepared, prepared.device)


@collector_paused()
def prepare(graph: Graph, target: str = "cpu", device: Device | None = None) -> Graph:
    """All of `optimize` but the planning: the graph as a planner gets it."""
    on_gpu = _on_gpu(target)
    if device is not None and device != graph.device:
        graph.device = device
    if target == "cpu":
        ReturnToHost().apply_everywhere(graph)
    _distribute(graph)
    simplify(graph)
    if on_gpu:
        gpu.expand_scans(graph)
    expand(graph, lambda call: isinstance(call.node, Nonzero) or routine_is_faster(call, on_gpu))
    _open_scopes(graph)
    if on_gpu:
        gpu.balance(graph, graph.device)
    fuse(graph)
    steps = len(graph.history)
    if sweep_masks(graph) + UnbindSymbols().apply_everywhere(graph):
        _open_scopes(graph)
        fuse(graph)
    expand(graph, lambda call: routine_is_faster(call, on_gpu))
    undo_reshapes(graph)
    _find_maps(graph, on_gpu, steps)
    unroll_short_axes(graph)
    if len(graph.history) > steps:
        fuse(graph)
    if lift_products(graph):
        FoldUpdates().apply_everywhere(graph)
        _forward_scalars(graph)
        fuse(graph)
    collapse_nests(graph)
    if on_gpu:
        reshape_loops(graph)
    _tidy(graph)
    tiled = tile_stencils(graph, graph.device, on_gpu)
    if on_gpu:
        fuse_small_siblings(graph)
        _offload_loops(graph, tiled)
    else:
        unwrap_rows(graph)
    for tiles in tiled:
        schedule_tiles(graph, tiles, on_gpu)
    return graph


@collector_paused()
def distributed(graph: Graph, step: Distribute) -> Graph:
    """A copy with the step applied, after those rewrites that look across the ranks and that no one rank could make."""
    if len(graph.all(Reduce)) > 1 and not graph.distribution and not problems(graph):
        fused = simplify(graph.copy())
        expand(fused, lambda call: not isinstance(call.node, Reduce))
        _open_scopes(fused)
        fuse(fused)
        while RemoveCommonSubexpressions().apply_everywhere(fused):
            _forward_scalars(fused)
        steps = len(fused.history)
        sweep_masks(fused)
        for site in list(OnePassMoments().sites(fused)):
            if step.cuts_inner_map(fused, site):
                attempt(OnePassMoments(), fused, site)
        if len(fused.history) > steps and attempt(step, fused, fused):
            return fused
    step.apply(copy := graph.copy())
    return copy


def simplify(graph: Graph) -> Graph:
    """Raise control flow, and remove needless scopes, copies, repeats and dead code."""
    RaiseControlFlow().apply_everywhere(graph)
    CountLoop().apply_everywhere(graph)
    _open_scopes(graph)
    for step in (PropagateScalars(), RemoveDeadCode(), RemoveCommonSubexpressions(), RemoveRedundantCopy()):
        step.apply_everywhere(graph)
    return graph


def fill_defaults(graph: Graph, target: str = "cpu") -> Graph:
    """Do the least that lets the target emit a graph, in place, and return it."""
    on_gpu = _on_gpu(target)
    _distribute(graph)
    expand(graph, has_routine)
    if on_gpu:
        _offload(graph)
    FuseSumsOfProducts().apply_everywhere(graph)
    return graph


def _on_gpu(target: str) -> bool:
    if target not in _ON_GPU:
        raise SdflowError(f"There is no target {target!r}.", remedy=f"Use one of {', '.join(_ON_GPU)}.")
    return _ON_GPU[target]


def _distribute(graph: Graph) -> None:
    if any(node.schedule == Schedule.MPI_RANK for node in graph.all(Map)):
        Distribute().apply(graph)


def _find_maps(graph: Graph, on_gpu: bool, tidy_until: int) -> None:
    """Totals in registers can show that each trip of an outer loop fills a whole array, and so open a second round."""
    for _ in range(2):
        parallelize(graph, on_gpu)
        if len(graph.history) > tidy_until:
            _open_scopes(graph)
        tidy_until = len(graph.history)
        accumulate_in_registers(graph)
        if len(graph.history) == tidy_until or not graph.all(Loop) or not FoldUpdates().apply_everywhere(graph):
            return


def _open_scopes(graph: Graph) -> None:
    for site in list(OpenScope().sites(graph)):
        if site.attached and not (isinstance(site, Map) and _is_whole_reduction(site)):
            attempt(OpenScope(), graph, site)


def _is_whole_reduction(node: Map) -> bool:
    """Outside other maps, the scope around a sweep and its accumulators makes them one kernel."""
    return node.enclosing(Map) is None and bool(node.tensors) and all(not t.shape for t in node.tensors.values())


def _tidy(graph: Graph) -> None:
    # Sharing one value can show that two others, or two totals, are the same.
    while RemoveCommonSubexpressions().apply_everywhere(graph):
        _forward_scalars(graph)
    hoist = HoistInvariant(_WORTH_HOISTING)
    nests = [nest for nest in hoist.sites(graph) if isinstance(nest, Loop) or nest.enclosing(Map)]
    if sum(attempt(hoist, graph, nest) for nest in nests):
        _forward_scalars(graph)
    FoldUpdates().apply_everywhere(graph)
    for loop in graph.all(Loop):
        if loop.enclosing(Map):
            attempt(PromoteElements(), graph, loop)
    ReuseTemporaries().apply_everywhere(graph)
    NarrowPositions().apply_everywhere(graph)


def _forward_scalars(graph: Graph) -> None:
    PropagateScalars().apply_everywhere(graph)
    RemoveDeadCode().apply_everywhere(graph)


def _offload(graph: Graph) -> None:
    if not any(node.has_gpu_schedule for node in graph.all(Map)):
        GpuOffload().apply(graph, graph)


def _offload_loops(graph: Graph, tiled: Sequence[Map]) -> None:
    """Offload, and plan the loops that run as a whole: in one block, or on the host in vectors."""
    unplanned = [node for node in maps_below(graph) if not any(inner.schedule for inner in node.all(Map))]
    if tiled or len(unplanned) < len(maps_below(graph)) or not attempt(GpuOffload(whole_loops=True), graph, graph):
        _offload(graph)
        return
    for node in maps_below(graph):
        if node.schedule == Schedule.GPU_BLOCK:
            gpu.plan_one_block(graph, node)
        elif node.schedule == Schedule.SEQUENTIAL:
            with suppress(Refused), together(graph):
                for inner in node.all(Map):
                    SetSchedule(None).apply(graph, inner)
                cpu.apply_plan(graph, node, replace(cpu.choose(node, graph.device), threads="none"))
