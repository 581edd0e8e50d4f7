"""Derive Access nodes and edges from steps that run in order.

Each write makes a new Access node, each read comes from the latest one, and ordering edges keep a write after the
earlier readers. Replacing some steps changes only their own edges and those of the next users of their tensors.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from math import inf
from typing import TYPE_CHECKING

from sdflow.ir.nodes import OUT, Access, Assign, Call, Edge, Node, Tasklet
from sdflow.ir.scalar import Load, Port
from sdflow.ir.tensor import Memlet

if TYPE_CHECKING:
    from sdflow.ir.state import State, Step

Ports = list[tuple[str, Memlet]]

_ORDERING = Memlet()


class Wiring:
    """An index of a state that is wired from steps: their nodes, and the Access nodes of each tensor, in order."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.step_nodes: list[Node] = []
        self.accesses: dict[str, list[Access]] = {}
        self.add(state.nodes)

    def add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if isinstance(node, Access):
                insort(self.accesses.setdefault(node.name, []), node, key=self.state.rank)
            else:
                insort(self.step_nodes, node, key=self.state.rank)

    def remove(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            listing = self.accesses[node.name] if isinstance(node, Access) else self.step_nodes
            del listing[bisect_left(listing, self.state.rank(node), key=self.state.rank)]

    def around(self, name: str, rank: float) -> tuple[Access | None, Access | None]:
        """The last Access node of a tensor below a rank, and the first from there on."""
        accesses = self.accesses.get(name, ())
        at = bisect_left(accesses, rank, key=self.state.rank)
        return accesses[at - 1] if at else None, accesses[at] if at < len(accesses) else None

    def writer(self, access: Access) -> Node | None:
        return next(self.state.predecessors(access), None)

    def extent(self, start: int, stop: int) -> range:
        """The positions among all nodes of some steps, with the Access nodes that they write or are first to read."""
        state, steps = self.state, self.step_nodes
        first = state.position(steps[start - 1]) + 1 if start else 0
        last = state.position(steps[stop]) if stop < len(steps) else state.node_count
        while start and first < last and self._is_written(state.node_at(first)):
            first += 1
        while stop < len(steps) and last > first and self._is_input(state.node_at(last - 1)):
            last -= 1
        return range(first, last)

    def _is_written(self, node: Node) -> bool:
        return isinstance(node, Access) and self.writer(node) is not None

    def _is_input(self, node: Node) -> bool:
        return isinstance(node, Access) and self.writer(node) is None


class Splice:
    """Puts steps in the place of those from `start` to `stop`. Nodes and edges that are still needed keep their ids.

    A state that was not wired before, such as one that was drawn by hand, can only be replaced as a whole.
    """

    def __init__(self, wiring: Wiring, start: int, stop: int, *, was_wired: bool) -> None:
        self._wiring, self._was_wired = wiring, was_wired
        state = self._state = wiring.state
        self._extent = extent = wiring.extent(start, stop)
        self._low, self._high = (
            state.rank(state.node_at(at)) if at < state.node_count else inf for at in (extent.start, extent.stop)
        )
        self._old_nodes = dict.fromkeys(map(state.node_at, extent))
        self._following = wiring.step_nodes[stop] if stop < len(wiring.step_nodes) else None
        steps = wiring.step_nodes[start:stop]
        is_whole = len(extent) == state.node_count
        edges = state.edges if is_whole else [e for n in steps for e in (*state.edges_into(n), *state.edges_from(n))]
        self._old_edges = dict.fromkeys(edges)
        self._spare_edges = {(edge.source, edge.target, edge.port, edge.memlet.tensor): edge for edge in edges}
        self._spare_accesses = {(wiring.writer(n), n.name): n for n in self._old_nodes if isinstance(n, Access)}
        self._names = dict.fromkeys(edge.memlet.name for edge in edges if edge.memlet.tensor is not None)
        self._names.update((name, None) for _, name in self._spare_accesses)
        self._nodes: dict[Node, None] = {}
        self._edges: dict[Edge, None] = {}
        self._latest: dict[str, Access] = {}

    def apply(self, steps: Iterable[Step]) -> dict[Node, Step]:
        """Returns the steps as the state will read them."""
        placed = dict(map(self._add, steps))
        names = list(self._names) if self._following else []
        for name in names:
            self._feed_later_readers(name)
        self._commit()
        for name in self._names if self._extent.start else ():
            self._drop_unread_input(name)
        writers = map(self._next_writer, names)
        self._order(dict.fromkeys([*placed, *filter(None, writers)]))
        return placed

    def _add(self, step: Step) -> tuple[Node, Step]:
        if isinstance(step, Assign):
            node, inputs = self._tasklet(step)
            self._place(node, inputs, [(OUT, step.target)])
            return node, step if step.node is node else replace(step, node=node)
        if isinstance(step, Call):
            ports, outputs = step.memlets.items(), step.node.OUTPUTS
            self._place(step.node, [p for p in ports if p[0] not in outputs], [p for p in ports if p[0] in outputs])
            return step.node, step
        self._place(step, *step.outside())
        return step, step

    def _is_placed(self, node: Node) -> bool:
        return node in self._nodes or (self._state.holds(node) and node not in self._old_nodes)

    def _tasklet(self, step: Assign) -> tuple[Tasklet, Ports]:
        ports: Mapping[Load, Port] = {load: Port(f"in{k}", load.dtype) for k, load in enumerate(step.value.loads)}
        expression = step.value.map(lambda node: ports[node] if isinstance(node, Load) else node)
        tasklet = step.node
        if tasklet is None or self._is_placed(tasklet):
            tasklet = Tasklet(expression, location=step.location)
        else:
            tasklet.expression = expression
        return tasklet, [(port.name, Memlet.of(load)) for load, port in ports.items()]

    def _place(self, node: Node, inputs: Ports, outputs: Ports) -> None:
        if self._is_placed(node):
            raise ValueError(f"{node!r} can stand in one place only; clone it")
        for port, memlet in inputs:
            self._edge(self._source(memlet.name), node, memlet, port)
        self._nodes[node] = None
        for name in dict.fromkeys(memlet.name for _, memlet in outputs):
            self._latest[name] = access = self._spare_accesses.get((node, name)) or Access(name)
            self._nodes[access] = self._names[name] = None
        for port, memlet in outputs:
            self._edge(node, self._latest[memlet.name], memlet, port)

    def _source(self, name: str) -> Access:
        """The node that holds a tensor's present contents. One for its first contents comes before its first reader."""
        if name not in self._latest:
            access = self._wiring.around(name, self._low)[0]
            if access is None:
                access = self._spare_accesses.get((None, name)) or self._later_input(name) or Access(name)
                self._nodes[access] = None
            self._latest[name], self._names[name] = access, None
        return self._latest[name]

    def _later_input(self, name: str) -> Access | None:
        """The node of a tensor's first contents, if it stands after the splice, which then has to move or remove it."""
        access = self._wiring.around(name, self._high)[1]
        if access is None or self._wiring.writer(access):
            return None
        self._old_nodes[access] = None
        return access

    def _edge(self, source: Node, target: Node, memlet: Memlet, port: str) -> None:
        edge = self._spare_edges.get((source, target, port, memlet.tensor))
        if edge is None:
            edge = Edge(source, target, memlet, port)
        elif edge.memlet != memlet:
            edge.memlet = memlet
        self._edges[edge] = None

    def _feed_later_readers(self, name: str) -> None:
        """The steps that follow read what the new steps leave."""
        old = self._wiring.around(name, self._high)[0] or self._later_input(name)
        if old is None or old is (self._latest.get(name) or self._wiring.around(name, self._low)[0]):
            return
        for edge in self._state.edges_from(old):
            if edge.memlet.tensor is not None and self._state.rank(edge.target) >= self._high:
                self._old_edges[edge] = self._spare_edges[old, edge.target, edge.port, name] = edge
                self._edge(self._source(name), edge.target, edge.memlet, edge.port)

    def _commit(self) -> None:
        """Ordering edges stay for now if their ends do."""
        state, gone = self._state, self._old_nodes.keys() - self._nodes.keys()
        for node in gone:
            self._old_edges.update(dict.fromkeys(state.edges_from(node)) if isinstance(node, Access) else ())

        def still_orders(edge: Edge) -> bool:
            ends = edge.source, edge.target
            is_ordering = edge.memlet == _ORDERING and not isinstance(edge.target, Access)
            return is_ordering and gone.isdisjoint(ends) and all(map(state.holds, ends))

        old_edges = state.in_order([e for e in self._old_edges if e not in self._edges and not still_orders(e)])
        new_edges = [edge for edge in self._edges if edge not in self._old_edges]
        old, new = list(self._old_nodes), list(self._nodes)
        if len(old) != len(self._extent) or old != new:
            state.splice("nodes", self._extent.start, new, old, is_wiring=self._was_wired)
        state.reclaim(new)
        state.splice("edges", state.edge_count, new_edges, old_edges, is_wiring=self._was_wired)

    def _drop_unread_input(self, name: str) -> None:
        """The node of a tensor's first contents may stand before the splice, though all its readers were in it."""
        state, access = self._state, self._wiring.around(name, -inf)[1]
        if access is None or self._wiring.writer(access) or len(list(islice(state.successors(access), 2))) > 1:
            return
        if all(edge.memlet.tensor is None for edge in state.edges_from(access)):
            state.splice("edges", 0, (), state.edges_from(access), is_wiring=self._was_wired)
            state.splice("nodes", 0, (), [access], is_wiring=self._was_wired)

    def _next_writer(self, name: str) -> Node | None:
        assert self._following is not None
        access = self._wiring.around(name, self._state.rank(self._following))[1]
        return access and self._wiring.writer(access)

    def _order(self, nodes: Iterable[Node]) -> None:
        """Give each of these nodes an ordering edge from the earlier users of what it overwrites, and no others."""
        state, old, new = self._state, [], []
        for node in nodes:
            wanted = self._earlier_users(node)
            for edge in state.edges_into(node):
                if edge.memlet.tensor is None and not wanted.pop(edge.source, False):
                    old.append(edge)
            new += [Edge(source, node) for source in wanted]
        state.splice("edges", state.edge_count, new, old, is_wiring=self._was_wired)

    def _earlier_users(self, node: Node) -> dict[Node, bool]:
        state, users = self._state, list[Node]()
        for written in (other for other in state.successors(node) if isinstance(other, Access)):
            if previous := self._wiring.around(written.name, state.rank(node))[0]:
                edges = state.edges_from(previous)
                users += [edge.target for edge in edges if edge.memlet.tensor is not None] or [previous]
        return dict.fromkeys(state.in_order([user for user in users if user is not node]), True)
