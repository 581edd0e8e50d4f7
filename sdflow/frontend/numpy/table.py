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

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import can_cast, data_of
from sdflow.frontend.arrays.storing import store_result
from sdflow.frontend.arrays.tracer import Tracer
from sdflow.frontend.arrays.values import Array, Failure, Value, is_host_number, is_static
from sdflow.frontend.numpy.rehearsal import rehearse
from sdflow.frontend.numpy.spellings import check_spelling, note_result

F = TypeVar("F", bound=Callable[..., Any])
_WITHOUT_EFFECT = ("subok", "overwrite_input", "check_finite", "assume_unique")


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
        count = sum(p.kind == p.POSITIONAL_OR_KEYWORD for p in ours.values())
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
        owner = "numpy" if hasattr(np, name) else "scipy.special"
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


def optional(module: str, name: str) -> Callable[[F], F]:
    """Enter a composite for a function of SciPy's, which is not imported for that."""

    def enter(function: F) -> F:
        OPTIONAL[module, name] = Entry(f"{module}.{name}", function, is_composite=True)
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


def apply_entry(
    t: Tracer, entry: Entry, arguments: Sequence[Value], keywords: Mapping[str, Value], inline: Callable[..., Value]
) -> Value:
    """Call a function of the table, any of which can be given `out`. `inline` traces a composite."""
    owner, _, name = entry.name.partition(".")
    if owner == "x":
        check_spelling(t, name, arguments[0], arguments[1:], keywords)
    arguments, keywords = entry.arranged(arguments, keywords)
    out = None if "out" in entry.signature.parameters else keywords.pop("out", None)
    (out,) = out if isinstance(out, tuple) else (out,)
    if out is not None and not isinstance(out, Array):
        raise Failure(TypeError, "output must be an array")
    try:
        given = entry.signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        remedy = f"The supported form is {entry.name}{entry.signature}."
        raise Unsupported(f"{entry.name} cannot be compiled as called here: {error}.", t.location, remedy) from None
    if (real := _real_function(entry, arguments)) and not (owner == "x" and t.foreign):
        rehearse(t, real, arguments, keywords, entry.defaults, out)
    if out is not None and "dtype" not in given and _totals_in(entry, out, arguments):
        keywords["dtype"] = out.dtype
    is_numpy = owner in ("np", "x", "ufunc", "scipy")  # Python's own functions pass their arguments on as they are
    t.table_depth += is_numpy
    try:
        if entry.is_composite:
            result = inline(t, entry.function, arguments, keywords)
        else:
            result = entry.function(t, *arguments, **keywords)
    finally:
        t.table_depth -= is_numpy
    if owner == "x":
        note_result(t, name, arguments[0], given.get("axis") is not None, result)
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


def call_builtin(t: Tracer, original: Any, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """Apply a primitive of the table."""
    return FUNCTIONS[original].function(t, *arguments, **keywords)
