"""The emulator as a stream: its device memory is the host's, and its work is done at once."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref

import numpy as np

from sdflow.errors import SdflowError
from sdflow.runtime.calling.arrays import HostArray
from sdflow.runtime.emulator import EmulatedModule
from sdflow.runtime.gpu.commands import DEVICE_ALIGNMENT, Word, packed
from sdflow.runtime.gpu.queue import Code, Direction, Launch, Stream, VendorCall

# New memory reads as NaN, or as a wild index, and so does a margin on each side that must stay as it is.
_POISON = 0xFF
_MARGIN = DEVICE_ALIGNMENT

_modules: weakref.WeakKeyDictionary[Code, EmulatedModule] = weakref.WeakKeyDictionary()


def emulated(code: Code) -> EmulatedModule:
    if code not in _modules:
        _modules[code] = EmulatedModule(code.source, [kernel.name for kernel in code.kernels])
    return _modules[code]


class EmulatedStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: dict[int, tuple[HostArray, HostArray]] = {}

    def allocate(self, size: int) -> int:
        memory = np.full(size + 3 * _MARGIN, _POISON, np.uint8)
        start = _MARGIN + -memory.ctypes.data % DEVICE_ALIGNMENT
        self.blocks[memory.ctypes.data + start] = memory[:start], memory[start + size :]
        return memory.ctypes.data + start

    def release(self, address: int) -> None:
        if any((margin != _POISON).any() for margin in self.blocks.pop(address)):
            raise SdflowError(
                "A kernel wrote outside its arrays.", remedy="This is a fault in sdflow: please report it."
            )

    def fill(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def copy(self, to: int, source: int, size: int, direction: Direction) -> None:
        ctypes.memmove(to, source, size)

    def launch(self, launch: Launch, *arguments: Word) -> None:
        kernel = launch.code.kernels[launch.kernel]
        shape = launch.blocks, kernel.threads, kernel.cluster, launch.shared_bytes
        emulated(launch.code).launch(kernel.name, *shape, b"".join(map(packed, arguments)))

    def invoke(self, call: VendorCall, *addresses: int) -> None:
        with np.errstate(all="ignore"):
            call.emulate(*addresses)


@functools.cache
def emulated_stream() -> EmulatedStream:
    return EmulatedStream()


os.register_at_fork(after_in_child=emulated_stream.cache_clear)
