"""`sdflow.program`: a NumPy function that is traced, optimised and compiled when it is called."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
import types
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from sdflow.api.compile import Compiled, checked_target
from sdflow.api.specs import Path, described, kind, leaves, mapped, with_buffers
from sdflow.api.variants import Variants, alignments
from sdflow.errors import SdflowError
from sdflow.frontend.numpy import Traced, trace
from sdflow.frontend.numpy.arguments import Spec
from sdflow.ir import Device, Graph
from sdflow.runtime.arrays import Array, DeviceArray, is_writable
from sdflow.runtime.call import Call, split_options
from sdflow.runtime.caller import Caller
from sdflow.runtime.host import host_device
from sdflow.runtime.libraries import ALIGNMENT
from sdflow.runtime.shortcuts import Watched, WithShortcuts, native
from sdflow.runtime.signature import ArgumentError, Binding, Signature

_MOST_KINDS, _MOST_TRACES_OF_A_KIND, _MOST_GRAPHS = 256, 32, 256


@overload
def program(function: Callable[..., Any], /, *, target: str | None = None) -> Program: ...
@overload
def program(*, target: str | None = None) -> Callable[[Callable[..., Any]], Program]: ...
def program(function: Callable[..., Any] | None = None, /, *, target: str | None = None) -> Any:
    """Makes a function a program; with or without parentheses, it is a decorator.

    The default target follows the arguments of each call: "cuda" for device arrays, and otherwise "cpu".
    """
    return functools.partial(Program, target=target) if function is None else Program(function, target)


@dataclass(frozen=True)
class Trace:
    traced: Traced
    signature: Signature

    def values(self, given: Mapping[Path, Any], buffers: Mapping[str, Array], caller: Caller) -> dict[str, Any]:
        """By the graph's names."""
        captured = {name: caller.view(array, captured=True) for name, array in self.traced.captured.items()}
        return {**{name: given[path] for name, path in self.traced.inputs.items()}, **buffers, **captured}


@dataclass(frozen=True)
class Resolved:
    """A call's values, matched with a trace."""

    trace: Trace
    binding: Binding
    caller: Caller
    out: Any


