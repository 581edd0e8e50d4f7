"""`math` and `cmath`, and the methods of Python's numbers."""

from __future__ import annotations

import ast
import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sdflow.frontend.arrays.elementwise import operation
from sdflow.frontend.arrays.tracer import Tracer
from sdflow.frontend.arrays.values import (
    Number,
    Value,
)
from sdflow.frontend.numpy.functions.python import COMPLEX, int_, python_number, scalar_of
from sdflow.frontend.numpy.table import composite, implements, on_host
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.operators import operate
from sdflow.ir import DType
from sdflow.ir.dtypes import FLOAT64, INT64

_SAME_NAMES = (
    "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh erf erfc gamma lgamma"
    " copysign fmod nextafter fabs radians degrees isnan isinf isfinite"
)
_INVERTED = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
_MATH_NAMES = {name: name for name in _SAME_NAMES.split()} | {f"a{n}": f"arc{n}" for n in _INVERTED} | {"pow": "power"}


def _math(name: str, dtype: DType) -> Callable[..., Number]:
    def apply(t: Tracer, *x: Value) -> Number:
        trees = [python_number(t, value, dtype).tree for value in x]
        return Number(on_host(operation, name, *trees), weak=True)

    return apply


for _name, _operation in _MATH_NAMES.items():
    implements(getattr(math, _name), folds=True)(_math(_operation, FLOAT64))
    if hasattr(cmath, _name):
        implements(getattr(cmath, _name), folds=True)(_math(_operation, COMPLEX))
implements(math.gcd, folds=True)(_math("gcd", INT64))
implements(math.lcm, folds=True)(_math("lcm", INT64))


@implements(math.log, folds=True)
def log(t: Tracer, x: Value, base: Value = None) -> Value:
    natural = _math("log", FLOAT64)
    return natural(t, x) if base is None else operate(t, ast.Div, natural(t, x), natural(t, base))


def _to_integer(name: str) -> Callable[..., Value]:
    def rounded(t: Tracer, x: Value) -> Value:
        return int_(t, x if scalar_of(t, x).dtype.kind in "biu" else _math(name, FLOAT64)(t, x))

    return rounded


implements(math.floor, folds=True)(_to_integer("floor"))
implements(math.ceil, folds=True)(_to_integer("ceil"))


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
    return float(np.ldexp(float(x), i))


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


@composite(cmath.log, folds=True)
def complex_log(z: Any) -> Any:
    return complex(np.log(complex(z)))


@composite(cmath.phase, folds=True)
def phase(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


@composite(cmath.polar, folds=True)
def polar(z: Any) -> Any:
    return float(abs(z)), cmath.phase(z)


@composite(cmath.rect, folds=True)
def rect(r: Any, phi: Any) -> Any:
    return complex(r * math.cos(phi), r * math.sin(phi))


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
