"""MapToLoop."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from sdflow.analysis import enclosing_maps, on_gpu
from sdflow.errors import Refusal
from sdflow.ir import Graph, Loop, Map, StateGraph
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive, stays_valid
from sdflow.transformations.core.editing import Place
from sdflow.transformations.maps.nesting import has_parameters, maps_with_parameters


@dataclass(frozen=True)
class MapToLoop(Transformation[Map]):
    """Run the iterations of a map in the order of its ranges.

    before: map i, j: body
    after:  for i: for j: body

    Returns the loops, outermost first.
    """

    def sites(self, graph: Graph) -> Iterable[Map]:
        return maps_with_parameters(graph)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        # Without its map, a kernel's body would be host code.
        stays_legal = stays_valid if on_gpu(site) and not enclosing_maps(site) else schedules_survive
        return has_parameters(site, ()) or _is_no_source(site) or stays_legal(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> tuple[Loop, ...]:
        place, body, tensors = Place(site), site.body, site.tensors
        if site.derived or site.bindings or body.uses.assigned:
            # Derived indices and bound symbols belong to one iteration, so they keep a scope.
            scope = Map((), site.derived, site.bindings, tensors=tensors, body=body, location=site.location)
            body, tensors = StateGraph.of([scope]), {}
        loops = tuple(Loop(axis, location=site.location) for axis in site.params)
        loops[0].label, loops[-1].tensors, loops[-1].body = site.label, tensors, body
        for outer, inner in pairwise(loops):
            outer.body = StateGraph.of([inner])
        place.fill(loops[:1])
        return loops


def _is_no_source(site: Map) -> Refusal | None:
    names = {axis.name for axis in site.params}
    for derivation in (derivation for inner in site.all(Map) for derivation in inner.derived):
        if sources := sorted(names.intersection(derivation.sources)):
            return Refusal(
                f"{derivation.axes[0].name} is derived from {sources[0]}, which has to stay a parameter of a map.",
                remedy='SetSchedule("sequential") runs it on one thread.',
            )
    return None
