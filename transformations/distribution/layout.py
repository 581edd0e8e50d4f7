"""Which tensors are blocked and where their rows lie, and which are small enough for every rank to hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sdflow.analysis import facts_inside
from sdflow.ir import Blocked, Graph, Nest, Partition, Swap, Tensor, maps_below
from sdflow.symbolic import ZERO, Expr, equal, sym
from sdflow.symbolic.facts import Facts

NEAR = 64
"""The furthest that a halo reaches, or that rows hang over the ends of a partition."""

Size = tuple[int, int]
"""How an array grows: its number of axes as long as a distributed one, and of axes in all."""


class Decomposition:
    """Tensors go by name, so those outside maps must have different names."""

    def __init__(self, graph: Graph, axes: dict[str, int]) -> None:
        self.graph, self._namer = graph, graph.namer()
        self.first, self.last = self._namer.fresh("is_first"), self._namer.fresh("is_last")
        self.owners = {name: scope for scope in outer_scopes(graph) for name in scope.tensors}
        self.partitions: dict[str, Partition] = {}
        self.blocked: dict[str, Blocked] = {}
        for name, axis in axes.items():
            extent = graph.tensors[name].shape[axis]
            self.blocked[name] = Blocked(axis, self.partition(extent, name).start, extent)
        self._long = [partition.extent for partition in self.partitions.values()]
        self._given = list(axes)

    def tensor(self, name: str) -> Tensor:
        return self.owners[name].tensors[name]

    def partition(self, extent: Expr, hint: str) -> Partition:
        """The partition of this many positions."""
        facts = facts_inside(self.graph)
        for known in self.partitions.values():
            if facts.proves(equal(known.extent, extent)):
                return known
        new = Partition(extent, self._namer.fresh(f"{hint}_start"), self._namer.fresh(f"{hint}_rows"))
        self.partitions[new.start] = new
        return new

    def is_known_at_call(self, value: Expr) -> bool:
        return value.symbols <= self.graph.symbols.keys() - self.graph.body.uses.assigned

    # ---- Sizes ----

    def is_long(self, extent: Expr) -> bool:
        if extent.is_constant:
            return any(other.is_constant and 2 * extent.offset >= other.offset for other in self._long)
        return any(not extent.symbols.isdisjoint(other.symbols) for other in self._long)

    def size(self, shape: Sequence[Expr]) -> Size:
        extents = [extent for extent in shape if extent != 1]
        return sum(map(self.is_long, extents)), len(extents)

    def is_small(self, shape: Sequence[Expr], beside: Iterable[str] = ()) -> bool:
        """Whether an array grows more slowly than the distributed arguments, or than some other blocked tensors.

        Example sizes play no part, so that what is accepted in a small test is accepted at full size.
        """
        others = (*self._given, *beside)
        size = self.size(shape)
        return not size[0] or size < max(self.size(self.tensor(name).shape) for name in others)

    # ---- Places ----

    def placed(self, name: str, axis: int, partition: Partition, offset: Expr | None) -> Blocked | None:
        """Where a tensor's rows could go, if best at `offset` in a partition. None if they must stay together."""
        tensor = self.tensor(name)
        extent, facts = tensor.shape[axis], facts_inside(self.owners[name])
        if tensor.resizable or (extent.is_constant and not self.is_long(extent)):
            return None
        if facts.proves(equal(extent, partition.extent)):
            return Blocked(axis, partition.start, extent)
        if offset is not None and self._may_shift(name, offset):
            ends = overhang(facts, offset, offset + extent - 1, partition)
            if ends is not None:
                return Blocked(axis, partition.start, extent, offset, *ends)
        return Blocked(axis, self.partition(extent, name).start, extent) if self.is_known_at_call(extent) else None

    def block(self, name: str, blocked: Blocked) -> None:
        """Block a tensor, and those that it trades its memory with."""
        self.blocked[name] = blocked
        for swap in self.graph.all(Swap):
            for other in sorted(swap.uses.tensors - self.blocked.keys()) if name in swap.uses.tensors else ():
                self.block(other, blocked)

    def _may_shift(self, name: str, offset: Expr) -> bool:
        """A caller's blocks have no spare rows, and an offset has to last as long as its tensor."""
        owner = self.owners[name]
        if name in self.graph.arguments or any(name in swap.uses.tensors for swap in self.graph.all(Swap)):
            return False
        indices = (index for scope in (owner, *owner.ancestors()) if isinstance(scope, Nest) for index in scope.indices)
        lasting = self.tensor(name).symbols.union(self.graph.symbols, indices) - owner.body.uses.assigned
        return offset.symbols <= lasting

    def frame(self, partition: str, before: int, after: int) -> tuple[Expr, Expr]:
        """The first position that a rank holds, and the one after its last."""
        run = self.partitions[partition]
        return run.low - sym(self.first) * before, run.high + sym(self.last) * after

    def corner(self, name: str, position: Expr | None = None) -> tuple[Expr, ...]:
        """The indices at which a tensor's rows from `position` on begin; by default, those of the rank's block."""
        blocked = self.blocked[name]
        if position is None:
            position = self.frame(blocked.partition, blocked.before, blocked.after)[0]
        return with_axis([ZERO] * self.tensor(name).ndim, blocked.axis, position - blocked.offset)

    def local(self, name: str) -> Tensor:
        """A tensor as one rank holds it."""
        tensor, blocked = self.tensor(name), self.blocked[name]
        low, high = self.frame(blocked.partition, blocked.before, blocked.after)
        return replace(tensor, shape=with_axis(tensor.shape, blocked.axis, high - low), strides=None, blocked=blocked)


def overhang(facts: Facts, lowest: Expr, highest: Expr, partition: Partition) -> tuple[int, int] | None:
    """How far positions may lie before and after a partition's own, unless that is far or unknown."""
    low, high = facts.bounds(lowest)[0], facts.bounds(highest + 1 - partition.extent)[1]
    if low is None or high is None or max(-low, high) > NEAR:
        return None
    return max(-low, 0), max(high, 0)


def with_axis(values: Sequence[Expr], axis: int, value: Expr) -> tuple[Expr, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


def outer_scopes(graph: Graph) -> list[Nest]:
    """The graph, and the loops and regions that stand in no map."""
    inside = {scope for node in maps_below(graph) for scope in node.all(Nest)}
    return [scope for scope in graph.all(Nest) if scope not in inside]
