"""Reductions and running totals."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of, converted, data_of, dtype_of
from sdflow.frontend.arrays.elementwise import apply_ufunc, cast, combine
from sdflow.frontend.arrays.errstate import check_totals, raising
from sdflow.frontend.arrays.integers import constant_of
from sdflow.frontend.arrays.selection import Selection, is_lazy
from sdflow.frontend.arrays.values import (
    Array,
    Data,
    Failure,
    Number,
    Value,
    as_array,
    as_number,
    integer,
    is_number,
    typed_integer,
)
from sdflow.frontend.arrays.views import along, axis_numbers, flattened, moved, transposed, with_new_axes
from sdflow.frontend.numpy.table import implements, on_host, ufunc_method
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.language import parallel_range
from sdflow.frontend.python.operators import operate
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Cast, Combiner, DType, Load, Reduce, Scalar, op
from sdflow.ir import where as select
from sdflow.ir.combiner import REORDERABLE_OPERATIONS, argmax, argmin, plain
from sdflow.ir.dtypes import BOOL, FLOAT64, INT64, as_dtype, real_part, widened
from sdflow.ir.library import Scan
from sdflow.symbolic import ZERO, at_least, product

_WITHOUT_IDENTITY = ("minimum", "maximum", "fmin", "fmax")
_ARITHMETIC = ("add", "multiply")
_SHORTEST_BLOCKED_SCAN = 1 << 14
_ENOUGH_LINES = 64


def axes_of(t: Tracer, axis: Value, ndim: int) -> tuple[int, ...]:
    known = constant_of(t, axis, "An axis")
    return () if ndim == 0 and known in (0, -1) else tuple(sorted(axis_numbers(known, ndim)))


def reduced(
    t: Tracer, combiner: Combiner, x: Array, axes: Sequence[int], dtype: DType, initial: Scalar | None = None
) -> Array:
    """A Reduce node's result, as `dtype`."""
    out = t.allocate(combiner.name, dtype, [extent for axis, extent in enumerate(x.shape) if axis not in axes])
    t.call(Reduce(combiner, tuple(axes), initial), out, x=_before_cast(x, combiner.input_dtype))
    return out


def _before_cast(x: Array, dtype: DType) -> Array:
    """A library node converts its input itself, so a conversion of a stored array needs no map."""
    tree = x.tree.operand if isinstance(x.tree, Cast) and x.dtype == dtype else x.tree
    return Array(tree, x.shape, stored=True) if isinstance(tree, Load) else x


def finished(t: Tracer, out: Array, axes: Sequence[int], keepdims: Value) -> Data:
    if constant_of(t, keepdims, "keepdims") and (axes or out.shape):
        return with_new_axes(out, axes)
    return out if out.shape else t.freeze(out)


def require_elements(t: Tracer, x: Array, axes: Sequence[int], message: str) -> None:
    for axis in axes:
        t.require(at_least(x.shape[axis], 1), ValueError, message)


def _result_dtype(ufunc: np.ufunc, dtype: DType, wanted: Value) -> DType:
    if wanted is not None:
        return dtype_of(wanted)
    if ufunc in (np.add, np.multiply) and dtype.kind in "biu":
        return np.dtype(np.uint64) if dtype.kind == "u" else INT64
    return BOOL if ufunc.__name__.startswith("logical") else as_dtype(on_host(ufunc, *np.ones(2, dtype)).dtype)


def _combiner(t: Tracer, ufunc: np.ufunc, dtype: DType) -> Combiner:
    name = ufunc.__name__
    if name not in REORDERABLE_OPERATIONS:
        remedy = f"Use sdflow.reduce(lambda a, b: np.{name}(a, b), ...), which works in order."
        raise Unsupported(f"np.{name} cannot combine an array's elements in any order.", t.location, remedy)
    return plain(name, dtype if name in _WITHOUT_IDENTITY else widened(dtype))


