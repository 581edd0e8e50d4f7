"""Calls: to the table's functions, and to Python functions, which are inlined."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import dtype_of
from sdflow.frontend.arrays.elementwise import is_supported
from sdflow.frontend.arrays.integers import shape_of, stream_of
from sdflow.frontend.arrays.values import (
    Array,
    Failure,
    Listed,
    NotStatic,
    Sparse,
    Stream,
    Value,
    integer,
    is_static,
    kind_name,
)
from sdflow.frontend.numpy import sparse
from sdflow.frontend.numpy.table import (
    METHODS,
    UFUNC_METHODS,
    Entry,
    can_fold,
    entry_of,
    name_of,
    on_host,
)
from sdflow.frontend.python import folded_functions, objects, records
from sdflow.frontend.python.breakdowns import guard_against_breakdown
from sdflow.frontend.python.cases import as_operands, by_cases, mixed_in, single
from sdflow.frontend.python.containers import CHANGING_METHODS, READING_METHODS, change_container, list_of
from sdflow.frontend.python.effects import routing
from sdflow.frontend.python.entries import apply_entry
from sdflow.frontend.python.expressions import Method, attribute_of
from sdflow.frontend.python.frames import Closure, Frame, Skipped, evaluate, evaluate_all, execute, expression
from sdflow.frontend.python.heap import Appended
from sdflow.frontend.python.joining import gather
from sdflow.frontend.python.language import Type
from sdflow.frontend.python.liveness import liveness_of
from sdflow.frontend.python.mixed import Mixed, own_copy
from sdflow.frontend.python.paths import Target, Unreachable
from sdflow.frontend.python.records import Records
from sdflow.frontend.python.source import Definition, definition_of
from sdflow.frontend.python.special_methods import is_of_library, traced_call
from sdflow.frontend.python.strategy import Retrace
from sdflow.frontend.python.tracer import Tracer

Keywords = Mapping[str, Value]
_DEEPEST_CALL = 24
_OUR_FUNCTIONS = ("sdflow.frontend.numpy.functions.", guard_against_breakdown.__module__)
_OF_NUMPY = ("np.", "x.", "ufunc.", "scipy.", "sdflow.")

FOLDS: dict[object, Callable[..., Value]] = {}
"""The functions that take a generator expression's items one by one. They get its syntax and the frame."""


@expression.register
def _call(node: ast.Call, frame: Frame) -> Value:
    function = evaluate(node.func, frame)
    if function is super:
        return objects.Super(*evaluate_all(node.args, frame) or (frame.lookup("__class__"), frame.first_argument))
    first, *others = node.args or [node]
    fold = next((fold for name, fold in FOLDS.items() if name is function), None)
    if fold and isinstance(first, ast.GeneratorExp) and frame.file and not node.keywords:
        return fold(first, frame, *frame.t.settle(evaluate_all(others, frame)))
    with frame.t.holding(function.owner if isinstance(function, Method) else None):
        values = evaluate_all([*node.args, *(keyword.value for keyword in node.keywords)], frame)
    count = len(values) - len(node.keywords)
    keywords: dict[str, Value] = {}
    for keyword, value in zip(node.keywords, values[count:], strict=True):
        keywords |= value if keyword.arg is None else {keyword.arg: value}
    if frame.file and not keywords and (iterable := _listed(frame.t, function, values)) is not None:
        return list_of(frame.t, iterable, frame.site)
    return call(frame.t, function, values[:count], keywords)


def _listed(t: Tracer, function: Value, arguments: Sequence[Value]) -> Value:
    """What `list(x)` or `x.tolist()` runs through, if its length may be that of the data."""
    if function is list and all(isinstance(argument, Stream | Array) for argument in arguments):
        return arguments[0] if arguments else ()
    array = function.owner if isinstance(function, Method) and function.name == "tolist" else None
    if isinstance(array, Array) and array.ndim == 1 and not arguments:
        rows = stream_of(t, array)
        assert isinstance(rows, Stream)
        return Stream(rows.range, lambda at: t.settle(call(t, Method(rows.item(at), "item"), [])))
    return None


