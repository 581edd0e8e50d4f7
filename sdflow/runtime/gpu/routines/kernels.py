"""What the routines share: their kernels' source, and the kernels that prepare operands."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from sdflow.codegen.spelling import ctype
from sdflow.ir.dtypes import DType
from sdflow.runtime.calling.arrays import DeviceArray, is_row_major, row_major_strides
from sdflow.runtime.gpu.routines.launcher import Launcher

THREADS = 256
_NARROWEST_TILE = 4


@functools.cache
def source(header: str, **definitions: DType | int | str) -> str:
    """One of `headers/routines/gpu`, after the types and constants that it needs."""
    lines = (
        f"using {name} = {ctype(value)};" if isinstance(value, np.dtype) else f"#define {name} {str(value).lower()}"
        for name, value in definitions.items()
    )
    return "\n".join(['#include "kernel.h"', *lines, f'#include "routines/gpu/{header}"', ""])


def blocks_for(count: int, size: int = THREADS) -> int:
    return -(-count // size)


def bits_of(dtype: DType) -> DType:
    """A type of the same size, for kernels that only move or compare."""
    return np.dtype(f"u{dtype.itemsize}" if dtype.itemsize <= 8 else np.complex128)


def reshaped(array: DeviceArray, *shape: int) -> DeviceArray:
    """Of a row-major array."""
    return dataclasses.replace(array, shape=shape, strides=row_major_strides(shape, array.dtype.itemsize))


def round_axis(array: DeviceArray, axis: int) -> DeviceArray:
    """A row-major array with all the axes before `axis` as one, and all those after it as another."""
    return reshaped(array, math.prod(array.shape[:axis]), array.shape[axis], math.prod(array.shape[axis + 1 :]))


def transposed(gpu: Launcher, stack: DeviceArray, out: DeviceArray | None = None, triangle: int = 0) -> DeviceArray:
    """A row-major stack of matrices with each one transposed, in `out` or in new memory. `triangle` is the kernel's."""
    *batch, rows, columns = stack.shape
    out = out or gpu.empty(stack.dtype, *batch, columns, rows)
    if 1 in (rows, columns) and not triangle:
        gpu.assign(reshaped(out, stack.size), reshaped(stack, stack.size))
        return out
    blocks = math.prod(batch) * blocks_for(rows, 32) * blocks_for(columns, 32)
    code, room = source("transpose.h", T=bits_of(stack.dtype)), 32 * 33 * stack.dtype.itemsize
    gpu.launch(code, "transpose", blocks, THREADS, stack, out, rows, columns, triangle, shared_bytes=room)
    return out


def permuted(array: DeviceArray, order: Sequence[int]) -> DeviceArray:
    shape, strides = (tuple(values[axis] for axis in order) for values in (array.shape, array.strides))
    return dataclasses.replace(array, shape=shape, strides=strides)


def packed(gpu: Launcher, array: DeviceArray) -> DeviceArray:
    """As `Launcher.row_major`, but through tiles where that is a transposition, which is several times as fast."""
    for first, middle in () if is_row_major(array) else itertools.combinations(range(array.ndim), 2):
        if is_row_major(permuted(array, [*range(first), *range(middle, array.ndim), *range(first, middle)])):
            batch, rows, columns = map(
                math.prod, (array.shape[:first], array.shape[middle:], array.shape[first:middle])
            )
            if min(rows, columns) >= _NARROWEST_TILE:
                return reshaped(transposed(gpu, reshaped(array, batch, rows, columns)), *array.shape)
    return gpu.row_major(array)
