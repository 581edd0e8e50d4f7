"""The table of supported functions, methods and attributes. The reference page is made from it.

To add a function, write it once under `functions/` and mark it:

    @implements(np.flip)     a primitive, which gets the tracer and then the call's arguments as values
    @composite(np.cov)       plain NumPy code, which is traced like the user's own
"""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Failure, Value, is_host_number, is_static

F = TypeVar("F", bound=Callable[..., Any])
_WITHOUT_EFFECT = (
    "subok",
    "overwrite_input",
    "overwrite_a",
    "overwrite_b",
    "overwrite_ab",
    "check_finite",
    "assume_unique",
)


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
    def theirs(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.original).parameters
        except (TypeError, ValueError):
            is_product = self.original in (np.dot, np.matmul)
            return inspect.signature(lambda a, b, out=None: None).parameters if is_product else {}

    @property
    def is_internal(self) -> bool:
        """Whether only other functions of the table call it."""
        return str(getattr(self.original, "__module__", "")).startswith(f"{__package__}.functions.")

    @cached_property
    def defaults(self) -> Mapping[int | str, Any]:
        """By position and by name."""
        optional = [(at, p) for at, p in enumerate(self.signature.parameters.values()) if p.default is not p.empty]
        return {key: p.default for at, p in optional for key in (at, p.name)}

    def arranged(
        self, arguments: Sequence[Value], keywords: Mapping[str, Value]
    ) -> tuple[list[Value], dict[str, Value]]:
        """A call of the original as one of ours: late arguments are named, and those that change nothing go."""
        ours = self.signature.parameters
        count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in ours.values())
        places = [name for name, p in self.theirs.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        if len(arguments) > len(places) or any(p.kind == p.VAR_POSITIONAL for p in ours.values()):
            count = len(arguments)
        named = dict(zip(places[count:], arguments[count:], strict=False)) | dict(keywords)

        def matters(name: str, value: Value) -> bool:
            is_default = name in self.theirs and is_static(value) and repr(value) == repr(self.theirs[name].default)
            return name in ours or not (is_default or name in _WITHOUT_EFFECT)

        return list(arguments[:count]), {name: value for name, value in named.items() if matters(name, value)}


FUNCTIONS: dict[Any, Entry] = {}
METHODS: dict[str, Entry] = {}
ATTRIBUTES: dict[str, Entry] = {}
UFUNC_METHODS: dict[str, Entry] = {}
SUBSCRIPTED: dict[type, Entry] = {}
OPTIONAL: dict[tuple[str, str], Entry] = {}


def name_of(function: Any) -> str:
    """A function as the user would spell it."""
    owner = getattr(function, "__module__", None) or ""
    name = getattr(function, "__name__", None) or type(function).__name__
    if not owner and hasattr(function, "__self__"):
        owner = type(function.__self__).__module__
    if isinstance(function, np.ufunc) and not owner:
        owner = "numpy" if getattr(np, name, None) is function else "scipy.special"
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


def optional(module: str, name: str, *, is_composite: bool = True) -> Callable[[F], F]:
    """Enter a function of SciPy's, which is not imported for that."""

    def enter(function: F) -> F:
        OPTIONAL[module, name] = Entry(f"{module}.{name}", function, is_composite)
        return function

    return enter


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
        entry = FUNCTIONS.get(function)
    except TypeError:  # it cannot be hashed, so it is none of ours
        return None
    found = (e for (module, name), e in OPTIONAL.items() if getattr(sys.modules.get(module), name, e) is function)
    return entry or next((replace(e, original=function) for e in found), None)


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


def call_builtin(t: ArrayTracer, original: Any, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """Apply a primitive of the table."""
    return FUNCTIONS[original].function(t, *arguments, **keywords)
