"""Arrays as the runtime sees them: NumPy's on the host, and a plain description of those on a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_OVERLAP_EFFORT = 100_000


@dataclass(frozen=True)
class DeviceArray:
    """Memory on a GPU, which `owner` keeps alive. Strides count bytes, as NumPy's do."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: int = 0
    writable: bool = True
    owner: object = None

    @classmethod
    def row_major(cls, address: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> DeviceArray:
        return cls(address, dtype, shape, row_major_strides(shape, dtype.itemsize))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Array: TypeAlias = HostArray | DeviceArray


def address_of(array: Array) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data


def is_writable(array: Array) -> bool:
    return array.writable if isinstance(array, DeviceArray) else array.flags.writeable


def row_major_strides(shape: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_row_major(array: Array) -> bool:
    return has_strides(array, row_major_strides(array.shape, array.dtype.itemsize))


def has_strides(array: Array, strides: Sequence[int]) -> bool:
    """Whether `strides` lead to the same elements as the array's own. Axes of extent 1 do not count."""
    pairs = zip(array.shape, array.strides, strides, strict=True)
    return array.size == 0 or all(extent == 1 or own == other for extent, own, other in pairs)


def is_dense(array: Array) -> bool:
    """Whether each byte between the array's ends belongs to just one element."""
    low, high = span_of(array)
    return high - low == array.size * array.dtype.itemsize and not overlaps_itself(array)


def is_regular(array: Array) -> bool:
    """Whether generated code can read the array in place: whole-element strides, aligned, in this machine's order."""
    dtype = array.dtype
    whole = all(
        extent <= 1 or stride % dtype.itemsize == 0 for extent, stride in zip(array.shape, array.strides, strict=True)
    )
    return dtype.isnative and whole and address_of(array) % dtype.alignment == 0


def span(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """The bytes that an array reaches, as offsets from its first element: the lowest, and one past the highest."""
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize


def span_of(array: Array) -> tuple[int, int]:
    return span(array.shape, array.strides, array.dtype.itemsize)


def host_view(
    address: int,
    dtype: np.dtype[Any],
    shape: Sequence[int],
    strides: Sequence[int],
    owner: object = None,
    writable: bool = True,
) -> HostArray:
    """A NumPy array over memory that `owner` keeps alive."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (address, not writable),
        "typestr": f"|V{dtype.itemsize}",
        "shape": tuple(shape),
        "strides": tuple(strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def host_empty(dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int], alignment: int = 1) -> HostArray:
    """An uninitialised array with the given strides, whose first element lies at a multiple of `alignment`."""
    if tuple(strides) == row_major_strides(shape, dtype.itemsize) or 0 in shape:
        array: HostArray = np.empty(shape, dtype)
        if array.ctypes.data % alignment == 0:
            return array
    low, high = span(shape, strides, dtype.itemsize)
    alignment = max(alignment, 16)
    memory = np.empty(high - low + alignment, np.uint8)
    return np.ndarray(shape, dtype, memory, -low + -(memory.ctypes.data - low) % alignment, strides)


def overlap(first: Array, second: Array) -> bool:
    """Whether two arrays share a byte. A case too hard to decide counts as sharing."""
    if isinstance(first, DeviceArray) != isinstance(second, DeviceArray):
        return False
    try:
        return bool(np.shares_memory(stand_in(first), stand_in(second), max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: Array) -> bool:
    """Whether two indices may lead to one element, as in a broadcast or a sliding window."""
    if array.size == 0:
        return False
    reach = array.dtype.itemsize
    for stride, extent in sorted(
        (abs(stride), extent) for stride, extent in zip(array.strides, array.shape, strict=True)
    ):
        if extent > 1 and stride < reach:
            return True
        reach += stride * (extent - 1)
    return False


def stand_in(array: Array) -> HostArray:
    """A NumPy array with the same address and layout, for arithmetic on those. It is not to be read."""
    if isinstance(array, DeviceArray):
        return host_view(array.address, array.dtype, array.shape, array.strides, array.owner, array.writable)
    return array
