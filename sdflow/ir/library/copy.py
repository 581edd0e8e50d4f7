"""Copy: the one way for data to cross between host and device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sdflow.ir.nodes import AxisLabels, LibraryNode, Operand
from sdflow.ir.routine import provided_by
from sdflow.ir.tensor import Storage
from sdflow.symbolic import ZERO, Expr

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder


class Copy(LibraryNode):
    """`out = x`, of one shape and dtype."""

    INPUTS = ("x",)
    MAY_RAISE = False

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        if operands["x"].dtype != operands["out"].dtype:
            raise ValueError("a copy does not convert; use a map with a cast")
        return {"out": operands["x"].shape}

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        every = tuple(range(ranks["x"]))
        return AxisLabels(dict.fromkeys(ranks, every), every)

    def operations(self, operands: Mapping[str, Operand]) -> Expr:
        return ZERO

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        with build.over(operands["out"].shape) as index:
            build.assign(operands["out"][index], operands["x"][index])

    def has_expansion(self, operands: Mapping[str, Operand]) -> bool:
        """No map reaches both the host and the device."""
        return len({operand.tensor.storage == Storage.GPU_GLOBAL for operand in operands.values()}) == 1

    def has_routine(self, operands: Mapping[str, Operand], on_gpu: bool) -> bool:
        return not self.has_expansion(operands)

    def run(self, x: Any, out: Any) -> None:
        out[...] = x

    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.launcher:copy")
