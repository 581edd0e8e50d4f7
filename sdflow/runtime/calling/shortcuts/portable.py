"""Shortcuts run in Python: for the arrays of other libraries, and for NumPy's where there is no extension.

Each step here counts against a kernel launch of a few microseconds, so all that can be is done beforehand.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sdflow.runtime.calling.arrays import span
from sdflow.runtime.calling.call import Call
from sdflow.runtime.calling.libraries import NUMPY, library_of, library_of_array, stream_handle
from sdflow.runtime.calling.shortcuts.shortcut import NEW, Shortcut, Slot

_probes: dict[type, Callable[[Any], tuple[int, Hashable]]] = {}


def key(shortcut: Shortcut, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Hashable:
    """The key of a call, whose types are known from now on."""
    values = (*args, *kwargs.values())
    for value in values:
        if (library := library_of(value)) and library.probe:
            _probes[type(value)] = library.probe
    if shortcut.stream is not None:
        _probes[type(values[shortcut.stream])] = lambda stream: (0, stream_handle(stream))
    return (*kwargs, *(_probes.get(type(value), _probe_type)(value)[1] for value in values))


def caller(
    table: Mapping[Hashable, Sequence[Prepared]], in_full: Callable[[tuple[Any, ...], dict[str, Any]], Any]
) -> Callable[..., Any]:
    """A function that runs the shortcut for its arguments, or else makes the call in full."""

    def call(*args: Any, **kwargs: Any) -> Any:
        values = [*args, *kwargs.values()] if kwargs else [*args]
        found: tuple[object, ...] = (*kwargs,) if kwargs else ()
        addresses = []
        try:
            for value in values:
                address, layout = _probes.get(type(value), _probe_type)(value)
                addresses.append(address)
                found += (layout,)
        except RuntimeError:  # an array with no memory of its own, which the full call explains
            found = (None,)
        for prepared in table.get(found, ()):
            if (prepared.is_unconditional or prepared.applies(values, addresses)) and prepared.is_current():
                return prepared.run(values, addresses)
        return in_full(args, kwargs)

    return call


def _probe_type(value: Any) -> tuple[int, Hashable]:
    kind: Any = type(value)
    return 0, kind


class Prepared:
    """It numbers the objects of a call: the call's own values, then the extras, then the new arrays."""

    def __init__(self, shortcut: Shortcut, call: Call, count: int) -> None:
        executable, slots = (
            shortcut.executable,
            dict(zip(shortcut.executable.module.tensors, shortcut.slots, strict=True)),
        )
        new = [name for name, slot in slots.items() if slot.source == NEW]
        first_new = count + len(shortcut.extras)
        given = [slot for slot in shortcut.slots if slot.source != NEW and not slot.scalar]
        self.shortcut, self.stream = shortcut, call.stream
        self.identities = shortcut.watched.identities
        self.context = call.ordering.context if call.ordering else contextlib.nullcontext
        self.is_ready = call.ordering.readiness() if call.ordering else lambda: True
        self.extra_addresses = [NUMPY.address(extra) for extra in shortcut.extras]
        self.makers = [(call.makers[name], library_of_array(call.homes[name]).address) for name in new]
        self.sources = [first_new + new.index(name) if name in new else slot.source for name, slot in slots.items()]
        self.in_slot_order = _picker(self.sources)
        self.numbers = [
            (at, slot)
            for at, (name, slot) in enumerate(slots.items())
            if slot.scalar or executable.takes_by_value(name)
        ]
        self.written = [slot.source for slot in given if slot.written]
        self.apart = [
            (slot.source, other.source, *_forbidden_distances(slot, other))
            for slot in given
            for other in given
            if slot.written and slot is not other
        ]
        self.is_unconditional = not (shortcut.pins or shortcut.free or self.apart)
        only = shortcut.finish.only("array")
        only = shortcut.finish.only("scalar") if only is None and call.caller.library is not NUMPY else only
        self.only = None if only is None else self.sources[only]
        self.latest: tuple[Callable[[Sequence[int]], object] | None, Sequence[tuple[int, object]]] = None, ()

    def applies(self, values: Sequence[Any], addresses: list[int]) -> bool:
        addresses = addresses + self.extra_addresses
        for first, second, low, high in self.apart:
            if low < addresses[second] - addresses[first] < high:
                return False
        for position, pinned in self.shortcut.pins:
            given = values[position]
            if given is not pinned and not (isinstance(given, int | str | np.integer) and given == pinned):
                return False
        free = self.shortcut.free
        return not free or all(low <= values[source] <= high for _, source, low, high in free)

    def is_current(self) -> bool:
        try:
            for read, value in self.identities or ():
                if read() is not value:
                    break
            else:
                if self.identities is not None:
                    return True
        except (AttributeError, LookupError, ValueError):
            pass
        return self.shortcut.watched.is_current()

    def run(self, objects: list[Any], addresses: list[int]) -> Any:
        if self.extra_addresses:
            objects += self.shortcut.extras
            addresses += self.extra_addresses
        for make, address in self.makers:
            array = make()
            objects.append(array)
            addresses.append(address(array))
        replay, numbers = self.latest
        for source, number in numbers:
            if objects[source] is not number:
                replay = None
        if replay and self.is_ready():
            replay(self.in_slot_order(addresses))
        else:
            self._run_in_turn(objects, addresses)
        for source in self.written:
            library_of_array(objects[source]).changed(objects[source])
        return self.shortcut.finish(self.in_slot_order(objects)) if self.only is None else objects[self.only]

    def _run_in_turn(self, objects: Sequence[Any], addresses: Sequence[int]) -> None:
        """If this ends in a replay, the next call with the very same numbers goes straight to that."""
        slots: list[Any] = [addresses[source] for source in self.sources]
        symbols = list(self.shortcut.symbols)
        for at, slot in self.numbers:
            slots[at] = np.asarray(objects[slot.source], slot.dtype)
        for at, source, _, _ in self.shortcut.free:
            symbols[at] = objects[source]
        with self.context():
            replay = self.shortcut.executable.run_slots(self.stream, slots, tuple(symbols))
        if replay and all(slot.scalar for _, slot in self.numbers):
            varying = [slot.source for _, slot in self.numbers] + [symbol.source for symbol in self.shortcut.free]
            self.latest = replay.quickest, [(source, objects[source]) for source in varying]


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`itemgetter` gives a tuple only for two positions or more."""
    return operator.itemgetter(*positions) if len(positions) > 1 else lambda items: [items[at] for at in positions]


def _forbidden_distances(first: Slot, second: Slot) -> tuple[int, int]:
    """The spans of two arrays meet where the second's address less the first's lies strictly between these."""
    (low, high), (other_low, other_high) = (span(s.shape, s.strides, s.dtype.itemsize) for s in (first, second))
    return low - other_high, high - other_low
