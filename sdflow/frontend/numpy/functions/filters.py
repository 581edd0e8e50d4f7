"""The filters of `scipy.ndimage`, as stencils over a padded copy.

SciPy computes in double precision and then truncates to the type of the result, so for integers the last bit counts.
Short sums are therefore written out in SciPy's own order.
"""

from __future__ import annotations

import itertools
import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of
from sdflow.frontend.arrays.values import Array, Value, axes, is_static
from sdflow.frontend.numpy.functions.common import fixed, surely
from sdflow.frontend.numpy.table import composite, implements, optional
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Const, DType, Scalar, const, op, where
from sdflow.ir.dtypes import FLOAT64
from sdflow.ir.library.sort import comparators

_MOST_TERMS = 128
_LARGEST_NETWORK = 27
_LONGEST_SUMMED_ANEW = 24
_NEGLIGIBLE = float(np.finfo(np.float64).eps)
_PADDINGS: dict[str, Any] = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "mirror": "reflect",
    "nearest": "edge",
}


_filter = partial(optional, "scipy.ndimage")


def _image(input: Any) -> Any:
    x = np.asarray(input)
    if x.dtype.kind not in "iuf" or x.dtype == np.float16 or x.ndim == 0:
        raise NotImplementedError("Filters take arrays of integers, float32 or float64.")
    return x


def _each(value: Any, count: int) -> Any:
    """An argument that is given once, or for each axis."""
    values = [value] * count if isinstance(value, str) or np.ndim(value) == 0 else list(value)
    if len(values) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return values


