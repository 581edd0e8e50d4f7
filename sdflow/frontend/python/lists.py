"""Lists that are kept in arrays, so that loops can fill, change and lengthen them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from sdflow.frontend.arrays.conversion import assembled, converted, data_of
from sdflow.frontend.arrays.indexing import checked_index, subscript
from sdflow.frontend.arrays.integers import as_integer, content_of, item_of, length_of
from sdflow.frontend.arrays.storing import write
from sdflow.frontend.arrays.values import Array, Listed, Number, Value, as_number, leaves
from sdflow.frontend.arrays.views import along, broadcast, selected
from sdflow.frontend.python.mixed import exactly_as, is_numeric, number_forms
from sdflow.frontend.python.number_forms import FLAG, NumberForm, covering
from sdflow.frontend.python.strategy import ARGUMENT, ItemForm, Retrace, Site
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Allocate
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import Expr, expr, sym, view_axis

_FIRST_CAPACITY = 16


def form_of(t: Tracer, items: Sequence[Value], known: ItemForm | None = None) -> ItemForm | None:
    """The least form that covers `known` and the items, if there is one."""
    forms = [_form(t, item) for item in items]
    for form in forms:
        known = known or form
        if form is None or known is None or (form.depth, len(form.shape)) != (known.depth, len(known.shape)):
            return None
        if not all(map(t.same, form.shape, known.shape)):
            return None
        fields = tuple(map(covering, known.fields, form.fields))
        known = replace(known, number=covering(known.number, form.number), fields=fields)
    return known


def _form(t: Tracer, item: Value) -> ItemForm | None:
    if is_numeric(item):
        return ItemForm(reduce(covering, number_forms(item)))
    if isinstance(item, Array):
        return ItemForm(NumberForm(item.dtype, False), item.shape) if item.ndim else None
    if isinstance(item, Listed):
        number = NumberForm(item.items.dtype, item.weak)
        fields = tuple(NumberForm(*field) for field in item.fields)
        return None if item.count else ItemForm(number, item.items.shape, item.depth + 1, fields)
    inner = form_of(t, item) if type(item) in (list, tuple) else None
    if inner and not inner.shape and type(item) is tuple:
        inner = replace(inner, fields=tuple(reduce(covering, number_forms(member)) for member in item))
    return inner and replace(inner, shape=(expr(len(item)), *inner.shape), depth=inner.depth + 1)


def reserved(t: Tracer, site: Site, length: Expr) -> Listed:
    """A list whose items are still to be assigned."""
    form = t.strategy.stored[site] or ItemForm(FLAG)
    dtype, weak = form.number.type
    fields = tuple(field.type for field in form.fields)
    grows = site in t.strategy.growing
    if not all(t.knows(extent.symbols) for extent in form.shape) or (grows and t.draft.in_map):
        t.strategy.keep_as_list(site)
    if not grows:
        return Listed(site, t.allocate("items", dtype, (length, *form.shape)), None, weak, form.depth, fields=fields)
    sizes = [sym(t.namer.fresh("items_size")) for _ in (length, *form.shape)]
    t.emit(tensor := t.register("items", dtype, sizes, resizable=True))
    t.emit(Allocate(tensor.name, (length + _FIRST_CAPACITY, *form.shape), location=t.location))
    t.assign(count := t.allocate("items_count", INT64).load, as_number(0).tree + length)
    items = replace(Array.of(tensor), shape=(sizes[0], *form.shape))
    return Listed(site, items, count, weak, form.depth, fields=fields)


def stored_list(t: Tracer, site: Site, members: Sequence[Value], times: Expr) -> Listed:
    """`members * times`."""
    if times != 1 and not all(map(is_numeric, members)):
        t.strategy.keep_as_list(site)  # the repeats are one object
    listed = reserved(t, site, times * len(members))
    whole = content_of(t, listed)
    for position, member in enumerate(members):
        _put(t, listed, along(whole, 0, view_axis(0) * len(members) + position, times), member)
    return listed


def _put(t: Tracer, listed: Listed, place: Array, item: Value) -> None:
    known = t.strategy.stored[listed.site]
    form = form_of(t, [item], known)
    if form is None:
        t.strategy.keep_as_list(listed.site)
    if form != known:
        t.strategy.stored[listed.site] = form
        raise Retrace
    dtype = form.number.dtype
    exact = _in_type(t, item, form.number)
    data = assembled(t, exact, dtype) if isinstance(item, tuple | list) else data_of(t, exact)
    t.note_write(place.load.tensor, of_list=True)
    write(t, place, broadcast(t, Array(converted(t, data, dtype), data.shape), place.shape))
    _note_sharing(t, listed, item)


def _in_type(t: Tracer, item: Value, form: NumberForm) -> Value:
    if isinstance(item, tuple | list):
        return [_in_type(t, member, form) for member in item]
    return exactly_as(t, item, form) if is_numeric(item) else item


def _note_sharing(t: Tracer, listed: Listed, item: Value) -> None:
    """The list gets a copy of an array, where Python's would refer to it."""
    if isinstance(item, list):
        t.containers.pop(id(item), None)
    for leaf in leaves(item):
        array = leaf.items if isinstance(leaf, Listed) else leaf
        for original in t.aliases.sharers(array.load.tensor) if isinstance(array, Array) and array.stored else ():
            loops = [draft.opened for draft in t.draft.path() if draft.nest and draft.opened > t.aliases.born[original]]
            since = min(loops, default=t.aliases.tick())
            t.aliases.pair(listed.items.load.tensor, original, "the list", since, held=True)


