"""Iterators of NumPy and the standard library, and functions that take functions."""

from __future__ import annotations

import ast
import copy
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of
from sdflow.frontend.arrays.integers import SHORT_LIST, constant_of, members_of, shape_of, stream_of
from sdflow.frontend.arrays.values import Array, Failure, Listed, Number, Stream, Value, integer, is_number
from sdflow.frontend.arrays.views import reshaped, unravelled, with_fixed
from sdflow.frontend.numpy.table import composite, implements
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.expressions import attribute_of
from sdflow.frontend.python.operators import OPERATORS, operate
from sdflow.frontend.python.outside import MISSING
from sdflow.frontend.python.tracer import Tracer
from sdflow.symbolic import Expr, Range, product

_ENDLESS = 1 << 62


def _combinations(t: Tracer, streams: Sequence[Stream]) -> Stream:
    lengths = with_fixed(t, tuple(t.larger(stream.range.length, 0) for stream in streams), range(1, len(streams)))

    def item(position: Expr) -> Value:
        return tuple(stream.at(at) for stream, at in zip(streams, unravelled(position, lengths), strict=True))

    return Stream(Range.of(product(lengths)), item)


@implements(np.ndindex)
def ndindex(t: Tracer, *shape: Value) -> Stream:
    extents = shape_of(t, shape[0] if len(shape) == 1 else shape)
    return _combinations(t, [Stream(Range.of(extent), integer) for extent in extents])


@implements(np.ndenumerate)
def ndenumerate(t: Tracer, arr: Value) -> Stream:
    x = t.settle(array_of(t, arr))
    places = ndindex(t, [integer(extent) for extent in x.shape])
    return Stream(places.range, lambda at: (where := places.item(at), Number(x.at(shape_of(t, where)))))


@implements(itertools.product)
def product_(t: Tracer, *iterables: Value, repeat: int = 1) -> Value:
    """Python copies what it iterates over beforehand."""
    streams = [stream_of(t, t.computed(x) if isinstance(x, Array) and x.ndim == 1 else x) for x in iterables]
    streams *= constant_of(t, repeat, "repeat")
    lazy = [stream for stream in streams if isinstance(stream, Stream)]
    if len(lazy) == len(streams):
        return _combinations(t, lazy)
    return list(itertools.product(*(t.settle(members_of(t, stream)) for stream in streams)))


@implements(itertools.count)
def count(t: Tracer, start: Value = 0, step: Value = 1) -> Stream:
    first, stride = t.settle([start, step])
    return Stream(Range.of(_ENDLESS), lambda at: operate(t, ast.Add, first, operate(t, ast.Mult, integer(at), stride)))


@composite(itertools.pairwise)
def pairwise(iterable: Any) -> Any:
    earlier, later = iterable[:-1], iterable[1:]
    return zip(earlier, later, strict=True)


@implements(itertools.combinations)
def combinations(t: Tracer, iterable: Value, r: Value) -> Value:
    stream, size = (
        stream_of(t, t.computed(iterable) if isinstance(iterable, Array) else iterable),
        constant_of(t, r, "r"),
    )
    if isinstance(stream, list) or size != 2:
        return list(itertools.combinations(members_of(t, stream, SHORT_LIST * 2), size))
    length = t.larger(stream.range.length, 0)
    pairs = t.settle(call(t, np.triu_indices, [integer(length), 1]))
    return Stream(
        Range.of(pairs[0].shape[0]), lambda at: tuple(stream.at(t.bind("at", p.at([at]), limit=length)) for p in pairs)
    )


@composite(np.vectorize)
def vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    def vectorized(*args: Any) -> Any:
        arrays = np.broadcast_arrays(*args)
        first = [x[(0,) * x.ndim] for x in arrays] if otypes is None else []
        result = np.empty(arrays[0].shape, np.asarray(pyfunc(*first)).dtype if otypes is None else otypes[0])
        for place in np.ndindex(result.shape):
            result[place] = pyfunc(*[x[place].item() for x in arrays])
        return result

    return vectorized


@implements(copy.copy, copy.deepcopy)
def copy_(t: Tracer, x: Value) -> Value:
    if not isinstance(x, Array) and not is_number(x):
        raise Unsupported("Only arrays and numbers can be copied in this way.", t.location, "Use list(x) or dict(x).")
    return call(t, np.copy, [x]) if isinstance(x, Array) else x


@implements(attribute="flat")
def flat(t: Tracer, a: Value) -> Array:
    """A view whatever the strides are, which `ravel` is not."""
    x = t.settle(array_of(t, a))
    line = reshaped(t, x, (x.size,))
    return Array(line.tree, line.shape, stored=True, writable=x.writable)


@implements(map)
def map_(t: Tracer, function: Value, *iterables: Value) -> list[Value]:
    return [t.settle(call(t, function, items)) for items in members_of(t, call(t, zip, iterables))]


@composite(functools.reduce)
def reduce(function: Any, iterable: Any, *initial: Any) -> Any:
    total = initial[0] if initial else iterable[0]
    for item in iterable if initial else iterable[1:]:
        total = function(total, item)
    return total


@composite(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any) -> Any:
    lines = np.moveaxis(arr, axis, -1)
    outer = lines.shape[:-1]
    first = np.asarray(func1d(lines[(0,) * len(outer)], *args))
    results = np.empty(outer + first.shape, first.dtype)
    results[(0,) * len(outer)] = first
    for number, place in enumerate(np.ndindex(outer)):
        if number > 0:
            results[place] = func1d(lines[place], *args)
    start = axis % arr.ndim
    return np.moveaxis(results, tuple(range(len(outer), results.ndim)), tuple(range(start, start + first.ndim)))


@composite(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    values = np.array(iter, dtype)
    if count > values.size:
        raise ValueError("iterator too short")
    return values if count < 0 else values[:count]


@implements(getattr)
def getattr_(t: Tracer, obj: Value, name: str, *default: Value) -> Value:
    try:
        return attribute_of(t, obj, name)
    except Failure:
        if not default:
            raise
        return default[0]


@implements(hasattr)
def hasattr_(t: Tracer, obj: Value, name: str) -> bool:
    if isinstance(obj, Array | Number | Listed):
        return hasattr(call(t, type, [obj]), name)
    return getattr_(t, obj, name, MISSING) is not MISSING


def _operator(kind: type[ast.AST]) -> Any:
    return lambda t, *operands: operate(t, kind, *operands)


for _kind, _chosen in OPERATORS.items():
    implements(_chosen.python)(_operator(_kind))
