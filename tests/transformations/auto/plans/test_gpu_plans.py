import logging
import random

import numpy as np
import pytest

import sdflow
from benchmarks import reductions, workloads
from sdflow.analysis.gpu import geometry, kernels
from sdflow.errors import Refused
from sdflow.ir import Device, Map, Schedule, Storage
from sdflow.runtime.build import nvrtc
from sdflow.symbolic import at_most, sym
from sdflow.transformations import Specialize, optimize
from sdflow.transformations.auto.pipeline import plan_space
from tests.support import GPU_TARGETS, assert_like_numpy

SMALL_GPU = Device(multiprocessors=2, threads_per_multiprocessor=1024)
"""Small inputs fill it, so they get the plans that large ones get on a real device."""


def transpose(x, y):
    return x.transpose(2, 1, 0) + y


def layernorm_backward(x, dy, gain):
    d = x - x.mean(axis=1, keepdims=True)
    scale = 1 / np.sqrt((d * d).mean(axis=1, keepdims=True) + 1e-5)
    h, t = d * scale, dy * gain
    dx = (t - t.mean(axis=1, keepdims=True) - h * (t * h).mean(axis=1, keepdims=True)) * scale
    return dx, (dy * h).sum(axis=0), dy.sum(axis=0)


def both_sums(x):
    return x.sum(axis=0), x.sum(axis=1)


def widening_norm(x, gain):
    y = x.astype(np.float32)
    return y / np.sqrt((y * y).mean(axis=1, keepdims=True)) * gain.astype(np.float32)


def group_norm(x, gain):
    return (x - x.mean(axis=(1, 2), keepdims=True)) * gain[:, None]


def transposed_shares(x):
    return (x / x.sum(axis=1, keepdims=True)).T.copy()


def density(p, c):
    return np.exp(-((p[:, None] - c) ** 2).sum(axis=2)).sum(axis=1)


def distances(p, c):
    return np.abs(p[:, None] - c).sum(axis=2)


def blur(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]


def histogram(x):
    return np.histogram(x, 16, (0.0, 1.0))[0]


def running_sums(x):
    return x.cumsum(axis=0), x.cumsum(axis=1), x.cumsum()


f16, f32, f64 = np.float16, np.float32, np.float64
CASES = {
    "total": (workloads.total, f32, [(50_001,)]),
    "short rows": (workloads.rows, f32, [(3001, 7)]),
    "few rows": (workloads.rows, f32, [(3, 20_001)]),
    "columns": (workloads.cols, f32, [(301, 200)]),
    "few columns": (workloads.cols, f32, [(9001, 7)]),
    "odd half columns": (workloads.cols, f16, [(1003, 101)]),
    "channels": (workloads.channels, f32, [(9, 5, 14, 14)]),
    "gapped": (workloads.gapped, f32, [(20, 5, 64, 3)]),
    "middle axis": (workloads.max_t, f32, [(150, 40, 17)]),
    "argmax": (workloads.arg_rows, f16, [(9, 5027)]),
    "distance": (workloads.distance, f32, [(30_001,)] * 2),
    "softmax": (workloads.softmax, f32, [(37, 1000)]),
    "softmax over a cluster": (workloads.softmax, f16, [(3, 70_001)]),
    "online softmax": (workloads.softmax, f32, [(1, 300_000)]),
    "layernorm": (workloads.layernorm, f16, [(37, 768), (768,), (768,)]),
    "ragged layernorm": (workloads.layernorm, f16, [(37, 700), (700,), (700,)]),
    "softmax in a lone block": (workloads.softmax, f16, [(2, 50_001)]),
    "layernorm backward": (layernorm_backward, f32, [(37, 500), (37, 500), (500,)]),
    "batchnorm": (workloads.batchnorm, f32, [(9, 5, 14, 14)]),
    "standardize": (workloads.standardize, f32, [(2001, 20)]),
    "nearest": (workloads.nearest, f32, [(1500, 8), (20, 8)]),
    "atax": (workloads.atax, f64, [(101, 600), (600,)]),
    "atax of odd halves": (workloads.atax, f16, [(300, 25), (25,)]),
    "atax past the registers": (workloads.atax, f64, [(257, 9000), (9000,)]),
    "row and column sums": (both_sums, f32, [(301, 100)]),
    "short softmax": (workloads.softmax, f32, [(3001, 10)]),
    "halves in, floats out": (widening_norm, f16, [(37, 520), (520,)]),
    "group norm": (group_norm, f32, [(9, 8, 100), (8,)]),
    "transposed shares": (transposed_shares, f32, [(70, 90)]),
    "density": (density, f32, [(203, 3), (300, 3)]),
    "distances": (distances, f32, [(51, 8), (70, 8)]),
    "stencil": (blur, f32, [(103, 90)]),
    "histogram": (histogram, f64, [(20_001,)]),
    "running sums": (running_sums, f32, [(70, 131)]),
    "transpose": (transpose, f32, [(70, 3, 90), (90, 3, 70)]),
}


def inputs(dtype, shapes):
    return lambda rng: [rng.random(shape).astype(dtype) for shape in shapes]


