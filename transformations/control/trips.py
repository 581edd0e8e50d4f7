"""Copies of a counted loop's trips."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sdflow.errors import Refusal
from sdflow.ir import Axis, Break, Continue, Graph, Loop, Namer, Region, StateGraph, Statement, clone, substitute, title
from sdflow.symbolic import Expr, Range
from sdflow.transformations.core.checks import is_structured
from sdflow.transformations.core.editing import Place, not_negative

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


def in_strides(loop: Loop, factor: int, steps: Sequence[Statement]) -> tuple[Loop, ...]:
    """Put a loop of `steps`, which do `factor` trips, in the loop's place. The loop itself stays for any rest."""
    assert loop.axis is not None
    axis, values, place = loop.axis, loop.axis.range, Place(loop)
    whole = not_negative(axis.length, loop) // factor * factor
    strides = Range(values.start, values.at(whole), values.step * factor)
    loops = [Loop(Axis(axis.name, strides), body=StateGraph.of(steps), location=loop.location)]
    if whole != axis.length:
        loop.axis = replace(axis, range=replace(values, start=values.at(whole)))
        loops.append(loop)
    place.fill(loops)
    return tuple(loops)