@ufunc_method("reduce")
def reduce(
    t: Tracer,
    ufunc: np.ufunc,
    array: Value,
    axis: Value = 0,
    dtype: Value = None,
    *,
    keepdims: Value = False,
    initial: Value = None,
    where: Value = True,
) -> Data:
    if ufunc.__name__ not in REORDERABLE_OPERATIONS and (dtype, where) == (None, True):
        in_order: Data = call(t, _reduce_in_order, [ufunc, array, axis, keepdims, initial])
        return in_order
    x, name = array_of(t, array), ufunc.__name__
    result = _result_dtype(ufunc, x.dtype, dtype)
    combiner = _combiner(t, ufunc, result)
    needs_elements = name in _WITHOUT_IDENTITY and initial is None
    if needs_elements and where is not True:
        raise Failure(ValueError, f"reduction operation {name!r} has no identity, so a where mask needs 'initial'")
    if isinstance(x, Selection) and is_lazy(x) and axis is None and where is True and not (needs_elements or keepdims):
        where, x = x.mask, x.dense
    axes = axes_of(t, axis, x.ndim)
    if needs_elements:
        require_elements(t, x, axes, f"zero-size array to reduction operation {name} which has no identity")
    x = as_array(cast(t, x, result))
    if where is not True:
        identity = combiner.identity
        assert identity is not None
        x = as_array(combine(t, lambda v, m: select(m, v, identity), [x, data_of(t, where)], [identity.dtype, BOOL]))
    start = None if initial is None else converted(t, data_of(t, initial), result)
    if start is not None and start.loads:
        total = finished(t, reduced(t, combiner, x, axes, result), axes, keepdims)
        return apply_ufunc(t, ufunc, [Number(start), total])
    out = reduced(t, combiner, x, axes, result, None if start is None else start.astype(combiner.dtype))
    if name in _ARITHMETIC and raising():
        lines = transposed(x, [*(at for at in range(x.ndim) if at not in axes), *axes])
        terms = [lines] if start is None else [lines, Array(start, out.shape)]
        check_totals(t, "reduce", out, terms, of_product=name == "multiply")
    return finished(t, out, axes, keepdims)


def _of_sizes(t: Tracer, ufunc: np.ufunc, values: Value) -> Number | None:
    """`np.prod(x.shape)` stays an integer expression, so that it can be a size."""
    if not isinstance(values, tuple | list) or not values or not all(map(is_number, values)):
        return None
    sizes = [n.index for n in map(as_number, values) if n.index is not None and n.dtype == INT64]
    is_exact = len(sizes) == len(values) and all(0 <= (t.guards.example(size) or 0) < 1 << 31 for size in sizes)
    exact = product(sizes) if ufunc is np.multiply else sum(sizes, ZERO)
    return typed_integer(exact) if is_exact and (t.guards.example(exact) or 0) < 1 << 63 else None


def _accumulate_in_order(ufunc: Any, array: Any, axis: int) -> Any:
    running = np.array(array, ufunc(np.ones(1, np.asarray(array).dtype), np.ones(1, np.asarray(array).dtype)).dtype)
    lines = np.moveaxis(running, axis, 0)
    for k in range(1, len(lines)):
        lines[k] = ufunc(lines[k - 1], lines[k])
    return running


def _reduce_in_order(ufunc: Any, array: Any, axis: Any, keepdims: bool, initial: Any) -> Any:
    if np.ndim(axis):
        raise NotImplementedError("This ufunc can reduce one axis at a time.")
    axis = axis if np.ndim(array) else None
    lines = np.ravel(array) if axis is None else np.moveaxis(array, axis, 0)
    lines = lines.astype(ufunc(np.ones(1, lines.dtype), np.ones(1, lines.dtype)).dtype, copy=False)
    start = ufunc.identity if initial is None else initial
    if start is not None:
        lines = np.concatenate([np.full((1, *lines.shape[1:]), start, lines.dtype), lines])
    if len(lines) == 0:
        raise ValueError("zero-size array to a reduction operation which has no identity")
    last = _accumulate_in_order(ufunc, lines, 0)[-1].copy()
    return np.expand_dims(last, tuple(range(np.ndim(array))) if axis is None else axis) if keepdims else last


