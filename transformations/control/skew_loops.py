"""SkewLoops."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby, product
from typing import NamedTuple

from sdflow.analysis import MemoryAccess, accesses, conflict, facts_at, facts_inside, jumps_out, primed
from sdflow.analysis.integers import axis_conditions
from sdflow.errors import Refusal
from sdflow.ir import (
    Axis,
    Branch,
    Break,
    Continue,
    Graph,
    Loop,
    Map,
    StateGraph,
    Statement,
    Uses,
    op,
    substitute,
    title,
    uses_of,
)
from sdflow.symbolic import ONE, ZERO, Expr, Range, at_least, less, maximum, minimum
from sdflow.symbolic.facts import Facts
from sdflow.transformations.control.liveness import flow_along, is_live_after
from sdflow.transformations.control.loop_to_map import reductions
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured, schedules_survive
from sdflow.transformations.core.editing import Place, index_namer
from sdflow.transformations.core.statements import altered


class _Stretch(NamedTuple):
    """Neighbouring cells of a row: one for each value of an inner loop or map, or one for statements between those."""

    statements: tuple[Statement, ...]
    axis: Axis | None
    first: Expr
    """The column of the first cell."""

    @property
    def end(self) -> Expr:
        return self.first + (self.axis.length if self.axis else ONE)

    @property
    def column(self) -> Expr:
        return self.first + ((self.axis.index - self.axis.range.start) * self.axis.range.step if self.axis else 0)

    @property
    def nest(self) -> Loop | Map | None:
        return self.statements[0] if self.axis and isinstance(self.statements[0], Loop | Map) else None


@dataclass(frozen=True)
class SkewLoops(Transformation[Loop]):
    """Go through a loop and the loops inside it by diagonals, whose cells do not depend on one another.

    The inner loops, the maps beside them and the statements between them make up one row of cells.

    before: for i: for j: a[i, j] = f(a[i - 1, j], a[i, j - 1])
    after:  for wave: for i: j = wave - i; a[i, j] = f(a[i - 1, j], a[i, j - 1])

    lag  how many cells each row stays behind the one before it

    Returns the loop over the waves. LoopToMap then applies to the loops inside it.
    """

    lag: int = 1

    def sites(self, graph: Graph) -> Iterator[Loop]:
        counted = (loop for loop in graph.all(Loop) if loop.axis and loop.body.structured)
        return (loop for loop in counted if any(isinstance(s, Loop) and s.axis for s in loop.body.statements()))

    def check(self, graph: Graph, site: Loop) -> Refusal | None:
        if refusal := is_structured(site):
            return refusal
        row = _row(site)
        if not row or site.axis is None:
            return Refusal(f"{title(site)} is not a counted loop in steps of one, around such loops with affine ends.")
        nests = [site, *(stretch.nest for stretch in row)]
        jumps = (*site.all(Break), *site.all(Continue))
        if any(jumps_out(site)) or any(jump.enclosing(Loop) in nests for jump in jumps):
            return Refusal(f"a jump skips cells of {title(site)}.")
        private = _private_names(site, row)
        if shared := sorted(site.body.uses.assigned.union(site.tensors) - private):
            return Refusal(f"{shared[0]} passes from one cell of a row to another.")
        return self._keeps_order(site, site.axis, row, private) or schedules_survive(self, graph, site)

    def _keeps_order(self, site: Loop, rows: Axis, row: Sequence[_Stretch], private: frozenset[str]) -> Refusal | None:
        contested = site.uses.changes - private - reductions(site)
        accessed = [_touches(stretch, site, contested) for stretch in row]
        place = rows.index * rows.range.step
        for (ours, earlier), (theirs, later) in product(zip(row, accessed, strict=True), repeat=2):
            overtakes = at_least(self.lag * place + ours.column, primed(self.lag * place + theirs.column))
            if found := conflict(earlier, later, [[less(place, primed(place)), overtakes]]):
                reason = f"With a lag of {self.lag}, a row would overtake an earlier one on {found.tensor}."
                return found.refusal(reason, "Try a longer lag.")
        return None

    def rewrite(self, graph: Graph, site: Loop) -> Loop:
        rows, row, facts, place = site.axis, _row(site), facts_at(site), Place(site)
        assert rows is not None
        delay = self.lag * (rows.index - rows.range.start) * rows.range.step
        ends = [{rows.name: rows.range.start}, {rows.name: rows.range.stop - rows.range.step}]
        first = minimum(*((delay + row[0].first).substitute(end) for end in ends))
        last = maximum(*((delay + stretch.end).substitute(end) for end in ends for stretch in row))
        waves = Axis(index_namer(site).fresh("wave"), Range.of(facts.simplify(first), facts.simplify(last)))
        inside = facts.assuming(*axis_conditions(waves))
        diagonals = [_diagonal(site, stretch, waves.index - delay, inside) for stretch in row]
        outer = Loop(waves, tensors=site.tensors, body=StateGraph.of(diagonals), location=site.location)
        place.fill([outer])
        return outer


def _row(loop: Loop) -> list[_Stretch]:
    """The first inner loop's index numbers the columns."""
    if loop.axis is None or loop.axis.range.step not in (1, -1):
        return []
    parts: list[tuple[tuple[Statement, ...], Axis | None]] = []
    for is_plain, run in groupby(loop.body.statements(), key=lambda statement: _axis(statement) is None):
        statements = tuple(run)
        parts += [(statements, None)] if is_plain else [((nest,), _axis(nest)) for nest in statements]
    at, leader = next(((at, axis) for at, (_, axis) in enumerate(parts) if axis), (0, None))
    if leader is None:
        return []
    row = [_Stretch(*parts[0], leader.range.start * leader.range.step - at)]
    for part in parts[1:]:
        row.append(_Stretch(*part, row[-1].end))
    name, bound = loop.axis.name, loop.uses.assigned
    slopes = [end.coefficient(name) for stretch in row for end in (stretch.first, stretch.end)]
    is_affine = all(slope is not None and slope.is_constant for slope in slopes)
    is_known = all(bound.isdisjoint(stretch.first.symbols | stretch.end.symbols) for stretch in row)
    is_ordered = all(facts_inside(loop).proves(at_least(stretch.end, stretch.first)) for stretch in row[:-1])
    is_fixed = bound.isdisjoint(loop.axis.range.symbols) and not any(t.symbols & {name} for t in loop.tensors.values())
    return row if is_affine and is_known and is_ordered and is_fixed else []


