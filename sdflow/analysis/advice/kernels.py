"""Advice on a GPU kernel."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sdflow.analysis.advice.findings import Advice, Mend, MendStep, Usage
from sdflow.analysis.advice.warps import WarpAccess, warp_accesses
from sdflow.analysis.gpu import geometry
from sdflow.analysis.gpu.kernel import analyze
from sdflow.analysis.gpu.parts import Part
from sdflow.analysis.kernel_names import kernel_names
from sdflow.analysis.schedules import maps_from, schedule_of
from sdflow.analysis.tiles.kernel import is_tile_kernel
from sdflow.analysis.traffic import runs, typical
from sdflow.ir import WARP_SIZE, Device, Element, Map, Nest, Schedule, Storage, Tasklet, Tensor, maps_below, title

_WASTEFUL = 2
"""An access is reported if it takes this many times the transactions that it needs..."""
_NOTICEABLE = 0.1
"""...and its excess is this share of all the kernel's transactions in that memory."""
_SHORT_ROW_BYTES = 64

_LOW_OCCUPANCY = 0.25
_LONG_THREAD = 1024
"""A grid that leaves the device idle is reported if each thread runs this many statements."""
_HARMLESS_SPILL_BYTES = 16
_LIBRARY_STACK_BYTES = 64
"""Math routines keep this much in local memory, for paths that are rarely taken."""

_REGISTER_GRANULE, _RESERVED_SHARED_BYTES, _MOST_RESIDENT_BLOCKS = 8, 1024, 32


class Occupancy(NamedTuple):
    """The share of a multiprocessor's threads that can be resident, and what limits it."""

    share: float
    limit: str


