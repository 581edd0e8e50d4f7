"""NumPy's ufuncs, as formulas over broadcast operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sdflow.frontend.arrays.conversion import converted, data_of
from sdflow.frontend.arrays.selection import Selection, common_selection
from sdflow.frontend.arrays.tracer import Tracer
from sdflow.frontend.arrays.values import Array, Data, Failure, Number, Value, as_array, formula, python_type
from sdflow.frontend.arrays.views import broadcast, broadcast_shapes
from sdflow.ir import Cast, Const, DType, Index, Op, Scalar, const, op, where
from sdflow.ir.dtypes import BOOL, FLOAT64, INT64, as_dtype, kind_of
from sdflow.ir.operations import OPERATIONS
from sdflow.symbolic import at_least

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_LARGEST_FORMULA = 160
_NEGATIVE_POWER = "Integers to negative integer powers are not allowed."
_CHEAP_OPERATIONS = ("add", "subtract", "multiply", "negative", *COMPARISONS)


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    known = exponent.value if isinstance(exponent, Const) else None
    if known in (1, 2, 3, 4):
        square = base * base
        return {1: base, 2: square, 3: square * base, 4: square * square}[known]
    if kind_of(base.dtype) in "fc" and known in (0.5, -1):
        return op("sqrt", base) if known == 0.5 else const(1, base.dtype) / base
    if known is not None and base.dtype.kind == "i" and known < 0:
        raise Failure(ValueError, _NEGATIVE_POWER)
    return Op("power", (base, exponent))


def _reciprocal(x: Scalar) -> Scalar:
    return (1 / x.astype(FLOAT64)).astype(x.dtype) if x.dtype.kind in "iu" else const(1, x.dtype) / x


def _scaled(factor: float) -> Callable[[Scalar], Scalar]:
    return lambda x: x * const(factor, x.dtype)


DERIVED: dict[str, Callable[..., Scalar]] = {
    "power": _power,
    "float_power": _power,
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "positive": lambda x: x,
    "fabs": lambda x: op("absolute", x),
    "deg2rad": _scaled(math.pi / 180),
    "radians": _scaled(math.pi / 180),
    "rad2deg": _scaled(180 / math.pi),
    "degrees": _scaled(180 / math.pi),
    "expit": lambda x: 1 / (1 + op("exp", -x)),
    "logit": lambda x: op("log", x / (1 - x)),
    "xlogy": lambda x, y: where(op("equal", x, 0) & ~op("isnan", y), 0, x * op("log", y)),
    "gammaln": lambda x: op("lgamma", x),
}
"""Ufuncs that are written with the graph's operations. The others are operations themselves."""

_ON_WHOLE_NUMBERS: dict[str, Callable[[Scalar], Scalar]] = {
    **dict.fromkeys(("floor", "ceil", "trunc", "conjugate"), lambda x: x),
    **dict.fromkeys(("isnan", "isinf"), lambda x: const(False)),
    "isfinite": lambda x: const(True),
}


def is_supported(ufunc: np.ufunc) -> bool:
    return ufunc.nout == 1 and (ufunc.__name__ in DERIVED or ufunc.__name__ in OPERATIONS)


@cache
def _loop(ufunc: np.ufunc, types: tuple[Any, ...], result: DType | None) -> tuple[DType, ...]:
    """The operand types that NumPy computes with."""
    forced: dict[str, Any] = {} if result is None else {"signature": (*[None] * len(types), result)}
    try:
        return tuple(map(as_dtype, ufunc.resolve_dtypes((*types, None), **forced)[:-1]))
    except TypeError as error:
        raise Failure(TypeError, str(error)) from None


def _type_key(data: Data) -> Any:
    return python_type(data.dtype) if data.weak and data.dtype != BOOL else data.dtype


def operation(name: str, *trees: Scalar) -> Scalar:
    """A ufunc on elements that have the types of one of its loops."""
    if name in DERIVED:
        return DERIVED[name](*trees)
    if name in _ON_WHOLE_NUMBERS and trees[0].dtype.kind in "biu":
        return _ON_WHOLE_NUMBERS[name](trees[0])
    if name in COMPARISONS and trees[0].dtype != trees[1].dtype:
        return _compare_signed_with_unsigned(name, *trees)
    return op(name, *trees)


