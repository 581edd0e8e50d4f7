"""The loops of maps, and the indices that each iteration derives."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Tightness
from sdflow.ir import Axis, Map, Search, Split, declared_names
from sdflow.lowering.indices import guards, limit_on, resolved_guards
from sdflow.symbolic import ZERO, Condition, Expr, Range, equal, less, minimum, sym

_NOT_WORTH_CLAMPING = range(5)


@contextmanager
def loop(printer: Printer, axis: Axis, hint: str = "") -> Iterator[Printer]:
    """A counted loop over a range that its body does not change."""
    name, values = printer.symbol(axis.name), axis.range
    test = f"{name} {'>' if values.descends else '<'} {printer.index(values.stop).binding(Tightness.SUM)}"
    advance = f"++{name}" if values.step == 1 else f"{name} += {printer.index(values.step)}"
    with printer.out.block(f"{hint}for (int64_t {name} = {printer.index(values.start)}; {test}; {advance})"):
        yield printer.assuming(*axis.bounds)


def clamped(printer: Printer, map_: Map) -> tuple[tuple[Axis, ...], list[Condition]]:
    """The map's parameters, with the last one stopping where tail guards would begin to fail; and those guards."""
    if not map_.params or map_.params[-1].range.step != 1 or map_.params[-1].length.constant in _NOT_WORTH_CLAMPING:
        return map_.params, []
    *others, last = map_.params
    derived = {axis.name for axis in map_.axes} - {axis.name for axis in map_.params}
    limits = {guard: limit_on(last.name, in_params) for guard, in_params in resolved_guards(map_.derived)}
    usable = {guard: limit for guard, limit in limits.items() if limit is not None and not limit.symbols & derived}
    facts = printer.assuming(*(bound for axis in map_.params for bound in axis.bounds)).facts
    inner = [limit for limit in _limits_below(map_) if not facts.proves(less(last.index, limit))]
    stop = printer.facts.simplify(minimum(last.range.stop, *usable.values(), *inner))
    return (*others, Axis(last.name, Range(last.range.start, stop))), list(usable)


def _limits_below(map_: Map) -> Iterator[Expr]:
    """Values of the last parameter from which even the first iteration of the nest inside is skipped."""
    nest = [map_]
    while nest[-1].body.structured and not nest[-1].bindings:
        statements = nest[-1].body.statements()
        if len(statements) != 1 or not isinstance(statements[0], Map):
            break
        nest.append(statements[0])
    axes = [axis for inner in nest[1:] for axis in inner.params if axis.range == Range.of(axis.range.stop)]
    unknown = declared_names(map_).difference(axis.name for axis in map_.params)
    for _, guard in resolved_guards([derivation for inner in nest for derivation in inner.derived]):
        starts = {axis.name: ZERO for axis in axes if limit_on(axis.name, guard) is not None}
        limit = limit_on(map_.params[-1].name, guard.substitute(starts)) if starts else None
        if limit is not None and not limit.symbols & unknown:
            yield limit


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
