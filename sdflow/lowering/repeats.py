"""Finds nests that are equal but for their tensors, as a network's layers are, so that one code serves them all."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from sdflow.analysis import facts_at
from sdflow.ir import (
    Assign,
    Binding,
    Call,
    Element,
    Graph,
    Load,
    Map,
    Memlet,
    Nest,
    Raise,
    Search,
    StateGraph,
    Statement,
    Tensor,
    bodies_of,
    declared_names,
    own_bindings,
    title,
)
from sdflow.ir.rewriting import Rewriter
from sdflow.lowering.tensors import is_variable
from sdflow.lowering.updates import UpdateRoute
from sdflow.symbolic import ZERO, Condition, Expr, expr, sym

_SHORT_ROW = 16
"""Vector code may load the whole of a row this short."""


@dataclass(frozen=True)
class Repeat:
    """A map that runs the code of an earlier one. For each tensor there, `tensors` has its own and an offset."""

    original: Map
    tensors: Mapping[str, tuple[str, Expr]]

    def __str__(self) -> str:
        return f"runs the same code as `{title(self.original)}`, on its own tensors"


@dataclass(frozen=True)
class Pattern:
    """A map without its names. `origins` has its outer tensors in order, each with the offset that was taken out."""

    map: Map
    key: Hashable
    origins: Mapping[str, Expr]

    @classmethod
    def of(cls, map_: Map, graph: Graph) -> Pattern | None:
        if not all(body.structured for body in map_.all(StateGraph)) or not all(map(_can_be_renamed, _below(map_))):
            return None
        first_uses = {load.tensor: load for load in reversed(list(_elements(map_)))}
        searched = {each.offsets for inner in map_.all(Map) for each in inner.derived if isinstance(each, Search)}
        order = dict.fromkeys([*(load.tensor for load in _elements(map_)), *sorted(searched), *_own_names(map_)])
        outer = [map_.tensor(name) for name in order if name in map_.uses.tensors]
        corners = {t.name: _corner(t, first_uses[t.name], map_) for t in outer if t.name not in searched}
        names = {name: f"__{number}" for number, name in enumerate(order)}
        moves = {name: partial(_moved, corner) for name, corner in corners.items() if any(at != 0 for at in corner)}
        rewriter = Rewriter({old: sym(new) for old, new in names.items()}, names, moves)
        tensors = tuple((rewriter.apply(tensor), is_variable(tensor, graph)) for tensor in outer)
        origins = {t.name: t.offset(corners[t.name]) if t.name in corners else ZERO for t in outer}
        return cls(map_, (_key(map_, rewriter), tensors, _facts_about(map_)), origins)

    def repeating(self, original: Pattern) -> Repeat:
        pairs = zip(original.origins.items(), self.origins.items(), strict=True)
        return Repeat(original.map, {theirs: (mine, at - their_at) for (theirs, their_at), (mine, at) in pairs})


def decide_repeat(map_: Map, repeat: Repeat) -> None:
    map_.decide(repeat)
    for theirs, mine in zip(_below(repeat.original), _below(map_), strict=True):
        if isinstance(theirs, Assign) and isinstance(mine, Assign) and theirs.node and mine.node:
            mine.node.decide(theirs.node.decision(UpdateRoute))


def outer_symbols(map_: Map) -> frozenset[str]:
    """Those that the map's code may mention, and that get their values outside it."""
    tensors = [*map(map_.tensor, map_.uses.tensors), *(t for nest in map_.all(Nest) for t in nest.tensors.values())]
    return map_.uses.symbols.union(*(tensor.symbols for tensor in tensors)) - declared_names(map_)


def _below(statement: Statement) -> Iterator[Statement]:
    yield statement
    for body in bodies_of(statement):
        for inner in body.statements():
            yield from _below(inner)


def _can_be_renamed(statement: Statement) -> bool:
    """A routine belongs to its node, and renaming does not reach into combiners."""
    combiner = statement.target.wcr if isinstance(statement, Assign) else None
    return not isinstance(statement, Call) and not (combiner and (combiner.combine.loads or combiner.combine.symbols))


def _elements(map_: Map) -> Iterator[Load]:
    for statement in _below(map_):
        if isinstance(statement, Assign | Binding):
            yield from statement.value.loads
            yield from [statement.element] if isinstance(statement, Assign) else []
        elif isinstance(statement, Element):
            values = [binding.value for binding in own_bindings(statement)] + [getattr(statement, "condition", None)]
            yield from (load for value in values if value is not None for load in value.loads)


def _own_names(map_: Map) -> Iterator[str]:
    for statement in _below(map_):
        if isinstance(statement, Nest):
            yield from (*statement.indices, *statement.tensors)
        elif isinstance(statement, Binding):
            yield statement.name


def _corner(tensor: Tensor, element: Load, map_: Map) -> tuple[Expr, ...]:
    """The constant parts of an element's subscripts, as far as another map may be that far off and still be equal."""
    has_short_rows = tensor.ndim and 0 < (tensor.shape[-1].constant or 0) <= _SHORT_ROW
    may_skip = map_.all(Raise) or any(isinstance(each, Search) for inner in map_.all(Map) for each in inner.derived)
    if tensor.name in map_.uses.updates or may_skip:  # Partial results and early loads rely on the tensor's ends.
        return (ZERO,) * tensor.ndim
    corner = tuple(expr(index.offset) for index in element.indices)
    return (*corner[:-1], ZERO) if has_short_rows else corner


def _moved(corner: tuple[Expr, ...], memlet: Memlet) -> Memlet:
    assert memlet.subset is not None
    indices = tuple(index - first for index, first in zip(memlet.indices, corner, strict=True))
    return replace(memlet, subset=replace(memlet.subset, indices=indices))


def _key(statement: Statement, rewriter: Rewriter) -> Hashable:
    """An error names its line, so that is part of the key of whatever may raise one."""
    if isinstance(statement, Assign):
        return rewriter.apply(replace(statement, node=None))
    if isinstance(statement, Binding):
        return rewriter.apply(statement), statement.limit is not None and statement.location
    assert isinstance(statement, Element)
    skipped = ("id", "label", "location", "tensors", *statement.CHILDREN)
    fields = tuple(rewriter.apply(value) for name, value in statement.properties().items() if name not in skipped)
    tensors = tuple(map(rewriter.apply, statement.tensors.values())) if isinstance(statement, Nest) else ()
    lines = [_key(binding, rewriter) for binding in own_bindings(statement)]
    lines += [statement.nearest_location] * isinstance(statement, Raise)
    bodies = tuple(tuple(_key(inner, rewriter) for inner in body.statements()) for body in bodies_of(statement))
    return type(statement).__name__, fields, tensors, tuple(lines), bodies


def _facts_about(map_: Map) -> frozenset[Condition]:
    """All that is known where the map stands and that could bear on its code."""
    symbols, known = set(outer_symbols(map_)), facts_at(map_).conditions
    while True:
        related = frozenset(fact for fact in known if not fact.symbols or not symbols.isdisjoint(fact.symbols))
        if symbols >= (reached := symbols.union(*(fact.symbols for fact in related))):
            return related
        symbols = reached
