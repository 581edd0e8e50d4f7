"""The loops of maps, and the indices that each iteration derives."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Tightness
from sdflow.ir import Axis, Map, Search, Split
from sdflow.lowering.indices import guards
from sdflow.symbolic import Condition, equal, sym


@contextmanager
def loop(printer: Printer, axis: Axis, hint: str = "") -> Iterator[Printer]:
    """A counted loop over a range that its body does not change."""
    name, values = printer.symbol(axis.name), axis.range
    test = f"{name} {'>' if values.descends else '<'} {printer.index(values.stop).binding(Tightness.SUM)}"
    advance = f"++{name}" if values.step == 1 else f"{name} += {printer.index(values.step)}"
    with printer.out.block(f"{hint}for (int64_t {name} = {printer.index(values.start)}; {test}; {advance})"):
        yield printer.assuming(*axis.bounds)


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
                printer.define_index(axis.name, partial(printer.index, value))
            known = [bound for axis in derivation.axes for bound in axis.bounds]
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
