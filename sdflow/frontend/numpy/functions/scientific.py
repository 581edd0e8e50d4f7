"""The few functions of SciPy, beyond its ufuncs, that array programs often use."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.numpy.functions.common import floating
from sdflow.frontend.numpy.table import optional


@optional("scipy.special", "softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


@optional("scipy.special", "logsumexp")
def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = np.atleast_1d(floating(a))
    with np.errstate(divide="ignore", invalid="ignore"):
        top = np.max(a.real, axis, keepdims=True, initial=-np.inf)
        shift = np.where(np.isfinite(top), top, 0)
        result = np.log(np.sum(np.exp(a - shift), axis, keepdims=True)) + shift
    return result if keepdims else np.squeeze(result, tuple(range(result.ndim)) if axis is None else axis)[()]


@optional("scipy.linalg", "solve_triangular")
def solve_triangular(
    a: Any, b: Any, *, lower: bool = False, unit_diagonal: bool = False, check_finite: bool = True
) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim > 2 or b.ndim > 2:
        raise NotImplementedError("solve_triangular takes one matrix at a time.")
    if check_finite and not (np.isfinite(a).all() & np.isfinite(b).all()):
        raise ValueError("array must not contain infs or NaNs")
    if a.ndim != 2 or not a.shape[0] == a.shape[1] == len(b):
        raise ValueError("the shapes of a and b are incompatible")
    x = np.array(b, np.float64 if "V" in (a.dtype.kind, b.dtype.kind) else np.result_type(a, b, np.float32))
    matrix, rows = (a, x) if lower else (a[::-1, ::-1], x[::-1])
    for i in range(len(rows)):
        if not unit_diagonal and matrix[i, i] == 0:
            raise np.linalg.LinAlgError("singular matrix")
        rows[i] = (rows[i] - matrix[i, :i] @ rows[:i]) / (1 if unit_diagonal else matrix[i, i])
    return x
