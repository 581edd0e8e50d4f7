"""ReturnToHost."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sdflow.errors import Refusal
from sdflow.ir import Graph, Map, Nest, Storage, Tensor
from sdflow.transformations.core.base import Transformation


@dataclass(frozen=True)
class ReturnToHost(Transformation[Graph]):
    """Take a whole graph off the GPU: the reverse of GpuOffload.

    before: x: float32[N] gpu_global; map i [gpu_thread]: y[i] = 2 * x[i]
    after:  x: float32[N]; map i: y[i] = 2 * x[i]

    The schedules in each kernel are inferred again. Copies between host and device stay, for RemoveRedundantCopy.
    """

    def sites(self, graph: Graph) -> Iterable[Graph]:
        return [graph] if _kernels(graph) or any(map(_is_on_device, _tensors(graph))) else []

    def check(self, graph: Graph, site: Graph) -> Refusal | None:
        return None if self.sites(graph) else Refusal("nothing of the graph is on a GPU.")

    def rewrite(self, graph: Graph, site: Graph) -> None:
        for node in [inner for kernel in _kernels(graph) for inner in kernel.all(Map)]:
            node.schedule = None
        for nest in graph.all(Nest):
            if moved := [tensor for tensor in nest.tensors.values() if _is_on_device(tensor)]:
                nest.declare(*(replace(tensor, storage=Storage.HOST, owners=()) for tensor in moved))


def _kernels(graph: Graph) -> list[Map]:
    return [node for node in graph.all(Map) if node.has_gpu_schedule]


def _tensors(graph: Graph) -> list[Tensor]:
    return [tensor for nest in graph.all(Nest) for tensor in nest.tensors.values()]


def _is_on_device(tensor: Tensor) -> bool:
    return tensor.storage in (Storage.GPU_GLOBAL, Storage.GPU_SHARED) or bool(tensor.owners)
