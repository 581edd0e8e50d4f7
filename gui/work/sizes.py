"""Sizes at which to run and to count bytes, where the user gives none."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from sdflow.api.inputs import random_sizes
from sdflow.errors import SdflowError
from sdflow.ir import Graph

_LARGEST_DEFAULT = 1024
_ELEMENT_BITS = {True: 10, False: 20}
"""The largest argument gets about two to this power elements, by whether the target is a slow one."""


def chosen_sizes(graph: Graph, given: Mapping[str, int], slow: bool = False) -> dict[str, int]:
    """Given sizes first, then hints, then sizes large enough to time; each as far as the graph's assumptions allow."""
    sizes = {name: value for name, value in given.items() if name in graph.symbols}
    tensors = graph.argument_tensors
    rank = max((tensor.ndim for tensor in tensors), default=0) or 1
    usual = min(2 ** (_ELEMENT_BITS[slow] // rank), _LARGEST_DEFAULT)
    shaping = sorted({name for tensor in tensors for extent in tensor.shape for name in extent.symbols})
    hints = {name: graph.hints[name] for name in graph.hints if name in shaping or name not in _striding(graph)}
    for name, wish in (hints | {name: hints.get(name, usual) for name in shaping}).items():
        with contextlib.suppress(SdflowError):
            if name not in sizes and random_sizes(graph, sizes=sizes | {name: wish}):
                sizes[name] = wish
    found = random_sizes(graph, sizes=sizes)
    return {name: found[name] for name in graph.symbols if name in found}


def _striding(graph: Graph) -> set[str]:
    return {name for tensor in graph.tensors.values() for stride in tensor.strides or () for name in stride.symbols}
