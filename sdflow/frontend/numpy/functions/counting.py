"""Counting into bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.arrays.integers import index_of
from sdflow.frontend.arrays.values import integer
from sdflow.frontend.numpy.functions.common import surely
from sdflow.frontend.numpy.table import composite, implements
from sdflow.frontend.python.language import parallel_range

_PRIVATE_BYTES = 16 << 10
"""The largest array of which each block of a GPU gets a copy to update."""
_MANY_KEYS = 1 << 15
"""With fewer, clearing and merging private bins costs more than they save."""
_NEGATIVE = np.uint64(1 << 63)
"""Where the negative numbers begin among the unsigned ones."""


@composite(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = np.asarray(x)
    if x.ndim != 1 or minlength < 0:
        raise ValueError("bincount takes a vector, and a minlength that is not negative")
    if weights is not None and np.shape(weights) != x.shape:
        raise ValueError("The weights and list don't have the same length.")
    dtype = np.intp if weights is None or surely(x.size == 0) else float
    keys, amounts = x.astype(np.intp, copy=False), None if weights is None else np.asarray(weights)
    if surely(x.size >= _MANY_KEYS):
        first, needed = _first_bins(keys, amounts, dtype)
    else:
        first, needed = None, np.max(_bins_for(keys), initial=0)
    count = _as_size(np.intp(needed))
    if count < 0:
        raise ValueError("bincount takes a vector without negative elements")
    counts = np.zeros(max(count, minlength), dtype)
    if first is None or count > first.size:
        np.add.at(counts, keys, 1 if amounts is None else amounts)
    else:
        counts[:count] = first[:count]
    return counts


def _bins_for(keys: Any) -> Any:
    """How many bins each key needs. A negative one needs the most, and that is negative as a signed number."""
    return np.minimum(keys.astype(np.uint64), _NEGATIVE) + np.uint64(1)


def _first_bins(keys: Any, amounts: Any, dtype: Any) -> Any:
    """The pass that finds the number of bins also fills the first ones. Their fixed size lets them be private."""
    narrow = np.dtype(np.uint32 if amounts is None and keys.size < 1 << 32 else dtype)
    first, needed = np.zeros(_PRIVATE_BYTES // narrow.itemsize, narrow), np.uint64(0)
    for i in parallel_range[0 : keys.size]:
        own = _bins_for(keys[i])
        needed = np.maximum(needed, own)
        if np.uint64(keys[i]) < first.size:
            first[keys[i]] += narrow.type(1 if amounts is None else amounts[i])
    return first, needed


def _as_size(count: Any) -> int:
    """A symbol, which a GPU program fetches once however often it is used."""
    return int(count)


implements(_as_size)(lambda t, count: integer(index_of(t, count)))


@composite(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None) -> Any:
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    values, amounts = np.ravel(a), None if weights is None else np.ravel(weights)
    edges = np.histogram_bin_edges(values, bins, range)
    counts = np.zeros(edges.size - 1, np.intp if amounts is None else amounts.dtype)
    for i in parallel_range[0 : values.size]:
        value = values[i]
        if (edges[0] <= value) & (value <= edges[-1]):
            place = _even_bin(edges, value) if np.ndim(bins) == 0 else _any_bin(edges, value)
            counts[place] += 1 if amounts is None else amounts[i]
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@composite(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    if isinstance(bins, str):
        raise NotImplementedError("The number of bins cannot be estimated; give a number, or the edges.")
    values = np.ravel(a).astype(np.uint8) if np.asarray(a).dtype == bool else np.ravel(a)
    edges = _edges(values, bins, range, values.dtype)
    if np.ndim(bins) == 0 and np.any(edges[:-1] >= edges[1:]):
        raise ValueError("Too many bins for data range.")
    return edges


@composite(np.histogram2d)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    per_axis = bins if (isinstance(bins, tuple | list) or np.ndim(bins)) and len(bins) == 2 else (bins, bins)
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    x, y = np.asarray(x, np.result_type(x, y)), np.asarray(y, np.result_type(x, y))
    rows = _edges(x, per_axis[0], None if range is None else range[0], 0.0)
    columns = _edges(y, per_axis[1], None if range is None else range[1], 0.0)
    counts = np.zeros((rows.size - 1, columns.size - 1))
    for i in parallel_range[0 : len(x)]:
        if (rows[0] <= x[i]) & (x[i] <= rows[-1]) & (columns[0] <= y[i]) & (y[i] <= columns[-1]):
            counts[_any_bin(rows, x[i]), _any_bin(columns, y[i])] += 1 if weights is None else weights[i]
    return counts / np.outer(np.diff(rows), np.diff(columns)) / counts.sum() if density else counts, rows, columns


def _edges(values: Any, bins: Any, limits: Any, least_type: Any) -> Any:
    if np.ndim(bins) > 0:
        edges = np.asarray(bins)
        if edges.ndim > 1 or np.any(edges[:-1] > edges[1:]):
            raise ValueError("`bins` must be a vector that increases monotonically, when an array")
        return edges
    if bins < 1:
        raise ValueError("`bins` must be positive, when an integer")
    first, last = limits if limits is not None else (values.min(), values.max()) if values.size > 0 else (0, 1)
    if not (np.isfinite(first) & np.isfinite(last) & (first <= last)):
        raise ValueError("the range of a histogram must be finite, and must not fall")
    dtype, margin = np.result_type(first, last, least_type), 0.5 if first == last else 0.0
    low, high = first - margin, last + margin
    return np.linspace(low, high, bins + 1, dtype=dtype if dtype.kind in "fc" else np.result_type(low, high, dtype))


def _even_bin(edges: Any, value: Any) -> Any:
    """The estimate may be one off by rounding, which the edges themselves correct."""
    last, low = edges.size - 2, np.float64(edges[0])
    place = np.minimum(np.intp((value - low) / (np.float64(edges[-1]) - low) * (last + 1)), last)
    return place - int(value < edges[place]) + int((value >= edges[place + 1]) & (place < last))


def _any_bin(edges: Any, value: Any) -> Any:
    return np.minimum(np.searchsorted(edges, value, "right") - 1, edges.size - 2)
