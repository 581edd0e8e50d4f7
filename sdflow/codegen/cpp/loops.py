"""The loops of maps, and the indices that each iteration derives."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sdflow.codegen.cpp.lanes import Lanes
from sdflow.codegen.cpp.vector_printing import VectorPrinter
from sdflow.codegen.indices import guards, limit_on, resolved_guards, within
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Tightness
from sdflow.ir import Axis, Map, Search, Split
from sdflow.symbolic import Condition, Expr, Range, at_least, equal, minimum, sym


@contextmanager
def loop(printer: Printer, axis: Axis, hint: str = "") -> Iterator[Printer]:
    """A counted loop over a range that its body does not change."""
    name, values = printer.symbol(axis.name), axis.range
    test = f"{name} {'>' if values.descends else '<'} {printer.index(values.stop).binding(Tightness.SUM)}"
    advance = f"++{name}" if values.step == 1 else f"{name} += {printer.index(values.step)}"
    with printer.out.block(f"{hint}for (int64_t {name} = {printer.index(values.start)}; {test}; {advance})"):
        yield printer.assuming(*within(axis.index, values))


def clamped(printer: Printer, map_: Map) -> tuple[tuple[Axis, ...], list[Condition]]:
    """The map's parameters, with the last one stopping where tail guards would begin to fail; and those guards."""
    if not map_.params or map_.params[-1].range.step != 1:
        return map_.params, []
    *others, last = map_.params
    derived = {axis.name for axis in map_.axes} - {axis.name for axis in map_.params}
    limits = {guard: limit_on(last.name, in_params) for guard, in_params in resolved_guards(map_.derived)}
    usable = {guard: limit for guard, limit in limits.items() if limit is not None and not limit.symbols & derived}
    stop = least(printer, last.range.stop, usable.values())
    return (*others, Axis(last.name, Range(last.range.start, stop))), list(usable)


def least(printer: Printer, value: Expr, limits: Collection[Expr]) -> Expr:
    """The minimum, without the limits that cannot be reached."""
    return minimum(value, *(limit for limit in limits if not printer.facts.proves(at_least(limit, value))))


def declare_cursors(printer: Printer, map_: Map) -> None:
    """A search starts from the segment that the iteration before found."""
    for search in map_.derived:
        if isinstance(search, Search):
            printer.out.line(f"int64_t {printer.symbol(search.axis.name)} = 0;")


@contextmanager
def derived_indices(printer: Printer, map_: Map, settled: Collection[Condition]) -> Iterator[Printer]:
    """Define the map's derived indices, under those of their guards that are not `settled`."""
    out = printer.out
    with ExitStack() as blocks:
        for derivation in map_.derived:
            if isinstance(derivation, Search):
                blocks.enter_context(out.block(f"if ({_seek(printer, derivation)})"))
                continue
            for guard in guards(derivation):
                if guard not in settled and not printer.facts.proves(guard):
                    blocks.enter_context(out.block(f"if ({printer.condition(guard)})"))
            for axis, value in zip(derivation.axes, derivation.values, strict=True):
                name = printer.symbol(axis.name)
                out.define(name, f"const int64_t {name} = {printer.index(value)};")
            known = [bound for axis in derivation.axes for bound in within(axis.index, axis.range)]
            if isinstance(derivation, Split):
                known.append(equal(derivation.axis.index, derivation.values[0]))
            printer = printer.assuming(*known)
        yield printer


def _seek(printer: Printer, search: Search) -> str:
    offsets, values = printer.scope.tensor(search.offsets), search.axis.range
    numbers = map(printer.index, (offsets.layout[0], values.start, values.stop, sym(search.source)))
    return (
        f"sd::seek({printer.symbol(search.axis.name)}, {printer.symbol(offsets.name)}, {', '.join(map(str, numbers))})"
    )


def registers(printer: Printer, lanes: Lanes, limits: Collection[Expr], *, apart: bool) -> Iterator[VectorPrinter]:
    """Write the loops over a vector map's registers, yielding in each place where its body belongs.

    If `apart`, each register has accumulators of its own, so that even the tail has to be unrolled.
    """
    count, out = least(printer, lanes.axis.length, limits), printer.out
    if count.is_constant and lanes.groups:
        yield from _fixed_registers(printer, lanes, count.offset)
        return
    active = printer.context.names.fresh("active")
    out.line(f"const int64_t {active} = {printer.index(count)};")
    if lanes.groups is None:
        yield from _register_loop(printer, lanes, active)
        return
    extent = printer.facts.simplify(lanes.axis.length).offset
    with out.block(f"if (SD_LIKELY({active} == {extent}))"):
        yield from _fixed_registers(printer, lanes, extent)
    with out.block("else"):
        group = printer.context.names.own("group")
        with ExitStack() as blocks:
            if lanes.groups == 1:
                blocks.enter_context(out.block(f"if ({active} > 0)"))
                yield _register(printer, lanes, "0", active)
                return
            if apart:
                blocks.enter_context(out.block(f"SD_UNROLL {_counting(group, lanes.groups)}"))
                blocks.enter_context(out.block(f"if ({active} > {lanes.width} * {group})"))
            else:
                blocks.enter_context(out.block(_counting(group, f"({active} + {lanes.width - 1}) / {lanes.width}")))
            left = printer.context.names.fresh("left")
            out.line(f"const int {left} = sd::min({active} - {lanes.width} * {group}, {lanes.width});")
            inner = _register(printer, lanes, group, left)
            yield inner if apart else replace(inner, group="0")


def _counting(name: str, stop: object) -> str:
    return f"for (int64_t {name} = 0; {name} < {stop}; ++{name})"


def _fixed_registers(printer: Printer, lanes: Lanes, count: int) -> Iterator[VectorPrinter]:
    whole, rest = divmod(max(count, 0), lanes.width)
    if whole:
        group = printer.context.names.own("group") if whole > 1 else "0"
        with printer.out.block(f"SD_UNROLL {_counting(group, whole)}" if whole > 1 else ""):
            yield _register(printer, lanes, group, None)
    if rest:
        with printer.out.block():
            yield _register(printer, lanes, str(whole), str(rest))


def _register_loop(printer: Printer, lanes: Lanes, active: str) -> Iterator[VectorPrinter]:
    group, width = printer.context.names.own("group"), lanes.width
    with printer.out.block(_counting(group, f"{active} / {width}")):
        yield replace(_register(printer, lanes, group, None), group="0")
    with printer.out.block(f"if ({active} % {width} > 0)"):
        yield replace(_register(printer, lanes, f"({active} / {width})", f"{active} % {width}"), group="0")


def _register(printer: Printer, lanes: Lanes, group: str, active: str | None) -> VectorPrinter:
    """Give the map's parameter its value in the first lane of a register."""
    axis, name = lanes.axis, printer.symbol(lanes.axis.name)
    if group.isdigit():
        first = str(printer.index(axis.range.at(lanes.width * int(group))))
    else:
        start = f"{printer.index(axis.range.start)} + " if axis.range.start != 0 else ""
        first = f"{start}{printer.index(axis.range.step * lanes.width).binding(Tightness.PRODUCT)} * {group}"
    printer.out.define(name, f"const int64_t {name} = {first};")
    return VectorPrinter.of(printer.assuming(*within(axis.index, axis.range)), lanes, group, active)
