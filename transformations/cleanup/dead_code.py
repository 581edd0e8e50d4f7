"""RemoveDeadCode."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from sdflow.ir import (
    Assign,
    Call,
    Element,
    LibraryNode,
    Load,
    Loop,
    Nest,
    StateGraph,
    Statement,
    bodies_of,
    uses_of,
)
from sdflow.transformations.cleanup.drafts import Cleanup, Draft
from sdflow.transformations.core.statements import altered, header_uses, may_stop, needed


@dataclass(frozen=True)
class RemoveDeadCode(Cleanup):
    """Remove work whose result nobody reads, writes that are overwritten unread, and unused tensors.

    Whatever can raise an error stays, and so do messages between ranks.

    before: t = f(x); y = 0; y = g(x)
    after:  y = g(x)
    """

    SOUGHT = "dead code"

    def fill(self, draft: Draft) -> None:
        graph = draft.graph
        used = _prune(draft, graph.body, set(graph.interface))
        _drop_unused(draft, graph, used | graph.interface)


def _prune(draft: Draft, body: StateGraph, live: set[str]) -> set[str]:
    """Keep what contributes to the `live` names, add what that needs to them, and return all that is still used."""
    if not body.structured:
        live |= needed(body.uses)
        return {*body.uses.tensors, *body.uses.symbols}
    live |= _read_before_set(body)
    kept: list[Statement] = []
    used: set[str] = set()
    overwritten: defaultdict[str, set[Load]] = defaultdict(set)
    for statement in reversed(body.statements()):
        uses = uses_of(statement)
        if live.isdisjoint(altered(uses)) and not _must_run(statement):
            continue
        if isinstance(statement, Assign):
            if statement.element in overwritten[statement.target.name]:
                continue
            if statement.target.wcr is None:
                overwritten[statement.target.name].add(statement.element)
        if uses.assigned or may_stop(statement):
            overwritten.clear()
        for name in uses.reads:
            overwritten.pop(name, None)
        kept.append(statement)
        used |= _prune_inside(draft, statement, live)
    draft.set(body, kept[::-1])
    return used


def _read_before_set(body: StateGraph) -> set[str]:
    """Temporaries that are copied while they are still unset. Without their later writes the graph would be invalid."""
    unset, found = set(body.parent.tensors if isinstance(body.parent, Nest) else ()), set[str]()
    for uses in map(uses_of, body.statements() if unset else ()):
        unset -= uses.changes
        found |= unset & uses.reads
    return found


def _prune_inside(draft: Draft, statement: Statement, live: set[str]) -> set[str]:
    header = header_uses(statement)
    if isinstance(statement, Loop):
        live |= needed(statement.uses)  # by the next trip
    used = {*header.tensors, *header.symbols}
    for body in bodies_of(statement):
        used |= _prune(draft, body, live)
    live |= needed(header)
    if isinstance(statement, Nest):
        _drop_unused(draft, statement, used)
        live.difference_update(statement.tensors)
        used.difference_update(statement.tensors)
    return used


def _must_run(statement: Statement) -> bool:
    if isinstance(statement, Call):
        return statement.node.MAY_RAISE or statement.node.HAS_EFFECTS
    nodes = statement.all(LibraryNode) if isinstance(statement, Element) else ()
    return may_stop(statement) or any(node.MAY_RAISE or node.HAS_EFFECTS for node in nodes)


def _drop_unused(draft: Draft, nest: Nest, used: set[str]) -> None:
    unused = [t for t in nest.tensors.values() if t.name not in used and not (t.resizable and t.symbols & used)]
    draft.undeclare(nest, (tensor.name for tensor in unused))
