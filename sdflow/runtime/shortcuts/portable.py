"""Shortcuts run in Python: for the arrays of other libraries, and for NumPy's where there is no extension.

Each step here counts against a kernel launch of a few microseconds, so all that can be is done beforehand.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sdflow.runtime.arrays import span
from sdflow.runtime.call import Call
from sdflow.runtime.libraries import NUMPY, library_of, library_of_array, stream_handle
from sdflow.runtime.shortcuts.shortcut import NEW, Shortcut, Slot

_probes: dict[type, Callable[[Any], tuple[int, Hashable]]] = {}


def key(shortcut: Shortcut, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Hashable:
    """The key of a call, whose types are known from now on."""
    values = (*args, *kwargs.values())
    for value in values:
        if (library := library_of(value)) and library.probe:
            _probes[type(value)] = library.probe
    if shortcut.stream is not None:
        _probes[type(values[shortcut.stream])] = lambda stream: (0, stream_handle(stream))
    return _probed(values, kwargs)[0]


def call(table: Mapping[Hashable, Sequence[Prepared]], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    values = (*args, *kwargs.values()) if kwargs else args
    try:
        found, addresses = _probed(values, kwargs)
    except RuntimeError:  # an array with no memory of its own, which the full call explains
        return NotImplemented
    for prepared in table.get(found, ()):
        if prepared.applies(values):
            return prepared.run(values, addresses)
    return NotImplemented


def _probed(values: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Hashable, list[int]]:
    parts: list[object] = [*kwargs]
    addresses = []
    for value in values:
        probe = _probes.get(type(value))
        address, layout = probe(value) if probe else (0, type(value))
        addresses.append(address)
        parts.append(layout)
    return tuple(parts), addresses


class Prepared:
    def __init__(self, shortcut: Shortcut, call: Call) -> None:
        executable = shortcut.executable
        named = list(enumerate(zip(executable.module.tensors, shortcut.slots, strict=True)))
        given = [(at, slot) for at, (_, slot) in named if slot.source != NEW and not slot.scalar]
        self.shortcut = shortcut
        self.runner = executable.runner(call.stream)
        self.context = call.ordering.context if call.ordering else contextlib.nullcontext
        self.extra_addresses = [NUMPY.address(extra) for extra in shortcut.extras]
        self.given = [(at, slot.source) for at, (_, slot) in named if slot.source != NEW]
        self.new = [
            (at, call.makers[name], library_of_array(call.homes[name]).address)
            for at, (name, slot) in named
            if slot.source == NEW
        ]
        self.numbers = [
            (at, slot.dtype) for at, (name, slot) in named if slot.scalar or executable.takes_by_value(name)
        ]
        self.written = [at for at, slot in given if slot.written]
        self.apart = [
            (first, second, *_forbidden_distances(slot, other))
            for first, slot in given
            for second, other in given
            if slot.written and first != second
        ]
        self.only = shortcut.finish.only("array")
        if call.caller.library is not NUMPY and self.only is None:
            self.only = shortcut.finish.only("scalar")

    def applies(self, values: Sequence[Any]) -> bool:
        shortcut = self.shortcut
        for position, pinned in shortcut.pins:
            given = values[position]
            if given is not pinned and not (isinstance(given, int | str | np.integer) and given == pinned):
                return False
        for _, source, low, high in shortcut.free:
            if not low <= values[source] <= high:
                return False
        return shortcut.is_current is None or shortcut.is_current()

    def run(self, values: tuple[Any, ...], addresses: list[int]) -> Any:
        shortcut, symbols = self.shortcut, self.shortcut.symbols
        if shortcut.extras:
            values, addresses = values + shortcut.extras, addresses + self.extra_addresses
        objects: list[Any] = [None] * len(shortcut.slots)
        slots = objects[:]
        for at, source in self.given:
            objects[at], slots[at] = values[source], addresses[source]
        for first, second, low, high in self.apart:
            if low < slots[second] - slots[first] < high:
                return NotImplemented
        for at, dtype in self.numbers:
            slots[at] = np.asarray(objects[at], dtype)
        for at, make, address in self.new:
            objects[at] = array = make()
            slots[at] = address(array)
        for at, source, _, _ in shortcut.free:
            symbols = (*symbols[:at], values[source], *symbols[at + 1 :])
        with self.context():
            self.runner(slots, symbols)
        for at in self.written:
            library_of_array(objects[at]).changed(objects[at])
        return shortcut.finish(objects) if self.only is None else objects[self.only]


def _forbidden_distances(first: Slot, second: Slot) -> tuple[int, int]:
    """The spans of two arrays meet where the second's address less the first's lies strictly between these."""
    (low, high), (other_low, other_high) = (span(s.shape, s.strides, s.dtype.itemsize) for s in (first, second))
    return low - other_high, high - other_low
