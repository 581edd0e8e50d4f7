"""InterchangeReduction."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sdflow.errors import Refusal
from sdflow.ir import Assign, Graph, Load, Map, Memlet, Rewriter, StateGraph, Storage, Tensor
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place, not_negative
from sdflow.transformations.core.statements import assigns_in


class Reduction(NamedTuple):
    """The body of a map that starts some scalars, updates them in one sweep, and then uses them."""

    start: tuple[Assign, ...]
    sweep: Map
    finish: tuple[Assign, ...]


def as_reduction(node: Map) -> Reduction | None:
    statements = node.body.statements() if node.body.structured else ()
    sweeps = [statement for statement in statements if isinstance(statement, Map)]
    steps = tuple(statement for statement in statements if isinstance(statement, Assign))
    if not node.params or len(sweeps) != 1 or len(steps) != len(statements) - 1 or not sweeps[0].uses.updates:
        return None
    at = statements.index(sweeps[0])
    return Reduction(steps[:at], sweeps[0], steps[at:])


@dataclass(frozen=True)
class InterchangeReduction(Transformation[Map]):
    """Put the reduced axes of a reduction outside its kept axes, so that it can share a pass with work on rows.

    before: map j: s = 0; (map i: s += a[i, j]); y[j] = s
    after:  map j: y[j] = 0; map i: map j: y[j] += a[i, j]

    Returns the map over the reduced axes.
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        return (node for node in graph.all(Map) if as_reduction(node))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        reduction = as_reduction(site)
        if reduction is None or site.derived or site.bindings or reduction.sweep.derived:
            return Refusal("the map is not a plain reduction: scalars, one inner map that updates them, and scalars.")
        if any(tensor.shape for tensor in site.tensors.values()):
            return Refusal("the map owns arrays.")
        kept = {axis.name for axis in site.params}
        ranges = [axis.range for axis in (*site.params, *reduction.sweep.params)]
        if any(values.symbols & kept or values.step != 1 for values in ranges):
            return Refusal("the ranges must have unit steps, and the reduced ones may not depend on the kept ones.")
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        reduction, place = as_reduction(site), Place(site)
        assert reduction is not None
        start, sweep, finish = reduction
        places = _destinations(site, reduction)
        finish = tuple(step for step in finish if (step.value, step.element) not in places.items())
        later = sweep.uses.tensors.union(*(step.uses.tensors for step in finish))
        carried = {step.target.name for step in start} & later | sweep.uses.tensors
        scalars = [tensor for tensor in site.tensors.values() if tensor.name in carried and tensor[()] not in places]
        arrays = [_one_for_each_iteration(tensor, site) for tensor in scalars]
        position = tuple(axis.index - axis.range.start for axis in site.params)
        places |= {scalar[()]: array[position] for scalar, array in zip(scalars, arrays, strict=True)}
        moves = {
            scalar.tensor: lambda memlet, element=element: Memlet.of(element, memlet.wcr)
            for scalar, element in places.items()
        }
        start, sweep, finish = Rewriter(moves=moves).apply((start, sweep, finish))

        def over_kept(steps: tuple[Assign, ...]) -> list[Map]:
            body = StateGraph.of(steps)
            own = {name: site.tensors[name] for name in sorted(body.uses.tensors & site.tensors.keys() - moves.keys())}
            return [Map(site.params, schedule=site.schedule, tensors=own, body=body, location=site.location)]

        inner = Map(site.params, (), sweep.bindings, tensors=sweep.tensors, body=sweep.body, location=site.location)
        outer = Map(sweep.params, schedule=site.schedule, body=StateGraph.of([inner]), location=site.location)
        place.fill([*(over_kept(start) if start else ()), outer, *(over_kept(finish) if finish else ())], arrays)
        return outer


def _destinations(site: Map, reduction: Reduction) -> dict[Load, Load]:
    """The accumulators that are simply stored in the end, and so can accumulate in that place."""
    changes = [assign.target.name for assign in assigns_in(site)]
    places: dict[Load, Load] = {}
    for step in reduction.finish:
        name, value = step.target.name, step.value
        is_stored = isinstance(value, Load) and value.tensor in site.tensors and step.target.wcr is None
        is_final = all(value != other.element for other in reduction.finish)
        if is_stored and is_final and changes.count(name) == 1 and name not in (*site.uses.reads, *site.tensors):
            assert isinstance(value, Load)
            places.setdefault(value, step.element)
    return places


def _one_for_each_iteration(scalar: Tensor, site: Map) -> Tensor:
    assert site.graph is not None
    storages = {site.tensor(name).storage for name in site.uses.changes}
    return Tensor(
        site.graph.namer().fresh(f"{scalar.name}s"),
        scalar.dtype,
        tuple(not_negative(axis.length, site) for axis in site.params),
        storage=Storage.GPU_GLOBAL if Storage.GPU_GLOBAL in storages else Storage.HOST,
        location=scalar.location,
    )
