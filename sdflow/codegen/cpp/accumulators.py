"""Keeps updates in registers across the loops that their targets do not depend on, and blocks long sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache

import numpy as np

from sdflow.analysis import enclosing_maps, facts_at
from sdflow.analysis.widths import short_index
from sdflow.codegen.cpp.lanes import Lanes, lanes_of
from sdflow.codegen.cpp.loops import loop
from sdflow.codegen.cpp.place import Place, Sink
from sdflow.codegen.cpp.registers import Holding, registers
from sdflow.codegen.cpp.sinks import (
    Accumulator,
    Direct,
    assign,
    compensated_sum,
    first_extreme,
    folded,
    identity_of,
    in_single_precision,
)
from sdflow.codegen.cpp.vector_printing import Address, VectorPrinter, address_of, vector_type
from sdflow.codegen.indices import guards, resolved, resolved_guards
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Code, ctype, is_builtin
from sdflow.ir import (
    Assign,
    Axis,
    Branch,
    Combiner,
    Derivation,
    DType,
    Fuse,
    Index,
    Loop,
    Map,
    Nest,
    Schedule,
    Search,
    State,
    StateGraph,
    Tasklet,
    assignments_in,
    declared_names,
    pack,
    scalar,
)
from sdflow.ir.dtypes import INT64, fields_of, is_half, real_part
from sdflow.symbolic import ZERO, Condition, Expr, Range, at_most, less, sym

# How many values a plain accumulator may take, by the bytes of its floats. The error grows with this number.
_BLOCK = {2: 64, 4: 64, 8: 512}
_MOST_ROWS = 8


def updates_in(map_: Map) -> list[Assign]:
    """The updates, at any depth, of tensors that the map does not own."""
    return [step for step in assignments_in(map_) if step.target.wcr and step.target.name in map_.uses.updates]


def tasklet_of(update: Assign) -> Tasklet:
    assert update.node is not None
    return update.node


def combiner_of(update: Assign) -> Combiner:
    """The part of its combiner that an update uses."""
    combiner = update.target.wcr
    assert combiner is not None
    return _without_finish(combiner) if combiner.finish else combiner


@cache
def _without_finish(combiner: Combiner) -> Combiner:
    return replace(combiner, finish=None)


def sink_of(at: Place, update: Assign) -> Sink:
    return at.sinks.get(tasklet_of(update)) or direct(at.printer, update)


def direct(printer: Printer, update: Assign) -> Direct:
    element = update.element
    if not printer.context.is_variable(printer.scope.tensor(element.tensor)):
        return Direct(address_of(printer, element), combiner_of(update))
    is_vector = isinstance(printer, VectorPrinter) and element.tensor in printer.lanes.variables
    return Direct(replace(printer.element(element), is_vector=is_vector), combiner_of(update))


def can_defer(update: Assign, map_: Map) -> bool:
    """Whether the update's effect may wait until the map ends, since nothing in the map could see it."""
    name, combiner = update.target.name, combiner_of(update)
    others = [step for step in assignments_in(map_) if step is not update and name in step.uses.tensors]
    if not combiner.reorderable or name in map_.uses.writes:
        return False
    if name not in map_.uses.reads:
        return all(step.target.wcr == update.target.wcr for step in others)
    # An update that reads its own tensor cannot see other runs of itself: among maps alone, that would be a race.
    path = _path(update, map_)
    return not others and all(_only_nests(scope, name) for scope in path)


def _only_nests(scope: Nest, tensor: str) -> bool:
    """Whether a scope is a map that leaves the tensor to the tasklets and maps of its one state."""
    if not isinstance(scope, Map) or tensor in scope.header_uses.reads or len(scope.body.blocks) != 1:
        return False
    state = scope.body.blocks[0]
    return isinstance(state, State) and sum(tensor in step.uses.tensors for step in state.steps()) == 1


def _path(update: Assign, map_: Map) -> list[Nest]:
    """The scopes from the map down to the update."""
    scopes = [scope for scope in tasklet_of(update).ancestors() if isinstance(scope, Nest)]
    return scopes[scopes.index(map_) :: -1]


def _derivations(path: Sequence[Nest]) -> list[Derivation]:
    return [derivation for scope in path if isinstance(scope, Map) for derivation in scope.derived]


def _lanes_on(path: Sequence[Nest]) -> Lanes | None:
    return next((lanes for scope in path if isinstance(scope, Map) and (lanes := lanes_of(scope))), None)


