"""The words on boxes and links."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from sdflow import ir
from sdflow.analysis import Mode, facts_at, footprint
from sdflow.analysis.kernel_names import kernel_names
from sdflow.files.pictures.style import printable, wrapped
from sdflow.files.spec import UnknownNode
from sdflow.ir.connecting import free_ports
from sdflow.ir.declarations import properties_of
from sdflow.ir.dtypes import dtype_name
from sdflow.symbolic import ZERO, Expr, Func, Range, Subset, at_least
from sdflow.symbolic.estimates import atoms_of

_LONGEST_BADGE, _MOST_ASSIGNMENTS, _MOST_SOCKETS = 40, 12, 12
_MOST_UNFOLDED_NODES = 60


class Caption(NamedTuple):
    """`tone` names a colour of the theme. `details` are set smaller than the `title`.

    name     of a kernel, which is shown at any zoom
    sockets  the input ports that no edge is joined to
    """

    tone: str
    title: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    badge: str = ""
    name: str = ""
    sockets: tuple[str, ...] = ()


def caption(element: ir.Element, folded: bool = False, remark: str = "") -> Caption:
    tone, title, details, badge = _words(element)
    name = names_in(element.graph).get(element.id, "") if element.graph else ""
    if name and element.graph and (element.graph.sources or folded):
        title, details = (name, [title]) if folded else (f"{name}: {title}", details)
    if element.label and not isinstance(element, ir.State):
        details = [*details, element.label]
    if folded:
        count = len(element.all(ir.Node)) - isinstance(element, ir.Node)
        details = [*details, f"{count} node{'s' * (count != 1)} inside"]
    lines = tuple(line for detail in (*details, remark) for line in wrapped(detail))
    has_ports = isinstance(element, ir.Tasklet | ir.LibraryNode) and isinstance(element.parent, ir.State)
    sockets = free_ports(element, reading=True)[:_MOST_SOCKETS] if has_ports and isinstance(element, ir.Node) else []
    return Caption(tone, tuple(wrapped(title)), lines, printable(badge[:_LONGEST_BADGE]), name, tuple(sockets))


@ir.cached_on_graph
def names_in(graph: ir.Graph) -> Mapping[int, str]:
    """A graph that is still being drawn may have no kernels yet."""
    with contextlib.suppress(Exception):
        return kernel_names(graph)
    return {}


def kernels_to_fold(graph: ir.Graph) -> frozenset[int]:
    """A large graph is first shown as its kernels."""
    is_large = len(graph.all(ir.Node)) > _MOST_UNFOLDED_NODES
    kernels = ir.maps_below(graph) if is_large else []
    return frozenset(kernel.id for kernel in kernels if len(kernels) > 1)


def _words(element: ir.Element) -> tuple[str, str, list[str], str]:
    match element:
        case ir.Access():
            return _access_words(element)
        case ir.Tasklet():
            return "plain", str(element.expression), [], ""
        case ir.Map():
            title = f"map {', '.join(map(str, element.params))}" if element.params else "scope"
            schedule = str(element.schedule or "")
            return schedule or "map", title, [*map(str, (*element.derived, *element.bindings))], schedule
        case UnknownNode():
            return "library", element.type_name, ["plug-in not imported"], ""
        case ir.Communication():
            return "mpi_rank", type(element).__name__, [s for s in _settings(element) if not s.endswith(": 0")], "MPI"
        case ir.LibraryNode():
            return "library", type(element).__name__, list(_settings(element)), ""
        case ir.State():
            return "plain", element.label or "state", [], ""
        case ir.StateGraph(parent=ir.Branch(then=then)):
            return "branch", "then" if element is then else "else", [], ""
    tone = "loop" if isinstance(element, ir.Loop | ir.Break | ir.Continue) else "branch"
    return "plain" if isinstance(element, ir.Allocate | ir.Swap) else tone, ir.title(element), [], ""


def _access_words(access: ir.Access) -> tuple[str, str, list[str], str]:
    owner = access.owner_of(access.name)
    if owner is None:
        return "wcr", access.name, ["not declared"], ""
    tensor = owner.tensors[access.name]
    shape = f"[{', '.join(map(str, tensor.shape))}]" if tensor.shape else ""
    storage = "" if tensor.storage == ir.Storage.HOST else f" · {tensor.storage}"
    block = [str(tensor.blocked)] if tensor.blocked else []
    return str(tensor.storage), access.name, [dtype_name(tensor.dtype) + shape + storage, *block], ""


def _settings(node: ir.LibraryNode) -> Iterable[str]:
    common = properties_of(ir.LibraryNode)
    for name, value in node.properties().items():
        if name not in common and value is not None and value != ():
            yield f"{name}: {', '.join(map(str, value)) if isinstance(value, tuple) else value}"


@ir.cached_on_contents
def resolved_writes(element: ir.Element) -> Mapping[str, ir.Combiner]:
    """The tensors that are updated through a WCR somewhere inside an element."""
    found: dict[str, ir.Combiner] = {}
    for child in element.children():
        if isinstance(child, ir.Edge) and child.memlet.tensor and child.memlet.wcr:
            found[child.memlet.tensor] = child.memlet.wcr
        elif child.CHILDREN:
            found.update(resolved_writes(child))
    return found


def transition_label(jump: ir.Transition) -> tuple[str, ...]:
    """A line for its condition, and one for each assignment."""
    parts = ir.title(jump).split("; ", _MOST_ASSIGNMENTS)
    return tuple(line for part in parts for line in wrapped(part))


def edge_label(edge: ir.Edge, combiner: ir.Combiner | None, subset: Subset | None) -> str:
    """The memlet, with its port where the node has a choice of them, and with its WCR."""
    reading = isinstance(edge.source, ir.Access)
    node = edge.target if reading else edge.source
    part = _subset_text(subset, isinstance(node, ir.Map))
    has_choice = isinstance(node, ir.LibraryNode) and len(node.INPUTS if reading else node.OUTPUTS) > 1
    port = f"{edge.port}: " if edge.port and (has_choice or (reading and isinstance(node, ir.Tasklet))) else ""
    return f"{port}{edge.memlet.tensor}{part}" + (f" ({combiner})" if combiner else "")


@lru_cache(maxsize=4096)
def _subset_text(subset: Subset | None, is_footprint: bool) -> str:
    """A footprint has a range in every dimension, and those of one element read better as an index."""
    if subset is None or not (subset.indices or subset.shape):
        return ""
    parts = subset.box() if is_footprint else None
    if parts is None:
        return f"[{subset}]"
    return f"[{', '.join(str(part.start if isinstance(part, Range) and part.length == 1 else part) for part in parts)}]"


def subset_of(edge: ir.Edge) -> Subset | None:
    """What an edge carries, as simply as the assumptions allow. On a map's outside, that comes from its body."""
    reading, tensor, subset = isinstance(edge.source, ir.Access), edge.memlet.tensor, edge.memlet.subset
    node = edge.target if reading else edge.source
    # Analysis presumes a well-formed body, and a graph that is still being drawn must have a picture too.
    with contextlib.suppress(Exception):
        if isinstance(node, ir.Map) and tensor is not None:
            return _within_tensor(footprint(node, tensor, "read" if reading else _writing(node, tensor)), edge)
        if subset and any(map(_has_functions, (*subset.indices, *subset.shape))):
            simplify = facts_at(node).simplify
            return Subset(tuple(map(simplify, subset.indices)), tuple(map(simplify, subset.shape)))
    return subset


def _writing(node: ir.Map, tensor: str) -> Mode | None:
    if tensor not in resolved_writes(node):
        return "write"
    return None if tensor in node.uses.writes else "update"


def _within_tensor(box: Subset, edge: ir.Edge) -> Subset:
    """Whole tiles reach past the ends of a tensor, where their guards keep them from touching it."""
    parts = []
    for part, extent in zip(box.box() or (), edge.tensor(edge.memlet.name).shape, strict=True):
        assert isinstance(part, Range)
        covers = _has_functions(part.stop) and facts_at(edge).proves(at_least(part.stop, extent))
        is_before = part.start.is_constant and part.start.offset < 0
        is_before |= _has_functions(part.start) and facts_at(edge).proves(at_least(0, part.start))
        parts.append(Range(ZERO if is_before else part.start, extent if covers else part.stop))
    return Subset.of(*parts)


def _has_functions(value: Expr) -> bool:
    return any(isinstance(atom, Func) for atom in atoms_of(value))
