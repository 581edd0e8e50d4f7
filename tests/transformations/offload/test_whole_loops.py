"""Where a loop of small maps runs."""

import numpy as np
import pytest

import sdflow
from sdflow.analysis import on_gpu
from sdflow.ir import Copy, Loop, Map, Schedule, maps_below
from tests.support import GPU_TARGETS, assert_like_numpy
from tests.transformations.preparing import prepared


def substitution(lower, x):
    for i in range(len(x)):
        x[i] = (x[i] - lower[i, :i] @ x[:i] / 64) / (1 + lower[i, i])


def reflections(r):
    y, alpha = np.zeros_like(r), r[0]
    for k in range(1, len(r)):
        alpha = (r[k] - r[:k][::-1] @ y[:k] * alpha) / (2 * k)
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha
    return y, alpha


def orthogonalize(a):
    for k in range(a.shape[1]):
        a[:, k] /= np.sqrt(a[:, k] @ a[:, k])
        for j in range(k + 1, a.shape[1]):
            a[:, j] -= a[:, k] * (a[:, k] @ a[:, j])


def settle(p):
    sweeps, change = 0, 1.0
    while change > 0.05:
        old = p.copy()
        p[1:-1, 1:-1] = (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] + old[1:-1, 1:-1]) / 5
        p[0], p[:, 0] = p[1], p[:, 1]
        change, sweeps = np.abs(p - old).max(), sweeps + 1
    return sweeps


def pivots(a):
    for k in range(len(a) - 1):
        best = k + np.argmax(a[k:, k])
        a[k], a[best] = a[best].copy(), a[k].copy()
        if a[k, k] > 0.99:
            continue
        a[k + 1] *= a[k]


IN_ONE_BLOCK = {
    substitution: [(70, 70), (70,)],
    reflections: [(60,)],
    orthogonalize: [(70, 24)],
    settle: [(40, 50)],
    pivots: [(40, 50)],
}


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("function", IN_ONE_BLOCK)
def test_a_loop_of_small_maps_is_one_kernel(function, target):
    program = sdflow.program(function, target=target)
    assert_like_numpy(program, function, lambda rng: [rng.random(shape) for shape in IN_ONE_BLOCK[function]], scale=1)
    (loop,) = program.variants[0].graph.all(Loop)
    assert loop.enclosing(Map).schedule == Schedule.GPU_BLOCK


def test_a_loop_of_large_maps_launches_each():
    (loop,) = prepared(settle, (2000, 2000), target="cuda").all(Loop)
    assert not loop.enclosing(Map) and all(map(on_gpu, maps_below(loop)))


def row_by_row(a):
    for i in range(1, len(a)):
        a[i] = (a[i] + a[i - 1, ::-1]) / 2
        for j in range(1, a.shape[1]):
            a[i, j] = (a[i, j] + a[i, j - 1]) / 2


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_loop_that_is_mostly_serial_stays_on_the_host(target):
    program = sdflow.program(row_by_row, target=target)
    assert_like_numpy(program, row_by_row, lambda rng: [rng.random((60, 400))])
    maps = program.variants[0].graph.all(Map)
    assert not any(map(on_gpu, maps)) and any(node.schedule == Schedule.VECTOR for node in maps)


def test_an_index_out_of_range_ends_a_loop_that_waits():
    def chase(x, order):
        while x.max() > 0.5:
            x[:] = x[order] / 2

    with pytest.raises(IndexError):
        sdflow.program(chase, target="emulator")(np.ones(100), np.arange(1, 101))


def test_compiling_leaves_a_loop_where_it_was_put():
    graph = prepared(row_by_row, (60, 400), target="emulator")
    assert not sdflow.compile(graph, "emulator").module.kernels


def two_rows(a):
    old, new = a[0].copy(), a[0].copy()
    for i in range(len(a)):
        for j in range(1, a.shape[1]):
            new[j] = a[i, j] + min(old[j], new[j - 1])
        old, new = new, old
    return old


def two_grids(a):
    old, new = a.copy(), a.copy()
    for _ in range(101):
        new[:] = (old + old[::-1, ::-1] * old) / 2
        old, new = new, old
    return old


@pytest.mark.parametrize("function", [two_rows, two_grids])
def test_swapped_arrays_do_not_force_a_launch_for_each_trip(function):
    program = sdflow.program(function, target="emulator")
    assert_like_numpy(program, function, lambda rng: [rng.random((40, 50))])
    loop = program.variants[0].graph.all(Loop)[0]
    assert loop.enclosing(Map) or not (loop.all(Map) or loop.all(Copy))
