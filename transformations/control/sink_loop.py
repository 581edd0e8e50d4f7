"""SinkLoop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.analysis import race
from sdflow.errors import Refusal
from sdflow.ir import Assign, Graph, Loop, Map, StateGraph, title
from sdflow.transformations.control.loop_to_map import in_register
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place


@dataclass(frozen=True)
class SinkLoop(Transformation[Loop]):
    """Swap a counted loop with the only map inside it, so that each iteration runs all the trips by itself.

    Scalars that the loop computes before the map are then computed by every iteration.

    before: for k: map j: y[j, k] = y[j, k - 1] + x[j, k]
    after:  map j: for k: y[j, k] = y[j, k - 1] + x[j, k]

    Returns the map.
    """

    def sites(self, graph: Graph) -> Iterator[Loop]:
        return (loop for loop in graph.all(Loop) if map_inside(loop))

    def check(self, graph: Graph, site: Loop) -> Refusal | None:
        inner = map_inside(site)
        if inner is None or site.axis is None:
            return Refusal(f"{title(site)} is not a counted loop of its own scalars and then one map.")
        if inner.derived:
            return Refusal(f"{title(inner)} derives indices from its parameters.", remedy="Sink first, then split.")
        if any(site.axis.name in axis.range.symbols for axis in inner.params):
            return Refusal(f"the range of {title(inner)} depends on {site.axis.name}.")
        for name, tensor in site.tensors.items():
            if tensor.shape or name in inner.uses.changes:
                return Refusal(f"the iterations of {title(inner)} share {name}, which belongs to one trip.")
        with self.tried(graph, site) as outer:
            refusal = race(outer)
        return refusal or schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Loop) -> Map:
        inner, place = map_inside(site), Place(site)
        assert inner is not None
        outer = Map(inner.params, schedule=inner.schedule, location=inner.location)
        inner.params, inner.schedule = (), None
        site.declare(*map(in_register, site.tensors.values()))
        outer.body = StateGraph.of([site])
        place.fill([outer])
        return outer


def map_inside(loop: Loop) -> Map | None:
    """The map that ends a counted loop's body, if all that comes before it is setting the loop's own tensors."""
    *first, last = (loop.body.statements() if loop.axis and loop.body.structured else ()) or (None,)
    is_prelude = all(isinstance(step, Assign) and step.target.name in loop.tensors for step in first)
    return last if is_prelude and isinstance(last, Map) and last.params else None
