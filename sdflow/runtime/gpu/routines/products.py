"""MatMul on the device, through cuBLAS."""

from __future__ import annotations

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np

from sdflow.ir import LibraryNode
from sdflow.ir.dtypes import DType, widened
from sdflow.runtime.calling.arrays import DeviceArray, HostArray, host_view
from sdflow.runtime.gpu.queue import CallList, VendorCall
from sdflow.runtime.gpu.routines.launcher import Launcher
from sdflow.runtime.gpu.routines.vendor import DATA_TYPES, cublas

_WORKSPACE_BYTES = 32 << 20
# cublasComputeType_t: halves accumulate in float32, and float32 is never rounded to TF32.
_IN_SINGLE, _IN_DOUBLE = 68, 70
_DEFAULT_ALGORITHM = -1


@dataclass(frozen=True)
class Gemm(VendorCall):
    """`batch` products C = op(A) op(B) of column-major matrices. Each triple is for A, B and C."""

    dtypes: tuple[DType, DType, DType]
    m: int
    n: int
    k: int
    transposed: tuple[bool, bool]
    leading: tuple[int, int, int]
    batch: int
    batch_strides: tuple[int, int, int]

    def __str__(self) -> str:
        return f"cuBLAS {self.n} x {self.k} x {self.m}"

    def enqueue(self, context: int, stream: CallList, *addresses: int) -> None:
        *matrices, workspace = addresses
        one, zero = (np.array(value, widened(self.dtypes[0])).tobytes() for value in (1, 0))
        batched = self.batch > 1
        a, b, c = (
            (address, DATA_TYPES[dtype.name], leading, *[stride] * batched)
            for address, dtype, leading, stride in zip(
                matrices, self.dtypes, self.leading, self.batch_strides, strict=True
            )
        )
        arguments = *self.transposed, self.m, self.n, self.k, one, *a, *b, zero, *c, *[self.batch] * batched
        precision = _IN_DOUBLE if self.dtypes[0].char in "dD" else _IN_SINGLE
        with cublas(context).on(stream) as call:
            call("SetWorkspace_v2", workspace, _WORKSPACE_BYTES)
            call("GemmStridedBatchedEx_64" if batched else "GemmEx_64", *arguments, precision, _DEFAULT_ALGORITHM)

    def emulate(self, *addresses: int) -> None:
        def stack(which: int, rows: int, columns: int, transposed: bool) -> HostArray:
            steps = (self.leading[which], 1) if transposed else (1, self.leading[which])
            strides = [step * self.dtypes[which].itemsize for step in (self.batch_strides[which], *steps)]
            return host_view(addresses[which], self.dtypes[which], (self.batch, rows, columns), strides)

        left = stack(0, self.m, self.k, self.transposed[0]).astype(widened(self.dtypes[0]))
        right = stack(1, self.k, self.n, self.transposed[1]).astype(widened(self.dtypes[1]))
        stack(2, self.m, self.n, False)[...] = left @ right


def matmul(node: LibraryNode, gpu: Launcher, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
    if a.size == 0:
        gpu.assign(out, np.zeros(out.shape, out.dtype))
        return
    if b.ndim == 1:
        b, out = _with_axis(b, 1), _with_axis(out, out.ndim)
    if a.ndim == 1:
        a, out = _with_axis(a, 0), _with_axis(out, out.ndim - 1)
    a, b = _broadcast(a, out.shape[:-2]), _broadcast(b, out.shape[:-2])
    a, b = (x if _blas_layout(x) else gpu.row_major(x) for x in (a, b))
    layout = _blas_layout(out)
    c = out if layout and not layout[0] else gpu.row_major_output(out)
    # Row-major C = A B is column-major C' = B' A'.
    transposed, leading, batch_strides = zip(*filter(None, map(_blas_layout, (b, a, c))), strict=True)
    sizes = c.shape[-1], c.shape[-2], a.shape[-1]
    gemm = Gemm((b.dtype, a.dtype, c.dtype), *sizes, transposed[:2], leading, math.prod(c.shape[:-2]), batch_strides)
    gpu.invoke(gemm, b, a, c, gpu.empty(np.uint8, _WORKSPACE_BYTES))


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
