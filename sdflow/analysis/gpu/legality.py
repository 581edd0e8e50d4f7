"""What a kernel may not do. Whatever passes here can be emitted."""

from __future__ import annotations

from collections.abc import Iterator

from sdflow.analysis.gpu.barriers import is_replicated
from sdflow.analysis.gpu.kernel import KernelAnalysis, analyze
from sdflow.analysis.gpu.parts import Part
from sdflow.analysis.gpu.reductions import BlockReduction
from sdflow.analysis.tiles.kernel import is_tile_kernel
from sdflow.analysis.tiles.legality import tile_problems
from sdflow.errors import Refusal
from sdflow.ir import Allocate, Combiner, Device, Edge, Element, Map, Schedule, Scope, StateGraph, Storage, Swap, title

_HARDWARE_BARRIERS = 16


def gpu_problems(kernel: Map) -> Iterator[Refusal]:
    """Why an outermost GPU map cannot become a kernel. Races and the nesting of schedules are checked elsewhere."""
    foreign = [*_foreign_elements(kernel), *_foreign_tensors(kernel)]
    yield from foreign
    if foreign:
        return
    if is_tile_kernel(kernel):
        yield from tile_problems(kernel)
        return
    analysis = analyze(kernel)
    yield from analysis.ownership.problems
    if not analysis.ownership.problems:
        yield from dict.fromkeys(analysis.reductions.problems)
        yield from _lost_writes(analysis)
    yield from _unbounded_tensors(analysis)
    yield from _unordered_blocks(analysis)
    yield from _device_limits(analysis, kernel.graph.device if kernel.graph else Device())


def _refusal(element: Element, reason: str, remedy: str) -> Refusal:
    return Refusal(reason, element.nearest_location, remedy=remedy, element_ids=(element.id,))


def _foreign_elements(kernel: Map) -> Iterator[Refusal]:
    for element in kernel.walk():
        if isinstance(element, StateGraph) and not element.structured:
            reason = "The states of a kernel branch or form a cycle, so its barriers cannot be placed."
            yield _refusal(element, reason, "Raise them to loops and branches first.")
        elif isinstance(element, Allocate | Swap):
            yield _refusal(element, f"A kernel cannot run `{title(element)}`.", "Move it out of the map.")
        elif isinstance(element, Edge) and (wcr := element.memlet.wcr) and wcr.reorderable and not _is_closed(wcr):
            reason = f"The combiner {wcr} uses symbols or tensors, which a GPU's reductions cannot pass to it."
            yield _refusal(element, reason, "Make them part of its state.")
        for tensor in element.tensors.values() if isinstance(element, Scope) else ():
            if tensor.storage == Storage.HOST:
                reason = f"{tensor.name} is declared in a kernel, but stored on the host."
                yield _refusal(element, reason, "Store it as register, gpu_shared or gpu_global, as GpuOffload does.")


def _is_closed(combiner: Combiner) -> bool:
    return not any(tree.symbols or tree.loads for tree in (combiner.combine, combiner.identity) if tree)


def _foreign_tensors(kernel: Map) -> Iterator[Refusal]:
    """A kernel reaches global memory, and is given the values of the host's scalars."""
    for name in sorted(kernel.uses.tensors):
        tensor = kernel.tensor(name)
        by_value = tensor.ndim == 0 and name not in kernel.uses.changes and tensor.storage != Storage.GPU_SHARED
        if tensor.storage != Storage.GPU_GLOBAL and not by_value:
            reason = f"The kernel `{title(kernel)}` cannot reach {name}, a {tensor.storage} tensor from outside it."
            yield _refusal(kernel, reason, "Store it as gpu_global, as GpuOffload does, or declare it in the map.")


def _lost_writes(analysis: KernelAnalysis) -> Iterator[Refusal]:
    """A plain write changes one copy of a tensor, so it must stand where all copies are written alike."""
    for use in analysis.kernel.accesses:
        tensor = use.part.tensor(use.tensor)
        if use.mode != "write" or tensor.storage == Storage.GPU_GLOBAL:
            continue
        for part in use.part.up_to(analysis.ownership.holder(use)):
            if analysis.ownership.divides_copies(part, tensor):
                of_threads = part in analysis.teams.over_threads
                unit, wider = ("thread", "gpu_shared") if of_threads else ("block", "gpu_global")
                yield use.part.refusal(
                    f"`{title(use.part.statement)}` writes {tensor.name} from one {unit} of `{title(part.statement)}`, "
                    f"but each has its own {tensor.storage} copy.",
                    f"Store it as {wider}, or name its owner dimensions.",
                )
                break


