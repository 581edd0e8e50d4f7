"""The ways in which an update's value reaches its target: at once, atomically, or through an accumulator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from sdflow.codegen.cpp.lanes import Lanes
from sdflow.codegen.cpp.vector_printing import Address, VectorPrinter, lane_of, vector_type
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Code, Tightness, ctype, integer
from sdflow.ir import Axis, Combiner, DType, Port, Scalar, const, op, pack, where
from sdflow.ir.combiner import is_fused_term
from sdflow.ir.dtypes import FLOAT32, INT64, fields_of, tuple_of, widened
from sdflow.symbolic import sym, unequal

_NO_RUN = integer(-(2**63))


def assign(printer: Printer, variable: Code, value: Scalar) -> None:
    code = printer.vector(value) if variable.is_vector and isinstance(printer, VectorPrinter) else printer.scalar(value)
    printer.out.line(f"{variable} = {code};")


def identity_of(combiner: Combiner) -> Scalar:
    assert combiner.identity is not None
    return combiner.identity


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


@dataclass(frozen=True)
class Accumulator:
    """A variable that collects an update's values for the length of a loop.

    combiner  how a value enters; `finish` gives the total back
    neutral   the value that changes nothing
    lanes     set if the vector map lies inside that loop, so that there is a vector for each of its registers
    apart     whether those lanes have different targets
    long      whether it takes so many values that they should come in blocks, to limit the rounding error
    touched   a flag to raise, where the target must not be accessed unless the update runs
    start     its first value, if that is not the identity
    rows      the parameter of an unrolled map around the lanes, if each of its values has a target of its own
    """

    variable: Code
    combiner: Combiner
    neutral: Scalar
    lanes: Lanes | None = None
    apart: bool = False
    long: bool = False
    touched: str | None = None
    start: Scalar | None = None
    rows: Axis | None = None

    @property
    def groups(self) -> int:
        return (self.lanes.groups or 1) if self.lanes else 1

    def row(self, printer: Printer) -> str:
        return f"[{printer.symbol(self.rows.name)}]" if self.rows else ""

    def part(self, printer: Printer, group: str) -> Code:
        return replace(self.variable, text=f"{self.variable}{self.row(printer)}{f'[{group}]' * (self.groups > 1)}")

    def add(self, printer: Printer, value: Scalar) -> None:
        if self.touched:
            printer.out.line(f"{self.touched}{self.row(printer)} = true;")
        self.merge(printer, value)

    def merge(self, printer: Printer, value: Scalar) -> None:
        state = self.variable
        if self.lanes and isinstance(printer, VectorPrinter):
            state = self.part(printer, printer.group)
            if printer.active and is_fused_term(value) and self.combiner.operator:
                assign(printer, state, printer.masked(printer.vector(self.combiner.combined(state, value)), state))
                return
            if printer.active:
                value = printer.masked(printer.vector(value), self.neutral)
        assign(printer, state, self.combiner.combined(state, value))


@dataclass(frozen=True)
class Run:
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


@cache
def compensated_sum(dtype: DType) -> Combiner:
    """A sum and what its last rounding lost, after Kahan. The port `b` is a plain value here, and not a state."""
    state, zero = Port("a", tuple_of(dtype, dtype)), const(0, dtype)
    value = Port("b", dtype) + state.field(1)
    total = state.field(0) + value
    lost = where(op("isfinite", total), value - (total - state.field(0)), zero)
    return Combiner("sum", pack(total, lost), pack(zero, zero), finish=state.field(0))


@cache
def in_single_precision(extreme: Combiner) -> Combiner:
    """A maximum or minimum of halves whose state is not narrowed again at every step."""
    state, value = Port("a", FLOAT32), Port("b", extreme.dtype).astype(FLOAT32)
    combine, identity = op(str(extreme.builtin), state, value), identity_of(extreme).astype(FLOAT32)
    return Combiner(extreme.name, combine, identity, finish=state.astype(extreme.dtype))


@cache
def first_extreme(general: Combiner, lane_bytes: int, *, from_first: bool) -> Combiner:
    """An argmax or argmin for values that come in the order of their positions, so that a tie changes nothing.

    Positions are as wide as the lanes, so that one mask selects both members. With `from_first`, the state starts
    at the first value's position, which need not be taken then even if it only ties with the identity.
    """
    value_type, position_type = fields_of(general.dtype)
    wide = tuple_of(widened(value_type), INT64 if lane_bytes == INT64.itemsize else position_type)
    state, new, start = Port("a", wide), Port("b", general.dtype), identity_of(general)
    best, position = state.field(0), state.field(1)
    value, nowhere = new.field(0).astype(best.dtype), start.field(1).astype(position.dtype)
    taken = ~(value <= best) if general.builtin == "argmax" else ~(value >= best)
    if best.dtype.kind == "f":
        taken &= op("equal", best, best)
    if not from_first:
        taken |= op("equal", position, nowhere)
    combine = pack(where(taken, value, best), where(taken, new.field(1).astype(position.dtype), position))
    identity = pack(start.field(0).astype(best.dtype), nowhere)
    return Combiner(
        general.name, combine, identity, finish=pack(best.astype(value_type), position.astype(position_type))
    )
