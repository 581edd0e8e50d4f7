"""Which stores go past the caches. An ordinary store first reads its line, which is a waste for a large output."""

from __future__ import annotations

from sdflow.analysis import enclosing_maps, facts_at, footprint
from sdflow.ir import Assign, Element, Map, assignments_in, cached_on_graph, node_of
from sdflow.lowering.cpu.vectors import lanes_of
from sdflow.lowering.directives import chosen, directives_at
from sdflow.lowering.indices import derivations_in, resolved
from sdflow.symbolic import equal, product

_LINE_BYTES = 64
_MOST_OPEN_LINES = 4  # A core has few buffers in which lines can wait for their other parts.
_TOO_LARGE_TO_CACHE = 12 << 20


class StreamingStore:
    def __str__(self) -> str:
        return "whole registers are stored past the caches"


class StoreFence:
    def __str__(self) -> str:
        return "a fence at the end makes the streaming stores visible"


@cached_on_graph
def streamed_stores(outermost: Map) -> frozenset[Element]:
    """The tasklets that fill whole lines of a large tensor, which nothing else in the map touches."""
    steps = [step for step in assignments_in(outermost) if step.target.indices and not step.target.wcr]
    alone = outermost.uses.writes - outermost.uses.reads - outermost.uses.updates
    steps = [step for step in steps if step.target.name in alone]
    return frozenset(
        node_of(step)
        for step in steps
        if sum(other.target.name == step.target.name for other in steps) == 1
        and chosen(directives_at(node_of(step)).streaming_stores, _is_large(step, outermost))
        and _fills_lines(step)
    )


def _is_large(step: Assign, outermost: Map) -> bool:
    hints, tensor = outermost.graph.hints if outermost.graph else {}, outermost.tensor(step.target.name)
    if (
        not tensor.size.symbols <= hints.keys()
        or tensor.size.evaluate(hints) * tensor.dtype.itemsize < _TOO_LARGE_TO_CACHE
    ):
        return False
    written = footprint(outermost, tensor.name).size
    return written.symbols <= hints.keys() and written.evaluate(hints) * tensor.dtype.itemsize >= _TOO_LARGE_TO_CACHE


def _fills_lines(step: Assign) -> bool:
    node = node_of(step)
    lanes = next(filter(None, map(lanes_of, enclosing_maps(node))), None)
    tensor = node.tensor(step.target.name)
    if lanes is None or lanes.groups is None or tensor.dtype.kind not in "iuf":
        return False
    around = enclosing_maps(node)
    open_lines = product(inner.trips for inner in around[: around.index(lanes.map)]).constant
    if lanes.width * tensor.dtype.itemsize < _LINE_BYTES and not (open_lines and open_lines <= _MOST_OPEN_LINES):
        return False
    per_line, offset = _LINE_BYTES // tensor.dtype.itemsize, tensor.offset(step.target.indices)
    start = resolved(offset, derivations_in(node)).substitute({lanes.axis.name: lanes.axis.range.start})
    whole = lanes.slope(offset, node) == 1 and lanes.axis.length % per_line == 0
    return whole and facts_at(node).proves(equal(start % per_line, 0))
