"""Checks that the parts of a graph fit together: owners, edges, ports and jumps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import networkx as nx

from sdflow.analysis.validation.check import Check, problem
from sdflow.errors import Refusal
from sdflow.ir import (
    Access,
    Allocate,
    Block,
    Break,
    Continue,
    Edge,
    Element,
    Exit,
    Graph,
    LibraryNode,
    Loop,
    Map,
    Region,
    State,
    StateGraph,
    Swap,
    Tasklet,
    Transition,
    title,
)
from sdflow.ir.nodes import OUT

MAX_DEPTH = 150
"""In elements: a map adds three levels and a loop two."""

_MEMBERS: dict[str, type[Element] | tuple[type[Element], ...]] = {
    "body": StateGraph,
    "then": StateGraph,
    "otherwise": StateGraph,
    "blocks": Block,
    "transitions": Transition,
    "nodes": (Access, Tasklet, LibraryNode, Map),
    "edges": Edge,
}


def tree_problems(graph: Graph) -> Iterator[Refusal]:
    """Each element stands in one place, of its kind, and knows its owner. No walk is safe before this holds."""
    seen: dict[int, Element] = {graph.id: graph}
    pending: list[tuple[Element, int]] = [(graph, 0)]
    while pending:
        owner, depth = pending.pop()
        for field in owner.CHILDREN:
            members = getattr(owner, field)
            for child in members if isinstance(members, tuple) else (members,):
                fault = _misplaced(child, owner, field, seen)
                if fault is None and depth >= MAX_DEPTH:
                    fault = "is nested too deeply", "Flatten the program."
                if fault:
                    yield Refusal(f"{child!r} in {owner!r} {fault[0]}.", owner.location, None, fault[1], (owner.id,))
                else:
                    seen[child.id] = child
                    pending.append((child, depth + 1))


def _misplaced(child: Element, owner: Element, field: str, seen: dict[int, Element]) -> tuple[str, str] | None:
    if not isinstance(child, _MEMBERS.get(field, Element)):
        return f"does not belong among its {field}", "Remove it."
    if child.id in seen:
        return "stands in two places, or shares its id", "Place a clone of it."
    if child.parent is not owner or child.graph is not owner.graph:
        return "also belongs to another owner", "Place a clone of it."
    return None


def edges_join_nodes(state: State) -> Iterator[Refusal]:
    rank = {node: position for position, node in enumerate(state.nodes)}
    loose = [edge for edge in state.edges if edge.source not in rank or edge.target not in rank]
    for edge in loose:
        yield problem(edge, "An edge ends outside its state.", "Remove it, and use connect to cross a map's border.")
    if loose or all(rank[edge.source] < rank[edge.target] for edge in state.edges):
        return
    if not nx.is_directed_acyclic_graph(state.network):
        cycle = [step[0] for step in nx.find_cycle(state.network)]
        remedy = "Give the written value an Access node of its own, or use a loop."
        yield problem(cycle[0], "The dataflow of a state has a cycle.", remedy, *cycle[1:])


def transitions_join_blocks(body: StateGraph) -> Iterator[Refusal]:
    blocks = set(body.blocks)
    for transition in body.transitions:
        if transition.source not in blocks or transition.target not in blocks:
            yield problem(transition, "A transition ends outside its body.", "Remove it, or use Break or Exit.")


def edge_carries_data(edge: Edge) -> Iterator[Refusal]:
    memlet = edge.memlet
    if memlet.tensor is None:
        if memlet.subset is not None or memlet.wcr is not None:
            yield problem(edge, "An edge has a subset or a WCR, but no tensor.", "Name the tensor.")
        return
    access, node = (edge.source, edge.target) if isinstance(edge.source, Access) else (edge.target, edge.source)
    if not isinstance(access, Access) or isinstance(node, Access) or access.name != memlet.tensor:
        reason = f"Data of {memlet.tensor} must flow between an Access node of it and a node that computes."
        yield problem(edge, reason, "To copy between tensors, put a Copy node between them.")
    elif isinstance(node, Map) != (memlet.subset is None):
        remedy = "Only the edges on a map's outside have none."
        yield problem(
            edge, f"The edge of {memlet.tensor} {'needs a' if memlet.subset is None else 'takes no'} subset.", remedy
        )
    elif isinstance(edge.source, LibraryNode) and edge.source.updates_outputs:
        if memlet.wcr is None or memlet.wcr.operator != "add":
            yield problem(
                edge, f"{title(node)} adds to {memlet.tensor}, but its edge does not.", "Give it the WCR add."
            )
    elif memlet.wcr is not None and not isinstance(edge.source, Tasklet):
        yield problem(edge, f"The WCR on {memlet.tensor} is not on a tasklet's output.", "Remove it, or move it there.")


def ports_are_connected(node: Tasklet | LibraryNode) -> Iterator[Refusal]:
    assert isinstance(node.parent, State)
    inputs, outputs = (tuple(node.ports), (OUT,)) if isinstance(node, Tasklet) else (node.INPUTS, node.OUTPUTS)
    sides = ("input", inputs, node.parent.edges_into(node)), ("output", outputs, node.parent.edges_from(node))
    for side, ports, edges in sides:
        used = [edge.port for edge in edges if edge.memlet.tensor is not None]
        if sorted(used) == sorted(ports):
            continue
        counts = Counter(used)
        for port in dict.fromkeys((*ports, *used)):
            if port not in ports:
                yield problem(node, f"`{title(node)}` has no {side} {port!r}.", "Remove the edge, or change its port.")
            elif counts[port] != 1:
                yield problem(node, f"The {side} {port} of `{title(node)}` has {counts[port]} edges.", "Give it one.")
    for port in sorted({*inputs} & {*outputs}):
        yield problem(node, f"`{title(node)}` uses the name {port} for an input.", "Rename the input.")


def loop_has_one_header(loop: Loop) -> Iterator[Refusal]:
    if (loop.axis is None) == (loop.condition is None):
        yield problem(loop, "A loop needs either a range or a condition.", "Give it one of the two.")


def jump_has_a_target(jump: Break | Continue | Exit) -> Iterator[Refusal]:
    for outer in jump.ancestors():
        if isinstance(outer, Map):
            yield problem(jump, f"`{title(jump)}` would leave a map.", "Use a loop, or a test around the rest.", outer)
            return
        if (
            (isinstance(outer, Region) and outer.name == jump.region)
            if isinstance(jump, Exit)
            else isinstance(outer, Loop)
        ):
            return
    yield problem(
        jump, f"`{title(jump)}` is in no {'such region' if isinstance(jump, Exit) else 'loop'}.", "Remove it."
    )


def stands_outside_maps(block: Allocate | Swap) -> Iterator[Refusal]:
    if block.enclosing(Map):
        yield problem(block, f"`{title(block)}` cannot stand in a map.", "Let the map own a tensor of that shape.")


def map_outside_matches_body(node: Map) -> Iterator[Refusal]:
    assert isinstance(node.parent, State)
    sides = (
        ("read", node.uses.reads, node.parent.edges_into(node)),
        ("change", node.uses.changes, node.parent.edges_from(node)),
    )
    for verb, inside, edges in sides:
        outside = {edge.memlet.tensor for edge in edges if edge.memlet.tensor is not None}
        for name in sorted(inside - outside):
            remedy = f"Connect it to an Access node of {name}."
            yield problem(node, f"`{title(node)}` {verb}s {name}, but has no edge for that.", remedy)
        for name in sorted(outside - inside):
            yield problem(node, f"`{title(node)}` has an edge of {name}, but does not {verb} it.", "Remove the edge.")


CHECKS: tuple[Check, ...] = (
    (State, edges_join_nodes),
    (StateGraph, transitions_join_blocks),
    (Edge, edge_carries_data),
    ((Tasklet, LibraryNode), ports_are_connected),
    (Loop, loop_has_one_header),
    ((Break, Continue, Exit), jump_has_a_target),
    ((Allocate, Swap), stands_outside_maps),
)
