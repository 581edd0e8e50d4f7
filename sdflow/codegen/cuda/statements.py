"""The walk over a kernel's statements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sdflow.analysis.gpu.barriers import Reach
from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda import scopes
from sdflow.codegen.cuda.cursor import KernelCursor, Label, Team
from sdflow.codegen.cuda.reductions import reducing
from sdflow.codegen.cuda.tiles import TileWriter
from sdflow.codegen.cuda.updates import assign
from sdflow.codegen.spelling import ctype
from sdflow.ir import Assign, Binding, Branch, Break, Continue, Exit, Loop, Map, Raise, Region, title
from sdflow.lowering.gpu.tiles import Tile, Unrolling
from sdflow.lowering.gpu.updates import CompensatedSums
from sdflow.lowering.polling import Poll
from sdflow.symbolic import ZERO, Condition, Expr, equal, expr, less, sym


def write_body(here: KernelCursor, body: Sequence[Part]) -> None:
    """After a map whose blocks take tickets, `rest` holds open the branch that only the last one takes."""
    with ExitStack() as rest:
        for part in body:
            with here.out.at(part.element.id):
                _wait(here, here.analysis.barriers.before.get(part))
                _write(here, part, rest)


def _wait(here: KernelCursor, reach: Reach | None) -> None:
    if reach:
        here.out.line(f"{here.cluster if reach == 'cluster' else here.team_name}.sync();")


def _write(here: KernelCursor, part: Part, rest: ExitStack) -> None:
    with _by_whom(here, part) as runner:
        if isinstance(part.statement, Map | Loop):
            location = part.statement.location
            here.out.comment(title(part.statement) + (f"    {location}" if location else ""))
        with reducing(runner, part, rest) as inside:
            _statement(inside, part)


@contextmanager
def _by_whom(here: KernelCursor, part: Part) -> Iterator[KernelCursor]:
    """Narrows the threads and blocks that run a statement to one, where it changes what they division."""
    roles, teams = here.analysis.roles, here.analysis.teams
    conditions, runner = [], here
    if not here.in_first_block and roles.by_first_block(part):
        conditions.append(equal(here.block % teams.blocks_of(teams.replicator(part) or part), 0))
        runner = replace(runner, in_first_block=True)
    if here.team.size > 1 and roles.by_leader(part):
        conditions.append(equal(here.team.rank, 0))
        runner = replace(runner, team=Team(1, ZERO, here.team.ordinal))
    if not conditions:
        yield here
        return
    with runner.when(*conditions) as chosen, _failing_alone(chosen) as inside:
        yield inside


@contextmanager
def _failing_alone(here: KernelCursor) -> Iterator[KernelCursor]:
    """A failure inside goes on from the end of this code, where other threads may be waiting."""
    label = Label("failed")
    with here.ending_at(label):
        yield replace(here, escape=label)


def _statement(here: KernelCursor, part: Part) -> None:
    match statement := part.statement:
        case Assign():
            assign(here, part)
        case Binding():
            scopes.bind(here, statement)
        case Map():
            _map(here, part)
        case Loop():
            _loop(here, part, statement)
        case Branch():
            with here.out.block(f"if ({here.scalar(statement.condition)})"):
                write_body(here, part.bodies[0])
            if part.bodies[1]:
                with here.out.block("else"):
                    write_body(here, part.bodies[1])
        case Region():
            label = Label(f"after_{statement.name}")
            with here.ending_at(label), here.out.block():
                _wait(here, here.analysis.barriers.opening.get(part))
                write_body(scopes.enter(replace(here, labels={**here.labels, part: label}), part), part.bodies[0])
        case Break() | Continue():
            here.out.line("break;" if isinstance(statement, Break) else "continue;")
        case Exit():
            here.out.line(here.jump(here.labels[part.target]))
        case Raise():
            here.fail(here.context.failure(statement.error, statement.message, part.location))
        case _:
            raise AssertionError(f"a kernel cannot run {title(statement)}")


def _loop(here: KernelCursor, part: Part, loop: Loop) -> None:
    with ExitStack() as blocks:
        if loop.axis is None:
            (poll,), trip = loop.decided(Poll), here.fresh("trip")
            blocks.enter_context(here.out.block(f"for (unsigned {trip} = 1;; ++{trip})"))
            here.out.line(f"if ({trip} % {poll.period} == 0 && sd::is_halted({here.function.fault()})) return;")
        else:
            bounds = [loop.axis.range.start, loop.axis.range.stop, loop.axis.range.step]
            for at, bound in enumerate(bounds):
                if bound.symbols & part.uses.assigned:  # the range is evaluated once
                    name = here.function.namer.fresh("bound")
                    here, bounds[at] = here.define(name, bound), sym(name)
            start, stop, step = bounds
            here = blocks.enter_context(here.counting(loop.axis.name, start, stop, step))
        _wait(here, here.analysis.barriers.opening.get(part))
        if loop.axis is None and loop.condition is not None:
            here.out.line(f"if ({here.scalar(~loop.condition)}) break;")
        write_body(scopes.enter(here, part), part.bodies[0])


def _map(here: KernelCursor, part: Part) -> None:
    teams = here.analysis.teams
    if part in teams.over_threads or part in teams.over_cluster or part in teams.over_grid:
        with _my_iterations(here, part) as mine, _failing_alone(mine) as inside:
            _iteration(inside, part)
    elif tile := part.map.decision(Tile):
        TileWriter(here, tile).write(here, write_body)
    else:
        _in_order(here, part)


def _in_order(here: KernelCursor, part: Part) -> None:
    (sums,), unrolling = part.map.decided(CompensatedSums), part.map.decision(Unrolling)
    carries = {name: here.fresh(f"{name}_carried") for name in sums.tensors}
    for name, carried in carries.items():
        placement = here.places[name].placement
        here.out.line(f"sd::Carried<{ctype(placement.dtype)}, {placement.span or 1}> {carried};")
    pragma = "" if unrolling is None else "unroll" if unrolling.fully else "unroll 1"
    with scopes.in_order(replace(here, carries={**here.carries, **carries}), part, pragma) as inside:
        _iteration(inside, part)
        for name, carried in inside.carries.items():
            if name in part.uses.updates:
                here.out.line(f"{carried}.step({here.places[name].pointer});")
    for name, carried in carries.items():
        here.out.line(f"{carried}.finish({here.places[name].pointer});")


def _iteration(here: KernelCursor, part: Part) -> None:
    _wait(here, here.analysis.barriers.opening.get(part))
    with scopes.deriving(here, part) as inside:
        write_body(scopes.enter(inside, part), part.bodies[0])


@contextmanager
def _my_iterations(here: KernelCursor, part: Part) -> Iterator[KernelCursor]:
    """The iterations of a parallel map that fall to this thread."""
    teams = here.analysis.teams
    division = teams.over_threads.get(part) or teams.over_cluster.get(part)
    with ExitStack() as blocks:
        if division is None:
            unit = here.block // teams.blocks_of(part)
            unit = unit if part is teams.kernel else unit % teams.over_grid[part]
            conditions = [] if teams.over_grid[part] == part.trips else [less(unit, part.trips)]
            here = blocks.enter_context(_block_when(here, conditions))
            yield scopes.at_position(here, part, unit)
            return
        unit = here.block % teams.cluster if part in teams.over_cluster else here.team.rank // division.size
        position, step = unit, expr(division.units)
        if part is teams.kernel:
            position, step = here.block * division.units + unit, teams.blocks * division.units
        conditions = [less(unit, division.units), *([] if division.strides else [less(position, part.trips)])]
        here = blocks.enter_context(_block_when(here, conditions))
        if part in teams.over_threads:
            here = _join_team(here, part, unit)
        if division.strides:
            name = here.function.namer.fresh("turn")
            here, position = blocks.enter_context(here.counting(name, position, part.trips, step)), sym(name)
        elif len(part.params) > 1:
            here, position = here.let("position", position, here.interval(part.trips - 1).hull(here.interval(ZERO)))
        yield scopes.at_position(here, part, position)


@contextmanager
def _block_when(here: KernelCursor, conditions: Sequence[Condition]) -> Iterator[KernelCursor]:
    """Braces, with a test if one is needed."""
    test = here.test(conditions)
    with here.out.block(f"if ({test})" if test else ""):
        yield here.assuming(*conditions)


def _join_team(here: KernelCursor, part: Part, unit: Expr) -> KernelCursor:
    analysis, outer = here.analysis, here.team
    division = analysis.teams.over_threads[part]
    ordinal = outer.ordinal * division.units + unit
    if division.size == 1:
        return replace(here, team=Team(1, ZERO, ordinal))
    if division.size == outer.size:
        return here
    here, rank = here.let("rank", outer.rank % division.size)
    barriers = f"{division.size}, {analysis.first_barriers.get(part)}, {analysis.teams.count(part)}"
    return here.in_team(
        "team",
        division.size,
        rank,
        ordinal,
        lambda: f"sd::Warps<{barriers}>{{int({here.index(ordinal)}), {here.index(rank)}}}",
    )
