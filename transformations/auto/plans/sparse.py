"""What the planners of both targets share for maps over stored entries."""

from __future__ import annotations

from sdflow.analysis.cost.sizes import UNKNOWN_SIZE, Estimates
from sdflow.analysis.segments import is_segment, segment_of
from sdflow.ir import Assign, Graph, Map, Schedule
from sdflow.transformations.auto.plans.pieces import pieces
from sdflow.transformations.maps import InterchangeMaps, SetSchedule
from sdflow.transformations.maps.nesting import NestedMaps, only_inner_map


def segments_in(node: Map) -> list[Map]:
    return [inner for inner in node.body.all(Map) if is_segment(inner)]


def mean_length(node: Map) -> float:
    """Of the segment that a map runs through."""
    segment = segment_of(node.params[0], node)
    return (segment and Estimates(node).mean_segment(segment.offsets)) or UNKNOWN_SIZE


def longest(node: Map) -> int | None:
    segment = segment_of(node.params[0], node)
    return segment.offsets.longest if segment else None


def is_straight(node: Map) -> bool:
    """Whether a body is only assignments."""
    return node.body.structured and all(isinstance(statement, Assign) for statement in node.body.statements())


def sweeps_a_segment(node: Map) -> bool:
    """Whether a map over a dense index does no more than sum a segment, which is the same for all its values."""
    statements = node.body.statements() if node.body.structured else ()
    inner = [statement for statement in statements if not isinstance(statement, Assign)]
    if len(inner) != 1 or not isinstance(inner[0], Map) or not node.params or node.bindings:
        return False
    return is_segment(inner[0]) and is_straight(inner[0]) and not is_segment(node)


def lanes_inside_segment(graph: Graph, lanes: Map) -> Map:
    """Make such a map, of constant extent, a vector that goes through the segment once. Returns the segment's map."""
    (segment,) = lanes.inner_maps()
    for piece in pieces(graph, lanes):
        if only_inner_map(piece):
            InterchangeMaps().apply(graph, NestedMaps(piece, segment))
        SetSchedule(Schedule.VECTOR).apply(graph, piece)
    return segment