def _compare_signed_with_unsigned(name: str, left: Scalar, right: Scalar) -> Scalar:
    signed, outcome = (left, (0, 1)) if left.dtype.kind == "i" else (right, (1, 0))
    return where(signed < 0, op(name, *outcome), op(name, left.astype(np.uint64), right.astype(np.uint64)))


def apply_ufunc(t: Tracer, ufunc: np.ufunc, values: Sequence[Value], dtype: DType | None = None) -> Data:
    operands = [data_of(t, value) for value in values]
    name = ufunc.__name__
    if name in COMPARISONS and all(data.dtype.kind in "iu" for data in operands):
        operands = _comparable(operands)
    if all(data.weak for data in operands):
        operands = [Number(data.tree) for data in operands]
    types = _loop(ufunc, tuple(map(_type_key, operands)), dtype)
    if name == "power" and types[1].kind == operands[1].dtype.kind == "i" and not isinstance(operands[1].tree, Const):
        _check_exponents(t, operands[1])
    return combine(t, lambda *trees: operation(name, *trees), operands, types)


def _check_exponents(t: Tracer, exponents: Data) -> None:
    with t.over(exponents.shape) as position:
        if isinstance(tree := exponents.at(position), Index):
            t.require(at_least(tree.value, 0), ValueError, _NEGATIVE_POWER)
        else:
            t.fail_if(tree < 0, ValueError, _NEGATIVE_POWER)


def _comparable(operands: Sequence[Data]) -> list[Data]:
    """A Python int is compared by value, even if the other operand's type cannot hold it."""

    def fits(number: Data) -> bool:
        limits = [np.iinfo(data.dtype) for data in operands]
        return isinstance(number.tree, Const) and all(i.min <= number.tree.value <= i.max for i in limits)

    return [Number(data.tree.astype(INT64)) if data.weak and not fits(data) else data for data in operands]


def combine(t: Tracer, function: Callable[..., Scalar], operands: Sequence[Data], types: Sequence[DType] = ()) -> Data:
    """`function` of the operands' elements, after converting them to `types` and broadcasting them."""
    mask = common_selection(operands)
    if mask is not None:
        dense = [data.dense if isinstance(data, Selection) else data for data in operands]
        return Selection(t, mask, as_array(combine(t, function, dense, types)))
    shape = broadcast_shapes(t, [data.shape for data in operands])
    trees = []
    for data, dtype in zip(operands, types or [data.dtype for data in operands], strict=True):
        if _is_large(data.tree) or ((data.ndim < len(shape) or 1 in data.shape) and _is_repeated_work(data, shape)):
            t.settle(data)
        trees.append(broadcast(t, Array(converted(t, data, dtype), data.shape), shape).tree)
    return formula(function(*trees), shape)


def _is_large(tree: Scalar) -> bool:
    return tree.tree_size > _LARGEST_FORMULA


def _is_repeated_work(data: Data, shape: Sequence[Any]) -> bool:
    """Whether broadcasting a formula would do something costly many times over."""
    if not data.tree.operands or sum(n != 1 for n in data.shape) == sum(n != 1 for n in shape):
        return False
    steps = [node for node in data.tree.walk() if node.operands and not isinstance(node, Cast)]
    return len(steps) > 2 or any(not isinstance(node, Op) or node.name not in _CHEAP_OPERATIONS for node in steps)


def cast(t: Tracer, data: Data, dtype: DType) -> Data:
    """A new value of another type, as `astype` makes it."""
    if isinstance(data, Selection):
        return combine(t, lambda x: x, [data], [dtype])
    tree = converted(t, data, dtype)
    if isinstance(data, Array):
        return Array(tree, data.shape)
    keeps_value = dtype == INT64 or (dtype.kind in "iu" and (data.weak or dtype == data.dtype))
    return Number(tree, index=data.index if keeps_value else None)
