"""Draw and erase edges by hand, across any number of map borders. The graph need not be well-formed."""

from __future__ import annotations

import networkx as nx

from sdflow.errors import SdflowError
from sdflow.ir.element import Element
from sdflow.ir.maps import Map
from sdflow.ir.nodes import OUT, Access, Edge, LibraryNode, Node, Tasklet
from sdflow.ir.state import State
from sdflow.ir.tensor import Memlet


def connect(source: Node, target: Node, memlet: Memlet | None = None, port: str | None = None) -> Edge:
    """Join an Access node to a port of a node in the same state, or inside maps of that state.

    Inner Access nodes and the edges on the maps' outsides are made as needed; the innermost edge is returned.
    `port` defaults to the first free one. Without a memlet the edge only orders, and joins any two nodes of a state.
    """
    if memlet is None or memlet.tensor is None:
        if source.parent is not target.parent:
            raise SdflowError("An ordering edge joins two nodes of one state.", remedy="Connect the maps around them.")
        return _add(source, target, Memlet(), "")
    reading = isinstance(source, Access)
    access, node = (source, target) if reading else (target, source)
    if not isinstance(access, Access) or isinstance(node, Access) or access.name != memlet.tensor:
        raise SdflowError(
            f"Data of {memlet.tensor} flows between an Access node of {memlet.tensor} and a node that computes.",
            remedy="To copy between tensors, put a Copy node between them.",
        )
    port = _first_free(node, reading) if port is None else port
    for border, inner in _borders(access, node):
        _join(access, border, Memlet(memlet.tensor), "", reading)
        access = _inner_access(_state(inner), memlet.tensor, reading)
    return _join(access, node, Memlet(memlet.tensor) if isinstance(node, Map) else memlet, port, reading)


def disconnect(edge: Edge) -> None:
    """Remove an edge, and its continuation inside a map. `mend_borders` then removes what led only to it."""
    state, reading = edge.parent, isinstance(edge.source, Access)
    if not isinstance(state, State):
        return
    state.remove(edge)
    node = edge.target if reading else edge.source
    if isinstance(node, Map) and edge.memlet.tensor is not None:
        for access in [a for a in node.all(Access) if a.name == edge.memlet.tensor and a.enclosing(Map) is node]:
            into, out_of = _state(access).edges_into(access), _state(access).edges_from(access)
            for inner in list(into if not reading else () if into else out_of):
                disconnect(inner)
    for end in (edge.source, edge.target):
        _drop_if_loose(end)


def mend_borders(element: Element) -> None:
    """Add and remove edges on the outsides of the maps around an element, until they agree with the bodies."""
    for border in (element, *element.ancestors()):
        if isinstance(border, Map) and isinstance(border.parent, State):
            _mend_side(border, border.uses.reads, reading=True)
            _mend_side(border, border.uses.changes, reading=False)


def _mend_side(border: Map, needed: frozenset[str], reading: bool) -> None:
    state = _state(border)
    edges = [e for e in (state.edges_into(border) if reading else state.edges_from(border)) if e.memlet.tensor]
    for edge in edges:
        if edge.memlet.tensor not in needed:
            state.remove(edge)
            _drop_if_loose(edge.source if reading else edge.target)
    for name in sorted(needed.difference(edge.memlet.name for edge in edges)):
        _join(_outer_access(border, name, reading), border, Memlet(name), "", reading)


def _outer_access(border: Map, name: str, reading: bool) -> Access:
    """The last node of the tensor that the map could read, or a loose one to write; or else a new one."""
    state = _state(border)
    later = nx.descendants(state.network, border)
    for node in reversed(state.nodes):
        fits = node not in later if reading else not state.network.degree(node)
        if isinstance(node, Access) and node.name == name and fits:
            return node
    access = Access(name)
    state.add(access)
    return access


def _drop_if_loose(node: Node) -> None:
    """An Access node that only led an outer tensor through a map's border goes with its last edge."""
    state, border = node.parent, node.enclosing(Map)
    if not isinstance(node, Access) or not isinstance(state, State) or border is None:
        return
    owner = node.owner_of(node.name)
    if owner in list(border.ancestors()) and not state.edges_into(node) and not state.edges_from(node):
        state.remove(node)


def _state(node: Node) -> State:
    if not isinstance(node.parent, State):
        raise SdflowError(f"{node!r} is in no state.", remedy="Add it to a state before connecting it.")
    return node.parent


def _borders(access: Access, node: Node) -> list[tuple[Map, Node]]:
    """The maps between the two, outermost first, each with the next node on the way in."""
    borders: list[tuple[Map, Node]] = []
    while _state(node) is not _state(access):
        border = node.enclosing(Map)
        if border is None:
            raise SdflowError(
                f"The Access node of {access.name} is in another state.",
                remedy="Add one to this state and connect that.",
            )
        borders.append((border, node))
        node = border
    return borders[::-1]


def _inner_access(state: State, name: str, reading: bool) -> Access:
    """Readers share the node that nothing inside has written; each writer gets its own."""
    if reading:
        for node in state.nodes:
            if isinstance(node, Access) and node.name == name and not state.edges_into(node):
                return node
    access = Access(name)
    state.add(access)
    return access


def free_ports(node: Node, reading: bool) -> list[str]:
    """The inputs, or the outputs, that no edge is joined to."""
    ports: tuple[str, ...] = ()
    if isinstance(node, Tasklet):
        ports = tuple(node.ports) if reading else (OUT,)
    elif isinstance(node, LibraryNode):
        ports = node.INPUTS if reading else node.OUTPUTS
    edges = _state(node).edges_into(node) if reading else _state(node).edges_from(node)
    return [port for port in ports if all(edge.port != port for edge in edges)]


def _first_free(node: Node, reading: bool) -> str:
    if isinstance(node, Map):
        return ""
    free = free_ports(node, reading)
    if not free:
        side = "input" if reading else "output"
        raise SdflowError(f"{node!r} has no free {side}.", node.nearest_location, "Remove an edge, or add a port.")
    return free[0]


def _join(access: Access, node: Node, memlet: Memlet, port: str, reading: bool) -> Edge:
    return _add(access, node, memlet, port) if reading else _add(node, access, memlet, port)


def _add(source: Node, target: Node, memlet: Memlet, port: str) -> Edge:
    state = _state(source)
    for edge in state.edges_from(source):
        if (edge.target, edge.memlet, edge.port) == (target, memlet, port):
            return edge
    edge = Edge(source, target, memlet, port)
    state.add(edge)
    return edge
