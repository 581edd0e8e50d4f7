"""Choose which sums of products become calls of a matrix product, and which products are computed again."""

from __future__ import annotations

from sdflow.analysis.cost.sizes import estimate
from sdflow.analysis.tiles.kernel import LONGEST_SIDE
from sdflow.ir import Call, Graph, Loop, Map, MatMul
from sdflow.ir.dtypes import is_half
from sdflow.ir.library.matmul import SMALL_PRODUCT
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.fusion.recompute_products import RecomputeProducts, Web
from sdflow.transformations.reductions.batch_products import BatchProducts, stacked
from sdflow.transformations.reductions.contraction import Contraction, Side, as_contraction
from sdflow.transformations.reductions.lift_matmul import LiftMatMul, as_blas_view

SHORTEST_SIDE = 16
FEWEST_PRODUCTS = 1 << 20
"""Below these, a fused map is as fast as the routine."""

USES_OF_A_COPY = 48
"""A factor that grows when it is written out, as the windows of a convolution do, must then be read this often."""

MOST_BYTES = 1 << 29

_LARGE, _WIDE = 1 << 24, 8
"""A product is worth computing again if it has so many elements, and its sides are so many times its depth."""
_ROW_ALIGNMENT = 16
_MOST_BATCHED_BYTES = 1 << 27


def lift_products(graph: Graph) -> int:
    """Hand the routine the large products that were written as loops, broadcasts or thin stacks. Returns how many."""
    count = 0
    for sweep in list(LiftMatMul().sites(graph)):
        found = as_contraction(sweep)
        if isinstance(found, Contraction) and all(_pays(sweep, found.top, *term) for term in found.terms):
            count += attempt(LiftMatMul(), graph, sweep)
    return count


def _pays(sweep: Map, top: Map, left: Side, right: Side) -> bool:
    batch, rows, depth, columns = (estimate((a.length for a in axes), top) for axes in (*left[1:], right.columns))
    nest = [sweep, *(scope for scope in sweep.ancestors() if isinstance(scope, Map))]
    needed = estimate((axis.length for node in nest for axis in node.params), sweep)
    if min(rows, depth, columns) < SHORTEST_SIDE or not FEWEST_PRODUCTS <= batch * rows * depth * columns <= 3 * needed:
        return False
    if rows * depth * columns <= SMALL_PRODUCT:
        return False
    elements = batch * rows * columns
    for side, size, uses in (left, batch * rows * depth, columns), (right, batch * depth * columns, rows):
        if as_blas_view(side, top) is None:
            elements += size
            sources = sum(estimate(top.tensor(load.tensor).shape, top) for load in side.value.loads)
            if size > sources and uses < USES_OF_A_COPY:
                return False
    return elements * left.value.dtype.itemsize <= MOST_BYTES


def batch_products(graph: Graph) -> None:
    """Where the tall product is one call of the routine, and its result fits a modest share of the memory."""
    for node in BatchProducts().sites(graph):
        loop, call = node.enclosing(Loop), call_of(node)
        if loop and not node.enclosing(Map) and not BatchProducts().check(graph, node):
            left, out = stacked(call, loop), call.operands()["out"]
            size = estimate((left.shape[0], out.shape[1]), node) * out.dtype.itemsize
            if left.subset and node.tensor(left.name).strides_in(left.subset) and size <= _MOST_BATCHED_BYTES:
                BatchProducts().apply(graph, node)


def recompute_products(graph: Graph) -> None:
    """Where tensor cores can take each copy, and no one kernel could serve all the readers."""
    for node in RecomputeProducts().sites(graph) if graph.device.compute_capability >= (8, 0) else ():
        if node.attached and node.enclosing(Map) is None and _is_shallow_and_large(node):
            web = Web(node)
            readers = (web.statements[position] for position in web.readers)
            if sum(isinstance(reader, Call) and isinstance(reader.node, MatMul) for reader in readers) > 2:
                attempt(RecomputeProducts(), graph, node)


def _is_shallow_and_large(node: MatMul) -> bool:
    a, _, out = (call_of(node).operands()[port] for port in ("a", "b", "out"))
    depth, sides = a.shape[-1].constant or 0, [extent.constant or 0 for extent in out.shape[-2:]]
    is_aligned = all(n and n * a.dtype.itemsize % _ROW_ALIGNMENT == 0 for n in (depth, *sides))
    is_shallow = out.ndim > 1 and depth <= LONGEST_SIDE and min(sides) >= _WIDE * depth
    return is_half(a.dtype) and is_aligned and is_shallow and estimate(out.shape, node) >= _LARGE
