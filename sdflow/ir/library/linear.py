"""Cholesky, Solve, Inverse and Pivots, as in `np.linalg`. They work on the last two axes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sdflow.ir.combiner import plain
from sdflow.ir.library import elimination
from sdflow.ir.library.matmul import MatMul, conjugated
from sdflow.ir.library.reduce import Reduce
from sdflow.ir.nodes import LIBRARY, AxisLabels, LibraryNode, Operand, batch_labels
from sdflow.ir.routine import provided_by
from sdflow.ir.scalar import Scalar, op, scalar, where
from sdflow.symbolic import ONE, ZERO, Expr, view_axis

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

_MOST_IN_REGISTERS = 48
"""A problem with no more real numbers than this is written out step by step, which compiles in about a second."""


class _Factorisation(LibraryNode):
    INPUTS: ClassVar[tuple[str, ...]] = ("a",)

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        a = operands["a"]
        if a.ndim < 2 or a.dtype.char not in "fdFD":
            raise ValueError("a must be a matrix, or a stack of them, in single or double precision")
        if any(operand.dtype != a.dtype for operand in operands.values()):
            raise ValueError("all operands must have one dtype")
        return dict.fromkeys(("a", "out"), (*a.shape[:-1], a.shape[-2]))

    def sides(self, operands: Mapping[str, Operand]) -> Expr:
        """How many right sides are eliminated with the matrix."""
        return ZERO

    def tiny_sizes(self, operands: Mapping[str, Operand]) -> tuple[int, int] | None:
        """The numbers of rows and of right sides, if all fits in registers."""
        size, sides = operands["a"].shape[-1].constant, self.sides(operands).constant
        parts = 2 if operands["a"].dtype.kind == "c" else 1
        return (
            (size, sides)
            if size and sides is not None and parts * size * (size + sides) <= _MOST_IN_REGISTERS
            else None
        )

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        return batch_labels(ranks, ranks["a"] - 2)

    def operations(self, operands: Mapping[str, Operand]) -> Expr:
        return 2 * operands["a"].subset.size * (operands["a"].shape[-1] // 3 + self.sides(operands))

    def prefers_routine(self, operands: Mapping[str, Operand], size: Callable[[Expr], int], on_gpu: bool) -> bool:
        return self.tiny_sizes(operands) is None

    c_routine = provided_by("sdflow.runtime.cpu.blas:factorisation")


del LIBRARY[_Factorisation.__name__]


def _member(stack: Operand, batch: Sequence[Expr]) -> elimination.Target:
    """A vector serves as one column."""
    return lambda row, column: stack[(*batch, row, column)[: stack.ndim]]


class Cholesky(_Factorisation):
    """The lower triangular `out` with `out @ out.conj().T == a`. Only the lower triangle of `a` is read."""

    FAILURE = "LinAlgError", elimination.NOT_DEFINITE

    def operations(self, operands: Mapping[str, Operand]) -> Expr:
        return super().operations(operands) // 2

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        with build.over(operands["a"].shape[:-2]) as batch:
            a, out = _member(operands["a"], batch), _member(operands["out"], batch)
            if tiny := self.tiny_sizes(operands):
                elimination.tiny_cholesky(build, a, out, tiny[0])
            else:
                elimination.cholesky(build, a, out, operands["a"].shape[-1])

    def run(self, a: Any, out: Any) -> None:
        out[...] = np.linalg.cholesky(a)

    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.linear:cholesky")

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        """With `s = inv(out) @ da @ inv(out).H`, it is `out` times the lower triangle of `s`, its diagonal halved."""
        out, change = operands["out"], tangents["a"]

        def mirrored(x: Operand, index: tuple[Expr, ...]) -> Scalar:
            value = x.transposed[index]
            return op("conjugate", value) if x.dtype.kind == "c" else value

        def lower_half(x: Operand, index: tuple[Expr, ...]) -> Scalar:
            row, column = map(scalar, index[-2:])
            return where(row > column, x[index], where(row < column, 0, x[index] * 0.5))

        def solved(element: Callable[[tuple[Expr, ...]], Scalar]) -> Operand:
            return build.result_of(Solve(), out.dtype, out.shape, a=out, b=build.formula("sides", out.shape, element))

        half = build.formula("half", out.shape, partial(lower_half, change))
        both = solved(partial(mirrored, solved(lambda index: half[index] + mirrored(half, index))))
        build.call(MatMul(), a=out, b=build.formula("lower", out.shape, partial(lower_half, both)), out=tangents["out"])


class _Solver(_Factorisation):
    FAILURE = "LinAlgError", elimination.SINGULAR

    def right_sides(self, operands: Mapping[str, Operand], batch: Sequence[Expr]) -> elimination.Matrix:
        raise NotImplementedError

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        with build.over(operands["a"].shape[:-2]) as batch:
            matrices = _member(operands["a"], batch), self.right_sides(operands, batch), _member(operands["out"], batch)
            if tiny := self.tiny_sizes(operands):
                elimination.tiny_solve(build, *matrices, *tiny)
            else:
                elimination.solve(build, *matrices, operands["a"].shape[-1], self.sides(operands))


del LIBRARY[_Solver.__name__]


class Solve(_Solver):
    """`a @ out == b`, where `b` is one vector, or matrices with the batch axes of `a`."""

    INPUTS = ("a", "b")

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        square, b = super().shapes(operands)["a"], operands["b"]
        out = (*square[:-1], *b.shape[-1:][: b.ndim - 1])
        return {"a": square, "b": square[-1:] if b.ndim == 1 else out, "out": out}

    def sides(self, operands: Mapping[str, Operand]) -> Expr:
        return operands["b"].shape[-1] if operands["b"].ndim > 1 else ONE

    def right_sides(self, operands: Mapping[str, Operand], batch: Sequence[Expr]) -> elimination.Matrix:
        return _member(operands["b"], batch if operands["b"].ndim > 1 else ())

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        if ranks["b"] > 1:
            return super().axis_labels(ranks)
        stacks = super().axis_labels({"a": ranks["a"], "out": ranks["out"]})
        return stacks._replace(ports={**stacks.ports, "b": (stacks.ports["out"][-1] + 1,)})

    def run(self, a: Any, b: Any, out: Any) -> None:
        out[...] = np.linalg.solve(a, b)

    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.linear:solve")

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        out = _as_columns(operands["out"], operands)
        terms: list[Callable[[tuple[Expr, ...]], Scalar]]
        terms = [_as_columns(tangents["b"], operands).__getitem__] if "b" in tangents else []
        if "a" in tangents:
            moved = build.result_of(MatMul(), out.dtype, out.shape, a=tangents["a"], b=out)
            terms.append(lambda index: -moved[index])
        sides = build.formula("sides", out.shape, lambda index: reduce(add, (term(index) for term in terms)))
        change = build.result_of(Solve(), out.dtype, out.shape, a=operands["a"], b=sides)
        build.set(tangents["out"], lambda index: change[(*index, ZERO)[: change.ndim]])

    def is_linear_in(self, ports: Collection[str]) -> bool:
        return list(ports) == ["b"]

    def adjoint(self, build: Builder, operands: Mapping[str, Operand], adjoints: Mapping[str, Operand]) -> None:
        a, seed, out = (
            conjugated(build, operands["a"].transposed),
            _as_columns(adjoints["out"], operands),
            adjoints["b"],
        )
        if out.ndim > 1:
            return build.call(Solve(), a=a, b=seed, out=out)
        terms = build.result_of(Solve(), seed.dtype, seed.shape, a=a, b=seed)
        build.call(Reduce(plain("add", out.dtype), (*range(a.ndim - 2), a.ndim - 1)), x=terms, out=out)


def _as_columns(x: Operand, operands: Mapping[str, Operand]) -> Operand:
    """Right sides or solutions as a stack of matrices."""
    a = operands["a"]
    if operands["b"].ndim > 1:
        return x
    return x.view([view_axis(axis) for axis in range(a.ndim - 1)][-x.ndim :], (*a.shape[:-1], ONE))


class Inverse(_Solver):
    """`a @ out` is the identity."""

    def sides(self, operands: Mapping[str, Operand]) -> Expr:
        return operands["a"].shape[-1]

    def right_sides(self, operands: Mapping[str, Operand], batch: Sequence[Expr]) -> elimination.Matrix:
        return lambda row, column: op("equal", ONE * row, ONE * column).astype(operands["a"].dtype)

    def run(self, a: Any, out: Any) -> None:
        out[...] = np.linalg.inv(a)

    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.linear:inverse")

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        out = operands["out"]
        left = build.result_of(MatMul(), out.dtype, out.shape, a=out, b=tangents["a"])
        both = build.result_of(MatMul(), out.dtype, out.shape, a=left, b=out)
        build.set(tangents["out"], lambda index: -both[index])


class Pivots(_Factorisation):
    """The pivots of an elimination, each negated if rows were exchanged for it. Their product is the determinant."""

    MAY_RAISE = False

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        square = super().shapes(operands)["a"]
        return {"a": square, "out": square[:-1]}

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        with build.over(operands["a"].shape[:-2]) as batch:
            a, out = _member(operands["a"], batch), _member(operands["out"], batch)
            if tiny := self.tiny_sizes(operands):
                elimination.tiny_pivots(build, a, lambda step: out(step, 0), tiny[0])
            else:
                elimination.pivots(build, a, lambda step: out(step, 0), operands["a"].shape[-1])

    def run(self, a: Any, out: Any) -> None:
        from scipy.linalg import get_lapack_funcs

        for member in np.ndindex(a.shape[:-2]) if a.size else ():
            factors, chosen, _ = get_lapack_funcs("getrf", [a])(a[member])
            out[member] = np.where(chosen == np.arange(len(chosen)), factors.diagonal(), -factors.diagonal())

    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.linear:pivots")

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        """Only the product has a meaning, so all pivots share its relative change, the trace of `inv(a) @ da`."""
        a, out = operands["a"], operands["out"]
        inverse = build.result_of(Inverse(), a.dtype, a.shape, a=a).transposed
        terms = build.formula("terms", a.shape, lambda index: inverse[index] * tangents["a"][index])
        trace = build.result_of(Reduce(plain("add", a.dtype), (a.ndim - 2, a.ndim - 1)), a.dtype, a.shape[:-2], x=terms)
        build.set(tangents["out"], lambda index: out[index] * trace[index[:-1]] / a.shape[-1])