def call(t: Tracer, function: Value, arguments: Sequence[Value], keywords: Keywords | None = None) -> Value:
    keywords = keywords or {}
    if routing.is_left_to_python(t, function, arguments):
        return _in_python(t, function, arguments, keywords)
    if (result := objects.call_on_object(t, function, arguments, keywords)) is not NotImplemented:
        return result
    if (result := _on_records(t, function, arguments, keywords)) is not NotImplemented:
        return result
    guard_against_breakdown(t, function, arguments, keywords)
    entry = entry_of(function)
    if entry is not None:
        if entry.folds and can_fold(arguments, keywords):
            return folded_functions.fold(t, function, *arguments, **keywords)
        return _apply(t, entry, arguments, keywords)
    match function:
        case Mixed():
            return call(t, single(t, function), arguments, keywords)
        case Method(owner=Mixed() as owner, name=name):
            return by_cases(
                t, lambda one, *more: call(t, attribute_of(t, one, name), *more), owner, arguments, keywords
            )
        case Method():
            return _call_method(t, function, arguments, keywords)
        case Closure():
            return _call_closure(t, function, arguments, keywords)
        case np.ufunc() if is_supported(function):
            if can_fold(arguments, keywords):
                return folded_functions.fold(t, function, *arguments, **keywords)
            return _apply(t, UFUNC_METHODS["__call__"], [function, *arguments], keywords)
        case functools.partial():
            given = t.outside.adopt((function.args, function.keywords), "partial")
            return call(t, function.func, [*given[0], *arguments], {**given[1], **keywords})
        case MethodType() if isinstance(function.__func__, FunctionType) and not is_of_library(function.__func__):
            return call(t, function.__func__, [function.__self__, *arguments], keywords)
        case _ if isinstance(function, Type) or (isinstance(function, type) and issubclass(function, np.generic)):
            if can_fold(arguments, keywords):
                return on_host(function, *arguments)
            return _apply(t, METHODS["astype"], [*arguments, dtype_of(function)], {"copy": False})
    return _call_python(t, function, arguments, keywords)


