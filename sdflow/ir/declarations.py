"""The declared types of properties, sorted into the few kinds that files, schemas and forms have to know."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from sdflow.errors import Unsupported
from sdflow.ir.element import Element
from sdflow.ir.graph import Results
from sdflow.ir.postfix import parse_dtype
from sdflow.ir.scalar import Scalar
from sdflow.ir.tensor import Tensor
from sdflow.symbolic import Condition, Expr, Range, Subset, parse_condition, parse_expr, parse_range, parse_subset

T = TypeVar("T")

PARSERS: dict[Any, Callable[[str], Any]] = {
    Expr: parse_expr,
    Range: parse_range,
    Subset: parse_subset,
    Condition: parse_condition,
    np.dtype: parse_dtype,
}
"""The types that are written as the text they print as."""

Kind: TypeAlias = Literal[
    "any", "atom", "choice", "text", "scalar", "list", "tuple", "mapping", "record", "element", "union"
]

_RECURSIVE_ALIASES = {"Results": Results}


class Declared(NamedTuple):
    """`of` is the class; `members` the values of a choice, or the types in a container or union."""

    kind: Kind
    of: Any = None
    members: tuple[Any, ...] = ()


class Property(NamedTuple):
    """`default` is `dataclasses.MISSING` where a value must be given."""

    hint: Any
    default: Any


def declared(hint: Any) -> Declared:
    """What kind of value a type annotation asks for."""
    name = getattr(hint, "__forward_arg__", hint)
    hint = _RECURSIVE_ALIASES.get(name, hint) if isinstance(name, str) else hint
    origin, members = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (Any, object):
        return Declared("any")
    if origin in (bool, int, float, str, types.NoneType):
        return Declared("atom", origin)
    if origin in (types.UnionType, typing.Union):
        return Declared("union", None, members)
    if origin is Literal:
        return Declared("choice", None, members)
    if origin in PARSERS:
        return Declared("text", origin)
    if origin is tuple and members and members[-1] is not ...:
        return Declared("tuple", tuple, members)
    if origin in (tuple, list, Sequence):
        return Declared("list", tuple, members[:1] or (Any,))
    if origin in (Mapping, dict):
        return Declared("mapping", dict, members[1:] or (Any,))
    return _declared_class(origin)


def _declared_class(cls: Any) -> Declared:
    if isinstance(cls, type):
        if issubclass(cls, Enum):
            return Declared("choice", cls, tuple(member.value for member in cls))
        if issubclass(cls, Scalar):
            return Declared("scalar", cls)
        if dataclasses.is_dataclass(cls):
            return Declared("element" if issubclass(cls, Element) else "record", cls)
    raise Unsupported(
        f"A property of type {getattr(cls, '__name__', cls)} cannot be saved or edited.",
        remedy="Declare it with numbers, strings, enums, expressions, tuples or frozen dataclasses.",
    )


def per_class(function: Callable[[Any], T]) -> Callable[[type], T]:
    """Keep a function's result for each class."""
    return cache(function)


@per_class
def properties_of(cls: type) -> Mapping[str, Property]:
    """The fields that a dataclass is made from, in order."""
    hints = typing.get_type_hints(cls, localns={"Tensor": Tensor})  # `Scope` cannot import it
    return {field.name: Property(hints[field.name], _default(field)) for field in dataclasses.fields(cls) if field.init}


def _default(field: dataclasses.Field[Any]) -> Any:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return dataclasses.MISSING if isinstance(default, Element) else default
