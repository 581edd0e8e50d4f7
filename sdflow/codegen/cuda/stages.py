"""The code around the root of a reduction's stage: its accumulators before, and their combination after."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sdflow.analysis.gpu.parts import Part
from sdflow.analysis.gpu.stages import BlockStage, Coordinate, Stage, ThreadStage
from sdflow.codegen.cuda.cursor import WIDEST_ACCESS, Cursor, Place
from sdflow.codegen.cuda.scopes import unravel
from sdflow.codegen.cuda.updates import update
from sdflow.codegen.spelling import Code, ctype
from sdflow.ir import WARP_SIZE, Load, Storage
from sdflow.symbolic import ZERO, Condition, Expr, equal, expr, less, product


@contextmanager
def staged(here: Cursor, root: Part, rest: ExitStack) -> Iterator[Cursor]:
    """Surrounds a statement with its stages, and with the ticket of its blocks. What follows that goes on `rest`."""
    opened: list[tuple[Stage, Cursor, Place]] = []
    inside = here
    for stage in here.layout.stages(root):
        place = _open(inside, stage)
        opened.append((stage, inside, place))
        inside = inside.placing({stage.tensor.name: place})
    yield inside
    gathers: list[Callable[[], None]] = []
    for stage, outside, place in reversed(opened):
        if isinstance(stage, ThreadStage):
            _THREAD_FINISHES[stage.finish](outside, stage, place)
        elif stage.finish == "last_block":
            gathers.append(_publish(outside, stage, place))
        else:
            _finish_block(outside, stage, place)
    if here.layout.takes_ticket(root):
        rest.enter_context(here.out.block(f"if ({_finishes_last(here, root)})"))
    for gather in gathers:
        gather()


def _open(here: Cursor, stage: Stage) -> Place:
    dtype, outer, combiner = stage.tensor.dtype, here.places[stage.tensor.name], _combiner(here, stage)
    name = here.fresh(f"{stage.tensor.name}_{'of_block' if isinstance(stage, BlockStage) else 'of_thread'}")
    if stage.finish == "runs":
        here.out.line(f"sd::Run<{combiner}> {name}{{{outer.pointer}}};")
        return replace(outer, run=name)
    offset = _offset(stage, outer)
    if isinstance(stage, BlockStage) and not stage.in_registers:
        here.out.line(f"{ctype(dtype)}* const {name} = {_shared(here, stage, (stage,))};")
        here.out.line(f"sd::clear<{combiner}>({here.team.name}, {name}, {stage.size});")
        return Place(name, dtype, Storage.GPU_SHARED, offset, WIDEST_ACCESS)
    if stage.size == 1:
        here.out.line(f"{ctype(dtype)} {name} = {combiner}::identity();")
        return Place(name, dtype, Storage.REGISTER)
    here.out.line(f"{ctype(dtype)} {name}[{stage.size}];")
    here.out.line(f"sd::clear<{combiner}, {stage.size}>({name});")
    return Place(name, dtype, Storage.REGISTER, offset, span=expr(stage.size))


def _offset(stage: Stage, outer: Place) -> Callable[[tuple[Expr, ...]], Expr] | None:
    """Which accumulator takes the updates of an element."""
    if isinstance(stage, BlockStage):
        origin = stage.origin or (ZERO,) * stage.copy.ndim
        return lambda indices: stage.copy.offset(tuple(i - first for i, first in zip(indices, origin, strict=True)))
    if stage.finish == "replicas":
        return outer.offset
    slot = _ravel(stage.slots, [c.axis.position for c in stage.slots if c.axis])
    return lambda indices: slot


def _combiner(here: Cursor, stage: Stage) -> str:
    return here.function.combiners[stage.combiner]


def _shared(here: Cursor, stage: Stage, key: Hashable, skipped: Expr = ZERO) -> str:
    """The address of a stage's shared memory, `skipped` values on."""
    dtype = stage.tensor.dtype
    if key not in here.layout.shared:
        return f"static_cast<{ctype(dtype)}*>(nullptr)"
    return f"sd::shared_at<{ctype(dtype)}>({here.index(here.layout.shared[key][0] + skipped * dtype.itemsize)})"


def _apply(here: Cursor, stage: Stage, indices: Sequence[Expr], value: str) -> None:
    dtype = stage.tensor.dtype
    with here.out.block(f"if (!{_combiner(here, stage)}::is_identity({value}))"):
        element = Load(stage.tensor.name, tuple(indices), dtype)
        update(here, element, stage.combiner, Code(value, dtype), atomic=stage.atomic)


