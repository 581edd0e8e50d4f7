"""External routines on the device: cuBLAS for products, a merge sort, and the host's routines for the rest."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdflow.codegen.abi import External
from sdflow.ir.dtypes import INT64, kind_of
from sdflow.runtime.calling.arrays import Array, DeviceArray
from sdflow.runtime.cpu.routines import run_on_host
from sdflow.runtime.gpu.queue import GEMM_WORKSPACE_BYTES, Gemm, Queue
from sdflow.runtime.gpu.transfers import assign, device_empty, download, launch_each, moved_axis, row_major, sign_bit


def run_on_device(queue: Queue, external: External, operands: Sequence[Any]) -> None:
    first, out = operands[0], operands[-1]
    on_device = all(isinstance(operand, DeviceArray) for operand in operands)
    one_dtype = all(operand.dtype == out.dtype for operand in operands)
    if out.size == 0:
        return
    if external.routine == "copy":
        assign(queue, out, first)
    elif external.routine == "matmul" and on_device and one_dtype and kind_of(out.dtype) in "fc" and first.size:
        _matmul(queue, *operands)
    elif external.routine in ("sort", "argsort") and on_device and kind_of(first.dtype) in "biuf":
        _sort(queue, moved_axis(first, external.axis), moved_axis(out, external.axis), external.routine == "argsort")
    else:
        _through_host(queue, external, operands)


def _through_host(queue: Queue, external: External, operands: Sequence[Array]) -> None:
    *inputs, out = operands
    result = np.empty(out.shape, out.dtype)
    run_on_host(external, [*(download(queue, x) if isinstance(x, DeviceArray) else x for x in inputs), result])
    assign(queue, out, result)


def _matmul(queue: Queue, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
    if b.ndim == 1:
        b, out = _with_axis(b, 1), _with_axis(out, out.ndim)
    if a.ndim == 1:
        a, out = _with_axis(a, 0), _with_axis(out, out.ndim - 1)
    a, b = _broadcast(a, out.shape[:-2]), _broadcast(b, out.shape[:-2])
    with contextlib.ExitStack() as stack:
        a, b = (x if _blas_layout(x) else stack.enter_context(row_major(queue, x)) for x in (a, b))
        layout = _blas_layout(out)
        c = out if layout and not layout[0] else stack.enter_context(device_empty(queue, out.dtype, out.shape))
        # Row-major C = A B is column-major C' = B' A'.
        transposed, leading, batch_strides = zip(*filter(None, map(_blas_layout, (b, a, c))), strict=True)
        sizes = c.shape[-1], c.shape[-2], a.shape[-1]
        batch = math.prod(c.shape[:-2])
        gemm = Gemm(c.dtype, *sizes, transposed[:2], leading, batch, batch_strides)
        queue.gemm(gemm, b.address, a.address, c.address, stack.enter_context(queue.temporary(GEMM_WORKSPACE_BYTES)))
        if c is not out:
            assign(queue, out, c)


def _with_axis(array: DeviceArray, axis: int) -> DeviceArray:
    shape, strides = array.shape, array.strides
    return dataclasses.replace(
        array, shape=(*shape[:axis], 1, *shape[axis:]), strides=(*strides[:axis], 0, *strides[axis:])
    )


def _broadcast(array: DeviceArray, batch: tuple[int, ...]) -> DeviceArray:
    own = [stride * (extent > 1) for extent, stride in zip(array.shape, array.strides, strict=True)]
    strides = (0,) * (len(batch) + 2 - array.ndim) + tuple(own)
    return dataclasses.replace(array, shape=batch + array.shape[-2:], strides=strides)


def _blas_layout(array: DeviceArray) -> tuple[bool, int, int] | None:
    """Whether a stack of matrices is column-major, its leading dimension and its batch stride, if it has such."""
    *batch, (rows, down), (columns, across) = (
        (extent, stride // array.dtype.itemsize) for extent, stride in zip(array.shape, array.strides, strict=True)
    )
    batch = [axis for axis in batch if axis[0] > 1]
    step = batch[-1][1] if batch else 0
    if step < 0 or any(outer[1] != inner[0] * inner[1] for outer, inner in itertools.pairwise(batch)):
        return None
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return False, down if rows > 1 else columns, step
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return True, across if columns > 1 else rows, step
    return None


def _sort(queue: Queue, x: DeviceArray, out: DeviceArray, wants_order: bool) -> None:
    """Along the last axis."""
    count, length, size = x.size, x.shape[-1], x.dtype.itemsize
    infinity = int(np.array(np.inf, x.dtype).view(f"u{size}")) if kind_of(x.dtype) == "f" else 0
    with contextlib.ExitStack() as stack:
        x = stack.enter_context(row_major(queue, x))
        keys, order, new_keys, new_order = (stack.enter_context(queue.temporary(8 * count)) for _ in range(4))
        launch_each(queue, "sort_keys", count, length, size, sign_bit(x.dtype), infinity, x.address, keys, order)
        for level in range((length - 1).bit_length()):
            launch_each(queue, "sort_merge", count, length, 1 << level, keys, order, new_keys, new_order)
            keys, order, new_keys, new_order = new_keys, new_order, keys, order
        if wants_order:
            assign(queue, out, DeviceArray.row_major(order, INT64, x.shape))
        else:
            launch_each(queue, "sort_gather", count, length, size, order, x.address, keys)
            assign(queue, out, DeviceArray.row_major(keys, x.dtype, x.shape))
