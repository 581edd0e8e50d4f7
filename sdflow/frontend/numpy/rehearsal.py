"""Let NumPy itself reject a call whose dtypes, numbers of dimensions or options are wrong.

The real function is called on tiny stand-ins for the arguments. The table's functions then need to check only what
depends on sizes and values, and their errors are those of the installed NumPy.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Failure, Number, Value, python_type

_EXTENT = 3
_LARGEST_INT = 8


class _NoStandIn(Exception):
    """The value could run the user's code, or has a type that NumPy knows only in part."""


def _stand_in(t: ArrayTracer, value: Value) -> Any:
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_stand_in(t, member) for member in value)
    if isinstance(value, Array | Number | np.generic) and value.dtype.kind == "V":
        raise _NoStandIn
    if isinstance(value, Array):
        return np.ones((_EXTENT,) * value.ndim, value.dtype)
    if isinstance(value, Number):
        example = None if value.index is None else t.guards.example(t.guards.normal(value.index))
        kind = python_type(value.dtype) if value.weak else value.dtype.type
        return _stand_in(t, kind(1 if example is None else example))
    if isinstance(value, int | np.integer):
        return value if -_LARGEST_INT <= value <= _LARGEST_INT else type(value)(1)
    if isinstance(value, float | complex | str | np.generic | np.dtype | np.ufunc | NoneType | EllipsisType):
        return value
    if isinstance(value, type) and value.__module__ in ("builtins", "numpy"):
        return value
    raise _NoStandIn


def _outcome(function: Callable[..., Any], values: Mapping[Any, Any]) -> Any:
    """What a call returns or raises. `values` holds its arguments by position and by name."""
    arguments = [value for key, value in values.items() if isinstance(key, int)]
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return function(*arguments, **{key: value for key, value in values.items() if isinstance(key, str)})
    except Exception as error:
        return error


def rehearse(
    t: ArrayTracer,
    function: Callable[..., Any],
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    defaults: Mapping[int | str, Any],
    out: Array | None,
) -> None:
    """Raise what `function` would for any sizes and values. `defaults` are its own, by position and by name."""
    try:
        given: dict[Any, Any] = {key: _stand_in(t, value) for key, value in (*enumerate(arguments), *keywords.items())}
    except _NoStandIn:
        return
    outcome = _outcome(function, given)
    is_certain = isinstance(outcome, TypeError | np.exceptions.AxisError)
    usual = {key: defaults[key] for key, value in given.items() if isinstance(value, str) and key in defaults}
    if isinstance(outcome, ValueError) and usual and not is_certain:  # an option is to blame, or the stand-ins' sizes
        is_certain = not isinstance(_outcome(function, given | usual), Exception)
    elif out is not None and isinstance(outcome, np.ndarray | np.generic):
        shape = ((_EXTENT,) * out.ndim + outcome.shape)[outcome.ndim :]
        outcome = _outcome(function, given | {"out": np.ones(shape, out.dtype)})
        is_certain = isinstance(outcome, Exception)
    if is_certain:
        raise Failure(type(outcome), str(outcome))
