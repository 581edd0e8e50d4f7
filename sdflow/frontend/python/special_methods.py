"""The operators, properties and other special methods of the user's classes, which are traced like any function."""

from __future__ import annotations

import inspect
import sysconfig
from collections.abc import Sequence
from functools import singledispatch
from types import FunctionType

from sdflow.frontend.arrays.values import Array, Value
from sdflow.frontend.python.tracer import Tracer

_LIBRARIES = ("numpy", "scipy", "sdflow")
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


@singledispatch
def traced_call(function: object, t: Tracer, *arguments: Value) -> Value:
    """Inline a function. The walk over calls, which is built on this module, registers how."""
    raise NotImplementedError


def is_of_library(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    is_standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file
    return is_standard or (function.__module__ or "").partition(".")[0] in _LIBRARIES


def special_method(value: Value, name: str) -> FunctionType | None:
    """The method `__name__` of a value's class, if the user wrote it."""
    if type(value).__module__.startswith(("builtins", "sdflow.", "numpy")):
        return None
    method = inspect.getattr_static(type(value), f"__{name}__", None)
    is_written = isinstance(method, FunctionType) and not method.__code__.co_filename.startswith("<string>")
    return method if is_written and not is_of_library(method) else None


def overloaded(t: Tracer, name: str, operands: Sequence[Value]) -> Value:
    """What the operands' own methods make of an operator, or NotImplemented."""
    attempts = [(special_method(operands[0], name), operands)]
    if len(operands) == 2 and (not isinstance(operands[0], Array) or _is_deferred_to(operands[1])):
        attempts.append((special_method(operands[1], _MIRRORED.get(name, f"r{name}")), operands[::-1]))
    for method, arguments in attempts:
        if method is not None and (result := traced_call(method, t, *arguments)) is not NotImplemented:
            return result
    return NotImplemented


def _is_deferred_to(value: Value) -> bool:
    """Whether NumPy leaves an operator to this operand."""
    return getattr(type(value), "__array_ufunc__", True) is None or hasattr(type(value), "__array_priority__")
