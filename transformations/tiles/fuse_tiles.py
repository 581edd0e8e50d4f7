"""FuseTiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from sdflow.analysis.tiles.formulas import Formula
from sdflow.errors import Refusal
from sdflow.ir import Axis, Graph, Load, Map, Node, Scalar, Schedule, StateGraph, Storage, Tensor
from sdflow.symbolic import ZERO, Expr, Range, ceil_div, expr, sym
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import element_of
from sdflow.transformations.core.statements import structured_bodies, undeclare
from sdflow.transformations.tiles.groups import Group, chains, refused
from sdflow.transformations.tiles.tiling import cut, refusal_of, shifted, side_for


@dataclass(frozen=True)
class FuseTiles(Transformation[tuple[Node, ...]]):
    """Run a matrix product, and the statements that work on its result, one tile of rows at a time.

    Elementwise results are computed where they are read, so only the totals of reductions stay, as tiles of the new
    map. Each statement in it is a formula: one assignment under one map. The axes that all of them keep go to the map.
    Of the others, the depths of products are called k and the rest j.

    before: s = MatMul(x, w); map i: (map j: m[i] (maximum)= s[i, j])
    after:  map t: (s, m): (map i, j, k: s[i, j] (add)= x[128*t + i, k] * w[k, j]); (map i, j: m[i] ...); ...

    rows     of a tile
    columns  of a tile, if nothing reduces along them

    Returns the map.
    """

    rows: int = 128
    columns: int = 128

    def sites(self, graph: Graph) -> Iterator[tuple[Node, ...]]:
        for body in structured_bodies(graph):
            yield from () if body.enclosing(Map) else chains(body)

    def default_site(self, graph: Graph) -> tuple[Node, ...]:
        """The longest legal row."""
        sites = sorted(self.sites(graph), key=len, reverse=True)
        return next((site for site in sites if not self.check(graph, site)), None) or super().default_site(graph)

    def check(self, graph: Graph, site: tuple[Node, ...]) -> Refusal | None:
        if min(self.rows, self.columns) < 1 or not site:
            return Refusal("a tile needs a statement, a row and a column.")
        return refusal_of(self, graph, site)

    def rewrite(self, graph: Graph, site: tuple[Node, ...]) -> Map:
        group = Group(site, namer := graph.namer())
        batch, row, column = _roles(group.formulas)
        formulas = _in_order(group, batch, row)
        axes = dict.fromkeys(axis for formula in formulas for axis in formula.axes)
        names = {axis.name: namer.fresh(_hint(axis, formulas, batch, row)) for axis in axes}
        values = {old: sym(new) for old, new in names.items()}
        formulas = [
            replace(f.substitute(values), axes=tuple(replace(a, name=names[a.name]) for a in f.axes)) for f in formulas
        ]
        params = [replace(axis, name=names[axis.name]) for axis in batch]
        formulas = [replace(f, axes=tuple(axis for axis in f.axes if axis not in params)) for f in formulas]
        sides: dict[str, Expr] = {}
        for old, size in ((row, self.rows), *([(column, self.columns)] if column else [])):
            axis, tile = replace(old, name=names[old.name]), ZERO
            if (count := ceil_div(axis.length, size)) != 1:
                params.append(Axis(namer.fresh(f"{axis.name}_tile"), Range.of(count)))
                tile = params[-1].index
            formulas = [shifted(f, cut(axis, tile, size), size * tile, group.totals.__contains__) for f in formulas]
            sides[axis.name] = expr(size) if old is row or count != 1 else side_for(axis.length)
        on_gpu = group.body.tensor(formulas[-1].name).storage == Storage.GPU_GLOBAL
        tiles = {
            f.name: Tensor(
                f.name,
                f.target.dtype,
                tuple(sides.get(axis.name, side_for(axis.length)) for axis in f.kept),
                storage=Storage.GPU_GLOBAL if on_gpu else Storage.HOST,
            )
            for f in formulas
            if f.name in group.totals
        }
        fused = Map(
            params=tuple(params),
            schedule=Schedule.GPU_THREAD if on_gpu else None,
            tensors=tiles,
            body=StateGraph.of([formula.statement() for formula in formulas]),
            location=site[0].location,
        )
        others = ((element_of(step), step) for step in group.body.statements())
        kept = [fused if node is group.nodes[-1] else step for node, step in others if node not in group.nodes[:-1]]
        group.body.set_statements(kept)
        undeclare(fused, group.dropped)
        return fused


def _roles(formulas: Sequence[Formula]) -> tuple[list[Axis], Axis, Axis | None]:
    """Of the axes that every formula keeps: those of the batch, that of the rows, and maybe that of the columns."""
    if not formulas:
        raise refused("nothing reads what the statements compute.", "Apply RemoveDeadCode.")
    common = [axis for axis in formulas[-1].axes if all(axis in formula.kept for formula in formulas)]
    factors = [
        formula.value.operands[:2] for formula in formulas if formula.reduced and len(formula.value.operands) > 1
    ]
    pairs = [pair for pair in factors if pair[0].symbols - pair[1].symbols and pair[1].symbols - pair[0].symbols]
    free = [axis for axis in common if pairs and all(sum(axis.name in f.symbols for f in pair) == 1 for pair in pairs)]
    if not free:
        raise refused("no axis runs along the rows of every product and is kept by every reduction.", "Fuse fewer.")
    sides = [[axis for axis in free if axis.name in factor.symbols] for factor in pairs[0]]
    row, *columns = (side[-1] for side in sides if side)
    return [axis for axis in common if axis not in (row, *columns)], row, next(iter(columns), None)


def _in_order(group: Group, batch: Sequence[Axis], row: Axis) -> list[Formula]:
    """With the rows first and the reduced axes last, and with totals that have lost their batch axes."""
    indices = {axis.index for axis in batch}

    def tile(node: Scalar) -> Scalar:
        if not isinstance(node, Load) or node.tensor not in group.totals:
            return node
        return replace(node, indices=(row.index, *(i for i in node.indices if i != row.index and i not in indices)))

    def ordered(formula: Formula) -> Formula:
        axes = dict.fromkeys(chain(batch, [row], formula.kept, formula.reduced))
        return replace(formula.map(lambda part: part.map(tile)), axes=tuple(axes))

    return list(map(ordered, group.formulas))


def _hint(axis: Axis, formulas: Sequence[Formula], batch: Sequence[Axis], row: Axis) -> str:
    if axis in batch or axis == row:
        return "i" if axis == row else "batch"
    return "j" if any(axis in formula.kept for formula in formulas) else "k"
