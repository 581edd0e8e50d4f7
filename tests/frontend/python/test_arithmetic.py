"""Python's numbers raise where Python's do, never wrap, and cost no checks that cannot fail."""

import cmath
import itertools
import math

import numpy as np
import pytest

import sdflow
from sdflow.ir import Loop, Map, Raise
from sdflow.transformations import optimize
from tests.frontend.python.plain import Calls, assert_as_python, outcome

case = Calls()
FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -3.0, 709.0, 710.0, 711.0, 1e200, math.inf, -math.inf, math.nan]
INTS = [0, 1, -1, 7, -7, 2**31, 2**62, -(2**62), 2**63 - 1, -(2**63) + 1]
MASK = 2**64 - 1


@case(*itertools.product([1.0, 0.0, math.nan], [2.0, 0.0, -0.0]))
def divisions(a, b):
    return min(a / b, 1.0), a // b, a % b


@case((1.0, 0j), (1.0, 2j))
def complex_division(a, z):
    return a / z


@case(*FLOATS)
def whole_powers(a):
    return a**2, a**-1


@case(*FLOATS[:11], 1e18, *FLOATS[-3:])
def to_integers(a):
    return int(a), math.floor(a), math.ceil(a), round(a)


@case(*((np.zeros(1, t), v) for t in "Bi" for v in (3.7, 300.0, math.nan, np.float64(7), np.int64(2**40))))
def stored(x, v):
    x[0] = v


@case(*itertools.product([2.675, 0.125, 0.375, -2.5, 1.005, 1250.0, 1350.0, 1e300, 5e-324, math.inf], [2, 0, -2]))
def rounded(x, digits):
    return round(x, digits), round(np.float64(x), 1)


@case(*itertools.product([1250, 1350, -1251, 2**60 + 1], [-2, 0, 1]))
def rounded_int(n, digits):
    return round(n, digits), round(n)


@case((12345, 9), (2**62, 9))
def congruential(seed, n):
    out = np.empty(n)
    for i in range(n):
        seed = (seed * 25214903917 + 11) % (1 << 48)
        out[i] = seed / (1 << 48)
    return out


@case(*((2**61 + 5, m) for m in (7, 10**9 + 7, 2**61 - 1, 2**63 - 25, -(2**62) - 1, 0)))
def any_modulus(x, m):
    for i in range(5):
        x = (x * x - 6364136223846793005 * i + 2**63) % m
    return x, pow(x, 1000003, m)


@case((0, 4), (2**63 - 1, 4))
def split_mix(state, n):
    out = np.empty(n, np.uint64)
    for i in range(n):
        state = (state + 0x9E3779B97F4A7C15) & MASK
        z = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) % 2**64
        z ^= (z << 13) & MASK
        out[i] = z
    return out, z, z % 1000, z > 2**63, (z >> 11) / 2**53, z - 2**63


@case(np.arange(9, dtype=np.uint8))
def reduced_by_the_next_statement(data):
    h, g = 0xCBF29CE484222325, 1
    for byte in data:
        h ^= int(byte)
        h *= 0x100000001B3
        h &= MASK
        g = g * 2**40 + 1
        g %= 2**61 - 1
    return h, g


@case((np.arange(2), 3), (np.arange(2), -3))
def unsigned_beside_arrays(x, n):
    h = n & MASK
    is_below = x < h
    x[0] = h
    return is_below


@case((2**63 - 1, 2**40), (3, -1))
def masked_by_data(x, mask):
    return (x * x) & np.array([mask]).item()


@case(np.array([2**62, 2**62, -(2**62), -5]))
def total_that_comes_back(x):
    s = 0
    for v in x:
        s += int(v)
    return s


@case((3, 0.0), (0, 0.0))
def check_in_a_loop_without_trips(n, h):
    s = 0.0
    for _ in range(n):
        s += 1 / h
    return s


@case(0.0, 1.0)
def own_error_comes_first(h):
    assert h != 0, "{0} is no step"
    return 1 / h


@case(np.array([4.0, -4.0, 0.0]))
def guarded_by_a_choice(x):
    return [math.sqrt(v) if v > 0 else (1 / float(v) if v else 0.0) for v in x]


@case.each()
def test_runs_as_python_does(function, calls):
    assert_as_python(function, *calls)


@pytest.mark.parametrize("function", [any_modulus, split_mix, rounded], ids=lambda function: function.__name__)
def test_is_as_exact_in_native_code(function):
    assert_as_python(function, *case[function][1:3], target="cpu")


