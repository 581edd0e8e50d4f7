"""PermuteMap."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Graph, Map, title
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.maps.nesting import has_parameters, maps_with_parameters, parameter


@dataclass(frozen=True)
class PermuteMap(Transformation[Map]):
    """Put the parameters of a map in another order. The last one varies fastest.

    before: map i, j: body
    after:  map j, i: body

    order  the names of all parameters; reversed by default

    Returns the map.
    """

    order: tuple[str, ...] = ()

    def sites(self, graph: Graph) -> Iterable[Map]:
        return maps_with_parameters(graph, 2)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if self.order and len(self.order) != len(site.params):
            return Refusal(f"the order must name all {len(site.params)} parameters of {title(site)}.")
        return has_parameters(site, self.order) or schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        site.params = tuple(parameter(site, name) for name in self.order) or site.params[::-1]
        return site
