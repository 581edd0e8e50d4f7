"""The convolutions of `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sdflow.frontend.numpy.functions.common import fixed, surely
from sdflow.frontend.numpy.table import composite, optional

_LARGEST_DIRECT_KERNEL = 400
_PADDINGS: dict[str, Any] = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _operands(in1: Any, in2: Any, mode: str) -> Any:
    """The signal and the kernel. For "valid", the larger is the signal."""
    x, kernel = np.asarray(in1), np.asarray(in2)
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if x.ndim != kernel.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if x.ndim == 0 or surely(x.size * kernel.size == 0) or "V" in (x.dtype.kind, kernel.dtype.kind):
        raise NotImplementedError("Convolutions take arrays that have axes and elements, of NumPy's own types.")
    if mode != "valid" or all(n >= k for n, k in zip(x.shape, kernel.shape, strict=True)):
        return x, kernel
    if not all(n <= k for n, k in zip(x.shape, kernel.shape, strict=True)):
        raise ValueError("For 'valid' mode, one must be at least as large as the other in every dimension")
    return kernel, x


def _margins(kernel: Any, mode: str) -> Any:
    """How far the result reaches beyond the "valid" one, before and after."""
    if mode == "same":
        return [(k // 2, (k - 1) // 2) for k in kernel.shape]
    return [(k - 1, k - 1) if mode == "full" else (0, 0) for k in kernel.shape]


def _directly(x: Any, kernel: Any, margins: Any, boundary: str = "fill", fillvalue: Any = 0) -> Any:
    if boundary not in _PADDINGS:
        raise ValueError("Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
    dtype = np.result_type(x, kernel)
    if surely(sum(before + after for before, after in margins) == 0):
        padded = x
    elif boundary == "fill":
        padded = np.pad(x.astype(dtype, copy=False), margins, constant_values=fillvalue)
    else:
        padded = np.pad(x, margins, _PADDINGS[boundary])
    sizes = [fixed(k) if surely(kernel.size <= _LARGEST_DIRECT_KERNEL) else k for k in kernel.shape]
    return np.sum(sliding_window_view(padded, sizes) * np.flip(kernel), tuple(range(-kernel.ndim, 0)), dtype)


def _fast_length(least: int) -> int:
    """The shortest length from `least` on that has no prime factor above 5."""
    odd_parts = (3**a * 5**b for a in range(least.bit_length()) for b in range(least.bit_length()))
    return int(min(odd << ((least - 1) // odd).bit_length() for odd in odd_parts))


composite(_fast_length, folds=True)(_fast_length)


def _by_transforms(x: Any, kernel: Any, margins: Any) -> Any:
    lengths = [_fast_length(fixed(n + k - 1)) for n, k in zip(x.shape, kernel.shape, strict=True)]
    along = tuple(range(x.ndim))
    is_complex = np.iscomplexobj(x) or np.iscomplexobj(kernel)
    forward, back = (np.fft.fftn, np.fft.ifftn) if is_complex else (np.fft.rfftn, np.fft.irfftn)
    whole = back(forward(x, lengths, along) * forward(kernel, lengths, along), lengths, along)
    sides = zip(x.shape, kernel.shape, margins, strict=True)
    return whole[tuple(slice(k - 1 - before, n + after) for n, k, (before, after) in sides)].copy()


@optional("scipy.signal", "convolve")
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    x, kernel = _operands(in1, in2, mode)
    dtype = np.result_type(x, kernel)
    is_large = surely(min(x.size, kernel.size) > _LARGEST_DIRECT_KERNEL)
    if dtype.kind in "fc" and (method == "fft" or (method == "auto" and is_large)):
        return _by_transforms(x, kernel, _margins(kernel, mode)).astype(dtype, copy=False)
    if mode == "full" and surely(kernel.size > x.size):
        x, kernel = kernel, x
    return _directly(x, kernel, _margins(kernel, mode))


@optional("scipy.signal", "correlate")
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, np.flip(in2).conj(), mode, method)


@optional("scipy.signal", "fftconvolve")
@optional("scipy.signal", "oaconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full") -> Any:
    if any(surely(n == 1) for n in (*np.shape(in1), *np.shape(in2))):
        raise NotImplementedError("Along an axis of one element, fftconvolve broadcasts; use convolve.")
    x, kernel = _operands(in1, in2, mode)
    return _by_transforms(x, kernel, _margins(kernel, mode))


def _planes(in1: Any, in2: Any, mode: str) -> Any:
    if np.ndim(in1) != 2 or np.ndim(in2) != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    if np.result_type(np.asarray(in1), np.asarray(in2)) in (bool, np.float16):
        raise ValueError("this type is not supported")
    return _operands(in1, in2, mode)


@optional("scipy.signal", "convolve2d")
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    x, kernel = _planes(in1, in2, mode)
    return _directly(x, kernel, _margins(kernel, mode), boundary, fillvalue)


@optional("scipy.signal", "correlate2d")
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    """For "same", a kernel of even size is centred the other way than in `correlate`."""
    x, kernel = _planes(in1, np.flip(in2).conj(), mode)
    return _directly(x, kernel, [margin[::-1] for margin in _margins(kernel, mode)], boundary, fillvalue)
