"""`try` catches what a program raises."""

import math

import numpy as np
import pytest

import sdflow
from sdflow.errors import Unsupported
from tests.frontend.python.plain import Calls, assert_as_python
from tests.support import NATIVE_TARGETS

case = Calls()
VALUES = np.array([4.0, 0.0, -1.0, 9.0, np.nan, np.inf])


@case(VALUES, VALUES[:1])
def sorts_out(x):
    total, zeros, others = 0.0, 0, 0
    for v in x:
        try:
            stage = 1
            root = math.sqrt(v)
            stage = 2
            total += 1 / root + int(root)
        except ZeroDivisionError:
            zeros += stage
            continue
        except (ValueError, ArithmeticError):
            others += stage
        else:
            total *= 2
        total += 1
    return total, zeros, others


@case(*((VALUES, np.array([k])) for k in (1, -6, 6, -7)))
def default_element(x, k):
    try:
        return x[k[0]]
    except LookupError:
        return -1.0


class TooLarge(ValueError):
    pass


def _checked(v):
    if v > 5:
        raise TooLarge("too large")
    assert v >= 0
    return v


@case(*(VALUES[k : k + 1] for k in range(4)))
def from_a_helper(x):
    try:
        try:
            return 1 / float(_checked(x[0]))
        except Exception as error:
            x[0] = 7
            raise error
    except TooLarge:
        return 5
    except ZeroDivisionError as error:
        raise OverflowError("no inverse") from error


@case(*(VALUES[k : k + 1] for k in (0, 3)))
def of_its_own_class(x):
    return _checked(x[0])


@case((VALUES, {"a": 1.0}))
def sure_to_come(x, options):
    try:
        x[0] = options["a"]
        x[1] = options["b"]
        x[2] = 3
    except KeyError:
        x[3] = 4
    try:
        return x + x[1:]
    except ValueError:
        return x


@case(np.ones((2, 2)), np.eye(2) * 4, np.diag([4.0, -1.0]))
def factorisations(a):
    try:
        x = np.linalg.solve(a, a[0])
    except np.linalg.LinAlgError:
        x = np.zeros(2)
    try:
        return np.linalg.cholesky(a) @ x
    except np.linalg.LinAlgError:
        return x


@case(VALUES[:1], VALUES[:2])
def floating_point_errors(x):
    try:
        with np.errstate(divide="raise"):
            return 1 / x
    except FloatingPointError:
        return x


@case.each()
def test_runs_as_python_does(function, calls):
    assert_as_python(function, *calls)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_runs_so_in_native_code(target):
    assert_as_python(sorts_out, (VALUES,), target=target)


def test_an_error_of_many_elements_cannot_be_caught():
    def gathers(x, k):
        try:
            return x[k]
        except IndexError:
            return x

    with pytest.raises(Unsupported, match=r"(?s)may raise IndexError.*return x\[k\]"):
        sdflow.program(gathers, target="interpreter")(VALUES, np.arange(6))


def test_an_error_that_python_would_not_raise_is_not_caught():
    def cubes(n):
        try:
            return n * n * n
        except OverflowError:
            return 0

    with pytest.raises(OverflowError, match="more than 64 bits"):
        sdflow.program(cubes, target="interpreter")(2**30)
