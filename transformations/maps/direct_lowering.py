"""DirectLowering."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from sdflow.errors import Refusal
from sdflow.ir import Graph, Map
from sdflow.ir.directives import Directives
from sdflow.transformations.core.base import Transformation


@dataclass(frozen=True)
class DirectLowering(Transformation[Map], Directives):
    """Override what lowering would choose for a map and all inside it. None leaves a choice to it.

    before: map i [cpu_thread]: body
    after:  map i [cpu_thread] [streaming_stores=False]: body

    streaming_stores  on a CPU, store whole lines of an output past the caches
    prefetching       on a CPU, fetch the next row while one is swept again
    private_copies    on a CPU, give each thread a copy of a target that threads collide on, instead of atomics
    early_loads       on a GPU, issue all the loads of a tile before any is used
    two_versions      on a GPU, give a tile a second version without guards
    block_terms       how many terms a sum of floats adds before it passes them to a compensated sum

    Apply it once the nest is scheduled. Returns the map.
    """

    def sites(self, graph: Graph) -> Iterable[Map]:
        return graph.all(Map)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if self.block_terms is not None and self.block_terms < 2:
            return Refusal(f"a block has at least 2 terms, not {self.block_terms}.")
        return None

    def rewrite(self, graph: Graph, site: Map) -> Map:
        directives = Directives(**asdict(self))
        site.directives = None if directives == Directives() else directives
        return site
