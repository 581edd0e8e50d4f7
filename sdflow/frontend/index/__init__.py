"""Tensor index notation over dense and sparse formats, lowered to an ordinary graph."""

from sdflow.frontend.index.formats import Format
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
