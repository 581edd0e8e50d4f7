"""Notice when a copy that tracing made would show.

Where paths meet, a name that may stand for either of two arrays gets a copy of one. In NumPy the name would share
memory with that array. The difference shows only if one of the two is then written, and the other read afterwards.
"""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sdflow.errors import Location

_FOREVER = 1 << 62


@dataclass(frozen=True)
class Write:
    """`loops` holds the times at which the loops around the write began, the outermost first.

    `is_of_list` means that it changes which items a list has, and not an array.
    """

    time: int
    loops: tuple[int, ...]
    location: Location | None
    is_of_list: bool


@dataclass(eq=False)
class Twins:
    """Two tensors that NumPy may hold in one place from the time `since`. `name` is the user's for the copy.

    statement  the one whose paths met
    held       the copy is, or came from, an item of a list, so that only changes to items count
    is_reshaped  it is the original in another shape

    Where the copy was made on entering a loop:
    is_written_back  the loop's changes to the copy have reached the original by `loop_end`
    ends_with_loop   says whether the copy surely holds something else by then
    """

    copy: str
    original: str
    name: str
    since: int
    statement: ast.stmt | None
    held: bool
    is_reshaped: bool
    loop_end: int = _FOREVER
    is_written_back: bool = False
    ends_with_loop: Callable[[], bool] = bool


class Aliases:
    """When tensors were made, read and written, by a clock that ticks with each statement."""

    def __init__(self) -> None:
        self.now = 0
        self.statement: ast.stmt | None = None
        self.born: dict[str, int] = {}
        self.reads: dict[str, list[int]] = defaultdict(list)
        self.last_change: dict[str, int] = {}
        self.writes: dict[str, list[Write]] = defaultdict(list)
        self.twins: list[Twins] = []

    def tick(self) -> int:
        self.now += 1
        return self.now

    def note_reads(self, tensors: Iterable[str]) -> None:
        for tensor in tensors:
            self.reads[tensor].append(self.now)

    def is_written_since(self, tensor: str, time: int) -> bool:
        return any(write.time >= time for write in self.writes.get(tensor, ()))

    def sharers(self, tensor: str, ignoring: Collection[Twins] = ()) -> list[str]:
        """The tensor, and those that it may stand for."""
        own = (twins for twins in self.twins if twins.copy == tensor and twins not in ignoring)
        return [tensor, *dict.fromkeys(twins.original for twins in own if not twins.ends_with_loop())]

    def pair(
        self, copy: str, original: str, name: str, since: int, *, held: bool = False, is_reshaped: bool = False
    ) -> None:
        if copy != original:
            self.twins.append(Twins(copy, original, name, since, self.statement, held, is_reshaped))

    def pass_on(self, twins: Sequence[Twins], passes: Sequence[tuple[str, str]]) -> list[Twins]:
        """Add the pairs that arise when contents pass from one tensor to another, any number of times."""
        known = {(pair.copy, pair.original): pair for pair in twins}
        for _ in passes:
            for source, target in passes:
                for pair in [pair for pair in known.values() if pair.copy == source and pair.original != target]:
                    known.setdefault((target, pair.original), replace(pair, copy=target))
        new = [pair for pair in known.values() if pair not in twins]
        self.twins += new
        return new

    def forget_since(self, time: int) -> None:
        """Drop what an abandoned attempt recorded."""
        self.twins = [twins for twins in self.twins if self.born[twins.copy] < time]
        for writes in self.writes.values():
            writes[:] = [write for write in writes if write.time < time]
        for reads in self.reads.values():
            del reads[bisect_left(reads, time) :]

    def showing(self, visible: Collection[str]) -> Iterator[tuple[Twins, Write]]:
        """The copies that show, each with a write that does it. The caller sees the tensors in `visible` at the end."""
        for twins in self.twins:
            for written in (twins.copy, twins.original):
                for write in self.writes.get(written, ()):
                    counts = write.time >= twins.since and not (twins.held and write.is_of_list)
                    if counts and self._shows(twins, written, write, visible):
                        yield twins, write

    def _shows(self, twins: Twins, written: str, write: Write, visible: Collection[str]) -> bool:
        other = twins.original if written == twins.copy else twins.copy
        earliest = next((start for start in write.loops if start > self.born[other]), write.time)
        reads = self.reads.get(other, ())
        if write.time > twins.loop_end:
            is_seen = other in visible or any(time > earliest for time in reads)
            return is_seen and not twins.ends_with_loop()
        if twins.is_written_back and written == twins.copy:
            return any(twins.since < time < twins.loop_end for time in reads)
        return other in visible or any(time > earliest for time in reads)
