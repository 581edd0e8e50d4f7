"""The expansions of factorisations: as loops for any size, and as straight lines in registers for tiny matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, TypeAlias

from sdflow.ir.combiner import argmax
from sdflow.ir.control import Raise
from sdflow.ir.dtypes import INT32, real_part
from sdflow.ir.scalar import Load, Scalar, op, scalar, where
from sdflow.symbolic import Expr, ExprLike, Range

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

Matrix: TypeAlias = Callable[[ExprLike, ExprLike], Scalar]
Target: TypeAlias = Callable[[ExprLike, ExprLike], Load]

SINGULAR, NOT_DEFINITE = "Singular matrix", "Matrix is not positive definite"


def _conjugate(value: Scalar) -> Scalar:
    return op("conjugate", value) if value.dtype.kind == "c" else value


def _real(value: Scalar) -> Scalar:
    return op("real", value) if value.dtype.kind == "c" else value


def _magnitude(value: Scalar) -> Scalar:
    """What LAPACK chooses a pivot by."""
    size = op("absolute", _real(value))
    return size + op("absolute", op("imag", value)) if value.dtype.kind == "c" else size


def _fail_if(build: Builder, condition: Scalar, message: str) -> None:
    with build.if_(condition):
        build.add(Raise("LinAlgError", message))


def _factor(entry: Scalar, pivot: Scalar) -> Scalar:
    """Below a pivot of zero there are only zeros."""
    return where(op("equal", pivot, 0), entry, entry / pivot)


# ---- Loops ----


def cholesky(build: Builder, a: Matrix, out: Target, size: Expr) -> None:
    def remainder(row: Expr, column: Expr) -> Scalar:
        taken = build.register("taken", out(0, 0).dtype, 0)
        with build.map(k=column) as k:
            build.assign(taken, out(row, k) * _conjugate(out(column, k)), "add")
        return a(row, column) - taken

    with build.loop(column=size) as column:
        rest = _real(remainder(column, column))
        pivot = build.register("pivot", rest.dtype, rest)
        _fail_if(build, pivot <= 0, NOT_DEFINITE)
        build.assign(out(column, column), op("sqrt", pivot))
        with build.map(row=Range(column + 1, size)) as row:
            build.assign(out(row, column), remainder(row, column) / op("sqrt", pivot))
            build.assign(out(column, row), 0)


def solve(build: Builder, a: Matrix, b: Matrix, x: Target, size: Expr, sides: Expr) -> None:
    with build.map(row=size, side=sides) as (row, side):
        build.assign(x(row, side), b(row, side))
    work = _eliminate(build, a, size, x, sides, lambda _, pivot: _fail_if(build, op("equal", pivot, 0), SINGULAR))
    with build.loop(step=Range.of(size - 1, -1, -1)) as step:
        with build.map(side=sides) as side:
            build.assign(x(step, side), x(step, side) / work(step, step))
        with build.map(row=step, side=sides) as (row, side):
            build.assign(x(row, side), x(row, side) - work(row, step) * x(step, side))


def pivots(build: Builder, a: Matrix, out: Callable[[ExprLike], Load], size: Expr) -> None:
    _eliminate(build, a, size, None, size, lambda step, pivot: build.assign(out(step), pivot))


def _eliminate(
    build: Builder, a: Matrix, size: Expr, x: Target | None, sides: Expr, found: Callable[[Expr, Scalar], None]
) -> Target:
    """Row pivoting, of the right sides `x` too. `found` gets each pivot, negated if rows were exchanged for it."""
    dtype = a(0, 0).dtype
    work = build.tensor("work", dtype, size, size)
    with build.map(row=size, column=size) as (row, column):
        build.assign(work[row, column], a(row, column))
    with build.loop(step=size) as step:
        largest = argmax(real_part(dtype))
        best = build.register("best", largest.dtype, largest.identity)
        with build.map(row=Range(step, size)) as row:
            build.assign(best, largest.lifted(_magnitude(work[row, step]), scalar(row)), largest)
        chosen = build.bind("chosen", best.field(1), limit=size)
        found(step, where(op("equal", chosen, step), work[chosen, step], -work[chosen, step]))
        with build.map(column=size) as column:
            _exchange(build, work[step, column], work[chosen, column])
        if x:
            with build.map(side=sides) as side:
                _exchange(build, x(step, side), x(chosen, side))
        with build.map(row=Range(step + 1, size)) as row:
            factor = build.register("factor", dtype, _factor(work[row, step], work[step, step]))
            with build.map(column=Range(step + 1, size)) as column:
                build.assign(work[row, column], work[row, column] - factor * work[step, column])
            if x:
                with build.map(side=sides) as side:
                    build.assign(x(row, side), x(row, side) - factor * x(step, side))
    return lambda row, column: work[row, column]


def _exchange(build: Builder, first: Load, second: Load) -> None:
    old = build.register("old", first.dtype, first)
    build.assign(first, second)
    build.assign(second, old)


# ---- Straight lines ----


def _kept(build: Builder, hint: str, value: Scalar) -> Scalar:
    return build.register(hint, value.dtype, value)


def _less_products(value: Scalar, left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalar:
    return reduce(lambda rest, pair: rest - pair[0] * pair[1], zip(left, right, strict=True), value)


def _any(conditions: Sequence[Scalar]) -> Scalar:
    return reduce(lambda a, b: a | b, conditions)


def tiny_cholesky(build: Builder, a: Matrix, out: Target, size: int) -> None:
    rows: list[list[Scalar]] = [[] for _ in range(size)]
    squares = []
    for column in range(size):
        above = [_conjugate(entry) for entry in rows[column]]
        squares.append(_kept(build, "pivot", _real(_less_products(a(column, column), rows[column], above))))
        rows[column].append(root := _kept(build, "root", op("sqrt", squares[-1])))
        for row in range(column + 1, size):
            rows[row].append(_kept(build, "entry", _less_products(a(row, column), rows[row], above) / root))
    for row, entries in enumerate(rows):
        for column in range(size):
            build.assign(out(row, column), entries[column] if column <= row else 0)
    _fail_if(build, _any([square <= 0 for square in squares]), NOT_DEFINITE)


def tiny_solve(build: Builder, a: Matrix, b: Matrix, x: Target, size: int, sides: int) -> None:
    rows = [[*(a(row, k) for k in range(size)), *(b(row, k) for k in range(sides))] for row in range(size)]
    upper = [row for row, _ in _tiny_eliminate(build, rows)]
    inverses = [_kept(build, "inverse", 1 / row[0]) for row in upper] if sides > 1 else []
    for side in range(sides):
        solved: list[Scalar] = []
        for step in reversed(range(size)):
            pivot, *row = upper[step]
            rest = _less_products(row[len(solved) + side], row[: len(solved)], solved)
            solved.insert(0, _kept(build, "solved", rest * inverses[step] if inverses else rest / pivot))
            build.assign(x(step, side), solved[0])
    _fail_if(build, _any([op("equal", row[0], 0) for row in upper]), SINGULAR)


def tiny_pivots(build: Builder, a: Matrix, out: Callable[[ExprLike], Load], size: int) -> None:
    rows = [[a(row, column) for column in range(size)] for row in range(size)]
    for step, (row, chosen) in enumerate(_tiny_eliminate(build, rows)):
        build.assign(out(step), where(op("equal", chosen, 0), row[0], -row[0]))


def _tiny_eliminate(build: Builder, rows: list[list[Scalar]]) -> list[tuple[list[Scalar], Scalar]]:
    """Each pivot's row from the diagonal on, and how far below it was found. Rows are exchanged by selection."""
    upper = []
    while len(rows) > 1:
        first, *others = rows
        best, chosen = _magnitude(first[0]), scalar(0, INT32)
        for at, row in enumerate(others, 1):
            is_better = _magnitude(row[0]) > best
            best, chosen = where(is_better, _magnitude(row[0]), best), where(is_better, scalar(at, INT32), chosen)
        chosen = _kept(build, "chosen", chosen)
        tests = [op("equal", chosen, at) for at in range(1, len(rows))]
        top = list(first)
        for test, row in zip(tests, others, strict=True):
            top = [where(test, own, other) for own, other in zip(row, top, strict=True)]
        top, rows = [_kept(build, "top", entry) for entry in top], []
        for test, row in zip(tests, others, strict=True):
            lead, *rest = (where(test, moved, own) for moved, own in zip(first, row, strict=True))
            factor = _kept(build, "factor", _factor(lead, top[0]))
            rows.append([_kept(build, "entry", own - factor * above) for own, above in zip(rest, top[1:], strict=True)])
        upper.append((top, chosen))
    return [*upper, (rows[0], scalar(0, INT32))]
