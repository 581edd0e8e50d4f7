"""MatMul: NumPy's `@`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sdflow.ir.dtypes import widened
from sdflow.ir.nodes import LibraryNode, Operand
from sdflow.symbolic import Expr

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder


class MatMul(LibraryNode):
    """`out = a @ b`, where either may be a vector. Two matrices have the same batch axes; subsets broadcast."""

    INPUTS = ("a", "b")

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        a, b = operands["a"].shape, operands["b"].shape
        if not a or not b or any(operand.dtype.names for operand in operands.values()):
            raise ValueError("a matrix product takes vectors and matrices of numbers")
        batch, columns = a[:-2] if len(a) > 1 else b[:-2], b[-1:] if len(b) > 1 else ()
        return {"b": (*batch, a[-1], *columns) if columns else a[-1:], "out": (*batch, *a[-2:-1], *columns)}

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        a, b, out = operands["a"], operands["b"], operands["out"]
        dtype = widened(out.dtype)
        with build.over(out.shape) as index:
            batch = index[: max(a.ndim, b.ndim, 2) - 2]
            state = build.register("acc", dtype, 0)
            with build.map(k=a.shape[-1]) as k:
                left = a[(*index[: a.ndim - 1], k)]
                right = b[(*batch, k, index[-1])] if b.ndim > 1 else b[k]
                build.assign(state, left.astype(dtype) * right.astype(dtype), "add")
            build.assign(out[index], state)
