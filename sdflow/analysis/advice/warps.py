"""What a warp asks of memory at each access of a kernel, found by working out the addresses of a few warps."""

from __future__ import annotations

import contextlib
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sdflow.analysis.cost.sizes import Estimates
from sdflow.analysis.gpu.kernel import analyze
from sdflow.analysis.gpu.parts import Part, TensorUse
from sdflow.analysis.integers import axes_of
from sdflow.analysis.traffic import executions
from sdflow.ir import WARP_SIZE, Aligned, Axis, Map, Nest, Schedule, Search, Storage, Tensor, cached_on_graph

SECTOR_BYTES = 32
_BANKS, _BANK_BYTES = 32, 4
_WIDEST_ACCESS = 16
_SAMPLES = 24


@dataclass(frozen=True)
class WarpAccess:
    """A load or store of global or shared memory. `requests` counts all warps, and the rest is for a mean request.

    transactions  sectors of global memory, or wavefronts of shared memory
    least         how many would do for the same bytes
    stride        the bytes between the addresses of neighbouring threads
    """

    use: TensorUse
    tensor: Tensor
    requests: float
    transactions: float
    least: float
    stride: int

    @property
    def excess(self) -> float:
        return self.requests * (self.transactions - self.least)


class _Thread(NamedTuple):
    """The values of the symbols that a thread sees, and its rank in its team."""

    values: dict[str, int]
    rank: int


_Warp = list[_Thread | None]


@cached_on_graph
def warp_accesses(kernel: Map) -> list[WarpAccess]:
    """Accesses whose addresses or counts depend on data are left out. Both arms of a branch count."""
    sampler, found = _Sampler(kernel), []
    for use in dict.fromkeys(sampler.analysis.kernel.accesses):
        with contextlib.suppress(KeyError):  # a symbol that is bound to data has no value
            found += list(sampler.measured(use))
    return found


