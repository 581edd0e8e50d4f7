"""SetStorage."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from sdflow.analysis.validation.stages import storage_problems
from sdflow.errors import Refusal
from sdflow.ir import Graph, Nest, Storage
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_stay_legal, stays_valid
from sdflow.transformations.data.declarations import TensorSite, declarations, is_declared, tensor_names
from sdflow.transformations.data.owners import with_owners


@dataclass(frozen=True)
class SetStorage(Transformation[TensorSite]):
    """Say where a tensor is kept.

    before: acc: float32[256] register
    after:  acc: float32[256] gpu_shared

    storage  host, gpu_global, gpu_shared or register
    owners   the dimensions that the executing GPU unit indexes; derived from the accesses by default

    The site is the tensor's name, or (scope, name). Returns the scopes that declare it.
    """

    storage: Storage = Storage.REGISTER
    owners: tuple[int, ...] | None = None

    def sites(self, graph: Graph) -> Iterable[TensorSite]:
        return tensor_names(graph, lambda tensor: True)

    def check(self, graph: Graph, site: TensorSite) -> Refusal | None:
        for scope, tensor in declarations(graph, site):
            is_in_memory = self.storage in (Storage.HOST, Storage.GPU_GLOBAL)
            if not is_in_memory and (tensor.resizable or (scope is graph and tensor.name in graph.interface)):
                return Refusal(f"{tensor.name} has to stay in memory.", remedy="CacheLocally makes a copy on chip.")
            if not set(self.owners or ()) <= set(range(tensor.ndim)):
                return Refusal(f"the owners {self.owners} are not all dimensions of {tensor}.")
        scopes = [scope for scope, _ in declarations(graph, site)]
        if scopes == [graph]:
            name = site if isinstance(site, str) else site[1]
            return stays_valid(self, graph, site, partial(storage_problems, tensor=name))
        return is_declared(graph, site) or schedules_stay_legal(self, graph, site, within=scopes)

    def rewrite(self, graph: Graph, site: TensorSite) -> tuple[Nest, ...]:
        found = declarations(graph, site)
        for scope, tensor in found:
            moved = replace(tensor, storage=self.storage, owners=self.owners or ())
            scope.declare(moved)
            if self.owners is None:
                scope.declare(with_owners(moved, scope))
        return tuple(scope for scope, _ in found)
