"""Choose the clean-ups that the stages share."""

from __future__ import annotations

from sdflow.ir import Graph, Loop, Map
from sdflow.transformations.cleanup import OpenScope, PropagateScalars, RemoveCommonSubexpressions, RemoveDeadCode
from sdflow.transformations.control import HoistInvariant
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.data import PromoteElements

_WORTH_HOISTING = 4
"""The cost of a division, in additions. The C++ compiler moves cheaper expressions, where that helps."""


def open_scopes(graph: Graph) -> None:
    for site in list(OpenScope().sites(graph)):
        if site.attached and not (isinstance(site, Map) and _is_whole_reduction(site)):
            attempt(OpenScope(), graph, site)


def _is_whole_reduction(node: Map) -> bool:
    """Outside other maps, the scope around a sweep and its accumulators makes them one kernel."""
    return node.enclosing(Map) is None and bool(node.tensors) and all(not t.shape for t in node.tensors.values())


def forward_scalars(graph: Graph) -> None:
    PropagateScalars().apply_everywhere(graph)
    RemoveDeadCode().apply_everywhere(graph)


def share_values(graph: Graph) -> None:
    """Sharing one value can show that two others, or two totals, are the same."""
    while RemoveCommonSubexpressions().apply_everywhere(graph):
        forward_scalars(graph)


def hoist_invariants(graph: Graph) -> None:
    hoist = HoistInvariant(_WORTH_HOISTING)
    nests = [nest for nest in hoist.sites(graph) if isinstance(nest, Loop) or nest.enclosing(Map)]
    if sum(attempt(hoist, graph, nest) for nest in nests):
        forward_scalars(graph)


def promote_elements(graph: Graph) -> None:
    """Keep in a register each element that a loop inside a map uses on every trip."""
    for loop in graph.all(Loop):
        if loop.enclosing(Map):
            attempt(PromoteElements(), graph, loop)