def traced(function, dtype, shapes, exact=True):
    graph = sdflow.program(function).to_graph(*(np.empty(shape, dtype) for shape in shapes))
    if exact:
        Specialize().apply(graph)
    return graph


@pytest.fixture
def no_fallback(caplog):
    caplog.set_level(logging.INFO, "sdflow.transformations.auto.plans.gpu")
    yield
    assert not [record.getMessage() for record in caplog.get_records("call")]


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_the_chosen_plan_applies_and_is_right(name, target):
    function, dtype, shapes = CASES[name]
    graph = optimize(traced(*CASES[name]), target, SMALL_GPU)
    assert_like_numpy(sdflow.compile(graph, target), function, inputs(dtype, shapes))


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    "name",
    [
        "few rows",
        "columns",
        "gapped",
        "softmax",
        "standardize",
        "row and column sums",
        "transpose",
        "running sums",
        "atax of odd halves",
    ],
)
def test_a_plan_for_symbolic_sizes_runs_at_others(name, target):
    function, dtype, shapes = CASES[name]
    compiled = sdflow.compile(optimize(traced(*CASES[name], exact=False), target, SMALL_GPU), target)
    for resize in (lambda n: n // 3 + 2, lambda n: n + 5):
        assert_like_numpy(compiled, function, inputs(dtype, [tuple(map(resize, shape)) for shape in shapes]))


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_plan_runs_on_rows_too_long_for_shared_memory(target):
    graph = optimize(traced(workloads.atax, f64, [(16384, 8192), (8192,)], exact=False), target)
    (partials,) = (tensor for tensor in graph.tensors.values() if tensor.ndim == 2 and tensor.name != "a")
    assert partials.size.evaluate({"a_n0": 3, "a_n1": 80_000}) == 3 * 80_000
    assert_like_numpy(sdflow.compile(graph, target), workloads.atax, inputs(f64, [(3, 80_000), (80_000,)]))


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("function", "shape"), [(workloads.cols, (1 << 24, 7)), (workloads.rows, (7, 1 << 24))])
def test_blocks_share_a_reduction_only_as_far_as_it_is_long(function, shape, target):
    graph = optimize(traced(function, f32, [shape], exact=False), target)
    turned = tuple(2 if extent > 7 else 70 for extent in shape)
    assert geometry(kernels(graph)[0]).blocks.evaluate(dict(zip(("x_n0", "x_n1"), turned, strict=True))) <= 70
    compiled = sdflow.compile(graph, target)
    for other in (turned, tuple(50_001 if extent > 7 else 3 for extent in shape)):
        assert_like_numpy(compiled, function, inputs(f32, [other]))


def test_partial_results_are_in_shared_memory_only_if_they_are_proved_to_fit():
    for most, fits in ((16_384, True), (65_536, False)):
        graph = traced(workloads.atax, f64, [(16384, 9000), (9000,)], exact=False)
        graph.assume(at_most(sym("a_n1"), most))
        tensors = [tensor for node in optimize(graph, "cuda").all(Map) for tensor in node.tensors.values()]
        assert any(tensor.storage == Storage.GPU_SHARED for tensor in tensors) == fits


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", ["few rows", "middle axis", "softmax", "atax"])
def test_the_tuners_candidates_are_right_or_refused(name, target):
    function, dtype, shapes = CASES[name]
    space = plan_space(traced(*CASES[name]), target, SMALL_GPU)
    candidates = [{ordinal: plan} for ordinal, plans in space.items() for plan in plans[1:]]
    accepted = 0
    for plans in random.Random(0).sample(candidates, 3):
        try:
            graph = optimize(traced(*CASES[name]), target, SMALL_GPU, plans)
        except Refused:
            continue
        assert_like_numpy(sdflow.compile(graph, target), function, inputs(dtype, shapes))
        accepted += 1
    assert accepted


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("seed", range(12))
def test_random_reductions(seed, target):
    case = reductions.random_case(random.Random(seed), smallest=1 << 16, largest=1 << 18)
    graph = optimize(traced(case.function, case.dtype, [case.shape]), target, SMALL_GPU)
    # Whole numbers keep sums of halves finite and exact enough, and give argmax ties.
    data = lambda rng: [rng.integers(-3, 4, case.shape).astype(case.dtype)]  # noqa: E731
    assert_like_numpy(sdflow.compile(graph, target), case.function, data)


def test_a_row_stays_in_registers_and_clusters_only_where_they_exist():
    for capability in [(7, 5), (8, 0), (8, 9), (9, 0)]:
        device = Device(compute_capability=capability, shared_bytes_per_block=48 << 10)
        graph = optimize(traced(workloads.softmax, f16, [(4096, 128_256)]), "cuda", device)
        has_cluster = any(node.schedule == Schedule.GPU_CLUSTER for node in graph.all(Map))
        keeps_row = any(t.storage == Storage.REGISTER and t.owners for n in graph.all(Map) for t in n.tensors.values())
        assert has_cluster == keeps_row == (capability == (9, 0))
        source = sdflow.codegen.emit(graph).device_source
        assert nvrtc.compile_cuda(source, 10 * capability[0] + capability[1]).ptx
