"""Views: other arrangements of an array's elements. None of them moves data."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from sdflow.frontend.arrays.guards import Interval
from sdflow.frontend.arrays.tracer import ArrayTracer, truth_of
from sdflow.frontend.arrays.values import Array, Failure, NotStatic, Shape, axes
from sdflow.ir import scalar, where
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import ONE, ZERO, Expr, equal, expr, product, unequal, view_axis
from sdflow.symbolic.expr import without_remainders

A = TypeVar("A", bound=Array)


def axis_number(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise Failure(np.exceptions.AxisError, f"axis {axis} is out of bounds for array of dimension {ndim}")
    return int(axis % ndim)


def axis_numbers(axis: int | Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    numbers = tuple(axis_number(one, ndim) for one in (axis if isinstance(axis, Sequence) else (axis,)))
    if len(set(numbers)) < len(numbers):
        raise Failure(ValueError, "duplicate value in 'axis'")
    return numbers


def transposed(array: A, order: Sequence[int]) -> A:
    """These axes, in this order. Any other has one element."""
    position = [view_axis(order.index(axis)) if axis in order else ZERO for axis in range(array.ndim)]
    return array.view(position, [array.shape[axis] for axis in order])


def squeezed(array: A) -> A:
    return transposed(array, array.long_axes)


def repeated(array: A, shape: Shape) -> A:
    """`broadcast` without checks, for extents that are plainly 1. The others stay as they are."""
    array = with_new_axes(array, range(len(shape) - array.ndim))
    position = [ZERO if extent == 1 else view_axis(axis) for axis, extent in enumerate(array.shape)]
    return array.view(position, [wanted if own == 1 else own for own, wanted in zip(array.shape, shape, strict=True)])


def rolled(array: A, axis: int, shift: Expr) -> A:
    return along(array, axis, (view_axis(axis) - shift) % array.shape[axis], array.shape[axis])


def moved(array: A, source: int, destination: int) -> A:
    order = [axis for axis in range(array.ndim) if axis != source % array.ndim]
    order.insert(destination % array.ndim, source % array.ndim)
    return transposed(array, order)


def along(array: A, axis: int, index: Expr, extent: Expr) -> A:
    """The view that has `extent` elements along one axis, taken from `index`, an expression of that view axis."""
    position, shape = list(axes(array.ndim)), list(array.shape)
    position[axis], shape[axis] = index, extent
    return array.view(position, shape)


def selected(array: A, axis: int, index: Expr) -> A:
    """The view without one axis."""
    position = list(axes(array.ndim - 1))
    position.insert(axis, index)
    return array.view(position, array.shape[:axis] + array.shape[axis + 1 :])


def with_new_axes(array: A, new: Sequence[int]) -> A:
    """The view with axes of extent 1 at these places of the result."""
    ndim, extents = array.ndim + len(new), iter(array.shape)
    position = [view_axis(axis) for axis in range(ndim) if axis not in new]
    return array.view(position, [ONE if axis in new else next(extents) for axis in range(ndim)])


def flat_position(position: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    flat = ZERO
    for index, extent in zip(position, shape, strict=True):
        flat = flat * extent + index
    return flat


def unravelled(flat: Expr, shape: Sequence[Expr]) -> list[Expr]:
    position = []
    for extent in reversed(shape[1:]):
        position.append(flat % extent)
        flat //= extent
    return [flat, *reversed(position)] if shape else []


def broadcast_shapes(t: ArrayTracer, shapes: Sequence[Shape], error: type[Exception] = ValueError) -> Shape:
    ndim = max(map(len, shapes))
    result = [ONE] * ndim
    for shape in shapes:
        for axis, extent in enumerate(shape, ndim - len(shape)):
            if extent == 1 or (result[axis] != 1 and t.same(result[axis], extent)):
                continue
            if t.same(result[axis], 1):
                result[axis] = extent
            elif not t.same(extent, 1):
                listed = " ".join(t.shown(*shape) for shape in shapes if shape)
                message = f"operands could not be broadcast together with shapes {listed}"
                first, result[axis] = result[axis], _common_extent(t, result[axis], extent)
                for one in (first, extent):
                    _stretches(t, one, result[axis], error, message)
    return tuple(result)


def _common_extent(t: ArrayTracer, first: Expr, second: Expr) -> Expr:
    """What two extents broadcast to, if they do. Only the running program may know which of them is 1."""
    for extent in (first, second):
        if t.holds(unequal(extent, 1)):
            return extent
    return t.bind("common", where(truth_of(equal(first, 1)), scalar(second), scalar(first)), within=Interval(ZERO))


def _stretches(t: ArrayTracer, extent: Expr, wanted: Expr, error: type[Exception], message: str) -> bool:
    """Make sure that an extent is the wanted one or 1, and say whether the running program must allow for both."""
    if t.same(extent, wanted):
        return False
    if t.holds(unequal(extent, 1)) or t.same(wanted, 1):
        t.require(equal(extent, wanted), error, message)
        return False
    differs = truth_of(unequal(extent, 1)) & truth_of(unequal(extent, wanted))
    if t.bound_earlier(differs, "checked") is None:
        t.fail_if(differs, error, message)
        t.remember(differs, "checked", extent)
    return True


def stretched(t: ArrayTracer, index: Expr, extent: Expr, wanted: Expr, message: str) -> Expr:
    """Where an axis of `extent` is read for `index`, when it is broadcast to `wanted`."""
    if extent == 1 or (not t.same(extent, wanted) and t.same(extent, 1)):
        return ZERO
    if not _stretches(t, extent, wanted, ValueError, message):
        return index
    step = t.bind("step", truth_of(equal(extent, wanted)).astype(INT64), within=Interval(ZERO, (ONE,)))
    t.steps[str(step)] = equal(extent, wanted)
    return index * step


def broadcast(t: ArrayTracer, array: Array, shape: Shape) -> Array:
    """The array repeated to `shape`. It may have more axes than that, if those have extent 1."""
    if array.shape == shape:
        return array
    message = f"could not broadcast input array from shape {t.shown(*array.shape)} into shape {t.shown(*shape)}"
    position = [
        stretched(t, view_axis(axis) if axis >= 0 else ZERO, extent, shape[axis] if axis >= 0 else ONE, message)
        for axis, extent in enumerate(array.shape, len(shape) - array.ndim)
    ]
    view = array.view(position, shape)
    return Array(view.tree, shape) if t.steps and t.steps_in(view.tree) else view


def reshaped(t: ArrayTracer, array: Array, shape: Shape) -> Array:
    """The same elements in another shape of the same size: a view where NumPy makes one, and otherwise a copy."""
    array = array.view(axes(array.ndim), array.shape)  # a selection is packed
    position = [ZERO] * array.ndim
    is_view, base = True, array.reshapes
    for old, new in _groups(t, array.shape, shape):
        if len(old) + len(new) > 3 or (len(old) == 2 and _is_intricate([t.guards.normal(array.shape[a]) for a in old])):
            inner = [*(array.shape[axis] for axis in old[1:]), *(shape[axis] for axis in new[1:])]
            if not all(t.guards.is_global(t.guards.normal(extent)) for extent in inner):
                return _copied_in_order(t, array, shape)
            array, shape = replace(array, shape=with_fixed(t, array.shape, old[1:])), with_fixed(t, shape, new[1:])
            t.same(product(array.shape[axis] for axis in old), product(shape[axis] for axis in new))  # now linear
        flat = flat_position([view_axis(axis) for axis in new], [shape[axis] for axis in new])
        for axis, index in zip(old, unravelled(flat, [array.shape[axis] for axis in old]), strict=True):
            position[axis] = index
        is_view = is_view and array.stored and _are_evenly_spaced(t, array, old)
        if array.stored and len(old) > 1 and array.load.tensor in t.layouts.uncertain:
            is_view, base = False, array.load.tensor
    result = array.view(position, shape)
    return result if is_view else Array(result.tree, result.shape, by_rows=True, reshapes=base)


def _is_intricate(extents: Sequence[Expr]) -> bool:
    """Whether multiplying the extents out hides what they were."""
    return not extents[-1].is_constant and not all(extent.name or extent.is_constant for extent in extents)


def _copied_in_order(t: ArrayTracer, array: Array, shape: Shape) -> Array:
    """A reshape whose subscripts are beyond proof, and are checked instead."""
    source, result = t.settle(array), t.allocate("reshaped", array.dtype, shape)
    with t.over(shape) as position:
        parts = zip(unravelled(flat_position(position, shape), source.shape), source.shape, strict=True)
        t.assign(result.element(position), source.at([t.bind("at", scalar(i), limit=n) for i, n in parts]))
    t.aliases.pair(result.load.tensor, source.load.tensor, "the reshaped array", t.aliases.tick())
    return result


def with_fixed(t: ArrayTracer, shape: Shape, inner: Sequence[int]) -> Shape:
    """Subscripts that multiply and divide by several symbols are slow, and cannot be proved to be in range."""
    extents = [t.guards.normal(extent) for extent in shape]
    for axis in inner:
        known = t.fixed(extents[axis])
        if known is not None:
            extents[axis] = expr(known)
        elif not t.guards.is_global(extents[axis]):
            cause = "Only the first of these sizes may be computed as the program runs."
            raise NotStatic(cause, t.location, "Write nested loops.")
    return tuple(extents)


def flattened(t: ArrayTracer, array: Array) -> Array:
    return reshaped(t, array, (array.size,))


def _groups(t: ArrayTracer, old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold equally many elements."""
    left = [axis for axis, extent in enumerate(old) if extent != 1]
    right = [axis for axis, extent in enumerate(new) if extent != 1]
    while left and right:
        counts = ((a, b) for a in range(1, len(left)) for b in range(1, len(right)))
        matches = (
            (a, b)
            for a, b in counts
            if t.same(size := product(old[axis] for axis in left[:a]), product(new[axis] for axis in right[:b]))
            and t.holds(unequal(size, 0))
        )
        a, b = next(matches, (len(left), len(right)))
        yield left[:a], right[:b]
        left, right = left[a:], right[b:]


def strides_of(t: ArrayTracer, array: Array) -> list[Expr] | None:
    """How far apart in memory the neighbours along each axis are, if that is the same everywhere."""
    offset = without_remainders(t.guards.normal(t.tensors[array.load.tensor].offset(array.load.indices)))
    strides = [offset.coefficient(f"_{axis}") for axis in range(array.ndim)]
    return None if None in strides else [stride for stride in strides if stride is not None]


def _are_evenly_spaced(t: ArrayTracer, array: Array, run: Sequence[int]) -> bool:
    if len(run) < 2:
        return True
    strides = strides_of(t, array)
    run = [axis for axis in run if not t.same(array.shape[axis], 1)]
    pairs = itertools.pairwise(run)
    return strides is not None and all(t.same(strides[a], strides[b] * array.shape[b]) for a, b in pairs)


def is_contiguous(t: ArrayTracer, array: Array) -> bool:
    """Whether a stored array is row-major without gaps."""
    strides = strides_of(t, array)
    return strides is not None and all(
        t.same(stride, product(array.shape[axis + 1 :])) or t.same(array.shape[axis], 1)
        for axis, stride in enumerate(strides)
    )