def test_a_fractional_power_turns_complex_or_says_that_it_cannot():
    def root(a, b):
        return (a**b + 1) / 2

    program = sdflow.program(root, target="interpreter")
    for a, b in ((4.0, 0.5), (-8.0, 1 / 3), (-2.0, 3.0)):
        assert type(program(a, b)) is type(root(a, b)) and program(a, b) == pytest.approx(root(a, b), rel=1e-15)
    with pytest.raises(ValueError, match=r"write complex\(x\)"):
        sdflow.program(lambda x, a: x * a**0.5, target="interpreter")(np.ones(2), -1.0)


MATH = "sqrt log log2 log10 log1p exp exp2 expm1 sin tan asin acos acosh atanh sinh cosh gamma lgamma"


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        *((getattr(math, name), [(x,) for x in FLOATS]) for name in MATH.split()),
        *((function, [*itertools.product(FLOATS[::2], FLOATS[1::2])]) for function in (math.pow, math.fmod)),
        *((function, [(0j,), (1 + 0j,), (800 + 1j,)]) for function in (cmath.log, cmath.exp, cmath.atanh)),
    ],
)
def test_math_raises_where_it_does_in_python(function, calls):
    program = sdflow.program(lambda *x: function(*x), target="interpreter")
    for arguments in calls:
        expected, actual = (outcome(one, arguments)[0] for one in (function, program))
        assert actual == (expected if isinstance(expected, type) else pytest.approx(expected, nan_ok=True)), arguments


@pytest.mark.parametrize("from_data", [False, True])
@pytest.mark.parametrize(
    "operation",
    [
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: a * b,
        lambda a, b: -(a - 1) + b % 2,
        lambda a, b: a << b % 70,
        lambda a, b: a ** (b % 4),
    ],
)
def test_an_int_is_exact_or_raises(operation, from_data):
    program = sdflow.program(lambda a, b: operation(int(a), int(b)), target="interpreter")
    for a, b in itertools.product(INTS, INTS[1::2]):
        arguments, expected = (np.array(a), np.array(b)) if from_data else (a, b), operation(a, b)
        actual = outcome(program, arguments)[0]
        assert actual == expected or (actual is OverflowError and max(abs(expected), abs(a)) >= 2**63 - 1), (a, b)


def fourth_powers(x):
    for k in range(len(x)):
        x[k] = k * k * k * k * 1e-20


def sum_of_squares(x):
    s = 0
    for i in range(len(x)):
        s += i * i * 2**30
    return s


def total_in_a_map(x):
    s = 0
    for i in sdflow.map[0 : len(x)]:
        s += int(x[i]) * i
    return s


@pytest.mark.parametrize(("function", "n"), [(fourth_powers, 60_000), (sum_of_squares, 3000), (total_in_a_map, 3000)])
def test_a_later_call_may_outgrow_what_an_earlier_one_proved(function, n):
    program = sdflow.program(function, target="cpu")
    assert program(np.ones(9)) == function(np.ones(9))
    with pytest.raises(OverflowError, match="more than 64 bits"):
        program(np.full(n, 2.0**45))


def ordinary(a, bytes_, n):
    count = total = 0
    for i in range(1, n - 1):
        for j in range(a.shape[1]):
            after = (j + 1) % a.shape[1]
            d = a[i, after] - a[i - 1, j]
            a[i, j] = math.sqrt(d * d + 1) / (1 + math.exp(-abs(d))) + math.sin(i * j * 0.1) ** 2
            count += 1
            total += int(bytes_[j]) * i
    k = 0
    while k + 1 < count:
        k += 1
    return count, total, k


def test_ordinary_loops_have_no_checks():
    graph = sdflow.program(ordinary).to_graph(np.ones((50, 60)), np.ones(60, np.uint8), 50)
    assert not graph.all(Raise)


def diffuse(u, dt, dx, steps):
    for _ in range(steps):
        rate = dt / dx**2
        u[1:-1] += math.sqrt(rate) * (u[2:] - u[:-2])


def test_checks_leave_the_loops_that_do_not_change_them():
    graph = sdflow.program(diffuse).to_graph(np.ones(50), 0.1, 0.2, 7)
    assert len(graph.all(Raise)) == 3
    assert not any(loop.all(Raise) for loop in graph.all(Loop))


def roots(x):
    for i in range(len(x)):
        if x[i] > 0:
            x[i] = math.sqrt(x[i]) + math.log(x[i] + 1)


def whole_parts(x):
    s = 0
    for i in range(len(x)):
        s += int(x[i])
    return s


@pytest.mark.parametrize("function", [roots, whole_parts])
def test_a_loop_with_checks_still_runs_in_vectors(function):
    graph = optimize(sdflow.program(function).to_graph(np.ones(100_000)))
    assert graph.all(Raise) and not graph.all(Loop)
    assert "vector" in [node.schedule for node in graph.all(Map)]
