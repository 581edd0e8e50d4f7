"""`np.linalg`, and products that are written with others."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.arrays.conversion import array_of
from sdflow.frontend.arrays.tracer import Tracer
from sdflow.frontend.arrays.values import Array, Failure, Value
from sdflow.frontend.arrays.views import broadcast, broadcast_shapes
from sdflow.frontend.numpy.functions.products import operand
from sdflow.frontend.numpy.functions.shaping import swapaxes
from sdflow.frontend.numpy.table import composite, implements
from sdflow.ir import DType, LibraryNode
from sdflow.ir.dtypes import FLOAT64, is_half
from sdflow.ir.library import Cholesky, Inverse, Solve
from sdflow.symbolic import equal


def _lapack_dtype(*arrays: Array) -> DType:
    for array in arrays:
        if is_half(array.dtype):
            raise Failure(TypeError, f"array type {array.dtype} is unsupported in linalg")
    return np.result_type(*(FLOAT64 if array.dtype.kind in "biu" else array.dtype for array in arrays))


def _square(t: Tracer, a: Array, dtype: DType) -> Array:
    if a.ndim < 2:
        raise Failure(
            np.linalg.LinAlgError, f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    t.require(equal(a.shape[-2], a.shape[-1]), np.linalg.LinAlgError, "Last 2 dimensions of the array must be square")
    return Array(operand(t, a, dtype).tree, (*a.shape[:-1], a.shape[-2]), stored=True)


def _of_matrix(t: Tracer, node: LibraryNode, hint: str, value: Value) -> Array:
    a = _square(t, array := array_of(t, value), _lapack_dtype(array))
    t.call(node, out := t.allocate(hint, a.dtype, a.shape), a=a)
    return out


@implements(np.linalg.cholesky)
def cholesky(t: Tracer, a: Value, *, upper: bool = False) -> Array:
    if not upper:
        return _of_matrix(t, Cholesky(), "factor", a)
    return swapaxes(t, cholesky(t, swapaxes(t, a, -1, -2)), -1, -2)


implements(np.linalg.inv)(lambda t, a: _of_matrix(t, Inverse(), "inverse", a))


@implements(np.linalg.solve)
def solve(t: Tracer, a: Value, b: Value) -> Array:
    matrix, sides = array_of(t, a), array_of(t, b)
    dtype = _lapack_dtype(matrix, sides)
    matrix, sides = _square(t, matrix, dtype), operand(t, sides, dtype)
    size, columns = matrix.shape[-1], sides.shape[-1:] if sides.ndim > 1 else ()
    t.require(equal(sides.shape[-2:][0], size), ValueError, "solve: b has a mismatch in its core dimension")
    batch = broadcast_shapes(t, [matrix.shape[:-2], sides.shape[:-2]])
    out = t.allocate("solution", dtype, (*batch, size, *columns))
    sides = broadcast(t, sides, out.shape if columns else (size,))
    t.call(Solve(), out, a=broadcast(t, matrix, (*batch, size, size)), b=sides)
    return out


def _magnitude_squared(x: Any) -> Any:
    return x.real**2 + x.imag**2 if np.iscomplexobj(x) else x * x


@composite(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = np.asarray(x, np.float64 if np.asarray(x).dtype.kind in "biu" else None)
    if ord is None or isinstance(ord, str):
        if ord == "nuc":
            raise NotImplementedError("The nuclear norm needs singular values.")
        return np.sqrt(np.sum(_magnitude_squared(x), axis, keepdims=keepdims))
    axes = tuple(range(x.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if len(axes) == 1:
        return _vector_norm(x, ord, axes[0], keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if abs(ord) not in (1, np.inf):
        raise NotImplementedError("This matrix norm needs singular values.")
    sums = np.sum(np.abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return np.max(sums, axes, keepdims=keepdims, initial=0) if ord > 0 else np.min(sums, axes, keepdims=keepdims)


def _vector_norm(x: Any, order: Any, axis: int, keepdims: bool) -> Any:
    if order == 2:
        return np.sqrt(np.sum(_magnitude_squared(x), axis, keepdims=keepdims))
    if order == np.inf:
        return np.max(np.abs(x), axis, keepdims=keepdims, initial=0)
    if order == -np.inf:
        return np.min(np.abs(x), axis, keepdims=keepdims)
    if order == 0:
        return np.sum(x != 0, axis, x.real.dtype, keepdims=keepdims)
    return np.sum(np.abs(x) ** order, axis, keepdims=keepdims) ** (1 / order)


@composite(np.trace, method="trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


@composite(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    return np.dot(np.ravel(a).conj() if np.iscomplexobj(a) else np.ravel(a), np.ravel(b))


@composite(np.vecdot)
def vecdot(x1: Any, x2: Any, axis: int = -1) -> Any:
    return np.einsum("...i,...i", np.conj(np.moveaxis(x1, axis, -1)), np.moveaxis(x2, axis, -1))


@composite(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: int | None = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if axis is not None:
        return np.linalg.norm(x, ord, axis, keepdims)
    length = np.linalg.norm(np.ravel(x), ord)
    return np.reshape(length, (1,) * np.ndim(x)) if keepdims else length


@composite(np.kron)
def kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = np.array(a, copy=None, ndmin=ndim), np.array(b, copy=None, ndmin=ndim)
    blocks = np.expand_dims(a, tuple(range(1, 2 * ndim, 2))) * np.expand_dims(b, tuple(range(0, 2 * ndim, 2)))
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@composite(np.cross)
def cross(a: Any, b: Any, axis: int = -1) -> Any:
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("incompatible dimensions for cross product (dimension must be 3)")
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


@composite(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    result = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    square, left = np.linalg.inv(a) if n < 0 else a, abs(n)
    is_first = True  # a product with the identity would spread NaNs
    while left > 0:
        if left % 2:
            result, is_first = square.copy() if is_first else result @ square, False
        left //= 2
        if left > 0:
            square = square @ square
    return result


@composite(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    result = arrays[-1]
    for factor in arrays[-2::-1]:
        result = factor @ result
    return result


def _pivots(a: Any) -> Any:
    """Numbers whose product is each matrix's determinant, by elimination."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    work = a.astype(np.float64 if a.dtype.kind in "biu" else a.dtype)
    pivots = np.empty(a.shape[:-1], work.dtype)
    for place in np.ndindex(a.shape[:-2]):
        m = work[place]
        for k in range(len(m)):
            best = k + np.argmax(np.abs(m[k:, k]))
            row = m[best].copy()
            m[best] = m[k]
            pivots[(*place, k)] = row[k] if best == k else -row[k]
            if row[k] != 0:
                m[k + 1 :, k + 1 :] -= np.outer(m[k + 1 :, k] / row[k], row[k + 1 :])
    return pivots


@composite(np.linalg.det)
def det(a: Any) -> Any:
    return np.prod(_pivots(np.asarray(a)), -1)


@composite(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    pivots = _pivots(np.asarray(a))
    return np.prod(np.sign(pivots), -1), np.sum(np.log(np.abs(pivots)), -1)
