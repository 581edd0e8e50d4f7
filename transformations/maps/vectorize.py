"""Vectorize."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Graph, Map, Schedule
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_stay_legal
from sdflow.transformations.maps.nesting import NestedMaps
from sdflow.transformations.maps.split import SplitMap


@dataclass(frozen=True)
class Vectorize(Transformation[Map]):
    """Run neighbouring iterations of a map in the lanes of a vector.

    before: map i in 0:N: body
    after:  map io: map ii in 0:width [vector]: i = io*width + ii; body

    width  the number of lanes, a power of two
    index  the parameter; the last one by default
    align  a tensor in which the vectors are to start at aligned elements

    Returns (outer, inner). The outer map is the one that was given.
    """

    width: int = 4
    index: str = ""
    align: str | None = None

    def sites(self, graph: Graph) -> Iterable[Map]:
        return self._split.sites(graph)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if self.width.bit_count() != 1:
            return Refusal(f"the width must be a power of two, not {self.width}.")
        return self._split.makes_sense(site) or schedules_stay_legal(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> NestedMaps:
        nest = self._split.rewrite(graph, site)
        nest.inner.schedule = Schedule.VECTOR
        return nest

    @property
    def _split(self) -> SplitMap:
        return SplitMap(self.index, self.width, align=self.align)
