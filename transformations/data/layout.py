"""ChangeLayout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sdflow.errors import Refusal
from sdflow.ir import Graph, Swap
from sdflow.symbolic import ONE, Expr
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.data.declarations import TensorSite, declarations, is_declared, tensor_names


@dataclass(frozen=True)
class ChangeLayout(Transformation[TensorSite]):
    """Lay a temporary out in memory in another order, or with padding. Its subscripts stay as they are.

    before: t: float32[M, N]
    after:  t: float32[M, N] strides (1, M + pad)

    order  the dimensions from the slowest to the contiguous one; reversed by default, or as they are with `pad`
    pad    unused elements after each contiguous run

    The site is the tensor's name.
    """

    order: tuple[int, ...] = ()
    pad: int = 0

    def sites(self, graph: Graph) -> Iterable[TensorSite]:
        return tensor_names(graph, lambda tensor: tensor.ndim > 1)

    def check(self, graph: Graph, site: TensorSite) -> Refusal | None:
        swapped = {name for swap in graph.all(Swap) for name in (swap.first, swap.second)}
        for scope, tensor in declarations(graph, site):
            if scope is graph and tensor.name in graph.interface:
                return Refusal(f"the caller sees {tensor.name}.", remedy="CacheLocally makes a copy in another layout.")
            if tensor.resizable or tensor.name in swapped:
                return Refusal(f"{tensor.name} is allocated anew or swapped, which needs its usual layout.")
            if refusal := is_a_layout(self.order, self.pad, tensor.ndim):
                return refusal
        return is_declared(graph, site) or schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: TensorSite) -> None:
        for scope, tensor in declarations(graph, site):
            order = self.order or (() if self.pad else range(tensor.ndim)[::-1])
            scope.declare(replace(tensor, strides=strides_for(tensor.shape, order, self.pad)))


def is_a_layout(order: Sequence[int], pad: int, ndim: int) -> Refusal | None:
    if order and sorted(order) != list(range(ndim)):
        return Refusal(f"the order {tuple(order)} does not name each of {ndim} dimensions once.")
    return Refusal(f"the padding must be at least 0, not {pad}.") if pad < 0 else None


def strides_for(shape: Sequence[Expr], order: Sequence[int], pad: int) -> tuple[Expr, ...] | None:
    """The strides for dimensions in this order, or None if they are the usual ones."""
    if list(order) == sorted(order) and not pad:
        return None
    strides, stride = [ONE] * len(shape), ONE
    for count, at in enumerate(reversed(order or range(len(shape)))):
        strides[at] = stride
        stride *= shape[at] + (0 if count else pad)
    return tuple(strides)