def _windows(x: Any, along: Any, sizes: Any, origins: Any, mode: str, cval: Any) -> Any:
    """The neighbours of each element, along new last axes."""
    if mode not in _PADDINGS:
        raise RuntimeError("boundary mode not supported")
    margins = [(size // 2 + origin, (size - 1) // 2 - origin) for size, origin in zip(sizes, origins, strict=True)]
    if any(before < 0 or after < 0 for before, after in margins):
        raise ValueError("invalid origin")
    widths = [margins[along.index(axis)] if axis in along else (0, 0) for axis in list(range(x.ndim))]
    if _PADDINGS[mode] == "constant" or surely(x.size == 0):
        padded = np.pad(x if surely(cval == 0) else x.astype(float), widths, constant_values=cval)
    else:
        padded = np.pad(x, widths, _PADDINGS[mode])
    if surely(x.size == 0):
        return np.zeros((*x.shape, *sizes), x.dtype)
    return sliding_window_view(padded, sizes, tuple(along))


def _type_of(x: Any, output: Any) -> Any:
    return x.dtype if output is None else output.dtype if isinstance(output, np.ndarray) else np.dtype(output)


def _rounded(values: Any, dtype: Any) -> Any:
    """As C converts them: an integer that is out of range wraps."""
    return values.astype(np.int64).astype(dtype) if dtype.kind in "iu" and dtype.itemsize < 8 else values.astype(dtype)


def _delivered(values: Any, x: Any, output: Any) -> Any:
    if _type_of(x, output).kind not in "iuf":
        raise NotImplementedError("Filters give arrays of integers or floats.")
    if not isinstance(output, np.ndarray):
        return _rounded(values, _type_of(x, output))
    if output.shape != x.shape:
        raise RuntimeError("output shape not correct")
    output[...] = _rounded(values, output.dtype)
    return output


def _sum_of_products(windows: Any, weights: Any, is_line: bool) -> Any:
    if not is_line:
        weights = np.where(np.abs(weights) > _NEGLIGIBLE, weights, 0)
    terms = np.multiply(windows, weights, dtype=float)
    return np.sum(terms if is_line else np.where(weights == 0, 0, terms), tuple(range(-np.ndim(weights), 0)))


def _weighted(windows: Any, weights: Any, result: DType, *, is_line: bool) -> Any:
    """The sum of each window times the weights."""
    return _sum_of_products(windows, weights, is_line)


@implements(_weighted)
def _written_out(t: Tracer, windows: Array, weights: Value, result: DType, *, is_line: bool) -> Value:
    """Written out in SciPy's order, if the number of weights is small and known."""
    known, given = np.array(weights, float) if is_static(weights) else None, t.settle(array_of(t, weights))
    if given.dtype.kind == "c":
        raise Unsupported("Filters take real weights.", t.location, "Filter with each part.")
    count = t.guards.example(t.guards.normal(given.size))
    if count is None or count > _MOST_TERMS:
        if result.kind != "f":
            cause = "A filter whose size is large, or computed as the program runs, cannot give integers."
            raise Unsupported(cause, t.location, "Make the size or sigma a constant, or pass output=float.")
        return call(t, _sum_of_products, [windows, given, is_line])
    kept = windows.ndim - given.ndim
    places = list(itertools.product(*(range(t.fixed(extent) or 0) for extent in given.shape)))
    values = [windows.at((*axes(kept), *place)).astype(FLOAT64) for place in places]
    factors = [given.at(place).astype(FLOAT64) if known is None else const(known[place]) for place in places]
    tree = _line_sum(values, factors, result) if is_line else _footprint_sum(values, factors)
    return Array(tree, windows.shape[:kept], by_rows=True)


def _footprint_sum(values: list[Scalar], weights: list[Scalar]) -> Scalar:
    """A weight of zero leaves its element out, even if that is NaN."""
    terms = (
        x * w if isinstance(w, Const) else where(op("absolute", w) > _NEGLIGIBLE, x * w, 0)
        for x, w in zip(values, weights, strict=True)
        if not isinstance(w, Const) or abs(w.value) > _NEGLIGIBLE
    )
    return reduce(operator.add, terms, const(0.0))


def _line_sum(values: list[Scalar], weights: list[Scalar], result: DType) -> Scalar:
    """Elements with equal or opposite weights are added or subtracted first."""
    half, terms = len(values) // 2, [x * w for x, w in zip(values, weights, strict=True)]
    total = reduce(operator.add, terms[:-1], terms[-1])
    if len(values) % 2 == 0 or not half:
        return total
    for pair, gap in (operator.sub, operator.add), (operator.add, operator.sub):
        paired = reduce(operator.add, (pair(values[k], values[~k]) * weights[k] for k in range(half)), terms[half])
        if all(isinstance(weight, Const) for weight in weights):
            sizes = [weight.value for weight in weights if isinstance(weight, Const)]
            total = paired if all(abs(gap(sizes[k], sizes[~k])) <= _NEGLIGIBLE for k in range(half)) else total
        elif result.kind != "f":
            fits = (op("absolute", gap(weights[k], weights[~k])) <= _NEGLIGIBLE for k in range(half))
            total = where(reduce(operator.and_, fits), paired, total)
    return total


@_filter("correlate1d")
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    x = _image(input)
    if np.ndim(weights) != 1 or len(weights) < 1:
        raise RuntimeError("no filter weights given")
    windows = _windows(x, [_axis(axis, x)], [_size(len(weights))], [origin], mode, cval)
    return _delivered(_weighted(windows, weights, _type_of(x, output), is_line=True), x, output)


def _size(size: int) -> int:
    """Fixed where the arguments decide it, so that sums can be written out."""
    return fixed(size) if surely(size <= _MOST_TERMS) else size


def _axis(axis: int, x: Any) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise np.exceptions.AxisError("the axis is out of bounds")
    return fixed(axis % x.ndim)


@_filter("convolve1d")
def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return correlate1d(input, weights[::-1], axis, output, mode, cval, -origin - (1 - len(weights) % 2))


@_filter("correlate")
def correlate(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    x = _image(input)
    if np.ndim(weights) != x.ndim or np.size(weights) == 0:
        raise RuntimeError("filter weights array has incorrect shape.")
    sizes = [_size(size) for size in np.shape(weights)]
    windows = _windows(x, list(range(x.ndim)), sizes, _each(origin, x.ndim), mode, cval)
    return _delivered(_weighted(windows, weights, _type_of(x, output), is_line=False), x, output)


@_filter("convolve")
def convolve(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    shifts = zip(_each(origin, np.ndim(weights)), np.shape(weights), strict=True)
    return correlate(input, np.flip(weights), output, mode, cval, [-shift - (1 - n % 2) for shift, n in shifts])


def _bell(sigma: float, order: int, radius: int) -> Any:
    """A Gaussian's weights, or those of its derivative: the bell times a polynomial, found by a recurrence."""
    places = np.arange(-radius, radius + 1)
    bell = np.exp(-0.5 / (sigma * sigma) * places**2)
    earlier, factor = np.zeros(len(places)), np.ones(len(places))
    for degree in list(range(order)):
        earlier, factor = factor, (places * factor + degree * earlier) * (-1 / (sigma * sigma))
    return (factor * (bell / bell.sum()))[::-1]


def _constant_bell(sigma: float, order: int, radius: int) -> Any:
    return tuple(_bell(sigma, order, radius).tolist())


composite(_constant_bell, folds=True)(_bell)


@_filter("gaussian_filter1d")
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: int | None = None,
) -> Any:
    sigma = fixed(sigma) if isinstance(sigma, int) else sigma
    reach = int(truncate * float(sigma) + 0.5) if radius is None else fixed(radius)
    if reach < 0 or order < 0:
        raise ValueError("the radius and the order must not be negative")
    return correlate1d(input, _constant_bell(sigma, fixed(order), reach), axis, output, mode, cval)


@_filter("gaussian_filter")
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    x = result = _image(input)
    along, dtype = _axes(axes, x), _type_of(x, output)
    sigmas, orders, modes = (_each(value, len(along)) for value in (sigma, order, mode))
    radii = [None] * len(along) if radius is None else _each(radius, len(along))
    for at, axis in enumerate(along):
        if sigmas[at] > 1e-15:
            result = gaussian_filter1d(
                result, sigmas[at], axis, orders[at], dtype, modes[at], cval, truncate, radius=radii[at]
            )
    return _delivered(result, x, output)


def _axes(axes: Any, x: Any) -> Any:
    along = list(range(x.ndim)) if axes is None else [_axis(axis, x) for axis in (axes if np.ndim(axes) else [axes])]
    if any(along.count(axis) > 1 for axis in along):
        raise ValueError("axes must be unique")
    return along


def _separable(name: str, reduction: Any) -> None:
    """Enter a filter that reduces the windows along one axis, and the one that does so along several in turn."""

    @_filter(f"{name}1d")
    def along_one(
        input: Any,
        size: int,
        axis: int = -1,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Any:
        x = _image(input)
        if size < 1:
            raise RuntimeError("incorrect filter size")
        along = _axis(axis, x)
        return _delivered(reduction(_windows(x, [along], [_size(size)], [origin], mode, cval), along), x, output)

    def along_all(x: Any, size: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any) -> Any:
        result, along = x, _axes(axes, x)
        sizes, modes, origins = (_each(value, len(along)) for value in (size, mode, origin))
        for at, axis in enumerate(along):
            if sizes[at] > 1:
                result = along_one(result, sizes[at], axis, _type_of(x, output), modes[at], cval, origins[at])
        return _delivered(result, x, output)

    def uniform(
        input: Any,
        size: Any = 3,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        return along_all(_image(input), size, output, mode, cval, origin, axes)

    def extreme(
        input: Any,
        size: Any,
        *,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        axes: Any = None,
    ) -> Any:
        return along_all(_image(input), size, output, mode, cval, origin, axes)

    _filter(name)(uniform if name == "uniform_filter" else extreme)


def _mean(windows: Any, axis: int) -> Any:
    """Long windows share a running total."""
    size = windows.shape[-1]
    if surely(size <= _LONGEST_SUMMED_ANEW):
        return np.sum(windows, -1, float) / size
    changes = np.empty(windows.shape[:-1])
    lines, steps = np.moveaxis(windows, axis, 0), np.moveaxis(changes, axis, 0)
    steps[:1] = np.sum(lines[:1], -1, float)
    steps[1:] = np.subtract(lines[1:, ..., -1], lines[:-1, ..., 0], dtype=float)
    return np.cumsum(changes, axis) / size


def _least(windows: Any, axis: int) -> Any:
    return np.min(windows, -1).astype(float)


def _greatest(windows: Any, axis: int) -> Any:
    return np.max(windows, -1).astype(float)


_separable("uniform_filter", _mean)
_separable("minimum_filter", _least)
_separable("maximum_filter", _greatest)


@_filter("median_filter")
def median_filter(
    input: Any, size: Any, *, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    x = _image(input)
    sizes = [fixed(one) for one in _each(size, x.ndim)]
    if min(sizes) < 1:
        raise RuntimeError("incorrect filter size")
    windows = _windows(x, list(range(x.ndim)), sizes, _each(origin, x.ndim), mode, _rounded(np.float64(cval), x.dtype))
    return _delivered(_middle(windows, sizes), x, output)


def _middle(windows: Any, sizes: Any) -> Any:
    """The median of each window, or the greater of two."""
    return _by_partition(windows, sizes)


def _by_partition(windows: Any, sizes: Any) -> Any:
    count = math.prod(sizes)
    return np.partition(windows.reshape(*windows.shape[: -len(sizes)], count), count // 2)[..., count // 2]


@implements(_middle)
def _by_network(t: Tracer, windows: Array, sizes: list[int]) -> Value:
    """A sorting network as one formula, of which only what leads to the middle remains."""
    if math.prod(sizes) > _LARGEST_NETWORK:
        return call(t, _by_partition, [windows, sizes])
    kept = windows.ndim - len(sizes)
    values = [windows.at((*axes(kept), *place)) for place in itertools.product(*map(range, sizes))]
    for low, high in comparators(len(values)):
        a, b = values[low], values[high]
        values[low], values[high] = where(b < a, b, a), where(b < a, a, b)
    return t.computed(Array(values[len(values) // 2], windows.shape[:kept], by_rows=True), "median")


def _edge_detector(middle: float) -> Any:
    def detect(input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
        x = _image(input)
        across, modes, dtype = _axis(axis, x), _each(mode, x.ndim), _type_of(x, output)
        result = correlate1d(x, (-1.0, 0.0, 1.0), across, dtype, modes[across], cval)
        for other in list(range(x.ndim)):
            if other != across:
                result = correlate1d(result, (1.0, middle, 1.0), other, dtype, modes[other], cval)
        return _delivered(result, x, output)

    return detect


_filter("sobel")(_edge_detector(2.0))
_filter("prewitt")(_edge_detector(1.0))


@_filter("laplace")
def laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Any:
    x = _image(input)
    along, dtype = _axes(axes, x), _type_of(x, output)
    modes = _each(mode, len(along))
    parts = [correlate1d(x, (1.0, -2.0, 1.0), axis, dtype, modes[at], cval) for at, axis in enumerate(along)]
    return _delivered(sum(parts[1:], parts[0]) if parts else x, x, output)
