"""UnrollSwaps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Graph, Loop, Rewriter, Statement, Swap, clone
from sdflow.transformations.control.trips import counted_loops, in_strides, trips_can_be_copied
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.statements import may_stop

LONGEST_PERIOD = 6


@dataclass(frozen=True)
class UnrollSwaps(Transformation[Loop]):
    """Unroll a loop until its arrays are back in their places, so that it needs no swaps.

    before: for t in 0:T: b = f(a); swap a, b
    after:  for t in 0:T:2: b = f(a); a = f(b); and the old loop for an odd trip

    Returns the loops, the one without swaps first.
    """

    def sites(self, graph: Graph) -> Iterator[Loop]:
        return (loop for loop in counted_loops(graph) if _swaps(loop))

    def check(self, graph: Graph, site: Loop) -> Refusal | None:
        if refusal := trips_can_be_copied(site):
            return refusal
        if not _swaps(site) or may_stop(site):
            return Refusal("the loop has no swap that every trip makes, or it can stop between two.")
        if any(site.tensor(name).resizable for swap in _swaps(site) for name in (swap.first, swap.second)):
            return Refusal("the swapped arrays can differ in size.")
        return None if _period(site) else Refusal(f"the arrays take more than {LONGEST_PERIOD} trips to come back.")

    def rewrite(self, graph: Graph, site: Loop) -> tuple[Loop, ...]:
        assert site.axis is not None
        axis, period = site.axis, _period(site)
        steps: list[Statement] = []
        places: dict[str, str] = {}
        for offset in range(period):
            index = {axis.name: axis.index + axis.range.step * offset}
            for statement in site.body.statements():
                if isinstance(statement, Swap):
                    _exchange(places, statement)
                else:
                    steps.append(Rewriter(index, places).apply(clone(statement)))
        loops = in_strides(site, period, steps)
        loops[0].tensors = site.tensors
        return loops


def _swaps(loop: Loop) -> list[Swap]:
    return [block for block in loop.body.blocks if isinstance(block, Swap)]


def _exchange(places: dict[str, str], swap: Swap) -> None:
    """`places` says under which name the contents of each array are."""
    first, second = swap.first, swap.second
    places[first], places[second] = places.get(second, second), places.get(first, first)


def _period(loop: Loop) -> int:
    """After how many trips the swaps cancel; zero if that takes too long."""
    places: dict[str, str] = {}
    for trips in range(1, LONGEST_PERIOD + 1):
        for statement in loop.body.statements():
            if isinstance(statement, Swap):
                _exchange(places, statement)
        if all(name == place for name, place in places.items()):
            return trips
    return 0
