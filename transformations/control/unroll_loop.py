"""UnrollLoop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Graph, Loop
from sdflow.transformations.control.trips import MOST_COPIES, counted_loops, in_strides, trip, trips_can_be_copied
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import Place


@dataclass(frozen=True)
class UnrollLoop(Transformation[Loop]):
    """Write out the trips of a counted loop: all of them, or a few at a time.

    before: for i in 0:3: body(i)
    after:  body(0); body(1); body(2)

    factor  how many trips the new loop does at a time; a second loop does the rest. None leaves no loop

    Returns the loops that are left.
    """

    factor: int | None = None

    def sites(self, graph: Graph) -> Iterator[Loop]:
        return counted_loops(graph)

    def check(self, graph: Graph, site: Loop) -> Refusal | None:
        if refusal := trips_can_be_copied(site):
            return refusal
        assert site.axis is not None
        if self.factor is not None:
            is_sound = 2 <= self.factor <= MOST_COPIES
            return None if is_sound else Refusal(f"the factor must be from 2 to {MOST_COPIES}, not {self.factor}.")
        trips = site.axis.length.constant
        if trips is None or trips > MOST_COPIES:
            reason = f"the loop has {site.axis.length} trips, not a constant number up to {MOST_COPIES}."
            return Refusal(reason, remedy="Give a factor.")
        return None

    def rewrite(self, graph: Graph, site: Loop) -> tuple[Loop, ...]:
        assert site.axis is not None
        axis, values = site.axis, site.axis.range
        if self.factor is None:
            Place(site).fill([step for at in range(axis.length.offset) for step in trip(site, values.at(at))])
            return ()
        steps = [step for offset in range(self.factor) for step in trip(site, axis.index + values.step * offset)]
        return in_strides(site, self.factor, steps)
