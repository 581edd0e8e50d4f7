"""Finding positions: in sorted arrays, in masks and in shapes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of
from sdflow.frontend.arrays.values import Array, Failure, Value
from sdflow.frontend.numpy.functions.common import within
from sdflow.frontend.numpy.functions.products import operand
from sdflow.frontend.numpy.table import composite, implements
from sdflow.frontend.python import language
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import IndexFacts
from sdflow.ir.dtypes import INT64
from sdflow.ir.library import SearchSorted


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
