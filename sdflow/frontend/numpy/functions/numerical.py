"""Differences, interpolation, filters, and elementwise functions that are no ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.numpy.functions.common import floating, on_axis, surely
from sdflow.frontend.numpy.table import composite
from sdflow.frontend.python.language import parallel_range


def _border(a: Any, value: Any, axis: int) -> Any:
    shape = [1 if at == axis % a.ndim else extent for at, extent in enumerate(a.shape)]
    return np.broadcast_to(value, shape) if np.ndim(value) == 0 else value


@composite(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a
    a = np.asarray(a)
    if n < 0 or a.ndim == 0:
        raise ValueError("diff needs at least one dimension, and an order that is not negative")
    if prepend is not None:
        a = np.concatenate((_border(a, prepend, axis), a), axis)
    if append is not None:
        a = np.concatenate((a, _border(a, append, axis)), axis)
    for _ in list(range(n)):
        later, earlier = on_axis(a, axis, slice(1, None)), on_axis(a, axis, slice(None, -1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@composite(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    f = floating(f)
    axes = tuple(range(f.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    spacings = (varargs or (1.0,)) * (1 if len(varargs) > 1 else len(axes))
    slopes = tuple(_slope(f, one, spacing, edge_order) for one, spacing in zip(axes, spacings, strict=True))
    return slopes[0] if len(axes) == 1 else slopes


def _slope(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    if f.shape[axis] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    result = np.empty_like(f)
    y, slope = np.moveaxis(f, axis, 0), np.moveaxis(result, axis, 0)
    if np.ndim(spacing) == 0:
        first = second = last = second_last = spacing
        slope[1:-1] = (y[2:] - y[:-2]) / (2.0 * spacing)
    else:
        if np.shape(spacing) != y.shape[:1]:
            raise ValueError("distances must be scalars, or vectors as long as their dimension")
        h = np.diff(floating(spacing)).reshape((-1,) + (1,) * (f.ndim - 1))
        first, second, last, second_last = h[0], h[edge_order - 1], h[-1], h[-edge_order]
        slope[1:-1] = ((y[2:] - y[1:-1]) * h[:-1] / h[1:] + (y[1:-1] - y[:-2]) * h[1:] / h[:-1]) / (h[:-1] + h[1:])
    slope[0], slope[-1] = (y[1] - y[0]) / first, (y[-1] - y[-2]) / last
    if edge_order != 1:  # the slope of the parabola through three points
        slope[0] += (slope[0] - (y[2] - y[1]) / second) * first / (first + second)
        slope[-1] += (slope[-1] - (y[-2] - y[-3]) / second_last) * last / (last + second_last)
    return result


@composite(np.ediff1d)
def ediff1d(ary: Any) -> Any:
    return np.ravel(ary)[1:] - np.ravel(ary)[:-1]


@composite(np.unwrap)
def unwrap(p: Any, *, axis: int = -1, period: float = 2 * np.pi) -> Any:
    steps = np.diff(p, axis=axis)
    result = np.array(p, np.result_type(steps, period))
    half = period // 2 if result.dtype.kind in "iu" else period / 2
    short = (steps + half) % period - half
    turns = (short == -half) & (steps > 0) & (2 * half == period)  # half a period keeps its direction
    jumps = np.where(np.abs(steps) < period / 2, 0, np.where(turns, half, short) - steps)
    later = on_axis(result, axis, slice(1, None))
    later[...] = later + np.cumsum(jumps, axis)
    return result


@composite(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: float = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(y, axis, -1)
    widths = dx if x is None else np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return np.sum(widths * (y[..., 1:] + y[..., :-1]) / 2.0, -1)


@composite(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp, np.result_type(np.asarray(fp), np.float64))
    if xp.size != fp.size or xp.size == 0:
        raise ValueError("fp and xp must have the same length, and not be empty")
    left, right = fp.dtype.type(fp[0] if left is None else left), fp.dtype.type(fp[-1] if right is None else right)
    points, slopes = np.ravel(x), np.zeros(fp.size, fp.dtype)
    places, result = np.searchsorted(xp, points, "right"), np.empty(points.size, fp.dtype)
    with np.errstate(all="ignore"):
        slopes[:-1] = (fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1])
        for i in parallel_range[0 : points.size]:
            low = np.maximum(places[i] - 1, 0)
            inside = np.where(points[i] == xp[low], fp[low], slopes[low] * (points[i] - xp[low]) + fp[low])
            result[i] = np.where(points[i] < xp[0], left, np.where(points[i] > xp[-1], right, inside))
        if not np.all(np.isfinite(slopes) & np.isfinite(xp)):
            _mend_interpolated(result, points, places, xp, fp, slopes)
    return result.reshape(x.shape)[()]


def _mend_interpolated(result: Any, points: Any, places: Any, xp: Any, fp: Any, slopes: Any) -> None:
    """Beside an infinity, the line from one end of an interval may give NaN where that from the other does not."""
    for i in parallel_range[0 : points.size]:
        high = places[i]
        if np.isnan(result[i]) & (high > 0) & (high < xp.size) and points[i] != xp[high - 1]:
            back = slopes[high - 1] * (points[i] - xp[high]) + fp[high]
            result[i] = np.where(np.isnan(back) & (fp[high - 1] == fp[high]), fp[high], back)


def _sliding_products(long: Any, short: Any, before: int, after: int) -> Any:
    if short.size == 0 or long.ndim != 1 or short.ndim != 1:
        raise ValueError("the arrays must be vectors that are not empty")
    padded = long if before == 0 and after == 0 else np.pad(long, (before, after))
    return np.einsum("ik,k", np.lib.stride_tricks.sliding_window_view(padded, short.size), short)


def _margins(mode: str, width: int) -> Any:
    if mode not in ("full", "same", "valid"):
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    return {"full": (width - 1, width - 1), "same": (width // 2, (width - 1) // 2), "valid": (0, 0)}[mode]


@composite(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = np.atleast_1d(a, v)
    long, short = (a, v) if len(a) >= len(v) else (v, a)
    return _sliding_products(long, short[::-1], *_margins(mode, short.size))


@composite(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    if len(a) >= len(v):
        return _sliding_products(np.asarray(a), np.asarray(v).conj(), *_margins(mode, len(v)))
    return _sliding_products(np.asarray(v).conj(), np.asarray(a), *_margins(mode, len(a)))[::-1]


@composite(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    p = np.asarray(p)
    y = np.zeros(np.shape(x), np.asarray(x).dtype if surely(len(p) == 0) else np.result_type(p, np.asarray(x)))
    for coefficient in p:
        y[...] = y * x + coefficient
    return y[()]


@composite(np.logspace)
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0) -> Any:
    return np.power(base, np.linspace(start, stop, num, endpoint))


@composite(np.geomspace)
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    dtype = np.result_type(np.asarray(start), np.asarray(stop), np.float64)
    first, last = np.asarray(start, dtype), np.asarray(stop, dtype)
    if np.any(first == 0) or np.any(last == 0):
        raise ValueError("Geometric sequence cannot include zero")
    direction = np.sign(first)
    ends = first / direction, last / direction
    points = 10.0 ** np.linspace(np.log10(ends[0]), np.log10(ends[1]), num, endpoint)
    points[:1] = ends[0]
    if endpoint and num > 1:
        points[-1] = ends[1]
    return points * direction


@composite(np.bartlett)
def bartlett(M: int) -> Any:
    return 1 - np.abs(np.arange(1 - M, M, 2)) / max(M - 1, 1)


def _cosine_window(points: int, *weights: float) -> Any:
    angle = np.pi * np.arange(1 - points, points, 2) / max(points - 1, 1)
    return sum([weight * np.cos(order * angle) for order, weight in enumerate(weights)])


@composite(np.hanning)
def hanning(M: int) -> Any:
    return _cosine_window(M, 0.5, 0.5)


@composite(np.hamming)
def hamming(M: int) -> Any:
    return _cosine_window(M, 0.54, 0.46)


@composite(np.blackman)
def blackman(M: int) -> Any:
    return _cosine_window(M, 0.42, 0.5, 0.08)


@composite(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.where(np.equal(x, 0), 1, np.pi * np.asarray(x))
    return np.where(np.equal(x, 0), 1, np.sin(angle) / angle)[()]


@composite(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    return np.arctan2(np.imag(z) if np.iscomplexobj(z) else 0, np.real(z)) * (180 / np.pi if deg else 1)


@composite(np.fix)
def fix(x: Any) -> Any:
    return np.trunc(x)


@composite(np.isreal)
def isreal(x: Any) -> Any:
    return np.imag(x) == 0


@composite(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return np.imag(x) != 0


@composite(np.isposinf)
def isposinf(x: Any) -> Any:
    return np.equal(x, np.inf)


@composite(np.isneginf)
def isneginf(x: Any) -> Any:
    return np.equal(x, -np.inf)


@composite(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x, given = np.asarray(x), (nan, posinf, neginf)
    if not copy:
        x[...] = np.nan_to_num(x, True, *given)
        return x
    if x.dtype.kind not in "fc":
        return x.copy()[()]
    if x.dtype.kind == "c":
        result = np.empty_like(x)
        result.real, result.imag = np.nan_to_num(x.real, True, *given), np.nan_to_num(x.imag, True, *given)
        return result[()]
    high, low = np.finfo(x.dtype).max if posinf is None else posinf, np.finfo(x.dtype).min if neginf is None else neginf
    return np.where(np.isnan(x), nan, np.where(x == np.inf, high, np.where(x == -np.inf, low, x))).astype(x.dtype)


@composite(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Any:
    b = b * 1.0 if isinstance(b, int | float | complex) else np.multiply(b, 1.0)
    with np.errstate(invalid="ignore"):
        is_near = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_near | np.isnan(a) & np.isnan(b) & equal_nan


@composite(np.allclose)
def allclose(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Any:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@composite(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.equal(a1, a2) | np.isnan(a1) & np.isnan(a2) & equal_nan))


@composite(np.divmod)
def divmod_(x1: Any, x2: Any) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


def _as_least_float(a: Any) -> Any:
    x = np.asarray(a)
    return x.astype(np.result_type(x, np.float16)) if x.dtype.kind in "biu" else x


@composite(np.modf)
def modf(x: Any) -> Any:
    x = _as_least_float(x)
    finite = np.where(np.isinf(x), 0, x)
    return np.copysign(finite - np.trunc(finite), x), np.trunc(x)


@composite(np.frexp)
def frexp(x: Any) -> Any:
    """The logarithm may round up to the next integer, which the mantissa then shows."""
    x = _as_least_float(x)
    is_ordinary = np.isfinite(x) & (x != 0)
    guess = (np.floor(np.log2(np.where(is_ordinary, np.abs(x), 0.5), dtype=np.float64)) + 1).astype(np.int32)
    exponent = guess - (is_ordinary & (np.abs(np.ldexp(x, -guess)) < 0.5))
    return np.ldexp(x, -exponent), exponent
