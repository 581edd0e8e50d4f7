"""LiftMatMul."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from sdflow.analysis.cost.sizes import estimate
from sdflow.errors import Refusal
from sdflow.ir import Assign, Axis, Builder, Fuse, Graph, Load, Map, MatMul, Memlet, Scalar, Tensor
from sdflow.symbolic import Expr, Subset, product, view_axis
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place
from sdflow.transformations.core.statements import replace_statement
from sdflow.transformations.reductions.contraction import Contraction, Side, as_contraction


@dataclass(frozen=True)
class LiftMatMul(Transformation[Map]):
    """Find the totals of a sweep over products for all iterations around it at once, with a MatMul node.

    Axes are merged where a side has several. A factor that is no plain matrix is written out first, and a triangle
    is cut from the whole product.

    before: map i, j: (map k: s (add)= 2 * a[i, k] * b[k, j]); f(s)
    after:  map i, k: t[i, k] = 2 * a[i, k]; p = MatMul(t, b); map i, j: s (add)= p[i, j]; f(s)

    Returns the outermost map.
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        return (node for node in graph.all(Map) if node.uses.updates and node.enclosing(Map) and not node.inner_maps())

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        found = as_contraction(site)
        return found if isinstance(found, Refusal) else schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        found = as_contraction(site)
        assert isinstance(found, Contraction)
        place, build = Place(found.top), Builder(graph.namer(), site.location)
        totals = [_multiplied(build, found.top, *term).substitute(found.subscripts) for term in found.terms]
        replace_statement(site, [Assign(found.update.target, reduce(operator.add, totals), found.update.location)])
        place.fill([*build.statements, found.top], build.tensors.values())
        return found.top


def _multiplied(build: Builder, place: Map, left: Side, right: Side) -> Scalar:
    a, b = (as_blas_view(side, place) or _written_out(build, side) for side in (left, right))
    groups = left.batch, left.rows, right.columns
    out, element = _array(build, "product", left.value, groups)
    build.call(MatMul(), a=a, b=b, out=out.whole())
    return element


def _array(build: Builder, name: str, like: Scalar, groups: Sequence[Sequence[Axis]]) -> tuple[Tensor, Load]:
    """A tensor with a dimension for each group of axes, and its element for their values."""
    groups = [group for group in groups if group]
    tensor = build.tensor(name, like.dtype, *(product(axis.length for axis in group) for group in groups))
    return tensor, tensor[tuple(map(_position, groups))]


def _position(axes: Sequence[Axis]) -> Expr:
    *outer, last = axes
    return last.index - last.range.start + (_position(outer) * last.length if outer else 0)


def _written_out(build: Builder, side: Side) -> Memlet:
    """By columns, if that is how its source lies."""
    fastest = next((load.indices[-1].symbols for load in side.value.loads if load.indices), frozenset())
    by_columns = fastest.isdisjoint(axis.name for axis in side.columns)
    laid = side._replace(rows=side.columns, columns=side.rows) if by_columns else side
    tensor, element = _array(build, "factor", side.value, laid[1:])
    with build.over([axis.range for axis in laid.axes]) as indices:
        values = {axis.name: index for axis, index in zip(laid.axes, indices, strict=True)}
        target = replace(element, indices=tuple(index.substitute(values) for index in element.indices))
        build.assign(target, side.value.substitute(values))
    *batch, first, second = range(tensor.ndim)
    view = Subset.whole(tensor.shape)
    return Memlet(tensor.name, view.transposed((*batch, second, first)) if by_columns else view)


def as_blas_view(side: Side, place: Map) -> Memlet | None:
    """The factor as a view, if its strides suit BLAS."""
    if not isinstance(side.value, Load):
        return None
    groups = [group for group in side[1:] if group]
    values: dict[str, Expr] = {}
    for at, group in enumerate(groups):
        long = tuple(axis for axis in group if axis.length != 1)
        values |= {axis.name: axis.range.start for axis in group}
        values |= dict(zip((axis.name for axis in long), Fuse(long, str(view_axis(at))).values, strict=True))
    indices = tuple(index.substitute(values) for index in side.value.indices)
    shape = tuple(product(axis.length for axis in group) for group in groups)
    strides = place.tensor(side.value.tensor).strides_in(Subset(indices, shape))
    if strides is None:
        return None
    *_, down, across = strides
    pitch, length = (down, shape[-1]) if across == 1 else (across, shape[-2])
    suits = 1 in (down, across) and estimate([pitch], place) >= estimate([length], place)
    return Memlet(side.value.tensor, Subset(indices, shape)) if suits else None
