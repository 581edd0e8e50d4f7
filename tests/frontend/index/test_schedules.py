"""TACO's schedule commands."""

import pytest

from sdflow.api.index_schedule import apply_schedule, implies_gpu
from sdflow.errors import Refused, SdflowError
from sdflow.ir import Map
from sdflow.transformations import Recipe
from tests.frontend.index.packing import STRUCTURES, Problem
from tests.support import GPU_TARGETS

SPMV = "y(i) = A(i,j) * x(j)"
SPMM = "C(i,k) = A(i,j) * B(j,k)"
SDDMM = "A(i,k) = B(i,k) * C(i,j) * D(j,k)"
TTV = "A(i,j) = B(i,j,k) * c(k)"
TTM = "A(i,j,l) = B(i,j,k) * C(k,l)"
MTTKRP = "A(i,j) = B(i,k,l) * C(k,j) * D(l,j)"
SPGEMM = "C(i,j) = A(i,k) * B(k,j)"

ON_WARPS = (
    "parallelize(block,GPUBlock,IgnoreRaces),parallelize(warp,GPUWarp,IgnoreRaces),"
    "parallelize(thread,GPUThread,Atomics)"
)


def by_positions(product):
    return (
        "split(fpos,block,fpos1,2048),split(fpos1,warp,fpos2,256),split(fpos2,thread,thread_nz,8),"
        f"reorder(block,warp,thread,thread_nz),precompute({product},thread_nz,thread_nz_pre),"
        f"unroll(thread_nz_pre,8),{ON_WARPS}"
    )


def scheduled(text, formats, schedule, target, sizes=None):
    problem = Problem(text, formats, sizes)
    apply_schedule(problem.graph, problem.lowered, schedule, target)
    return problem


def test_a_workspace_over_all_positions():
    schedule = "fuse(i,j,f),pos(f,fpos,A),precompute(A(i,j)*x(j),fpos,fpre)"
    problem = scheduled(SPMV, "A:ds", schedule, "cpu", {"i": 60, "j": 70})
    assert str(problem.graph.tensors["workspace"].shape[0]) == "A2_stored"
    problem.check("cpu")


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_matrix_by_positions_on_warps(target):
    schedule = "fuse(i,j,f),pos(f,fpos,A)," + by_positions("A(i,j)*x(j)")
    assert implies_gpu(schedule)
    problem = scheduled(SPMV, "A:ds", schedule, target, {"i": 7, "j": 2300})
    assert [node.schedule for node in problem.graph.all(Map)][1:5] == [
        "gpu_block",
        "gpu_warp",
        "gpu_thread",
        "unrolled",
    ]
    problem.check(target)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_tensor_by_positions_on_warps(target):
    schedule = "fuse(j,k,jk),fuse(i,jk,f),pos(f,fpos,B)," + by_positions("B(i,j,k)*c(k)")
    scheduled(TTV, "B:sss", schedule, target, {"i": 7, "j": 9, "k": 80}).check(target)


CHUNKS = "fuse(i,j,f),pos(f,fpos,B),split(fpos,chunk,fpos2,4)"
ON_THE_CPU = [
    (SPMV, "A:ds", "split(i,i0,i1,2),reorder(i0,i1,j),parallelize(i0,CPUThread,NoRaces)"),
    (
        SPMV,
        "A:ds",
        "pos(j,jpos,A),split(jpos,j0,j1,2),precompute(A(i,j)*x(j),j1,pre),parallelize(pre,CPUVector,NoRaces)",
    ),
    (SPMV, "A:ds", "precompute(A(i,j)*x(j),i,iw,w),unroll(iw,2),divide(i,i0,i1,3)"),
    (SPMV, "A:ds", "precompute(x(j),j,j),unroll(j,3)"),
    (SPMV, "A:uq", "fuse(i,j,f),pos(f,fpos,A),divide(fpos,f0,f1,3),parallelize(f0,CPUThread,Atomics)"),
    (SPMV, "A:uq", "bound(i,ib,5,MaxExact),bound(j,jb,5,MaxConstraint)"),
    (SPMV, "", "fuse(i,j,f),split(f,f0,f1,4),reorder(f1,f0)"),
    (SPMV, "", "precompute(A(i,j)*x(j),{i,j},{iw,jw}),reorder(jw,iw)"),
    ("y(j) = A(i,j) * x(i)", "A:ds", "parallelize(j,CPUThread,NoRaces)"),
    (
        SPMM,
        "A:ds",
        "split(i,i0,i1,2),pos(j,jpos,A),split(jpos,j0,j1,2),reorder(i0,i1,j0,k,j1),"
        "parallelize(i0,CPUThread,NoRaces),parallelize(k,CPUVector,IgnoreRaces)",
    ),
    (SPMM, "A:ds", "bound(k,kb,5,MaxExact),reorder(kb,i,j),unroll(kb,5)"),
    (
        SDDMM,
        "A:ds B:ds",
        "pos(k,kpos,B),split(kpos,k0,k1,2),reorder(i,k0,j,k1),parallelize(k1,CPUVector,ParallelReduction)",
    ),
    (TTV, "B:sss", f"{CHUNKS},reorder(chunk,fpos2,k),parallelize(chunk,CPUThread,NoRaces)"),
    (TTM, "B:sss", f"{CHUNKS},pos(k,kpos,B),split(kpos,k1,k2,2),reorder(chunk,fpos2,k1,l,k2)"),
    (MTTKRP, "B:sss", "split(i,i1,i2,2),reorder(i1,i2,k,l,j),precompute(B(i,k,l)*D(l,j),j,j,w)"),
    (SPGEMM, "A:ds B:ds C:ds", "reorder(i,k,j),precompute(A(i,k)*B(k,j),j,j),parallelize(i,CPUThread,NoRaces)"),
    ("y(i) = A(i,j) * x(j) + b(i)", "A:ds", "fuse(i,j,f),split(f,f0,f1,3),split(i,i0,i1,2)"),
]


