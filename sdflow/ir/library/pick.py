"""Pick: one of several arrays, so that a loop over a list of layers stays a loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from sdflow.ir.nodes import OUT, AxisLabels, LibraryNode, Operand
from sdflow.ir.scalar import op
from sdflow.symbolic import ZERO, Expr

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder


class Pick(LibraryNode):
    """`out = (x0, x1, ...)[position]`, of one shape and dtype. Code takes the address, not a copy, if it can."""

    MAY_RAISE = False

    count: int = 2
    position: Expr = ZERO

    @property
    def INPUTS(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"x{at}" for at in range(self.count))

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        if len({operand.dtype for operand in operands.values()}) > 1:
            raise ValueError("a pick does not convert; give its arrays one dtype")
        return dict.fromkeys(self.INPUTS, operands[OUT].shape)

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        every = tuple(range(ranks[OUT]))
        return AxisLabels(dict.fromkeys(ranks, every), every)

    def operations(self, operands: Mapping[str, Operand]) -> Expr:
        return ZERO

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        """A position out of range stands for the nearer end."""

        def choose(first: int, last: int) -> None:
            if first == last:
                with build.over(operands[OUT].shape) as index:
                    build.assign(operands[OUT][index], operands[f"x{first}"][index])
                return
            middle = (first + last) // 2
            with build.if_(op("less_equal", self.position, middle)):
                choose(first, middle)
            with build.else_():
                choose(middle + 1, last)

        choose(0, self.count - 1)

    def has_routine(self, operands: Mapping[str, Operand], on_gpu: bool) -> bool:
        """The printer's own, for arrays without gaps."""
        return all(x.tensor.strides is None and x.memlet == x.tensor.whole() for x in operands.values())

    def prefers_routine(self, operands: Mapping[str, Operand], size: Callable[[Expr], int], on_gpu: bool) -> bool:
        return True
