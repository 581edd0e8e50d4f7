import numpy as np
import pytest

import sdflow
from sdflow.ir import Loop, Map, MatMul
from sdflow.transformations import LiftMatMul, LoopToMap
from tests.support import GPU_TARGETS, assert_like_numpy
from tests.transformations.kernels import assert_refused
from tests.transformations.preparing import check, prepared


def three_loops(a, b, c):
    for i in range(len(c)):
        for k in range(len(b)):
            for j in range(c.shape[1]):
                c[i, j] -= 2 * a[i, k] * b[k, j]


def rows_in_place(x, w):
    x[:] = (x[:, :, None, :] @ w)[:, :, 0]


def symmetric_update(a, b, c):
    for i in range(len(c)):
        for k in range(a.shape[1]):
            c[i, : i + 1] += a[: i + 1, k] * b[i, k] - b[: i + 1, k] * a[i, k]


def covariance(x, c):
    for i in range(len(c)):
        c[i:, i] = c[i, i:] = x[:, i] @ x[:, i:]


def windows(x, w, y):
    for i in range(len(y)):
        y[i] = (x[i : i + 2, :, None] * w).sum(axis=(0, 1))


def stacks(a, b):
    return (a[:, :, None, :] * b[:, None, :, :]).sum(axis=3).max(axis=2)


def with_one_buffer(x, w):
    row = np.empty(len(w))
    for i in range(len(x)):
        for j in range(len(w)):
            row[j] = 0
            for k in range(len(w)):
                row[j] += x[i, k] * w[k, j]
        x[i] = row


CASES = {
    three_loops: lambda m, n, k: [(m, k), (k, n), (m, n)],
    rows_in_place: lambda m, n, k: [(m, k, n), (n, n)],
    symmetric_update: lambda m, n, k: [(m, k), (m, k), (m, m)],
    covariance: lambda m, n, k: [(k, m), (m, m)],
    windows: lambda m, n, k: [(m + 1, k), (2, k, n), (m, n)],
    stacks: lambda m, n, k: [(2, m, k), (2, n, k)],
    with_one_buffer: lambda m, n, k: [(m, n), (n, n)],
}


@pytest.mark.parametrize("function", CASES)
def test_a_large_product_goes_to_the_routine(function):
    graph = prepared(function, *CASES[function](200, 120, 100), exact=True)
    assert graph.all(MatMul) and not graph.all(Loop)


@pytest.mark.parametrize("function", CASES)
def test_a_lifted_product_is_the_same(function):
    shapes = CASES[function](7, 6, 5)
    graph = prepared(function, *shapes, exact=True)
    LoopToMap().apply_everywhere(graph)
    assert LiftMatMul().apply_everywhere(graph) == 1
    sdflow.validate(graph)
    check(graph, function, shapes, exact=True)


@pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])
def test_the_routine_reads_merged_axes_in_place(target):
    def flat(x, w):
        return x.reshape(-1, len(w)) @ w, (x[:, :, None, :] @ w)[:, :, 0]

    program = sdflow.program(flat, target=target)
    assert_like_numpy(program, flat, lambda rng: [rng.random((60, 20, 48)), rng.random((48, 40))])
    graph = program.variants[0].graph
    assert graph.all(MatMul) and not any(node.uses.reads & {"x", "w"} for node in graph.all(Map))


def changes_a_factor_first(a, b, c):
    for i in range(len(a)):
        a[i, 0] = c[i, 0]
        c[i] = a[i] @ b


def sums_over_a_triangle(a, b, c):
    for i in range(len(a)):
        c[i] = a[i, :i] @ b[:i]


def sums_differences(a, b, c):
    c[:] = np.abs(a[:, None] - b).sum(axis=2)


@pytest.mark.parametrize(
    ("function", "reason"),
    [(changes_a_factor_first, "changed"), (sums_over_a_triangle, "not matrices"), (sums_differences, "products")],
)
def test_other_sums_are_refused(function, reason):
    graph = prepared(function, *[(200, 200)] * 3, exact=True)
    (site,) = LiftMatMul().sites(graph)
    assert_refused(LiftMatMul(), graph, site, reason)