def _on_records(t: Tracer, function: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    """The calls that make or measure a structured array. For any other, NotImplemented."""
    if any(function is maker for maker in (np.zeros, np.ones, np.empty)) and arguments:
        spelling = arguments[1] if len(arguments) > 1 else keywords.get("dtype")
        if records.is_structured(spelling):
            dtype, shape = on_host(np.dtype, spelling), [*map(integer, shape_of(t, arguments[0]))]
            fields = {name: call(t, function, [(*shape, *dtype[name].shape), dtype[name].base]) for name in dtype.names}
            return t.settle(Records(dtype, fields))
    first = function.owner if isinstance(function, Method) else arguments[0] if arguments else None
    if isinstance(first, Records) and function is len:
        return integer(first.rows(t).range.length)
    if isinstance(first, Records) and (isinstance(function, Method) or function is np.copy):
        return first.each(lambda name, field: t.computed(field, name))
    return NotImplemented


def _apply(t: Tracer, entry: Entry, arguments: Sequence[Value], keywords: Keywords) -> Value:
    """NumPy's functions get values of one type. Python's own deal with mixed ones themselves."""
    if entry.name.startswith(_OF_NUMPY) and any(mixed_in((arguments, dict(keywords)))):
        operands = as_operands(t, [*arguments, *keywords.values()])
        named = dict(zip(keywords, operands[len(arguments) :], strict=True))
        return by_cases(t, functools.partial(_apply, t, entry), operands[: len(arguments)], named)
    return apply_entry(t, entry, arguments, keywords, functools.partial(inline, is_ours=True))


def _call_method(t: Tracer, method: Method, arguments: Sequence[Value], keywords: Keywords) -> Value:
    owner, name = method.owner, method.name
    if isinstance(owner, Sparse):
        return _apply(t, sparse.METHODS[name], [owner, *arguments], keywords)
    if isinstance(owner, np.ufunc) and is_supported(owner) and name in UFUNC_METHODS:
        return _apply(t, UFUNC_METHODS[name], [owner, *arguments], keywords)
    if isinstance(owner, Listed | Appended):
        return change_container(t, owner, name, *arguments)
    if not isinstance(owner, np.ufunc | list | dict):
        return _apply(t, METHODS[name], [owner, *arguments], keywords)
    if name in CHANGING_METHODS and (name == "update" or not keywords):
        return change_container(t, owner, name, *([dict(*arguments, **keywords)] if keywords else arguments))
    if name in READING_METHODS or (not isinstance(owner, np.ufunc) and name in ("index", "count") and is_static(owner)):
        result = on_host(getattr(owner, name), *arguments)
        result = list(result) if name in ("items", "keys", "values") else result
        return t.created(result) if name == "copy" else own_copy(result)
    raise _not_supported(t, f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")


def _not_supported(t: Tracer, name: str) -> Unsupported:
    remedy = "Write it with what docs/numpy.md lists, or call it through sdflow.callback(function, *args, like=...)."
    return Unsupported(f"{name} cannot be compiled.", t.location, remedy)


def plain_function(function: Any) -> Any:
    """The function behind a program, or behind Numba's decorator."""
    if type(function).__module__.startswith("numba.") and hasattr(function, "py_func"):
        return function.py_func
    return function if isinstance(function, MethodType) else getattr(function, "__sdflow_function__", function)


def unbound(function: Any) -> functools.partial[Any]:
    """The function behind a method, a partial or a callable object, with the arguments that it is given already."""
    function = plain_function(function)
    if isinstance(function, MethodType):
        return functools.partial(unbound(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(unbound(function.func), *function.args, **function.keywords)
    method = plain_function(inspect.getattr_static(type(function), "__call__", None))
    if isinstance(method, FunctionType) and not is_of_library(method):
        return functools.partial(method, function)
    return functools.partial(function)


def signature_of(function: Any) -> inspect.Signature:
    """The parameters that it really has. Those of a function that it wraps may differ."""
    try:
        return inspect.signature(unbound(function), follow_wrapped=False)
    except ValueError:
        raise not_a_function(function) from None


def not_a_function(value: Any) -> Unsupported:
    cause = f"Only a Python function can be compiled, not {kind_name(value)}."
    return Unsupported(cause, remedy="Wrap it in a def or a lambda.")


@traced_call.register(object)
def _traced_call(function: object, t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
    return call(t, function, arguments, keywords)


def _call_python(t: Tracer, function: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    function = plain_function(function)
    if getattr(function, "__name__", "") == "prange" and function.__module__.startswith("numba."):
        return call(t, range, arguments, keywords)  # it runs in parallel if that is proved, as any loop does
    if not callable(function):
        raise Failure(TypeError, f"{kind_name(function)} is not callable")
    if trace := getattr(function, "__sdflow_trace__", None):
        return trace(t, arguments, keywords)
    if isinstance(function, np.vectorize):
        return call(t, call(t, np.vectorize, [function.pyfunc], {"otypes": function.otypes}), arguments, keywords)
    if isinstance(function, FunctionType):
        is_ours = (function.__module__ or "").startswith(_OUR_FUNCTIONS)
        if is_ours or not is_of_library(function):
            with _or_in_python(t, function):
                return inline(t, function, arguments, keywords, is_ours=is_ours)
    if hasattr(function, "cache_info") and hasattr(function, "__wrapped__"):
        return call(t, function.__wrapped__, arguments, keywords)
    if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_make"):
        return on_host(function, *t.settle(arguments), **t.settle(keywords))
    if isinstance(getattr(function, "__self__", None), str | int | float | tuple) and is_static(
        (function.__self__, arguments, keywords)
    ):
        return on_host(function, *arguments, **keywords)
    method = inspect.getattr_static(type(function), "__call__", None)
    if isinstance(method, FunctionType) and not is_of_library(method):
        return call(t, method, [function, *arguments], keywords)
    return _in_python(t, function, arguments, keywords)


def _in_python(t: Tracer, function: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    if (result := routing.in_python(t, function, arguments, keywords)) is NotImplemented:
        raise _not_supported(t, name_of(function))
    return result


@contextmanager
def _or_in_python(t: Tracer, function: FunctionType) -> Iterator[None]:
    """A function of an installed package that cannot be compiled is left to Python."""
    try:
        yield
    except Unsupported as error:
        if "-packages" not in function.__code__.co_filename or function.__module__.startswith("sdflow."):
            raise
        if isinstance(error, NotStatic):  # which a loop around may yet mend
            raise
        t.strategy.in_python.add(function)
        raise Retrace from None


def frame_for(t: Tracer, function: FunctionType, *, is_ours: bool = False) -> tuple[Frame, Definition]:
    file, definition = definition_of(function, t.location)
    if not is_ours:
        t.sources[file.name] = file.excerpt(definition, t.sources.get(file.name, ""))
        t.outside.read(function, "__code__", functools.partial(getattr, function, "__code__"))
    liveness = liveness_of(definition)
    return Frame(t, function, None if is_ours else file, liveness, liveness.locals), definition


def inline(
    t: Tracer, function: FunctionType, arguments: Sequence[Value], keywords: Keywords, *, is_ours: bool = False
) -> Value:
    frame, definition = frame_for(t, function, is_ours=is_ours)
    given = (
        t.outside.read(function, "__defaults__", functools.partial(getattr, function, "__defaults__"))
        if not is_ours
        else None
    )
    positional = [parameter.arg for parameter in (*definition.args.posonlyargs, *definition.args.args)]
    defaults = dict(zip(reversed(positional), reversed(given or function.__defaults__ or ()), strict=False))
    defaults |= t.outside.adopt(function.__kwdefaults__ or {}, "default")
    return run(frame, _bound(definition, defaults, arguments, keywords))


def _call_closure(t: Tracer, closure: Closure, arguments: Sequence[Value], keywords: Keywords) -> Value:
    outer, liveness = closure.frame, liveness_of(closure.definition)
    frame = Frame(t, outer.function, outer.file, liveness, liveness.locals, enclosing=outer)
    return run(frame, _bound(closure.definition, closure.defaults, arguments, keywords))


def _bound(definition: Definition, defaults: Keywords, arguments: Sequence[Value], keywords: Keywords) -> Keywords:
    """The parameters' values."""
    given, kind = definition.args, inspect.Parameter
    groups = (
        (given.posonlyargs, kind.POSITIONAL_ONLY),
        (given.args, kind.POSITIONAL_OR_KEYWORD),
        ([given.vararg] if given.vararg else [], kind.VAR_POSITIONAL),
        (given.kwonlyargs, kind.KEYWORD_ONLY),
        ([given.kwarg] if given.kwarg else [], kind.VAR_KEYWORD),
    )
    parameters = [kind(p.arg, how, default=defaults.get(p.arg, kind.empty)) for group, how in groups for p in group]
    bound = on_host(inspect.Signature(parameters).bind, *arguments, **keywords)
    bound.apply_defaults()
    values: Keywords = bound.arguments
    return values


def run(frame: Frame, parameters: Keywords) -> Value:
    """Trace a function's body here, and give its result."""
    t = frame.t
    if len(t.callers) >= _DEEPEST_CALL:
        remedy = "Write the recursion as a loop."
        raise Unsupported(f"Calls are inlined, and here they nest more than {_DEEPEST_CALL} deep.", t.location, remedy)
    t.settle_held()
    frame.first_argument = next(iter(parameters.values()), None)
    if frame.liveness.shared:
        t.heap.namespaces.add(id(t.created(frame.shared)))
    for name, value in parameters.items():
        frame.assign(name, value)

    def body(end: Target) -> bool:
        frame.body, frame.jumps = t.draft, {ast.Return: end}
        goes_on = execute(frame.liveness.body, frame)
        frame.variables["return"] = None
        return goes_on

    held, t.held = t.held, []
    t.callers.append(t.location)
    try:
        returns = gather(frame, frame.function.__name__.strip("<>") + "_call", body, ["return"], frozenset(["return"]))
    finally:
        t.held = held
        t.callers.pop()
    if "return" in frame.unknown:
        raise Skipped
    if not returns:
        raise Unreachable
    return frame.variables["return"]
