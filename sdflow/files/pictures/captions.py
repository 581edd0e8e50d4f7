"""The words on boxes and links."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from sdflow import ir
from sdflow.analysis import footprint
from sdflow.files.pictures.style import printable, wrapped
from sdflow.files.spec import UnknownNode
from sdflow.ir.declarations import properties_of
from sdflow.ir.dtypes import dtype_name
from sdflow.symbolic import Range, Subset

_LONGEST_BADGE, _MOST_ASSIGNMENTS = 40, 12


class Caption(NamedTuple):
    """`tone` names a colour of the theme. `details` are set smaller than the `title`."""

    tone: str
    title: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    badge: str = ""


def caption(element: ir.Element, folded: bool = False) -> Caption:
    tone, title, details, badge = _words(element)
    if element.label and not isinstance(element, ir.State):
        details = [*details, element.label]
    if folded:
        count = len(element.all(ir.Node)) - isinstance(element, ir.Node)
        details = [*details, f"{count} node{'s' * (count != 1)} inside"]
    lines = tuple(line for detail in details for line in wrapped(detail))
    return Caption(tone, tuple(wrapped(title)), lines, printable(badge[:_LONGEST_BADGE]))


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
    """What an edge carries. On a map's outside, that is propagated from its body."""
    reading, tensor = isinstance(edge.source, ir.Access), edge.memlet.tensor
    node = edge.target if reading else edge.source
    if not isinstance(node, ir.Map) or tensor is None:
        return edge.memlet.subset
    # Analysis presumes a well-formed body, and a graph that is still being drawn must have a picture too.
    with contextlib.suppress(Exception):
        if reading:
            return footprint(node, tensor, "read")
        if tensor in resolved_writes(node):
            return footprint(node, tensor, None if tensor in node.uses.writes else "update")
        return footprint(node, tensor, "write")
    return None
