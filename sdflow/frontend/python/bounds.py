"""Interval arithmetic on scalar expressions."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sdflow.ir import Cast, Const, DType, Op, Scalar
from sdflow.ir.dtypes import BOOL, FLOAT64, kind_of


class Bounds(NamedTuple):
    """Both ends are included. `nan` says that the value may be a NaN instead.

    `given` names the int arguments and sizes that were taken to be of limited size.
    """

    low: Any
    high: Any
    nan: bool = False
    given: frozenset[str] = frozenset()

    @classmethod
    def of(cls, dtype: DType) -> Bounds:
        if dtype.kind in "iu":
            return cls(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
        return cls(0, 1) if dtype == BOOL else cls(-math.inf, math.inf, nan=True)

    @property
    def is_finite(self) -> bool:
        return bool(-math.inf < self.low and self.high < math.inf)

    def fits(self, dtype: DType) -> bool:
        return bool(Bounds.of(dtype).low <= self.low and self.high <= Bounds.of(dtype).high)

    def wrapped(self, dtype: DType) -> Bounds:
        """Those of the value once it is stored as `dtype`."""
        if kind_of(dtype) == "f":
            with np.errstate(all="ignore"):
                return self._replace(low=float(dtype.type(self.low)), high=float(dtype.type(self.high)))
        return self if dtype.kind in "iub" and self.fits(dtype) else Bounds.of(dtype)


_ANY = Bounds.of(FLOAT64)
_LONGEST_SHIFT = 128
_MONOTONIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
}


def hull(parts: Iterable[Bounds]) -> Bounds:
    lows, highs, nans, given = zip(*parts, strict=True)
    return Bounds(min(lows), max(highs), any(nans), frozenset().union(*given))


def _corners(function: Callable[..., Any], *operands: Bounds) -> tuple[Any, Any]:
    """For a function that is monotonic in each operand. Where infinities give a NaN, what is near it is near 0."""
    values = [function(*corner) for corner in itertools.product(*(operand[:2] for operand in operands))]
    values = [0.0 if value != value else value for value in values]
    return min(values), max(values)


def _size(x: Bounds) -> Bounds:
    return x._replace(low=max(x.low, -x.high, 0), high=max(x.high, -x.low))


def _of_floats(function: Callable[[Any], Any], x: Bounds) -> tuple[float, float]:
    """A rising function, with room for the last bits of a math routine."""
    with np.errstate(all="ignore"):
        low, high = (float(function(np.float64(end))) for end in x[:2])
    return low * (0.999 if low > 0 else 1.001), high * (1.001 if high > 0 else 0.999)


def ends_of(name: str, is_whole: bool, *operands: Bounds) -> tuple[Any, Any] | None:
    """Bounds of an operation's exact result, if they are known."""
    x, y = operands[0], operands[-1]
    match name:
        case _ if name in _MONOTONIC:
            return _corners(_MONOTONIC[name], x, y)
        case "negative" | "invert":
            return -x.high - (name == "invert"), -x.low
        case "absolute":
            return _size(x)[:2]
        case "remainder" if is_whole or y.low > 0:
            return min(y.low + is_whole, 0), max(y.high - is_whole, 0)
        case "floor_divide" if is_whole:
            return _corners(operator.floordiv, x, y) if y.low > 0 else (-_size(x).high, _size(x).high)
        case "bitwise_and" if max(x.low, y.low) >= 0:
            return 0, min(side.high for side in operands if side.low >= 0)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            top = 1 << max(_size(x).high, _size(y).high).bit_length()
            return 0 if min(x.low, y.low) >= 0 else -top, top - 1
        case "right_shift" if y.low >= 0:
            return _corners(lambda a, b: a >> min(b, _LONGEST_SHIFT), x, y)
        case "left_shift" if y.low >= 0 and y.high < _LONGEST_SHIFT:
            return _corners(operator.lshift, x, y)
        case "power" if is_whole and (y.high < _LONGEST_SHIFT or _size(x).high <= 1):
            top = max(_size(x).high, 1) ** max(min(y.high, _LONGEST_SHIFT), 0)
            return 0 if x.low >= 0 else -top, top
        case "divide" if y.low > 0:
            return _corners(operator.truediv, x, y) if y.is_finite else (min(x.low / y.low, 0), max(x.high / y.low, 0))
        case "power" if not is_whole and x.low > 0:
            return 0.0, math.inf
        case "sqrt":
            return _of_floats(np.sqrt, x._replace(low=max(x.low, 0), high=max(x.high, 0)))
        case "floor" | "ceil" | "rint" | "trunc":
            return _corners(lambda end: float(getattr(np, name)(end)), x)
        case "exp" | "tanh" | "arctan":
            return _of_floats(getattr(np, name), x)
        case "log" if x.low >= 0:
            return _of_floats(np.log, x)
        case "sin" | "cos":
            return -1.0, 1.0
        case "arctan2" | "arccos" | "arcsin":
            return -4.0, 4.0
        case "hypot":
            return 0.0, math.inf
    return None


