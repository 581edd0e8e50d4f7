"""Where the tensors of host code live: in variables, on the stack, or in buffers that last no longer than needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sdflow.analysis import schedule_of
from sdflow.codegen.cpp.cursor import HostCursor
from sdflow.codegen.cpp.vector_printing import VectorPrinter, vector_type
from sdflow.codegen.spelling import ctype
from sdflow.ir import (
    Allocate,
    Graph,
    Map,
    Nest,
    Schedule,
    Statement,
    Storage,
    Swap,
    Tensor,
    cached_on_contents,
    uses_of,
)
from sdflow.ir.names import declared_names
from sdflow.symbolic import Expr, maximum, product, total

# Threads have small stacks, and a long program has many tensors outside its maps.
_STACK_BYTES_IN_MAP, _STACK_BYTES = 32 << 10, 1 << 10


@cached_on_contents
def swapped(graph: Graph) -> frozenset[str]:
    return frozenset(name for swap in graph.all(Swap) for name in (swap.first, swap.second))


def span(tensor: Tensor) -> Expr:
    """How many elements of memory a tensor takes."""
    if tensor.strides is None:
        return product(tensor.shape)
    return total((maximum(n, 1) - 1) * stride for n, stride in zip(tensor.shape, tensor.strides, strict=True)) + 1


def own_tensors(scope: Nest) -> list[Tensor]:
    """Those whose memory the caller does not provide. A result that is swapped is copied out at the end."""
    if not isinstance(scope, Graph):
        return list(scope.tensors.values())
    provided = scope.interface - swapped(scope) | set(scope.arguments)
    return [tensor for tensor in scope.tensors.values() if tensor.resizable or tensor.name not in provided]


def needs_buffer(at: HostCursor, scope: Nest, tensor: Tensor) -> bool:
    if at.context.is_variable(tensor):
        return False
    if tensor.storage == Storage.GPU_GLOBAL or tensor.resizable or tensor.name in swapped(at.context.graph):
        return True
    size = span(tensor).constant
    return size is None or size * tensor.dtype.itemsize > (
        _STACK_BYTES_IN_MAP if isinstance(scope, Map) else _STACK_BYTES
    )


def buffer_name(at: HostCursor, tensor: str) -> str:
    return at.context.names[f"{tensor} memory"]


def _declare_buffer(at: HostCursor, tensor: Tensor, name: str) -> None:
    kind = "DeviceBuffer" if tensor.storage == Storage.GPU_GLOBAL else "Buffer"
    at.out.line(f"sdflow::{kind}<{ctype(tensor.dtype)}> {name}(rt);")


def with_shared_buffers(at: HostCursor, map_: Map) -> HostCursor:
    """Declare, before a map's loop, the buffers that all its iterations can use in turn."""
    buffers, changing, pending = dict(at.buffers), declared_names(map_), [map_]
    while pending:
        scope = pending.pop()
        pending += [inner for inner in scope.inner_maps() if at.escape or schedule_of(inner) != Schedule.CPU_THREAD]
        for tensor in scope.tensors.values():
            if (
                (scope, tensor.name) not in buffers
                and needs_buffer(at, scope, tensor)
                and not tensor.symbols & changing
            ):
                buffers[scope, tensor.name] = at.context.names.fresh(f"{tensor.name} memory")
                _declare_buffer(at, tensor, buffers[scope, tensor.name])
    return replace(at, buffers=buffers)


class Lifetimes:
    """Declares the tensors of a scope. A buffer is held from the first statement that uses it to the last."""

    def __init__(self, at: HostCursor, scope: Nest, statements: Sequence[Statement]) -> None:
        self.at, self.scope = at, scope
        self.starting: dict[int, list[Tensor]] = {}
        self.ending: dict[int, list[Tensor]] = {}
        first: dict[str, int] = {}
        last: dict[str, int] = {}
        for position, statement in enumerate(statements):
            for name in uses_of(statement).tensors:
                first.setdefault(name, position)
                last[name] = position
        for tensor in own_tensors(scope):
            if not needs_buffer(at, scope, tensor):
                self._declare_in_place(tensor)
            elif tensor.resizable or tensor.name in swapped(at.context.graph) or not statements:
                self._allocate(tensor)
            elif tensor.name in first:
                self.starting.setdefault(first[tensor.name], []).append(tensor)
                if last[tensor.name] < len(statements) - 1 and (scope, tensor.name) not in at.buffers:
                    self.ending.setdefault(last[tensor.name], []).append(tensor)

    def before(self, position: int) -> None:
        for tensor in self.starting.get(position, ()):
            self._allocate(tensor)

    def after(self, position: int) -> None:
        for tensor in self.ending.get(position, ()):
            self.at.out.line(f"{buffer_name(self.at, tensor.name)}.release();")

    def _declare_in_place(self, tensor: Tensor) -> None:
        printer, name = self.at.printer, self.at.context.names[tensor.name]
        if isinstance(printer, VectorPrinter) and tensor.shape:
            declaration = f"{vector_type(tensor.dtype, printer.lanes)} {name}[{tensor.size}];"
        elif not self.at.context.is_variable(tensor):
            declaration = f"alignas(64) {ctype(tensor.dtype)} {name}[{maximum(span(tensor), 1)}];"
        elif isinstance(printer, VectorPrinter):
            declaration = f"{vector_type(tensor.dtype, printer.lanes)} {name}{{}};"
        else:
            declaration = f"{ctype(tensor.dtype)} {name}{{}};"
        self.at.out.define(name, declaration)

    def _allocate(self, tensor: Tensor) -> None:
        at, shared = self.at, self.at.buffers.get((self.scope, tensor.name))
        buffer = shared or buffer_name(at, tensor.name)
        if not shared:
            _declare_buffer(at, tensor, buffer)
        if not tensor.resizable:
            allocation = f"{buffer}.allocate({at.printer.index(span(tensor))})"
            at.attempt(f"{buffer}.data ? SDFLOW_OK : {allocation}" if shared else allocation)
        fixed = not tensor.resizable and tensor.name not in swapped(at.context.graph)
        at.out.line(f"{ctype(tensor.dtype)}*{' __restrict' * fixed} {at.context.names[tensor.name]} = {buffer}.data;")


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
