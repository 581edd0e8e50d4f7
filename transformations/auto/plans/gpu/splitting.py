"""The ways in which GPU plans split and schedule a map."""

from __future__ import annotations

from sdflow.ir import Graph, Map, Schedule
from sdflow.symbolic import Expr
from sdflow.transformations.core.editing import index_namer
from sdflow.transformations.maps import SetSchedule, SplitMap


def inner(graph: Graph, node: Map, trips: int, names: str, schedule: Schedule | None = None) -> Map:
    """Split `trips` neighbouring iterations off into a new inner map. `names` are for the two parameters."""
    added: Map = SplitMap(size=trips, names=fresh(node, names)).apply(graph, node).inner
    return scheduled(graph, added, schedule) if schedule else added


def outer(graph: Graph, node: Map, trips: int | Expr, names: str, schedule: Schedule) -> Map:
    """Leave a map `trips` iterations on `schedule`, and return the new inner map, which strides."""
    rest: Map = SplitMap(size=trips, interleaved=True, names=fresh(node, names)).apply(graph, node).inner
    scheduled(graph, node, schedule)
    return rest


def over_threads(graph: Graph, node: Map, threads: int, repeat: int, name: str) -> Map:
    """Leave a map the blocks, and give each of `threads` `repeat` iterations. Returns the innermost map."""
    if repeat == 1:
        return inner(graph, node, threads, f"block {name}", Schedule.GPU_THREAD)
    tile = inner(graph, node, threads * repeat, "block item")
    return scheduled(graph, outer(graph, tile, threads, f"{name} turn", Schedule.GPU_THREAD), Schedule.UNROLLED)


def fresh(node: Map, names: str) -> tuple[str, ...]:
    return tuple(map(index_namer(node).fresh, names.split()))


def scheduled(graph: Graph, node: Map, schedule: Schedule | None) -> Map:
    if node.schedule != schedule:
        SetSchedule(schedule).apply(graph, node)
    return node


def in_batches(graph: Graph, node: Map, trips: int, unroll: int) -> None:
    """A thread's own iterations, `unroll` at a time so that their loads overlap."""
    if node.trips.is_constant and trips <= unroll:
        scheduled(graph, node, Schedule.UNROLLED)
        return
    if unroll > 1:
        inner(graph, node, unroll, "step u", Schedule.UNROLLED)
    scheduled(graph, node, Schedule.SEQUENTIAL)
