"""Bad data raises what NumPy raises, and what cannot be compiled names its line, its construct and a way round."""

import math
import re

import numpy as np
import pytest

import sdflow
from sdflow.errors import Unsupported
from tests.frontend.numpy.operands import on_targets, operands_for, source_of

FROM_DATA = [
    lambda x, bins: x[bins + 3],
    lambda x, bins: x[-bins[0] * 3],
    lambda x, bins: np.add.at(x, bins * 2, 1),
    lambda x, y: x[x > 0] + y[y > -9],
    lambda x: x[x > 9].max(),
    lambda x, bins: x[: bins[1]].argmin(),
    lambda x, bins: x[: bins[0]] + x[: bins[4]],
    lambda bins: np.zeros(bins[1] - 1),
    lambda bins: int(bins[0]) // int(bins[1]),
    lambda ints: np.bincount(ints),
    lambda square: np.linalg.cholesky(-square),
    lambda square: np.linalg.inv(square * 0),
    lambda x: sum(x[i + 1] for i in range(len(x))),
    lambda x, bins: x[: bins[0]].reshape(2, -1),
    lambda ints: ints**ints,
]
FROM_SHAPES = [
    lambda x: x[7],
    lambda x, n: x[-n * 3],
    lambda a: a[0, 0, 0],
    lambda x: x[1.0],
    lambda a, mask: a[mask],
    lambda x, w: x + w,
    lambda a: a @ a,
    lambda a: a.reshape(3, -1),
    lambda a: a.sum(2),
    lambda a, c: np.concatenate([a, c]),
    lambda empty: empty.max(),
    lambda empty: empty.argmin(0),
    lambda x: 1 if x > 0 else 0,
    lambda x, ints: np.add(x, 1, out=ints),
    lambda x: x & 1,
    lambda octets: octets + 300,
    lambda x: np.copyto(np.broadcast_to(x, (2, 7)), 1),
    lambda a: np.linalg.solve(a, a),
]


def assert_raises_as_numpy(function, target):
    with pytest.raises((IndexError, ValueError, TypeError, ArithmeticError)) as theirs:
        function(*operands_for(function))
    public = next(kind for kind in theirs.type.__mro__ if not kind.__module__.startswith("numpy._"))
    with pytest.raises(public) as ours:
        sdflow.program(function, target=target)(*operands_for(function))
    return str(ours.value)


@on_targets(FROM_DATA, native_share=4)
def test_bad_data_raises_what_numpy_raises(function, target):
    assert_raises_as_numpy(function, target)


@pytest.mark.parametrize("function", FROM_SHAPES, ids=source_of)
def test_bad_shapes_and_types_raise_with_the_line(function):
    assert f"test_errors.py:{function.__code__.co_firstlineno}:" in assert_raises_as_numpy(function, "interpreter")


def fibonacci(bins):
    p, q = (0, 1)
    for _ in range(bins[0] * 40):
        p, q = (q, p + q)
    return float(p)


def factorial(n):
    p = 1
    for i in range(1, n * 10):
        p *= i
    return float(p)


def high_power(n):
    return float(n**50)


def long_shift(n):
    return float(1 << n * 30)


@pytest.mark.parametrize("function", [fibonacci, factorial, high_power, long_shift])
def test_a_python_int_never_wraps(function):
    with pytest.raises(OverflowError, match="more than 64 bits"):
        sdflow.program(function, target="interpreter")(*operands_for(function))


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_the_programs_own_errors_keep_their_class_and_text(target):
    @sdflow.program(target=target)
    def checked(x):
        assert x[0] >= 0, "negative"
        if x[0] > 1:
            raise RuntimeError("diverged")
        return math.sqrt(x[0])

    assert checked(np.array([0.25])) == 0.5
    with pytest.raises(AssertionError, match="negative"):
        checked(np.array([-1.0]))
    with pytest.raises(RuntimeError, match="diverged"):
        checked(np.array([2.0]))


def ravel_of_transposed_result(a):
    b = a.T * 2
    b.ravel()[0] = 7
    return b


def reshape_of_like(fortran):
    b = np.zeros_like(fortran)
    b.reshape(-1)[3] = 1
    return b


def _larger(x, y):
    if x[0] > y[0]:
        return x
    return y


def writes_to_either(x, y):
    _larger(x, y)[1] = 100


def catches(x):
    try:
        return x / 2
    finally:
        x[0] = 0


def zip_twice(x, y):
    z = zip(x, y, strict=True)
    t = 0.0
    for p, q in z:
        t += p
    for p, q in z:
        t += q
    return t


def lengthens_its_loop(bins):
    q = [0]
    for k in q:
        if bins[k] < 5:
            q.append(k + 1)
    return np.array(q)


def _gcd(p, q):
    return p if q == 0 else _gcd(q, p % q)


def recursive(bins):
    return _gcd(bins[0] * 4, bins[4] * 2)


def axis_from_data(a, bins):
    return a.sum(axis=bins[1]).sum()


REFUSED = {
    ravel_of_transposed_result: ("b.ravel()[0] = 7", "as a view or as a copy", ".copy()"),
    reshape_of_like: ("b.reshape(-1)[3] = 1", "as a view or as a copy", ".copy()"),
    writes_to_either: ("[1] = 100", "may share with another name", ".copy()"),
    catches: ("try:", "finally cannot", "round the call"),
    zip_twice: ("for p, q in z", "used twice", "anew"),
    lengthens_its_loop: ("for k in q", "changes the list", "while"),
    recursive: ("_gcd(q, p % q)", "nest more than", "as a loop"),
    axis_from_data: ("axis=bins[1]", "An axis must be known", "a constant"),
    (lambda x: np.modf(x, out=(x, x.copy()))): ("np.modf", "no tuple for `out`", "a[...], b[...] ="),
    (lambda x: np.i0(x)): ("np.i0", "np.i0", "sdflow.callback"),
    (lambda x: np.interp(x, x, x, period=1)): ("period", "'period'", "The supported form is np.interp(x, xp"),
    (lambda x: x.view(np.int64)): ("view", "another type", "before the call"),
    (lambda x: {1: x.sum()}): ("sum", "cannot return a dict", "tuples"),
}


@pytest.mark.parametrize("function", REFUSED, ids=source_of)
def test_a_refusal_names_line_construct_and_remedy(function):
    line, construct, remedy = REFUSED[function]
    with pytest.raises(Unsupported) as refusal:
        sdflow.program(function, target="interpreter")(*operands_for(function))
    assert re.match(r"test_errors.py:\d+: ", str(refusal.value))
    assert line in str(refusal.value).splitlines()[1]
    assert construct in refusal.value.cause
    assert remedy in refusal.value.remedy


def test_indices_are_checked_even_if_nothing_is_gathered():
    with pytest.raises(IndexError):
        sdflow.program(lambda empty, bins: empty.T[bins], target="interpreter")(np.zeros((0, 3)), np.array([1, 3]))
