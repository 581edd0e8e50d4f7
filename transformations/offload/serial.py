"""Loops with no parallel work inside, which would launch a kernel for each element."""

from __future__ import annotations

from collections.abc import Sequence

from sdflow.analysis import enclosing_maps
from sdflow.ir import Allocate, Exit, LibraryNode, Loop, Map, Region, StateGraph, Swap, Tasklet, Tensor
from sdflow.symbolic import Expr, product
from sdflow.transformations.editing import call_of
from sdflow.transformations.plans.shape import Estimates

_TINY = 32
"""The most iterations of a map that are not worth a launch."""
_BYTES_PER_STEP = 2000
"""What crosses the bus in the time that one GPU thread takes for a statement."""
_BYTES_PER_COPY = 100_000
"""What would cross it in the time that it takes to start a copy and wait for it."""
_UNKNOWN_TRIPS = 1000


def is_serial(loop: Loop) -> bool:
    """Whether the loop touches data only in steps that are provably tiny, and always runs to its end."""
    regions = {region.name for region in loop.all(Region)}
    for part in loop.walk():
        if isinstance(part, Allocate | Swap) or (isinstance(part, Exit) and part.region not in regions):
            return False
        if isinstance(part, Map) and not _is_tiny_map(part):
            return False
        if isinstance(part, LibraryNode):
            sizes = (operand.subset.size for operand in call_of(part).operands().values())
            if not all(map(_is_tiny, sizes)):
                return False
    return True


def _is_tiny_map(node: Map) -> bool:
    trips = product(scope.trips for scope in (node, *enclosing_maps(node)))
    return _is_tiny(trips) and not (node.schedule and node.schedule.on_gpu)


def _is_tiny(count: Expr) -> bool:
    return count.is_constant and count.offset <= _TINY


def is_better_on_device(loop: Loop, tensors: Sequence[Tensor]) -> bool:
    """Whether one GPU thread can run the loop, and would be done before its tensors had gone to the host and back."""
    if loop.uses.assigned or loop.all(LibraryNode) or not all(body.structured for body in loop.all(StateGraph)):
        return False
    sizes = Estimates(loop)
    moved = sum(_BYTES_PER_COPY + tensor.size.evaluate(sizes) * tensor.dtype.itemsize for tensor in tensors)
    return sum(_runs(tasklet, loop) for tasklet in loop.all(Tasklet)) * _BYTES_PER_STEP < 2 * moved


def _runs(tasklet: Tasklet, loop: Loop) -> int:
    """About how often a tasklet runs in one run of the loop."""
    sizes, count = Estimates(tasklet), 1
    for scope in tasklet.ancestors():
        if isinstance(scope, Loop):
            count *= sizes.size(scope.axis) if scope.axis else _UNKNOWN_TRIPS
        elif isinstance(scope, Map):
            count *= max(scope.trips.evaluate(sizes), 0)
        if scope is loop:
            break
    return count
