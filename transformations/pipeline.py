"""The automatic pipeline: from a graph as it was written to one that is planned for a target."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from sdflow.errors import SdflowError
from sdflow.ir import Copy, Device, Graph, LibraryNode, Map, Storage
from sdflow.transformations.base import catalog

_ON_GPU = {"cpu": False, "interpreter": False, "cuda": True, "emulator": True}


def optimize(
    graph: Graph, target: str = "cpu", device: Device | None = None, plans: Mapping[int, Any] | None = None
) -> Graph:
    """Simplify, fuse and plan a graph in place, recording each step in its history, and return it.

    `plans` overrides the planner's choice for top-level maps, by their ordinals.
    """
    on_gpu = _on_gpu(target)
    if device is not None:
        graph.device = device
    _expand(graph)
    if on_gpu:
        _offload(graph)
    kind = "gpu" if on_gpu else "cpu"
    try:
        planner = importlib.import_module(f"sdflow.transformations.plans.{kind}")
    except ModuleNotFoundError:
        return graph
    getattr(planner, f"plan_{kind}")(graph, graph.device, plans)
    return graph


def fill_defaults(graph: Graph, target: str = "cpu") -> Graph:
    """Do the least that lets the target emit a graph, in place, and return it."""
    on_gpu = _on_gpu(target)
    _expand(graph)
    if on_gpu:
        _offload(graph)
    return graph


def _on_gpu(target: str) -> bool:
    if target not in _ON_GPU:
        raise SdflowError(f"There is no target {target!r}.", remedy=f"Use one of {', '.join(_ON_GPU)}.")
    return _ON_GPU[target]


def _expand(graph: Graph) -> None:
    step = catalog()["ExpandLibrary"]()
    while nodes := [node for node in graph.all(LibraryNode) if not _crosses_memories(node)]:
        for node in nodes:
            step.apply(graph, node)


def _crosses_memories(node: LibraryNode) -> bool:
    if not isinstance(node, Copy) or node.enclosing(Map):
        return False
    operands = node.parent.step_of(node).operands().values()
    return len({operand.tensor.storage == Storage.GPU_GLOBAL for operand in operands}) > 1


def _offload(graph: Graph) -> None:
    if not any(node.schedule and node.schedule.on_gpu for node in graph.all(Map)):
        catalog()["GpuOffload"]().apply(graph, graph)
