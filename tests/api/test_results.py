"""Results share memory as the function's do, and numbers from outside may change."""

from types import SimpleNamespace

import numpy as np
import pytest

import sdflow
from tests.support import CUDA, assert_matches

TABLE = np.arange(6.0)
REPEATS = range(4)


def views(x, z, at):
    y = x * 2
    found = int(x[0, 0]) + 1
    return [x[1:, ::-2], x.T, x[at], x.reshape(-1)[1::5], x[:found], x[:0], y, y[1], z[1:].imag, TABLE, TABLE[2:]]


def layouts(results, *others):
    arrays = [*others, *results]
    return [(x.shape, x.flags.writeable, [np.shares_memory(x, other) for other in arrays]) for x in results]


@pytest.mark.parametrize("target", ["interpreter", "cpu", "emulator"])
def test_a_returned_view_is_that_memory(target):
    program = sdflow.program(views, target=target)
    for at in [1, 2, 0, 1]:
        x, z = np.arange(24.0)[at : at + 12].reshape(3, 4), np.arange(3) * 1j
        results, expected = program(x, z, at), views(x, z, at)
        assert type(results) is list and results[-2] is TABLE
        assert_matches(results, expected)
        assert layouts(results, x, z, TABLE) == layouts(expected, x, z, TABLE)


def test_views_of_unusual_arguments():
    def parts(x):
        return x[::-1, 1], np.broadcast_to(x[0], (2, *x[0].shape)), x.T.reshape(-1)

    program, plain = sdflow.program(parts, target="interpreter"), np.arange(40.0).reshape(5, 8)
    for x in (plain.T, plain[::2, 1::3], np.broadcast_to(plain[0], (3, 8)), plain.astype(">f8")):
        assert_matches([y.astype(float) for y in program(x)], [y.astype(float) for y in parts(x)])
        assert layouts(program(x), x) == layouts(parts(x), x)


def test_overlapping_arguments_are_returned_as_views():
    def shift(a, b):
        a += b
        return b[1:]

    x = np.ones(6)
    sdflow.program(shift, target="interpreter")(x[:4], x[2:])[:] = 7
    assert x.tolist() == [2, 2, 2, 7, 7, 7]


def test_a_graph_and_out_take_copies():
    program, x = sdflow.program(lambda x: x[1:], target="interpreter"), np.arange(3.0)
    for result in (sdflow.compile(program.to_graph(x), "interpreter")(x), program(x, out=np.empty(2))):
        assert result.tolist() == [1, 2] and not np.shares_memory(result, x)


@pytest.mark.parametrize("name", ["torch", *(pytest.param(name, marks=CUDA.marks) for name in ("cuda", "cupy"))])
def test_views_of_other_libraries(name):
    module, program = pytest.importorskip(name.replace("cuda", "torch")), sdflow.program(lambda x: x[1:, 2])
    for _ in REPEATS:
        x = module.zeros((4, 3), **{"device": name} if name == "cuda" else {})[1:]
        program(x)[...] = 5
        assert x.tolist() == [[0, 0, 0], [0, 0, 5], [0, 0, 5]]


def test_a_list_that_a_loop_fills_is_a_list():
    def collect(x):
        numbers, elements, rows = [], [], []
        for i in range(len(x)):
            if x[i, 0] > 0:
                numbers.append(i), elements.append(x[i, 1]), rows.append(x[i] * 2)
        return numbers, elements, rows

    x = np.array([[1, 2], [-1, 3], [4, 5]], np.float32)
    for result, expected in zip(sdflow.program(collect, target="interpreter")(x), collect(x), strict=True):
        assert [*map(type, [result, *result])] == [*map(type, [expected, *expected])]
        assert_matches(result, expected)


def test_a_number_that_changes_becomes_an_argument():
    def step(x, state):
        return x * state.dt + state.count, sum([x] * state.terms)

    program, x = sdflow.program(step), np.arange(3, dtype=np.float32)
    state = SimpleNamespace(dt=0.5, count=0, terms=2)
    for count in range(20):
        state.dt, state.count = 1 / (count + 1), count
        for given in (state, SimpleNamespace(**vars(state))):
            assert_matches(program(x, given), step(x, state))
    assert len(program.variants) <= 3
    for state.dt, state.terms in [(np.float64(3), 2), (2, 3), (0.5, 4), (0.5, 3)]:
        assert_matches(program(x, state), step(x, state))
        assert program(x, state)[0].dtype == step(x, state)[0].dtype
