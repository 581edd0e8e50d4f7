"""Which loads, stores and updates of a tile are made for many iterations at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda.cursor import Cursor
from sdflow.codegen.cuda.lanes import Lanes
from sdflow.codegen.indices import within
from sdflow.ir import Assign, Binding, Cast, Combiner, Index, Load, Pack, Raise, Search, Storage
from sdflow.ir.dtypes import INT32
from sdflow.symbolic import Range, product

_MOST_EARLY_BYTES = 512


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
        ready = all(b.value.loads and direct.issuperset(b.value.loads) and not b.symbols & from_data for b in through)
        if place.storage == Storage.REGISTER or not ready or not _is_read_first(inner, load):
            continue
        width = lanes.width(place, load.indices) if lanes else 1
        size = product(part.trips for part in nest).offset * load.dtype.itemsize
        early = place.storage == Storage.GPU_GLOBAL and size <= room
        room -= size * early
        if early and not through:
            direct.add(load)
        if early or width > 1:
            overreads = early and width > 1 and place.span is not None
            yield Stream(load, here.fresh(f"{load.tensor}_loaded"), width, early, overreads, through)


def collected(here: Cursor, inner: Part, lanes: Lanes) -> Iterator[Collected]:
    if _searched(inner):  # any lane may be skipped
        return
    for part, statement in _assignments(inner):
        name = statement.target.name
        uses = inner.accesses_to(name)
        by_all = here.in_first_block or not here.layout.roles.by_first_block(part)
        if name not in inner.uses.changes or uses[-1].part is not part or not by_all:
            continue
        place, combiner = here.places[name], statement.target.wcr
        width = lanes.width(place, statement.target.indices)
        if width > 1 and combiner is None:
            yield Collected(part, statement, f"sd::store<{lanes.count}, {width}>")
        elif combiner is None or not combiner.reorderable or len(uses) > 1:
            continue
        elif width > 1 and not place.run and part not in here.layout.reductions.atomic:
            yield Collected(part, statement, f"sd::update<{here.function.combiners[combiner]}, {lanes.count}, {width}>")
        elif not combiner.operator and lanes.count > 1 and all(lanes.step(i) == 0 for i in statement.target.indices):
            yield Collected(part, statement, _total(here, statement, combiner, lanes), is_total=True)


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


def _is_safe(inner: Part, load: Load) -> bool:
    """Whether an element exists even in an iteration that a search skips, or that raises before it is read."""
    if not _searched(inner) and not any(isinstance(part.statement, Raise) for part in inner.walk()):
        return True
    facts, shape = inner.facts.without(_searched(inner)), inner.tensor(load.tensor).shape
    ranges = (within(index, Range.of(extent)) for index, extent in zip(load.indices, shape, strict=True))
    return all(facts.proves(bound) for bounds in ranges for bound in bounds)


def _is_read_first(inner: Part, load: Load) -> bool:
    """Whether an iteration reads an element before it writes to that tensor. Other iterations never touch it."""
    uses = inner.accesses_to(load.tensor)
    changes = [at for at, use in enumerate(uses) if use.mode != "read"]
    later = uses[changes[0] :] if changes else []
    in_line = all(use.part.parent is inner for use in later)
    return in_line and all(use.mode == "write" or use.indices != load.indices for use in later)


def _holds(here: Cursor, cast: Cast) -> bool:
    """Whether a conversion keeps the value of an index."""
    return isinstance(cast.operand, Index) and cast.dtype == INT32 and here.interval(cast.operand.value).is_narrow


def _total(here: Cursor, update: Assign, combiner: Combiner, lanes: Lanes) -> str:
    """A function that totals the lanes' tuples for far less than it would cost to update with each in turn."""
    index = update.value.operands[-1] if isinstance(update.value, Pack) else None
    index = index.operand if isinstance(index, Cast) and _holds(here, index) else index
    step = (lanes.step(index.value) or 0) if isinstance(index, Index) else 0
    if step > 0 and combiner.builtin in ("argmax", "argmin") and combiner.dtype[0].kind != "c":
        return f"sd::first_extreme<{str(combiner.builtin == 'argmax').lower()}, {lanes.count}, {step}>"
    return f"sd::pairwise<{here.function.combiners[combiner]}, {lanes.count}>"
