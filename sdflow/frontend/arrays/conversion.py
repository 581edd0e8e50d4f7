"""Types: which one a computation has, and how values get there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.errstate import check_cast, raising
from sdflow.frontend.arrays.integers import content_of, members_of
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import (
    Array,
    Compound,
    Data,
    Failure,
    Listed,
    Number,
    Stream,
    Value,
    as_array,
    as_number,
    integer,
    is_number,
    kind_name,
    python_type,
)
from sdflow.frontend.arrays.views import selected
from sdflow.ir import Const, DType, Index, Scalar, const, op
from sdflow.ir.dtypes import FLOAT64, INT64, as_dtype, kind_of, widened
from sdflow.symbolic import ZERO, at_least, at_most, equal, expr, view_axis


def dtype_of(spelling: Any, default: DType = FLOAT64) -> DType:
    """A `dtype` argument."""
    try:
        return default if spelling is None else as_dtype(np.dtype(spelling))
    except TypeError as error:
        raise Failure(TypeError, str(error)) from None


def common_dtype(operands: Sequence[Data]) -> DType:
    """NumPy 2's result type."""
    strong = dict.fromkeys(data.dtype for data in operands if not data.weak)
    weak = [python_type(data.dtype)() for data in operands if data.weak]
    if len(strong) == 1 and not weak:
        return next(iter(strong))
    try:
        return as_dtype(np.result_type(*strong, *weak))
    except TypeError as error:
        if any(dtype.kind == "V" for dtype in strong):  # bfloat16 meets other types as a float32
            return as_dtype(np.result_type(*(widened(dtype) for dtype in strong), *weak))
        raise Failure(TypeError, str(error)) from None


def converted(t: ArrayTracer, data: Data, dtype: DType) -> Scalar:
    """The element as `dtype`. A Python number that does not fit raises, as in NumPy."""
    tree = data.tree
    if tree.dtype == dtype:
        return tree
    if raising():
        check_cast(t, data, dtype)
    if tree.dtype.kind == "c" and dtype.kind not in "cb":
        if data.weak:
            raise Failure(TypeError, f"a complex number cannot be converted to {dtype}")
        return op("real", tree).astype(dtype)
    if isinstance(tree, Const):
        return _constant(tree, dtype, data.weak)
    if isinstance(data, Number) and data.weak and tree.dtype.kind in "iu" and dtype.kind in "iu":
        _check_fits(t, data, dtype)
    return tree.astype(dtype)


def _constant(tree: Const, dtype: DType, weak: bool) -> Const:
    try:
        with np.errstate(all="ignore"):
            return const(tree.value if weak else np.array(tree.value, tree.dtype).astype(dtype), dtype)
    except (OverflowError, ValueError) as error:
        raise Failure(type(error), str(error)) from None


def _check_fits(t: ArrayTracer, number: Number, dtype: DType) -> None:
    own, wanted = np.iinfo(number.dtype), np.iinfo(dtype)
    low, high = max(own.min, wanted.min), min(own.max, wanted.max)
    message = f"Python integer out of bounds for {dtype}"
    if number.index is None:
        t.fail_if((number.tree < low) | (number.tree > high), OverflowError, message)
        return
    t.require(at_least(number.index, low), OverflowError, message)
    if dtype.itemsize < 8:
        t.require(at_most(number.index, high), OverflowError, message)


def can_cast(source: DType, target: DType) -> bool:
    """NumPy's rule for results that are written to an existing array."""
    ranks = {"b": 0, "u": 1, "i": 2, "f": 3, "c": 4}
    return ranks[kind_of(source)] <= ranks[kind_of(target)]


def data_of(t: ArrayTracer, value: Value) -> Data:
    """An operand: a number, an array, or nested sequences of those."""
    if isinstance(value, Array):
        return value
    if is_number(value):
        return as_number(value)
    if isinstance(value, Listed):
        return replace(content_of(t, value), stored=False)
    if isinstance(value, tuple | list | range | Stream):
        return assembled(t, value)
    if isinstance(value, Compound):
        value.before_use()
    if value is None:
        raise Failure(TypeError, "None is not a number or an array")
    if isinstance(value, Compound) and (refusal := value.refusal()):
        raise refusal
    remedy = "Take the numbers of a pandas or xarray object with np.asarray. Convert any other before the call."
    raise Unsupported(f"Expected a number or an array, not {kind_name(value)}.", t.location, remedy)


def array_of(t: ArrayTracer, value: Value) -> Array:
    return as_array(data_of(t, value))


def assembled(t: ArrayTracer, sequence: Value, dtype: DType | None = None) -> Array:
    """A new array with the members of a sequence along its first axis."""
    if isinstance(sequence, Stream) and sequence.item is integer:
        values = Index(sequence.range.at(view_axis(0)))
        return Array(values.astype(dtype or INT64), (t.larger(sequence.range.length, 0),))
    nested = (tuple, list, range, Stream)
    members = members_of(t, sequence)
    parts = [assembled(t, member, dtype) if isinstance(member, nested) else data_of(t, member) for member in members]
    if not parts:
        return t.allocate("array", dtype or FLOAT64, (ZERO,))
    dtype = dtype or common_dtype([as_array(part) for part in parts])
    message = "setting an array element with a sequence. The requested array has an inhomogeneous shape."
    for part in parts:
        if part.ndim != parts[0].ndim:
            raise Failure(ValueError, message)
        for extent, first in zip(part.shape, parts[0].shape, strict=True):
            t.require(equal(extent, first), ValueError, message)
    result = t.allocate("array", dtype, (len(parts), *parts[0].shape))
    for position, part in enumerate(parts):
        source = Array(converted(t, part, dtype), parts[0].shape)
        with t.over(source.shape) as index:
            t.assign(selected(result, 0, expr(position)).element(index), source.at(index))
    return result
