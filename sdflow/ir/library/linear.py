"""Cholesky, Solve and Inverse, as in `np.linalg`. They work on the last two axes, and raise LinAlgError."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflow.ir.combiner import argmax
from sdflow.ir.control import Raise
from sdflow.ir.dtypes import is_half, kind_of, real_part
from sdflow.ir.nodes import LIBRARY, AxisLabels, LibraryNode, Operand, batch_labels
from sdflow.ir.scalar import Load, Scalar, ScalarLike, op, scalar
from sdflow.symbolic import Expr, Range

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder


def _square(operands: Mapping[str, Operand]) -> tuple[Expr, ...]:
    """The shape that `a` must have."""
    a = operands["a"]
    if a.ndim < 2 or kind_of(a.dtype) not in "fc" or is_half(a.dtype):
        raise ValueError("a must be a matrix, or a stack of them, in single or double precision")
    if any(operand.dtype != a.dtype for operand in operands.values()):
        raise ValueError("all operands must have one dtype")
    return (*a.shape[:-1], a.shape[-2])


def _conjugate(value: Scalar) -> Scalar:
    return op("conjugate", value) if value.dtype.kind == "c" else value


class _Factorisation(LibraryNode):
    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        """One vector of right sides serves the whole stack."""
        stacked = batch_labels({port: rank for port, rank in ranks.items() if (port, rank) != ("b", 1)}, ranks["a"] - 2)
        unused = 1 + max(label for labels in stacked.ports.values() for label in labels)
        return stacked._replace(ports={port: stacked.ports.get(port, (unused,)) for port in ranks})

    def prefers_routine(self, operands: Mapping[str, Operand], size: Callable[[Expr], int], on_gpu: bool) -> bool:
        return True


del LIBRARY[_Factorisation.__name__]


class Cholesky(_Factorisation):
    """The lower triangular `out` with `out @ out.conj().T == a`. Only the lower triangle of `a` is read."""

    INPUTS = ("a",)

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        return dict.fromkeys(("a", "out"), _square(operands))

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        a, out, size = operands["a"], operands["out"], operands["a"].shape[-1]

        def remainder(batch: Sequence[Expr], row: Expr, column: Expr) -> Scalar:
            taken = build.register("taken", a.dtype, 0)
            with build.map(k=column) as k:
                build.assign(taken, out[(*batch, row, k)] * _conjugate(out[(*batch, column, k)]), "add")
            return a[(*batch, row, column)] - taken

        with build.over(a.shape[:-2]) as batch, build.loop(column=size) as column:
            rest = remainder(batch, column, column)
            pivot = build.register("pivot", real_part(a.dtype), op("real", rest) if a.dtype.kind == "c" else rest)
            with build.if_(pivot <= 0):
                build.add(Raise("LinAlgError", "Matrix is not positive definite"))
            build.assign(out[(*batch, column, column)], op("sqrt", pivot))
            with build.map(row=Range(column + 1, size)) as row:
                build.assign(out[(*batch, row, column)], remainder(batch, row, column) / op("sqrt", pivot))
                build.assign(out[(*batch, column, row)], 0)

    def run(self, a: Any, out: Any) -> None:
        out[...] = np.linalg.cholesky(a)


class Solve(_Factorisation):
    """`a @ out == b`, where `b` is one vector, or matrices with the batch axes of `a`."""

    INPUTS = ("a", "b")

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        square, b = _square(operands), operands["b"]
        out = (*square[:-1], *b.shape[-1:][: b.ndim - 1])
        return {"a": square, "b": square[-1:] if b.ndim == 1 else out, "out": out}

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        a, b, out = operands["a"], operands["b"], operands["out"]
        with build.over(a.shape[:-2]) as batch:
            columns = b.shape[-1:] if b.ndim > 1 else ()
            with build.over((a.shape[-1], *columns), "j") as position:
                build.assign(out[(*batch, *position)], b[(*batch, *position) if columns else position])
            _eliminate(build, a, batch, columns, lambda *position: out[(*batch, *position)])

    def run(self, a: Any, b: Any, out: Any) -> None:
        out[...] = np.linalg.solve(a, b)


class Inverse(_Factorisation):
    """`a @ out` is the identity."""

    INPUTS = ("a",)

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        return dict.fromkeys(("a", "out"), _square(operands))

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        a, out = operands["a"], operands["out"]
        with build.over(a.shape[:-2]) as batch:
            with build.over(a.shape[-2:], "j") as (row, column):
                build.assign(out[(*batch, row, column)], op("equal", row, column))
            _eliminate(build, a, batch, a.shape[-1:], lambda *position: out[(*batch, *position)])

    def run(self, a: Any, out: Any) -> None:
        out[...] = np.linalg.inv(a)


def _eliminate(
    build: Builder, a: Operand, batch: Sequence[Expr], columns: Sequence[Expr], x: Callable[..., Load]
) -> None:
    """Gaussian elimination with row pivoting, which turns the right sides `x` into the solutions."""
    size = a.shape[-1]
    work = build.tensor("work", a.dtype, size, size)
    with build.map(row=size, column=size) as (row, column):
        build.assign(work[row, column], a[(*batch, row, column)])
    with build.loop(step=size) as step:
        largest = argmax(real_part(a.dtype))
        best = build.register("best", largest.dtype, largest.identity)
        with build.map(row=Range(step, size)) as row:
            build.assign(best, largest.lifted(op("absolute", work[row, step]), scalar(row)), largest)
        with build.if_(op("equal", best.field(0), 0)):
            build.add(Raise("LinAlgError", "Singular matrix"))
        pivot = build.bind("pivot", best.field(1), limit=size)
        with build.map(column=size) as column:
            _exchange(build, work[step, column], work[pivot, column])
        with build.over(columns, "j") as side:
            _exchange(build, x(step, *side), x(pivot, *side))
        with build.map(row=Range(step + 1, size)) as row:
            factor = build.register("factor", a.dtype, work[row, step] / work[step, step])
            with build.map(column=Range(step + 1, size)) as column:
                _subtract(build, work[row, column], factor * work[step, column])
            with build.over(columns, "j") as side:
                _subtract(build, x(row, *side), factor * x(step, *side))
    with build.loop(step=Range.of(size - 1, -1, -1)) as step:
        with build.over(columns, "j") as side:
            build.assign(x(step, *side), x(step, *side) / work[step, step])
        with build.over((step, *columns), "j") as (row, *others):
            _subtract(build, x(row, *others), work[row, step] * x(step, *others))


def _exchange(build: Builder, first: Load, second: Load) -> None:
    old = build.register("old", first.dtype, first)
    build.assign(first, second)
    build.assign(second, old)


def _subtract(build: Builder, target: Load, value: ScalarLike) -> None:
    build.assign(target, target - value)
