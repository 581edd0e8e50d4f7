"""Where the tensors of host code live: in variables, on the stack, or in buffers that last no longer than needed."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass

from sdflow.analysis import schedule_of
from sdflow.ir import Graph, Map, Nest, Schedule, Storage, Tensor, declared_names, uses_of
from sdflow.lowering.tensors import is_variable, own_tensors, span, swapped

# Threads have small stacks, and a long program has many tensors outside its maps.
_STACK_BYTES_IN_MAP, _STACK_BYTES = 32 << 10, 1 << 10


@dataclass(frozen=True)
class Allocation:
    """The memory of a scope's tensor: a variable or the stack, unless it is `in_buffer`.

    A buffer is taken before the statement at position `first`, and released after that at `last`. None stands for the
    scope's start or end.
    """

    tensor: Tensor
    in_buffer: bool = False
    first: int | None = None
    last: int | None = None

    def __str__(self) -> str:
        if not self.in_buffer:
            return f"{self.tensor.name} is on the stack" if self.tensor.shape else ""
        start = "the start" if self.first is None else f"statement {self.first + 1}"
        end = "the end" if self.last is None else f"statement {self.last + 1}"
        return f"{self.tensor.name} is in a buffer from {start} to {end}"


@dataclass(frozen=True)
class ReusedBuffer:
    """The iterations of a map use one buffer in turn for a tensor of the inner scope `owner`."""

    owner: Nest
    tensor: Tensor

    def __str__(self) -> str:
        return f"one buffer for {self.tensor.name} serves all iterations"


def needs_buffer(scope: Nest, tensor: Tensor, graph: Graph) -> bool:
    if is_variable(tensor, graph):
        return False
    if tensor.storage == Storage.GPU_GLOBAL or tensor.resizable or tensor.name in swapped(graph):
        return True
    size, room = span(tensor).constant, _STACK_BYTES_IN_MAP if isinstance(scope, Map) else _STACK_BYTES
    return size is None or size * tensor.dtype.itemsize > room


def allocations(scope: Nest, graph: Graph, reused: Container[ReusedBuffer]) -> Iterator[Allocation]:
    statements = scope.body.statements() if scope.body.structured else ()
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    for position, statement in enumerate(statements):
        for name in uses_of(statement).tensors:
            first.setdefault(name, position)
            last[name] = position
    for tensor in own_tensors(scope):
        name = tensor.name
        if not needs_buffer(scope, tensor, graph):
            yield from [Allocation(tensor)] * (name in scope.body.uses.tensors)
        elif tensor.resizable or name in swapped(graph) or not statements:
            yield Allocation(tensor, in_buffer=True)
        elif name in first:
            ends_early = last[name] < len(statements) - 1 and ReusedBuffer(scope, tensor) not in reused
            yield Allocation(tensor, True, first[name], last[name] if ends_early else None)


def reused_buffers(map_: Map, graph: Graph, *, in_threads: bool) -> Iterator[ReusedBuffer]:
    """The buffers in a map whose sizes stay the same. Threads that start inside it need their own."""
    changing, pending = declared_names(map_), [map_]
    while pending:
        scope = pending.pop()
        pending += [inner for inner in scope.inner_maps() if in_threads or schedule_of(inner) != Schedule.CPU_THREAD]
        for tensor in scope.tensors.values() if not schedule_of(scope).on_gpu else ():
            if needs_buffer(scope, tensor, graph) and not tensor.symbols & changing:
                yield ReusedBuffer(scope, tensor)
