"""`np.linalg`, and products that are written with others."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.arrays.conversion import array_of, converted
from sdflow.frontend.arrays.values import Array, Failure, Value
from sdflow.frontend.arrays.views import broadcast, broadcast_shapes
from sdflow.frontend.numpy.functions.common import floating, surely
from sdflow.frontend.numpy.functions.products import operand
from sdflow.frontend.numpy.functions.shaping import swapaxes
from sdflow.frontend.numpy.table import composite, implements
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import DType, LibraryNode
from sdflow.ir.dtypes import FLOAT64
from sdflow.ir.library import Cholesky, Inverse, Pivots, Solve
from sdflow.symbolic import equal

_SlogdetResult = type(np.linalg.slogdet([[1.0]]))


def _result_dtype(*arrays: Array) -> DType:
    """NumPy computes in double precision, and rounds the result if all the operands are single."""
    return np.result_type(*(array.dtype if array.dtype.kind in "fc" else FLOAT64 for array in arrays))


def _working_dtype(*arrays: Array) -> DType:
    return np.promote_types(_result_dtype(*arrays), FLOAT64)


def _rounded(t: Tracer, out: Array, *arrays: Array) -> Array:
    dtype = _result_dtype(*arrays)
    return out if dtype == out.dtype else Array(converted(t, out, dtype), out.shape)


def _square(t: Tracer, a: Array, dtype: DType) -> Array:
    if a.ndim < 2:
        raise Failure(
            np.linalg.LinAlgError, f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    t.require(equal(a.shape[-2], a.shape[-1]), np.linalg.LinAlgError, "Last 2 dimensions of the array must be square")
    return Array(operand(t, a, dtype).tree, (*a.shape[:-1], a.shape[-2]), stored=True)


def _of_matrix(t: Tracer, node: LibraryNode, hint: str, value: Value) -> Array:
    a = _square(t, array := array_of(t, value), _working_dtype(array))
    t.call(node, out := t.allocate(hint, a.dtype, a.shape), a=a)
    return _rounded(t, out, array)


@implements(np.linalg.cholesky)
def cholesky(t: Tracer, a: Value, *, upper: bool = False) -> Array:
    if not upper:
        return _of_matrix(t, Cholesky(), "factor", a)
    return swapaxes(t, cholesky(t, swapaxes(t, a, -1, -2)), -1, -2)


implements(np.linalg.inv)(lambda t, a: _of_matrix(t, Inverse(), "inverse", a))


@implements(np.linalg.solve)
def solve(t: Tracer, a: Value, b: Value) -> Array:
    given = matrix, sides = array_of(t, a), array_of(t, b)
    dtype = _working_dtype(*given)
    if not sides.ndim:
        raise Failure(ValueError, "solve: b does not have enough dimensions")
    matrix, sides = _square(t, matrix, dtype), operand(t, sides, dtype)
    size, columns = matrix.shape[-1], sides.shape[-1:] if sides.ndim > 1 else ()
    t.require(equal(sides.shape[-2:][0], size), ValueError, "solve: b has a mismatch in its core dimension")
    batch = broadcast_shapes(t, [matrix.shape[:-2], sides.shape[:-2]])
    out = t.allocate("solution", dtype, (*batch, size, *columns))
    sides = broadcast(t, sides, out.shape if columns else (size,))
    t.call(Solve(), out, a=broadcast(t, matrix, (*batch, size, size)), b=sides)
    return _rounded(t, out, *given)


def _magnitude_squared(x: Any) -> Any:
    return x.real**2 + x.imag**2 if np.iscomplexobj(x) else x * x


@composite(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = floating(x)
    axes = tuple(range(x.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if (ord is None and axis is None) or (len(axes) == 2 and ord in (None, "fro", "f")):
        return _vector_norm(x, 2, axes, keepdims)
    if len(axes) == 1:
        return _vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if ord == "nuc" or abs(ord) == 2:
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        size = values.sum(-1) if ord == "nuc" else values.max(-1, initial=0) if ord > 0 else values.min(-1)
        return np.expand_dims(size, axes) if keepdims else size
    if abs(ord) not in (1, np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = np.sum(np.abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return np.max(sums, axes, keepdims=keepdims, initial=0) if ord > 0 else np.min(sums, axes, keepdims=keepdims)


def _vector_norm(x: Any, order: Any, axis: Any, keepdims: bool) -> Any:
    if order is None or order == 2:
        return np.sqrt(np.sum(_magnitude_squared(x), axis, keepdims=keepdims))
    if order == np.inf:
        return np.max(np.abs(x), axis, keepdims=keepdims, initial=0)
    if order == -np.inf:
        return np.min(np.abs(x), axis, keepdims=keepdims)
    if order == 0:
        return np.sum(x != 0, axis, x.real.dtype, keepdims=keepdims)
    total = np.sum((np.abs(x) ** order).astype(x.real.dtype), axis, keepdims=keepdims)
    return total if surely(order == 1) else total ** np.reciprocal(order, dtype=total.dtype)


@composite(np.trace, method="trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


@composite(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    return np.dot(np.ravel(a).conj() if np.iscomplexobj(a) else np.ravel(a), np.ravel(b))


@composite(np.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    if np.shape(x1)[axis] != np.shape(x2)[axis]:
        raise ValueError("vecdot: the operands have a mismatch in their core dimension")
    return np.einsum("...i,...i", np.moveaxis(x1, axis, -1).conj(), np.moveaxis(x2, axis, -1))


@composite(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _vector_norm(floating(x), ord, axis, keepdims)


@composite(np.kron)
def kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = np.array(a, copy=None, ndmin=ndim), np.array(b, copy=None, ndmin=ndim)
    blocks = np.expand_dims(a, tuple(range(1, 2 * ndim, 2))) * np.expand_dims(b, tuple(range(0, 2 * ndim, 2)))
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def _minor(a: Any, b: Any, i: int, j: int) -> Any:
    return np.subtract(a[..., i] * b[..., j], a[..., j] * b[..., i])


@composite(np.cross)
def cross(a: Any, b: Any, *, axis: int | None = None) -> Any:
    axis = -1 if axis is None else axis
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return _minor(a, b, 0, 1)
    if a.shape[-1] + b.shape[-1] == 5 and a.shape[-1] in (2, 3):
        raise NotImplementedError("np.cross takes vectors of one length; append a zero to the shorter.")
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("incompatible dimensions for cross product (dimension must be 3)")
    return np.stack([_minor(a, b, i, j) for i, j in ((1, 2), (2, 0), (0, 1))], axis)


@composite(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    a = _stack_of_squares(a)
    if n == 1:
        return a
    square, left = np.linalg.inv(a) if n < 0 else a, abs(n)
    result = np.broadcast_to(np.eye(a.shape[-1], dtype=square.dtype), a.shape).copy()
    is_first = True  # a product with the identity would spread NaNs
    while left > 0:
        if left % 2:
            result, is_first = square.copy() if is_first else result @ square, False
        left //= 2
        if left > 0:
            square = square @ square
    return result


def _stack_of_squares(a: Any) -> Any:
    if np.ndim(a) < 2 or np.shape(a)[-1] != np.shape(a)[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return np.asarray(a)


def _pivots(a: Any) -> Any:
    """The Pivots node: numbers whose product is each matrix's determinant."""
    raise NotImplementedError


@implements(_pivots)
def _call_pivots(t: Tracer, value: Value) -> Array:
    a = _square(t, array := array_of(t, value), _working_dtype(array))
    t.call(Pivots(), out := t.allocate("pivots", a.dtype, a.shape[:-1]), a=a)
    return out


@composite(np.linalg.det)
def det(a: Any) -> Any:
    x = floating(a)
    return np.prod(_pivots(x), -1).astype(x.dtype)


@composite(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    x = floating(a)
    pivots = _pivots(x)
    with np.errstate(divide="ignore"):
        size = np.sum(np.log(np.abs(pivots)), -1)
    return _SlogdetResult(np.prod(np.sign(pivots), -1).astype(x.dtype), size.astype(x.real.dtype))
