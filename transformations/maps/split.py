"""SplitMap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sdflow.analysis import accesses, facts_at
from sdflow.errors import Refusal
from sdflow.ir import Axis, Fuse, Graph, Map, Namer, Schedule, Split, declared_names, title
from sdflow.ir.names import is_valid_name
from sdflow.symbolic import ZERO, Expr, Range, ceil_div, expr, is_view_axis, product, sym
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_positive, schedules_survive
from sdflow.transformations.core.editing import index_namer
from sdflow.transformations.maps.nesting import NestedMaps, has_parameters, maps_with_parameter, parameter, renest


@dataclass(frozen=True)
class SplitMap(Transformation[Map]):
    """Cut one parameter of a map into chunks, with a guard for the remainder.

    before: map i in 0:N: body
    after:  map io in 0:ceil(N / size): map ii in 0:size: i = io*size + ii; body

    index        the parameter; the last one by default. The others stay in the outer map
    size         the trips of the inner map; it may be symbolic
    interleaved  the outer map has `size` trips instead, and the inner one strides: i = ii*size + io
    align        a tensor; the first chunk is shortened, so that the others start at a multiple of `size` in it
    pieces       instead of `size`: the trips of the outer map, each a contiguous chunk
    names        for the outer and the inner parameter

    Returns (outer, inner). The outer map is the one that was given.
    """

    index: str = ""
    size: int | Expr = 32
    interleaved: bool = False
    align: str | None = None
    pieces: int | Expr | None = None
    names: tuple[str, ...] = ()

    def sites(self, graph: Graph) -> Iterable[Map]:
        return maps_with_parameter(graph, self.index)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        return self.makes_sense(site) or schedules_survive(self, graph, site)

    def makes_sense(self, site: Map) -> Refusal | None:
        return (
            has_parameters(site, [self.index] if self.index else [])
            or is_positive("size" if self.pieces is None else "number of pieces", self._count, site)
            or names_are_free(self.names, 2, site)
            or self._can_align(site)
        )

    def rewrite(self, graph: Graph, site: Map) -> NestedMaps:
        axis = parameter(site, self.index)
        names = self.names or split_names(axis, index_namer(site))
        outer, inner, split = self._split(site, axis, *names)
        return nest_inside(site, [outer if param is axis else param for param in site.params], [inner], [split])

    @property
    def _count(self) -> Expr:
        return expr(self.size if self.pieces is None else self.pieces)

    def _split(self, site: Map, axis: Axis, outer: str, inner: str) -> tuple[Axis, Axis, Split]:
        count, shift = self._count, self._shift(site, axis) or ZERO
        rest = ceil_div(axis.length + (shift if shift.is_constant else count - 1), count)
        if not rest.is_constant:
            rest = facts_at(site).simplify(rest)
        if self.interleaved:
            return Axis(outer, Range.of(count)), Axis(inner, Range.of(rest)), Split(axis, inner, outer, count, shift)
        if self.pieces is not None:
            return Axis(outer, Range.of(count)), Axis(inner, Range.of(rest)), Split(axis, outer, inner, rest)
        return Axis(outer, Range.of(rest)), Axis(inner, Range.of(count)), Split(axis, outer, inner, count, shift)

    def _can_align(self, site: Map) -> Refusal | None:
        axis = parameter(site, self.index)
        if self.align is not None and self.pieces is not None:
            return Refusal("only chunks of a given size can be aligned.", remedy="Give `size` instead of `pieces`.")
        if self._shift(site, axis) is None:
            return Refusal(f"{title(site)} does not step through neighbouring elements of {self.align} by {axis.name}.")
        return None

    def _shift(self, site: Map, axis: Axis) -> Expr | None:
        """How far past a multiple of `size` the first element of the tensor lies."""
        if self.align is None:
            return ZERO
        unknown = declared_names(site).difference(param.name for param in site.params)
        for access in accesses(site):
            if access.tensor == self.align and access.subset and site.owner_of(self.align) not in (site, None):
                offset = _unfused(site.tensor(self.align).offset(access.subset.indices), site)
                slope, first = offset.coefficient(axis.name), offset.substitute({axis.name: axis.range.start})
                is_known = not any(name in unknown or is_view_axis(name) for name in first.symbols)
                if slope is not None and slope * axis.range.step == 1 and is_known:
                    return facts_at(site).simplify(first % self._count)
        return None


def _unfused(offset: Expr, site: Map) -> Expr:
    """An offset in terms of a fused parameter, where the axes that it runs through are contiguous."""
    for fuse in reversed([derivation for derivation in site.derived if isinstance(derivation, Fuse)]):
        weights = [product(inner.length for inner in fuse.axes[at + 1 :]) for at in range(len(fuse.axes))]
        slopes = [(offset.coefficient(axis.name) or ZERO) * axis.range.step for axis in fuse.axes]
        if slopes == weights:
            offset = offset.substitute({axis.name: axis.range.start for axis in fuse.axes}) + sym(fuse.source)
    return offset


def split_names(axis: Axis, namer: Namer) -> tuple[str, str]:
    return namer.fresh(f"{axis.name}o"), namer.fresh(f"{axis.name}i")


def names_are_free(names: Sequence[str], count: int, site: Map) -> Refusal | None:
    if names and len(names) != count:
        return Refusal(f"it takes {count} names, not {len(names)}.")
    namer = index_namer(site) if names else Namer()
    for name in names:
        if not is_valid_name(name) or namer.fresh(name) != name:
            return Refusal(f"{name!r} is taken, or is not a name.", remedy="Choose another.")
    return None


def nest_inside(site: Map, outer: Sequence[Axis], inner: Sequence[Axis], derived: Sequence[Split] = ()) -> NestedMaps:
    """Give a map new parameters, and move its body into a new map. A schedule for innermost maps moves along."""
    added = Map()
    if site.schedule in (Schedule.VECTOR, Schedule.UNROLLED):
        added.schedule = site.schedule
        site.schedule = Schedule.UNROLLED if site.schedule == Schedule.UNROLLED else None
    renest([site], [site, added], [outer, inner], derived)
    return NestedMaps(site, added)
