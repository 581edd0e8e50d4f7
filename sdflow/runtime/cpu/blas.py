"""NumPy's own BLAS, as generated code calls it: `sdflow_blas` of runtime.h."""

from __future__ import annotations

import ctypes
import functools
import importlib
import itertools
from ctypes import c_int, c_int64, c_void_p

_PREFIXES = ("scipy_", "")
_LARGEST_INDEX_BY_SUFFIX = {"64_": 2**63 - 1, "$NEWLAPACK$ILP64": 2**63 - 1, "": 2**31 - 1}
_HAS_THREADS_OF_ITS_OWN = 1


class _Blas(ctypes.Structure):
    _fields_ = (
        ("products", c_void_p * 8),
        ("largest_index", c_int64),
        ("get_and_set_threads", c_void_p * 2),
        ("loans", c_int * 3),
    )


def address() -> int | None:
    """None if the library cannot be found, and then products go through `np.matmul`."""
    found = _find()
    return ctypes.addressof(found) if found else None


@functools.cache
def _find() -> _Blas | None:
    try:
        # Looking a name up in a library also searches those that it links.
        library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    except (ImportError, OSError):
        return None
    for prefix, (suffix, largest) in itertools.product(_PREFIXES, _LARGEST_INDEX_BY_SUFFIX.items()):
        names = [f"{prefix}cblas_{kind}{routine}{suffix}" for routine in ("gemm", "syrk") for kind in "sdcz"]
        if all(hasattr(library, name) for name in names):
            blas = _Blas(tuple(ctypes.cast(library[name], c_void_p) for name in names), largest)
            threading = getattr(library, f"{prefix}openblas_get_parallel{suffix}", None)
            if threading and threading() == _HAS_THREADS_OF_ITS_OWN:
                controls = (library[f"{prefix}openblas_{verb}_num_threads{suffix}"] for verb in ("get", "set"))
                blas.get_and_set_threads = tuple(ctypes.cast(control, c_void_p) for control in controls)
            return blas
    return None
