"""The C routines that call SciPy's BLAS and LAPACK, through the function pointers that it offers to Cython."""

from __future__ import annotations

import ctypes
import functools
import importlib
from ctypes import c_int, c_void_p

from sdflow.codegen.spelling import ctype
from sdflow.ir import CRoutine, LibraryNode
from sdflow.ir.dtypes import DType
from sdflow.runtime.cpu.capsules import pointer_in

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_FOR_FACTORISATIONS = "gemm", "trsm", "potrf", "getrf"


class Threads(ctypes.Structure):
    """`sd::blas::Threads`."""

    _fields_ = (("get", c_void_p), ("set", c_void_p), ("state", c_int * 3))


def matmul(node: LibraryNode, dtype: DType, *others: DType) -> CRoutine | None:
    return _routine("matmul", "matmul.h", dtype, ("gemm", "syrk")) if set(others) == {dtype} else None


def factorisation(node: LibraryNode, dtype: DType, *others: DType) -> CRoutine | None:
    """The C function is named after the node's class."""
    return _routine(type(node).__name__.lower(), "linear.h", dtype, _FOR_FACTORISATIONS)


@functools.cache
def _routine(function: str, header: str, dtype: DType, names: tuple[str, ...]) -> CRoutine | None:
    """Its context is the address of `threads()`, and those of the named functions."""
    if dtype.char not in _PREFIXES:
        return None
    context = (ctypes.addressof(threads()), *(_address(_PREFIXES[dtype.char] + name) for name in names))
    return CRoutine(f"sd::{function}<{ctype(dtype)}>", f'#include "routines/cpu/{header}"', context)


def _address(name: str) -> int:
    modules = (importlib.import_module(f"scipy.linalg.cython_{library}") for library in ("blas", "lapack"))
    capsule = next(module.__pyx_capi__[name] for module in modules if name in module.__pyx_capi__)
    return pointer_in(capsule)


@functools.cache
def threads() -> Threads:
    """How to set aside the threads of SciPy's BLAS, if it is an OpenBLAS with a pool of its own.

    Generated code cannot wait for the GIL round each product, so it gets the C functions behind threadpoolctl.
    """
    from scipy.linalg import cython_blas
    from threadpoolctl import ThreadpoolController

    linked = ctypes.CDLL(cython_blas.__file__)  # a look-up in it also searches the libraries that it links
    for pool in ThreadpoolController().select(internal_api="openblas").lib_controllers:
        for getter in pool.check_symbols:
            if pool.threading_layer == "pthreads" and hasattr(pool.dynlib, getter) and hasattr(linked, getter):
                return Threads(
                    *(ctypes.cast(linked[name], c_void_p) for name in (getter, getter.replace("get", "set")))
                )
    return Threads()
