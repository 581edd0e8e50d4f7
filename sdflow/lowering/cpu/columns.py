"""Where each lane works on a short row of its own, the rows are moved whole and transposed in registers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from sdflow.analysis import facts_inside
from sdflow.analysis.widths import MOST_COLUMNS
from sdflow.ir import Assign, Branch, Load, Map, Nest, Search, declared_names, node_of
from sdflow.ir.dtypes import kind_of
from sdflow.lowering.cpu.vectors import SimdLanes, statements_in
from sdflow.lowering.indices import limit_on, resolved, resolved_guards
from sdflow.symbolic import Expr, Range, at_least, expr, minimum, sym, total
from sdflow.symbolic.facts import Facts


@dataclass(frozen=True)
class _Access:
    """An element at `column` past the start of a lane's row. Where the row's length varies, `length` gives it."""

    scope: Nest
    element: Load
    column: Expr
    reached: frozenset[int]
    length: Expr | None = None


@dataclass(frozen=True)
class TransposedRows:
    """Each lane's row of a tensor is read before the body of the vector map, or written after it.

    The first lane's row starts at the offset `start`, and the next one `pitch` further. A row has `length` elements,
    and at most `columns`. `places` has the column of each element in each scope.
    """

    tensor: str
    is_written: bool
    start: Expr
    pitch: Expr
    length: Expr
    columns: int
    places: Mapping[tuple[Nest, Load], Expr]

    def __str__(self) -> str:
        moved = "written" if self.is_written else "read"
        return f"rows of {self.length} of {self.tensor} are {moved} whole, and transposed in registers"


def transposed_rows(lanes: SimdLanes) -> Iterator[TransposedRows]:
    facts = facts_inside(lanes.map).without(lanes.map.body.uses.assigned)
    for (name, start), accesses in _rows(lanes, facts).items():
        reached = frozenset[int]().union(*(access.reached for access in accesses))
        first, most, is_written = min(reached), max(reached) - min(reached) + 1, name in lanes.map.uses.writes
        is_whole = len(reached) == most if is_written else 2 * len(reached) > most
        is_regular = all(access.length is None for access in accesses) or _are_alike(accesses)
        if is_whole and is_regular and 1 < most <= MOST_COLUMNS:
            pitch, length = lanes.slope(start, lanes.map), accesses[0].length
            assert pitch is not None
            places = {(access.scope, access.element): access.column - first for access in accesses}
            length = expr(most) if length is None else length
            yield TransposedRows(name, is_written, start + first, facts.simplify(pitch), length, most, places)


def _are_alike(accesses: Sequence[_Access]) -> bool:
    return len({(access.length, access.reached) for access in accesses}) == 1


def _rows(lanes: SimdLanes, facts: Facts) -> dict[tuple[str, Expr], list[_Access]]:
    """By tensor and start of the row, the accesses that are sure to be made. A late write must be its tensor's only."""
    uses, rows, irregular = lanes.map.uses, defaultdict(list), set()
    written, read = uses.writes - uses.reads - uses.updates, uses.reads - uses.writes - uses.updates
    for step, scope in statements_in(lanes.map):
        for element in (*step.value.loads, step.element) if isinstance(step, Assign) else ():
            assert isinstance(step, Assign)
            is_plain = element.tensor in written | read and kind_of(element.dtype) in "iuf"
            found = _in_row(lanes, facts, scope, element) if is_plain and _always_runs(step, lanes.map) else None
            if found:
                rows[element.tensor, found[0]].append(found[1])
            else:
                irregular.add(element.tensor)
    names = [name for name, _ in rows]
    unsafe = {name for name in written if name in irregular or names.count(name) > 1}
    return {key: accesses for key, accesses in rows.items() if key[0] not in unsafe}


def _always_runs(step: Assign, vector: Map) -> bool:
    around = list(node_of(step).ancestors())
    between = around[: around.index(vector)]
    return all(isinstance(scope, Map) for scope in between if isinstance(scope, Nest | Branch))


def _in_row(lanes: SimdLanes, facts: Facts, scope: Nest, element: Load) -> tuple[Expr, _Access] | None:
    offset = scope.tensor(element.tensor).offset(element.indices)
    pitch = lanes.slope(offset, scope)
    if pitch is None or pitch.constant in (0, 1, -1) or (trips := _trips_below(lanes, facts, scope)) is None:
        return None
    offset = resolved(offset, lanes.derivations(scope)[len(lanes.map.derived) :])
    slopes = {name: slope.constant for name in trips if (slope := offset.coefficient(name)) is not None}
    steps = {name: slope for name, slope in slopes.items() if slope}
    column = total(sym(name) * step for name, step in steps.items()) + offset.offset
    start, own = offset - column, declared_names(lanes.map) - set(lanes.map.indices)
    most = {name: max(facts.bounds(trips[name])[1] or MOST_COLUMNS + 1, 1) for name in steps}
    open_ended = [name for name in steps if not trips[name].is_constant]
    sure = all(facts.proves(at_least(count, 1)) for name, count in trips.items() if name not in open_ended)
    if not sure or not own.isdisjoint(start.symbols.union(*(count.symbols for count in trips.values()))):
        return None
    if math.prod(most.values()) > MOST_COLUMNS or (open_ended and list(steps.values()) != [1]):
        return None
    terms = product(*(range(0, most[name] * step, step) for name, step in steps.items()))
    reached = frozenset(sum(term) + offset.offset for term in terms)
    return start, _Access(scope, element, column, reached, trips[open_ended[0]] if open_ended else None)


def _trips_below(lanes: SimdLanes, facts: Facts, scope: Nest) -> dict[str, Expr] | None:
    """How far each parameter between the lanes and a scope counts from zero, if tail guards do no more than that."""
    around, trips = [scope, *scope.ancestors()], dict[str, Expr]()
    for inner in around[: around.index(lanes.map)]:
        if not isinstance(inner, Map):
            continue
        if any(axis.range != Range.of(axis.range.stop) for axis in inner.params):
            return None
        if any(isinstance(derivation, Search) for derivation in inner.derived):
            return None
        trips |= {axis.name: facts.simplify(axis.range.stop) for axis in inner.params}
        for _, guard in resolved_guards(inner.derived):
            last = inner.params[-1].name if inner.params else ""
            if (limit := limit_on(last, guard)) is None:
                return None
            trips[last] = facts.simplify(minimum(trips[last], limit))
    return trips
