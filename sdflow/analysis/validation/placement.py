"""Checks that schedules nest, and that each piece of code can reach the storage that it uses."""

from __future__ import annotations

from collections.abc import Iterator

from sdflow.analysis.gpu import gpu_problems
from sdflow.analysis.memory_accesses import MemoryAccess, accesses, own_accesses
from sdflow.analysis.schedules import enclosing_maps, schedule_of
from sdflow.analysis.validation.check import problem
from sdflow.errors import Refusal
from sdflow.ir import (
    Allocate,
    Copy,
    Effect,
    Element,
    LibraryNode,
    Map,
    Nest,
    Schedule,
    State,
    Storage,
    Swap,
    node_of,
    title,
)

_HIERARCHIES = (
    (Schedule.MPI_RANK, Schedule.CPU_THREAD, Schedule.VECTOR),
    (
        Schedule.MPI_RANK,
        Schedule.GPU_CLUSTER,
        Schedule.GPU_BLOCK,
        Schedule.GPU_WARP,
        Schedule.GPU_THREAD,
        Schedule.VECTOR,
    ),
)
_ON_DEVICE = (Storage.GPU_GLOBAL, Storage.GPU_SHARED)


def schedule_problems(scope: Map) -> Iterator[Refusal]:
    """What is wrong with the schedules and the storage in the whole nest that holds a map."""
    return placement_problems([scope, *enclosing_maps(scope)][-1])


def placement_problems(element: Element) -> Iterator[Refusal]:
    """The same, for all that is in an element that stands in no map."""
    if isinstance(element, Map):
        misnested = list(_nesting(element, None))
        yield from misnested or _host_code(element)
    else:
        yield from _host_element(element)
        for part in _parts(element):
            yield from placement_problems(part)


def nests_in(inner: Schedule, outer: Schedule) -> bool:
    """Whether a map of one schedule may stand in a map of another."""
    if inner.in_order or outer.in_order:
        return True
    return any(outer in levels and inner in levels[levels.index(outer) :] for levels in _HIERARCHIES)


def _nesting(scope: Map, outer: Map | None) -> Iterator[Refusal]:
    schedule = schedule_of(scope)
    if outer is not None and not nests_in(schedule, around := schedule_of(outer)):
        yield problem(
            scope,
            f"`{title(scope)}` cannot run as {schedule} inside `{title(outer)}`, where an iteration is one {around}.",
            "Make the inner map sequential or of a finer level, or give the outer map a coarser one.",
            outer,
        )
        return
    for inner in scope.inner_maps():
        yield from _nesting(inner, outer if schedule.in_order else scope)


def _parts(element: Element) -> list[Element]:
    return [node_of(step) for step in element.steps()] if isinstance(element, State) else list(element.children())


def _host_code(element: Element) -> Iterator[Refusal]:
    if isinstance(element, Map) and schedule_of(element).on_gpu:
        yield from gpu_problems(element)
    elif not isinstance(element, Map) or _involves_gpu(element):
        yield from _host_element(element)
        for part in _parts(element):
            yield from _host_code(part)


def _involves_gpu(scope: Map) -> bool:
    """Whether a map on the host has anything to do with a GPU. Most do not, and need no closer look."""
    if any(scope.tensor(name).storage in _ON_DEVICE for name in scope.uses.tensors):
        return True
    nests = scope.all(Nest)
    if any(tensor.storage in _ON_DEVICE or tensor.owners for nest in nests for tensor in nest.tensors.values()):
        return True
    return any(isinstance(nest, Map) and nest.schedule is not None and nest.schedule.on_gpu for nest in nests)


def declaration_problems(scope: Nest) -> Iterator[Refusal]:
    """For a scope that is in no kernel."""
    for tensor in scope.tensors.values():
        if tensor.storage == Storage.GPU_SHARED or tensor.owners:
            remedy = "Declare it in a GPU map, or store it elsewhere."
            yield problem(scope, f"`{tensor}` is declared outside any GPU kernel.", remedy)


def _host_element(element: Element) -> Iterator[Refusal]:
    yield from declaration_problems(element) if isinstance(element, Nest) else ()
    if isinstance(element, Copy | Effect | Allocate | Swap):
        return
    accessed = accesses(element) if isinstance(element, LibraryNode) else list(own_accesses(element, element))
    remote = [access for access in accessed if element.tensor(access.tensor).storage in _ON_DEVICE]
    if not remote:
        return
    if not isinstance(element, LibraryNode):
        reason = f"Code on the host cannot reach {remote[0]}, which is {element.tensor(remote[0].tensor).storage}."
        yield problem(element, reason, "Give it a GPU schedule, as GpuOffload does, or copy the data to the host.")
    elif local := [access for access in accessed if access not in remote and not _is_passed_by_value(access)]:
        reason = f"{title(element)} has {remote[0]} on the GPU, but {local[0]} on the host."
        yield problem(element, reason, "Keep all its operands in one place, as GpuOffload does.")


def _is_passed_by_value(access: MemoryAccess) -> bool:
    return access.mode == "read" and not access.subset.indices
