"""Giving a graph the functions of its callbacks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from sdflow.errors import SdflowError
from sdflow.ir import Graph
from sdflow.ir.defaults import Default
from sdflow.ir.graph import require_graph
from sdflow.ir.library.callback import KEY, Callback, Functions

_bound: list[Functions] = []
"""A graph and its copies have only the key, so these last as long as the process."""


def bind_callbacks(graph: Graph, functions: Mapping[str, Callable[..., None]]) -> None:
    """Lets a graph from a file call these functions, which are given by the names of its Callback nodes.

    Each gets a NumPy array for every input of its node, and then one to fill for every output.
    """
    require_graph(graph, "bind_callbacks")
    if missing := sorted({node.name for node in graph.all(Callback)} - functions.keys()):
        raise SdflowError(f"{graph.name} also calls {', '.join(map(repr, missing))}.", remedy="Give each a function.")
    _bind(graph, Functions(functions))


def keep_callbacks(graph: Graph, arguments: Mapping[str, Any]) -> None:
    """Lets a program's graph call the functions that the program would."""
    for name in _keys(graph):
        _bind(graph, Functions.live[int(arguments[name])])


def _bind(graph: Graph, functions: Functions) -> None:
    _bound.append(functions)
    graph.defaults = {**graph.defaults, **dict.fromkeys(_keys(graph), Default.of(functions.key))}


def _keys(graph: Graph) -> set[str]:
    from sdflow.transformations.core.editing import call_of  # a call from the cache loads no transformations

    return {call_of(node).memlets[KEY].name for node in graph.all(Callback)}
