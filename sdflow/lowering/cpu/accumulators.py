"""Keeps updates in registers across the loops that their targets do not depend on, and cuts long sums into blocks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from sdflow.analysis import enclosing_maps, facts_at
from sdflow.ir import (
    Assign,
    Axis,
    Combiner,
    Derivation,
    DType,
    Map,
    Nest,
    Port,
    Scalar,
    const,
    declared_names,
    op,
    pack,
    scalar,
    where,
)
from sdflow.ir.dtypes import INT64, fields_of, kind_of, tuple_of, widened
from sdflow.lowering.cpu.targets import (
    combiner_of,
    depends_on_lane_alone,
    derivations_on,
    first_position,
    identity_of,
    lanes_on,
    path_to,
    positions_ascend,
    unrolled_rows,
)
from sdflow.lowering.cpu.vectors import Holding, Registers, SimdLanes, lanes_of, registers_of
from sdflow.lowering.indices import resolved
from sdflow.lowering.long_sums import most_terms, plain_terms
from sdflow.lowering.updates import Via
from sdflow.symbolic import Condition, at_most, sym

_KAHAN = "compensated sum"


@dataclass(frozen=True, eq=False)
class Accumulator:
    """A variable that collects an update's values for the length of a map, and then passes them on.

    combiner     how a value enters; its `finish` gives the total back
    lanes        set if a vector map lies inside, so that there is a vector for each of its registers
    apart        set if those lanes have different targets: the registers to pass on
    rows         the parameter of an unrolled map around the lanes, if each of its values has a target of its own
    derivations  those between the map and the update, through which the target's subscripts are found afterwards
    is_long      whether its values should come in blocks, to limit the rounding error
    is_block     whether it takes one such block
    """

    update: Assign
    combiner: Combiner
    start: Scalar
    lanes: SimdLanes | None
    apart: Registers | None
    rows: Axis | None
    derivations: Sequence[Derivation]
    is_long: bool = False
    is_block: bool = False

    @property
    def groups(self) -> int:
        return (self.lanes.groups or 1) if self.lanes else 1

    @property
    def steps(self) -> tuple[Via, ...]:
        is_compensated = self.combiner.name == _KAHAN
        return Via.REGISTER, *[Via.COMPENSATED] * is_compensated, *[Via.LANES] * bool(self.lanes and not self.apart)

    def __str__(self) -> str:
        count = self.groups * (self.rows.length.offset if self.rows else 1)
        registers = f"{count} registers" if count > 1 else "a register"
        return f"{'a block of ' * self.is_block}{self.update.target} is collected in {registers}"


@dataclass(frozen=True)
class SumBlocks:
    """The map's last loop is cut into blocks of `trips`, and each block has these accumulators."""

    trips: int
    accumulators: tuple[Accumulator, ...]

    def __str__(self) -> str:
        targets = ", ".join(str(each.update.target) for each in self.accumulators)
        return f"the terms of {targets} are added up in blocks of {self.trips} trips"


@dataclass(frozen=True)
class ShortVersion:
    """A second copy of a map, for when `condition` says that its sums fit one block."""

    condition: Condition
    accumulators: tuple[Accumulator, ...]

    def __str__(self) -> str:
        return f"a version without blocks runs if {self.condition}"


def accumulator_for(
    update: Assign, map_: Map, around: SimdLanes | None, *, is_cheap: bool, is_short: bool = False
) -> Accumulator | None:
    """One for the whole map, if the update can have it and gains by it. A target `is_cheap` if it is a variable."""
    path, combiner, changing = path_to(update, map_), combiner_of(update), declared_names(map_)
    lanes, rows, derivations = lanes_on(path), unrolled_rows(update, path), derivations_on(path)
    moving = sorted(update.element.symbols & changing)
    if rows:
        moving = [name for name in moving if resolved(sym(name), derivations).symbols & changing != {rows.name}]
    if moving and not (lanes and _moves_with_lanes_alone(moving, path, lanes)):
        return None
    apart = _steady_registers(lanes, path) if lanes and moving else None
    block = plain_terms(update)
    is_long = not is_short and block is not None and _most_terms(path, rows) > block
    is_ordered = combiner.builtin in ("argmax", "argmin") and positions_ascend(
        update, path, [apart.lanes.axis if apart else None, rows]
    )
    if is_cheap and not (lanes or is_long or is_ordered):
        return None
    first = first_position(update, path, rows) if is_ordered else None
    if is_ordered:
        vectors = around or lanes
        combiner = _first_extreme(combiner, vectors.lane_bytes if vectors else 0, from_first=first is not None)
    elif is_long and combiner.builtin == "add" and combiner.dtype.char in "fd":
        combiner = _compensated_sum(combiner.dtype)
    elif combiner.builtin in ("maximum", "minimum") and kind_of(combiner.dtype) == "f":
        combiner = _running_extreme(combiner)
    start = identity_of(combiner)
    if first is not None:
        start = pack(start.field(0), scalar(first, fields_of(combiner.dtype)[1]))
    return Accumulator(update, combiner, start, lanes, apart, rows, derivations, is_long)


