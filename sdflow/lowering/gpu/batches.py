"""Which loads, stores and updates of a tile are made for many iterations at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from sdflow.analysis.gpu.parts import Part
from sdflow.ir import Assign, Binding, Cast, Index, Load, Pack, Raise, Search, Storage
from sdflow.ir.dtypes import INT32
from sdflow.lowering.directives import chosen, directives_at
from sdflow.lowering.gpu.around import Around
from sdflow.lowering.gpu.lanes import ThreadLanes
from sdflow.lowering.indices import resolved
from sdflow.symbolic import ZERO, Expr, in_bounds, product

_MOST_EARLY_BYTES = 512
_MOST_TOTALLED = 64


@dataclass(frozen=True)
class BatchedLoad:
    """An element that each iteration loads into an array, `width` lanes at a time.

    early      all of the tile's are loaded before any is used; otherwise those of one chunk are
    overreads  a chunk that is partly out of range is loaded whole too, as far as it lies in the tensor
    through    the bindings in its subscripts, whose own elements are early: it is loaded after those
    """

    element: Load
    width: int
    early: bool
    overreads: bool
    through: tuple[Binding, ...]

    def __str__(self) -> str:
        return (
            f"{self.element} is loaded" + " ahead" * self.early + f", {self.width} lanes at a time" * (self.width > 1)
        )


@dataclass(frozen=True)
class BatchedWrite:
    """An assignment whose `count` values first go to an array.

    kind  store, update  they then go to neighbouring elements, `width` at a time
          pairwise       their total, taken as a tree, updates one element. For tuples that is far cheaper
          first_extreme  likewise for an argmax or argmin whose positions rise by `step`
    """

    part: Part
    statement: Assign
    kind: Literal["store", "update", "pairwise", "first_extreme"]
    count: int
    width: int = 1
    step: int = 0

    def __str__(self) -> str:
        if self.width > 1:
            return f"{self.statement.target} is written {self.width} lanes at a time"
        return f"{self.count} values for {self.statement.target} are totalled first"


def batched_loads(around: Around, nest: Sequence[Part], lanes: ThreadLanes | None) -> Iterator[BatchedLoad]:
    inner = nest[-1]
    room = _MOST_EARLY_BYTES if chosen(directives_at(inner.map).early_loads, True) else 0
    direct: set[Load] = set()
    from_data = _searched(inner) | {binding.name for binding in inner.map.bindings}
    for load in _loads(nest):
        place = around.placements[load.tensor]
        through = tuple(binding for binding in inner.map.bindings if binding.name in load.symbols)
        sources = [source for binding in through for source in binding.value.loads]
        ready = all(b.value.loads and not b.symbols & from_data for b in through) and all(
            source in direct or _is_steady(nest, source) for source in sources
        )
        if place.storage == Storage.REGISTER or not ready or not _is_read_first(inner, load):
            continue
        size = product(part.trips for part in nest).offset * load.dtype.itemsize
        early = place.storage == Storage.GPU_GLOBAL and size <= room
        room -= size * early
        width = lanes.sharing(through if early else ()).width(place, load.indices) if lanes else 1
        if early and not through:
            direct.add(load)
        if early or width > 1:
            overreads = early and width > 1 and not through and place.span is not None
            yield BatchedLoad(load, width, early, overreads, through)


def across_lanes(around: Around, inner: Part, lanes: ThreadLanes) -> Iterator[BatchedWrite]:
    """What is written, or totalled, for all lanes of a chunk at once."""
    for part, statement in _last_uses(around, inner):
        place, combiner = around.placements[statement.target.name], statement.target.wcr
        width = lanes.width(place, statement.target.indices)
        is_plain = not place.in_runs and part not in around.analysis.reductions.atomic
        if width > 1 and (combiner is None or is_plain):
            yield BatchedWrite(part, statement, "update" if combiner else "store", lanes.count, width)
        elif (
            combiner
            and not combiner.operator
            and lanes.count > 1
            and all(lanes.step(i) == 0 for i in statement.target.indices)
        ):
            position = _position(part, statement)
            yield _total(part, statement, lanes.count, None if position is None else lanes.step(position))


def across_chunks(
    around: Around, nest: Sequence[Part], lanes: ThreadLanes | None
) -> Iterator[tuple[BatchedWrite, Expr]]:
    """The tuples that each lane totals over the chunks of a tile, and the offset of the lane's accumulator."""
    inner = nest[-1]
    axes = [axis for part in (nest[:-1] if lanes else nest) for axis in part.params if axis.length != 1]
    if len(axes) != 1 or product(part.trips for part in nest).offset > _MOST_TOTALLED:
        return
    derivations = [derivation for part in nest for derivation in part.map.derived]
    for part, statement in _last_uses(around, inner):
        place, combiner = around.placements[statement.target.name], statement.target.wcr
        if combiner is None or combiner.operator or place.storage != Storage.REGISTER:
            continue
        offset = part.expanded(place.offset(statement.target.indices), nest[0].parent) if place.offset else ZERO
        if offset.symbols & nest[0].names == ({lanes.axis.name} if lanes and lanes.count > 1 else set()):
            position = _position(part, statement)
            slope = None if position is None else resolved(position, derivations).coefficient(axes[0].name)
            from_data = position is not None and position.symbols & (inner.names - {a.name for a in inner.map.axes})
            step = None if slope is None or from_data else (slope * axes[0].range.step).constant
            yield _total(part, statement, axes[0].length.offset, step), offset


