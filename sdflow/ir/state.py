"""A state: acyclic dataflow, and its reading as a list of steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, cast

import networkx as nx

from sdflow.ir.element import Element, cached_on_contents
from sdflow.ir.nodes import OUT, Access, Assign, Call, Edge, LibraryNode, Node, Tasklet
from sdflow.ir.scalar import Load, Port
from sdflow.ir.uses import Uses
from sdflow.ir.wiring import Wiring

if TYPE_CHECKING:
    from sdflow.ir.maps import Map

Step: TypeAlias = "Assign | Call | Map"


class Block(Element):
    """A node of a state graph."""

    @property
    def uses(self) -> Uses:
        return Uses()


class State(Block):
    """Nodes run in any order that the edges allow."""

    CHILDREN = ("nodes", "edges")

    nodes: tuple[Node, ...] = ()
    edges: tuple[Edge, ...] = ()

    @classmethod
    def of(cls, steps: Iterable[Step]) -> State:
        state = cls()
        state.set_steps(steps)
        return state

    @property
    @cached_on_contents
    def network(self) -> nx.MultiDiGraph[Node]:
        """The dataflow, with each `Edge` as its own key. It is frozen, since changes go through the journal."""
        network: nx.MultiDiGraph[Node] = nx.MultiDiGraph()
        network.add_nodes_from(self.nodes)
        for edge in self.edges:
            network.add_edge(edge.source, edge.target, key=edge)
        nx.freeze(network)
        return network

    def edges_into(self, node: Node) -> Sequence[Edge]:
        return self._incidence()[0].get(node, ())

    def edges_from(self, node: Node) -> Sequence[Edge]:
        return self._incidence()[1].get(node, ())

    @cached_on_contents
    def _incidence(self) -> tuple[Mapping[Node, list[Edge]], Mapping[Node, list[Edge]]]:
        into: dict[Node, list[Edge]] = defaultdict(list)
        out_of: dict[Node, list[Edge]] = defaultdict(list)
        for edge in self.edges:
            into[edge.target].append(edge)
            out_of[edge.source].append(edge)
        return into, out_of

    def ordered_nodes(self) -> Sequence[Node]:
        """A topological order, as near to that of `nodes` as the edges allow."""
        rank = {node: position for position, node in enumerate(self.nodes)}
        if all(rank[edge.source] < rank[edge.target] for edge in self.edges):
            return self.nodes
        return list(nx.lexicographical_topological_sort(self.network, key=rank.__getitem__))

    @property
    @cached_on_contents
    def uses(self) -> Uses:
        return Uses.union([*(node.uses for node in self.nodes), *(edge.uses for edge in self.edges)])

    @cached_on_contents
    def steps(self) -> tuple[Step, ...]:
        """What a well-formed state does, in an order in which it can be done."""
        return tuple(self.step_of(node) for node in self.ordered_nodes() if not isinstance(node, Access))

    def step_of(self, node: Node) -> Step:
        if not isinstance(node, Tasklet | LibraryNode):
            return cast("Map", node)
        edges = (*self.edges_into(node), *self.edges_from(node))
        memlets = {edge.port: edge.memlet for edge in edges if edge.memlet.tensor is not None}
        if isinstance(node, LibraryNode):
            return Call(node, memlets)
        value = node.expression.map(
            lambda n: Load(memlets[n.name].name, memlets[n.name].indices, n.dtype) if isinstance(n, Port) else n
        )
        return Assign(memlets[OUT], value, node.location, node)

    def set_steps(self, steps: Iterable[Step]) -> None:
        """Become the dataflow of these steps done in order. Nodes and edges that are still needed keep their ids."""
        steps = tuple(steps)
        wiring = Wiring(self.edges)
        placed = tuple(wiring.add(step) for step in steps)
        self.nodes, self.edges = tuple(wiring.nodes), tuple(wiring.edges)
        self.remember(State.steps, placed)

    def replace(self, replacements: Mapping[Node, Sequence[Step]]) -> None:
        """Put steps in the places of nodes. An empty sequence removes a node."""
        self.set_steps(new for step in self.steps() for new in replacements.get(node_of(step), (step,)))

    def add(self, *parts: Node | Edge) -> None:
        self.nodes += tuple(part for part in parts if isinstance(part, Node))
        self.edges += tuple(part for part in parts if isinstance(part, Edge))

    def remove(self, *parts: Node | Edge) -> None:
        """Remove edges, and nodes with their edges."""
        gone = set(parts)
        self.edges = tuple(edge for edge in self.edges if gone.isdisjoint((edge, edge.source, edge.target)))
        self.nodes = tuple(node for node in self.nodes if node not in gone)


def node_of(step: Step) -> Node:
    """The node of a step that was read from a state."""
    node = step if isinstance(step, Node) else step.node
    assert node is not None
    return node
