"""Perfect nests of maps, and the one rewrite behind splitting, tiling and reordering them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sdflow.errors import Refusal
from sdflow.ir import Axis, Binding, Derivation, Graph, Map, Search, StateGraph, title, uses_of
from sdflow.transformations.core.editing import Place


class NestedMaps(NamedTuple):
    outer: Map
    inner: Map


def maps_with_parameters(graph: Graph, at_least: int = 1) -> list[Map]:
    return [node for node in graph.all(Map) if len(node.params) >= at_least]


def maps_with_several_sweeps(graph: Graph) -> Iterator[Map]:
    return (node for node in graph.all(Map) if len(node.inner_maps()) > 1)


def maps_with_parameter(graph: Graph, name: str) -> list[Map]:
    """The maps that have this parameter, or any if the name is empty."""
    return [node for node in graph.all(Map) if any(name in ("", axis.name) for axis in node.params)]


def only_inner_map(outer: Map) -> Map | None:
    statements = outer.body.statements() if outer.body.structured else ()
    return statements[0] if len(statements) == 1 and isinstance(statements[0], Map) else None


def perfectly_nested_maps(graph: Graph) -> Iterator[NestedMaps]:
    return (NestedMaps(outer, inner) for outer in graph.all(Map) if (inner := only_inner_map(outer)))


def parameter(node: Map, name: str) -> Axis:
    """The parameter of this name, or else the last one."""
    return next((axis for axis in node.params if axis.name == name), node.params[-1])


def has_parameters(node: Map, names: Sequence[str]) -> Refusal | None:
    """The names are different parameters of the map, which has at least one."""
    known = [axis.name for axis in node.params]
    if not known:
        return Refusal("the map has no parameters.")
    for name in names:
        if name not in known:
            return Refusal(f"{title(node)} has no parameter {name}.", remedy=f"It has {', '.join(known)}.")
        if names.count(name) > 1:
            return Refusal(f"{name} is named twice.")
    return None


def nests_perfectly(outer: Map, inner: Map) -> Refusal | None:
    if only_inner_map(outer) is inner:
        return None
    return Refusal(f"{title(inner)} is not all that {title(outer)} does.", remedy="Apply FissionMap first.")


def bindings_can_repeat(node: Map) -> Refusal | None:
    """What the header reads would be the same if it were read again, in the middle of the body."""
    if changed := sorted(node.header_uses.reads & node.body.uses.changes):
        return Refusal(f"{title(node)} takes an index from {changed[0]}, which its body changes.")
    return None


def can_renest(nest: Sequence[Map], groups: Sequence[Sequence[Axis]]) -> Refusal | None:
    """Whether a perfect nest can have its parameters in these groups, outermost first.

    No dependence can forbid it: the iterations of every map are independent, so all those of the nest are.
    """
    for outer in nest[:-1]:
        if outer.tensors:
            return Refusal(f"the iterations inside {title(outer)} share its tensor {next(iter(outer.tensors))}.")
        if refusal := bindings_can_repeat(outer):
            return refusal
    pending = {name for node in nest for name in node.indices}
    headers = _distributed(nest, groups)
    for group, (derived, bindings) in zip(groups, headers, strict=False):
        for axis in group:
            if needed := sorted(axis.range.symbols & pending):
                return Refusal(f"the range {axis} depends on {needed[0]}, so it has to stay inside that map.")
        pending -= {axis.name for axis in (*group, *(axis for d in derived for axis in d.axes))}
        pending -= {binding.name for binding in bindings}
    if late := headers[-1][0]:
        return Refusal(f"the range of {late[0].axes[0].name} is read from data, so its map has to stay further inside.")
    return None


def renest(
    nest: Sequence[Map], maps: Sequence[Map], groups: Sequence[Sequence[Axis]], derived: Sequence[Derivation] = ()
) -> None:
    """Put `maps`, with these groups of parameters, in the place of a perfect nest. They may be old or new.

    `derived` says how to get the parameters that are gone. Each derived index goes to the first map that can compute
    it, and so does a binding that a range needs; other bindings, tensors and the body go to the last.
    """
    place, body, tensors = Place(nest[0]), nest[-1].body, nest[-1].tensors
    headers = _distributed(nest, groups, derived)[:-1]
    for node, group, (share, bindings) in reversed(list(zip(maps, groups, headers, strict=True))):
        node.params, node.derived, node.bindings, node.tensors = tuple(group), tuple(share), tuple(bindings), tensors
        node.location = node.location or nest[0].location
        node.body = body
        if node is not maps[0]:
            body, tensors = StateGraph.of([node]), {}
    if maps[0] is not nest[0]:
        place.fill([maps[0]])


def _distributed(
    nest: Sequence[Map], groups: Sequence[Sequence[Axis]], added: Sequence[Derivation] = ()
) -> list[tuple[list[Derivation], list[Binding]]]:
    """The derived indices and bindings of each group's map, and last those that no map can compute."""
    parts: list[Derivation | Binding] = [*added, *(part for node in nest for part in (*node.derived, *node.bindings))]
    in_ranges = frozenset().union(
        *(axis.range.symbols for group in groups for axis in group),
        *(part.symbols for part in parts if not isinstance(part, Binding)),
    )
    early = needed_bindings([part for part in parts if isinstance(part, Binding)], in_ranges)
    depth = {axis.name: at for at, group in enumerate(groups) for axis in group}
    headers: list[tuple[list[Derivation], list[Binding]]] = [([], []) for _ in range(len(groups) + 1)]
    guarded, bound = 0, set()
    for part in parts:
        # A map derives its indices before it binds.
        after = (depth.get(name, 0) + (name in bound and not isinstance(part, Binding)) for name in part.symbols)
        # What reads memory stays behind the guards that it was behind.
        at = min(max(guarded if isinstance(part, Search | Binding) else 0, *after, 0), len(groups))
        if isinstance(part, Binding):
            depth[part.name] = at if part in early else max(at, len(groups) - 1)
            headers[depth[part.name]][1].append(part)
            bound.add(part.name)
        else:
            depth.update({axis.name: at for axis in part.axes})
            headers[at][0].append(part)
            guarded = max(guarded, at)
    return headers


def needed_bindings(bindings: Sequence[Binding], symbols: frozenset[str]) -> tuple[Binding, ...]:
    """The bindings that give the symbols their values."""
    kept: list[Binding] = []
    for binding in reversed(bindings):
        if binding.name in symbols:
            kept.insert(0, binding)
            symbols |= uses_of(binding).symbols
    return tuple(kept)
