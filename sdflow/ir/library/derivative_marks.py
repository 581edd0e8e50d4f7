"""StopGradient and WithDerivative: copies that differ only in their derivatives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from sdflow.ir.nodes import LIBRARY, LibraryNode, Operand
from sdflow.symbolic import Expr

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder


class _Mark(LibraryNode):
    INPUTS: ClassVar[tuple[str, ...]] = ("x",)
    MAY_RAISE = False

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        return dict.fromkeys(operands, operands["x"].shape)

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        build.set(operands["out"], operands["x"].__getitem__)

    @property
    def differentiable_inputs(self) -> tuple[str, ...]:
        return self.INPUTS[1:]


del LIBRARY[_Mark.__name__]


class StopGradient(_Mark):
    """`out = x`, as a constant. With `once`, the derivative of a derivative sees through it."""

    once: bool = False


class WithDerivative(_Mark):
    """`out = x`, with the derivative of `like`. The derivative of a derivative is that of `x`."""

    INPUTS = ("x", "like")

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        build.set(tangents["out"], tangents["like"].__getitem__)
