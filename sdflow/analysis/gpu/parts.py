"""The statements of a kernel as a tree, in which each knows its place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from sdflow.analysis.context import facts_at, facts_inside
from sdflow.analysis.schedules import schedule_of
from sdflow.errors import Location, Refusal
from sdflow.ir import (
    Assign,
    Axis,
    Binding,
    Branch,
    Break,
    Call,
    Combiner,
    Continue,
    Element,
    Exit,
    Loop,
    Map,
    Nest,
    Region,
    Scalar,
    Schedule,
    Search,
    Statement,
    Tensor,
    Uses,
    bodies_of,
    uses_of,
)
from sdflow.symbolic import Expr, at_least, maximum, product
from sdflow.symbolic.facts import Facts


@dataclass(frozen=True)
class TensorUse:
    """One access by `part`. `indices` is None for a search's offsets and a library node's operands."""

    part: Part
    tensor: str
    indices: tuple[Expr, ...] | None
    mode: Literal["read", "write", "update"]
    combiner: Combiner | None = None


@dataclass(eq=False)
class Part:
    """A statement, with one list of parts for each of its bodies. `scope` is the nearest scope, itself included."""

    statement: Statement
    parent: Part | None
    scope: Nest
    bodies: list[list[Part]] = field(default_factory=list)

    @classmethod
    def around(cls, kernel: Map) -> Part:
        """The whole grid: a scope whose only statement is the kernel's map."""
        outside = kernel.enclosing(Nest)
        assert outside is not None
        root = cls(Map(), None, outside)
        root.bodies = [[cls._of(kernel, root)]]
        return root

    @classmethod
    def _of(cls, statement: Statement, parent: Part) -> Part:
        part = cls(statement, parent, statement if isinstance(statement, Nest) else parent.scope)
        part.bodies = [[cls._of(inner, part) for inner in body.statements()] for body in bodies_of(statement)]
        return part

    @property
    def children(self) -> list[Part]:
        return [child for body in self.bodies for child in body]

    def walk(self) -> Iterator[Part]:
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def ancestors(self) -> tuple[Part, ...]:
        """The parts around this one, nearest first."""
        return (self.parent, *self.parent.ancestors) if self.parent else ()

    def up_to(self, outer: Part | None) -> list[Part]:
        """This part and those around it that lie inside `outer`, outermost first."""
        path = [self, *self.ancestors]
        return path[: path.index(outer) if outer else -1][::-1]

    @property
    def map(self) -> Map:
        assert isinstance(self.statement, Map)
        return self.statement

    @cached_property
    def schedule(self) -> Schedule | None:
        return schedule_of(self.statement) if isinstance(self.statement, Map) and self.parent else None

    @property
    def params(self) -> tuple[Axis, ...]:
        return self.statement.params if isinstance(self.statement, Map) else ()

    @property
    def iterates(self) -> bool:
        return bool(self.params) or isinstance(self.statement, Loop)

    @cached_property
    def lengths(self) -> tuple[Expr, ...]:
        """How many values each parameter takes."""
        facts = self.facts_outside
        lengths = [facts.simplify(axis.length) for axis in self.params]
        return tuple(length if facts.proves(at_least(length, 0)) else maximum(length, 0) for length in lengths)

    @property
    def trips(self) -> Expr:
        return product(self.lengths)

    @property
    def facts(self) -> Facts:
        """What holds inside the nearest scope."""
        return facts_inside(self.scope)

    @property
    def facts_outside(self) -> Facts:
        return facts_at(self.scope)

    @property
    def uses(self) -> Uses:
        return uses_of(self.statement)

    @cached_property
    def own_accesses(self) -> tuple[TensorUse, ...]:
        """The accesses of the statement itself, without those of its bodies."""
        statement = self.statement
        uses = [
            TensorUse(self, load.tensor, load.indices, "read") for value in _values(statement) for load in value.loads
        ]
        if isinstance(statement, Map):
            uses += [TensorUse(self, d.offsets, None, "read") for d in statement.derived if isinstance(d, Search)]
        elif isinstance(statement, Call):
            uses += [TensorUse(self, name, None, "read") for name in sorted(statement.uses.reads)]
            uses += [TensorUse(self, name, None, "write") for name in sorted(statement.uses.changes)]
        elif isinstance(statement, Assign):
            target = statement.target
            uses.append(TensorUse(self, target.name, target.indices, "update" if target.wcr else "write", target.wcr))
        return tuple(uses)

    @cached_property
    def accesses(self) -> tuple[TensorUse, ...]:
        return self.own_accesses + tuple(use for child in self.children for use in child.accesses)

    def accesses_to(self, tensor: str) -> list[TensorUse]:
        return [use for use in self.accesses if use.tensor == tensor]

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors that the statement declares."""
        return list(self.statement.tensors.values()) if isinstance(self.statement, Nest) else []

    def tensor(self, name: str) -> Tensor:
        return self.scope.tensor(name)

    def owner(self, tensor: str) -> Part | None:
        """The part that declares a tensor; None if it comes from outside the kernel."""
        scope = self.scope.owner_of(tensor)
        return next((part for part in (self, *self.ancestors) if part.statement is scope), None)

    @cached_property
    def names(self) -> frozenset[str]:
        """The symbols that get their values in or below this part."""
        statement = self.statement
        own = statement.indices if isinstance(statement, Nest) else ()
        bound = (statement.name,) if isinstance(statement, Binding) else ()
        return frozenset(own + bound).union(*(child.names for child in self.children))

    def expanded(self, value: Expr, outer: Part | None) -> Expr:
        """A value seen here, with the indices inside `outer` that are split, fused or have one value written out."""
        for part in reversed(self.up_to(outer)):
            for derived in reversed(part.statement.derived) if isinstance(part.statement, Map) else ():
                if not isinstance(derived, Search):
                    value = value.substitute({a.name: v for a, v in zip(derived.axes, derived.values, strict=True)})
            once = (axis for axis in part.params if axis.length == 1)
            value = value.substitute({axis.name: axis.range.start for axis in once})
        return value

    @property
    def target(self) -> Part | None:
        """The loop or region that this jump belongs to."""
        statement = self.statement
        if isinstance(statement, Break | Continue):
            return next(part for part in self.ancestors if isinstance(part.statement, Loop))
        if isinstance(statement, Exit):
            scopes = ((part, part.statement) for part in self.ancestors)
            return next(part for part, scope in scopes if isinstance(scope, Region) and scope.name == statement.region)
        return None

    @cached_property
    def is_closed(self) -> bool:
        """Whether no jump leaves the statement."""
        return not any(part.target in self.ancestors for part in self.walk())

    @property
    def element(self) -> Element:
        statement = self.statement
        element = statement.node if isinstance(statement, Assign | Call) else statement
        return element if isinstance(element, Element) and element.graph else self.scope

    @property
    def location(self) -> Location | None:
        return self.statement.location or self.scope.nearest_location

    def refusal(self, reason: str, remedy: str) -> Refusal:
        return Refusal(reason, self.location, remedy=remedy, element_ids=(self.element.id,))


def _values(statement: Statement) -> list[Scalar]:
    match statement:
        case Assign() | Binding():
            return [statement.value]
        case Map():
            return [binding.value for binding in statement.bindings]
        case Loop() | Branch():
            return [statement.condition] if statement.condition else []
    return []
