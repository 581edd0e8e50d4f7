"""`np.fft`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sdflow.frontend.arrays.conversion import array_of, data_of
from sdflow.frontend.arrays.elementwise import combine
from sdflow.frontend.arrays.integers import constant_of, index_of
from sdflow.frontend.arrays.values import Array, Failure, Value
from sdflow.frontend.numpy.functions.common import on_axis, surely
from sdflow.frontend.numpy.functions.products import operand
from sdflow.frontend.numpy.table import composite, implements
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Scalar, op, where
from sdflow.ir.dtypes import real_part
from sdflow.ir.library import Fourier
from sdflow.symbolic import minimum, view_axis


def _unscaled(x: Any, axes: tuple[int, ...], inverse: bool, real_length: int | None = None) -> Any:
    """The Fourier node. With a `real_length`, the result is a real signal that is so long."""
    raise NotImplementedError


@implements(_unscaled)
def _call(t: Tracer, value: Value, axes: tuple[int, ...], inverse: bool, real_length: Value = None) -> Array:
    x = array_of(t, value)
    shape, dtype = list(x.shape), np.result_type(x.dtype, np.complex64)
    if real_length is not None:
        shape[axes[-1]], dtype = index_of(t, real_length), real_part(dtype)
    elif x.dtype.kind != "c":
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    t.call(Fourier(axes, inverse), out := t.allocate("transformed", dtype, shape), x=operand(t, x, x.dtype))
    return out


def _inexact(a: Any) -> Any:
    x = np.asarray(a)
    return x.astype(np.float64 if x.dtype.kind in "biu" else np.promote_types(x.dtype, np.float32), copy=False)


def _fitted(x: Any, n: int | None, axis: int) -> Any:
    """Cut or padded to `n`."""
    if (x.shape[axis] if n is None else n) < 1:
        raise ValueError("Invalid number of FFT data points specified.")
    if n is None or surely(n <= x.shape[axis]):
        return x if n is None else on_axis(x, axis, slice(n))
    fitted = np.zeros((*x.shape[:axis], n, *x.shape[axis + 1 :]), x.dtype)
    on_axis(fitted, axis, slice(x.shape[axis]))[...] = on_axis(x, axis, slice(n))
    return fitted


def _times(y: Any, factor: float) -> Any:
    """Part by part, so that the real part does not depend on the imaginary one."""
    raise NotImplementedError


@implements(_times)
def _part_by_part(t: Tracer, y: Array, factor: Value) -> Value:
    def scaled(z: Scalar, by: Scalar) -> Scalar:
        return op("complex", op("real", z) * by, op("imag", z) * by) if z.dtype.kind == "c" else z * by

    return combine(t, scaled, [y, data_of(t, factor)], [y.dtype, real_part(y.dtype)])


def _scaled(y: Any, signal: Any, axes: Any, norm: str | None, inverse: bool) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError('Invalid norm value; should be "backward", "ortho" or "forward".')
    if norm != "ortho" and (norm == "forward") == inverse:
        return y
    points = math.prod([signal.shape[axis] for axis in axes])
    return _times(y, 1 / (math.sqrt(points) if norm == "ortho" else points))


def _axes(x: Any, lines: Any) -> tuple[int, ...]:
    """As constants that count from zero."""
    raise NotImplementedError


@implements(_axes)
def _constant_axes(t: Tracer, x: Array, lines: Value) -> tuple[int, ...]:
    axes = [constant_of(t, axis, "An axis") for axis, _ in lines]
    if not all(-x.ndim <= axis < x.ndim for axis in axes):
        raise Failure(IndexError, "tuple index out of range")
    return tuple(int(axis) % x.ndim for axis in axes)


def _repeats(axes: Any) -> bool:
    return any([axis in axes[:at] for at, axis in enumerate(axes)])  # noqa: C419


def _all_fitted(a: Any, lines: Any) -> Any:
    x = _inexact(a)
    for at, axis in enumerate(_axes(x, lines)):
        x = _fitted(x, lines[at][1], axis)
    return x


def _whole_spectrum(half: Any, axes: Any, length: int) -> Any:
    """That of a real signal, from the half that is computed: a negative frequency is the positive one's conjugate."""
    raise NotImplementedError


@implements(_whole_spectrum)
def _mirrored(t: Tracer, half: Array, axes: tuple[int, ...], length: Value) -> Array:
    own, shape, last = [view_axis(axis) for axis in range(half.ndim)], list(half.shape), axes[-1]
    k, shape[last] = own[last], index_of(t, length)
    own[last] = minimum(k, shape[last] - k)
    opposite = [(shape[axis] - index) % shape[axis] if axis in axes[:-1] else index for axis, index in enumerate(own)]
    tree = where(op("less_equal", 2 * k, shape[last]), half.at(own), op("conjugate", half.at(opposite)))
    return Array(tree, tuple(shape))