def _moves_with_lanes_alone(moving: Sequence[str], path: Sequence[Nest], lanes: SimdLanes) -> bool:
    """Whether each lane has the same target in every run of the vector map."""
    is_fixed = lanes.groups and not lanes.skips and not lanes.axis.range.symbols & declared_names(path[0])
    return bool(is_fixed) and lanes.map is not path[0] and all(depends_on_lane_alone(n, path, lanes) for n in moving)


def _steady_registers(lanes: SimdLanes, path: Sequence[Nest]) -> Registers:
    """The lanes that are active at some time in the first map of the path."""
    limits = (resolved(limit, derivations_on(path)) for _, limit in lanes.limits)
    steady = [limit for limit in limits if not limit.symbols & declared_names(path[0])]
    return registers_of(lanes, steady, facts_at(path[0]), Holding.OWN_TARGETS)


def _most_terms(path: Sequence[Nest], rows: Axis | None) -> float:
    lanes = lanes_on(path)
    return most_terms(path, (rows, lanes.axis if lanes and lanes.groups else None))


# ---- Long sums ----


def _block_of(total: Accumulator, map_: Map) -> Accumulator:
    combiner, lanes = combiner_of(total.update), lanes_on(path_to(total.update, map_))
    return replace(total, combiner=combiner, start=identity_of(combiner), lanes=lanes, is_long=False, is_block=True)


def _block_terms(update: Assign) -> int:
    return plain_terms(update) or 1


def whole_blocks(map_: Map, totals: Iterable[Accumulator]) -> list[Accumulator]:
    """The accumulators for those long sums of which one run of the map is a block."""
    terms = ((total, _most_terms(path_to(total.update, map_), total.rows)) for total in totals)
    return [_block_of(total, map_) for total, count in terms if 1 < count <= _block_terms(total.update)]


def sum_blocks(map_: Map, totals: Iterable[Accumulator]) -> SumBlocks | None:
    """For the long sums of which several trips of the map's last loop make a block."""
    trips = {t: _block_terms(t.update) // _most_terms(path_to(t.update, map_)[1:], t.rows) for t in totals}
    cut = {total: int(count) for total, count in trips.items() if count >= 2}
    return SumBlocks(min(cut.values()), tuple(_block_of(total, map_) for total in cut)) if cut else None


def fits_one_block(map_: Map, updates: Iterable[Assign], totals: Sequence[Accumulator]) -> Condition | None:
    """For an innermost sum whose length is read from data, and so is mostly small: that it needs no blocks."""
    bound = {binding.name for outer in enclosing_maps(map_) for binding in outer.bindings}
    if len(map_.params) != 1 or bound.isdisjoint(map_.trips.symbols) or lanes_of(map_):
        return None
    blocks = [_block_terms(total.update) for total in totals if total.is_long]
    is_innermost = all(_most_terms(path_to(update, map_)[1:], None) <= 1 for update in updates)
    return at_most(map_.trips, min(blocks)) if blocks and is_innermost else None


# ---- Combiners whose port `b` is a plain value, and whose state is better suited to a long run of those ----


@cache
def _compensated_sum(dtype: DType) -> Combiner:
    """A sum and what its last rounding lost, after Kahan."""
    state, zero = Port("a", tuple_of(dtype, dtype)), const(0, dtype)
    value = Port("b", dtype) + state.field(1)
    total = state.field(0) + value
    lost = where(op("isfinite", total), value - (total - state.field(0)), zero)
    return Combiner(_KAHAN, pack(total, lost), pack(zero, zero), finish=state.field(0))


@cache
def _running_extreme(extreme: Combiner) -> Combiner:
    """A maximum or minimum whose state is not narrowed to a half at every step.

    The first operand is tested for NaN. Where that is the value, the test need not wait for the step before.
    """
    wide = widened(extreme.dtype)
    state, value = Port("a", wide), Port("b", extreme.dtype).astype(wide)
    combine, identity = op(str(extreme.builtin), value, state), identity_of(extreme).astype(wide)
    return Combiner(extreme.name, combine, identity, finish=state.astype(extreme.dtype))


@cache
def _first_extreme(general: Combiner, lane_bytes: int, *, from_first: bool) -> Combiner:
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
