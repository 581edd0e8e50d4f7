"""The loops over the registers of a vector map: whole ones where no guard cuts in, and masked ones at the ends."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from enum import Enum, auto

from sdflow.codegen.cpp.lanes import Lanes
from sdflow.codegen.cpp.vector_printing import VectorPrinter
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Tightness
from sdflow.symbolic import ZERO, Expr, maximum, minimum

_MOST_UNROLLED_FOR_SPEED = 4


class Holding(Enum):
    """What the registers have accumulators for. Those stay in registers only if the loop is unrolled."""

    NOTHING = auto()
    ONE_TARGET = auto()
    OWN_TARGETS = auto()


def registers(printer: Printer, lanes: Lanes, limits: Collection[Expr], holding: Holding) -> Iterator[VectorPrinter]:
    """Write the loops, yielding in each place where the map's body belongs."""
    out, simplify = printer.out, printer.facts.simplify
    first = simplify(maximum(0, *(skip for _, skip in lanes.skips)))
    count = simplify(minimum(lanes.axis.length, *limits)) - first
    if count.is_constant and lanes.groups:
        yield from _fixed(printer, lanes, first, count.offset, holding)
        return
    active = printer.context.names.fresh("active")
    out.line(f"const int64_t {active} = {printer.index(count)};")
    if lanes.groups is None:
        yield from _any_number(printer, lanes, first, active)
        return
    extent = simplify(lanes.axis.length).offset
    with out.block(f"if (SD_LIKELY({active} == {extent}))"):
        yield from _fixed(printer, lanes, ZERO, extent, holding)
    with out.block(f"else if ({active} > 0)"):
        yield from _masked(printer, lanes, first, active, holding)


def _counting(name: str, stop: object) -> str:
    return f"for (int64_t {name} = 0; {name} < {stop}; ++{name})"


def _fixed(printer: Printer, lanes: Lanes, first: Expr, count: int, holding: Holding) -> Iterator[VectorPrinter]:
    whole, rest = divmod(max(count, 0), lanes.width)
    if whole > 1:
        group = printer.context.names.own("group")
        unrolled = holding != Holding.NOTHING or whole <= _MOST_UNROLLED_FOR_SPEED
        with printer.out.block("SD_UNROLL " * unrolled + _counting(group, whole)):
            yield _register(printer, lanes, first, group, None)
    elif whole:
        with printer.out.block():
            yield _register(printer, lanes, first, "0", None)
    if rest:
        with printer.out.block():
            yield _register(printer, lanes, first, str(whole), str(rest))


def _masked(printer: Printer, lanes: Lanes, first: Expr, active: str, holding: Holding) -> Iterator[VectorPrinter]:
    if lanes.groups == 1:
        yield _register(printer, lanes, first, "0", active)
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


def _any_number(printer: Printer, lanes: Lanes, first: Expr, active: str) -> Iterator[VectorPrinter]:
    group, width = printer.context.names.own("group"), lanes.width
    with printer.out.block(_counting(group, f"{active} / {width}")):
        yield replace(_register(printer, lanes, first, group, None), group="0")
    with printer.out.block(f"if ({active} % {width} > 0)"):
        yield replace(_register(printer, lanes, first, f"({active} / {width})", f"{active} % {width}"), group="0")


def _register(printer: Printer, lanes: Lanes, first: Expr, group: str, active: str | None) -> VectorPrinter:
    """Give the map's parameter its value in the first lane of a register."""
    values, name = lanes.axis.range, printer.symbol(lanes.axis.name)
    if group.isdigit():
        value = str(printer.index(values.at(first + lanes.width * int(group))))
    else:
        start = f"{printer.index(values.at(first)).binding(Tightness.SUM)} + " if values.at(first) != 0 else ""
        value = f"{start}{printer.index(values.step * lanes.width).binding(Tightness.PRODUCT)} * {group}"
    printer.out.define(name, f"const int64_t {name} = {value};")
    return VectorPrinter.of(printer.assuming(*values.bounds_on(lanes.axis.index)), lanes, group, active)
