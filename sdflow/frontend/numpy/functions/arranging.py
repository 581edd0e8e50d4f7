"""Functions that pick, place and pad elements, written with indexing."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.numpy.functions.common import fixed, on_axis, within
from sdflow.frontend.numpy.table import composite
from sdflow.frontend.python.language import parallel_range


@composite(np.take, method="take")
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, along = (np.ravel(a), 0) if axis is None else (np.atleast_1d(a), axis)
    if a.shape[along] == 0 and np.size(indices) > 0:
        raise IndexError("cannot do a non-empty take from an empty axes.")
    return on_axis(a, along, within(indices, a.shape[along], mode)).copy()


@composite(np.choose, method="choose")
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    picks = within(a, len(choices), mode)
    if np.any((picks < 0) | (picks >= len(choices))):
        raise ValueError("invalid entry in choice array")
    arrays = [np.asarray(choice).astype(np.result_type(*choices), copy=False) for choice in choices]
    return np.select([picks == k for k in range(len(arrays))], arrays, arrays[0])[()]


@composite(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(a, np.flatnonzero(condition), axis)


@composite(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return np.compress(np.ravel(condition), arr)


@composite(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    if np.size(mask) != arr.size:
        raise ValueError("place: mask and data must be the same size")
    if np.size(vals) == 0 and np.any(mask):
        raise ValueError("Cannot insert from an empty array!")
    np.put(arr, np.flatnonzero(mask), vals)


@composite(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    x, conditions = np.asarray(x), [*condlist] if isinstance(condlist, list | tuple) else [condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError("piecewise needs a function for each condition, and may have one more")
    if len(funclist) == len(conditions) + 1:
        conditions = [*conditions, ~np.any(conditions, 0)]
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition]) if callable(piece) else piece
    return result


@composite(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    values, result = np.ravel(a), np.zeros(new_shape, np.asarray(a).dtype)
    return values[np.arange(result.size) % values.size].reshape(result.shape) if values.size else result


@composite(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    before = start + a.ndim if start < 0 else start
    return np.moveaxis(a, axis, before - int(axis % a.ndim < before))


@composite(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    if np.ndim(filt) != 1:
        raise NotImplementedError("np.trim_zeros takes a vector.")
    places, is_set = np.arange(len(filt)), np.asarray(filt) != 0
    first = np.min(places, where=is_set, initial=len(filt)) if "f" in trim.lower() else 0
    return filt[first : np.max(places, where=is_set, initial=-1) + 1 if "b" in trim.lower() else None]


def _lines(a: Any, indices: Any, axis: int) -> Any:
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    grids = np.indices(a.shape, sparse=True)
    return tuple(indices if other == axis % a.ndim else grids[other] for other in range(a.ndim))


@composite(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    if axis is None:
        return np.take_along_axis(np.ravel(arr), indices, 0)
    return arr[_lines(arr, indices, axis)]


@composite(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        raise NotImplementedError("np.put_along_axis needs an axis; np.put takes flat positions.")
    arr[_lines(arr, indices, axis)] = values


@composite(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = np.asarray(default).astype(np.result_type(*choicelist, default))
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = np.where(condition, np.asarray(choice).astype(result.dtype, copy=False), result)
    return result


@composite(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return np.concatenate((arr, values), axis)


@composite(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections) > 0 or indices_or_sections < 0:
        return np.array_split(ary, indices_or_sections, axis)
    count = fixed(indices_or_sections)
    each, rest = divmod(ary.shape[axis], count)
    if rest != 0:
        raise ValueError("array split does not result in an equal division")
    return [on_axis(ary, axis, slice(part * each, (part + 1) * each)) for part in range(count)]


@composite(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections) == 0:
        if indices_or_sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, extra = divmod(ary.shape[axis], indices_or_sections)
        edges = [part * each + min(part, extra) for part in range(indices_or_sections + 1)]
    else:
        edges = [0, *indices_or_sections, ary.shape[axis]]
    return [on_axis(ary, axis, slice(edges[part], edges[part + 1])) for part in range(len(edges) - 1)]


@composite(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    if len(axes) != 2 or (axes[0] - axes[1]) % m.ndim == 0 or not -m.ndim <= min(axes) <= max(axes) < m.ndim:
        raise ValueError("rot90 needs two different axes of the array")
    for _ in list(range(k % 4)):
        m = np.swapaxes(np.flip(m, axes[1]), axes[0], axes[1])
    return m


@composite(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    return np.where(np.tri(np.shape(m)[-2:][0], np.shape(m)[-1], k, bool), m, np.asarray(m).dtype.type(0))


@composite(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    return np.where(np.tri(np.shape(m)[-2:][0], np.shape(m)[-1], k - 1, bool), np.asarray(m).dtype.type(0), m)


@composite(np.tril_indices)
def tril_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return np.nonzero(np.tri(n, m, k, bool))


@composite(np.triu_indices)
def triu_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return np.nonzero(~np.tri(n, m, k - 1, bool))


@composite(np.diag_indices)
def diag_indices(n: int, ndim: int = 2) -> Any:
    return (np.arange(n),) * ndim


def _sides(arr: Any) -> tuple[int, int]:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return arr.shape[0], arr.shape[1]


@composite(np.tril_indices_from)
def tril_indices_from(arr: Any, k: int = 0) -> Any:
    return np.nonzero(np.tri(*_sides(arr), k, bool))


@composite(np.triu_indices_from)
def triu_indices_from(arr: Any, k: int = 0) -> Any:
    return np.nonzero(~np.tri(*_sides(arr), k - 1, bool))


@composite(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2 or min(arr.shape) != max(arr.shape):
        raise ValueError("The array must be at least 2-d, with dimensions of equal length")
    return np.diag_indices(len(arr), arr.ndim)


@composite(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Any:
    return np.diag(np.ravel(v), k)


@composite(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    result = np.zeros((v.size + abs(k), v.size + abs(k)), v.dtype)
    for i in parallel_range[0 : v.size]:
        result[i + max(-k, 0), i + max(k, 0)] = v[i]
    return result


@composite(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and min(a.shape) != max(a.shape)):
        raise ValueError("The array must be 2-d, or have more dimensions that are of equal length")
    values = np.array(val, a.dtype).ravel()
    for i in parallel_range[0 : min(a.shape) if values.size else 0]:
        a[(i,) * a.ndim] = values[i % values.size]


def _pairs(value: Any, ndim: int) -> Any:
    """An argument of `np.pad` as one pair for each axis."""
    if np.ndim(value) == 0:
        return [(value, value)] * ndim
    if np.ndim(value) == 1:
        return [(value[0], value[-1])] * ndim
    return [(pair[0], pair[-1]) for pair in value] * (ndim // len(value))


@composite(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    a = np.asarray(array)
    widths, fills = _pairs(pad_width, a.ndim), _pairs(constant_values, a.ndim)
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError("index can't contain negative values")
    result: Any = np.empty([before + n + after for (before, after), n in zip(widths, a.shape, strict=True)], a.dtype)
    inner = [slice(before, before + n) for (before, _), n in zip(widths, a.shape, strict=True)]
    result[tuple(inner)] = a
    for axis, (before, after) in enumerate(widths):
        lines, n = np.moveaxis(result[(..., *inner[axis + 1 :])], axis, 0), a.shape[axis]
        if mode == "constant":
            lines[:before], lines[before + n :] = fills[axis]
        elif n == 0 and before + after > 0:
            raise ValueError("can't extend an empty axis using modes other than 'constant'")
        else:
            lines[:before] = lines[before + _folded(np.arange(-before, 0), n, mode)]
            lines[before + n :] = lines[before + _folded(np.arange(n, n + after), n, mode)]
    return result


def _folded(position: Any, n: int, mode: str) -> Any:
    """The position inside `0:n` that one outside takes its value from."""
    if mode == "edge":
        return np.clip(position, 0, n - 1)
    if mode == "wrap":
        return position % n
    if mode == "reflect":
        return n - 1 - np.abs(position % max(2 * n - 2, 1) - (n - 1))
    if mode == "symmetric":
        return np.minimum(position % (2 * n), 2 * n - 1 - position % (2 * n))
    raise NotImplementedError("np.pad supports the modes constant, edge, wrap, reflect and symmetric.")


@composite(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    a, along = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    if not isinstance(obj, slice) and np.ndim(obj) == 0:
        at = np.arange(a.shape[along])[obj]
        kept = np.arange(a.shape[along] - 1)
        return on_axis(a, along, kept + (kept >= at))
    keeps = np.ones(a.shape[along], bool)
    keeps[obj] = False
    return on_axis(a, along, keeps)


@composite(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    if isinstance(obj, slice) or np.ndim(obj) > 0:
        raise NotImplementedError("np.insert supports one position only.")
    a, along = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    if obj > a.shape[along] or obj < -a.shape[along]:
        raise IndexError("the position to insert at is out of bounds")
    new = np.moveaxis(np.array(values, a.dtype, ndmin=a.ndim), 0, along)
    new = np.broadcast_to(new, [new.shape[at] if at == along % a.ndim else n for at, n in enumerate(a.shape)])
    return np.concatenate([on_axis(a, along, slice(obj)), new, on_axis(a, along, slice(obj, None))], along)


@composite(np.put, method="put")
def put(a: Any, ind: Any, v: Any) -> None:
    places, values = np.ravel(ind), np.ravel(v)
    if values.size:
        a.flat[places] = values[np.arange(places.size) % values.size]


@composite(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    if np.ndim(values) > 0 and np.shape(values) != a.shape:
        raise NotImplementedError("np.putmask supports one value, or one for each element.")
    a[...] = np.where(mask, np.asarray(values, a.dtype), a)


@composite(np.block)
def block(arrays: Any) -> Any:
    if not isinstance(arrays[0], list):
        return np.concatenate([np.atleast_1d(part) for part in arrays], -1)
    return np.concatenate([np.concatenate([np.atleast_2d(part) for part in row], -1) for row in arrays], -2)


@composite(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return np.split(ary, indices_or_sections, 0)


@composite(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < 1:
        raise ValueError("hsplit only works on arrays of 1 or more dimensions")
    return np.split(ary, indices_or_sections, min(ary.ndim - 1, 1))


@composite(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = np.asarray(x, np.result_type(np.asarray(x), np.int64))
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    factors = np.ones((len(x), len(x) if N is None else N), x.dtype)
    factors[:, 1:] = x[:, None]
    powers = np.cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1].copy()
