"""The Python side of `runtime.h` and `table.cpp`: a module's host function, and the server that it calls."""

from __future__ import annotations

import builtins
import ctypes
import os
import struct
import threading
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from sdflow.codegen.abi import ENTRY, OUT_OF_BOUNDS, External, Failure, Module
from sdflow.errors import describe
from sdflow.runtime.build import toolchain
from sdflow.runtime.build.processes import in_background
from sdflow.runtime.build.support import Background, source_and_flags
from sdflow.runtime.calling.arrays import Array, DeviceArray
from sdflow.runtime.cpu import openmp, routines

_POOL_SLOTS = 15
_MOST_POOLED_BYTES = 1 << 30


_VIEW = struct.Struct("PqPP")
"""`sdflow_view`."""
_ORIGIN = 4096
_MEMORY = memoryview((ctypes.c_char * (1 << 57)).from_address(_ORIGIN))
"""All addresses as one buffer, since NumPy makes a view of a buffer several times faster than of a pointer."""


class _Pool(ctypes.Structure):
    _fields_ = (("room", c_int64), ("blocks", c_void_p * _POOL_SLOTS))


class _Program(ctypes.Structure):
    _fields_ = tuple((name, c_void_p) for name in ("entry", "server", "pool", "routines", "run_on_device", "device"))


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _pool() -> int:
    """The process's pool of host blocks. It is never freed, since arrays that outlive this module return to it."""
    libc = ctypes.CDLL(None)
    libc.calloc.restype = c_void_p
    address: int = libc.calloc(1, ctypes.sizeof(_Pool))
    _Pool.from_address(address).room = min(_MOST_POOLED_BYTES, memory_bytes() // 16)
    return address


POOL = _pool()


def _load_library() -> ctypes.PyDLL:
    loaded = ctypes.PyDLL(toolchain.load(*source_and_flags(Path(__file__).with_suffix(".cpp")))._name)
    loaded.sdflow_set_main_thread(c_void_p(threading.main_thread().ident))
    if os.environ.get("OMP_DYNAMIC", "").strip().lower() != "false":
        loaded.sdflow_adapt_threads()
    # Python warns of a fork while there are other threads, and the thread that forks becomes the main one.
    os.register_at_fork(
        before=loaded.sdflow_stop_timer,
        after_in_child=lambda: loaded.sdflow_set_main_thread(c_void_p(threading.get_ident())),
    )
    return loaded


library = Background(_load_library)
"""`table.cpp`."""


def address_of_function(function: object) -> int:
    return ctypes.cast(function, c_void_p).value or 0  # type: ignore[arg-type]


def exception_of(failure: Failure, values: Sequence[int] = (0, 0)) -> Exception:
    message = OUT_OF_BOUNDS.format(*values) if failure.message == OUT_OF_BOUNDS else failure.message
    kind = getattr(builtins, failure.exception, None) or getattr(np.linalg, failure.exception, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        kind = RuntimeError
    error: Exception = kind(describe(message, failure.location))
    return error


@dataclass(frozen=True)
class Entry:
    """A module's host function, built and loaded, and the table of its routines in C."""

    module: Module
    function: int
    routines: int | None

    @classmethod
    def load(cls, module: Module) -> Entry:
        library.start()
        table = in_background(lambda: routines.table_of(module)) if module.externals else None
        loaded = toolchain.load(module.host_source, pieces=module.pieces)
        openmp.note_user(loaded)
        return cls(module, address_of_function(loaded[ENTRY]), table.result() if table else None)


class Server:
    """Runs an entry on the host. `table.cpp` calls `call` and `fail` by name, with addresses and numbers."""

    def __init__(self, entry: Entry) -> None:
        self.module = entry.module
        self.program = _Program(entry.function, id(self), POOL, entry.routines)
        self._run = library().sdflow_run

    def run(self, tensors: Sequence[int], symbols: Sequence[int]) -> tuple[list[int], list[int]]:
        """Returns the slots as the entry left them."""
        tensor_slots, symbol_slots = (ctypes.c_uint64 * len(tensors))(*tensors), (c_int64 * len(symbols))(*symbols)
        self._run(ctypes.byref(self.program), tensor_slots, symbol_slots)
        return tensor_slots[:], symbol_slots[:]

    def call(self, number: int, views: int) -> None:
        external = self.module.externals[number]
        routines.run_on_host(external.node, operands_at(external, views))

    def fail(self, status: int, *values: int) -> NoReturn:
        if status > 0:
            raise exception_of(self.module.failures[status - 1], values)
        raise MemoryError(f"{self.module.name} cannot allocate a temporary array: there is not enough memory.")


def operands_at(external: External, views: int) -> list[Array]:
    """The arrays of an external's `sdflow_view`s."""
    operands: list[Array] = []
    for at, operand in enumerate(external.operands):
        address, rank, extents, steps = _VIEW.unpack_from(_MEMORY, views + at * _VIEW.size - _ORIGIN)
        dtype, shape, strides = operand.dtype, (), ()
        if rank:
            shape = struct.unpack_from(f"{rank}q", _MEMORY, extents - _ORIGIN)
            strides = tuple([n * dtype.itemsize for n in struct.unpack_from(f"{rank}q", _MEMORY, steps - _ORIGIN)])
        if operand.on_device:
            operands.append(DeviceArray(address, dtype, shape, strides))
        elif 0 in shape:
            operands.append(np.empty(shape, dtype))
        else:
            operands.append(np.ndarray(shape, dtype, _MEMORY, address - _ORIGIN, strides))
    return operands


def release_block(address: int) -> None:
    """Gives back a host block that an entry detached."""
    library().sdflow_release_block(c_void_p(POOL), c_void_p(address))
