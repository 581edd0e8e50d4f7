"""ReorderMaps."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Axis, Graph, Map
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.maps.nesting import can_renest, maps_with_parameters, only_inner_map, renest


@dataclass(frozen=True)
class ReorderMaps(Transformation[Map]):
    """Deal the parameters of a perfect nest out to new maps, in any order.

    before: map i, j: map k: map l: body
    after:  map k: map j, l: map i: body        with order=("k", "j l", "i")

    order  for each map, outermost first, its parameters between spaces. By default one each, the last outermost

    The site is the outermost map; the nest ends with the last map that is named. Returns the maps, outermost first.
    A map whose parameters stay together keeps its handle and its schedule.
    """

    order: tuple[str, ...] = ()

    def sites(self, graph: Graph) -> Iterable[Map]:
        return [node for node in maps_with_parameters(graph) if not self._names_each_once(node)]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        return (
            self._names_each_once(site)
            or can_renest(self._nest(site), self._groups(site))
            or schedules_survive(self, graph, site)
        )

    def rewrite(self, graph: Graph, site: Map) -> tuple[Map, ...]:
        nest, groups = self._nest(site), self._groups(site)
        old = {node.params: node for node in nest}
        maps = tuple(old.pop(group) if group in old else Map() for group in groups)
        renest(nest, maps, groups)
        return maps

    def _nest(self, site: Map) -> list[Map]:
        nest, missing = [site], set(" ".join(self.order).split()).difference(site.indices)
        while (missing or not self.order) and (inner := only_inner_map(nest[-1])):
            nest.append(inner)
            missing.difference_update(inner.indices)
        return nest

    def _parameters(self, site: Map) -> dict[str, Axis]:
        return {axis.name: axis for node in self._nest(site) for axis in node.params}

    def _groups(self, site: Map) -> list[tuple[Axis, ...]]:
        axes = self._parameters(site)
        return [tuple(axes[name] for name in group.split()) for group in self.order or list(axes)[::-1]]

    def _names_each_once(self, site: Map) -> Refusal | None:
        known = list(self._parameters(site))
        if known and (not self.order or sorted(" ".join(self.order).split()) == sorted(known)):
            return None
        return Refusal(f"the order must name each parameter of the perfect nest once: {', '.join(known) or 'none'}.")
