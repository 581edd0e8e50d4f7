"""Draw: one random number, made by NumPy's own C functions from the state of the user's generator."""

from __future__ import annotations

import ctypes
import functools
import secrets
from typing import Any

import numpy as np

from sdflow.ir.dtypes import FLOAT64, INT64
from sdflow.ir.library.callback import Callback
from sdflow.ir.routine import CRoutine

_SEAL = secrets.randbits(63)
"""Addresses that come from data are followed only if they carry this, so no file can make up its own."""

DISTRIBUTIONS = {
    "unit": ("", 0, FLOAT64),
    "uniform": ("", 2, FLOAT64),
    "normal": ("random_normal", 2, FLOAT64),
    "polar_normal": ("", 2, FLOAT64),
    "exponential": ("random_exponential", 1, FLOAT64),
    "inverse_exponential": ("", 1, FLOAT64),
    "integer": ("random_bounded_uint64_fill", 2, INT64),
    "masked_integer": ("random_bounded_uint64_fill", 2, INT64),
}
"""Each is a function in draws.h. With it: the one of NumPy's that it calls, and its parameters' number and type."""
_WORD, _BITGEN_WORDS = 8, 5


class Draw(Callback):
    """A callback that generated code can serve without Python.

    `x0` is the `place_of` the generator, and the inputs after it begin with the parameters of the `distribution`.
    """

    distribution: str = ""

    def c_routine(self, *dtypes: Any) -> CRoutine | None:
        """Only a context, since generated code has the function inline."""
        name, count, dtype = DISTRIBUTIONS.get(self.distribution, ("", -1, None))
        function = _address_in_numpy(name) if name else 1
        if not function or self.outputs != 1 or (*dtypes[1 : 2 + count], dtypes[-1]) != (INT64, *[dtype] * (count + 1)):
            return None
        return CRoutine(0, context=(_SEAL, function))


@functools.cache
def _address_in_numpy(name: str) -> int | None:
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(library[name], ctypes.c_void_p).value if hasattr(library, name) else None


def place_of(generator: Any) -> Any:
    """The addresses of its bit generator and of its spare normal value, and their seal."""
    if isinstance(generator, np.random.Generator):
        bits, spare = generator.bit_generator.ctypes.bit_generator.value or 0, 0
    else:
        # A RandomState holds a `bitgen_t`, and after it an `aug_bitgen_t` that points back at that.
        start, size = id(generator), np.random.RandomState.__basicsize__
        words = enumerate((ctypes.c_int64 * (size // _WORD)).from_address(start))
        bits, spare = next(
            ((word, start + _WORD * at) for at, word in words if word == start + _WORD * (at - _BITGEN_WORDS)), (0, 0)
        )
    return np.array([bits, spare, bits and bits ^ spare ^ _SEAL])
