"""The likely values of symbols and sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable

from sdflow.analysis.integers import axes_of
from sdflow.analysis.segments import bindings_of
from sdflow.ir import Axis, Element, Load, Nest, Tensor, cached_on_graph
from sdflow.symbolic import Expr

UNKNOWN_SIZE = 1024
"""Stands in for a size that has no hint, or comes from data."""


class Estimates(dict[str, int]):
    """Typical values of the symbols inside an element: hints, the middle of each range, and evenly spread offsets."""

    def __init__(self, element: Element) -> None:
        super().__init__(element.graph.hints if element.graph else {})
        for scope in reversed([element, *element.ancestors()]):
            for axis in axes_of(scope):
                self[axis.name] = axis.range.at(axis.length // 2).evaluate(self)
            for binding in bindings_of(scope) if isinstance(scope, Nest) else ():
                if isinstance(load := binding.value, Load) and (mean := self.mean_segment(scope.tensor(load.tensor))):
                    self[binding.name] = load.indices[0].evaluate(self) * max(round(mean), 1)

    def __missing__(self, name: str) -> int:
        return UNKNOWN_SIZE

    def size(self, axis: Axis) -> int:
        return max(axis.length.evaluate(self), 0)

    def mean_segment(self, offsets: Tensor) -> float | None:
        """None unless the tensor is one of offsets."""
        if not offsets.facts.sorted or offsets.facts.within is None:
            return None
        return offsets.facts.within.length.evaluate(self) / max(offsets.shape[0].evaluate(self) - 1, 1)


def estimate(extents: Iterable[Expr], place: Element) -> int:
    """The likely product of some extents; at least one."""
    values = _typical_values(place.enclosing(Nest) or place)
    return math.prod(max(extent.evaluate(values), 1) for extent in extents)


@cached_on_graph
def _typical_values(scope: Element) -> Estimates:
    return Estimates(scope)
