"""FlattenMap."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Axis, Fuse, Graph, Map
from sdflow.symbolic import Range, product
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import index_namer, not_negative
from sdflow.transformations.maps.nesting import has_parameters, maps_with_parameters, parameter
from sdflow.transformations.maps.split import names_are_free


@dataclass(frozen=True)
class FlattenMap(Transformation[Map]):
    """Run through several parameters of a map with one.

    before: map i in 0:M, j in 0:N: body
    after:  map ij in 0:M*N: (i, j) = unravel(ij); body

    indices  the parameters, the fastest last; all by default. The new one takes the place of the last
    name     for the new parameter

    Returns the map. A single parameter is left as it is.
    """

    indices: tuple[str, ...] = ()
    name: str = ""

    def sites(self, graph: Graph) -> Iterable[Map]:
        return [node for node in maps_with_parameters(graph, 2) if not has_parameters(node, self.indices)]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        return (
            has_parameters(site, self.indices)
            or names_are_free([self.name] if self.name else [], 1, site)
            or schedules_survive(self, graph, site)
        )

    def rewrite(self, graph: Graph, site: Map) -> Map:
        axes = tuple(parameter(site, name) for name in self.indices) or site.params
        if len(axes) > 1:
            name = self.name or index_namer(site).fresh("".join(axis.name for axis in axes))
            # Two empty ranges would have a positive product.
            fused = Axis(name, Range.of(product(not_negative(axis.length, site) for axis in axes)))
            site.params = tuple(fused if axis is axes[-1] else axis for axis in site.params if axis not in axes[:-1])
            site.derived = (Fuse(axes, name), *site.derived)
        return site
