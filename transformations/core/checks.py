"""The legality checks that the scheduling transformations share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from sdflow.analysis import facts_at, maps_from, problems, race, schedule_problems
from sdflow.errors import Refusal, Refused
from sdflow.ir import Element, Graph, Map, Nest, Storage, maps_below, title
from sdflow.ir.graph import require_graph
from sdflow.symbolic import Expr, at_least, expr
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import visible_symbols
from sdflow.transformations.core.sites import elements_of


@dataclass
class _Postponed:
    """The checks that a `together` block owes."""

    graph: Graph
    beyond_maps: bool = False


_POSTPONED: ContextVar[_Postponed | None] = ContextVar("postponed", default=None)


def _postponed(graph: Graph) -> _Postponed | None:
    postponed = _POSTPONED.get()
    return postponed if postponed and postponed.graph is graph else None


@contextmanager
def together(graph: Graph) -> Iterator[None]:
    """Make several steps one: schedules and storage are checked once, at the end, and a refusal undoes them all.

    Inside the block they may be set in any order.
    """
    require_graph(graph, "together")
    if _postponed(graph):
        yield
        return
    postponed = _Postponed(graph)
    token = _POSTPONED.set(postponed)
    try:
        with graph.journal.transaction("Schedule") as transaction:
            start = len(transaction.changes)
            yield
            maps = (element for element in transaction.elements(start) if isinstance(element, Map))
            if refusal := next(iter(problems(graph)), None) if postponed.beyond_maps else schedule_problem(maps):
                raise Refused(refusal)
    finally:
        _POSTPONED.reset(token)


def outermost_map(element: Element) -> Map | None:
    maps = maps_from(element)
    return maps[-1] if maps else None


def schedule_problem(elements: Iterable[Element]) -> Refusal | None:
    """The first fault of schedules or storage in the nests around or below the elements."""
    nests: dict[Map, None] = {}
    for element in elements:
        if element.attached:
            around = outermost_map(element)
            nests.update(dict.fromkeys([around] if around else maps_below(element)))
    return next((problem for nest in nests for problem in schedule_problems(nest)), None)


def schedules_stay_legal(
    step: Transformation[Any], graph: Graph, site: object, within: object = None
) -> Refusal | None:
    """Nesting, storage visible from each schedule, barriers and device limits, as they would be after the step.

    `within` has the scopes that the step changes, if the site does not.
    """
    elements = list(elements_of(site if within is None else within))
    if not elements or not all(map(outermost_map, elements)):
        return stays_valid(step, graph, site)
    if _postponed(graph):
        return None
    with step.tried(graph, site) as result:
        return schedule_problem([*elements_of(result), *elements])


def schedules_survive(step: Transformation[Any], graph: Graph, site: object) -> Refusal | None:
    """The same for a step that sets none itself, and so cannot harm a nest that has none."""
    nests = [outermost_map(element) or element for element in elements_of(site)] or [graph]
    if _postponed(graph) or not any(map(_is_scheduled, nests)):
        return None
    return schedules_stay_legal(step, graph, site)


def _is_scheduled(nest: Element) -> bool:
    uses = nest.uses.tensors if isinstance(nest, Map) else ()
    on_device = any(nest.tensor(name).storage == Storage.GPU_GLOBAL for name in uses)
    return on_device or any(inner.schedule for inner in nest.all(Map))


def stays_valid(
    step: Transformation[Any], graph: Graph, site: object, faults: Callable[[Graph], list[Refusal]] = problems
) -> Refusal | None:
    """For a step whose effects may be anywhere: the graph has no more faults afterwards."""
    if postponed := _postponed(graph):
        postponed.beyond_maps = True
        return None
    with step.tried(graph, site):
        found = faults(graph)
    known = {problem.reason for problem in faults(graph)} if found else set()
    return next((problem for problem in found if problem.reason not in known), None)


def makes_no_race(step: Transformation[Any], graph: Graph, site: Nest) -> Refusal | None:
    """For a step that adds accesses: the maps around the site may still run in any order afterwards."""
    around = maps_from(site)
    with step.tried(graph, site):
        return next(filter(None, map(race, around)), None)


def is_positive(what: str, value: int | Expr, place: Element) -> Refusal | None:
    """A size is at least one, and made of symbols that have values at the place."""
    size = expr(value)
    if unknown := sorted(size.symbols - visible_symbols(place)):
        return Refusal(f"the {what} {size} uses {unknown[0]}, which has no value outside {title(place)}.")
    if size.is_constant:
        return None if size.offset >= 1 else Refusal(f"the {what} must be at least 1, not {size}.")
    if facts_at(place).proves(at_least(size, 1)):
        return None
    return Refusal(f"cannot prove that the {what} {size} is at least 1.", remedy=f"Use max(1, {size}).")


def is_structured(scope: Nest) -> Refusal | None:
    if scope.body.structured:
        return None
    return Refusal(f"the states in {title(scope)} branch or form a cycle.", remedy="Raise them to loops first.")
