"""Where the tensors of host code live: in variables, on the stack, or in buffers that last no longer than needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from sdflow.analysis import schedule_of
from sdflow.ir import Aligned, Call, Graph, Map, Nest, Schedule, Statement, Storage, Tensor, declared_names, uses_of
from sdflow.ir.library import Pick
from sdflow.lowering.tensors import is_variable, own_tensors, span, swapped

# Threads have small stacks, and a long program has many tensors outside its maps.
_STACK_BYTES_IN_MAP, _STACK_BYTES = 32 << 10, 1 << 10
_WIDEST_LOAD_BYTES = 16


@dataclass(frozen=True)
class Allocation:
    """The memory of a scope's tensor: a variable or the stack, unless it is `in_buffer`.

    A buffer is taken before the statement at position `first`, and released after that at `last`. None stands for the
    scope's start or end. One that `is_borrowed` is only the address of an array that a `Pick` chooses.
    """

    tensor: Tensor
    in_buffer: bool = False
    first: int | None = None
    last: int | None = None
    is_borrowed: bool = False

    def __str__(self) -> str:
        if self.is_borrowed:
            return f"{self.tensor.name} points to the array that is picked"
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
    borrowed = _borrowed(scope, statements, graph)
    for tensor in own_tensors(scope):
        name = tensor.name
        if name in borrowed:
            yield Allocation(tensor, is_borrowed=True)
        elif not needs_buffer(scope, tensor, graph):
            yield from [Allocation(tensor)] * (name in scope.body.uses.tensors)
        elif tensor.resizable or name in swapped(graph) or not statements:
            yield Allocation(tensor, in_buffer=True)
        elif name in first:
            ends_early = last[name] < len(statements) - 1 and ReusedBuffer(scope, tensor) not in reused
            yield Allocation(tensor, True, first[name], last[name] if ends_early else None)


def _borrowed(scope: Nest, statements: Sequence[Statement], graph: Graph) -> set[str]:
    """The tensors that only a pick writes, from arrays that are as well aligned and stay unchanged meanwhile."""
    picks = [statement for statement in statements if isinstance(statement, Call) and isinstance(statement.node, Pick)]
    writers = Counter(name for statement in (statements if picks else ()) for name in uses_of(statement).changes)
    misaligned = {a.tensor for a in graph.assumptions if isinstance(a, Aligned) and a.bytes < _WIDEST_LOAD_BYTES}
    found = set()
    for pick in picks:
        (out,), sources = pick.uses.writes, pick.uses.reads
        is_lasting = not any(
            writers[name] or (name in scope.tensors and name not in graph.arguments) for name in sources
        )
        is_alike = len({scope.tensor(name).storage for name in pick.uses.tensors}) == 1 and not misaligned & sources
        if is_lasting and is_alike and writers[out] == 1 and out not in swapped(graph):
            found.add(out)
    return found


def reused_buffers(map_: Map, graph: Graph, *, in_threads: bool) -> Iterator[ReusedBuffer]:
    """The buffers in a map whose sizes stay the same. Threads that start inside it need their own."""
    changing, pending = declared_names(map_), [map_]
    while pending:
        scope = pending.pop()
        pending += [inner for inner in scope.inner_maps() if in_threads or schedule_of(inner) != Schedule.CPU_THREAD]
        for tensor in scope.tensors.values() if not schedule_of(scope).on_gpu else ():
            if needs_buffer(scope, tensor, graph) and not tensor.symbols & changing:
                yield ReusedBuffer(scope, tensor)
