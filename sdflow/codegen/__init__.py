"""Code generation: a valid graph becomes C++ for the host and CUDA for the device."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sdflow.codegen.abi import Module
    from sdflow.ir import Graph

__all__ = ["emit"]


def emit(graph: Graph) -> Module:
    """The code of a valid graph, with vectors as wide as `graph.device.vector_bytes`."""
    from sdflow.codegen.module import emit_module  # A call that finds its code in the cache never needs this.

    return emit_module(graph)
