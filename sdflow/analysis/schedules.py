"""The schedule that each map runs with."""

from __future__ import annotations

from sdflow.ir import Element, Map, Schedule, Storage, cached_on_graph


@cached_on_graph
def schedule_of(scope: Map) -> Schedule:
    """A map's own schedule, or else the one inferred for it.

    Inside a map that runs on a GPU or on CPU threads, and around a map that has a parallel schedule, it is sequential.
    Otherwise an outermost map spans the GPU's grid if it touches GPU memory, and is shared among CPU threads if not.
    """
    if scope.schedule is not None:
        return scope.schedule
    around = (schedule_of(outer) for outer in enclosing_maps(scope))
    if not scope.params or any(not s.in_order and s != Schedule.MPI_RANK for s in around) or _holds_parallel(scope):
        return Schedule.SEQUENTIAL
    return Schedule.GPU_THREAD if _touches_gpu_memory(scope) else Schedule.CPU_THREAD


def enclosing_maps(element: Element) -> list[Map]:
    """The maps around an element, nearest first."""
    return [outer for outer in element.ancestors() if isinstance(outer, Map)]


def maps_from(element: Element) -> list[Map]:
    """The same, after the element itself if that is a map."""
    return [scope for scope in (element, *element.ancestors()) if isinstance(scope, Map)]


def on_gpu(element: Element) -> bool:
    """Whether an element is a kernel's map, or stands inside one."""
    return any(schedule_of(node).on_gpu for node in maps_from(element))


def _holds_parallel(scope: Map) -> bool:
    return any(
        (inner.schedule is not None and not inner.schedule.in_order and inner.schedule != Schedule.VECTOR)
        or _holds_parallel(inner)
        for inner in scope.inner_maps()
    )


def _touches_gpu_memory(scope: Map) -> bool:
    owners = ((scope.owner_of(name), name) for name in scope.uses.tensors)
    return any(owner is not None and owner.tensors[name].storage == Storage.GPU_GLOBAL for owner, name in owners)
