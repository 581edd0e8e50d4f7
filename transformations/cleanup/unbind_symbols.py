"""UnbindSymbols."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from sdflow.ir import (
    Assign,
    Binding,
    Graph,
    Index,
    Map,
    Memlet,
    Nest,
    Scalar,
    StateGraph,
    Statement,
    Transition,
    bodies_of,
)
from sdflow.ir.dtypes import INT64
from sdflow.transformations.cleanup.drafts import Cleanup, Draft
from sdflow.transformations.core.statements import header_uses


@dataclass(frozen=True)
class UnbindSymbols(Cleanup):
    """Keep in a scalar a value that no subscript, range or test uses. The host then need not wait for it on a GPU.

    before: let n = count; y = s / n
    after:  t = count; y = s / t
    """

    SOUGHT = "symbol that only arithmetic uses"

    def fill(self, draft: Draft) -> None:
        graph = draft.graph
        bound = Counter(binding.name for transition in graph.all(Transition) for binding in transition.assignments)
        if bound and all(body.structured for body in graph.all(StateGraph)):
            free = {name for name, count in bound.items() if count == 1}.difference(_pinned(graph))
            _unbind(draft, graph.body, free, {})


def _pinned(graph: Graph) -> Iterator[str]:
    yield from graph.symbols
    for nest in graph.all(Nest):
        yield from (name for tensor in nest.tensors.values() for name in tensor.symbols)
    yield from _pinned_in(graph.body, frozenset())


def _pinned_in(body: StateGraph, visible: frozenset[str]) -> Iterator[str]:
    """The symbols that are used as more than a value, or elsewhere than after their binding in its body."""
    for statement in body.statements():
        if isinstance(statement, Assign):
            yield from statement.element.symbols
            for node in statement.value.walk():
                if not node.operands and not (isinstance(node, Index) and node.value.name in visible):
                    yield from node.symbols
            continue
        yield from header_uses(statement).symbols
        if isinstance(statement, Binding):
            visible |= {statement.name}
        for inner in bodies_of(statement):
            yield from _pinned_in(inner, visible)


def _unbind(draft: Draft, body: StateGraph, free: set[str], outer: Mapping[str, Scalar]) -> None:
    holders = dict(outer)

    def held(node: Scalar) -> Scalar:
        return holders.get(node.value.name or "", node) if isinstance(node, Index) else node

    statements: list[Statement] = []
    for statement in body.statements():
        if isinstance(statement, Binding) and statement.name in free and _is_plain(statement, body):
            holder = holders[statement.name] = draft.new_scalar(body, statement.name, INT64)
            statement = Assign(Memlet.of(holder), statement.value.astype(INT64), statement.location)
        elif isinstance(statement, Assign) and not statement.value.symbols.isdisjoint(holders):
            statement = replace(statement, value=statement.value.map(held))
        for inner in bodies_of(statement):
            _unbind(draft, inner, free, holders)
        statements.append(statement)
    draft.set(body, statements)


def _is_plain(binding: Binding, body: StateGraph) -> bool:
    return binding.limit is None and bool(binding.value.loads) and body.enclosing(Map) is None
