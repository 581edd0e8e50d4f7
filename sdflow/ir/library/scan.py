"""Scan: running totals along an axis."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from sdflow.ir.combiner import Combiner
from sdflow.ir.derivatives import converted
from sdflow.ir.nodes import AxisLabels, LibraryNode, Operand, line_labels
from sdflow.ir.routine import provided_by
from sdflow.ir.scalar import Load, Scalar, scalar
from sdflow.symbolic import Expr, Range, ceil_div, minimum

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

_SHORTEST_ROW = 256
"""The routine gives a block of threads to each row, or to each tile of a long one."""


class Scan(LibraryNode):
    """Element `k` of `out` along `axis` combines the elements of `x` up to and including `k`.

    With a `block` size, each line is cut into blocks that run in parallel: their totals are found first, then what
    precedes each block, and then the running totals. Otherwise, and for a product of floats, which
    could overflow within a block, only the other axes are parallel.
    """

    INPUTS = ("x",)
    MAY_RAISE = False

    combiner: Combiner
    axis: int = 0
    block: int = 0

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        if not 0 <= self.axis < operands["x"].ndim:
            raise ValueError(f"an array of {operands['x'].ndim} dimensions has no axis {self.axis}")
        if self.combiner.identity is None or (self.block and not self.combiner.reorderable) or self.block < 0:
            raise ValueError("a scan needs a combiner with an identity, and a reorderable one if it has blocks")
        return {"out": operands["x"].shape}

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        is_plain = bool(self.combiner.operator) and not (self.combiner.lift or self.combiner.finish)
        return line_labels(ranks, self.axis, folded=is_plain)

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        shape = operands["x"].shape
        length, others = shape[self.axis], shape[: self.axis] + shape[self.axis + 1 :]
        if not self.block or self.combiner.may_overflow_if_regrouped:
            with build.over(others) as line:
                state = build.register("acc", self.combiner.dtype, self.combiner.identity)
                self._run(build, operands, line, state, Range.of(length))
            return
        blocks = ceil_div(length, self.block)
        before = build.tensor("before", self.combiner.dtype, *others, blocks)
        with build.over((*others, blocks)) as (*line, block):
            state = build.register("acc", self.combiner.dtype, self.combiner.identity)
            with build.map(k=self._positions(block, length)) as k:
                build.assign(state, self._lifted(operands["x"], line, k), self.combiner)
            build.assign(before[(*line, block)], state)
        with build.over(others) as line:
            state = build.register("acc", self.combiner.dtype, self.combiner.identity)
            with build.loop(block=blocks) as block:
                own = build.register("own", self.combiner.dtype, before[(*line, block)])
                build.assign(before[(*line, block)], state)
                build.assign(state, self.combiner.combined(state, own))
        with build.over((*others, blocks)) as (*line, block):
            state = build.register("acc", self.combiner.dtype, before[(*line, block)])
            self._run(build, operands, line, state, self._positions(block, length))

    def has_routine(self, operands: Mapping[str, Operand], on_gpu: bool) -> bool:
        combiner = self.combiner
        is_plain = combiner.operator and not (combiner.lift or combiner.finish or combiner.may_overflow_if_regrouped)
        return (
            on_gpu and bool(is_plain) and combiner.dtype.char in "?bBhHiIlLqQfd" and self.axis == operands["x"].ndim - 1
        )

    def prefers_routine(self, operands: Mapping[str, Operand], size: Callable[[Expr], int], on_gpu: bool) -> bool:
        return size(operands["x"].shape[-1]) >= _SHORTEST_ROW

    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.scanning:scan")

    def _positions(self, block: Expr, length: Expr) -> Range:
        return Range(block * self.block, minimum((block + 1) * self.block, length))

    def _at(self, line: Sequence[Expr], k: Expr) -> tuple[Expr, ...]:
        return (*line[: self.axis], k, *line[self.axis :])

    def _lifted(self, x: Operand, line: Sequence[Expr], k: Expr) -> Scalar:
        return self.combiner.lifted(x[self._at(line, k)], scalar(k))

    def _run(
        self, build: Builder, operands: Mapping[str, Operand], line: Sequence[Expr], state: Load, positions: Range
    ) -> None:
        with build.loop(k=positions) as k:
            build.assign(state, self.combiner.combined(state, self._lifted(operands["x"], line, k)))
            build.assign(operands["out"][self._at(line, k)], self.combiner.finished(state))

    def has_derivative(self, operands: Mapping[str, Operand]) -> bool:
        return self.combiner.operator == "add" and not (self.combiner.lift or self.combiner.finish)

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        build.call(Scan(self.combiner, self.axis, self.block), x=tangents["x"], out=tangents["out"])

    def is_linear_in(self, ports: Collection[str]) -> bool:
        return True

    def adjoint(self, build: Builder, operands: Mapping[str, Operand], adjoints: Mapping[str, Operand]) -> None:
        seed = adjoints["out"]

        def mirrored(index: Sequence[Expr]) -> tuple[Expr, ...]:
            return tuple(seed.shape[k] - 1 - i if k == self.axis else i for k, i in enumerate(index))

        backwards = build.formula("backwards", seed.shape, lambda index: seed[mirrored(index)])
        sums = build.result_of(Scan(self.combiner, self.axis, self.block), seed.dtype, seed.shape, x=backwards)
        build.set(adjoints["x"], lambda index: converted(sums[mirrored(index)], adjoints["x"].dtype))
