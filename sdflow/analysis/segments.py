"""Maps over one segment of an array of offsets, such as a row of a sparse matrix."""

from __future__ import annotations

from typing import NamedTuple

from sdflow.errors import Refusal
from sdflow.ir import Axis, Binding, Element, Load, Map, Nest, Search, Tensor
from sdflow.symbolic import Expr


class Segment(NamedTuple):
    """The positions `offsets[number]:offsets[number + 1]`."""

    offsets: Tensor
    number: Expr


def segment_of(axis: Axis, place: Element) -> Segment | None:
    """The segment that an index of the map at `place` runs through, if both its ends were bound around it."""
    start, stop = (_element_behind(end, place) for end in (axis.range.start, axis.range.stop))
    if start is None or stop is None or axis.range.step != 1 or len(start.indices) != 1:
        return None
    offsets, (number,) = place.tensor(start.tensor), start.indices
    return Segment(offsets, number) if stop == offsets[number + 1] else None


def _element_behind(value: Expr, place: Element) -> Load | None:
    for scope in place.ancestors():
        for binding in bindings_of(scope) if isinstance(scope, Nest) else ():
            if binding.name == value.name and binding.value.loads:
                element = binding.value.loads[0]
                return element if binding.value in (element, element.astype(binding.value.dtype)) else None
    return None


def bindings_of(scope: Nest) -> list[Binding]:
    """Those of the header, and those between the states of the body."""
    return [*(scope.bindings if isinstance(scope, Map) else ()), *scope.body.bindings()]


def has_sound_offsets(segment: Segment) -> Refusal | None:
    facts = segment.offsets.facts
    if facts.sorted and facts.within is not None and facts.within.start == 0:
        return None
    reason = f"the offsets {segment.offsets.name} are not known to be sorted and in range."
    return Refusal(reason, remedy="Give them the index facts `sorted` and `within`.")


def searches(node: Map) -> list[Search]:
    return [derivation for derivation in node.derived if isinstance(derivation, Search)]


def is_segment(node: Map) -> bool:
    return len(node.params) == 1 and segment_of(node.params[0], node) is not None
