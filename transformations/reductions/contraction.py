"""Read a sweep as a sum of matrix products."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sdflow.analysis import facts_at
from sdflow.analysis.integers import axis_conditions
from sdflow.errors import Refusal
from sdflow.ir import Assign, Axis, Load, Map, Op, Scalar, body_around, cached_on_graph, title, uses_of
from sdflow.ir.combiner import plain
from sdflow.symbolic import Expr, Range, at_least, in_bounds
from sdflow.transformations.core.editing import index_namer
from sdflow.transformations.core.statements import altered, positions


class Side(NamedTuple):
    """One factor as a stack of matrices: its value for each combination of the axes."""

    value: Scalar
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.batch, *self.rows, *self.columns)


@dataclass(frozen=True)
class Contraction:
    """`update` adds up the products of `terms` in a sweep inside `top`.

    A subscript that does not range over a rectangle has an axis of its own, over its whole dimension. `subscripts`
    says what each of those stands for.
    """

    top: Map
    update: Assign
    terms: tuple[tuple[Side, Side], ...]
    subscripts: dict[str, Expr]


@cached_on_graph
def as_contraction(sweep: Map) -> Contraction | Refusal:
    nest = _maps_around(sweep)
    update, *others = sweep.body.statements() if nest and sweep.body.structured else (None,)
    if others or not isinstance(update, Assign) or not _is_plain_sum(update, sweep):
        return Refusal(f"{title(sweep)} is not one sum of floats, with nothing but plain maps around it.")
    pairs = list(_products(update.value))
    if not all(pairs):
        return Refusal(f"{title(sweep)} does not add up products.")
    if _changes_first(update.uses.reads, nest, sweep):
        return Refusal(f"a factor is made or changed in {title(nest[0])} before it is read.")
    reader = _Reader(nest, sweep)
    terms = [reader.term(*pair) for pair in pairs if pair]
    if not all(terms):
        return Refusal("the factors are not matrices whose elements are all proved to exist.")
    return Contraction(nest[0], update, tuple(filter(None, terms)), reader.subscripts())


def _maps_around(sweep: Map) -> list[Map]:
    """From the outermost in. There are none unless each holds the next among its statements, and all are plain."""
    nest = [scope for scope in sweep.ancestors() if isinstance(scope, Map)][::-1]
    if any(node.derived or node.bindings or node.schedule for node in (*nest, sweep)):
        return []
    is_direct = all(body_around(inner) is outer.body for outer, inner in zip(nest, [*nest, sweep][1:], strict=True))
    return nest if is_direct and all(node.body.structured and not node.body.uses.assigned for node in nest) else []


def _is_plain_sum(update: Assign, sweep: Map) -> bool:
    dtype = update.element.dtype
    is_fixed = update.element.symbols.isdisjoint(sweep.indices) and not sweep.tensors
    return is_fixed and dtype.char in "fdFD" and update.target.wcr == plain("add", dtype)


def _products(value: Scalar, negated: bool = False) -> Iterator[tuple[Scalar, Scalar] | None]:
    match value:
        case Op("multiply", (left, right)):
            yield -left if negated else left, right
        case Op("negative", (operand,)):
            yield from _products(operand, not negated)
        case Op("add" | "subtract", (left, right)):
            yield from _products(left, negated)
            yield from _products(right, negated != (value.name == "subtract"))
        case _:
            yield None


def _changes_first(names: frozenset[str], nest: Sequence[Map], sweep: Map) -> bool:
    """Other iterations need no look: they could not change what this one reads without a race."""
    for outer, inner in zip(nest, [*nest[1:], sweep], strict=True):
        earlier = outer.body.statements()[: positions(outer.body)[inner]]
        if not names.isdisjoint(outer.tensors) or any(names & altered(uses_of(statement)) for statement in earlier):
            return True
    return False


class _Reader:
    def __init__(self, nest: Sequence[Map], sweep: Map) -> None:
        self._sweep, self._facts, self._namer = sweep, facts_at(nest[0]), index_namer(nest[0])
        kept = [axis for node in nest for axis in node.params]
        self._kept = {axis.name for axis in kept}
        self._axes = {a.name: a for a in kept if a.range.step == 1 and a.range.symbols.isdisjoint(self._kept)}
        self._irregular = self._kept - self._axes.keys()
        self._made: dict[tuple[Expr, Expr], Axis] = {}

    def subscripts(self) -> dict[str, Expr]:
        return {axis.name: index for (index, _), axis in self._made.items()}

    def term(self, *factors: Scalar) -> tuple[Side, Side] | None:
        summed = tuple(self._sweep.params)
        if any(axis.range.step != 1 or axis.range.symbols & self._kept for axis in summed):
            return None
        left, right = (factor.map(self._regular) for factor in factors)
        if (left.symbols | right.symbols) & self._irregular:
            return None
        # The result's last axis should be that of the nest.
        last = next((name for name in reversed(self._axes) if (name in left.symbols) != (name in right.symbols)), None)
        left, right = (right, left) if last in left.symbols else (left, right)
        rows, columns = self._axes_of(left), self._axes_of(right)
        batch = tuple(axis for axis in rows if axis in columns)
        rows, columns = (tuple(axis for axis in axes if axis not in batch) for axes in (rows, columns))
        sides = Side(left, batch, rows, summed), Side(right, batch, summed, columns)
        return sides if rows and columns and all(map(self._exists, sides)) else None

    def _regular(self, node: Scalar) -> Scalar:
        if not isinstance(node, Load):
            return node
        spans = zip(node.indices, self._sweep.tensor(node.tensor).shape, strict=True)
        return Load(node.tensor, tuple(self._subscript(*span) for span in spans), node.dtype)

    def _subscript(self, index: Expr, extent: Expr) -> Expr:
        if index.symbols.isdisjoint(self._irregular) or not index.symbols.isdisjoint(self._sweep.indices):
            return index
        if (index, extent) not in self._made:
            axis = self._made[index, extent] = Axis(self._namer.fresh("at"), Range.of(extent))
            self._axes[axis.name] = axis
        return self._made[index, extent].index

    def _axes_of(self, value: Scalar) -> tuple[Axis, ...]:
        """In the order of the subscripts, which is usually that of memory."""
        names = [name for load in value.loads for index in load.indices for name in sorted(index.symbols)]
        return tuple(self._axes[n] for n in dict.fromkeys([*names, *sorted(value.symbols)]) if n in self._axes)

    def _exists(self, side: Side) -> bool:
        """The matrix may have elements that the nest never read."""
        if not all(self._facts.proves(at_least(axis.length, 0)) for axis in side.axes):
            return False
        facts = self._facts.assuming(*(condition for axis in side.axes for condition in axis_conditions(axis)))
        needed = (in_bounds(load.indices, self._sweep.tensor(load.tensor).shape) for load in side.value.loads)
        return all(facts.proves(bound) for bounds in needed for bound in bounds)