class _Sampler:
    def __init__(self, kernel: Map) -> None:
        self.kernel, self.analysis = kernel, analyze(kernel)
        self._teams, self._random = self.analysis.teams, random.Random(0)
        outside, threads = dict(Estimates(kernel.enclosing(Nest) or kernel)), self._teams.threads
        starts = [sample * WARP_SIZE % threads for sample in range(_SAMPLES)] if threads > 1 else []
        first: list[_Warp] = [[_Thread(outside, start + lane) for lane in range(WARP_SIZE)] for start in starts]
        self._warps = {self._teams.root: first}

    def measured(self, use: TensorUse) -> Iterator[WarpAccess]:
        tensor, owner = use.part.tensor(use.tensor), use.part.owner(use.tensor)
        is_in_memory = tensor.storage in (Storage.GPU_GLOBAL, Storage.GPU_SHARED)
        is_one_for_the_warp = owner is None or self._teams.size(self._teams.team_inside(owner)) >= WARP_SIZE
        if use.indices is None or not (is_in_memory and is_one_for_the_warp and self._goes_straight_there(use, tensor)):
            return
        offset, itemsize = tensor.offset(use.indices), tensor.dtype.itemsize
        warps = [warp for warp in self._inside(use.part) if any(warp)]
        offsets = [{lane: offset.evaluate(t.values) for lane, t in enumerate(warp) if t} for warp in warps]
        count = executions(use.part.element, use.indices, self.kernel)
        if not offsets or not count:
            return
        is_atomic = use.mode == "update" and use.part in self.analysis.reductions.atomic
        width = 1 if is_atomic else self._width(use, tensor, warps)
        count *= 2 if use.mode == "update" and not is_atomic else 1  # a load and a store
        addresses = [{lane: at // width * width * itemsize for lane, at in warp.items()} for warp in offsets]
        counter = _sectors if tensor.storage == Storage.GPU_GLOBAL else _wavefronts
        counts = [counter(warp, width * itemsize) for warp in addresses]
        transactions, least = map(statistics.fmean, zip(*counts, strict=True))
        teams = statistics.fmean(sum(t.rank == 0 for t in warp if t) or 1 for warp in warps)
        strides = [warp[lane + 1] - warp[lane] for warp in addresses for lane in warp if lane + 1 in warp]
        stride = statistics.mode([*filter(None, strides)] or [0])
        yield WarpAccess(use, tensor, count / teams / width, transactions, least, stride)

    def _goes_straight_there(self, use: TensorUse, tensor: Tensor) -> bool:
        return use.mode == "read" or self.analysis.roles.storage(use) == tensor.storage

    def _inside(self, part: Part) -> list[_Warp]:
        """The sampled warps as they run the body of a part. A thread that sits it out is None."""
        if part not in self._warps:
            assert part.parent is not None
            alone, warps = self.analysis.roles.by_leader(part), self._inside(part.parent)
            if alone:
                warps = [[thread if thread and not thread.rank else None for thread in warp] for warp in warps]
            if isinstance(part.statement, Nest):
                turns = [self._random.random() for _ in warps]
                warps = [[t and self._entered(part, t, turn) for t in w] for w, turn in zip(warps, turns, strict=True)]
            self._warps[part] = warps
        return self._warps[part]

    def _entered(self, part: Part, thread: _Thread, turn: float) -> _Thread | None:
        """`turn`, from 0 to 1, picks the block, or the trip of a loop."""
        scope, values, rank = part.statement, dict(thread.values), thread.rank
        assert isinstance(scope, Nest)
        axes = scope.params if isinstance(scope, Map) else axes_of(scope)
        trips = 1
        for axis in axes:
            trips *= max(axis.length.evaluate(values), 0)
        iteration = int(turn * trips)
        if share := self._teams.over_threads.get(part):
            unit, rank = divmod(rank, share.size)
            iteration = iteration - iteration % share.units + unit if unit < share.units else trips
        if iteration >= trips:
            return None
        for axis in reversed(axes):
            iteration, position = divmod(iteration, axis.length.evaluate(values))
            values[axis.name] = axis.range.evaluate(values)[position]
        return _Thread(values, rank) if _derive(scope, values) else None

    def _width(self, use: TensorUse, tensor: Tensor, warps: Sequence[_Warp]) -> int:
        """The elements that the lanes of a vector map move at once: they must be neighbours, and aligned."""
        lanes = next((part for part in use.part.ancestors if part.schedule == Schedule.VECTOR), None)
        if lanes is None or use.indices is None or not lanes.trips.is_constant:
            return 1
        axis, count = lanes.params[-1], lanes.trips.offset
        offset = use.part.expanded(tensor.offset(use.indices), None)
        width = min(self._alignment(tensor) // tensor.dtype.itemsize, count & -count)
        for thread in (thread for warp in warps for thread in warp[:4] if thread):
            first, second = (offset.evaluate(_at(thread.values, axis, position)) for position in (0, 1))
            while width > 1 and (second != first + 1 or first % width):
                width //= 2
        return max(width, 1)

    def _alignment(self, tensor: Tensor) -> int:
        graph = self.kernel.graph
        if graph is None or tensor.name not in graph.arguments:
            return _WIDEST_ACCESS
        assumed = (a.bytes for a in graph.assumptions if isinstance(a, Aligned) and a.tensor == tensor.name)
        return min(max(assumed, default=1), _WIDEST_ACCESS)


def _at(values: Mapping[str, int], axis: Axis, position: int) -> dict[str, int]:
    return {**values, axis.name: axis.range.at(position).evaluate(values)}


def _derive(scope: Nest, values: dict[str, int]) -> bool:
    """Add the derived indices. False if a tail guard skips the iteration."""
    for derivation in scope.derived if isinstance(scope, Map) else ():
        if not isinstance(derivation, Search):
            for axis, value in zip(derivation.axes, derivation.values, strict=True):
                values[axis.name] = value.evaluate(values)
                if values[axis.name] not in axis.range.evaluate(values):
                    return False
    return True


def _sectors(addresses: Mapping[int, int], size: int) -> tuple[int, int]:
    distinct = set(addresses.values())
    sectors = {(address + byte) // SECTOR_BYTES for address in distinct for byte in (0, size - 1)}
    return len(sectors), -(-len(distinct) * size // SECTOR_BYTES)


def _wavefronts(addresses: Mapping[int, int], size: int) -> tuple[int, int]:
    """A bank serves one word at a time, to any number of threads.

    Wide accesses go in halves or quarters of a warp, or in half as many parts where pairs of threads share addresses.
    """
    parts = max(size // _BANK_BYTES, 1)
    if any(all(addresses.get(lane ^ gap, at) == at for lane, at in addresses.items()) for gap in (1, 2)):
        parts = max(parts // 2, 1)
    words: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for lane, address in addresses.items():
        for word in range(address // _BANK_BYTES, (address + size - 1) // _BANK_BYTES + 1):
            words[lane * parts // WARP_SIZE][word % _BANKS].add(word)
    return sum(max(map(len, banks.values())) for banks in words.values()), len(words)