def _depends_on_lane_alone(name: str, path: Sequence[Nest], lanes: Lanes) -> bool:
    """Whether an index, and whether it lies in its range, are the same in each run of the vector map."""
    derivations, changing = _derivations(path), declared_names(path[0]) - {lanes.axis.name}
    derivation = next((each for each in derivations if any(axis.name == name for axis in each.axes)), None)
    if derivation is None or isinstance(derivation, Search):
        return name not in changing
    values = [sym(name), *(guard.value for guard in guards(derivation))]
    values += [sym(symbol) for axis in derivation.axes for symbol in axis.range.symbols]
    if any(resolved(value, derivations).symbols & changing for value in values):
        return False
    wraps_round = isinstance(derivation, Fuse) and name != derivation.axes[0].name
    return wraps_round or all(_depends_on_lane_alone(source, path, lanes) for source in derivation.sources)


def _unrolled_rows(update: Assign, path: Sequence[Nest]) -> Axis | None:
    """The parameter of a short unrolled map just outside the lanes, if the update's target moves with it."""
    if len(path) < 3 or not isinstance(around := path[-2], Map) or around.schedule != Schedule.UNROLLED:
        return None
    lanes, axis = _lanes_on(path), around.params[-1] if around.params else None
    if not (lanes and lanes.map is path[-1] and lanes.groups and axis and axis.range == Range.of(axis.range.stop)):
        return None
    moves = any(axis.name in resolved(index, _derivations(path)).symbols for index in update.target.indices)
    return axis if moves and 0 < (axis.length.constant or 0) <= _MOST_ROWS else None


def _position(update: Assign) -> Expr | None:
    position = update.value.field(1)
    return position.value if isinstance(position, Index) else short_index(position, facts_at(tasklet_of(update)))


def _first_position(update: Assign, path: Sequence[Nest], rows: Axis | None) -> Expr | None:
    """Of ascending positions, the one in the first iteration, if the update is sure to run in that or in none."""
    index, derivations, facts = _position(update), _derivations(path), facts_at(path[0])
    if index is None or path[0].all(Branch) or any(isinstance(derivation, Search) for derivation in derivations):
        return None
    axes = [axis for scope in path if isinstance(scope, Map) for axis in scope.params]
    starts = {axis.name: axis.range.start for axis in axes if axis != rows}
    tests = [guard for _, guard in resolved_guards(derivations) if not rows or guard.symbols & starts.keys()]
    needs = [guard.substitute(starts) for guard in tests]
    needs += [less(0, axis.length) for axis in axes]
    is_sure = all(body.structured for body in path[0].all(StateGraph)) and all(map(facts.proves, needs))
    return resolved(index, derivations).substitute(starts) if is_sure else None


def _positions_ascend(update: Assign, path: Sequence[Nest], apart: Sequence[Axis | None]) -> bool:
    """Whether each run of an argmax's update has a later position than the run before with the same target."""
    position, facts, index = update.value.field(1), facts_at(tasklet_of(update)), _position(update)
    if index is None or update.value.field(0).dtype.kind == "c" or not all(isinstance(scope, Map) for scope in path):
        return False
    low, high = facts.bounds(index)
    if position.dtype != INT64 and (low is None or high is None or low < 0 or high >= np.iinfo(position.dtype).max):
        return False
    index, passed, changing = resolved(index, _derivations(path)), ZERO, declared_names(path[0])
    axes = [axis for scope in path if isinstance(scope, Map) for axis in scope.params]
    axes = [axis for axis in axes if axis not in apart]
    for axis in reversed(axes):
        slope = index.coefficient(axis.name)
        if slope is None or (slope.symbols | axis.range.symbols) & changing:
            return False
        if axis.length != 1 and not facts.proves(less(passed, slope * axis.range.step)):
            return False
        passed += slope * axis.range.step * (axis.length - 1)
    return index.symbols & changing <= {axis.name for axis in axes}


def _block_size(combiner: Combiner) -> int | None:
    """None if the combiner does not gather rounding error."""
    if combiner.builtin not in ("add", "moments", "online_softmax") or combiner.dtype.kind in "biu":
        return None
    return _BLOCK[real_part((fields_of(combiner.dtype) or [combiner.dtype])[0]).itemsize]


def _steps(path: Sequence[Nest], rows: Axis | None) -> float:
    """A bound on how many values one accumulator takes during one run of the first scope."""
    steps = 1.0
    for scope in path:
        is_open_ended = isinstance(scope, Loop) and scope.axis is None
        if is_open_ended or not all(body.structured for body in scope.all(StateGraph)):
            return float("inf")
        axes: Sequence[Axis] = [scope.axis] if isinstance(scope, Loop) and scope.axis else []
        if isinstance(scope, Map):
            axes = scope.params[:-1] if (lanes := lanes_of(scope)) and lanes.groups else scope.params
        for axis in axes:
            trips = 1 if axis == rows else facts_at(scope).bounds(axis.length)[1]
            steps *= float("inf") if trips is None else max(trips, 1)
    return steps


