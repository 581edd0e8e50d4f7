"""Loops with no parallel work inside, which would launch a kernel for each element."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sdflow.analysis import enclosing_maps
from sdflow.analysis.cost.loops import LoopTimes
from sdflow.analysis.cost.sizes import Estimates
from sdflow.ir import (
    Allocate,
    Element,
    Exit,
    LibraryNode,
    Loop,
    Map,
    Region,
    Schedule,
    StateGraph,
    Swap,
    Tasklet,
    Tensor,
)
from sdflow.symbolic import Expr, product
from sdflow.transformations.core.checks import outermost_map
from sdflow.transformations.core.editing import call_of

_TINY = 32
"""A map of at most this many iterations is never worth a launch in a loop."""
_SMALL, _LONG = 256, 2000
"""Nor is one that is expected to be small, in a loop that is expected to be long."""
_UNKNOWN_TRIPS = _LONG


def is_serial(loop: Loop) -> bool:
    """Whether the loop has only steps that are not worth a launch or not meant for one, and always runs to its end."""
    nodes = (part for part in loop.walk() if isinstance(part, Map | LibraryNode) and not _is_for_one_core(part))
    return can_leave_the_device(loop) and all(_is_tiny(size, node, loop) for node in nodes for size in _sizes(node))


def _is_for_one_core(node: Map | LibraryNode) -> bool:
    outermost = outermost_map(node)
    return outermost is not None and outermost.schedule in (Schedule.SEQUENTIAL, Schedule.VECTOR)


def can_leave_the_device(loop: Loop) -> bool:
    """Whether the loop resizes no array, is left only at its end, and holds nothing that is planned for a GPU."""
    regions = {region.name for region in loop.all(Region)}
    for part in loop.walk():
        if isinstance(part, Allocate) or (isinstance(part, Exit) and part.region not in regions):
            return False
        if isinstance(part, Swap) and any(t.resizable or t.strides for t in map(part.tensor, part.uses.tensors)):
            return False
        if isinstance(part, Map) and part.has_gpu_schedule:
            return False
    return True


def _sizes(node: Map | LibraryNode) -> list[Expr]:
    """How many iterations or elements one launch would have."""
    around = product(scope.trips for scope in enclosing_maps(node))
    if isinstance(node, Map):
        return [around * node.trips]
    return [around * operand.subset.size for operand in call_of(node).operands().values()]


def _is_tiny(size: Expr, node: Element, loop: Loop) -> bool:
    if size.is_constant and size.offset <= _TINY:
        return True
    sizes = Estimates(node)
    counted = [scope.axis for scope in _scopes(node, loop) if isinstance(scope, Loop) and scope.axis]
    return size.evaluate(sizes) <= _SMALL and math.prod(map(sizes.size, counted)) >= _LONG


def _scopes(element: Element, loop: Loop) -> list[Element]:
    """What is around an element, up to and with the loop."""
    around = list(element.ancestors())
    return around[: around.index(loop) + 1]


def is_better_on_device(loop: Loop, tensors: Sequence[Tensor]) -> bool:
    """Whether one GPU thread can run the loop, and would be done before its tensors had gone to the host and back."""
    if loop.uses.assigned or any(isinstance(element, LibraryNode | Swap) for element in loop.walk()):
        return False
    if not all(body.structured for body in loop.all(StateGraph)):
        return False
    sizes = Estimates(loop)
    assert loop.graph is not None
    times = LoopTimes(loop.graph.device)
    copying = sum(times.copying(tensor.size.evaluate(sizes) * tensor.dtype.itemsize) for tensor in tensors)
    return times.in_one_thread(sum(_runs(tasklet, loop) for tasklet in loop.all(Tasklet))) < 2 * copying


def _runs(tasklet: Tasklet, loop: Loop) -> int:
    """About how often a tasklet runs in one run of the loop."""
    sizes, count = Estimates(tasklet), 1
    for scope in _scopes(tasklet, loop):
        if isinstance(scope, Loop):
            count *= sizes.size(scope.axis) if scope.axis else _UNKNOWN_TRIPS
        elif isinstance(scope, Map):
            count *= max(scope.trips.evaluate(sizes), 0)
    return count
