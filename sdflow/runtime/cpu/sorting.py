"""The C routines for sorts, selections and searches. They sort through NumPy's C interface, which has vector code."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from sdflow.codegen.spelling import ctype
from sdflow.ir import CRoutine
from sdflow.ir.dtypes import DType
from sdflow.ir.library import SearchSorted
from sdflow.ir.library.sort import Ordering, order_bits
from sdflow.runtime.cpu.capsules import pointer_in

# Places that NumPy 2's binary interface fixes: in its table of functions, and in `PyArray_ArrFuncs`.
_GET_ARRAY_FUNCTIONS, _QUICKSORT = 365, 33


def sort(node: Ordering, dtype: DType, *others: DType) -> CRoutine | None:
    return _routine(node, dtype, "sort<{}>")


def partition(node: Ordering, dtype: DType, *others: DType) -> CRoutine | None:
    return _routine(node, dtype, "by_rank<{}, false>")


def select(node: Ordering, dtype: DType, *others: DType) -> CRoutine | None:
    return _routine(node, dtype, "by_rank<{}, true>")


def search(node: SearchSorted, dtype: DType, *others: DType) -> CRoutine | None:
    function = f"sd::search_sorted<{ctype(dtype)}, {int(node.right)}>"
    return None if dtype.kind == "c" else CRoutine(function, '#include "routines/cpu/search.h"')


def _routine(node: Ordering, dtype: DType, function: str) -> CRoutine | None:
    if dtype.kind == "c" or not all(_quicksorts()):
        return None
    sign, infinity = order_bits(dtype)
    keys = f"{'Positions' if node.GIVES_POSITIONS else 'Values'}<uint{8 * dtype.itemsize}_t, {sign}u, {infinity}u>"
    source = '#include "routines/cpu/sorting.h"\nusing namespace sd::sorting;'
    return CRoutine(function.format(keys), source, (*_quicksorts(), node.axis))


@functools.cache
def _quicksorts() -> tuple[int, ...]:
    """Of int32 and of int64; 0 if NumPy offers none."""
    words = ctypes.POINTER(ctypes.c_int64)
    table = ctypes.cast(pointer_in(np._core.multiarray._ARRAY_API), words)  # type: ignore[attr-defined]
    functions_of = ctypes.PYFUNCTYPE(words, ctypes.py_object)(table[_GET_ARRAY_FUNCTIONS])
    return tuple(functions_of(np.dtype(key))[_QUICKSORT] for key in (np.int32, np.int64))
