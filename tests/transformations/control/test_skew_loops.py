import numpy as np
import pytest

import sdflow
from sdflow.ir import Loop
from sdflow.transformations import LoopToMap, SkewLoops
from tests.support import GPU_TARGETS, assert_like_numpy
from tests.transformations.kernels import assert_refused
from tests.transformations.preparing import prepared


def table(a):
    total = np.float64(0)
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            least = min(a[i - 1, j], a[i, j - 1])
            a[i, j] += least
            total += least
    return total


def nine_points(a):
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            a[i, j] = a[i - 1 : i + 2, j - 1 : j + 2].mean()


def from_the_far_corner(a):
    for i in range(a.shape[0] - 2, -1, -1):
        a[i, -1] = i
        for j in range(a.shape[1] - 2, -1, -1):
            a[i, j] += a[i + 1, j] - a[i, j + 1]
        a[i, 0] /= 2


def intervals(a):
    for i in range(len(a) - 1, -1, -1):
        for j in range(i + 1, len(a)):
            a[i, j] += (a[i, i:j] + a[i + 1 : j + 1, j]).max() / 4


def factors(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j] / len(a)) / 2
        a[i, i:] -= a[i, :i] @ a[:i, i:] / len(a)


def lower_factor(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = 4 + np.sqrt(a[i, :i] @ a[i, :i])


@pytest.mark.parametrize(
    ("function", "lag"), [(table, 1), (nine_points, 2), (from_the_far_corner, 2), (intervals, 1), (lower_factor, 1)]
)
def test_the_cells_of_a_wave_are_independent(function, lag):
    graph = sdflow.program(function).to_graph(np.ones((6, 7)))
    waves = SkewLoops(lag).apply(graph, graph.all(Loop)[0])
    for diagonal in waves.body.all(Loop):
        LoopToMap().apply(graph, diagonal)
    sdflow.validate(graph)
    compiled = sdflow.compile(graph, "interpreter")
    for shape in (6, 7), (2, 5), (1, 1), (4, 4):
        assert_like_numpy(compiled, function, lambda rng, shape=shape: [rng.random(shape)], scale=1)


def carries_along_rows(a):
    for i in range(1, a.shape[0]):
        left = a[i, 0]
        for j in range(1, a.shape[1]):
            left = a[i, j] = left * a[i - 1, j]


def stops_rows(a):
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            if a[i - 1, j] > a[i, j - 1]:
                break
            a[i, j] = 0


@pytest.mark.parametrize(
    ("function", "reason"), [(nine_points, "overtake"), (carries_along_rows, "left"), (stops_rows, "jump")]
)
def test_rows_that_need_more_than_their_neighbours_are_refused(function, reason):
    graph = sdflow.program(function).to_graph(np.ones((6, 7)))
    assert_refused(SkewLoops(), graph, graph.all(Loop)[0], reason)


@pytest.mark.parametrize("function", [table, intervals, factors, lower_factor])
def test_a_gpu_gets_the_waves_of_a_large_table(function):
    (loop,) = prepared(function, (3000, 3000), target="cuda", exact=True).all(Loop)
    assert loop.axis.name == "wave"


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_waves_run_as_kernels(target):
    program = sdflow.program(factors, target=target)
    assert_like_numpy(program, factors, lambda rng: [rng.random((150, 150))], scale=1)
    assert program.variants[0].graph.all(Loop)[0].axis.name == "wave"
