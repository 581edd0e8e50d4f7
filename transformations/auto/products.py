"""Choose which sums of products become calls of a matrix product."""

from __future__ import annotations

from sdflow.analysis.cost.sizes import estimate
from sdflow.ir import Graph, Map
from sdflow.ir.library.matmul import SMALL_PRODUCT
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.reductions.contraction import Contraction, Side, as_contraction
from sdflow.transformations.reductions.lift_matmul import LiftMatMul, as_blas_view

SHORTEST_SIDE = 16
FEWEST_PRODUCTS = 1 << 20
"""Below these, a fused map is as fast as the routine."""

USES_OF_A_COPY = 48
"""A factor that grows when it is written out, as the windows of a convolution do, must then be read this often."""

MOST_BYTES = 1 << 29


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
