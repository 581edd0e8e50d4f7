"""ReuseTemporaries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.errors import Refusal
from sdflow.ir import Graph, Nest, Storage, Swap, Tensor, rename, uses_of
from sdflow.ir.library import Pick
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.core.statements import is_confined


@dataclass(frozen=True)
class ReuseTemporaries(Transformation[Nest]):
    """Let the temporary arrays of a scope share memory where they are alike and their lifetimes do not overlap.

    before: s = f(x); t = g(s); u = h(t); y = k(u)
    after:  s = f(x); t = g(s); s = h(t); y = k(s)
    """

    def sites(self, graph: Graph) -> Iterator[Nest]:
        return (nest for nest in graph.all(Nest) if sum(map(_is_array, nest.tensors.values())) > 1)

    def check(self, graph: Graph, site: Nest) -> Refusal | None:
        if refusal := is_structured(site):
            return refusal
        return None if _reused_buffers(site) else Refusal("no two temporaries are alike and in use at different times.")

    def rewrite(self, graph: Graph, site: Nest) -> None:
        names = _reused_buffers(site)
        site.undeclare(*names)
        statements = site.body.statements()
        site.body.set_statements([s if uses_of(s).tensors.isdisjoint(names) else rename(s, names) for s in statements])


def _is_array(tensor: Tensor) -> bool:
    return bool(tensor.shape) and tensor.storage in (Storage.HOST, Storage.GPU_GLOBAL)


def _reused_buffers(nest: Nest) -> dict[str, str]:
    """For each temporary that can take over another's memory, that other."""
    swapped = {name for swap in nest.all(Swap) for name in swap.uses.tensors}
    picked = {name for pick in nest.all(Pick) for name in call_of(pick).uses.writes}  # without memory of their own
    arrays = (
        {name for name, t in nest.tensors.items() if _is_array(t) and is_confined(name, nest.body)} - swapped - picked
    )
    used = [sorted(uses_of(statement).tensors & arrays) for statement in nest.body.statements()]
    last_use = {name: position for position, names in enumerate(used) for name in names}
    free: defaultdict[Tensor, list[str]] = defaultdict(list)
    buffers: dict[str, str] = {}
    for position, names in enumerate(used):
        pools = {name: free[replace(nest.tensors[name], name="")] for name in names}
        for name in names:
            if name not in buffers:
                buffers[name] = pools[name].pop() if pools[name] else name
        for name in names:
            if last_use[name] == position:
                pools[name].append(buffers[name])
    return {name: buffer for name, buffer in buffers.items() if name != buffer}
