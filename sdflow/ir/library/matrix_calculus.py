"""The tangents of LAPACK's functions, written as products of matrices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdflow.ir.derivatives import converted
from sdflow.ir.library.linear import Cholesky, Solve
from sdflow.ir.library.matmul import MatMul, conjugated
from sdflow.ir.nodes import Operand
from sdflow.ir.scalar import Scalar, op, scalar, where
from sdflow.symbolic import ONE, ZERO, Expr, view_axis

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

Index = tuple[Expr, ...]


@dataclass(frozen=True)
class Matrix:
    """A stack of matrices whose operators write statements."""

    build: Builder
    x: Operand

    def mapped(self, element: Callable[[Scalar, Index], Scalar]) -> Matrix:
        return Matrix(self.build, self.build.formula("matrix", self.x.shape, lambda i: element(self.x[i], i)))

    def __add__(self, other: Matrix) -> Matrix:
        return self.mapped(lambda value, index: value + other.x[index])

    def __sub__(self, other: Matrix) -> Matrix:
        return self.mapped(lambda value, index: value - other.x[index])

    def __matmul__(self, other: Matrix) -> Matrix:
        shape = (*self.x.shape[:-1], other.x.shape[-1])
        return Matrix(self.build, self.build.result_of(MatMul(), self.x.dtype, shape, a=self.x, b=other.x))

    @property
    def H(self) -> Matrix:
        return Matrix(self.build, conjugated(self.build, self.x.transposed))

    def solved(self, sides: Matrix) -> Matrix:
        return Matrix(self.build, self.build.result_of(Solve(), self.x.dtype, sides.x.shape, a=self.x, b=sides.x))

    def triangle(self, lower: bool, diagonal: float) -> Matrix:
        """With the diagonal scaled."""

        def element(value: Scalar, index: Index) -> Scalar:
            gap = scalar(index[-2] - index[-1] if lower else index[-1] - index[-2])
            return where(gap > 0, value, where(gap < 0, 0, value * diagonal))

        return self.mapped(element)

    def hermitian(self, lower: bool) -> Matrix:
        half = self.triangle(lower, 0.5)
        return half + half.H

    def diagonal(self, index: Index) -> Scalar:
        return self.x[(*index, index[-1])]


Tangent = Matrix | Callable[[Index], Scalar]


class Problem(NamedTuple):
    """One call. Vectors count as columns, and `changes` has None for an input that is constant.

    `factorise` calls another function of `numpy.linalg` on the first input, given its results' dtypes and shapes.
    """

    inputs: Sequence[Matrix]
    changes: Sequence[Matrix | None]
    outputs: Sequence[Operand]
    options: Mapping[str, Any]
    factorise: Callable[..., Sequence[Operand]]

    @property
    def change(self) -> Matrix:
        assert self.changes[0] is not None
        return self.changes[0]

    def matrix(self, x: Operand) -> Matrix:
        return as_matrix(self.inputs[0].build, x)


def as_matrix(build: Builder, x: Operand) -> Matrix:
    return Matrix(build, x if x.ndim > 1 else x.view([view_axis(0)], (*x.shape, ONE)))


def write(build: Builder, target: Operand, tangent: Tangent) -> None:
    if isinstance(tangent, Matrix):
        build.set(target, lambda index: tangent.x[(*index, ZERO)[: tangent.x.ndim]])
    else:
        build.set(target, lambda index: converted(tangent(index), target.dtype))


def _row(index: Index) -> Index:
    return index[:-1]


def _column(index: Index) -> Index:
    return *index[:-2], index[-1]


def _over_gaps(matrix: Matrix, level: Callable[[Index], Scalar]) -> Matrix:
    """Each element off the diagonal over the difference between the levels of its column and its row."""

    def element(value: Scalar, index: Index) -> Scalar:
        return where(op("equal", index[-2], index[-1]), 0, value / (level(_column(index)) - level(_row(index))))

    return matrix.mapped(element)


def _eigh(p: Problem) -> Sequence[Tangent]:
    a, values = p.inputs[0].x, p.outputs[0]
    lower = bool(p.options["lower"]) if "lower" in p.options else p.options["UPLO"].upper() == "L"
    if len(p.outputs) > 1:
        vectors = p.matrix(p.outputs[1])
    else:
        vectors = p.matrix(p.factorise("eigh", [values, a], UPLO="L" if lower else "U")[1])
    turned = vectors.H @ p.change.hermitian(lower) @ vectors
    return [turned.diagonal, *([vectors @ _over_gaps(turned, values.__getitem__)] if p.outputs[1:] else ())]


def _singular_values(p: Problem, values: Operand) -> Tangent:
    a, rank = p.inputs[0].x, values.shape[-1]
    models = [a.view((), (*a.shape[:-1], rank)), values, a.view((), (*a.shape[:-2], rank, a.shape[-1]))]
    left, _, right = p.factorise("svd", models, full_matrices=False)
    return (p.matrix(left).H @ p.change @ p.matrix(right).H).diagonal


def _svd(p: Problem) -> Sequence[Tangent]:
    if len(p.outputs) == 1:
        return [_singular_values(p, p.outputs[0])]
    left, values, right = p.matrix(p.outputs[0]), p.outputs[1], p.matrix(p.outputs[2]).H
    turned = left.H @ p.change @ right

    def side(vectors: Matrix, inside: Matrix, image: Matrix) -> Matrix:
        scaled = inside.mapped(lambda value, index: value * values[_column(index)])
        within = vectors @ _over_gaps(scaled + scaled.H, lambda index: values[index] * values[index])
        if vectors.x.shape[-2] == vectors.x.shape[-1]:
            return within
        return within + (image - vectors @ inside).mapped(lambda value, index: value / values[_column(index)])

    return side(left, turned, p.change @ right), turned.diagonal, side(right, turned.H, p.change.H @ left).H


def _qr(p: Problem) -> Sequence[Tangent]:
    q, r = map(p.matrix, p.outputs)
    divided = r.H.solved(p.change.H).H
    turned = q.H @ divided
    below = turned.triangle(lower=True, diagonal=0)
    upper = turned - (below - below.H)
    return divided - q @ upper, upper @ r


def _pseudoinverse(a: Matrix, change: Matrix, x: Matrix) -> Matrix:
    """For as long as the rank stays the same."""
    first, second = x @ x.H @ change.H, change.H @ x.H @ x
    return (first - first @ a @ x) + (second - x @ (a @ second)) - x @ change @ x


def _least_squares(p: Problem) -> Sequence[Tangent]:
    (a, b), (change, sides) = p.inputs, p.changes
    inverse = p.matrix(p.factorise("pinv", [a.x.transposed])[0])
    terms = [inverse @ sides] if sides else []
    terms += [_pseudoinverse(a, change, inverse) @ b] if change else []
    return sum(terms[1:], terms[0]), _singular_values(p, p.outputs[2]) if change else lambda index: scalar(0)


def _solution(a: Matrix, change: Matrix | None, sides: Matrix | None, x: Matrix) -> Matrix:
    if change is None:
        assert sides is not None
        return a.solved(sides)
    return a.solved(sides - change @ x if sides else (change @ x).mapped(lambda value, _: -value))


def _cholesky(p: Problem) -> Matrix:
    lower, factor = bool(p.options["lower"]), p.matrix(p.outputs[0])
    factor, change = (factor, p.change) if lower else (factor.H, p.change.H)
    factor = factor.triangle(lower=True, diagonal=1)
    out = Operand.of(factor.build.tensor("change", factor.x.dtype, *factor.x.shape))
    Cholesky().tangent(factor.build, {"out": factor.x}, {"a": change.x, "out": out})
    return p.matrix(out) if lower else p.matrix(out).H


def _cholesky_solve(p: Problem) -> Sequence[Tangent]:
    flag = p.options["c_and_lower"][1]
    is_lower = flag[()] if isinstance(flag, Operand) else scalar(bool(flag))

    def as_lower(x: Matrix) -> Matrix:
        turned = x.H.x
        return x.mapped(lambda value, index: where(is_lower, value, turned[index])).triangle(lower=True, diagonal=1)

    factor = as_lower(p.inputs[0])
    half = as_lower(p.change) @ factor.H if p.changes[0] else None
    return [_solution(factor @ factor.H, half and half + half.H, p.changes[1], p.matrix(p.outputs[0]))]


def _inverse(p: Problem) -> Sequence[Tangent]:
    x = p.matrix(p.outputs[0])
    return [(x @ p.change @ x).mapped(lambda value, _: -value)]


class Rule(NamedTuple):
    """`tangents` gives one for each output that holds floats. Options that are not `known` must have their defaults."""

    tangents: Callable[[Problem], Sequence[Tangent]]
    known: tuple[str, ...] = ()
    fits: Callable[[Sequence[Operand]], bool] = lambda outputs: True


def _have_no_phase(outputs: Sequence[Operand]) -> bool:
    """The phase of a complex eigenvector or singular vector is arbitrary, and so has no derivative."""
    return all(x.dtype.kind != "c" for x in outputs)


def _is_thin_svd(outputs: Sequence[Operand]) -> bool:
    return len(outputs) == 1 or (_have_no_phase(outputs) and outputs[0].shape[-1] == outputs[2].shape[-2])


def _is_tall_qr(outputs: Sequence[Operand]) -> bool:
    is_pair = len(outputs) == 2 and outputs[1].ndim == outputs[0].ndim
    return is_pair and _have_no_phase(outputs) and outputs[1].shape[-2] == outputs[1].shape[-1]


def _cholesky_in_place(p: Problem) -> list[Matrix]:
    """Before SciPy 1.18, the other triangle keeps the numbers of the argument."""
    import scipy.linalg

    keeps = scipy.linalg.cho_factor(np.eye(2) + 1)[0][1, 0] != 0
    return [_cholesky(p) + p.change.triangle(not p.options["lower"], 0) if keeps else _cholesky(p)]


RULES: dict[str, Rule] = {
    "eigh": Rule(_eigh, ("UPLO", "lower", "eigvals_only", "driver"), _have_no_phase),
    "eigvalsh": Rule(_eigh, ("UPLO", "lower", "driver")),
    "svd": Rule(_svd, ("full_matrices", "compute_uv", "lapack_driver"), _is_thin_svd),
    "svdvals": Rule(_svd),
    "qr": Rule(_qr, ("mode",), _is_tall_qr),
    "pinv": Rule(lambda p: [_pseudoinverse(p.inputs[0], p.change, p.matrix(p.outputs[0]))]),
    "lstsq": Rule(_least_squares, ("b",)),
    "inv": Rule(_inverse),
    "solve": Rule(lambda p: [_solution(p.inputs[0], p.changes[0], p.changes[1], p.matrix(p.outputs[0]))], ("b",)),
    "cholesky": Rule(lambda p: [_cholesky(p)], ("lower",)),
    "cho_factor": Rule(_cholesky_in_place, ("lower",)),
    "cho_solve": Rule(_cholesky_solve, ("c_and_lower", "b")),
}
