"""A row that gathers the entries of a sparse result in any order, and gives them back sorted."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sdflow.ir import Break, Builder, DType, Load, Scalar, ScalarLike, Tensor, op, scalar, where
from sdflow.ir.dtypes import BOOL, INT32, INT64
from sdflow.symbolic import Expr, Range, minimum

_SLOTS_FOR_AN_ENTRY = 4
_MOST_RANKED = 256
_PRIME, _MULTIPLIER = 2**31 - 1, 1327217885  # their ratio is the golden one, and their product fits 64 bits


class Workspace:
    """For `most` coordinates below `side`, of the type `width`. A dense row, or if smaller a hash table.

    Without a `dtype` it only finds which coordinates there are, in no order.
    """

    def __init__(self, build: Builder, side: Expr, most: Expr | None, width: DType, dtype: DType | None) -> None:
        size = side if most is None else minimum(side, _SLOTS_FOR_AN_ENTRY * most + 1)
        self._build, self._side, self._size = build, side, size
        self._values = None if dtype is None else build.tensor("workspace", dtype, size)
        self._seen, self._list = build.tensor("seen", BOOL, size), build.tensor("listed", width, size)
        self._keys = None if most is None else build.tensor("keys", INT64, size)
        self._length = build.register("length", INT64, 0)
        self._ranked = None if dtype is None else build.tensor("ranked", width, _MOST_RANKED)
        with build.map(z=size) as z:
            build.assign(self._seen[z], False)

    def add(self, coordinate: Expr, value: Callable[[], Scalar]) -> None:
        build, values, slot = self._build, self._values, self._slot(coordinate, claims=True)
        with build.if_(~self._seen[slot]):
            build.assign(self._seen[slot], True)
            build.assign(self._listed(self._length), coordinate)
            build.assign(self._length, self._length + 1)
            if values:
                build.assign(values[slot], 0)
        if values:
            build.assign(values[slot], values[slot] + value())

    @contextmanager
    def drained(self) -> Iterator[tuple[Expr, Scalar]]:
        """A loop over the coordinates and their values, which leaves the workspace empty."""
        build = self._build
        length = build.bind("entries", self._length, limit=self._size + 1)
        if self._ranked:
            with build.if_(scalar(length) <= _MOST_RANKED):
                self._sort_by_rank(build.bind("few", length, limit=minimum(self._size, _MOST_RANKED) + 1), self._ranked)
            with build.else_():
                self._sort(length)
        with build.loop(entry=length) as entry:
            coordinate = build.bind("coordinate", self._list[entry], limit=self._side)
            slot = self._slot(coordinate, claims=False)
            build.assign(self._seen[slot], False)
            yield coordinate, self._values[slot] if self._values else scalar(0)
        build.assign(self._length, 0)

    def _slot(self, coordinate: Expr, *, claims: bool) -> Expr:
        """By linear probing. Keys outlast `seen`, so a coordinate is still found while the others are drained."""
        build, keys, size = self._build, self._keys, scalar(self._size, INT64)
        if keys is None:
            return coordinate
        slot = build.register("slot", INT64, coordinate)
        with build.if_(size < self._side):
            build.assign(slot, slot % _PRIME * _MULTIPLIER % _PRIME % size)
            with build.loop(attempt=self._size):
                probe = build.bind("probe", slot, limit=self._size)
                if claims:
                    with build.if_(~self._seen[probe]):
                        build.assign(keys[probe], coordinate)
                with build.if_(op("equal", keys[probe], coordinate)):
                    build.add(Break())
                build.assign(slot, where(slot + 1 < size, slot + 1, 0))
        return build.bind("at", slot, limit=self._size)

    def _listed(self, place: ScalarLike) -> Load:
        return self._list[self._build.bind("place", place, limit=self._size)]

    def _sort_by_rank(self, length: Expr, ranked: Tensor) -> None:
        """Comparing all pairs, in vectors, beats the mispredicted branches of a sort on a short row."""
        build = self._build
        with build.loop(entry=length) as entry:
            own, rank = build.register("own", ranked.dtype, self._list[entry]), build.register("below", INT32, 0)
            with build.map(other=length) as other:
                build.assign(rank, (self._list[other] < own).astype(INT32), "add")
            build.assign(ranked[build.bind("place", rank, limit=_MOST_RANKED)], own)
        with build.map(z=length) as z:
            build.assign(self._list[z], ranked[z])

    def _sort(self, length: Expr) -> None:
        """Shell's method, which needs no more memory."""
        build = self._build
        gap = build.register("gap", INT64, length)
        with build.while_(gap > 1):
            build.assign(gap, (gap + 2) // 3)
            with build.loop(entry=Range(build.bind("first", gap, limit=length), length)) as entry:
                moving, hole = build.register("moving", INT64, self._list[entry]), build.register("hole", INT64, entry)
                with build.while_(hole >= gap):
                    earlier = self._listed(hole - gap)
                    with build.if_(earlier < moving):
                        build.add(Break())
                    build.assign(self._listed(hole), earlier)
                    build.assign(hole, hole - gap)
                build.assign(self._listed(hole), moving)
