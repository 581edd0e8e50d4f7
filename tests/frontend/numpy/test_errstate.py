"""Floating-point errors raise where NumPy's do, whether the function or its caller asks for that."""

import numpy as np
import pytest
import scipy.special

import sdflow
from tests.support import TARGETS, assert_matches


def guarded_ratio(x, y):
    with np.errstate(divide="raise"):
        inverse = 1 / x
        with np.errstate(all="ignore"):
            logarithm = np.log(y)
    return inverse + logarithm + 1 / y


@pytest.mark.parametrize("target", TARGETS)
def test_a_block_raises_and_the_rest_does_not(target):
    program, ones, zeros = sdflow.program(guarded_ratio, target=target), np.ones(40), np.arange(40.0)
    with np.errstate(all="ignore"):
        assert_matches(program(ones, zeros), guarded_ratio(ones, zeros))
        with pytest.raises(FloatingPointError, match="divide by zero encountered in divide"):
            program(zeros, ones)


def test_the_callers_state_counts_at_each_call():
    program, x = sdflow.program(lambda x: np.sqrt(x)), np.array([4.0, -1.0])
    for _ in range(3):
        for _ in range(3):
            assert_matches(program(x), np.array([2, np.nan]))
        with np.errstate(invalid="raise"), pytest.raises(FloatingPointError, match="invalid value"):
            program(x)
        with np.errstate(over="raise"):
            assert_matches(program(x), np.array([2, np.nan]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.log(x[x > 0]),
        lambda x, n: np.divide(1, x, out=np.zeros(3), where=x != 0),
        lambda x, n: np.where(x != 0, 1 / x, 0),
        lambda x, n: x * 1e308,
        lambda x, n: x * 1e-308 * 1e-9,
        lambda x, n: x * 2.0**-1022 * 0.25,
        lambda x, n: (x * 8e307 + 1e307).sum() + np.full(3, 1e308).sum(),
        lambda x, n: x[x > 9].mean(),
        lambda x, n: (x * 1e39).astype(np.float32),
        lambda x, n: np.full((2, 3), 1e308) @ (x + 2),
        lambda x, n: n * n,
        lambda x, n: n[0] * n[0],
        lambda x, n: n // (n - n),
        lambda x, n: float(x[2]) * 1e308,
        lambda x, n: np.sinc(x),
        lambda x, n: scipy.special.log1p(x),
    ],
)
def test_raises_just_if_numpy_does(function):
    arguments = np.array([0.0, -1.0, 2.0]), np.array([100], np.int8)
    program = sdflow.program(function, target="interpreter")
    with np.errstate(all="raise"):
        try:
            expected = function(*arguments)
        except FloatingPointError as error:
            with pytest.raises(FloatingPointError, match=str(error).split()[0]):
                program(*arguments)
            return
        actual = program(*arguments)
    assert_matches(actual, expected)
