"""AccumulateLocally."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sdflow.analysis import maps_from
from sdflow.errors import Refusal
from sdflow.ir import Assign, Combiner, Graph, Loop, Map, Memlet, Nest, Scalar, Tensor, Uses, title
from sdflow.transformations.core.checks import makes_no_race
from sdflow.transformations.data.local import Localizing
from sdflow.transformations.data.uses import Use, runs_straight, uses_in
from sdflow.transformations.data.window import Indices, Local, install


@dataclass(frozen=True)
class AccumulateLocally(Localizing):
    """Collect the updates that one iteration of a map or loop makes, and pass them on once.

    before: map b: map r: map j: y[j] (add)= a[8*b + r, j]
    after:  map b: (y_partial[N]) map j: y_partial[j] = 0; map r: map j: y_partial[j] (add)= a[8*b + r, j];
                   map j: y[j] (add)= y_partial[j]

    tensor      the first that the body updates through a WCR, by default
    storage     of the partial results. Their owner dimensions are derived
    indexed_by  "box" or "sweep", as in CacheLocally

    Returns (tensor, fill, flush): the name of the partial results, and the maps that reset and combine them.
    """

    def candidates(self, uses: Uses) -> frozenset[str]:
        return uses.updates

    def check(self, graph: Graph, site: Map | Loop) -> Refusal | None:
        if refusal := self.has_target(site, "update"):
            return refusal
        name = self.target(site)
        uses = uses_in(site, name)
        return (
            are_one_reduction(site, name, uses)
            or self.has_window(site, uses)
            or (None if is_only_updated_around(site, name) else makes_no_race(self, graph, site))
            or self.stays_legal(graph, site)
        )

    def rewrite(self, graph: Graph, site: Map | Loop) -> Local:
        outer = site.tensor(self.target(site))
        uses = uses_in(site, outer.name)
        window, (combiner, identity) = self.window(site, uses), reduction_of(uses)
        name = graph.namer().fresh(f"{outer.name}_partial")
        local = Tensor(name, outer.dtype, window.shape(site, self.storage), storage=self.storage)

        def reset(here: Indices, there: Indices) -> Assign:
            return Assign(Memlet.of(local[here]), identity, site.location)

        def combine(here: Indices, there: Indices) -> Assign:
            return Assign(Memlet.of(outer[there], combiner), local[here], site.location)

        fill, flush = window.cover(reset), window.flush(combine)
        window.send(uses, outer.name, local.name)
        return install(site, local, uses, fill, flush)


def reduction_of(uses: Sequence[Use]) -> tuple[Combiner, Scalar]:
    """The combiner of updates that are one reduction, and its identity."""
    combiner = uses[0].wcr
    assert combiner is not None and combiner.identity is not None
    return combiner, combiner.identity


def are_one_reduction(site: Nest, name: str, uses: Sequence[Use]) -> Refusal | None:
    """The body does nothing to the tensor but update it, in one way that may be regrouped."""
    combiner = uses[0].wcr
    if combiner is None or any(use.wcr != combiner or use.subset.shape for use in uses):
        return Refusal(f"{title(site)} does more to {name} than update it with one combiner.")
    if not combiner.reorderable:
        return Refusal(f"the combiner {combiner} is not known to be associative and commutative.")
    if not runs_straight(site):
        return Refusal(f"a jump or an error in {title(site)} could skip the combining of {name}.")
    return None


def is_only_updated_around(site: Nest, name: str) -> bool:
    """Whether one more update cannot conflict with anything in the maps around."""
    maps = maps_from(site)
    combiners = {use.wcr for use in uses_in(maps[-1], name)} if maps else set()
    return len(combiners) <= 1
