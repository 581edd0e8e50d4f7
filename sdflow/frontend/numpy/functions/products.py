"""Matrix and tensor products."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from functools import cache
from string import ascii_letters

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of, common_dtype, converted, dtype_of
from sdflow.frontend.arrays.elementwise import apply_ufunc, cast
from sdflow.frontend.arrays.errstate import check_totals, raising
from sdflow.frontend.arrays.integers import constant_of, members_of
from sdflow.frontend.arrays.values import Array, Data, Failure, Value, as_array, formula
from sdflow.frontend.arrays.views import (
    axis_numbers,
    broadcast,
    broadcast_shapes,
    flattened,
    moved,
    reshaped,
    stretched,
    strides_of,
    transposed,
    with_new_axes,
)
from sdflow.frontend.contraction import pairs_in_order
from sdflow.frontend.numpy.functions.reductions import sum_
from sdflow.frontend.numpy.table import implements
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import DType, MatMul
from sdflow.ir.dtypes import FLOAT32, widened
from sdflow.symbolic import ONE, Expr, equal, less, product, view_axis

Labelled = tuple[Array, Sequence[str]]
_SIZE_FROM_DATA = 1000


def operand(t: Tracer, x: Array, dtype: DType) -> Array:
    """An array as BLAS and LAPACK take it: stored, of this dtype, and with strides."""
    if x.dtype != dtype or (x.stored and strides_of(t, x) is None):
        x = Array(converted(t, x, dtype), x.shape)
    settled: Array = t.settle(x)
    return settled


def _of_type(t: Tracer, value: Value, dtype: Value) -> Array:
    x = array_of(t, value)
    return x if dtype_of(dtype, x.dtype) == x.dtype else Array(converted(t, x, dtype_of(dtype)), x.shape)


@implements(np.matmul)
def matmul(t: Tracer, x1: Value, x2: Value, *, dtype: Value = None) -> Data:
    """NumPy has no such loop for bfloat16, and so gives float32. `dot` and `einsum` keep the type."""
    a, b = (_of_type(t, x, dtype) for x in (x1, x2))
    common = common_dtype([a, b])
    return _multiplied(t, a, b, FLOAT32 if common.kind == "V" else common)


def _multiplied(t: Tracer, a: Array, b: Array, result: DType | None = None) -> Data:
    if not a.ndim or not b.ndim:
        raise Failure(ValueError, "matmul: Input operand does not have enough dimensions")
    message = f"matmul: shapes {t.shown(*a.shape)} and {t.shown(*b.shape)} have a mismatch in their core dimension"
    t.require(equal(a.shape[-1], b.shape[-2:][0]), ValueError, message)
    dtype, batch = common_dtype([a, b]), broadcast_shapes(t, [a.shape[:-2], b.shape[:-2]])
    a, b = operand(t, a, dtype), operand(t, b, dtype)
    columns = b.shape[-1:] if b.ndim > 1 else ()
    out = t.allocate("product", result or dtype, (*batch, *a.shape[-2:-1], *columns))
    if a.ndim > 1:
        a = broadcast(t, a, (*batch, *a.shape[-2:]))
    if columns:
        b = t.settle(broadcast(t, b, (*batch, *b.shape[-2:])))
    t.call(MatMul(), out, a=a, b=Array(b.tree, (*b.shape[:-2], a.shape[-1], *columns), stored=True))
    if raising():
        rows = with_new_axes(a, [a.ndim - 1]) if columns else a
        lines = moved(b, -2, -1) if columns else b
        lines = with_new_axes(lines, [lines.ndim - 2]) if columns and a.ndim > 1 else lines
        check_totals(t, "matmul", out, [broadcast(t, x, (*out.shape, x.shape[-1])) for x in (rows, lines)])
    return out if out.shape else t.freeze(out)


@implements(np.dot, method="dot")
def dot(t: Tracer, a: Value, b: Value) -> Data:
    left, right = array_of(t, a), array_of(t, b)
    if not left.ndim or not right.ndim:
        return apply_ufunc(t, np.multiply, [left, right])
    return _multiplied(t, left, right) if right.ndim <= 2 else tensordot(t, left, right, (-1, -2))


@implements(np.inner)
def inner(t: Tracer, a: Value, b: Value) -> Data:
    left, right = array_of(t, a), array_of(t, b)
    return tensordot(t, left, right, (-1, -1) if left.ndim and right.ndim else 0)


@implements(np.outer)
def outer(t: Tracer, a: Value, b: Value) -> Data:
    return tensordot(t, flattened(t, array_of(t, a)), flattened(t, array_of(t, b)), 0)


@implements(np.tensordot)
def tensordot(t: Tracer, a: Value, b: Value, axes: Value = 2) -> Data:
    left, right, chosen = array_of(t, a), array_of(t, b), constant_of(t, axes, "The axes")
    pairs = chosen if isinstance(chosen, tuple) else (range(-chosen, 0), range(chosen))
    summed = [axis_numbers(side, x.ndim) for side, x in zip(pairs, (left, right), strict=True)]
    if len(summed[0]) != len(summed[1]):
        raise Failure(ValueError, "shape-mismatch for sum")
    first, second = list(ascii_letters[: left.ndim]), list(ascii_letters[left.ndim :][: right.ndim])
    for one, other in zip(*summed, strict=True):
        t.require(equal(left.shape[one], right.shape[other]), ValueError, "shape-mismatch for sum")
        second[other] = first[one]
    kept = [label for label in first + second if (label in first) != (label in second)]
    return _contract(t, [(left, first), (right, second)], kept)


@implements(np.einsum)
def einsum(t: Tracer, subscripts: str, *operands: Value, dtype: Value = None, optimize: Value = False) -> Data:
    arrays = [_of_type(t, value, dtype) for value in operands]
    if not isinstance(subscripts, str):
        raise Unsupported("einsum needs its subscripts as a string.", t.location, 'Write np.einsum("ij,j", a, x).')
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if len(inputs.split(",")) != len(arrays):
        raise Failure(ValueError, "the einstein sum subscripts do not match the number of operands")
    labels = [_labels(text, array.ndim) for text, array in zip(inputs.split(","), arrays, strict=True)]
    counts = Counter(label for own in labels for label in own)
    dots = sum(not label.isalpha() for label in counts)
    once = "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    kept = _labels(text := output if arrow else f"...{once}", len(text.replace("...", "")) + dots)
    if len(set(kept)) < len(kept) or not set(kept) <= set(counts):
        raise Failure(ValueError, "each output subscript of an einstein sum must appear once, and in an input")
    with np.errstate(all="ignore"):  # NumPy's reports nothing
        return _contract(t, list(zip(arrays, labels, strict=True)), kept)


def _labels(text: str, ndim: int) -> list[str]:
    """One label an axis. Those that `...` stands for are numbered from the right."""
    before, dots, after = text.partition("...")
    unnamed = ndim - len(before + after)
    if unnamed < 0 or (unnamed and not dots) or not set(before + after) <= set(ascii_letters):
        raise Failure(ValueError, f"the einstein sum subscripts {text!r} do not fit an array of {ndim} dimensions")
    return [*before, *map(str, reversed(range(unnamed))), *after]


def _contract(t: Tracer, factors: list[Labelled], kept: Sequence[str]) -> Data:
    """Multiply and sum over the other labels, two factors at a time."""
    extents: dict[str, Expr] = {}
    for array, labels in factors:
        for label, extent in zip(labels, array.shape, strict=True):
            (extents[label],) = broadcast_shapes(t, [(extents.get(label, ONE),), (extent,)])
    dtype = common_dtype([array for array, _ in factors])
    factors = [(_of_type(t, array, dtype), labels) for array, labels in factors]
    for chosen in _pairs_in_order(t, [labels for _, labels in factors], kept, extents)[:-1]:
        pair, others = [factors[at] for at in chosen], [one for at, one in enumerate(factors) if at not in chosen]
        needed = {*kept, *(label for _, labels in others for label in labels)}
        result = [label for label in dict.fromkeys([*pair[0][1], *pair[1][1]]) if label in needed]
        factors = [*others, (as_array(_product(t, pair, result, extents, dtype)), result)]
    return _product(t, factors, kept, extents, dtype)


def _likely_sizes(t: Tracer, extents: Sequence[Expr]) -> list[int]:
    """Sizes to choose an order of products by. Their ranking is guarded, so that other shapes get another order."""
    examples = {extent: t.guards.example(t.guards.normal(extent)) for extent in extents}
    known = {extent: size for extent, size in examples.items() if size is not None}
    for small, large in itertools.pairwise(sorted(known, key=known.__getitem__)):
        t.holds(equal(small, large) if known[small] == known[large] else less(small, large))
    return [max(known.get(extent, _SIZE_FROM_DATA), 1) for extent in extents]


def _pairs_in_order(
    t: Tracer, factors: Sequence[Sequence[str]], kept: Sequence[str], extents: dict[str, Expr]
) -> list[tuple[int, ...]]:
    if len(factors) < 3:
        return []
    return pairs_in_order(factors, kept, dict(zip(extents, _likely_sizes(t, list(extents.values())), strict=True)))


@implements(np.linalg.multi_dot)
def multi_dot(t: Tracer, arrays: Value) -> Data:
    factors = [array_of(t, factor) for factor in members_of(t, arrays)]
    if len(factors) < 2:
        raise Failure(ValueError, "Expecting at least two arrays.")
    if len(factors) == 2:
        return dot(t, *factors)
    first, *middle, last = factors
    if any(x.ndim != 2 for x in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise Failure(np.linalg.LinAlgError, "Array must be two-dimensional")
    sides = [(ONE, *first.shape)[-2], *(x.shape[0] for x in factors[1:]), (*last.shape, ONE)[1]]
    sizes = _likely_sizes(t, sides)

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that these factors need, and where to split them for that."""
        costs = (
            (cheapest(start, at)[0] + cheapest(at, stop)[0] + sizes[start] * sizes[at] * sizes[stop], at)
            for at in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def chain(start: int, stop: int) -> Data:
        at = cheapest(start, stop)[1]
        return factors[start] if at == start else dot(t, chain(start, at), chain(at, stop))

    return chain(0, len(factors))


def _arranged(t: Tracer, factor: Labelled, order: Sequence[str], extents: dict[str, Expr]) -> Array:
    """The factor with one axis for each label, repeated along those that it lacks."""
    array, labels = factor
    position = [
        stretched(t, view_axis(order.index(label)), extent, extents[label], "einsum: the sizes of a subscript differ")
        for label, extent in zip(labels, array.shape, strict=True)
    ]
    view = array.view(position, [extents[label] for label in order])
    return Array(view.tree, view.shape) if t.steps_in(view.tree) else view


def _product(
    t: Tracer, factors: Sequence[Labelled], kept: Sequence[str], extents: dict[str, Expr], dtype: DType
) -> Data:
    sets = [set(labels) for _, labels in factors]
    summed = [label for label in extents if label not in kept and any(label in own for own in sets)]
    if len(factors) == 2 and summed and set(summed) <= sets[0] & sets[1] and sets[0] - sets[1] and sets[1] - sets[0]:
        return _matrix_product(t, factors, kept, summed, extents)
    arrays = [_arranged(t, factor, [*kept, *summed], extents) for factor in factors]
    wide = widened(dtype) if summed else dtype
    terms = apply_ufunc(t, np.multiply, arrays, wide) if len(arrays) == 2 else arrays[0]
    if summed:
        total = sum_(t, terms, tuple(range(len(kept), terms.ndim)), terms.dtype)
        return total if total.dtype == dtype else cast(t, total, dtype)
    return terms if terms.shape else formula(terms.tree, ())


def _matrix_product(
    t: Tracer, factors: Sequence[Labelled], kept: Sequence[str], summed: Sequence[str], extents: dict[str, Expr]
) -> Array:
    left, right = factors
    batch = [label for label in kept if label in left[1] and label in right[1]]
    rows, columns = ([label for label in kept if label in own and label not in batch] for _, own in factors)

    def matrix(factor: Labelled, *groups: Sequence[str]) -> Array:
        arranged = _arranged(t, factor, [*batch, *groups[0], *groups[1]], extents)
        return reshaped(t, arranged, (*arranged.shape[: len(batch)], *(product(extents[a] for a in g) for g in groups)))

    order = [*batch, *rows, *columns]
    result = as_array(_multiplied(t, matrix(left, rows, summed), matrix(right, summed, columns)))
    return transposed(reshaped(t, result, tuple(extents[label] for label in order)), [order.index(a) for a in kept])
