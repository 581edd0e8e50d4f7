"""Tuples, lists and dicts. They exist only while tracing, so their lengths and keys must be known then.

A list that cannot live with that is kept in an array from the next trace on: see `lists`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from sdflow.errors import Location
from sdflow.frontend.arrays.conversion import assembled
from sdflow.frontend.arrays.gathering import read
from sdflow.frontend.arrays.indexing import checked_index, subscript
from sdflow.frontend.arrays.integers import (
    SHORT_LIST,
    UNROLL_LIMIT,
    as_integer,
    constant_of,
    index_of,
    members_of,
    stream_of,
)
from sdflow.frontend.arrays.values import (
    Array,
    Failure,
    Listed,
    NotStatic,
    Number,
    Stream,
    Value,
    as_number,
    integer,
    is_number,
    kind_name,
)
from sdflow.frontend.numpy.table import on_host
from sdflow.frontend.python import lists
from sdflow.frontend.python.cases import single
from sdflow.frontend.python.heap import UNBOUND, Appended, Store
from sdflow.frontend.python.mixed import own_copy
from sdflow.frontend.python.outside import MISSING
from sdflow.frontend.python.rolling import by_position
from sdflow.frontend.python.strategy import NeedsArray, Site
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Index
from sdflow.symbolic import ZERO, Range, expr, view_axis

CHANGING_METHODS = ("append", "extend", "insert", "pop", "reverse", "clear", "update", "setdefault")
READING_METHODS = ("copy", "get", "items", "keys", "values")


def repeated(t: Tracer, members: list[Value], times: Value, site: Site | None) -> Value:
    """`[*members] * times`."""
    count = index_of(t, single(t, times))
    if site is not None and site in t.strategy.stored:
        return lists.stored_list(t, site, t.settle(members), t.larger(count, 0))
    with needing_array(t, site, members) as may_store:
        repeats = members_of(t, Stream(Range.of(count), integer), SHORT_LIST if may_store else UNROLL_LIMIT)
    return t.created(members * len(repeats), site)


def list_of(t: Tracer, iterable: Value, site: Site | None) -> Value:
    """`list(iterable)`. A long one is filled by a loop."""
    stream = stream_of(t, iterable)
    if isinstance(stream, list) and site is not None and site in t.strategy.stored:
        return lists.stored_list(t, site, t.settle(stream), expr(1))
    if isinstance(stream, list) or site not in t.strategy.stored:
        with needing_array(t, site) as may_store:
            return t.created(members_of(t, stream, SHORT_LIST if may_store else UNROLL_LIMIT), site)
    assert site is not None
    listed = lists.reserved(t, site, length := t.larger(stream.range.length, 0))
    with t.over([length], in_order=True) as (position,):
        lists.set_item(t, listed, integer(position), stream.at(position), is_first=True)
    return listed


def concatenated(t: Tracer, first: Value, second: Value, site: Site | None) -> Value:
    """`first + second`, of which one is kept in an array."""
    if site is None or site in t.strategy.unstorable:
        t.strategy.keep_as_list((first if isinstance(first, Listed) else second).site, t.location)
    t.strategy.stored.setdefault(site, None)
    streams = [stream_of(t, part) for part in (first, second)]
    lengths = [expr(len(stream)) if isinstance(stream, list) else stream.range.length for stream in streams]
    listed = lists.reserved(t, site, lengths[0] + lengths[1])
    for start, stream, length in zip((expr(0), lengths[0]), streams, lengths, strict=True):
        for at, item in enumerate(stream) if isinstance(stream, list) else ():
            lists.set_item(t, listed, integer(start + at), item, is_first=True)
        if isinstance(stream, Stream):
            with t.over([length], in_order=True) as (position,):
                lists.set_item(t, listed, integer(start + position), stream.at(position), is_first=True)
    return listed


@contextmanager
def needing_array(t: Tracer, site: Site | None, items: Sequence[Value] = ()) -> Iterator[bool]:
    """If something inside is not known when compiling, an array for the list would help. Says whether one can."""
    may_store = site is not None and site not in t.strategy.unstorable
    try:
        yield may_store
    except NotStatic as error:
        form = lists.form_of(t, items) if may_store else None
        if site is None or not may_store or (items and form is None) or isinstance(error, NeedsArray):
            raise
        raise NeedsArray(error, site, form) from None


def _site(t: Tracer, container: Value) -> Site | None:
    made = t.containers.get(id(container))
    return made.site if made else None


def _key(t: Tracer, key: Value) -> Any:
    if isinstance(key, slice):
        return slice(*constant_of(t, (key.start, key.stop, key.step), "A slice of a list or tuple"))
    return constant_of(t, key, "An index into a list, tuple or dict")


def member_of(t: Tracer, container: Value, key: Value) -> Value:
    if isinstance(container, Number):
        raise Failure(IndexError, "invalid index to scalar variable.")
    if isinstance(container, Listed):
        return lists.get(t, container, key)
    if isinstance(container, Stream):
        length = t.larger(container.range.length, 0)
        if not isinstance(key, slice):
            return container.at(checked_index(t, as_integer(key), length, 0))
        part = subscript(t, Array(Index(view_axis(0)), (length,)), key).view
        return Stream(Range.of(part.shape[0]), lambda at: container.at(index_of(t, Number(part.at([at])))))
    is_varying = isinstance(key, Number) and (key.index is None or not t.guards.is_global(key.index))
    if is_varying and _is_table(container):
        element = read(t, subscript(t, assembled(t, container), key))
        return Number(element.tree, as_number(container[0]).weak)
    if is_varying and isinstance(container, tuple | list) and (item := by_position(t, container)) is not None:
        return item(checked_index(t, as_integer(key), expr(len(container)), 0))
    t.outside.ask([container], "getitem")
    with needing_array(t, _site(t, container), container):
        member = on_host(lambda place: container[place], _key(t, key))
    return t.created(member) if isinstance(key, slice) and isinstance(member, list) else own_copy(member)


def _is_table(container: Value) -> bool:
    """Whether the value is a sequence of numbers of one type, which a computed index can pick from."""
    if not isinstance(container, tuple | list) or not all(map(is_number, container)):
        return False
    return len({(number.dtype, number.weak) for number in map(as_number, container)}) == 1


def change_container(t: Tracer, container: Value, method: str, *arguments: Value) -> Value:
    if method in ("pop", "insert") and arguments:
        arguments = (single(t, arguments[0]), *arguments[1:])
    if isinstance(container, Appended):
        return _append_outside(t, container, method, *arguments)
    if isinstance(container, Listed):
        return lists.call_method(t, container, method, arguments)
    if not isinstance(container, list | dict):
        raise Failure(TypeError, f"{kind_name(container)} does not support item assignment")
    _require_changeable(t, container)
    if isinstance(container, dict):
        return _change_dict(t, container, method, arguments)
    origin = t.heap.origins.get(id(container))
    if origin and method in ("append", "extend") and origin.key not in t.strategy.appended:
        t.strategy.set_appended(origin.key, True)
    new = arguments[-1:] if method in ("append", "__setitem__") else ()
    with needing_array(t, _site(t, container), [*container, *new]):
        if method in ("__setitem__", "insert", "pop") and arguments:
            arguments = (_key(t, arguments[0]), *arguments[1:])
        if method == "__setitem__" and isinstance(arguments[0], int | np.integer):
            return assign_member(t, container, on_host(range(len(container)).__getitem__, arguments[0]), arguments[1])
        if _is_conditional(t, container):
            raise NotStatic(
                "A list that a loop or branch changes as the program runs must hold numbers, or arrays of one shape,"
                " and be used only with indexing, append, pop and reverse. One of the caller's can only be added to.",
                t.location,
                "Allocate an array beforehand and fill it.",
            )
    t.heap.forget(container)
    if origin:
        t.heap.rearranged.add(id(container))
        t.strategy.changed.add((origin.key, None))
    return on_host(getattr(container, method), *t.settle(arguments))


def _append_outside(t: Tracer, appended: Appended, method: str, *arguments: Value) -> Value:
    if method not in ("append", "extend"):
        appended.on_read()
    key = t.heap.origins[id(appended)].key
    t.strategy.changed.add((key, None))
    if appended.items is None:
        site: Site = (Location(f"the caller's list {key}", 0),)
        with t.inside(t.root):
            appended.items = lists.reserved(t, site, ZERO) if site in t.strategy.stored else t.created([], site)
    return change_container(t, appended.items, method, *arguments)


def _change_dict(t: Tracer, entries: dict[Any, Value], method: str, arguments: Sequence[Value]) -> Value:
    """The method is applied to a copy, and each entry that then differs is assigned."""
    if method != "update" and arguments:
        arguments = (_key(t, arguments[0]), *arguments[1:])
    after = dict(entries)
    result = on_host(getattr(after, method), *t.settle(arguments))
    for key in {**entries, **after}:
        if after.get(key, UNBOUND) is not entries.get(key, UNBOUND):
            assign_member(t, entries, key, after.get(key, UNBOUND))
    return result


def assign_member(t: Tracer, store: Store, key: Any, value: Value) -> None:
    _require_changeable(t, store)
    t.settle_held()
    if origin := t.heap.origins.get(id(store)):
        t.strategy.changed.add((origin.key, key))
    cell = t.heap.cell(store, key)
    cell.put(t.settle(value, str(cell)))


def assign_outside(t: Tracer, owner: Any, name: str, value: Value) -> None:
    """An attribute of one of the caller's objects, or a name among a module's globals."""
    _require_not_copied(t, owner)
    store = t.outside.store_for(owner)
    t.heap.namespaces.add(id(store))
    if (id(store), name) not in t.heap.cells:
        t.strategy.changed.add((id(owner), name))
        read = partial(owner.get, name, MISSING) if type(owner) is dict else partial(getattr, owner, name, MISSING)
        if (old := t.outside.read(owner, name, read)) is not MISSING:
            store[name] = old
    assign_member(t, store, name, value)


def _require_changeable(t: Tracer, store: Store) -> None:
    _require_not_copied(t, store)
    if id(store) not in t.containers:
        cause = "A list or dict that depends on the path taken, or is an item of a long list, cannot be changed."
        raise NotStatic(cause, t.location, "Change a copy of it, or use an array.")


def _require_not_copied(t: Tracer, store: object) -> None:
    if id(store) in t.heap.copied:
        t.strategy.split(t.heap.copied[id(store)])
        cause = "This changes an object that a name may or may not stand for, as the program runs."
        raise NotStatic(cause, t.location, "Change one object throughout, or make a new one each time.")


def _is_conditional(t: Tracer, store: Store) -> bool:
    """Whether this place may be reached less or more often than that where the store was made."""
    around = set(t.containers[id(store)].draft.path())
    return any(draft.may_be_skipped for draft in takewhile(lambda draft: draft not in around, t.draft.path()))


def remembered(t: Tracer) -> Callable[[], None]:
    """A function that gives all lists, dicts and objects their present content again."""
    contents = {key: made.container.copy() for key, made in t.containers.items()}
    heap, values = t.heap, t.heap.snapshot()
    copied, rearranged = dict(heap.copied), set(heap.rearranged)

    def restore() -> None:
        for key, made in t.containers.items():
            made.container.clear()
            refill = made.container.update if isinstance(made.container, dict) else made.container.extend
            refill(contents.get(key, made.first))
        heap.cells = {place: cell for place, cell in heap.cells.items() if cell in values}
        heap.copied, heap.rearranged = dict(copied), set(rearranged)

    return restore
