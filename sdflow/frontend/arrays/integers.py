"""From values to the integers that shapes, subscripts and ranges are made of."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.guards import Interval
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import (
    Array,
    Compound,
    Failure,
    Listed,
    NotStatic,
    Number,
    Shape,
    Stream,
    Value,
    as_number,
    integer,
    is_number,
    kind_name,
)
from sdflow.frontend.arrays.views import selected
from sdflow.ir import Const, Index, Load, Op, Scalar
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import ZERO, Expr, Range, at_least, expr

UNROLL_LIMIT = 512
SHORT_LIST = 8
"""A longer list that could be kept in an array is not unrolled."""
_AFFINE: dict[str, Callable[..., Expr]] = {"add": operator.add, "subtract": operator.sub, "negative": operator.neg}


def as_integer(value: Value) -> Number:
    """The value as a scalar of an integer type, or else TypeError."""
    if isinstance(value, Array) and not value.shape:
        value = Number(value.tree)
    if not is_number(value) or as_number(value).dtype.kind not in "biu":
        name = as_number(value).dtype.name if is_number(value) else kind_name(value)
        raise Failure(TypeError, f"{name} cannot be interpreted as an integer")
    return as_number(value)


def index_of(t: ArrayTracer, value: Value) -> Expr:
    """An integer as an expression. The parts that come from data are bound to symbols."""
    number = as_integer(value)
    return t.guards.normal(number.index if number.index is not None else _expression(t, number.tree))


def _expression(t: ArrayTracer, tree: Scalar) -> Expr:
    if isinstance(tree, Index | Const):
        return expr(tree.value)
    if isinstance(tree, Op) and tree.dtype == INT64:
        if tree.name in _AFFINE:
            return _AFFINE[tree.name](*(_expression(t, arg) for arg in tree.args))
        if tree.name == "multiply" and any(isinstance(arg, Const) for arg in tree.args):
            return _expression(t, tree.args[0]) * _expression(t, tree.args[1])
    hint = f"{tree.tensor}_now" if isinstance(tree, Load) else "n"
    return t.bind(hint, tree.astype(INT64), within=Interval(ZERO) if tree.dtype.kind in "bu" else None)


def constant_of(t: ArrayTracer, value: Value, what: str) -> Any:
    """A value that has to be known now, such as an axis."""
    if isinstance(value, tuple | list):
        return tuple(constant_of(t, member, what) for member in value)
    if not isinstance(value, Number | Array):
        return value
    known = t.fixed(value.index) if isinstance(value, Number) and value.index is not None else None
    if known is None:
        raise NotStatic(
            f"{what} must be known when compiling, but here it is computed as the program runs.",
            t.location,
            "Make it a constant, an int argument or a size.",
        )
    return known


def is_several(value: Value) -> bool:
    return isinstance(value, tuple | list | Listed) or (isinstance(value, Array) and value.ndim == 1)


def shape_of(t: ArrayTracer, value: Value) -> Shape:
    """A shape argument: one size or several."""
    shape = tuple(index_of(t, size) for size in (members_of(t, value) if is_several(value) else (value,)))
    for extent in shape:
        t.require(at_least(extent, 0), ValueError, "negative dimensions are not allowed")
    return shape


def row(array: Array, position: Expr) -> Value:
    """What iterating over an array gives at a position."""
    view = selected(array, 0, position)
    return view if view.shape else Number(view.tree)


def length_of(t: ArrayTracer, listed: Listed) -> Expr:
    room = listed.items.shape[0]
    return room if listed.count is None else t.bind("length", listed.count, limit=room + 1)


def content_of(t: ArrayTracer, listed: Listed) -> Array:
    """The items that a list has now. The view is good until the list grows."""
    return replace(listed.items, shape=(length_of(t, listed), *listed.items.shape[1:]))


def _unmoving(t: ArrayTracer, listed: Listed, part: Array) -> Array:
    """A part of a list that stays where it is when the list grows."""
    if listed.count is None:
        return part
    copy = t.computed(part, "item")
    for original in t.aliases.sharers(listed.items.load.tensor):
        t.aliases.pair(copy.load.tensor, original, "the list", t.aliases.tick(), held=part.ndim < listed.items.ndim)
    return copy


def item_of(t: ArrayTracer, listed: Listed, position: Expr) -> Value:
    item = selected(listed.items, 0, position)
    if not item.shape:
        return t.settle(Number(item.tree, listed.weak)) if listed.count else Number(item.tree, listed.weak)
    if listed.fields and item.ndim == 1:
        members = tuple(Number(item.at((k,)).astype(dtype), weak) for k, (dtype, weak) in enumerate(listed.fields))
        return t.settle(members) if listed.count else members
    item = _unmoving(t, listed, item)
    return replace(listed, items=item, count=None, depth=listed.depth - 1, is_part=True) if listed.depth else item


def stream_of(t: ArrayTracer, value: Value) -> Stream | list[Value]:
    """What a loop over the value runs through."""
    t.note_sequence(value)
    if isinstance(value, Array) and value.shape:
        t.settle(value)
        return Stream(Range.of(value.shape[0]), lambda position: row(value, position))
    if isinstance(value, Listed):
        listed = replace(value, items=_unmoving(t, value, content_of(t, value)), count=None)
        return Stream(Range.of(listed.items.shape[0]), lambda position: item_of(t, listed, position))
    if isinstance(value, Compound) and (rows := value.rows(t)) is not None:
        return rows
    if isinstance(value, range):
        return Stream(Range.of(value.start, value.stop, value.step), integer)
    if isinstance(value, Stream):
        if value.users is not None:
            value.users.add(t.aliases.statement)
            if len(value.users) > 1:
                raise Unsupported("An iterator cannot be used twice.", t.location, "Make it anew for each loop.")
        return value
    if isinstance(value, Array | Number) or not hasattr(value, "__iter__"):
        raise Failure(TypeError, f"{kind_name(value)} is not iterable")
    return list(value)


def members_of(t: ArrayTracer, value: Value, most: int = UNROLL_LIMIT) -> list[Value]:
    """All that a loop over the value runs through, for which its length has to be known now."""
    stream = stream_of(t, value)
    if isinstance(stream, list):
        return stream
    length = t.guards.example(t.guards.normal(stream.range.length))
    if length is None or length <= most:
        length = constant_of(t, integer(stream.range.length), "The length of this sequence")
    if length > most:
        remedy = "Fill an array in a loop, or use an array operation."
        raise NotStatic(f"This needs {length} values one by one, which is too many.", t.location, remedy)
    return [stream.at(position) for position in range(length)]
