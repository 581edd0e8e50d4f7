"""The cut that the planners of both targets make before they move a map inside its sweeps."""

from __future__ import annotations

from sdflow.ir import Element, Graph, Map
from sdflow.transformations.maps import FissionMap


def pieces(graph: Graph, node: Map, nests: tuple[type[Element], ...] = (Map,)) -> tuple[Map, ...]:
    """Give each inner nest, and each run of other statements, a copy of the map around it."""
    is_nest = [isinstance(statement, nests) for statement in node.body.statements()]
    cuts = tuple(at for at in range(1, len(is_nest)) if is_nest[at - 1] or is_nest[at])
    parts: tuple[Map, ...] = FissionMap(cuts).apply(graph, node) if cuts else (node,)
    return parts
