"""Which maps make an update collide, and so how it has to be carried out."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from sdflow.analysis.conflicts import data_symbols, differ, overlap, precedes
from sdflow.analysis.memory_accesses import MemoryAccess, accesses
from sdflow.analysis.schedules import enclosing_maps, schedule_of
from sdflow.ir import Assign, Map, Schedule, node_of


class Method(StrEnum):
    """How colliding updates are combined."""

    PLAIN = "a plain update"
    LANES = "one accumulator a vector lane, combined once"
    THREAD_PARTIALS = "one partial a thread, combined in a fixed order"
    SHUFFLES = "shuffles, then shared memory"
    CLUSTER = "distributed shared memory"
    BLOCK_PARTIALS = "partials in scratch, combined in a fixed order"
    COLLECTIVE = "a collective"
    SEGMENTED = "a segmented reduction, with atomics at the ends of chunks"
    ATOMIC = "atomics"


_METHODS = {
    Schedule.VECTOR: Method.LANES,
    Schedule.CPU_THREAD: Method.THREAD_PARTIALS,
    Schedule.GPU_THREAD: Method.SHUFFLES,
    Schedule.GPU_WARP: Method.SHUFFLES,
    Schedule.GPU_BLOCK: Method.BLOCK_PARTIALS,
    Schedule.MPI_RANK: Method.COLLECTIVE,
}


@dataclass(frozen=True)
class Lowering:
    """`maps` are those whose iterations collide, outermost first, whatever their schedules.

    `method` is for the outermost of them that is parallel. A finer one inside it combines its own share first.
    """

    maps: tuple[Map, ...]
    method: Method

    @property
    def parallel(self) -> tuple[Map, ...]:
        return tuple(scope for scope in self.maps if not schedule_of(scope).in_order)


def collides(update: Assign, scope: Map) -> bool:
    """Whether the element that one iteration of `scope` updates here may be updated by another, here or elsewhere."""
    own = _target(update, scope)
    if own is None or not scope.params:
        return False
    indices = [axis.index for axis in scope.params]
    rivals = (touch for touch in accesses(scope) if touch.tensor == own.tensor and touch.mode != "read")
    return any(overlap(own, rival, (precedes if rival.element is own.element else differ)(indices)) for rival in rivals)


def lowering(update: Assign) -> Lowering:
    maps = tuple(scope for scope in reversed(enclosing_maps(node_of(update))) if collides(update, scope))
    parallel = Lowering(maps, Method.PLAIN).parallel
    return Lowering(maps, _method(update, parallel) if parallel else Method.PLAIN)


def _target(update: Assign, scope: Map) -> MemoryAccess | None:
    """The update's write, unless each iteration has a tensor of its own."""
    return next((touch for touch in accesses(update, within=scope) if touch.mode != "read"), None)


def _method(update: Assign, parallel: tuple[Map, ...]) -> Method:
    schedule = schedule_of(parallel[0])
    target = _target(update, parallel[0])
    assert target is not None
    if schedule == Schedule.MPI_RANK:
        return Method.COLLECTIVE
    used = target.subset.symbols
    from_data = used & data_symbols(target)
    if from_data:
        ordered = {name for lookup in target.knowledge.lookups if lookup.sorted for name in lookup.value.symbols}
        return Method.SEGMENTED if from_data <= ordered else Method.ATOMIC
    if not used.isdisjoint(_moving(target, parallel)):
        return Method.ATOMIC
    around = [schedule_of(scope) for scope in enclosing_maps(parallel[0])]
    if schedule == Schedule.GPU_BLOCK and Schedule.GPU_CLUSTER in around:
        return Method.CLUSTER
    spans_grid = schedule.on_gpu and not {Schedule.GPU_BLOCK, Schedule.GPU_CLUSTER} & {*around}
    return Method.BLOCK_PARTIALS if spans_grid else _METHODS.get(schedule, Method.BLOCK_PARTIALS)


def _moving(target: MemoryAccess, colliding: tuple[Map, ...]) -> set[str]:
    """The indices that change with the iterations of the colliding maps."""
    names = {axis.name for scope in colliding for axis in scope.params}
    for scope in target.scopes:
        for derivation in scope.derived if isinstance(scope, Map) else ():
            if not names.isdisjoint(derivation.sources):
                names.update(axis.name for axis in derivation.axes)
    return names
