"""Nests of unrolled and vector maps: all their loads are issued first, and as wide as alignment allows.

A chunk is one run of the vector map. If all its lanes are in range it is moved at once; otherwise lane by lane.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdflow.analysis.gpu.parts import Part
from sdflow.ir import Assign, Cast, Derivation, Map, Op, Scalar, Schedule, Storage, assignments_in
from sdflow.ir.dtypes import FLOAT32, is_half
from sdflow.lowering.directives import chosen, directives_at
from sdflow.lowering.gpu.around import Around
from sdflow.lowering.gpu.batches import BatchedLoad, BatchedWrite, across_chunks, across_lanes, batched_loads
from sdflow.lowering.gpu.lanes import ThreadLanes
from sdflow.lowering.gpu.tails import tail_guards
from sdflow.lowering.indices import resolved
from sdflow.symbolic import Condition, Expr, product

_MOST_FORCED_TRIPS = 256
_MOST_CHUNKS_TOLD_APART = 32


@dataclass(frozen=True, eq=False)
class Tile:
    """Nested maps that one thread runs as straight-line code. `lanes` are those of the innermost, if it is a vector.

    writes       those that are made once a chunk
    totals       those that are made once a tile, each with the offset of a lane's accumulator
    inside       what must hold for no iteration to be skipped; None if that cannot be tested at once
    two_versions whether that is tested, so that a second copy of the tile needs no guards
    ragged       the chunks that the end of a range can cut through, and that need code for single lanes; None for all
    ends_in_data whether the guards depend on values that were read
    divisions    the float32 divisions that share the reciprocals of equal divisors, each with whether only a float16 is
                 made of it. That pays where only halves are written, so that arithmetic is the limit
    """

    nest: tuple[Part, ...]
    lanes: ThreadLanes | None
    loads: tuple[BatchedLoad, ...]
    writes: tuple[BatchedWrite, ...]
    totals: tuple[tuple[BatchedWrite, Expr], ...]
    inside: tuple[Condition, ...] | None
    two_versions: bool
    ragged: tuple[int, ...] | None
    ends_in_data: bool
    divisions: Mapping[Scalar, bool]

    @property
    def trips(self) -> int:
        return product(part.trips for part in self.nest).offset

    @property
    def chunk_maps(self) -> tuple[Part, ...]:
        return self.nest[:-1] if self.lanes else self.nest

    @property
    def early_bytes(self) -> int:
        return self.trips * sum(load.element.dtype.itemsize for load in self.loads if load.early)

    @property
    def gathers(self) -> bool:
        return any(load.early and load.through for load in self.loads)

    def __str__(self) -> str:
        lines = [f"a tile of {self.trips} iterations in straight-line code"]
        lines += [f"a version without guards runs if {' and '.join(map(str, self.inside or ()))}"] * self.two_versions
        return "\n".join([*lines, *map(str, (*self.loads, *self.writes, *(total for total, _ in self.totals)))])


@dataclass(frozen=True)
class Unrolling:
    """What the compiler is told about a map that is no tile."""

    fully: bool

    def __str__(self) -> str:
        return "unrolled" if self.fully else "not unrolled"


def _is_written_out(around: Around, part: Part) -> bool:
    """Registers cannot be indexed at run time, so a short map that indexes some is unrolled whatever its schedule."""
    if not isinstance(part.statement, Map) or not part.params or not part.trips.is_constant or part.trips == 0:
        return False
    if part.schedule in (Schedule.UNROLLED, Schedule.VECTOR):
        return True
    names = {axis.name for axis in part.params}
    for use in part.accesses if part.trips.offset <= _MOST_FORCED_TRIPS else ():
        place = around.placements.get(use.tensor) if use.tensor in part.uses.tensors else None
        offset = place.offset if place and place.storage == Storage.REGISTER else None
        if offset and use.indices is not None and names & use.part.expanded(offset(use.indices), part.parent).symbols:
            return True
    return False


def unrolling(around: Around, part: Part) -> Unrolling | None:
    """A map around a tile stays rolled: the schedule has said how much to unroll."""
    if _is_written_out(around, part):
        return Unrolling(fully=True)
    holds_tile = any(child.schedule in (Schedule.UNROLLED, Schedule.VECTOR) for child in part.children)
    return Unrolling(fully=False) if holds_tile else None


def tile_at(around: Around, part: Part) -> Tile | None:
    """The tile that starts at a map, if one thread runs all of it without waiting for others."""
    barriers = around.analysis.barriers
    joint = (around.analysis.teams.is_parallel(p) or p in barriers.opening for p in part.walk())
    waits = any(inner in barriers.before for child in part.children for inner in child.walk())
    if around.threads > 1 or not _is_written_out(around, part) or any(joint) or waits:
        return None
    nest = [part]
    while (
        _is_bare(nest[-1])
        and _is_written_out(around, inner := nest[-1].children[0])
        and not around.analysis.reductions_at(inner)
    ):
        nest.append(inner)
    return _tile(around, tuple(nest))


def _is_bare(part: Part) -> bool:
    """Whether a map holds just one statement, and does nothing itself but arithmetic on indices."""
    does_more = part.own_accesses or part.map.bindings or part.tensors
    return len(part.children) == 1 and not does_more and part.schedule != Schedule.VECTOR


def _tile(around: Around, nest: tuple[Part, ...]) -> Tile:
    lanes, corners = ThreadLanes.of(nest[-1]), _at_worst_corners(nest)
    chunk_maps, totals = nest[:-1] if lanes else nest, tuple(across_chunks(around, nest, lanes))
    inside = (
        None if corners is None else tuple(g for g in dict.fromkeys(corners) if not nest[0].facts_outside.proves(g))
    )
    bound = {b.name for outer in nest[0].ancestors if isinstance(outer.statement, Map) for b in outer.map.bindings}
    ends_in_data = any(guard.symbols & bound for guard in corners or ())
    # The threads of a warp may part over the versions; most would, if data decided.
    is_dear = lanes is None or bool(totals) or _has_dear_guards(around, nest[0], chunk_maps, inside or ())
    return Tile(
        nest,
        lanes,
        tuple(batched_loads(around, nest, lanes)),
        tuple(across_lanes(around, nest[-1], lanes)) if lanes else (),
        totals,
        inside,
        two_versions=bool(inside) and chosen(directives_at(nest[-1].map).two_versions, is_dear and not ends_in_data),
        ragged=_ragged_chunks(nest, lanes) if lanes and not lanes.pass_together else (),
        ends_in_data=ends_in_data,
        divisions=_divisions(nest[0])
        if all(is_half(around.placements[name].dtype) for name in nest[0].uses.changes)
        else {},
    )


def _derivations(nest: Sequence[Part]) -> list[Derivation]:
    return [derivation for part in nest for derivation in part.map.derived]


def _divisions(tile: Part) -> dict[Scalar, bool]:
    found: dict[Scalar, bool] = {}
    for value in (step.value for step in assignments_in(tile.map)):
        for reader, node in [(None, value), *((each, operand) for each in value.walk() for operand in each.operands)]:
            if isinstance(node, Op) and node.name == "divide" and node.dtype == FLOAT32:
                found[node] = found.get(node, True) and isinstance(reader, Cast) and reader.dtype == np.float16
    tests = (part.statement for part in tile.walk() if not isinstance(part.statement, Assign))
    return found if all(isinstance(test, Map) and not test.bindings for test in tests) else dict.fromkeys(found, False)


def _has_dear_guards(around: Around, first: Part, chunk_maps: Sequence[Part], guards: Sequence[Condition]) -> bool:
    """One 32-bit test a chunk is not worth a second copy of the tile."""
    if sum(len(part.params) for part in chunk_maps) > 1:
        return True
    in_loop = first.parent is not None and around.analysis.teams.repeats(first.parent)
    ends = (end for guard in guards for end in first.facts_outside.bounds(guard.value))
    return in_loop and bool(chunk_maps) and any(end is None or abs(end) >= 2**31 for end in ends)


def _at_worst_corners(nest: Sequence[Part]) -> list[Condition] | None:
    """Each guard at the corner of the tile where it fails first; None if one is not linear."""
    worst = []
    for guard in (guard for part in nest for guard in tail_guards(part.map).tested):
        value = resolved(guard.value, _derivations(nest))
        for axis in (axis for part in reversed(nest) for axis in part.params):
            slope = value.coefficient(axis.name)
            if slope is None or not (slope * axis.range.step).is_constant:
                return None
            rises = (slope * axis.range.step).offset > 0
            value = value.substitute({axis.name: axis.range.at(0 if rises else axis.length - 1)})
        worst.append(Condition(value, ">="))
    return None if any(guard.symbols & nest[0].names for guard in worst) else worst


def _ragged_chunks(nest: Sequence[Part], lanes: ThreadLanes) -> tuple[int, ...] | None:
    axes, facts = [axis for part in nest[:-1] for axis in part.params], nest[0].facts_outside
    counts = [length.offset for part in nest[:-1] for length in part.lengths]
    if not 1 < product(counts).offset <= _MOST_CHUNKS_TOLD_APART:
        return None
    ends = [[resolved(guard.value, _derivations(nest)) for guard in cut] for cut in lanes.cuts()]
    ragged = []
    for number, position in enumerate(itertools.product(*map(range, counts))):
        values = {axis.name: axis.range.at(at) for axis, at in zip(axes, position, strict=True)}
        values[lanes.axis.name] = lanes.axis.range.start.substitute(values)
        cuts = ([Condition(value.substitute(values), ">=") for value in end] for end in ends)
        if not all(facts.assuming(some).proves(every) for some, every in cuts):
            ragged.append(number)
    return tuple(ragged) if len(ragged) < product(counts).offset else None
