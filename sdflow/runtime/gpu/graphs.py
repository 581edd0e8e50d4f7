"""CUDA graphs, built node by node. A stream capture would break another thread's wait for the whole device."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from sdflow.runtime.gpu.bindings import checked, driver
from sdflow.runtime.gpu.commands import Command, Kind

_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # the CU_LAUNCH_PARAM_ constants


def graph_of(commands: Iterable[Command], context: int) -> int:
    """The handle of an executable graph that runs the commands one after another."""
    graph, last = checked(driver.cuGraphCreate(0)), list[Any]()
    try:
        for command in commands:
            last = [_NODES[command.kind]((graph, last, len(last)), command, driver.CUcontext(context))]
        return int(checked(driver.cuGraphInstantiate(graph, 0)))
    finally:
        driver.cuGraphDestroy(graph)


def _launch(place: tuple[Any, ...], command: Command, context: Any) -> Any:
    arguments, size = ctypes.create_string_buffer(command.arguments), ctypes.c_size_t(len(command.arguments))
    extra = (ctypes.c_void_p * 5)(
        _BUFFER_POINTER, ctypes.addressof(arguments), _BUFFER_SIZE, ctypes.addressof(size), _END
    )
    node = driver.CUDA_KERNEL_NODE_PARAMS()
    node.func = driver.CUfunction(command.function)
    node.gridDimX, node.blockDimX, node.sharedMemBytes = command.blocks, command.threads, command.shared_bytes
    node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
    node.extra = ctypes.addressof(extra) if command.arguments else 0
    return checked(driver.cuGraphAddKernelNode(*place, node))


def _copy(place: tuple[Any, ...], command: Command, context: Any) -> Any:
    node = driver.CUDA_MEMCPY3D()
    node.dstDevice, node.srcDevice, node.WidthInBytes = command.words
    node.srcMemoryType = node.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
    node.Height = node.Depth = 1
    return checked(driver.cuGraphAddMemcpyNode(*place, node, context))


def _fill(place: tuple[Any, ...], command: Command, context: Any) -> Any:
    node = driver.CUDA_MEMSET_NODE_PARAMS()
    node.dst, node.width = command.words
    node.elementSize = node.height = 1
    return checked(driver.cuGraphAddMemsetNode(*place, node, context))


_NODES = {Kind.LAUNCH: _launch, Kind.COPY: _copy, Kind.FILL: _fill}
