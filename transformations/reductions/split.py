"""SplitReduction."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from sdflow.analysis import enclosing_maps, on_gpu
from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Fuse,
    Graph,
    Map,
    Memlet,
    Schedule,
    StateGraph,
    Statement,
    Storage,
    Tensor,
    as_steps,
    title,
)
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured, makes_no_race, schedules_survive
from sdflow.transformations.core.editing import Place, not_negative
from sdflow.transformations.data.accumulate import are_one_reduction, is_only_updated_around, reduction_of
from sdflow.transformations.data.box import Box
from sdflow.transformations.data.uses import move_uses, uses_in
from sdflow.transformations.data.window import Indices
from sdflow.transformations.maps.nesting import has_parameters, maps_with_parameters


class Partials(NamedTuple):
    tensor: str
    reset: Map | None
    combine: Map


@dataclass(frozen=True)
class SplitReduction(Transformation[Map]):
    """Give each iteration of a map its own partial result in memory, and combine them afterwards.

    before: map p: map k: s (add)= x[p, k]
    after:  map p: s_partial[p] = 0; map p: map k: s_partial[p] (add)= x[p, k]; map p: s (add)= s_partial[p]

    tensor  the first that the map updates through a WCR, by default

    Cut the reduced axis first, with SplitMap(pieces=...). Returns (tensor, reset, combine).
    Where each iteration updates each element just once, it writes its partial results, and there is no reset.
    """

    tensor: str = ""

    def sites(self, graph: Graph) -> Iterable[Map]:
        return [node for node in maps_with_parameters(graph) if self._target(node)]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        name = self._target(site)
        if not name:
            return Refusal(f"{title(site)} does not update an outer tensor {self.tensor}".strip() + ".")
        if name in site.header_uses.reads:
            return Refusal(f"{title(site)} takes an index from {name}.")
        return (
            has_parameters(site, ())
            or is_structured(site)
            or are_one_reduction(site, name, uses_in(site, name))
            or (None if is_only_updated_around(site, name) else makes_no_race(self, graph, site))
            or schedules_survive(self, graph, site)
        )

    def rewrite(self, graph: Graph, site: Map) -> Partials:
        outer, place = site.tensor(self._target(site)), Place(site)
        uses = uses_in(site, outer.name)
        box, (combiner, identity) = Box(site, outer, uses, whole=True), reduction_of(uses)
        own = tuple(axis.position for axis in site.params)
        shape = tuple(not_negative(length, site) for length in (*(axis.length for axis in site.params), *box.extents))
        in_kernel = on_gpu(site)
        name, storage = graph.namer().fresh(f"{outer.name}_partial"), Storage.GPU_GLOBAL if in_kernel else Storage.HOST
        partial = Tensor(name, outer.dtype, shape, storage=storage)

        def for_each_piece(statement: Statement) -> Map:
            return Map(site.params, body=StateGraph.of([statement]), location=site.location)

        def reset(here: Indices, there: Indices) -> Statement:
            return for_each_piece(Assign(Memlet.of(partial[own + here]), identity, site.location))

        def combine(here: Indices, there: Indices) -> Statement:
            return for_each_piece(Assign(Memlet.of(outer[there], combiner), partial[own + here], site.location))

        before, after = as_steps(box.flush(reset))[0], as_steps(box.flush(combine))[0]
        assert isinstance(before, Map) and isinstance(after, Map)
        if in_kernel and not any(map(on_gpu, enclosing_maps(site))):
            before.schedule = after.schedule = Schedule.GPU_THREAD
        skips_none = all(isinstance(derivation, Fuse) for derivation in site.derived)
        is_written = skips_none and len(uses) == 1 and Box(site, outer, uses).is_filled_by(uses[0])
        box.send(uses, outer.name, name, own)
        if is_written:
            move_uses(uses_in(site, name), name, lambda _, memlet: replace(memlet, wcr=None))
        place.fill([site, after] if is_written else [before, site, after], [partial])
        return Partials(name, None if is_written else before, after)

    def _target(self, site: Map) -> str:
        return next((name for name in sorted(site.uses.updates) if self.tensor in ("", name)), "")
