"""Arithmetic on what DaCe's expressions stand for. Integers stay index expressions for as long as they can."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sdflow.errors import SdflowError
from sdflow.frontend.dace.parts import no_counterpart, quoted
from sdflow.ir import Const, DType, Index, Scalar, ScalarLike, op, scalar
from sdflow.ir.dtypes import BOOL, FLOAT64, INT32, INT64, kind_of
from sdflow.ir.operations import OPERATIONS
from sdflow.symbolic import ONE, Expr, ceil_div, expr, maximum, minimum, product
from sdflow.symbolic.parse import MAX_TERMS

_LONGEST_INDEX = 2000
_HIGHEST_POWER = 64


@dataclass(frozen=True)
class Ratio:
    """A quotient of integers, which SymPy writes inside `floor` and `ceiling`. The divisor is taken to be positive."""

    dividend: Expr
    divisor: Expr = ONE


Value: TypeAlias = Scalar | Expr | Ratio | float | complex

_ON_INDICES: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": lambda a, b: _times(a, b),
    "negative": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "minimum": minimum,
    "maximum": maximum,
    "absolute": lambda value: maximum(value, -value),
}
_WIDENING = ("add", "subtract", "multiply", "negative", "power", "left_shift", "floor_divide", "remainder")
_ROUNDING = ("floor", "ceil", "trunc", "rint")


def apply(name: str, *operands: Value) -> Value:
    """One of the IR's operations."""
    if len(operands) != OPERATIONS[name].arity:
        raise SdflowError(f"{name} takes {OPERATIONS[name].arity} operands, not {len(operands)}.")
    exact = _exactly(name, operands)
    if exact is not None:
        return exact
    if name in _ROUNDING and is_integer(operands[0]):
        return operands[0]
    if name == "negative" and isinstance(operands[0], float | complex):
        return -operands[0]
    if name == "where":
        return op(name, truth(operands[0]), *_promoted(name, operands[1:]))
    return op(name, *_promoted(name, operands))


