"""Which maps make an update collide, and how its target moves with them."""

from __future__ import annotations

from enum import Enum, auto

from sdflow.analysis.conflicts import data_symbols, differ, overlap, precedes
from sdflow.analysis.memory_accesses import MemoryAccess, accesses
from sdflow.analysis.schedules import enclosing_maps, schedule_of
from sdflow.ir import Assign, Map, node_of


class Scatter(Enum):
    """How the target of an update changes between the parallel iterations that collide on it."""

    NONE = auto()
    SORTED = auto()
    ANYWHERE = auto()


def collides(update: Assign, scope: Map) -> bool:
    """Whether the element that one iteration of `scope` updates here may be updated by another, here or elsewhere."""
    own = _target(update, scope)
    if own is None or not scope.params:
        return False
    indices = [axis.index for axis in scope.params]
    rivals = (access for access in accesses(scope) if access.tensor == own.tensor and access.mode != "read")
    return any(overlap(own, rival, (precedes if rival.element is own.element else differ)(indices)) for rival in rivals)


def colliding_maps(update: Assign) -> list[Map]:
    """The maps whose iterations collide on an update, outermost first, whatever their schedules."""
    return [scope for scope in reversed(enclosing_maps(node_of(update))) if collides(update, scope)]


def scatter_of(update: Assign, scope: Map) -> Scatter:
    """For an update that collides in `scope`, and in no parallel map around that."""
    target = _target(update, scope)
    assert target is not None
    used = target.subset.symbols
    if from_data := used & data_symbols(target):
        ordered = {name for lookup in target.knowledge.lookups if lookup.sorted for name in lookup.value.symbols}
        return Scatter.SORTED if from_data <= ordered else Scatter.ANYWHERE
    parallel = [outer for outer in colliding_maps(update) if not schedule_of(outer).in_order]
    return Scatter.NONE if used.isdisjoint(_moving(target, parallel)) else Scatter.ANYWHERE


def _target(update: Assign, scope: Map) -> MemoryAccess | None:
    """The update's write, unless each iteration has a tensor of its own."""
    return next((access for access in accesses(update, within=scope) if access.mode != "read"), None)


def _moving(target: MemoryAccess, colliding: list[Map]) -> set[str]:
    """The indices that change with the iterations of the colliding maps."""
    names = {axis.name for scope in colliding for axis in scope.params}
    for scope in target.scopes:
        for derivation in scope.derived if isinstance(scope, Map) else ():
            if not names.isdisjoint(derivation.sources):
                names.update(axis.name for axis in derivation.axes)
    return names