def _last_uses(around: Around, inner: Part) -> Iterator[tuple[Part, Assign]]:
    """The assignments to outer tensors that every iteration makes, and that may be made later."""
    for part, statement in () if _searched(inner) else _assignments(inner):
        uses, combiner = inner.accesses_to(statement.target.name), statement.target.wcr
        by_all = around.in_first_block or not around.analysis.roles.by_first_block(part)
        last = uses[-1].part is part if combiner is None else combiner.reorderable and len(uses) == 1
        if last and by_all and statement.target.name in inner.uses.changes:
            yield part, statement


def _assignments(inner: Part) -> list[tuple[Part, Assign]]:
    return [(part, part.statement) for part in inner.children if isinstance(part.statement, Assign)]


def _searched(inner: Part) -> set[str]:
    return {derived.axis.name for derived in inner.map.derived if isinstance(derived, Search)}


def _loads(nest: Sequence[Part]) -> Iterator[Load]:
    """The elements of outer tensors that every iteration reads, at subscripts that need no search."""
    inner, searched = nest[-1], _searched(nest[-1])
    if any(searched & derived.symbols for derived in inner.map.derived):
        return
    known = {name for part in nest for name in part.map.indices} - searched - inner.map.body.uses.assigned
    values = [binding.value for binding in inner.map.bindings] + [assign.value for _, assign in _assignments(inner)]
    for load in dict.fromkeys(load for value in values for load in value.loads):
        varying = load.symbols & nest[0].names
        if load.tensor in nest[0].uses.tensors and varying and varying <= known and _is_safe(inner, load):
            yield load


def _is_steady(nest: Sequence[Part], load: Load) -> bool:
    """Whether all iterations read this one element, which none changes."""
    is_outer = load.tensor in nest[0].uses.tensors - nest[0].uses.changes
    return is_outer and load.symbols.isdisjoint(nest[0].names) and _is_safe(nest[-1], load)


def _is_safe(inner: Part, load: Load) -> bool:
    """Whether an element exists even in an iteration that a search skips, or that raises before it is read."""
    if not _searched(inner) and not any(isinstance(part.statement, Raise) for part in inner.walk()):
        return True
    facts, shape = inner.facts.without(_searched(inner)), inner.tensor(load.tensor).shape
    return all(map(facts.proves, in_bounds(load.indices, shape)))


def _is_read_first(inner: Part, load: Load) -> bool:
    """Whether an iteration reads an element before it writes to that tensor. Other iterations never touch it."""
    uses = inner.accesses_to(load.tensor)
    changes = [at for at, use in enumerate(uses) if use.mode != "read"]
    later = uses[changes[0] :] if changes else []
    in_line = all(use.part.parent is inner for use in later)
    return in_line and all(use.mode == "write" or use.indices != load.indices for use in later)


def _position(part: Part, update: Assign) -> Expr | None:
    """The index that ends a tuple, as in the state of an argmax, unless a conversion may change it."""
    last = update.value.operands[-1] if isinstance(update.value, Pack) else None
    if isinstance(last, Cast) and last.dtype == INT32 and isinstance(last.operand, Index):
        low, high = part.facts.bounds(last.operand.value)
        return last.operand.value if low is not None and high is not None and max(-low, high) < 2**31 else None
    return last.value if isinstance(last, Index) else None


def _total(part: Part, update: Assign, count: int, step: int | None) -> BatchedWrite:
    """For tuples whose positions, if they have any, rise by `step`."""
    combiner = update.target.wcr
    if step and step > 0 and combiner and combiner.builtin in ("argmax", "argmin") and combiner.dtype[0].kind != "c":
        return BatchedWrite(part, update, "first_extreme", count, step=step)
    return BatchedWrite(part, update, "pairwise", count)
