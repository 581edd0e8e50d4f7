"""BoundMap."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.analysis import facts_at
from sdflow.errors import Refusal
from sdflow.ir import Axis, Graph, Map, Split
from sdflow.symbolic import Range, at_most, expr
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_positive, schedules_survive
from sdflow.transformations.core.editing import index_namer
from sdflow.transformations.maps.nesting import has_parameters, maps_with_parameter, parameter
from sdflow.transformations.maps.split import names_are_free, split_names


@dataclass(frozen=True)
class BoundMap(Transformation[Map]):
    """Give a parameter a constant extent that its range is proved to fit, with a guard. This is a split into one chunk.

    before: assume N <= 64; map i in 0:N: body
    after:  assume N <= 64; map io in 0:1, ii in 0:64: i = io*64 + ii; body

    extent  the constant
    index   the parameter; the last one by default
    name    for the parameter that takes its place

    Returns the map.
    """

    extent: int = 32
    index: str = ""
    name: str = ""

    def sites(self, graph: Graph) -> Iterable[Map]:
        return maps_with_parameter(graph, self.index)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        return (
            has_parameters(site, [self.index] if self.index else [])
            or is_positive("extent", self.extent, site)
            or names_are_free([self.name] if self.name else [], 1, site)
            or self._fits(site)
            or schedules_survive(self, graph, site)
        )

    def rewrite(self, graph: Graph, site: Map) -> Map:
        axis = parameter(site, self.index)
        once, inner = split_names(axis, index_namer(site))
        new = Axis(once, Range.of(1)), Axis(self.name or inner, Range.of(self.extent))
        site.params = tuple(part for param in site.params for part in (new if param is axis else (param,)))
        site.derived = (Split(axis, once, new[1].name, expr(self.extent)), *site.derived)
        return site

    def _fits(self, site: Map) -> Refusal | None:
        axis = parameter(site, self.index)
        fits = at_most(axis.length, self.extent)
        if facts_at(site).proves(fits):
            return None
        return Refusal(f"cannot prove that {axis} has at most {self.extent} values.", remedy=f'Assume("{fits}") first.')
