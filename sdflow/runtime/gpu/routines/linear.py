"""Factorisations on the device: by a block each where they fit in shared memory, and else by cuSOLVER and cuBLAS."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from sdflow.ir import LibraryNode
from sdflow.runtime.calling.arrays import DeviceArray
from sdflow.runtime.gpu.routines.kernels import THREADS, blocks_for, packed, reshaped, source, transposed
from sdflow.runtime.gpu.routines.lapack import Getrf, Getrs, Potrf, Stack
from sdflow.runtime.gpu.routines.launcher import Launcher

_SHARED_BYTES = 48 << 10
_ENTRIES_A_THREAD = 12
_BUSY_GPU = 256
"""With this many matrices, small blocks waste less at their barriers than large ones gain."""
_ROWS_A_MEMBER, _LARGEST_BATCHED = 64, 1024
"""The batched functions take one block for a matrix, so they pay only if there is a member for so many rows."""


def cholesky(node: LibraryNode, gpu: Launcher, a: DeviceArray, out: DeviceArray) -> None:
    a, out = _stack(packed(gpu, a)), _stack(gpu.row_major_output(out))
    if _in_blocks(gpu, "cholesky", a, 0, a, out, a.shape[-1], *gpu.failure()):
        return
    # Without the two transposes this would be cuSOLVER's upper triangle, which takes it twice as long.
    columns, stack, statuses = transposed(gpu, a, triangle=1), _described(a), gpu.empty(np.int32, a.shape[0])
    call = Potrf(stack)
    gpu.invoke(call, _members(gpu, stack, columns), statuses, gpu.empty(a.dtype, call.workspace(gpu.queue.context)))
    _each(gpu, "check", a, stack.members, statuses, stack.members, *gpu.failure())
    transposed(gpu, columns, out, triangle=-1)


def solve(node: LibraryNode, gpu: Launcher, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
    a, out = _stack(packed(gpu, a)), gpu.row_major_output(out)
    members, size, _ = a.shape
    sides, b_stride = (1, 0) if b.ndim == 1 else (b.shape[-1], size * b.shape[-1])
    b, out = packed(gpu, b), reshaped(out, members, size, sides)
    if _in_blocks(gpu, "eliminate", a, sides, a, b, out, size, sides, b_stride, *gpu.failure()):
        return
    if sides == 1:
        gpu.assign(
            out, dataclasses.replace(b, shape=out.shape, strides=(b_stride * a.dtype.itemsize, *out.strides[1:]))
        )
        _solve_columns(gpu, a, reshaped(out, members, 1, size))
    else:
        _solve_columns(gpu, a, columns := transposed(gpu, _stack(b)))
        transposed(gpu, columns, out)


def inverse(node: LibraryNode, gpu: Launcher, a: DeviceArray, out: DeviceArray) -> None:
    a, out, size = _stack(packed(gpu, a)), gpu.row_major_output(out), a.shape[-1]
    if not _in_blocks(gpu, "eliminate", a, size, a, 0, out, size, size, 0, *gpu.failure()):
        _each(gpu, "identities", a, a.size, columns := gpu.empty(a.dtype, *a.shape), a.size, size)
        _solve_columns(gpu, a, columns)
        transposed(gpu, columns, out)


def pivots(node: LibraryNode, gpu: Launcher, a: DeviceArray, out: DeviceArray) -> None:
    a, out = _stack(packed(gpu, a)), gpu.row_major_output(out)
    if not _in_blocks(gpu, "eliminate", a, 0, a, 0, out, a.shape[-1], 0, 0, 0, 0):
        factors, chosen, _ = _factorised(gpu, a)
        _each(gpu, "signed_pivots", a, out.size, factors, chosen, out, out.size, a.shape[-1])


def _stack(array: DeviceArray) -> DeviceArray:
    return reshaped(array, math.prod(array.shape[:-2]), *array.shape[-2:])


def _described(a: DeviceArray) -> Stack:
    members, size, _ = a.shape
    return Stack(a.dtype, members, size, members > 1 and size <= min(members * _ROWS_A_MEMBER, _LARGEST_BATCHED))


def _in_blocks(gpu: Launcher, kernel: str, a: DeviceArray, sides: int, *arguments: DeviceArray | int) -> bool:
    """False if a matrix and its right sides do not fit."""
    members, size, _ = a.shape
    room = size * (size + sides + 3) * a.dtype.itemsize
    if room > _SHARED_BYTES:
        return False
    share = _ENTRIES_A_THREAD if members >= _BUSY_GPU else 2
    threads = min(max(1 << (size * (size + sides) // share).bit_length() >> 1, 32), 2 * THREADS)
    gpu.launch(source("linear.h", T=a.dtype, THREADS=threads), kernel, members, threads, *arguments, shared_bytes=room)
    return True


def _each(gpu: Launcher, kernel: str, like: DeviceArray, count: int, *arguments: DeviceArray | int) -> None:
    gpu.launch(source("linear.h", T=like.dtype, THREADS=THREADS), kernel, blocks_for(count), THREADS, *arguments)


def _members(gpu: Launcher, stack: Stack, matrices: DeviceArray) -> DeviceArray:
    """The matrices as the call takes them."""
    if not stack.is_batched:
        return matrices
    addresses, stride = gpu.empty(np.uint64, stack.members), matrices.size // stack.members
    _each(gpu, "addresses", matrices, stack.members, matrices, addresses, stack.members, stride)
    return addresses


def _factorised(gpu: Launcher, a: DeviceArray) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """Column-major LU factors, pivot rows and statuses. The transpose's factors would miss other zeros than NumPy's."""
    factors, stack = transposed(gpu, a), _described(a)
    chosen, statuses = gpu.empty(np.int32, *a.shape[:2]), gpu.empty(np.int32, stack.members)
    call = Getrf(stack)
    gpu.invoke(
        call, _members(gpu, stack, factors), chosen, statuses, gpu.empty(a.dtype, call.workspace(gpu.queue.context))
    )
    code = source("linear.h", T=a.dtype, THREADS=THREADS)
    gpu.launch(code, "spread_nans", stack.members, THREADS, a, factors, chosen, statuses, stack.size, shared_bytes=1)
    return factors, chosen, statuses


def _solve_columns(gpu: Launcher, a: DeviceArray, columns: DeviceArray) -> None:
    """In place, for column-major right sides."""
    (factors, chosen, statuses), stack = _factorised(gpu, a), _described(a)
    _each(gpu, "check", a, stack.members, statuses, stack.members, *gpu.failure())
    gpu.invoke(
        Getrs(stack, columns.shape[1]), _members(gpu, stack, factors), chosen, _members(gpu, stack, columns), statuses
    )
