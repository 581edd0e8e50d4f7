"""The builder that differentiation writes with, and what it knows of the graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import is_
from typing import Any, TypeVar

from sdflow.analysis import facts_at
from sdflow.ir import (
    Branch,
    Builder,
    Call,
    DType,
    Element,
    Graph,
    Map,
    Nest,
    Operand,
    Region,
    Rewriter,
    Scalar,
    StateGraph,
    Statement,
    Storage,
    Tensor,
    clone,
)
from sdflow.ir.builder import Frame
from sdflow.symbolic import Condition, Expr, ExprLike, Subset, at_least, maximum, sym, view_axis

N = TypeVar("N", bound=Nest)

_UNKNOWN_SIZE = 64


class Workspace(Builder):
    """Statements here stand in no graph, and all tensors have different names.

    known       every tensor by name
    facts       what holds where the statement at hand stands
    guesses     likely values of symbols
    may_assume  whether the graph may be narrowed to sizes like those of its hints
    """

    def __init__(self, site: Graph | Region, may_assume: bool = False) -> None:
        assert site.graph is not None
        super().__init__(site.graph.namer(), site.location)
        self.graph, self.may_assume = site.graph, may_assume
        scopes = (scope for scope in (site, *site.ancestors()) if isinstance(scope, Nest))
        self.known = {name: tensor for scope in scopes for name, tensor in scope.tensors.items()}
        self.facts = self.outer_facts = facts_at(site)
        self.in_map = site.enclosing(Map) is not None
        self.has_lost_facts = False
        self.guesses = self.graph.hints
        self.declare(site.tensors.values())

    def tensor(self, name: str, dtype: Any, *shape: ExprLike, storage: str = Storage.HOST, **more: Any) -> Tensor:
        storage = Storage.REGISTER if self.in_map and not shape else Storage.HOST
        tensor = super().tensor(name, dtype, *shape, storage=storage, **more)
        self.known[tensor.name] = tensor
        return tensor

    def declare(self, tensors: Iterable[Tensor]) -> None:
        """Give tensors to the nearest scope."""
        named = {tensor.name: tensor for tensor in tensors}
        self.known |= named
        self.nearest_scope.tensors.update(named)

    def learn(self, statements: Iterable[Statement]) -> None:
        """Come to know the tensors of the scopes in these statements."""
        scopes = (scope for statement in statements if isinstance(statement, Element) for scope in statement.all(Nest))
        self.known |= {name: tensor for scope in scopes for name, tensor in scope.tensors.items()}

    @property
    def nearest_scope(self) -> Frame:
        return next(frame for frame in reversed(self.frames) if frame.nest)

    @contextmanager
    def scope(self, nest: Nest) -> Iterator[Frame]:
        """Collect new statements and tensors for a scope, without changing or adding it."""
        outside, self.in_map = self.in_map, self.in_map or isinstance(nest, Map)
        try:
            with self._frame(nest) as frame:
                self.declare(nest.tensors.values())
                yield frame
        finally:
            self.in_map = outside

    @contextmanager
    def knowing(self, *conditions: Condition) -> Iterator[None]:
        outside, self.facts = self.facts, self.facts.assuming(*conditions)
        try:
            yield
        finally:
            self.facts = outside

    def holds(self, condition: Condition) -> bool:
        """Whether a condition is proved, or is assumed from now on."""
        if self.facts.proves(condition):
            return True
        hints = self.graph.hints
        if self.may_assume and condition.symbols <= hints.keys() and condition.holds(hints):
            self.graph.assume(condition)
            return True
        return False

    def count(self, length: Expr) -> Expr:
        """A range's length as an extent. What is known further in does not hold where a tensor is declared."""
        return length if self.outer_facts.proves(at_least(length, 0)) else maximum(length, 0)

    def estimate(self, value: Expr) -> int:
        return max(value.evaluate({name: self.guesses.get(name, _UNKNOWN_SIZE) for name in value.symbols}), 0)

    def bytes_of(self, tensors: Iterable[Tensor]) -> int:
        return sum(self.estimate(tensor.size) * tensor.dtype.itemsize for tensor in tensors)

    def fill(self, tensor: Tensor, value: Scalar, wcr: str | None = None) -> Tensor:
        """Write all of a tensor. The value is in terms of the view axes."""
        with self.each(tensor.shape) as position:
            self.assign(tensor[position], at(value, position), wcr)
        return tensor

    def computed(self, name: str, value: Scalar, shape: Sequence[Expr], dtype: DType | None = None) -> Tensor:
        return self.fill(self.tensor(name, value.dtype if dtype is None else dtype, *shape), value)

    def copied(self, name: str, tensor: Tensor) -> Tensor:
        return self.computed(name, elements(tensor), tensor.shape)

    def new_region(self, name: str, statements: Iterable[Statement] = ()) -> Region:
        return Region(self.namer.fresh(name), body=body_of(statements), location=self.location)

    def operands(self, call: Call) -> dict[str, Operand]:
        return {port: Operand(self.known[m.name], m.subset or Subset()) for port, m in call.memlets.items()}


def view_axes(count: int) -> tuple[Expr, ...]:
    return tuple(map(view_axis, range(count)))


def elements(tensor: Tensor) -> Scalar:
    """All of a tensor, in terms of the view axes."""
    return tensor[view_axes(tensor.ndim)]


def at(value: Scalar, position: Sequence[ExprLike]) -> Scalar:
    return value.substitute({f"_{axis}": index for axis, index in enumerate(position)})


def rewritten(statements: Iterable[Statement], rewriter: Rewriter) -> list[Statement]:
    """A rewriter changes elements in place, and these may be in use elsewhere."""
    return [rewriter.apply(clone(statement)) for statement in statements]


def renamed(statements: Iterable[Statement], names: Mapping[str, str]) -> list[Statement]:
    return rewritten(statements, Rewriter({old: sym(new) for old, new in names.items()}, names))


def body_of(statements: Iterable[Statement]) -> StateGraph:
    return StateGraph.of(map(clone, statements))


def _is_same(body: StateGraph, statements: Sequence[Statement]) -> bool:
    return len(body.statements()) == len(statements) and all(map(is_, body.statements(), statements))


def with_body(nest: N, statements: Iterable[Statement], tensors: Iterable[Tensor], **changes: Any) -> N:
    """A scope with the same header, which owns those of the tensors that the statements use."""
    statements, tensors = tuple(statements), tuple(tensors)
    if statements and not changes and _is_same(nest.body, statements) and tensors == tuple(nest.tensors.values()):
        return nest
    body = body_of(statements)
    used = body.uses.tensors | body.uses.symbols
    own = {t.name: t for t in tensors if t.name in used or (t.resizable and t.symbols & used)}
    return replace(nest, id=0, body=body, tensors=own, **changes)


def branching(model: Branch, then: Iterable[Statement], otherwise: Iterable[Statement] = ()) -> Branch:
    then, otherwise = tuple(then), tuple(otherwise)
    if _is_same(model.then, then) and _is_same(model.otherwise, otherwise):
        return model
    return Branch(model.condition, body_of(then), body_of(otherwise), location=model.location)
