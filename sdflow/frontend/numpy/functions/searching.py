"""Sorting, searching and counting."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of
from sdflow.frontend.arrays.integers import index_of
from sdflow.frontend.arrays.values import Array, Failure, Value, integer
from sdflow.frontend.arrays.views import flattened
from sdflow.frontend.numpy.functions.common import surely, within
from sdflow.frontend.numpy.functions.products import operand
from sdflow.frontend.numpy.functions.shaping import axis_of
from sdflow.frontend.numpy.table import composite, implements
from sdflow.frontend.python import language
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.language import parallel_range
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import IndexFacts
from sdflow.ir.dtypes import INT64
from sdflow.ir.library import ArgPartition, ArgSort, Partition, SearchSorted, Select, Sort
from sdflow.ir.library.sort import Ordering

_PRIVATE_BYTES = 16 << 10
"""The largest array of which each block of a GPU gets a copy to update."""
_NEGATIVE = np.uint64(1 << 63)
"""Where the negative numbers begin among the unsigned ones."""


def _ordered(t: Tracer, kind: type[Ordering], a: Value, axis: Value, ranks: Value = None) -> Array:
    x = array_of(t, a)
    x, along = (flattened(t, x), 0) if axis is None or not x.ndim else (x, axis_of(t, axis, x.ndim))
    inputs, shape = {"x": operand(t, x, x.dtype)}, list(x.shape)
    if ranks is not None:
        inputs["ranks"] = operand(t, array_of(t, ranks), INT64)
    if kind is Select:
        shape[along] = inputs["ranks"].shape[0]
    out = t.allocate("ordered", INT64 if kind.GIVES_POSITIONS else x.dtype, shape)
    t.call(kind(along), out, **inputs)
    return out


def by_rank(kind: str, a: Any, axis: int | None, ranks: Any) -> Any:
    """The node of this name. `ranks` is a vector of positions that exist."""
    raise NotImplementedError


_BY_RANK = {kind.__name__: kind for kind in (ArgPartition, Partition, Select)}
implements(by_rank)(lambda t, kind, a, axis, ranks: _ordered(t, _BY_RANK[kind], a, axis, ranks))


@implements(np.sort)
def sort(t: Tracer, a: Value, axis: Value = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    return _ordered(t, Sort, a, axis)


@implements(np.argsort, method="argsort")
def argsort(t: Tracer, a: Value, axis: Value = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    return _ordered(t, ArgSort, a, axis)


@composite(method="sort")
def sort_in_place(a: Any, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
    a[...] = np.sort(a, axis)


@implements(language.distinct)
def distinct(t: Tracer, indices: Value) -> Array:
    tensor = t.tensors[indices.load.tensor] if isinstance(indices, Array) and indices.stored else None
    is_argument = tensor is not None and t.aliases.born[tensor.name] == 0 and tensor.dtype.kind in "iu"
    if tensor is None or not is_argument or (indices.tree, indices.shape) != (Array.of(tensor).tree, tensor.shape):
        remedy = "Pass the indices as an argument, or use np.add.at or a plain loop."
        raise Unsupported("sdflow.distinct takes a whole argument of integers.", t.location, remedy)
    t.tensors[tensor.name] = replace(tensor, facts=IndexFacts(distinct=True))
    return Array.of(tensor)


@implements(np.searchsorted, method="searchsorted")
def searchsorted(t: Tracer, a: Value, v: Value, side: str = "left", sorter: Value = None) -> Value:
    table, values = array_of(t, a if sorter is None else call(t, np.take, [a, sorter])), array_of(t, v)
    if table.ndim != 1:
        raise Failure(ValueError, "searchsorted takes a vector")
    dtype, out = np.result_type(table.dtype, values.dtype), t.allocate("places", INT64, values.shape)
    t.call(SearchSorted(side == "right"), out, a=operand(t, table, dtype), x=operand(t, values, dtype))
    return out if out.ndim else t.freeze(out)


@composite(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges: Any = np.asarray(bins)
    if edges.ndim != 1:
        raise ValueError("bins must be a vector")
    side = "left" if right else "right"
    if np.all(edges[1:] >= edges[:-1]):
        return edges.searchsorted(x, side)
    if not np.all(edges[1:] <= edges[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return edges.size - edges[::-1].searchsorted(x, side)


@composite(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.asarray(a, bool), axis, keepdims=keepdims)


@composite(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return np.nonzero(np.ravel(a))[0]


@composite(np.argwhere)
def argwhere(a: Any) -> Any:
    return np.stack(np.nonzero(a), axis=1) if np.ndim(a) else np.argwhere(np.ravel(a))[:, :0]


@composite(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    return by_rank("Partition", a, axis, _ranks(a, kth, axis))


@composite(np.argpartition, method="argpartition")
def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    return by_rank("ArgPartition", a, axis, _ranks(a, kth, axis))


def _ranks(a: Any, kth: Any, axis: int | None) -> Any:
    length = np.size(a, axis if np.ndim(a) else None)
    for rank in kth if np.ndim(kth) else (kth,):
        if np.size(a) > 0 and not -length <= rank < length:
            raise ValueError("kth is out of bounds")
    ranks = np.ravel(kth).astype(np.intp)
    return np.where(ranks < 0, ranks + length, ranks)


@composite(np.lexsort)
def lexsort(keys: Any) -> Any:
    if np.ndim(keys[0]) == 0:
        return np.intp(0)
    order = np.argsort(keys[0])
    for key in keys[1:]:
        if np.shape(key) != order.shape:
            raise ValueError("all keys need to be the same shape")
        order = np.take_along_axis(order, np.argsort(np.take_along_axis(np.asarray(key), order, -1)), -1)
    return order


@composite(np.unique)
def unique(ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    order: Any = np.argsort(ar, axis=None) if return_index or return_inverse else None
    ordered = np.sort(ar, axis=None) if order is None else np.ravel(ar)[order]
    is_first = np.ones(ordered.size, bool)
    is_first[1:] = (ordered[:-1] != ordered[1:]) & ~np.isnan(ordered[:-1])
    starts = np.flatnonzero(is_first)
    results: Any = (ordered[starts], order[starts]) if return_index else (ordered[starts],)
    if return_inverse:
        inverse = np.empty(ordered.size, np.intp)
        inverse[order] = np.cumsum(is_first) - 1
        results += (inverse.reshape(np.shape(ar)),)
    if return_counts:
        results += (np.diff(starts, append=ordered.size),)
    return results if len(results) > 1 else results[0]


@composite(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    ordered = np.sort(test_elements, axis=None)
    found = np.zeros(np.shape(element), bool)
    if ordered.size > 0:
        found[...] = ordered[np.minimum(np.searchsorted(ordered, element), ordered.size - 1)] == element
    return ~found if invert else found


@composite(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate((ar1, ar2), None))


@composite(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any) -> Any:
    values = np.union1d(ar1, ar2)
    return values[np.isin(values, ar1) & np.isin(values, ar2)]


@composite(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = np.ravel(ar1) if assume_unique else np.unique(ar1)
    return values[~np.isin(values, ar2)]


@composite(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    if len(multi_index) != len(dims):
        raise ValueError("multi_index must have one index for each dimension")
    flat: Any = 0
    for axis, extent in enumerate(dims):
        index = within(multi_index[axis], extent, mode)
        if np.any((index < 0) | (index >= extent)):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * extent + index
    return flat


@composite(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> Any:
    flat, shape = np.intp(indices), shape if np.ndim(shape) else (shape,)
    if np.any((flat < 0) | (flat >= math.prod(shape))):
        raise ValueError("index is out of bounds for the shape")
    return tuple(flat // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape))


@composite(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = np.asarray(x)
    if x.ndim != 1 or minlength < 0:
        raise ValueError("bincount takes a vector, and a minlength that is not negative")
    if weights is not None and np.shape(weights) != x.shape:
        raise ValueError("The weights and list don't have the same length.")
    dtype = np.intp if weights is None or surely(x.size == 0) else float
    # The pass that finds the number of bins also fills the first ones, which a fixed size lets threads keep private.
    keys, amounts = x.astype(np.intp, copy=False), None if weights is None else np.asarray(weights)
    narrow = np.dtype(np.uint32 if weights is None and x.size < 1 << 32 else dtype)
    first, needed = np.zeros(_PRIVATE_BYTES // narrow.itemsize, narrow), np.uint64(0)
    for i in parallel_range[0 : x.size]:
        key = np.uint64(keys[i])
        needed = np.maximum(needed, np.minimum(key, _NEGATIVE) + np.uint64(1))
        if key < first.size:
            first[keys[i]] += narrow.type(1 if amounts is None else amounts[i])
    count = _as_size(np.intp(needed))
    if count < 0:
        raise ValueError("bincount takes a vector without negative elements")
    counts = np.zeros(max(count, minlength), dtype)
    if count > first.size:
        np.add.at(counts, keys, 1 if amounts is None else amounts)
    else:
        counts[:count] = first[:count]
    return counts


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
    dtype = np.result_type(np.result_type(first, last, least_type), 0.0)
    margin = 0.5 if first == last else 0.0
    return np.linspace(first - margin, last + margin, bins + 1, dtype=dtype)


def _even_bin(edges: Any, value: Any) -> Any:
    """The estimate may be one off by rounding, which the edges themselves correct."""
    last, low = edges.size - 2, np.float64(edges[0])
    place = np.minimum(np.intp((value - low) / (np.float64(edges[-1]) - low) * (last + 1)), last)
    return place - int(value < edges[place]) + int((value >= edges[place + 1]) & (place < last))


def _any_bin(edges: Any, value: Any) -> Any:
    return np.minimum(np.searchsorted(edges, value, "right") - 1, edges.size - 2)
