"""Derive Access nodes and edges from steps that run in order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from sdflow.ir.nodes import OUT, Access, Assign, Call, Edge, Node, Tasklet
from sdflow.ir.scalar import Load, Port
from sdflow.ir.tensor import Memlet

if TYPE_CHECKING:
    from sdflow.ir.state import Step

Ports = list[tuple[str, Memlet]]


class Wiring:
    """Each write makes a new Access node, and ordering edges keep it after the earlier readers."""

    def __init__(self, old_edges: Iterable[Edge]) -> None:
        self.nodes: dict[Node, None] = {}
        self.edges: list[Edge] = []
        self._current: dict[str, Access] = {}
        self._readers: dict[str, dict[Node, None]] = {}
        self._old_edges = {(edge.source, edge.target, edge.port, edge.memlet.tensor): edge for edge in old_edges}
        self._old_accesses: dict[tuple[Node | None, str], Access] = {}
        written = {edge.target for edge in self._old_edges.values()}
        for source, target, _, tensor in self._old_edges:
            if isinstance(target, Access) and target.name == tensor:
                self._old_accesses[source, target.name] = target
            elif isinstance(source, Access) and source not in written:
                self._old_accesses[None, source.name] = source

    def add(self, step: Step) -> Step:
        """Wire one more step, and give it back as the state will read it."""
        if isinstance(step, Assign):
            node, inputs = self._tasklet(step)
            self._place(node, inputs, [(OUT, step.target)])
            return step if step.node is node else replace(step, node=node)
        if isinstance(step, Call):
            ports = step.memlets.items()
            outputs = step.node.OUTPUTS
            self._place(step.node, [p for p in ports if p[0] not in outputs], [p for p in ports if p[0] in outputs])
        else:
            self._place(step, *step.outside())
        return step

    def _tasklet(self, step: Assign) -> tuple[Tasklet, Ports]:
        ports: Mapping[Load, Port] = {load: Port(f"in{k}", load.dtype) for k, load in enumerate(step.value.loads)}
        expression = step.value.map(lambda node: ports[node] if isinstance(node, Load) else node)
        tasklet = step.node
        if tasklet is None or tasklet in self.nodes:
            tasklet = Tasklet(expression, location=step.location)
        elif tasklet.expression != expression:
            tasklet.expression = expression
        return tasklet, [(port.name, Memlet.of(load)) for load, port in ports.items()]

    def _place(self, node: Node, inputs: Ports, outputs: Ports) -> None:
        if node in self.nodes:
            raise ValueError(f"{node!r} can stand in one place only; clone it")
        for port, memlet in inputs:
            source = self._current.get(memlet.name) or self._access(None, memlet.name)
            self._edge(source, node, memlet, port)
            self._readers[memlet.name][node] = None
        self.nodes[node] = None
        earlier: dict[Node, None] = {}
        for name in dict.fromkeys(memlet.name for _, memlet in outputs):
            if name in self._current:
                earlier.update(self._readers[name] or {self._current[name]: None})
            self._access(node, name)
        for other in earlier:
            if other is not node:
                self._edge(other, node, Memlet(), "")
        for port, memlet in outputs:
            self._edge(node, self._current[memlet.name], memlet, port)

    def _access(self, writer: Node | None, name: str) -> Access:
        access = self._old_accesses.get((writer, name))
        if access is None or access in self.nodes:
            access = Access(name)
        self.nodes[access] = None
        self._current[name], self._readers[name] = access, {}
        return access

    def _edge(self, source: Node, target: Node, memlet: Memlet, port: str) -> None:
        edge = self._old_edges.get((source, target, port, memlet.tensor))
        if edge is None:
            edge = Edge(source, target, memlet, port)
        elif edge.memlet != memlet:
            edge.memlet = memlet
        self.edges.append(edge)
