"""A list of alike items as a function of the position, so that a loop over layers or heads is traced once."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

from sdflow.frontend.arrays.conversion import assembled
from sdflow.frontend.arrays.drafts import Draft, Nested
from sdflow.frontend.arrays.storing import write
from sdflow.frontend.arrays.values import Array, NotStatic, Number, Value, as_number, integer, is_number, leaves
from sdflow.frontend.arrays.views import selected
from sdflow.frontend.python.forms import is_same_value, record_of
from sdflow.frontend.python.heap import Instance, class_of
from sdflow.frontend.python.number_forms import NumberForm
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.walking import bodies_from
from sdflow.ir import Call, Index
from sdflow.ir.library import Pick
from sdflow.symbolic import Expr, expr

Item = Callable[[Expr], Value]

PICKED = "an item of the list"
"""The name under which the copy that a pick stands for is watched."""

_FEWEST_ITEMS = 4
_DEEPEST = 8
_LONG_WITH_CALLS, _LONG = 40, 300
"""With so many array operations in all trips, compiling each trip costs more than fusing across trips gains."""


def by_position(t: Tracer, items: Sequence[Value]) -> Item | None:
    """What gives any one of the items, if there are enough and they are alike."""
    if len(items) < _FEWEST_ITEMS or not t.strategy.rolls or all(map(is_number, leaves(items))):
        return None
    item = _across(t, items)
    t.strategy.has_rolled |= item is not None
    return item


def _across(t: Tracer, values: Sequence[Any], depth: int = 0) -> Item | None:
    first = values[0]
    if all(is_same_value(first, value) for value in values):
        return lambda position: replace(first) if isinstance(first, Number) else first
    if all(map(is_number, values)):
        return _numbers(t, [as_number(value) for value in values])
    if any(class_of(value) is not class_of(first) for value in values):
        return None
    if isinstance(first, Array):
        return _arrays(t, values)
    records = [dict(enumerate(value)) if isinstance(value, tuple | list) else record_of(t, value) for value in values]
    alike = [record for record in records if record is not None and [*record] == [*(records[0] or ())]]
    if len(alike) < len(values) or depth > _DEEPEST:
        return None
    members = {key: item for key in alike[0] if (item := _across(t, [record[key] for record in alike], depth + 1))}
    return partial(_rebuilt, first, members) if len(members) == len(alike[0]) else None


def _rebuilt(model: Value, members: Mapping[Any, Item], position: Expr) -> Value:
    """The tracer is not told of it, so it cannot be changed."""
    record = {key: item(position) for key, item in members.items()}
    if isinstance(model, tuple | list):
        return getattr(model, "_make", type(model))(record.values())
    return record if isinstance(model, dict) else Instance(class_of(model), record)


def _numbers(t: Tracer, numbers: Sequence[Number]) -> Item | None:
    if len({NumberForm.of(number).type for number in numbers}) > 1:
        return None
    indices = [number.index for number in numbers if number.index is not None and number.weak]
    if len(indices) == len(numbers) and (step := _step(t, indices)) is not None:
        return lambda position: integer(indices[0] + step * position)
    return lambda position: Number(assembled(t, numbers).at([position]), numbers[0].weak)


def _step(t: Tracer, values: Sequence[Expr]) -> int | None:
    """The constant by which each exceeds the one before."""
    steps = [t.guards.normal(second - first) for first, second in pairwise(values)]
    examples = {t.guards.example(step) for step in steps}
    return examples.pop() if len(examples) == 1 and None not in map(t.fixed, steps) else None


def _arrays(t: Tracer, arrays: Sequence[Array]) -> Item | None:
    first = arrays[0]
    examples = {(x.stored, x.dtype, *(t.guards.example(t.guards.normal(n)) for n in x.shape)) for x in arrays}
    if len(examples) > 1 or not first.stored or not first.ndim:
        return None
    are_views = all((x.load.tensor, x.writable) == (first.load.tensor, first.writable) for x in arrays)
    if not are_views and not all(x.tree == Array.of(t.tensors[x.load.tensor]).tree for x in arrays):
        return None
    if not all(t.same(a, b) for x in arrays for a, b in zip(x.shape, first.shape, strict=True)):
        return None
    return evenly_spaced(t, arrays) if are_views else lambda position: _picked(t, arrays, position)


def evenly_spaced(t: Tracer, views: Sequence[Array]) -> Item | None:
    """For views of one tensor, such as those that `np.split` gives."""
    first = views[0]
    steps = [_step(t, indices) for indices in zip(*(view.load.indices for view in views), strict=True)]
    if None in steps:
        return None

    def item(position: Expr) -> Array:
        indices = (start + position * (step or 0) for start, step in zip(first.load.indices, steps, strict=True))
        shape = tuple(
            n if n == other else expr(t.fixed(n) or n) for n, other in zip(first.shape, views[1].shape, strict=True)
        )
        return replace(first, tree=t.tensors[first.load.tensor][tuple(indices)], shape=shape)

    return item


def _picked(t: Tracer, arrays: Sequence[Array], position: Expr) -> Array:
    out = t.allocate(f"{arrays[0].load.tensor}_each", arrays[0].dtype, arrays[0].shape)
    t.call(Pick(len(arrays), position), out, **{f"x{at}": array for at, array in enumerate(arrays)})
    for original in {name: None for array in arrays for name in t.aliases.sharers(array.load.tensor)}:
        t.aliases.pair(out.load.tensor, original, PICKED, t.aliases.tick())
    if any(array.load.tensor in t.layouts.uncertain for array in arrays):
        t.layouts.uncertain.add(out.load.tensor)
    return out


def picks_by(body: Draft, index: str) -> bool:
    calls = (item for draft in bodies_from(body) for item in draft.flat() if isinstance(item, Call))
    return any(isinstance(call.node, Pick) and index in call.node.position.symbols for call in calls)


def require_long(t: Tracer, body: Draft, trips: int) -> None:
    """A short loop over a list is better unrolled."""
    items = [item for draft in bodies_from(body) for item in draft.flat()]
    calls = sum(isinstance(item, Call) and not isinstance(item.node, Pick) for item in items)
    if trips * (calls + sum(isinstance(item, Nested) for item in items)) < (_LONG_WITH_CALLS if calls else _LONG):
        raise NotStatic("An index into a list of arrays must be known when compiling.", t.location)


def appends_of(loop: ast.For) -> dict[ast.stmt, str]:
    """The statements `name.append(...)` that each trip runs once, if the loop has no other use for that name."""
    parts = [part for statement in loop.body for part in ast.walk(statement)]
    if any(isinstance(part, ast.Break | ast.Continue | ast.Return) for part in parts):
        return {}
    names = [part.id for part in parts if isinstance(part, ast.Name)]
    found: dict[ast.stmt, str] = {}
    for statement in loop.body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [_], [])) if names.count(name) == 1:
                found[statement] = name
    return found


@dataclass
class Collector:
    """Gathers what each trip appends to a list in one array, which is declared in the draft `outer`."""

    outer: Draft
    count: int
    position: Expr | None = None
    rows: Array | None = None
    source: str | None = None

    def add(self, t: Tracer, item: Value) -> None:
        """The list gets a copy, which is the same only if the trip made the array."""
        is_new = isinstance(item, Array) and (not item.stored or t.aliases.born[item.load.tensor] > self.outer.opened)
        if not is_new or not all(t.is_older(Number(Index(extent)), self.outer.opened) for extent in item.shape):
            raise NotStatic("These items cannot be kept in one array.", t.location)
        with t.inside(self.outer):
            self.rows = t.allocate("items", item.dtype, (self.count, *item.shape))
        assert self.position is not None
        write(t, selected(self.rows, 0, self.position), item)
        self.source = item.load.tensor if item.stored else None
        if item.stored and len(t.aliases.sharers(item.load.tensor)) > 1:
            raise NotStatic("These items may be parts of other arrays.", t.location)

    def is_shared_with(self, values: Value) -> bool:
        return any(isinstance(x, Array) and x.stored and x.load.tensor == self.source for x in leaves(values))

    def items(self) -> list[Value]:
        assert self.rows is not None
        return [selected(self.rows, 0, expr(at)) for at in range(self.count)]
