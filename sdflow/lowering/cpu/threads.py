"""Maps over CPU threads: how the iterations are shared out, and partial results or atomics for updates that collide."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from sdflow.analysis import collides, enclosing_maps
from sdflow.analysis.updates import Scatter, scatter_of
from sdflow.analysis.widths import copies_pay
from sdflow.ir import (
    Assign,
    Branch,
    Graph,
    LibraryNode,
    Loop,
    Map,
    Nest,
    Raise,
    Tensor,
    assignments_in,
    declared_names,
    node_of,
    own_bindings,
)
from sdflow.lowering.cpu.memory import needs_buffer
from sdflow.lowering.cpu.targets import can_defer, updates_in
from sdflow.lowering.cpu.vectors import lanes_of
from sdflow.lowering.directives import chosen, directives_at
from sdflow.lowering.polling import Poll
from sdflow.lowering.tensors import is_variable
from sdflow.symbolic import Expr, product, total

WORTHWHILE_OPERATIONS = 12_000
"""Waking the threads takes about as long as this many simple operations."""

_SHARING = {"equal": "in equal shares", "round_robin": "in small chunks, in turn", "dynamic": "in chunks, on demand"}


@dataclass(frozen=True)
class PrivateCopy:
    """Each thread's copy of the part of a tensor that some updates reach. It has the dimensions `varying`."""

    updates: tuple[Assign, ...]
    tensor: Tensor
    varying: tuple[int, ...]

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(self.tensor.shape[axis] for axis in self.varying)


@dataclass(frozen=True)
class ParallelRegion:
    """The threads that run a map, unless it has too few `operations` to be worth waking them.

    copies    the targets of which each thread updates its own copy. These are combined in the order of the threads
    atomic    the other updates that collide
    in_runs   those among them that collect their values for as long as the target stays the same
    can_fail  whether an iteration may raise an error
    watches   whether the first thread, which alone sees Ctrl-C, goes on looking for it while others are still at work
    """

    operations: Expr | None
    sharing: Literal["equal", "round_robin", "dynamic"]
    copies: tuple[PrivateCopy, ...]
    atomic: tuple[Assign, ...]
    in_runs: tuple[Assign, ...]
    can_fail: bool
    watches: bool

    def __str__(self) -> str:
        lines = [f"threads take the iterations {_SHARING[self.sharing]}"]
        lines[0] += f", if {self.operations} > {WORTHWHILE_OPERATIONS}" if self.operations is not None else ""
        copies = (
            f"each thread has partial results for {copy.tensor.name} ({product(copy.shape)} each)"
            for copy in self.copies
        )
        return "\n".join([*lines, *copies])


def parallel_region(map_: Map, graph: Graph) -> ParallelRegion:
    colliding = [update for update in updates_in(map_) if collides(update, map_)]
    copies = tuple(_copies(map_, colliding))
    copied = {node_of(update) for copy in copies for update in copy.updates}
    atomic = tuple(update for update in colliding if node_of(update) not in copied)
    in_runs = tuple(update for update in atomic if _comes_in_runs(update, map_, graph))
    work, is_uneven = _operations(map_), _is_uneven(map_)
    operations = None if work is None or work.is_constant else work
    # Partial results are the same bits in every run only if each thread takes the same iterations.
    uneven_sharing: Literal["round_robin", "dynamic"] = "round_robin" if copies else "dynamic"
    sharing = uneven_sharing if is_uneven else "equal"
    watches = (is_uneven or bool(map_.all(Branch))) and any(element.decision(Poll) for element in map_.body.walk())
    return ParallelRegion(operations, sharing, copies, atomic, in_runs, _can_fail(map_, graph), watches)


def _copies(map_: Map, colliding: Sequence[Assign]) -> Iterator[PrivateCopy]:
    changing = declared_names(map_)
    alike: dict[object, list[Assign]] = {}
    for update in colliding:
        alike.setdefault((update.target.name, update.target.wcr), []).append(update)
    for updates in alike.values():
        columns = zip(*(update.target.indices for update in updates), strict=True)
        varying = (axis for axis, column in enumerate(columns) if len(set(column)) > 1 or column[0].symbols & changing)
        copy = PrivateCopy(tuple(updates), map_.tensor(updates[0].target.name), tuple(varying))
        is_regular = all(scatter_of(update, map_) == Scatter.NONE for update in updates)
        pays = chosen(directives_at(map_).private_copies, is_regular or copies_pay(product(copy.shape), map_))
        if pays and all(can_defer(each, map_) for each in updates):
            yield copy


def _comes_in_runs(update: Assign, map_: Map, graph: Graph) -> bool:
    """Whether the target is at a sorted index, and no inner loop moves it at every step."""
    around = enclosing_maps(node_of(update))
    steps = not update.element.symbols.isdisjoint(axis.name for axis in around[0].params)
    if steps or any(map(lanes_of, around)) or is_variable(map_.tensor(update.target.name), graph):
        return False
    return can_defer(update, map_) and scatter_of(update, map_) == Scatter.SORTED


def _can_fail(map_: Map, graph: Graph) -> bool:
    return any(
        isinstance(element, Raise | LibraryNode)
        or element.decision(Poll)
        or any(binding.limit is not None for binding in own_bindings(element))
        or (isinstance(element, Nest) and any(needs_buffer(element, t, graph) for t in element.tensors.values()))
        for element in map_.walk()
    )


def _is_uneven(map_: Map) -> bool:
    changing = declared_names(map_)
    axes = [axis for inner in map_.all(Map) for axis in inner.params]
    axes += [loop.axis for loop in map_.all(Loop) if loop.axis]
    open_ended = any(loop.axis is None or loop.all(Branch) for loop in map_.all(Loop))
    return open_ended or any(axis.length.symbols & changing for axis in axes)


def _operations(map_: Map) -> Expr | None:
    """Roughly how much work a run of the map is, where that is known before it starts."""
    if _is_uneven(map_) or map_.all(LibraryNode):
        return None
    terms = []
    for step in assignments_in(map_):
        scopes = [scope for scope in node_of(step).ancestors() if scope is map_ or map_ in scope.ancestors()]
        trips = [scope.axis.length for scope in scopes if isinstance(scope, Loop) and scope.axis]
        for scope in scopes:
            if isinstance(scope, Map):
                trips.append(scope.trips // lanes.width + 1 if (lanes := lanes_of(scope)) else scope.trips)
        terms.append(product(trips) * sum(1 for _ in step.value.walk()))
    return total(terms)
