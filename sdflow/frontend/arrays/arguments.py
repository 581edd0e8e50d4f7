"""What a trace is told about each argument."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sdflow.ir.dtypes import DType, as_dtype

if TYPE_CHECKING:
    from sdflow.frontend.index import Format


@dataclass(frozen=True)
class Buffer:
    """Memory that overlapping arguments share. The graph takes it in their place, as a vector called `name`."""

    name: str
    size: int


@dataclass(frozen=True)
class ArraySpec:
    """An array. Its sizes become symbols with these values as hints.

    strides  in elements; None means row-major without gaps
    buffer   set if the array overlaps another argument or itself. It then starts `offset` elements into the
             buffer, and the graph is good for exactly this shape, these strides and this offset.
    library  whose methods it has, if those differ from NumPy's
    """

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    buffer: Buffer | None = None
    offset: int = 0
    library: str | None = None


@dataclass(frozen=True)
class ScalarSpec:
    """A number. `weak` marks Python's own, which take the type of the arrays that they meet.

    With an `example` it is an integer that becomes a symbol; without, it becomes a 0-d tensor.
    """

    dtype: DType
    weak: bool
    example: int | None = None


@dataclass(frozen=True)
class Constant:
    """A value that the graph is specialised to, and does not take: None, a flag, a string, a dtype, a function."""

    value: Any


@dataclass(frozen=True)
class SparseSpec:
    """The constant that opens the tuple of a sparse matrix. Its extents follow, and then its arrays.

    is_matrix  `*` means `@`
    is_owned   its structure is sound, and cannot change
    spacings   for each large level: the level, and about how long its segments are on average and at most
    """

    format: Format
    is_square: bool
    is_matrix: bool
    is_owned: bool
    spacings: tuple[tuple[int, int, int | None], ...]


Spec: TypeAlias = ArraySpec | ScalarSpec | Constant | tuple["Spec", ...]

_PYTHON_NUMBERS = {int: np.int64, float: np.float64, complex: np.complex128}
_LONG_LIST = 128


class Packed(tuple[Any, ...]):
    """The members of a list, or of a dict with these `keys`. They travel as a tuple, but must not index as one."""

    keys: tuple[Any, ...] | None = None

    def unpacked(self) -> list[Any] | dict[Any, Any]:
        return list(self) if self.keys is None else dict(zip(self.keys, self, strict=True))


class Converted(Packed):
    """What stands for an argument whose arrays have to be taken out of it at each call."""


class Unlabelled(Converted):
    """An object of pandas or xarray: its class, all its numbers as one array or else None, and then its columns.

    `keys` name the columns. One that holds no numbers is None, and they are left out where the one array has them.
    """


class LongList(Converted):
    """A list of Python's numbers of one type, whose only member is an array of them."""


class Opened(Converted):
    """The attributes of one of the user's objects. `keys` are its class and then their names."""


class Unread(Packed):
    """A list that the function only adds to. Its items are left out, so that one trace serves every length."""


class Structured(Converted):
    """A structured array: its dtype, and then a view of each field."""


def condensed(value: Any) -> Any:
    """A long list as one argument instead of thousands, and a table or a structured array as its columns."""
    if is_labelled(value):
        return _unlabelled(value)
    if isinstance(value, np.ndarray) and value.dtype.names:
        return Structured([value.dtype, *(value[name] for name in value.dtype.names)])
    if type(value) is list and len(value) >= _LONG_LIST and {*map(type, value)} in ({int}, {float}, {complex}):
        with suppress(OverflowError):
            return LongList([np.array(value, _PYTHON_NUMBERS[type(value[0])])])
    return value


def is_labelled(value: Any) -> bool:
    classes = (
        ("pandas", "Series"),
        ("pandas", "Index"),
        ("pandas", "DataFrame"),
        ("xarray", "DataArray"),
        ("xarray", "Dataset"),
    )
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for module, name in classes)


def _unlabelled(value: Any) -> Unlabelled:
    def numbers(part: Any) -> Any:
        array = np.asarray(part)
        return array if array.dtype.kind in "biufc" else None

    is_dataset = hasattr(type(value), "variables")
    keys = tuple(value.variables if is_dataset else value.columns if hasattr(type(value), "columns") else ())
    if is_dataset or (keys and len(set(value.dtypes)) > 1):
        members = Unlabelled([type(value), None, *(numbers(value[key]) for key in keys)])
    else:
        members = Unlabelled([type(value), whole := numbers(value), *[None] * len(keys) * (whole is None)])
    members.keys = keys
    return members


def members_in(value: Any) -> Iterable[Any] | None:
    """Those of a container that a call's values are taken out of. Any other object is a constant."""
    if type(value) is dict and all(type(key) is str for key in value):
        return value.values()
    return value if isinstance(value, tuple | list) else None


def tuple_like(model: Any, members: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple of the members that remembers what kind of container the model is."""
    if isinstance(model, list | dict | Packed):
        packed = type(model)(members) if isinstance(model, Packed) else Packed(members)
        packed.keys = tuple(model) if isinstance(model, dict) else getattr(model, "keys", None)
        return packed
    made: tuple[Any, ...] = getattr(model, "_make", tuple)(members)
    return made


def spec_of(value: Any) -> Spec:
    """The description of a host value that overlaps nothing."""
    if isinstance(value, np.ndarray):
        strides = None if value.flags.c_contiguous else tuple(stride // value.itemsize for stride in value.strides)
        return ArraySpec(as_dtype(value.dtype), value.shape, strides)
    if (members := members_in(value)) is not None:
        return tuple_like(value, map(spec_of, members))
    weak = type(value) in _PYTHON_NUMBERS
    if not weak and (not isinstance(value, np.generic) or value.dtype.kind not in "biufcV"):
        return Constant(value)
    dtype = as_dtype(_PYTHON_NUMBERS[type(value)] if weak else value.dtype)
    is_symbol = dtype.kind in "iu" and dtype != np.uint64
    return ScalarSpec(dtype, weak, int(value) if is_symbol else None)
