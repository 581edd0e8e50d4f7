"""The Python side of `runtime.h`: the table that generated code calls, and the loaded entry that takes it."""

from __future__ import annotations

import builtins
import ctypes
import os
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_int, c_int64, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from sdflow.codegen.abi import ENTRY, External, Failure, Module
from sdflow.errors import describe
from sdflow.runtime.build import toolchain
from sdflow.runtime.build.processes import in_background
from sdflow.runtime.calling.arrays import Array, DeviceArray, host_view
from sdflow.runtime.cpu import openmp, routines

OK, FAILED, NO_MEMORY = 0, -1, -2
_POOL_SLOTS = 15
_ENTRY_MARKER = 0x80
_MOST_POOLED_BYTES = 1 << 30


class Direction(IntEnum):
    TO_DEVICE = 0
    TO_HOST = 1
    ON_DEVICE = 2


class Server:
    """What stands behind the table. This one serves programs that stay on the host."""

    def __init__(self, module: Module) -> None:
        self.module = module

    def call(self, external: External, operands: Sequence[Array]) -> None:
        routines.run_on_host(external.node, operands)


class _View(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("rank", c_int64), ("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)))


class _Pool(ctypes.Structure):
    _fields_ = (("room", c_int64), ("blocks", c_void_p * _POOL_SLOTS))


class Table(ctypes.Structure):
    """`sdflow_runtime`."""

    _fields_ = (
        ("functions", c_void_p * 7),
        ("pool", c_void_p),
        ("server", ctypes.py_object),
        ("fault", c_int64 * 3),
        ("routines", c_void_p),
    )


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

# Exceptions cannot cross generated code. They wait here, under the address of their call's table.
_raised: dict[int, BaseException] = {}


def _guarded_from_its_start(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Stretches the `try` that opens a function back over its prologue.

    A signal that came during generated code is handled in that prologue. What the handler raised there, ctypes would
    print and drop, and the program would go on without the function's work. An entry of the exception table begins
    with its start, which has a marker bit, and its length; each is one byte while it is below 64.
    """
    start, length, *rest = function.__code__.co_exceptiontable
    covered = start - _ENTRY_MARKER + length
    if 0 < covered < 64:
        function.__code__ = function.__code__.replace(co_exceptiontable=bytes([_ENTRY_MARKER, covered, *rest]))
    return function


def _served(result: Any, *parameters: Any) -> Callable[[Callable[..., int | None]], Any]:
    """Makes a C function of one that takes a server. What it raises becomes a null pointer or FAILED."""

    def decorate(function: Callable[..., int | None]) -> Any:
        def serve(table: int, arguments: tuple[object, ...]) -> int | None:
            return function(Table.from_address(table).server, *arguments) or OK

        def guarded(table: int, *arguments: object) -> int | None:
            try:
                return serve(table, arguments)
            except BaseException as error:
                _raised.setdefault(table, error)
                return FAILED if result is c_int else None

        return ctypes.CFUNCTYPE(result, c_void_p, *parameters)(_guarded_from_its_start(guarded))

    return decorate


@_served(c_int, c_int, POINTER(_View))
def _call(server: Server, number: int, views: Any) -> None:
    external = server.module.externals[number]
    operands: list[Array] = []
    for position, operand in enumerate(external.operands):
        view = views[position]
        strides = tuple(stride * operand.dtype.itemsize for stride in view.strides[: view.rank])
        make = DeviceArray if operand.on_device else host_view
        operands.append(make(view.data or 0, operand.dtype, tuple(view.shape[: view.rank]), strides))
    server.call(external, operands)


_FUNCTIONS = (
    _served(c_void_p, c_int64)(lambda server, size: server.allocate(size)),
    _served(None, c_void_p)(lambda server, address: server.release(address)),
    _served(c_void_p, c_int64)(lambda server, size: server.zeroed(size)),
    _served(c_void_p)(lambda server: server.device_fault()),
    _served(c_int, c_void_p, c_void_p, c_int64, c_int)(
        lambda server, to, source, size, direction: size and server.copy(to, source, size, Direction(direction))
    ),
    _served(c_int, c_int, c_int64, c_int64, c_void_p, c_int64)(
        lambda server, kernel, blocks, shared, packed, size: server.launch(
            kernel, blocks, shared, ctypes.string_at(packed, size)
        )
    ),
    _call,
)
_ADDRESSES = (c_void_p * 7)(*(ctypes.cast(function, c_void_p) for function in _FUNCTIONS))


def table_for(server: Server) -> Table:
    return Table(_ADDRESSES, POOL, server, routines=routines.table_of(server.module))


def exception_of(failure: Failure, values: Sequence[int] = (0, 0)) -> Exception:
    message = failure.message.replace("{0}", str(values[0])).replace("{1}", str(values[1]))
    kind = getattr(builtins, failure.exception, None) or getattr(np.linalg, failure.exception, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        kind = RuntimeError
    error: Exception = kind(describe(message, failure.location))
    return error


@dataclass(frozen=True)
class Entry:
    """A module's host function, built and loaded."""

    module: Module
    library: ctypes.CDLL
    function: Any

    @classmethod
    def load(cls, module: Module) -> Entry:
        building = in_background(lambda: routines.table_of(module)) if module.externals else None
        library = toolchain.load(module.host_source)
        if building:
            building.result()
        openmp.note_user(library)
        return cls(module, library, ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)((ENTRY, library)))

    def __call__(self, server: Server, tensors: Sequence[int], symbols: Sequence[int]) -> tuple[list[int], list[int]]:
        """Runs it without the GIL, and returns the slots as it left them."""
        table = table_for(server)
        tensor_slots = (ctypes.c_uint64 * len(tensors))(*tensors)
        symbol_slots = (c_int64 * len(symbols))(*symbols)
        status = self.function(tensor_slots, symbol_slots, ctypes.addressof(table))
        if status or ctypes.addressof(table) in _raised:
            self.fail(status, ctypes.addressof(table))
        return tensor_slots[:], symbol_slots[:]

    def fail(self, status: int, table: int) -> NoReturn:
        """Raises what a call ended with, given the address of its table."""
        if table in _raised:
            raise _raised.pop(table)
        if status > 0:
            raise exception_of(self.module.failures[status - 1], Table.from_address(table).fault[1:])
        raise MemoryError(f"{self.module.name} cannot allocate a temporary array: there is not enough memory.")


def release_block(address: int) -> None:
    """Frees a host block that an entry detached. Its header holds what malloc gave."""
    if address:
        ctypes.CDLL(None).free(c_void_p.from_address(address - 16))