def _merge_registers(here: Cursor, stage: Stage, place: Place) -> None:
    outer = here.places[stage.tensor.name]
    with here.over("slot", 0, stage.size, pragma="unroll") as (inside, slot):
        target, value = outer.at(inside.index(slot)), place.at(inside.index(slot))
        here.out.line(f"{target} = {_combiner(here, stage)}::combine({target}, {value});")


def _guard_scratch(here: Cursor, stage: Stage, team: str) -> None:
    """The next turn must not overwrite shared memory that a slow thread has yet to read."""
    if stage.root.parent is not None and here.layout.teams.repeats(stage.root.parent):
        here.out.line(f"{team}.sync();")


# ---- Threads ----


def _ravel(coordinates: Sequence[Coordinate], positions: Sequence[Expr]) -> Expr:
    number = ZERO
    for coordinate, position in zip(coordinates, positions, strict=True):
        number = number * coordinate.count + position
    return number


def _indices(stage: ThreadStage, column: Expr) -> list[Expr]:
    """The element that belongs to a number made of the kept coordinates and the slot."""
    coordinates = stage.kept + stage.slots
    positions = unravel(column, [coordinate.count for coordinate in coordinates])
    values = {c.axis.name: c.axis.range.at(at) for c, at in zip(coordinates, positions, strict=True) if c.axis}
    return [index.substitute(values) for index in stage.indices]


def _seat(here: Cursor, stage: ThreadStage) -> tuple[Expr, Expr, list[Condition]]:
    """This thread's row and first column in the table of accumulators, and what holds if it has a seat there."""
    rank, seated = here.team.rank, []
    positions: dict[tuple[Part, object], Expr] = {}
    for part in stage.threads:
        share = here.layout.teams.over_threads[part]
        unit, rank = rank // share.size, rank % share.size
        seated.append(less(unit, share.units))
        positions[part, None] = unit
        positions |= {(part, axis): at for axis, at in zip(part.params, unravel(unit, part.lengths), strict=True)}
    row, column = (_ravel(some, [positions[c.part, c.axis] for c in some]) for some in (stage.reduced, stage.kept))
    return row, column * stage.size, [*seated, equal(rank, 0)]


def _all_reduce(here: Cursor, stage: ThreadStage, place: Place) -> None:
    of_warps = here.team.size > WARP_SIZE
    arguments = [here.team.name, place.pointer, *[_shared(here, stage, stage)] * of_warps]
    here.out.line(f"sd::all_reduce<{_combiner(here, stage)}, {stage.size}>({', '.join(arguments)});")
    if of_warps:
        _guard_scratch(here, stage, here.team.name)


def _finish_replicas(here: Cursor, stage: ThreadStage, place: Place) -> None:
    _all_reduce(here, stage, place)
    _merge_registers(here, stage, place)


def _finish_own(here: Cursor, stage: ThreadStage, place: Place) -> None:
    column = _seat(here, stage)[1]
    with here.over("slot", 0, stage.size, pragma="unroll") as (inside, slot):
        _apply(inside, stage, _indices(stage, column + slot), place.at(inside.index(slot)))


def _finish_team(here: Cursor, stage: ThreadStage, place: Place) -> None:
    _all_reduce(here, stage, place)
    with here.when(equal(here.team.rank, 0)) as leader:
        _finish_own(leader, stage, place)


def _finish_table(here: Cursor, stage: ThreadStage, place: Place) -> None:
    table, team = here.fresh("table"), here.team
    address = _shared(here, stage, stage, team.ordinal * stage.rows * stage.columns)
    here.out.line(f"{ctype(place.dtype)}* const {table} = {address};")
    row, column, seated = _seat(here, stage)
    with here.when(*seated) as sitting, sitting.over("slot", 0, stage.size, pragma="unroll") as (inside, slot):
        here.out.line(f"{table}[{inside.index(row * stage.columns + column + slot)}] = {place.at(inside.index(slot))};")
    here.out.line(f"sd::fold_rows<{_combiner(here, stage)}, {stage.rows}, {stage.columns}>({team.name}, {table});")
    with here.over("column", team.rank, stage.columns, team.size) as (inside, column):
        _apply(inside, stage, _indices(stage, column), f"{table}[{inside.index(column)}]")
    _guard_scratch(here, stage, team.name)


