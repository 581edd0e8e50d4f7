"""Moving boxes of an array whose rows are spread over the ranks."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TypeAlias

import numpy as np

from sdflow.runtime.calling.arrays import Array, DeviceArray, HostArray, is_row_major
from sdflow.runtime.gpu import transfers
from sdflow.runtime.gpu.queue import Queue
from sdflow.runtime.mpi.ranks import Ranks

Bounds: TypeAlias = tuple[int, ...]
"""Rank `r` holds the rows from `bounds[r]` up to `bounds[r + 1]`."""

Box: TypeAlias = tuple[range, ...]


def even_bounds(extent: int, ranks: int) -> Bounds:
    """As `np.array_split` cuts."""
    share, spare = divmod(max(extent, 0), ranks)
    return tuple(share * rank + min(rank, spare) for rank in range(ranks + 1))


def box_of(shape: Sequence[int], axis: int, rows: range) -> Box:
    """Some rows, whole."""
    return tuple(rows if other == axis else range(extent) for other, extent in enumerate(shape))


def part_of(array: Array, box: Box, origin: Box) -> Array:
    """A view of a box, in an array that holds the box `origin`."""
    starts = [wanted.start - held.start for wanted, held in zip(box, origin, strict=True)]
    if isinstance(array, DeviceArray):
        offset = sum(start * stride for start, stride in zip(starts, array.strides, strict=True))
        return dataclasses.replace(array, address=array.address + offset, shape=tuple(map(len, box)))
    return array[tuple(slice(start, start + len(side)) for start, side in zip(starts, box, strict=True))]


def assign(to: Array, source: Array, queue: Queue | None) -> None:
    if queue:
        transfers.assign(queue, to, source)
    else:
        assert isinstance(to, np.ndarray)
        to[...] = source


def on_host(array: Array, queue: Queue | None) -> HostArray:
    """A row-major copy."""
    copy = np.empty(array.shape, array.dtype)
    assign(copy, array, queue)
    return copy


class Transfer:
    """One round of messages about a rank's `block`. Each rank says what the others want, and what it wants itself."""

    def __init__(self, ranks: Ranks, block: Array, axis: int, bounds: Bounds, queue: Queue | None = None) -> None:
        self.ranks, self.block, self.axis, self.bounds, self.queue = ranks, block, axis, bounds, queue
        self._held = self._held_by(ranks.rank)
        self._sends: list[tuple[int, Array]] = []
        self._receives: list[tuple[int, Array]] = []

    def offer(self, rank: int, wanted: Box) -> None:
        if rank != self.ranks.rank and all(shared := _common(wanted, self._held)):
            self._sends.append((rank, part_of(self.block, shared, self._held)))

    def request(self, wanted: Box, out: Array) -> None:
        for rank, shared in self._holders(wanted):
            if rank == self.ranks.rank:
                assign(part_of(out, shared, wanted), part_of(self.block, shared, self._held), self.queue)
            else:
                self._receives.append((rank, part_of(out, shared, wanted)))

    def run(self) -> None:
        with ExitStack() as stack:
            sends = [(rank, self._buffer(part, stack)) for rank, part in self._sends]
            receives = [(rank, self._buffer(part, stack)) for rank, part in self._receives]
            for (_, buffer), (_, part) in zip(sends, self._sends, strict=True):
                if buffer is not part:
                    assign(buffer, part, self.queue)
            if self.queue and self.ranks.takes_device_memory:
                self.queue.synchronize()  # MPI knows nothing of streams
            self.ranks.exchange(sends, receives)
            for (_, buffer), (_, part) in zip(receives, self._receives, strict=True):
                if buffer is not part:
                    assign(part, buffer, self.queue)

    def to_each(self, wanted: Sequence[Box], out: Array) -> None:
        """The whole round, where each rank wants one box."""
        for rank, box in enumerate(wanted):
            self.offer(rank, box)
        self.request(wanted[self.ranks.rank], out)
        self.run()

    def to_all(self, wanted: Box, out: Array) -> None:
        """The whole round, where all ranks want the same box."""
        everything = box_of(self.block.shape, self.axis, range(self.bounds[0], self.bounds[-1]))
        if not all(shared := _common(wanted, everything)):
            return
        rows, target = shared[self.axis], part_of(out, shared, wanted)
        if isinstance(target, np.ndarray) and self.axis == 0 and is_row_major(target):
            gathered = target
        else:
            others = (len(side) for axis, side in enumerate(shared) if axis != self.axis)
            gathered = np.moveaxis(np.empty((len(rows), *others), out.dtype), 0, self.axis)
        if all(own := _common(shared, self._held)):
            assign(part_of(gathered, own, shared), part_of(self.block, own, self._held), self.queue)
        bounds = [min(max(bound - rows.start, 0), len(rows)) for bound in self.bounds]
        self.ranks.all_gather(np.moveaxis(gathered, self.axis, 0), bounds)
        if gathered is not target:
            assign(target, gathered, self.queue)

    def _held_by(self, rank: int) -> Box:
        return box_of(self.block.shape, self.axis, range(self.bounds[rank], self.bounds[rank + 1]))

    def _holders(self, wanted: Box) -> Iterator[tuple[int, Box]]:
        rows = wanted[self.axis]
        first = max(bisect.bisect_right(self.bounds, rows.start) - 1, 0)
        for rank in range(first, min(bisect.bisect_left(self.bounds, rows.stop), self.ranks.size)):
            if all(shared := _common(wanted, self._held_by(rank))):
                yield rank, shared

    def _buffer(self, part: Array, stack: ExitStack) -> Array:
        """What MPI reads or fills for a part: if it can, the part itself."""
        if isinstance(part, DeviceArray) and self.queue and self.ranks.takes_device_memory:
            if is_row_major(part) and self.queue.is_shareable(part.address):
                return part
            memory = stack.enter_context(self.queue.shareable(part.size * part.dtype.itemsize))
            return DeviceArray.row_major(memory, part.dtype, part.shape)
        return part if isinstance(part, np.ndarray) and is_row_major(part) else np.empty(part.shape, part.dtype)


def _common(one: Box, other: Box) -> Box:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
