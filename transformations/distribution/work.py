"""A map, assignment or library node, seen as iterations that could be shared out and the elements that they touch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from sdflow.analysis import MemoryAccess, accesses, facts_at, facts_inside
from sdflow.analysis.integers import axis_conditions
from sdflow.analysis.propagation import varying_symbols
from sdflow.ir import (
    Assign,
    Axis,
    Call,
    Map,
    Memlet,
    Node,
    Rewriter,
    StateGraph,
    Step,
    bodies_of,
    clone,
    node_of,
    substitute,
)
from sdflow.symbolic import ZERO, Expr, Range, Subset, is_view_axis, view_axis
from sdflow.symbolic.facts import Facts


class Move(NamedTuple):
    """An access goes to another tensor, whose first element is the one at `corner`."""

    tensor: str
    corner: tuple[Expr, ...]

    def __call__(self, memlet: Memlet) -> Memlet:
        indices = tuple(index - at for index, at in zip(memlet.indices, self.corner, strict=True))
        return replace(memlet, tensor=self.tensor, subset=Subset(indices, memlet.shape))


Moves = Mapping[MemoryAccess, Move]


@dataclass(frozen=True, eq=False)
class Work:
    """`axes` are the indices that could be cut. Those of a library node are `_0`, `_1`, ..., across all its ports.

    `folded` are those along which a library node reduces or scans, so that its parts have to be joined.
    """

    step: Step
    accessed: tuple[MemoryAccess, ...]
    axes: tuple[Axis, ...]
    facts: Facts
    folded: frozenset[str] = frozenset()

    @classmethod
    def of(cls, step: Step) -> Work:
        if isinstance(step, Call):
            return _call(step)
        if not isinstance(step, Map):
            return cls(step, tuple(accesses(step)), (), facts_at(node_of(step)))
        nest = perfect_nest(step)
        own = varying_symbols(step)
        sources = {name for node in step.all(Map) for derivation in node.derived for name in derivation.sources}
        axes = (axis for node in nest for axis in node.params if axis.range.step.is_constant)
        free = tuple(axis for axis in axes if own.isdisjoint(axis.range.symbols) and axis.name not in sources)
        return cls(step, tuple(accesses(step)), free, facts_inside(nest[-1]))

    @property
    def node(self) -> Node:
        return node_of(self.step)

    @cached_property
    def varying(self) -> frozenset[str]:
        return varying_symbols(self.step) if isinstance(self.step, Map) else frozenset()

    def is_fixed(self, index: Expr) -> bool:
        """Whether an index is the same in all iterations."""
        return not any(name in self.varying or is_view_axis(name) for name in index.symbols)

    def line(self, index: Expr, axis: Axis) -> tuple[int, Expr] | None:
        """The slope and the intercept of an index that depends on one axis alone, in constant steps."""
        slope = (index.coefficient(axis.name) or ZERO).constant
        if not slope or not self.is_fixed(intercept := index - axis.index * slope):
            return None
        return slope, intercept

    def rebuilt(self, moves: Moves, part: Axis | None = None, shift: Expr = ZERO) -> Step:
        """A copy with its accesses moved, that does only a `part` of one axis. A map then counts from `shift`."""
        if isinstance(self.step, Call):
            return self._rebuilt_call(self.step, moves, part)
        by_place = {(t.tensor, t.subset.indices, t.wcr): move for t, move in moves.items()}

        def moved(memlet: Memlet) -> Memlet:
            move = by_place.get((memlet.name, memlet.indices, memlet.wcr))
            return move(memlet) if move else memlet

        step = Rewriter(moves={access.tensor: moved for access in moves}).apply(clone(self.step))
        if part is None:
            return step
        assert isinstance(step, Map)
        shifted = replace(part, range=Range(part.range.start - shift, part.range.stop - shift, part.range.step))
        for node in perfect_nest(step):
            node.params = tuple(shifted if axis.name == part.name else axis for axis in node.params)
        return substitute(step, {part.name: part.index + shift})

    def _rebuilt_call(self, call: Call, moves: Moves, part: Axis | None) -> Call:
        labels, memlets = (
            call.axis_labels().ports,
            {},
        )
        for (port, memlet), access in zip(call.memlets.items(), self.accessed, strict=True):
            memlet = moves[access](memlet) if access in moves else memlet
            if part is not None and memlet.subset is not None:
                sides = zip(labels[port], memlet.shape, strict=True)
                ranges = (part.range if f"_{label}" == part.name else Range.of(extent) for label, extent in sides)
                memlet = replace(memlet, subset=memlet.subset.view(Subset.of(*ranges)))
            memlets[port] = memlet
        return Call(clone(call.node), memlets)


def steps_in(body: StateGraph) -> Iterator[Step]:
    """The maps, assignments and library nodes that stand in no map."""
    for statement in body.statements():
        if isinstance(statement, Assign | Call | Map):
            yield statement
        else:
            for inner in bodies_of(statement):
                yield from steps_in(inner)


def perfect_nest(outer: Map) -> list[Map]:
    statements = outer.body.statements() if outer.body.structured else ()
    if len(statements) == 1 and isinstance(statements[0], Map) and not (outer.bindings or outer.derived):
        return [outer, *perfect_nest(statements[0])]
    return [outer]


def _call(call: Call) -> Work:
    labels, free, folded = call.axis_labels()
    extents = {
        label: extent
        for port, own in labels.items()
        for label, extent in zip(own, call.memlets[port].shape, strict=True)
    }
    shape = tuple(extents[label] for label in range(len(extents)))
    accessed = []
    for port, operand in call.operands().items():
        subset = Subset(operand.subset.at([view_axis(label) for label in labels[port]]), shape)
        is_output = port in call.node.OUTPUTS
        accessed.append(
            MemoryAccess(operand.tensor.name, subset, "write" if is_output else "read", None, call.node, call.node)
        )
    axes = [Axis(f"_{label}", Range.of(extent)) for label, extent in enumerate(shape)]
    facts = facts_at(call.node).assuming(*(condition for axis in axes for condition in axis_conditions(axis)))
    names = frozenset(axes[label].name for label in folded)
    return Work(call, tuple(accessed), tuple(axes[label] for label in (*free, *folded)), facts, names)
