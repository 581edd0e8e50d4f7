"""Each step keeps what a graph computes, and refuses what it cannot keep."""

import numpy as np
import pytest

import sdflow
from benchmarks import models
from samples import fused_attention, tensor_core_matmul
from sdflow.files import dumps, loads
from sdflow.ir import Device, Loop, MatMul
from sdflow.transformations import (
    FuseDependentReductions,
    FuseTiles,
    GpuOffload,
    InferLayouts,
    PipelineCopies,
    Recipe,
    SkipMaskedTiles,
    StreamAxis,
    UseTileProducts,
    optimize,
)
from tests.support import GPU_TARGETS, assert_matches
from tests.transformations.tiles.programs import assert_as_precise_as_numpy, bf16, f32, traced


def test_the_derived_attention_is_an_ordinary_graph():
    arguments = models.random_inputs(bf16, [(136, 8)] * 3)
    graph = fused_attention.scheduled(*arguments)
    assert dumps(loads(dumps(graph))) == dumps(graph)
    assert str(Recipe.of(graph).replay(sdflow.program(fused_attention.attention).to_graph(*arguments))) == str(graph)
    (kernel,) = (kernel for kernel in sdflow.explain(graph).kernels if kernel.launch.threads == 384)
    assert "shuffles" in kernel.updates[0].method
    assert_as_precise_as_numpy(sdflow.compile(graph, "emulator")(*arguments), fused_attention.attention, arguments)


def test_attention_is_right_after_every_step():
    arguments = models.random_inputs(bf16, [(10, 4)] * 3)
    graph = traced(fused_attention.attention, arguments)
    for step in FuseTiles(rows=4), FuseDependentReductions(size=3), SkipMaskedTiles(), UseTileProducts():
        step.apply(graph)
        actual = sdflow.compile(graph, "interpreter")(*arguments)
        assert_as_precise_as_numpy(actual, fused_attention.attention, arguments)


def test_a_tile_kernel_returns_to_the_host():
    arguments = models.random_inputs(bf16, [(136, 8)] * 3)
    graph = optimize(fused_attention.scheduled(*arguments), "cpu")
    assert_as_precise_as_numpy(sdflow.compile(graph, "cpu")(*arguments), fused_attention.attention, arguments)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_three_loops_reach_the_tensor_cores_in_few_steps(target):
    a, b = (x.round() for x in models.random_inputs(bf16, [(1, 130, 72), (1, 72, 264)]))
    graph = tensor_core_matmul.scheduled(a[0], b[0])
    assert len(graph.history) <= 15
    assert (sdflow.compile(graph, target)(a[0], b[0]) == (a[0] @ b[0]).astype(bf16)).all()


def test_the_instructions_assemble():
    graph = tensor_core_matmul.scheduled(*np.empty((2, 256, 256), bf16))
    assert all(word in sdflow.compile(graph, "cuda").ptx for word in ("wgmma.mma_async", "cp.async.bulk.tensor"))


def added_in_place(x, w, y):
    y += np.exp(x @ w).sum(axis=1)


def test_symbolic_sizes_and_a_result_that_is_updated():
    graph = sdflow.program(added_in_place).to_graph(*models.random_inputs(float, [(9, 5), (5, 7), (9,)]))
    tiles = FuseTiles(rows=4).apply(graph)
    StreamAxis(size=3, parts=2).apply(graph, tiles)
    assert not graph.all(MatMul)
    for rows, depth, columns in (9, 5, 7), (1, 1, 1), (3, 0, 2), (4, 2, 0), (0, 2, 3):
        x, w, y = np.ones((rows, depth)), np.arange(depth * columns).reshape(depth, columns) / 9, np.ones(rows)
        expected = y + np.exp(x @ w).sum(axis=1)
        sdflow.compile(graph, "interpreter")(x, w, y)
        assert_matches(y, expected, columns)


def tiled(function, *shapes, dtype=bf16):
    graph = traced(function, models.random_inputs(dtype, shapes))
    GpuOffload().apply(graph)
    return graph, FuseTiles().apply(graph, max(FuseTiles().sites(graph), key=len))


