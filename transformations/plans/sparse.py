"""What the planners of both targets want to know about maps over stored entries."""

from __future__ import annotations

from sdflow.analysis import accesses
from sdflow.ir import Map
from sdflow.transformations.plans.shape import UNKNOWN_SIZE, Estimates
from sdflow.transformations.sparse.segments import is_segment, segment_of


def segments_in(node: Map) -> list[Map]:
    return [inner for inner in node.body.all(Map) if is_segment(inner)]


def mean_length(node: Map) -> float:
    """Of the segment that a map runs through: the length of the arrays that it indexes, over the number of segments."""
    (axis,), estimates = node.params, Estimates(node)
    segment = segment_of(axis, node)
    indexed = [node.tensor(touch.tensor) for touch in accesses(node) if touch.subset.indices[:1] == (axis.index,)]
    if segment is None or not indexed:
        return UNKNOWN_SIZE
    return indexed[0].shape[0].evaluate(estimates) / max(segment.offsets.shape[0].evaluate(estimates) - 1, 1)


def longest(node: Map) -> int | None:
    segment = segment_of(node.params[0], node)
    return segment.offsets.longest if segment else None