def _declare(printer: Printer, accumulator: Accumulator) -> None:
    name, dtype = accumulator.variable.text, accumulator.variable.dtype
    start = identity_of(accumulator.combiner) if accumulator.start is None else accumulator.start
    printer = VectorPrinter.of(printer, accumulator.lanes) if accumulator.lanes else printer
    if not isinstance(printer, VectorPrinter):
        printer.out.line(f"{ctype(dtype)} {name} = {printer.scalar(start)};")
        return
    type_ = vector_type(dtype, printer.lanes)
    type_ = f"sd::several<{type_}, {accumulator.groups}>" if accumulator.groups > 1 else type_
    if accumulator.rows:
        printer.out.line(f"sd::several<{type_}, {accumulator.rows.length}> {name}({printer.vector(start)});")
    else:
        printer.out.line(f"{type_} {name} = {printer.vector(start)};")


def _variable(at: Place, update: Assign, role: str, dtype: DType, lanes: Lanes | None) -> Code:
    name = at.context.names.fresh(f"{update.target.name} {role}")
    return Code(name, dtype, is_vector=bool(lanes) or isinstance(at.printer, VectorPrinter))


def _outermost(at: Place, update: Assign, path: Sequence[Nest], sink: Direct, is_short: bool) -> Accumulator | None:
    """An accumulator for the whole of the path's first map, if the update can have one and gains by it."""
    lanes, combiner, changing = _lanes_on(path), sink.combiner, declared_names(path[0])
    rows, moving = _unrolled_rows(update, path), sorted(update.element.symbols & changing)
    if rows:
        moving = [name for name in moving if resolved(sym(name), _derivations(path)).symbols & changing != {rows.name}]
    if moving and not (
        lanes
        and lanes.groups
        and not lanes.skips
        and lanes.map is not path[0]
        and not lanes.axis.range.symbols & changing
        and all(_depends_on_lane_alone(name, path, lanes) for name in moving)
    ):
        return None
    block = _block_size(combiner)
    long = not is_short and block is not None and _steps(path, rows) > block
    apart = [lanes.axis if lanes and moving else None, rows]
    ordered = combiner.builtin in ("argmax", "argmin") and _positions_ascend(update, path, apart)
    if isinstance(sink.target, Code) and not (lanes or long or ordered or sink.atomic):
        return None
    start = None
    if ordered:
        around = at.printer.lanes if isinstance(at.printer, VectorPrinter) else lanes
        first = _first_position(update, path, rows)
        combiner = first_extreme(combiner, around.lane_bytes if around else 0, from_first=first is not None)
        if first is not None:
            start = pack(identity_of(combiner).field(0), scalar(first, fields_of(combiner.dtype)[1]))
    if long and combiner.builtin == "add" and is_builtin(combiner.dtype):
        combiner = compensated_sum(combiner.dtype)
    if combiner.builtin in ("maximum", "minimum") and is_half(combiner.dtype):
        combiner = in_single_precision(combiner)
    touched = at.context.names.fresh(f"{update.target.name} touched") if update.target.indices else None
    variable = _variable(at, update, "total", combiner.dtype, lanes)
    return Accumulator(variable, combiner, identity_of(sink.combiner), lanes, bool(moving), long, touched, start, rows)


def _block_for(at: Place, update: Assign, path: Sequence[Nest], outer: Accumulator) -> Accumulator:
    lanes, combiner = _lanes_on(path), combiner_of(update)
    variable = _variable(at, update, "block", combiner.dtype, lanes)
    return replace(outer, variable=variable, combiner=combiner, lanes=lanes, long=False)


def _long_sums(at: Place, map_: Map) -> Iterator[tuple[Assign, Accumulator, int]]:
    for update in updates_in(map_):
        sink = at.sinks.get(tasklet_of(update))
        if isinstance(sink, Accumulator) and sink.long:
            yield update, sink, _block_size(combiner_of(update)) or 1


def one_block(at: Place, map_: Map) -> Condition | None:
    """For an innermost sum whose length is read from data, and so is mostly small: that it fits in a block."""
    bound = {binding.name for outer in enclosing_maps(map_) for binding in outer.bindings}
    if len(map_.params) != 1 or bound.isdisjoint(map_.trips.symbols) or lanes_of(map_):
        return None
    blocks = []
    for update in updates_in(map_):
        sink, path = sink_of(at, update), _path(update, map_)
        if not isinstance(sink, Direct) or _steps(path[1:], None) > 1:
            return None
        if can_defer(update, map_) and (total := _outermost(at, update, path, sink, is_short=False)) and total.long:
            blocks.append(_block_size(combiner_of(update)) or 1)
    return at_most(map_.trips, min(blocks)) if blocks else None