def overwrites_its_operand(x, w):
    x[::-1] = x @ w


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, w: (x @ w).sum(), "no axis runs along the rows"),
        (lambda x, w: (s := x @ w)[1:] - s[:-1], "read shifted"),
        (lambda x, w: (s := x @ w) + s.T, "along other axes"),
        (overwrites_its_operand, "read before it is written"),
    ],
)
def test_what_is_not_independent_along_rows_is_not_tiled(function, reason):
    with pytest.raises(sdflow.Refused, match=reason):
        tiled(function, (32, 32), (32, 32), dtype=f32)


def softmax_of_product(x, w):
    e = np.exp((s := x @ w) - s.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "step", "reason"),
    [
        (models.log_partition, StreamAxis(), "only known at the end"),
        (softmax_of_product, FuseDependentReductions(), "is no sum along"),
        (
            lambda x, w: (((s := x @ w) - s.max(axis=1, keepdims=True)) ** 2).sum(axis=1),
            FuseDependentReductions(),
            "no factor",
        ),
        (
            lambda x, w: np.exp(2 * (s := x @ w) - s.max(axis=1, keepdims=True)).sum(axis=1),
            FuseDependentReductions(),
            "no factor",
        ),
        (
            lambda x, w: (np.exp((s := x @ w) - s.max(axis=1, keepdims=True)) + 1).sum(axis=1),
            FuseDependentReductions(),
            "separate",
        ),
    ],
)
def test_a_reduction_that_needs_another_must_separate(function, step, reason):
    graph, tiles = tiled(function, (32, 16), (16, 300))
    with pytest.raises(sdflow.Refused, match=reason):
        step.apply(graph, tiles)


def test_a_tile_that_still_counts_is_not_skipped():
    def counted(x, w):
        i = np.arange(len(x))
        s = np.where(i[:, None] >= i, x @ w, -np.inf)
        return (np.exp(s - s.max(axis=1, keepdims=True)).sum(axis=1), s.min(axis=1))

    graph, tiles = tiled(counted, (300, 16), (16, 300))
    loop = FuseDependentReductions().apply(graph, tiles)
    with pytest.raises(sdflow.Refused, match="may change minimum"):
        SkipMaskedTiles().apply(graph, loop)


@pytest.mark.parametrize(
    ("shapes", "device", "reason"),
    [
        ([(32, 20), (20, 32)], Device(), "multiples of 16 bytes"),
        ([(32, 16), (16, 400)], Device(), "up to 256"),
        ([(32, 16), (16, 32)], Device(compute_capability=(7, 5)), "sm_75 cannot"),
    ],
)
def test_what_the_hardware_cannot_do_is_refused(shapes, device, reason):
    graph, tiles = tiled(models.best_match, *shapes)
    graph.device = device
    UseTileProducts().apply(graph, tiles)
    with pytest.raises(sdflow.Refused, match=reason):
        InferLayouts().apply(graph, tiles)


def test_stages_must_fit_shared_memory():
    graph = tensor_core_matmul.scheduled(*np.empty((2, 256, 256), bf16))
    with pytest.raises(sdflow.Refused, match="bytes of shared memory"):
        PipelineCopies(5).apply(graph, graph.all(Loop)[0])


@pytest.mark.parametrize(
    ("function", "shapes", "device", "is_fused"),
    [
        (models.attention, [(16, 2048, 64)] * 3, Device(), True),
        (models.attention, [(16, 2048, 64)] * 3, Device(compute_capability=(7, 5)), False),
        (models.attention, [(1, 64, 64)] * 3, Device(), False),
        (lambda x, w: (x @ w).astype(bf16), [(4096, 4096)] * 2, Device(), False),
    ],
)
def test_the_planner_leaves_to_cublas_what_it_does_better(function, shapes, device, is_fused):
    graph = optimize(traced(function, [np.empty(shape, bf16) for shape in shapes]), "cuda", device)
    assert bool(graph.all(MatMul)) != is_fused
    assert not is_fused or all(tensor.shape[1:] != (2048, 2048) for tensor in graph.tensors.values())
