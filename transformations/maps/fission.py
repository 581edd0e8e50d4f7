"""FissionMap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from sdflow.analysis import enclosing_maps, on_gpu
from sdflow.errors import Refusal
from sdflow.ir import (
    Element,
    Graph,
    Map,
    Memlet,
    Nest,
    Raise,
    Rewriter,
    StateGraph,
    Statement,
    Storage,
    Tensor,
    Uses,
    rename,
    uses_of,
)
from sdflow.symbolic import Expr, Subset
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured, schedules_survive
from sdflow.transformations.core.editing import Place, not_negative
from sdflow.transformations.data.owners import with_owners
from sdflow.transformations.maps.nesting import bindings_can_repeat, needed_bindings


@dataclass(frozen=True)
class FissionMap(Transformation[Map]):
    """Give the statements of a map a map each. Its tensors gain a dimension for each parameter, and move out.

    before: map i: (t) t = a[i]; b[i] = t
    after:  (t[N]) map i: t[i] = a[i]; map i: b[i] = t[i]

    at  the positions of the statements that start a new map; wherever one can by default

    Returns the maps, in order. The first is the one that was given.
    """

    at: tuple[int, ...] = ()

    def sites(self, graph: Graph) -> Iterable[Map]:
        return [node for node in graph.all(Map) if node.body.structured and len(node.body.statements()) > 1]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        return (
            is_structured(site)
            or self._can_cut(site.body.statements())
            or bindings_can_repeat(site)
            or _have_one_shape(self._shared(site), site)
            or schedules_survive(self, graph, site)
        )

    def rewrite(self, graph: Graph, site: Map) -> tuple[Map, ...]:
        self._free_names(graph, site)
        place, own, bindings = Place(site), site.tensors, site.bindings
        groups, shared = self._groups(site), self._shared(site)
        widened = [_widened(tensor, site) for tensor in shared]
        position = tuple(axis.position for axis in site.params)
        moves = Rewriter(moves={tensor.name: partial(_prefixed, position) for tensor in shared})
        checked = frozenset(binding.name for binding in bindings if binding.limit is not None)

        maps = (site, *(Map(site.params, site.derived, (), site.schedule, location=site.location) for _ in groups[1:]))
        for node, group in zip(maps, groups, strict=True):
            used = _uses(group)
            node.tensors = {name: t for name, t in own.items() if name in used.tensors and t not in shared}
            sizes = frozenset().union(*(tensor.symbols for tensor in node.tensors.values()))
            node.bindings = needed_bindings(bindings, used.symbols | sizes | (checked if node is site else set()))
            node.body = StateGraph.of(moves.apply(group) if shared else group)
        place.fill(maps, widened)
        for tensor in widened:
            owner = site.owner_of(tensor.name)
            if isinstance(owner, Nest) and tensor.storage == Storage.REGISTER:
                owner.declare(with_owners(tensor, owner))
        return maps

    def _free_names(self, graph: Graph, site: Map) -> None:
        """A tensor that moves out must not hide one of the same name in a sibling scope."""
        others = [scope for scope in Place(site).scope.all(Nest) if scope is not site]
        if repeated := [t.name for t in self._shared(site) if any(t.name in scope.tensors for scope in others)]:
            namer = graph.namer()
            rename(site, {name: namer.fresh(name) for name in repeated})

    def _cuts(self, statements: Sequence[Statement]) -> list[int]:
        return sorted(set(self.at)) or [at for at in range(1, len(statements)) if not _binds_across(statements, at)]

    def _groups(self, site: Map) -> list[Sequence[Statement]]:
        statements = site.body.statements()
        return [statements[start:stop] for start, stop in pairwise([0, *self._cuts(statements), len(statements)])]

    def _shared(self, site: Map) -> list[Tensor]:
        used = [_uses(group).tensors for group in self._groups(site)]
        return [tensor for name, tensor in site.tensors.items() if sum(name in names for names in used) > 1]

    def _can_cut(self, statements: Sequence[Statement]) -> Refusal | None:
        if len(statements) < 2:
            return Refusal("the map has no two statements to part.")
        for at in self._cuts(statements) or [1]:
            if not 0 < at < len(statements):
                return Refusal(f"a new map can start at statement 1 to {len(statements) - 1}, not {at}.")
            if refusal := _binds_across(statements, at):
                return refusal
        return None


def _uses(statements: Sequence[Statement]) -> Uses:
    return Uses.union(map(uses_of, statements))


def _binds_across(statements: Sequence[Statement], at: int) -> Refusal | None:
    """Symbols, and the facts that a check establishes, last for one iteration."""
    if crossing := sorted(_uses(statements[:at]).assigned & _uses(statements[at:]).symbols):
        return Refusal(f"{crossing[0]} is bound before statement {at} and used after it.")
    blocks = [statement for statement in statements[:at] if isinstance(statement, Element)]
    if any(block.all(Raise) for block in blocks):
        return Refusal(f"a check before statement {at} may raise an error, and so protects what follows.")
    return None


def _have_one_shape(tensors: Sequence[Tensor], site: Map) -> Refusal | None:
    for tensor in tensors:
        if varying := sorted(tensor.symbols.intersection(site.indices)):
            return Refusal(f"the shape of {tensor.name} depends on {varying[0]}, so it cannot move out of the map.")
    return None


def _prefixed(position: tuple[Expr, ...], memlet: Memlet) -> Memlet:
    return replace(memlet, subset=Subset(position + memlet.indices, memlet.shape))


def _widened(tensor: Tensor, site: Map) -> Tensor:
    shape = tuple(not_negative(axis.length, site) for axis in site.params) + tensor.shape
    around = enclosing_maps(site)
    if around and on_gpu(around[0]):
        storage = tensor.storage
    elif on_gpu(site):
        storage = Storage.GPU_GLOBAL
    else:
        storage = tensor.storage if around and all(extent.is_constant for extent in shape) else Storage.HOST
    return replace(tensor, shape=shape, strides=None, storage=storage, owners=())
