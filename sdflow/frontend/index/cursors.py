"""Steps down the levels of one operand: its segments, and the searches in them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sdflow.frontend.index.notation import Access
from sdflow.frontend.index.storage import Stored
from sdflow.ir import Break, Builder, DType, Load, Scalar, Tensor, op, scalar, where
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import ZERO, Expr, Range


@dataclass(frozen=True)
class Cursor:
    """Where an access stands above `level`.

    position  in the last level passed that has coordinates, if there was one
    past      after a search or a merge, the end of the run of positions that match, which may be empty
    certain   the run is known not to be empty
    dense     the coordinates in the dense levels passed since
    """

    access: Access
    stored: Stored
    level: int = 0
    position: Expr | None = None
    past: Expr | None = None
    certain: bool = True
    dense: tuple[Expr, ...] = ()

    @property
    def index(self) -> str | None:
        """The index of the next level."""
        order = self.stored.format.order
        return self.access.indices[order[self.level]] if self.level < len(order) else None

    def lists(self, index: str) -> bool:
        """Whether the next level has the coordinates of this index."""
        return self.index == index and self.stored.format.has_coordinates(self.level)

    @property
    def coordinates(self) -> Tensor:
        return self.stored.coordinates[self.level]

    @property
    def repeats(self) -> bool:
        """Whether the next level repeats coordinates even where no entry is stored twice."""
        return self.stored.format.is_singleton(self.level + 1)

    @property
    def has_one_child(self) -> bool:
        return self.stored.format.is_singleton(self.level) and self.past is None

    @property
    def present(self) -> Scalar | None:
        """None stands for true."""
        if self.certain or self.position is None or self.past is None:
            return None
        return op("less", scalar(self.position, INT64), self.past)

    @property
    def axes(self) -> tuple[Expr, ...]:
        return self.dense if self.position is None else (self.position, *self.dense)

    def at(self, position: Expr) -> Cursor:
        return Cursor(self.access, self.stored, self.level + 1, position)

    def at_run(self, build: Builder, start: Expr, end: Scalar) -> Cursor:
        past = build.bind(f"{self.name}_past", end, limit=self.coordinates.shape[0] + 1)
        return Cursor(self.access, self.stored, self.level + 1, start, past, certain=False)

    @property
    def name(self) -> str:
        """For a position in the next level."""
        return f"{spelling(self.index or '')}{self.access.tensor}"

    def segment(self, build: Builder) -> Range:
        """The positions of the next level that belong to this place."""
        if self.level == 0:
            return Range.of(self.coordinates.shape[0])
        if self.stored.format.is_singleton(self.level):
            assert self.position is not None
            return Range(self.position, self.position + 1 if self.past is None else self.past)
        offsets, number = self.stored.offsets[self.level], self.position or ZERO
        for level, coordinate in enumerate(self.dense, self.level - len(self.dense)):
            number = number * self.stored.extent(level) + coordinate
        following = number + 1
        if self.present is not None:
            number = build.bind("segment", where(self.present, scalar(number, INT64), 0), limit=offsets.shape[0])
            following = build.bind("following", self.present.astype(INT64) + number, limit=offsets.shape[0])
        stop = build.bind(f"{self.name}_stop", offsets[following])
        return Range(build.bind(f"{self.name}_start", offsets[number]), stop)

    def descend(self, build: Builder, known: Mapping[str, Expr]) -> Cursor:
        """Pass each level whose coordinate is known."""
        if self.index is None or self.index not in known:
            return self
        if self.lists(self.index):
            return self._search(build, known[self.index]).descend(build, known)
        return replace(self, level=self.level + 1, dense=(*self.dense, known[self.index])).descend(build, known)

    def coordinate(self, build: Builder, position: Load) -> Scalar:
        place = build.bind("probe", position, limit=self.coordinates.shape[0])
        return scalar(build.bind("found", self.coordinates[place]))

    def bind_position(self, build: Builder, position: Load) -> Expr:
        return build.bind(self.name, position, limit=self.coordinates.shape[0] + 1)

    def skip_equal(self, build: Builder, position: Load, stop: Expr, wanted: Expr) -> None:
        """Move a position past the coordinates that equal `wanted`."""
        if not self.repeats:
            with build.if_(position < stop):
                build.assign(position, position + op("equal", self.coordinate(build, position), wanted).astype(INT64))
            return
        with build.while_(position < stop):
            with build.if_(op("not_equal", self.coordinate(build, position), wanted)):
                build.add(Break())
            build.assign(position, position + 1)

    def _search(self, build: Builder, wanted: Expr) -> Cursor:
        segment = self.segment(build)
        low, high = build.register("low", INT64, segment.start), build.register("high", INT64, segment.stop)
        with build.while_(low < high):
            middle = build.register("middle", INT64, (low + high) // 2)
            is_before = self.coordinate(build, middle) < wanted
            build.assign(low, where(is_before, middle + 1, low))
            build.assign(high, where(is_before, high, middle))
        start = self.bind_position(build, low)
        self.skip_equal(build, low, segment.stop, wanted)
        return self.at_run(build, start, low)

    def value(self, build: Builder, dtype: DType) -> Scalar:
        """Below the last level. What is not stored is zero."""
        element = self.stored.values[self.axes].astype(dtype)
        if self.present is None:
            return element
        value = build.register(f"{self.access.tensor}_value", dtype, 0)
        with build.if_(self.present):
            build.assign(value, element)
        return value


def spelling(index: str) -> str:
    """An index as it was written. Primes tell apart the sums that were written with one name."""
    return index.rstrip("'")
