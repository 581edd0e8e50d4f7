"""Sorts, partitions, and sets as sorted arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.arrays.conversion import array_of
from sdflow.frontend.arrays.values import Array, Value
from sdflow.frontend.arrays.views import flattened
from sdflow.frontend.numpy.functions.common import surely
from sdflow.frontend.numpy.functions.products import operand
from sdflow.frontend.numpy.functions.shaping import axis_of
from sdflow.frontend.numpy.table import composite, implements
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir.dtypes import INT64
from sdflow.ir.library import ArgPartition, ArgSort, Partition, Select, Sort
from sdflow.ir.library.sort import Ordering

_WORTH_COUNTING = 1 << 16
"""From this many integers on, it pays to look whether their range is so narrow that they can be counted."""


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
    x = array_of(t, a)
    if x.dtype.kind == "f" and x.ndim and (stable or kind in ("stable", "mergesort")):  # the two zeros keep their order
        ordered: Array = call(t, np.take_along_axis, [x, _ordered(t, ArgSort, x, axis), axis])
        return ordered
    return _ordered(t, Sort, x, axis)


@implements(np.argsort, method="argsort")
def argsort(t: Tracer, a: Value, axis: Value = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    return _ordered(t, ArgSort, a, axis)


@composite(method="sort")
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: bool | None = None) -> None:
    a[...] = np.sort(a, axis, kind, stable=stable)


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
    x = np.ravel(ar)
    if return_index or return_inverse or x.dtype.kind not in "iu" or not surely(x.size >= _WORTH_COUNTING):
        return _unique_by_sorting(ar, return_index, return_inverse, return_counts)
    low, high = x.min(), x.max()
    if high.astype(np.uint64) - low.astype(np.uint64) < x.size:
        bins = np.bincount((x.astype(np.uint64) - low.astype(np.uint64)).astype(np.intp))
        present = np.flatnonzero(bins)
        values, counts = present.astype(x.dtype) + low, bins[present]
    else:
        values, counts = _unique_by_sorting(x, False, False, True)
    return (values, counts) if return_counts else values


def _unique_by_sorting(ar: Any, return_index: bool, return_inverse: bool, return_counts: bool) -> Any:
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
