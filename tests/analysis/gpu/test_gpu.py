"""Launch shapes, barriers, the resolution of updates, and what kernels may not do."""

from dataclasses import replace

import numpy as np
import pytest

from sdflow import explain
from sdflow.analysis.gpu import geometry, gpu_problems, kernels
from sdflow.analysis.gpu.kernel import analyze
from sdflow.ir import Device, GraphBuilder, title
from sdflow.symbolic import sym
from tests.codegen.cuda import forms
from tests.codegen.cuda.forms import GLOBAL


def kernel(graph):
    (only,) = kernels(graph)
    return only


@pytest.mark.parametrize(
    ("graph", "blocks", "threads", "cluster"),
    [
        (lambda: forms.row_reduction((100, 50), threads=8, rows=16), 7, 128, 1),
        (lambda: forms.row_reduction((100, 50), threads=12, rows=4), 25, 64, 1),
        (lambda: forms.row_reduction((100, 50), threads=40, rows=2), 50, 128, 1),
        (lambda: forms.row_reduction((3, 9999), threads=4096, pieces=5), 15, 1024, 1),
        (lambda: forms.softmax((3, 3000), threads=64, cluster=4), 12, 64, 4),
        (lambda: forms.column_sums((500, 28), rows=36, columns=7), 1, 256, 1),
    ],
)
def test_only_teams_that_wait_are_padded(graph, blocks, threads, cluster):
    shape = geometry(kernel(graph()))
    assert (shape.blocks, shape.threads, shape.cluster) == (blocks, threads, cluster)


@pytest.mark.parametrize(
    ("graph", "steps"),
    [
        (lambda: forms.row_reduction((9, 50), threads=1, rows=32), ()),
        (lambda: forms.row_reduction((9, 50), threads=8, rows=4), ("register", "shuffles")),
        (lambda: forms.row_reduction((9, 999), threads=64), ("register", "shuffles", "shared")),
        (lambda: forms.row_reduction((9, 999), threads=32, pieces=2), ("register", "shuffles", "last_block")),
        (lambda: forms.softmax((9, 999), threads=32, cluster=2), ("register", "shuffles", "cluster")),
        (lambda: forms.column_sums((999, 4), rows=128, columns=1), ("register", "shuffles", "shared")),
        (lambda: forms.column_sums((99, 28), rows=36, columns=7, pieces=2), ("register", "shared", "last_block")),
    ],
)
def test_updates_are_resolved_at_the_levels_that_collide(graph, steps):
    assert {update.steps for kernel in explain(graph()).kernels for update in kernel.updates} == {steps}


def test_tiles_are_guarded_both_before_they_are_used_and_before_they_are_refilled():
    plan = analyze(kernel(forms.matmul(32, 32, 32)))
    assert sorted(title(part.statement) for part in plan.barriers.before) == [
        "map d in 0:16, z in 0:4 [gpu_thread]",
        "map y in 0:4, x in 0:4 [gpu_thread]",
    ]


def filled(build, out, tensor, schedule="gpu_thread", shift=0):
    with build.map(schedule, t=64) as t:
        build.assign(tensor[t], t)
    with build.map(schedule, t=64) as t:
        build.assign(out[sym("b"), t], tensor[(t + shift) % 64 if shift else t])


def register_written_by_one_thread(build, out):
    filled(build, out, build.tensor("row", np.int64, 64, storage="register"))


def shared_written_by_one_block(build, out):
    filled(build, out, build.tensor("row", np.int64, 64, storage="gpu_shared"), "gpu_block")


def neighbours_register(build, out):
    filled(build, out, build.tensor("row", np.int64, 64, storage="register", owners=(0,)), shift=1)


def host_tensor(build, out):
    filled(build, out, build.tensor("row", np.int64, 64))


def too_much_shared_memory(build, out):
    filled(build, out, build.tensor("row", np.int64, 40_000, storage="gpu_shared"))


def size_from_data(build, out):
    size = build.bind("size", out[sym("b"), 0])
    with build.map("sequential", once=1):
        build.tensor("row", np.int64, size, storage="register")


def blocks_read_what_one_wrote(build, out):
    build.assign(out[sym("b"), 0], 1)
    with build.map("gpu_block", s=63) as s:
        build.assign(out[sym("b"), s + 1], out[sym("b"), 0])


def sixteen_teams_of_warps(build, out):
    with build.map("gpu_thread", r=16) as r:
        total = build.register("total", np.int64, 0)
        with build.map("gpu_thread", t=64) as t:
            build.assign(total, t, "add")
        build.assign(out[sym("b"), r], total)


def two_combiners(build, out):
    pair = build.tensor("pair", np.int64, 2, storage="register")
    with build.map("gpu_thread", t=64) as t:
        build.assign(pair[0], t, "add")
        build.assign(pair[1], t, "maximum")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (register_written_by_one_thread, "writes row from one thread"),
        (shared_written_by_one_block, "writes row from one block"),
        (neighbours_register, "may belong to another thread"),
        (host_tensor, "declared in a kernel, but stored on the host"),
        (too_much_shared_memory, "needs 320000 bytes of shared memory"),
        (size_from_data, "has no bound"),
        (blocks_read_what_one_wrote, "cannot wait for one another"),
        (sixteen_teams_of_warps, "has only 15 left"),
        (two_combiners, "cannot be combined"),
    ],
)
def test_refusals_give_the_reason_and_a_remedy(body, reason):
    build = GraphBuilder()
    out = build.argument("out", np.int64, 4, 64, **GLOBAL)
    with build.map("gpu_block", b=4):
        body(build, out)
    refusal = next(gpu_problems(kernel(build.finish())))
    assert reason in refusal.reason and refusal.remedy and refusal.element_ids


def test_a_kernel_takes_the_hosts_scalars_but_not_its_arrays():
    build = GraphBuilder()
    out, scale = build.argument("out", np.int64, 4, **GLOBAL), build.argument("scale", np.int64)
    x = build.argument("x", np.int64, 4)
    with build.map("gpu_thread", i=4) as i:
        build.assign(out[i], x[i] * scale[()])
    (refusal,) = gpu_problems(kernel(build.finish()))
    assert "cannot reach x" in refusal.reason


def test_clusters_need_a_device_that_has_them():
    graph = forms.softmax((3, 3000), threads=64, cluster=4)
    assert not list(gpu_problems(kernel(graph)))
    graph.device = replace(Device(), name="A100", compute_capability=(8, 0))
    assert [refusal.reason for refusal in gpu_problems(kernel(graph))] == ["The A100 has no clusters."]
