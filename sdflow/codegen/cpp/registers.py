"""The loops over the registers of a vector map: whole ones where no guard cuts in, and masked ones at the ends."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from sdflow.codegen.cpp.vector_printing import VectorPrinter
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Tightness
from sdflow.lowering.cpu.vectors import Holding, Registers, SimdLanes
from sdflow.symbolic import ZERO, Expr


def each_register(printer: Printer, registers: Registers) -> Iterator[VectorPrinter]:
    """Write the loops, yielding in each place where the map's body belongs."""
    out, lanes, first, count = printer.out, registers.lanes, registers.first, registers.count
    if count.is_constant and lanes.groups:
        yield from _fixed(printer, registers, first, count.offset)
        return
    active = printer.context.names.fresh("active")
    out.line(f"const int64_t {active} = {printer.index(count)};")
    if lanes.groups is None:
        yield from _any_number(printer, lanes, first, active)
        return
    with out.block(f"if (SD_LIKELY({active} == {lanes.extent}))"):
        yield from _fixed(printer, registers, ZERO, lanes.extent or 0)
    with out.block(f"else if ({active} > 0)"):
        yield from _masked(printer, lanes, first, active, registers.holding)


def _counting(name: str, stop: object) -> str:
    return f"for (int64_t {name} = 0; {name} < {stop}; ++{name})"


def _fixed(printer: Printer, registers: Registers, first: Expr, count: int) -> Iterator[VectorPrinter]:
    lanes = registers.lanes
    whole, rest = divmod(max(count, 0), lanes.width)
    if whole > 1:
        group = printer.context.names.own("group")
        with printer.out.block("SD_UNROLL " * registers.are_unrolled(whole) + _counting(group, whole)):
            yield _register(printer, lanes, first, group, None)
    elif whole:
        with printer.out.block():
            yield _register(printer, lanes, first, 0, None)
    if rest:
        with printer.out.block():
            yield _register(printer, lanes, first, whole, str(rest))


def _masked(printer: Printer, lanes: SimdLanes, first: Expr, active: str, holding: Holding) -> Iterator[VectorPrinter]:
    if lanes.groups == 1:
        yield _register(printer, lanes, first, 0, active)
        return
    out, group, width = printer.out, printer.context.names.own("group"), lanes.width
    with ExitStack() as blocks:
        if holding == Holding.OWN_TARGETS:
            blocks.enter_context(out.block(f"SD_UNROLL {_counting(group, lanes.groups)}"))
            blocks.enter_context(out.block(f"if ({width} * {group} < {active})"))
        else:
            blocks.enter_context(out.block(f"for (int64_t {group} = 0; {width} * {group} < {active}; ++{group})"))
        left = printer.context.names.own("left")
        out.line(f"const int {left} = sd::min({active} - {width} * {group}, {width});")
        register = _register(printer, lanes, first, group, left)
        yield register if holding == Holding.OWN_TARGETS else replace(register, group="0")


def _any_number(printer: Printer, lanes: SimdLanes, first: Expr, active: str) -> Iterator[VectorPrinter]:
    group, width = printer.context.names.own("group"), lanes.width
    with printer.out.block(_counting(group, f"{active} / {width}")):
        yield replace(_register(printer, lanes, first, group, None), group="0")
    with printer.out.block(f"if ({active} % {width} > 0)"):
        yield replace(_register(printer, lanes, first, f"({active} / {width})", f"{active} % {width}"), group="0")


def _register(printer: Printer, lanes: SimdLanes, first: Expr, group: int | str, active: str | None) -> VectorPrinter:
    """Give the map's parameter its value in the first lane of a register."""
    values = lanes.axis.range

    def value() -> str:
        if isinstance(group, int):
            return str(printer.index(values.at(first + lanes.width * group)))
        start = f"{printer.index(values.at(first)).binding(Tightness.SUM)} + " if values.at(first) != 0 else ""
        return f"{start}{printer.index(values.step * lanes.width).binding(Tightness.PRODUCT)} * {group}"

    printer.define_index(lanes.axis.name, value)
    return VectorPrinter.of(printer.assuming(*values.bounds_on(lanes.axis.index)), lanes, str(group), active)