def get(t: Tracer, listed: Listed, key: Value) -> Value:
    if not isinstance(key, slice):
        return item_of(t, listed, checked_index(t, as_integer(key), length_of(t, listed), 0))
    part = subscript(t, content_of(t, listed), key).view
    copy = replace(listed, items=t.computed(part, "items"), count=None)
    _note_sharing(t, copy, listed if part.ndim > 1 else None)
    return copy


def set_item(t: Tracer, listed: Listed, key: Value, item: Value, *, is_first: bool = False) -> None:
    if isinstance(key, slice) or (listed.items.ndim > 1 and not is_first):
        t.strategy.keep_as_list(listed.site)  # a name may still stand for the old item
    t.settle(item)
    position = checked_index(t, as_integer(key), length_of(t, listed), 0)
    _put(t, listed, selected(listed.items, 0, position), item)


def _count(t: Tracer, listed: Listed) -> Number:
    if listed.count is not None:
        return Number(listed.count)
    if listed.site in t.strategy.growing or listed.is_part:
        t.strategy.keep_as_list(listed.site)
    t.strategy.growing.add(listed.site)
    raise Retrace


def append(t: Tracer, listed: Listed, item: Value) -> None:
    count = _count(t, listed).tree
    assert listed.count is not None
    t.settle(item)
    with t.when(count >= listed.items.shape[0]):
        old = t.computed(content_of(t, listed), "items_old")
        room = (2 * old.shape[0] + 1, *old.shape[1:])
        t.emit(Allocate(listed.items.load.tensor, room, location=t.location))
        write(t, replace(listed.items, shape=old.shape), old)
    _put(t, listed, selected(listed.items, 0, t.bind("end", count, limit=listed.items.shape[0])), item)
    t.assign(listed.count, count + 1)


def pop(t: Tracer, listed: Listed, key: Value = None) -> Value:
    count = _count(t, listed).tree
    assert listed.count is not None
    t.fail_if(count < 1, IndexError, "pop from empty list")
    length = length_of(t, listed)
    position = checked_index(t, as_integer(-1 if key is None else key), length, 0)
    item = t.settle(item_of(t, listed, position))
    t.note_write(listed.items.load.tensor, of_list=True)
    if key is not None:
        kept, later = (along(listed.items, 0, position + by + view_axis(0), length - position - 1) for by in (0, 1))
        write(t, kept, later)
    t.assign(listed.count, count - 1)
    return item


def call_method(t: Tracer, listed: Listed, name: str, arguments: Sequence[Value]) -> Value:
    t.settle_held()
    if listed.site == ARGUMENT and name != "copy":
        t.strategy.keep_as_list(listed.site, t.location)
    match name, arguments:
        case "append", [item]:
            return append(t, listed, item)
        case "extend", [items] if isinstance(items, tuple | list):
            for item in items:
                append(t, listed, item)
            return None
        case "pop", _:
            return pop(t, listed, *arguments)
        case "reverse", [] if listed.items.ndim == 1:
            t.note_write(listed.items.load.tensor, of_list=True)
            return write(t, whole := content_of(t, listed), subscript(t, whole, slice(None, None, -1)).view)
        case "copy", []:
            return get(t, listed, slice(None))
        case "__setitem__", [key, item]:
            return set_item(t, listed, key, item)
        case "fill", [key, item]:
            return set_item(t, listed, key, item, is_first=True)
    t.strategy.keep_as_list(listed.site)
