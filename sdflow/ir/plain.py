"""Values as plain JSON data and back, guided by their declared types."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import numpy as np

from sdflow.errors import SdflowError
from sdflow.ir.dtypes import as_dtype
from sdflow.symbolic import Condition, Expr, Range, Subset, parse_condition, parse_expr, parse_range, parse_subset

_PARSERS: dict[Any, Callable[[str], Any]] = {
    Expr: parse_expr,
    Range: parse_range,
    Subset: parse_subset,
    Condition: parse_condition,
    np.dtype: as_dtype,
}


def to_plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, tuple(_PARSERS)):
        return str(value)
    if isinstance(value, Mapping):
        return {key: to_plain(member) for key, member in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(member) for member in value]
    if dataclasses.is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value.item() if isinstance(value, np.generic) else value


def from_plain(data: Any, hint: Any) -> Any:
    """The value of type `hint` that `data` stands for. The first member of a union that fits is taken."""
    origin, members = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        for member in members:
            try:
                return from_plain(data, member)
            except SdflowError:
                continue
    elif origin is Any or (origin is typing.Literal and data in members) or (origin is type(data) and not members):
        return data
    elif origin in _PARSERS and type(data) in (str, int):
        return _PARSERS[origin](str(data))
    elif isinstance(origin, type) and issubclass(origin, Enum) and data in [member.value for member in origin]:
        return origin(data)
    elif origin is float and type(data) is int:
        return float(data)
    elif origin is tuple and isinstance(data, list | tuple) and (members[-1] is ... or len(data) == len(members)):
        hints = members[:1] * len(data) if members[-1] is ... else members
        return tuple(map(from_plain, data, hints))
    elif origin in (Mapping, dict) and isinstance(data, dict):
        return {key: from_plain(member, members[1]) for key, member in data.items()}
    elif isinstance(origin, type) and dataclasses.is_dataclass(origin) and isinstance(data, dict):
        return _dataclass_from(data, origin)
    raise SdflowError(f"{str(data)[:60]!r} is not a valid {getattr(hint, '__name__', hint)}.")


def _dataclass_from(data: dict[str, Any], kind: type) -> Any:
    hints = typing.get_type_hints(kind)
    names = [field.name for field in dataclasses.fields(kind)]
    for name in data:
        if name not in names:
            raise SdflowError(
                f"{kind.__name__} has no {name[:60]!r}.", remedy=f"It has: {', '.join(names) or 'nothing'}."
            )
    try:
        return kind(**{name: from_plain(member, hints[name]) for name, member in data.items()})
    except TypeError as error:
        raise SdflowError(f"{kind.__name__} is incomplete: {error}.") from None
