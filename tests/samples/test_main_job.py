import itertools
import math

import numpy as np
import pytest

import sdflow
from samples import awkward_reductions as awkward
from samples import demo, row_maxima
from sdflow.analysis import schedule_of
from sdflow.analysis.gpu import geometry, kernels
from sdflow.errors import Refused
from sdflow.ir import Map, Schedule
from sdflow.transformations import ExpandReduce, GpuOffload, SetSchedule, Specialize, optimize
from sdflow.transformations.auto.plans.gpu import ColumnPlan
from tests.support import CUDA, GPU_TARGETS, TARGETS, assert_like_numpy, assert_matches

A = np.random.default_rng(0).standard_normal((300, 300), np.float32)
A[7] = -np.abs(A[7])  # so that `initial` decides


def offloaded(function, offload_first=True):
    program = sdflow.program(function)
    graph = program.to_graph() if function.__annotations__ else program.to_graph(A)
    if offload_first:
        GpuOffload().apply(graph)
    ExpandReduce().apply_everywhere(graph)
    if not offload_first:
        GpuOffload().apply(graph)
    return graph


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("offload_first", [True, False])
@pytest.mark.parametrize("name", ["row_max", "nested_row_max", "declared_row_max", "declared_nested_row_max"])
def test_row_maxima(name, offload_first, target):
    compiled = sdflow.compile(offloaded(getattr(row_maxima, name), offload_first), target=target)
    result = compiled(A=A, M=300, N=300) if name.startswith("declared") else compiled(A)
    np.testing.assert_array_equal(result, A.max(axis=1, initial=0), strict=True)


@pytest.mark.parametrize("offload_first", [True, False])
def test_a_reduction_inside_a_thread_is_sequential(offload_first):
    graph = offloaded(row_maxima.nested_row_max, offload_first)
    outer, *expanded = graph.all(Map)
    assert schedule_of(outer) == Schedule.GPU_THREAD
    assert {schedule_of(inner) for inner in expanded} == {Schedule.SEQUENTIAL}
    source = sdflow.compile(graph, target="emulator").module.device_source
    assert "atomic" not in source
    assert "threadIdx" not in source[source.rindex("for (") :]
    with pytest.raises(Refused, match=r"gpu_block.*gpu_thread"):
        SetSchedule(Schedule.GPU_BLOCK).apply(graph, expanded[-1])


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("plans", [None, {0: ColumnPlan(columns=8, rows=8, vector=8, unroll=4, blocks=16)}])
def test_half_column_sums_are_one_launch(plans, target):
    x = np.random.default_rng(0).standard_normal((4096, 320)).astype(np.float16)
    graph = sdflow.program(awkward.half_column_sums).to_graph(x)
    Specialize().apply(graph)
    compiled = sdflow.compile(optimize(graph, target, plans=plans), target=target)
    assert len(compiled.module.kernels) == 1
    assert_matches(compiled(x), x.sum(axis=0, dtype=np.float64), 4096)


def sweep(lengths, most_elements, target):
    cases = itertools.product([np.float16, np.float32], [0, 1], lengths, [1, 3, 320, 4097])
    marks = pytest.mark.gpu if target == "cuda" else ()
    return [pytest.param(*case, target, marks=marks) for case in cases if case[2] * case[3] <= most_elements]


@pytest.mark.parametrize(
    ("dtype", "axis", "inputs", "outputs", "target"),
    sweep([1, 33, 4099, 1 << 20], 1 << 20, "emulator")[::3]
    + sweep([1, 2, 33, 4099, 1 << 16, 1 << 20], 1 << 29, "cuda"),
)
def test_sums_of_every_proportion(dtype, axis, inputs, outputs, target):
    noise = np.random.default_rng(0).standard_normal(min(inputs * outputs, 4_000_037), np.float32).astype(dtype)
    x = np.resize(noise, (outputs, inputs) if axis else (inputs, outputs))
    program = sdflow.program(lambda x: x.astype(np.float32).sum(axis=axis).astype(x.dtype), target=target)
    assert_matches(program(x), x.sum(axis=axis, dtype=np.float64), inputs, scale=math.sqrt(inputs))


@pytest.mark.parametrize(
    ("function", "shape", "target"),
    [
        (awkward.mean_of_three_channels, (1, 512, 1024, 4), "emulator"),
        (awkward.sum_across_a_gap, (64, 16, 512, 3), "emulator"),
        pytest.param(awkward.mean_of_three_channels, (1, 512, 1024, 4), "cuda", marks=CUDA.marks),
        pytest.param(awkward.sum_across_a_gap, (1024, 64, 512, 3), "cuda", marks=CUDA.marks),
    ],
)
def test_the_launch_follows_from_the_totals(function, shape, target):
    program = sdflow.program(function, target=target)
    assert_like_numpy(program, function, lambda rng: [rng.random(shape, np.float32) + np.arange(shape[-1], dtype="f")])
    (kernel,) = kernels(program.variants[0].graph)
    launch = geometry(kernel)
    assert 64 <= launch.blocks.constant < 2**31
    assert 128 <= launch.threads <= 1024


@pytest.mark.parametrize("target", TARGETS)
def test_transposed_maxima_with_nans(target):
    def arguments(rng):
        x = rng.standard_normal((39, 18, 17), np.float32)
        return [np.where(rng.random(x.shape) < 0.01, np.nan, x)]

    assert_like_numpy(sdflow.program(awkward.transposed_maxima, target=target), awkward.transposed_maxima, arguments)


def test_the_demo(capsys):
    assert demo.main() == 0
    assert "the same, to within rounding" in capsys.readouterr().out


def test_the_samples_run(capsys):
    row_maxima.main()
    awkward.main()
    assert "gpu_block" in capsys.readouterr().out
