"""Edits that move elements: within their scope, into another, into a new map, and through the clipboard."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.files import dumps, loads
from sdflow.gui.model.declaring import declare_symbols, graph_of, rename_inside
from sdflow.gui.model.drawing import body_at, outermost, put, state_at, take_out, wrapping_map
from sdflow.gui.model.notes import unpin
from sdflow.gui.model.ports import state_of, tensor_at
from sdflow.ir.connecting import mend_borders
from sdflow.ir.rewriting import duplicate


def siblings(elements: Iterable[ir.Element]) -> list[ir.Node | ir.Block]:
    parts = [element for element in outermost(elements) if isinstance(element, ir.Node | ir.Block)]
    if not parts or any(part.parent is not parts[0].parent for part in parts):
        raise SdflowError("This takes nodes of one state, or blocks of one body.", remedy="Select those first.")
    assert parts[0].parent is not None
    return [part for part in parts[0].parent.children() if isinstance(part, ir.Node | ir.Block) and part in parts]


def move_into(elements: Iterable[ir.Element], place: ir.Element) -> list[ir.Element]:
    """Edges follow wherever they can: among the moved nodes, and from outside across the borders of maps."""
    parts, graph = siblings(elements), graph_of(place)
    if any(part is place or part in place.ancestors() for part in parts):
        raise SdflowError("Nothing can be moved into itself.")
    origin = parts[0].parent
    assert origin is not None
    owners = {a.name: owner for part in parts for a in part.all(ir.Access) if (owner := origin.owner_of(a.name))}
    if isinstance(origin, ir.State):
        _move_nodes([part for part in parts if isinstance(part, ir.Node)], origin, state_at(place))
    else:
        body = body_at(place)
        for part in parts:
            take_out(part)
            put(part, body)
    for name, owner in owners.items():
        _keep_in_sight(parts[0], name, owner)
    for changed in (origin, *parts):
        mend_borders(changed)
    unpin(graph, [part.id for part in parts])
    return list(parts)


def _move_nodes(nodes: Sequence[ir.Node], origin: ir.State, state: ir.State) -> None:
    moving = set(nodes)
    edges = [edge for edge in origin.edges if edge.source in moving or edge.target in moving]
    origin.remove(*nodes)
    state.add(*nodes, *(edge for edge in edges if edge.source in moving and edge.target in moving))
    for edge in edges:
        if edge.parent is None:
            with contextlib.suppress(SdflowError):
                ir.connect(*_reachable_ends(edge), edge.memlet, edge.port)


def _reachable_ends(edge: ir.Edge) -> tuple[ir.Node, ir.Node]:
    """An edge that only orders cannot cross a border, so it goes to the map."""

    def beside(node: ir.Node, other: ir.Node) -> ir.Node:
        return next((m for m in node.ancestors() if isinstance(m, ir.Map) and m.parent is other.parent), node)

    if edge.memlet.tensor is not None:
        return edge.source, edge.target
    return beside(edge.source, edge.target), beside(edge.target, edge.source)


def _keep_in_sight(part: ir.Element, name: str, owner: ir.Scope) -> None:
    """A tensor moves out to a scope around both its old users and the part that has left."""
    if tensor_at(part, name) is None:
        around = list(part.ancestors())
        next(s for s in owner.ancestors() if isinstance(s, ir.Scope) and s in around).declare(owner.tensors[name])
        owner.undeclare(name)


def wrap_in_map(elements: Iterable[ir.Element]) -> list[ir.Element]:
    """Of the tensors, just those between two of the wrapped nodes go inside."""
    nodes = [part for part in siblings(elements) if isinstance(part, ir.Node) and not isinstance(part, ir.Access)]
    if not nodes:
        raise SdflowError("A map goes around nodes that compute.", remedy="Select tasklets, library nodes or maps.")
    state, border = state_of(nodes[0]), wrapping_map(nodes[0])
    written = dict.fromkeys(edge.target for node in nodes for edge in state.edges_from(node))
    between = [
        node
        for node in written
        if isinstance(node, ir.Access) and any(edge.target in nodes for edge in state.edges_from(node))
    ]
    readers = [edge for node in between for edge in state.edges_from(node) if edge.target not in nodes]
    state.add(border)
    move_into([*nodes, *between], border)
    for edge in readers:
        outer = next((e.target for e in state.edges_from(border) if e.memlet.tensor == edge.memlet.tensor), None)
        if outer and edge.memlet.tensor:
            ir.connect(outer, edge.target, edge.memlet, edge.port)
    return [border]


def copied(elements: Iterable[ir.Element]) -> str:
    """The text of a graph that holds copies of the elements, the tensors at their edges, and their declarations."""
    parts = siblings(elements)
    holder, graph = parts[0].parent, graph_of(parts[0])
    if isinstance(holder, ir.State):
        kept: set[ir.Element] = set(parts)
        edges = [e for e in holder.edges if e.memlet.tensor and _computing_end(e) in kept]
        kept.update(end for edge in edges for end in (edge.source, edge.target))
    else:
        kept = set(parts)
    assert holder is not None
    copy = duplicate(holder)
    assert isinstance(copy, ir.State | ir.StateGraph)
    pairs = list(zip(holder.children(), copy.children(), strict=True))
    copy.remove(*(new for old, new in pairs if isinstance(old, ir.Node | ir.Block) and old not in kept))  # type: ignore[arg-type]
    body = ir.StateGraph((copy,)) if isinstance(copy, ir.State) else copy
    names = sorted(body.uses.tensors.union(access.name for access in body.all(ir.Access)))
    tensors = {name: tensor for name in names if (tensor := tensor_at(holder, name))}
    name = "nodes" if isinstance(holder, ir.State) else "blocks"
    return dumps(ir.Graph(name, symbols=graph.symbols, tensors=tensors, body=body))


def _computing_end(edge: ir.Edge) -> ir.Node:
    return edge.target if isinstance(edge.source, ir.Access) else edge.source


def paste(text: str, place: ir.Element) -> list[ir.Element]:
    """A tensor of the same name, dtype and shape is shared. Other names that clash are changed."""
    fragment, graph = loads(text, "The clipboard"), graph_of(place)
    only = fragment.body.blocks[0] if len(fragment.body.blocks) == 1 and fragment.name != "blocks" else None
    holder = state_at(place) if isinstance(only, ir.State) else body_at(place)
    namer = ir.Namer(graph.namer().taken | fragment.namer().taken)
    new = [t for t in fragment.tensors.values() if not _same_array(t, tensor_at(holder, t.name))]
    outer_indices = {name for scope in holder.ancestors() if isinstance(scope, ir.Nest) for name in scope.indices}
    in_sight = outer_indices.union(graph.symbols, *(s.tensors for s in holder.ancestors() if isinstance(s, ir.Scope)))
    clashing = (ir.declared_names(fragment.body) & in_sight) | ({t.name for t in new} & graph.namer().taken)
    names = {name: namer.fresh(name) for name in sorted(clashing)}
    rename_inside(fragment, names)
    if new:
        (holder.enclosing(ir.Map) or graph).declare(*(replace(t, name=names.get(t.name, t.name)) for t in new))
    declare_symbols(graph, fragment.uses.symbols & set(fragment.symbols))
    parts = list(duplicate(only if isinstance(only, ir.State) else fragment.body).children())
    holder.add(*parts)  # type: ignore[arg-type]
    mend_borders(holder)
    return [part for part in parts if isinstance(part, ir.Node | ir.Block)]


def _same_array(tensor: ir.Tensor, other: ir.Tensor | None) -> bool:
    return other is not None and (tensor.dtype, tensor.shape) == (other.dtype, other.shape)
