"""Elementwise functions."""

from __future__ import annotations

import numpy as np

from sdflow.frontend.arrays import gathering
from sdflow.frontend.arrays.conversion import array_of, common_dtype, converted, data_of, dtype_of
from sdflow.frontend.arrays.elementwise import apply_ufunc, cast, combine
from sdflow.frontend.arrays.errstate import raising
from sdflow.frontend.arrays.indexing import subscript
from sdflow.frontend.arrays.integers import constant_of
from sdflow.frontend.arrays.selection import is_lazy
from sdflow.frontend.arrays.storing import check_cast, store_result
from sdflow.frontend.arrays.values import Array, Data, Failure, Number, Value, as_array
from sdflow.frontend.arrays.views import with_new_axes
from sdflow.frontend.numpy.functions.creation import array
from sdflow.frontend.numpy.rehearsal import rehearse
from sdflow.frontend.numpy.table import implements, on_host, ufunc_method
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Scalar, const, op, where
from sdflow.ir.dtypes import BOOL, FLOAT64


@ufunc_method("__call__")
def call(
    t: Tracer,
    ufunc: np.ufunc,
    *operands: Value,
    out: Value = None,
    where: Value = True,
    dtype: Value = None,
    casting: str = "same_kind",
) -> Value:
    if len(operands) == ufunc.nin + 1:
        operands, out = operands[:-1], operands[-1]
    if len(operands) != ufunc.nin:
        raise Failure(TypeError, f"{ufunc.__name__}() takes {ufunc.nin} inputs, but {len(operands)} were given")
    out, name = out[0] if isinstance(out, tuple) else out, f"ufunc {ufunc.__name__!r}"
    if casting != "same_kind":
        rehearse(t, ufunc, operands, {"dtype": dtype, "casting": casting}, {"casting": "unsafe"}, out)
    mask = None if where is True else data_of(t, where)
    if mask is not None and mask.dtype != BOOL:
        raise Failure(TypeError, f"Cannot cast array data from dtype('{mask.dtype}') to dtype('bool')")
    inputs = [data_of(t, operand) for operand in operands]
    if casting == "unsafe" and dtype_of(dtype, np.dtype(complex)).kind != "c":
        inputs = [as_array(data) if data.dtype.kind == "c" else data for data in inputs]
    if not any(isinstance(data, Array) for data in inputs):  # not an operator on scalars, which has other errors
        inputs = [data if data.weak and not all(other.weak for other in inputs) else as_array(data) for data in inputs]
    result = apply_ufunc(t, ufunc, inputs, None if dtype is None else dtype_of(dtype), mask, casting)
    if out is None:
        return result
    t.settle_held()
    if casting == "unsafe":
        result = cast(t, result, out.dtype)
    if mask is not None:
        check_cast(result, out, name)
        result = where_(t, mask, result, result.dtype.type(0)) if raising() else result  # or the cast might raise
        result = where_(t, mask, cast(t, result, out.dtype), out)
    store_result(t, out, result, name)
    return out


@ufunc_method("outer")
def outer(t: Tracer, ufunc: np.ufunc, a: Value, b: Value, dtype: Value = None) -> Value:
    left, right = array_of(t, a), array_of(t, b)
    return call(t, ufunc, with_new_axes(left, range(left.ndim, left.ndim + right.ndim)), right, dtype=dtype)


@ufunc_method("at")
def at(t: Tracer, ufunc: np.ufunc, a: Array, indices: Value, b: Value = None) -> None:
    if (b is None) != (ufunc.nin == 1):
        raise Failure(ValueError, f"{ufunc.__name__}.at takes {ufunc.nin} operands")
    t.settle_held()
    gathering.update(t, ufunc, subscript(t, t.settle(a), indices), None if b is None else data_of(t, b))


