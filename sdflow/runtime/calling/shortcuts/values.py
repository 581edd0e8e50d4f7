"""A call's values as the extension reads them.

Tuples, lists, dicts, structured arrays, sparse matrices and *opened* objects are taken apart, and what is left are the
*leaves*. Their types, and all else but their *numbers*, make the call's key. The numbers are the values of integers,
and the shapes and strides of arrays.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from numbers import Number
from types import MethodType
from typing import Any

import numpy as np

from sdflow.runtime.calling.libraries import Probe, library_of, stream_handle
from sdflow.runtime.sparse.kinds import reader

READERS: dict[type, Callable[[Any], Probe | list[Any]]] = {}
"""How the extension reads the types that it does not know by itself."""


class Leaves:
    """`args` and `kwargs` are the call again, with tuples for containers and each leaf's position for the leaf."""

    def __init__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], to_open: Iterable[object] = ()) -> None:
        self._to_open = {*map(id, to_open)}
        self.opened: list[Any] = []
        self.types_not_opened: set[type] = set()
        self.objects: list[Any] = []
        self.of_sparse: set[int] = set()
        self.types: set[type] = set()  # a key holds their addresses
        self.args = self._numbered(args)
        self.kwargs = {name: self._numbered(value) for name, value in kwargs.items()}

    def _numbered(self, value: Any) -> Any:
        self.types.add(type(value))
        if id(value) in self._to_open:
            self.opened.append(value)
            return () if type(value) is list else self._numbered(vars(value))
        self.types_not_opened.add(type(value))
        if isinstance(value, tuple | list) or type(value) is dict:
            return tuple(map(self._numbered, value.values() if type(value) is dict else value))
        if isinstance(value, np.ndarray) and (names := value.dtype.names) is not None:
            return self._numbered((value.dtype, *(value[name] for name in names)))
        _note_type(value)
        if (read := reader(type(value))) and (parts := read(value)):
            self.of_sparse.update(positions := self._numbered(parts))
            return positions
        self.objects.append(value)
        return len(self.objects) - 1


def _note_type(value: Any) -> None:
    if type(value) in READERS:
        return
    library, read = library_of(value), reader(type(value))
    probe: Any = library and library.probe
    if read and probe:  # torch has one type for both
        dense = sys.modules["torch"].strided
        READERS[type(value)] = lambda value: probe(value) if value.layout is dense else list(read(value) or ())
    elif read:
        READERS[type(value)] = lambda value: list(read(value) or ())
    elif probe:
        READERS[type(value)] = probe


def note_stream(stream: object) -> bool:
    """Whether it is a library's, which makes a new object at each request. Such a one is known by its handle."""
    if is_known := type(stream).__module__.partition(".")[0] in ("torch", "cupy", "pycuda", "cuda"):
        READERS[type(stream)] = lambda stream: (0, stream_handle(stream), (), ())
    return is_known


def is_told_by_key(value: object) -> bool:
    """For a leaf that the graph does not take. Of an object that is known by its identity, a trace watches the rest."""
    if value is None or type(value) in (int, str) or isinstance(value, bool | np.bool_ | np.integer | np.dtype | Enum):
        return True
    if isinstance(value, slice | range):
        return has_plain_bounds(value)
    is_value = isinstance(value, Collection | Number | MethodType | np.generic)
    return (type(value).__hash__ is object.__hash__ or not is_value) and not library_of(value)


def has_plain_bounds(value: slice | range) -> bool:
    """Whether its `repr` says all about it."""
    return all(bound is None or type(bound) is int for bound in (value.start, value.stop, value.step))
