"""Questions about where data goes, and where an element came from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sdflow import ir
from sdflow.gui.model.ports import data_edges, tensor_at


class Trace(NamedTuple):
    """The ids of a tensor's Access nodes, and of the edges and nodes that read it and that write it."""

    accesses: list[int]
    readers: list[int]
    writers: list[int]


def tensor_named_by(element: ir.Element) -> str | None:
    if isinstance(element, ir.Edge):
        return element.memlet.tensor
    return element.name if isinstance(element, ir.Access) else None


def trace(place: ir.Element, name: str) -> Trace:
    found = Trace([], [], [])
    for element in (place.owner_of(name) or place.graph or place).walk():
        if isinstance(element, ir.Access) and element.name == name:
            found.accesses.append(element.id)
        elif isinstance(element, ir.Edge) and element.memlet.tensor == name:
            reading = isinstance(element.source, ir.Access)
            node = element.target if reading else element.source
            ids = [element.id] if isinstance(node, ir.Map) else [element.id, node.id]
            (found.readers if reading else found.writers).extend(ids)
    return found


def whole_edge(edge: ir.Edge) -> list[ir.Edge]:
    """The pieces of an edge, through the borders of maps, from the real producer to the real consumers."""
    return [*_outward(edge), edge, *_inward(edge)] if edge.memlet.tensor else [edge]


def _outward(edge: ir.Edge) -> Iterator[ir.Edge]:
    reading, border = isinstance(edge.source, ir.Access), edge.enclosing(ir.Map)
    for outer in data_edges(border, reading) if border else ():
        if outer.memlet.tensor == edge.memlet.tensor:
            yield outer
            yield from _outward(outer)


def _inward(edge: ir.Edge) -> Iterator[ir.Edge]:
    reading = isinstance(edge.source, ir.Access)
    for inner in (edge.target if reading else edge.source).all(ir.Edge):
        if inner.memlet.tensor == edge.memlet.tensor and isinstance(inner.source, ir.Access) == reading:
            yield inner


def describe(element: ir.Element) -> list[str]:
    """The lines of a tooltip."""
    lines = [ir.title(element) or type(element).__name__, element.label]
    if tensor := tensor_at(element, tensor_named_by(element)):
        lines = [str(tensor), element.label] if isinstance(element, ir.Access) else [*lines, str(tensor)]
    if isinstance(element, ir.Scope):
        lines += [f"owns {tensor}" for tensor in list(element.tensors.values())[:8]]
    if location := element.nearest_location:
        lines.append(f"{location}  {location.text.strip()}")
    return [line[:200] for line in lines if line]
