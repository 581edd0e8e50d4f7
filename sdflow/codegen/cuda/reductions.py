"""The code around the root of a reduction: its accumulators before, and their combination after."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from sdflow.analysis.gpu.parts import Part
from sdflow.analysis.gpu.reductions import BlockReduction, Reduction, ThreadReduction, ravel
from sdflow.codegen.cuda.cursor import KernelCursor, TensorVariable
from sdflow.codegen.cuda.scopes import unravel
from sdflow.codegen.cuda.updates import update
from sdflow.codegen.spelling import Code, ctype
from sdflow.ir import WARP_SIZE, Load, Storage
from sdflow.lowering.gpu.placement import of_reduction
from sdflow.symbolic import ZERO, Condition, Expr, equal, less, product


@contextmanager
def reducing(here: KernelCursor, root: Part, rest: ExitStack) -> Iterator[KernelCursor]:
    """Surrounds a statement with its reductions, and its blocks' ticket. What follows the ticket goes on `rest`."""
    opened: list[tuple[Reduction, KernelCursor, TensorVariable]] = []
    inside = here
    for reduction in here.analysis.reductions_at(root):
        place = _open(inside, reduction)
        opened.append((reduction, inside, place))
        inside = inside.placing({reduction.tensor.name: place})
    yield inside
    gathers: list[Callable[[], None]] = []
    for reduction, outside, place in reversed(opened):
        if isinstance(reduction, ThreadReduction):
            _THREAD_FINISHES[reduction.finish](outside, reduction, place)
        elif reduction.finish == "last_block":
            gathers.append(_publish(outside, reduction, place))
        else:
            _finish_block(outside, reduction, place)
    if here.analysis.takes_ticket(root):
        rest.enter_context(here.out.block(f"if ({_finishes_last(here, root)})"))
    for gather in gathers:
        gather()


def _open(here: KernelCursor, reduction: Reduction) -> TensorVariable:
    dtype, outer, combiner = reduction.tensor.dtype, here.places[reduction.tensor.name], _combiner(here, reduction)
    name = here.fresh(f"{reduction.tensor.name}_{'of_block' if isinstance(reduction, BlockReduction) else 'of_thread'}")
    placement = of_reduction(reduction, outer.placement)
    if placement.in_runs:
        here.out.line(f"sd::Run<{combiner}> {name}{{{outer.pointer}}};")
        return TensorVariable(outer.name, placement, run=name)
    if placement.storage == Storage.GPU_SHARED:
        here.out.line(f"{ctype(dtype)}* const {name} = {_shared(here, reduction, (reduction,))};")
        here.out.line(f"sd::clear<{combiner}>({here.team_name}, {name}, {reduction.size});")
    elif placement.offset is None:
        here.out.line(f"{ctype(dtype)} {name} = {combiner}::identity();")
    else:
        here.out.line(f"{ctype(dtype)} {name}[{reduction.size}];")
        here.out.line(f"sd::clear<{combiner}, {reduction.size}>({name});")
    return TensorVariable(name, placement)


def _combiner(here: KernelCursor, reduction: Reduction) -> str:
    return here.function.combiners[reduction.combiner]


def _shared(here: KernelCursor, reduction: Reduction, key: Hashable, skipped: Expr = ZERO) -> str:
    """The address of a reduction's shared memory, `skipped` values on."""
    dtype = reduction.tensor.dtype
    if key not in here.analysis.shared:
        return f"static_cast<{ctype(dtype)}*>(nullptr)"
    return f"sd::shared_at<{ctype(dtype)}>({here.index(here.analysis.shared[key][0] + skipped * dtype.itemsize)})"


def _apply(here: KernelCursor, reduction: Reduction, indices: Sequence[Expr], value: str) -> None:
    dtype = reduction.tensor.dtype
    with here.out.block(f"if (!{_combiner(here, reduction)}::is_identity({value}))"):
        element = Load(reduction.tensor.name, tuple(indices), dtype)
        update(here, element, reduction.combiner, Code(value, dtype), atomic=reduction.atomic)


def _merge_registers(here: KernelCursor, reduction: Reduction, place: TensorVariable) -> None:
    outer = here.places[reduction.tensor.name]
    with here.over("slot", 0, reduction.size, pragma="unroll") as (inside, slot):
        target, value = outer.at(inside.index(slot)), place.at(inside.index(slot))
        here.out.line(f"{target} = {_combiner(here, reduction)}::combine({target}, {value});")