def _complex(a: Any, lines: Any, norm: str | None, inverse: bool) -> Any:
    """`lines` has each axis with its length."""
    axes = _axes(np.asarray(a), lines)
    if _repeats(axes) or not axes:
        for line in lines[::-1]:
            a = _complex(a, [line], norm, inverse)
        return a
    x = _all_fitted(a, lines)
    if np.iscomplexobj(x):
        return _scaled(_unscaled(x, axes, inverse), x, axes, norm, inverse)
    spectrum = _whole_spectrum(_unscaled(x, axes, False), axes, x.shape[axes[-1]])
    return _scaled(np.conj(spectrum) if inverse else spectrum, x, axes, norm, inverse)


def _try_no_axes() -> None:
    """Before 2.6, NumPy raises an error for this."""
    np.fft.rfftn(np.zeros(1), axes=())


composite(_try_no_axes, folds=True)(_try_no_axes)


def _from_real(a: Any, lines: Any, norm: str | None) -> Any:
    if not lines:
        _try_no_axes()
        return _complex(a, lines, norm, False)
    if np.iscomplexobj(a):
        raise TypeError("rfft takes real input")
    axes = _axes(np.asarray(a), lines)
    if _repeats(axes):
        others = [(axis, np.shape(a)[axis] if n is None else n) for axis, n in lines[:-1]]
        return _complex(_from_real(a, lines[-1:], norm), others, norm, False)
    x = _all_fitted(a, lines)
    return _scaled(_unscaled(x, axes, False), x, axes, norm, False)


def _to_real(a: Any, lines: Any, norm: str | None) -> Any:
    given, axes = np.asarray(a), _axes(np.asarray(a), lines)
    if _repeats(axes):
        for line in lines[:-1]:
            a = _complex(a, [line], norm, True)
        return _to_real(a, lines[-1:], norm)
    length = 2 * (given.shape[axes[-1]] - 1) if lines[-1][1] is None else lines[-1][1]
    if length < 1:
        raise ValueError("Invalid number of FFT data points specified.")
    x = _all_fitted(given, [*lines[:-1], (axes[-1], length // 2 + 1)])
    y = _unscaled(x.astype(np.result_type(x, 1j), copy=False), axes, True, length)
    keeps_half = len(axes) == 1 and given.dtype.itemsize == 2 and given.dtype.kind in "fV"
    return _scaled(y, y, axes, norm, True).astype(given.dtype if keeps_half else y.dtype, copy=False)


@composite(np.fft.fft)
def fft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return _complex(a, [(axis, n)], norm, False)


@composite(np.fft.ifft)
def ifft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return _complex(a, [(axis, n)], norm, True)


@composite(np.fft.rfft)
def rfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return _from_real(a, [(axis, n)], norm)


@composite(np.fft.irfft)
def irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return _to_real(a, [(axis, n)], norm)


def _lines(a: Any, s: Any, axes: Any) -> Any:
    """Each axis with its length. A length of -1 is the axis's own."""
    axes = tuple(range(-(np.ndim(a) if s is None else len(s)), 0)) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    lengths = [None] * len(axes) if s is None else [np.shape(a)[axes[at]] if n == -1 else n for at, n in enumerate(s)]
    return list(zip(axes, lengths, strict=True))


@composite(np.fft.fftn)
def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    return _complex(a, _lines(a, s, axes), norm, False)


@composite(np.fft.ifftn)
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    return _complex(a, _lines(a, s, axes), norm, True)


@composite(np.fft.rfftn)
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    return _from_real(a, _lines(a, s, axes), norm)


@composite(np.fft.irfftn)
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    return _to_real(a, _lines(a, s, axes), norm)


def _on_planes(transform: Any) -> Any:
    def planes(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Any:
        return transform(a, s, axes, norm)

    return planes


for _name in ("fft", "ifft", "rfft", "irfft"):
    composite(getattr(np.fft, f"{_name}2"))(_on_planes(getattr(np.fft, f"{_name}n")))


@composite(np.fft.fftfreq)
def fftfreq(n: int, d: float = 1.0) -> Any:
    return np.where(np.arange(n) < (n + 1) // 2, np.arange(n), np.arange(-n, 0)) * _resolution(n, d)


@composite(np.fft.rfftfreq)
def rfftfreq(n: int, d: float = 1.0) -> Any:
    return np.arange(n // 2 + 1) * _resolution(n, d)


def _resolution(n: int, d: float) -> Any:
    if not isinstance(n, int | np.integer):
        raise ValueError("n should be an integer")
    return 1.0 / (n * d)


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    axes = tuple(range(np.ndim(x))) if axes is None else (axes,) if np.ndim(axes) == 0 else tuple(axes)
    return np.roll(x, [sign * (np.shape(x)[axis] // 2) for axis in axes], axes)


@composite(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


@composite(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)
