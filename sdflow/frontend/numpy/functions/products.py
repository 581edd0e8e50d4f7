"""Matrix and tensor products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from string import ascii_letters

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of, common_dtype, converted, dtype_of
from sdflow.frontend.arrays.elementwise import apply_ufunc
from sdflow.frontend.arrays.integers import constant_of
from sdflow.frontend.arrays.tracer import Tracer
from sdflow.frontend.arrays.values import Array, Data, Failure, Value, as_array, formula
from sdflow.frontend.arrays.views import (
    axis_numbers,
    broadcast,
    broadcast_shapes,
    flattened,
    reshaped,
    strides_of,
    transposed,
)
from sdflow.frontend.numpy.functions.reductions import sum_
from sdflow.frontend.numpy.table import implements
from sdflow.ir import DType, MatMul
from sdflow.symbolic import ONE, ZERO, Expr, equal, product, view_axis

Labelled = tuple[Array, Sequence[str]]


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
    a, b = (_of_type(t, x, dtype) for x in (x1, x2))
    if not a.ndim or not b.ndim:
        raise Failure(ValueError, "matmul: Input operand does not have enough dimensions")
    message = f"matmul: shapes {t.shown(*a.shape)} and {t.shown(*b.shape)} have a mismatch in their core dimension"
    t.require(equal(a.shape[-1], b.shape[-2:][0]), ValueError, message)
    dtype, batch = common_dtype([a, b]), broadcast_shapes(t, [a.shape[:-2], b.shape[:-2]])
    a, b = operand(t, a, dtype), operand(t, b, dtype)
    columns = b.shape[-1:] if b.ndim > 1 else ()
    out = t.allocate("product", dtype, (*batch, *a.shape[-2:-1], *columns))
    if a.ndim > 1:
        a = broadcast(t, a, (*batch, *a.shape[-2:]))
    if columns:
        b = broadcast(t, b, (*batch, *b.shape[-2:]))
    t.call(MatMul(), out, a=a, b=Array(b.tree, (*b.shape[:-2], a.shape[-1], *columns), stored=True))
    return out if out.shape else t.freeze(out)


@implements(np.dot, method="dot")
def dot(t: Tracer, a: Value, b: Value) -> Data:
    left, right = array_of(t, a), array_of(t, b)
    if not left.ndim or not right.ndim:
        return apply_ufunc(t, np.multiply, [left, right])
    return matmul(t, left, right) if right.ndim <= 2 else tensordot(t, left, right, (-1, -2))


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
    while len(factors) > 2:
        first, *others = factors
        second = max(others, key=lambda other: len(set(first[1]) & set(other[1])))
        others = [other for other in others if other is not second]
        needed = {*kept, *(label for _, labels in others for label in labels)}
        result = [label for label in dict.fromkeys([*first[1], *second[1]]) if label in needed]
        factors = [(as_array(_product(t, [first, second], result, extents, dtype)), result), *others]
    return _product(t, factors, kept, extents, dtype)


def _arranged(factor: Labelled, order: Sequence[str], extents: dict[str, Expr]) -> Array:
    """The factor with one axis for each label, repeated along those that it lacks."""
    array, labels = factor
    position = [ZERO if n == 1 else view_axis(order.index(a)) for a, n in zip(labels, array.shape, strict=True)]
    return array.view(position, [extents[label] for label in order])


def _product(
    t: Tracer, factors: Sequence[Labelled], kept: Sequence[str], extents: dict[str, Expr], dtype: DType
) -> Data:
    sets = [set(labels) for _, labels in factors]
    summed = [label for label in extents if label not in kept and any(label in own for own in sets)]
    if len(factors) == 2 and summed and set(summed) <= sets[0] & sets[1] and sets[0] - sets[1] and sets[1] - sets[0]:
        return _matrix_product(t, factors, kept, summed, extents)
    arrays = [_arranged(factor, [*kept, *summed], extents) for factor in factors]
    terms = apply_ufunc(t, np.multiply, arrays) if len(arrays) == 2 else arrays[0]
    if summed:
        return sum_(t, terms, tuple(range(len(kept), terms.ndim)), dtype)
    return terms if terms.shape else formula(terms.tree, ())


def _matrix_product(
    t: Tracer, factors: Sequence[Labelled], kept: Sequence[str], summed: Sequence[str], extents: dict[str, Expr]
) -> Array:
    left, right = factors
    batch = [label for label in kept if label in left[1] and label in right[1]]
    rows, columns = ([label for label in kept if label in own and label not in batch] for _, own in factors)

    def matrix(factor: Labelled, *groups: Sequence[str]) -> Array:
        arranged = _arranged(factor, [*batch, *groups[0], *groups[1]], extents)
        return reshaped(t, arranged, (*arranged.shape[: len(batch)], *(product(extents[a] for a in g) for g in groups)))

    order = [*batch, *rows, *columns]
    result = as_array(matmul(t, matrix(left, rows, summed), matrix(right, summed, columns)))
    return transposed(reshaped(t, result, tuple(extents[label] for label in order)), [order.index(a) for a in kept])
