"""ShrinkTemporaries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from sdflow.analysis import accesses
from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Graph,
    Map,
    Memlet,
    Rewriter,
    StateGraph,
    Storage,
    Tensor,
    cached_on_graph,
    declared_names,
    uses_of,
)
from sdflow.symbolic import Subset
from sdflow.transformations.cleanup.propagate_scalars import fold_single_uses
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.statements import is_confined, set_if_changed, undeclare


@dataclass(frozen=True)
class ShrinkTemporaries(Transformation[Map]):
    """Turn each temporary of which an iteration uses just one element into a register of the map.

    before: t[N]; map i: t[i] = f(x[i]); y[i] = t[i] * t[i]
    after:  map i: t = f(x[i]); y[i] = t * t
    """

    def sites(self, graph: Graph) -> Iterable[Map]:
        return graph.all(Map)[::-1]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if _shrinkable(site):
            return None
        return Refusal(
            "No temporary is used by this map alone, one element an iteration.",
            remedy="Fuse the maps that write and read the temporary first.",
        )

    def rewrite(self, graph: Graph, site: Map) -> Map:
        tensors = _shrinkable(site)
        names = [tensor.name for tensor in tensors]
        undeclare(site, names)
        site.declare(*(Tensor(t.name, t.dtype, storage=Storage.REGISTER, location=t.location) for t in tensors))
        to_scalars = Rewriter(moves=dict.fromkeys(names, _as_scalar))
        statements = to_scalars.apply(list(site.body.statements()))
        set_if_changed(site.body, fold_single_uses(statements, set(names)))
        site.undeclare(*(set(names) - site.body.uses.tensors))
        return site


def _as_scalar(memlet: Memlet) -> Memlet:
    return replace(memlet, subset=Subset())


@cached_on_graph
def _shrinkable(node: Map) -> list[Tensor]:
    if not node.body.structured:
        return []
    candidates = node.uses.writes - node.header_uses.reads
    names = [name for name in _written_before_use(node.body) if name in candidates and is_confined(name, node)]
    if not names:
        return []
    subsets: defaultdict[str, set[Subset]] = defaultdict(set)
    for access in accesses(node):
        subsets[access.tensor].add(access.subset)
    varying = declared_names(node.body)
    return [node.tensor(name) for name in names if _is_one_element(subsets[name], varying)]


def _written_before_use(body: StateGraph) -> Iterator[str]:
    """The tensors whose first use in a body is a plain store that always happens."""
    seen: set[str] = set()
    for statement in body.statements():
        uses = uses_of(statement)
        if isinstance(statement, Assign):
            yield from uses.writes - uses.reads - seen
        seen |= uses.tensors


def _is_one_element(subsets: set[Subset], varying: frozenset[str]) -> bool:
    return len(subsets) == 1 and all(not subset.shape and subset.symbols.isdisjoint(varying) for subset in subsets)
