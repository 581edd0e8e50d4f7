"""TileMap."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.analysis import facts_at
from sdflow.errors import Refusal
from sdflow.ir import Axis, Graph, Map, Split, title
from sdflow.symbolic import Expr, Range, ceil_div, expr
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_positive, schedules_survive
from sdflow.transformations.core.editing import index_namer
from sdflow.transformations.maps.nesting import NestedMaps, maps_with_parameters
from sdflow.transformations.maps.split import nest_inside, split_names


@dataclass(frozen=True)
class TileMap(Transformation[Map]):
    """Cut a map into tiles, with guards for the remainders.

    before: map i in 0:M, j in 0:N: body
    after:  map io, jo: map ii in 0:32, ji in 0:32: i = io*32 + ii; j = jo*32 + ji; body

    sizes  one for each of the last parameters. Earlier ones, and those of size 1, stay in the outer map

    Returns (outer, inner). The outer map is the one that was given.
    """

    sizes: tuple[int | Expr, ...] = (32,)

    def sites(self, graph: Graph) -> Iterable[Map]:
        return maps_with_parameters(graph, max(len(self.sizes), 1))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if not 1 <= len(self.sizes) <= len(site.params):
            return Refusal(f"{title(site)} takes 1 to {len(site.params)} sizes, not {len(self.sizes)}.")
        refusals = (is_positive("tile size", size, site) for size in self.sizes)
        return next(filter(None, refusals), None) or schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> NestedMaps:
        namer, facts = index_namer(site), facts_at(site)
        outer, inner, splits = list(site.params), [], []
        for at, size in enumerate(map(expr, self.sizes), len(outer) - len(self.sizes)):
            if size != 1:
                axis = site.params[at]
                tile, within = split_names(axis, namer)
                outer[at] = Axis(tile, Range.of(facts.simplify(ceil_div(axis.length, size))))
                inner.append(Axis(within, Range.of(size)))
                splits.append(Split(axis, tile, within, size))
        return nest_inside(site, outer, inner, splits)
