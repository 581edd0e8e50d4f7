"""Code generation: a lowered graph is printed as C++ for the host and CUDA for the device."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sdflow.codegen.abi import Module
    from sdflow.ir import Graph

__all__ = ["emit"]


def emit(graph: Graph) -> Module:
    """Validate, lower and print a graph, with vectors as wide as `graph.device.vector_bytes`."""
    # A call that finds its code in the cache never needs these.
    from sdflow.codegen.module import print_module
    from sdflow.lowering import lower

    return print_module(lower(graph))
