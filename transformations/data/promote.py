"""PromoteElements."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from sdflow.analysis import MemoryAccess, accesses, enclosing_maps, facts_at, jumps_out, overlap, race
from sdflow.analysis.context import BEFORE_TESTS
from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Exit,
    Graph,
    Loop,
    Map,
    Memlet,
    Rewriter,
    Storage,
    Tensor,
    cached_on_graph,
    title,
)
from sdflow.symbolic import Subset, in_bounds
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place


@dataclass(frozen=True)
class PromoteElements(Transformation[Loop | Map]):
    """Keep in scalars the elements that all iterations change, if no other access in the loop or map can reach them.

    before: for k in 0:j: a[i, j] -= a[i, k] * a[j, k]
    after:  t = a[i, j]; for k in 0:j: t -= a[i, k] * a[j, k]; a[i, j] = t

    Returns the loop or map.
    """

    def sites(self, graph: Graph) -> Iterator[Loop | Map]:
        return (nest for nest in reversed(list(graph.walk())) if isinstance(nest, Loop | Map))

    def check(self, graph: Graph, site: Loop | Map) -> Refusal | None:
        if not _elements(site):
            return Refusal(f"{title(site)} changes no fixed element that is proved to exist and to stand apart.")
        if isinstance(site, Loop) and any(isinstance(jump, Exit) for jump in jumps_out(site)):
            return Refusal(f"a jump in {title(site)} could skip the store after it.")
        around = [scope for scope in enclosing_maps(site) if scope is not site]
        if around:
            with self.tried(graph, site):
                if refusal := next(filter(None, map(race, around)), None):
                    return refusal
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Loop | Map) -> Loop | Map:
        place, namer = Place(site), graph.namer()
        storage = Storage.REGISTER if site.enclosing(Map) else Storage.HOST
        holders, loads, stores = {}, [], []
        for name, subset in _elements(site):
            element = site.tensor(name)[subset.indices]
            holder = holders[name, subset] = Tensor(namer.fresh(f"{name}_element"), element.dtype, storage=storage)
            loads.append(Assign(Memlet.of(holder[()]), element, site.location))
            stores.append(Assign(Memlet.of(element), holder[()], site.location))
        Rewriter(moves={name: partial(_redirected, holders) for name, _ in holders}).apply(site)
        place.fill([*loads, site, *stores], holders.values())
        return site


def _redirected(holders: Mapping[tuple[str, Subset], Tensor], memlet: Memlet) -> Memlet:
    holder = holders.get((memlet.name, memlet.subset or Subset()))
    return replace(memlet, tensor=holder.name, subset=Subset()) if holder else memlet


@cached_on_graph
def _elements(site: Loop | Map) -> list[tuple[str, Subset]]:
    accessed, fixed = accesses(site), site.uses.symbols - site.uses.assigned
    changed = {(access.tensor, access.subset): access for access in accessed if access.mode != "read"}
    single = (t for t in changed.values() if t.subset.indices and not t.subset.shape and t.subset.symbols <= fixed)
    return [
        (access.tensor, access.subset) for access in single if _exists(access, site) and _stands_apart(access, accessed)
    ]


def _exists(access: MemoryAccess, site: Loop | Map) -> bool:
    """There may be no iteration, and then the load and the store are new ones."""
    return all(map(facts_at(site).proves, in_bounds(access.subset.indices, site.tensor(access.tensor).shape)))


def _stands_apart(access: MemoryAccess, accessed: list[MemoryAccess]) -> bool:
    # Seen from the header, since a test around the access says nothing of the load and the store.
    always = replace(access, element=access.root, stage=BEFORE_TESTS)
    others = (other for other in accessed if other.tensor == access.tensor and other.subset != access.subset)
    return not any(overlap(always, other) for other in others)
