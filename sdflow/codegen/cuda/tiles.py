"""Nests of unrolled and vector maps: all their loads are issued first, and as wide as alignment allows.

A chunk is one run of the vector map. If all its lanes are in range it is moved at once; otherwise lane by lane.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import TypeAlias

from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda import scopes, traffic
from sdflow.codegen.cuda.cursor import Cursor
from sdflow.codegen.cuda.lanes import FirstLane, Lanes
from sdflow.codegen.cuda.traffic import Collected, Stream
from sdflow.codegen.cuda.updates import assign
from sdflow.codegen.spelling import Code, ctype
from sdflow.ir import Map, Schedule, Storage
from sdflow.ir.dtypes import is_half
from sdflow.lowering.indices import resolved
from sdflow.symbolic import ZERO, Condition, Expr, product

BodyWriter: TypeAlias = Callable[[Cursor, Sequence[Part]], None]

_MOST_FORCED_TRIPS = 256
_MOST_CHUNKS_TOLD_APART = 32


def _is_written_out(here: Cursor, part: Part) -> bool:
    """Registers cannot be indexed at run time, so a short map that indexes some is unrolled whatever its schedule."""
    if not isinstance(part.statement, Map) or not part.params or not part.trips.is_constant or part.trips == 0:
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
    """The tile that starts at a map, if one thread runs all of it without waiting for others."""
    barriers = here.layout.barriers
    joint = (here.layout.teams.is_parallel(p) or p in barriers.opening for p in part.walk())
    waits = any(inner in barriers.before for child in part.children for inner in child.walk())
    if here.team.size > 1 or not _is_written_out(here, part) or any(joint) or waits:
        return None
    nest = [part]
    while _is_bare(nest[-1]) and _is_written_out(here, inner := nest[-1].children[0]) and not here.layout.stages(inner):
        nest.append(inner)
    return Tile(here, nest)


def _is_bare(part: Part) -> bool:
    """Whether a map holds just one statement, and does nothing itself but arithmetic on indices."""
    does_more = part.own_accesses or part.map.bindings or part.tensors
    return len(part.children) == 1 and not does_more and part.schedule != Schedule.VECTOR


class Tile:
    def __init__(self, here: Cursor, nest: list[Part]) -> None:
        self._nest, self._inner = nest, nest[-1]
        self._lanes = Lanes.of(self._inner)
        self._outer = nest[:-1] if self._lanes else nest
        self._count = self._lanes.count if self._lanes else 1
        self._derivations = [derivation for part in nest for derivation in part.map.derived]
        self._streams = list(traffic.streams(here, nest, self._lanes))
        self._early = [stream for stream in self._streams if stream.early]
        self._direct = [stream for stream in self._early if not stream.through]
        self._totals = list(traffic.across_chunks(here, nest, self._lanes))
        self._ragged = self._ragged_chunks(here)

    def write(self, here: Cursor, write_body: BodyWriter) -> None:
        trips, gathers = product(part.trips for part in self._nest).offset, len(self._direct) < len(self._early)
        loaded = trips * sum(stream.element.dtype.itemsize for stream in self._early)
        here.function.note_loads(loaded, gathers=gathers and self._ends_in_data(self._all_pass() or ()))
        changed = [here.places[name].dtype for name in self._nest[0].uses.changes]
        here, whole = replace(here, makes_halves=all(map(is_half, changed))), self._all_pass()
        test = here.test(whole) if whole is not None else None
        if test and self._pays_to_test_once(here, whole or ()):
            with here.out.block(f"if ({test})"):
                self._write(here, write_body, guarded=False)
            with here.out.block("else"):
                self._write(here, write_body, guarded=True)
        else:
            self._write(here, write_body, guarded=test != "")

    # ---- Guards ----

    def _ends_in_data(self, guards: Sequence[Condition]) -> bool:
        around = [part.statement for part in self._nest[0].ancestors if isinstance(part.statement, Map)]
        return any(binding.name in guard.symbols for outer in around for binding in outer.bindings for guard in guards)

    def _pays_to_test_once(self, here: Cursor, guards: Sequence[Condition]) -> bool:
        """A 32-bit test a chunk is not worth a second copy of the tile, which the threads of a warp may part over."""
        if self._ends_in_data(guards):
            return False  # they would part in most warps
        wide = not all(here.interval(guard.value).is_narrow for guard in guards)
        in_loop = self._nest[0].parent is not None and here.layout.teams.repeats(self._nest[0].parent)
        return (
            self._lanes is None
            or bool(self._totals)
            or sum(len(part.params) for part in self._outer) > 1
            or (wide and in_loop and bool(self._outer))
        )

    def _all_pass(self) -> list[Condition] | None:
        """The guards at their worst corners of the tile; None if one is not linear."""
        worst = []
        for guard in (guard for part in self._nest for guard in scopes.open_guards(part)):
            value = resolved(guard.value, self._derivations)
            for axis in (axis for part in reversed(self._nest) for axis in part.params):
                slope = value.coefficient(axis.name)
                if slope is None or not (slope * axis.range.step).is_constant:
                    return None
                rises = (slope * axis.range.step).offset > 0
                value = value.substitute({axis.name: axis.range.at(0 if rises else axis.length - 1)})
            worst.append(Condition(value, ">="))
        return None if any(guard.symbols & self._nest[0].names for guard in worst) else worst

    def _ragged_chunks(self, here: Cursor) -> list[int] | None:
        """The chunks that an end of a range can cut through; None for all. Only they need code for single lanes."""
        lanes, axes = self._lanes, [axis for part in self._outer for axis in part.params]
        if lanes is None or lanes.pass_together:
            return []
        counts = [length.offset for part in self._outer for length in part.lengths]
        if not 1 < product(counts).offset <= _MOST_CHUNKS_TOLD_APART:
            return None
        ends = [[resolved(guard.value, self._derivations) for guard in cut] for cut in lanes.cuts()]
        ragged = []
        for number, position in enumerate(itertools.product(*map(range, counts))):
            values = {axis.name: axis.range.at(at) for axis, at in zip(axes, position, strict=True)}
            values[lanes.axis.name] = lanes.axis.range.start.substitute(values)
            cuts = ([Condition(value.substitute(values), ">=") for value in end] for end in ends)
            if not all(here.assuming(some).holds(every) for some, every in cuts):
                ragged.append(number)
        return ragged if len(ragged) < product(counts).offset else None

    # ---- Text ----

    def _write(self, here: Cursor, write_body: BodyWriter, *, guarded: bool) -> None:
        # What a guard may leave unset holds its register from one trip of a loop to the next, and gathers need them.
        start = " = {}" if guarded and len(self._direct) < len(self._early) else ""
        for stream in self._early:
            size = product(part.trips for part in self._nest)
            here.out.line(f"{ctype(stream.element.dtype)} {stream.name}[{size}]{start};")
        if self._direct:
            with self._each_chunk(here, guarded=guarded, searching=False) as (chunk, number):
                self._load(chunk, number, guarded=guarded)
        if len(self._direct) < len(self._early):
            with self._each_chunk(here, guarded=guarded, searching=False) as (chunk, number):
                self._gather(chunk, number, guarded=guarded)
        with (
            self._totalling(here, [] if guarded else self._totals) as divert,
            self._each_chunk(here, guarded=guarded, searching=True) as (chunk, number),
        ):
            self._compute(divert(chunk, number), number, write_body, guarded=guarded)

    @contextmanager
    def _totalling(
        self, here: Cursor, totals: Sequence[tuple[Collected, Expr]]
    ) -> Iterator[Callable[[Cursor, Expr], Cursor]]:
        """Gathers each lane's tuples from all chunks, and then updates its accumulator once."""
        chunks, lanes = product(part.trips for part in self._outer), self._lanes
        arrays = [here.fresh(f"{each.statement.target.name}_chunks") for each, _ in totals]
        for (each, _), array in zip(totals, arrays, strict=True):
            here.out.line(f"{ctype(each.statement.value.dtype)} {array}[{chunks * self._count}];")
        first = lanes.position * chunks if lanes else ZERO

        def divert(chunk: Cursor, number: Expr) -> Cursor:
            slots = {each.part: (array, first + number) for (each, _), array in zip(totals, arrays, strict=True)}
            return replace(chunk, diverted={**chunk.diverted, **slots})

        yield divert
        for (each, offset), array in zip(totals, arrays, strict=True):
            with scopes.in_order(here, self._inner, "unroll") if lanes else nullcontext(here) as lane:
                assert each.statement.target.wcr is not None
                target = here.places[each.statement.target.name].at(lane.index(offset))
                combiner, total = (
                    here.function.combiners[each.statement.target.wcr],
                    f"{each.function}(&{array}[{lane.index(first)}])",
                )
                here.out.line(f"{target} = {combiner}::combine({target}, {total});")

    @contextmanager
    def _each_chunk(self, here: Cursor, *, guarded: bool, searching: bool) -> Iterator[tuple[Cursor, Expr]]:
        number = ZERO
        with ExitStack() as loops:
            for part in self._outer:
                here = loops.enter_context(scopes.in_order(here, part, "unroll"))
                here = loops.enter_context(scopes.deriving(here, part, guarded=guarded, searching=searching))
                for axis, length in zip(part.params, part.lengths, strict=True):
                    number = number * length + axis.position
            if not self._outer:
                loops.enter_context(here.out.block())
            yield here, number

    def _slot(self, here: Cursor, stream: Stream, number: Expr, lane: Expr) -> str:
        return f"{stream.name}[{here.index(number * self._count * stream.early + lane)}]"

    def _load(self, here: Cursor, number: Expr, *, guarded: bool) -> None:
        if self._lanes is None:
            self._load_one(here, self._direct, number, ZERO)
            return
        first, exact = FirstLane(here, self._lanes), self._direct
        if guarded and self._ragged != []:
            exact = [stream for stream in self._direct if not stream.overreads]
            self._overread(first.cursor, number)
        if exact:
            self._by_cases(
                first,
                number,
                lambda: self._load_whole(first, exact, number),
                lambda lane, position: self._load_one(lane, exact, number, position),
                guarded=guarded,
                searching=False,
            )

    def _gather(self, here: Cursor, number: Expr, *, guarded: bool) -> None:
        gathered = [stream for stream in self._early if stream.through]
        if self._lanes and (wide := [stream for stream in gathered if stream.width > 1]):
            self._gather_whole(FirstLane(here, self._lanes), wide, number, guarded=guarded)
        if narrow := [stream for stream in gathered if stream.width == 1]:
            self._gather_each(here, narrow, number, guarded=guarded)

    def _gather_whole(self, first: FirstLane, streams: Sequence[Stream], number: Expr, *, guarded: bool) -> None:
        """Neighbouring elements of a row whose number was read from data."""
        with first.cursor.when(*first.lanes.all_pass() if guarded else ()):
            for stream in streams:
                with scopes.peeking(self._holding(first.in_range, self._direct, number, ZERO), stream.through) as here:
                    self._load_wide(here, stream, number)

    def _gather_each(self, here: Cursor, streams: Sequence[Stream], number: Expr, *, guarded: bool) -> None:
        with ExitStack() as blocks:
            if self._lanes:
                here = blocks.enter_context(scopes.in_order(here, self._inner, "unroll"))
                here = blocks.enter_context(scopes.deriving(here, self._inner, guarded=guarded, searching=False))
            position = self._lanes.position if self._lanes else ZERO
            for stream in streams:
                with scopes.peeking(self._holding(here, self._direct, number, position), stream.through) as inside:
                    self._load_one(inside, [stream], number, position)

    def _holding(self, here: Cursor, streams: Sequence[Stream], number: Expr, lane: Expr) -> Cursor:
        held = {s.element: Code(self._slot(here, s, number, lane), s.element.dtype) for s in streams}
        return replace(here, held={**here.held, **held})

    def _overread(self, here: Cursor, number: Expr) -> None:
        assert self._lanes is not None
        streams = [stream for stream in self._early if stream.overreads]
        with here.when(*self._lanes.some_pass() if streams else ()):
            for stream in streams:
                place = here.places[stream.element.tensor]
                assert place.offset is not None and place.span is not None
                ragged = not here.holds(Condition(place.span % stream.width, "=="))
                offset, span = here.index(place.offset(stream.element.indices)), here.index(place.span)
                function = f"sd::load_within<{self._count}, {stream.width}, {str(ragged).lower()}>"
                here.out.line(f"{function}(&{self._slot(here, stream, number, ZERO)}, {place.name}, {offset}, {span});")

    def _load_one(self, here: Cursor, streams: Sequence[Stream], number: Expr, lane: Expr) -> None:
        for stream in streams:
            here.out.line(f"{self._slot(here, stream, number, lane)} = {here.stored(stream.element)};")

    def _load_wide(self, here: Cursor, stream: Stream, number: Expr) -> None:
        operands = f"&{self._slot(here, stream, number, ZERO)}, &{here.stored(stream.element)}"
        here.out.line(f"sd::load<{self._count}, {stream.width}>({operands});")

    def _load_whole(self, first: FirstLane, streams: Sequence[Stream], number: Expr) -> None:
        for stream in streams:
            if stream.width > 1:
                self._load_wide(first.in_range, stream, number)
        if narrow := [stream for stream in streams if stream.width == 1]:
            with first.each_lane(searching=False) as (lane, position):
                self._load_one(lane, narrow, number, position)

    def _compute(self, here: Cursor, number: Expr, write_body: BodyWriter, *, guarded: bool) -> None:
        def iteration(lane: Cursor, position: Expr, streams: Sequence[Stream] = self._early) -> None:
            lane = self._holding(lane, streams, number, position)
            write_body(scopes.enter(lane, self._inner), self._inner.bodies[0])

        if self._lanes is None:
            iteration(here, ZERO)
            return
        first = FirstLane(here, self._lanes)
        self._by_cases(
            first,
            number,
            lambda: self._compute_whole(first, number, lambda lane, at: iteration(lane, at, self._streams)),
            iteration,
            guarded=guarded,
            searching=True,
        )

    def _compute_whole(self, first: FirstLane, number: Expr, iteration: Callable[[Cursor, Expr], None]) -> None:
        here = first.in_range
        late = [stream for stream in self._streams if not stream.early]
        for stream in late:
            here.out.line(f"{ctype(stream.element.dtype)} {stream.name}[{self._count}];")
        self._load_whole(first, late, number)
        collected = traffic.collected(here, self._inner, first.lanes)
        arrays = [(each, here.fresh(f"{each.statement.target.name}_lanes")) for each in collected]
        for each, array in arrays:
            here.out.line(f"{ctype(each.statement.value.dtype)} {array}[{self._count}];")
        with first.each_lane(searching=True) as (lane, position):
            diverted = {**lane.diverted, **{each.part: (array, position) for each, array in arrays}}
            iteration(replace(lane, diverted=diverted), position)
        for each, array in arrays:
            if each.is_total:
                assign(here, each.part, Code(f"{each.function}({array})", each.statement.value.dtype))
            else:
                here.out.line(f"{each.function}(&{here.stored(each.statement.element)}, {array});")

    def _by_cases(
        self,
        first: FirstLane,
        number: Expr,
        whole: Callable[[], None],
        single: Callable[[Cursor, Expr], None],
        *,
        guarded: bool,
        searching: bool,
    ) -> None:
        """One path for a chunk that is all in range, and if need be another for the lanes of one that is partly."""
        here, lanes = first.cursor, first.lanes
        test = here.test(lanes.all_pass()) if guarded else ""
        if not test:
            whole()
            return
        with here.out.block(f"if ({test})"):
            whole()
        if self._ragged == []:
            return
        chunks = " || ".join(f"{here.index(number)} == {chunk}" for chunk in self._ragged or ())
        test = " && ".join(filter(None, (chunks and f"({chunks})", here.test(lanes.some_pass()))))
        with (
            here.out.block(f"else if ({test})" if test else "else"),
            scopes.in_order(first.outside, self._inner, "unroll") as lane,
            scopes.deriving(lane, self._inner, searching=searching) as inside,
        ):
            single(inside, lanes.position)
