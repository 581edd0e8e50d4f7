"""Running a library node's routine on a queue, and what the routine has to work with."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, cast

import numpy as np

from sdflow.codegen.abi import External, Kernel
from sdflow.ir import LibraryNode
from sdflow.ir.dtypes import INT64
from sdflow.runtime.calling.arrays import Array, DeviceArray, is_row_major
from sdflow.runtime.cpu.routines import run_on_host
from sdflow.runtime.gpu.commands import Pointer
from sdflow.runtime.gpu.queue import Code, Launch, Queue, VendorCall
from sdflow.runtime.gpu.transfers import assign, device_empty, download, row_major


def run_on_device(queue: Queue, external: External, operands: Sequence[Array], fault: int) -> None:
    """`fault` is the address of the call's `sdflow_fault` on the device."""
    node = external.node
    if node.run_on_gpu is None or not any(isinstance(operand, DeviceArray) for operand in operands):
        _through_host(queue, node, operands)
    elif node.HAS_EFFECTS or any(array.size for _, array in _outputs(node, operands)):
        with Launcher(queue, fault, external.failure) as gpu:
            node.run_on_gpu(gpu, *operands)


def _outputs(node: LibraryNode, operands: Sequence[Array]) -> list[tuple[int, Array]]:
    return [(at, operands[at]) for at, port in enumerate(node.data_ports) if port in node.OUTPUTS]


def _through_host(queue: Queue, node: LibraryNode, operands: Sequence[Array]) -> None:
    copies = [download(queue, x) if isinstance(x, DeviceArray) else x for x in operands]
    run_on_host(node, copies)
    for at, array in _outputs(node, operands):
        if array is not copies[at]:
            assign(queue, array, copies[at])


def copy(node: LibraryNode, gpu: Launcher, x: Array, out: Array) -> None:
    gpu.assign(out, x)


class Launcher(ExitStack):
    """Queues a routine's work. The memory that it hands out lasts until the routine returns.

    That work is written down once for each layout of the operands, with `Pointer`s for their addresses. So a routine
    without effects does nothing but call these methods.
    """

    def __init__(self, queue: Queue, fault: int, failure: int) -> None:
        super().__init__()
        self.queue, self._fault, self._failure = queue, fault, failure

    def empty(self, dtype: Any, *shape: int) -> DeviceArray:
        return self.enter_context(device_empty(self.queue, np.dtype(dtype), shape))

    def zeros(self, dtype: Any, *shape: int) -> DeviceArray:
        array = self.empty(dtype, *shape)
        self.queue.fill(array.address, array.size * array.dtype.itemsize)
        return array

    def row_major(self, array: DeviceArray) -> DeviceArray:
        """The array itself if it is row-major, and else a copy that is."""
        return self.enter_context(row_major(self.queue, array))

    def row_major_output(self, array: DeviceArray) -> DeviceArray:
        """The array itself if it is row-major, and else one that is, and that is copied to it at the end."""
        if is_row_major(array):
            return array
        packed = self.empty(array.dtype, *array.shape)
        self.callback(self.assign, array, packed)
        return packed

    def assign(self, to: Array, source: Array) -> None:
        assign(self.queue, to, source)

    def size_of(self, operand: DeviceArray) -> int:
        """For a kernel's argument: an operand's size at each call, even if the node `ROUNDS_SIZES`."""
        address: object = operand.address
        return cast(int, Pointer(-address.region)) if isinstance(address, Pointer) else operand.size

    def failure(self) -> tuple[DeviceArray, int]:
        """The arguments of `sd::fail` with which a kernel raises the node's `FAILURE`."""
        return DeviceArray.row_major(self._fault, INT64, (3,)), self._failure

    def launch(
        self, source: str, name: str, blocks: int, threads: int, *arguments: DeviceArray | float, shared_bytes: int = 0
    ) -> None:
        """Runs an `extern "C"` kernel of CUDA source, whose parameters are pointers, `int64_t` and `double`."""
        words = [argument.address if isinstance(argument, DeviceArray) else argument for argument in arguments]
        self.queue.launch(Launch(_code(source, name, threads), 0, blocks, shared_bytes), *words)

    def invoke(self, call: VendorCall, *arrays: DeviceArray) -> None:
        self.queue.invoke(call, *(array.address for array in arrays))


@functools.cache
def _code(source: str, name: str, threads: int) -> Code:
    return Code(source, [Kernel(name, threads)])
