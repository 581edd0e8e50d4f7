"""`sdflow.reduce`, against what it does undecorated."""

import operator

import numpy as np
import pytest

import sdflow
from tests.support import TARGETS, assert_matches

X = np.random.default_rng(0).normal(size=(5, 70))
GAPPY = np.where(np.eye(5, 70, dtype=bool), np.nan, X)
NORM = sdflow.Combiner(operator.add, 0, lift=lambda x: x * x, finish=np.sqrt)
SPREAD = sdflow.Combiner(
    lambda a, b: (min(a[0], b[0]), max(a[1], b[1])), lift=lambda x: (x, x), finish=lambda state: state[1] - state[0]
)


def larger(a, b):
    if a > b:
        return a
    return b


FUNCTIONS = [
    lambda a, b: max(a, b),
    lambda a, b: max(b, a),
    lambda a, b: a if a < b else b,
    lambda a, b: a - b,
    lambda a, b: a + b * b,
    lambda a, b: a or b,
    lambda a, b: b,
    larger,
    min,
    np.add,
]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("initial", [None, 0])
def test_a_plain_function_folds_from_the_left(function, initial):
    def rows(x):
        return sdflow.reduce(function, x, axis=1, initial=initial)

    for x in (GAPPY, (X * 4).astype(np.int64)):
        assert_matches(sdflow.program(rows, target="interpreter")(x), rows(x), length=70)


@pytest.mark.parametrize("target", TARGETS)
def test_reductions_stand_inside_an_expression(target):
    def mixed(x):
        return x[0] * 2, x[:, 0] + 1 + sdflow.reduce(larger, x, 1), sdflow.reduce(NORM, x), sdflow.reduce(SPREAD, x, 0)

    assert_matches(sdflow.program(mixed, target=target)(X), mixed(X), length=X.size)


@pytest.mark.parametrize("axis", [None, 0, (-1,)])
def test_a_function_may_use_the_arguments(axis):
    def smoothed(x, keep):
        def decay(a, b):
            return keep * a + b

        return x[0] * 2, sdflow.reduce(decay, x, axis), sdflow.reduce(operator.sub, x, axis, initial=keep)

    assert_matches(sdflow.program(smoothed, target="interpreter")(X, 0.5), smoothed(X, 0.5), length=X.size)


def test_a_count_does_not_widen_the_result():
    mean = sdflow.Combiner(lambda a, b: (a[0] + b[0], a[1] + b[1]), lift=lambda x: (1, x), finish=lambda s: s[1] / s[0])
    x = np.abs(X).astype(np.float32)
    assert_matches(sdflow.program(lambda x: sdflow.reduce(mean, x), target="interpreter")(x), x.mean(), length=x.size)


def test_a_broken_law_is_found():
    difference = sdflow.Combiner(operator.sub)
    with pytest.raises(sdflow.SdflowError, match="not associative"):
        sdflow.program(lambda x: sdflow.reduce(difference, x)).to_graph(X)
