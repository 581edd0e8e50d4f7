"""A window that is a box of the tensor: the least one around the accesses, with its halo."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from sdflow.analysis import box_around, facts_at, facts_inside
from sdflow.ir import Axis, Branch, Element, Map, Nest, Search, Split, StateGraph, Statement, Tensor, declared_names, op
from sdflow.symbolic import ZERO, Condition, Expr, Range, at_least, less, maximum, minimum
from sdflow.symbolic.estimates import has_products
from sdflow.symbolic.facts import Facts
from sdflow.transformations.core.editing import index_namer
from sdflow.transformations.data.uses import Use, runs_straight
from sdflow.transformations.data.window import Indices, Transfer, Window

_LARGE = 1 << 10
"""Stands in for a size without a hint, when strides are compared."""


class Span(NamedTuple):
    first: Expr
    last: Expr


class Box(Window):
    """The box may stick out of the tensor. Such places are filled from the edge, and never flushed."""

    def __init__(self, scope: Nest, tensor: Tensor, uses: Sequence[Use], *, whole: bool = False) -> None:
        """The box is that of one iteration of the scope, or with `whole` that of all."""
        self._scope, self._tensor = scope, tensor
        self._root: Element = scope if whole else scope.body
        self._facts = facts_at(scope) if whole else facts_inside(scope)
        self._inside = declared_names(self._root)
        self._whole = tuple(Span(ZERO, extent - 1) for extent in tensor.shape)
        self._spans = tuple(map(self._within_reason, self._around(uses), self._whole))
        self.extents = tuple(span.last - span.first + 1 for span in self._spans)
        covered = {self._covered(use) for use in uses} if uses[0].mode == "write" else {None}
        limits = covered.pop() if len(covered) == 1 and runs_straight(scope) else None
        self.is_overwritten = limits is not None
        self._limits = limits or self._whole

    def is_filled_by(self, use: Use) -> bool:
        """Whether the access touches every element of the tensor, each once."""
        return runs_straight(self._scope) and self._covered(use) == self._spans == self._whole

    def position(self, use: Use, indices: Indices) -> Indices:
        return tuple(index - span.first for index, span in zip(indices, self._spans, strict=True))

    def cover(self, transfer: Transfer) -> list[Statement]:
        axes, local, outer = self._indices()
        clamped = tuple(
            _clamped(index, span, self._facts_over(axes, [index]))
            for index, span in zip(outer, self._whole, strict=True)
        )
        pairs = zip(self._tensor.shape, outer, clamped, strict=True)
        guards = [at_least(extent, 1) for extent, index, safe in pairs if safe != index]
        return self._nest(axes, guards, transfer(local, clamped))

    def flush(self, transfer: Transfer) -> list[Statement]:
        axes, local, outer = self._indices()
        pairs = zip(outer, self._limits, strict=True)
        guards = [guard for index, span in pairs for guard in (at_least(index, span.first), at_least(span.last, index))]
        return self._nest(axes, guards, transfer(local, outer))

    # ---- Moving data ----

    def _indices(self) -> tuple[list[Axis], Indices, Indices]:
        """The parameters in the tensor's contiguous order, and the local and outer indices that they give."""
        namer = index_namer(self._scope)
        axes = {
            at: Axis(namer.fresh(f"{self._tensor.name}{at}"), Range.of(extent))
            for at, extent in enumerate(self.extents)
            if extent != 1
        }
        local = tuple(axes[at].index if at in axes else ZERO for at in range(self._tensor.ndim))
        outer = tuple(span.first + index for span, index in zip(self._spans, local, strict=True))
        return [axes[at] for at in sorted(axes, key=lambda at: -self._stride(at))], local, outer

    def _stride(self, at: int) -> int:
        stride, hints = self._tensor.layout[at], self._scope.graph.hints if self._scope.graph else {}
        return abs(stride.evaluate({name: hints.get(name, _LARGE) for name in stride.symbols}))

    def _facts_over(self, axes: Sequence[Axis], about: Sequence[Expr]) -> Facts:
        ranges = (bound for axis in axes for bound in (at_least(axis.index, 0), less(axis.index, axis.length)))
        # A proof about products of symbols may not be found again after the next step, so the code tests instead.
        return (Facts() if any(map(has_products, about)) else self._facts).assuming(*ranges)

    def _nest(self, axes: Sequence[Axis], guards: Sequence[Condition], statement: Statement) -> list[Statement]:
        facts = self._facts_over(axes, [span.first for span in self._spans])
        tests = [op("greater_equal", guard.value, 0) for guard in guards if not facts.proves(guard)]
        location = self._scope.nearest_location
        if tests:
            condition = reduce(lambda a, b: op("logical_and", a, b), tests)
            statement = Branch(condition, StateGraph.of([statement]), location=location)
        return [Map(tuple(axes), body=StateGraph.of([statement]), location=location) if axes else statement]

    # ---- Finding the box ----

    def _around(self, uses: Sequence[Use]) -> tuple[Span, ...]:
        accessed = [replace(use.access, root=self._root) for use in uses]
        box = box_around(accessed, self._root, self._tensor.name)
        firsts, lasts = box.at([0] * len(box.shape)), box.at([extent - 1 for extent in box.shape])
        return tuple(map(Span, firsts, lasts))

    def _within_reason(self, span: Span, whole: Span) -> Span:
        is_larger = self._facts.suggests(less(whole.last, span.last - span.first))
        return whole if is_larger else span

    def _covered(self, use: Use) -> tuple[Span, ...] | None:
        """Limits such that the access touches exactly those places of the box that lie within them."""
        maps = [node for node in use.path if isinstance(node, Map)]
        if not use.only_through_maps or use.subset.shape or self._around([use]) != self._spans:
            return None
        derived = [derivation for node in maps for derivation in node.derived]
        sources = {name for derivation in derived for name in derivation.sources}
        free = {axis.name: axis for node in maps for axis in node.axes if axis.name not in sources}
        for derivation in derived:
            if isinstance(derivation, Search):
                return None
            if not self._inside.issuperset(derivation.sources):
                # Only a contiguous chunk of an original index leaves no gaps.
                is_chunk = isinstance(derivation, Split) and derivation.inner in self._inside
                if not is_chunk or derivation.axes[0].name not in free:
                    return None
        limits = [self._limit(use, at, free) for at in range(self._tensor.ndim)]
        return None if free or None in limits else tuple(limit for limit in limits if limit)

    def _limit(self, use: Use, at: int, free: dict[str, Axis]) -> Span | None:
        """The values of one index, if it follows an axis of its own. That axis is taken out of `free`."""
        index = use.subset.indices[at]
        names = sorted(index.symbols & self._inside)
        if not names:
            return self._whole[at]
        axis = free.pop(names[0], None)
        if axis is None or axis.range.step != 1 or ((index - axis.index).symbols | axis.range.symbols) & self._inside:
            return None
        return Span(index - axis.index + axis.range.start, index - axis.index + axis.range.stop - 1)


def _clamped(index: Expr, span: Span, facts: Facts) -> Expr:
    below = index if facts.proves(at_least(span.last, index)) else minimum(index, span.last)
    return below if facts.proves(at_least(index, span.first)) else maximum(below, span.first)
