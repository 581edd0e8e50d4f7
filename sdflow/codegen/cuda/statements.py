"""The walk over a kernel's statements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sdflow.analysis.gpu.barriers import Reach
from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda import long_sums, scopes, tiles
from sdflow.codegen.cuda.cursor import Cursor, Label, Team
from sdflow.codegen.cuda.stages import staged
from sdflow.codegen.cuda.updates import assign
from sdflow.ir import Assign, Binding, Branch, Break, Continue, Exit, Loop, Map, Raise, Region, title
from sdflow.symbolic import ZERO, Condition, Expr, equal, expr, less, sym


def write_body(here: Cursor, body: Sequence[Part]) -> None:
    """After a map whose blocks take tickets, `rest` holds open the branch that only the last one takes."""
    with ExitStack() as rest:
        for part in body:
            with here.out.at(part.element.id):
                _wait(here, here.layout.barriers.before.get(part))
                _write(here, part, rest)


def _wait(here: Cursor, reach: Reach | None) -> None:
    if reach:
        here.out.line(f"{here.cluster if reach == 'cluster' else here.team.name}.sync();")


def _write(here: Cursor, part: Part, rest: ExitStack) -> None:
    with _by_whom(here, part) as runner:
        if isinstance(part.statement, Map | Loop):
            location = part.statement.location
            here.out.comment(title(part.statement) + (f"    {location}" if location else ""))
        with staged(runner, part, rest) as inside:
            _statement(inside, part)


@contextmanager
def _by_whom(here: Cursor, part: Part) -> Iterator[Cursor]:
    """Narrows the threads and blocks that run a statement to one, where it changes what they share."""
    roles, teams = here.layout.roles, here.layout.teams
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
def _failing_alone(here: Cursor) -> Iterator[Cursor]:
    """A failure inside goes on from the end of this code, where other threads may be waiting."""
    label = Label("failed")
    with here.ending_at(label):
        yield replace(here, escape=label)


def _statement(here: Cursor, part: Part) -> None:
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
                _wait(here, here.layout.barriers.opening.get(part))
                write_body(scopes.enter(replace(here, labels={**here.labels, part: label}), part), part.bodies[0])
        case Break() | Continue():
            here.out.line("break;" if isinstance(statement, Break) else "continue;")
        case Exit():
            here.out.line(here.jump(here.labels[part.target]))
        case Raise():
            here.fail(here.context.failure(statement.error, statement.message, part.location))
        case _:
            raise AssertionError(f"a kernel cannot run {title(statement)}")


def _loop(here: Cursor, part: Part, loop: Loop) -> None:
    with ExitStack() as blocks:
        if loop.axis is None:
            blocks.enter_context(here.out.block("while (true)"))
        else:
            bounds = [loop.axis.range.start, loop.axis.range.stop, loop.axis.range.step]
            for at, bound in enumerate(bounds):
                if bound.symbols & part.uses.assigned:  # the range is evaluated once
                    name = here.function.namer.fresh("bound")
                    here, bounds[at] = here.define(name, bound), sym(name)
            start, stop, step = bounds
            here = blocks.enter_context(here.counting(loop.axis.name, start, stop, step))
        _wait(here, here.layout.barriers.opening.get(part))
        if loop.axis is None and loop.condition is not None:
            here.out.line(f"if ({here.scalar(~loop.condition)}) break;")
        write_body(scopes.enter(here, part), part.bodies[0])


def _map(here: Cursor, part: Part) -> None:
    teams = here.layout.teams
    if part in teams.over_threads or part in teams.over_cluster or part in teams.over_grid:
        with _my_iterations(here, part) as mine, _failing_alone(mine) as inside:
            _iteration(inside, part)
    elif tile := tiles.find(here, part):
        tile.write(here, write_body)
    else:
        with (
            long_sums.carrying(here, part) as around,
            scopes.in_order(around, part, tiles.pragma(here, part)) as inside,
        ):
            _iteration(inside, part)
            long_sums.carry(inside, part)


def _iteration(here: Cursor, part: Part) -> None:
    _wait(here, here.layout.barriers.opening.get(part))
    with scopes.deriving(here, part) as inside:
        write_body(scopes.enter(inside, part), part.bodies[0])


@contextmanager
def _my_iterations(here: Cursor, part: Part) -> Iterator[Cursor]:
    """The iterations of a parallel map that fall to this thread."""
    teams = here.layout.teams
    share = teams.over_threads.get(part) or teams.over_cluster.get(part)
    with ExitStack() as blocks:
        if share is None:
            unit = here.block // teams.blocks_of(part)
            unit = unit if part is teams.kernel else unit % teams.over_grid[part]
            conditions = [] if teams.over_grid[part] == part.trips else [less(unit, part.trips)]
            here = blocks.enter_context(_block_when(here, conditions))
            yield scopes.at_position(here, part, unit)
            return
        unit = here.block % teams.cluster if part in teams.over_cluster else here.team.rank // share.size
        position, step = unit, expr(share.units)
        if part is teams.kernel:
            position, step = here.block * share.units + unit, teams.blocks * share.units
        conditions = [less(unit, share.units), *([] if share.strides else [less(position, part.trips)])]
        here = blocks.enter_context(_block_when(here, conditions))
        if part in teams.over_threads:
            here = _join_team(here, part, unit)
        if share.strides:
            name = here.function.namer.fresh("turn")
            here, position = blocks.enter_context(here.counting(name, position, part.trips, step)), sym(name)
        elif len(part.params) > 1:
            here, position = here.let("position", position, here.interval(part.trips - 1).hull(here.interval(ZERO)))
        yield scopes.at_position(here, part, position)


@contextmanager
def _block_when(here: Cursor, conditions: Sequence[Condition]) -> Iterator[Cursor]:
    """Braces, with a test if one is needed."""
    test = here.test(conditions)
    with here.out.block(f"if ({test})" if test else ""):
        yield here.assuming(*conditions)


def _join_team(here: Cursor, part: Part, unit: Expr) -> Cursor:
    layout, outer = here.layout, here.team
    share = layout.teams.over_threads[part]
    ordinal = outer.ordinal * share.units + unit
    if share.size == 1:
        return replace(here, team=Team(1, ZERO, ordinal))
    if share.size == outer.size:
        return here
    here, rank = here.let("rank", outer.rank % share.size)
    barriers = f"{share.size}, {layout.first_barriers.get(part)}, {layout.teams.count(part)}"
    value = f"sd::Warps<{barriers}>{{int({here.index(ordinal)}), {here.index(rank)}}}"
    return here.in_team("team", share.size, rank, ordinal, value)
