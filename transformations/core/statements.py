"""Questions about bodies read as lists of statements: what they hold, what they use, and what may pass what."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sdflow.errors import Refused
from sdflow.ir import (
    Assign,
    Binding,
    Branch,
    Break,
    Continue,
    Element,
    Exit,
    Graph,
    Load,
    Map,
    Nest,
    Raise,
    Scalar,
    State,
    StateGraph,
    Statement,
    Transition,
    Uses,
    bodies_of,
    body_around,
    cached_on_contents,
    own_bindings,
    uses_of,
)
from sdflow.transformations.core.base import Site, Transformation


def attempt(step: Transformation[Site], graph: Graph, site: Site) -> bool:
    """Apply a step if it is legal, and say whether it was."""
    try:
        step.apply(graph, site)
    except Refused:
        return False
    return True


def structured_bodies(nest: Nest) -> list[StateGraph]:
    """The bodies in a scope that read as statements, outer ones first."""
    return [body for body in _bodies_below(nest) if body.structured]


def _bodies_below(element: Element) -> Iterator[StateGraph]:
    if isinstance(element, StateGraph):
        yield element
    for child in element.nodes if isinstance(element, State) else element.children():
        if child.CHILDREN:
            yield from _bodies_below(child)


def positions(body: StateGraph) -> Mapping[Any, int]:
    """Where each node and block stands among the statements."""
    return body.positions()


def statement_of(element: Element) -> Statement:
    body = body_around(element)
    return body.statements()[positions(body)[element]]


def replace_statement(old: Element, new: Iterable[Statement]) -> None:
    body = body_around(old)
    statements, at = body.statements(), positions(body)[old]
    body.set_statements([*statements[:at], *new, *statements[at + 1 :]])


def set_if_changed(body: StateGraph, statements: Sequence[Statement]) -> None:
    if tuple(statements) != body.statements():
        body.set_statements(statements)


def assigns_in(statement: Statement) -> Iterator[Assign]:
    """Every scalar assignment in a statement, in order, but for those in unstructured bodies."""
    if isinstance(statement, Assign):
        yield statement
    for body in bodies_of(statement):
        for inner in body.statements() if body.structured else ():
            yield from assigns_in(inner)


def replace_loads(assign: Assign, change: Callable[[Load], Scalar]) -> Assign:
    value = assign.value.map(lambda node: change(node) if isinstance(node, Load) else node)
    return assign if value is assign.value else replace(assign, value=value)


def header_uses(statement: Statement) -> Uses:
    """What a statement uses outside its bodies."""
    if isinstance(statement, Nest):
        shapes = frozenset().union(*(tensor.symbols for tensor in statement.tensors.values() if not tensor.resizable))
        return statement.header_uses | Uses(symbols=shapes)
    return Uses.of(statement.condition) if isinstance(statement, Branch) else uses_of(statement)


def needed(uses: Uses) -> frozenset[str]:
    """The tensors and symbols whose values matter."""
    return uses.reads | uses.symbols


def altered(uses: Uses) -> frozenset[str]:
    """The tensors and symbols whose values may be different afterwards."""
    return uses.writes | uses.updates | uses.assigned


class Effects:
    """What a growing set of statements needs and alters."""

    def __init__(self, statements: Iterable[Statement] = ()) -> None:
        self.needed: set[str] = set()
        self.altered: set[str] = set()
        for statement in statements:
            self.add(statement)

    def add(self, statement: Statement) -> None:
        uses = uses_of(statement)
        self.needed |= needed(uses)
        self.altered |= altered(uses)

    def meets(self, statement: Statement) -> bool:
        """Whether the order between these statements and another is fixed."""
        reads, writes, updates, symbols, assigned = uses_of(statement)
        changes = (*writes, *updates, *assigned)
        return not (self.altered.isdisjoint((*reads, *symbols, *changes)) and self.needed.isdisjoint(changes))

    def shared_with(self, statement: Statement) -> set[str]:
        """The names that fix the order between these statements and another."""
        uses = uses_of(statement)
        changes = altered(uses)
        return self.altered.intersection(needed(uses) | changes) | self.needed.intersection(changes)


def may_jump(statement: Statement) -> bool:
    """Whether what follows might be skipped on purpose, by a jump or an explicit error."""
    return isinstance(statement, Element) and not isinstance(statement, Map) and _holds_jump(statement)


def may_stop(statement: Statement) -> bool:
    """Whether the statement holds any jump or error, or checks an index."""
    if isinstance(statement, Binding):
        return statement.limit is not None
    return isinstance(statement, Element) and (_holds_jump(statement) or _checks_index(statement))


@cached_on_contents
def _holds_jump(element: Element) -> bool:
    return isinstance(element, Break | Continue | Exit | Raise) or any(map(_holds_jump, _control_parts(element)))


@cached_on_contents
def _checks_index(element: Element) -> bool:
    bindings = own_bindings(element)
    return any(binding.limit is not None for binding in bindings) or any(map(_checks_index, _control_parts(element)))


def _control_parts(element: Element) -> Iterable[Element]:
    return [node for node in element.nodes if node.CHILDREN] if isinstance(element, State) else element.children()


def user_count(name: str, body: StateGraph) -> int:
    """How many of the statements use a tensor."""
    return len(body.census.users_of(name))


def span_of_users(name: str, body: StateGraph) -> range:
    """The positions of a run of statements that holds all those that use a tensor."""
    users = body.census.users_of(name)
    if any(isinstance(user, Transition) for user in users):
        return range(len(body.statements()))
    found = [positions(body)[user] for user in users]
    return range(min(found), max(found) + 1) if found else range(0)


def is_confined(name: str, element: Element) -> bool:
    """Whether a tensor is a temporary of fixed size that nothing outside the element uses."""
    owner = element.owner_of(name)
    if owner is None or owner.tensors[name].resizable or (isinstance(owner, Graph) and name in owner.interface):
        return False
    inner = element
    for outer in element.ancestors() if element is not owner else ():
        if _used_beside(name, inner, outer):
            return False
        if outer is owner:
            break
        inner = outer
    return True


def _used_beside(name: str, inner: Element, outer: Element) -> bool:
    match outer:
        case StateGraph():
            return not outer.structured or user_count(name, outer) > 1
        case Branch():
            other_arm = outer.otherwise if inner is outer.then else outer.then
            return name in other_arm.uses.tensors or name in header_uses(outer).reads
        case Nest():
            return name in outer.header_uses.reads
    return False


def undeclare(element: Element, names: Iterable[str]) -> None:
    """Remove tensors from whichever scopes around the element own them."""
    gone = set(names)
    for scope in (element, *element.ancestors()):
        if isinstance(scope, Nest) and not gone.isdisjoint(scope.tensors):
            scope.undeclare(*gone)


def header_bindings(
    statements: Sequence[Statement], tensors: Iterable[str]
) -> tuple[tuple[Binding, ...], list[Statement]]:
    """Split off the bindings that could come first, so that gathers leave the body a single state."""
    assignments = Counter(name for statement in statements for name in uses_of(statement).assigned)
    header: list[Binding] = []
    rest: list[Statement] = []
    unready, is_open = set(tensors), True
    for statement in statements:
        uses = uses_of(statement)
        is_ready = is_open and unready.isdisjoint(needed(uses))
        if isinstance(statement, Binding) and is_ready and assignments[statement.name] == 1:
            header.append(statement)
            continue
        rest.append(statement)
        unready |= altered(uses)
        is_open &= not may_jump(statement)
    return tuple(header), rest
