"""What a function takes from outside its arguments: globals, closures, and attributes of either."""

from __future__ import annotations

import copy
import numbers
import operator
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, MutableSequence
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
from sdflow.frontend.arrays.values import Array, Value, integer, is_host_number, typed_integer
from sdflow.frontend.python import sparse_inputs
from sdflow.frontend.python.labelled import Labelled
from sdflow.frontend.python.language import Symbol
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
    if isinstance(value, list):
        return len(value)
    return list(value) if isinstance(value, dict | set | MutableSequence) else None


def _number_spec(value: Any) -> Spec | None:
    is_number = isinstance(value, np.number) or type(value) in (float, complex)
    return spec_of(value) if is_number or (type(value) is int and value.bit_length() < 64) else None


def _is_same_constant(now: Any, then: Any) -> bool:
    comparable = is_host_number(now) or isinstance(now, str | np.dtype) or callable(now)
    return comparable and type(now) is type(then) and bool(now == then) and repr(now) == repr(then)


class Outside:
    """Turns host objects into values. Arrays among them become hidden arguments.

    So do the numbers that are `varying`. A number is known by its name and its owner's type, so that objects that are
    made anew for each call count as one.
    """

    def __init__(self, tracer: ArrayTracer) -> None:
        self._tracer = tracer
        self.watches: dict[object, Watch] = {}
        self.captured: dict[str, Any] = {}
        self.libraries: dict[str, str] = {}
        self.varying: Collection[Hashable] = ()
        self.numbers: dict[Hashable, list[object]] = {}
        self.live: dict[str, Live] = {}
        self._live_values: dict[object, Value] = {}
        self.declared: dict[str, Expr] = {}
        self._adopted: dict[int, tuple[object, Value]] = {}

    def read(self, owner: object, key: object, read: Callable[[], Any]) -> Value:
        """The value that `read` gives for `key` of `owner`, watched from now on."""
        if (id(owner), key) in self._live_values:
            return copy.copy(self._live_values[id(owner), key])
        if (id(owner), key) not in self.watches:
            if isinstance(spec := _number_spec(value := read()), ScalarSpec):
                if (type(owner), key) in self.varying:
                    self._live_values[id(owner), key] = self._live(str(key), Live(read, type(value)), spec)
                    return self.read(owner, key, read)
                self.numbers.setdefault((type(owner), key), []).append(repr(value))
            self.watches[id(owner), key] = Watch(read, value, _detail(value))
        return self.adopt(self.watches[id(owner), key].value, str(key))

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
        if isinstance(value, Iterator):
            cause = f"{hint} is an iterator from outside the function, which compiling would use up."
            raise Unsupported(cause, self._tracer.location, "Make a list or an array of it first.")
        if sparse_inputs.is_scipy(value):
            return self._adopted.setdefault(
                id(value), (value, sparse_inputs.captured(self._tracer, value, hint, self.read))
            )[1]
        if not (isinstance(value, tuple | list | dict) or _is_array(value) or is_labelled(value)):
            return value
        if id(value) not in self._adopted:
            adopted = self._capture(value, hint) if _is_array(value) else self._container(value, hint)
            self._adopted[id(value)] = value, adopted
        return self._adopted[id(value)][1]

    def symbol(self, name: str, example: int | None = None) -> Expr:
        """The graph's symbol for one that the user declared."""
        if name not in self.declared:
            guess = _LARGE_SIZE * (len(self.declared) + 1)
            parameter = Parameter(guess if example is None else example, named=True, guessed=example is None)
            self.declared[name] = sym(unique := self._tracer.namer.fresh(name))
            self._tracer.guards.declare(unique, parameter)
        return self.declared[name]

    def _live(self, hint: str, live: Live, spec: ScalarSpec) -> Value:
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
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            adopted[key] = self.read(value, key, partial(operator.getitem, value, key))
        return adopted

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