def _guard_scratch(here: KernelCursor, reduction: Reduction, team: str) -> None:
    """The next turn must not overwrite shared memory that a slow thread has yet to read."""
    if reduction.root.parent is not None and here.analysis.teams.repeats(reduction.root.parent):
        here.out.line(f"{team}.sync();")


# ---- Threads ----


def _indices(reduction: ThreadReduction, column: Expr) -> list[Expr]:
    """The element that belongs to a number made of the kept coordinates and the slot."""
    coordinates = reduction.kept + reduction.slots
    positions = unravel(column, [coordinate.count for coordinate in coordinates])
    values = {c.axis.name: c.axis.range.at(at) for c, at in zip(coordinates, positions, strict=True) if c.axis}
    return [index.substitute(values) for index in reduction.indices]


def _seat(here: KernelCursor, reduction: ThreadReduction) -> tuple[Expr, Expr, list[Condition]]:
    """This thread's row and first column in the table of accumulators, and what holds if it has a seat there."""
    rank, seated = here.team.rank, []
    positions: dict[tuple[Part, object], Expr] = {}
    for part in reduction.threads:
        division = here.analysis.teams.over_threads[part]
        unit, rank = rank // division.size, rank % division.size
        seated.append(less(unit, division.units))
        positions[part, None] = unit
        positions |= {(part, axis): at for axis, at in zip(part.params, unravel(unit, part.lengths), strict=True)}
    row, column = (
        ravel(some, [positions[c.part, c.axis] for c in some]) for some in (reduction.reduced, reduction.kept)
    )
    return row, column * reduction.size, [*seated, equal(rank, 0)]


def _all_reduce(here: KernelCursor, reduction: ThreadReduction, place: TensorVariable) -> None:
    of_warps = here.team.size > WARP_SIZE
    arguments = [here.team_name, place.pointer, *[_shared(here, reduction, reduction)] * of_warps]
    here.out.line(f"sd::all_reduce<{_combiner(here, reduction)}, {reduction.size}>({', '.join(arguments)});")
    if of_warps:
        _guard_scratch(here, reduction, here.team_name)


def _finish_replicas(here: KernelCursor, reduction: ThreadReduction, place: TensorVariable) -> None:
    _all_reduce(here, reduction, place)
    _merge_registers(here, reduction, place)


def _finish_own(here: KernelCursor, reduction: ThreadReduction, place: TensorVariable) -> None:
    column = _seat(here, reduction)[1]
    with here.over("slot", 0, reduction.size, pragma="unroll") as (inside, slot):
        _apply(inside, reduction, _indices(reduction, column + slot), place.at(inside.index(slot)))


def _finish_team(here: KernelCursor, reduction: ThreadReduction, place: TensorVariable) -> None:
    _all_reduce(here, reduction, place)
    with here.when(equal(here.team.rank, 0)) as leader:
        _finish_own(leader, reduction, place)


def _finish_table(here: KernelCursor, reduction: ThreadReduction, place: TensorVariable) -> None:
    table, team = here.fresh("table"), here.team
    address = _shared(here, reduction, reduction, team.ordinal * reduction.rows * reduction.columns)
    here.out.line(f"{ctype(reduction.tensor.dtype)}* const {table} = {address};")
    row, column, seated = _seat(here, reduction)
    with here.when(*seated) as sitting, sitting.over("slot", 0, reduction.size, pragma="unroll") as (inside, slot):
        here.out.line(
            f"{table}[{inside.index(row * reduction.columns + column + slot)}] = {place.at(inside.index(slot))};"
        )
    shape = f"{reduction.rows}, {reduction.columns}"
    here.out.line(f"sd::fold_rows<{_combiner(here, reduction)}, {shape}>({here.team_name}, {table});")
    with here.over("column", team.rank, reduction.columns, team.size) as (inside, column):
        _apply(inside, reduction, _indices(reduction, column), f"{table}[{inside.index(column)}]")
    _guard_scratch(here, reduction, here.team_name)


