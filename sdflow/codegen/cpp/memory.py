"""The variables, arrays and buffers of host code."""

from __future__ import annotations

from dataclasses import replace

from sdflow.codegen.cpp.cursor import HostCursor
from sdflow.codegen.cpp.vector_printing import VectorPrinter, vector_type
from sdflow.codegen.spelling import ctype
from sdflow.ir import (
    Allocate,
    Map,
    Nest,
    Storage,
    Swap,
    Tensor,
)
from sdflow.lowering.cpu.memory import Allocation, ReusedBuffer
from sdflow.lowering.tensors import span, swapped
from sdflow.symbolic import maximum


def buffer_name(at: HostCursor, tensor: str) -> str:
    return at.context.names[f"{tensor} memory"]


def _declare_buffer(at: HostCursor, tensor: Tensor, name: str) -> None:
    kind = "DeviceBuffer" if tensor.storage == Storage.GPU_GLOBAL else "Buffer"
    at.out.line(f"sdflow::{kind}<{ctype(tensor.dtype)}> {name}(rt);")


def declare_reused_buffers(at: HostCursor, map_: Map) -> HostCursor:
    buffers = dict(at.buffers)
    for each in map_.decided(ReusedBuffer):
        buffers[each.owner, each.tensor.name] = at.context.names.fresh(f"{each.tensor.name} memory")
        _declare_buffer(at, each.tensor, buffers[each.owner, each.tensor.name])
    return replace(at, buffers=buffers)


def declare(at: HostCursor, scope: Nest, allocation: Allocation) -> None:
    printer, tensor = at.printer, allocation.tensor
    name = at.context.names[tensor.name]
    if allocation.is_borrowed:
        at.out.line(f"{ctype(tensor.dtype)}* {name};")
    elif allocation.in_buffer:
        _take_buffer(at, scope, tensor)
    elif isinstance(printer, VectorPrinter):
        at.out.line(f"{vector_type(tensor.dtype, printer.lanes)} {name}{f'[{tensor.size}]' if tensor.shape else '{}'};")
    elif at.context.is_variable(tensor):
        at.out.line(f"{ctype(tensor.dtype)} {name}{{}};")
    else:
        at.out.line(f"alignas(64) {ctype(tensor.dtype)} {name}[{maximum(span(tensor), 1)}];")


def _take_buffer(at: HostCursor, scope: Nest, tensor: Tensor) -> None:
    reused = at.buffers.get((scope, tensor.name))
    buffer = reused or buffer_name(at, tensor.name)
    if not reused:
        _declare_buffer(at, tensor, buffer)
    if not tensor.resizable:
        allocation = f"{buffer}.allocate({at.printer.index(span(tensor))})"
        at.attempt(f"{buffer}.data ? SDFLOW_OK : {allocation}" if reused else allocation)
    fixed = not tensor.resizable and tensor.name not in swapped(at.context.graph)
    at.out.line(f"{ctype(tensor.dtype)}*{' __restrict' * fixed} {at.context.names[tensor.name]} = {buffer}.data;")


def release(at: HostCursor, allocation: Allocation) -> None:
    at.out.line(f"{buffer_name(at, allocation.tensor.name)}.release();")


def allocate(at: HostCursor, block: Allocate) -> None:
    """The new shape may be given in terms of the old one, so it is evaluated first."""
    tensor, buffer = block.tensor(block.name), buffer_name(at, block.name)
    extents = [at.printer.index(maximum(extent, 0)) for extent in block.shape]
    copies = [at.context.names.fresh(f"new {size}") for size in tensor.shape]
    with at.out.block():
        for copy, extent in zip(copies, extents, strict=True):
            at.out.line(f"const int64_t {copy} = {extent};")
        for size, copy in zip(tensor.shape, copies, strict=True):
            at.out.line(f"{at.printer.index(size)} = {copy};")
        at.attempt(f"{buffer}.allocate({at.printer.index(span(tensor))})")
        at.out.line(f"{at.context.names[tensor.name]} = {buffer}.data;")


def swap(at: HostCursor, block: Swap) -> None:
    first, second, names = block.tensor(block.first), block.tensor(block.second), at.context.names
    at.out.line(f"sd::swap({names[first.name]}, {names[second.name]});")
    if not at.context.is_variable(first) and {first.name, second.name}.isdisjoint(at.context.graph.arguments):
        at.out.line(f"{buffer_name(at, first.name)}.swap({buffer_name(at, second.name)});")
    for one, other in zip(first.shape, second.shape, strict=True) if first.resizable else ():
        at.out.line(f"sd::swap({at.printer.index(one)}, {at.printer.index(other)});")
