"""What the pipeline makes of whole programs."""

import numpy as np
import pytest

import sdflow
from benchmarks.workloads import WORKLOADS
from sdflow.ir import LibraryNode, Loop, MatMul, text
from sdflow.transformations import Recipe, optimize
from sdflow.transformations.auto.pipeline import fill_defaults, plan_space
from tests.transformations.preparing import check, outline, prepared, temporaries

OUTLINES = {
    "half_cols": "1(1)",
    "max_t": "2(1)",
    "distance": "0(1)",
    "softmax": "1(1 1 1)",
    "layernorm": "1(1 1 1)",
    "batchnorm": "1(3 3 3)",
    "standardize": "1(1 1 1)",
    "nearest": "1(1(1))",
    "atax": "1 1(1 1)",
}


@pytest.mark.parametrize("name", OUTLINES)
def test_each_workload_is_one_pass_without_temporaries(name):
    function, dtype, _, shapes = WORKLOADS[name]
    graph = prepared(function, *shapes, dtype=dtype)
    assert (outline(graph), temporaries(graph)) == (OUTLINES[name], [])
    check(graph, function, shapes, dtype)


def cosine(a, b):
    return (a * b).sum(axis=1) / np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))


def rescale(x):
    return (x - x.min()) / (x.max() - x.min())


def layernorm_backward(x, dy, w):
    spread = x.std(axis=1, keepdims=True)
    h, g = (x - x.mean(axis=1, keepdims=True)) / spread, dy * w
    dx = (g - g.mean(axis=1, keepdims=True) - h * (g * h).mean(axis=1, keepdims=True)) / spread
    return dx, (dy * h).sum(axis=0), dy.sum(axis=0)


def both_products(a, p, r):
    return r @ a, a @ p


def result_and_its_sums(x):
    y = np.exp(x)
    return y, y.sum(axis=1)


def updates_in_place(x, y):
    x += y
    x *= x
    x -= 1


def smooth(x):
    y = x * 2 + 1
    return y[1:, 1:] + y[:-1, :-1]


def loops_of_a_product(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def loops_of_a_sum(x):
    total = 0.0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            square = x[i, j] * x[i, j]
            total += square
    return np.sqrt(total)


MATRIX = (2000, 1500)


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (cosine, [MATRIX] * 2, "1(1)"),
        (rescale, [MATRIX], "0(2) 2"),
        (layernorm_backward, [MATRIX, MATRIX, (1500,)], "1 1(1 1 1 1)"),
        (both_products, [MATRIX, (1500,), (2000,)], "1 1(1)"),
        (result_and_its_sums, [MATRIX], "1(1)"),
        (updates_in_place, [MATRIX] * 2, "2"),
        (smooth, [MATRIX], "2"),
        (loops_of_a_product, [(100, 10), (10, 300), (100, 300)], "2(1)"),
        (loops_of_a_sum, [MATRIX], "0(2)"),
    ],
)
def test_other_programs_of_those_kinds_are_fused(function, shapes, expected):
    graph = prepared(function, *shapes)
    assert (outline(graph), temporaries(graph)) == (expected, [])
    check(graph, function, shapes)


def expensive_row(v, m):
    return np.exp(np.sin(v)) * m


def largest_row_sum(x):
    return x.sum(axis=1).max()


def rows_plus_columns(a, b):
    return a.sum(axis=1) + b.sum(axis=0)


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (expensive_row, [(1500,), MATRIX], "1 2"),
        (largest_row_sum, [(7, 1_000_000)], "1(1) 0(1)"),
        (largest_row_sum, [(1_000_000, 7)], "0(1(1))"),
        (rows_plus_columns, [MATRIX, MATRIX[::-1]], "1(1) 1(1)"),
    ],
)
def test_fusion_neither_repeats_expensive_work_nor_serialises(function, shapes, expected):
    assert outline(prepared(function, *shapes)) == expected


def group_norm(x):
    y = x.reshape(x.shape[0], 2, -1)
    return (y - y.mean(axis=2, keepdims=True)).reshape(x.shape)


def forces(p):
    d = p[None] - p[:, None]
    return (d / ((d * d).sum(axis=2) + 0.1)[:, :, None]).sum(axis=1)


@pytest.mark.parametrize(
    ("function", "shape", "expected"), [(group_norm, (2, 6, 9), "2(2 2)"), (forces, (40, 3), "1(1(1))")]
)
def test_reshaped_and_short_axes_are_lined_up(function, shape, expected):
    graph = prepared(function, shape, exact=True)
    assert (outline(graph), temporaries(graph)) == (expected, [])
    assert "//" not in text(graph.body)
    check(graph, function, [shape], exact=True)


def edges(u, v):
    u[0] = u[1]
    v[0] = 0
    u[-1] = u[-2]


def test_small_unrelated_maps_share_a_launch_on_a_gpu():
    graph = prepared(edges, (20, 30), (20, 30), target="emulator", exact=True)
    assert outline(graph) == "1"
    check(graph, edges, [(20, 30)] * 2, exact=True)


def product(a, b):
    return a @ b


@pytest.mark.parametrize(
    ("shapes", "dtype", "is_call"),
    [
        ([(200, 300), (300, 100)], np.float32, True),
        ([(200, 300), (300, 100)], np.int64, False),
        ([(500, 4, 4), (500, 4, 4)], np.float32, False),
        ([(200, 300), (300,)], np.float32, False),
    ],
)
def test_only_large_products_of_matrices_stay_calls(shapes, dtype, is_call):
    assert bool(prepared(product, *shapes, dtype=dtype).all(MatMul)) == is_call


def carried(x):
    for i in range(1, x.shape[0]):
        x[i] += x[i - 1]


def test_a_carried_loop_stays_a_loop():
    assert len(prepared(carried, MATRIX).all(Loop)) == 1


def test_the_history_replays_and_the_plan_space_changes_nothing():
    program, x = sdflow.program(WORKLOADS["softmax"][0]), np.empty((64, 256), np.float32)
    graph, fresh = program.to_graph(x), program.to_graph(x)
    assert len(plan_space(graph)[0]) > 1
    assert str(graph) == str(fresh)
    Recipe.of(optimize(graph)).replay(fresh)
    assert str(fresh) == str(graph)


def test_defaults_expand_without_fusing_and_a_wrong_target_is_named():
    graph = fill_defaults(sdflow.program(rescale).to_graph(np.empty(MATRIX)))
    assert {record.transformation for record in graph.history} == {"ExpandLibrary"}
    assert not graph.all(LibraryNode)
    with pytest.raises(sdflow.SdflowError, match="no target 'tpu'"):
        optimize(graph, "tpu")


def test_an_argument_that_gives_only_its_shape_stays_on_the_gpu():
    x, program = np.arange(5000.0), sdflow.program(lambda x, like: x * len(like), target="emulator")
    np.testing.assert_array_equal(program(x, np.ones(3)), 3 * x)
    assert program.variant(x, np.ones(3)).graph.tensors["like"].storage == "gpu_global"
