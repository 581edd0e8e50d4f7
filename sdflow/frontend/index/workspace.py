"""A dense row that gathers the entries of a sparse result in any order, and gives them back sorted."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sdflow.ir import Break, Builder, DType, Load, Scalar, ScalarLike, scalar
from sdflow.ir.dtypes import BOOL, INT64
from sdflow.symbolic import Expr, Range


class Workspace:
    """Without a `dtype` it only finds which coordinates there are, in no order."""

    def __init__(self, build: Builder, size: Expr, dtype: DType | None) -> None:
        self._build, self._size = build, size
        self._values = None if dtype is None else build.tensor("workspace", dtype, size)
        self._seen, self._list = build.tensor("seen", BOOL, size), build.tensor("listed", INT64, size)
        self._length = build.register("length", INT64, 0)
        with build.map(z=size) as z:
            build.assign(self._seen[z], False)

    def add(self, coordinate: Expr, value: Callable[[], Scalar]) -> None:
        build, values = self._build, self._values
        with build.if_(~self._seen[coordinate]):
            build.assign(self._seen[coordinate], True)
            build.assign(self._listed(self._length), coordinate)
            build.assign(self._length, self._length + 1)
            if values:
                build.assign(values[coordinate], 0)
        if values:
            build.assign(values[coordinate], values[coordinate] + value())

    @contextmanager
    def drained(self) -> Iterator[tuple[Expr, Scalar]]:
        """A loop over the coordinates and their values, which leaves the workspace empty."""
        build = self._build
        length = build.bind("entries", self._length, limit=self._size + 1)
        if self._values:
            self._sort(length)
        with build.loop(entry=length) as entry:
            coordinate = build.bind("coordinate", self._list[entry], limit=self._size)
            build.assign(self._seen[coordinate], False)
            yield coordinate, self._values[coordinate] if self._values else scalar(0)
        build.assign(self._length, 0)

    def _listed(self, place: ScalarLike) -> Load:
        return self._list[self._build.bind("place", place, limit=self._size)]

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