def _exactly(name: str, operands: tuple[Value, ...]) -> Expr | Ratio | None:
    indices = [operand for operand in operands if isinstance(operand, Expr)]
    if len(indices) == len(operands):
        if name in _ON_INDICES:
            return _bounded(_ON_INDICES[name](*indices))
        if name == "power" and indices[1].is_constant and 0 <= indices[1].offset <= _HIGHEST_POWER:
            power = ONE
            for _ in range(indices[1].offset):
                power = _times(power, indices[0])
            return power
    ratios = [o if isinstance(o, Ratio) else Ratio(o) for o in operands if isinstance(o, Ratio | Expr)]
    if len(ratios) < len(operands):
        return None
    a, b = ratios[0], ratios[-1]
    match name:
        case "add" | "subtract":
            left, right = _times(a.dividend, b.divisor), _times(b.dividend, a.divisor)
            return Ratio(left + right if name == "add" else left - right, _times(a.divisor, b.divisor))
        case "multiply":
            return Ratio(_times(a.dividend, b.dividend), _times(a.divisor, b.divisor))
        case "divide":
            return Ratio(_times(a.dividend, b.divisor), _times(a.divisor, b.dividend))
        case "negative":
            return Ratio(-a.dividend, a.divisor)
        case "floor":
            return _bounded(a.dividend // a.divisor)
        case "ceil":
            return _bounded(ceil_div(a.dividend, a.divisor))
    return None


def _times(a: Expr, b: Expr) -> Expr:
    if len(a.terms) * len(b.terms) > MAX_TERMS:
        raise SdflowError(f"An integer expression has more than {MAX_TERMS} terms.", remedy="Simplify it.")
    return _bounded(product((a, b)))


def _bounded(value: Expr) -> Expr:
    """Symbols are put into one another, which could double an expression at each step."""
    if any(abs(factor) >= 2**64 for _, factor in value.terms) or len(str(value)) > _LONGEST_INDEX:
        raise SdflowError("An integer expression is too large.", remedy="Simplify it, and keep it within 64 bits.")
    return value


def _promoted(name: str, operands: tuple[Value, ...]) -> list[ScalarLike]:
    """Integers are widened as in C, and all else follows NumPy."""
    typed: list[ScalarLike] = [as_scalar(o) if isinstance(o, Ratio) else o for o in operands]
    if not all(map(is_integer, typed)):
        exact = "f" in OPERATIONS[name].kinds and "i" not in OPERATIONS[name].kinds and name != "ldexp"
        is_weak = not any(isinstance(o, Scalar) and kind_of(o.dtype) in "fc" for o in typed)
        return [o.astype(FLOAT64) if exact and is_weak and isinstance(o, Scalar) else o for o in typed]
    if "i" not in OPERATIONS[name].kinds and "f" in OPERATIONS[name].kinds:
        return [scalar(o, FLOAT64) for o in typed]
    dtypes = [_integer_dtype(o) for o in operands] + [INT32] * (name in _WIDENING)
    dtype = np.result_type(*dtypes)
    if np.dtype(np.uint32) in dtypes and all(_is_unsigned(o) for o in operands):
        dtype = np.result_type(*(d for d in dtypes if d.kind == "u"))
    return [converted(o, dtype if dtype.kind != "f" else np.dtype(np.uint64)) for o in operands]


def _integer_dtype(value: Value) -> DType:
    if isinstance(value, Scalar):
        return value.dtype
    return INT32 if isinstance(value, Expr) and value.is_constant and abs(value.offset) < 2**31 else INT64


def _is_unsigned(value: Value) -> bool:
    if isinstance(value, Expr):
        return value.is_constant and 0 <= value.offset < 2**32
    return isinstance(value, Scalar) and value.dtype.kind in "bu"


def is_integer(value: Value | ScalarLike) -> bool:
    return isinstance(value, Expr) or (isinstance(value, Scalar) and value.dtype.kind in "biu")


def as_scalar(value: Value) -> Scalar:
    if isinstance(value, Ratio):
        return scalar(value.dividend, FLOAT64) / scalar(value.divisor, FLOAT64)
    return scalar(value)


def converted(value: Value, dtype: DType) -> Scalar:
    """As an assignment in C converts it."""
    if isinstance(value, Expr) and value.is_constant and dtype.kind in "iu":
        return Const(np.array(value.offset % 2**64, np.uint64).astype(dtype).item(), dtype)
    return as_scalar(value).astype(dtype)


def truth(value: Value) -> Scalar:
    value = as_scalar(value)
    return value if value.dtype == BOOL else op("not_equal", value, 0)


def cast(dtype: DType, value: Value, *imaginary: Value) -> Value:
    if imaginary:
        return converted(apply("complex", value, *imaginary), dtype)
    if isinstance(value, Expr) and dtype == INT32:
        return value
    return Index(value) if isinstance(value, Expr) and dtype == INT64 else converted(value, dtype)


def c_operands(*operands: Value) -> list[Value]:
    """After C's usual arithmetic conversions. Index expressions stay as they are among themselves."""
    if all(isinstance(operand, Expr) for operand in operands):
        return list(operands)
    inexact = [as_scalar(operand).dtype for operand in operands if not is_integer(operand)]
    widest = max((INT32, *map(_integer_dtype, operands)), key=lambda dtype: (dtype.itemsize, dtype.kind == "u"))
    return [converted(operand, np.result_type(*inexact) if inexact else widest) for operand in operands]


def c_binary(name: str, left: Value, right: Value) -> Value:
    if name.endswith("_shift"):
        (left,) = c_operands(converted(left, _integer_dtype(left)))
        return apply(name, left, converted(right, as_scalar(left).dtype))
    left, right = c_operands(left, right)
    if name == "divide" and is_integer(left):
        return apply("floor_divide", apply("subtract", left, c_remainder(left, right)), right)
    return c_remainder(left, right) if name == "remainder" else apply(name, left, right)


def c_remainder(dividend: Value, divisor: Value) -> Value:
    """It has the dividend's sign."""
    if isinstance(dividend, Expr) and isinstance(divisor, Expr):
        size = maximum(divisor, -divisor)
        return _bounded(maximum(dividend, 0) % size - maximum(-dividend, 0) % size)
    return apply("fmod", dividend, divisor)


def _round_half_away(x: Value) -> Value:
    if is_integer(x):
        return x
    whole = apply("trunc", x)
    return apply(
        "copysign", apply("add", whole, apply("trunc", apply("multiply", apply("subtract", x, whole), 2.0))), x
    )


def _single(name: str) -> Callable[..., Value]:
    return lambda *operands: apply(name, *(converted(operand, np.dtype(np.float32)) for operand in operands))


def _folded(name: str) -> Callable[..., Value]:
    def fold(first: Value, *others: Value) -> Value:
        if len(others) > _HIGHEST_POWER:
            raise SdflowError(f"{name} has more than {_HIGHEST_POWER} operands.", remedy="Split it up.")
        for other in others:
            first = apply(name, first, other)
        return first

    return fold


def _part(name: str, of_real: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda z: apply(name, z) if as_scalar(z).dtype.kind == "c" else of_real(z)


def _integer(value: Value) -> Value:
    if isinstance(value, Ratio) and value.divisor == 1:
        return value.dividend
    return value if isinstance(value, Expr) else converted(value, INT64)


_OTHER_NAMES = {
    "absolute": "abs Abs fabs",
    "arctan2": "atan2",
    "ceil": "ceiling",
    "conjugate": "conj",
    "equal": "Eq",
    "floor_divide": "int_floor int_floor_ni py_floor __int_floor",
    "fmod": "Mod_float",
    "gamma": "tgamma",
    "greater": "Gt",
    "greater_equal": "Ge",
    "invert": "bitwise_invert bitwise_not __bitwise_invert",
    "less": "Lt",
    "less_equal": "Le",
    "logical_not": "Not",
    "not_equal": "Ne",
    "power": "pow Pow ipow",
    "remainder": "Mod mod py_mod PyMod FtnModulo Modulo Modulo_float",
    "rint": "round",
    "sign": "sgn sign_numpy_2",
    "where": "IfExpr",
} | {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_OTHER_NAMES |= {
    name: f"__{name}" for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")
}
_OPERATION_NAMED = {name: name for name in OPERATIONS} | {
    other: name for name, others in _OTHER_NAMES.items() for other in others.split()
}
_COMPOSED: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("min", "Min"), _folded("minimum")),
    **dict.fromkeys(("max", "Max"), _folded("maximum")),
    **dict.fromkeys(("And", "AND"), _folded("logical_and")),
    **dict.fromkeys(("Or", "OR"), _folded("logical_or")),
    **dict.fromkeys(("real", "re"), _part("real", lambda x: x)),
    **dict.fromkeys(("imag", "im"), _part("imag", lambda x: converted(expr(0), as_scalar(x).dtype))),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: apply("multiply", x, math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: apply("multiply", x, 180 / math.pi)),
    **dict.fromkeys(("iround", "ROUND"), lambda x: _integer(apply("rint", x))),
    **dict.fromkeys(("CMod", "FtnMod", "cpp_mod"), c_remainder),
    **{f"{name}f": _single(name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "erf")},
    "c_round": _round_half_away,
    "c_pow": lambda x, y: apply("power", *c_operands(x, converted(y, FLOAT64) if is_integer(y) else y)),
    "SymExpr": lambda exact, approximate: exact,
    "int": _integer,
    "ifloor": lambda x: _integer(apply("floor", x)),
    "int_ceil": lambda a, b: apply("floor_divide", apply("add", a, apply("subtract", b, ONE)), b),
    "float": lambda x: converted(x, FLOAT64),
    "heaviside": lambda x, at_zero=0.0: apply("heaviside", x, at_zero),
    "reciprocal": lambda x: apply("divide", ONE, x),
    "rsqrt": lambda x: apply("divide", ONE, apply("sqrt", x)),
    "np_float_pow": lambda x, y: apply("power", converted(x, np.promote_types(as_scalar(x).dtype, FLOAT64)), y),
}
FUNCTIONS = _COMPOSED.keys() | _OPERATION_NAMED.keys()

NUMBERS: dict[str, Value] = {
    **dict.fromkeys(("inf", "oo", "INFINITY", "Infinity"), math.inf),
    **dict.fromkeys(("nan", "NAN", "NaN"), math.nan),
    **dict.fromkeys(("pi", "M_PI"), math.pi),
    "true": Const(True, BOOL),
    "false": Const(False, BOOL),
}


def call(name: str, *operands: Value) -> Value:
    """A function of DaCe's runtime, of SymPy or of `math`."""
    if name in _COMPOSED:
        return _COMPOSED[name](*operands)
    if name not in _OPERATION_NAMED:
        raise no_counterpart(f"the function {quoted(name)}")
    return apply(_OPERATION_NAMED[name], *operands)
