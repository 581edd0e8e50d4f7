"""The reductions, over threads or over blocks, that an update passes through on its way to a tensor.

A reduction covers one statement, its root, which only updates the tensor, and always with the same combiner. Inside,
the updates go to private accumulators that start at the identity. Afterwards these are combined and applied. One that
still holds the identity is not applied, so idle threads and skipped iterations never touch the tensor.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from sdflow.analysis.gpu.parts import Part
from sdflow.ir import Axis, Combiner, Storage, Tensor
from sdflow.symbolic import ZERO, Expr

BlockFinish: TypeAlias = Literal["cluster", "last_block", "atomic"]
ThreadFinish: TypeAlias = Literal["replicas", "own", "team", "table", "runs"]


@dataclass(frozen=True, eq=False)
class BlockReduction:
    """Each block has a copy of the tensor, or of the box at `origin`. `copy` gives its shape and storage.

    finish  cluster     the blocks exchange their copies through distributed shared memory
            last_block  they go to scratch, and the last block to finish combines them
            atomic      each block applies its own
    atomic  other blocks or clusters apply theirs to the same elements
    """

    root: Part
    tensor: Tensor
    combiner: Combiner
    copy: Tensor
    origin: tuple[Expr, ...] | None
    finish: BlockFinish
    atomic: bool = False

    @property
    def size(self) -> int:
        return self.copy.size.offset

    @property
    def in_registers(self) -> bool:
        return self.copy.storage == Storage.REGISTER

    def __str__(self) -> str:
        where = "registers" if self.in_registers else "shared memory"
        return f"each block has partial results for {self.tensor.name} in {where} ({self.size} each)"


@dataclass(frozen=True)
class Coordinate:
    """A parameter of a map inside a reduction, with `count` values. Without an axis: the unit that runs the map."""

    part: Part
    axis: Axis | None
    count: int


@dataclass(frozen=True, eq=False)
class ThreadReduction:
    """Each thread has accumulators in registers.

    finish  replicas  one for each element of a register tensor, whose every copy then takes the team's totals
            own       one for each value of `slots`; the thread applies them itself
            team      likewise, but they are totalled over the team first
            table     likewise, but through shared memory, over the threads that have the same `kept` coordinates
            runs      one, for the element last updated; at the end neighbours with the same element total theirs

    `indices` are in the parameters of `kept` and `slots`. `threads` are the thread maps around the updates.
    """

    root: Part
    tensor: Tensor
    combiner: Combiner
    finish: ThreadFinish
    size: int = 1
    indices: tuple[Expr, ...] = ()
    threads: tuple[Part, ...] = ()
    slots: tuple[Coordinate, ...] = ()
    kept: tuple[Coordinate, ...] = ()
    reduced: tuple[Coordinate, ...] = ()
    atomic: bool = False

    @property
    def rows(self) -> int:
        return math.prod(coordinate.count for coordinate in self.reduced)

    @property
    def columns(self) -> int:
        return math.prod(coordinate.count for coordinate in self.kept) * self.size

    def __str__(self) -> str:
        return f"each thread has partial results for {self.tensor.name} in registers ({self.size} each)"


Reduction: TypeAlias = BlockReduction | ThreadReduction


def ravel(coordinates: Sequence[Coordinate], positions: Sequence[Expr]) -> Expr:
    """One number for some positions, the last one fastest."""
    number = ZERO
    for coordinate, position in zip(coordinates, positions, strict=True):
        number = number * coordinate.count + position
    return number
