"""Give each symbol one binding, which stands before all its uses and in a body round them, and each array one size.

Other symbols live in scalars, and are bound anew where they are used. An array that changes its size gets the largest
that it will have, which a run beforehand measures.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import networkx as nx

from sdflow.analysis.validation.bounds import guards_for, open_obligations
from sdflow.ir import (
    Allocate,
    Binding,
    Branch,
    Break,
    Builder,
    Graph,
    Load,
    Loop,
    Map,
    Nest,
    Raise,
    Region,
    Rewriter,
    State,
    Statement,
    Swap,
    Tasklet,
    Tensor,
    bodies_of,
    const,
    op,
    scalar,
)
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import Condition, Expr, maximum
from sdflow.transformations.core.statements import header_uses, replace_statement, statement_of
from sdflow.transformations.differentiation.activity import nested
from sdflow.transformations.differentiation.jumps import without_jumps
from sdflow.transformations.differentiation.preparing import transformed
from sdflow.transformations.differentiation.slicing import repeated, uses_in
from sdflow.transformations.differentiation.workspace import (
    Workspace,
    body_of,
    branching,
    renamed,
    rewritten,
    with_body,
)


def with_lexical_symbols(work: Workspace, statements: Sequence[Statement]) -> Sequence[Statement]:
    resized = {name for step in nested(statements) if isinstance(step, Allocate) for name in step.uses.writes}
    resized |= {n for s in nested(statements) if isinstance(s, Swap) for n in s.uses.writes if work.known[n].resizable}
    bound = {step.name for step in nested(statements) if isinstance(step, Binding)}
    loose = set(_loose_symbols(statements, bound, frozenset()))
    if not resized and not loose:
        return statements
    work.has_lost_facts = True
    with work.aside() as written:
        limits = _measured(work, statements, [work.known[name] for name in sorted(resized)])
        own = [work.nearest_scope.tensors.pop(name) for name in sorted(resized) if name in work.nearest_scope.tensors]
        whole = work.new_region("sized", statements)
        whole.declare(*own)
        _Rebinding(work, loose | limits.keys(), limits).write([whole], {}, {})
    return written


def _loose_symbols(statements: Sequence[Statement], bound: Collection[str], visible: frozenset[str]) -> Iterator[str]:
    for statement in statements:
        inside = visible.union(statement.indices) if isinstance(statement, Nest) else visible
        yield from (name for name in header_uses(statement).symbols - inside if name in bound)
        for body in bodies_of(statement):
            yield from _loose_symbols(body.statements(), bound, inside)
        if isinstance(statement, Binding):
            yield from visible & {statement.name}
            visible |= {statement.name}


def _measured(work: Workspace, statements: Sequence[Statement], tensors: Sequence[Tensor]) -> dict[str, Expr]:
    """Write a run that finds the largest value of each extent. Arrays that trade their memory share theirs."""
    alike: nx.Graph[str] = nx.Graph()
    alike.add_nodes_from(str(extent) for tensor in tensors for extent in tensor.shape)
    for swap in (step for step in nested(statements) if isinstance(step, Swap) and work.known[step.first].resizable):
        alike.add_edges_from(
            zip(*(map(str, work.known[name].shape) for name in (swap.first, swap.second)), strict=True)
        )
    groups = [(sorted(group), work.register("largest", INT64, 0)) for group in nx.connected_components(alike)]
    largest = {name: holder for names, holder in groups for name in names}
    if not largest:
        return {}
    measuring = transformed(work, statements, partial(_measure, work, largest))
    run = repeated(measuring, [holder.tensor for _, holder in groups], work.known)
    changed = uses_in(run.statements).changes - {holder.tensor for _, holder in groups}
    region = work.new_region("measuring")
    with work.scope(region) as frame:
        names = {}
        for tensor in map(work.known.__getitem__, sorted(changed)):
            if tensor.resizable:
                work.declare([tensor])
            elif tensor.name in run.inputs and tensor.name not in work.tensors:
                names[tensor.name] = work.copied(tensor.name, tensor).name
            else:
                names[tensor.name] = work.tensor(tensor.name, tensor.dtype, *tensor.shape).name
        work.add(*renamed(run.statements, names))
    region = with_body(region, frame.statements, frame.tensors.values())
    inner = [name for nest in region.all(Nest) for t in nest.tensors.values() for name in _own_names(t)]
    work.add(*renamed([region], {name: work.namer.fresh(name) for name in [*inner, *sorted(region.uses.assigned)]}))
    work.learn(work.frames[-1].statements)
    return {name: room for names, holder in groups if (room := maximum(work.bind("room", holder), 0)) for name in names}


def _own_names(tensor: Tensor) -> list[str]:
    return [tensor.name, *map(str, tensor.shape if tensor.resizable else ())]


def _measure(work: Workspace, largest: Mapping[str, Load], statement: Statement) -> None:
    if isinstance(statement, Allocate):
        for symbol, extent in zip(work.known[statement.name].shape, statement.shape, strict=True):
            work.assign(largest[str(symbol)], op("maximum", largest[str(symbol)], extent))
    work.add(statement)


class _Rebinding:
    """`rooms` has the largest value of each symbol that is the extent of a resizable array."""

    def __init__(self, work: Workspace, loose: Collection[str], rooms: Mapping[str, Expr]) -> None:
        self.work, self.loose, self.rooms = work, frozenset(loose), rooms
        self._old_extents: dict[str, list[str]] = {}

    def write(self, statements: Sequence[Statement], holders: dict[str, Load], current: dict[str, Expr]) -> None:
        """`current` has the symbols that hold the loose ones' values here."""
        work = self.work
        for statement in statements:
            work.location = statement.location or work.location
            if isinstance(statement, Loop) and statement.condition and self.loose & statement.condition.symbols:
                self.write(self._tested_inside(statement), holders, current)
                continue
            for name in sorted(header_uses(statement).symbols & holders.keys() - current.keys()):
                current[name] = self._bound(name, holders[name])
            if bodies_of(statement):
                self._write_nested(statement, holders, current)
            else:
                self._write_step(rewritten([statement], Rewriter(current))[0], holders, current)

    def _write_step(self, step: Statement, holders: dict[str, Load], current: dict[str, Expr]) -> None:
        work = self.work
        if isinstance(step, Binding) and step.name in self.loose:
            current[step.name] = work.bind(step.name, step.value, step.limit)
            work.assign(holders[step.name], current[step.name])
        elif isinstance(step, Allocate):
            for name, extent in zip(self._extents(step.name), step.shape, strict=True):
                current[name] = self._bound(name, maximum(extent, 0))
                work.assign(holders[name], current[name])
        else:
            work.add(step)
        if isinstance(step, Swap):
            for first, second in zip(self._extents(step.first), self._extents(step.second), strict=True):
                old = work.register("size", INT64, holders[first])
                work.assign(holders[first], holders[second])
                work.assign(holders[second], old)
                moved = {first: current.pop(second, None), second: current.pop(first, None)}
                current |= {name: symbol for name, symbol in moved.items() if symbol is not None}

    def _write_nested(self, statement: Statement, holders: dict[str, Load], current: dict[str, Expr]) -> None:
        work, header, assigned = self.work, Rewriter(dict(current)), self._assigned([statement])
        staying = {name: symbol for name, symbol in current.items() if name not in assigned}
        if isinstance(statement, Branch):
            arms = []
            for arm in bodies_of(statement):
                with work.aside() as written:
                    self.write(arm.statements(), holders, dict(current))
                arms.append(written)
            work.add(branching(Branch(header.apply(statement.condition), location=statement.location), *arms))
        else:
            assert isinstance(statement, Nest)
            nest = header.apply(replace(statement, body=body_of(()), tensors={}))
            nest.declare(*(self._fixed(tensor) or header.apply(tensor) for tensor in statement.tensors.values()))
            extents = [str(extent) for t in statement.tensors.values() if self._fixed(t) for extent in t.shape]
            own = sorted(statement.body.uses.assigned & self.loose) if isinstance(statement, Map) or not holders else ()
            with work.scope(nest) as frame:
                inner = holders | {name: work.register(name, INT64, 0) for name in dict.fromkeys((*extents, *own))}
                self.write(statement.body.statements(), inner, dict(staying if isinstance(nest, Loop) else current))
            work.add(with_body(nest, frame.statements, frame.tensors.values()))
        current.clear()
        current |= staying

    def _tested_inside(self, loop: Loop) -> list[Statement]:
        """A loop's header cannot bind symbols."""
        assert loop.condition is not None
        body = [branching(Branch(~loop.condition), [Break()]), *loop.body.statements()]
        with self.work.aside() as written:
            without_jumps(self.work, [with_body(loop, body, loop.tensors.values(), condition=const(True))])
        return written

    def _bound(self, name: str, value: Load | Expr) -> Expr:
        return self.work.bind(name, scalar(value), self.rooms[name] + 1 if name in self.rooms else None)

    def _extents(self, tensor: str) -> list[str]:
        return self._old_extents.get(tensor, [])

    def _fixed(self, tensor: Tensor) -> Tensor | None:
        if not tensor.resizable or not tensor.symbols <= self.rooms.keys():
            return None
        self._old_extents[tensor.name] = [*map(str, tensor.shape)]
        return replace(tensor, shape=tuple(self.rooms[str(extent)] for extent in tensor.shape), resizable=False)

    def _assigned(self, statements: Sequence[Statement]) -> set[str]:
        steps = list(nested(statements))
        arrays = uses_in(step for step in steps if isinstance(step, Allocate | Swap)).changes
        return {step.name for step in steps if isinstance(step, Binding)}.union(*map(self._extents, arrays))


def check_unproved_accesses(site: Graph | Region) -> None:
    """A symbol that is bound anew has lost what was known of it, so some subscripts are tested as they are used."""
    assert site.graph is not None
    unproved: dict[Tasklet, list[Condition]] = {}
    for obligation in (obligation for state in site.all(State) for obligation in open_obligations(state)):
        if isinstance(obligation.element, Tasklet) and guards_for(obligation, site.graph) is None:
            unproved.setdefault(obligation.element, []).append(obligation.needed)
    for tasklet, conditions in unproved.items():
        build = Builder(location=tasklet.location)
        for condition in dict.fromkeys(conditions):
            with build.if_(scalar(condition.value) < 0):
                build.add(Raise("IndexError", "index is out of bounds"))
        replace_statement(tasklet, [*build.statements, statement_of(tasklet)])
