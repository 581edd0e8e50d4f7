"""How a graph that is one MPI rank's share of a program relates to the whole."""

from __future__ import annotations

from dataclasses import dataclass

from sdflow.symbolic import ZERO, Condition, Expr, equal, maximum, sym


@dataclass(frozen=True)
class Partition:
    """The positions `0:extent`, cut into one run a rank, in the order of the ranks. A run may be empty.

    `start` and `length` name the symbols that hold this rank's run. The partition goes by the name `start`.
    """

    extent: Expr
    start: str
    length: str

    @property
    def low(self) -> Expr:
        return sym(self.start)

    @property
    def high(self) -> Expr:
        return sym(self.start) + sym(self.length)

    def __str__(self) -> str:
        return f"{self.start}:{self.start} + {self.length} of {self.extent}"


@dataclass(frozen=True)
class Blocked:
    """A tensor is one rank's block of an array that has `extent` rows along `axis`.

    Row `r` of the array lies at position `r + offset` of a partition. The block has a row for each position of
    the rank's run, whether or not the array has one there. The first rank also holds the `before` positions
    below zero, and the last rank the `after` positions beyond the end.
    """

    axis: int
    partition: str
    extent: Expr
    offset: Expr = ZERO
    before: int = 0
    after: int = 0

    def __str__(self) -> str:
        return f"block of {self.extent} along {self.axis}"


@dataclass(frozen=True)
class Distribution:
    """Every rank runs the whole graph once: it is one iteration of the `mpi_rank` level.

    `first` and `last` name symbols that are 1 on the first and on the last rank, and else 0. The runtime gives them
    and those of the partitions their values. `ranks` is an example for planning, like a symbol's hint.
    """

    partitions: tuple[Partition, ...]
    first: str
    last: str
    ranks: int = 2

    @property
    def symbols(self) -> tuple[str, ...]:
        return (*(name for part in self.partitions for name in (part.start, part.length)), self.first, self.last)

    @property
    def alone(self) -> tuple[Condition, ...]:
        """What holds where one rank has everything."""
        runs = ((equal(part.low, 0), equal(part.high, maximum(part.extent, 0))) for part in self.partitions)
        return equal(sym(self.first), 1), equal(sym(self.last), 1), *(condition for run in runs for condition in run)

    def __str__(self) -> str:
        return f"each mpi_rank has {' and '.join(map(str, self.partitions))}"
