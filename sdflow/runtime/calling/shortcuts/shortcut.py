"""What the extension must know of a call that was made in full, to repeat it for other values."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from sdflow.ir import Result, Results, Tensor
from sdflow.runtime.calling.call import Call
from sdflow.runtime.calling.libraries import ALIGNMENT, NUMPY, library_of
from sdflow.runtime.calling.shortcuts import hooks
from sdflow.runtime.calling.shortcuts.sizes import Numbers, Sizes, Slot, SlotKind, has_no_gaps
from sdflow.runtime.calling.shortcuts.values import Leaves, is_told_by_key, note_stream
from sdflow.runtime.executables import Generated
from sdflow.symbolic import Condition

Finish: TypeAlias = Callable[[Any], Any] | None


class Watched(NamedTuple):
    """What the code was made from, besides arguments. It is surely current if each reader gives its object."""

    identities: tuple[tuple[Callable[[], object], object], ...] | None = ()
    is_current: Callable[[], bool] = lambda: True


@dataclass(frozen=True)
class Terms:
    """On what terms a call may be repeated, besides those of its executable's signature.

    conditions  on `symbols`. If it is None, every size and integer has to stay as it is
    numbers     the arguments that the function finds by itself and that change: a reader of each, and what it gave
    finish      makes what the call returns from what the graph does
    admit       takes a later call's arguments before it runs. It gives that call's `finish`, or False to decline it
    opened      the objects of the call that stand for their attributes, and the lists whose items do not matter
    explain     takes the call's arguments after an IndexError or ValueError, and may raise a better one
    """

    conditions: tuple[Condition, ...] | None = ()
    symbols: Mapping[str, int] = field(default_factory=dict)
    watched: Watched = field(default_factory=Watched)
    numbers: Mapping[str, tuple[Callable[[], Any], Any]] = field(default_factory=dict)
    finish: Finish = None
    admit: Callable[..., Finish | Literal[False]] | None = None
    opened: Sequence[object] = ()
    explain: Callable[..., object] | None = None


class Shortcut(NamedTuple):
    """The fields in the order of `native.cpp`. `extras` give the leaves that follow the call's own."""

    program: int
    code: bytes
    symbol_count: int
    slots: bytes
    makers: tuple[Any, ...]
    extras: tuple[Callable[[], Any], ...]
    extras_key: bytes
    identities: object
    is_current: Callable[[], bool]
    before: hooks.Hook | None
    after: hooks.Hook | None
    returns: object
    finish: Finish
    admit: Callable[..., Finish | Literal[False]] | None
    explain: Callable[..., object] | None
    kept_alive: object


_FORMS = ("array", "scalar", "python")


def is_repeatable(call: Call) -> bool:
    """Whether a key can say all that the call depended on, and it used every array in place."""
    signature, origins = call.signature, call.caller.origins.values()
    return (
        isinstance(call.executable, Generated)
        and call.is_direct
        and all((x.library is NUMPY or x.library.probe) and x.array is x.view for x in origins)
        and all(ALIGNMENT % signature.alignment(name) == 0 for name in signature.tensors)
        and not any(tensor.dtype.names for tensor in signature.tensors.values())
        and not any(tensor.resizable and tensor.strides for tensor in signature.outputs)
    )


