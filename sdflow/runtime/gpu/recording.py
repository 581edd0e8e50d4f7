"""Recording the device work of a call, so that later calls with the same sizes need not run the host code.

The host code is run twice, without a device, on made-up addresses that differ between the runs.
What differs between the two records is then an address, and tells which array it points into.
"""

from __future__ import annotations

import bisect
import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sdflow.runtime.gpu.queue import DEVICE_ALIGNMENT, Code, Launch, Queue, VendorCall
from sdflow.runtime.gpu.server import DeviceServer
from sdflow.runtime.table import Direction, Entry

_REGION_BITS = 44
_SECOND_RUN = 1 << 60
_MOST_STEPS = 50_000
_MOST_UPLOADED_BYTES = 1 << 20


class Pointer(NamedTuple):
    """An address within a region. The regions are the call's tensors, then its arena, then its zeros."""

    region: int
    offset: int


class LaunchStep(NamedTuple):
    """`pointers` says which 8-byte words of the arguments are addresses."""

    launch: Launch
    arguments: bytes
    pointers: tuple[tuple[int, Pointer], ...]


class MethodStep(NamedTuple):
    """A call of any other method of a stream."""

    method: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Recording:
    steps: Sequence[LaunchStep | MethodStep]
    arena_bytes: int
    zeros_bytes: int
    fault: Pointer | None


class _Unrecordable(Exception):
    """The host code depends on the device's data, or its work is too large to keep."""


def record(entry: Entry, code: Code, slots: Sequence[int | None], symbols: Sequence[int]) -> Recording | None:
    """`slots` holds the addresses of host scalars, and None for device tensors. None if it cannot be recorded."""
    try:
        first, second = (_Recorder(len(slots), shift).run(entry, code, slots, symbols) for shift in (0, _SECOND_RUN))
        if len(first.steps) != len(second.steps):
            raise _Unrecordable
        steps = [_step(*pair) for pair in zip(first.steps, second.steps, strict=True)]
    except Exception:  # a failure of the program too: the real run will raise it, after the work that precedes it
        return None
    return Recording(steps, first.arena_bytes, first.zeros_bytes, _pointer(first.fault) if first.fault else None)


def _base(region: int) -> int:
    """In the middle of the region's addresses, since offsets may be negative."""
    return (2 * region + 1) << _REGION_BITS


def _pointer(address: int) -> Pointer:
    region = address >> (_REGION_BITS + 1)
    return Pointer(region, address - _base(region))


def _merged(first: Any, second: Any) -> Any:
    if first == second:
        return first
    if isinstance(first, int) and second - first == _SECOND_RUN:
        return _pointer(first)
    raise _Unrecordable


def _step(first: MethodStep, second: MethodStep) -> LaunchStep | MethodStep:
    if _merged(first.method, second.method) != "launch":
        return MethodStep(first.method, tuple(map(_merged, first.arguments, second.arguments)))
    (launch, packed), (other_launch, other_packed) = first.arguments, second.arguments
    whole = len(packed) // 8 * 8
    _merged((launch, packed[whole:]), (other_launch, other_packed[whole:]))
    words = map(_merged, memoryview(packed[:whole]).cast("Q"), memoryview(other_packed[:whole]).cast("Q"))
    return LaunchStep(launch, packed, tuple((at, word) for at, word in enumerate(words) if isinstance(word, Pointer)))


def _rounded(size: int) -> int:
    return size + -size % DEVICE_ALIGNMENT


class _Recorder(Queue):
    def __init__(self, tensors: int, shift: int) -> None:
        self.shift = shift
        self.arena, self.zeros = _base(tensors) + shift, _base(tensors + 1) + shift
        self.arena_bytes = self.zeros_bytes = self.fault = 0
        self.steps: list[MethodStep] = []
        self._in_use: list[tuple[int, int]] = []

    def run(self, entry: Entry, code: Code, slots: Sequence[int | None], symbols: Sequence[int]) -> _Recorder:
        with DeviceServer(entry.module, code, self) as server:
            entry(server, [slot or _base(region) + self.shift for region, slot in enumerate(slots)], symbols)
        self.fault = server.fault
        return self

    def allocate(self, size: int) -> int:
        """The first gap in the arena that is large enough."""
        start, size = 0, _rounded(size)
        for low, high in self._in_use:
            if low - start >= size:
                break
            start = high
        bisect.insort(self._in_use, (start, start + size))
        self.arena_bytes = max(self.arena_bytes, start + size)
        if self.arena_bytes >> _REGION_BITS:
            raise _Unrecordable
        return self.arena + start

    def release(self, address: int) -> None:
        self._in_use = [block for block in self._in_use if block[0] != address - self.arena]

    def zeroed(self, size: int) -> int:
        address = self.zeros + self.zeros_bytes
        self.zeros_bytes += _rounded(size)
        return address

    def copy(self, to: int, source: int, size: int, direction: Direction) -> None:
        if direction == Direction.ON_DEVICE:
            self._add("copy", to, source, size, direction)
        elif direction == Direction.TO_DEVICE and size <= _MOST_UPLOADED_BYTES:
            self._add("upload", to, ctypes.string_at(source, size))
        else:
            raise _Unrecordable

    def launch(self, launch: Launch, arguments: bytes) -> None:
        self._add("launch", launch, arguments)

    def invoke(self, call: VendorCall, *addresses: int) -> None:
        self._add("invoke", call, *addresses)

    def _add(self, method: str, *arguments: object) -> None:
        if len(self.steps) == _MOST_STEPS:
            raise _Unrecordable
        self.steps.append(MethodStep(method, arguments))
