"""Run the checks in an order in which each can rely on those before it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from sdflow.analysis.validation import dataflow, distribution, structure, types
from sdflow.analysis.validation.bounds import bounds_problems
from sdflow.analysis.validation.check import Check
from sdflow.analysis.validation.names import name_problems
from sdflow.analysis.validation.placement import declaration_problems, placement_problems
from sdflow.errors import InvalidGraph, Refusal
from sdflow.ir import Element, Graph, Swap, cached_on_graph
from sdflow.ir.graph import require_graph

UNCHECKABLE = "could not be checked"

_STAGES: tuple[tuple[Check, ...], ...] = (
    structure.CHECKS,
    ((Graph, name_problems),),
    (*types.CHECKS, *distribution.CHECKS),
    (*dataflow.CHECKS, (Graph, placement_problems), (Graph, bounds_problems)),
)
_TYPES = 2
"""The position of the stage that checks declarations and types."""


def problems(graph: Graph) -> list[Refusal]:
    """What is wrong with a graph, in whatever state it is. Mending these may bring others to light."""
    return list(_problems(graph))


def validate(graph: Graph) -> None:
    """Raise InvalidGraph, with all the problems found, unless the graph is valid."""
    require_graph(graph, "validate")
    if found := _problems(graph):
        raise InvalidGraph(found)


def storage_problems(graph: Graph, tensor: str) -> list[Refusal]:
    """Those of the problems that can come from where a tensor of the graph is stored. Only its users are looked at."""
    users = sorted(graph.body.census.users_of(tensor), key=lambda user: user.id)
    swaps = [swap for user in users for swap in user.all(Swap)]
    found = [refusal for element in (graph, *swaps) for refusal in _check(element, _TYPES)]
    found = found or _run(declaration_problems, graph)
    return found or [refusal for user in users for refusal in _run(placement_problems, user)]


def is_well_formed(graph: Graph) -> bool:
    """Whether structure, names and types are in order, which is all that analysis relies on."""
    return not _first_problems(graph, len(_STAGES) - 1)


@cached_on_graph
def _problems(graph: Graph) -> tuple[Refusal, ...]:
    return _first_problems(graph, len(_STAGES))


def _first_problems(graph: Graph, stages: int) -> tuple[Refusal, ...]:
    found = _run(structure.tree_problems, graph)
    elements = [] if found else list(graph.walk())
    for stage in range(stages):
        found = found or [refusal for element in elements for refusal in _check(element, stage)]
    return tuple(found)


def _check(element: Element, stage: int) -> Iterator[Refusal]:
    kind: type = type(element)
    for function in _checks_for(kind, stage):
        yield from _run(function, element)


@cache
def _checks_for(kind: type, stage: int) -> list[Callable[[Any], Iterable[Refusal]]]:
    return [function for kinds, function in _STAGES[stage] if issubclass(kind, kinds)]


def _run(function: Callable[[Any], Iterable[Refusal]], element: Element) -> list[Refusal]:
    """A script can put a value of any type in a property. What trips a check up makes the graph invalid."""
    try:
        return list(function(element))
    except Exception as error:
        reason = f"{element!r} {UNCHECKABLE} by {function.__name__}: {type(error).__name__}: {error}."
        return [Refusal(reason, remedy="See that its properties have the declared types.", element_ids=(element.id,))]
