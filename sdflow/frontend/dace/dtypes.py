"""DaCe's element types."""

from __future__ import annotations

from dataclasses import dataclass

from sdflow.frontend.dace.parts import Part, no_counterpart, quoted
from sdflow.ir import DType
from sdflow.ir.dtypes import NAMES, dtype_named, tuple_of

_OTHER_NAMES = {"bool_": "bool", "int": "int32", "float": "float64", "double": "float64", "complex": "complex128"}
_KINDS = {"callback": "callbacks into Python", "opaque": "opaque objects, such as those of callbacks into Python"}


@dataclass(frozen=True)
class Struct:
    """A struct becomes a tuple. Code names its members."""

    name: str
    members: tuple[str, ...]
    dtype: DType


def number_type(name: str) -> DType | None:
    name = _OTHER_NAMES.get(name, name)
    return dtype_named(name) if name in NAMES else None


def dtype_of(part: Part) -> DType:
    """The type of a descriptor or symbol, or of each lane of a vector. DaCe leaves int32 out."""
    if struct := struct_of(part):
        return struct.dtype
    if is_vector(part):
        return dtype_of(part["dtype"])
    if isinstance(part.data, dict):
        raise no_counterpart(_KINDS.get(part.type, f"data of a {quoted(part.type)} type"))
    dtype = number_type(part.of(str, "int32"))
    if dtype is None:
        raise no_counterpart(f"the type {quoted(part.data)}")
    return dtype


def is_vector(part: Part) -> bool:
    return isinstance(part.data, dict) and part.type == "vector"


def struct_of(part: Part) -> Struct | None:
    if not isinstance(part.data, dict) or part.type != "struct":
        return None
    if not (pairs := part["data"].pairs()):
        raise part["data"].damaged("A struct has no members.")
    names = tuple(name.of(str) for name, _ in pairs)
    return Struct(part["name"].of(str), names, tuple_of(*(dtype_of(member) for _, member in pairs)))
