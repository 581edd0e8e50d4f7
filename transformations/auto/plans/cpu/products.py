"""Run a shallow matrix product, and the work on its result, in tiles that stay in a core's cache.

The lanes run along the rows of a tile. So no reduction crosses lanes, and right factors are read where they lie.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sdflow.analysis.cost.sizes import estimate
from sdflow.analysis.tiles.formulas import Formula
from sdflow.analysis.tiles.kernel import LONGEST_SIDE
from sdflow.errors import Refused
from sdflow.ir import Call, Graph, Load, Loop, Map, Node, Schedule, Storage, node_of
from sdflow.ir.dtypes import FLOAT32, FLOAT64
from sdflow.transformations.auto.plans.cpu.choice import CpuPlan, product_plan
from sdflow.transformations.auto.plans.cpu.nests import is_balanced
from sdflow.transformations.auto.plans.cpu.planner import apply_plan
from sdflow.transformations.auto.plans.tiles import depth_of, formulas_in, fuse_longest_rows, stream_long_axes
from sdflow.transformations.cleanup import FoldUpdates, PropagateScalars, RemoveDeadCode, ShrinkTemporaries
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.data import AccumulateLocally, CacheLocally, ChangeLayout
from sdflow.transformations.fusion import FuseMaps
from sdflow.transformations.maps import SeparateMap, SetSchedule
from sdflow.transformations.tiles import FuseTiles, StoreFactors
from sdflow.transformations.tiles.tiling import loops_and

_ROW_BYTES, _COLUMNS = 256, 64
"""Two such tiles and a panel of a right factor fit the first cache."""


@dataclass(frozen=True)
class CachePlan:
    rows: int

    def tiled(self, graph: Graph, site: tuple[Node, ...]) -> Map:
        node: Map = FuseTiles(self.rows, LONGEST_SIDE).apply(graph, site)
        return node

    def apply(self, graph: Graph, site: tuple[Node, ...]) -> Map:
        node = self.tiled(graph, site)
        formulas = formulas_in(node)
        row, lefts = formulas[0].kept[0].name, [f.product.left for f in formulas if f.product]
        stream_long_axes(graph, node, _COLUMNS)
        for name in sorted({left.tensor for left in lefts if isinstance(left, Load)} & node.uses.reads):
            CacheLocally(name, Storage.HOST, "sweep").apply(graph, node)
        attempt(StoreFactors(), graph, node)
        for scope in loops_and(node):
            for tile in [tile for tile in scope.tensors.values() if len(tile.shape) == 2]:
                ChangeLayout((1, 0)).apply(graph, (scope, tile.name))
        for step in _steps_of(node):
            _sum_in_registers(graph, step)
        for scope in loops_and(node):
            _fuse_neighbours(graph, scope)
        for tidy in ShrinkTemporaries(), PropagateScalars(), FoldUpdates(), RemoveDeadCode():
            tidy.apply_everywhere(graph)
        SetSchedule(Schedule.CPU_THREAD).apply(graph, node)
        vectors = _ROW_BYTES // graph.device.vector_bytes
        for step in _steps_of(node):
            apply_plan(graph, step, _plan_for(graph, step, row, vectors))
        return node


def _steps_of(node: Map) -> list[Map]:
    return [step for step in node.body.all(Map) if step.enclosing(Map) is node]


def _sum_in_registers(graph: Graph, step: Map) -> None:
    if (formula := Formula.of(step)) and formula.reduced:
        AccumulateLocally(formula.name).apply(graph, SeparateMap(len(formula.kept)).apply(graph, step).outer)


def _fuse_neighbours(graph: Graph, scope: Map | Loop) -> None:
    """A product's block in registers has no room for a second one's."""
    at = 0
    while len(pair := scope.body.statements()[at : at + 2]) == 2:
        maps = tuple(step for step in pair if isinstance(step, Map))
        fit = len(maps) == 2 and maps[0].params == maps[1].params and not all(step.inner_maps() for step in maps)
        if not (fit and attempt(FuseMaps(), graph, maps)):
            at += 1


def _plan_for(graph: Graph, step: Map, row: str, vectors: int) -> CpuPlan:
    if not step.inner_maps():
        return CpuPlan(lanes=row, registers=2)
    if len(step.params) == 1:
        return CpuPlan(lanes=row, registers=4, columns=_ROW_BYTES)
    return product_plan("none", row, vectors, graph.device)


def fuse_products(graph: Graph) -> None:
    fuse_longest_rows(graph, _best_plan)


def _best_plan(graph: Graph, site: tuple[Node, ...], steps: Sequence[Call | Map]) -> CachePlan | None:
    """BLAS is a little faster at products alone, so tiles pay where they keep a large result out of memory."""
    device, first = graph.device, steps[0]
    result = node_of(first).tensor(min(first.uses.changes))
    is_large = estimate(result.shape, node_of(first)) * result.dtype.itemsize > device.cpu_l2_bytes
    if len(steps) < 2 or result.dtype not in (FLOAT32, FLOAT64) or not is_large or depth_of(first) > LONGEST_SIDE:
        return None
    plan = CachePlan(_ROW_BYTES // result.dtype.itemsize)
    try:
        with graph.journal.trial():
            node = plan.tiled(graph, site)
            formulas, tiles = formulas_in(node), estimate([node.trips], node)
            rows = formulas[0].kept[0].length.substitute({axis.name: axis.range.start for axis in node.params})
            is_used_up = any(f.reduced and f.reads & node.tensors.keys() for f in formulas)
            are_plain = all(isinstance(f.product.right, Load) for f in formulas if f.product)
            is_full = 2 * estimate([rows], node) > plan.rows and is_balanced(tiles, device)
            return plan if is_used_up and are_plain and is_full else None
    except Refused:
        return None
