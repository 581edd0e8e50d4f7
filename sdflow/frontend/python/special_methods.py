"""The operators, properties and other special methods of the user's classes, which are traced like any function."""

from __future__ import annotations

import inspect
import operator
import sys
import sysconfig
from collections.abc import Sequence
from functools import singledispatch
from types import FunctionType
from typing import NamedTuple

from sdflow.frontend.arrays.values import Array, Value, is_static
from sdflow.frontend.python.heap import Held, Instance, class_of
from sdflow.frontend.python.tracer import Tracer

_LIBRARIES = ("numpy", "scipy", "sdflow")
_STANDARD = sysconfig.get_path("stdlib")
_IMMUTABLE_TYPE = 1 << 8
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


@singledispatch
def traced_call(function: object, t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
    """Call anything. The walk over calls, which is built on this module, registers how."""
    raise NotImplementedError


def is_users(cls: object) -> bool:
    """Whether a class is written in Python, and by neither Python itself nor the libraries that sdflow knows."""
    package = str(getattr(cls, "__module__", "")).partition(".")[0]
    is_known = package in _LIBRARIES or (package in sys.stdlib_module_names and _is_standard(sys.modules.get(package)))
    return isinstance(cls, type) and not is_known and not cls.__flags__ & _IMMUTABLE_TYPE


def _is_standard(module: object) -> bool:
    return (getattr(module, "__file__", None) or _STANDARD).startswith(_STANDARD)


def is_of_library(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    is_standard = file.startswith(_STANDARD) and "-packages" not in file
    return is_standard or (function.__module__ or "").partition(".")[0] in _LIBRARIES


class HeldMethod(NamedTuple):
    """A special method of an object that only Python has."""

    name: str


def special_method(value: Value, name: str) -> FunctionType | HeldMethod | None:
    """The method `__name__` of a value's class, if the user wrote it."""
    if class_of(value) is Held:
        is_operator = any(hasattr(operator, f"__{part}__") for part in (name, name.removeprefix("r")))
        return HeldMethod(name) if is_operator or name in ("getattr", "bool", "len", "int", "float") else None
    if not is_users(class_of(value)):
        return None
    method = inspect.getattr_static(class_of(value), f"__{name}__", None)
    is_written = isinstance(method, FunctionType) and not method.__code__.co_filename.startswith("<string>")
    return method if is_written and not is_of_library(method) else None


def needs_tracing(t: Tracer, values: Sequence[Value]) -> bool:
    """A special method of constants can run on the host, unless the program may have changed what it reads."""
    return bool(t.strategy.changed) or not is_static(values) or any(isinstance(value, Instance) for value in values)


def by_method(t: Tracer, name: str, owner: Value, *arguments: Value, changes: bool = False) -> Value:
    """What the owner's own special method gives, or NotImplemented."""
    method = special_method(owner, name)
    is_traced = method is not None and (changes or needs_tracing(t, [owner, *arguments]))
    return traced_call(method, t, owner, *arguments) if is_traced else NotImplemented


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
    cls = class_of(value)
    return cls is Held or getattr(cls, "__array_ufunc__", True) is None or hasattr(cls, "__array_priority__")
