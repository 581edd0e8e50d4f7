"""Basic indexing: integers, slices, `None` and `...`, which give a view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import NoneType

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import assembled, data_of
from sdflow.frontend.arrays.guards import Interval
from sdflow.frontend.arrays.integers import as_integer, index_of
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import (
    Array,
    Failure,
    Limitation,
    Listed,
    NotStatic,
    Number,
    Stream,
    Value,
    as_number,
    is_number,
)
from sdflow.ir import scalar, where
from sdflow.ir.dtypes import BOOL, INT64
from sdflow.symbolic import ONE, ZERO, Expr, Range, at_least, at_most, less, maximum, minimum, view_axis

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays"
    " are valid indices"
)


@dataclass(frozen=True)
class Subscript:
    """A subscript with its basic parts applied.

    view      keeps whole the axes that index arrays and masks apply to
    arrays    those, each with the first axis of `view` that it applies to
    place     where their broadcast shape goes among the other axes
    is_point  the result is a scalar, not a 0-d view
    """

    view: Array
    arrays: Sequence[tuple[int, Array]]
    place: int
    is_point: bool


def subscript(t: ArrayTracer, array: Array, key: Value) -> Subscript:
    if not isinstance(key, tuple | Array | NoneType):
        t.note_sequence(array)
    given = [_part(t, part) for part in (key if isinstance(key, tuple) else (key,))]
    position: list[Expr] = []
    shape: list[Expr] = []
    arrays: list[tuple[int, Array]] = []
    first_advanced: int | None = None
    for part in _without_ellipsis(given, array.ndim):
        if first_advanced is None and isinstance(part, Array | Number):
            first_advanced = len(shape)
        if part is None:
            shape.append(ONE)
        elif isinstance(part, Number):
            position.append(checked_index(t, part, array.shape[len(position)], len(position)))
        else:
            if isinstance(part, Array):
                arrays.append((len(shape), part))
            for extent in array.shape[len(position) : len(position) + _axes_taken(part)]:
                start, step, length = _slice(t, part, extent) if isinstance(part, slice) else (ZERO, ONE, extent)
                position.append(start + step * view_axis(len(shape)))
                shape.append(length)
    advanced = [at for at, part in enumerate(given) if isinstance(part, Array | Number)]
    adjacent = not advanced or advanced[-1] - advanced[0] == len(advanced) - 1
    is_point = not shape and not any(part is Ellipsis for part in given)
    return Subscript(array.view(position, shape), arrays, (first_advanced or 0) if adjacent else 0, is_point)


def _part(t: ArrayTracer, part: Value) -> Value:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    if isinstance(part, tuple | list | range | Stream):
        part = assembled(t, part, INT64 if part in ([], ()) else None)
    if isinstance(part, Listed):
        part = t.settle(data_of(t, part))
    if isinstance(part, Array) and part.ndim == 0:
        part = Number(part.tree)
    if is_number(part) and as_number(part).dtype == BOOL:
        raise Unsupported("A single flag cannot be compiled as an index.", t.location, "Use if, or int(flag).")
    if isinstance(part, Array) and part.dtype.kind in "biu":
        return part
    if is_number(part) and as_number(part).dtype.kind in "iu":
        return as_number(part)
    raise Failure(IndexError, _INVALID)


def _axes_taken(part: Value) -> int:
    if isinstance(part, Array) and part.dtype == BOOL:
        return part.ndim
    return int(part is not None and part is not Ellipsis)


def _without_ellipsis(parts: list[Value], ndim: int) -> list[Value]:
    taken = sum(map(_axes_taken, parts))
    if taken > ndim:
        raise Failure(IndexError, f"too many indices for array: array is {ndim}-dimensional, but {taken} were indexed")
    places = [at for at, part in enumerate(parts) if part is Ellipsis] or [len(parts)]
    if len(places) > 1:
        raise Failure(IndexError, "an index can only have a single ellipsis ('...')")
    return [*parts[: places[0]], *[slice(None)] * (ndim - taken), *parts[places[0] + 1 :]]


def checked_index(t: ArrayTracer, number: Number, extent: Expr, axis: int) -> Expr:
    """An index in `0:extent`. It stays as it is wherever a proof or a guard shows that it is in range."""
    if number.index is not None:
        index = t.guards.normal(number.index)
        if t.holds(at_least(index, 0)) and t.holds(less(index, extent)):
            return index
        if t.holds(less(index, 0)) and t.holds(at_least(index + extent, 0)):
            return index + extent
        examples = [t.guards.example(t.guards.normal(value)) for value in (index, extent)]
        if None not in examples and (t.holds(at_least(index, extent)) or t.holds(less(index + extent, 0))):
            raise Failure(IndexError, f"index {examples[0]} is out of bounds for axis {axis} with size {examples[1]}")
    return t.bind("at", as_integer(number).tree.astype(INT64), limit=t.guards.normal(extent))


def _slice(t: ArrayTracer, part: slice, extent: Expr) -> tuple[Expr, Expr, Expr]:
    """The start, step and length."""
    step = ONE if part.step is None else step_of(t, part.step, "slice step cannot be zero")
    backward = step.is_constant and step.offset < 0
    low, high = (-ONE, extent - 1) if backward else (ZERO, extent)
    start, stop = (
        default if bound is None else _clamped(t, index_of(t, bound), extent, low, high)
        for bound, default in zip((part.start, part.stop), (high, low) if backward else (low, high), strict=True)
    )
    if t.holds(at_least(start, stop) if backward else at_least(stop, start)):
        return start, step, Range(start, stop, step).length
    return start, step, t.larger(Range(start, stop, step).length, 0)


def step_of(t: ArrayTracer, value: Value, if_zero: str) -> Expr:
    """A step: a constant if the arguments decide it, and otherwise one that is tested to be positive."""
    step = index_of(t, value)
    known = t.fixed(step)
    if known == 0:
        raise Failure(ValueError, if_zero)
    if known is None and t.holds(less(step, 0), guard=False):
        raise NotStatic("A negative step must be known when compiling.", t.location, "Write x[::-1][::step].")
    if known is None:
        t.require(
            at_least(step, 1), ValueError, Limitation("a step that is computed as the program runs must be positive")
        )
    return step if known is None else ZERO + known


def _clamped(t: ArrayTracer, bound: Expr, extent: Expr, low: Expr, high: Expr) -> Expr:
    """A bound of a slice, counted from the start and cut to the array."""
    if t.holds(at_least(bound, 0)):
        return bound if t.holds(at_most(bound, high)) else t.smaller(bound, high)
    if t.holds(less(bound, 0)):
        return t.larger(bound + extent, low)
    # Arrays of one length that are cut at the same places must get the same symbols, to have the same shape.
    value, role = scalar(bound), ("length", t.guards.example(t.guards.normal(extent)))
    earlier = t.bound_earlier(value, role)
    if earlier is not None and t.same(earlier, extent):
        high, extent = high - extent + earlier, earlier
    t.remember(value, role, extent)
    counted = t.bind("counted", where(value < 0, value + extent, value))
    return t.bind("edge", scalar(minimum(maximum(counted, low), high)), within=Interval(low, (high,)))
