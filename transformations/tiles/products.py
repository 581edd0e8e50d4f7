"""StoreFactors and UseTileProducts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis.tiles.formulas import Formula
from sdflow.errors import Refusal
from sdflow.ir import Axis, Call, Const, Graph, Load, Loop, Map, Memlet, Namer, Scalar, Statement, Tensor, uses_of
from sdflow.ir.dtypes import is_half
from sdflow.ir.library import TileProduct
from sdflow.ir.library.tile_product import Instruction
from sdflow.symbolic import Subset, view_axis
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.tiles.groups import refused
from sdflow.transformations.tiles.tiling import loops_and, refusal_of, side_for, tile_scopes


@dataclass(frozen=True)
class StoreFactors(Transformation[Map]):
    """Give a tile to each left factor of a product that has to be computed, so that it is computed once.

    before: map i, j, k: s[i, j] (add)= maximum(h[i, k], 0) * w[k, j]
    after:  (map i, k: left[i, k] = maximum(h[i, k], 0)); (map i, j, k: s[i, j] (add)= left[i, k] * w[k, j])

    Returns the map.
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        return (scope for scope in tile_scopes(graph) if isinstance(scope, Map))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        return refusal_of(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        if not _store_factors(site, graph.namer()):
            raise refused("no product of the map has a left factor to compute.", "Leave the map as it is.")
        return site


@dataclass(frozen=True)
class UseTileProducts(Transformation[Map]):
    """Put a TileProduct in the place of each formula of a map that is a matrix product.

    It stores factors as StoreFactors does. A product that follows the clearing of its result takes that over.

    before: (map i, j: s[i, j] = 0); (map i, j, k: s[i, j] (add)= float32(a[i, k]) * float32(b[k, j]))
    after:  s = TileProduct(a, b)

    instruction  for halves; by default the best that the graph's device has

    Returns the map.
    """

    instruction: Instruction | None = None

    def sites(self, graph: Graph) -> Iterator[Map]:
        return (scope for scope in tile_scopes(graph) if isinstance(scope, Map))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        return refusal_of(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        instruction = self.instruction or ("wgmma" if graph.device.compute_capability[0] == 9 else "mma")
        _store_factors(site, graph.namer())
        for scope in loops_and(site):
            statements: list[Statement] = []
            for step in scope.body.statements() if scope.body.structured else ():
                if formula := _product_in(site, step):
                    _add_product(statements, formula, instruction)
                else:
                    statements.append(step)
            if any(isinstance(step, Call) for step in statements):
                scope.body.set_statements(statements)
        if not site.all(TileProduct):
            reason = "no formula of the map sums products of two matrices of floats into a tile."
            raise refused(reason, "Apply FuseTiles first.")
        return site


def _product_in(site: Map, step: Statement) -> Formula | None:
    """The step's formula, if it sums a matrix product into one of the map's tiles."""
    formula = Formula.of(step)
    return formula if formula and formula.product and formula.name not in site.uses.tensors | formula.reads else None


def _store_factors(site: Map, namer: Namer) -> int:
    count = 0
    for scope in loops_and(site):
        steps = scope.body.statements() if scope.body.structured else ()
        statements = [new for step in steps for new in _with_stored_factor(site, scope, step, namer)]
        if len(statements) > len(steps):
            scope.body.set_statements(statements)
            count += len(statements) - len(steps)
    return count


def _with_stored_factor(site: Map, scope: Map | Loop, step: Statement, namer: Namer) -> list[Statement]:
    formula = _product_in(site, step)
    if not formula or not formula.product or isinstance(formula.product.left, Load):
        return [step]
    (left, _, row, _, depth), result = formula.product, scope.tensor(formula.name)
    tile = Tensor(namer.fresh("left"), left.dtype, (result.shape[0], side_for(depth.length)), storage=result.storage)
    scope.declare(tile)
    stored = Formula((row, depth), tile[row.index, depth.index], left, None, formula.location)
    value = formula.value.map(lambda node: stored.target if node == left else node)
    return [stored.statement(), replace(formula, value=value).statement()]


def _add_product(statements: list[Statement], formula: Formula, instruction: Instruction) -> None:
    assert formula.product
    left, right, row, column, depth = formula.product
    if not isinstance(left, Load) or not isinstance(right, Load):
        raise refused(f"the right factor of {formula.name} has to be computed.", "Store it in an array first.")
    clearing = next((step for step in reversed(statements) if formula.name in uses_of(step).tensors), None)
    cleared = clearing and Formula.of(clearing)
    accumulates = not (
        cleared
        and _is_zero(cleared.value)
        and cleared == replace(formula, axes=formula.kept, value=cleared.value, wcr=None)
    )
    if clearing and not accumulates:
        statements.remove(clearing)
    out = replace(_view(formula.target, row, column), wcr=formula.wcr if accumulates else None)
    node = TileProduct(accumulates, instruction if is_half(left.dtype) else "fma", location=formula.location)
    statements.append(Call(node, {"a": _view(left, row, depth), "b": _view(right, depth, column), "out": out}))


def _is_zero(value: Scalar) -> bool:
    return isinstance(value, Const) and value.value == 0


def _view(element: Load, rows: Axis, columns: Axis) -> Memlet:
    indices = tuple(
        index.substitute({rows.name: view_axis(0), columns.name: view_axis(1)}) for index in element.indices
    )
    return Memlet(element.tensor, Subset(indices, (rows.length, columns.length)))
