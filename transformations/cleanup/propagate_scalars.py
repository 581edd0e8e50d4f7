"""PropagateScalars."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sdflow.ir import Assign, Const, Index, Load, Map, Memlet, Scalar, StateGraph, Statement, Uses, bodies_of, uses_of
from sdflow.transformations.cleanup.drafts import Cleanup, Draft, Versions
from sdflow.transformations.core.statements import altered, assigns_in, needed, replace_loads

LARGEST_TREE = 40
"""Expressions of more nodes are left in several statements, to be readable and to keep recursion shallow."""


@dataclass(frozen=True)
class PropagateScalars(Cleanup):
    """Use a value that was just stored instead of loading it again. RemoveDeadCode then takes the needless stores.

    before: y[i] = f(x[i]); z[i] = g(y[i])
    after:  t = f(x[i]); y[i] = t; z[i] = g(t)
    """

    SOUGHT = "load of a known value"

    def fill(self, draft: Draft) -> None:
        _Forwarding(draft).visit(draft.graph.body, {})


class _Known(NamedTuple):
    value: Scalar
    depends_on: frozenset[str]
    stamp: int


class _Forwarding:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.versions = Versions()

    def visit(self, body: StateGraph, known: dict[Load, _Known]) -> None:
        if not body.structured:
            return
        statements = body.statements()
        reloaded = _reloaded_stores(statements) if body.enclosing(Map) else set()
        result: list[Statement] = []
        for position, statement in enumerate(statements):
            if isinstance(statement, Assign):
                result += self._assign(body, statement, known, position in reloaded)
                continue
            self.versions.advance(altered(uses_of(statement)))
            for inner in bodies_of(statement):
                self.visit(inner, dict(known))
            result.append(statement)
        self.draft.set(body, result)

    def _assign(self, body: StateGraph, assign: Assign, known: dict[Load, _Known], reloaded: bool) -> list[Assign]:
        steps = [replace_loads(assign, lambda load: self._lookup(load, known))]
        value, element = steps[0].value, assign.element
        self.versions.advance((element.tensor,))
        if assign.target.wcr:
            return steps
        if not _is_free_to_repeat(value, element, body):
            if not reloaded or _is_private(element, body):
                return steps
            holder = self.draft.new_scalar(body, f"{element.tensor}_value", value.dtype)
            steps, value = [Assign(Memlet.of(holder), value, assign.location), replace(assign, value=holder)], holder
        names = needed(Uses.of(value) | Uses.of(element))
        known[element] = _Known(value, names, self.versions.stamp(names))
        return steps

    def _lookup(self, load: Load, known: dict[Load, _Known]) -> Scalar:
        entry = known.get(load)
        return entry.value if entry and entry.stamp == self.versions.stamp(entry.depends_on) else load


def _is_private(element: Load, body: StateGraph) -> bool:
    return not element.indices and isinstance(body.owner_of(element.tensor), Map)


def _is_free_to_repeat(value: Scalar, element: Load, body: StateGraph) -> bool:
    if isinstance(value, Load) and not value.indices and value != element:
        return _is_private(value, body)
    return isinstance(value, Const | Index)


def _reloaded_stores(statements: Sequence[Statement]) -> set[int]:
    """The positions of the stores whose element is read before anything else changes its tensor."""
    latest: dict[str, tuple[int, Load]] = {}
    reloaded: set[int] = set()
    for position, statement in enumerate(statements):
        if not isinstance(statement, Assign):
            for name in uses_of(statement).changes:
                latest.pop(name, None)
        for assign in assigns_in(statement) if latest else ():
            stores = ((load, latest[load.tensor]) for load in assign.value.loads if load.tensor in latest)
            reloaded.update(at for load, (at, element) in stores if element == load)
        if isinstance(statement, Assign):
            latest[statement.target.name] = position, statement.element
    return reloaded


def fold_single_uses(statements: Sequence[Statement], scalars: Collection[str]) -> list[Statement]:
    """Put the value of each of the `scalars` that is written once and read once in the place of that read."""
    reads: Counter[str] = Counter()
    writes = Counter(name for statement in statements for name in uses_of(statement).changes)
    for statement in statements:
        if isinstance(statement, Assign):
            reads.update(node.tensor for node in statement.value.use_counts().elements() if isinstance(node, Load))
        else:
            reads.update(dict.fromkeys(uses_of(statement).reads, 2))
    versions = Versions()
    result: dict[int, Statement] = {}
    waiting: dict[str, tuple[int, _Known]] = {}

    def folded(load: Load) -> Scalar:
        position, known = waiting.get(load.tensor, (0, None))
        if known is None or known.stamp != versions.stamp(known.depends_on):
            return load
        del result[position]
        return known.value

    for position, statement in enumerate(statements):
        result[position] = statement
        if isinstance(statement, Assign):
            result[position] = assign = replace_loads(statement, folded)
            name = assign.target.name
            if name in scalars and reads[name] == writes[name] == 1 and _is_foldable(assign):
                names = needed(assign.uses)
                waiting[name] = position, _Known(assign.value, names, versions.stamp(names))
        versions.advance(altered(uses_of(statement)))
    return list(result.values())


def _is_foldable(assign: Assign) -> bool:
    return assign.target.wcr is None and assign.value.tree_size <= LARGEST_TREE // 2