@pytest.mark.parametrize(("text", "formats", "schedule"), ON_THE_CPU)
def test_schedules_for_the_cpu(text, formats, schedule):
    scheduled(text, formats, schedule, "cpu").check("cpu")


ON_THE_GPU = [
    (
        SPMV,
        "A:ds",
        "split(i,block,row,16),split(row,turn,warp,8),pos(j,jpos,A),split(jpos,nz,thread,32),"
        f"reorder(block,warp,turn,thread,nz),{ON_WARPS}",
    ),
    (
        SPMM,
        "A:ds",
        "fuse(i,j,f),pos(f,fpos,A),split(fpos,block,f1,64),split(f1,warp,nz,8),split(k,many,thread,32),"
        f"reorder(block,warp,thread,many,nz),bound(many,few,2,MaxExact),unroll(few,2),{ON_WARPS}",
    ),
    (
        SPMV,
        "A:ds",
        "fuse(i,j,f),split(f,block,nz,64),precompute(A(i,j)*x(j),nz,pre),parallelize(pre,GPUThread,NoRaces),"
        "parallelize(nz,GPUThread,Atomics),parallelize(block,GPUBlock,IgnoreRaces)",
    ),
    (SPMV, "A:ds", "split(i,i0,i1,4)"),
]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("text", "formats", "schedule"), ON_THE_GPU)
def test_schedules_for_the_gpu(text, formats, schedule, target):
    scheduled(text, formats, schedule, target, {"i": 19, "j": 37, "k": 33}).check(target, STRUCTURES[:4])


ILLEGAL = [
    (SPMV, "A:ds", "split(i,a,b,2),split(z,c,d,2)", 2, "z is not an index variable"),
    (SPMV, "A:ds", "split(i,a,b,2),unroll(i,2)", 2, "i has no loop of its own"),
    (SPMV, "A:ds", "split(i,j,b,2)", 1, "variable j already"),
    (SPMV, "A:ds", "pos(j,jpos,Z)", 1, "Z is not an operand"),
    (SPMV, "A:ds", "pos(j,jpos,x)", 1, "takes the entries of A"),
    (SPMV, "A:ds", "reorder(j,i)", 1, "has to stay inside"),
    (SPMV, "A:uq", "reorder(j,i)", 1, "one loop"),
    (SPMV, "A:ds", "fuse(j,i,f)", 1, "j runs inside i"),
    (SPMM, "A:ds", "fuse(i,k,f)", 1, "directly nested"),
    (SPMV, "A:ds", "split(i,a,b,2),fuse(b,j,f)", 2, "split only afterwards"),
    (SPMV, "A:ds", "precompute(A(i,j)*z(j),j,jw)", 1, "is not a part of"),
    (SPMV, "A:ds", "precompute(x(j),i,iw)", 1, "changes with j"),
    (SPMV, "A:ds", "pos(j,p,A),bound(p,q,8,MaxExact)", 2, "read from data"),
    (SPMV, "A:ds", "split(i,a,b,4),bound(b,c,3,MaxConstraint)", 2, "runs over 0:4"),
    (SPMV, "A:ds", "parallelize(j,CPUThread,NoRaces)", 1, r"race on y.\n.*\n.*updates y\[0\]"),
    (SPMV, "A:uq", "parallelize(i,CPUThread,NoRaces)", 1, "race on y"),
    (SPMV, "A:ds", "parallelize(j,CPUThread,Atomics),parallelize(i,CPUVector,NoRaces),unroll(j,2)", 2, "cannot run as"),
    (SPMV, "A:ds", "parallelize(i,GPUBlock,NoRaces)", 1, "does not exist on the CPU"),
    ("C(i,j) = A(i,j) + B(i,j)", "A:ds B:ds C:ds", "split(j,a,b,2)", 1, "merges the coordinates of A and B"),
    (SPGEMM, "A:ds B:ds C:ds", "parallelize(j,CPUThread,Atomics)", 1, "runs in order"),
]


@pytest.mark.parametrize(("text", "formats", "schedule", "number", "reason"), ILLEGAL)
def test_an_illegal_command_is_refused_at_that_command(text, formats, schedule, number, reason):
    problem = Problem(text, formats)
    before = str(problem.graph)
    with pytest.raises(Refused, match=reason) as refused:
        apply_schedule(problem.graph, problem.lowered, schedule, "cpu")
    assert str(refused.value.refusal.location) == f"schedule:{number}"
    assert str(problem.graph) == before


@pytest.mark.parametrize(
    "command",
    ["twist(i)", "split(i,a,b)", "split(i,a,b,0)", "split(i,a,b,2.5)", "reorder()", "fuse(i,A(j),f)", "unroll(i,{a})"],
)
def test_a_malformed_command_is_an_error(command):
    with pytest.raises(SdflowError, match="schedule:1"):
        scheduled(SPMV, "A:ds", command, "cpu")


def test_a_bound_is_checked_at_the_call():
    problem = scheduled(SPMM, "A:ds", "bound(k,kb,4,MaxConstraint)", "cpu")
    with pytest.raises(ValueError, match="k_size"):
        problem.check("interpreter")


def test_a_schedule_is_a_recipe():
    problem = scheduled(SPMV, "A:ds", "fuse(i,j,f),pos(f,fpos,A)," + by_positions("A(i,j)*x(j)"), "emulator")
    assert str(Recipe.of(problem.graph).replay(Problem(SPMV, "A:ds").graph)) == str(problem.graph)
