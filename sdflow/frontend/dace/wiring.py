"""The nodes and edges of a DaCe state: their scopes, the paths of memlets, and an order to run them in."""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass
from typing import TypeAlias

import networkx as nx

from sdflow.frontend.dace.parts import Part, no_counterpart, quoted

_NODES = (
    "AccessNode",
    "Tasklet",
    "MapEntry",
    "MapExit",
    "NestedSDFG",
    "LibraryNode",
    "UnregisteredLibraryNode",
    "Reduce",
)
_REFUSED = {"Consume": "consume scopes and their streams", "Pipeline": "FPGA pipelines", "RTL": "RTL tasklets"}


@dataclass(frozen=True, eq=False)
class Wire:
    """An edge. `data` is empty if it only orders."""

    part: Part
    source: Part
    target: Part
    source_port: str
    target_port: str
    memlet: Part
    data: str


Job: TypeAlias = Part | Wire
"""A node, or an edge that copies. A map's entry stands for the whole map."""


class Wiring:
    def __init__(self, state: Part) -> None:
        self.state = state
        self.nodes = {node["id"].id: _known(node) for node in state["nodes"]}
        self.into: dict[Part, list[Wire]] = defaultdict(list)
        self.out_of: dict[Part, list[Wire]] = defaultdict(list)
        self.wires = [self._wire(edge) for edge in state["edges"]]
        self._entries = {node: self._entry(node) for node in self.nodes.values()}
        self.members: dict[Part | None, list[Part]] = defaultdict(list)
        for node, entry in self._entries.items():
            self.members[entry].append(node)
        self._wires_in: dict[Part | None, list[Wire]] = defaultdict(list)
        for wire in self.wires:
            self._wires_in[self.scope_of(wire)].append(wire)
        if not nx.is_directed_acyclic_graph(nx.DiGraph((wire.source, wire.target) for wire in self.wires)):
            raise state.damaged("The dataflow has a cycle.")
        if not nx.is_directed_acyclic_graph(nx.DiGraph(pair for pair in self._entries.items() if pair[1])):
            raise state.damaged("A map stands inside itself.")

    def _node(self, reference: Part) -> Part:
        if reference.id not in self.nodes:
            raise reference.damaged(f"There is no node {quoted(reference.id)}.")
        return self.nodes[reference.id]

    def _entry(self, node: Part) -> Part | None:
        entry = self._node(node["scope_entry"]) if node["scope_entry"] else None
        if entry.type != "MapEntry" if entry else node.type == "MapExit":
            raise node["scope_entry"].damaged("Expected the entry of a map.")
        return entry

    def _wire(self, edge: Part) -> Wire:
        memlet, ports = edge.get("data"), (edge["src_connector"].of(str, ""), edge["dst_connector"].of(str, ""))
        wire = Wire(
            edge, self._node(edge["src"]), self._node(edge["dst"]), *ports, memlet, memlet.get("data").of(str, "")
        )
        self.out_of[wire.source].append(wire)
        self.into[wire.target].append(wire)
        return wire

    # ---- Scopes ----

    def scope_of(self, job: Job) -> Part | None:
        """The entry of the nearest map around a node or an edge."""
        if isinstance(job, Part):
            return self._entries[job]
        return job.source if job.source.type == "MapEntry" else self._entries[self._whole(job.source)]

    def scopes_of(self, job: Job) -> list[Part]:
        """The entries of all maps around it, the outermost first."""
        entries = []
        while entry := self.scope_of(job):
            entries.append(job := entry)
        return entries[::-1]

    def _whole(self, node: Part) -> Part:
        return (self._entries[node] or node) if node.type == "MapExit" else node

    # ---- Paths ----

    def origin(self, wire: Wire) -> Part:
        """Where the data on an edge comes from, through any entries of maps."""
        while wire.source.type == "MapEntry":
            port = "IN_" + wire.source_port.removeprefix("OUT_")
            before = next((other for other in self.into[wire.source] if other.target_port == port), None)
            if before is None:
                break
            wire = before
        return wire.source

    def destination(self, wire: Wire) -> Part:
        while wire.target.type == "MapExit":
            port = "OUT_" + wire.target_port.removeprefix("IN_")
            after = next((other for other in self.out_of[wire.target] if other.source_port == port), None)
            if after is None:
                break
            wire = after
        return wire.target

    def joins_data(self, wire: Wire) -> bool:
        """Whether an edge is the innermost one of a path from an access node to another."""
        ends = wire.source.type, wire.target.type
        if not wire.data or "AccessNode" not in ends or ends[0] == "MapExit" or ends[1] == "MapEntry":
            return False
        return self.origin(wire).type == self.destination(wire).type == "AccessNode"

    # ---- Order ----

    def jobs(self, scope: Part | None) -> list[Job]:
        """What stands in a scope, in an order that the edges allow.

        DaCe draws no edge from a read to a later write. So of the jobs that are ready, those come first
        that overwrite nothing which is still waiting to be read.
        """
        flow: nx.DiGraph[Job] = nx.DiGraph()
        flow.add_nodes_from(node for node in self.members[scope] if node.type != "MapExit")
        for wire in self._wires_in[scope]:
            ends = [self._whole(wire.source), *[wire] * self.joins_data(wire), self._whole(wire.target)]
            if ends[-1] is not scope and self._entries[wire.target] is not scope:
                raise wire.part.damaged("The edge crosses the border of a map.")
            nx.add_path(flow, [end for end in ends if end is not scope])
        if not nx.is_directed_acyclic_graph(flow):
            raise self.state.damaged("The dataflow has a cycle.")
        return _Order(flow).jobs()


def data_of(job: Job) -> str | None:
    """The array, if the job is an access node."""
    return job.get("data").of(str) if isinstance(job, Part) and job.type == "AccessNode" else None


class _Order:
    def __init__(self, flow: nx.DiGraph[Job]) -> None:
        self.flow = flow
        self.rank = {job: (data_of(job) is None, at) for at, job in enumerate(flow)}
        self.waiting = dict(flow.in_degree)
        self.readers: dict[str | None, set[Job]] = defaultdict(set)

    def jobs(self) -> list[Job]:
        ready = sorted((self.rank[job], job) for job, count in self.waiting.items() if not count)
        done: list[Job] = []
        while ready:
            passed = []
            while ready and self._overwrites(ready[0][1]):
                passed.append(heapq.heappop(ready))
            _, job = heapq.heappop(ready) if ready else passed.pop(0)
            done.append(job)
            for entry in (*passed, *self._after(job)):
                heapq.heappush(ready, entry)
        return done

    def _overwrites(self, job: Job) -> bool:
        written = filter(None, map(data_of, self.flow.successors(job)))
        return data_of(job) is None and any(len(self.readers[name]) > (job in self.readers[name]) for name in written)

    def _after(self, job: Job) -> list[tuple[tuple[bool, int], Job]]:
        for source in self.flow.predecessors(job):
            self.readers[data_of(source)].discard(job)
        for target in self.flow.successors(job):
            self.waiting[target] -= 1
            if data_of(target) is None:
                self.readers[data_of(job)].add(target)
        return [(self.rank[target], target) for target in self.flow.successors(job) if not self.waiting[target]]


def _known(node: Part) -> Part:
    if node.type not in _NODES:
        with node.blamed():
            names = (what for start, what in _REFUSED.items() if node.type.startswith(start))
            raise no_counterpart(next(names, f"a node of the type {quoted(node.type)}"))
    return node
