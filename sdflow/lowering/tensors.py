"""How generated code holds a tensor, on any target."""

from __future__ import annotations

from sdflow.ir import Graph, Nest, Storage, Swap, Tensor, cached_on_contents
from sdflow.symbolic import Expr, maximum, product, total


def is_variable(tensor: Tensor, graph: Graph) -> bool:
    """Whether host code holds the tensor as a plain variable. Any other tensor is a pointer or an array."""
    if tensor.shape or tensor.resizable or tensor.storage not in (Storage.HOST, Storage.REGISTER):
        return False
    return tensor.name not in graph.arguments or tensor.name not in graph.body.uses.changes


@cached_on_contents
def swapped(graph: Graph) -> frozenset[str]:
    return frozenset(name for swap in graph.all(Swap) for name in (swap.first, swap.second))


def span(tensor: Tensor) -> Expr:
    """How many elements of memory a tensor takes."""
    if tensor.strides is None:
        return product(tensor.shape)
    return total((maximum(n, 1) - 1) * stride for n, stride in zip(tensor.shape, tensor.strides, strict=True)) + 1


def own_tensors(scope: Nest) -> list[Tensor]:
    """Those whose memory the caller does not provide. A result that is swapped is copied out at the end."""
    if not isinstance(scope, Graph):
        return list(scope.tensors.values())
    provided = scope.interface - swapped(scope) | set(scope.arguments)
    return [tensor for tensor in scope.tensors.values() if tensor.resizable or tensor.name not in provided]
