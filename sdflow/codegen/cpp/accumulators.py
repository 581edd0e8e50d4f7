"""Keeps updates in registers across the loops that their targets do not depend on, and blocks long sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace

from sdflow.analysis import enclosing_maps
from sdflow.codegen.cpp.cursor import HostCursor, Sink
from sdflow.codegen.cpp.lanes import Lanes, lanes_of
from sdflow.codegen.cpp.loops import loop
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
from sdflow.codegen.cpp.updates import (
    block_size,
    can_defer,
    combiner_of,
    depends_on_lane_alone,
    derivations_on,
    first_position,
    lanes_on,
    most_steps,
    path_to,
    positions_ascend,
    tasklet_of,
    unrolled_rows,
    updates_in,
)
from sdflow.codegen.cpp.vector_printing import Address, VectorPrinter, address_of, vector_type
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Code, ctype, is_builtin
from sdflow.ir import (
    Assign,
    DType,
    Map,
    Nest,
    declared_names,
    pack,
    scalar,
)
from sdflow.ir.dtypes import fields_of, is_half
from sdflow.lowering.indices import resolved
from sdflow.symbolic import Condition, Expr, at_most, sym


def sink_of(at: HostCursor, update: Assign) -> Sink:
    return at.sinks.get(tasklet_of(update)) or direct(at.printer, update)


def direct(printer: Printer, update: Assign) -> Direct:
    element = update.element
    if not printer.context.is_variable(printer.scope.tensor(element.tensor)):
        return Direct(address_of(printer, element), combiner_of(update))
    is_vector = isinstance(printer, VectorPrinter) and element.tensor in printer.lanes.variables
    return Direct(replace(printer.element(element), is_vector=is_vector), combiner_of(update))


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


def _variable(at: HostCursor, update: Assign, role: str, dtype: DType, lanes: Lanes | None) -> Code:
    name = at.context.names.fresh(f"{update.target.name} {role}")
    return Code(name, dtype, is_vector=bool(lanes) or isinstance(at.printer, VectorPrinter))


def _outermost(
    at: HostCursor, update: Assign, path: Sequence[Nest], sink: Direct, is_short: bool
) -> Accumulator | None:
    """An accumulator for the whole of the path's first map, if the update can have one and gains by it."""
    lanes, combiner, changing = lanes_on(path), sink.combiner, declared_names(path[0])
    rows, moving = unrolled_rows(update, path), sorted(update.element.symbols & changing)
    if rows:
        moving = [
            name for name in moving if resolved(sym(name), derivations_on(path)).symbols & changing != {rows.name}
        ]
    if moving and not (
        lanes
        and lanes.groups
        and not lanes.skips
        and lanes.map is not path[0]
        and not lanes.axis.range.symbols & changing
        and all(depends_on_lane_alone(name, path, lanes) for name in moving)
    ):
        return None
    block = block_size(combiner)
    long = not is_short and block is not None and most_steps(path, rows) > block
    apart = [lanes.axis if lanes and moving else None, rows]
    ordered = combiner.builtin in ("argmax", "argmin") and positions_ascend(update, path, apart)
    if isinstance(sink.target, Code) and not (lanes or long or ordered or sink.atomic):
        return None
    start = None
    if ordered:
        around = at.printer.lanes if isinstance(at.printer, VectorPrinter) else lanes
        first = first_position(update, path, rows)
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


def _block_for(at: HostCursor, update: Assign, path: Sequence[Nest], outer: Accumulator) -> Accumulator:
    lanes, combiner = lanes_on(path), combiner_of(update)
    variable = _variable(at, update, "block", combiner.dtype, lanes)
    return replace(outer, variable=variable, combiner=combiner, lanes=lanes, long=False)


def _long_sums(at: HostCursor, map_: Map) -> Iterator[tuple[Assign, Accumulator, int]]:
    for update in updates_in(map_):
        sink = at.sinks.get(tasklet_of(update))
        if isinstance(sink, Accumulator) and sink.long:
            yield update, sink, block_size(combiner_of(update)) or 1


def one_block(at: HostCursor, map_: Map) -> Condition | None:
    """For an innermost sum whose length is read from data, and so is mostly small: that it fits in a block."""
    bound = {binding.name for outer in enclosing_maps(map_) for binding in outer.bindings}
    if len(map_.params) != 1 or bound.isdisjoint(map_.trips.symbols) or lanes_of(map_):
        return None
    blocks = []
    for update in updates_in(map_):
        sink, path = sink_of(at, update), path_to(update, map_)
        if not isinstance(sink, Direct) or most_steps(path[1:], None) > 1:
            return None
        if can_defer(update, map_) and (total := _outermost(at, update, path, sink, is_short=False)) and total.long:
            blocks.append(block_size(combiner_of(update)) or 1)
    return at_most(map_.trips, min(blocks)) if blocks else None


@contextmanager
def accumulating(at: HostCursor, map_: Map, *, is_short: bool = False) -> Iterator[HostCursor]:
    """Open accumulators before a map's loops, and empty them after. If it `is_short`, its sums need no blocks."""
    opened: list[tuple[Assign, Accumulator, Direct]] = []
    for update in updates_in(map_) if map_.params else ():
        sink = sink_of(at, update)
        if not isinstance(sink, Direct) or not can_defer(update, map_):
            continue
        if accumulator := _outermost(at, update, path_to(update, map_), sink, is_short):
            _declare(at.printer, accumulator)
            if accumulator.touched:
                flags = f"[{accumulator.rows.length}] = {{}}" if accumulator.rows else " = false"
                at.out.line(f"bool {accumulator.touched}{flags};")
            opened.append((update, accumulator, sink))
    short = [
        each for each, sink, block in _long_sums(at, map_) if 1 < most_steps(path_to(each, map_), sink.rows) <= block
    ]
    inside = replace(at, sinks={**at.sinks, **{tasklet_of(update): accumulator for update, accumulator, _ in opened}})
    with in_blocks(inside, map_, short) as inside:
        yield inside
    for update, accumulator, sink in opened:
        with _each_row(at.printer, accumulator) as printer, ExitStack() as blocks:
            if accumulator.touched:
                blocks.enter_context(at.out.block(f"if ({accumulator.touched}{accumulator.row(printer)})"))
            _empty(printer, accumulator, sink, path_to(update, map_))


def blocking(at: HostCursor, map_: Map) -> tuple[int, list[Assign]]:
    """How many trips of the map's last loop make a block, and the long sums that need it cut so."""
    sums = [
        (each, block // most_steps(path_to(each, map_)[1:], sink.rows)) for each, sink, block in _long_sums(at, map_)
    ]
    cut = [(update, int(trips)) for update, trips in sums if trips >= 2]
    return min((trips for _, trips in cut), default=0), [update for update, _ in cut]


@contextmanager
def in_blocks(at: HostCursor, map_: Map, updates: Sequence[Assign]) -> Iterator[HostCursor]:
    """Give long sums a plain accumulator for what is written inside, and then add it to their totals."""
    pairs = []
    for update in updates:
        total = at.sinks[tasklet_of(update)]
        assert isinstance(total, Accumulator)
        pairs.append((tasklet_of(update), _block_for(at, update, path_to(update, map_), total), total))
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
        sink = replace(sink, target=replace(sink.target, offset=resolved(sink.target.offset, derivations_on(path))))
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
    limits = (resolved(limit, derivations_on(path)) for _, limit in lanes.limits)
    return [limit for limit in limits if not limit.symbols & declared_names(path[0])]