def _unbounded_tensors(analysis: KernelAnalysis) -> Iterator[Refusal]:
    for (owner, name), piece in analysis.ownership.slices.items():
        if piece.size is None:
            yield owner.refusal(
                f"The size of {name} has no bound that is known when its kernel is launched.",
                "Give it a shape in the graph's symbols, or keep this map on the host.",
            )


def _unordered_blocks(analysis: KernelAnalysis) -> Iterator[Refusal]:
    """Several blocks run the code around an inner block map. Only the blocks of a cluster can wait for one another."""
    teams = analysis.teams
    for axis in teams.over_grid:
        inner = next((child for child in axis.children if child in teams.over_grid), None)
        if inner is not None and teams.blocks_of(axis) != 1:
            yield from _unordered_before(analysis, axis, inner)
    for part in teams.over_threads:
        replicator = teams.replicator(part)
        if replicator and not any(map(analysis.roles.by_first_block, part.up_to(replicator))):
            shared = [use.tensor for use in part.accesses if use.mode != "read" and not is_replicated(use, replicator)]
            if name := next((name for name in shared if any(u.mode == "read" for u in part.accesses_to(name))), None):
                yield _unordered(part, name, replicator)


def _unordered_before(analysis: KernelAnalysis, axis: Part, inner: Part) -> Iterator[Refusal]:
    before = axis.children[: axis.children.index(inner)]
    early = [*axis.own_accesses, *(use for part in before for use in part.accesses)]
    gathered = [
        s.tensor.name
        for s in analysis.reductions_at(inner)
        if isinstance(s, BlockReduction) and s.finish == "last_block"
    ]
    for use in early:
        if use.part.tensor(use.tensor).storage != Storage.GPU_GLOBAL:
            continue
        later = [] if use.tensor in gathered else inner.accesses_to(use.tensor)
        others = [
            other for other in early if other.tensor == use.tensor and not _same_block(analysis, use.part, other.part)
        ]
        if any(use.mode != "read" or other.mode != "read" for other in later + others):
            yield _unordered(use.part, use.tensor, axis)
            return


def _same_block(analysis: KernelAnalysis, *parts: Part) -> bool:
    return all(any(map(analysis.roles.by_first_block, part.up_to(None)[1:])) for part in parts)


def _unordered(part: Part, tensor: str, outer: Part) -> Refusal:
    return part.refusal(
        f"Several blocks run each iteration of `{title(outer.statement)}`, and they cannot wait for one another "
        f"between `{title(part.statement)}` and another use of {tensor}.",
        "Give the statement a kernel of its own with FissionMap, or do not spread the inner map over blocks.",
    )


def _device_limits(analysis: KernelAnalysis, device: Device) -> Iterator[Refusal]:
    kernel = analysis.kernel
    least = kernel.facts_outside.bounds(analysis.shared_bytes)[0]
    if least is not None and least > device.shared_bytes_per_block:
        yield kernel.refusal(
            f"A block needs {least} bytes of shared memory, but the {device.name} has {device.shared_bytes_per_block}.",
            "Use smaller tiles, or store a tensor as gpu_global.",
        )
    if kernel.schedule == Schedule.GPU_CLUSTER and device.blocks_per_cluster == 1:
        yield kernel.refusal(f"The {device.name} has no clusters.", "Schedule the map as gpu_block.")
    for part, first in analysis.first_barriers.items():
        if first + analysis.teams.count(part) > _HARDWARE_BARRIERS:
            yield part.refusal(
                f"Each of the {analysis.teams.count(part)} teams of warps in `{title(part.statement)}` needs a "
                f"barrier, but the block has only {_HARDWARE_BARRIERS - first} left.",
                "Give a block fewer iterations of this map, or its inner maps at most 32 threads.",
            )
