"""Keeps memory busy while a row is swept again from the cache, by fetching the next row meanwhile."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.analysis import enclosing_maps, facts_at
from sdflow.ir import Assign, Element, Graph, Load, Map, Schedule, Tensor, assignments_in, cached_on_graph, node_of
from sdflow.lowering.cpu.vectors import SimdLanes
from sdflow.lowering.directives import chosen, directives_at
from sdflow.lowering.indices import derivations_in, resolved
from sdflow.symbolic import Expr


@dataclass(frozen=True)
class Prefetch:
    """Before a whole register of `element` is used, the line `ahead` elements further on is asked for."""

    element: Load
    ahead: Expr

    def __str__(self) -> str:
        return f"{self.element} is prefetched {self.ahead} elements ahead"


def prefetches(step: Assign, lanes: SimdLanes) -> Iterator[Prefetch]:
    """There are none for rows that are swept in step: those keep the processor's own prefetcher busy."""
    node = node_of(step)
    around = enclosing_maps(node)
    for rows in around if all(outer.schedule != Schedule.UNROLLED for outer in around) else ():
        for load, pitch in _next_rows(rows).get(node, ()):
            slope = lanes.slope(node.tensor(load.tensor).offset(load.indices), node)
            if slope is not None and facts_at(node).simplify(slope) == 1:
                yield Prefetch(load, pitch)


@cached_on_graph
def _next_rows(rows: Map) -> dict[Element, list[tuple[Load, Expr]]]:
    """By tasklet, the loads to look ahead from, and how far. The longest of the later sweeps has the most time."""
    found: dict[Element, list[tuple[Load, Expr]]] = {}
    sweeps = rows.inner_maps()
    if not rows.params or len(sweeps) < 2:
        return found
    for name in sorted(rows.uses.reads):
        later = [sweep for sweep in sweeps if name in sweep.uses.reads][1:]
        if later and (choice := next(_row_loads(rows, max(later, key=_length), name), None)):
            found.setdefault(choice[0], []).append(choice[1:])
    return found


def _length(sweep: Map) -> int:
    return sum(1 for step in assignments_in(sweep) for _ in step.value.walk())


def _row_loads(rows: Map, sweep: Map, name: str) -> Iterator[tuple[Element, Load, Expr]]:
    graph, tensor, axis = rows.graph, rows.tensor(name), rows.params[-1]
    if graph is None or not chosen(directives_at(sweep).prefetching, _pays(rows, tensor, graph)):
        return
    for step in assignments_in(sweep):
        for load in step.value.loads:
            offset = (
                resolved(tensor.offset(load.indices), derivations_in(node_of(step))) if load.tensor == name else None
            )
            slope = offset.coefficient(axis.name) if offset is not None else None
            if slope is not None and slope != 0 and slope.symbols <= graph.symbols.keys():
                yield node_of(step), load, slope * axis.range.step


def _pays(rows: Map, tensor: Tensor, graph: Graph) -> bool:
    """Two rows must fit in the cache, and the whole tensor must not."""
    if not tensor.size.symbols | rows.trips.symbols <= graph.hints.keys():
        return False
    total, cache = tensor.size.evaluate(graph.hints) * tensor.dtype.itemsize, graph.device.cpu_l2_bytes
    return bool(4 * cache < total <= cache // 2 * rows.trips.evaluate(graph.hints))
