"""Where paths meet, a value keeps the type that it has on the path taken."""

import math
import typing

import numpy as np
import pytest

import sdflow
from sdflow.ir import Loop
from sdflow.transformations import optimize
from tests.frontend.python.plain import Calls, assert_as_python

case = Calls()
SINGLES = [np.array(values, np.float32) for values in ([0.01, 0.02, 0.03], [5, 0.7, 900], [-1, -2, -3], [])]
OCTETS = [np.array(values, np.uint8) for values in ([1, 4, 2], [200, 4, 100])]


@case(*SINGLES[:3])
def clock(u):
    t, n = 0.0, 0
    while t < 0.05:
        t += min(0.001, 0.5 / np.abs(u).max())
        n += 1
    return n, t


@case(*OCTETS)
def floor_of_bytes(image):
    return max(image.max(), 20) * 20, min(image[0], 300) + 100, image * max(image[0], 20)


@case(1_700_000_000_000_000_000 + np.array([3, 1]), np.array([], np.int64))
def earliest(t):
    best = math.inf
    for v in t:
        best = min(best, v)
    return best, t - best


@case(*SINGLES)
def total_then_scaled(x):
    s = 0
    for v in x:
        s += v
    return (s + 0.1) / 3, x * s


@case(*SINGLES)
def mean_of_positives(x):
    s, n = 0.0, 0
    for v in x:
        if v > 0:
            s += v
            n += 1
    return s / n


@case(*((x, 0.1) for x in SINGLES))
def total_from_an_argument(x, s):
    for v in x:
        s += v
    return s * 1.1


@case(*SINGLES[:3])
def by_branch(x):
    if x[0] > 1:
        step = x[1]
    elif x[0] > 0:
        step = 0.1
    else:
        step = 3
    return step / 3, step // 2, np.float16(1) * step, np.ones(2, np.int8) * step, isinstance(step, float)


@case(*SINGLES[:3])
def by_return(x):
    def limited(v):
        if v > 1:
            return 0.7
        return v

    y = np.empty(3)
    for i in range(3):
        y[i] = limited(x[i]) * 0.1
    return y, np.array([limited(x[0]), limited(x[2])]), np.sqrt(abs(limited(x[0])))


@case(*SINGLES[:3])
def in_a_tuple(x):
    best = (0.1, -1)
    for i in range(3):
        if x[i] > best[0]:
            best = (x[i], i)
    return best[0] / 3, best[1]


@case(*SINGLES[:3])
def flags(x):
    found = False
    if x[0] > 0:
        found = x[1] > 0.5
    return found + found, ~found, not found, (x[0] > 1 or 0.1) * 3


@case((2**60 + 1, 0), (2**60 + 1, 2))
def int_or_float(n, halvings):
    for _ in range(halvings):
        n = n / 2
    return n, n + 1


@case(*OCTETS)
def clamped_into_bytes(image):
    for i in range(3):
        image[i] = max(0, min(255, image[i] * np.int64(3) - 5))


@case(*SINGLES[:3])
def arrays_of_two_types(x):
    y = x * (np.float64(0.1) if x[0] > 0 else 0.1)
    y += 1
    return y / 3, y[0], y.sum(), len(y)


@case(*SINGLES)
def list_of_two_types(x):
    kept = [0.1]
    for v in x:
        if v > 0:
            kept.append(v)
    return np.array(kept)


@case(*SINGLES)
def search(x):
    for i in range(len(x)):
        if x[i] > 1:
            return i, x[i:]
    return None


@case(*SINGLES)
def uses_none(x):
    best = None
    for v in x:
        if v > 0:
            best = v
    return best + 1


@case((np.arange(8.0), 3), (np.arange(8.0), 1))
def slice_or_none(u, n):
    s = 0.0
    for k in range(n):
        s += u[k : k - (n - 1) or None].sum()
    return s


@case(*SINGLES)
def first_above(x):
    for i in range(len(x)):
        if x[i] > 1:
            first = i
            break
    return first


@case(*SINGLES)
def after_no_trip(x):
    for v in x:
        last = v * x
    return v, last


@case(*SINGLES[:3])
def assigned_in_one_arm(x):
    if x[0] > 0:
        axis = 0
    if x[0] > 1:
        del x
    return x.max(axis)


@case(*SINGLES[:3])
def read_on_a_later_trip(x):
    total = 0.0
    for i in range(3):
        if i > 0:
            total += previous  # noqa: F821
        if x[i] > 0:
            previous = x[i]  # noqa: F841
    return total


def _notes(notes, x):
    notes.append(x[0] * 2)
    if x[0] > 0:
        return 1
    return 2


@case(*SINGLES[:3])
def kept_before_an_early_return(x):
    notes = []
    return _notes(notes, x) + notes[0]


class Energy(typing.NamedTuple):
    potential: float
    virial: float

    def __add__(self, other):
        return Energy(self.potential + other.potential, self.virial + other.virial)

    def __rmul__(self, factor):
        return Energy(factor * self.potential, factor * self.virial)

    @property
    def ratio(self):
        return self.potential / self.virial


@case(*SINGLES)
def named_tuple_with_operators(x):
    total = Energy(0.0, 0.0)
    for v in x:
        total = total + 2 * Energy(v, v * v)
    return total, total.ratio


@case.each()
def test_runs_as_python_does(function, calls):
    assert_as_python(function, *calls)


def _chosen(a, b):
    return a if a[0] > 0 else b[1:]


def _early(a, b):
    if a[0] > 0:
        return a, 1
    return a + b, 2


def _assigned(a, b):
    if a[0] > 0:
        b = a
    return b


@pytest.mark.parametrize("function", [_chosen, _early, _assigned])
def test_an_argument_that_some_paths_return_is_not_copied(function):
    def sharing(call, a, b):
        result = call(a, b)
        result = result[0] if isinstance(result, tuple) else result
        return result.tolist(), result is a, np.shares_memory(result, a), np.shares_memory(result, b)

    program = sdflow.program(function, target="interpreter")
    for a in (np.ones(3), -np.ones(3)):
        assert sharing(program, a, np.arange(3.0)) == sharing(function, a, np.arange(3.0))


def nested_total(a):
    s = 0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            s += a[i, j]
    return np.sqrt(s / a.size)


def largest_count(a):
    best = 0
    for i in range(a.shape[0]):
        best = max(best, (a[i] > 0).sum())
    return best


@pytest.mark.parametrize(
    ("function", "shape"), [(mean_of_positives, 4000), (nested_total, (90, 90)), (largest_count, (900, 90))]
)
def test_flags_leave_a_loop_parallel(function, shape):
    graph = sdflow.program(function).to_graph(np.ones(shape, np.float32))
    assert not optimize(graph).all(Loop)
