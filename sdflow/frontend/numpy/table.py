"""The table of supported functions, methods and attributes. The reference page is made from it.

To add a function, write it once under `functions/` and mark it:

    @implements(np.flip)     a primitive, which gets the tracer and then the call's arguments as values
    @composite(np.cov)       plain NumPy code, which is traced like the user's own
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.numpy.tracer import Tracer
from sdflow.frontend.numpy.values import Failure, Value, is_host_number, is_static

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    """`folds` means that the real function is called instead if all arguments are constant scalars."""

    name: str
    function: Callable[..., Any]
    is_composite: bool = False
    folds: bool = False
    original: Any = None

    @cached_property
    def signature(self) -> inspect.Signature:
        signature = inspect.signature(self.function)
        parameters = list(signature.parameters.values())[0 if self.is_composite else 1 :]
        bare = [parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters]
        return inspect.Signature(bare)

    @cached_property
    def position_of_out(self) -> int:
        """Where NumPy takes `out` without its name, if that is just after our last positional parameter; or else -2."""
        count = sum(p.kind == p.POSITIONAL_OR_KEYWORD for p in self.signature.parameters.values())
        try:
            theirs = inspect.signature(self.original).parameters.values()
            names = [p.name for p in theirs if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        except (TypeError, ValueError):
            names = ["a", "b", "out"] if self.original in (np.dot, np.matmul) else []
        return count if names[count : count + 1] == ["out"] else -2


FUNCTIONS: dict[Any, Entry] = {}
METHODS: dict[str, Entry] = {}
ATTRIBUTES: dict[str, Entry] = {}
UFUNC_METHODS: dict[str, Entry] = {}
SUBSCRIPTED: dict[type, Entry] = {}


def name_of(function: Any) -> str:
    """A function as the user would spell it."""
    owner = getattr(function, "__module__", None) or ""
    name = getattr(function, "__name__", None) or type(function).__name__
    if not owner and hasattr(function, "__self__"):
        owner = type(function.__self__).__module__
    if owner.startswith("sdflow"):
        return f"sdflow.{name}"
    parts = owner.removeprefix("_").split(".")
    public = ".".join(part for part in parts if not part.startswith("_") and part != "builtins")
    return f"{public.replace('numpy', 'np')}.{name}".lstrip(".")


def implements(
    *originals: Any, method: str = "", attribute: str = "", folds: bool = False, is_composite: bool = False
) -> Callable[[F], F]:
    """Enter a function as what `originals` mean, and as an array's method or attribute if one is named."""

    def enter(function: F) -> F:
        for original in originals:
            FUNCTIONS[original] = Entry(name_of(original), function, is_composite, folds, original)
        for table, names in ((METHODS, method), (ATTRIBUTES, attribute)):
            for name in names.split():
                table[name] = Entry(f"x.{name}", function, is_composite, original=getattr(np, name, None))
        return function

    return enter


def composite(*originals: Any, method: str = "", folds: bool = False) -> Callable[[F], F]:
    return implements(*originals, method=method, folds=folds, is_composite=True)


def ufunc_method(name: str) -> Callable[[F], F]:
    """Enter a method of all ufuncs. It gets the ufunc as its first argument."""

    def enter(function: F) -> F:
        UFUNC_METHODS[name] = Entry(f"ufunc.{name}", function)
        return function

    return enter


def subscripted(name: str, *objects: object) -> Callable[[F], F]:
    """Enter what `object[key]` means. The function gets the object and the key."""

    def enter(function: F) -> F:
        SUBSCRIPTED.update({type(one): Entry(name, function) for one in objects})
        return function

    return enter


def entry_of(function: Any) -> Entry | None:
    try:
        return FUNCTIONS.get(function)
    except TypeError:  # it cannot be hashed, so it is none of ours
        return None


def on_host(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call a function now, on constants. What it raises is what the program raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments, **keywords)
    except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise Failure(type(error), str(error)) from None


def can_fold(arguments: Sequence[Value], keywords: Mapping[str, Value]) -> bool:
    scalars = all(is_host_number(argument) or isinstance(argument, str) for argument in arguments)
    return scalars and is_static(dict(keywords))


def check_call(t: Tracer, entry: Entry, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> None:
    try:
        entry.signature.bind(*arguments, **keywords)
    except TypeError as error:
        remedy = f"The supported form is {entry.name}{entry.signature}."
        raise Unsupported(f"{entry.name} cannot be compiled as called here: {error}.", t.location, remedy) from None


def call_builtin(t: Tracer, original: Any, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """Apply a primitive of the table."""
    return FUNCTIONS[original].function(t, *arguments, **keywords)
