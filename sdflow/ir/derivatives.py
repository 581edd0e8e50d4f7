"""The partial derivatives of the scalar operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from sdflow.ir.dtypes import FLOAT64, DType
from sdflow.ir.scalar import Scalar, ScalarLike, op, scalar, where

Rule: TypeAlias = Callable[..., Sequence[ScalarLike]]
"""Takes an operation's result and then its operands, and gives the derivative by each operand.

Where a complex operand gives a real result, the change of the result is the real part of the product.
"""

_LN2, _LN10, _ERF = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
_DIGAMMA_SHIFT = 10
_DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


def converted(value: Scalar, dtype: DType) -> Scalar:
    """The derivative of a real number is real."""
    return (op("real", value) if value.dtype.kind == "c" and dtype.kind != "c" else value).astype(dtype)


def _digamma(x: Scalar) -> Scalar:
    """By reflection to x >= 1/2, the recurrence up to where the asymptotic series is exact, and that series."""
    wide = x.astype(FLOAT64)
    positive = where(wide < 0.5, 1 - wide, wide)
    far, series = positive + _DIGAMMA_SHIFT, scalar(0.0)
    for coefficient in _DIGAMMA_SERIES:
        series = (series + coefficient) / (far * far)
    value = op("log", far) - 0.5 / far - series
    for step in range(_DIGAMMA_SHIFT):
        value = value - 1 / (positive + step)
    return where(wide < 0.5, value - math.pi / op("tan", math.pi * wide), value).astype(x.dtype)


def _shares(first_loses: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Of a minimum or maximum. Equal operands get a half each."""
    first = where(first_loses, scalar(0, a.dtype), where(op("equal", a, b), scalar(0.5, a.dtype), 1))
    return first, 1 - first


def _over(numerator: Scalar, length: Scalar) -> Scalar:
    """A component of a unit vector, which is zero for the zero vector."""
    return numerator / where(op("equal", length, 0), 1, length)


def _power(y: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    by_base = b * a ** where(op("equal", b, 0) & op("equal", a, 0), 1, b - 1)
    return by_base, y * op("log", where(op("equal", a, 0), 1, a))


def _root(a: Scalar, b: Scalar) -> Scalar:
    """The square root of a product, on the branch that the inverse functions take."""
    return op("sqrt", a) * op("sqrt", b)


PARTIALS: dict[str, Rule] = {
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "negative": lambda y, a: (-1,),
    "multiply": lambda y, a, b: (b, a),
    "fma": lambda y, a, b, c: (b, a, 1),
    "divide": lambda y, a, b: (1 / b, -(y * (1 / b))),
    "power": _power,
    "remainder": lambda y, a, b: (1, -(a // b)),
    "fmod": lambda y, a, b: (1, op("rint", (y - a) / b)),
    "where": lambda y, condition, a, b: (0, condition, ~condition),
    "maximum": lambda y, a, b: _shares(a < b, a, b),
    "minimum": lambda y, a, b: _shares(a > b, a, b),
    "fmax": lambda y, a, b: _shares((a < b) | op("isnan", a), a, b),
    "fmin": lambda y, a, b: _shares((a > b) | op("isnan", a), a, b),
    "absolute": lambda y, a: (_over(op("conjugate", a), y) if a.dtype.kind == "c" else op("sign", a),),
    "copysign": lambda y, a, b: (op("sign", a) * op("copysign", 1, b), 0),
    "heaviside": lambda y, a, b: (0, op("equal", a, 0)),
    "nextafter": lambda y, a, b: (1, 0),
    "ldexp": lambda y, a, n: (op("ldexp", scalar(1, a.dtype), n), 0),
    "sqrt": lambda y, a: (0.5 / y,),
    "cbrt": lambda y, a: (1 / (3 * y * y),),
    "hypot": lambda y, a, b: (_over(a, y), _over(b, y)),
    "exp": lambda y, a: (y,),
    "exp2": lambda y, a: (y * _LN2,),
    "rough_exp2": lambda y, a: (y * _LN2,),
    "expm1": lambda y, a: (op("exp", a),),
    "log": lambda y, a: (1 / a,),
    "log2": lambda y, a: (1 / (a * _LN2),),
    "log10": lambda y, a: (1 / (a * _LN10),),
    "log1p": lambda y, a: (1 / (1 + a),),
    "logaddexp": lambda y, a, b: (op("exp", a - y), op("exp", b - y)),
    "logaddexp2": lambda y, a, b: (op("exp2", a - y), op("exp2", b - y)),
    "sin": lambda y, a: (op("cos", a),),
    "cos": lambda y, a: (-op("sin", a),),
    "tan": lambda y, a: (1 + y * y,),
    "arcsin": lambda y, a: (1 / _root(1 - a, 1 + a),),
    "arccos": lambda y, a: (-1 / _root(1 - a, 1 + a),),
    "arctan": lambda y, a: (1 / (1 + a * a),),
    "arctan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda y, a: (op("cosh", a),),
    "cosh": lambda y, a: (op("sinh", a),),
    "tanh": lambda y, a: ((1 - y) * (1 + y),),
    "arcsinh": lambda y, a: (1 / op("cosh", y),),
    "arccosh": lambda y, a: (1 / _root(a - 1, a + 1),),
    "arctanh": lambda y, a: (1 / ((1 - a) * (1 + a)),),
    "erf": lambda y, a: (_ERF * op("exp", -(a * a)),),
    "erfc": lambda y, a: (-_ERF * op("exp", -(a * a)),),
    "gamma": lambda y, a: (y * _digamma(a),),
    "lgamma": lambda y, a: (_digamma(a),),
    "real": lambda y, a: (1,),
    "imag": lambda y, a: (-1j,),
    "complex": lambda y, a, b: (1, 1j),
    "conjugate": lambda y, a: (1,),
}
"""The derivative of `conjugate` is by the conjugate of its operand."""

CHOICES = frozenset(("where", "heaviside", "maximum", "minimum", "fmax", "fmin"))
"""The operations whose derivative is zero where they do not use an operand."""

STEPS = frozenset(("sign", "floor", "ceil", "trunc", "rint", "floor_divide", "spacing"))
"""The operations that are constant between jumps. The sign of a complex number is not."""
