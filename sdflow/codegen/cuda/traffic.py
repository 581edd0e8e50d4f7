"""Which loads, stores and updates of a tile are made for many iterations at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda.cursor import Cursor
from sdflow.codegen.cuda.intervals import Interval
from sdflow.codegen.cuda.lanes import Lanes
from sdflow.ir import Assign, Binding, Cast, Combiner, Index, Load, Pack, Raise, Search, Storage
from sdflow.ir.dtypes import INT32
from sdflow.lowering.indices import resolved
from sdflow.symbolic import ZERO, Expr, in_bounds, product

_MOST_EARLY_BYTES = 512
_MOST_TOTALLED = 64


@dataclass(frozen=True)
class Stream:
    """An element that each iteration loads into the array `name`, `width` lanes at a time.

    early      all of the tile's are loaded before any is used; otherwise those of one chunk are
    overreads  a chunk that is partly out of range is loaded whole too, as far as it lies in the tensor
    through    the bindings in its subscripts, whose own elements are early: it is loaded after those
    """

    element: Load
    name: str
    width: int
    early: bool
    overreads: bool
    through: tuple[Binding, ...]


@dataclass(frozen=True)
class Collected:
    """An assignment whose lanes first go to an array.

    `function` then writes the array to the elements; or, if `is_total`, gives the one value to update with.
    """

    part: Part
    statement: Assign
    function: str
    is_total: bool = False


def streams(here: Cursor, nest: Sequence[Part], lanes: Lanes | None) -> Iterator[Stream]:
    inner, room = nest[-1], _MOST_EARLY_BYTES
    direct: set[Load] = set()
    from_data = _searched(inner) | {binding.name for binding in inner.map.bindings}
    for load in _loads(nest):
        place = here.places[load.tensor]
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
            yield Stream(load, here.fresh(f"{load.tensor}_loaded"), width, early, overreads, through)


def collected(here: Cursor, inner: Part, lanes: Lanes) -> Iterator[Collected]:
    """What is written, or totalled, for all lanes of a chunk at once."""
    for part, statement in _last_uses(here, inner):
        place, combiner = here.places[statement.target.name], statement.target.wcr
        width = lanes.width(place, statement.target.indices)
        if width > 1 and combiner is None:
            yield Collected(part, statement, f"sd::store<{lanes.count}, {width}>")
        elif combiner is None or part in here.diverted:
            continue
        elif width > 1 and not place.run and part not in here.layout.reductions.atomic:
            yield Collected(part, statement, f"sd::update<{here.function.combiners[combiner]}, {lanes.count}, {width}>")
        elif not combiner.operator and lanes.count > 1 and all(lanes.step(i) == 0 for i in statement.target.indices):
            position = _position(part, statement)
            step = None if position is None else lanes.step(position)
            yield Collected(part, statement, _total(here, combiner, lanes.count, step), is_total=True)


def across_chunks(here: Cursor, nest: Sequence[Part], lanes: Lanes | None) -> Iterator[tuple[Collected, Expr]]:
    """The tuples that each lane totals over the chunks of a tile, and the offset of the lane's accumulator."""
    inner = nest[-1]
    axes = [axis for part in (nest[:-1] if lanes else nest) for axis in part.params if axis.length != 1]
    if len(axes) != 1 or product(part.trips for part in nest).offset > _MOST_TOTALLED:
        return
    derivations = [derivation for part in nest for derivation in part.map.derived]
    for part, statement in _last_uses(here, inner):
        place, combiner = here.places[statement.target.name], statement.target.wcr
        if combiner is None or combiner.operator or place.storage != Storage.REGISTER:
            continue
        offset = part.expanded(place.offset(statement.target.indices), nest[0].parent) if place.offset else ZERO
        if offset.symbols & nest[0].names == ({lanes.axis.name} if lanes and lanes.count > 1 else set()):
            position = _position(part, statement)
            slope = None if position is None else resolved(position, derivations).coefficient(axes[0].name)
            from_data = position is not None and position.symbols & (inner.names - {a.name for a in inner.map.axes})
            step = None if slope is None or from_data else (slope * axes[0].range.step).constant
            yield Collected(part, statement, _total(here, combiner, axes[0].length.offset, step), is_total=True), offset


def _last_uses(here: Cursor, inner: Part) -> Iterator[tuple[Part, Assign]]:
    """The assignments to outer tensors that every iteration makes, and that may be made later."""
    for part, statement in () if _searched(inner) else _assignments(inner):
        uses, combiner = inner.accesses_to(statement.target.name), statement.target.wcr
        by_all = here.in_first_block or not here.layout.roles.by_first_block(part)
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
        fits = Interval.of(*part.facts.bounds(last.operand.value)).is_narrow
        return last.operand.value if fits else None
    return last.value if isinstance(last, Index) else None


def _total(here: Cursor, combiner: Combiner, count: int, step: int | None) -> str:
    """A function that totals tuples for far less than updates with each would cost. Their indices rise by `step`."""
    if (step or 0) > 0 and combiner.builtin in ("argmax", "argmin") and combiner.dtype[0].kind != "c":
        return f"sd::first_extreme<{str(combiner.builtin == 'argmax').lower()}, {count}, {step}>"
    return f"sd::pairwise<{here.function.combiners[combiner]}, {count}>"
