"""Fourier on the device, through cuFFT."""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
from dataclasses import dataclass, field

import numpy as np

from sdflow.ir.dtypes import DType
from sdflow.ir.library import Fourier
from sdflow.runtime.calling.arrays import DeviceArray, host_view
from sdflow.runtime.cpu import fourier as on_host
from sdflow.runtime.gpu.queue import CallList, VendorCall
from sdflow.runtime.gpu.routines.kernels import THREADS, blocks_for, packed, permuted, round_axis, source, transposed
from sdflow.runtime.gpu.routines.launcher import Launcher
from sdflow.runtime.gpu.routines.vendor import Handle, call_library

_KINDS = {
    "FF": ("C2C", 0x29),
    "fF": ("R2C", 0x2A),
    "Ff": ("C2R", 0x2C),
    "DD": ("Z2Z", 0x69),
    "dD": ("D2Z", 0x6A),
    "Dd": ("Z2D", 0x6C),
}
_MOST_AXES = 3


def transform(node: Fourier, gpu: Launcher, x: DeviceArray, out: DeviceArray) -> None:
    """One plan takes the last axes together, if they are among the node's. Each of the others takes one of its own."""
    axes = set(node.axes)
    if x.dtype != out.dtype:  # cuFFT halves the last axis
        order = [*(axis for axis in range(x.ndim) if axis != node.axes[-1]), node.axes[-1]]
        x, out, axes = permuted(x, order), permuted(out, order), set(map(order.index, axes))
    x, out = _aligned(gpu, packed(gpu, x), is_read=True), _aligned(gpu, gpu.row_major_output(out), is_read=False)
    joint = next(count for count in range(_MOST_AXES + 1) if count == _MOST_AXES or x.ndim - 1 - count not in axes)
    others = sorted(axis for axis in axes if axis < x.ndim - joint)
    if out.dtype.kind == "f":
        work = gpu.empty(x.dtype, *x.shape) if others else x
        for axis in others:
            x = _along(gpu, x, work, axis, node.inverse)
        _along_last(gpu, _hermitian(gpu, x, out.shape[-joint:]), out, joint, node.inverse)
        return
    if joint:
        x = _along_last(gpu, x, out, joint, node.inverse)
    for axis in others:
        x = _along(gpu, x, out, axis, node.inverse)


def _aligned(gpu: Launcher, array: DeviceArray, is_read: bool) -> DeviceArray:
    """cuFFT takes even real numbers in pairs."""
    if array.address % np.result_type(array.dtype, np.complex64).itemsize == 0:
        return array
    copy = gpu.empty(array.dtype, *array.shape)
    if is_read:
        gpu.assign(copy, array)
    else:
        gpu.callback(gpu.assign, array, copy)
    return copy


def _hermitian(gpu: Launcher, x: DeviceArray, lengths: tuple[int, ...]) -> DeviceArray:
    """A copy, which cuFFT overwrites, without the parts that no real signal has. Only NumPy ignores those."""
    copy, extents = gpu.empty(x.dtype, *x.shape), (1,) * (_MOST_AXES - len(lengths)) + lengths
    gpu.launch(source("hermitian.h", T=x.dtype), "hermitian", blocks_for(x.size), THREADS, x, copy, x.size, *extents)
    return copy


def _along_last(gpu: Launcher, x: DeviceArray, out: DeviceArray, count: int, inverse: bool) -> DeviceArray:
    lengths, batch = (out if inverse else x).shape[-count:], math.prod(x.shape[:-count])
    _execute(gpu, _Layout(x.dtype, out.dtype, lengths, batch, is_across=False), x, out, inverse)
    return out


def _along(gpu: Launcher, x: DeviceArray, out: DeviceArray, axis: int, inverse: bool) -> DeviceArray:
    outer, length, inner = (lines := round_axis(x, axis)).shape
    if outer == 1:
        _execute(gpu, _Layout(x.dtype, out.dtype, (length,), inner, is_across=True), x, out, inverse)
    else:
        rows = transposed(gpu, lines)
        transposed(gpu, _along_last(gpu, rows, rows, 1, inverse), out)
    return out


@dataclass(frozen=True)
class _Layout:
    """The members of the batch lie end to end, or else `is_across`: side by side, as the columns of a matrix."""

    source: DType
    target: DType
    lengths: tuple[int, ...]
    batch: int
    is_across: bool


class _Plan:
    """It has no workspace of its own, so all streams can share it. The emulator's has no handle."""

    def __init__(self, context: int, layout: _Layout) -> None:
        self.workspace_bytes = 0
        if not context:
            return
        call_library("cuFFT", "cufftCreate", ctypes.byref(value := ctypes.c_int()))
        self.handle = Handle("cuFFT", "cufft", value.value)
        weakref.finalize(self.handle, call_library, "cuFFT", "cufftDestroy", value.value).atexit = False
        self.handle.call("SetAutoAllocation", 0)
        lengths, size = np.array(layout.lengths, np.int64).tobytes(), ctypes.c_size_t()
        side = (lengths, layout.batch, 1) if layout.is_across else (0, 1, 0)
        kind = _KINDS[layout.source.char + layout.target.char][1]
        self.handle.call(
            "MakePlanMany64", len(layout.lengths), lengths, *side, *side, kind, layout.batch, ctypes.byref(size)
        )
        self.workspace_bytes = size.value


_plan = functools.lru_cache(maxsize=64)(_Plan)


def _execute(gpu: Launcher, layout: _Layout, x: DeviceArray, out: DeviceArray, inverse: bool) -> None:
    plan = _plan(gpu.queue.context, layout)
    gpu.invoke(_Execution(layout, inverse, plan), x, out, gpu.empty(np.uint8, plan.workspace_bytes))


@dataclass(frozen=True)
class _Execution(VendorCall):
    layout: _Layout
    inverse: bool
    plan: _Plan = field(compare=False)

    def __str__(self) -> str:
        return f"cuFFT {self.layout.batch} of {' x '.join(map(str, self.layout.lengths))}"

    def enqueue(self, context: int, stream: CallList, *addresses: int) -> None:
        (x, out, workspace), layout = addresses, self.layout
        direction = [1 if self.inverse else -1] if layout.source == layout.target else []
        with self.plan.handle.on(stream) as call:
            call("SetWorkArea", workspace)
            call(f"Exec{_KINDS[layout.source.char + layout.target.char][0]}", x, out, *direction)

    def emulate(self, *addresses: int) -> None:
        layout, arrays = self.layout, []
        for address, dtype in zip(addresses, (layout.source, layout.target), strict=False):
            *most, last = layout.lengths
            is_half = dtype.kind == "c" and layout.source != layout.target
            shape = (layout.batch, *most, last // 2 + 1 if is_half else last)
            flat = host_view(address, dtype, [math.prod(shape)], [dtype.itemsize])
            arrays.append(flat.reshape(shape, order="F" if layout.is_across else "C"))
        on_host.run(Fourier(tuple(range(1, len(shape))), self.inverse), *arrays)
