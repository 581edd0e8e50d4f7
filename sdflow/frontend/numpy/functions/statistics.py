"""Statistics, and the reductions that pass over NaNs."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.numpy.table import composite


def _without_nans(a: Any, instead: Any) -> Any:
    return np.where(np.isnan(a), instead, a) if np.asarray(a).dtype.kind not in "biu" else a


@composite(np.nansum)
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(_without_nans(a, 0), axis, dtype, keepdims=keepdims)


@composite(np.nanprod)
def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.prod(_without_nans(a, 1), axis, dtype, keepdims=keepdims)


@composite(np.nancumsum)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumsum(_without_nans(a, 0), axis, dtype)


@composite(np.nancumprod)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumprod(_without_nans(a, 1), axis, dtype)


@composite(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


@composite(np.nanvar)
def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    variance = np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=~np.isnan(a))
    return np.where(np.sum(~np.isnan(a), axis, keepdims=keepdims) > ddof, variance, np.nan)


@composite(np.nanstd)
def nanstd(a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _refuse_all_nans(a: Any, axis: Any) -> None:
    if np.any(np.all(np.isnan(a), axis)):
        raise ValueError("All-NaN slice encountered")


@composite(np.nanargmax)
def nanargmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    _refuse_all_nans(a, axis)
    return np.argmax(_without_nans(a, -np.inf), axis, keepdims=keepdims)


@composite(np.nanargmin)
def nanargmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    _refuse_all_nans(a, axis)
    return np.argmin(_without_nans(a, np.inf), axis, keepdims=keepdims)


@composite(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@composite(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    a = np.asarray(a)
    if weights is None:
        return a.mean(axis, keepdims=keepdims)
    weights = np.asarray(weights)
    if weights.ndim < a.ndim:
        weights = np.expand_dims(weights, [other for other in range(a.ndim) if other != axis % a.ndim])
    dtype = np.result_type(a, weights, np.float64 if a.dtype.kind in "biu" else a.dtype)
    scale = weights.sum(axis, dtype, keepdims=keepdims)
    if np.any(scale == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale


def _sorted_lines(a: Any, axis: Any) -> Any:
    return np.sort(a, None) if axis is None else np.sort(np.moveaxis(a, axis, -1))


@composite(np.median)
def median(a: Any, axis: int | None = None) -> Any:
    ordered = _sorted_lines(a, axis)
    count = ordered.shape[-1]
    return np.where(np.isnan(ordered[..., -1]), np.nan, ordered[..., (count - 1) // 2 : count // 2 + 1].mean(-1))


@composite(np.quantile)
def quantile(a: Any, q: Any, axis: int | None = None) -> Any:
    if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1]")
    ordered = np.moveaxis(_sorted_lines(a, axis), -1, 0)
    place = np.asarray(q) * (len(ordered) - 1)
    below = np.floor(place).astype(np.intp)
    low, high = ordered[below], ordered[np.minimum(below + 1, len(ordered) - 1)]
    share = np.reshape(place - below, np.shape(q) + (1,) * (ordered.ndim - 1))
    result = np.where(np.isnan(ordered[-1]), np.nan, low + (high - low) * share)
    return result.astype(ordered.dtype) if isinstance(q, int | float) and ordered.dtype.kind == "f" else result


@composite(np.percentile)
def percentile(a: Any, q: Any, axis: int | None = None) -> Any:
    return np.quantile(a, q / 100 if isinstance(q, int | float) else np.asarray(q) / 100, axis)


def _variables(m: Any, rowvar: bool) -> Any:
    return np.atleast_2d(m) if rowvar or np.ndim(m) < 2 else np.transpose(m)


@composite(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    data = _variables(m, rowvar) if y is None else np.concatenate((_variables(m, rowvar), _variables(y, rowvar)))
    dtype = np.result_type(data, np.float64)
    centred = data - data.mean(1, dtype, keepdims=True)
    freedom = max(data.shape[1] - ((0 if bias else 1) if ddof is None else ddof), 0)
    return np.squeeze(centred @ (centred.T.conj() if dtype.kind == "c" else centred.T) / freedom)


@composite(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = np.cov(x, y, rowvar)
    if covariance.ndim == 0:
        return covariance / covariance
    deviation = np.sqrt(np.diagonal(covariance).real)
    result = covariance / deviation[:, None] / deviation
    return result if np.iscomplexobj(result) else np.clip(result, -1, 1)
