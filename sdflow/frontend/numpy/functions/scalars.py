"""`math` and `cmath`, and the methods of Python's numbers."""

from __future__ import annotations

import ast
import cmath
import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from sdflow.frontend.arrays.conversion import converted
from sdflow.frontend.arrays.elementwise import operation
from sdflow.frontend.arrays.integers import as_integer
from sdflow.frontend.arrays.values import (
    Failure,
    Number,
    Value,
)
from sdflow.frontend.numpy.functions.python import COMPLEX, int_, python_number, scalar_of
from sdflow.frontend.numpy.table import composite, implements, on_host
from sdflow.frontend.python.arithmetic import is_fractional_power_of_negative, overflowed
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.cases import casewise
from sdflow.frontend.python.checks import check
from sdflow.frontend.python.operators import operate
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Scalar, const, op, where
from sdflow.ir.dtypes import FLOAT64, INT64, kind_of

_SAME_NAMES = (
    "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh erf erfc gamma lgamma"
    " copysign fmod nextafter fabs radians degrees isnan isinf isfinite"
)
_INVERTED = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
_MATH_NAMES = {name: name for name in _SAME_NAMES.split()} | {f"a{n}": f"arc{n}" for n in _INVERTED} | {"pow": "power"}


_LARGEST_EXPONENT = math.log(sys.float_info.max)


def _is_pole(x: Scalar) -> Scalar:
    return (x <= 0) & op("equal", op("floor", x), x)


def _beyond(limit: float, x: Scalar) -> Scalar:
    return (x > limit) & op("isfinite", x)


_OUTSIDE_DOMAIN: dict[str, Callable[..., Scalar]] = {
    "sqrt": lambda x: x < 0,
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x <= 0),
    "log1p": lambda x: x <= -1,
    **dict.fromkeys(("sin", "cos", "tan"), lambda x: op("isinf", x)),
    **dict.fromkeys(("arcsin", "arccos"), lambda x: op("absolute", x) > 1),
    "arccosh": lambda x: x < 1,
    "arctanh": lambda x: op("absolute", x) >= 1,
    "fmod": lambda x, y: (op("isinf", x) & ~op("isnan", y)) | (op("equal", y, 0) & ~op("isnan", x)),
    "gamma": _is_pole,
    "lgamma": lambda x: _is_pole(x) & op("isfinite", x),
    "power": lambda x, y: is_fractional_power_of_negative(x, y) | (op("equal", x, 0) & (y < 0) & op("isfinite", y)),
}
_OUT_OF_RANGE: dict[str, Callable[..., Scalar]] = {
    **dict.fromkeys(("exp", "expm1"), partial(_beyond, _LARGEST_EXPONENT)),
    "exp2": partial(_beyond, math.nextafter(sys.float_info.max_exp, 0)),
    **dict.fromkeys(("sinh", "cosh"), lambda x: _beyond(_LARGEST_EXPONENT + math.log(2), op("absolute", x))),
    "gamma": lambda x: overflowed(op("gamma", x), x),
    "lgamma": lambda x: overflowed(op("lgamma", x), x),
    "power": lambda x, y: overflowed(operation("power", x, y), x, y),
}
_WITH_COMPLEX_POLES = ("log", "log10", "arctan", "arctanh")


def _math(name: str) -> Callable[..., Number]:
    def apply(t: Tracer, *x: Value) -> Number:
        trees = [python_number(t, value, FLOAT64).tree for value in x]
        result = on_host(operation, name, *trees)
        result = where(op("isinf", trees[0]), math.inf, result) if name == "lgamma" else result
        if name in _OUTSIDE_DOMAIN:
            check(t, _OUTSIDE_DOMAIN[name](*trees), ValueError, "math domain error")
        if name in _OUT_OF_RANGE:
            check(t, _OUT_OF_RANGE[name](*trees), OverflowError, "math range error")
        return Number(result, weak=True)

    return apply


def _cmath(name: str) -> Callable[..., Number]:
    def apply(t: Tracer, z: Value) -> Number:
        tree = python_number(t, z, COMPLEX).tree
        result = operation(name, tree)
        if result.dtype == COMPLEX:
            is_pole = name in _WITH_COMPLEX_POLES
            error, cause = (ValueError, "domain") if is_pole else (OverflowError, "range")
            check(t, overflowed(result, tree), error, f"math {cause} error")
            check(t, op("isnan", result) & ~op("isnan", tree), ValueError, "math domain error")
        return Number(result, weak=True)

    return apply


for _name, _operation in _MATH_NAMES.items():
    implements(getattr(math, _name), folds=True)(_math(_operation))
    if hasattr(cmath, _name):
        implements(getattr(cmath, _name), folds=True)(_cmath(_operation))
implements(cmath.log, folds=True)(_cmath("log"))


@implements(math.gcd, folds=True)
def gcd(t: Tracer, *integers: Value) -> Value:
    trees = [converted(t, as_integer(scalar_of(t, value)), INT64) for value in integers]
    return Number(reduce(partial(op, "gcd"), trees if len(trees) > 1 else [*trees, const(0)]), weak=True)


