"""The plan for a kernel that runs a whole loop in one block."""

from __future__ import annotations

from contextlib import suppress

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.analysis.cost.shape import Shape, shape_of
from sdflow.errors import Refused
from sdflow.ir import WARP_SIZE, Graph, Loop, Map, Schedule
from sdflow.transformations.auto.plans.gpu.sizing import (
    MOST_REPEATS,
    ceiling,
    power_of_two,
)
from sdflow.transformations.auto.plans.gpu.splitting import in_batches, outer, scheduled
from sdflow.transformations.auto.plans.gpu.sweeps import is_straight
from sdflow.transformations.core.checks import together
from sdflow.transformations.core.statements import assigns_in
from sdflow.transformations.maps import FlattenMap, PermuteMap

_LIGHT_BODY = 24
"""With more operations, a thread needs more registers than the largest block leaves it."""

_SHORTEST_SHARED = 16
"""Threads do not share a shorter sweep."""


def plan_one_block(graph: Graph, kernel: Map) -> None:
    """Make the block as wide as its maps need. If that is refused, each iteration keeps one thread."""
    shapes = [shape_of(node) for node in kernel.all(Map) if node.schedule == Schedule.GPU_THREAD]
    is_light = all(_operations(shape) <= _LIGHT_BODY for shape in shapes)
    most = graph.device.threads_per_block // (1 if is_light else 2)
    # The sizes are those halfway through the loop.
    threads = power_of_two(max((shape.work for shape in shapes), default=1), WARP_SIZE, most)
    with suppress(Refused), together(graph):
        for shape in shapes:
            team = _team(shape, threads)
            for sweep in shape.sweeps if team > 1 else ():
                _spread(graph, sweep, team)
            _spread(graph, shape, threads // team)


def _operations(shape: Shape) -> int:
    return sum(arithmetic(step.value) for step in assigns_in(shape.map))


def _team(shape: Shape, threads: int) -> int:
    """How many threads share the sweeps of one iteration."""
    if not is_straight(shape) or not all(s.sizes and s.trips >= _SHORTEST_SHARED for s in shape.sweeps):
        return 1
    if not shape.sweeps or any(tensor.ndim for tensor in shape.map.tensors.values()):
        return 1
    return threads // power_of_two(shape.trips, threads // WARP_SIZE, threads)


def _spread(graph: Graph, shape: Shape, units: int) -> None:
    node = shape.map
    if len(node.params) > 1:
        PermuteMap(shape.memory_order()).apply(graph, node)
        FlattenMap().apply(graph, node)
    if node.trips.is_constant and shape.trips <= units:
        scheduled(graph, node, Schedule.GPU_THREAD)
        return
    is_plain = not shape.sweeps and is_straight(shape) and not node.all(Loop) and _operations(shape) <= _LIGHT_BODY
    turns = ceiling(shape.trips, units)
    rest = outer(graph, node, units, "thread turn", Schedule.GPU_THREAD)
    in_batches(graph, rest, turns, min(turns, MOST_REPEATS) if is_plain else 1)
