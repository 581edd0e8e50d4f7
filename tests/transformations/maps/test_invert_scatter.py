import numpy as np
import pytest

import sdflow
from sdflow.ir import Loop
from sdflow.transformations import InvertScatter
from tests.support import GPU_TARGETS, assert_matches


def points(x, i, v):
    x[i, i % 3] = v[:, 0] * 2


def rows(x, i, v):
    x[i] = v


def shifted_columns(x, i, v):
    x.T[1:, 2:][:, i] = v.T[1:]


def table_of_indices(x, i, v):
    x[i.reshape(-1, 4), 1] = v[:, 2].reshape(-1, 4)


def gathered(x, i, v):
    for k in range(len(i) - 1, 0, -2):
        x[i[k], 0] = v[i[k - 1], 1]


def constant(x, i, v):
    x[i, 0] = 7


SCATTERS = [points, rows, shifted_columns, table_of_indices, gathered, constant]


def operands():
    rng = np.random.default_rng(0)
    return rng.random((50, 3)), rng.integers(-20, 20, 200), rng.random((200, 3))


def assert_same_writes(function, *others):
    function(*(expected := operands()))
    for other in others:
        other(*(actual := operands()))
        assert_matches(actual, expected)


@pytest.mark.parametrize("function", SCATTERS)
def test_the_last_write_wins(function):
    graph = sdflow.program(function).to_graph(*operands())
    InvertScatter().apply(graph, next(iter(InvertScatter().sites(graph))))
    assert not graph.all(Loop)
    assert_same_writes(function, compiled := sdflow.compile(graph, "interpreter"))
    with pytest.raises(IndexError):
        compiled(*(x + 40 for x in operands()))


def reading(x, i, v):
    for k in range(len(i)):
        x[i[k], 0] = x[k % 50, 0]


def summed_subscript(x, i, v):
    for k in range(len(i)):
        for j in range(3):
            x[abs(i[k]) + j, 0] = v[k, j]


@pytest.mark.parametrize("function", [reading, summed_subscript])
def test_other_nests_keep_their_order(function):
    graph = sdflow.program(function).to_graph(*operands())
    InvertScatter().apply_everywhere(graph)
    assert_same_writes(function, sdflow.compile(graph, "interpreter"))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_scatter_stays_on_the_gpu(target):
    def both(x, i, v):
        points(x, i, v), rows(x[10:], i, v)

    assert_same_writes(both, program := sdflow.program(both, target=target))
    assert "SDFLOW_TO_HOST" not in program.variants[0].source and not program.variants[0].graph.all(Loop)
