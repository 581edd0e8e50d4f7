"""The ways in which an update's value reaches its target: at once, atomically, or through an accumulator."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sdflow.codegen.cpp.vector_printing import Address, VectorPrinter, address_of, lane_of, vector_type
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Code, Tightness, ctype, integer
from sdflow.ir import Assign, Combiner, Scalar
from sdflow.ir.combiner import is_fused_term
from sdflow.lowering.cpu.accumulators import Accumulator
from sdflow.lowering.cpu.targets import combiner_of, identity_of
from sdflow.symbolic import sym, unequal

_NO_RUN = integer(-(2**63))


def assign(printer: Printer, variable: Code, value: Scalar) -> None:
    code = printer.vector(value) if variable.is_vector and isinstance(printer, VectorPrinter) else printer.scalar(value)
    printer.out.line(f"{variable} = {code};")


def folded(printer: VectorPrinter, combiner: Combiner, vector: Code) -> Code:
    """All lanes combined into a scalar, by halves."""
    names, out = printer.context.names, printer.out
    total, distance = Code(names.fresh("across"), vector.dtype, is_vector=True), names.own("distance")
    out.line(f"{vector_type(vector.dtype, printer.lanes)} {total} = {vector};")
    with out.block(f"SD_UNROLL for (int {distance} = {printer.lanes.width // 2}; {distance} > 0; {distance} /= 2)"):
        assign(printer, total, combiner.combined(total, printer.named(printer.exchanged(total, distance), "other")))
    return lane_of(total, "0")


@dataclass(frozen=True)
class Direct:
    """The target itself, which is a variable or lies in memory."""

    target: Code | Address
    combiner: Combiner
    atomic: bool = False

    def add(self, printer: Printer, value: Scalar) -> None:
        if isinstance(self.target, Code) and self.target.is_vector:
            assign(printer, self.target, self.combiner.combined(self.target, value))
        elif isinstance(printer, VectorPrinter):
            self._add_lanes(printer, value)
        else:
            self._add_one(printer, value)

    def _add_lanes(self, printer: VectorPrinter, value: Scalar) -> None:
        target, combiner = self.target, self.combiner
        if isinstance(target, Code) or (stride := printer.stride(target)) == 0:
            if combiner.reorderable:
                lanes = printer.masked(printer.vector(value), identity_of(combiner))
                self._add_one(printer, folded(printer, combiner, lanes))
                return
        elif stride is not None and not self.atomic and printer.facts.proves(unequal(stride, 0)):
            printer.store(target, printer.vector(combiner.combined(printer.load(target), value)))
            return
        value = printer.named(printer.vector(value))
        with printer.each_lane() as lane:
            self._add_one(lane, value)

    def _add_one(self, printer: Printer, value: Scalar) -> None:
        target = self.target if isinstance(self.target, Code) else self.target.code(printer)
        if not self.atomic:
            assign(printer, target, self.combiner.combined(target, value))
            return
        value, old = printer.named(printer.scalar(value)), Code(printer.context.names.own("old"), target.dtype)
        with printer.out.block(f"sd::atomically({target}, [&](auto {old})", ");"):
            printer.out.line(f"return {printer.scalar(self.combiner.combined(old, value))};")


def direct(printer: Printer, update: Assign) -> Direct:
    element = update.element
    if not printer.context.is_variable(printer.scope.tensor(element.tensor)):
        return Direct(address_of(printer, element), combiner_of(update))
    is_vector = isinstance(printer, VectorPrinter) and element.tensor in printer.lanes.variables
    return Direct(replace(printer.element(element), is_vector=is_vector), combiner_of(update))


@dataclass(frozen=True)
class Collecting:
    """The variable of an accumulator. `touched` flags that the update ran, without which its target may not exist."""

    accumulator: Accumulator
    variable: Code
    touched: str | None

    def row(self, printer: Printer) -> str:
        rows = self.accumulator.rows
        return f"[{printer.symbol(rows.name)}]" if rows else ""

    def part(self, printer: Printer, group: str) -> Code:
        subscripts = self.row(printer) + f"[{group}]" * (self.accumulator.groups > 1)
        return replace(self.variable, text=f"{self.variable}{subscripts}")

    def add(self, printer: Printer, value: Scalar) -> None:
        if self.touched:
            printer.out.line(f"{self.touched}{self.row(printer)} = true;")
        self.merge(printer, value)

    def merge(self, printer: Printer, value: Scalar) -> None:
        state, combiner = self.variable, self.accumulator.combiner
        if not (self.accumulator.lanes and isinstance(printer, VectorPrinter)):
            assign(printer, state, combiner.combined(state, value))
            return
        state = self.part(printer, printer.group)
        if printer.active is None:
            total = combiner.combined(state, value)
        elif is_fused_term(value) and combiner.operator:  # It must be fused here as in a whole register.
            total = printer.masked(printer.vector(combiner.combined(state, value)), state)
        else:
            neutral = identity_of(combiner_of(self.accumulator.update))
            total = combiner.combined(state, printer.masked(printer.vector(value), neutral))
        assign(printer, state, total)


@dataclass(frozen=True)
class InRuns:
    """Collects values for as long as they have the same target, so that an atomic update is needed only once a run."""

    sink: Direct
    address: Address
    total: Code
    place: str
    """The symbol that holds the offset of the run's target."""

    def declare(self, printer: Printer) -> None:
        printer.out.line(f"int64_t {printer.symbol(self.place)} = {_NO_RUN};")
        printer.out.line(f"{ctype(self.total.dtype)} {self.total}{{}};")

    def add(self, printer: Printer, value: Scalar) -> None:
        place, offset = printer.symbol(self.place), printer.index(self.address.offset)
        with printer.out.block(f"if ({place} != {offset.binding(Tightness.SUM)})"):
            self.finish(printer)
            printer.out.line(f"{place} = {offset};")
            assign(printer, self.total, identity_of(self.sink.combiner))
        assign(printer, self.total, self.sink.combiner.combined(self.total, value))

    def finish(self, printer: Printer) -> None:
        with printer.out.block(f"if ({printer.symbol(self.place)} != {_NO_RUN})"):
            replace(self.sink, target=replace(self.address, offset=sym(self.place))).add(printer, self.total)