def _reduce_segments(ufunc: Any, array: Any, indices: Any, axis: int) -> Any:
    lines, starts = np.moveaxis(array, axis, 0), np.asarray(indices)
    if np.any((starts < 0) | (starts >= len(lines))):
        raise IndexError("an index of reduceat is out of bounds")
    ends = np.maximum(np.append(starts[1:], len(lines)), starts + 1)
    totals = np.empty((len(starts), *lines.shape[1:]), ufunc.reduce(np.ones(1, lines.dtype)).dtype)
    for k in parallel_range[0 : len(starts)]:
        totals[k] = ufunc.reduce(lines[starts[k] : ends[k]])
    return np.moveaxis(totals, 0, axis)


ufunc_method("reduceat")(
    lambda t, ufunc, array, indices, axis=0: call(t, _reduce_segments, [ufunc, array, indices, axis])
)


def _totalling(ufunc: np.ufunc) -> Callable[..., Data]:
    def total(
        t: Tracer,
        a: Value,
        axis: Value = None,
        dtype: Value = None,
        *,
        keepdims: Value = False,
        initial: Value = None,
        where: Value = True,
    ) -> Data:
        is_plain = (axis, dtype, keepdims, initial, where) == (None, None, False, None, True)
        if is_plain and (exact := _of_sizes(t, ufunc, a)):
            return exact
        return reduce(t, ufunc, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)

    return total


def _choosing(ufunc: np.ufunc) -> Callable[..., Data]:
    def choose(
        t: Tracer, a: Value, axis: Value = None, *, keepdims: Value = False, initial: Value = None, where: Value = True
    ) -> Data:
        return reduce(t, ufunc, a, axis, keepdims=keepdims, initial=initial, where=where)

    return choose


def _locating(make: Callable[[DType], Combiner]) -> Callable[..., Data]:
    def locate(t: Tracer, a: Value, axis: Value = None, *, keepdims: Value = False) -> Data:
        x = array_of(t, a)
        axes, combiner = axes_of(t, axis, x.ndim), make(x.dtype)
        require_elements(t, x, axes, f"attempt to get {combiner.name} of an empty sequence")
        return finished(t, reduced(t, combiner, x, axes, INT64), axes, keepdims)

    return locate


sum_ = implements(np.sum, method="sum")(_totalling(np.add))
implements(np.prod, method="prod")(_totalling(np.multiply))
implements(np.min, np.amin, method="min")(_choosing(np.minimum))
implements(np.max, np.amax, method="max")(_choosing(np.maximum))
implements(np.nanmin)(_choosing(np.fmin))
implements(np.nanmax)(_choosing(np.fmax))
implements(np.any, method="any")(_choosing(np.logical_or))
implements(np.all, method="all")(_choosing(np.logical_and))
implements(np.argmin, method="argmin")(_locating(argmin))
implements(np.argmax, method="argmax")(_locating(argmax))


def _count(t: Tracer, x: Array, axis: Value, keepdims: Value, where: Value) -> Any:
    """How many elements go into each result."""
    if isinstance(x, Selection) and is_lazy(x):
        return sum_(t, x.mask)
    if where is True:
        return integer(product(x.shape[axis] for axis in axes_of(t, axis, x.ndim)))
    return sum_(t, combine(t, lambda _, mask: mask, [x, data_of(t, where)]), axis, keepdims=keepdims)


def _quotient(t: Tracer, total: Data, count: Value) -> Data:
    dtype = total.dtype if total.dtype.kind not in "biu" else FLOAT64
    return combine(t, lambda a, b: a / b, [total, data_of(t, count)], [dtype, real_part(dtype)], "divide")


def _mean_dtype(x: Array, wanted: Value) -> DType:
    return dtype_of(wanted, FLOAT64 if x.dtype.kind in "biu" else x.dtype)


@implements(np.mean, method="mean")
def mean(
    t: Tracer, a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False, where: Value = True
) -> Data:
    x = array_of(t, a)
    result = _mean_dtype(x, dtype)
    total = sum_(t, x, axis, widened(result), keepdims=keepdims, where=where)
    return cast(t, _quotient(t, total, _count(t, x, axis, keepdims, where)), result)


