"""Give loops the form that suits a GPU, and choose where each runs.

That form is: diagonals of independent cells, no swaps where one block can run them, and neighbouring threads on
neighbouring elements.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

from sdflow.analysis.cost.loops import LoopTimes, trips
from sdflow.analysis.cost.shape import shape_of
from sdflow.analysis.cost.sizes import estimate
from sdflow.errors import Refusal, Refused
from sdflow.ir import Graph, Loop, Map, Schedule, Storage, maps_below
from sdflow.transformations.auto import tidying
from sdflow.transformations.auto.plans import cpu, gpu
from sdflow.transformations.cleanup import OpenScope
from sdflow.transformations.control import LoopToMap, SkewLoops, UnrollSwaps
from sdflow.transformations.core.checks import together
from sdflow.transformations.core.statements import attempt, is_confined
from sdflow.transformations.data import ChangeLayout, CopyInLayout, SetStorage
from sdflow.transformations.maps import InvertScatter, SetSchedule
from sdflow.transformations.offload import GpuOffload
from sdflow.transformations.offload.whole_loops import best_place

_FEWEST_ROWS = 64
"""A table with fewer has diagonals too short for a warp or two."""

_LEAST_GAIN = 1.5
"""The model knows nothing of the scattered accesses along a diagonal."""

_FEWEST_THREADS, _SHORTEST_WALK = 1 << 14, 32
"""With fewer, the line that each thread is on stays in the cache until it is used up."""


def offload(graph: Graph) -> None:
    if not any(node.has_gpu_schedule for node in graph.all(Map)):
        GpuOffload().apply(graph, graph)


def offload_whole_loops(graph: Graph) -> None:
    """Offload, and plan the loops that run as a whole: in one block, or on the host in vectors."""
    if any(node.schedule for node in graph.all(Map)) or not attempt(GpuOffload(whole_loops=True), graph, graph):
        offload(graph)
        return
    for node in maps_below(graph):
        if node.schedule == Schedule.GPU_BLOCK:
            gpu.plan_one_block(graph, node)
        elif node.schedule == Schedule.SEQUENTIAL:
            with suppress(Refused), together(graph):
                for inner in node.all(Map):
                    SetSchedule(None).apply(graph, inner)
                cpu.apply_plan(graph, node, replace(cpu.choose(node, graph.device), threads="none"))


def leave_unread_arguments(graph: Graph) -> None:
    """An array that is there only for its shape goes where the others are, or else each call would fetch it."""
    arrays = [graph.tensors[name] for name in graph.arguments if name in graph.tensors and graph.tensors[name].ndim]
    if any(tensor.storage == Storage.GPU_GLOBAL for tensor in graph.tensors.values()):
        for tensor in arrays:
            if tensor.storage == Storage.HOST and tensor.name not in graph.body.uses.tensors:
                attempt(SetStorage(Storage.GPU_GLOBAL), graph, tensor.name)


def reshape_loops(graph: Graph) -> None:
    _invert_scatters(graph)
    for loop in list(UnrollSwaps().sites(graph)):
        with suppress(Refused), graph.journal.transaction("UnrollSwaps"):
            if best_place(UnrollSwaps().apply(graph, loop)[0]).kind != "block":
                raise Refused(Refusal("the loop would not run in one block anyway."))
    for loop in list(SkewLoops().sites(graph)):
        if loop.attached and not loop.enclosing(Map) and trips(loop) >= _FEWEST_ROWS:
            step = next((step for step in map(SkewLoops, (1, 2)) if step.check(graph, loop) is None), None)
            if step:
                with suppress(Refused), graph.journal.transaction("SkewLoops"):
                    _skew(graph, loop, step)
    for kernel in maps_below(graph):
        _transpose_arrays(graph, kernel)


def _invert_scatters(graph: Graph) -> None:
    """Unless the nest has threads enough, or is done sooner in order. Without any map, the host would run it."""
    times = LoopTimes(graph.device)
    for nest in list(InvertScatter().sites(graph)):
        loops = nest.all(Loop)
        if not (nest.attached and loops) or math.prod(map(trips, nest.all(Map))) >= _FEWEST_THREADS:
            continue
        (target,) = map(nest.tensor, nest.uses.writes)
        in_order = times.in_one_block(loops[0]) + (0 if graph.all(Map) else times.there_and_back(loops[0]))
        if times.in_passes(3, estimate(target.shape, nest)) < graph.device.launch_seconds + in_order:
            InvertScatter().apply(graph, nest)
            tidying.open_scopes(graph)


def _skew(graph: Graph, loop: Loop, step: SkewLoops) -> None:
    around = [scope for scope in loop.ancestors() if isinstance(scope, Loop)]
    before = best_place([loop, *around][-1]).seconds
    waves = step.apply(graph, loop)
    for diagonal in [inner for inner in waves.body.all(Loop) if inner.enclosing(Loop) is waves]:
        for scope in LoopToMap().apply(graph, diagonal).body.all(Map):
            if not scope.params:
                attempt(OpenScope(), graph, scope)
    after = [best_place(scope) for scope in (waves, *around)]
    if after[-1].seconds * _LEAST_GAIN > before or any(place.kind == "host" for place in after):
        raise Refused(Refusal("the diagonals are too short."))


def _transpose_arrays(graph: Graph, kernel: Map) -> None:
    """If each thread walks along a row of its own, it pays to transpose the rows first."""
    loops = [loop for loop in kernel.all(Loop) if loop.axis and trips(loop) >= _SHORTEST_WALK]
    if not loops or kernel.schedule or kernel.inner_maps() or trips(kernel) < _FEWEST_THREADS:
        return
    shape, walks = shape_of(kernel), [loop.axis.name for loop in loops if loop.axis]
    apart = [s for s in shape.heavy_accesses if all(abs(s.strides[axis] or 0) != 1 for axis in shape.axes)]
    for access in {s.tensor: s for s in apart if any(s.strides.get(axis) in (1, -1) for axis in walks)}.values():
        tensor = kernel.tensor(access.tensor) if access.tensor in kernel.uses.tensors else None
        if tensor and tensor.layout[-1] == 1 and 2 * access.bytes >= estimate(tensor.shape, kernel) * access.itemsize:
            order = (tensor.ndim - 1, *range(tensor.ndim - 1))
            if not (is_confined(tensor.name, kernel) and attempt(ChangeLayout(order), graph, tensor.name)):
                attempt(CopyInLayout(tensor.name, order), graph, kernel)
