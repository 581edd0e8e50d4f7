"""InterchangeMaps."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Graph
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.maps.nesting import NestedMaps, can_renest, nests_perfectly, perfectly_nested_maps, renest


@dataclass(frozen=True)
class InterchangeMaps(Transformation[NestedMaps]):
    """Swap a map with the only map inside it.

    before: map i: map j: body
    after:  map j: map i: body

    Returns (outer, inner) as they are afterwards. Each map keeps its parameters and its schedule.
    """

    def sites(self, graph: Graph) -> Iterable[NestedMaps]:
        return perfectly_nested_maps(graph)

    def check(self, graph: Graph, site: NestedMaps) -> Refusal | None:
        outer, inner = site
        return (
            nests_perfectly(outer, inner)
            or can_renest(site, [inner.params, outer.params])
            or schedules_survive(self, graph, site)
        )

    def rewrite(self, graph: Graph, site: NestedMaps) -> NestedMaps:
        outer, inner = site
        renest(site, [inner, outer], [inner.params, outer.params])
        return NestedMaps(inner, outer)
