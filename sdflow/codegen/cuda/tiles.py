"""The code of a tile: its early loads, and then its chunks, each at once if all its lanes are in range."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import TypeAlias

from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda import scopes
from sdflow.codegen.cuda.cursor import KernelCursor
from sdflow.codegen.cuda.lanes import FirstLane
from sdflow.codegen.cuda.updates import assign
from sdflow.codegen.spelling import Code, ctype
from sdflow.lowering.gpu.batches import BatchedLoad, BatchedWrite
from sdflow.lowering.gpu.tiles import Tile
from sdflow.symbolic import ZERO, Condition, Expr, product

BodyWriter: TypeAlias = Callable[[KernelCursor, Sequence[Part]], None]


def _function(here: KernelCursor, write: BatchedWrite) -> str:
    """What takes the array of a batched write."""
    combiner = write.statement.target.wcr
    if combiner is None:
        return f"sd::store<{write.count}, {write.width}>"
    if write.kind == "first_extreme":
        return f"sd::first_extreme<{str(combiner.builtin == 'argmax').lower()}, {write.count}, {write.step}>"
    return (
        f"sd::{write.kind}<{here.function.combiners[combiner]}, {write.count}{f', {write.width}' * (write.width > 1)}>"
    )


class TileWriter:
    def __init__(self, here: KernelCursor, tile: Tile) -> None:
        self._tile, self._inner, self._outer, self._lanes = tile, tile.nest[-1], tile.chunk_maps, tile.lanes
        self._count = tile.lanes.count if tile.lanes else 1
        self._arrays = {load: here.fresh(f"{load.element.tensor}_loaded") for load in tile.loads}
        self._early = [load for load in tile.loads if load.early]
        self._direct = [load for load in self._early if not load.through]

    def write(self, here: KernelCursor, write_body: BodyWriter) -> None:
        tile = self._tile
        here, test = replace(here, divisions=tile.divisions), here.test(tile.inside or ())
        if test and tile.two_versions:
            with here.out.block(f"if ({test})"):
                self._write(here, write_body, guarded=False)
            with here.out.block("else"):
                self._write(here, write_body, guarded=True)
        else:
            self._write(here, write_body, guarded=tile.inside is None or bool(test))

    def _write(self, here: KernelCursor, write_body: BodyWriter, *, guarded: bool) -> None:
        # What a guard may leave unset holds its register from one trip of a loop to the next, and gathers need them.
        start = " = {}" if guarded and self._tile.gathers else ""
        for load in self._early:
            here.out.line(f"{ctype(load.element.dtype)} {self._arrays[load]}[{self._tile.trips}]{start};")
        if self._direct:
            with self._each_chunk(here, guarded=guarded, searching=False) as (chunk, number):
                self._load(chunk, number, guarded=guarded)
        if self._tile.gathers:
            with self._each_chunk(here, guarded=guarded, searching=False) as (chunk, number):
                self._gather(chunk, number, guarded=guarded)
        with (
            self._totalling(here, [] if guarded else self._tile.totals) as divert,
            self._each_chunk(here, guarded=guarded, searching=True) as (chunk, number),
        ):
            self._compute(divert(chunk, number), number, write_body, guarded=guarded)

    @contextmanager
    def _totalling(
        self, here: KernelCursor, totals: Sequence[tuple[BatchedWrite, Expr]]
    ) -> Iterator[Callable[[KernelCursor, Expr], KernelCursor]]:
        """Gathers each lane's tuples from all chunks, and then updates its accumulator once."""
        chunks, lanes = product(part.trips for part in self._outer), self._lanes
        arrays = [here.fresh(f"{each.statement.target.name}_chunks") for each, _ in totals]
        for (each, _), array in zip(totals, arrays, strict=True):
            here.out.line(f"{ctype(each.statement.value.dtype)} {array}[{chunks * self._count}];")
        first = lanes.position * chunks if lanes else ZERO

        def divert(chunk: KernelCursor, number: Expr) -> KernelCursor:
            slots = {each.part: (array, first + number) for (each, _), array in zip(totals, arrays, strict=True)}
            return replace(chunk, diverted={**chunk.diverted, **slots})

        yield divert
        for (each, offset), array in zip(totals, arrays, strict=True):
            with scopes.in_order(here, self._inner, "unroll") if lanes else nullcontext(here) as lane:
                assert each.statement.target.wcr is not None
                target = here.places[each.statement.target.name].at(lane.index(offset))
                combiner, total = (
                    here.function.combiners[each.statement.target.wcr],
                    f"{_function(here, each)}(&{array}[{lane.index(first)}])",
                )
                here.out.line(f"{target} = {combiner}::combine({target}, {total});")

    @contextmanager
    def _each_chunk(self, here: KernelCursor, *, guarded: bool, searching: bool) -> Iterator[tuple[KernelCursor, Expr]]:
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

    def _slot(self, here: KernelCursor, load: BatchedLoad, number: Expr, lane: Expr) -> str:
        return f"{self._arrays[load]}[{here.index(number * self._count * load.early + lane)}]"

    def _load(self, here: KernelCursor, number: Expr, *, guarded: bool) -> None:
        if self._lanes is None:
            self._load_one(here, self._direct, number, ZERO)
            return
        first, exact = FirstLane(here, self._inner, self._lanes), self._direct
        if guarded and self._tile.ragged != ():
            exact = [load for load in self._direct if not load.overreads]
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

    def _gather(self, here: KernelCursor, number: Expr, *, guarded: bool) -> None:
        gathered = [load for load in self._early if load.through]
        if self._lanes and (wide := [load for load in gathered if load.width > 1]):
            self._gather_whole(FirstLane(here, self._inner, self._lanes), wide, number, guarded=guarded)
        if narrow := [load for load in gathered if load.width == 1]:
            self._gather_each(here, narrow, number, guarded=guarded)

    def _gather_whole(self, first: FirstLane, loads: Sequence[BatchedLoad], number: Expr, *, guarded: bool) -> None:
        """Neighbouring elements of a row whose number was read from data."""
        with first.cursor.when(*first.lanes.all_pass() if guarded else ()):
            for load in loads:
                with scopes.peeking(self._holding(first.in_range, self._direct, number, ZERO), load.through) as here:
                    self._load_wide(here, load, number)

    def _gather_each(self, here: KernelCursor, loads: Sequence[BatchedLoad], number: Expr, *, guarded: bool) -> None:
        with ExitStack() as blocks:
            if self._lanes:
                here = blocks.enter_context(scopes.in_order(here, self._inner, "unroll"))
                here = blocks.enter_context(scopes.deriving(here, self._inner, guarded=guarded, searching=False))
            position = self._lanes.position if self._lanes else ZERO
            for load in loads:
                with scopes.peeking(self._holding(here, self._direct, number, position), load.through) as inside:
                    self._load_one(inside, [load], number, position)

    def _holding(self, here: KernelCursor, loads: Sequence[BatchedLoad], number: Expr, lane: Expr) -> KernelCursor:
        held = {s.element: Code(self._slot(here, s, number, lane), s.element.dtype) for s in loads}
        return replace(here, held={**here.held, **held})

    def _overread(self, here: KernelCursor, number: Expr) -> None:
        assert self._lanes is not None
        loads = [load for load in self._early if load.overreads]
        with here.when(*self._lanes.some_pass() if loads else ()):
            for load in loads:
                array = here.places[load.element.tensor]
                place = array.placement
                assert place.offset is not None and place.span is not None
                ragged = not here.holds(Condition(place.span % load.width, "=="))
                offset, span = here.index(place.offset(load.element.indices)), here.index(place.span)
                function = f"sd::load_within<{self._count}, {load.width}, {str(ragged).lower()}>"
                here.out.line(f"{function}(&{self._slot(here, load, number, ZERO)}, {array.name}, {offset}, {span});")

    def _load_one(self, here: KernelCursor, loads: Sequence[BatchedLoad], number: Expr, lane: Expr) -> None:
        for load in loads:
            here.out.line(f"{self._slot(here, load, number, lane)} = {here.stored(load.element)};")

    def _load_wide(self, here: KernelCursor, load: BatchedLoad, number: Expr) -> None:
        operands = f"&{self._slot(here, load, number, ZERO)}, &{here.stored(load.element)}"
        here.out.line(f"sd::load<{self._count}, {load.width}>({operands});")

    def _load_whole(self, first: FirstLane, loads: Sequence[BatchedLoad], number: Expr) -> None:
        for load in loads:
            if load.width > 1:
                self._load_wide(first.in_range, load, number)
        if narrow := [load for load in loads if load.width == 1]:
            with first.each_lane(searching=False) as (lane, position):
                self._load_one(lane, narrow, number, position)

    def _compute(self, here: KernelCursor, number: Expr, write_body: BodyWriter, *, guarded: bool) -> None:
        def iteration(lane: KernelCursor, position: Expr, loads: Sequence[BatchedLoad] = self._early) -> None:
            lane = self._holding(lane, loads, number, position)
            write_body(scopes.enter(lane, self._inner), self._inner.bodies[0])

        if self._lanes is None:
            iteration(here, ZERO)
            return
        first = FirstLane(here, self._inner, self._lanes)
        self._by_cases(
            first,
            number,
            lambda: self._compute_whole(first, number, lambda lane, at: iteration(lane, at, self._tile.loads)),
            iteration,
            guarded=guarded,
            searching=True,
        )

    def _compute_whole(self, first: FirstLane, number: Expr, iteration: Callable[[KernelCursor, Expr], None]) -> None:
        here = first.in_range
        late = [load for load in self._tile.loads if not load.early]
        for load in late:
            here.out.line(f"{ctype(load.element.dtype)} {self._arrays[load]}[{self._count}];")
        self._load_whole(first, late, number)
        collected = [each for each in self._tile.writes if each.part not in here.diverted]
        arrays = [(each, here.fresh(f"{each.statement.target.name}_lanes")) for each in collected]
        for each, array in arrays:
            here.out.line(f"{ctype(each.statement.value.dtype)} {array}[{self._count}];")
        with first.each_lane(searching=True) as (lane, position):
            diverted = {**lane.diverted, **{each.part: (array, position) for each, array in arrays}}
            iteration(replace(lane, diverted=diverted), position)
        for each, array in arrays:
            if each.width == 1:
                assign(here, each.part, Code(f"{_function(here, each)}({array})", each.statement.value.dtype))
            else:
                here.out.line(f"{_function(here, each)}(&{here.stored(each.statement.element)}, {array});")

    def _by_cases(
        self,
        first: FirstLane,
        number: Expr,
        whole: Callable[[], None],
        single: Callable[[KernelCursor, Expr], None],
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
        if self._tile.ragged == ():
            return
        chunks = " || ".join(f"{here.index(number)} == {chunk}" for chunk in self._tile.ragged or ())
        test = " && ".join(filter(None, (chunks and f"({chunks})", here.test(lanes.some_pass()))))
        with (
            here.out.block(f"else if ({test})" if test else "else"),
            scopes.in_order(first.outside, self._inner, "unroll") as lane,
            scopes.deriving(lane, self._inner, searching=searching) as inside,
        ):
            single(inside, lanes.position)
