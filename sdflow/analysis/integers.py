"""Read ranges, derived indices and scalar trees as statements about integers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from sdflow.ir import Axis, Cast, Const, Derivation, Element, Fuse, Index, Loop, Map, Op, Scalar, Split
from sdflow.ir.dtypes import BOOL, INT64
from sdflow.symbolic import (
    ZERO,
    Condition,
    Expr,
    Range,
    Subset,
    at_least,
    at_most,
    equal,
    expr,
    less,
    maximum,
    minimum,
    sym,
    unequal,
)
from sdflow.symbolic.estimates import exact_quotient

FALSE = at_least(-1, 0)

_LARGEST = 1000
"""A scalar of more nodes is left opaque: an integer expression shares no parts, so it could be exponentially larger."""

_ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": exact_quotient,
    "remainder": operator.mod,
    "minimum": minimum,
    "maximum": maximum,
    "absolute": lambda value: maximum(value, -value),
}
_COMPARISONS: dict[str, Callable[[Expr, Expr], Condition]] = {
    "less": less,
    "less_equal": at_most,
    "greater": lambda left, right: less(right, left),
    "greater_equal": at_least,
    "equal": equal,
    "not_equal": unequal,
}


@lru_cache(maxsize=4096)
def axis_conditions(axis: Axis) -> tuple[Condition, ...]:
    """What holds for an index that takes a value of its range."""
    start, stop, step, index = axis.range.start, axis.range.stop, axis.range.step, axis.index
    if axis.range.descends:
        conditions = [less(stop, start), at_most(index, start), less(stop, index)]
    else:
        conditions = [less(start, stop), at_least(step, 1), at_least(index, start), less(index, stop)]
    if step not in (1, -1):
        conditions.append(equal((index - start) % step, 0))
    return tuple(conditions)


def axes_of(scope: Element) -> tuple[Axis, ...]:
    """The indices of a map, derived ones included, or that of a loop."""
    if isinstance(scope, Loop):
        return (scope.axis,) if scope.axis else ()
    return scope.axes if isinstance(scope, Map) else ()


def view_conditions(subset: Subset) -> tuple[Condition, ...]:
    """What holds for the axes `_0`, `_1`, ... of a subset."""
    axes = (Axis(f"_{at}", Range.of(extent)) for at, extent in enumerate(subset.shape))
    return tuple(condition for axis in axes for condition in axis_conditions(axis))


@lru_cache(maxsize=4096)
def derivation_conditions(derivation: Derivation) -> tuple[Condition, ...]:
    """What holds for derived indices in an iteration that is not skipped."""
    conditions = [condition for axis in derivation.axes for condition in axis_conditions(axis)]
    if isinstance(derivation, Split):
        conditions.append(equal(derivation.axis.index, derivation.values[0]))
    elif isinstance(derivation, Fuse) and derivation.axes:
        flat = ZERO
        for axis in derivation.axes:
            flat = flat * axis.length + axis.position
        conditions.append(equal(sym(derivation.source), flat))
    return tuple(conditions)


def as_expr(value: Scalar, unknown: Callable[[Scalar], Expr | None] = lambda value: None) -> Expr | None:
    """An integer scalar as an expression. `unknown` may name the parts that are no index arithmetic."""
    if isinstance(value, Index):
        return value.value
    if isinstance(value, Const) and value.dtype.kind in "biu":
        return expr(int(value.value))
    if isinstance(value, Cast) and value.dtype.kind in "iu" and np.can_cast(value.operand.dtype, value.dtype):
        return as_expr(value.operand, unknown)
    if isinstance(value, Op) and value.dtype == INT64 and value.name in _ARITHMETIC and value.tree_size <= _LARGEST:
        args = [as_expr(arg, unknown) for arg in value.args]
        return None if any(arg is None for arg in args) else _ARITHMETIC[value.name](*args)
    return unknown(value)


def implied(test: Scalar | None, outcome: bool = True) -> tuple[Condition, ...]:
    """What follows for symbols when a test has this outcome. The parts that read data say nothing."""
    if test is None:
        return () if outcome else (FALSE,)
    if isinstance(test, Const):
        return () if bool(test.value) == outcome else (FALSE,)
    if isinstance(test, Cast) and test.operand.dtype.kind in "iu":
        test = Op("not_equal", (test.operand, Const(0, test.operand.dtype)))
    if not isinstance(test, Op) or test.dtype != BOOL or test.tree_size > _LARGEST:
        return ()
    if test.name in ("logical_not", "invert"):
        return implied(test.args[0], not outcome)
    if test.name in ("logical_and", "bitwise_and", "logical_or", "bitwise_or"):
        left, right = (implied(arg, outcome) for arg in test.args)
        return left + right if test.name.endswith("and") == outcome else _either(left, right)
    if test.name not in _COMPARISONS or test.args[0].dtype.kind not in "iu":
        return ()
    first, second = map(as_expr, test.args)
    if first is None or second is None:
        return ()
    condition = _COMPARISONS[test.name](first, second)
    return (condition if outcome else condition.negated(),)


def margin(condition: Condition) -> Expr:
    """An expression that is not negative exactly when the condition holds."""
    value = condition.value
    if condition.relation == ">=":
        return value
    return minimum(value, -value) if condition.relation == "==" else maximum(value - 1, -value - 1)


def _either(left: tuple[Condition, ...], right: tuple[Condition, ...]) -> tuple[Condition, ...]:
    if not left or not right:
        return ()
    return (at_least(maximum(minimum(*map(margin, left)), minimum(*map(margin, right))), 0),)
