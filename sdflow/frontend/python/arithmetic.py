"""Operators on Python's own numbers, which raise where NumPy's warn, and never wrap."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sdflow.frontend.arrays.conversion import converted
from sdflow.frontend.arrays.drafts import Draft, Nested
from sdflow.frontend.arrays.elementwise import apply_ufunc
from sdflow.frontend.arrays.integers import index_of
from sdflow.frontend.arrays.values import Limitation, Number, Value, integer
from sdflow.frontend.python.checks import check
from sdflow.frontend.python.flags import negated
from sdflow.frontend.python.mixed import mixed
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.walking import bodies_from
from sdflow.ir import Call, Const, Op, Raise, Region, Scalar, op
from sdflow.ir.dtypes import BOOL, FLOAT64, INT64, kind_of
from sdflow.symbolic import Expr, at_least, less, product, unequal

UINT64 = np.dtype(np.uint64)
"""The type of a Python int that may need all 64 bits, as after `& 0xFFFFFFFFFFFFFFFF`."""

OVERFLOW = Limitation("a Python int needs more than 64 bits here; use a float, or reduce it at once with % or &")
_GROWING = ("add", "subtract", "multiply", "negative", "invert", "absolute", "power", "left_shift")
_DIVISIONS = ("divide", "floor_divide", "remainder")
_POLYNOMIAL: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": lambda x: x,
}
_HIGHEST_POWER = 64
_COMPLEX_POWER = Limitation("a negative number to a fractional power is complex; write complex(x) ** y")


def python_operation(t: Tracer, ufunc: np.ufunc, numbers: Sequence[Number]) -> Value:
    """Any operator but a comparison."""
    name = ufunc.__name__
    if name.startswith("bitwise") and all(number.dtype == BOOL for number in numbers):
        holds = numbers[0].holds + numbers[1].holds if name == "bitwise_and" else ()
        return Number(op(name, *(number.tree for number in numbers)), True, holds=holds)
    numbers = [Number(n.tree.astype(INT64), True) if n.dtype == BOOL else n for n in numbers]
    are_ints = all(number.dtype.kind in "iu" for number in numbers)
    if name in _DIVISIONS:
        _check_divisor(t, numbers[1])
    if are_ints and name != "divide" and not (name == "power" and _is_negative_exponent(t, numbers[1])):
        return _on_ints(t, name, numbers)
    if name == "power":
        return _power(t, *numbers)
    result = apply_ufunc(t, ufunc, numbers).tree
    if name == "absolute" and numbers[0].dtype.kind == "c":
        check(t, overflowed(result, numbers[0].tree), OverflowError, "absolute value too large")
    return Number(result, True)


def _check_divisor(t: Tracer, divisor: Number) -> None:
    if divisor.index is not None:
        t.require(unequal(divisor.index, 0), ZeroDivisionError, "division by zero")
    elif not isinstance(divisor.tree, Const) or divisor.tree.value == 0:
        check(t, op("equal", divisor.tree, 0), ZeroDivisionError, "division by zero")


def _is_negative_exponent(t: Tracer, exponent: Number) -> bool:
    index = index_of(t, exponent)
    if t.holds(less(index, 0)):
        return True
    t.require(at_least(index, 0), ValueError, Limitation("an int to a power of varying sign: make the base a float"))
    return False


def _power(t: Tracer, base: Number, exponent: Number) -> Value:
    x, y = (converted(t, n, n.dtype if n.dtype.kind == "c" else FLOAT64) for n in (base, exponent))
    result = apply_ufunc(t, np.power, [Number(x), Number(y)]).tree
    is_negative = y < 0 if y.dtype == FLOAT64 else (op("real", y) < 0) | op("not_equal", op("imag", y), 0)
    check(t, op("equal", x, 0) & is_negative & op("isfinite", y), ZeroDivisionError, "zero to a negative power")
    if not isinstance(y, Const) or y.dtype != FLOAT64 or not -0.9 < y.value <= 1:
        check(t, overflowed(result, x, y), OverflowError, "the power is too large for a float")
    is_whole = exponent.dtype != FLOAT64 or (isinstance(y, Const) and y.value % 1 == 0)
    if result.dtype != FLOAT64 or is_whole:
        return Number(result, True)
    turns = Number(is_fractional_power_of_negative(x, y), True)
    if not t.strategy.is_complex:
        check(t, turns.tree, ValueError, _COMPLEX_POWER)
        return Number(result, True)
    size, angle = op("power", -x, y), y * math.pi
    turned = Number(op("complex", size * op("cos", angle), size * op("sin", angle)), True)
    return mixed([(turns, turned), (negated(turns), Number(result, True))])


def may_turn_complex(root: Draft) -> bool:
    """Whether a program has such a power and works on numbers alone. In any other, two types would cost too much."""
    items = [item for body in bodies_from(root) for item in body.flat()]
    has_arrays = any(
        isinstance(item, Call) or (isinstance(item, Nested) and not isinstance(item.nest, Region)) for item in items
    )
    return not has_arrays and any(isinstance(item, Raise) and item.message == _COMPLEX_POWER for item in items)


def is_fractional_power_of_negative(x: Scalar, y: Scalar) -> Scalar:
    return (x < 0) & op("isfinite", x) & (op("floor", y) < y)


def overflowed(result: Scalar, *operands: Scalar) -> Scalar:
    outcome = op("isinf", result)
    for operand in operands:
        outcome &= op("isfinite", operand)
    return outcome


def _on_ints(t: Tracer, name: str, numbers: Sequence[Number]) -> Value:
    if name.endswith("shift") and numbers[1].index is not None:
        t.require(at_least(numbers[1].index, 0), ValueError, "negative shift count")
    elif name.endswith("shift"):
        check(t, numbers[1].tree < 0, ValueError, "negative shift count")
    is_signed = all(number.dtype == INT64 for number in numbers)
    if name not in _GROWING and not is_signed:
        return _on_unsigned(t, name, numbers)
    exact = as_expression(t, name, numbers) if is_signed else None
    if name in _GROWING and not (exact is not None and exact.is_constant):
        operations = (Op(name, tuple(number.tree for number in numbers)),) if is_signed else ()
        check(t, leaves_64_bits(name, numbers), OverflowError, OVERFLOW, operations)
    if exact is not None:
        return integer(exact)
    if name == "floor_divide":
        is_too_large = op("equal", numbers[0].tree, -(2**63)) & op("equal", numbers[1].tree, -1)
        check(t, is_too_large, OverflowError, OVERFLOW)
    return Number(_wrapped(name, numbers), True)


def _wrapped(name: str, numbers: Sequence[Number]) -> Scalar:
    trees = [number.tree.astype(INT64) for number in numbers]
    return trees[0] if name == "positive" else Op(name, tuple(trees))


def leaves_64_bits(name: str, numbers: Sequence[Number]) -> Scalar:
    """Whether the exact result of an operation is not the one that wraps."""
    result, first, last = _wrapped(name, numbers), numbers[0].tree, numbers[-1].tree
    if name in ("add", "subtract") and first.dtype == last.dtype == INT64:
        return op("not_equal", result < first, last < 0 if name == "add" else last > 0)
    floats = [number.tree.astype(FLOAT64) for number in numbers]
    if name == "left_shift":
        estimate = floats[0] * op("exp2", floats[1])
    else:
        estimate = op("negative" if name == "invert" else name, *floats)
    return is_far_from(estimate, result)


def is_far_from(estimate: Scalar, wrapped: Scalar) -> Scalar:
    """A result that has wrapped is off by a multiple of 2**64, which even a rough float shows."""
    return op("absolute", estimate - wrapped.astype(FLOAT64)) > 2.0**62


def _on_unsigned(t: Tracer, name: str, numbers: Sequence[Number]) -> Number:
    """An operation whose result is no longer than its operands, of which one may need all 64 bits."""
    if name == "positive":
        return replace(numbers[0])
    for number in numbers:
        if number.dtype == INT64 and name != "bitwise_and":
            check(t, number.tree < 0, OverflowError, OVERFLOW, ())
    result, last = Op(name, tuple(number.tree.astype(UINT64) for number in numbers)), numbers[1].tree
    known = last.value if isinstance(last, Const) else 0
    is_short = {
        "right_shift": known >= 1,
        "floor_divide": known >= 2,
        "remainder": last.dtype == INT64,
        "bitwise_and": 0 < known < 2**63,
    }
    return Number(result.astype(INT64) if is_short.get(name) else result, True)


def as_expression(t: Tracer, name: str, numbers: Sequence[Number]) -> Expr | None:
    """The result of an operation on integers as an integer expression, if there is one."""
    indices = [t.guards.normal(number.index) for number in numbers if number.index is not None]
    result = _expression(t, name, indices) if len(indices) == len(numbers) else None
    is_small = result is not None and (result.is_constant or all(abs(factor) < 2**63 for _, factor in result.terms))
    return result if is_small else None


def _expression(t: Tracer, name: str, indices: Sequence[Expr]) -> Expr | None:
    first, last = indices[0], indices[-1]
    if name in _POLYNOMIAL:
        return _POLYNOMIAL[name](*indices)
    if name == "absolute":
        return t.larger(first, -first)
    if name in ("floor_divide", "remainder") and t.holds(unequal(last, 0)):
        return first // last if name == "floor_divide" else first % last
    if name in ("power", "left_shift", "right_shift"):
        count = t.fixed(last) if 0 <= (t.guards.example(last) or 0) <= _HIGHEST_POWER else None
        if count is not None and name == "power":
            return product([first] * count) if len(first.terms) == 1 or count <= 3 else None
        if count is not None:
            return first * (1 << count) if name == "left_shift" else first // (1 << count)
    return None


def python_int(t: Tracer, number: Number) -> Value:
    """`int(number)`."""
    if number.index is not None:
        return integer(number.index)
    if kind_of(number.dtype) == "f":
        x = number.tree.astype(np.promote_types(number.dtype, np.float32))
        check(t, op("isnan", x), ValueError, "cannot convert float NaN to integer")
        if t.catches(OverflowError):
            check(t, op("isinf", x), OverflowError, "cannot convert float infinity to integer")
        check(
            t, op("absolute", x) >= 2.0**63, OverflowError, Limitation("this float is too large for an int of 64 bits")
        )
    return Number(number.tree if number.dtype == UINT64 else converted(t, number, INT64), True)
