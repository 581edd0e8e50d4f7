"""SetSchedule."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Graph, Map, Schedule
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_stay_legal


@dataclass(frozen=True)
class SetSchedule(Transformation[Map]):
    """Say what one iteration of a map is.

    before: map i: body
    after:  map i [gpu_block]: body

    schedule  None leaves it to be inferred

    Unset schedules are inferred, so go from the outside in, or set several inside `with together(graph)`.
    Returns the map.
    """

    schedule: Schedule | None = Schedule.SEQUENTIAL

    def sites(self, graph: Graph) -> Iterable[Map]:
        return graph.all(Map)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        return schedules_stay_legal(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        site.schedule = self.schedule
        return site
