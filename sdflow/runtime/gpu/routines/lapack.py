"""LAPACK's functions as cuSOLVER and cuBLAS have them, for stacks of column-major matrices."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflow.ir.dtypes import DType
from sdflow.runtime.calling.arrays import HostArray, host_view
from sdflow.runtime.gpu.queue import CallList, VendorCall
from sdflow.runtime.gpu.routines.vendor import Handle, call_library, cublas

_LETTERS = {"f": "S", "d": "D", "F": "C", "D": "Z"}
_LOWER = _AS_IT_IS = 0
_INT_BYTES = 4
_unused_status = ctypes.c_int()


@functools.cache
def _cusolver(context: int) -> Handle:
    call_library("cuSOLVER", "cusolverDnCreate", ctypes.byref(value := ctypes.c_void_p()))
    return Handle("cuSOLVER", "cusolverDn", value)


@dataclass(frozen=True)
class Stack:
    """A batched call takes an array of the members' addresses. Otherwise they lie end to end, and take a call each."""

    dtype: DType
    members: int
    size: int
    is_batched: bool

    def name(self, function: str) -> str:
        return _LETTERS[self.dtype.char] + function

    def starts(self, address: int, columns: int) -> Iterator[tuple[int, int]]:
        return ((at, address + at * self.size * columns * self.dtype.itemsize) for at in range(self.members))

    def workspace(self, context: int, function: str, first: int) -> int:
        """In elements."""
        count = ctypes.c_int()
        if context and not self.is_batched:
            _cusolver(context).call(
                self.name(f"{function}_bufferSize"), first, self.size, 0, self.size, ctypes.byref(count)
            )
        return count.value

    def emulated(self, address: int, columns: int) -> list[HostArray]:
        listed = host_view(address, np.dtype(np.uint64), [self.members], [8]).tolist() if self.is_batched else None
        strides = self.dtype.itemsize, self.size * self.dtype.itemsize
        starts = listed or [start for _, start in self.starts(address, columns)]
        return [host_view(start, self.dtype, (self.size, columns), strides) for start in starts]

    def integers(self, address: int, count: int) -> HostArray:
        return host_view(address, np.dtype(np.int32), (self.members, count), (count * _INT_BYTES, _INT_BYTES))

    def on_host(self, function: str) -> Any:
        from scipy.linalg import get_lapack_funcs

        return get_lapack_funcs(function, dtype=self.dtype)


@dataclass(frozen=True)
class _Call(VendorCall):
    stack: Stack

    def __str__(self) -> str:
        return f"{self.stack.name(type(self).__name__.lower())} of {self.stack.members} x {self.stack.size}"


class Potrf(_Call):
    """On the lower triangle. It takes the matrices, a status for each, and a workspace."""

    def workspace(self, context: int) -> int:
        return self.stack.workspace(context, "potrf", _LOWER)

    def enqueue(self, context: int, stream: CallList, *addresses: int) -> None:
        (a, statuses, work), stack, n = addresses, self.stack, self.stack.size
        room = self.workspace(context)
        with _cusolver(context).on(stream) as call:
            if stack.is_batched:
                call(stack.name("potrfBatched"), _LOWER, n, a, n, statuses, stack.members)
                return
            for at, matrix in stack.starts(a, n):
                call(stack.name("potrf"), _LOWER, n, matrix, n, work, room, statuses + at * _INT_BYTES)

    def emulate(self, *addresses: int) -> None:
        stack = self.stack
        for a, status in zip(stack.emulated(addresses[0], stack.size), stack.integers(addresses[1], 1), strict=True):
            a[...], status[0] = stack.on_host("potrf")(a, lower=True, clean=False)


class Getrf(_Call):
    """It takes the matrices, their pivot rows, a status for each, and a workspace."""

    def workspace(self, context: int) -> int:
        return self.stack.workspace(context, "getrf", self.stack.size)

    def enqueue(self, context: int, stream: CallList, *addresses: int) -> None:
        (a, chosen, statuses, work), stack, n = addresses, self.stack, self.stack.size
        with (cublas if stack.is_batched else _cusolver)(context).on(stream) as call:
            if stack.is_batched:
                call(stack.name("getrfBatched"), n, a, n, chosen, statuses, stack.members)
                return
            for at, matrix in stack.starts(a, n):
                call(
                    stack.name("getrf"), n, n, matrix, n, work, chosen + at * n * _INT_BYTES, statuses + at * _INT_BYTES
                )

    def emulate(self, *addresses: int) -> None:
        stack = self.stack
        chosen, statuses = stack.integers(addresses[1], stack.size), stack.integers(addresses[2], 1)
        for at, a in enumerate(stack.emulated(addresses[0], stack.size)):
            a[...], rows, statuses[at] = stack.on_host("getrf")(a)
            chosen[at], statuses[at] = rows + 1, statuses[at] | np.isnan(a).any()  # as on a GPU


@dataclass(frozen=True)
class Getrs(_Call):
    """It takes the factors, their pivot rows, the right sides, and a status that tells only of bad arguments."""

    sides: int

    def enqueue(self, context: int, stream: CallList, *addresses: int) -> None:
        (a, chosen, b, status), stack, n = addresses, self.stack, self.stack.size
        with (cublas if stack.is_batched else _cusolver)(context).on(stream) as call:
            if stack.is_batched:
                on_host = ctypes.addressof(_unused_status)
                call(stack.name("getrsBatched"), _AS_IT_IS, n, self.sides, a, n, chosen, b, n, on_host, stack.members)
                return
            for (at, matrix), (_, sides) in zip(stack.starts(a, n), stack.starts(b, self.sides), strict=True):
                call(
                    stack.name("getrs"),
                    _AS_IT_IS,
                    n,
                    self.sides,
                    matrix,
                    n,
                    chosen + at * n * _INT_BYTES,
                    sides,
                    n,
                    status,
                )

    def emulate(self, *addresses: int) -> None:
        stack = self.stack
        factors, chosen = stack.emulated(addresses[0], stack.size), stack.integers(addresses[1], stack.size)
        for a, rows, b in zip(factors, chosen, stack.emulated(addresses[2], self.sides), strict=True):
            b[...] = stack.on_host("getrs")(a, rows - 1, b)[0]