class Program(WithShortcuts):
    """Call it as the function, with `out=` and `stream=` besides."""

    def __init__(self, function: Callable[..., Any], target: str | None = None) -> None:
        function = getattr(function, "__sdflow_function__", function)
        if not callable(function):
            raise SdflowError(
                f"program takes a function, not {type(function).__name__}.",
                remedy='Pass the target by name: target="cuda".',
            )
        functools.update_wrapper(self, function)
        self.__sdflow_function__ = function
        self.target = target and checked_target(target)
        self._parameters = inspect.signature(function)
        self._traces: dict[Hashable, list[Trace]] = {}
        self._variants: dict[Hashable, Variants] = {}
        self._variants_of_trace: dict[Hashable, tuple[Trace, Variants]] = {}
        super().__init__()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<program {self._name}{self._parameters}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function has given its name to the program, so the program goes by that name."""
        name = getattr(self.__sdflow_function__, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Program, (self.__sdflow_function__, self.target))

    @property
    def variants(self) -> tuple[Compiled, ...]:
        """What has been compiled so far."""
        return tuple(compiled for variants in self._variants.values() for compiled in variants.all())

    def to_graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph as written, for example arguments, or else from the function's annotations."""
        if not args and not kwargs and any(p.default is p.empty for p in self._parameters.parameters.values()):
            return trace(self.__sdflow_function__, None).graph
        resolved = self.resolve(args, kwargs, reuse=False)
        graph = resolved.trace.traced.graph
        graph.assume(*(aligned for aligned in alignments(resolved.binding) if aligned.bytes < ALIGNMENT))
        return graph.copy()

    def variant(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """The compiled graph that a call with these arguments runs."""
        resolved = self.resolve(args, kwargs)
        with _compiling:
            return self.variants_for(resolved).select(resolved.binding)[0]

    def resolve(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], reuse: bool = True) -> Resolved:
        named, out, stream = split_options(kwargs, self._parameters.parameters)
        caller = Caller(stream)
        values = {name: mapped(caller.view, value) for name, value in self._bound(args, named, defaults=True).items()}
        caller.refuse_mixing()
        specs, given = {name: mapped(described, value) for name, value in values.items()}, leaves(values)
        with _compiling:
            found, binding = self._trace(specs, given, {}, caller, reuse)
            if written := self._written(found, given):
                arrays = {path: x for path, x in given.items() if isinstance(x, np.ndarray | DeviceArray)}
                specs, buffers = with_buffers(specs, arrays, written)
                if buffers:
                    found, binding = self._trace(specs, given, buffers, caller, reuse)
        found.signature.check_writes(binding.arrays)
        return Resolved(found, binding, caller, out)

    def variants_for(self, resolved: Resolved) -> Variants:
        """A graph that is traced again, after a global has changed back, finds its old variants."""
        target = self.target or ("cuda" if resolved.caller.on_device else "cpu")
        device: Device = resolved.caller.gpu().device if target == "cuda" else host_device()
        if target == "cpu":
            native.start()
        key = id(resolved.trace), target, device
        if key not in self._variants_of_trace:
            variants = Variants(resolved.trace.traced.graph, target, device)
            variants = _kept(self._variants, variants.name, variants, _MOST_GRAPHS)
            _kept(self._variants_of_trace, key, (resolved.trace, variants), _MOST_GRAPHS)
        return self._variants_of_trace[key][1]

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """A call that is compiled, bound and checked, but has not run."""
        return self._prepared(self.resolve(args, kwargs))

    @property
    def _name(self) -> str:
        return str(getattr(self.__sdflow_function__, "__name__", "function"))

    def _prepared(self, resolved: Resolved) -> Call:
        with _compiling:
            compiled, binding = self.variants_for(resolved).select(resolved.binding)
            return Call(compiled.executable(resolved.caller), resolved.caller, binding, resolved.out)

    def _call_in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        resolved = self.resolve(args, kwargs)
        call = self._prepared(resolved)
        result = call.run()
        traced = resolved.trace.traced
        numbered = split_options({name: len(args) + at for at, name in enumerate(kwargs)}, self._parameters.parameters)[
            0
        ]
        positions = leaves(self._bound(tuple(range(len(args))), numbered, defaults=False))
        sources = {name: positions[path] for name, path in traced.inputs.items() if path in positions}
        self._learn(call, args, kwargs, sources, Watched(traced.identities, traced.is_current))
        return result

    def _bound(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], defaults: bool) -> dict[str, Any]:
        try:
            bound = self._parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self._name}(): {error}.") from None
        if defaults:
            bound.apply_defaults()
        return bound.arguments

    def _trace(
        self,
        specs: Mapping[str, Spec],
        given: Mapping[Path, Any],
        buffers: Mapping[str, Array],
        caller: Caller,
        reuse: bool,
    ) -> tuple[Trace, Binding]:
        """An earlier trace that is good for these values, or else a new one."""
        key = tuple(map(kind, specs.values()))
        traces = _kept(self._traces, key, [], _MOST_KINDS) if reuse and _is_hashable(key) else []
        traces[:] = [earlier for earlier in traces[-_MOST_TRACES_OF_A_KIND:] if earlier.traced.is_current()]
        for earlier in traces:
            try:
                return earlier, earlier.signature.unify(earlier.values(given, buffers, caller))
            except ArgumentError:
                continue
        traced = trace(self.__sdflow_function__, specs)
        new = Trace(traced, Signature.of(traced.graph))
        binding = new.signature.unify(new.values(given, buffers, caller))
        traces.append(new)
        return new, binding

    def _written(self, found: Trace, given: Mapping[Path, Any]) -> list[Path]:
        paths = [path for name, path in found.traced.inputs.items() if name in found.signature.written]
        arrays = [path for path in paths if isinstance(given[path], np.ndarray | DeviceArray)]
        for path in arrays:
            if not is_writable(given[path]):
                raise ArgumentError(f"{self._name} writes to {path[0]}, which is read-only.", remedy="Pass a copy.")
        return arrays


def _kept(table: dict[Hashable, Any], key: Hashable, value: Any, most: int) -> Any:
    """As `setdefault`, in a table that drops its oldest entry when it is full."""
    if key not in table and len(table) >= most:
        del table[next(iter(table))]
    return table.setdefault(key, value)


def _is_hashable(key: object) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True


# Tracing and optimising hold the GIL anyway, and a second thread should not compile what the first is compiling.
_compiling = threading.RLock()


def _renew_lock() -> None:
    global _compiling
    _compiling = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
