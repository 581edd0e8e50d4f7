"""The value of an argument that a call leaves out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sdflow.ir.dtypes import DType, kind_of

MOST_ELEMENTS = 1 << 16
"""Larger arrays do not belong in a graph's file."""


@dataclass(frozen=True)
class Default:
    """Elements in row-major order. Booleans count as integers, and a complex number as two floats."""

    integers: tuple[int, ...] = ()
    floats: tuple[float, ...] = ()

    @classmethod
    def of(cls, value: ArrayLike) -> Default:
        flat = np.ravel(value)
        if kind_of(flat.dtype) in "biu":
            return cls(integers=tuple(map(int, flat)))
        wide = flat.astype(np.complex128 if kind_of(flat.dtype) == "c" else np.float64)
        return cls(floats=tuple(wide.view(np.float64).tolist()))

    def array(self, dtype: DType, shape: tuple[int, ...]) -> NDArray[Any] | None:
        """None if the elements do not suit, as after an edit of the argument."""
        kind = kind_of(dtype)
        numbers = self.integers if kind in "biu" else self.floats
        if kind == "t" or len(numbers) != math.prod(shape) * (2 if kind == "c" else 1):
            return None
        if kind in "iu" and not all(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max for number in numbers):
            return None
        flat = np.array(numbers, np.float64).view(np.complex128) if kind == "c" else numbers
        return np.array(flat, dtype).reshape(shape)