def _spread(finish: Callable[[Scalar], Scalar]) -> Callable[..., Data]:
    def spread(
        t: Tracer,
        a: Value,
        axis: Value = None,
        dtype: Value = None,
        *,
        ddof: Value = 0,
        keepdims: Value = False,
        where: Value = True,
        correction: Value = None,
    ) -> Data:
        if correction is not None and constant_of(t, ddof, "ddof") != 0:
            raise Failure(ValueError, "ddof and correction can't be provided simultaneously.")
        x, ddof = t.settle(array_of(t, a)), ddof if correction is None else correction
        result = _mean_dtype(x, dtype)
        if result.kind in "biu" or (x.dtype.kind == "c" and result.kind != "c"):
            raise Unsupported(f"A variance of {x.dtype} is not computed in {result}.", t.location, "Leave out dtype.")
        centre = t.settle(mean(t, x, axis, widened(result), keepdims=True, where=where), "mean")
        deviations = combine(t, operator.sub, [x, centre], [centre.dtype] * 2, "subtract")
        squares = combine(t, squared_magnitude, [deviations], signals="square" if x.dtype.kind != "c" else "absolute")
        freedom = _count(t, x, axis, keepdims, where)
        if isinstance(ddof, Number) or ddof != 0:
            freedom = apply_ufunc(t, np.maximum, [operate(t, ast.Sub, freedom, ddof), 0])
        variance = _quotient(t, sum_(t, squares, axis, keepdims=keepdims, where=where), freedom)
        return cast(t, combine(t, finish, [variance]), dtype_of(dtype, real_part(result)))

    return spread


def squared_magnitude(value: Scalar) -> Scalar:
    if value.dtype.kind != "c":
        return value * value
    return squared_magnitude(op("real", value)) + squared_magnitude(op("imag", value))


implements(np.var, method="var")(_spread(lambda variance: variance))
implements(np.std, method="std")(_spread(lambda variance: op("sqrt", variance)))


@ufunc_method("accumulate")
def accumulate(t: Tracer, ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None) -> Array:
    axis, *others = axes_of(t, axis, array_of(t, array).ndim)
    if others:
        raise Failure(ValueError, "accumulate does not allow multiple axes")
    if ufunc.__name__ not in REORDERABLE_OPERATIONS and dtype is None:
        in_order: Array = call(t, _accumulate_in_order, [ufunc, array, axis])
        return in_order
    x = array_of(t, array)
    result = _result_dtype(ufunc, x.dtype, dtype)
    combiner, out = _combiner(t, ufunc, result), t.allocate("running", result, x.shape)
    x = _before_cast(as_array(cast(t, x, result)), combiner.input_dtype)
    t.call(Scan(combiner, axis, _block_size(t, x, axis)), out, x=x)
    if ufunc.__name__ in _ARITHMETIC and raising():
        totals, lines = moved(out, axis, -1), with_new_axes(moved(x, axis, -1), [x.ndim - 1])
        lasts = along(totals, x.ndim - 1, x.shape[axis] - 1, t.smaller(1, x.shape[axis]))
        check_totals(t, "accumulate", lasts, [lines], of_product=ufunc is np.multiply)
    return out


def _block_size(t: Tracer, x: Array, axis: int) -> int:
    """About the square root of a long line, if there are too few lines to share out."""
    length, size = (t.guards.example(t.guards.normal(extent)) for extent in (x.shape[axis], x.size))
    if length is None or size is None:
        return math.isqrt(_SHORTEST_BLOCKED_SCAN) * 8
    return 1 << length.bit_length() // 2 if length >= _SHORTEST_BLOCKED_SCAN and size < length * _ENOUGH_LINES else 0


def _running(ufunc: np.ufunc) -> Callable[..., Array]:
    def running(t: Tracer, a: Value, axis: Value = None, dtype: Value = None) -> Array:
        x = array_of(t, a)
        line = flattened(t, x) if axis is None or not x.ndim else x
        return accumulate(t, ufunc, line, 0 if axis is None else axis, dtype)

    return running


implements(np.cumsum, method="cumsum")(_running(np.add))
implements(np.cumprod, method="cumprod")(_running(np.multiply))
