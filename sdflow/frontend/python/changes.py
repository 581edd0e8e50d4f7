"""What a program leaves in its caller's objects, and the objects that it returns.

The graph returns their numbers and arrays. A `Builder` is what makes a value of those again after each call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.values import Array, Listed, Number, Sparse, Stream, Value, kind_name
from sdflow.frontend.python.heap import UNBOUND, Appended, Instance, Origin, class_of, members_by_key, store_of
from sdflow.frontend.python.held import known_of, object_of
from sdflow.frontend.python.mixed import Mixed, is_numeric
from sdflow.frontend.python.records import Records, packed
from sdflow.frontend.python.results import ViewMaker, returned
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Results

Arguments = Mapping[str, Any]


@dataclass
class OneCall:
    """One call's data, and the objects that have been made of them, by the ids of their models."""

    data: Sequence[Any]
    made: dict[int, Any]


Builder = Callable[[OneCall], Any]


class Outcome(NamedTuple):
    """`finish` changes the caller's objects, and makes the value from the graph's results and the call's arguments."""

    results: Results
    finish: Callable[..., Any] | None
    needs_arguments: bool = False


def is_more_than_data(t: Tracer, value: Value) -> bool:
    """Whether the program changes something of the caller's, or returns an object."""
    return bool(_changed(t)) or _has_object(value)


def _has_object(value: Value) -> bool:
    if isinstance(value, Mixed):
        return any(_has_object(case) for _, case in value.alternatives)
    return isinstance(value, Instance | Records) or any(map(_has_object, (members_by_key(value) or {}).values()))


def _changed(t: Tracer) -> list[Origin]:
    stores = {id(cell.store) for cell in t.heap.cells.values()} | t.heap.rearranged
    return [origin for key, origin in t.heap.origins.items() if key in stores or isinstance(origin.store, Appended)]


def outcome(
    t: Tracer, value: Value, error: Value, errors: Sequence[Callable[[], Exception]], make_view: ViewMaker | None
) -> Outcome:
    """`error` is the position among `errors` of the one to raise at the end, or -1."""
    export = Export(t)
    result, status = export.value(value), export.value(error)
    updates = [export.update(origin) for origin in _changed(t)]
    data, origins = returned(t, tuple(export.data), make_view), export.origins

    def finish(results: Any, arguments: Arguments = MappingProxyType({})) -> Any:
        call = OneCall(data.of(results), {key: origin.find(arguments) for key, origin in origins.items()})
        for update in updates:
            update(call)
        if (position := status(call)) >= 0:
            raise errors[position]()
        return result(call)

    return Outcome(data.results, finish, any(isinstance(origin.key, tuple) for origin in origins.values()))


@dataclass
class Export:
    """`data` are the values that the graph has to return, and `origins` the caller's objects that are needed."""

    t: Tracer
    data: list[Value] = field(default_factory=list)
    origins: dict[int, Origin] = field(default_factory=dict)
    _objects: dict[int, Builder] = field(default_factory=dict)

    def value(self, value: Value) -> Builder:
        key = id(store_of(value))
        if key in self.t.heap.origins:
            self.origins[key] = self.t.heap.origins[key]
            return lambda call: call.made[key]
        if known_of(value):
            self.t.effects.shelves.clear()  # so that the objects are not dropped at the program's end
        return self.copy(value)

    def copy(self, value: Value) -> Builder:
        key = id(store_of(value))
        if known := known_of(value):
            handle = self.value(value.attributes["handle"])
            return lambda call: object_of(handle(call), known)
        if isinstance(value, Mixed) and not is_numeric(value):
            cases = [(self.value(flag), self.value(case)) for flag, case in value.cases]
            return lambda call: next(case(call) for flag, case in cases if flag(call))
        if isinstance(value, Array | Number | Listed | Mixed):
            position = next((at for at, other in enumerate(self.data) if _is_same_data(value, other)), len(self.data))
            self.data[position : position + 1] = [value]
            return lambda call: call.data[position]
        if isinstance(value, Records):
            return self._records(value)
        if isinstance(value, tuple):
            make, members = getattr(value, "_make", tuple), [self.value(member) for member in value]
            return lambda call: make([member(call) for member in members])
        if isinstance(value, Instance | list | dict):
            if key not in self._objects:
                self._objects[key] = lambda call: call.made[key]  # for a member that refers back to it
                self._objects[key] = self._object(value)
            return lambda call: self._objects[key](call)
        if isinstance(value, Sparse | Stream) or type(value).__module__.startswith("sdflow.frontend"):
            remedy = "Keep only arrays, numbers, and containers and objects of those."
            raise Unsupported(f"{kind_name(value).capitalize()} cannot outlive the call.", self.t.location, remedy)
        return lambda call: value

    def _records(self, records: Records) -> Builder:
        """Its fields are put together in new memory."""
        arrays = [field for field in records.fields.values() if field.stored]
        if any(not self.t.aliases.born[name] for x in arrays for name in self.t.aliases.sharers(x.load.tensor)):
            cause = "A part of the caller's structured array cannot outlive the call."
            raise Unsupported(cause, self.t.location, "Keep a .copy() of it, or its fields.")
        dtype, fields = records.dtype, self.value(tuple(records.parts()))
        return lambda call: packed(dtype, fields(call))

    def _object(self, model: Value) -> Builder:
        members = {key: self.value(member) for key, member in (members_by_key(model) or {}).items()}
        cls: Any = class_of(model)
        identity, has_attributes = id(store_of(model)), isinstance(model, Instance)

        def build(call: OneCall) -> Any:
            if identity not in call.made:
                call.made[identity] = made = [None] * len(members) if cls is list else cls.__new__(cls)
                for key, member in members.items():
                    _put(made, key, member(call), has_attributes)
            return call.made[identity]

        return build

    def update(self, origin: Origin) -> Callable[[OneCall], None]:
        """What brings one of the caller's objects up to date."""
        store, target = origin.store, self.value(origin.store)
        if isinstance(store, Appended):
            if isinstance(store.items, Listed) and store.items.depth:
                cause = "A loop or a branch can append only numbers and arrays to a list of the caller's."
                raise Unsupported(cause, self.t.location, "Keep one list for each quantity.")
            added = self.value(() if store.items is None else store.items)
            return lambda call: target(call).extend(added(call))
        if id(store) in self.t.heap.rearranged:
            items = self.value(tuple((members_by_key(store) or {}).values()))
            return lambda call: _put(target(call), slice(None), items(call), has_attributes=False)
        cells = [cell for cell in self.t.heap.cells.values() if cell.store is store and cell.value is not cell.initial]
        members = {cell.key: self.value(cell.value) for cell in cells}

        def update(call: OneCall) -> None:
            for key, member in members.items():
                _put(target(call), key, member(call), origin.has_attributes)

        return update


def _is_same_data(a: Value, b: Value) -> bool:
    return a is b or (isinstance(a, Array) and isinstance(b, Array) and (a.tree, a.shape) == (b.tree, b.shape))


def _put(owner: Any, key: Any, value: Any, has_attributes: bool) -> None:
    if value is UNBOUND:
        with suppress(KeyError):
            (vars(owner) if has_attributes else owner).pop(key)
    elif not has_attributes:
        owner[key] = value
    elif isinstance(owner, type):
        setattr(owner, key, value)
    else:
        object.__setattr__(owner, key, value)  # which a frozen dataclass allows too
