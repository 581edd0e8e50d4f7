"""FoldUpdates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sdflow.errors import Refusal
from sdflow.ir import Assign, Graph, Map, Statement, title, uses_of
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured, schedules_survive


@dataclass(frozen=True)
class FoldUpdates(Transformation[Map]):
    """Write an element once, where a map's body sets it and then updates it.

    before: map i: y[i] = 0; ...; y[i] (add)= total
    after:  map i: ...; y[i] = 0 + total

    Returns the map.
    """

    def sites(self, graph: Graph) -> Iterable[Map]:
        return [node for node in graph.all(Map) if node.body.uses.updates & node.body.uses.writes]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if refusal := is_structured(site):
            return refusal
        if _next_fold(site.body.statements()) is None:
            return Refusal(f"{title(site)} updates no element straight after setting it.")
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        statements = list(site.body.statements())
        while fold := _next_fold(statements):
            first, second, folded = fold
            statements[second] = folded
            del statements[first]
        site.body.set_statements(statements)
        return site


def _next_fold(statements: Sequence[Statement]) -> tuple[int, int, Assign] | None:
    """The places of a write and of its update, and what does both."""
    for first, write in enumerate(statements):
        if not isinstance(write, Assign) or write.target.wcr:
            continue
        for second, later in enumerate(statements[first + 1 :], first + 1):
            if isinstance(later, Assign) and later.target.wcr and later.element == write.element:
                if write.target.name in later.uses.reads:
                    break
                value = later.target.wcr.combined(write.value, later.value)
                return first, second, replace(later, target=write.target, value=value)
            uses = uses_of(later)
            disturbs = write.target.name in uses.tensors or uses.changes & write.uses.reads
            if disturbs or not isinstance(later, Assign | Map):
                break
    return None