@implements(np.where)
def where_(t: Tracer, condition: Value, x: Value = None, y: Value = None) -> Value:
    if x is None and y is None:
        return nonzero(t, condition)
    sides = [data_of(t, x), data_of(t, y)]
    dtype = common_dtype(sides)
    for at, side in enumerate((x, y)):
        if isinstance(side, int) and dtype.kind in "iu":  # whether it wraps or raises depends on NumPy's version
            sides[at] = data_of(t, on_host(np.where, True, side, dtype.type(0))[()])
    return combine(t, where, [data_of(t, condition), *sides], [BOOL, dtype, dtype])


@implements(np.nonzero, method="nonzero")
def nonzero(t: Tracer, a: Value) -> tuple[Array, ...]:
    x = array_of(t, a)
    if not x.ndim:
        raise Failure(ValueError, "Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero().")
    return tuple(gathering.coordinates(t, Array(converted(t, x, BOOL), x.shape)))


@implements(np.clip)
def clip(
    t: Tracer,
    a: Value,
    a_min: Value = None,
    a_max: Value = None,
    *,
    min: Value = None,
    max: Value = None,
) -> Data:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise Failure(ValueError, "Passing `min` or `max` when `a_min` and `a_max` are provided is forbidden.")
    result = cast(t, data := data_of(t, a), data.dtype)
    for ufunc, limit in ((np.maximum, min if a_min is None else a_min), (np.minimum, max if a_max is None else a_max)):
        if isinstance(limit, int) and result.dtype.kind in "iu":
            limit = sorted((np.iinfo(result.dtype).min, limit, np.iinfo(result.dtype).max))[1]
        if limit is not None:
            result = apply_ufunc(t, ufunc, [result, limit])
    return result


implements(method="clip")(lambda t, a, min=None, max=None: clip(t, a, min, max))


@implements(np.astype, method="astype")
def astype(t: Tracer, x: Value, dtype: Value, order: str = "K", casting: str = "unsafe", *, copy: bool = True) -> Data:
    data, wanted = data_of(t, x), dtype_of(dtype)
    if not on_host(np.can_cast, data.dtype, wanted, casting):
        raise Failure(TypeError, f"Cannot cast array data from {data.dtype} to {wanted} by the rule {casting!r}")
    if isinstance(data, Array) and order in ("C", "F"):
        return array(t, data, wanted, copy=copy or None, order=order)
    return data if not copy and isinstance(data, Array) and data.dtype == wanted else cast(t, data, wanted)


def _part(t: Tracer, value: Value, name: str) -> Data:
    data = data_of(t, value)
    if data.dtype.kind != "c" and name == "real":
        return data
    if is_lazy(data):
        return combine(t, lambda x: op(name, x) if x.dtype.kind == "c" else const(0, x.dtype), [data])
    tree = op(name, data.tree) if data.dtype.kind == "c" else const(0, data.dtype)
    if not isinstance(data, Array):
        return Number(tree, data.weak)
    return Array(tree, data.shape, writable=data.dtype.kind == "c" and not (data.stored and data.writable))


@implements(np.real, attribute="real", folds=True)
def real(t: Tracer, val: Value) -> Data:
    return _part(t, val, "real")


@implements(np.imag, attribute="imag", folds=True)
def imag(t: Tracer, val: Value) -> Data:
    return _part(t, val, "imag")


@implements(method="conj conjugate")
def conjugate(t: Tracer, x: Value) -> Data:
    return x if isinstance(x, Array) and x.dtype.kind != "c" else apply_ufunc(t, np.conjugate, [x])


@implements(np.round, np.around, method="round", folds=True)
def round_(t: Tracer, a: Value, decimals: Value = 0) -> Data:
    data, digits = data_of(t, a), constant_of(t, decimals, "The number of decimals")
    if data.dtype.kind in "iu" and digits >= 0:
        return cast(t, data, data.dtype)

    def rounded(x: Scalar) -> Scalar:
        exact, scale = x.astype(FLOAT64) if x.dtype.kind in "iu" else x, float(10 ** abs(digits))
        if digits == 0:
            return op("rint", exact)
        return (op("rint", exact * scale) / scale if digits > 0 else op("rint", exact / scale) * scale).astype(x.dtype)

    return combine(t, rounded, [data], signals="round")
