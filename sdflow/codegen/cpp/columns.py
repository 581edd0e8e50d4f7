"""Where each lane works on a short row of its own, the rows are moved whole and transposed in registers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product

from sdflow.analysis.widths import MOST_COLUMNS
from sdflow.codegen.cpp.lanes import Lanes, statements_in
from sdflow.codegen.cpp.vector_printing import Address, VectorPrinter, members_of
from sdflow.codegen.spelling import ctype
from sdflow.ir import Assign, Branch, Load, Map, Nest, Search, declared_names, node_of
from sdflow.ir.dtypes import BOOL
from sdflow.lowering.indices import limit_on, resolved, resolved_guards
from sdflow.symbolic import Expr, Range, at_least, minimum, sym, total
from sdflow.symbolic.facts import Facts


@dataclass(frozen=True)
class _Access:
    """An element at `column` past the start of a lane's row. Where the row's length varies, `length` gives it."""

    scope: Nest
    element: Load
    column: Expr
    reached: frozenset[int]
    length: Expr | None = None


@contextmanager
def transposed_rows(printer: VectorPrinter) -> Iterator[VectorPrinter]:
    """Around the body of a vector map: read the rows before it, and write them after."""
    lanes, uses, last_lines = printer.lanes, printer.lanes.map.uses, []
    places: dict[tuple[Nest, Load], tuple[str, Expr]] = {}
    for (name, start), accesses in _rows(lanes, printer.facts).items():
        reached = frozenset[int]().union(*(access.reached for access in accesses))
        first, most, is_written = min(reached), max(reached) - min(reached) + 1, name in uses.writes
        lengths = {access.length for access in accesses}
        is_whole = len(reached) == most if is_written else 2 * len(reached) > most
        if not (is_whole and 1 < most <= MOST_COLUMNS and (lengths == {None} or _are_alike(accesses))):
            continue
        printer.context.headers.add("columns.h")
        address = Address(printer.context.names[name], start + first, accesses[0].element.dtype)
        pitch, variable = printer.stride(address), printer.context.names.fresh(f"{name} columns")
        assert pitch is not None
        sizes = [printer.index(pitch), most if accesses[0].length is None else printer.index(accesses[0].length)]
        arguments = ", ".join(map(str, [f"&{address.code(printer)}", *sizes, *filter(None, [printer.active])]))
        printer.out.line(f"sd::Columns<{ctype(address.dtype)}, {lanes.width}, {most}> {variable};")
        if is_written:
            last_lines.append(f"{variable}.write({arguments});")
        else:
            printer.out.line(f"{variable}.read({arguments});")
        places |= {(access.scope, access.element): (variable, access.column - first) for access in accesses}
    yield replace(printer, columns=places)
    for line in last_lines:
        printer.out.line(line)


def _are_alike(accesses: Sequence[_Access]) -> bool:
    return len({(access.length, access.reached) for access in accesses}) == 1


def _rows(lanes: Lanes, facts: Facts) -> dict[tuple[str, Expr], list[_Access]]:
    """By tensor and start of the row, the accesses that are sure to be made. A late write must be its tensor's only."""
    uses, rows, irregular = lanes.map.uses, defaultdict(list), set()
    written, read = uses.writes - uses.reads - uses.updates, uses.reads - uses.writes - uses.updates
    for step, scope in statements_in(lanes.map):
        for element in (*step.value.loads, step.element) if isinstance(step, Assign) else ():
            assert isinstance(step, Assign)
            is_plain = element.tensor in written | read and element.dtype != BOOL and not members_of(element.dtype)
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


def _in_row(lanes: Lanes, facts: Facts, scope: Nest, element: Load) -> tuple[Expr, _Access] | None:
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


def _trips_below(lanes: Lanes, facts: Facts, scope: Nest) -> dict[str, Expr] | None:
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
