"""SeparateMap."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Graph, Map, title
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.maps.nesting import NestedMaps, maps_with_parameters
from sdflow.transformations.maps.split import nest_inside


@dataclass(frozen=True)
class SeparateMap(Transformation[Map]):
    """Make two nested maps of one.

    before: map i, j: body
    after:  map i: map j: body

    count  how many parameters stay outside. With none or all of them, one of the two maps is a plain scope

    Returns (outer, inner). The outer map is the one that was given.
    """

    count: int = 1

    def sites(self, graph: Graph) -> Iterable[Map]:
        return maps_with_parameters(graph, self.count + 1)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if not 0 <= self.count <= len(site.params):
            return Refusal(f"{title(site)} can keep 0 to {len(site.params)} parameters, not {self.count}.")
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> NestedMaps:
        return nest_inside(site, site.params[: self.count], site.params[self.count :])
