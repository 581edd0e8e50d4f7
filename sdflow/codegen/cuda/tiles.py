"""Nests of unrolled and vector maps: all their loads are issued first, and as wide as alignment allows.

A chunk is one run of the vector map. If all its lanes are in range it is moved at once; otherwise lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda import scopes
from sdflow.codegen.cuda.cursor import Cursor, Variable
from sdflow.codegen.cuda.lanes import Lanes
from sdflow.codegen.cuda.updates import assign
from sdflow.codegen.indices import resolved_guards, within
from sdflow.codegen.spelling import Code, ctype
from sdflow.ir import Assign, Index, Load, Map, Pack, Schedule, Search, Storage
from sdflow.symbolic import ZERO, Condition, Expr, Range, product, sym

BodyWriter: TypeAlias = Callable[[Cursor, Sequence[Part]], None]

_MOST_EARLY_BYTES = 512
_MOST_FORCED_TRIPS = 256


def _is_written_out(here: Cursor, part: Part) -> bool:
    """Registers cannot be indexed at run time, so a short map that indexes some is unrolled whatever its schedule."""
    if not isinstance(part.statement, Map) or not part.params or not part.trips.is_constant:
        return False
    if part.schedule in (Schedule.UNROLLED, Schedule.VECTOR):
        return True
    names = {axis.name for axis in part.params}
    for use in part.accesses if part.trips.offset <= _MOST_FORCED_TRIPS else ():
        place = here.places.get(use.tensor) if use.tensor in part.uses.tensors else None
        offset = place.offset if place and place.storage == Storage.REGISTER else None
        if offset and use.indices is not None and names & use.part.expanded(offset(use.indices), part.parent).symbols:
            return True
    return False


def pragma(here: Cursor, part: Part) -> str:
    """How to unroll a map that is no tile. One around a tile stays rolled: the schedule has said how much."""
    if _is_written_out(here, part):
        return "unroll"
    return "unroll 1" if any(child.schedule in (Schedule.UNROLLED, Schedule.VECTOR) for child in part.children) else ""


def find(here: Cursor, part: Part) -> Tile | None:
    """The tile that starts at a map, if one thread runs all of it."""
    if here.team.size > 1 or not _is_written_out(here, part) or part.trips == 0 or part.uses.assigned:
        return None
    if (
        any(map(here.layout.teams.is_parallel, part.walk()))
        or here.layout.teams.cluster > 1 == here.layout.teams.threads
    ):
        return None
    nest = [part]
    while nest[-1].schedule != Schedule.VECTOR and len(nest[-1].children) == 1 and not _reads_data(nest[-1]):
        inner = nest[-1].children[0]
        if not _is_written_out(here, inner) or inner.trips == 0 or here.layout.stages(inner) or nest[-1].tensors:
            break
        nest.append(inner)
    return Tile(here, nest)


def _reads_data(part: Part) -> bool:
    return bool(part.own_accesses or part.map.bindings)


@dataclass(frozen=True)
class _Stream:
    """An element that each iteration loads into `name`: all before any is used if `early`, else chunk by chunk."""

    element: Load
    name: str
    width: int
    early: bool


class Tile:
    def __init__(self, here: Cursor, nest: list[Part]) -> None:
        self._nest, self._inner = nest, nest[-1]
        self._lanes = Lanes(here, self._inner) if self._is_vector() else None
        if self._lanes and not self._lanes.are_regular:
            self._lanes = None
        self._searches = any(isinstance(derivation, Search) for derivation in self._inner.map.derived)
        self._outer = nest[:-1] if self._lanes else nest
        self._count = self._lanes.count if self._lanes else 1
        self._chunks = product(part.trips for part in self._outer).offset
        derivations = [derivation for part in nest for derivation in part.map.derived]
        self._guards = [guard for _, guard in resolved_guards(derivations)]
        self._streams = list(self._find_streams(here))

    def _is_vector(self) -> bool:
        inner = self._inner
        return inner.schedule == Schedule.VECTOR and len(inner.params) == 1 and inner.params[0].range.step == 1

    # ---- What moves ----

    def _find_streams(self, here: Cursor) -> Iterator[_Stream]:
        inner = self._inner
        searched = {d.axis.name for d in inner.map.derived if isinstance(d, Search)}
        if any(searched & d.symbols for d in inner.map.derived if not isinstance(d, Search)):
            return
        known = {axis.name for part in self._nest for axis in part.map.axes} - searched
        loads = [load for binding in inner.map.bindings for load in binding.value.loads]
        loads += [
            load for part in inner.children if isinstance(part.statement, Assign) for load in part.statement.value.loads
        ]
        room = _MOST_EARLY_BYTES
        for load in dict.fromkeys(loads):
            place, varying = here.places.get(load.tensor), load.symbols & self._nest[0].names
            if load.tensor not in self._nest[0].uses.tensors or not place or place.storage == Storage.REGISTER:
                continue
            if not varying or not varying <= known or not self._is_read_first(load):
                continue
            if searched and not self._is_always_in_bounds(load):
                continue
            width = self._lanes.width(place, load.indices) if self._lanes else 1
            size = self._chunks * self._count * load.dtype.itemsize
            early = place.storage == Storage.GPU_GLOBAL and size <= room
            room -= size * early
            if early or width > 1:
                yield _Stream(load, here.fresh(f"{load.tensor}_loaded"), width, early)

    def _is_always_in_bounds(self, load: Load) -> bool:
        """Whether an element may be loaded even for a position that the search does not find."""
        searched = {d.axis.name for d in self._inner.map.derived if isinstance(d, Search)}
        facts, shape = self._inner.facts.without(searched), self._inner.tensor(load.tensor).shape
        ranges = (within(index, Range.of(extent)) for index, extent in zip(load.indices, shape, strict=True))
        return all(facts.proves(bound) for bounds in ranges for bound in bounds)

    def _is_read_first(self, load: Load) -> bool:
        """Whether an iteration reads an element before it writes to that tensor. Other iterations never touch it."""
        uses = self._inner.accesses_to(load.tensor)
        changes = [at for at, use in enumerate(uses) if use.mode != "read"]
        later = uses[changes[0] :] if changes else []
        in_line = all(use.part.parent is self._inner for use in later)
        return in_line and all(use.mode == "write" or use.indices != load.indices for use in later)

    def _wide_stores(self, here: Cursor, lanes: Lanes) -> Iterator[tuple[Part, Load, int]]:
        """The assignments that are their iteration's last use of a tensor in memory, if they can be wide."""
        for part in self._inner.children:
            statement = part.statement
            if (
                isinstance(statement, Assign)
                and not statement.target.wcr
                and statement.target.name in self._inner.uses.writes
            ):
                place, uses = here.places[statement.target.name], self._inner.accesses_to(statement.target.name)
                width = lanes.width(place, statement.target.indices)
                if width > 1 and uses[-1].part is part and not self._has_role(here, part):
                    yield part, statement.element, width

    def _has_role(self, here: Cursor, part: Part) -> bool:
        return not here.in_first_block and here.layout.roles.by_first_block(part)

    def _chunk_totals(self, here: Cursor, lanes: Lanes) -> Iterator[tuple[Part, str]]:
        """The updates of one tuple by all lanes, with the function that totals a chunk far cheaper than they would."""
        for part in self._inner.children:
            statement = part.statement
            combiner = statement.target.wcr if isinstance(statement, Assign) else None
            if not isinstance(statement, Assign) or not combiner or not combiner.reorderable or combiner.operator:
                continue
            name = statement.target.name
            same = all(lanes.step(index) == 0 for index in statement.target.indices)
            if not same or name not in self._inner.uses.updates or len(self._inner.accesses_to(name)) > 1:
                continue
            if self._has_role(here, part):
                continue
            index = statement.value.operands[-1] if isinstance(statement.value, Pack) else None
            ascends = isinstance(index, Index) and (lanes.step(index.value) or 0) > 0
            if (
                ascends
                and combiner.builtin in ("argmax", "argmin")
                and lanes.count > 1
                and combiner.dtype[0].kind != "c"
            ):
                yield part, f"sd::first_extreme<{str(combiner.builtin == 'argmax').lower()}, {lanes.count}>"
            else:
                yield part, f"sd::pairwise<{here.function.combiners[combiner]}, {lanes.count}>"

    # ---- Text ----

    def write(self, here: Cursor, write_body: BodyWriter) -> None:
        """One test a chunk costs little. Without chunks, or with many, it pays to clear all guards at once."""
        whole = self._all_pass()
        test = here.test(whole) if whole is not None else None
        if test and (self._lanes is None or sum(len(part.params) for part in self._outer) > 1):
            with here.out.block(f"if ({test})"):
                self._write(here, write_body, guarded=False)
            with here.out.block("else"):
                self._write(here, write_body, guarded=True)
        else:
            self._write(here, write_body, guarded=test != "")

    def _all_pass(self) -> list[Condition] | None:
        """The guards at their worst corners of the tile; None if one is not linear."""
        worst = []
        for guard in self._guards:
            value = guard.value
            for axis in (axis for part in reversed(self._nest) for axis in part.params):
                slope = value.coefficient(axis.name)
                if slope is None or not (slope * axis.range.step).is_constant:
                    return None
                rises = (slope * axis.range.step).offset > 0
                value = value.substitute({axis.name: axis.range.at(0 if rises else axis.length - 1)})
            worst.append(Condition(value, ">="))
        return None if any(guard.symbols & self._nest[0].names for guard in worst) else worst

    def _write(self, here: Cursor, write_body: BodyWriter, *, guarded: bool) -> None:
        early = [stream for stream in self._streams if stream.early]
        for stream in early:
            here.out.line(f"{ctype(stream.element.dtype)} {stream.name}[{self._chunks * self._count}];")
        if early:
            with self._each_chunk(here, guarded=guarded, searching=False) as (chunk, number):
                self._load(chunk, early, number, guarded=guarded)
        with self._each_chunk(here, guarded=guarded, searching=True) as (chunk, number):
            if self._lanes is None:
                self._iteration(self._holding(chunk, early, number, ZERO), write_body)
            else:
                self._compute(chunk, self._lanes, number, write_body, guarded=guarded)

    @contextmanager
    def _each_chunk(self, here: Cursor, **how: bool) -> Iterator[tuple[Cursor, Expr]]:
        number = ZERO
        with ExitStack() as loops:
            for part in self._outer:
                here = loops.enter_context(scopes.in_order(here, part, "unroll"))
                here = loops.enter_context(scopes.deriving(here, part, **how))
                for axis, length in zip(part.params, part.lengths, strict=True):
                    number = number * length + (axis.index - axis.range.start) // axis.range.step
            if not self._outer:
                loops.enter_context(here.out.block())
            yield here, number

    def _slot(self, stream: _Stream, number: Expr, lane: Expr) -> Expr:
        return number * self._count * stream.early + lane

    def _holding(self, here: Cursor, streams: Sequence[_Stream], number: Expr, lane: Expr) -> Cursor:
        held = {
            s.element: Code(f"{s.name}[{here.index(self._slot(s, number, lane))}]", s.element.dtype) for s in streams
        }
        return replace(here, held={**here.held, **held})

    def _iteration(self, here: Cursor, write_body: BodyWriter) -> None:
        write_body(scopes.enter(here, self._inner), self._inner.bodies[0])

    def _load_one(self, here: Cursor, streams: Sequence[_Stream], number: Expr, lane: Expr) -> None:
        for stream in streams:
            here.out.line(
                f"{stream.name}[{here.index(self._slot(stream, number, lane))}] = {here.stored(stream.element)};"
            )

    def _load(self, here: Cursor, streams: Sequence[_Stream], number: Expr, *, guarded: bool) -> None:
        lanes = self._lanes
        if lanes is None:
            self._load_one(here, streams, number, ZERO)
            return
        self._by_cases(
            here,
            lanes,
            lambda first: self._load_whole(first, lanes, streams, number),
            lambda lane, position: self._load_one(lane, streams, number, position),
            guarded=guarded,
            searching=False,
        )

    def _load_whole(self, first: _FirstLane, lanes: Lanes, streams: Sequence[_Stream], number: Expr) -> None:
        here = first.cursor
        for stream in streams:
            if stream.width > 1:
                registers = f"&{stream.name}[{here.index(self._slot(stream, number, ZERO))}]"
                here.out.line(f"sd::load<{lanes.count}, {stream.width}>({registers}, &{here.stored(stream.element)});")
        if narrow := [stream for stream in streams if stream.width == 1]:
            with first.each_lane(searching=False) as (lane, position):
                self._load_one(lane, narrow, number, position)

    def _compute(self, here: Cursor, lanes: Lanes, number: Expr, write_body: BodyWriter, *, guarded: bool) -> None:
        early = [stream for stream in self._streams if stream.early]
        self._by_cases(
            here,
            lanes,
            lambda first: self._compute_whole(first, lanes, number, write_body),
            lambda lane, position: self._iteration(self._holding(lane, early, number, position), write_body),
            guarded=guarded,
            searching=True,
        )

    def _compute_whole(self, first: _FirstLane, lanes: Lanes, number: Expr, write_body: BodyWriter) -> None:
        here = first.cursor
        late = [stream for stream in self._streams if not stream.early]
        for stream in late:
            here.out.line(f"{ctype(stream.element.dtype)} {stream.name}[{lanes.count}];")
        self._load_whole(first, lanes, late, number)
        stores, totals = list(self._wide_stores(here, lanes)), list(self._chunk_totals(here, lanes))
        if self._searches:  # it may skip any lane
            stores, totals = [], []
        arrays = {part: _array_for(here, part, lanes.count) for part in [s[0] for s in stores] + [t[0] for t in totals]}
        with first.each_lane(searching=True) as (lane, position):
            diverted = {part: f"{array}[{lane.index(position)}]" for part, array in arrays.items()}
            self._iteration(
                replace(self._holding(lane, self._streams, number, position), diverted=diverted), write_body
            )
        for part, element, width in stores:
            here.out.line(f"sd::store<{lanes.count}, {width}>(&{here.stored(element)}, {arrays[part]});")
        for part, function in totals:
            assert isinstance(part.statement, Assign)
            assign(here, part, Code(f"{function}({arrays[part]})", part.statement.value.dtype))

    def _by_cases(
        self,
        here: Cursor,
        lanes: Lanes,
        whole: Callable[[_FirstLane], None],
        partial: Callable[[Cursor, Expr], None],
        *,
        guarded: bool,
        searching: bool,
    ) -> None:
        """One path for a chunk that is all in range, and if need be another for the lanes of one that is not."""
        first = _FirstLane.of(here, self._inner, lanes)
        test = first.cursor.test(lanes.all_pass()) if guarded else ""
        if not test:
            whole(first.in_range())
            return
        with here.out.block(f"if ({test})"):
            whole(first.in_range())
        if not lanes.pass_together:
            with (
                here.out.block("else"),
                scopes.in_order(here, self._inner, "unroll") as lane,
                scopes.deriving(lane, self._inner, searching=searching) as inside,
            ):
                partial(inside, lanes.axis.index - lanes.axis.range.start)