@contextmanager
def accumulating(at: Place, map_: Map, *, is_short: bool = False) -> Iterator[Place]:
    """Open accumulators before a map's loops, and empty them after. If it `is_short`, its sums need no blocks."""
    opened: list[tuple[Assign, Accumulator, Direct]] = []
    for update in updates_in(map_) if map_.params else ():
        sink = sink_of(at, update)
        if not isinstance(sink, Direct) or not can_defer(update, map_):
            continue
        if accumulator := _outermost(at, update, _path(update, map_), sink, is_short):
            _declare(at.printer, accumulator)
            if accumulator.touched:
                flags = f"[{accumulator.rows.length}] = {{}}" if accumulator.rows else " = false"
                at.out.line(f"bool {accumulator.touched}{flags};")
            opened.append((update, accumulator, sink))
    short = [each for each, sink, block in _long_sums(at, map_) if 1 < _steps(_path(each, map_), sink.rows) <= block]
    inside = replace(at, sinks={**at.sinks, **{tasklet_of(update): accumulator for update, accumulator, _ in opened}})
    with in_blocks(inside, map_, short) as inside:
        yield inside
    for update, accumulator, sink in opened:
        with _each_row(at.printer, accumulator) as printer, ExitStack() as blocks:
            if accumulator.touched:
                blocks.enter_context(at.out.block(f"if ({accumulator.touched}{accumulator.row(printer)})"))
            _empty(printer, accumulator, sink, _path(update, map_))


def blocking(at: Place, map_: Map) -> tuple[int, list[Assign]]:
    """How many trips of the map's last loop make a block, and the long sums that need it cut so."""
    sums = [(each, block // _steps(_path(each, map_)[1:], sink.rows)) for each, sink, block in _long_sums(at, map_)]
    cut = [(update, int(trips)) for update, trips in sums if trips >= 2]
    return min((trips for _, trips in cut), default=0), [update for update, _ in cut]


@contextmanager
def in_blocks(at: Place, map_: Map, updates: Sequence[Assign]) -> Iterator[Place]:
    """Give long sums a plain accumulator for what is written inside, and then add it to their totals."""
    pairs = []
    for update in updates:
        total = at.sinks[tasklet_of(update)]
        assert isinstance(total, Accumulator)
        pairs.append((tasklet_of(update), _block_for(at, update, _path(update, map_), total), total))
        _declare(at.printer, pairs[-1][1])
    yield replace(at, sinks={**at.sinks, **{tasklet: block for tasklet, block, _ in pairs}})
    for _, block, total in pairs:
        if block.lanes is None:
            total.merge(at.printer, block.variable)
            continue
        with _each_row(at.printer, block) as printer, _each_group(printer, block, 0) as group:
            total.merge(VectorPrinter.of(printer, block.lanes, group), block.part(printer, group))


def _each_row(printer: Printer, accumulator: Accumulator) -> AbstractContextManager[Printer]:
    return loop(printer, accumulator.rows, "SD_UNROLL ") if accumulator.rows else nullcontext(printer)


@contextmanager
def _each_group(printer: Printer, accumulator: Accumulator, first: int) -> Iterator[str]:
    group = printer.context.names.own("group")
    if accumulator.groups == first + 1:
        yield str(first)
        return
    with printer.out.block(f"SD_UNROLL for (int {group} = {first}; {group} < {accumulator.groups}; ++{group})"):
        yield group


def _empty(printer: Printer, accumulator: Accumulator, sink: Direct, path: Sequence[Nest]) -> None:
    lanes, finished = accumulator.lanes, accumulator.combiner.finished
    if accumulator.apart or accumulator.rows:
        assert isinstance(sink.target, Address)
        sink = replace(sink, target=replace(sink.target, offset=resolved(sink.target.offset, _derivations(path))))
    if lanes is None:
        sink.add(printer, finished(accumulator.variable))
    elif accumulator.apart:
        for register in registers(printer, lanes, _steady_limits(lanes, path), Holding.OWN_TARGETS):
            sink.add(register, finished(accumulator.part(printer, register.group)))
    else:
        vectors = VectorPrinter.of(printer, lanes)
        total = vectors.vector(finished(accumulator.part(printer, "0")))
        if accumulator.groups > 1:
            first, total = total, Code(printer.context.names.fresh("together"), total.dtype, is_vector=True)
            printer.out.line(f"{vector_type(total.dtype, lanes)} {total} = {first};")
            with _each_group(printer, accumulator, 1) as group:
                assign(vectors, total, sink.combiner.combined(total, finished(accumulator.part(printer, group))))
        sink.add(printer, folded(vectors, sink.combiner, total))


def _steady_limits(lanes: Lanes, path: Sequence[Nest]) -> list[Expr]:
    """The limits on the active lanes that hold all through the first map of the path."""
    limits = (resolved(limit, _derivations(path)) for _, limit in lanes.limits)
    return [limit for limit in limits if not limit.symbols & declared_names(path[0])]
