"""Edits that add, join and delete elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.gui.model.declaring import Role, declare_symbols, drop_if_unused, graph_of, set_role
from sdflow.gui.model.ports import data_edges, retype, state_of, tensor_at
from sdflow.gui.model.values import first_value
from sdflow.ir.connecting import disconnect, free_ports, mend_borders
from sdflow.ir.dtypes import FLOAT32
from sdflow.symbolic import ZERO, Expr, Range, Subset, sym


class Stamp(NamedTuple):
    """An entry of the palette. `make` gets the state or state graph that the element goes into."""

    group: str
    tone: str
    is_node: bool
    make: Callable[[ir.Element], ir.Element]
    tip: str


def stamps() -> dict[str, Stamp]:
    def tensor(role: Role, tip: str) -> Stamp:
        return Stamp("Data", "host", True, partial(_new_tensor, role), tip)

    def declared(cls: type[ir.Element], group: str, tone: str) -> Stamp:
        tip = (cls.__doc__ or cls.__name__).split("\n\n")[0]
        return Stamp(group, tone, issubclass(cls, ir.Node), lambda place: first_value(cls), tip)

    common = ir.Reduce, ir.MatMul, ir.Copy
    return {
        "Argument": tensor("argument", "A tensor that the caller passes in."),
        "Result": tensor("result", "A tensor that the graph returns."),
        "Temporary": tensor("temporary", "A tensor that belongs to the scope it is put in."),
        "Tasklet": Stamp(
            "Compute", "plain", True, lambda _: ir.Tasklet(ir.Port("in0", FLOAT32)), "Computes one value."
        ),
        "Map": Stamp("Compute", "map", True, lambda place: ir.Map((_new_axis(place),)), "Iterations in any order."),
        **{cls.__name__: declared(cls, "Compute", "library") for cls in common},
        "State": Stamp("Control", "plain", False, lambda _: ir.State(), "Holds dataflow. Transitions join states."),
        "Loop": Stamp("Control", "loop", False, lambda place: ir.Loop(_new_axis(place)), "Iterations in order."),
        "Branch": Stamp("Control", "branch", False, lambda _: ir.Branch(ir.const(True)), "Runs one of two bodies."),
        **{cls.__name__: declared(cls, "Control", "loop") for cls in (ir.Break, ir.Continue)},
        **{cls.__name__: declared(cls, "Control", "branch") for cls in (ir.Region, ir.Exit, ir.Raise)},
        **{cls.__name__: declared(cls, "Control", "plain") for cls in (ir.Allocate, ir.Swap)},
        **{
            name: declared(cls, "Library", "library")
            for name, cls in sorted(ir.LIBRARY.items())
            if cls not in common and not issubclass(cls, ir.Communication)  # only Distribute makes those
        },
    }


def add(stamp: Stamp, place: ir.Element) -> list[ir.Element]:
    holder = state_at(place) if stamp.is_node else body_at(place)
    element = stamp.make(holder)
    put(element, holder)
    mend_borders(element)
    return [element]


def put(element: ir.Element, holder: ir.State | ir.StateGraph) -> None:
    """A block that joins a line of blocks goes to its end."""
    if isinstance(holder, ir.State):
        assert isinstance(element, ir.Node)
        holder.add(element)
        return
    assert isinstance(element, ir.Block)
    last = (holder.chain() or (None,))[-1]
    holder.add(element, *([ir.Transition(last, element)] if isinstance(last, ir.Block) else []))


def body_at(place: ir.Element) -> ir.StateGraph:
    """The state graph that a block goes into when it is put on `place`."""
    for element in (place, *place.ancestors()):
        match element:
            case ir.StateGraph():
                return element
            case ir.Nest(body=body) | ir.Branch(then=body):
                return body
    raise SdflowError(f"{place!r} is in no graph.")


def state_at(place: ir.Element) -> ir.State:
    """The state that a node goes into when it is put on `place`. It is made if there is none."""
    state = place if isinstance(place, ir.State) else place.parent if not place.CHILDREN else None
    if isinstance(state, ir.State):
        return state
    body = body_at(place)
    last = (body.chain() or body.blocks or (None,))[-1]
    if not isinstance(last, ir.State):
        last = ir.State()
        put(last, body)
    return last


def _fresh(place: ir.Element, *hints: str) -> str:
    namer = graph_of(place).namer()
    return namer.fresh(next((hint for hint in hints if hint not in namer.taken), hints[0]))


def _size(graph: ir.Graph) -> Expr:
    if not graph.symbols:
        declare_symbols(graph, [_fresh(graph, "N")])
    return sym(next(iter(graph.symbols)))


def _new_axis(place: ir.Element, extent: Expr | int | None = None) -> ir.Axis:
    return ir.Axis(_fresh(place, *"ijkl"), Range.of(_size(graph_of(place)) if extent is None else extent))


def _new_tensor(role: Role, place: ir.Element) -> ir.Access:
    graph = graph_of(place)
    name = _fresh(place, *{"argument": "xabc", "result": "yz"}.get(role, "tuv"))
    border = place.enclosing(ir.Map)
    if role == "temporary" and border:
        border.declare(ir.Tensor(name, FLOAT32, storage=ir.Storage.REGISTER))
    else:
        graph.declare(ir.Tensor(name, FLOAT32, (_size(graph),)))
        set_role(graph, name, role)
    return ir.Access(name)


def wrapping_map(place: ir.Element) -> ir.Map:
    """Its one iteration keeps the meaning of what goes inside."""
    return ir.Map((_new_axis(place, 1),))


def link(source: ir.Element, target: ir.Element, order_only: bool = False, port: str | None = None) -> list[ir.Element]:
    """What dragging from one element to another means. `port` is the input that was aimed at."""
    if isinstance(source, ir.Block):
        return [_transition(source, target)]
    if not isinstance(source, ir.Node) or not isinstance(target, ir.Node) or source is target:
        raise SdflowError("An edge joins two nodes.", remedy="Let go over a tensor, a tasklet or a library node.")
    if order_only:
        return [ir.connect(source, target)]
    if isinstance(source, ir.Map) or isinstance(target, ir.Map):
        raise SdflowError(
            "Data flows through a map's border to the nodes inside.",
            remedy="Connect one of those, or hold Shift for an edge that only orders.",
        )
    if isinstance(source, ir.Access) != isinstance(target, ir.Access):
        return [_flow(source, target, port)]
    between = _between(source, target)
    _flow(source, between)
    _flow(between, target, port)
    return [between]


def _transition(source: ir.Block, target: ir.Element) -> ir.Transition:
    body = source.parent
    block = next((e for e in (target, *target.ancestors()) if e.parent is body), None)
    if not isinstance(block, ir.Block) or not isinstance(body, ir.StateGraph):
        raise SdflowError("A transition joins two blocks of one body.")
    transition = ir.Transition(source, block)
    body.add(transition)
    return transition


def _between(source: ir.Node, target: ir.Node) -> ir.Node:
    """A copy between two tensors, or a tensor between two nodes that compute."""
    outer = source if state_of(source) in target.ancestors() else target
    inner = target if outer is source else source
    if isinstance(source, ir.Access):
        node: ir.Node = ir.Copy()
        state_of(inner).add(node)
        return node
    name = _fresh(outer, "t")
    if isinstance(source, ir.Tasklet) and source.parent is target.parent:
        tensor = ir.Tensor(name, source.expression.dtype, storage=ir.Storage.REGISTER)
    else:
        tensor = ir.Tensor(name, FLOAT32, tuple(a.length for a in _axes_around(inner) if a not in _axes_around(outer)))
    (outer.enclosing(ir.Map) or graph_of(outer)).declare(tensor)
    node = ir.Access(name)
    state_of(outer).add(node)
    return node


def _flow(source: ir.Node, target: ir.Node, port: str | None = None) -> ir.Edge:
    reading = isinstance(source, ir.Access)
    access, node = (source, target) if reading else (target, source)
    assert isinstance(access, ir.Access)
    tensor = tensor_at(access, access.name)
    if tensor is None:
        raise SdflowError(f"{access.name} is not declared.", remedy="Choose a tensor for this node first.")
    if reading and isinstance(node, ir.Tasklet) and not free_ports(node, reading):
        _add_port(node, tensor.dtype)
    named = (name for name in (port, tensor.name) if name in free_ports(node, reading))
    edge = ir.connect(source, target, ir.Memlet(tensor.name, _likely_subset(tensor, node)), next(named, None))
    retype(node)
    mend_borders(node)
    return edge


def _add_port(tasklet: ir.Tasklet, dtype: ir.DType) -> None:
    taken = {*tasklet.ports, *(edge.port for edge in data_edges(tasklet, reading=True))}
    port = ir.Port(next(name for k in range(len(taken) + 1) if (name := f"in{k}") not in taken), dtype)
    try:
        tasklet.expression += port
    except TypeError:
        raise SdflowError("The tasklet has no free input.", remedy="Name another in its expression.") from None


def _axes_around(node: ir.Element) -> list[ir.Axis]:
    nests = reversed(list(node.ancestors()))
    return [a for n in nests for a in (n.axes if isinstance(n, ir.Map) else [getattr(n, "axis", None)]) if a]


def _likely_subset(tensor: ir.Tensor, node: ir.Node) -> Subset:
    """Each dimension takes an enclosing index of its extent. A library node gets all of the others."""
    axes, parts = _axes_around(node), list[Expr | Range]()
    for extent in tensor.shape:
        axis = next((axis for axis in axes if axis.range.stop == extent), None)
        if axis:
            axes.remove(axis)
        parts.append(axis.index if axis else ZERO if isinstance(node, ir.Tasklet) else Range.of(extent))
    return Subset.of(*parts)


def outermost(elements: Iterable[ir.Element]) -> list[ir.Element]:
    """The nodes, blocks, edges and transitions that are not inside another of the elements."""
    parts = dict.fromkeys(element for element in elements if isinstance(element.parent, ir.State | ir.StateGraph))
    return [element for element in parts if not any(outer in parts for outer in element.ancestors())]


def delete(elements: Iterable[ir.Element], undeclare: bool = True) -> list[ir.Element]:
    """Tensors go with their last nodes. Arguments and results go only if that node itself was chosen."""
    for element in outermost(elements):
        holder = element.parent
        if not element.attached or holder is None:
            continue
        names = dict.fromkeys(access.name for access in element.all(ir.Access))
        if isinstance(element, ir.Edge):
            disconnect(element)
        else:
            take_out(element)
        mend_borders(holder)
        for name in names if undeclare else ():
            if isinstance(element, ir.Access) or name not in graph_of(holder).interface:
                drop_if_unused(holder, name)
    return []


def take_out(element: ir.Element) -> None:
    """Remove a node with its edges, or a block with its transitions. A line of blocks closes up."""
    holder = element.parent
    if isinstance(holder, ir.State) and isinstance(element, ir.Node):
        for edge in (*holder.edges_into(element), *holder.edges_from(element)):
            disconnect(edge)
        holder.remove(element)
    elif isinstance(holder, ir.StateGraph) and isinstance(element, ir.Block | ir.Transition):
        line = holder.chain()
        if line is not None and isinstance(element, ir.Block):
            holder.set_chain([item for item in line if item is not element])
        else:
            holder.remove(element)
            holder.blocks = holder.blocks or (ir.State(),)
