"""Edits that many transformations make: put statements in a place, and find names for new indices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sdflow.analysis import facts_at
from sdflow.ir import (
    Assign,
    Block,
    Call,
    Element,
    Graph,
    Map,
    Namer,
    Nest,
    Node,
    Region,
    State,
    StateGraph,
    Statement,
    Tensor,
    declared_names,
    node_of,
)
from sdflow.symbolic import Expr, at_least, maximum


def visible_symbols(element: Element) -> set[str]:
    """The symbols that may have a value where an element stands."""
    names: set[str] = set()
    for scope in element.ancestors():
        if isinstance(scope, Nest):
            names.update(scope.indices, scope.body.uses.assigned, scope.symbols if isinstance(scope, Graph) else ())
    return names


def index_namer(element: Element) -> Namer:
    """Names for indices that are declared in or around an element. Siblings may repeat them, which keeps them short."""
    tensors = (name for scope in element.ancestors() if isinstance(scope, Nest) for name in scope.tensors)
    return Namer(visible_symbols(element).union(tensors, declared_names(element)))


def not_negative(length: Expr, place: Element) -> Expr:
    """A range's length as a count."""
    is_count = length.offset >= 0 if length.is_constant else facts_at(place).proves(at_least(length, 0))
    return length if is_count else maximum(length, 0)


def element_of(statement: Statement | None) -> Element | None:
    """The handle of a statement that has its place in a graph."""
    if isinstance(statement, Assign | Call):
        return statement.node
    return statement if isinstance(statement, Element) else None


class Place:
    """Where a node or block stands. Take it before moving the element, and `fill` it afterwards."""

    def __init__(self, element: Node | Block) -> None:
        parent, scope = element.parent, element.enclosing(Nest)
        assert isinstance(parent, State | StateGraph) and scope is not None
        self._element, self._parent, self.scope = element, parent, scope
        self._is_bound_in_scope = scope.body.uses.assigned

    def fill(self, statements: Sequence[Statement], tensors: Iterable[Tensor] = ()) -> None:
        """Put statements in the element's place, and declare the tensors that they share."""
        own = {tensor.name: tensor for tensor in tensors}
        if own and not any(tensor.symbols & self._is_bound_in_scope for tensor in own.values()):
            self.scope.declare(*own.values())
            own = {}
        if isinstance(self._parent, State):
            self._fill_state(self._parent, statements, own)
        else:
            self._fill_body(self._parent, statements, own)

    def _fill_state(self, state: State, statements: Sequence[Statement], own: dict[str, Tensor]) -> None:
        assert isinstance(self._element, Node) and isinstance(state.parent, StateGraph)
        steps = [statement for statement in statements if isinstance(statement, Assign | Call | Map)]
        if not own and len(steps) == len(statements):
            state.replace({self._element: steps})
        elif not own and state.parent.structured:
            self._splice(state.parent, statements)
        else:
            scope = Map(tensors=own, body=StateGraph.of(statements), location=self._element.location)
            state.replace({self._element: [scope]})

    def _fill_body(self, body: StateGraph, statements: Sequence[Statement], own: dict[str, Tensor]) -> None:
        if not own and body.structured:
            self._splice(body, statements)
            return
        name = Namer(region.name for region in (body.graph or body).all(Region)).fresh("scope")
        region = Region(name, tensors=own, body=StateGraph.of(statements), location=self._element.location)
        for transition in body.transitions:
            if transition.source is self._element:
                transition.source = region
            if transition.target is self._element:
                transition.target = region
        body.blocks = tuple(region if block is self._element else block for block in body.blocks)

    def _splice(self, body: StateGraph, statements: Sequence[Statement]) -> None:
        old = body.statements()
        at = next(at for at, statement in enumerate(old) if element_of(statement) is self._element)
        body.set_statements([*old[:at], *statements, *old[at + 1 :]])


def call_of(node: Node) -> Call:
    """A library node with its memlets."""
    assert isinstance(node.parent, State)
    call = node.parent.step_of(node)
    assert isinstance(call, Call) and node_of(call) is node
    return call
