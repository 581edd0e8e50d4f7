"""Copies of a counted loop's trips."""

from __future__ import annotations

from collections.abc import Iterator

from sdflow.errors import Refusal
from sdflow.ir import Break, Continue, Graph, Loop, Namer, Region, Statement, clone, substitute, title
from sdflow.symbolic import Expr
from sdflow.transformations.checks import is_structured

MOST_COPIES = 256


def counted_loops(graph: Graph) -> Iterator[Loop]:
    return (loop for loop in graph.all(Loop) if loop.axis)


def trips_can_be_copied(loop: Loop) -> Refusal | None:
    if loop.axis is None:
        return Refusal("a while loop has no known trips.")
    for jump in loop.walk():
        if isinstance(jump, Break | Continue) and jump.enclosing(Loop) is loop:
            return Refusal(f"`{title(jump)}` would mean something else outside the loop.", jump.nearest_location)
    if changed := sorted(loop.axis.range.symbols & loop.uses.assigned):
        return Refusal(f"the body changes {changed[0]}, which the range was computed from.")
    return is_structured(loop)


def trip(loop: Loop, index: Expr) -> list[Statement]:
    """The body for one value of the index. A region gives it the loop's own tensors."""
    assert loop.axis is not None and loop.graph is not None
    if not loop.tensors:
        return substitute([clone(statement) for statement in loop.body.statements()], {loop.axis.name: index})
    name = Namer(region.name for region in loop.graph.all(Region)).fresh("trip")
    region = Region(name, tensors=loop.tensors, body=clone(loop.body), location=loop.location)
    return [substitute(region, {loop.axis.name: index})]
