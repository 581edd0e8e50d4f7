"""Tensor index notation over dense and sparse formats, lowered to an ordinary graph."""

import importlib
from typing import TYPE_CHECKING, Any

from sdflow.frontend.index.formats import Format

if TYPE_CHECKING:
    from sdflow.frontend.index.lowering import Input, Lowered, emit, lower, result_dtype
    from sdflow.frontend.index.notation import Access, Assignment
    from sdflow.frontend.index.parsing import parse, parse_schedule
    from sdflow.frontend.index.storage import Stored, TensorType, declare

__all__ = [
    "Access",
    "Assignment",
    "Format",
    "Input",
    "Lowered",
    "Stored",
    "TensorType",
    "declare",
    "emit",
    "lower",
    "parse",
    "parse_schedule",
    "result_dtype",
]


def __getattr__(name: str) -> Any:
    """Every program needs formats, to know a sparse argument when it sees one. The rest loads when it is used."""
    for part in ("notation", "parsing", "storage", "lowering") if name in __all__ else ():
        if hasattr(module := importlib.import_module(f"{__name__}.{part}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