@composite(math.lcm, folds=True)
def lcm(*integers: Any) -> Any:
    multiple = 1
    for n in integers:
        multiple = abs(multiple // max(math.gcd(multiple, n), 1) * int(n))
    return multiple


@implements(math.log, folds=True)
def log(t: Tracer, x: Value, base: Value = None) -> Value:
    natural = _math("log")
    return natural(t, x) if base is None else operate(t, ast.Div, natural(t, x), natural(t, base))


@implements(round, folds=True)
@casewise
def round_(t: Tracer, number: Value, ndigits: Value = None) -> Value:
    x = scalar_of(t, number)
    if x.dtype.kind == "c" or (x.dtype.kind == "b" and not x.weak):
        raise Failure(TypeError, f"type {x.dtype} doesn't define __round__ method")
    if ndigits is None:
        return int_(t, Number(op("rint", x.tree)) if kind_of(x.dtype) == "f" else x)
    if not x.weak:
        return call(t, np.round, [x, ndigits])
    return call(t, _round_float if x.dtype.kind == "f" else _round_int, [x, int_(t, as_integer(ndigits))])


_POWERS_OF_TEN = tuple(float(10**n) for n in range(23))
"""Those that a float holds exactly."""


def _round_float(x: float, digits: int) -> float:
    """Python rounds the exact value, so 2.675, which is a little less than that, gives 2.67."""
    size = abs(x)
    if digits > 22 or digits < -22:
        if size >= (1e-7 if digits > 0 else math.inf) or x != x or x == 0:
            return x
        if digits > 0 or size >= 5e22:
            raise ValueError("compiled code rounds to at most 22 digits before or after the point")
        return 0.0 * x
    scale = _POWERS_OF_TEN[abs(digits)]
    scaled = size * scale if digits >= 0 else size / scale
    if not scaled < 2.0**53:
        return x
    nearest = float(np.rint(scaled))
    if abs(scaled - nearest) == 0.5:
        excess = _product_error(size, scale) if digits >= 0 else size - scaled * scale - _product_error(scaled, scale)
        nearest = nearest if excess == 0 else scaled + math.copysign(0.5, excess)
    return math.copysign(nearest / scale if digits >= 0 else nearest * scale, x)


def _product_error(a: float, b: float) -> float:
    """What rounding takes from `a * b`, by Dekker's method."""
    a_high, b_high = [134217729.0 * x - (134217729.0 * x - x) for x in (a, b)]
    a_low, b_low = a - a_high, b - b_high
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def _round_int(n: int, digits: int) -> int:
    unit: int = 10 ** max(-digits, 0)
    quotient, rest = divmod(n, unit)
    return (quotient + (rest > unit - rest or (rest == unit - rest and quotient % 2 == 1))) * unit


def _to_integer(name: str) -> Callable[..., Value]:
    def rounded(t: Tracer, x: Value) -> Value:
        return int_(t, x if scalar_of(t, x).dtype.kind in "biu" else _math(name)(t, x))

    return rounded


implements(math.floor, folds=True)(casewise(_to_integer("floor")))
implements(math.ceil, folds=True)(casewise(_to_integer("ceil")))


@composite(math.hypot, folds=True)
def hypot(*coordinates: Any) -> Any:
    length = 0.0
    for coordinate in coordinates:
        length = float(np.hypot(length, float(coordinate)))
    return length


@composite(math.dist)
def dist(p: Any, q: Any) -> Any:
    return math.hypot(*[float(a) - float(b) for a, b in zip(p, q, strict=True)])


@composite(math.isclose, folds=True)
def isclose(a: Any, b: Any, *, rel_tol: float = 1e-09, abs_tol: float = 0.0) -> Any:
    a, b = float(a), float(b)
    return a == b or (math.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@composite(math.modf, folds=True)
def modf(x: Any) -> Any:
    return tuple(float(part) for part in np.modf(float(x)))


@composite(math.frexp, folds=True)
def frexp(x: Any) -> Any:
    mantissa, exponent = np.frexp(float(x))
    return float(mantissa), int(exponent)


@composite(math.ldexp, folds=True)
def ldexp(x: Any, i: Any) -> Any:
    result = float(np.ldexp(float(x), i))
    if math.isinf(result) and math.isfinite(x):
        raise OverflowError("math range error")
    return result


@composite(math.isqrt, folds=True)
def isqrt(n: Any) -> Any:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    return root - int(root > 0 and root > int(n) // root)


@composite(math.factorial, folds=True)
def factorial(n: Any) -> Any:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    product = 1
    for k in range(2, n + 1):
        product *= k
    return product


@composite(math.comb, folds=True)
def comb(n: Any, k: Any) -> Any:
    if n < 0 or k < 0:
        raise ValueError("n and k must be non-negative integers")
    ways = int(k <= n)
    for taken in range(min(k, n - k)):
        ways = ways * (int(n) - taken) // (taken + 1)
    return ways


@composite(cmath.phase, folds=True)
def phase(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


@composite(cmath.polar, folds=True)
def polar(z: Any) -> Any:
    return float(abs(z)), cmath.phase(z)


@composite(cmath.rect, folds=True)
def rect(r: Any, phi: Any) -> Any:
    r, phi = float(r), float(phi)
    if r == 0 and not math.isfinite(phi):
        return 0j
    return complex(r * math.cos(phi), r * math.sin(phi) if phi else phi * math.copysign(1.0, r))


@implements(method="bit_length")
def bit_length(t: Tracer, n: Value) -> Value:
    known = None if n.index is None else t.fixed(n.index)
    return call(t, _bit_length, [n]) if known is None else known.bit_length()


def _bit_length(n: int) -> int:
    bits, rest = 0, abs(n)
    while rest:
        bits, rest = bits + 1, rest >> 1
    return bits


@composite(method="is_integer")
def is_integer(x: Any) -> Any:
    return bool(x % 1 == 0)
