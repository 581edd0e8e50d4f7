"""Joining and repeating arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdflow.frontend.arrays.conversion import array_of, common_dtype, converted, data_of, dtype_of
from sdflow.frontend.arrays.integers import index_of, members_of, shape_of
from sdflow.frontend.arrays.storing import write
from sdflow.frontend.arrays.values import Array, Failure, Listed, Value
from sdflow.frontend.arrays.views import (
    along,
    flattened,
    moved,
    reshaped,
    rolled,
    with_new_axes,
)
from sdflow.frontend.numpy.functions.creation import grid, in_order
from sdflow.frontend.numpy.functions.shaping import at_least_axes, axis_of, expand_dims, moveaxis, transpose
from sdflow.frontend.numpy.table import implements, subscripted
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.tracer import Tracer
from sdflow.symbolic import ZERO, Expr, at_least, equal, total, view_axis


def _converted_copy(t: Tracer, x: Array, dtype: Value) -> Array:
    return Array(converted(t, x, dtype_of(dtype, x.dtype)), x.shape)


@implements(np.concatenate)
def concatenate(t: Tracer, arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Array:
    if isinstance(arrays, Array | Listed) and (rows := array_of(t, arrays)).ndim > 1 and axis is not None:
        at = axis_of(t, axis, rows.ndim - 1)
        extents = [*rows.shape[1 : at + 1], rows.shape[0] * rows.shape[at + 1], *rows.shape[at + 2 :]]
        return _converted_copy(t, reshaped(t, moved(rows, 0, at), tuple(extents)), dtype)
    parts = [array_of(t, part) for part in members_of(t, arrays)]
    if axis is None:
        parts, axis = [flattened(t, part) for part in parts], 0
    if not parts or any(part.ndim != parts[0].ndim or not part.ndim for part in parts):
        raise Failure(ValueError, "need at least one array, and all with the same number of dimensions, to concatenate")
    at, extents = axis_of(t, axis, parts[0].ndim), list(parts[0].shape)
    message = "all the input array dimensions except for the concatenation axis must match exactly"
    for other in (other for other in range(len(extents)) if other != at):
        for part in parts:
            t.require(equal(part.shape[other], extents[other]), ValueError, message)
    extents[at] = total(part.shape[at] for part in parts)
    result, start = t.allocate("joined", dtype_of(dtype, common_dtype(parts)), extents), ZERO
    for part in parts:
        target = along(result, at, start + view_axis(at), part.shape[at])
        write(t, target, Array(converted(t, part, result.dtype), target.shape))
        start += part.shape[at]
    return t.layouts.note(result, *parts)


@implements(np.stack)
def stack(t: Tracer, arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Array:
    if isinstance(arrays, Array | Listed):
        return _converted_copy(t, moveaxis(t, arrays, 0, axis), dtype)
    return concatenate(t, [expand_dims(t, part, axis) for part in members_of(t, arrays)], axis, dtype=dtype)


def _stacking(prepare: Callable[[Tracer, Value], Array], axis: Callable[[int], int]) -> Callable[..., Array]:
    def stacked(t: Tracer, tup: Value) -> Array:
        if isinstance(tup, Listed) and prepare is _as_row and tup.items.ndim > 1:
            return stack(t, tup) if tup.items.ndim == 2 else concatenate(t, tup)
        if isinstance(tup, Listed) and tup.items.ndim > 2 and prepare is not _as_layer:
            return concatenate(t, tup, axis(tup.items.ndim - 1))
        parts = [prepare(t, part) for part in members_of(t, tup)]
        return concatenate(t, parts, axis(parts[0].ndim if parts else 0))

    return stacked


def _as_row(t: Tracer, a: Value) -> Array:
    return at_least_axes(t, a, 2)


def _as_column(t: Tracer, a: Value) -> Array:
    x = array_of(t, a)
    return x if x.ndim >= 2 else transpose(t, at_least_axes(t, x, 2))


def _as_layer(t: Tracer, a: Value) -> Array:
    x = at_least_axes(t, a, 2)
    return x if x.ndim >= 3 else with_new_axes(x, [2])


implements(np.atleast_3d)(lambda t, ary: _as_layer(t, ary))
implements(np.vstack)(_stacking(_as_row, lambda ndim: 0))
implements(np.hstack)(_stacking(lambda t, a: at_least_axes(t, a, 1), lambda ndim: int(ndim > 1)))
implements(np.column_stack)(_stacking(_as_column, lambda ndim: 1))
implements(np.dstack)(_stacking(_as_layer, lambda ndim: 2))


@implements(np.roll)
def roll(t: Tracer, a: Value, shift: Value, axis: Value = None) -> Array:
    x = array_of(t, a)
    if axis is None:
        return reshaped(t, roll(t, flattened(t, x), shift, 0), x.shape)
    shifts, axes = (list(v) if isinstance(v, tuple | list) else [v] for v in (shift, axis))
    count = max(len(shifts), len(axes))
    for by, one in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
        x = rolled(x, axis_of(t, one, x.ndim), index_of(t, by))
    return Array(x.tree, x.shape)


def _cycled(t: Tracer, x: Array, axis: int, count: Expr, *, each: bool) -> Array:
    """`count` copies along an axis: of each element in turn, or of the whole."""
    t.require(at_least(count, 0), ValueError, "negative dimensions are not allowed")
    known, index = t.fixed(count), view_axis(axis)
    count = count if known is None else ZERO + known
    source = index if count == 1 else index // count if each else index % x.shape[axis]
    view = along(x, axis, source, x.shape[axis] * count)
    return Array(view.tree, view.shape, by_rows=True)


@implements(np.repeat, method="repeat")
def repeat(t: Tracer, a: Value, repeats: Value, axis: Value = None) -> Array:
    x = t.settle(array_of(t, a))
    x, at = (flattened(t, x), 0) if axis is None or not x.ndim else (x, axis_of(t, axis, x.ndim))
    if data_of(t, repeats).ndim:
        repeated: Array = call(t, _repeat_unevenly, [x, repeats, at])
        return repeated
    return _cycled(t, x, at, index_of(t, repeats), each=True)


def _repeat_unevenly(x: Value, repeats: Value, axis: int) -> Value:
    counts = np.broadcast_to(repeats, x.shape[axis])
    if np.any(counts < 0):
        raise ValueError("repeats may not contain negative values.")
    return np.take(x, np.searchsorted(np.cumsum(counts), np.arange(np.sum(counts)), side="right"), axis)


@implements(np.tile)
def tile(t: Tracer, A: Value, reps: Value) -> Array:
    counts = shape_of(t, reps)
    x = in_order(t, t.settle(at_least_axes(t, A, len(counts))), "C")
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _cycled(t, x, axis, count, each=False)
    return x


@subscripted("np.r_[...] and np.c_[...]", np.r_, np.c_)
def joined(t: Tracer, which: Value, key: Value) -> Array:
    parts = [grid(t, np.mgrid, p) if isinstance(p, slice) else p for p in (key if isinstance(key, tuple) else (key,))]
    dtype = common_dtype([data_of(t, part) for part in parts])
    if which is np.r_:
        return concatenate(t, [at_least_axes(t, part, 1) for part in parts], dtype=dtype)
    return concatenate(t, [_as_column(t, part) for part in parts], -1, dtype=dtype)
