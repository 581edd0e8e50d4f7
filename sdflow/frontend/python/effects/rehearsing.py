"""Calls of NumPy and SciPy for a value. Each is tried once on stand-ins, for the shapes and types of its result."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.values import Array, Failure, Limitation, Number, Value, is_host_number, leaves
from sdflow.frontend.python.effects.emitting import Keywords, arrays_in, call_python, with_examples
from sdflow.frontend.python.held import UNKNOWN, Known
from sdflow.frontend.python.tracer import Tracer
from sdflow.symbolic import Expr, equal

_PURE = (
    *("numpy.linalg", "numpy.polynomial", "numpy.lib._polynomial", "scipy.linalg", "scipy.fft", "scipy.signal"),
    *("scipy.ndimage", "scipy.spatial", "scipy.sparse", "scipy.special", "scipy.interpolate", "scipy.integrate"),
)
_PURE_KINDS = ("fortran", "ufunc", "SuperLU")


def module_of(function: Value) -> str:
    """For a method, that of its object's class."""
    owner = None if isinstance(function, FunctionType) else getattr(function, "__self__", None)
    named = function if owner is None or isinstance(owner, ModuleType) else type(owner)
    return str(getattr(named, "__module__", None) or type(function).__module__)


def package_of(function: Value) -> str:
    return module_of(function).partition(".")[0]


def is_pure(function: Value) -> bool:
    """Whether a call does nothing but compute."""
    name = getattr(function, "__name__", "")
    if module_of(function).startswith("scipy.stats"):
        return name.removeprefix("log") in ("pdf", "pmf", "cdf", "sf", "ppf")
    has_effects = any(word in name for word in ("save", "load", "rand"))
    return (module_of(function).startswith(_PURE) or type(function).__name__ in _PURE_KINDS) and not has_effects


def rehearsed(
    t: Tracer, name: str, function: Callable[..., Any], arguments: Sequence[Value], keywords: Keywords
) -> Value:
    given = t.settle((tuple(arguments), dict(keywords)))
    _refuse_unknowns(t, name, given)
    arrays = arrays_in(given)
    positional, named, stand_ins = with_examples(t, (*given, tuple(arrays)), lambda data: _stand_in(t, name, data))
    before = [array.tobytes() for array in stand_ins]
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*positional, **named)
    except (TypeError, AttributeError) as error:
        raise Failure(type(error), str(error)) from None
    except Exception as error:
        cause = f"{name} cannot be compiled, and it fails on stand-ins of these shapes: {error}"
        raise Unsupported(cause, t.location, "Call it through sdflow.callback(function, *args, like=...).") from None
    written = [array for array, x, old in zip(arrays, stand_ins, before, strict=True) if x.tobytes() != old]
    if (same := next((array for array, x in zip(arrays, stand_ins, strict=True) if x is result), None)) is not None:
        call_python(t, name, function, arguments, keywords, written=written)
        return same
    return call_python(t, name, function, arguments, keywords, like=_model(t, name, result), written=written)


def _refuse_unknowns(t: Tracer, name: str, values: Value) -> None:
    for leaf in leaves(values):
        if isinstance(leaf, Known) and leaf.example is UNKNOWN:
            raise leaf.refusal()
        is_function = callable(leaf) and not isinstance(leaf, type) and package_of(leaf) != "numpy"
        if is_function or isinstance(leaf, np.random.Generator | np.random.RandomState):
            cause = f"{name} cannot be compiled, and trying it would use a function or a generator of yours."
            raise Unsupported(cause, t.location, "Call it through sdflow.callback(function, *args, like=...).")


def _stand_in(t: Tracer, name: str, data: Array | Number) -> Any:
    """Floats rise along each axis, and square matrices are positive definite."""
    if isinstance(data, Number):
        value = (None if data.index is None else t.fixed(data.index)) if data.dtype.kind in "iu" else 0.5
        number = data.dtype.type(1 if value is None else value)
        return number.item() if data.weak else number
    shape = tuple(_size(t, name, extent) for extent in data.shape)
    if data.dtype.kind in "biu":
        return np.zeros(shape, data.dtype)
    rising = sum((np.cumsum(np.ones(shape), axis) / (4 * n) for axis, n in enumerate(shape) if n), np.ones(shape))
    on_diagonal = np.eye(shape[-2], shape[-1]) * max(shape[-2:]) if len(shape) > 1 else 0
    return np.array(rising + on_diagonal, data.dtype)


def _size(t: Tracer, name: str, extent: Expr) -> int:
    """A size that data can only raise above a floor, as with `minlength`, is taken to stay there, and is checked."""
    from_data = [symbol for symbol in extent.symbols if symbol not in t.guards.parameters]
    size, other = (t.fixed(extent.substitute(dict.fromkeys(from_data, value))) for value in (1, 2))
    cause = f"{name} cannot be compiled, and gets an array whose size is decided as the program runs."
    remedy = "Call it through sdflow.callback(function, *args, like=...)."
    if size is None or size != other or (from_data and size < 2):
        raise Unsupported(cause, t.location, remedy)
    t.require(equal(extent, size), ValueError, Limitation(f"{cause} {remedy}"))
    return size


def _model(t: Tracer, name: str, result: Any) -> Value:
    if type(result) is list or isinstance(result, tuple):
        return getattr(result, "_make", type(result))(_model(t, name, member) for member in result)
    is_data = is_host_number(result) or (type(result) is np.ndarray and result.dtype.kind in "biufc")
    return result if is_data or result is None else Known(result, name, t.location)