def exact_bounds(node: Op, operands: Sequence[Bounds]) -> Bounds:
    """Those of an operation's result, before it wraps or is rounded."""
    if node.name == "where":
        return _chosen(node, *operands[1:])
    if node.dtype == BOOL:
        return _truth(node.name, operands) if node.args[0].dtype.kind != "c" else Bounds(0, 1)
    if node.args[0].dtype.kind not in "iuf":
        return _ANY._replace(low=0.0) if node.name == "absolute" else _ANY
    is_whole = node.dtype.kind in "iu"
    if node.name == "multiply" and node.args[0] == node.args[1]:
        operands = [_size(operands[0])] * 2
    ends, all_of = ends_of(node.name, is_whole, *operands), hull(operands)
    is_total = node.name in ("add", "subtract", "multiply", "negative", "absolute", "exp", "sin", "cos", "floor")
    nan = not is_whole and (all_of.nan or not all_of.is_finite or not is_total)
    return _ANY if ends is None else Bounds(*ends, nan, all_of.given)


def _chosen(node: Op, first: Bounds, second: Bounds) -> Bounds:
    """Python's `min` and `max` are choices."""
    test, either = node.args[0], hull([first, second])
    if not isinstance(test, Op) or test.args != node.args[1:] or second.nan:
        return either
    if test.name == "greater":
        return either._replace(low=second.low)
    return either._replace(high=second.high) if test.name == "less" else either


def _truth(name: str, operands: Sequence[Bounds]) -> Bounds:
    x, y, all_of = operands[0], operands[-1], hull(operands)
    may_hold = {
        "less": x.low < y.high,
        "less_equal": x.low <= y.high,
        "greater": x.high > y.low,
        "greater_equal": x.high >= y.low,
        "equal": x.low <= y.high and y.low <= x.high,
        "isinf": not x.is_finite,
        "isnan": x.nan,
        **dict.fromkeys(("logical_and", "bitwise_and"), x.high and y.high),
        **dict.fromkeys(("logical_or", "bitwise_or"), x.high or y.high),
    }
    return Bounds(0, int(bool(may_hold.get(name, True))), given=all_of.given)


def node_bounds(node: Scalar, operands: Sequence[Bounds]) -> Bounds:
    """Those of anything but a load or an index."""
    if isinstance(node, Const) and node.dtype.kind in "biuf" and node.value == node.value:
        return Bounds(node.value, node.value)
    if isinstance(node, Op):
        return exact_bounds(node, operands).wrapped(node.dtype)
    if not isinstance(node, Cast) or node.dtype == BOOL or node.operand.dtype.kind not in "biuf":
        return Bounds.of(node.dtype)
    (x,) = operands
    if node.dtype.kind in "iu" and node.operand.dtype.kind == "f":
        x = Bounds(int(x.low), int(x.high), given=x.given) if x.is_finite and not x.nan else _ANY
    return x.wrapped(node.dtype)
