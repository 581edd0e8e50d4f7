"""The automatic pipeline: for each target, the stages that take a graph as it was written to one that is planned."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sdflow.analysis import problems
from sdflow.errors import SdflowError
from sdflow.ir import Device, Graph, Reduce
from sdflow.ir.garbage import collector_paused
from sdflow.ir.graph import require_graph
from sdflow.transformations.auto import stages
from sdflow.transformations.auto.plans import cpu, gpu
from sdflow.transformations.auto.stages import Job, Stage
from sdflow.transformations.core.stages import in_stage
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.distribution import Distribute

_log = logging.getLogger(__name__)

_FUSION = (
    stages.fuse,
    stages.sweep_masks,
    stages.fuse,
    stages.find_maps,
    stages.fuse,
    stages.lift_products,
    stages.fuse,
    stages.collapse_nests,
)
_HOST = (
    stages.distribute,
    stages.simplify,
    stages.halve_transforms,
    stages.expand_for_fusion,
    *_FUSION,
    stages.tidy,
    stages.tile_products,
    stages.reuse_temporaries,
    stages.tile_time_loops,
    stages.unwrap_rows,
    stages.schedule_tiles,
    stages.plan,
    stages.fuse_multiply_adds,
)
_GPU = (
    stages.distribute,
    stages.simplify,
    stages.halve_transforms,
    stages.scan_in_blocks,
    stages.batch_products,
    stages.recompute_products,
    stages.expand_for_fusion,
    stages.balance,
    *_FUSION,
    stages.reshape_loops,
    stages.tidy,
    stages.tile_time_loops,
    stages.save_launches,
    stages.place_work,
    stages.use_tensor_cores,
    stages.reuse_temporaries,
    stages.schedule_tiles,
    stages.plan,
    stages.fuse_multiply_adds,
)

PIPELINES: Mapping[str, Sequence[Stage]] = {
    "cpu": (stages.return_to_host, *_HOST),
    "interpreter": _HOST,
    "cuda": _GPU,
    "emulator": _GPU,
}

_HOST_DEFAULTS = (stages.distribute, stages.expand_for_code, stages.fuse_multiply_adds)
_GPU_DEFAULTS = (stages.distribute, stages.expand_for_code, stages.offload, stages.fuse_multiply_adds)

_ACROSS_RANKS = (stages.simplify, stages.expand_reductions, stages.fuse, stages.share_values, stages.save_messages)
"""What comes before a graph is divided among MPI ranks. Each share then goes through its target's pipeline."""


@collector_paused()
def run_stages(table: Iterable[Stage], job: Job) -> dict[str, float]:
    """Returns the seconds that each stage took. One that comes again is skipped if no step was taken since it ran."""
    seconds: dict[str, float] = defaultdict(float)
    steps_after: dict[str, int] = {}
    for stage in table:
        start, steps = time.perf_counter(), len(job.graph.history)
        if steps_after.get(stage.name) == steps:
            continue
        with in_stage(stage.name):
            stage.run(job)
        elapsed, steps_after[stage.name] = time.perf_counter() - start, len(job.graph.history)
        seconds[stage.name] += elapsed
        _log.debug(
            "%s: %s took %d steps in %.3f s", job.graph.name, stage.name, len(job.graph.history) - steps, elapsed
        )
    return seconds


def optimize(
    graph: Graph, target: str = "cpu", device: Device | None = None, plans: Mapping[int, Any] | None = None
) -> Graph:
    """Simplify, fuse and plan a graph in place, recording each step in its history, and return it.

    `plans` overrides the planner's choice for top-level maps, by their ordinals.
    """
    require_graph(graph, "optimize")
    job = job_for(graph, target, device, plans)
    run_stages(PIPELINES[target], job)
    return graph


def prepare(graph: Graph, target: str = "cpu", device: Device | None = None) -> Graph:
    """The stages of `optimize` before the planning, in place: the graph as a planner gets it."""
    job = job_for(graph, target, device)
    table = PIPELINES[target]
    run_stages(table[: table.index(stages.plan)], job)
    return graph


def plan_space(graph: Graph, target: str = "cpu", device: Device | None = None) -> Mapping[int, Sequence[Any]]:
    """The plans worth timing for each ordinal of `optimize`, its own choice first. The graph is left as it is."""
    prepared = prepare(graph.copy(), target, device)
    if PIPELINES[target] is _GPU:
        return gpu.plan_space(prepared, prepared.device)
    return cpu.plan_space(prepared, prepared.device)


def fill_defaults(graph: Graph, target: str = "cpu") -> Graph:
    """Do the least that lets the target emit a graph, in place, and return it."""
    job = job_for(graph, target)
    run_stages(_GPU_DEFAULTS if job.on_gpu else _HOST_DEFAULTS, job)
    return graph


@collector_paused()
def distributed(graph: Graph, step: Distribute) -> Graph:
    """A copy with the step applied, after those rewrites that look across the ranks and that no one rank could make."""
    if len(graph.all(Reduce)) > 1 and not graph.distribution and not problems(graph):
        fused = graph.copy()
        run_stages(_ACROSS_RANKS, Job(fused, distribution=step))
        saves_messages = any(record.stage == stages.save_messages.name for record in fused.history)
        if saves_messages and attempt(step, fused, fused):
            return fused
    step.apply(copy := graph.copy())
    return copy


def job_for(graph: Graph, target: str, device: Device | None = None, plans: Mapping[int, Any] | None = None) -> Job:
    """A `device` becomes the graph's."""
    if target not in PIPELINES:
        raise SdflowError(f"There is no target {target!r}.", remedy=f"Use one of {', '.join(PIPELINES)}.")
    if device is not None and device != graph.device:
        graph.device = device
    return Job(graph, PIPELINES[target] is _GPU, plans)
