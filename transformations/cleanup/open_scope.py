"""OpenScope."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from sdflow.errors import Refusal
from sdflow.ir import (
    Block,
    Branch,
    Const,
    Exit,
    Graph,
    Map,
    Region,
    StateGraph,
    Statement,
    bodies_of,
    body_around,
    nest_around,
    rename,
    title,
)
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured
from sdflow.transformations.core.statements import replace_statement

Wrapper = Map | Region | Branch


@dataclass(frozen=True)
class OpenScope(Transformation[Wrapper]):
    """Put the contents of a scope that does nothing itself in its place.

    That is a map without parameters, a branch on a constant, or a region whose exits an `else` can replace.

    before: map i: (map: a; b); c
    after:  map i: a; b; c
    """

    def sites(self, graph: Graph) -> Iterator[Wrapper]:
        for element in reversed(list(graph.walk())):
            if isinstance(element, Map | Region | Branch) and _is_wrapper(element):
                yield element

    def check(self, graph: Graph, site: Wrapper) -> Refusal | None:
        if not _is_wrapper(site) or not body_around(site).structured:
            return Refusal(f"{title(site)} is not a plain scope in structured control flow.")
        if isinstance(site, Branch):
            return None if site.then.structured and site.otherwise.structured else Refusal("an arm is unstructured.")
        if refusal := is_structured(site):
            return refusal
        if isinstance(site, Region) and not _needs_no_exits(site.body.statements(), site):
            return Refusal(f"{title(site)} is left early, from a loop or from a branch that may also go on.")
        changing = nest_around(site).body.uses.assigned.union(site.indices)
        for tensor in site.tensors.values():
            if not tensor.resizable and tensor.symbols & changing:
                return Refusal(f"the size of {tensor.name} is not known outside {title(site)}.")
        return None

    def rewrite(self, graph: Graph, site: Wrapper) -> None:
        if isinstance(site, Branch):
            assert isinstance(site.condition, Const)
            replace_statement(site, (site.then if site.condition.value else site.otherwise).statements())
            return
        outer = nest_around(site)
        _rename_apart(graph, site)
        statements: list[Statement] = [*(site.bindings if isinstance(site, Map) else ()), *site.body.statements()]
        if isinstance(site, Region):
            statements = _without_exits(statements, site)
        outer.declare(*site.tensors.values())
        replace_statement(site, statements)


def _is_wrapper(element: Wrapper) -> bool:
    if isinstance(element, Map):
        return not (element.params or element.derived or element.schedule)
    return isinstance(element, Region) or isinstance(element.condition, Const)


def _leaves(statement: object, region: Region) -> bool:
    return isinstance(statement, Exit) and statement.region == region.name


def _may_leave(statement: Statement, region: Region) -> bool:
    return isinstance(statement, Block) and any(_leaves(jump, region) for jump in statement.all(Exit))


def _always_leaves(arm: StateGraph, region: Region) -> bool:
    last = arm.statements()[-1] if arm.structured and arm.statements() else None
    return _leaves(last, region) or (
        isinstance(last, Branch) and all(_always_leaves(a, region) for a in bodies_of(last))
    )


def _needs_no_exits(statements: Sequence[Statement], region: Region) -> bool:
    """Whether what follows each exit can move into one arm of the branch around that."""
    at = next((at for at, statement in enumerate(statements) if _may_leave(statement, region)), None)
    if at is None or _leaves(statements[at], region):
        return True
    branch, rest = statements[at], statements[at + 1 :]
    if not isinstance(branch, Branch) or not all(arm.structured for arm in bodies_of(branch)):
        return False
    if rest and not any(_always_leaves(arm, region) for arm in bodies_of(branch)):
        return False
    return all(_needs_no_exits([*arm.statements(), *rest], region) for arm in bodies_of(branch))


def _without_exits(statements: Sequence[Statement], region: Region) -> list[Statement]:
    at = next((at for at, statement in enumerate(statements) if _may_leave(statement, region)), len(statements))
    if at == len(statements) or _leaves(statements[at], region):
        return list(statements[:at])
    for arm in bodies_of(statements[at]):
        rest = () if _always_leaves(arm, region) else statements[at + 1 :]
        arm.set_statements(_without_exits([*arm.statements(), *rest], region))
    return list(statements[: at + 1])


def _rename_apart(graph: Graph, site: Map | Region) -> None:
    """Names that come out of the scope must be free. A bound symbol comes out as far as the nearest map."""
    own = {*site.indices, *site.tensors, *(site.body.uses.assigned if isinstance(site, Map) else ())}
    own.update(*(tensor.symbols for tensor in site.tensors.values() if tensor.resizable))
    clashes: set[str] = set()
    for inner, around in pairwise((site, *site.ancestors())):
        if isinstance(around, StateGraph):
            # The statement that holds the site is one of those that the census counts.
            declared, within = around.census.declared, site.declared_names
            clashes.update(name for name in own if declared[name] > (name in within))
        elif isinstance(around, Branch):
            clashes |= own & (around.otherwise if inner is around.then else around.then).declared_names
        elif isinstance(around, Map):
            break
    if clashes:
        namer = graph.namer()
        rename(site, {name: namer.fresh(name) for name in sorted(clashes)})
