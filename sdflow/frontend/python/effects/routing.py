"""Which calls go to Python, and what they may do there."""

from __future__ import annotations

import operator
import random
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.values import Array, Listed, Value, leaves
from sdflow.frontend.numpy.table import name_of, on_host
from sdflow.frontend.python.cases import by_cases, mixed_in
from sdflow.frontend.python.effects import draws, progress
from sdflow.frontend.python.effects.emitting import Keywords, arrays_in, call_python
from sdflow.frontend.python.effects.rehearsing import is_pure, package_of, rehearsed
from sdflow.frontend.python.heap import Appended, Instance, members_by_key
from sdflow.frontend.python.held import UNKNOWN, Known, known_of
from sdflow.frontend.python.special_methods import HeldMethod, traced_call
from sdflow.frontend.python.tracer import Tracer

_OUTPUT_PACKAGES = frozenset(("matplotlib", "mpl_toolkits", "tqdm", "PIL", "imageio", "rich", "IPython"))
"""Written in Python, but not to be read as the user's code is."""
_READING_PACKAGES = _OUTPUT_PACKAGES | {"builtins", "logging", "_warnings", "warnings", "pprint", "json", "_pickle"}
_READING_NAMES = ("write", "save", "dump", "array2string", "tofile")
_CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time)
_QUESTIONS = (isinstance, callable, hasattr, operator.is_)
_PYTHONS_DRAWS = {
    **dict.fromkeys(("random", "uniform", "gauss", "normalvariate", "expovariate"), 0.0),
    **dict.fromkeys(("randint", "randrange"), 0),
}
_TEXTS = (str, repr, format, ascii)


def is_left_to_python(t: Tracer, function: Value, arguments: Sequence[Value]) -> bool:
    if any(function is question for question in (*_QUESTIONS, type)):
        return any(map(known_of, arguments))
    has_failed = type(function) is FunctionType and function in t.strategy.in_python
    return has_failed or package_of(function) in _OUTPUT_PACKAGES


