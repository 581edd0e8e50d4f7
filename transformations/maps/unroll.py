"""Unroll."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Graph, Map, Schedule, title
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_stay_legal
from sdflow.transformations.maps.nesting import NestedMaps
from sdflow.transformations.maps.split import SplitMap


@dataclass(frozen=True)
class Unroll(Transformation[Map]):
    """Write out the iterations of a map, all of them or some at a time.

    before: map i in 0:N: body
    after:  map io: map ii in 0:factor [unrolled]: i = io*factor + ii; body

    factor  how many at a time; None unrolls a map of constant extent whole
    index   the parameter; the last one by default

    Returns (outer, inner), or just the map if it is unrolled whole.
    """

    factor: int | None = None
    index: str = ""

    def sites(self, graph: Graph) -> Iterable[Map]:
        return SplitMap(self.index).sites(graph)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if self.factor is not None:
            return SplitMap(self.index, self.factor).makes_sense(site) or schedules_stay_legal(self, graph, site)
        if not site.trips.is_constant:
            return Refusal(f"{title(site)} has no constant extent.", remedy="Give a factor.")
        return schedules_stay_legal(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> NestedMaps | Map:
        if self.factor is None:
            site.schedule = Schedule.UNROLLED
            return site
        nest = SplitMap(self.index, self.factor).rewrite(graph, site)
        nest.inner.schedule = Schedule.UNROLLED
        return nest
