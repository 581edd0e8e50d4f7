"""Replace jumps by flags, so that each statement can be undone in its turn.

One kind stays: a loop that can end early has `if flag: break` as its last statement.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from sdflow.ir import Branch, Break, Continue, Exit, Load, Loop, Map, Region, Statement, bodies_of
from sdflow.ir.dtypes import BOOL
from sdflow.transformations.differentiation.workspace import Workspace, branching, with_body

_BREAK, _CONTINUE = "<break>", "<continue>"


def without_jumps(work: Workspace, statements: Sequence[Statement], flags: Mapping[str, Load] | None = None) -> None:
    """Write the statements. `flags` has one for each place that a jump can go to."""
    flags = flags or {}
    for position, statement in enumerate(statements):
        work.location, rest = statement.location or work.location, statements[position + 1 :]
        if isinstance(statement, Break | Continue | Exit):
            work.assign(flags[_targets([statement])[0]], True)
            return
        if isinstance(statement, Branch) and any(map(_always_jumps, arms := _arms(statement))):
            _write_branch(work, statement, [arm if _always_jumps(arm) else [*arm, *rest] for arm in arms], flags)
            return
        if isinstance(statement, Branch):
            _write_branch(work, statement, _arms(statement), flags)
        elif isinstance(statement, Loop | Region | Map):
            _write_scope(work, statement, flags)
        else:
            work.add(statement)
        if rest and (targets := _targets([statement])):
            with work.if_(~reduce(or_, (flags[target] for target in targets))):
                without_jumps(work, rest, flags)
            return


def ends_early(loop: Loop) -> bool:
    return _BREAK in _targets(loop.body.statements())


def _arms(branch: Branch) -> list[Sequence[Statement]]:
    return [arm.statements() for arm in bodies_of(branch)]


def _always_jumps(statements: Sequence[Statement]) -> bool:
    return bool(statements) and isinstance(statements[-1], Break | Continue | Exit)


def _targets(statements: Sequence[Statement]) -> list[str]:
    """Where the jumps go that leave these statements."""
    found: list[str] = []
    for statement in statements:
        inside = [target for body in bodies_of(statement) for target in _targets(body.statements())]
        match statement:
            case Break() | Continue():
                found.append(_BREAK if isinstance(statement, Break) else _CONTINUE)
            case Exit():
                found.append(statement.region)
            case _:
                found += [target for target in inside if target not in _own_targets(statement)]
    return list(dict.fromkeys(found))


def _own_targets(statement: Statement) -> tuple[str, ...]:
    if isinstance(statement, Region):
        return (statement.name,)
    return (_BREAK, _CONTINUE) if isinstance(statement, Loop) else ()


def _write_branch(
    work: Workspace, branch: Branch, arms: Sequence[Sequence[Statement]], flags: Mapping[str, Load]
) -> None:
    written = []
    for arm in arms:
        with work.aside() as statements:
            without_jumps(work, arm, flags)
        written.append(statements)
    work.add(branching(branch, *written))


def _write_scope(work: Workspace, nest: Loop | Region | Map, flags: Mapping[str, Load]) -> None:
    targets = _targets(nest.body.statements())
    with work.scope(nest) as frame:
        own = {target: work.register("left", BOOL, False) for target in _own_targets(nest) if target in targets}
        flags = {**flags, **own}
        without_jumps(work, nest.body.statements(), flags)
        if isinstance(nest, Loop) and (endings := [flags[target] for target in targets if target != _CONTINUE]):
            with work.if_(reduce(or_, endings)):
                work.add(Break())
    work.add(with_body(nest, frame.statements, frame.tensors.values()))
