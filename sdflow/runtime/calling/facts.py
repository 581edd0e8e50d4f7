"""Checking what a graph assumes of the contents of its index tensors."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from sdflow.ir import Tensor
from sdflow.runtime.calling.arrays import Array, DeviceArray, HostArray
from sdflow.runtime.calling.signature import ArgumentError
from sdflow.runtime.gpu.queue import Queue
from sdflow.runtime.gpu.transfers import download, launch_each, row_major, sign_bit


def has_facts(tensor: Tensor) -> bool:
    return tensor.facts.within is not None or tensor.facts.sorted


def check_facts(tensor: Tensor, array: Array, symbols: Mapping[str, int], queue: Queue | None) -> None:
    if not has_facts(tensor) or array.size == 0:
        return
    allowed = tensor.facts.within.evaluate(symbols) if tensor.facts.within else None
    if isinstance(array, DeviceArray):
        assert queue is not None
        if _holds_on_device(queue, array, allowed, tensor.facts.sorted):
            return
        array = download(queue, array)
    if allowed is not None and (stray := _stray(array, allowed)) is not None:
        raise IndexError(f"{tensor.name} holds the index {stray}, which is not in {allowed}.")
    if tensor.facts.sorted and array.ndim and (array[..., 1:] < array[..., :-1]).any():
        raise ArgumentError(f"{tensor.name} is not sorted, as the graph assumes.", remedy="Sort it first.")


def _stray(array: HostArray, allowed: range) -> int | None:
    suspects = (array.min(), array.max()) if abs(allowed.step) == 1 else np.unique(array)
    return next((int(value) for value in suspects if int(value) not in allowed), None)


def _holds_on_device(queue: Queue, array: DeviceArray, allowed: range | None, is_sorted: bool) -> bool:
    """False also where the kernel cannot tell."""
    sign, size = sign_bit(array.dtype), array.dtype.itemsize
    low, high = 0, 256**size - 1
    if allowed is not None:
        low, high = max(low, allowed.start + sign), min(high, allowed.stop - 1 + sign)
    if low > high or (allowed is not None and allowed.step != 1):
        return False
    length = array.shape[-1] if is_sorted and array.ndim else 0
    broken = queue.zeroed(8)
    try:
        with row_major(queue, array) as x:
            launch_each(queue, "check_indices", x.size, length, size, sign, low, high, x.address, broken)
        return not any(queue.download(broken, 8))
    finally:
        queue.release(broken)