def _finish_runs(here: KernelCursor, reduction: ThreadReduction, place: TensorVariable) -> None:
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
def _each_value(here: KernelCursor, reduction: BlockReduction) -> Iterator[tuple[KernelCursor, Expr]]:
    """Visits the values of a block's copy once each."""
    if reduction.in_registers:
        with (
            here.when(equal(here.team.rank, 0)) as leader,
            leader.over("slot", 0, reduction.size, 1, "unroll") as visit,
        ):
            yield visit
    else:
        with here.over("slot", here.team.rank, reduction.size, here.team.size) as visit:
            yield visit


def _apply_copy(here: KernelCursor, reduction: BlockReduction, place: TensorVariable) -> None:
    if here.places[reduction.tensor.name].placement.storage == Storage.REGISTER:
        _merge_registers(here, reduction, place)
        return
    with _each_value(here, reduction) as (inside, slot):
        origin = reduction.origin or (ZERO,) * reduction.copy.ndim
        indices = [first + at for first, at in zip(origin, unravel(slot, reduction.copy.shape), strict=True)]
        _apply(inside, reduction, indices, place.at(inside.index(slot)))


def _finish_block(here: KernelCursor, reduction: BlockReduction, place: TensorVariable) -> None:
    combiner, teams = _combiner(here, reduction), here.analysis.teams
    if reduction.finish == "atomic":
        if not reduction.in_registers:
            here.out.line(f"{here.team_name}.sync();")
        _apply_copy(here, reduction, place)
        return
    if reduction.in_registers:
        arguments = (
            f"<{combiner}, {reduction.size}>({here.team_name}, {place.pointer}, {_shared(here, reduction, reduction)})"
        )
    else:
        arguments = f"<{combiner}>({here.team_name}, {place.name}, {reduction.size})"
    here.out.line(f"{here.cluster}.all_reduce{arguments};")
    # A tensor of the cluster itself has a copy in each block. Any other takes the total once.
    own = reduction.root.owner(reduction.tensor.name)
    replicated = reduction.tensor.storage != Storage.GPU_GLOBAL and own is not None
    with here.when(*[equal(here.block % teams.cluster, 0)] * (not replicated)) as chosen:
        _apply_copy(chosen, reduction, place)
    _guard_scratch(here, reduction, here.cluster if reduction.in_registers else here.team_name)


def _group(here: KernelCursor, root: Part) -> Expr:
    """How many blocks take the tickets of a map."""
    teams = here.analysis.teams
    return teams.over_grid[root] * teams.blocks_of(root)


def _group_number(here: KernelCursor, root: Part) -> Expr:
    return ZERO if root is here.analysis.kernel else here.block // _group(here, root)


def _publish(here: KernelCursor, reduction: BlockReduction, place: TensorVariable) -> Callable[[], None]:
    """Writes the block's copy to scratch, and returns how the last block goes on."""
    partials = here.function.buffer(
        f"{reduction.tensor.name}_partials", reduction.tensor.dtype, here.analysis.teams.blocks * reduction.size
    )
    if not reduction.in_registers:
        here.out.line(f"{here.team_name}.sync();")
    with _each_value(here, reduction) as (inside, slot):
        here.out.line(
            f"{partials}[{inside.index(here.block * reduction.size + slot)}] = {place.at(inside.index(slot))};"
        )

    def gather() -> None:
        rows = _group(here, reduction.root)
        first = here.index(_group_number(here, reduction.root) * rows * reduction.size)
        arguments = [here.team_name, place.pointer, f"&{partials}[{first}]", str(here.index(rows))]
        arguments += [_shared(here, reduction, reduction)] * reduction.in_registers
        function = f"sd::gather_to_{'registers' if reduction.in_registers else 'shared'}"
        here.out.line(f"{function}<{_combiner(here, reduction)}, {reduction.size}>({', '.join(arguments)});")
        _apply_copy(here, reduction, place)

    return gather


def _finishes_last(here: KernelCursor, root: Part) -> str:
    teams = here.analysis.teams
    outer = [count for axis, count in teams.over_grid.items() if axis in root.ancestors]
    tickets, first = here.function.tickets(product(outer))
    counter = f"&{tickets}[{here.index(first + _group_number(here, root))}]"
    flag = f"sd::shared_at<bool>({here.index(here.analysis.shared[root][0])})"
    return f"sd::finishes_last({here.team_name}, {counter}, {here.index(_group(here, root))}, {flag})"
