"""What a picture of a graph shows, before anything has a place: boxes inside boxes, and links between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from sdflow import ir
from sdflow.files.pictures.captions import Caption, caption, edge_label, resolved_writes, subset_of, transition_label
from sdflow.files.pictures.style import wrapped
from sdflow.symbolic import Subset

Propagate: TypeAlias = Callable[[ir.Edge], Subset | None]
Form: TypeAlias = Literal["tensor", "tasklet", "library", "jump", "map", "control", "state", "entry", "exit"]

_FORMS: tuple[tuple[type | tuple[type, ...], Form], ...] = (
    (ir.Access, "tensor"),
    (ir.Tasklet, "tasklet"),
    (ir.LibraryNode, "library"),
    (ir.Map, "map"),
    ((ir.Loop, ir.Region, ir.Branch), "control"),
    ((ir.State, ir.StateGraph), "state"),
)


class Link(NamedTuple):
    """An edge or a transition, between positions in its body's boxes."""

    id: int
    source: int
    target: int
    style: Literal["data", "wcr", "order", "transition"]
    label: tuple[str, ...] = ()
    tensor: str = ""
    ends_at_port: bool = False


@dataclass(slots=True)
class Box:
    """An element. The forms `entry` and `exit` are the Access nodes where data crosses a map's bars."""

    id: int
    form: Form
    caption: Caption
    tensor: str = ""
    body: Body | None = None


@dataclass(slots=True)
class Body:
    """The inside of a box. `id` is the state or the state graph that it shows."""

    id: int
    boxes: list[Box] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)


def diagram(
    graph: ir.Graph,
    collapsed: Collection[int] = (),
    propagate: Propagate = subset_of,
    remarks: Mapping[int, str] | None = None,
) -> Body:
    """`propagate` gives the subsets on edges, which takes most of the time. `remarks` adds lines to elements, by id."""
    return _Diagrammer(collapsed, propagate, remarks or {}).blocks(graph.body)


@dataclass(frozen=True)
class _Diagrammer:
    collapsed: Collection[int]
    propagate: Propagate
    remarks: Mapping[int, str]

    def box(self, element: ir.Element) -> Box:
        form: Form = next((form for kind, form in _FORMS if isinstance(element, kind)), "jump")
        folded = bool(element.CHILDREN) and element.id in self.collapsed
        tensor = element.name if isinstance(element, ir.Access) else ""
        words = caption(element, folded, self.remarks.get(element.id, ""))
        return Box(element.id, form, words, tensor, None if folded else self.inside(element))

    def inside(self, element: ir.Element) -> Body | None:
        match element:
            case ir.State():
                return self.dataflow(element)
            case ir.Branch():
                return Body(element.then.id, [self.box(element.then), self.box(element.otherwise)])
            case ir.Nest():
                return self.inside(element.body)
            case ir.StateGraph(blocks=[ir.State() as only], transitions=[]):
                return self.dataflow(only, element.parent if isinstance(element.parent, ir.Map) else None)
            case ir.StateGraph():
                return self.blocks(element)
        return None

    def blocks(self, body: ir.StateGraph) -> Body:
        place = {block: position for position, block in enumerate(body.blocks)}
        links = [
            Link(jump.id, place[jump.source], place[jump.target], "transition", transition_label(jump))
            for jump in body.transitions
            if jump.source in place and jump.target in place
        ]
        return Body(body.id, [self.box(block) for block in body.blocks], links)

    def dataflow(self, state: ir.State, border: ir.Map | None = None) -> Body:
        """With a `border`, the Access nodes at which outer tensors come and go merge into that map's bars."""
        body = Body(state.id)
        place: dict[ir.Node, int] = {}
        ports: dict[tuple[Form, str], int] = {}

        def port(form: Form, access: ir.Access) -> int:
            if (form, access.name) not in ports:
                ports[form, access.name] = len(body.boxes)
                body.boxes.append(Box(access.id, form, Caption(caption(access).tone), access.name))
            return ports[form, access.name]

        outer = [n for n in state.nodes if border and isinstance(n, ir.Access) and n.name not in border.tensors]
        sides = {access: _side(state, access) for access in outer}
        for node in state.nodes:
            if isinstance(node, ir.Access) and (side := sides.get(node)):
                place[node] = port(side, node)
            else:
                place[node] = len(body.boxes)
                body.boxes.append(self.box(node))
        body.links = [self.link(edge, place) for edge in state.edges if edge.source in place and edge.target in place]
        for access in reversed(outer):
            if ("exit", access.name) not in ports and _carry_data(state.edges_into(access)):
                body.links.append(Link(access.id, place[access], port("exit", access), "data", (), access.name))
        return body

    def link(self, edge: ir.Edge, place: Mapping[ir.Node, int]) -> Link:
        tensor, ends = edge.memlet.tensor, (place[edge.source], place[edge.target])
        if tensor is None:
            return Link(edge.id, *ends, "order")
        combiner = edge.memlet.wcr or (resolved_writes(edge.source).get(tensor) if edge.source.CHILDREN else None)
        memlet = edge_label(edge, combiner, self.propagate(edge) or edge.memlet.subset)
        label = (*wrapped(memlet), *wrapped(self.remarks.get(edge.id, "")))
        ends_at_port = bool(edge.port) and isinstance(edge.source, ir.Access)
        return Link(edge.id, *ends, "wcr" if combiner else "data", label, tensor, ends_at_port)


def _carry_data(edges: Iterable[ir.Edge]) -> bool:
    return any(edge.memlet.tensor is not None for edge in edges)


def _side(state: ir.State, access: ir.Access) -> Form | None:
    into, out_of = state.edges_into(access), state.edges_from(access)
    if not into and _carry_data(out_of):
        return "entry"
    return "exit" if not out_of and _carry_data(into) else None
