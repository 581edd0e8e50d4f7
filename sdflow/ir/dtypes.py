"""Element types. They are NumPy's; a tuple is an aligned struct with fields f0, f1, ..."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from sdflow.errors import Unsupported

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
UNNAMED_HALF: DType = np.dtype("V2")
"""How bfloat16 comes back from NumPy's files, which have no name for it."""

NAMES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


def dtype_named(name: str) -> DType:
    if name not in NAMES:
        raise Unsupported(f"{name[:40]!r} is not a supported dtype.", remedy=f"Use one of {', '.join(NAMES)}.")
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def as_dtype(value: Any) -> DType:
    """A supported dtype, from a name or anything that `np.dtype` takes."""
    if isinstance(value, str):
        return dtype_named(value)
    return _supported(np.dtype(value))


@cache
def _supported(dtype: DType) -> DType:
    return tuple_of(*map(as_dtype, fields_of(dtype))) if dtype.names else dtype_named(dtype.name)


def tuple_of(*fields: DType) -> DType:
    return np.dtype([(f"f{position}", field) for position, field in enumerate(fields)], align=True)


def fields_of(dtype: DType) -> tuple[DType, ...]:
    """The members of a tuple; nothing for other types."""
    return tuple(dtype[name] for name in dtype.names or ())


def kind_of(dtype: DType) -> str:
    """NumPy's kind letter (b, i, u, f, c), but `f` for bfloat16 and `t` for tuples."""
    if dtype.kind != "V":
        return dtype.kind
    return "t" if dtype.names else "f"


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def widened(dtype: DType) -> DType:
    """The type that sums and products of `dtype` accumulate in."""
    return FLOAT32 if is_half(dtype) else dtype


def real_part(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def dtype_name(dtype: DType) -> str:
    return f"({', '.join(map(dtype_name, fields_of(dtype)))})" if dtype.names else dtype.name
