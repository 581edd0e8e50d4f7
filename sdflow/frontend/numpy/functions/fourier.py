"""`np.fft`. A transform is split into short ones, each of which is a matrix product."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sdflow.frontend.arrays.integers import constant_of
from sdflow.frontend.arrays.tracer import Tracer
from sdflow.frontend.arrays.values import Value
from sdflow.frontend.numpy.table import composite, implements

_RADIX = 32
_LONGEST_PRODUCT = 256


def _split(length: int) -> tuple[int, int]:
    """The length of the first short transforms, and how many there are. A long prime gives 1 for the first."""
    short = [factor for factor in range(2, _LONGEST_PRODUCT + 1) if length % factor == 0]
    first = max((factor for factor in short if factor <= _RADIX), default=min(short, default=1))
    return first, length // first


@implements(_split)
def _split_now(t: Tracer, length: Value) -> tuple[int, int]:
    return _split(constant_of(t, length, "The length of a Fourier transform"))


def _roots(rows: int, columns: int, length: int, sign: int, dtype: Any) -> Any:
    angle = np.arange(rows)[:, None] * np.arange(columns) % length * (sign * 2 * math.pi / length)
    return (np.cos(angle) + 1j * np.sin(angle)).astype(dtype)


def _transformed(x: Any, sign: int) -> Any:
    """Each row of a matrix."""
    first, rest = _split(x.shape[1])
    length = first * rest
    if rest == 1:
        return x @ _roots(length, length, length, sign, x.dtype)
    if first == 1:
        return _as_convolution(x, length, sign)
    turned = _roots(first, first, first, sign, x.dtype) @ x.reshape(len(x), first, rest)
    parts = _transformed((turned * _roots(first, rest, length, sign, x.dtype)).reshape(len(x) * first, rest), sign)
    return parts.reshape(len(x), first, rest).swapaxes(1, 2).reshape(len(x), length)


def _as_convolution(x: Any, length: int, sign: int) -> Any:
    """Bluestein's way: 2jk = j^2 + k^2 - (k - j)^2."""
    padded = 1 << math.ceil(math.log2(2 * length - 1))
    chirp = np.exp(np.arange(length) ** 2 % (2 * length) * (sign * 1j * math.pi / length)).astype(x.dtype)
    rows = np.zeros((len(x) + 1, padded), x.dtype)
    rows[:-1, :length] = x * chirp
    rows[-1, :length], rows[-1, padded - length + 1 :] = chirp.conj(), chirp[:0:-1].conj()
    spectra = _transformed(rows, -1)
    return _transformed(spectra[:-1] * spectra[-1], 1)[:, :length] * chirp / padded


def _fitted(a: Any, n: int | None, axis: int) -> Any:
    """The axis moved to the end, and cut or padded to `n`."""
    x = np.moveaxis(a, axis, -1)
    length = x.shape[-1] if n is None else n
    if length < 1:
        raise ValueError("Invalid number of FFT data points specified.")
    fitted = np.zeros((*x.shape[:-1], length), np.complex128 if x.dtype.kind in "biu" else np.result_type(x, 1j))
    fitted[..., : x.shape[-1]] = x[..., :length]
    return fitted


def _along(a: Any, n: int | None, axis: int, norm: str | None, sign: int) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError('Invalid norm value; should be "backward", "ortho" or "forward".')
    x = _fitted(a, n, axis)
    y = _transformed(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), sign).reshape(x.shape)
    if norm == "ortho" or (norm == "forward") == (sign < 0):
        y = y * (1 / (math.sqrt(x.shape[-1]) if norm == "ortho" else x.shape[-1]))
    return np.moveaxis(y, -1, axis)


@composite(np.fft.fft)
def fft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return _along(a, n, axis, norm, -1)


@composite(np.fft.ifft)
def ifft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    return _along(a, n, axis, norm, 1)


@composite(np.fft.rfft)
def rfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    if np.iscomplexobj(a):
        raise TypeError("rfft takes real input")
    y = np.moveaxis(_along(a, n, axis, norm, -1), axis, -1)
    return np.moveaxis(y[..., : y.shape[-1] // 2 + 1], -1, axis).copy()


@composite(np.fft.irfft)
def irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    length = 2 * (np.shape(a)[axis] - 1) if n is None else n
    x = _fitted(_fitted(a, length // 2 + 1, axis), length, -1)
    x[..., 1 : (length + 1) // 2] *= 2
    dtype = np.result_type(np.real(a), 1.0) if np.asarray(a).dtype.kind != "V" else a.dtype
    return np.moveaxis(_along(x, None, -1, norm, 1).real.astype(dtype), -1, axis)


def _lines(a: Any, s: Any, axes: Any) -> Any:
    """Each axis with its length, the last first. A length of -1 is the axis's own."""
    axes = tuple(range(-(np.ndim(a) if s is None else len(s)), 0)) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    lengths = [None] * len(axes) if s is None else [np.shape(a)[axes[at]] if n == -1 else n for at, n in enumerate(s)]
    return list(zip(axes, lengths, strict=True))[::-1]


@composite(np.fft.fftn)
def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    for axis, n in _lines(a, s, axes):
        a = _along(a, n, axis, norm, -1)
    return a


@composite(np.fft.ifftn)
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    for axis, n in _lines(a, s, axes):
        a = _along(a, n, axis, norm, 1)
    return a


@composite(np.fft.rfftn)
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    (last, length), *others = _lines(a, s, axes)
    a = np.fft.rfft(a, length, last, norm)  # type: ignore[arg-type]
    for axis, n in others:
        a = _along(a, n, axis, norm, -1)
    return a


@composite(np.fft.irfftn)
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    (last, length), *others = _lines(a, s, axes)
    for axis, n in others:
        a = _along(a, n, axis, norm, 1)
    return np.fft.irfft(a, length, last, norm)  # type: ignore[arg-type]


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
