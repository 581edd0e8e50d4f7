"""Fit what a long loop keeps into a budget, by running it in segments that are computed again."""

from __future__ import annotations

import math
from dataclasses import replace

from sdflow.errors import Unsupported
from sdflow.ir import Axis, Loop, Rewriter
from sdflow.symbolic import Expr, Range, at_most, ceil_div, minimum, sym
from sdflow.transformations.differentiation.workspace import Workspace, body_of, rewritten, with_body

_MARGIN = 1.05
"""Counts are rounded up at each level."""


def segment_length(loop: Loop, trips: int, kept: int, state: int, budget: float) -> int:
    """How many trips lie between the outermost checkpoints, given the bytes that a trip keeps and a checkpoint takes.

    Each level of segments costs one more forward sweep, so there are as few as fit. With L levels of c checkpoints,
    the innermost segments keep trips / c**(L - 1) trips, and the sum is least where all levels take the same memory.
    """
    needs = []
    for levels in range(2, max(trips.bit_length(), 2) + 1):
        count = min(max((trips * kept / max(state, 1)) ** (1 / levels), 2), trips)
        needs.append(_MARGIN * ((levels - 1) * count * state + max(trips / count ** (levels - 1), 1) * kept))
        if needs[-1] <= budget and trips > 1:
            return min(math.ceil(trips / count), trips - 1)
    raise Unsupported(
        f"The gradient of this loop needs about {math.ceil(min(needs) - budget):,} bytes more than it may use.",
        loop.location,
        "Pass a larger memory=.",
    )


def in_segments(work: Workspace, loop: Loop, length: int) -> Loop:
    """A loop over regions, each of which holds some of the trips. The backward sweep runs a region again."""
    assert loop.axis is not None
    axis, segment = loop.axis, Axis(work.namer.fresh("segment"), Range.of(ceil_div(loop.axis.length, length)))
    first = segment.index * length
    body = rewritten(loop.body.statements(), Rewriter({axis.name: axis.range.at(first + axis.index)}))
    tensors = Rewriter({axis.name: axis.range.at(first + axis.index)}).apply(list(loop.tensors.values()))
    inner = with_body(loop, body, tensors, axis=replace(axis, range=Range.of(minimum(length, axis.length - first))))
    return Loop(segment, body=body_of([work.new_region("replay", [inner])]), location=loop.location)


def assume_within(work: Workspace, size: Expr, budget: float) -> None:
    """Narrow the graph to sizes at which something still fits its budget. Larger ones are traced again."""
    hints = {name: hint for name, hint in work.graph.hints.items() if name in size.symbols and hint >= 0}
    if not hints or not work.may_assume or budget == math.inf:
        return

    def limits(growth: int) -> dict[str, int]:
        return {name: max(hint, 1) * growth for name, hint in hints.items()}

    growth = 1
    while growth < 1 << 20 and work.estimate(size.substitute(limits(2 * growth))) <= budget:
        growth *= 2
    work.graph.assume(*(at_most(sym(name), limit) for name, limit in limits(growth).items()))
