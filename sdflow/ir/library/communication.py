"""The nodes by which the MPI ranks of a distributed graph talk."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from sdflow.ir.combiner import Combiner
from sdflow.ir.library.effect import NEXT_TURN, TURN, Effect
from sdflow.ir.nodes import LIBRARY, Operand
from sdflow.ir.routine import provided_by
from sdflow.symbolic import ZERO, Expr, maximum, minimum


class Communication(Effect):
    """A step that all ranks take together. No rank reorders, merges or drops it, however it is optimised."""

    INPUTS = ("x", TURN)
    OUTPUTS: ClassVar[tuple[str, ...]] = ("out", NEXT_TURN)

    run = provided_by("sdflow.runtime.mpi.messages:run")
    run_on_gpu = provided_by("sdflow.runtime.mpi.messages:run_on_gpu")

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        if len({operands[port].dtype for port in self.data_ports}) > 1:
            raise ValueError("a message does not convert, so its operands must have one dtype")
        return {TURN: (), NEXT_TURN: (), **self.output_shapes(operands)}

    def output_shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        return {"out": operands["x"].shape}

    def rounds(self, ranks: int) -> int:
        """How many messages wait for one another: the levels of a tree over the ranks."""
        return (ranks - 1).bit_length()

    def received(self, operands: Mapping[str, Operand], ranks: int) -> Expr:
        """About how many elements a rank gets from others."""
        return operands["out"].subset.size


class Broadcast(Communication):
    """`out` is the first rank's `x`. A decision that is taken on it is the same on every rank."""


class AllReduce(Communication):
    """`out` combines the `x` of all ranks, element by element and in the order of the ranks."""

    combiner: Combiner

    def output_shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        if not self.combiner.reorderable or operands["x"].dtype != self.combiner.dtype:
            raise ValueError("x must hold the states of a combiner that is associative and commutative")
        return {"out": operands["x"].shape}

    def received(self, operands: Mapping[str, Operand], ranks: int) -> Expr:
        return operands["out"].subset.size * self.rounds(ranks)


class ExclusiveScan(AllReduce):
    """`out` combines the `x` of the ranks before this one, and is the identity on the first."""


class RowTransfer(Communication):
    """`x` is a rank's block along `axis`, as `Blocked` describes it. Rows that no rank holds are left unset."""

    partition: str = ""
    axis: int = 0
    before: int = 0
    after: int = 0

    def _check_axis(self, x: Operand) -> None:
        if not 0 <= self.axis < x.ndim or min(self.before, self.after) < 0:
            raise ValueError(f"x must have an axis {self.axis}, and neither before nor after may be negative")


class HaloExchange(RowTransfer):
    """`low` and `high` get the rows around the two ends of the rank's run, from whichever ranks hold them.

    They begin `low_from` positions after the run's start, and `high_from` positions after its end.
    """

    OUTPUTS = ("low", "high", NEXT_TURN)

    low_from: int = 0
    high_from: int = 0

    def output_shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        x, axis = operands["x"], self.axis
        self._check_axis(x)
        rows = {port: operands[port].shape[axis : axis + 1] or (ZERO,) for port in ("low", "high")}
        return {port: (*x.shape[:axis], *extent, *x.shape[axis + 1 :]) for port, extent in rows.items()}

    def rounds(self, ranks: int) -> int:
        return min(ranks - 1, 1)

    def received(self, operands: Mapping[str, Operand], ranks: int) -> Expr:
        low, high = (operands[port].shape[self.axis] for port in ("low", "high"))
        outside = minimum(low, max(-self.low_from, 0)) + minimum(high, maximum(high + self.high_from, 0))
        for axis, extent in enumerate(operands["x"].shape):
            outside *= 1 if axis == self.axis else extent
        return outside


class AllToAll(RowTransfer):
    """`out` gets a box of the whole array that begins at `corner`. Each rank asks for a box of its own."""

    corner: tuple[Expr, ...] = ()

    @property
    def integers(self) -> tuple[Expr, ...]:
        return self.corner

    def output_shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        self._check_axis(operands["x"])
        if not len(self.corner) == operands["x"].ndim == operands["out"].ndim:
            raise ValueError("x, out and the corner must have as many dimensions")
        return {}


class AllGather(AllToAll):
    """`out` gets a box of the whole array that begins at `corner`. All ranks ask for the same box."""


del LIBRARY[Communication.__name__], LIBRARY[RowTransfer.__name__]
