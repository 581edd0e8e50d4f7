"""LiftReduce."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sdflow.analysis import enclosing_maps, on_gpu
from sdflow.errors import Refusal
from sdflow.ir import Assign, Axis, Call, Graph, Load, Map, Memlet, Port, Reduce, Scalar, StateGraph, Storage, Tensor
from sdflow.symbolic import Subset, view_axis
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place, not_negative
from sdflow.transformations.maps.nesting import maps_with_parameters


@dataclass(frozen=True)
class LiftReduce(Transformation[Map]):
    """Turn a map that only updates through a WCR back into a Reduce node.

    before: map i, k: y[i] (add)= abs(x[i, k])
    after:  y_total = Reduce<add of abs, axes=(1,)>(x); map i: y[i] (add)= y_total[i]

    Returns the node.
    """

    def sites(self, graph: Graph) -> Iterable[Map]:
        return [node for node in maps_with_parameters(graph) if _update_in(node)]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        update = _update_in(site)
        if update is None or update.target.wcr is None:
            return Refusal("the body of the map is not a single update through a WCR.")
        if site.derived or site.bindings or site.tensors:
            return Refusal("the map has derived indices, bindings or tensors of its own.")
        if not update.target.wcr.reorderable:
            return Refusal(f"the combiner {update.target.wcr} is not known to be associative and commutative.")
        if len(_kept(site, update)) == len(site.params):
            return Refusal(f"every parameter is in the subscript of {update.target}, so nothing is reduced.")
        if len(update.value.loads) != 1 or _lift(update.value).symbols:
            return Refusal(f"{update.value} is not a function of one array's element alone.")
        if update.target.name in update.uses.reads:
            return Refusal(f"the map reads {update.target.name}, which it updates.")
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Reduce:
        update = _update_in(site)
        assert update is not None and update.target.wcr is not None
        kept, (load,) = _kept(site, update), update.value.loads
        lift = _lift(update.value)
        combiner = replace(update.target.wcr, lift=None if isinstance(lift, Port) else lift, finish=None)
        axes = tuple(at for at, axis in enumerate(site.params) if axis not in kept)
        node = Reduce(combiner, axes, location=site.location)

        views = {axis.name: axis.range.at(view_axis(at)) for at, axis in enumerate(site.params)}
        shape = tuple(not_negative(axis.length, site) for axis in site.params)
        x = Memlet(load.tensor, Subset(tuple(index.substitute(views) for index in load.indices), shape))
        name, extents = (
            graph.namer().fresh(f"{update.target.name}_total"),
            [n for at, n in enumerate(shape) if at not in axes],
        )
        total = Tensor(name, combiner.dtype, tuple(extents), storage=_storage(site))

        position = tuple(axis.position for axis in kept)
        body = StateGraph.of([Assign(update.target, total[position], update.location)])
        rest = Map(kept, schedule=site.schedule if on_gpu(site) else None, body=body, location=site.location)
        Place(site).fill([Call(node, {"x": x, "out": total.whole()}), rest], [total])
        return node


def _update_in(node: Map) -> Assign | None:
    statements = node.body.statements() if node.body.structured else ()
    only = statements[0] if len(statements) == 1 else None
    return only if isinstance(only, Assign) and only.target.wcr else None


def _kept(node: Map, update: Assign) -> tuple[Axis, ...]:
    return tuple(axis for axis in node.params if axis.name in update.element.symbols)


def _lift(value: Scalar) -> Scalar:
    return value.map(lambda node: Port("x", node.dtype) if isinstance(node, Load) else node)


def _storage(site: Map) -> Storage:
    if any(map(on_gpu, enclosing_maps(site))):
        return Storage.REGISTER
    return Storage.GPU_GLOBAL if on_gpu(site) else Storage.HOST
