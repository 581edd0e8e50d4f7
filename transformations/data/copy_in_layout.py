"""CopyInLayout."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Builder, Graph, Map, Schedule, Storage, Tensor, body_around, maps_below, rename, title, uses_of
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place
from sdflow.transformations.data.layout import is_a_layout, strides_for


@dataclass(frozen=True)
class CopyInLayout(Transformation[Map]):
    """Let an outermost map work on a copy of a whole tensor that lies in memory in another order.

    before: map i: for k: x[i, k] += x[i, k - 1]
    after:  t: strides (1, M); t = x; map i: for k: t[i, k] += t[i, k - 1]; x = t

    tensor  the first of several dimensions that the map uses, by default
    order   the dimensions from the slowest to the contiguous one; reversed by default

    Returns the name of the copy.
    """

    tensor: str = ""
    order: tuple[int, ...] = ()

    def sites(self, graph: Graph) -> Iterable[Map]:
        return [node for node in maps_below(graph) if self._tensor(node)]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        tensor = self._tensor(site)
        if site.enclosing(Map) or tensor is None:
            return Refusal(f"{title(site)} is not an outermost map that uses such a tensor.")
        if tensor.resizable or tensor.name in site.header_uses.reads:
            return Refusal(f"{tensor.name} changes its size, or gives indices to {title(site)}.")
        return is_a_layout(self.order, 0, tensor.ndim) or schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> str:
        tensor, place, namer = self._tensor(site), Place(site), graph.namer()
        assert tensor is not None
        strides = strides_for(tensor.shape, self.order or range(tensor.ndim)[::-1], 0)
        copy = Tensor(namer.fresh(f"{tensor.name}_turned"), tensor.dtype, tensor.shape, strides, tensor.storage)
        build, is_changed = Builder(namer, site.location), tensor.name in site.uses.changes
        on_host = site.schedule if site.schedule == Schedule.CPU_THREAD else None
        schedule = Schedule.GPU_THREAD if tensor.storage == Storage.GPU_GLOBAL else on_host

        def move(source: Tensor, target: Tensor) -> None:
            with build.over(tensor.shape, schedule=schedule) as index:
                build.assign(target[index], source[index])

        if _may_be_set_before(site, tensor.name, graph):
            move(tensor, copy)
        build.add(rename(site, {tensor.name: copy.name}))
        if is_changed:
            move(copy, tensor)
        place.fill(build.statements, [copy])
        return copy.name

    def _tensor(self, site: Map) -> Tensor | None:
        tensors = (site.tensor(name) for name in sorted(site.uses.tensors) if self.tensor in ("", name))
        return next((tensor for tensor in tensors if tensor.ndim > 1), None)


def _may_be_set_before(site: Map, name: str, graph: Graph) -> bool:
    if name in graph.arguments or body_around(site) is not graph.body or not graph.body.structured:
        return True
    return any(name in uses_of(statement).changes for statement in graph.body.statements() if statement is not site)