def occupancy(device: Device, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    threads += -threads % WARP_SIZE
    registers += -registers % _REGISTER_GRANULE
    blocks = {
        "threads": min(_MOST_RESIDENT_BLOCKS, device.threads_per_multiprocessor // threads),
        "registers": device.registers_per_multiprocessor // (max(registers, 1) * threads),
        "shared memory": device.shared_bytes_per_multiprocessor // (shared_bytes + _RESERVED_SHARED_BYTES),
    }
    limit = min(blocks, key=blocks.__getitem__)
    return Occupancy(blocks[limit] * threads / device.threads_per_multiprocessor, limit)


def kernel_advice(kernel: Map, usage: Usage | None = None) -> list[Advice]:
    """Without the compiler's `usage`, nothing is said of registers."""
    assert kernel.graph is not None
    if is_tile_kernel(kernel):
        return []
    accesses, alone = warp_accesses(kernel), list(_one_thread(kernel))
    found = [
        *alone,
        *(_uncoalesced(a) for a in _wasteful(accesses, Storage.GPU_GLOBAL) if not _reads_short_rows(a)),
        *map(_bank_conflicts, _wasteful(accesses, Storage.GPU_SHARED)),
        *(_spills(kernel, usage) if usage else ()),
        *(() if alone else _low_occupancy(kernel, kernel.graph.device, usage)),
    ]
    name = kernel_names(kernel.graph).get(kernel.id, "")
    return [dataclasses.replace(advice, kernel=name) for advice in found]


def _wasteful(accesses: Sequence[WarpAccess], storage: Storage) -> Iterable[WarpAccess]:
    """The worst access to each tensor."""
    own = sorted((access for access in accesses if access.tensor.storage == storage), key=lambda access: access.excess)
    total = sum(access.requests * access.transactions for access in own)
    bad = (a for a in own if a.transactions >= _WASTEFUL * a.least and a.excess >= _NOTICEABLE * total)
    # One sector more than the least is a matter of alignment.
    return {a.tensor.name: a for a in bad if a.transactions > a.least + 1 or storage == Storage.GPU_SHARED}.values()


def _reads_short_rows(access: WarpAccess) -> bool:
    """The reads of a point's other coordinates find its sectors in the L1 cache."""
    tensor = access.tensor
    row = typical(tensor.shape[-1], access.use.part.scope) if tensor.ndim > 1 else None
    return access.use.mode == "read" and row is not None and row * tensor.dtype.itemsize <= _SHORT_ROW_BYTES


def _spelled(access: WarpAccess) -> str:
    verb = {"read": "reads", "write": "writes", "update": "updates"}[access.use.mode]
    return f"A warp {verb} {access.tensor[access.use.indices or ()]}"


def _uncoalesced(access: WarpAccess) -> Advice:
    part, counts = access.use.part, f"{access.transactions:.3g} sectors, where {access.least:.3g} would do"
    return Advice(
        "uncoalesced access",
        f"{_spelled(access)} in {counts}: neighbouring threads are {abs(access.stride):,} bytes apart.",
        "Let the last parameter of the thread map run along the tensor's rows, or stage a tile in shared memory.",
        (part.element.id,),
        part.location,
        mends=tuple(_coalescing_mends(part.element, access.tensor)),
    )


def _coalescing_mends(statement: Element, tensor: Tensor) -> Iterator[Mend]:
    around = maps_from(statement)
    threads = next((node for node in around if schedule_of(node) == Schedule.GPU_THREAD), None)
    if threads is None:
        return
    names = [axis.name for axis in threads.params]
    for last in names[:-1]:
        yield (MendStep("PermuteMap", {"order": [*(n for n in names if n != last), last]}, threads.id),)
    yield from _spreading_mends(threads)
    yield (MendStep("ChangeLayout", {"order": _order(tensor)[::-1]}, tensor.name),)
    for outer in around[around.index(threads) + 1 :][:1]:
        staging = {"tensor": tensor.name, "storage": "gpu_shared", "pad": 1}
        yield MendStep("CacheLocally", staging, outer.id), _scheduled(None, Schedule.GPU_THREAD)


def _spreading_mends(threads: Map) -> Iterator[Mend]:
    """Give the threads to the maps inside a thread map."""
    if inner := [node for node in maps_below(threads) if node.params and schedule_of(node) == Schedule.SEQUENTIAL]:
        yield (MendStep("CollapseMaps", {}, [threads.id, inner[0].id]),)
        yield _scheduled(threads, Schedule.GPU_WARP), *(_scheduled(node, Schedule.GPU_THREAD) for node in inner)


def _bank_conflicts(access: WarpAccess) -> Advice:
    part, tensor = access.use.part, access.tensor
    pads = dict.fromkeys(max(size // tensor.dtype.itemsize, 1) for size in (4, 8, 16))
    return Advice(
        "bank conflicts",
        f"{_spelled(access)} in {access.transactions:.3g} turns, where {access.least:.3g} would do: "
        "its threads meet in the same banks of shared memory.",
        "Pad the tensor's rows, or transpose it.",
        (part.element.id,),
        part.location,
        mends=(
            *((MendStep("ChangeLayout", {"order": _order(tensor), "pad": pad}, tensor.name),) for pad in pads),
            (MendStep("ChangeLayout", {"order": _order(tensor)[::-1]}, tensor.name),),
        ),
    )


def _order(tensor: Tensor) -> list[int]:
    """The dimensions from the slowest to the contiguous one."""
    strides = [stride.constant for stride in tensor.strides or ()]
    dimensions = list(range(tensor.ndim))
    return sorted(dimensions, key=lambda at: -(strides[at] or 0)) if strides and None not in strides else dimensions


def _one_thread(kernel: Map) -> Iterator[Advice]:
    plan = analyze(kernel)
    if plan.teams.threads == 1 and _statements(kernel, kernel) >= WARP_SIZE:
        mends = tuple((_scheduled(node, Schedule.GPU_THREAD),) for node in kernel.all(Map)[1::-1] if node.params)
        finding = "Each block has one thread, so 31 lanes of its warp are idle."
        yield Advice("one thread", finding, "Schedule a map as gpu_thread.", (kernel.id,), kernel.location, mends=mends)
    for part in plan.kernel.walk():
        is_outermost = isinstance(part.statement, Nest) and not any(map(plan.roles.by_leader, part.ancestors[:-1]))
        if is_outermost and plan.roles.by_leader(part) and _statements(part.element, part.element) >= WARP_SIZE:
            yield _done_alone(part, plan.teams.size(plan.teams.team_of(part)))


def _done_alone(part: Part, team: int) -> Advice:
    scope = part.element
    first = [] if isinstance(scope, Map) else [MendStep("LoopToMap", {}, scope.id)]
    mends = [(*first, _scheduled(scope if isinstance(scope, Map) else None, Schedule.GPU_THREAD))]
    return Advice(
        "one thread",
        f"The first thread runs all of {title(scope)}, while {team - 1:,} others wait.",
        "Schedule it as gpu_thread.",
        (scope.id,),
        part.location,
        mends=tuple(mends),
    )


def _statements(scope: Element, root: Element) -> int:
    """How many statements one run of `root` executes in `scope`."""
    return sum(runs(tasklet, root) or 0 for tasklet in scope.all(Tasklet))


def _spills(kernel: Map, usage: Usage) -> Iterator[Advice]:
    maps = [node for node in kernel.all(Map) if node.params and node.trips.is_constant]
    mends: list[Mend]
    if usage.spill_bytes > _HARMLESS_SPILL_BYTES:
        finding = f"Each thread has {usage.registers} registers, and spills {usage.spill_bytes:,} bytes more to memory."
        remedy = "Give a thread a smaller tile, unroll less, or use fewer threads in a block."
        mends = [(_scheduled(node, Schedule.SEQUENTIAL),) for node in maps if node.schedule == Schedule.UNROLLED]
    elif usage.stack_bytes > _LIBRARY_STACK_BYTES:
        finding = f"Each thread keeps {usage.stack_bytes:,} bytes in local memory, not in registers."
        remedy = "A tensor stays in registers only if it is small, and its indices are constant after unrolling."
        mends = [tuple(_scheduled(n, Schedule.UNROLLED) for n in maps if schedule_of(n) == Schedule.SEQUENTIAL)]
    else:
        return
    yield Advice("spills", finding, remedy, (kernel.id,), kernel.location, mends=tuple(filter(None, mends[:2])))


def _low_occupancy(kernel: Map, device: Device, usage: Usage | None) -> Iterator[Advice]:
    launch = geometry(kernel)
    blocks, shared_bytes = typical(launch.blocks, kernel), typical(launch.shared_bytes, kernel)
    if not blocks or shared_bytes is None:
        return
    resident = occupancy(device, launch.threads, usage.registers if usage else 0, shared_bytes)
    is_long = _statements(kernel, kernel) >= _LONG_THREAD * blocks * launch.threads
    mends: Iterable[Mend] = ()
    if blocks < device.multiprocessors * _LOW_OCCUPANCY and is_long:
        finding = f"Its {blocks * launch.threads:,} threads keep only {blocks} of the multiprocessors busy."
        remedy = "Make more of its maps parallel, use smaller tiles, or split its reduction."
        threads = (node for node in kernel.all(Map) if schedule_of(node) == Schedule.GPU_THREAD)
        mends = itertools.chain.from_iterable(map(_spreading_mends, itertools.islice(threads, 1)))
    elif resident.share < _LOW_OCCUPANCY and blocks > device.multiprocessors:
        amount = f"{usage.registers} a thread" if usage and resident.limit == "registers" else f"{shared_bytes:,} bytes"
        finding = f"Its use of {resident.limit} ({amount}) limits the occupancy to {resident.share:.0%}."
        remedy = "Use smaller tiles, unless each thread has enough independent work to hide the latency of memory."
    else:
        return
    yield Advice("low occupancy", finding, remedy, (kernel.id,), kernel.location, mends=tuple(mends))


def _scheduled(node: Map | None, schedule: Schedule) -> MendStep:
    return MendStep("SetSchedule", {"schedule": str(schedule)}, node and node.id)
