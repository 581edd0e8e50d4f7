"""Device work as data, in the layout of `server.cpp`."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

DEVICE_ALIGNMENT = 256
DRIVER_FUNCTIONS = (
    "cuLaunchKernel",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemsetD8Async",
    "cuStreamQuery",
    "cuStreamIsCapturing",
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuGraphLaunch",
    "cuGraphExecDestroy",
    "cuMemAllocHost_v2",
    "cuMemFreeHost",
    "cuMemFree_v2",
    "cuCtxSynchronize",
)

_HEAD = struct.Struct("6q")
_MOST_WORDS_OF_A_CALL = 24


class Kind(IntEnum):
    """The arguments of a copy are its target, source and size, and those of a fill with zeros its target and size."""

    LAUNCH = 0
    COPY = 1
    FILL = 2
    CALL = 3


@dataclass(frozen=True)
class Pointer:
    """An address in a region that is placed later. The region's own address is `misalignment` past an aligned one."""

    region: int
    offset: int = 0
    misalignment: int = 0

    def __add__(self, distance: int) -> Pointer:
        return Pointer(self.region, self.offset + distance, self.misalignment)

    __radd__ = __add__

    def __sub__(self, distance: int) -> Pointer:
        return self + -distance

    def __mod__(self, unit: int) -> int:
        assert DEVICE_ALIGNMENT % unit == 0
        return (self.misalignment + self.offset) % unit


Word: TypeAlias = int | float | bytes | Pointer
"""An argument of a command. Bytes stand for any number of arguments that are packed already."""


class Command(NamedTuple):
    kind: Kind
    arguments: bytes
    function: int
    blocks: int
    threads: int
    shared_bytes: int

    @property
    def words(self) -> list[int]:
        return memoryview(self.arguments).cast("q").tolist()


class Commands:
    """Commands in a row. `pointers` has, for each word that is an offset, its position and its region."""

    def __init__(self) -> None:
        self.data, self.count = bytearray(), 0
        self.pointers: list[tuple[int, int]] = []
        self.constants: list[object] = []

    def add(self, kind: Kind, *words: Word, function: int = 0, grid: tuple[int, int, int] = (0, 0, 0)) -> None:
        """The grid is the blocks, threads and shared bytes of a launch."""
        assert kind != Kind.CALL or len(words) <= _MOST_WORDS_OF_A_CALL
        arguments = bytearray()
        for word in words:
            if isinstance(word, Pointer):
                self.pointers.append(((len(self.data) + _HEAD.size + len(arguments)) // 8, word.region))
            arguments += packed(word)
        self.data += _HEAD.pack(kind, len(arguments), function, *grid) + arguments + bytes(-len(arguments) % 8)
        self.count += 1

    def constant(self, value: bytes | ctypes.Array[ctypes.c_char]) -> int:
        """The address of host memory that lasts as long as the commands."""
        buffer = ctypes.create_string_buffer(value) if isinstance(value, bytes) else value
        self.constants.append(buffer)
        return ctypes.addressof(buffer)


def packed(word: Word) -> bytes:
    if isinstance(word, bytes):
        return word
    if isinstance(word, float):
        return struct.pack("d", word)
    return struct.pack("Q", int(word.offset if isinstance(word, Pointer) else word) % 2**64)


def commands_at(address: int, count: int) -> Iterator[Command]:
    for _ in range(count):
        kind, size, *fields = _HEAD.unpack(ctypes.string_at(address, _HEAD.size))
        yield Command(Kind(kind), ctypes.string_at(address + _HEAD.size, size), *fields)
        address += _HEAD.size + size + -size % 8
