"""Take matrix products of halves, and the work around them, to the tensor cores where that beats cuBLAS."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sdflow.analysis.cost.sizes import estimate
from sdflow.analysis.cost.tiles import overflows_instruction_cache, seconds_apart, seconds_fused
from sdflow.analysis.tiles.kernel import LONGEST_SIDE, SLAB_ROWS, tile_kernel
from sdflow.errors import Refusal, Refused
from sdflow.ir import Call, Graph, Loop, Map, Node, node_of
from sdflow.ir.dtypes import is_half
from sdflow.ir.library import TileProduct
from sdflow.transformations.auto.plans.tiles import fuse_longest_rows, stream_long_axes
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.tiles import (
    FuseTiles,
    InferLayouts,
    PipelineCopies,
    UseTileProducts,
)
from sdflow.transformations.tiles.tiling import loops_and

_log = logging.getLogger(__name__)

_SPARE_REGISTERS = {False: 16, True: 56}
"""What a thread needs besides its fragments: addresses, counters, and if it multiplies by itself the operands."""
_MOST_STAGES = 4
_FEWEST_LAUNCHES = 8
"""A tile kernel takes some microseconds to describe its sources, so it has nothing to gain on less work than this."""
_BUSY, _CLEAR_GAIN = 0.75, 0.9


@dataclass(frozen=True)
class TilePlan:
    """A tile has `warpgroups * slabs * 64` rows. A long axis goes in steps of `columns`, unless it is only a depth.

    The outermost loop is shared among `parts` blocks.
    """

    warpgroups: int = 2
    slabs: int = 1
    columns: int = 128
    parts: int = 1

    def apply(self, graph: Graph, site: tuple[Node, ...]) -> Map:
        node: Map = FuseTiles(self.warpgroups * self.slabs * SLAB_ROWS, self.columns).apply(graph, site)
        stream_long_axes(graph, node, self.columns, self.parts)
        UseTileProducts().apply(graph, node)
        InferLayouts(self.warpgroups).apply(graph, node)
        kernel = tile_kernel(node)
        if kernel.live_registers + _SPARE_REGISTERS["fma" in kernel.instructions] > kernel.register_limits[1]:
            raise Refused(Refusal(f"Its tiles take {kernel.live_registers} registers of a thread."))
        _pipeline(graph, node)
        return node


def _pipeline(graph: Graph, node: Map) -> None:
    """Two stages for the loops come first, then two for the map, and then more for the loops."""
    loops = [
        scope for scope in PipelineCopies().sites(graph) if isinstance(scope, Loop) and scope.enclosing(Map) is node
    ]
    for loop in loops:
        PipelineCopies(2).apply(graph, loop)
    attempt(PipelineCopies(2), graph, node)
    for scope in loops or loops_and(node):
        for stages in range(_MOST_STAGES, 2, -1):
            if attempt(PipelineCopies(stages), graph, scope):
                break


_FOR_DEEP_PRODUCTS = (
    TilePlan(2, 1, 256),
    TilePlan(4, 1, 64),
    TilePlan(2, 1, 128),
    TilePlan(2, 1, 64),
    TilePlan(1, 1, 64),
)
_FOR_SHALLOW_PRODUCTS = (
    TilePlan(3, 1, 128),
    TilePlan(2, 1, 128),
    TilePlan(2, 1, 64),
    TilePlan(1, 1, 128),
    TilePlan(1, 1, 64),
)
_FOR_WIDE_FLOATS = (TilePlan(2, 2, 128), TilePlan(2, 2, 64), TilePlan(2, 2, 32), TilePlan(2, 1, 32), TilePlan(1, 1, 32))
"""Each list has the plans in the order of their speed in `benchmarks.products`, where they fit and fill the device."""


def fuse_products(graph: Graph) -> None:
    if graph.device.compute_capability >= (8, 0):
        fuse_longest_rows(graph, _best_plan)


def _best_plan(graph: Graph, site: tuple[Node, ...], steps: Sequence[Call | Map]) -> TilePlan | None:
    """The first plan that fits and keeps the device busy, or else the fastest that fits; None if cuBLAS is faster."""
    best, limit = None, seconds_apart(steps, graph.device)
    is_lone_routine = len(steps) == 1 and isinstance(steps[0], Call)
    if is_lone_routine or limit < _FEWEST_LAUNCHES * graph.device.launch_seconds or FuseTiles().check(graph, site):
        return None
    plans = list(_plans(steps[0]))
    while plans:
        if (trial := _tried(graph, site, plan := plans.pop(0))) is None:
            continue
        if trial.seconds < limit:
            best, limit = plan, trial.seconds * _CLEAR_GAIN
        if trial.busy > _BUSY and not trial.is_long:
            break
        if plan.parts == 1 and (parts := graph.device.multiprocessors // trial.tiles) > 1:
            plans.insert(0, replace(plan, parts=parts))
    return best


def _plans(product: Call | Map) -> Sequence[TilePlan]:
    node = node_of(product)
    if not any(is_half(node.tensor(name).dtype) for name in product.uses.reads):
        return _FOR_WIDE_FLOATS
    depth = product.memlets["a"].shape[-1] if isinstance(product, Call) else product.all(Map)[-1].trips
    return _FOR_DEEP_PRODUCTS if estimate([depth], node) > LONGEST_SIDE else _FOR_SHALLOW_PRODUCTS


class _Trial(NamedTuple):
    """`busy` is the share of the rows that the device works on which are not padding.

    `is_long` says that its loops overflow the instruction cache.
    """

    seconds: float
    tiles: int
    busy: float
    is_long: bool


def _tried(graph: Graph, site: tuple[Node, ...], plan: TilePlan) -> _Trial | None:
    try:
        with graph.journal.trial():
            node = plan.apply(graph, site)
            kernel, processors = tile_kernel(node), graph.device.multiprocessors
            length, tiles = call_of(node.all(TileProduct)[0]).memlets["out"].shape[0], estimate([node.trips], node)
            last = length.substitute({axis.name: axis.length - 1 for axis in node.params})
            down = estimate((axis.length for axis in node.params if axis.name in length.symbols), node)
            rows = (down - 1 + estimate([last], node) / kernel.rows) / down
            busy = rows * tiles / (-(-tiles // processors) * processors)
            return _Trial(seconds_fused(kernel), tiles, busy, overflows_instruction_cache(kernel))
    except Refused as refused:
        _log.info("%s does not suit: %s", plan, refused)
        return None
