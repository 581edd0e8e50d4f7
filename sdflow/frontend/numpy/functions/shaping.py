"""Shapes, and rearranging elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of, converted, data_of, dtype_of
from sdflow.frontend.arrays.integers import constant_of, index_of, is_several, members_of, shape_of
from sdflow.frontend.arrays.values import Array, Failure, Value, axes, integer, is_number
from sdflow.frontend.arrays.views import (
    along,
    axis_number,
    axis_numbers,
    broadcast,
    broadcast_shapes,
    flattened,
    is_contiguous,
    reshaped,
    transposed,
    with_new_axes,
)
from sdflow.frontend.numpy.functions.creation import in_order, order_of, shape_like
from sdflow.frontend.numpy.table import implements
from sdflow.frontend.python.operators import comparison
from sdflow.frontend.python.tracer import Tracer
from sdflow.symbolic import Expr, at_least, equal, less, product, view_axis


def axis_of(t: Tracer, axis: Value, ndim: int) -> int:
    return axis_number(constant_of(t, axis, "An axis"), ndim)


@implements(np.shape, attribute="shape")
def shape(t: Tracer, a: Value) -> tuple[Value, ...]:
    return shape_like(data_of(t, a))


@implements(np.size)
def size(t: Tracer, a: Value, axis: Value = None) -> Value:
    x = array_of(t, a)
    return integer(product(x.shape[at] for at in axis_numbers(constant_of(t, axis, "An axis"), x.ndim)))


@implements(attribute="size")
def _size(t: Tracer, a: Value) -> Value:
    t.foreign.check("size", a, (), {})
    return size(t, a)


implements(np.ndim, attribute="ndim")(lambda t, a: data_of(t, a).ndim)
implements(attribute="dtype")(lambda t, a: a.dtype)
implements(attribute="itemsize")(lambda t, a: a.dtype.itemsize)
implements(attribute="nbytes")(lambda t, a: integer(array_of(t, a).size * a.dtype.itemsize))
implements(np.isrealobj)(lambda t, x: data_of(t, x).dtype.kind != "c")
implements(np.iscomplexobj)(lambda t, x: data_of(t, x).dtype.kind == "c")
implements(np.isscalar)(lambda t, element: is_number(element) or isinstance(element, str))


def _one_or_several(values: Sequence[Value]) -> Value:
    """Methods take `x.reshape(2, 3)` as well as `x.reshape((2, 3))`."""
    return values[0] if len(values) == 1 else values or None


def _unknown_extent(t: Tracer, old: Sequence[Expr], before: Sequence[Expr], after: Sequence[Expr]) -> Expr:
    """What -1 stands for. A quotient of two sizes defeats proofs, so old axes that match the known ones go first."""

    def quotient(whole: Sequence[Expr], part: Sequence[Expr]) -> tuple[Expr, ...]:
        return t.guards.cancelled(t.guards.normal(product(whole)), t.guards.normal(product(part)))

    whole, part = quotient(old, [*before, *after])
    if not part.is_constant:
        first = next((n for n in range(len(old) + 1) if t.same(product(old[:n]), product(before))), None)
        old, before = (old, before) if first is None else (old[first:], ())
        last = next((n for n in range(len(old), -1, -1) if t.same(product(old[n:]), product(after))), None)
        old, after = (old, after) if last is None else (old[:last], ())
        whole, part = quotient(old, [*before, *after])
    return whole // part


def _new_shape(t: Tracer, x: Array, wanted: Value) -> tuple[Expr, ...]:
    extents = [index_of(t, n) for n in (members_of(t, wanted) if is_several(wanted) else [wanted])]
    message = f"cannot reshape array of shape {t.shown(*x.shape)} into shape {t.shown(*extents)}"
    unknown = [axis for axis, extent in enumerate(extents) if t.holds(less(extent, 0))]
    if len(unknown) > 1:
        raise Failure(ValueError, "can only specify one unknown dimension")
    for axis in unknown:
        known = product(extents[:axis] + extents[axis + 1 :])
        t.require(at_least(known, 1), ValueError, message)
        extents[axis] = _unknown_extent(t, x.shape, extents[:axis], extents[axis + 1 :])
    for extent in extents:
        t.require(at_least(extent, 0), ValueError, message)
    t.require(equal(product(extents), x.size), ValueError, message)
    return tuple(extents)


def _is_c_order(t: Tracer, order: str) -> bool:
    if order_of(order, "C") not in "CF":
        raise Unsupported(f"The order {order!r} depends on the layout in memory.", t.location, 'Use "C" or "F".')
    return order_of(order, "C") == "C"


@implements(np.reshape)
def reshape(t: Tracer, a: Value, shape: Value = None, order: str = "C", *, newshape: Value = None) -> Array:
    x = array_of(t, a)
    extents = _new_shape(t, x, newshape if shape is None else shape)
    return (
        reshaped(t, x, extents) if _is_c_order(t, order) else transpose(t, reshaped(t, transpose(t, x), extents[::-1]))
    )


@implements(method="reshape")
def _reshape(t: Tracer, a: Value, *shape: Value, order: str = "C") -> Array:
    return reshape(t, a, _one_or_several(shape), order)


@implements(np.ravel, method="ravel")
def ravel(t: Tracer, a: Value, order: str = "C") -> Array:
    x = array_of(t, a) if _is_c_order(t, order) else transpose(t, a)
    flat = flattened(t, x)
    return flat if not flat.stored or is_contiguous(t, x) else Array(flat.tree, flat.shape)


@implements(method="flatten")
def flatten(t: Tracer, a: Value, order: str = "C") -> Array:
    return in_order(t, ravel(t, a, order), "C")


@implements(np.ascontiguousarray)
def ascontiguousarray(t: Tracer, a: Value, dtype: Value = None) -> Array:
    x = at_least_axes(t, a, 1)
    wanted = dtype_of(dtype, x.dtype)
    if x.stored and wanted == x.dtype and x.load.tensor in t.layouts.uncertain:
        return Array(x.tree, x.shape, by_rows=True, reshapes=x.load.tensor)
    is_ready = x.stored and wanted == x.dtype and is_contiguous(t, x)
    return x if is_ready else Array(converted(t, x, wanted), x.shape, by_rows=True)


@implements(np.transpose, attribute="T")
def transpose(t: Tracer, a: Value, axes: Value = None) -> Array:
    x = array_of(t, a)
    order = range(x.ndim)[::-1] if axes is None else axis_numbers(constant_of(t, axes, "The axes"), x.ndim)
    if len(order) != x.ndim:
        raise Failure(ValueError, "axes don't match array")
    return transposed(x, order)


@implements(np.asfortranarray)
def asfortranarray(t: Tracer, a: Value, dtype: Value = None) -> Array:
    return transpose(t, t.settle(ascontiguousarray(t, transpose(t, a), dtype)))


@implements(method="transpose")
def _transpose(t: Tracer, a: Value, *axes: Value) -> Array:
    return transpose(t, a, _one_or_several(axes))


@implements(np.swapaxes, method="swapaxes")
def swapaxes(t: Tracer, a: Value, axis1: Value, axis2: Value) -> Array:
    x = array_of(t, a)
    first, second = axis_of(t, axis1, x.ndim), axis_of(t, axis2, x.ndim)
    return transposed(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


implements(np.matrix_transpose, attribute="mT")(lambda t, x: swapaxes(t, x, -1, -2))


@implements(np.moveaxis)
def moveaxis(t: Tracer, a: Value, source: Value, destination: Value) -> Array:
    x = array_of(t, a)
    sources, places = (axis_numbers(constant_of(t, axis, "An axis"), x.ndim) for axis in (source, destination))
    if len(sources) != len(places):
        raise Failure(ValueError, "`source` and `destination` arguments must have the same number of elements")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transposed(x, order)


@implements(np.expand_dims)
def expand_dims(t: Tracer, a: Value, axis: Value) -> Array:
    x, new = array_of(t, a), constant_of(t, axis, "An axis")
    return with_new_axes(x, axis_numbers(new, x.ndim + (len(new) if isinstance(new, tuple) else 1)))


@implements(np.squeeze, method="squeeze")
def squeeze(t: Tracer, a: Value, axis: Value = None) -> Array:
    x = array_of(t, a)
    if axis is None:
        sizes = (constant_of(t, comparison(t, equal(extent, 1)), "Whether an extent is 1") for extent in x.shape)
        axis = [at for at, is_one in enumerate(sizes) if is_one]
    gone = axis_numbers(constant_of(t, axis, "An axis"), x.ndim)
    for at in gone:
        t.require(equal(x.shape[at], 1), ValueError, "cannot squeeze out an axis which has size not equal to one")
    return transposed(x, [at for at in range(x.ndim) if at not in gone])


def at_least_axes(t: Tracer, a: Value, ndim: int) -> Array:
    x = array_of(t, a)
    return with_new_axes(x, range(max(ndim - x.ndim, 0)))


implements(np.atleast_1d)(lambda t, *arys: _one_or_several(tuple(at_least_axes(t, a, 1) for a in arys)))
implements(np.atleast_2d)(lambda t, *arys: _one_or_several(tuple(at_least_axes(t, a, 2) for a in arys)))
implements(np.broadcast_shapes)(
    lambda t, *args: tuple(map(integer, broadcast_shapes(t, [shape_of(t, s) for s in args])))
)


@implements(method="view")
def view(t: Tracer, a: Value, dtype: Value = None) -> Array:
    x = array_of(t, a)
    if dtype_of(dtype, x.dtype) != x.dtype:
        raise Unsupported("Memory cannot be viewed as another type.", t.location, "Take the view before the call.")
    return x.view(axes(x.ndim), x.shape)


@implements(np.broadcast_to)
def broadcast_to(t: Tracer, array: Value, shape: Value) -> Array:
    x, extents = t.settle(array_of(t, array)), shape_of(t, shape)
    if x.ndim > len(extents):
        raise Failure(ValueError, "input operand has more dimensions than allowed by the axis remapping")
    return Array(t.settle(broadcast(t, x, extents)).tree, extents, stored=True, writable=False)


@implements(np.broadcast_arrays)
def broadcast_arrays(t: Tracer, *args: Value) -> tuple[Array, ...]:
    arrays = [array_of(t, value) for value in args]
    extents = broadcast_shapes(t, [x.shape for x in arrays])
    is_whole = [x.ndim == len(extents) and all(map(t.same, x.shape, extents)) for x in arrays]
    shape = [*map(integer, extents)]
    return tuple(x if whole else broadcast_to(t, x, shape) for x, whole in zip(arrays, is_whole, strict=True))


@implements(np.flip)
def flip(t: Tracer, m: Value, axis: Value = None) -> Array:
    x = array_of(t, m)
    for at in axis_numbers(constant_of(t, axis, "An axis"), x.ndim):
        x = along(x, at, x.shape[at] - 1 - view_axis(at), x.shape[at])
    return x


implements(np.flipud)(lambda t, m: flip(t, m, 0))
implements(np.fliplr)(lambda t, m: flip(t, m, 1))


@implements(np.diagonal, method="diagonal")
def diagonal(t: Tracer, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Array:
    x, shift = moveaxis(t, a, (axis1, axis2), (-2, -1)), index_of(t, offset)
    row, column = t.larger(0, -shift), t.larger(shift, 0)
    length, step = t.larger(t.smaller(x.shape[-2] - row, x.shape[-1] - column), 0), view_axis(x.ndim - 2)
    view = x.view((*axes(x.ndim - 2), row + step, column + step), (*x.shape[:-2], length))
    return Array(view.tree, view.shape, view.stored, writable=False)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(t: Tracer, x: Value, window_shape: Value, axis: Value = None) -> Array:
    array, window = t.settle(array_of(t, x)), shape_of(t, window_shape)
    slid = [axis_of(t, at, array.ndim) for at in axis] if isinstance(axis, tuple) else None
    slid = slid or [*axis_numbers(constant_of(t, axis, "An axis"), array.ndim)]
    if len(slid) != len(window):
        raise Failure(ValueError, "window_shape and axis must have the same length")
    position, extents = list(axes(array.ndim)), list(array.shape)
    for at, width, offset in zip(slid, window, axes(len(window), array.ndim), strict=True):
        t.require(at_least(extents[at], width), ValueError, "window shape cannot be larger than input array shape")
        position[at], extents[at] = position[at] + offset, extents[at] - width + 1
    return Array(array.at(position), (*extents, *window), stored=True, writable=False)
