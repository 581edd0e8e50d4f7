"""MatMul: NumPy's `@`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflow.ir.combiner import plain
from sdflow.ir.dtypes import is_half, kind_of, widened
from sdflow.ir.library.reduce import Reduce
from sdflow.ir.nodes import AxisLabels, LibraryNode, Operand
from sdflow.ir.routine import provided_by
from sdflow.ir.scalar import op
from sdflow.symbolic import ONE, Expr, view_axis

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

SMALL_PRODUCT = 24**3
"""With no more multiplications than this, one product takes less time than calling a routine."""
THIN_SIDE = 4
"""A product with no longer a side than this is bound by memory, and gains more from fusion than from a routine."""


class MatMul(LibraryNode):
    """`out = a @ b`, where either may be a vector. Two matrices have the same batch axes; subsets broadcast."""

    INPUTS = ("a", "b")
    MAY_RAISE = False

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        a, b = operands["a"].shape, operands["b"].shape
        if not a or not b or any(operand.dtype.names for operand in operands.values()):
            raise ValueError("a matrix product takes vectors and matrices of numbers")
        batch, columns = a[:-2] if len(a) > 1 else b[:-2], b[-1:] if len(b) > 1 else ()
        return {"b": (*batch, a[-1], *columns) if columns else a[-1:], "out": (*batch, *a[-2:-1], *columns)}

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        out, inner = tuple(range(ranks["out"])), ranks["out"]
        batch = out[: max(ranks["a"], ranks["b"], 2) - 2]
        b = (*batch, inner, out[-1]) if ranks["b"] > 1 else (inner,)
        return AxisLabels({"a": (*out[: ranks["a"] - 1], inner), "b": b, "out": out}, out, (inner,))

    def operations(self, operands: Mapping[str, Operand]) -> Expr:
        return 2 * operands["out"].subset.size * operands["a"].shape[-1]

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

    def has_routine(self, operands: Mapping[str, Operand], on_gpu: bool) -> bool:
        a, b, out = (operands[port].dtype for port in ("a", "b", "out"))
        return a == b and out in (a, widened(a)) and kind_of(a) in "fc"

    def prefers_routine(self, operands: Mapping[str, Operand], size: Callable[[Expr], int], on_gpu: bool) -> bool:
        a, b = operands["a"], operands["b"]
        if a.ndim == 1 or b.ndim == 1:
            return False
        rows, depth, columns = map(size, (*a.shape[-2:], b.shape[-1]))
        thin = 1 if on_gpu and is_half(a.dtype) else THIN_SIDE  # tensor cores pad a short side at no cost
        return rows * depth * columns > SMALL_PRODUCT and rows > thin and min(depth, columns) > THIN_SIDE

    def run(self, a: Any, b: Any, out: Any) -> None:
        np.matmul(a, b, out=out, dtype=widened(out.dtype), casting="unsafe")

    c_routine = provided_by("sdflow.runtime.cpu.blas:matmul")
    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.products:matmul")

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        a, b, out = operands["a"], operands["b"], tangents["out"]
        pairs = [{"a": a, "b": b, port: tangents[port]} for port in self.INPUTS if port in tangents]
        first, *second = (build.result_of(MatMul(), out.dtype, out.shape, **pair) for pair in pairs)
        build.set(out, lambda index: first[index] + second[0][index] if second else first[index])

    def is_linear_in(self, ports: Collection[str]) -> bool:
        return True

    def adjoint(self, build: Builder, operands: Mapping[str, Operand], adjoints: Mapping[str, Operand]) -> None:
        a, b, seed = operands["a"], operands["b"], adjoints["out"]
        *batch, row, column = map(view_axis, range(max(a.ndim, b.ndim, 2)))
        shape = (*seed.shape[: len(batch)], a.shape[-2] if a.ndim > 1 else ONE, b.shape[-1] if b.ndim > 1 else ONE)
        if is_half(a.dtype) and a.dtype == b.dtype != seed.dtype:  # routines take factors of one type
            seed = build.set(Operand.of(build.tensor("rounded", a.dtype, *seed.shape)), seed.__getitem__)
        seed = seed.view((*batch, *[row] * (a.ndim > 1), *[column] * (b.ndim > 1)), shape)
        # Both become stacks of matrices. A vector is shared by the stack, so its adjoint is a sum over that.
        left = a if a.ndim > 1 else a.view((column,), (*shape[:-1], *a.shape))
        right = b if b.ndim > 1 else b.view((row,), (*shape[:-2], *b.shape, ONE))
        for port in (port for port in self.INPUTS if port in adjoints):
            other, out = conjugated(build, (right if port == "a" else left).transposed), adjoints[port]
            factors = {"a": seed, "b": other} if port == "a" else {"a": other, "b": seed}
            if out.ndim > 1:
                build.call(MatMul(), out=out, **factors)
                continue
            terms = build.result_of(MatMul(), out.dtype, (left if port == "a" else right).shape, **factors)
            summed = (*range(len(batch)), len(batch) + (port == "b"))
            build.call(Reduce(plain("add", widened(out.dtype)), summed), x=terms, out=out)


def conjugated(build: Builder, x: Operand) -> Operand:
    return build.formula("conjugate", x.shape, lambda index: op("conjugate", x[index])) if x.dtype.kind == "c" else x