def _finish_runs(here: Cursor, stage: ThreadStage, place: Place) -> None:
    here.out.line(f"{place.run}.finish(sd::Lanes<{min(here.team.size, WARP_SIZE)}>());")


_THREAD_FINISHES = {
    "replicas": _finish_replicas,
    "own": _finish_own,
    "team": _finish_team,
    "table": _finish_table,
    "runs": _finish_runs,
}


# ---- Blocks ----


@contextmanager
def _each_value(here: Cursor, stage: BlockStage) -> Iterator[tuple[Cursor, Expr]]:
    """Visits the values of a block's copy once each."""
    if stage.in_registers:
        with here.when(equal(here.team.rank, 0)) as leader, leader.over("slot", 0, stage.size, 1, "unroll") as visit:
            yield visit
    else:
        with here.over("slot", here.team.rank, stage.size, here.team.size) as visit:
            yield visit


def _apply_copy(here: Cursor, stage: BlockStage, place: Place) -> None:
    if here.places[stage.tensor.name].storage == Storage.REGISTER:
        _merge_registers(here, stage, place)
        return
    with _each_value(here, stage) as (inside, slot):
        origin = stage.origin or (ZERO,) * stage.copy.ndim
        indices = [first + at for first, at in zip(origin, unravel(slot, stage.copy.shape), strict=True)]
        _apply(inside, stage, indices, place.at(inside.index(slot)))


def _finish_block(here: Cursor, stage: BlockStage, place: Place) -> None:
    combiner, teams = _combiner(here, stage), here.layout.teams
    if stage.finish == "atomic":
        if not stage.in_registers:
            here.out.line(f"{here.team.name}.sync();")
        _apply_copy(here, stage, place)
        return
    if stage.in_registers:
        arguments = f"<{combiner}, {stage.size}>({here.team.name}, {place.pointer}, {_shared(here, stage, stage)})"
    else:
        arguments = f"<{combiner}>({here.team.name}, {place.name}, {stage.size})"
    here.out.line(f"{here.cluster}.all_reduce{arguments};")
    # A tensor of the cluster itself has a copy in each block. Any other takes the total once.
    own = stage.root.owner(stage.tensor.name)
    replicated = stage.tensor.storage != Storage.GPU_GLOBAL and own is not None
    with here.when(*[equal(here.block % teams.cluster, 0)] * (not replicated)) as chosen:
        _apply_copy(chosen, stage, place)
    _guard_scratch(here, stage, here.cluster if stage.in_registers else here.team.name)


def _group(here: Cursor, root: Part) -> Expr:
    """How many blocks take the tickets of a map."""
    teams = here.layout.teams
    return teams.over_grid[root] * teams.blocks_of(root)


def _group_number(here: Cursor, root: Part) -> Expr:
    return ZERO if root is here.layout.kernel else here.block // _group(here, root)


def _publish(here: Cursor, stage: BlockStage, place: Place) -> Callable[[], None]:
    """Writes the block's copy to scratch, and returns how the last block goes on."""
    partials = here.function.buffer(f"{stage.tensor.name}_partials", place.dtype, here.layout.teams.blocks * stage.size)
    if not stage.in_registers:
        here.out.line(f"{here.team.name}.sync();")
    with _each_value(here, stage) as (inside, slot):
        here.out.line(f"{partials}[{inside.index(here.block * stage.size + slot)}] = {place.at(inside.index(slot))};")

    def gather() -> None:
        rows = _group(here, stage.root)
        first = here.index(_group_number(here, stage.root) * rows * stage.size)
        arguments = [here.team.name, place.pointer, f"&{partials}[{first}]", str(here.index(rows))]
        arguments += [_shared(here, stage, stage)] * stage.in_registers
        function = f"sd::gather_to_{'registers' if stage.in_registers else 'shared'}"
        here.out.line(f"{function}<{_combiner(here, stage)}, {stage.size}>({', '.join(arguments)});")
        _apply_copy(here, stage, place)

    return gather


def _finishes_last(here: Cursor, root: Part) -> str:
    teams = here.layout.teams
    outer = [count for axis, count in teams.over_grid.items() if axis in root.ancestors]
    tickets, first = here.function.tickets(product(outer))
    counter = f"&{tickets}[{here.index(first + _group_number(here, root))}]"
    flag = f"sd::shared_at<bool>({here.index(here.layout.shared[root][0])})"
    return f"sd::finishes_last({here.team.name}, {counter}, {here.index(_group(here, root))}, {flag})"