def _array_for(here: Cursor, part: Part, count: int) -> str:
    assert isinstance(part.statement, Assign)
    name = here.fresh(f"{part.statement.target.name}_lanes")
    here.out.line(f"{ctype(part.statement.value.dtype)} {name}[{count}];")
    return name


@dataclass(frozen=True)
class _FirstLane:
    """A cursor at which the indices of a vector map have their first lane's values, under other names."""

    cursor: Cursor
    outside: Cursor
    part: Part
    lanes: Lanes
    aliases: dict[str, Expr]

    @classmethod
    def of(cls, here: Cursor, part: Part, lanes: Lanes) -> _FirstLane:
        values = [(lanes.axis.name, lanes.axis.range.start)]
        derivations = [derivation for derivation in part.map.derived if not isinstance(derivation, Search)]
        values += [(axis.name, value) for d in derivations for axis, value in zip(d.axes, d.values, strict=True)]
        aliases: dict[str, Expr] = {}
        for name, value in values:
            if value.symbols & part.names <= aliases.keys():
                alias = here.function.namer.fresh(f"first_{name}")
                here, aliases[name] = here.define(alias, value.substitute(aliases)), sym(alias)
        return cls(here, here, part, lanes, aliases)._renamed(here)

    def _renamed(self, here: Cursor) -> _FirstLane:
        cursor = here
        for name, alias in self.aliases.items():
            cursor = cursor.knowing(name, here.variables[str(alias)])
        return replace(self, cursor=scopes.in_scope(cursor, self.part), outside=here)

    def in_range(self) -> _FirstLane:
        """The same, once the guards have passed."""
        here = self.outside
        for axis in self.part.map.axes:
            if axis.name in self.aliases and not axis.range.symbols & self.part.names:
                alias = str(self.aliases[axis.name])
                variable = here.variables[alias]
                here = here.knowing(alias, Variable(variable.text, variable.values.meet(scopes.values_in(here, axis))))
        return self._renamed(here)

    @contextmanager
    def each_lane(self, *, searching: bool) -> Iterator[tuple[Cursor, Expr]]:
        """Regular indices are stepped from the first lane's, which saves their divisions."""
        position = self.lanes.axis.index - self.lanes.axis.range.start
        with scopes.in_order(self.outside, self.part, "unroll") as here, ExitStack() as found:
            for derivation in self.part.map.derived:
                steps = [self.lanes.steps[axis.name] for axis in derivation.axes]
                if isinstance(derivation, Search):
                    here = found.enter_context(scopes.search(here, self.part, derivation)) if searching else here
                elif None not in steps and all(axis.name in self.aliases for axis in derivation.axes):
                    for axis, step in zip(derivation.axes, steps, strict=True):
                        here = scopes.define_axis(here, axis, self.aliases[axis.name] + position * (step or 0))
                else:
                    here = scopes.derive(here, derivation)
            yield scopes.in_scope(here, self.part), position
