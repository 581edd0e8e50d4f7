"""NumPy's ufuncs, as formulas over broadcast operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import converted, data_of
from sdflow.frontend.arrays.errstate import check_elements, check_wrapping, raising
from sdflow.frontend.arrays.selection import Selection, common_selection
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Data, Failure, Number, Value, as_array, formula, python_type
from sdflow.frontend.arrays.views import broadcast, broadcast_shapes
from sdflow.ir import Cast, Const, DType, Index, Op, Scalar, const, op, where
from sdflow.ir.dtypes import BOOL, FLOAT64, INT64, as_dtype, kind_of
from sdflow.ir.operations import OPERATIONS
from sdflow.symbolic import at_least

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_LARGEST_FORMULA = 160
_NEGATIVE_POWER = "Integers to negative integer powers are not allowed."
SPECIAL = ("erf", "erfc", "expit", "gamma", "gammaln", "logit", "xlogy")
"""The ufuncs of scipy.special."""

_CHEAP_OPERATIONS = ("add", "subtract", "multiply", "negative", *COMPARISONS)


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    known = exponent.value if isinstance(exponent, Const) else None
    if known in (1, 2, 3, 4):
        square = base * base
        return {1: base, 2: square, 3: square * base, 4: square * square}[known]
    if kind_of(base.dtype) in "fc" and known in (0.5, -1):
        return op("sqrt", base) if known == 0.5 else const(1, base.dtype) / base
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
def _loop(ufunc: np.ufunc, types: tuple[Any, ...], result: DType | None, casting: str) -> tuple[DType, ...]:
    """The operand types that NumPy computes with."""
    forced: dict[str, Any] = {} if result is None else {"signature": (*[None] * len(types), result)}
    forced |= {"casting": casting} if casting == "unsafe" else {}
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


def apply_ufunc(
    t: ArrayTracer,
    ufunc: np.ufunc,
    values: Sequence[Value],
    dtype: DType | None = None,
    mask: Data | None = None,
    casting: str = "same_kind",
) -> Data:
    """Elements where `mask` is false raise nothing. Nor does an operation on Python's numbers alone."""
    operands = [data_of(t, value) for value in values]
    name, is_python = ufunc.__name__, all(data.weak for data in operands)
    if name in COMPARISONS and all(data.dtype.kind in "iu" for data in operands):
        operands = _comparable(operands)
    if all(data.weak for data in operands):
        operands = [Number(data.tree) for data in operands]
    types = _loop(ufunc, tuple(map(_type_key, operands)), dtype, casting)
    if name == "power" and types[1].kind == operands[1].dtype.kind == "i":
        _check_exponents(t, operands, mask)
    if name in SPECIAL and types[0].kind == "c":
        raise Unsupported(f"{name} of complex numbers cannot be compiled.", t.location, "Call it outside the function.")
    is_scipys = getattr(np, name, None) is not ufunc  # those do not heed np.errstate
    signals = "" if is_python or is_scipys or name in COMPARISONS else name
    return combine(t, lambda *trees: operation(name, *trees), operands, types, signals, mask)


def _check_exponents(t: ArrayTracer, operands: Sequence[Data], mask: Data | None) -> None:
    base, exponents = operands
    if type(base) is Array and any(t.guards.example(t.guards.normal(n)) == 0 and t.same(n, 0) for n in base.shape):
        return
    if mask is not None:
        exponents = combine(t, lambda m, x: where(m, x, 0), [mask, exponents], [BOOL, exponents.dtype])
    if isinstance(exponents.tree, Const) and exponents.tree.value >= 0:
        return
    if isinstance(exponents.tree, Const):
        raise Failure(ValueError, _NEGATIVE_POWER)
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

    return [Number(data.tree) if data.weak and not fits(data) else data for data in operands]


def combine(
    t: ArrayTracer,
    function: Callable[..., Scalar],
    operands: Sequence[Data],
    types: Sequence[DType] = (),
    signals: str = "",
    mask: Data | None = None,
) -> Data:
    """`function` of the operands' elements, after converting them to `types` and broadcasting them.

    It `signals` the floating-point errors of the ufunc of that name, where `mask` is true.
    """
    selected, is_checked = common_selection(operands), bool(signals and raising())
    if selected is not None and not is_checked:
        dense = [data.dense if isinstance(data, Selection) else data for data in operands]
        return Selection(t, selected, as_array(combine(t, function, dense, types)))
    shape = broadcast_shapes(t, [data.shape for data in (*operands, mask) if data is not None])
    arrays = []
    for data, dtype in zip(operands, types or [data.dtype for data in operands], strict=True):
        if _is_large(data.tree) or ((data.ndim < len(shape) or 1 in data.shape) and _is_repeated_work(data, shape)):
            t.settle(data)
        arrays.append(broadcast(t, Array(converted(t, data, dtype), data.shape), shape))
    trees = [array.tree for array in arrays]
    result = formula(function(*trees), shape)
    if isinstance(result, Array):
        result.location = t.location
        whole = [x for x in operands if isinstance(x, Array) and x.ndim == len(shape) and 1 not in x.shape]
        result.by_rows = any(x.by_rows for x in whole if not x.stored) or None
        result.is_ndarray = all(isinstance(data, Array) and data.is_ndarray for data in operands if not data.weak)
    if is_checked:
        chosen = None if mask is None else broadcast(t, as_array(mask), shape)
        check_elements(t, signals, arrays, t.settle(result), chosen)
    if is_checked and all(isinstance(data, Number) for data in operands):
        check_wrapping(t, signals, trees, result.tree)
    return result


def _is_large(tree: Scalar) -> bool:
    return tree.tree_size > _LARGEST_FORMULA


def _is_repeated_work(data: Data, shape: Sequence[Any]) -> bool:
    """Whether broadcasting a formula would do something costly many times over."""
    if not data.tree.operands or sum(n != 1 for n in data.shape) == sum(n != 1 for n in shape):
        return False
    steps = [node for node in data.tree.walk() if node.operands and not isinstance(node, Cast)]
    return len(steps) > 2 or any(not isinstance(node, Op) or node.name not in _CHEAP_OPERATIONS for node in steps)


def cast(t: ArrayTracer, data: Data, dtype: DType) -> Data:
    """A new value of another type, as `astype` makes it."""
    if isinstance(data, Selection) and not raising():
        return combine(t, lambda x: x, [data], [dtype])
    tree = converted(t, data, dtype)
    if isinstance(data, Array):
        return Array(tree, data.shape)
    keeps_value = dtype == INT64 or (dtype.kind in "iu" and (data.weak or dtype == data.dtype))
    return Number(tree, index=data.index if keeps_value else None)
