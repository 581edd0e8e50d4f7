"""Calling an entry of the function table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import can_cast, data_of
from sdflow.frontend.arrays.storing import store_result
from sdflow.frontend.arrays.values import Array, Failure, Value
from sdflow.frontend.numpy.rehearsal import rehearse
from sdflow.frontend.numpy.table import Entry
from sdflow.frontend.python.tracer import Tracer


def apply_entry(
    t: Tracer, entry: Entry, arguments: Sequence[Value], keywords: Mapping[str, Value], inline: Callable[..., Value]
) -> Value:
    """Call a function of the table, any of which can be given `out`. `inline` traces a composite."""
    owner, _, name = entry.name.partition(".")
    if owner == "x":
        t.foreign.check(name, arguments[0], arguments[1:], keywords)
    arguments, keywords = entry.arranged(arguments, keywords)
    out = None if "out" in entry.signature.parameters else keywords.pop("out", None)
    if isinstance(out, tuple) and len(out) != 1:
        raise Unsupported(f"{entry.name} takes no tuple for `out`.", t.location, "Write a[...], b[...] = ....")
    (out,) = out if isinstance(out, tuple) else (out,)
    if out is not None and not isinstance(out, Array):
        raise Failure(TypeError, "output must be an array")
    try:
        given = entry.signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        remedy = f"The supported form is {entry.name}{entry.signature}."
        raise Unsupported(f"{entry.name} cannot be compiled as called here: {error}.", t.location, remedy) from None
    if (real := _real_function(entry, arguments)) and not (owner == "x" and t.foreign.libraries):
        rehearse(t, real, arguments, keywords, entry.defaults, out)
    if out is not None and "dtype" not in given and _totals_in(entry, out, arguments):
        keywords["dtype"] = out.dtype
    is_numpy = owner in ("np", "x", "ufunc", "scipy")  # Python's own functions pass their arguments on as they are
    t.foreign.has_used_numpy |= is_numpy and owner != "x" and not t.foreign.depth
    t.foreign.depth += is_numpy
    try:
        if entry.is_composite:
            result = inline(t, entry.function, arguments, keywords)
        else:
            result = entry.function(t, *arguments, **keywords)
    finally:
        t.foreign.depth -= is_numpy
    if owner == "x":
        t.foreign.note_result(name, arguments[0], arguments[1:], keywords, result)
    if out is None:
        return result
    t.settle_held()
    result = data_of(t, result)
    if not can_cast(result.dtype, out.dtype):
        cause = f"{entry.name} gives {result.dtype}, and NumPy's own steps decide what an `out` of {out.dtype} gets."
        raise Unsupported(cause, t.location, "Assign the result: out[...] = ....")
    store_result(t, out, result, entry.name)
    return out


def _real_function(entry: Entry, arguments: Sequence[Value]) -> Callable[..., Any] | None:
    """What NumPy would call, if that does nothing but compute on arrays."""
    owner, _, name = entry.name.partition(".")
    if owner == "x":
        return getattr(np.ndarray, name, None) if isinstance(arguments[0], Array) else None
    if owner == "ufunc":
        return getattr(np.ufunc, name) if name != "__call__" else None
    return entry.original if isinstance(entry.original, type(np.sum) | np.ufunc) else None


def _totals_in(entry: Entry, out: Value, arguments: Sequence[Value]) -> bool:
    """Whether the type of `out` is the one that a reduction works in, as it is if it is a wider float."""
    if "dtype" not in entry.signature.parameters or entry.name in ("np.matmul", "ufunc.outer"):
        return False
    types = [argument.dtype for argument in arguments if isinstance(argument, Array)]
    return out.dtype.kind in "fc" and all(dtype != out.dtype and np.can_cast(dtype, out.dtype) for dtype in types)
