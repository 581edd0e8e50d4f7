"""A digest of all that is in a graph, the same in every process."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from sdflow.ir import Element, Graph
from sdflow.runtime.build import cache
from sdflow.symbolic import Expr

# Hints are part of a variant's own key, and the rest never reaches the code.
_IGNORED = {"hint", "history", "sources", "notes", "next_id"}


def fingerprint(graph: Graph) -> str:
    numbers: dict[int, int] = {}
    records: list[object] = []

    def plain(value: Any) -> object:
        """Shared values, such as common subexpressions, are recorded once and then named by their number."""
        if isinstance(value, Element):
            return "element", value.id
        if isinstance(value, Expr):
            return "expr", str(value)
        if isinstance(value, tuple | list):
            return tuple(map(plain, value))
        if isinstance(value, Mapping):
            return {key: plain(member) for key, member in value.items()}
        if isinstance(value, frozenset):
            return sorted(value)
        if isinstance(value, float | complex | np.generic | np.ndarray):
            return np.asarray(value).dtype, np.shape(value), np.asarray(value).tobytes()
        if not dataclasses.is_dataclass(value):
            return value
        if id(value) not in numbers:
            records.append(fields(value))
            numbers[id(value)] = len(records)
        return "record", numbers[id(value)]

    def fields(value: Any) -> object:
        names = [field.name for field in dataclasses.fields(value) if field.name not in _IGNORED]
        return _definition(value.__class__), [plain(getattr(value, name)) for name in names]

    return cache.digest([fields(element) for element in graph.walk()], records)


@functools.cache
def _definition(kind: type) -> object:
    """A user's library node may have been edited since code was cached. One without a source file is never trusted."""
    if kind.__module__.startswith("sdflow."):
        return kind.__name__
    try:
        return kind.__name__, inspect.getsource(sys.modules[kind.__module__])
    except (KeyError, OSError, TypeError):
        return uuid.uuid4().hex
