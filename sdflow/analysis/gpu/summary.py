"""The facts about kernels that plans and explanations need."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.analysis.gpu.layout import Layout, layout
from sdflow.analysis.gpu.stages import BlockStage, Stage
from sdflow.analysis.schedules import schedule_of
from sdflow.ir import WARP_SIZE, Assign, Element, Map, maps_below
from sdflow.symbolic import Expr


@dataclass(frozen=True)
class Geometry:
    """A launch: `blocks` of `threads` threads, in clusters of `cluster` blocks."""

    blocks: Expr
    threads: int
    cluster: int
    shared_bytes: Expr


def kernels(scope: Element) -> list[Map]:
    """The outermost GPU maps in a graph, or in a part of one."""
    return [found for node in maps_below(scope) for found in ([node] if schedule_of(node).on_gpu else kernels(node))]


def geometry(kernel: Map) -> Geometry:
    plan = layout(kernel)
    return Geometry(plan.teams.blocks, plan.teams.threads, plan.teams.cluster, plan.shared_bytes)


def resolution(update: Assign) -> tuple[str, ...]:
    """What an update in a kernel passes through, innermost first; nothing if it is a plain update.

    The steps are register, shuffles, shared, runs, cluster, last_block and atomic.
    """
    assert update.node is not None
    around = [outer for outer in update.node.ancestors() if isinstance(outer, Map) and schedule_of(outer).on_gpu]
    plan = layout(around[-1])
    part = next(part for part in plan.kernel.walk() if part.element is update.node)
    stages = plan.reductions.around(part, update.target.name)
    steps = ["atomic"] if part in plan.reductions.atomic and not any(s.finish == "runs" for s in stages) else []
    return tuple(dict.fromkeys(steps + [step for stage in stages for step in _steps(plan, stage)]))


def _steps(plan: Layout, stage: Stage) -> Iterator[str]:
    if isinstance(stage, BlockStage):
        yield from ("shared",) * (not stage.in_registers) + (stage.finish,)
    elif stage.finish in ("replicas", "team"):
        yield from ("register", "shuffles")
        yield from ("shared",) * (plan.teams.size(plan.teams.team_of(stage.root)) > WARP_SIZE)
    else:
        yield from {"own": ("register",), "table": ("register", "shared"), "runs": ("runs",)}[stage.finish]
    if stage.atomic:
        yield "atomic"
