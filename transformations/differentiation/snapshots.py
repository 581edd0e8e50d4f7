"""Copies of the values that the backward sweep needs and the forward sweep overwrites."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sdflow.ir import (
    Axis,
    Map,
    Memlet,
    Nest,
    Region,
    Rewriter,
    Statement,
    Tensor,
    declared_names,
    uses_of,
)
from sdflow.symbolic import Expr, Range, Subset, in_bounds, is_view_axis
from sdflow.transformations.differentiation.elementwise import as_elementwise
from sdflow.transformations.differentiation.workspace import Workspace, rewritten

Box = tuple[Expr | Range, ...]


@dataclass
class _Snapshot:
    tensor: Tensor
    statements: list[Statement]
    position: int


class Snapshots:
    """Those of one body. `later` names the tensors that change between its end and its backward sweep."""

    def __init__(self, work: Workspace, statements: Sequence[Statement], later: Collection[str]) -> None:
        self.work, self.later = work, later
        self._changes: dict[str, list[int]] = {}
        for position, statement in enumerate(statements):
            for name in uses_of(statement).changes:
                self._changes.setdefault(name, []).append(position)
        self._taken: dict[tuple[str, int, Box], _Snapshot] = {}

    def is_overwritten(self, name: str, position: int) -> bool:
        """Whether a tensor will have changed since it stood before the statement at this position."""
        return name in self.later or self._changes.get(name, [-1])[-1] >= position

    def overwritten(self, position: int) -> frozenset[str]:
        return frozenset(self.later).union(name for name in self._changes if self.is_overwritten(name, position))

    def reading(self, statement: Statement, position: int) -> Rewriter:
        """Sends a statement's accesses to where the values that stood before a position are found afterwards."""
        names = (name for name in uses_of(statement).tensors if self.is_overwritten(name, position))
        return Rewriter(moves=dict.fromkeys(names, partial(self._moved, statement, position)))

    def replayed(self, nest: Map | Region, position: int, inputs: Collection[str]) -> list[Statement]:
        """A scope that runs again on the values that stood before a position, without touching the new ones."""
        work, spares = self.work, {}
        for name in sorted(name for name in nest.uses.changes if self.is_overwritten(name, position)):
            tensor = work.known[name]
            if name in inputs:
                whole = tuple(map(Range.of, tensor.shape))
                spares[name] = work.copied(name, self._snapshot(tensor, whole, position)).name
            else:
                spares[name] = work.tensor(name, tensor.dtype, *tensor.shape).name
        moves = self.reading(nest, position).moves
        reads = {name: move for name, move in moves.items() if name not in spares}
        return rewritten([nest], Rewriter(names=spares, moves=reads))

    def inserted(self, forward: Sequence[Sequence[Statement]], wanted: Collection[str]) -> list[Statement]:
        """The forward sweep, given as the statements for each position, with the snapshots that are wanted."""
        before: list[list[Statement]] = [[] for _ in range(len(forward) + 1)]
        for snapshot in self._taken.values():
            before[snapshot.position] += snapshot.statements if snapshot.tensor.name in wanted else ()
        return [step for copies, own in zip(before, [*forward, ()], strict=True) for step in (*copies, *own)]

    def _moved(self, statement: Statement, position: int, memlet: Memlet) -> Memlet:
        tensor = self.work.known[memlet.name]
        box = self._box(statement, memlet, tensor)
        parts = zip(memlet.indices, box, strict=True)
        indices = tuple(index - part.start for index, part in parts if isinstance(part, Range))
        return Memlet(self._snapshot(tensor, box, position).name, Subset(indices, memlet.shape), memlet.wcr)

    def _box(self, statement: Statement, memlet: Memlet, tensor: Tensor) -> Box:
        """A part of the tensor that holds the access, and whose size is the same each time."""
        inner = declared_names(statement) if isinstance(statement, Nest) else frozenset[str]()
        axes = {f"_{k}": Axis(f"_{k}", Range.of(extent)) for k, extent in enumerate(memlet.shape)}
        if elementwise := as_elementwise(statement):
            axes = {axis.name: axis for axis in elementwise[0].params}
        is_certain = not isinstance(statement, Nest)
        box: list[Expr | Range] = []
        for index, extent in zip(memlet.indices, tensor.shape, strict=True):
            moving = [name for name in index.symbols if name in inner or is_view_axis(name)]
            if not moving and (is_certain or all(map(self.work.facts.proves, in_bounds([index], [extent])))):
                box.append(index)
            else:
                box.append(_window(index, moving, axes if elementwise or is_certain else {}) or Range.of(extent))
        return tuple(box)

    def _snapshot(self, tensor: Tensor, box: Box, position: int) -> Tensor:
        version = sum(change < position for change in self._changes.get(tensor.name, ()))
        key, subset = (tensor.name, version, box), Subset.of(*box)
        if key not in self._taken:
            with self.work.aside() as statements:
                copy = self.work.computed(f"{tensor.name}_old", tensor[subset.indices], subset.shape)
            self._taken[key] = _Snapshot(copy, statements, position)
        self._taken[key].position = min(self._taken[key].position, position)
        return self._taken[key].tensor


def _window(index: Expr, moving: Sequence[str], axes: Mapping[str, Axis]) -> Range | None:
    """The range of a subscript such as `i + k`, where only `k` moves and has a fixed number of values."""
    axis = axes.get(moving[0]) if len(moving) == 1 else None
    if axis is None or index.coefficient(axis.name) != 1 or axis.range.step != 1 or (axis.length.constant or 0) < 1:
        return None
    start = index.substitute({axis.name: axis.range.start})
    return None if start.is_constant else Range(start, start + axis.length)
