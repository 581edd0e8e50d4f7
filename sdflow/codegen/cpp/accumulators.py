"""The code round a map's accumulators: their declarations before it, and the passing on of their totals after it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace

from sdflow.codegen.cpp.cursor import HostCursor, Sink
from sdflow.codegen.cpp.loops import loop
from sdflow.codegen.cpp.registers import each_register
from sdflow.codegen.cpp.sinks import Collecting, Direct, assign, direct, folded
from sdflow.codegen.cpp.vector_printing import Address, VectorPrinter, vector_type
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Code, ctype
from sdflow.ir import Assign, Combiner, Scalar, node_of, op, pack, where
from sdflow.ir.combiner import plain
from sdflow.ir.dtypes import fields_of, kind_of
from sdflow.lowering.cpu.accumulators import Accumulator
from sdflow.lowering.cpu.targets import identity_of
from sdflow.lowering.indices import resolved

_EXTREMES = {"argmax": "maximum", "argmin": "minimum"}


def sink_of(at: HostCursor, update: Assign) -> Sink:
    return at.sinks.get(node_of(update)) or direct(at.printer, update)


@contextmanager
def accumulating(at: HostCursor, accumulators: Sequence[Accumulator]) -> Iterator[HostCursor]:
    """What is written inside updates the accumulators. Each then passes its total to the sink that it replaced."""
    opened = []
    for accumulator in accumulators:
        outer = sink_of(at, accumulator.update)
        opened.append((_declare(at.printer, accumulator, outer), outer))
        at = replace(at, sinks={**at.sinks, node_of(accumulator.update): opened[-1][0]})
    yield at
    for block, total in opened:
        if isinstance(total, Collecting):
            _add_block(at.printer, block, total)
    for total, target in opened:
        if isinstance(target, Direct):
            with _each_row(at.printer, total.accumulator) as printer, ExitStack() as blocks:
                if total.touched:
                    blocks.enter_context(at.out.block(f"if ({total.touched}{total.row(printer)})"))
                _pass_on(printer, total, target)


def _declare(printer: Printer, accumulator: Accumulator, outer: Sink) -> Collecting:
    target, dtype, rows = accumulator.update.target, accumulator.combiner.dtype, accumulator.rows
    out, names = printer.out, printer.context.names
    name = names.fresh(f"{target.name} {'block' if accumulator.is_block else 'total'}")
    printer = VectorPrinter.of(printer, accumulator.lanes) if accumulator.lanes else printer
    if isinstance(printer, VectorPrinter):
        type_, start = vector_type(dtype, printer.lanes), printer.vector(accumulator.start)
        type_ = f"sd::several<{type_}, {accumulator.groups}>" if accumulator.groups > 1 else type_
        out.line(f"sd::several<{type_}, {rows.length}> {name}({start});" if rows else f"{type_} {name} = {start};")
    else:
        out.line(f"{ctype(dtype)} {name} = {printer.scalar(accumulator.start)};")
    touched = outer.touched if isinstance(outer, Collecting) else None
    if target.indices and not touched:
        touched = names.fresh(f"{target.name} touched")
        out.line(f"bool {touched}{f'[{rows.length}] = {{}}' if rows else ' = false'};")
    return Collecting(accumulator, Code(name, dtype, is_vector=isinstance(printer, VectorPrinter)), touched)


def _add_block(printer: Printer, block: Collecting, total: Collecting) -> None:
    lanes = block.accumulator.lanes
    if lanes is None:
        total.merge(printer, block.variable)
        return
    with _each_row(printer, block.accumulator) as printer, _each_group(printer, block.accumulator, 0) as group:
        total.merge(VectorPrinter.of(printer, lanes, group), block.part(printer, group))


def _pass_on(printer: Printer, total: Collecting, sink: Direct) -> None:
    accumulator = total.accumulator
    lanes, finished = accumulator.lanes, accumulator.combiner.finished
    if accumulator.apart or accumulator.rows:
        assert isinstance(sink.target, Address)
        sink = replace(sink, target=replace(sink.target, offset=resolved(sink.target.offset, accumulator.derivations)))
    if lanes is None:
        sink.add(printer, finished(total.variable))
    elif accumulator.apart:
        for register in each_register(printer, accumulator.apart):
            sink.add(register, finished(total.part(printer, register.group)))
    elif sink.combiner.builtin in _EXTREMES and kind_of(total.variable.field(0).dtype) in "iuf":
        sink.add(
            printer, finished(_first_extreme(VectorPrinter.of(printer, lanes), total, _EXTREMES[sink.combiner.builtin]))
        )
    else:
        sink.add(printer, _total(VectorPrinter.of(printer, lanes), total, sink.combiner, finished))


def _total(printer: VectorPrinter, total: Collecting, combiner: Combiner, of: Callable[[Scalar], Scalar]) -> Code:
    """Some function `of` each register's state, combined over all the registers and lanes."""
    together = printer.vector(of(total.part(printer, "0")))
    if total.accumulator.groups > 1:
        first, together = together, Code(printer.context.names.fresh("together"), together.dtype, is_vector=True)
        printer.out.line(f"{vector_type(together.dtype, printer.lanes)} {together} = {first};")
        with _each_group(printer, total.accumulator, 1) as group:
            assign(printer, together, combiner.combined(together, of(total.part(printer, group))))
    return folded(printer, combiner, together)


def _first_extreme(printer: VectorPrinter, total: Collecting, extreme: str) -> Scalar:
    """The best value, and then its first position. That takes half the steps of combining pairs."""
    value_type, position_type = fields_of(total.variable.dtype)
    best = printer.named(_total(printer, total, plain(extreme, value_type), lambda state: state.field(0)), "best")
    first = plain("minimum", position_type)

    def position(state: Scalar) -> Scalar:
        value = state.field(0)
        return where(op("equal", value, best) | op("not_equal", value, value), state.field(1), identity_of(first))

    return pack(best, _total(printer, total, first, position))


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
