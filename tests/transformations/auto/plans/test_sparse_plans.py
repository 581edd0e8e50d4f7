"""The default plans of the sparse kernels."""

import numpy as np
import pytest

from sdflow.analysis import schedule_of
from sdflow.ir import Device, Map, Schedule, maps_below
from sdflow.transformations import Specialize, optimize
from sdflow.transformations.auto.pipeline import plan_space
from sdflow.transformations.auto.plans.gpu.sparse import ChunkPlan, SegmentPlan
from tests.frontend.index.packing import STRUCTURES, Problem
from tests.support import GPU_TARGETS

KERNELS = {
    "SpMV": ("y(i) = A(i,j) * x(j)", "A:ds", {"i": 9, "j": 2300}),
    "transposed SpMV": ("y(j) = A(i,j) * x(i)", "A:ds", {"i": 9, "j": 70}),
    "SpMV of many rows": ("y(i) = 2 * A(i,j) * x(j) + b(i)", "A:ds", {"i": 2500, "j": 3}),
    "SpMV of a list": ("y(i) = A(i,j) * x(j)", "A:uq", {"i": 9, "j": 70}),
    "SpMM": ("C(i,k) = A(i,j) * B(j,k)", "A:ds", {"i": 9, "j": 70, "k": 72}),
    "SDDMM": ("A(i,j) = B(i,j) * C(i,k) * D(j,k)", "A:ds B:ds", {"i": 9, "j": 21, "k": 20}),
    "TTV": ("A(i,j) = B(i,j,k) * c(k)", "A:ss B:sss", {"i": 7, "j": 6, "k": 40}),
    "TTM": ("A(i,j,l) = B(i,j,k) * C(k,l)", "A:ssd B:sss", {"i": 7, "j": 6, "k": 9, "l": 6}),
    "MTTKRP": ("A(i,j) = B(i,k,l) * C(k,j) * D(l,j)", "B:sss", {"i": 7, "j": 35, "k": 6, "l": 9}),
}
ALIKE, SKEWED = {1: 64, 2: 64}, {1: 1 << 20, 2: 1 << 20}


def problem_for(kernel, longest):
    """Planned as if it were large, for the exact sizes of its dense indices."""
    text, formats, sizes = KERNELS[kernel]
    problem = Problem(text, formats, sizes, np.float32, stored={0: 1 << 16, 1: 200, 2: 4000}, longest=longest)
    Specialize({f"{index}_size": size for index, size in sizes.items()}).apply(problem.graph)
    return problem


@pytest.mark.parametrize("kernel", KERNELS)
def test_on_the_cpu(kernel):
    problem = problem_for(kernel, {})
    optimize(problem.graph, "cpu")
    problem.check("cpu")


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("longest", [ALIKE, SKEWED], ids=["alike", "skewed"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_on_the_gpu(kernel, longest, target):
    problem = problem_for(kernel, longest)
    optimize(problem.graph, target)
    assert schedule_of(maps_below(problem.graph)[-1]) == Schedule.GPU_BLOCK, "the plan was refused"
    problem.check(target, STRUCTURES[:4])


@pytest.mark.parametrize(("longest", "kind"), [(ALIKE, SegmentPlan), (SKEWED, ChunkPlan), ({}, ChunkPlan)])
def test_positions_are_shared_out_unless_rows_are_known_to_be_alike(longest, kind):
    problem = Problem("y(i) = A(i,j) * x(j)", "A:ds", {"i": 1 << 20}, stored={1: 20 << 20}, longest=longest)
    *_, plans = plan_space(problem.graph, "cuda").values()
    assert isinstance(plans[0], kind)


@pytest.mark.parametrize(
    ("text", "formats"),
    [("y(i) = A(i,j) * x(j)", "A:ds"), ("y(j) = A(i,j) * x(i)", "A:ds"), ("y(i) = A(i,j) * x(j)", "A:ss")],
)
def test_large_products_get_the_threads(text, formats):
    problem = Problem(text, formats, {"i": 1 << 20, "j": 1 << 20}, stored={0: 1 << 19, 1: 20 << 20})
    optimize(problem.graph, "cpu", Device(cpu_threads=2))
    assert maps_below(problem.graph)[-1].schedule == Schedule.CPU_THREAD
    assert all(node.schedule != Schedule.VECTOR for node in maps_below(problem.graph)[-1].all(Map))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_row_is_swept_once_for_a_vector_of_columns(target):
    graph = optimize(problem_for("SpMM", ALIKE).graph, target)
    (update,) = (node for node in graph.all(Map) if "B" in node.uses.reads and not node.inner_maps())
    assert update.schedule == Schedule.VECTOR and update.uses.updates == {"C_partial"}


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_warps_take_turns_over_very_many_positions(target):
    problem = Problem("y(i) = A(i,j) * x(j) * b(i)", "A:ds", {"i": 9, "j": 700}, stored={1: 1 << 26})
    optimize(problem.graph, target)
    assert Schedule.GPU_WARP in [node.schedule for node in problem.graph.all(Map)]
    problem.check(target)
