"""The few functions of SciPy, beyond its ufuncs, that array programs often use."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.numpy.functions.common import floating
from sdflow.frontend.numpy.table import composite, optional


@optional("scipy.special", "softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


def _type_of_logsumexp(name: str) -> Any:
    """SciPy's versions disagree about bfloat16."""
    import scipy.special

    return scipy.special.logsumexp(np.zeros(1, name)).dtype


composite(_type_of_logsumexp, folds=True)(_type_of_logsumexp)


@optional("scipy.special", "logsumexp")
def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    dtype, a = _type_of_logsumexp(np.asarray(a).dtype.name), np.atleast_1d(floating(a))
    with np.errstate(divide="ignore", invalid="ignore"):
        top = np.max(a.real, axis, keepdims=True, initial=-np.inf)
        shift = np.where(np.isfinite(top), top, 0)
        result = np.log(np.sum(np.exp(a - shift), axis, keepdims=True)) + shift
    result = result.astype(dtype, copy=False)
    return result if keepdims else np.squeeze(result, tuple(range(result.ndim)) if axis is None else axis)[()]


@optional("scipy.spatial.distance", "cdist")
def cdist(XA: Any, XB: Any, metric: str = "euclidean", *, p: Any = None) -> Any:
    if np.ndim(XA) != 2 or np.ndim(XB) != 2 or np.shape(XA)[1] != np.shape(XB)[1]:
        raise ValueError("XA and XB must be 2-dimensional arrays with the same number of columns.")
    if p is not None and metric != "minkowski":
        raise TypeError("only the metric minkowski takes p")
    if np.iscomplexobj(XA) or np.iscomplexobj(XB):
        raise NotImplementedError("cdist takes real numbers; pass the real parts.")
    a, b = np.asarray(XA, float)[:, None], np.ascontiguousarray(np.transpose(XB), float).T  # rows of b are the lanes
    with np.errstate(all="ignore"):
        if metric == "cosine":
            lengths = np.sqrt(np.sum(a * a, -1)) * np.sqrt(np.sum(b * b, -1))
            return 1 - np.clip(a[:, 0] @ b.T / lengths, -1, 1)
        if metric in ("euclidean", "sqeuclidean") or (metric == "minkowski" and p is None):
            squares = np.sum((a - b) ** 2, -1)
            return squares if metric == "sqeuclidean" else np.sqrt(squares)
        if metric == "cityblock":
            return np.sum(np.abs(a - b), -1)
        if metric == "chebyshev" or (metric == "minkowski" and p == np.inf):
            return np.nanmax(np.abs(a - b), -1, initial=0)
        if metric == "minkowski":
            return np.sum(np.abs(a - b) ** p, -1) ** (1 / p)
    raise NotImplementedError("cdist knows euclidean, sqeuclidean, cityblock, chebyshev, minkowski and cosine.")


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
