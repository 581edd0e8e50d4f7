"""Run all iterations of a large innermost map at once, as array operations.

For a map without races that is one more legal order. It makes the reference usable on inputs of real size.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdflow.ir import Assign, Combiner, Fuse, Map, Search, Split, cached_on_contents
from sdflow.runtime.interpreter.memory import Memory, read, uninitialised, write
from sdflow.symbolic import Expr, sym

WORTHWHILE_TRIPS = 200


@cached_on_contents
def can_run_in_step(node: Map) -> bool:
    """Whether the body is straight-line scalar code, whose updates NumPy can merge."""
    if not node.body.structured or any(tensor.shape for tensor in node.tensors.values()):
        return False
    if any(isinstance(derivation, Search) for derivation in node.derived):
        return False
    return all(isinstance(step, Assign) and _mergeable(step, node) for step in node.body.statements())


def _mergeable(step: Assign, node: Map) -> bool:
    wcr = step.target.wcr
    if wcr is None or step.target.name in node.tensors:
        return True
    return wcr.reorderable and (wcr.operator is not None or not _varies(step, node))


def _varies(step: Assign, node: Map) -> bool:
    return not step.element.symbols.isdisjoint(node.indices)


@dataclass
class _Lanes(Memory):
    """The map's own scalars have one value for each iteration."""

    private: dict[str, Any] = field(default_factory=dict)

    def load(self, tensor: str, indices: tuple[Expr, ...]) -> Any:
        return self.private[tensor] if tensor in self.private else super().load(tensor, indices)


def run_in_step(node: Map, ranges: Sequence[range], outer: Memory) -> None:
    memory = _Lanes(outer.arrays, dict(outer.symbols), outer.distinct)
    grids = np.meshgrid(*(np.arange(r.start, r.stop, r.step) for r in ranges), indexing="ij")
    lanes = {axis.name: grid.ravel() for axis, grid in zip(node.params, grids, strict=True)}
    count = grids[0].size
    for derivation in node.derived:
        assert isinstance(derivation, Split | Fuse)
        memory.symbols.update(lanes)
        kept = np.broadcast_to(in_range(derivation, memory), count)
        lanes |= {axis.name: memory.integer(v) for axis, v in zip(derivation.axes, derivation.values, strict=True)}
        lanes, count = {name: np.broadcast_to(values, count)[kept] for name, values in lanes.items()}, int(kept.sum())
    if not count:
        return
    memory.symbols.update(lanes)
    for binding in node.bindings:
        memory.bind(binding)
    memory.private = {name: read(uninitialised((), t.dtype), ()) for name, t in node.tensors.items()}
    for step in node.body.statements():
        assert isinstance(step, Assign)
        _assign(step, _spread(memory.value(step.value), count), count, memory, _varies(step, node))


def in_range(derivation: Split | Fuse, memory: Memory) -> Any:
    """The tail guard of a derived index."""
    position = memory.integer(derivation.position if isinstance(derivation, Split) else sym(derivation.source))
    length = 1
    for axis in derivation.axes:
        length = length * np.maximum(memory.integer(axis.length), 0)
    return (position >= 0) & (position < length)


def _assign(step: Assign, value: Any, count: int, memory: _Lanes, varies: bool) -> None:
    name, wcr = step.target.name, step.target.wcr
    if name in memory.private:
        memory.private[name] = memory.combined(wcr.combine, memory.private[name], value) if wcr else value
        return
    array, position = memory.arrays[name], memory.place(name, step.target.indices)
    if not varies:
        last = (
            memory.combined(wcr.combine, read(array, position), _fold(wcr, value, count, memory))
            if wcr
            else _take(value, -1)
        )
        write(array, position, last)
    elif wcr:
        getattr(np, str(wcr.operator)).at(array, _spread(position, count), value)
    else:
        write(array, _spread(position, count), value)


def _fold(wcr: Combiner, values: Any, count: int, memory: Memory) -> Any:
    """Pairwise, so that long sums stay accurate."""
    if count == 1:
        return _take(values, 0)
    half = count // 2
    pairs = memory.combined(wcr.combine, _take(values, slice(half)), _take(values, slice(half, 2 * half)))
    total = _fold(wcr, _spread(pairs, half), half, memory)
    return memory.combined(wcr.combine, total, _take(values, -1)) if count % 2 else total


def _spread(value: Any, count: int) -> Any:
    return (
        tuple(_spread(member, count) for member in value) if isinstance(value, tuple) else np.broadcast_to(value, count)
    )


def _take(values: Any, index: int | slice) -> Any:
    return tuple(_take(member, index) for member in values) if isinstance(values, tuple) else values[index]
