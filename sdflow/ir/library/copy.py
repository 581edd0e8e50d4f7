"""Copy: the one way for data to cross between host and device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sdflow.ir.nodes import LibraryNode, Operand
from sdflow.symbolic import Expr

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder


class Copy(LibraryNode):
    """`out = x`, of one shape and dtype."""

    INPUTS = ("x",)

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        if operands["x"].dtype != operands["out"].dtype:
            raise ValueError("a copy does not convert; use a map with a cast")
        return {"out": operands["x"].shape}

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        with build.over(operands["out"].shape) as index:
            build.assign(operands["out"][index], operands["x"][index])
