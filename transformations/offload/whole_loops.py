"""Loops whose maps are so small that launching them would take most of the time."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal, NamedTuple

from sdflow.analysis import exposed_symbols
from sdflow.analysis.cost.loops import LoopTimes
from sdflow.ir import (
    Assign,
    Graph,
    LibraryNode,
    Loop,
    Map,
    Memlet,
    Namer,
    Nest,
    Schedule,
    StateGraph,
    Storage,
    Swap,
    Tensor,
    Transition,
    body_around,
    cached_on_graph,
    maps_below,
    rename,
)
from sdflow.transformations.control.liveness import flow_through, is_live_after
from sdflow.transformations.core.editing import Place
from sdflow.transformations.core.statements import may_stop
from sdflow.transformations.offload.serial import can_leave_the_device, is_serial

_LAUNCHES_SAVED = 20
"""A loop goes into one block only if that saves the time of so many launches, since the estimates are rough."""

_HOST_GAINS, _HOST_SAVES = 2, 1e-3
"""Who asks for the GPU should get it, unless the host is this many times faster and saves this many seconds."""


class LoopPlace(NamedTuple):
    kind: Literal["launches", "block", "host"]
    seconds: float


@cached_on_graph
def best_place(loop: Loop) -> LoopPlace:
    """Where a loop is likely to be done soonest."""
    assert loop.graph is not None
    times, launch = LoopTimes(loop.graph.device), loop.graph.device.launch_seconds
    host = _HOST_GAINS * (times.on_host(loop) + times.there_and_back(loop))
    if not is_serial(loop):
        best = LoopPlace("launches", times.by_launches(loop, lambda inner: best_place(inner).seconds))
    elif maps_below(loop):
        best = LoopPlace("host", host)
    else:
        return LoopPlace("host", min(host, launch + times.in_one_block(loop)))
    block = launch + times.in_one_block(loop) if _fits_in_a_block(loop) else math.inf
    if block + _LAUNCHES_SAVED * launch < best.seconds:
        best = LoopPlace("block", block)
    if host + _HOST_SAVES < best.seconds and can_leave_the_device(loop):
        best = LoopPlace("host", host)
    return best


def _fits_in_a_block(loop: Loop) -> bool:
    bound = loop.uses.assigned
    if not can_leave_the_device(loop) or loop.all(LibraryNode) or any(node.schedule for node in loop.all(Map)):
        return False
    if loop.all(Swap) or not all(body.structured for body in (body_around(loop), *loop.all(StateGraph))):
        return False
    # A failed check ends one iteration of a map, after which a loop that waits for a result might never end.
    if any(inner.axis is None and may_stop(inner) for inner in loop.all(Loop)):
        return False
    sizes = frozenset().union(*(tensor.symbols for nest in loop.all(Nest) for tensor in nest.tensors.values()))
    return bound.isdisjoint(sizes | exposed_symbols(loop.body) | loop.header_uses.symbols | _bound_outside(loop))


def _bound_outside(loop: Loop) -> set[str]:
    graph = loop.graph
    if graph is None or not loop.uses.assigned:
        return set()
    outside = (transition for transition in graph.all(Transition) if loop not in transition.ancestors())
    names = {binding.name for transition in outside for binding in transition.assignments}
    return names.union(graph.symbols, (name for name in loop.uses.assigned if is_live_after(name, loop)))


def put_in_one_block(loop: Loop, graph: Graph, namer: Namer) -> Map:
    """Make a loop a kernel whose threads share each map. The scalars that it changes stay in registers meanwhile."""
    place, exposed = Place(loop), flow_through(loop.body).exposed | loop.header_uses.reads
    changed = [loop.tensor(name) for name in sorted(loop.uses.changes - set(graph.arguments))]
    held = {t: Tensor(namer.fresh(t.name), t.dtype, storage=Storage.REGISTER) for t in changed if not t.ndim}
    wanted = [tensor for tensor in held if is_live_after(tensor.name, loop)]
    loads = [_moved(tensor, own, loop) for tensor, own in held.items() if tensor in wanted or tensor.name in exposed]
    stores = [_moved(held[tensor], tensor, loop) for tensor in wanted]
    rename(loop, {tensor.name: own.name for tensor, own in held.items()})
    _share_maps(loop)
    own = {tensor.name: tensor for tensor in held.values()}
    kernel = Map(schedule=Schedule.GPU_BLOCK, tensors=own, location=loop.location)
    kernel.body = StateGraph.of([*loads, loop, *stores])
    place.fill([kernel])
    return kernel


def _moved(source: Tensor, target: Tensor, near: Loop) -> Assign:
    return Assign(Memlet.of(target[()]), source[()], near.location)


def _share_maps(scope: Loop | Map) -> None:
    """All threads see the arrays between the maps."""
    nests = (nest for nest in scope.all(Nest) if nest is scope or not isinstance(nest, Map))
    for nest in [nest for nest in nests if nest is scope or nest.enclosing(Map) in (None, scope)]:
        nest.declare(*(replace(t, storage=Storage.GPU_GLOBAL) for t in nest.tensors.values() if t.ndim))
    for node in maps_below(scope):
        if node.params:
            node.schedule = Schedule.GPU_THREAD
        else:
            _share_maps(node)
