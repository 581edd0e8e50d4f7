"""When two results count as the same: the one tolerance that tests, `verify` and the tuner share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sdflow.ir.dtypes import DType, is_half, kind_of, real_part

ROUNDINGS = 16
"""How many roundings' worth of error a program without reductions may gather."""


def tolerance(dtype: DType, length: int = 1) -> float:
    """The error allowed, relative to the size of the values, after reducing `length` inputs.

    Blocked sums gather error with the logarithm of their length. Halves accumulate in float32 and round at the end.
    """
    if kind_of(dtype) not in "fc":
        return 0.0
    if is_half(dtype):
        return 2 * (2.0**-10 if dtype.kind == "f" else 2.0**-7) + tolerance(np.dtype(np.float32), length)
    return float(np.finfo(real_part(dtype)).eps) * (ROUNDINGS + 4 * math.log2(max(length, 1)))


def mismatch(actual: Any, expected: Any, length: int = 1, scale: float | None = None) -> str | None:
    """How `actual` differs from `expected`, which may be of higher precision; None if it does not.

    Integers, NaNs and infinities must match exactly. An error counts against the larger of the element and
    `scale`, which defaults to the root mean square of `expected`, since cancellation makes single elements small.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, not {expected.shape}"
    allowed = tolerance(actual.dtype, length)
    wrong = _beyond(actual, expected, allowed, scale) if allowed else actual != expected
    if not wrong.any():
        return None
    at = tuple(map(int, np.argwhere(wrong)[0]))
    return f"{wrong.sum()} of {wrong.size} elements differ; at {at} it is {actual[at]}, not {expected[at]}"


def _beyond(actual: Any, expected: Any, allowed: float, scale: float | None) -> Any:
    wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
    smallest = float(np.finfo(actual.dtype).smallest_subnormal) if actual.dtype.kind != "V" else 0.0
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(wide), expected.astype(wide)
        finite = np.isfinite(expected)
        sizes = np.abs(expected[finite])
        if scale is None:
            largest = sizes.max(initial=0)
            scale = float(largest * np.sqrt(np.mean((sizes / largest) ** 2))) if largest else 0.0
        close = np.abs(actual - expected) <= allowed * np.maximum(np.abs(expected), scale) + smallest
    return ~np.where(finite, close, (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
