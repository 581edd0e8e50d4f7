"""PipelineCopies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis.tiles.kernel import is_tile_kernel, tile_kernel
from sdflow.analysis.tiles.legality import tile_problems
from sdflow.errors import Refusal
from sdflow.ir import Graph, Loop, Map, maps_below
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.tiles.tiling import loops_and


@dataclass(frozen=True)
class PipelineCopies(Transformation[Map | Loop]):
    """Turn the shared tiles of a tile kernel's loop, or of its map, into rings, so that copies run ahead of products.

    A warpgroup of its own makes the copies. When to wait for a stage and when to give it back is derived.

    before: for t: (a): a = Copy(x[t]); s = TileProduct(a, ...)
    after:  for t: (a in 3 stages): a = Copy(x[t]); s = TileProduct(a, ...)

    stages  of each ring

    Returns the loop or the map.
    """

    stages: int = 2

    def sites(self, graph: Graph) -> Iterator[Map | Loop]:
        for node in filter(is_tile_kernel, maps_below(graph)):
            yield from filter(_changing_tiles, loops_and(node))

    def check(self, graph: Graph, site: Map | Loop) -> Refusal | None:
        if site not in self.sites(graph):
            return Refusal("no shared tile of a tile kernel is filled anew there.", remedy="Apply InferLayouts first.")
        with self.tried(graph, site):
            return next(tile_problems(_kernel_of(site)), None)

    def rewrite(self, graph: Graph, site: Map | Loop) -> Map | Loop:
        site.declare(*(replace(site.tensors[name], stages=self.stages) for name in _changing_tiles(site)))
        return site


def _kernel_of(scope: Map | Loop) -> Map:
    node = scope if isinstance(scope, Map) else scope.enclosing(Map)
    assert node is not None
    return node


def _changing_tiles(scope: Map | Loop) -> list[str]:
    rings = tile_kernel(_kernel_of(scope)).rings
    return [name for name in scope.tensors if name in rings and not rings[name].is_resident]
