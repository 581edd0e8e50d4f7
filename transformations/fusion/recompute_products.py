"""RecomputeProducts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import networkx as nx

from sdflow.errors import Refusal
from sdflow.ir import (
    Call,
    Graph,
    Map,
    MatMul,
    StateGraph,
    Statement,
    body_around,
    cached_on_graph,
    clone,
    nest_around,
    rename,
    uses_of,
)
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.core.statements import altered, is_confined, needed, undeclare
from sdflow.transformations.fusion.producers import producer_of

_MOST_COPIES = 512


class Web:
    """The temporaries of the shape of a product's result that are made from it, or meet those that are.

    makers   the position of the statement that writes each
    readers  the positions of the other statements that read any
    """

    def __init__(self, product: MatMul) -> None:
        self.body, result = body_around(product), call_of(product).memlets["out"].name
        self.statements, (self.sources, readers) = self.body.statements(), _temporaries(self.body)
        joined = (
            nx.node_connected_component(self.sources.to_undirected(as_view=True), result)
            if result in self.sources
            else ()
        )
        self.makers: dict[str, int] = {name: self.sources.nodes[name]["maker"] for name in joined}
        self.readers = sorted(
            {position for name in joined for position in readers[name]}.difference(self.makers.values())
        )

    def needed_by(self, position: int) -> list[str]:
        """In the order in which they are made."""
        read = self.makers.keys() & uses_of(self.statements[position]).reads
        return sorted(read.union(*(nx.descendants(self.sources, name) for name in read)), key=self.makers.__getitem__)


@cached_on_graph
def _temporaries(body: StateGraph) -> tuple[nx.DiGraph[str], Mapping[str, list[int]]]:
    """Those that one product or elementwise map makes, joined to their sources of one shape; and all readers."""
    statements, readers = body.statements(), defaultdict(list)
    writers = Counter(name for statement in statements for name in uses_of(statement).changes)
    sources: nx.DiGraph[str] = nx.DiGraph()
    for position, statement in enumerate(statements):
        name, reads = _made_by(statement, body), uses_of(statement).reads
        for read in reads:
            readers[read].append(position)
        if name and writers[name] == 1 and is_confined(name, body):
            sources.add_node(name, maker=position)
            alike = (read for read in reads if read in sources and body.tensor(read).shape == body.tensor(name).shape)
            sources.add_edges_from([(name, read) for read in alike])
    return sources, readers


def _made_by(statement: Statement, body: StateGraph) -> str | None:
    if isinstance(statement, Call) and isinstance(statement.node, MatMul):
        out = statement.memlets["out"]
        return out.name if out == body.tensor(out.name).whole() else None
    producer = producer_of(statement) if isinstance(statement, Map) else None
    return producer.tensor.name if producer else None


@dataclass(frozen=True)
class RecomputeProducts(Transformation[MatMul]):
    """Give each reader of a large product, and of what is made of it elementwise, its own copy of that work.

    Each copy can then fuse with its reader, also where one reads by rows and another by columns, as in the gradient of
    attention. A product that reads such an array on its right is transposed, so that it reads it on its left.

    before: s = a @ b; p = f(s); x = p @ c; y = p.T @ d
    after:  s1 = a @ b; p1 = f(s1); x = p1 @ c; s2 = a @ b; p2 = f(s2); y = p2.T @ d
    """

    def sites(self, graph: Graph) -> Iterable[MatMul]:
        return [node for node in graph.all(MatMul) if body_around(node).structured]

    def check(self, graph: Graph, site: MatMul) -> Refusal | None:
        web = Web(site)
        if len(web.readers) < 2:
            return Refusal("the result is no temporary with several readers.")
        if len(web.makers) * len(web.readers) > _MOST_COPIES:
            return Refusal(f"it could take more than {_MOST_COPIES} copies of statements.")
        for reader in web.readers:
            for name in web.needed_by(reader):
                maker = web.makers[name]
                between = frozenset().union(*(altered(uses_of(s)) for s in web.statements[maker + 1 : reader]))
                if maker > reader or between & needed(uses_of(web.statements[maker])):
                    return Refusal(f"what {name} is made from changes before its last use.")
        return None

    def rewrite(self, graph: Graph, site: MatMul) -> None:
        web, namer, scope = Web(site), graph.namer(), nest_around(site)
        statements: list[Statement] = []
        for position, statement in enumerate(web.statements):
            if position in web.readers:
                names = {name: namer.fresh(name) for name in web.needed_by(position)}
                scope.declare(*(replace(web.body.tensor(old), name=new) for old, new in names.items()))
                makers = [clone(web.statements[web.makers[name]]) for name in names]
                for maker, name in zip(makers, names.values(), strict=True):
                    if isinstance(maker, Call):
                        maker.node.label = name  # or the copies would be merged again
                statements += rename([*makers, _on_the_left(statement, list(names))], names)
            elif position not in web.makers.values():
                statements.append(statement)
        web.body.set_statements(statements)
        undeclare(web.body, web.makers)


def _on_the_left(reader: Statement, names: Sequence[str]) -> Statement:
    if not isinstance(reader, Call) or not isinstance(reader.node, MatMul) or reader.memlets["a"].name in names:
        return reader
    operands = reader.operands()
    if min(operand.ndim for operand in operands.values()) < 2:
        return reader
    ports = {"a": "b", "b": "a", "out": "out"}
    return Call(reader.node, {port: operands[other].transposed.memlet for port, other in ports.items()})
