"""What a function takes from outside its arguments: globals, closures, and attributes of either."""

from __future__ import annotations

import copy
import numbers
import operator
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, MutableSequence, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.arguments import ScalarSpec, Spec, condensed, is_labelled, spec_of, tuple_like
from sdflow.frontend.arrays.guards import Parameter
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Number, Value, integer, is_host_number, typed_integer
from sdflow.frontend.python import sparse_inputs
from sdflow.frontend.python.heap import Appended, Origin, members_by_key
from sdflow.frontend.python.labelled import Labelled
from sdflow.frontend.python.language import Symbol
from sdflow.frontend.python.records import Records
from sdflow.frontend.python.strategy import Strategy
from sdflow.ir.dtypes import as_dtype
from sdflow.symbolic import Expr, expr, sym

MISSING = object()
_LARGE_SIZE = 720_720
_LIBRARIES = {("torch", "Tensor"): "torch", ("jax", "Array"): "JAX", ("cupy", "ndarray"): None}
"""The classes of other libraries' arrays, with whose methods they have if those differ from NumPy's."""


@dataclass(frozen=True)
class Watch:
    """Something that the trace read, and a way to read it again. `detail` is what can change under one identity."""

    read: Callable[[], Any]
    value: Any
    detail: Any

    def is_current(self) -> bool:
        try:
            if (now := self.read()) is not self.value:
                return _is_same_constant(now, self.value)
            return self.detail is None or bool(_detail(now) == self.detail)
        except (LookupError, ValueError):
            return False

    @property
    def identities(self) -> tuple[tuple[Callable[[], object], object], ...] | None:
        """Readers that give these very objects only while it is current, but for an array's layout."""
        if isinstance(self.value, list):
            return (self.read, self.value), (self.value.__len__, self.detail)
        return ((self.read, self.value),) if self.detail is None or isinstance(self.value, np.ndarray) else None


@dataclass(frozen=True)
class Live:
    """A number that is read anew for each call."""

    read: Callable[[], Any]
    kind: type

    def is_current(self) -> bool:
        try:
            return type(self.read()) is self.kind
        except (LookupError, ValueError):
            return False


def _is_of(value: Any, path: tuple[str, str]) -> bool:
    return isinstance(value, getattr(sys.modules.get(path[0]), path[1], ()))


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or any(_is_of(value, path) for path in _LIBRARIES)


def _detail(value: Any) -> Any:
    if is_labelled(value):
        members = condensed(value)
        return members.keys, [getattr(member, "__array_interface__", None) for member in members[1:]]
    if isinstance(value, np.ndarray):
        return value.shape, value.strides, value.dtype
    if _is_of(value, ("torch", "Tensor")):  # `module.to` changes its parameters in place
        return value.dtype, value.device, value.requires_grad and sys.modules["torch"].is_grad_enabled()
    if isinstance(value, list):
        return len(value)
    return list(value) if isinstance(value, dict | set | MutableSequence) else None


def _member(read: Callable[[], Any], key: object) -> Any:
    return read()[key]


def _outline(readers: Sequence[Callable[[], Any]], pinned: Mapping[int, object]) -> str:
    """The types and layouts of some values, and which of them are one. Equal outlines are one object."""
    first = {key: -1 - at for at, key in enumerate(pinned)}
    values, parts = list[object](), []
    for at, read in enumerate(readers):
        try:
            values.append(value := read())  # kept, so that no id is used twice
        except (LookupError, TypeError, ValueError):
            return ""
        detail = len(value) if isinstance(value, tuple) else _detail(value)
        if isinstance(value, np.ndarray):
            detail = value.shape, value.strides, value.dtype.str  # the name of a dtype is slow to make
        parts.append((id(type(value)), detail, first.setdefault(id(value), at)))
    return sys.intern(repr(parts))


def _number_spec(value: Any) -> Spec | None:
    is_number = isinstance(value, np.number) or type(value) in (float, complex)
    return spec_of(value) if is_number or (type(value) is int and value.bit_length() < 64) else None


def _is_same_constant(now: Any, then: Any) -> bool:
    comparable = is_host_number(now) or isinstance(now, str | np.dtype) or callable(now)
    return comparable and type(now) is type(then) and bool(now == then) and repr(now) == repr(then)


