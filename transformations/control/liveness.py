"""Which values come into a piece of code from before it, and which are still wanted after it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from sdflow.ir import (
    Assign,
    Binding,
    Branch,
    Call,
    Element,
    Graph,
    Loop,
    Map,
    Nest,
    Region,
    StateGraph,
    Statement,
    uses_of,
)
from sdflow.transformations.core.statements import header_uses, may_jump, needed, positions, span_of_users


class Flow(NamedTuple):
    """Names of tensors and symbols."""

    exposed: frozenset[str]
    """Those whose earlier value may be read."""
    defined: frozenset[str]
    """Those that are certain to get a whole new value."""


def flow_through(body: StateGraph) -> Flow:
    if not body.structured:
        return Flow(needed(body.uses) | body.uses.updates, frozenset())
    return flow_along(body.statements(), body)


def flow_along(statements: Iterable[Statement], body: StateGraph) -> Flow:
    """Through some statements of a body."""
    exposed: set[str] = set()
    defined: set[str] = set()
    certain: frozenset[str] | None = None
    for statement in statements:
        flow = _flow(statement, body)
        exposed |= flow.exposed - defined
        if certain is None and may_jump(statement):
            certain = frozenset(defined)
        defined |= flow.defined
    return Flow(frozenset(exposed), frozenset(defined) if certain is None else certain)


def _flow(statement: Statement, body: StateGraph) -> Flow:
    header = header_uses(statement)
    exposed = needed(header) | header.updates
    match statement:
        case Binding():
            return Flow(exposed, frozenset((statement.name,)))
        case Assign():
            return Flow(exposed, frozenset() if statement.target.indices else header.writes)
        case Call():
            outputs = (statement.memlets[port] for port in statement.node.OUTPUTS)
            return Flow(exposed, frozenset(out.name for out in outputs if out == body.tensor(out.name).whole()))
        case Branch():
            then, otherwise = flow_through(statement.then), flow_through(statement.otherwise)
            return Flow(exposed | then.exposed | otherwise.exposed, then.defined & otherwise.defined)
        case Map() | Loop() | Region():
            inside = flow_through(statement.body).exposed
            return Flow((exposed | inside).difference(statement.indices, statement.tensors), _filled(statement))
    return Flow(exposed, frozenset())


def _filled(nest: Map | Loop | Region) -> frozenset[str]:
    """The tensors of which a map or loop writes every element."""
    axes = nest.params if isinstance(nest, Map) else (nest.axis,) if isinstance(nest, Loop) and nest.axis else None
    if axes is None or not nest.body.structured or may_jump(nest) or (isinstance(nest, Map) and nest.derived):
        return frozenset()
    whole = [(axis.index, axis.length) for axis in axes if axis.range.start == 0 and axis.range.step == 1]
    stores = (step.target for step in nest.body.statements() if isinstance(step, Assign) and not step.target.wcr)
    spans = {t.name: list(zip(t.indices, nest.tensor(t.name).shape, strict=True)) for t in stores}
    filled = (name for name, span in spans.items() if span == whole and len(whole) == len(axes))
    return frozenset(filled).difference(nest.tensors)


def _next_use(name: str, body: StateGraph, start: int) -> bool | None:
    """Whether the statements from `start` on may read a value (True), are sure to replace it (False), or neither."""
    stop = span_of_users(name, body).stop if body.owner_of(name) else None
    may_be_skipped = False
    for statement in islice(body.statements(), start, stop):
        flow = _flow(statement, body)
        if name in flow.exposed:
            return True
        may_be_skipped |= may_jump(statement)
        if name in flow.defined:
            return None if may_be_skipped else False
    return None


def is_live_after(name: str, element: Element) -> bool:
    """Whether the value that a tensor or symbol has after a statement may be read."""
    body = element.enclosing(StateGraph)
    assert body is not None and body.parent is not None
    around = body.parent
    if body.structured:
        if (fate := _next_use(name, body, positions(body)[element] + 1)) is not None:
            return fate
    elif name in flow_through(body).exposed:
        return True
    if isinstance(around, Graph):
        return name in around.interface
    if isinstance(around, Nest) and name in around.tensors:
        return False
    if isinstance(around, Map) and name not in uses_of(around).tensors:
        return False  # a symbol of one iteration
    if isinstance(around, Loop) and name in flow_through(body).exposed | needed(around.header_uses):
        return True
    return is_live_after(name, around)
