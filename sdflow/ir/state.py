"""A state: acyclic dataflow, and its reading as a list of steps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, cast

import networkx as nx

from sdflow.ir.element import Element, cached_on_contents
from sdflow.ir.network import Network, Ranked, common_ends, members
from sdflow.ir.nodes import OUT, Access, Assign, Call, Edge, LibraryNode, Node, Tasklet
from sdflow.ir.scalar import Load, Port
from sdflow.ir.uses import Uses
from sdflow.ir.wiring import Splice, Wiring

if TYPE_CHECKING:
    from sdflow.ir.maps import Map
    from sdflow.ir.stategraph import StateGraph

Step: TypeAlias = "Assign | Call | Map"

_FEW_STEPS = 8
"""So few are wired afresh sooner than the ones that differ are found."""


class Block(Element):
    """A node of a state graph."""

    @property
    def uses(self) -> Uses:
        return Uses()


class State(Block, Network[Node, Edge]):
    """Nodes run in any order that the edges allow."""

    CHILDREN = ("nodes", "edges")
    HOLDS_DATAFLOW = True
    EDGE = Edge

    nodes: tuple[Node, ...] = members()
    edges: tuple[Edge, ...] = members()

    if TYPE_CHECKING:
        _reading: ClassVar[_Reading]

    def __new__(cls, *args: Any, **kwargs: Any) -> State:
        self: State = super().__new__(cls)
        self.__dict__["_reading"] = _Reading(self)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_reading"}

    @classmethod
    def of(cls, steps: Iterable[Step]) -> State:
        state = cls()
        state.set_steps(steps)
        return state

    @property
    def node_count(self) -> int:
        return len(self._order["nodes"])

    @property
    def edge_count(self) -> int:
        return len(self._order["edges"])

    def node_at(self, position: int) -> Node:
        node: Node = self._order["nodes"][position]
        return node

    def position(self, node: Node) -> int:
        return bisect_left(self._order["nodes"], self.rank(node), key=self.rank)

    def predecessors(self, node: Node) -> Iterator[Node]:
        return self._store.predecessors(node)

    def successors(self, node: Node) -> Iterator[Node]:
        return self._store.successors(node)

    def children_toward(self, kind: type[Element]) -> list[Element]:
        if issubclass(Edge, kind) or issubclass(Access, kind):
            return self.children()
        return list(self._reading.wiring.step_nodes if self._reading.wiring else self.nodes)

    def ordered_nodes(self) -> Sequence[Node]:
        """A topological order, as near to that of `nodes` as the edges allow."""
        ranks = self._ranks
        if self._reading.wiring or all(ranks[edge.source] < ranks[edge.target] for edge in self.edges):
            return self.nodes
        return list(nx.lexicographical_topological_sort(self._store, key=self.rank))

    @property
    @cached_on_contents
    def uses(self) -> Uses:
        return Uses.union([self.uses_of_node(node) for node in self.nodes if not isinstance(node, Access)])

    @property
    @cached_on_contents
    def declared_names(self) -> frozenset[str]:
        return frozenset().union(*[node.declared_names for node in self.nodes if node.CHILDREN])

    def uses_of_node(self, node: Node) -> Uses:
        """What a node uses, with its edges. The state need not be well-formed."""
        if step := self._reading.get(node):
            return step.uses
        edges = () if node.CHILDREN else (*self.edges_into(node), *self.edges_from(node))
        return Uses.union([node.uses, *(edge.uses for edge in edges)])

    def steps(self) -> tuple[Step, ...]:
        """What a well-formed state does, in an order in which it can be done."""
        reading = self._reading
        if reading.steps is None:
            reading.steps = tuple(map(reading.__getitem__, self.step_nodes()))
        return reading.steps

    def step_nodes(self) -> Sequence[Node]:
        """The node of each step."""
        if self._reading.wiring:
            return self._reading.wiring.step_nodes
        return [node for node in self.ordered_nodes() if not isinstance(node, Access)]

    def step_of(self, node: Node) -> Step:
        return self._reading[node]

    def set_steps(self, steps: Iterable[Step]) -> None:
        """Become the dataflow of these steps done in order. Nodes and edges that are still needed keep their ids.

        Only the run of steps that differs from the present ones is wired again.
        """
        new, old = tuple(steps), self.sound_steps()
        with self.editing():
            if self._reading.wiring is None:
                if old is None or len(old) <= _FEW_STEPS or not all(old):
                    self._splice(0, None, new)
                    return
                self._splice(0, None, self.steps())  # If this changes nothing, a trial leaves the state wired.
            assert old is not None
            head, tail = common_ends(old, new)
            if head + tail < max(len(old), len(new)):
                self._splice(head, len(old) - tail, new[head : len(new) - tail])

    def sound_steps(self) -> Sequence[Step | None] | None:
        """The steps, with None for each that would have to be wired again. None if the state was never read."""
        reading = self._reading
        if reading.steps is None and reading.wiring is None:
            return None
        steps = reading.steps or list(map(reading.get, self.step_nodes()))
        if not (unsound := [*self.stale_maps(), *self._taken]):
            return steps
        known: list[Step | None] = list(steps)
        nodes = self.step_nodes()
        for node in unsound:
            if isinstance(node, Node) and not isinstance(node, Access):
                known[bisect_left(nodes, self.rank(node), key=self.rank) if reading.wiring else nodes.index(node)] = (
                    None
                )
        return known

    def stale_maps(self) -> list[Map]:
        """The maps whose edges no longer agree with their bodies."""
        changed = self._reading.changed_maps
        for node in [node for node in changed if not self.holds(node) or self._has_its_edges(node)]:
            del changed[node]
        return list(changed)

    def _has_its_edges(self, node: Map) -> bool:
        read = {edge.memlet.tensor for edge in self.edges_into(node)} - {None}
        written = {edge.memlet.tensor for edge in self.edges_from(node)} - {None}
        return read == node.uses.reads and written == node.uses.changes

    def _splice(self, start: int, stop: int | None, steps: Sequence[Step]) -> None:
        reading = self._reading
        was_wired, wiring = reading.wiring is not None, reading.wiring or Wiring(self)
        splice = Splice(wiring, start, len(wiring.step_nodes) if stop is None else stop, was_wired=was_wired)
        reading.wiring, reading.is_splicing = wiring, True
        try:
            placed = splice.apply(steps)
        except BaseException:
            reading.wiring = None
            raise
        finally:
            reading.is_splicing = False
        self._steps_changed(list(placed))
        reading.update(placed)
        reading.changed_maps = {node: None for node in reading.changed_maps if node not in placed}

    def reclaim(self, nodes: Iterable[Node]) -> None:
        """Own again those of these members that another owner has adopted."""
        if self._taken:
            self._adopt((), nodes)

    def replace(self, replacements: Mapping[Node, Sequence[Step]]) -> None:
        """Put steps in the places of nodes. An empty sequence removes a node."""
        steps, positions = list(self.steps()), dict(zip(self.step_nodes(), count()))
        for at in sorted((positions[node] for node in replacements if node in positions), reverse=True):
            steps[at : at + 1] = replacements[node_of(steps[at])]
        self.set_steps(steps)

    def exchange(self, attribute: str, removed: Ranked, added: Ranked, is_wiring: bool) -> None:
        reading, moved = self._reading, [*removed, *added]
        if not (is_wiring or reading.is_splicing):
            reading.wiring = None
        if attribute == "edges":
            super().exchange(attribute, removed, added, is_wiring)
            self._steps_changed([end for e in moved if e.memlet.tensor is not None for end in (e.source, e.target)])
            return
        if reading.wiring:
            reading.wiring.remove(removed)
        super().exchange(attribute, removed, added, is_wiring)
        if reading.wiring:
            reading.wiring.add(added)
        self._steps_changed(moved)

    def _notice(self, child: Element, attribute: str | None) -> None:
        old_ends = self._ends.get(child, ())
        super()._notice(child, attribute)
        if isinstance(child, Edge):
            access = child.source if isinstance(child.source, Access) else child.target
            if attribute in ("source", "target") or getattr(access, "name", None) != child.memlet.tensor:
                self._reading.wiring = None
            self._steps_changed((*old_ends, child.source, child.target))
        elif isinstance(child, Access):
            self._reading.wiring = None
        elif child.CHILDREN:
            self._reading.changed_maps[node := cast("Map", child)] = None
            self._tell_body((node,), steps_changed=False)
        else:
            self._steps_changed((cast(Node, child),))

    def _steps_changed(self, nodes: Sequence[Node]) -> None:
        reading = self._reading
        reading.steps = None
        for node in nodes:
            reading.pop(node, None)
            if getattr(node, "CHILDREN", None):  # While a file is read, an edge's end may still be a number.
                reading.changed_maps[cast("Map", node)] = None
        self._tell_body(nodes, steps_changed=True)

    def _tell_body(self, nodes: Iterable[Node], *, steps_changed: bool) -> None:
        if self.parent is not None:
            cast("StateGraph", self.parent).notice_nodes(self, nodes, steps_changed=steps_changed)

    def take_after(self, original: State) -> None:
        if original._reading.wiring:
            self._reading.wiring = Wiring(self)


class _Reading(dict[Node, Step]):
    """A state as steps. It holds each node's step until the node or its edges change."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.steps: tuple[Step, ...] | None = None
        self.wiring: Wiring | None = None
        """Set while the nodes and edges are known to be just what wiring the steps gives."""
        self.is_splicing = False
        self.changed_maps: dict[Map, None] = {}

    def __missing__(self, node: Node) -> Step:
        step = self[node] = self._read(node) if isinstance(node, Tasklet | LibraryNode) else cast("Map", node)
        return step

    def _read(self, node: Tasklet | LibraryNode) -> Assign | Call:
        edges = (*self.state.edges_into(node), *self.state.edges_from(node))
        memlets = {edge.port: edge.memlet for edge in edges if edge.memlet.tensor is not None}
        if isinstance(node, LibraryNode):
            return Call(node, memlets)
        value = node.expression.map(
            lambda n: Load(memlets[n.name].name, memlets[n.name].indices, n.dtype) if isinstance(n, Port) else n
        )
        return Assign(memlets[OUT], value, node.location, node)


def node_of(step: Step) -> Node:
    """The node of a step that was read from a state."""
    node = step if isinstance(step, Node) else step.node
    assert node is not None
    return node