class Outside:
    """Turns host objects into values. Arrays among them become hidden arguments.

    So do the numbers that are `varying`. A number is known by its name and its owner's type, so that objects that are
    made anew for each call count as one. What the program assigns is followed from call to call: `rebound` has the
    readers of those arrays.
    """

    def __init__(self, tracer: ArrayTracer, strategy: Strategy, note_origin: Callable[[Origin], None]) -> None:
        self._tracer, self._strategy, self._note_origin = tracer, strategy, note_origin
        self.rebound: dict[str, Callable[[], Any]] = {}
        self._assigned: dict[int, dict[Any, Value]] = {}
        self._followed: list[Callable[[], Any]] = []
        self._pinned: dict[int, object] = {}
        self.watches: dict[object, Watch] = {}
        self.captured: dict[str, Any] = {}
        self.libraries: dict[str, str] = {}
        self.varying: Collection[Hashable] = ()
        self.numbers: dict[Hashable, list[object]] = {}
        self.live: dict[str, Live] = {}
        self._live_values: dict[object, Value] = {}
        self.declared: dict[str, Expr] = {}
        self._adopted: dict[int, tuple[object, Value]] = {}

    def read(self, owner: object, key: object, read: Callable[[], Any], name: str = "") -> Value:
        """The value that `read` gives for `key` of `owner`, watched from now on. Its `name` is the key by default."""
        name = name or str(key)
        role: Hashable = (type(owner), name)  # type: ignore[assignment]
        if self.is_assigned(owner, key):
            return self._assigned[id(owner)][key]
        is_new = (id(owner), key) not in self.watches and (id(owner), key) not in self._live_values
        if is_new and (id(owner), key) in self._strategy.changed:
            self._live_values[id(owner), key] = self.followed(read, name)
        if (id(owner), key) in self._live_values:
            value = self._live_values[id(owner), key]
            return copy.copy(value) if isinstance(value, Number) else value
        if (id(owner), key) not in self.watches:
            if isinstance(spec := _number_spec(value := read()), ScalarSpec):
                if role in self.varying:
                    self._live_values[id(owner), key] = self.live_number(name, Live(read, type(value)), spec)
                    return self.read(owner, key, read, name)
                self.numbers.setdefault(role, []).append(repr(value))
            is_unread = self._strategy.appended.get(id(value), False)
            self.watches[id(owner), key] = Watch(read, value, None if is_unread else _detail(value))
        return self.adopt(self.watches[id(owner), key].value, name)

    def is_assigned(self, owner: object, key: object) -> bool:
        return key in self._assigned.get(id(owner), ())

    def assigned_to(self, owner: object) -> Mapping[Any, Value]:
        return self._assigned.get(id(owner), {})

    def store_for(self, owner: Any) -> dict[Any, Value]:
        """Where the program's assignments to an object's attributes, or to a module's names, are kept meanwhile."""
        if id(owner) not in self._assigned:
            self._assigned[id(owner)] = {}
            self._note_origin(Origin(self._assigned[id(owner)], id(owner), lambda _: owner, type(owner) is not dict))
        return self._assigned[id(owner)]

    def followed(self, read: Callable[[], Any], hint: str) -> Value:
        """A value that is another one at each call. The trace holds while its types, shapes and sharing stay."""
        value = read()
        if isinstance(spec := _number_spec(value), ScalarSpec):
            return self.live_number(hint, Live(read, type(value)), replace(spec, example=None))
        is_array = isinstance(value, np.ndarray) and not value.dtype.names
        if not (is_array or isinstance(value, tuple) or type(value) in (list, dict)):
            self.watches[read] = Watch(read, value, _detail(value))
            return self.adopt(value, hint)
        self._followed.append(read)
        if id(value) not in self._adopted and isinstance(value, np.ndarray):
            self._adopted[id(value)] = value, (array := self._capture(value, hint))
            self.rebound[array.load.tensor] = read
        elif id(value) not in self._adopted:
            members = {key: self.followed(partial(_member, read, key), hint) for key in members_by_key(value) or ()}
            copied = members if isinstance(value, dict) else getattr(value, "_make", type(value))(members.values())
            self._adopted[id(value)] = value, self.standing_for(copied, id(value), lambda _: read())
        return self._adopted[id(value)][1]

    def standing_for(self, copied: Any, key: object, find: Callable[[Mapping[str, Any]], Any]) -> Value:
        """The copy of one of the caller's containers, whose changes are to reach it."""
        if self._strategy.appended.get(key):
            copied = Appended(partial(self._strategy.set_appended, key, False))
        if not isinstance(copied, tuple):
            self._note_origin(Origin(copied, key, find))
        return copied

    def all_watches(self) -> tuple[Watch, ...]:
        outline = partial(_outline, self._followed, self._pinned)
        return *self.watches.values(), *([Watch(outline, outline(), None)] if self._followed else [])

    def constant(self, value: Any, hint: str) -> Value:
        """An argument that the graph is specialised to."""
        return self.adopt(value, hint) if _detail(value) is None else self.read(value, hint, lambda: value)

    def ask(self, values: Iterable[Value], *methods: str) -> None:
        """Special methods are about to run on the host. Nothing sees what they read, so each call traces again."""
        for value in values:
            if not isinstance(value, Enum | numbers.Number) and not type(value).__module__.startswith(
                ("sdflow.", "numpy")
            ):
                found = [getattr(type(value), f"__{method}__", None) for method in methods]
                if any(isinstance(method, FunctionType) for method in found):
                    self.watches["unwatched"] = Watch(object, None, None)

    def adopt(self, value: Any, hint: str) -> Value:
        if isinstance(value, Symbol):
            return integer(value.expression.substitute({n: self.symbol(n) for n in sorted(value.expression.symbols)}))
        if isinstance(value, Iterator) and not hasattr(value, "write"):
            cause = f"{hint} is an iterator from outside the function, which compiling would use up."
            raise Unsupported(cause, self._tracer.location, "Make a list or an array of it first.")
        if sparse_inputs.is_scipy(value):
            return self._adopted.setdefault(
                id(value), (value, sparse_inputs.captured(self._tracer, value, hint, self.read))
            )[1]
        if not (isinstance(value, tuple | list | dict) or _is_array(value) or is_labelled(value)):
            return value
        self._pinned[id(value)] = value
        if id(value) not in self._adopted:
            adopted = self._captured(value, hint) if _is_array(value) else self._container(value, hint)
            self._adopted[id(value)] = value, adopted
        return self._adopted[id(value)][1]

    def substitute(self, array: object, value: Value) -> None:
        """Wherever the function finds this array, it gets the value."""
        self._adopted[id(array)] = array, value

    def symbol(self, name: str, example: int | None = None) -> Expr:
        """The graph's symbol for one that the user declared."""
        if name not in self.declared:
            guess = _LARGE_SIZE * (len(self.declared) + 1)
            parameter = Parameter(guess if example is None else example, named=True, guessed=example is None)
            self.declared[name] = sym(unique := self._tracer.namer.fresh(name))
            self._tracer.guards.declare(unique, parameter)
        return self.declared[name]

    def live_number(self, hint: str, live: Live, spec: ScalarSpec) -> Value:
        t = self._tracer
        if spec.example is None:
            tensor = t.register(hint, spec.dtype)
            t.aliases.born[tensor.name], self.live[tensor.name] = 0, live
            return replace(t.freeze(Array.of(tensor)), weak=spec.weak)
        symbol = t.guards.declare(t.namer.fresh(hint), Parameter(spec.example, nonnegative=False, named=True))
        self.live[str(symbol)] = live
        return integer(symbol) if spec.weak else typed_integer(symbol, spec.dtype)

    def _container(self, value: Any, hint: str) -> Value:
        if is_labelled(value):
            members = condensed(value)
            return Labelled.of(self._tracer, members.keys, tuple(self.adopt(member, hint) for member in members))
        if isinstance(value, tuple):
            for at, member in enumerate(value):
                if (detail := _detail(member)) is not None:
                    self.watches[id(value), at] = Watch(partial(operator.getitem, value, at), member, detail)
            return tuple_like(value, [self.adopt(member, hint) for member in value])
        adopted = copy.copy(value)
        for key in () if self._strategy.appended.get(id(value)) else members_by_key(value) or ():
            adopted[key] = self.read(value, key, partial(operator.getitem, value, key))
        return self.standing_for(adopted, id(value), lambda _: value)

    def _captured(self, array: np.ndarray[Any, Any], hint: str) -> Value:
        if not getattr(array.dtype, "names", None):
            return self._capture(array, hint)
        fields = {name: self._capture(array[name], f"{hint}_{name}") for name in array.dtype.names}
        return self.standing_for(Records(array.dtype, fields), id(array), lambda _: array)

    def _capture(self, array: Any, hint: str) -> Array:
        """An array of any library. The caller of the graph looks at its memory anew for each call."""
        library = next((name for path, name in _LIBRARIES.items() if _is_of(array, path)), None)
        dtype = as_dtype(str(array.dtype).removeprefix("torch.") if library == "torch" else array.dtype)
        if library == "torch":
            strides = None if array.is_contiguous() else tuple(map(expr, array.stride()))
        elif library == "JAX" or array.flags.c_contiguous:
            strides = None
        else:
            strides = tuple(expr(step // dtype.itemsize) for step in array.strides)
        tensor = self._tracer.register(hint, dtype, tuple(array.shape), strides=strides)
        self.libraries |= {tensor.name: library} if library else {}
        self._tracer.aliases.born[tensor.name] = 0
        self.captured[tensor.name] = array
        return Array.of(tensor)
