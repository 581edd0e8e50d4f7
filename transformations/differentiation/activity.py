"""Which tensors lie on a path from the inputs of a derivative to its outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import networkx as nx

from sdflow.ir import Assign, Branch, Call, Loop, Map, Op, Statement, Swap, Tensor, bodies_of
from sdflow.ir.derivatives import CHOICES
from sdflow.symbolic import Expr
from sdflow.transformations.differentiation.expressions import is_differentiable, sources


def nested(statements: Iterable[Statement]) -> Iterator[Statement]:
    """The statements and all inside them."""
    for statement in statements:
        yield statement
        for body in bodies_of(statement):
            yield from nested(body.statements())


def active_tensors(
    statements: Iterable[Statement], known: Mapping[str, Tensor], inputs: Iterable[str], outputs: Iterable[str]
) -> frozenset[str]:
    """The order of the statements is ignored, so the answer may hold more than it has to."""
    flow: nx.DiGraph[str] = nx.DiGraph()
    flow.add_edges_from([*(("<inputs>", name) for name in inputs), *((name, "<outputs>") for name in outputs)])
    flow.add_nodes_from(("<inputs>", "<outputs>"))
    for statement in nested(statements):
        flow.add_edges_from(pair for pair in _flows(statement) if all(is_differentiable(known[n].dtype) for n in pair))
    return frozenset(nx.descendants(flow, "<inputs>") & nx.ancestors(flow, "<outputs>"))


def masked_tensors(statements: Sequence[Statement]) -> frozenset[str]:
    """Those of which some values may go unused, so that a zero in their adjoint must prevail over a NaN."""
    flow: nx.DiGraph[str] = nx.DiGraph()
    flow.add_node("<choice>")
    wholly_read, partly_read = set[str](), set[str]()
    for statement in nested(statements):
        flow.add_edges_from(_flows(statement))
        flow.add_edges_from((name, "<choice>") for name in _chosen_from(statement))
        for load in statement.value.loads if isinstance(statement, Assign) else ():
            (wholly_read if _is_plain(load.indices) else partly_read).add(load.tensor)
    flow.add_edges_from((name, "<choice>") for name in partly_read - wholly_read)
    return frozenset(nx.ancestors(flow, "<choice>"))


def _chosen_from(statement: Statement) -> Iterable[str]:
    match statement:
        case Assign():
            chooses = any(isinstance(node, Op) and node.name in CHOICES for node in statement.value.walk())
            overwritten = () if _is_plain(statement.target.indices) else statement.uses.writes
            return (*overwritten, *(statement.uses.reads if chooses else ()))
        case Call():
            return () if statement.node.is_linear_in(statement.node.INPUTS) else statement.uses.reads
        case Branch() | Loop(axis=None):
            return statement.uses.tensors
        case Map():
            return statement.uses.tensors if statement.bindings else ()
    return ()


def _is_plain(indices: Sequence[Expr]) -> bool:
    return all(index.name for index in indices)


def is_active(call: Call, active: Collection[str]) -> bool:
    return any(source in active and target in active for source, target in _flows(call))


def _flows(statement: Statement) -> Iterable[tuple[str, str]]:
    match statement:
        case Assign():
            return ((load.tensor, statement.target.name) for load in sources(statement.value))
        case Call(node=node, memlets=memlets):
            return ((memlets[x].name, memlets[y].name) for x in node.differentiable_inputs for y in node.OUTPUTS)
        case Swap():
            return (statement.first, statement.second), (statement.second, statement.first)
    return ()
