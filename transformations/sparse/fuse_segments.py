"""FuseSegments."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sdflow.analysis.segments import Segment, has_sound_offsets, searches, segment_of
from sdflow.errors import Refusal
from sdflow.ir import Axis, Binding, Fuse, Graph, Map, Search, Tensor, rename, title
from sdflow.symbolic import ZERO, Expr, Range, sym
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import index_namer
from sdflow.transformations.maps.nesting import (
    NestedMaps,
    bindings_can_repeat,
    needed_bindings,
    nests_perfectly,
    only_inner_map,
    perfectly_nested_maps,
)
from sdflow.transformations.maps.split import names_are_free


@dataclass(frozen=True)
class FuseSegments(Transformation[NestedMaps]):
    """Run through the positions of all segments with one map, and search for each one's segment.

    before: map i in 0:M: map p in offsets[i]:offsets[i + 1]: body
    after:  map p in 0:stored: i = search(offsets, p); body

    name  for the parameter; that of the inner map by default

    The offsets must be known to be sorted and in range. Either map may have been fused before.
    Returns the outer map. Splitting it then shares out stored entries evenly, whatever the lengths of the rows.
    """

    name: str = ""

    def sites(self, graph: Graph) -> Iterable[NestedMaps]:
        return [site for site in perfectly_nested_maps(graph) if segment_inside(site.inner)]

    def check(self, graph: Graph, site: NestedMaps) -> Refusal | None:
        outer, inner = site
        return (
            nests_perfectly(outer, inner)
            or _counts_segments(outer, inner)
            or bindings_can_repeat(outer)
            or _knows_its_ends(outer)
            or names_are_free([self.name] if self.name else [], 1, outer)
            or schedules_survive(self, graph, site)
        )

    def rewrite(self, graph: Graph, site: NestedMaps) -> Map:
        outer, inner = site
        segment, (number,), (position,) = segment_inside(inner), outer.params, inner.params
        assert segment is not None
        chain = [replace(s, axis=Axis(s.axis.name, _all_segments(inner.tensor(s.offsets)))) for s in searches(inner)]
        chain.append(Search(number, _coarsest(inner).name, segment.offsets.name))
        outer.params = (Axis(position.name, _positions(outer, [inner.tensor(s.offsets) for s in reversed(chain)])),)
        outer.derived = (*chain, *outer.derived)
        parts: list[Binding | Tensor] = [*inner.bindings, *inner.tensors.values()]
        needs = inner.body.uses.symbols.union(*(part.symbols for part in parts))
        checked = {binding.name for binding in outer.bindings if binding.limit is not None}
        outer.bindings = (*needed_bindings(outer.bindings, needs | checked), *inner.bindings)
        outer.tensors, outer.body = inner.tensors, inner.body
        return rename(outer, {position.name: self.name}) if self.name else outer


def segment_inside(node: Map) -> Segment | None:
    """The segment that a map runs through, or whose own segments it does."""
    return segment_of(_coarsest(node), node) if len(node.params) == 1 else None


def _coarsest(node: Map) -> Axis:
    return searches(node)[-1].axis if searches(node) else node.params[0]


def _all_segments(offsets: Tensor) -> Range:
    return Range.of(offsets.shape[0] - 1)


def _counts_segments(outer: Map, inner: Map) -> Refusal | None:
    segment = segment_inside(inner)
    if segment is None or len(searches(inner)) < len(inner.derived):
        return Refusal(f"{title(inner)} does not run through one whole segment.", remedy="Fuse before splitting.")
    if len(outer.params) != 1 or outer.params[0].range.step != 1 or segment.number not in _spellings(outer):
        reason = f"{title(outer)} does not count the segments of {segment.offsets.name}."
        return Refusal(reason, remedy="Fuse the levels above first, and split only afterwards.")
    if outer.tensors:
        return Refusal(f"the iterations inside {title(outer)} share its tensor {next(iter(outer.tensors))}.")
    return has_sound_offsets(segment)


def _spellings(node: Map) -> list[Expr]:
    """The parameter, and the same in terms of the indices that it was flattened from."""
    spellings = [node.params[0].index]
    for fuse in node.derived:
        if isinstance(fuse, Fuse):
            flat = ZERO
            for axis in fuse.axes:
                flat = flat * axis.length + axis.position
            spellings.append(spellings[-1].substitute({fuse.source: flat}))
    return spellings


def _is_fixed(node: Map) -> bool:
    return node.graph is not None and node.params[0].range.symbols <= node.graph.symbols.keys()


def _knows_its_ends(node: Map) -> Refusal | None:
    around = node.enclosing(Map)
    if _is_fixed(node) or (around and only_inner_map(around) is node):
        return None
    return Refusal(
        f"the range of {title(node)} changes, and it is not all that a map does.", remedy="Apply FissionMap."
    )


def _positions(node: Map, levels: list[Tensor]) -> Range:
    """The positions under the map's segments. The map around it binds their ends, where those change."""
    around, values, within = node.enclosing(Map), node.params[0].range, levels[-1].facts.within
    if _is_fixed(node):
        assert within is not None
        return Range.of(within.stop - 1)
    assert around is not None
    namer = index_namer(node)
    for offsets in levels:
        stop = Binding(namer.fresh("stop"), offsets[values.stop])
        start = Binding(namer.fresh("start"), offsets[values.start])
        around.bindings += (stop, start)
        values = Range(sym(start.name), sym(stop.name))
    return values
