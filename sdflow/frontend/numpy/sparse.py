"""Sparse matrices in a traced function. Their products are lowered from index notation, like any other."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of, common_dtype
from sdflow.frontend.arrays.elementwise import apply_ufunc
from sdflow.frontend.arrays.integers import constant_of
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Failure, Sparse, Value, integer, is_number
from sdflow.frontend.numpy.table import Entry
from sdflow.ir import Builder, DType, Operand, const, op, scalar
from sdflow.symbolic import Expr, Range, Subset, equal, minimum

if TYPE_CHECKING:
    from sdflow.frontend.index import Stored

_REMEDY = "A sparse matrix can be multiplied by dense arrays with @, scaled and transposed. See docs/sparse.md."
_SCALINGS = {ast.Mult: np.multiply, ast.Div: np.divide, ast.USub: np.negative, ast.UAdd: np.positive}
_PRODUCTS = {
    (2, 1): "y(i) = A(i,j) * B(j)",
    (1, 2): "y(j) = A(i) * B(i,j)",
    (2, 2): "y(i,k) = A(i,j) * B(j,k)",
}


def operate(t: ArrayTracer, kind: type[ast.AST], operands: Sequence[Value]) -> Value:
    """An operator of which at least one operand is sparse."""
    matrix, *more = (operand for operand in operands if isinstance(operand, Sparse))
    scales = all(operand is matrix or is_number(operand) for operand in operands)
    if not more and scales and kind in _SCALINGS and (kind is not ast.Div or operands[0] is matrix):
        values = apply_ufunc(t, _SCALINGS[kind], [x.values if x is matrix else x for x in operands])
        return replace(matrix, values=array_of(t, values))
    if not more and (kind is ast.MatMult or (kind is ast.Mult and matrix.is_matrix)):
        return _product(t, *operands)
    raise refusal(t, "This operation on")


def refusal(t: ArrayTracer, action: str) -> Unsupported:
    return Unsupported(f"{action} a sparse matrix cannot be compiled.", t.location, _REMEDY)


def attribute(t: ArrayTracer, matrix: Sparse, name: str) -> Value:
    if name in ("indptr", "indices") and matrix.format.levels == "ds":
        return replace(Array.of(matrix.indices[name == "indices"]), writable=False)
    match name:
        case "shape":
            return tuple(map(integer, matrix.shape))
        case "ndim":
            return len(matrix.shape)
        case "dtype":
            return matrix.values.dtype
        case "nnz":
            return integer(matrix.values.size)
        case "data":
            return replace(t.settle(matrix.values), writable=False)
        case "T":
            return _transpose(t, matrix)
    raise Unsupported(f"The attribute {name!r} of a sparse matrix is not supported.", t.location, _REMEDY)


def _transpose(t: ArrayTracer, matrix: Sparse) -> Sparse:
    order = tuple(len(matrix.shape) - 1 - mode for mode in matrix.format.order)
    return replace(matrix, format=replace(matrix.format, order=order), shape=matrix.shape[::-1])


def _dot(t: ArrayTracer, matrix: Sparse, other: Value) -> Value:
    return operate(t, ast.Mult if is_number(other) else ast.MatMult, [matrix, other])


def _toarray(t: ArrayTracer, matrix: Sparse) -> Array:
    return _computed(t, "y(i,j) = A(i,j)", matrix.shape, matrix.values.dtype, A=matrix)


def _diagonal(t: ArrayTracer, matrix: Sparse) -> Array:
    """Every entry is visited, since a search needs sorted ones."""
    if matrix.format.levels not in ("ds", "uq"):
        raise Unsupported("The diagonal needs a CSR, CSC or COO matrix.", t.location, "Use sdflow.index_program.")
    stored, dtype = _stored(t, matrix), matrix.values.dtype
    out = t.allocate("diagonal", dtype, (minimum(*matrix.shape),))
    diagonal = _operand(t, out)
    with _building(t, [stored], out) as build:
        with build.map(None, i=Range.of(out.shape[0])) as i:
            build.assign(diagonal[i], const(0, dtype))
        with ExitStack() as scopes:
            if stored.offsets:
                i = scopes.enter_context(build.map(None, i=Range.of(out.shape[0])))
                stop = build.bind("stop", stored.offsets[1][i + 1])
                at = scopes.enter_context(build.map(None, at=Range(build.bind("start", stored.offsets[1][i]), stop)))
            else:
                at = scopes.enter_context(build.map(None, at=Range.of(stored.values.shape[0])))
                i = build.bind("i", stored.coordinates[0][at])
            with build.if_(op("equal", scalar(build.bind("j", stored.coordinates[1][at])), i)):
                place = i if stored.offsets else build.bind("place", scalar(i), limit=out.shape[0])
                build.assign(diagonal[place], stored.values[at], "logical_or" if dtype.kind == "b" else "add")
    return out


def _sum(t: ArrayTracer, matrix: Sparse, axis: Value = None) -> Value:
    axis, dtype = constant_of(t, axis, "The axis"), np.zeros(0, matrix.values.dtype).sum().dtype
    if axis is None:
        return t.freeze(_computed(t, "y = A(i,j)", (), dtype, A=matrix))
    if axis not in (-2, -1, 0, 1):
        raise Failure(ValueError, "axis out of range")
    if matrix.is_matrix:
        remedy = "Pass a csr_array, or multiply by a vector of ones."
        raise Unsupported("The sum of a csr_matrix along an axis is an np.matrix.", t.location, remedy)
    return _computed(t, f"y({'ji'[axis]}) = A(i,j)", (matrix.shape[1 - axis % 2],), dtype, A=matrix)


_METHODS: tuple[Callable[..., Any], ...] = (_transpose, _dot, _toarray, _diagonal, _sum)
METHODS = {(name := method.__name__[1:]): Entry(f"A.{name}", method) for method in _METHODS}


def _product(t: ArrayTracer, *operands: Value) -> Array:
    a, b = (x if isinstance(x, Sparse) else array_of(t, x) for x in operands)
    text = _PRODUCTS.get((len(a.shape), len(b.shape)))
    if text is None:
        raise Unsupported("A sparse product takes a matrix, and a matrix or a vector.", t.location, _REMEDY)
    message = f"matmul: dimension mismatch between shapes {t.shown(*a.shape)} and {t.shown(*b.shape)}"
    t.require(equal(a.shape[-1], b.shape[0]), ValueError, message)
    dtype = common_dtype([x.values if isinstance(x, Sparse) else x for x in (a, b)])
    return _computed(t, text, (*a.shape[:-1], *b.shape[1:]), dtype, A=a, B=b)


def _computed(t: ArrayTracer, text: str, shape: Sequence[Expr], dtype: DType, **operands: Sparse | Array) -> Array:
    from sdflow.frontend.index import emit, parse

    assignment, arrays = parse(text), {name: _stored(t, value) for name, value in operands.items()}
    if any(len(arrays[name].shape) != order for name, order in assignment.operands.items()):
        raise Unsupported("This needs a sparse tensor of two modes.", t.location, "Use sdflow.index_program.")
    out = t.allocate("product", dtype, shape)
    with _building(t, arrays.values(), out) as build:
        if emit(build, assignment, arrays, _operand(t, out)):
            remedy = "Use sdflow.index_program."
            raise Unsupported("This needs a sparse matrix with sorted entries.", t.location, remedy)
    return out


@contextmanager
def _building(t: ArrayTracer, reads: Iterable[Stored], out: Array) -> Iterator[Builder]:
    yield (build := Builder(t.namer, t.location))
    for tensor in build.tensors.values():
        t.tensors[tensor.name], t.aliases.born[tensor.name] = tensor, t.aliases.tick()
        t.emit(tensor)
    for statement in build.statements:
        t.emit(statement)
    t.aliases.note_reads(tensor.name for value in reads for tensor in value.arrays)
    t.aliases.last_change[out.load.tensor] = t.aliases.now


def _operand(t: ArrayTracer, array: Array) -> Operand:
    array = t.settle(array)
    return Operand(t.tensors[array.load.tensor], Subset(array.load.indices, array.shape))


def _stored(t: ArrayTracer, value: Sparse | Array) -> Stored:
    from sdflow.frontend.index import Format, Stored

    if isinstance(value, Array):
        return Stored(Format.dense(value.ndim), value.shape, _operand(t, value))
    offsets, coordinates, rest = {}, {}, iter(value.indices)
    for level in range(value.format.ndim):
        if value.format.has_offsets(level):
            offsets[level] = next(rest)
        if value.format.has_coordinates(level):
            coordinates[level] = next(rest)
    return Stored(value.format, value.shape, _operand(t, value.values), offsets, coordinates)
