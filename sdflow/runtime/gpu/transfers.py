"""Moving arrays of any layout to, from and within device memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from sdflow.codegen.abi import Kernel
from sdflow.errors import Unsupported
from sdflow.ir.dtypes import DType, kind_of
from sdflow.runtime.calling.arrays import (
    Array,
    DeviceArray,
    HostArray,
    address_of,
    has_strides,
    host_empty,
    is_dense,
    is_row_major,
    row_major_strides,
    span,
    span_of,
)
from sdflow.runtime.gpu.commands import DEVICE_ALIGNMENT
from sdflow.runtime.gpu.queue import Code, Direction, Launch, Queue

_THREADS, _MOST_BLOCKS, _MOST_AXES = 256, 1 << 16, 32
_NAMES = ("copy_strided", "check_indices")
ROUTINES = Code('#include "routines.h"\n', [Kernel(name, _THREADS) for name in _NAMES])


def launch_each(queue: Queue, name: str, count: int, *words: int) -> None:
    """Runs a kernel of `routines.h` over `count` elements. All their parameters are 64-bit words."""
    blocks = min(-(-count // _THREADS), _MOST_BLOCKS)
    queue.launch(Launch(ROUTINES, _NAMES.index(name), blocks, 0), blocks, count, *words)


def sign_bit(dtype: DType) -> int:
    """Flipping it turns the order of a signed type into that of an unsigned one."""
    return 0 if kind_of(dtype) in "bu" else 1 << (8 * dtype.itemsize - 1)


@contextlib.contextmanager
def device_empty(
    queue: Queue, dtype: DType, shape: Sequence[int], strides: Sequence[int] | None = None, like: int = 0
) -> Iterator[DeviceArray]:
    """A temporary array that is aligned just as the address `like` is."""
    strides = row_major_strides(shape, dtype.itemsize) if strides is None else strides
    low, high = span(shape, strides, dtype.itemsize)
    first = -low + (like + low) % DEVICE_ALIGNMENT
    with queue.temporary(first + high) as memory:
        yield DeviceArray(memory + first, dtype, tuple(shape), tuple(strides))


@contextlib.contextmanager
def row_major(queue: Queue, array: DeviceArray) -> Iterator[DeviceArray]:
    """The array itself if it is row-major, and else a copy that is."""
    if is_row_major(array):
        yield array
        return
    with device_empty(queue, array.dtype, array.shape) as packed:
        assign(queue, packed, array)
        yield packed


def download(queue: Queue, array: DeviceArray, alignment: int = 1) -> HostArray:
    """A host array with the same strides and contents."""
    copy = host_empty(array.dtype, array.shape, array.strides, alignment)
    copy_span(queue, copy, array)
    return copy


def assign(queue: Queue, to: Array, source: Array) -> None:
    """`to[...] = source`, for arrays of one shape and dtype that do not overlap. Gaps in `to` are left alone."""
    if to.size == 0:
        return
    if not isinstance(to, DeviceArray) and not isinstance(source, DeviceArray):
        to[...] = source
    elif has_strides(source, to.strides) and is_dense(to):
        copy_span(queue, to, source)
    elif not isinstance(to, DeviceArray):
        assert isinstance(source, DeviceArray)
        with row_major(queue, source) as packed:
            to[...] = download(queue, packed)
    elif isinstance(source, DeviceArray):
        _copy_strided(queue, to, source)
    else:
        with device_empty(queue, to.dtype, to.shape) as packed:
            copy_span(queue, packed, source.copy(order="C"))
            assign(queue, to, packed)


def copy_span(queue: Queue, to: Array, source: Array) -> None:
    """Copies all the bytes between the ends of arrays of one layout, of which at least one is on the device."""
    low, high = span_of(source)
    if not isinstance(to, DeviceArray):
        direction = Direction.TO_HOST
    else:
        direction = Direction.ON_DEVICE if isinstance(source, DeviceArray) else Direction.TO_DEVICE
    if high > low:
        queue.copy(address_of(to) + low, address_of(source) + low, high - low, direction)


def _copy_strided(queue: Queue, to: DeviceArray, source: DeviceArray) -> None:
    unit = math.gcd(8, to.dtype.itemsize, to.address % 8, source.address % 8, *to.strides, *source.strides)
    axes = [(to.dtype.itemsize // unit, unit, unit), *zip(to.shape, to.strides, source.strides, strict=True)]
    axes = sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: abs(axis[1]))
    if len(axes) > _MOST_AXES:
        raise Unsupported(f"A strided copy on the device has more than {_MOST_AXES} axes.", remedy="Merge some.")
    padded = axes + [(0, 0, 0)] * (_MOST_AXES - len(axes))
    layouts = [axis[field] for field in range(3) for axis in padded]
    count = to.size * to.dtype.itemsize // unit
    launch_each(queue, "copy_strided", count, unit, to.address, source.address, len(axes), *layouts)
