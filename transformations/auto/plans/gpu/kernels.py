"""Cut a map into parts at its sweeps."""

from __future__ import annotations

from collections.abc import Sequence

from sdflow.ir import Assign, Graph, Map, Statement
from sdflow.transformations.maps import CollapseMaps, FissionMap
from sdflow.transformations.maps.nesting import NestedMaps, only_inner_map


def split_at_sweeps(graph: Graph, node: Map) -> None:
    """A kernel for each sweep. One that only computes elements becomes one map together with the kept axes."""
    if not node.body.structured:
        return
    fission = FissionMap(_cuts(node.body.statements()))
    if not fission.at or fission.check(graph, node):
        return
    for part in fission.apply(graph, node):
        sweep = only_inner_map(part)
        if sweep and not sweep.uses.updates and not CollapseMaps().check(graph, NestedMaps(part, sweep)):
            CollapseMaps().apply(graph, NestedMaps(part, sweep))


def _cuts(statements: Sequence[Statement]) -> tuple[int, ...]:
    """Before each later sweep and the resets of its accumulators, and after a sweep that has none."""
    sweeps = [(at, statement) for at, statement in enumerate(statements) if isinstance(statement, Map)]
    cuts: set[int] = set()
    for at, sweep in sweeps:
        start = at
        while start and isinstance(reset := statements[start - 1], Assign) and reset.target.name in sweep.uses.updates:
            start -= 1
        if at != sweeps[0][0]:
            cuts.add(start)
        if not sweep.uses.updates:
            cuts |= {at, at + 1}
    return tuple(sorted(cuts - {0, len(statements)}))