def _axis(statement: Statement) -> Axis | None:
    axis = statement.axis if isinstance(statement, Loop) and statement.body.structured else None
    if isinstance(statement, Map) and len(statement.params) == 1 and not (statement.derived or statement.schedule):
        (axis,) = statement.params
    return axis if axis and axis.range.step in (1, -1) else None


def _private_names(loop: Loop, row: Sequence[_Stretch]) -> frozenset[str]:
    """The tensors and symbols that no cell reads before it has set them, and that are not wanted afterwards."""
    exposed: set[str] = set()
    for stretch in row:
        cell = stretch.nest.body if isinstance(stretch.nest, Loop) else None
        exposed |= flow_along(cell.statements() if cell else stretch.statements, cell or loop.body).exposed
    own = frozenset(loop.tensors)
    changed = altered(Uses.union(map(uses_of, loop.body.statements()))) | own
    return frozenset(name for name in changed - exposed if name in own or not is_live_after(name, loop))


def _touches(stretch: _Stretch, loop: Loop, names: frozenset[str]) -> list[MemoryAccess]:
    return [
        access for statement in stretch.statements for access in accesses(statement, loop) if access.tensor in names
    ]


def _diagonal(loop: Loop, stretch: _Stretch, column: Expr, facts: Facts) -> Loop | Branch:
    """A loop over the rows in which the wave is now within the stretch. `column` is where it is in each row."""
    assert loop.axis is not None
    name, whole, nest, axis = loop.axis.name, loop.axis.range, stretch.nest, stretch.axis
    low, high = (whole.stop + 1, whole.start + 1) if whole.descends else (whole.start, whole.stop)
    tests = []
    for margin in column - stretch.first, stretch.end - 1 - column:  # Neither may be negative.
        slope, rest = (margin.coefficient(name) or ZERO).offset, margin.substitute({name: 0})
        if slope > 0:
            low = maximum(low, -(rest // slope))
        elif slope < 0:
            high = minimum(high, rest // -slope + 1)
        elif not facts.proves(at_least(rest, 0)):
            tests.append(op("greater_equal", rest, 0))
    result = Loop(Axis(name, Range.of(facts.simplify(low), facts.simplify(high))), location=loop.location)
    if nest is None or axis is None:
        result.body = StateGraph.of(stretch.statements)
    else:
        if isinstance(nest, Map):
            nest.params, result.body = (), StateGraph.of([nest])
        else:
            result.tensors, result.body = nest.tensors, nest.body
        substitute(result, {axis.name: axis.range.at(column - stretch.first)})
    return Branch(reduce(operator.and_, tests), StateGraph.of([result]), location=loop.location) if tests else result
