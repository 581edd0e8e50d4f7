"""GpuOffload."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from sdflow.analysis import accesses, enclosing_maps, on_gpu
from sdflow.errors import Refusal
from sdflow.ir import Element, Exit, Graph, Loop, Map, Scope, State, Storage, Tensor, declared_names, maps_below, title
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedule_problem, schedules_stay_legal
from sdflow.transformations.offload.mirrors import mirror
from sdflow.transformations.offload.placing import Placement, make_kernel
from sdflow.transformations.offload.whole_loops import best_place, put_in_one_block


@dataclass(frozen=True)
class GpuOffload(Transformation[Graph | Map]):
    """Run a whole graph, or one outermost map, on the GPU.

    before: x: float32[N]; map i: y[i] = 2 * x[i]
    after:  x: float32[N] gpu_global; map i [gpu_thread]: y[i] = 2 * x[i]

    For a graph, which is the default site, the tensors that kernels use move to the device for good. Conditions fetch
    the elements that they test, and a loop with no parallel work inside runs on the host or as a single kernel.
    One map works on copies, which are made outside every loop in which nothing else needs the tensor.

    whole_loops  a loop of maps that are too small to pay for their launches becomes a kernel of one block, or stays on
                 the host
    """

    whole_loops: bool = False

    def sites(self, graph: Graph) -> Iterable[Graph | Map]:
        return [graph, *maps_below(graph)]

    def default_site(self, graph: Graph) -> Graph:
        return graph

    def check(self, graph: Graph, site: Graph | Map) -> Refusal | None:
        if isinstance(site, Map) and enclosing_maps(site):
            return Refusal(f"{title(site)} is inside another map.", remedy="Offload the outermost one.")
        if isinstance(site, Map) and any(map(on_gpu, site.all(Map))):
            return Refusal(f"{title(site)} runs on the GPU already.")
        if self.whole_loops and site is graph and any(best_place(loop).kind == "block" for loop in _whole_loops(graph)):
            with self.tried(graph, site):
                return schedule_problem(maps_below(graph))
        # The schedules that this step chooses fit anywhere; those that were there may not, nor arrays of changing size.
        is_doubtful = any(node.schedule for node in site.all(Map)) or any(map(_sizes_arrays, maps_below(graph)))
        return schedules_stay_legal(self, graph, site) if is_doubtful else None

    def rewrite(self, graph: Graph, site: Graph | Map) -> None:
        namer = graph.namer()
        if isinstance(site, Graph):
            kinds = {loop: best_place(loop).kind for loop in _whole_loops(graph)} if self.whole_loops else {}
            for loop in (loop for loop, kind in kinds.items() if kind == "block"):
                put_in_one_block(loop, graph, namer)
            Placement(graph, namer, [loop for loop, kind in kinds.items() if kind == "host"]).apply()
            return
        tensors = [site.tensor(name) for name in sorted(site.uses.tensors)]
        copied = [t for t in tensors if t.storage != Storage.GPU_GLOBAL and (t.ndim or t.name in site.uses.changes)]
        places = sorted(((_outermost_place(site, tensor), tensor) for tensor in copied), key=lambda pair: pair[0].id)
        for place, group in groupby(places, key=lambda pair: pair[0]):
            mirror(site, place, [tensor for _, tensor in group], Storage.GPU_GLOBAL, namer)
        make_kernel(site)


def _sizes_arrays(kernel: Map) -> bool:
    sizes = {name for scope in kernel.all(Scope) for tensor in scope.tensors.values() for name in tensor.symbols}
    return bool(sizes) and not sizes.isdisjoint(declared_names(kernel))


def _whole_loops(element: Element) -> Iterator[Loop]:
    """The outermost loops that are better not launched map by map."""
    for child in element.children():
        if isinstance(child, Loop) and best_place(child).kind != "launches":
            yield child
        elif not isinstance(child, State):
            yield from _whole_loops(child)


def _outermost_place(kernel: Map, tensor: Tensor) -> Map | Loop:
    """The outermost loop over which a copy stays good, or else the kernel itself."""
    place: Map | Loop = kernel
    owner, is_changed = kernel.owner_of(tensor.name), tensor.name in kernel.uses.changes
    for loop in kernel.ancestors():
        if loop is owner:
            break
        if isinstance(loop, Loop):
            others = (t for t in accesses(loop) if t.tensor == tensor.name and kernel not in t.scopes)
            if loop.all(Exit) or any(is_changed or access.mode != "read" for access in others):
                break
            place = loop
    return place
