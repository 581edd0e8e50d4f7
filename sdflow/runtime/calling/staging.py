"""Stand-ins for arrays that are not where, or not laid out as, the code needs them."""

from __future__ import annotations

from contextlib import ExitStack

from sdflow.ir.dtypes import DType
from sdflow.runtime.calling.arrays import Array, DeviceArray, address_of, host_empty
from sdflow.runtime.gpu.commands import DEVICE_ALIGNMENT
from sdflow.runtime.gpu.queue import Queue
from sdflow.runtime.gpu.transfers import assign, copy_span, device_empty


class Staging:
    """The temporary arrays of one call, which last as long as `stack`. `queue` is None if no device is involved."""

    def __init__(self, queue: Queue | None, stack: ExitStack) -> None:
        self._queue, self.stack = queue, stack
        self._copies_out: list[tuple[Array, Array]] = []
        self.is_used = False

    @property
    def queue(self) -> Queue:
        assert self._queue is not None
        return self._queue

    def argument(self, array: Array, on_device: bool, written: bool, alignment: int = 1) -> Array:
        """The array, or a copy with the same strides that is on the right side and aligned."""
        is_aligned = address_of(array) % alignment == 0
        if isinstance(array, DeviceArray) == on_device and is_aligned:
            return array
        copy = self.empty(
            array.dtype, array.shape, array.strides, on_device, like=address_of(array) if is_aligned else 0
        )
        if on_device or isinstance(array, DeviceArray):
            copy_span(self.queue, copy, array)
        else:
            self.assign(copy, array)
        if written:
            self._copies_out.append((array, copy))
        return copy

    def result(self, home: Array, strides: tuple[int, ...], on_device: bool) -> Array:
        """A new array that `finish` copies to `home`."""
        temporary = self.empty(home.dtype, home.shape, strides, on_device)
        self._copies_out.append((home, temporary))
        return temporary

    def assign(self, to: Array, source: Array) -> None:
        self.is_used = True
        if isinstance(to, DeviceArray) or isinstance(source, DeviceArray):
            assign(self.queue, to, source)
        else:
            to[...] = source

    def finish(self) -> None:
        for home, copy in self._copies_out:
            self.assign(home, copy)

    def empty(
        self, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], on_device: bool, like: int = 0
    ) -> Array:
        self.is_used = True
        if on_device:
            return self.stack.enter_context(device_empty(self.queue, dtype, shape, strides, like))
        return host_empty(dtype, shape, strides, DEVICE_ALIGNMENT)
