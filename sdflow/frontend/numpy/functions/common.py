"""What the composite functions share."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdflow.frontend.arrays.integers import constant_of
from sdflow.frontend.numpy.table import implements


def surely(flag: Any) -> bool:
    """Whether a flag is known to be true when compiling. Unlike `if flag`, this never makes the program branch."""
    return bool(flag)


implements(surely)(lambda t, flag: flag is True or flag is np.True_)


def fixed(number: int) -> int:
    """An integer that has to be known when compiling. The program is specialised to it."""
    return number


implements(fixed)(lambda t, number: constant_of(t, number, "This number"))


def floating(a: Any) -> Any:
    """As an array, in double precision unless it has one of NumPy's own inexact types."""
    x = np.asarray(a)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def on_axis(a: Any, axis: int, key: Any) -> Any:
    """`a[:, ..., key]`, with `key` at `axis`."""
    return a[(slice(None),) * (axis % a.ndim) + (key,)]


def within(indices: Any, extent: int, mode: str) -> Any:
    """Indices as `mode` brings them into range. They are widened first, since the extent may not fit their type."""
    wide = np.asarray(indices).astype(np.intp, copy=False)
    if mode == "raise":
        return wide
    if mode not in ("wrap", "clip"):
        raise NotImplementedError('The mode must be one of "raise", "wrap" and "clip".')
    return wide % extent if mode == "wrap" else np.clip(wide, 0, extent - 1)
