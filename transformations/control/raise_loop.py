"""RaiseLoop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Break, Continue, Graph, Loop, Map, StateGraph, title
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place


@dataclass(frozen=True)
class RaiseLoop(Transformation[Map]):
    """Swap a map with the only loop inside it, so that all iterations make each trip together.

    before: map j: for k: y[k, j] = y[k - 1, j] + x[k, j]
    after:  for k: map j: y[k, j] = y[k - 1, j] + x[k, j]

    Returns the loop.
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        return (node for node in graph.all(Map) if only_inner_loop(node))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        loop = only_inner_loop(site)
        if loop is None:
            return Refusal(f"a counted loop is not all that {title(site)} does.", remedy="Apply FissionMap first.")
        if kept := sorted({*site.tensors, *(binding.name for binding in site.bindings)}):
            return Refusal(f"each iteration of {title(site)} keeps {kept[0]} from one trip to the next.")
        return same_trips(loop, site) or schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Loop:
        inner, place = only_inner_loop(site), Place(site)
        assert inner is not None
        outer, body = Loop(inner.axis, location=inner.location), inner.body
        site.tensors, inner.body = inner.tensors, StateGraph()
        site.body, outer.label = body, inner.label
        place.fill([outer])
        outer.body = StateGraph.of([site])
        return outer


def only_inner_loop(node: Map) -> Loop | None:
    first, *others = (node.body.statements() if node.body.structured else ()) or (None,)
    return first if isinstance(first, Loop) and first.axis and not others else None


def same_trips(loop: Loop, node: Map) -> Refusal | None:
    """Whether all iterations of a map make the same trips through a loop in it, and carry no symbols along."""
    assert loop.axis is not None
    if varying := sorted(loop.axis.range.symbols.intersection(node.indices)):
        return Refusal(f"the range of {title(loop)} depends on {varying[0]}.")
    if any(isinstance(element, Break | Continue) for element in loop.walk()):
        return Refusal(f"a trip of {title(loop)} may end early.")
    if carried := sorted(node.body.uses.assigned):
        return Refusal(f"each iteration of {title(node)} assigns {carried[0]} for itself.")
    return None
