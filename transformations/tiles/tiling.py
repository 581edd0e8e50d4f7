"""What the steps on tiles share: the bodies that they work on, and cutting an axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from sdflow.analysis.tiles.formulas import Formula
from sdflow.analysis.tiles.kernel import STEP, is_tile_kernel
from sdflow.errors import Refusal, Refused
from sdflow.ir import Axis, Graph, Load, Loop, Map, Scalar
from sdflow.symbolic import Expr, Func, Range, expr, minimum
from sdflow.transformations.core.base import Transformation


def tile_scopes(graph: Graph) -> Iterator[Map | Loop]:
    """The maps and loops that own tiles and hold formulas, until their layouts are fixed."""
    for scope in graph.walk():
        if isinstance(scope, Map | Loop) and scope.body.structured and any(t.shape for t in scope.tensors.values()):
            around = scope if isinstance(scope, Map) else scope.enclosing(Map)
            if around and not is_tile_kernel(around) and any(map(Formula.of, scope.body.statements())):
                yield scope


def loops_and(node: Map) -> list[Map | Loop]:
    return [node, *node.all(Loop)]


def refusal_of(step: Transformation[Any], graph: Graph, site: object) -> Refusal | None:
    """For a step whose rewrite finds its own obstacles, and raises Refused."""
    try:
        with step.tried(graph, site):
            return None
    except Refused as error:
        return error.refusal


def cut(axis: Axis, tile: Expr, size: int) -> Axis:
    """The part of an axis in one tile, counted from the tile's start."""
    if axis.length % size == 0:
        return Axis(axis.name, Range.of(size))
    return Axis(axis.name, Range.of(minimum(size, axis.length - size * tile)))


def side_for(length: Expr) -> Expr:
    """The side of a tile that holds this many elements, in whole steps of the tensor cores."""
    if isinstance(cut_short := length.atom, Func) and cut_short.kind == "min":
        length = next((size for size in cut_short.args if size.is_constant), length)
    return expr(-(-length.offset // STEP) * STEP) if length.is_constant else length


def shifted(formula: Formula, axis: Axis, start: Expr, is_tile: Callable[[str], bool]) -> Formula:
    """The formula on the part `axis` of the axis of that name, which begins at `start`. Tiles count from there."""
    if formula.axis(axis.name) is None:
        return formula

    def moved(node: Scalar) -> Scalar:
        stays = node.operands or (isinstance(node, Load) and is_tile(node.tensor))
        return node if stays else node.substitute({axis.name: start + axis.index})

    axes = tuple(axis if old.name == axis.name else old for old in formula.axes)
    return replace(formula.map(lambda part: part.map(moved)), axes=axes)