class Learner:
    """Makes the shortcut of a repeatable call. `sources` has the leaf that each of the graph's names took."""

    def __init__(self, call: Call, leaves: Leaves, sources: Mapping[str, int], terms: Terms) -> None:
        assert isinstance(call.executable, Generated)
        self._call, self._executable, self._signature = call, call.executable, call.signature
        self._leaves, self._terms = leaves, terms
        self._symbols = {**terms.symbols, **call.binding.symbols}
        extras = dict(terms.numbers)
        for name, array in call.binding.arrays.items():
            if name not in sources:
                passed = call.caller.passed(array)
                extras.setdefault(name, (itertools.repeat(passed).__next__, passed))
        leaves.types |= Leaves(tuple(value for _, value in extras.values()), {}).types  # teaches the extension theirs
        self._extras = {name: read for name, (read, _) in extras.items()}
        self._objects = [*leaves.objects, *(value for _, value in extras.values())]
        self._sources = {**sources, **{name: len(leaves.objects) + at for at, name in enumerate(self._extras)}}
        if any(out is not None for out in call.outs):
            outs = leaves.kwargs["out"] if isinstance(leaves.kwargs["out"], tuple) else (leaves.kwargs["out"],)
            pairs = zip(call.results, outs, call.outs, strict=True)
            self._sources |= {result.tensor: leaf for result, leaf, out in pairs if out is not None}
        self._slots = {name: self._slot(self._signature.tensors[name]) for name in self._executable.module.tensors}

    def learn(self, extension: ModuleType, *given: Any) -> tuple[Hashable, Shortcut] | None:
        """The key and the shortcut, for (args, kwargs, opened classes); None if the extension cannot run the call."""
        call, terms, module = self._call, self._terms, self._executable.module
        others = set(range(len(self._objects))) - {slot.leaf for slot in self._slots.values()}
        if call.caller.stream is not None and note_stream(self._objects[self._leaves.kwargs["stream"]]):
            others.remove(self._leaves.kwargs["stream"])
        constants = [self._objects[leaf] for leaf in others]
        if len(self._slots) > extension.MOST_SLOTS or not all(map(is_told_by_key, constants)) or not self._fits():
            return None
        found = extension.read(*given, tuple(self._objects[len(self._leaves.objects) :]))
        if found is None:
            return None
        key, extras_key, *numbers = found
        code = self._sizes(*numbers).formulas(module, terms.conditions or ()).packed(extension.MOST_WORDS)
        if code is None:
            return None
        server, fields = self._executable.server(call.stream), [n for slot in self._slots.values() for n in slot]
        given_slots = [at for at, slot in enumerate(self._slots.values()) if slot.kind == SlotKind.GIVEN]
        return key, Shortcut(
            ctypes.addressof(server.program),
            code,
            len(module.symbols),
            struct.pack(f"{len(fields)}q", *fields),
            tuple(self._maker(name, slot) for name, slot in self._slots.items()),
            tuple(self._extras.values()),
            extras_key,
            *terms.watched,
            hooks.before(call, module.tensors, given_slots),
            hooks.after(call, module.tensors, given_slots),
            self._returns(self._signature.results, iter(call.outs)),
            None if terms.admit else terms.finish,
            terms.admit,
            terms.explain,
            (server, constants, self._leaves.types),
        )

    def _sizes(self, values: Sequence[int], starts: Sequence[int]) -> Sizes:
        fixed = range(len(starts)) if self._terms.conditions is None else self._leaves.of_sparse
        integers = {name: leaf for name, leaf in self._sources.items() if name in self._call.binding.symbols}
        return Sizes(self._signature, self._symbols, self._slots, integers, Numbers(values, starts, fixed))

    def _slot(self, tensor: Tensor) -> Slot:
        leaf, size = self._sources.get(tensor.name, -1), tensor.dtype.itemsize
        library = library_of(self._call.homes[tensor.name] if leaf < 0 else self._objects[leaf])
        if tensor.name in self._call.uploaded:
            kind = SlotKind.NEW
        elif leaf < 0:
            kind = SlotKind.RESIZED if tensor.resizable else SlotKind.NEW
        else:
            kind = SlotKind.GIVEN if library else SlotKind.SCALAR
        unit = library.stride_bytes(tensor.dtype) if library else 1
        return Slot(kind, leaf, tensor.ndim, size, unit, tensor.name in self._signature.written)

    def _fits(self) -> bool:
        """A number is passed in a temporary, and a default is shared. New arrays have no gaps."""
        returned = {result.tensor for result in self._call.results}
        captured = self._call.caller.captured(self._call.binding.arrays)
        for name, slot in self._slots.items():
            tensor = self._signature.tensors[name]
            is_default, is_exposed = name in self._extras and name not in captured, slot.written or name in returned
            if slot.kind == SlotKind.SCALAR and name in returned:
                return False
            if slot.kind == SlotKind.GIVEN and (tensor.resizable or (is_default and is_exposed)):
                return False
            if slot.kind == SlotKind.NEW and tensor.strides and not has_no_gaps(tensor).holds(self._symbols):
                return False
        return True

    def _maker(self, name: str, slot: Slot) -> Any:
        dtype, home = self._signature.tensors[name].dtype, self._call.homes.get(name)
        if slot.kind < SlotKind.NEW:
            return dtype
        if slot.kind == SlotKind.RESIZED:
            is_plain = type(home) is np.ndarray and not self._executable.wants_on_device(name)
            return dtype if is_plain else hooks.resized_maker(self._call, name)
        if name in self._call.uploaded:
            return hooks.uploader(self._call, name), hooks.address_in_any_library
        if name in self._call.moved:
            caller, on_device = self._call.caller, self._executable.wants_on_device(name)
            return (caller.maker(dtype, self._call.stream), hooks.address_in_any_library) if on_device else dtype
        library = library_of(home)
        assert library is not None
        return dtype if library is NUMPY else (self._call.makers[name], library.address)

    def _returns(self, results: Results, outs: Iterator[object]) -> object:
        if not isinstance(results, Result):
            return None if results is None else tuple([self._returns(member, outs) for member in results])
        is_numpy = isinstance(self._call.homes[results.tensor], np.ndarray)
        kind = "array" if next(outs) is not None or (results.kind == "scalar" and not is_numpy) else results.kind
        return list(self._slots).index(results.tensor) * len(_FORMS) + _FORMS.index(kind)
