"""Making arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of, assembled, common_dtype, data_of, dtype_of
from sdflow.frontend.arrays.elementwise import cast, combine
from sdflow.frontend.arrays.guards import Interval
from sdflow.frontend.arrays.integers import constant_of, index_of, shape_of
from sdflow.frontend.arrays.storing import check_cast, store, write
from sdflow.frontend.arrays.values import (
    Array,
    Data,
    Failure,
    Number,
    Shape,
    Stream,
    Value,
    as_array,
    as_number,
    axes,
    integer,
)
from sdflow.frontend.arrays.views import broadcast, flattened, transposed, with_new_axes
from sdflow.frontend.numpy.table import implements, subscripted
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.labelled import Labelled
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Const, DType, Index, Scalar, op, scalar, where
from sdflow.ir.dtypes import FLOAT64, INT64
from sdflow.symbolic import ZERO, Expr, Range, at_least, view_axis


def order_of(order: str | None, default: str = "K") -> str:
    """An `order` argument."""
    if order is not None and order.upper() not in ("C", "F", "A", "K"):
        raise Failure(ValueError, f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return (order or default).upper()


def _plain_order(order: str | None) -> str:
    """That of an array which is made from nothing."""
    if order_of(order, "C") not in "CF":
        raise Failure(ValueError, "only 'C' or 'F' order is permitted")
    return order_of(order, "C")


@implements(np.empty)
def empty(t: Tracer, shape: Value, dtype: Value = None, order: str = "C") -> Array:
    extents = shape_of(t, shape)
    if _plain_order(order) == "F":
        return transposed(t.allocate(t.target or "array", dtype_of(dtype), extents[::-1]), range(len(extents))[::-1])
    return t.allocate(t.target or "array", dtype_of(dtype), extents)


@implements(np.ndarray)
def ndarray(t: Tracer, shape: Value, dtype: Value = None, *, order: str | None = None) -> Array:
    return empty(t, shape, dtype, _first_order(order))


@implements(np.full)
def full(t: Tracer, shape: Value, fill_value: Value, dtype: Value = None, order: str = "C") -> Array:
    value = data_of(t, fill_value)
    value = value if value.dtype.kind in "iu" else as_array(value)  # only a Python int is checked to fit
    result = as_array(cast(t, value, dtype_of(dtype, value.dtype)))
    result = Array(broadcast(t, result, extents := shape_of(t, shape)).tree, extents)
    return in_order(t, result, _plain_order(order))


def in_order(t: Tracer, array: Array, order: str) -> Array:
    """A new array, laid out by columns if `order` is "F"."""
    reverse = range(array.ndim)[::-1]
    if order == "F":
        return transposed(t.computed(in_order(t, transposed(array, reverse), "C")), reverse)
    return Array(array.tree, array.shape, by_rows=order == "C" or t.layouts.is_by_rows(array))


def _filled(value: int) -> Callable[..., Array]:
    def filled(t: Tracer, shape: Value, dtype: Value = None, order: str = "C") -> Array:
        return full(t, shape, value, dtype_of(dtype), order)

    return filled


def _like(make: Callable[..., Array]) -> Callable[..., Array]:
    def like(t: Tracer, a: Value, dtype: Value = None, order: str = "K", *, shape: Value = None) -> Array:
        model = data_of(t, a)
        made = make(t, shape_like(model) if shape is None else shape, dtype_of(dtype, model.dtype), _first_order(order))
        return _laid_out_like(t, made, model, order)

    return like


def _first_order(order: str | None) -> str:
    return "F" if order_of(order) == "F" else "C"


def _laid_out_like(t: Tracer, made: Array, model: Data, order: str) -> Array:
    if order_of(order) in "CF" or t.layouts.is_by_rows(model):
        return made
    result = t.allocate(t.target or "array", made.dtype, made.shape, like=model)
    if not made.stored:
        write(t, result, made)
    return result


def shape_like(data: Data) -> tuple[Value, ...]:
    return tuple(map(integer, data.shape))


implements(np.zeros)(_filled(0))
implements(np.ones)(_filled(1))
implements(np.empty_like)(_like(empty))
implements(np.zeros_like)(_like(_filled(0)))
implements(np.ones_like)(_like(_filled(1)))


@implements(np.full_like)
def full_like(
    t: Tracer, a: Value, fill_value: Value, dtype: Value = None, order: str = "K", *, shape: Value = None
) -> Array:
    model = data_of(t, a)
    made = full(
        t, shape_like(model) if shape is None else shape, fill_value, dtype_of(dtype, model.dtype), _first_order(order)
    )
    return _laid_out_like(t, made, model, order)


@implements(np.array)
def array(
    t: Tracer, object: Value, dtype: Value = None, *, copy: bool | None = True, order: str = "K", ndmin: int = 0
) -> Array:
    object = object.array() if isinstance(object, Labelled) else object
    wanted, order, ndmin = None if dtype is None else dtype_of(dtype), order_of(order), constant_of(t, ndmin, "ndmin")
    if isinstance(object, tuple | list | range | Stream):
        result = assembled(t, object, wanted)
        result = in_order(t, result, order) if order == "F" else result
    elif isinstance(object, Array) and not copy and dtype_of(dtype, object.dtype) == object.dtype:
        conversion = {"C": np.ascontiguousarray, "F": np.asfortranarray}.get(order)
        result = call(t, conversion, [object]) if conversion and object.ndim else object
    else:
        data = data_of(t, object)
        result = in_order(t, as_array(cast(t, data, wanted or data.dtype)), order)
    is_same = isinstance(object, Array) and (result is object or (result.stored and result.tree == object.tree))
    if copy is False and not is_same:
        raise Failure(ValueError, "Unable to avoid copy while creating an array as requested.")
    result = replace(result, is_ndarray=True) if t.foreign.libraries and type(result) is Array else result
    return with_new_axes(result, range(ndmin - result.ndim)) if ndmin > result.ndim else result


@implements(np.asarray, np.asanyarray)
def asarray(t: Tracer, a: Value, dtype: Value = None, order: str = "K", *, copy: bool | None = None) -> Array:
    return array(t, a, dtype, copy=copy, order=order)


@implements(method="copy")
def copy(t: Tracer, a: Value, order: str = "C") -> Data:
    return a if isinstance(a, Number) else array(t, a, order=order)


implements(np.copy)(lambda t, a, order="K": array(t, a, order=order))


@implements(np.copyto)
def copyto(t: Tracer, dst: Array, src: Value, casting: str = "same_kind", where: Value = True) -> None:
    t.settle_held()
    source = data_of(t, src)
    if casting != "unsafe" and not (source.weak and source.dtype.kind == "i" and dst.dtype.kind == "u"):
        check_cast(source, dst, "copyto")
    store(t, dst, source if where is True else call(t, np.where, [where, cast(t, source, dst.dtype), dst]))


implements(method="fill")(lambda t, a, value: copyto(t, a, value, "unsafe"))


@implements(np.arange)
def arange(t: Tracer, start: Value = None, stop: Value = None, step: Value = 1, dtype: Value = None) -> Array:
    if start is None and stop is None:
        raise Failure(TypeError, "arange() requires stop to be specified.")
    start = 0 if start is None else start
    bounds = [t.settle(data_of(t, bound)) for bound in ((0, start, step) if stop is None else (start, stop, step))]
    first, last, stride = bounds
    if isinstance(stride.tree, Const) and stride.tree.value == 0:
        raise Failure(ZeroDivisionError, "division by zero")
    if any(bound.dtype.kind == "c" for bound in bounds) or dtype_of(dtype).kind == "b":
        raise Unsupported("np.arange counts in integers or floats.", t.location, "Convert the result.")
    if all(bound.dtype.kind in "biu" for bound in bounds) and (known := t.fixed(index_of(t, stride))):
        values = Range.of(index_of(t, first), index_of(t, last), known)
        return Array(Index(values.at(view_axis(0))).astype(dtype_of(dtype, INT64)), (t.larger(values.length, 0),))
    working = INT64 if all(bound.dtype.kind in "biu" for bound in bounds) else FLOAT64
    result = dtype_of(dtype, working)
    begin, second = first.tree.astype(result), (first.tree.astype(working) + stride.tree.astype(working)).astype(result)
    return Array(begin + Index(view_axis(0)).astype(result) * (second - begin), (_steps_between(t, *bounds),))


def _steps_between(t: Tracer, first: Data, last: Data, stride: Data) -> Expr:
    begin, end, step = (bound.tree.astype(FLOAT64) for bound in (first, last, stride))
    if isinstance(begin, Const) and isinstance(end, Const) and isinstance(step, Const):
        return ZERO + max(int(np.ceil((end.value - begin.value) / step.value)), 0)
    t.fail_if(op("equal", step, 0), ZeroDivisionError, "division by zero")
    return t.bind("length", op("maximum", op("ceil", (end - begin) / step).astype(INT64), 0), within=Interval(ZERO))


@implements(np.linspace)
def linspace(
    t: Tracer,
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Value = None,
    axis: Value = 0,
) -> Value:
    endpoint = bool(constant_of(t, endpoint, "endpoint"))
    ends, count = t.settle([data_of(t, start), data_of(t, stop)]), index_of(t, num)
    t.require(at_least(count, 0), ValueError, "Number of samples must be non-negative.")
    working = common_dtype([*ends, as_number(0.0)])
    parts = scalar(t.larger(count - endpoint, 1)).astype(working)
    step = t.settle(combine(t, lambda a, b: (b - a) / parts, ends, [working] * 2), "step")
    position = with_new_axes(Array(Index(view_axis(0)), (count,)), range(1, step.ndim + 1))

    def point(k: Scalar, first: Scalar, last: Scalar, stride: Scalar) -> Scalar:
        value = k.astype(working) * stride + first
        value = where(op("equal", k, count - 1) & (k > 0), last, value) if endpoint else value
        return op("floor", value) if dtype_of(dtype, working).kind in "iu" else value

    result = cast(t, combine(t, point, [position, *ends, step], [INT64, *[working] * 3]), dtype_of(dtype, working))
    result = call(t, np.moveaxis, [result, 0, axis])
    if retstep and not t.holds(at_least(count - endpoint, 1)):
        raise Unsupported("np.linspace has no step unless it has two points.", t.location, "Leave out retstep.")
    return (result, step) if retstep else result


def _diagonals(t: Tracer, comparison: str, shape: Shape, k: Value, dtype: Value) -> Array:
    row, column = axes(2)
    return Array(op(comparison, Index(column), Index(row + index_of(t, k))).astype(dtype_of(dtype)), shape)


@implements(np.eye)
def eye(t: Tracer, N: Value, M: Value = None, k: Value = 0, dtype: Value = None, order: str = "C") -> Array:
    return in_order(t, _diagonals(t, "equal", shape_of(t, (N, N if M is None else M)), k, dtype), _plain_order(order))


@implements(np.tri)
def tri(t: Tracer, N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Array:
    shape = tuple(t.larger(index_of(t, side), 0) for side in (N, N if M is None else M))
    return _diagonals(t, "less_equal", shape, k, dtype)


@implements(np.identity)
def identity(t: Tracer, n: Value, dtype: Value = None) -> Array:
    return eye(t, n, dtype=dtype)


def _spread_out(t: Tracer, lines: list[Array], dense: bool) -> list[Array]:
    """Vectors turned so that each runs along an axis of its own."""
    shape: Shape = tuple(line.shape[0] for line in lines)
    turned = [with_new_axes(line, [a for a in range(len(lines)) if a != axis]) for axis, line in enumerate(lines)]
    return [replace(line, shape=shape, writable=False) if dense else line for line in turned]


@implements(np.meshgrid)
def meshgrid(t: Tracer, *xi: Value, sparse: bool = False, indexing: str = "xy", copy: bool = True) -> tuple[Array, ...]:
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else list(range(len(xi)))
    grids = _spread_out(t, [t.settle(flattened(t, array_of(t, xi[axis]))) for axis in order], not sparse)
    return tuple(Array(grids[axis].tree, grids[axis].shape, by_rows=True) if copy else grids[axis] for axis in order)


@implements(np.ix_)
def ix(t: Tracer, *args: Value) -> tuple[Array, ...]:
    lines = [array_of(t, line) for line in args]
    if any(line.ndim != 1 for line in lines):
        raise Failure(ValueError, "Cross index must be 1 dimensional")
    return tuple(_spread_out(t, [call(t, np.flatnonzero, [x]) if x.dtype == bool else x for x in lines], False))


def _stacked(t: Tracer, grids: list[Array], dtype: DType) -> Array:
    """A formula, so that taking it apart again costs nothing."""
    shifted = [grid.at(axes(grid.ndim, 1)).astype(dtype) for grid in grids]
    tree = shifted[-1]
    for position in reversed(range(len(grids) - 1)):
        tree = where(op("equal", Index(view_axis(0)), position), shifted[position], tree)
    return Array(tree, (ZERO + len(grids), *grids[0].shape))


@subscripted("np.mgrid[...] and np.ogrid[...]", np.mgrid, np.ogrid)
def grid(t: Tracer, which: Value, key: Value) -> Value:
    def line(part: slice) -> Array:
        start = 0 if part.start is None else part.start
        if part.step is not None and as_number(part.step).dtype.kind == "c":
            return as_array(linspace(t, start, part.stop, call(t, int, [call(t, abs, [part.step])])))
        return arange(t, start, part.stop, 1 if part.step is None else part.step)

    if not isinstance(key, tuple):
        return line(key)
    lines = [line(part) for part in key]
    grids = _spread_out(t, [as_array(cast(t, one, common_dtype(lines))) for one in lines], which is np.mgrid)
    return _stacked(t, grids, grids[0].dtype) if which is np.mgrid else tuple(grids)


@implements(np.indices)
def indices(t: Tracer, dimensions: Value, dtype: Value = int, sparse: bool = False) -> Value:
    lines = [Array(Index(view_axis(0)).astype(dtype_of(dtype)), (n,)) for n in shape_of(t, dimensions)]
    grids = _spread_out(t, lines, not sparse)
    return tuple(grids) if sparse else _stacked(t, grids, dtype_of(dtype))


@implements(np.fromfunction)
def fromfunction(t: Tracer, function: Value, shape: Value, *, dtype: Value = float) -> Value:
    return call(t, function, [Array(grid.tree, shape_of(t, shape)) for grid in indices(t, shape, dtype, sparse=True)])
