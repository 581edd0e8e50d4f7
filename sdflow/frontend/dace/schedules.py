"""DaCe takes a map's independence and its schedule on trust. Here they are proved, or else given up with a warning."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sdflow.analysis import accesses, conflict, differ, race, schedule_problems
from sdflow.errors import describe
from sdflow.ir import Graph, Loop, Map, Nest, Schedule, StateGraph, Statement, Storage, maps_below, title


def order_racing_maps(graph: Graph) -> Iterator[str]:
    """Run in order the parameters along which iterations may conflict. That is one of the orders that DaCe allows."""
    racing = []
    for node in graph.all(Map):
        if refusal := race(node):
            touches = [touch for touch in accesses(node) if touch.tensor in node.uses.changes]
            serial = [axis for axis in node.params if conflict(touches, touches, differ([axis.index]))]
            racing.append((node, serial or list(node.params)))
            if not (node.schedule and node.schedule.in_order):
                names = ", ".join(axis.name for axis in racing[-1][1])
                yield describe(f"{refusal.reason} It now runs in order over {names}.", refusal.location)
    for node, serial in racing:
        inner: Statement = Map(bindings=node.bindings, tensors=node.tensors, body=node.body, location=node.location)
        for axis in reversed(serial):
            inner = Loop(axis, body=StateGraph.of([inner]), location=node.location)
        node.params, node.bindings, node.tensors = tuple(axis for axis in node.params if axis not in serial), (), {}
        node.body = StateGraph.of([inner])
        if not node.params and not node.has_gpu_schedule:
            node.schedule = None


def infer_illegal_schedules(graph: Graph) -> Iterator[str]:
    """A nest whose schedules do not fit keeps just that of its outermost parallel maps."""
    for node in maps_below(graph):
        refusal = next(schedule_problems(node), None)
        if refusal is None or not any(inner.schedule for inner in node.body.all(Map)):
            continue
        with graph.journal.trial():
            _flatten(node)
            helps = next(schedule_problems(node), None) is None
        if helps:
            _flatten(node)
            yield describe(f"{refusal.reason} The schedules in `{title(node)}` are inferred again.", refusal.location)


def _flatten(node: Map) -> None:
    if node.schedule is None or node.schedule.in_order:
        for inner in node.inner_maps():
            _flatten(inner)
        return
    for nest in node.all(Nest):
        if isinstance(nest, Map) and nest is not node:
            nest.schedule = None
        if node.schedule.on_gpu:
            nest.declare(*(replace(tensor, storage=Storage.REGISTER) for tensor in nest.tensors.values()))
    if node.schedule == Schedule.GPU_BLOCK:
        node.schedule = Schedule.GPU_THREAD
