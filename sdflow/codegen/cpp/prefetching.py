"""Keeps memory busy while a row is swept again from the cache, by fetching the next row meanwhile."""

from __future__ import annotations

from collections.abc import Iterator

from sdflow.analysis import enclosing_maps
from sdflow.codegen.cpp.vector_printing import VectorPrinter, address_of
from sdflow.ir import Assign, Element, Load, Map, Schedule, assignments_in, cached_on_graph, node_of
from sdflow.lowering.indices import derivations_in, resolved
from sdflow.symbolic import Expr


def prefetch_next_row(printer: VectorPrinter, step: Assign) -> None:
    """Rows that are swept in step keep the processor's own prefetcher busy, which does better."""
    around = enclosing_maps(node_of(step))
    is_alone = all(outer.schedule != Schedule.UNROLLED for outer in around)
    for rows in around if printer.active is None and is_alone else ():
        for load, pitch in _next_rows(rows).get(node_of(step), ()):
            address = address_of(printer, load)
            if printer.stride(address) == 1:
                printer.out.line(f"sd::prefetch(&{address.code(printer)}, {printer.index(pitch)});")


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
    """Two rows must fit in the cache, and the whole tensor must not."""
    graph, tensor, axis = rows.graph, rows.tensor(name), rows.params[-1]
    if graph is None or not tensor.size.symbols | rows.trips.symbols <= graph.hints.keys():
        return
    total = tensor.size.evaluate(graph.hints) * tensor.dtype.itemsize
    if not 4 * graph.device.cpu_l2_bytes < total <= graph.device.cpu_l2_bytes // 2 * rows.trips.evaluate(graph.hints):
        return
    for step in assignments_in(sweep):
        for load in step.value.loads:
            offset = (
                resolved(tensor.offset(load.indices), derivations_in(node_of(step))) if load.tensor == name else None
            )
            slope = offset.coefficient(axis.name) if offset is not None else None
            if slope is not None and slope != 0 and slope.symbols <= graph.symbols.keys():
                yield node_of(step), load, slope * axis.range.step
