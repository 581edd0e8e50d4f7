"""Which tensors lie on a path from the inputs of a derivative to its outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

import networkx as nx

from sdflow.ir import Assign, Call, Statement, Swap, Tensor, bodies_of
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
