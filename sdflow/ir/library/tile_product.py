"""TileProduct: a matrix product whose operands and result stay on the chip."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, TypeAlias

from sdflow.ir.dtypes import is_half, kind_of, widened
from sdflow.ir.nodes import LibraryNode, Operand
from sdflow.symbolic import Expr

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

Instruction: TypeAlias = Literal["wgmma", "mma", "fma"]


class TileProduct(LibraryNode):
    """`out = a @ b`, or `out += a @ b` if it `accumulates`. Halves give float32.

    In a tile kernel it is a run of `instruction`. For halves that is `wgmma` on sm_90, or `mma` from sm_80 on.
    Wider floats take `fma`, which loses no precision.
    """

    INPUTS = ("a", "b")
    MAY_RAISE = False

    accumulates: bool = False
    instruction: Instruction = "wgmma"

    @property
    def updates_outputs(self) -> bool:
        return self.accumulates

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        a, b, out = operands["a"], operands["b"], operands["out"]
        if (a.ndim, b.ndim) != (2, 2) or a.dtype != b.dtype or kind_of(a.dtype) != "f" or out.dtype != widened(a.dtype):
            raise ValueError("a tile product takes two matrices of one type of float, and halves give float32")
        if is_half(a.dtype) == (self.instruction == "fma"):
            raise ValueError("halves take wgmma or mma, and wider floats fma")
        return {"b": (a.shape[1], b.shape[1]), "out": (a.shape[0], b.shape[1])}

    def operations(self, operands: Mapping[str, Operand]) -> Expr:
        return 2 * operands["out"].subset.size * operands["a"].shape[1]

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        a, b, out = operands["a"], operands["b"], operands["out"]
        with build.over(out.shape) as (i, j):
            if not self.accumulates:
                build.assign(out[i, j], 0)
            with build.map(k=a.shape[1]) as k:
                build.assign(out[i, j], a[i, k].astype(out.dtype) * b[k, j].astype(out.dtype), "add")