def in_python(t: Tracer, function: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    """A call that cannot be compiled, or NotImplemented if it cannot be left to Python either."""
    if any(mixed_in((arguments, dict(keywords)))):
        return by_cases(t, partial(in_python, t, function), arguments, keywords)
    name, is_dropped = name_of(function), t.location in t.effects.dropped
    if (drawn := draws.call(t, function, arguments, keywords)) is not NotImplemented:
        return drawn
    if package_of(function) == "tqdm" and (bar := progress.bar(t, function, arguments, keywords)):
        return bar
    if any(function is text for text in _TEXTS) and _are_plain((arguments, dict(keywords))):
        return on_host(function, *arguments, **keywords)
    if any(function is clock for clock in _CLOCKS):
        return call_python(t, name, function, like=0.0)
    if type(getattr(function, "__self__", None)) is random.Random and function.__name__ in _PYTHONS_DRAWS:
        return call_python(t, name, function, arguments, keywords, like=_PYTHONS_DRAWS[function.__name__])
    if any(function is question for question in _QUESTIONS) and any(map(known_of, arguments)):
        return call_python(t, name, function, arguments, like=False)
    if is_pure(function):
        return rehearsed(t, name, function, arguments, keywords)
    is_text = isinstance(getattr(function, "__self__", None), str) or function in (*_TEXTS, print, open)
    if not (is_dropped or is_text) and package_of(function) in ("numpy", "scipy", "builtins", "sdflow", "math"):
        return NotImplemented
    if function is warnings.warn and t.location and len(arguments) < 3:
        function = partial(_warn, t.location.file, t.location.line)
    reads_only = package_of(function) in _READING_PACKAGES and is_text | (package_of(function) != "builtins")
    return effect(t, name, function, arguments, keywords, reads_only=reads_only or name == "warnings.warn")


def effect(
    t: Tracer, name: str, function: Value, arguments: Sequence[Value], keywords: Keywords, *, reads_only: bool
) -> Value:
    given = (*arguments, *keywords.values())
    reads_only = reads_only or any(part in name.rpartition(".")[2] for part in _READING_NAMES)
    if not reads_only:
        _refuse_containers(t, name, (getattr(function, "__self__", None), *given))
    like = None if t.location in t.effects.dropped else Known(UNKNOWN, name, t.location)
    return call_python(
        t, name, function, arguments, keywords, like=like, written=() if reads_only else arrays_in(given)
    )


def _refuse_containers(t: Tracer, name: str, values: Sequence[Value]) -> None:
    """The program has its own idea of what those hold, and would not learn of a change."""
    for value in values:
        if isinstance(value, tuple):
            _refuse_containers(t, name, value)
        elif not known_of(value) and not isinstance(value, str | bytes | range | frozenset | ModuleType):
            is_container = isinstance(value, Instance | Listed | Appended | Collection)
            if is_container or t.outside.assigned_to(value):
                cause = f"{name} cannot be compiled, and might change the list, dict or object that it is given."
                raise Unsupported(cause, t.location, "Pass arrays, numbers and tuples, or use sdflow.callback.")


def _warn(file: str, line: int, message: Any, category: Any = None, **_: Any) -> None:
    warnings.warn_explicit(message, category or UserWarning, file, line, registry=_WARNED)


_WARNED: dict[Any, Any] = {}


def _are_plain(values: Value) -> bool:
    """Whether they are constants that always read the same."""
    return all(isinstance(leaf, str | int | float | complex | None) for leaf in leaves(values))


def text(t: Tracer, name: str, function: Callable[..., str], parts: Sequence[Value]) -> Value:
    """What formatting gives."""
    if _are_plain(tuple(parts)):
        return on_host(function, *parts)
    return call_python(t, name, function, parts, like=Known(UNKNOWN, name, t.location))


@traced_call.register(HeldMethod)
def _on_held(method: HeldMethod, t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
    special, (owner, *others) = method.name, arguments
    known = known_of(owner)
    assert known is not None
    if special == "getattr" and (draw := draws.method(owner, others[0])):
        return draw
    function = _SPECIAL.get(special) or getattr(operator, f"__{special}__", None)
    if function is None:
        function, arguments = getattr(operator, f"__{special.removeprefix('r')}__"), arguments[::-1]
    name = f"{known.name}.{others[0]}" if special == "getattr" else known.name
    if known.example is not UNKNOWN:
        result = rehearsed(t, name, function, arguments, keywords)
        is_part = special in ("getattr", "getitem") and isinstance(result, Array)
        return replace(result, writable=False) if is_part else result  # a write would reach only the copy
    if special == "call":
        reads_only = known.name.partition(".")[0] in _READING_PACKAGES | {"f-string"}
        return effect(t, name, function, arguments, keywords, reads_only=reads_only)
    if special in _NUMBERS:
        return call_python(t, name, function, arguments, like=_NUMBERS[special])
    if special not in ("getitem", "setitem") and any(isinstance(other, Array) for other in others):
        raise known.refusal()
    return call_python(t, name, function, arguments, like=Known(UNKNOWN, name, known.location))


def unpacked(t: Tracer, held: Value, count: int) -> Value:
    """The members of a held object that is assigned to so many targets."""
    known = known_of(held)
    assert known is not None
    if known.example is not UNKNOWN:
        return rehearsed(t, known.name, tuple, [held], {})
    return call_python(t, known.name, tuple, [held], like=(Known(UNKNOWN, known.name, known.location),) * count)


_NUMBERS = {"bool": False, "len": 0, "int": 0, "float": 0.0, "contains": False}
_SPECIAL: dict[str, Callable[..., Any]] = {"getattr": getattr, "bool": bool, "len": len, "int": int, "float": float}


def callback(function: Callable[..., Any], /, *args: Any, like: Any = None) -> Any:
    """`function(*args)`, which a compiled program leaves to Python.

    `like` has the shapes and dtypes of the result: an array, a number, or a tuple, list or dict of those. Without it
    the result can only go to other such calls. The function gets copies, and its changes to arrays are copied back.
    """
    return function(*args)


def _trace_callback(t: Tracer, arguments: Sequence[Value], keywords: Keywords) -> Value:
    bound = on_host(lambda function, /, *args, like=None: (function, args, like), *arguments, **keywords)
    function, given, like = bound
    name = getattr(function, "__name__", "callback")
    if like is None and t.location not in t.effects.dropped:
        like = Known(UNKNOWN, name, t.location)
    written = arrays_in([x for x in given if members_by_key(x) is None or isinstance(x, tuple)])
    return call_python(t, name, operator.call, (function, *given), like=like, written=written)


callback.__sdflow_trace__ = _trace_callback  # type: ignore[attr-defined]
