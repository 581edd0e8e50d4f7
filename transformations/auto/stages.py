"""The stages of the optimiser. Each has a name, under which the history groups its steps, and says why it is there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sdflow.ir import Graph, Map, Reduce, Schedule
from sdflow.ir.library import Nonzero
from sdflow.transformations.algebra import FuseSumsOfProducts, OnePassMoments, TransformToReal
from sdflow.transformations.auto import axes, fusion, gpu_loops, loops, products, tidying
from sdflow.transformations.auto.expanding import expand, has_routine, routine_is_faster
from sdflow.transformations.auto.plans import cpu, gpu, stencil
from sdflow.transformations.cleanup import (
    FoldUpdates,
    MoveTemporary,
    PropagateScalars,
    RemoveCommonSubexpressions,
    RemoveDeadCode,
    RemoveRedundantCopy,
    ReuseTemporaries,
    UnbindSymbols,
)
from sdflow.transformations.control import CountLoop, RaiseControlFlow
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.distribution import Distribute
from sdflow.transformations.offload import ReturnToHost
from sdflow.transformations.reductions import NarrowPositions


@dataclass
class Job:
    """A graph on its way through the stages.

    plans         override the planner's choices for top-level maps, by their ordinals
    distribution  how the graph is going to be divided among MPI ranks
    tiles         the maps over stencil tiles, which one stage makes and a later one schedules
    """

    graph: Graph
    on_gpu: bool = False
    plans: Mapping[int, Any] | None = None
    distribution: Distribute | None = None
    tiles: list[Map] = field(default_factory=list)


@dataclass(frozen=True)
class Stage:
    name: str
    why: str
    run: Callable[[Job], None]


STAGES: dict[str, Stage] = {}
"""Every stage, by the name that a history records."""


def _stage(name: str, why: str) -> Callable[[Callable[[Job], None]], Stage]:
    return lambda run: STAGES.setdefault(name, Stage(name, why, run))


@_stage("Return to the host", "A graph that was scheduled for a GPU has to run on the CPU.")
def return_to_host(job: Job) -> None:
    ReturnToHost().apply_everywhere(job.graph)


@_stage("Distribute", "Each MPI rank runs its own share of the maps that are scheduled over ranks.")
def distribute(job: Job) -> None:
    if any(node.schedule == Schedule.MPI_RANK for node in job.graph.all(Map)):
        Distribute().apply(job.graph)


@_stage("Simplify", "Needless scopes, copies, repeats and dead code would hide what can be fused.")
def simplify(job: Job) -> None:
    RaiseControlFlow().apply_everywhere(job.graph)
    CountLoop().apply_everywhere(job.graph)
    tidying.open_scopes(job.graph)
    for step in (PropagateScalars(), RemoveDeadCode(), RemoveCommonSubexpressions(), RemoveRedundantCopy()):
        step.apply_everywhere(job.graph)


@_stage("Batch products", "One tall product before a loop is faster than a small one in each trip.")
def batch_products(job: Job) -> None:
    products.batch_products(job.graph)


@_stage("Recompute products", "A large product that is read by rows and by columns need not be stored for either.")
def recompute_products(job: Job) -> None:
    products.recompute_products(job.graph)


@_stage("Halve transforms", "The real part of a Fourier transform alone takes half the work.")
def halve_transforms(job: Job) -> None:
    TransformToReal().apply_everywhere(job.graph)


@_stage("Scan in blocks", "A running total along a long line would keep only one GPU thread busy.")
def scan_in_blocks(job: Job) -> None:
    gpu.expand_scans(job.graph)


@_stage("Expand", "Library nodes become maps, which can be fused, unless a routine such as BLAS is faster.")
def expand_for_fusion(job: Job) -> None:
    expand(job.graph, lambda call: isinstance(call.node, Nonzero) or routine_is_faster(call, job.on_gpu))
    tidying.open_scopes(job.graph)


@_stage("Expand what has no routine", "Code is generated only for maps and for calls of routines.")
def expand_for_code(job: Job) -> None:
    expand(job.graph, lambda call: has_routine(call, job.on_gpu))


@_stage("Balance", "Sparse rows of very different lengths would leave most GPU threads waiting.")
def balance(job: Job) -> None:
    gpu.balance(job.graph, job.graph.device)


@_stage("Fuse", "One pass over memory takes less time than several, and the arrays between them go away.")
def fuse(job: Job) -> None:
    fusion.fuse(job.graph)


@_stage("Sweep masks", "Testing a mask while going through an array is cheaper than listing its positions first.")
def sweep_masks(job: Job) -> None:
    if fusion.sweep_masks(job.graph) + UnbindSymbols().apply_everywhere(job.graph):
        tidying.open_scopes(job.graph)


@_stage("Find maps", "Loops with independent trips can run in parallel, and maps with like axes can be fused.")
def find_maps(job: Job) -> None:
    if expand(job.graph, lambda call: routine_is_faster(call, job.on_gpu)) + axes.undo_reshapes(job.graph):
        tidying.open_scopes(job.graph)
    loops.find_maps(job.graph, job.on_gpu)
    if expand(job.graph, lambda call: routine_is_faster(call, job.on_gpu)):  # those that are now inside a map
        tidying.open_scopes(job.graph)
    axes.unroll_short_axes(job.graph)


@_stage("Lift products", "A large matrix product is fastest in BLAS, however it was written.")
def lift_products(job: Job) -> None:
    if products.lift_products(job.graph):
        FoldUpdates().apply_everywhere(job.graph)
        tidying.forward_scalars(job.graph)


@_stage("Collapse nests", "A planner has most freedom with all the parallel axes in one map.")
def collapse_nests(job: Job) -> None:
    loops.collapse_nests(job.graph)


@_stage("Reshape loops", "A GPU needs many independent cells, with neighbouring threads on neighbouring elements.")
def reshape_loops(job: Job) -> None:
    gpu_loops.reshape_loops(job.graph)


@_stage("Tidy", "Fusion leaves values that are computed twice or in every iteration.")
def tidy(job: Job) -> None:
    tidying.share_values(job.graph)
    tidying.hoist_invariants(job.graph)
    FoldUpdates().apply_everywhere(job.graph)
    tidying.promote_elements(job.graph)
    NarrowPositions().apply_everywhere(job.graph)


@_stage("Tile time loops", "A tile of a stencil that stays on the chip for several trips saves passes over memory.")
def tile_time_loops(job: Job) -> None:
    job.tiles = stencil.tile_stencils(job.graph, job.graph.device, job.on_gpu)


@_stage("Save launches", "Starting a kernel takes longer than running a small one.")
def save_launches(job: Job) -> None:
    fusion.fuse_small_siblings(job.graph)


@_stage("Offload", "The maps and their arrays move to the GPU.")
def offload(job: Job) -> None:
    gpu_loops.offload(job.graph)


@_stage("Place work", "Maps move to the GPU, and each loop runs where it is done soonest: there or on the host.")
def place_work(job: Job) -> None:
    (gpu_loops.offload if job.tiles else gpu_loops.offload_whole_loops)(job.graph)
    gpu_loops.leave_unread_arguments(job.graph)


@_stage("Use tensor cores", "A product that fuses with the work around it never stores its result.")
def use_tensor_cores(job: Job) -> None:
    gpu.fuse_products(job.graph)


@_stage("Tile products", "A tile of a product that is used at once stays in the cache, and the whole is never stored.")
def tile_products(job: Job) -> None:
    cpu.fuse_products(job.graph)


@_stage("Reuse temporaries", "An array that is no longer needed can hold a later one.")
def reuse_temporaries(job: Job) -> None:
    MoveTemporary().apply_everywhere(job.graph)
    ReuseTemporaries().apply_everywhere(job.graph)


@_stage("Unwrap rows", "Without its periodic edges, the inside of a row can be loaded as vectors.")
def unwrap_rows(job: Job) -> None:
    axes.unwrap_rows(job.graph)


@_stage("Schedule tiles", "Each tile goes to one CPU thread, or to one block of the GPU.")
def schedule_tiles(job: Job) -> None:
    for tiles in job.tiles:
        stencil.schedule_tiles(job.graph, tiles, job.on_gpu)


@_stage("Plan", "Each map is divided among threads and vector lanes so that memory is read in order.")
def plan(job: Job) -> None:
    (gpu.plan_gpu if job.on_gpu else cpu.plan_cpu)(job.graph, job.graph.device, job.plans)


@_stage("Fuse multiply-adds", "Where NumPy leaves the rounding of a sum of products open, one instruction does both.")
def fuse_multiply_adds(job: Job) -> None:
    FuseSumsOfProducts().apply_everywhere(job.graph)


@_stage("Expand reductions", "Only as maps can reductions share a pass, and with it one message between the ranks.")
def expand_reductions(job: Job) -> None:
    expand(job.graph, lambda call: not isinstance(call.node, Reduce))
    tidying.open_scopes(job.graph)


@_stage("Share values", "A value that is computed twice hides that two reductions read the same data.")
def share_values(job: Job) -> None:
    tidying.share_values(job.graph)


@_stage("Save messages", "A mask that is swept, or a mean that is found with its variance, saves an exchange.")
def save_messages(job: Job) -> None:
    fusion.sweep_masks(job.graph)
    for site in list(OnePassMoments().sites(job.graph)):
        if job.distribution and job.distribution.cuts_inner_map(job.graph, site):
            attempt(OnePassMoments(), job.graph, site)
