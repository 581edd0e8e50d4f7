"""Calling a traced graph as its function is called.

The graph takes arrays and numbers only: flags, text and None are built into it, and containers are taken apart.
A note on it says how, so that a flag is checked instead of being taken for the next argument.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from sdflow.api.specs import Path, leaves, mapped
from sdflow.frontend.arrays.arguments import condensed, members_in
from sdflow.ir import Graph
from sdflow.runtime.calling.libraries import library_of
from sdflow.runtime.calling.signature import ArgumentError

_NOTE = "function.parameters"
_DATA, _OPAQUE = "data", "an object"
_TOLD_BY_REPR = (type(None), bool, str, np.dtype, np.ufunc, type, Enum)


def is_data(value: Any) -> bool:
    """Whether a graph could take the value as it is."""
    is_number = type(value) in (int, float, complex) or isinstance(value, np.generic)
    return (is_number and not isinstance(value, str)) or library_of(value) is not None


def _outline(value: Any) -> str:
    """What a graph knows of a value besides its data."""
    if (members := members_in(value)) is None:
        return _DATA if is_data(value) else repr(value) if isinstance(value, _TOLD_BY_REPR) else _OPAQUE
    keys = [*value] if isinstance(value, dict) else getattr(value, "_fields", ())
    parts = [*map(_outline, members)]
    named = [f"{key}={part}" for key, part in zip(keys, parts, strict=False)]
    return f"{type(value).__name__}({', '.join(named or parts)})"


def note_parameters(graph: Graph, examples: Mapping[str, Any], paths: Mapping[str, Path]) -> None:
    outlines = {name: _outline(condensed(value)) for name, value in examples.items()}
    if any(outline != _DATA for outline in outlines.values()):
        graph.notes = {**graph.notes, _NOTE: json.dumps([outlines, dict(paths)])}


def as_arguments(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """The graph's arguments by name, from the function's. None if the graph has no note, or a damaged one."""
    try:
        outlines, paths = map(dict, json.loads(graph.notes[_NOTE]))
        names = {tuple(path): name for name, path in paths.items()}
    except (KeyError, TypeError, ValueError, RecursionError):
        return None
    given = dict(zip(outlines, args, strict=False))
    if len(args) > len(given) or not given.keys().isdisjoint(kwargs):
        raise ArgumentError(f"{graph.name} takes {', '.join(outlines)}, each once.")
    values = {name: value for name, value in kwargs.items() if name not in outlines}
    given |= {name: value for name, value in kwargs.items() if name in outlines}
    remedy = "Leave it out and name the others, make the graph from arguments like these, or call the program."
    for name, value in given.items():
        outline, parts = _outline(packed := condensed(value)), leaves({name: mapped(lambda x: x, packed)})
        data = {names.get(path): part for path, part in parts.items() if is_data(part) or path in names}
        is_plain = outlines[name] == _DATA and (name,) in parts.keys() & names.keys()
        if not is_plain and (outline != outlines[name] or _OPAQUE in outline or None in data):
            raise ArgumentError(
                f"{graph.name} has {name} built in as {outlines[name]}, and got {outline}.", remedy=remedy
            )
        values |= {key: part for key, part in data.items() if key}
    return values
