"""PeelLoop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis import facts_at
from sdflow.errors import Refusal
from sdflow.ir import Branch, Graph, Loop, StateGraph, Statement, op
from sdflow.symbolic import less
from sdflow.transformations.control.trips import MOST_COPIES, counted_loops, trip, trips_can_be_copied
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import Place


@dataclass(frozen=True)
class PeelLoop(Transformation[Loop]):
    """Take the first or the last trips out of a counted loop. One that might not exist gets a test.

    before: for i in 0:N: body(i)
    after:  if N > 0: body(0); for i in 1:N: body(i)

    count  how many trips
    last   peel at the end instead

    Returns the loop.
    """

    count: int = 1
    last: bool = False

    def sites(self, graph: Graph) -> Iterator[Loop]:
        return counted_loops(graph)

    def check(self, graph: Graph, site: Loop) -> Refusal | None:
        if not 1 <= self.count <= MOST_COPIES:
            return Refusal(f"the count must be from 1 to {MOST_COPIES}, not {self.count}.")
        return trips_can_be_copied(site)

    def rewrite(self, graph: Graph, site: Loop) -> Loop:
        assert site.axis is not None
        values, place, facts = site.axis.range, Place(site), facts_at(site)
        peeled: list[Statement] = []
        for distance in reversed(range(self.count)) if self.last else range(self.count):
            statements = trip(site, values.at(values.length - 1 - distance if self.last else distance))
            if facts.proves(less(distance, values.length)):
                peeled += statements
            else:
                test = op("greater", values.length, distance)
                peeled.append(Branch(test, StateGraph.of(statements), location=site.location))
        gone = values.step * self.count
        rest = replace(values, stop=values.stop - gone) if self.last else replace(values, start=values.start + gone)
        site.axis = replace(site.axis, range=rest)
        place.fill([site, *peeled] if self.last else [*peeled, site])
        return site
