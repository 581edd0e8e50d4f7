"""What a scope can put a name to: parameters, indices derived from them, and values read from data."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TypeAlias

from sdflow.errors import Location
from sdflow.ir.scalar import Scalar
from sdflow.symbolic import ZERO, Condition, Expr, Range, product, sym


class Schedule(StrEnum):
    """What one iteration of a map is."""

    SEQUENTIAL = "sequential"
    UNROLLED = "unrolled"
    MPI_RANK = "mpi_rank"
    CPU_THREAD = "cpu_thread"
    GPU_CLUSTER = "gpu_cluster"
    GPU_BLOCK = "gpu_block"
    GPU_WARP = "gpu_warp"
    GPU_THREAD = "gpu_thread"
    VECTOR = "vector"

    @property
    def on_gpu(self) -> bool:
        return self.startswith("gpu_")

    @property
    def in_order(self) -> bool:
        return self in (Schedule.SEQUENTIAL, Schedule.UNROLLED)


@dataclass(frozen=True)
class Axis:
    """An index variable and its values."""

    name: str
    range: Range

    @property
    def index(self) -> Expr:
        return sym(self.name)

    @property
    def length(self) -> Expr:
        return self.range.length

    @property
    def position(self) -> Expr:
        """How many values of its range come before the index."""
        return (self.index - self.range.start) // self.range.step

    @property
    def bounds(self) -> tuple[Condition, Condition]:
        """That the index lies between the ends of its range."""
        return self.range.bounds_on(self.index)

    def __str__(self) -> str:
        return f"{self.name} in {self.range}"


@dataclass(frozen=True)
class Split:
    """`axis` takes the value at position `outer * factor + inner - shift` of its range.

    `outer` counts from zero and `inner` runs over `0:factor`. An iteration whose position
    falls outside the range is skipped: this is the tail guard. Either may be the enclosing map's parameter,
    so that tiles and strides are the same thing.
    """

    axis: Axis
    outer: str
    inner: str
    factor: Expr
    shift: Expr = ZERO

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (self.axis,)

    @property
    def sources(self) -> tuple[str, ...]:
        return self.outer, self.inner

    @cached_property
    def position(self) -> Expr:
        return sym(self.outer) * self.factor + sym(self.inner) - self.shift

    @cached_property
    def values(self) -> tuple[Expr, ...]:
        return (self.axis.range.at(self.position),)

    @property
    def symbols(self) -> frozenset[str]:
        return self.position.symbols.union(self.sources, self.axis.range.symbols)

    def __str__(self) -> str:
        return f"{self.axis} = {self.values[0]}"


@dataclass(frozen=True)
class Fuse:
    """`source` counts from zero through all combinations of `axes`, the last one fastest."""

    axes: tuple[Axis, ...]
    source: str

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source,)

    @cached_property
    def values(self) -> tuple[Expr, ...]:
        values = []
        for at, axis in enumerate(self.axes):
            position = sym(self.source) // product(inner.length for inner in self.axes[at + 1 :])
            values.append(axis.range.at(position % axis.length if at else position))
        return tuple(values)

    @property
    def symbols(self) -> frozenset[str]:
        return frozenset(self.sources).union(*(axis.range.symbols for axis in self.axes))

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.axes))}) = unravel({self.source})"


@dataclass(frozen=True)
class Search:
    """`axis` is the segment that holds position `source`: `offsets[axis] <= source < offsets[axis + 1]`."""

    axis: Axis
    source: str
    offsets: str

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (self.axis,)

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source,)

    @property
    def symbols(self) -> frozenset[str]:
        return self.axis.range.symbols | {self.source}

    def __str__(self) -> str:
        return f"{self.axis} = search({self.offsets}, {self.source})"


Derivation: TypeAlias = Split | Fuse | Search


@dataclass(frozen=True)
class Binding:
    """Give a symbol the value of an integer scalar. This is the only way from data to a subscript or range.

    With a `limit` the value is an index into that many elements: a negative one counts from the end, and
    one outside raises IndexError. The symbol belongs to one iteration of the nearest map, or to the graph.
    """

    name: str
    value: Scalar
    limit: Expr | None = None
    location: Location | None = field(default=None, compare=False)

    @property
    def symbols(self) -> frozenset[str]:
        return self.value.symbols | (self.limit.symbols if self.limit is not None else frozenset())

    def __str__(self) -> str:
        return f"let {self.name} = {self.value}" + ("" if self.limit is None else f" as index below {self.limit}")
