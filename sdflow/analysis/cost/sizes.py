"""The likely values of symbols and sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from sdflow.analysis.integers import axes_of
from sdflow.analysis.segments import bindings_of
from sdflow.ir import (
    Allocate,
    Axis,
    Call,
    Element,
    Index,
    Load,
    Nest,
    Op,
    Scalar,
    State,
    Tensor,
    Transition,
    cached_on_contents,
    cached_on_graph,
)
from sdflow.symbolic import Expr, sym

UNKNOWN_SIZE = 1024
"""Stands in for a size that has no hint, or comes from data in a way that allows no guess."""


class Estimates(dict[str, int]):
    """Typical values of the symbols inside an element: hints, the middle of each range, and evenly spread offsets."""

    def __init__(self, element: Element) -> None:
        super().__init__(element.graph.hints if element.graph else {})
        self._graph = element.graph
        for scope in reversed([element, *element.ancestors()]):
            for axis in axes_of(scope):
                self[axis.name] = axis.range.at(axis.length // 2).evaluate(self)
            for binding in bindings_of(scope) if isinstance(scope, Nest) else ():
                if isinstance(load := binding.value, Load) and (mean := self.mean_segment(scope.tensor(load.tensor))):
                    self[binding.name] = load.indices[0].evaluate(self) * max(round(mean), 1)

    def __missing__(self, name: str) -> int:
        guess = _guesses(self._graph).get(name) if self._graph else None
        if guess is None:
            return UNKNOWN_SIZE
        self[name] = UNKNOWN_SIZE  # a guess may lead back to itself, through a loop
        self[name] = guess.evaluate(self)
        return self[name]

    def size(self, axis: Axis) -> int:
        return max(axis.length.evaluate(self), 0)

    def mean_segment(self, offsets: Tensor) -> float | None:
        """None unless the tensor is one of offsets."""
        if not offsets.facts.sorted or offsets.facts.within is None:
            return None
        return offsets.facts.within.length.evaluate(self) / max(offsets.shape[0].evaluate(self) - 1, 1)


@cached_on_contents
def _guesses(element: Element) -> Mapping[str, Expr]:
    """For sizes that change as the program runs, the first one that each is given."""
    found: dict[str, Expr] = {}
    for size, guess in _own_guesses(element):
        if [str(size)] == [*size.symbols]:
            found.setdefault(str(size), guess)
    for child in () if isinstance(element, State) else element.children():
        found = {**_guesses(child), **found} if _guesses(child) else found
    return found


def _own_guesses(element: Element) -> Iterator[tuple[Expr, Expr]]:
    if isinstance(element, Allocate):
        yield from zip(element.tensor(element.name).shape, element.shape, strict=True)
    for binding in element.assignments if isinstance(element, Transition) else ():
        if (size := _size_in(binding.value)) is not None:
            yield sym(binding.name), size
    for call in (step for step in element.steps() if isinstance(step, Call)) if isinstance(element, State) else ():
        for port, shape in call.node.likely_shapes(call.operands()).items():
            yield from zip(call.memlets[port].shape, shape, strict=True)


def _size_in(value: Scalar) -> Expr | None:
    """A choice between sizes, as in broadcasting, is guessed to be the last."""
    if isinstance(value, Op) and value.name == "where":
        return _size_in(value.operands[-1])
    return value.value if isinstance(value, Index) and value.value.symbols else None


def estimate(extents: Iterable[Expr], place: Element) -> int:
    """The likely product of some extents; at least one."""
    values = _typical_values(place.enclosing(Nest) or place)
    return math.prod(max(extent.evaluate(values), 1) for extent in extents)


@cached_on_graph
def _typical_values(scope: Element) -> Estimates:
    return Estimates(scope)
