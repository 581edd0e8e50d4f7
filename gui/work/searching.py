"""Jobs that time many schedules: the values of one parameter, or the planner's other plans."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from sdflow.analysis import validate
from sdflow.api.compile import compile, device_for
from sdflow.api.precision import Reference, outputs_of
from sdflow.api.sweep import timed_values
from sdflow.api.tune import Search, Tuning, candidates
from sdflow.files import dumps
from sdflow.gui.model.timeline import before_the_optimiser, graph_at, last_checkpoint, recording, state_keys
from sdflow.gui.model.times import Measurement, SweptValue
from sdflow.gui.model.values import to_text
from sdflow.gui.work.arguments import Arguments, Request, taken_by
from sdflow.gui.work.snapshots import shared_graph
from sdflow.ir import Graph
from sdflow.runtime.calling.call import Call
from sdflow.transformations import Recipe, optimize


class Swept(NamedTuple):
    """With its time, for the state that the history would be in."""

    value: SweptValue
    key: str
    measurement: Measurement | None


class Tuned(NamedTuple):
    """`text` is the best graph so far, if it is new."""

    share: float
    state: Tuning
    text: str


def sweep(text: str, request: Request, number: int, parameter: str, values: Sequence[Any]) -> Iterator[Swept]:
    """`number` counts the steps of the graph's history from 1."""
    graph = shared_graph(text)
    start, arguments = last_checkpoint(graph, number - 1), Arguments(graph, request)
    base, recipe, inputs = graph_at(graph, start), Recipe.of(graph)[start:], arguments.fresh()

    def prepare(steps: Recipe) -> Call:
        changed = steps.replay(base.copy())
        return compile(changed, arguments.target).prepare((), taken_by(changed, inputs))

    reference = Reference(base, taken_by(base, inputs), outputs_of(prepare(recipe)))
    for point in timed_values(prepare, reference, recipe, number - start, parameter, values):
        key = state_keys(graph, Recipe.of(graph).changed(number, **{parameter: point.value}).records)[-1]
        measurement = None if point.seconds is None else Measurement(arguments.conditions, point.seconds)
        yield Swept(SweptValue(to_text(point.value), point.seconds, point.failure), key, measurement)


def tune(text: str, request: Request, budget: float) -> Iterator[Tuned]:
    """The optimiser's steps at the end of the history are replaced."""
    graph = shared_graph(text)
    validate(graph)
    arguments = Arguments(graph, request)
    base, inputs, target = before_the_optimiser(graph), arguments.fresh(), arguments.target
    device = device_for(base, target)

    def planned(plans: Mapping[int, Any]) -> Graph:
        result = base.copy()
        with recording(result):
            result.set_hints(arguments.sizes)
            optimize(result, target, device, plans)
        return result

    def prepare(plans: Mapping[int, Any]) -> Call:
        result = planned(plans)
        return compile(result, target).prepare((), taken_by(result, inputs))

    search, hinted, sent = Search(prepare, budget), base.copy(), None
    hinted.set_hints(arguments.sizes)
    for spent in chain(search.run(candidates(hinted, target, device)), [budget]):
        plans = search.state.plans
        yield Tuned(spent / budget, search.state, "" if plans is sent else dumps(planned(plans)))
        sent = plans
