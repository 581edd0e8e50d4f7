"""The work of a library node's routine, written down once for operands of given layouts at any addresses."""

from __future__ import annotations

import ctypes
import dataclasses
import struct
from collections.abc import Sequence
from typing import cast

import numpy as np

from sdflow.codegen.abi import External
from sdflow.runtime.calling.arrays import Array, DeviceArray
from sdflow.runtime.gpu.commands import DEVICE_ALIGNMENT, Commands, Kind, Pointer, Word
from sdflow.runtime.gpu.queue import Direction, Launch, Queue, Stream, VendorCall
from sdflow.runtime.gpu.routines.launcher import run_on_device

_SCRATCH, _FAULT, _FIRST_OPERAND = range(3)  # the regions; the negative of an operand's stands for its size


class Plan:
    """`sdflow::Plan`. A routine that has effects, or needs the host, has no commands and runs in Python each time."""

    def __init__(self, stream: Stream, external: External, operands: Sequence[Array], key: bytes) -> None:
        planner = _Planner(stream)
        is_in_python = not planner.write(external, operands)
        self._commands = commands = Commands() if is_in_python else planner.commands
        head = (
            is_in_python,
            bool(external.failure),
            planner.scratch_bytes,
            len(key) // 8,
            len(commands.pointers),
            len(commands.data) // 8,
        )
        pointers = np.array(commands.pointers, np.int64).tobytes()
        self._memory = ctypes.create_string_buffer(struct.pack("6q", *head) + key + pointers + commands.data)
        self.address = ctypes.addressof(self._memory)


class _NeedsHost(Exception):
    """The routine moves data between the host and the device."""


def _address(region: int, offset: int = 0, misalignment: int = 0) -> int:
    """A routine does no more with an address than a pointer allows."""
    return cast(int, Pointer(region, offset, misalignment))


class _Planner(Queue):
    def __init__(self, stream: Stream) -> None:
        self._stream, self.commands, self.scratch_bytes = stream, Commands(), 0

    def write(self, external: External, operands: Sequence[Array]) -> bool:
        """Whether the routine could be written down."""
        unplaced = [
            dataclasses.replace(x, address=_address(_FIRST_OPERAND + at, 0, x.address % DEVICE_ALIGNMENT))
            for at, x in enumerate(operands)
            if isinstance(x, DeviceArray)
        ]
        if external.node.HAS_EFFECTS or external.node.run_on_gpu is None or len(unplaced) < len(operands):
            return False
        try:
            run_on_device(self, external, unplaced, _address(_FAULT))
        except _NeedsHost:
            return False
        return True

    @property
    def context(self) -> int:
        return self._stream.context

    def allocate(self, size: int) -> int:
        start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + size + -size % DEVICE_ALIGNMENT
        return _address(_SCRATCH, start)

    def release(self, address: int) -> None:
        pass

    def fill(self, address: int, size: int) -> None:
        self.commands.add(Kind.FILL, address, size)

    def copy(self, to: int, source: int, size: int, direction: Direction) -> None:
        if direction != Direction.ON_DEVICE:
            raise _NeedsHost
        self.commands.add(Kind.COPY, to, source, size)

    def launch(self, launch: Launch, *arguments: Word) -> None:
        self._stream.write_launch(self.commands, launch, arguments)

    def invoke(self, call: VendorCall, *addresses: int) -> None:
        self._stream.write_call(self.commands, call, addresses)

    def synchronize(self) -> None:
        raise _NeedsHost
