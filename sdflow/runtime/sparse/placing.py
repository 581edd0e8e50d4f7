"""Moving a sparse tensor's arrays between NumPy and the library and device that they belong to."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import numpy as np

from sdflow.runtime.calling.arrays import (
    Array,
    DeviceArray,
    HostArray,
    address_of,
    has_strides,
    host_empty,
    host_view,
    row_major_strides,
)
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.libraries import NUMPY, library_of_array
from sdflow.runtime.gpu.transfers import assign, download


def on_host(value: Any) -> HostArray:
    """A view where the array is on the host already."""
    caller = Caller()
    array = caller.view(value)
    if not isinstance(array, DeviceArray):
        return np.asarray(array)
    ordering = caller.ordering()
    with ordering.context():
        return download(ordering.stream, array)


def placed_like(example: Any, array: HostArray) -> Any:
    """The array in the example's library and on its device."""
    caller = Caller()
    caller.view(example)
    if caller.library is NUMPY:
        return array
    ordering = caller.ordering() if caller.on_device else None
    stream, strides = ordering.stream if ordering else None, row_major_strides(array.shape, array.itemsize)
    with ordering.context() if ordering else contextlib.nullcontext():
        home = caller.empty(array.dtype, array.shape, strides, stream)
        view = library_of_array(home).view(home)
        if stream:
            assign(stream, view, array)
        else:
            host_view(address_of(view), view.dtype, view.shape, view.strides)[...] = array
    return home


def laid_out(caller: Caller, array: Array, order: tuple[int, ...]) -> Array:
    """An array that `caller` has viewed, or else a copy of it, without gaps and with its axes in this order."""
    steps = row_major_strides([array.shape[axis] for axis in order], array.dtype.itemsize)
    strides = tuple(steps[order.index(axis)] for axis in range(array.ndim))
    if has_strides(array, strides):
        return array
    if not isinstance(array, DeviceArray):
        copy = host_empty(array.dtype, array.shape, strides)
        copy[...] = array
        return copy
    ordering = caller.ordering()
    with ordering.context():
        home = caller.empty(array.dtype, (array.size,), (array.dtype.itemsize,), ordering.stream)
        moved = dataclasses.replace(array, address=address_of(caller.view(home)), strides=strides, owner=home)
        assign(ordering.stream, moved, array)
    return moved
