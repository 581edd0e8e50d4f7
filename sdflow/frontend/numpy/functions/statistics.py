"""Statistics, and the reductions that pass over NaNs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sdflow.frontend.numpy.functions.common import surely
from sdflow.frontend.numpy.functions.sorting import by_rank
from sdflow.frontend.numpy.table import composite


def _may_have_nans(a: Any) -> bool:
    return np.asarray(a).dtype.kind not in "biu"


def _without_nans(a: Any, instead: Any) -> Any:
    return np.where(np.isnan(a), instead, a) if _may_have_nans(a) else a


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
    if np.asarray(a).dtype.kind in "biu":
        return np.mean(a, axis, dtype, keepdims=keepdims)
    with np.errstate(invalid="ignore"):
        return np.mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


@composite(np.nanvar)
def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    if not _may_have_nans(a):
        return np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=~np.isnan(a))
    return np.where(np.sum(~np.isnan(a), axis, keepdims=keepdims) > ddof, variance, np.nan)[()]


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
    if weights.shape != a.shape:
        if axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        axes = tuple(one % a.ndim for one in _as_axes(axis, a.ndim))
        if weights.shape != tuple(a.shape[one] for one in axes):
            raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
        weights = np.moveaxis(weights[(..., *(None,) * (a.ndim - len(axes)))], tuple(range(len(axes))), axes)
    dtype = np.result_type(a, weights, np.float64 if a.dtype.kind in "biu" else a.dtype)
    scale = weights.sum(axis, dtype, keepdims=keepdims)
    if np.any(scale == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale


def _as_axes(axis: Any, ndim: int) -> Any:
    return tuple(range(ndim)) if axis is None else tuple(axis) if np.ndim(axis) else (axis,)


def _lines(a: Any, axis: Any) -> Any:
    """The reduced axes as one, with its position."""
    axes = _as_axes(axis, np.ndim(a))
    if axis is None or len(axes) == 1:
        return (np.ravel(a), 0) if axis is None else (np.asarray(a), axes[0])
    x = np.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    return x.reshape(*x.shape[: -len(axes)], math.prod(x.shape[-len(axes) :])), -1


def _sorted_lines(a: Any, axis: Any) -> Any:
    """With the reduced axes as one, in front."""
    x, along = _lines(a, axis)
    return np.moveaxis(np.sort(x, along), along, 0)


def _kept(result: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    axes = _as_axes(axis, np.ndim(a))
    return np.expand_dims(result, [one % np.ndim(a) - np.ndim(a) for one in axes]) if keepdims else result[()]


@composite(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x, along = _lines(a, axis)
    length = x.shape[along]
    middle = by_rank("Select", x, along, np.arange((length - 1) // 2, length // 2 + 1)[:length])
    return _kept(np.mean(middle, along), a, axis, keepdims)


def _places(count: Any, q: Any, ndim: int) -> Any:
    """The ranks on both sides of each quantile of `count` elements, and how far it lies from the lower one."""
    if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1]")
    last, shares = np.maximum(count - 1, 0), np.reshape(q, np.shape(q) + (1,) * ndim)
    if shares.dtype.kind in "biu":
        return shares.astype(np.intp) * last, shares.astype(np.intp) * last, None
    place = shares * last.astype(shares.dtype)
    below = np.minimum(np.floor(place).astype(np.intp), last)
    return below, np.minimum(below + 1, last), place - np.floor(place)


def _between(low: Any, high: Any, part: Any, q: Any) -> Any:
    if part is None:
        return low
    dtype = low.dtype if type(q) is float and _may_have_nans(low) else part.dtype
    return np.where(part < 0.5, low + (high - low) * part.astype(dtype), high - (high - low) * (1 - part).astype(dtype))


def _with_a_nan(ordered: Any) -> Any:
    """So that a line without any number has something to give."""
    return np.concatenate((ordered, np.full((1, *ordered.shape[1:]), np.nan, ordered.dtype)))


@composite(np.quantile)
def quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x, along = _lines(a, axis)
    if x.shape[along] == 0:
        raise IndexError("index -1 is out of bounds for axis 0 with size 0")
    below, above, part = _places(x.shape[along], q, x.ndim - 1)
    found = np.moveaxis(by_rank("Select", x, along, np.stack((below, above)).ravel()), along, 0)
    low, high = found.reshape(2, *np.shape(q), *found.shape[1:])
    return _kept(_between(low, high, part, q), a, axis, keepdims)


@composite(np.nanquantile)
def nanquantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if surely(np.size(a) == 0):  # NumPy then leaves out the axes of q
        return np.nanmean(a, axis, keepdims=keepdims)
    if not _may_have_nans(a):
        return np.quantile(a, q, axis, keepdims=keepdims)
    ordered = _with_a_nan(_sorted_lines(a, axis))
    below, above, part = _places(np.sum(~np.isnan(ordered), 0), q, ordered.ndim - 1)
    lines = np.indices(ordered.shape[1:], sparse=True)
    return _kept(_between(ordered[(below, *lines)], ordered[(above, *lines)], part, q), a, axis, keepdims)


@composite(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if not _may_have_nans(a):
        return np.median(a, axis, keepdims=keepdims)
    ordered = _with_a_nan(_sorted_lines(a, axis))
    count, lines = np.sum(~np.isnan(ordered), 0), np.indices(ordered.shape[1:], sparse=True)
    return _kept(np.mean([ordered[((count - 1) // 2, *lines)], ordered[(count // 2, *lines)]], 0), a, axis, keepdims)


def _shares(q: Any) -> Any:
    return q / 100 if type(q) in (int, float) else np.asarray(q) / 100


@composite(np.percentile)
def percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.quantile(a, _shares(q), axis, keepdims=keepdims)


@composite(np.nanpercentile)
def nanpercentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.nanquantile(a, _shares(q), axis, keepdims=keepdims)


def _variables(m: Any, rowvar: bool) -> Any:
    return np.atleast_2d(m) if rowvar or np.ndim(m) < 2 else np.transpose(m)


@composite(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    if np.ndim(m) > 2 or (y is not None and np.ndim(y) > 2):
        raise ValueError("the variables have more than 2 dimensions")
    data = _variables(m, rowvar)
    if surely(len(data) == 0):
        return np.zeros((0, 0))
    if y is not None:
        data = np.concatenate((data, _variables(y, rowvar)))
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
