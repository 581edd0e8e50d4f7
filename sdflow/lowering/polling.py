"""Which loops look for Ctrl-C: those that may run for long. The others are left as tight as they were."""

from __future__ import annotations

import math
from dataclasses import dataclass

from sdflow.analysis import facts_at, schedule_of
from sdflow.ir import Axis, Element, Graph, LibraryNode, Loop, Map, Schedule, StateGraph, assignments_in

_BRIEF_TRIPS = 1 << 26
"""Innermost trips that take a fraction of a second."""
_LIGHT_TRIPS = 64
"""A pass over memory with this many trips for each element is about as brief as NumPy's own operations are."""
_KERNEL_PERIOD, _OUTER_KERNEL_PERIOD = 1024, 64


@dataclass(frozen=True)
class Poll:
    """At the start of every `period`th trip of a loop or a map, or of every block of a body with free jumps."""

    period: int = 1

    def __str__(self) -> str:
        return f"looks for Ctrl-C {'at each trip' if self.period == 1 else f'every {self.period} trips'}"


def choose_polls(graph: Graph) -> None:
    _trips(graph)


def _trips(element: Element) -> float:
    """Decides for all that is inside, and returns a bound on its innermost trips."""
    if isinstance(element, Map) and schedule_of(element).on_gpu:
        _in_kernel(element)
        return _BRIEF_TRIPS
    if isinstance(element, LibraryNode):
        return _BRIEF_TRIPS
    inside = sum(map(_trips, element.children()))
    if isinstance(element, StateGraph) and not element.structured:
        element.decide(Poll())
        return math.inf
    if not isinstance(element, Loop | Map):
        return inside
    trips = _own_trips(element) * max(inside, 1)
    if trips <= _BRIEF_TRIPS or (isinstance(element, Map) and not element.params):
        return trips
    is_tight = isinstance(element, Map) and element.schedule in (Schedule.VECTOR, Schedule.UNROLLED)
    if is_tight or (inside <= _LIGHT_TRIPS and _passes_over_memory(element)):
        return _BRIEF_TRIPS
    element.decide(Poll())
    return math.inf


def _own_trips(scope: Loop | Map) -> float:
    if isinstance(scope, Loop) and scope.axis is None:
        return math.inf
    most = [facts_at(scope).bounds(axis.length)[1] for axis in _counted(scope)]
    return math.prod([math.inf if length is None else max(float(length), 1.0) for length in most])


def _counted(scope: Loop | Map) -> tuple[Axis, ...]:
    return scope.params if isinstance(scope, Map) else (scope.axis,) if scope.axis else ()


def _passes_over_memory(scope: Loop | Map) -> bool:
    """Whether each trip reaches other elements of some array, so that there are no more trips than elements."""
    names = {axis.name for axis in _counted(scope)}
    for derivation in scope.derived if isinstance(scope, Map) else ():
        names = names - {*derivation.sources} | {axis.name for axis in derivation.axes}
    loads = (load for step in assignments_in(scope) for load in (step.element, *step.value.loads))
    return bool(names) and any(
        all(any(index.coefficient(name) not in (None, 0) for index in load.indices) for name in names) for load in loads
    )


def _in_kernel(kernel: Map) -> None:
    """A call has to wait for a kernel that it may need to stop, so only loops without a count can be stopped."""
    for loop in kernel.all(Loop):
        if loop.axis is None:
            is_outer = any(isinstance(inner, Loop | Map) for inner in loop.body.walk())
            loop.decide(Poll(_OUTER_KERNEL_PERIOD if is_outer else _KERNEL_PERIOD))
