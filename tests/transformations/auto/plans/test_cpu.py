"""CPU plans give NumPy's results, and put the lanes and threads where the data has room for them."""

from dataclasses import replace

import numpy as np
import pytest

import sdflow
from benchmarks import workloads
from sdflow.errors import Refused
from sdflow.ir import Branch, Device, Map, Schedule
from sdflow.transformations import BranchToSelect, KeepValues, NarrowPositions, Specialize, optimize
from sdflow.transformations.auto.pipeline import prepare
from sdflow.transformations.auto.plans.cpu import plan_space
from tests.support import assert_like_numpy, assert_matches

# Tiny caches, so that small arrays take the paths of large ones.
DEVICE = Device(vector_bytes=64, cpu_threads=2, cpu_l1_bytes=2 << 10, cpu_l2_bytes=16 << 10)


def transposed(x):
    return x.T + 1


def min_plus(a, b):
    return (a[:, :, None] + b).min(axis=1)


def running_down(x):
    return np.maximum.accumulate(x, axis=0)


def leaky(x):
    y = np.empty_like(x)
    count = 0
    for i in range(x.shape[0]):
        if x[i] > 0.5:
            y[i] = x[i]
            count += 1
        else:
            y[i] = 0.1 * x[i]
    return y, count


def guarded(x):
    y = np.zeros_like(x)
    for i in range(x.shape[0]):
        if i > 0:
            y[i] = x[i - 1]
    return y


def traced(function, *shapes, dtype=np.float32):
    def make(rng):
        return [rng.random(shape).astype(dtype) for shape in shapes]

    graph = sdflow.program(function).to_graph(*make(np.random.default_rng(0)))
    if graph.symbols:
        Specialize().apply(graph)
    return graph, make


def scheduled(graph, schedule):
    return [node for node in graph.all(Map) if node.schedule == schedule]


CASES = {
    "whole": (workloads.total, [(1_000_003,)], "SplitMap"),
    "short rows": (workloads.rows, [(70_001, 7)], ""),
    "few rows": (workloads.rows, [(3, 1_000_003)], ""),
    "few columns": (workloads.cols, [(100_003, 7)], "FissionMap FlattenMap"),
    "many columns": (workloads.cols, [(301, 2111)], "FissionMap"),
    "gapped": (workloads.gapped, [(9, 40, 500, 3)], "FissionMap FlattenMap"),
    "argmax": (workloads.arg_rows, [(40, 9001)], "NarrowPositions"),
    "softmax": (workloads.softmax, [(700, 301)], "KeepValues"),
    "long softmax": (workloads.softmax, [(4, 70_001)], "OnlineSoftmax"),
    "standardize": (workloads.standardize, [(5001, 100)], "OnePassMoments FissionMap"),
    "nearest": (workloads.nearest, [(5001, 8), (20, 8)], "NarrowPositions"),
    "product": (min_plus, [(101, 70), (70, 203)], "FissionMap CollapseMaps"),
    "short runs": (workloads.batchnorm, [(40, 70, 7, 7)], "InterchangeMaps"),
    "shortest runs": (workloads.channels, [(900, 30, 3, 5)], "InterchangeMaps"),
    "column scan": (running_down, [(301, 703)], "RaiseLoop"),
    "atax": (workloads.atax, [(601, 700), (700,)], ""),
    "transposed": (transposed, [(601, 703)], ""),
    "branches": (leaky, [(500_001,)], "BranchToSelect"),
}


@pytest.mark.parametrize("name", CASES)
def test_large_work_gets_lanes_and_threads(name):
    function, shapes, steps = CASES[name]
    graph, make = traced(function, *shapes)
    optimize(graph, "cpu", DEVICE)
    assert scheduled(graph, Schedule.VECTOR) and scheduled(graph, Schedule.CPU_THREAD)
    assert set(steps.split()) <= {record.transformation for record in graph.history}
    compiled = sdflow.compile(graph, target="cpu")
    assert "sd::load" in compiled.source or "sd::Columns" in compiled.source
    assert "atomically" not in compiled.source
    assert_like_numpy(compiled, function, make)


def test_max_transposed_is_16_wide_with_a_tail_on_one_thread():
    graph, make = traced(workloads.max_t, (39, 18, 17))
    compiled = sdflow.compile(optimize(graph, "cpu", DEVICE), target="cpu")
    assert "sd::load<16>" in compiled.source and "sd::first<16>(1)" in compiled.source
    assert "39 * (" in compiled.source and "omp" not in compiled.source
    (x,) = make(np.random.default_rng(0))
    x[np.arange(17), np.arange(17), np.arange(17)] = np.nan
    assert_matches(compiled(x), workloads.max_t(x))


@pytest.mark.parametrize("name", ["whole", "few rows", "few columns", "argmax", "atax"])
def test_large_inputs_are_read_from_several_places_at_once(name):
    function, shapes, _ = CASES[name]
    graph = optimize(traced(function, *shapes)[0], "cpu", replace(DEVICE, cpu_l2_bytes=32 << 10))
    assert any(node.inner_maps() for node in scheduled(graph, Schedule.UNROLLED))
    assert len(scheduled(graph, Schedule.CPU_THREAD)) == 1


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (workloads.atax, [(0, 70_000), (70_000,)]),
        (workloads.channels, [(900, 0, 7, 7)]),
        (min_plus, [(0, 70), (70, 2000)]),
        (running_down, [(0, 703)]),
    ],
)
def test_no_rows_beside_large_operands(function, shapes):
    graph, make = traced(function, *shapes)
    assert_like_numpy(sdflow.compile(optimize(graph, "cpu", DEVICE), target="cpu"), function, make)


def test_a_plan_made_for_one_size_runs_at_any():
    graph = sdflow.program(workloads.cols).to_graph(np.ones((5000, 70), np.float32))
    compiled = sdflow.compile(optimize(graph, "cpu", DEVICE), target="cpu")
    for shape in [(0, 5), (5, 0), (2, 2), (67, 81), (3, 1000)]:
        assert_like_numpy(compiled, workloads.cols, lambda rng, shape=shape: [rng.random(shape, np.float32)])


def test_every_candidate_applies_and_keeps_the_result():
    graph, make = traced(workloads.standardize, (37, 70))
    ((ordinal, plans),) = plan_space(prepare(graph.copy(), "cpu", DEVICE), DEVICE).items()
    assert len(plans) > 5
    for plan in plans:
        planned = optimize(graph.copy(), "cpu", DEVICE, {ordinal: plan})
        assert_like_numpy(sdflow.compile(planned, target="interpreter"), workloads.standardize, make)


def test_a_branch_that_protects_an_access_stays():
    graph = prepare(traced(guarded, (9,))[0])
    for branch in graph.all(Branch):
        with pytest.raises(Refused, match="exists where the test fails"):
            BranchToSelect().apply(graph, branch)
    assert graph.all(Branch)


def test_positions_of_unknown_size_stay_wide():
    graph = prepare(sdflow.program(workloads.arg_rows).to_graph(np.ones((3, 5), np.float32)))
    with pytest.raises(Refused, match="fits in 32 bits"):
        NarrowPositions().apply(graph)


def test_cheap_values_are_not_kept():
    graph = prepare(traced(workloads.layernorm, (9, 40), (40,), (40,))[0])
    with pytest.raises(Refused, match="compute the same value"):
        KeepValues().apply(graph)
