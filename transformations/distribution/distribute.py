"""Distribute."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sdflow.analysis import accesses, bounds_guards, facts_at, problems
from sdflow.analysis.cost.sizes import estimate
from sdflow.errors import Refusal, Refused
from sdflow.ir import (
    Branch,
    Communication,
    Distribution,
    Graph,
    Map,
    Raise,
    Schedule,
    StateGraph,
    Storage,
    Symbol,
    op,
    title,
)
from sdflow.ir.library import Callback
from sdflow.symbolic import at_most, maximum
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.distribution.inference import settled_layout
from sdflow.transformations.distribution.layout import Decomposition, outer_scopes
from sdflow.transformations.distribution.rewriting import Rewriting

_FAILS = {">=": "less", "==": "not_equal", "!=": "equal"}


@dataclass(frozen=True)
class Distribute(Transformation[Graph]):
    """Block arguments over the MPI ranks, and make the graph one rank's share, with the messages that it needs.

    What is computed row by row from blocked tensors is blocked too, and all else is replicated. An iteration runs
    on the rank that holds the row that it writes. Reads of nearby rows become a HaloExchange, reductions an
    AllReduce, and other reads an AllToAll or, if what they need is small, an AllGather.

    before: map i in 0:N: s (add)= x[i]
    after:  x[x_rows]; map i in 0:x_rows: partial (add)= x[i]; total = AllReduce<add>(partial); s = s + total

    axes   the axis to block, by argument. By default, what the maps with the schedule mpi_rank count through,
           or else the first axis of the largest argument and of the others of its shape
    ranks  an example for planning. The graph runs on any number
    trips  how many trips of a stencil's time loop run between exchanges, of halos as many times deeper.
           By default it is chosen from the example sizes
    """

    axes: Mapping[str, int] = field(default_factory=dict)
    ranks: int = 2
    trips: int = 0

    def sites(self, graph: Graph) -> Iterable[Graph]:
        return [graph]

    def check(self, graph: Graph, site: Graph) -> Refusal | None:
        if self.ranks < 1 or self.trips < 0:
            return Refusal("ranks must be at least 1, and trips cannot be negative.")
        for node in graph.all(Callback):
            reason = f"{node.name} runs in Python, where each rank would see other values."
            return Refusal(reason, node.nearest_location, remedy="Call it between the distributed programs.")
        if refusal := next(iter(problems(graph)), None) or _is_unplanned(graph) or self._names_axes(graph):
            return refusal
        try:
            with self.tried(graph, site):
                return None
        except Refused as refused:
            return refused.refusal

    def rewrite(self, graph: Graph, site: Graph) -> None:
        axes = {name: axis % graph.tensors[name].ndim for name, axis in self.axes_in(graph).items()}
        for node in graph.all(Map):
            node.schedule = None if node.schedule == Schedule.MPI_RANK else node.schedule
        _test_bounds(graph)
        layout = settled_layout(graph, axes)
        Rewriting(layout, self.ranks, self.trips).run()
        self._declare(layout)

    def axes_in(self, graph: Graph) -> Mapping[str, int]:
        return self.axes or _scheduled_axes(graph) or _largest_arguments(graph)

    def cuts_inner_map(self, graph: Graph, outer: Map) -> bool:
        """Whether the maps in a map go along a distributed axis."""
        axes, inner = self.axes_in(graph), {name for node in outer.inner_maps() for name in node.indices}
        accessed = (access for access in accesses(outer) if access.tensor in axes and not self._names_axes(graph))
        return any(access.subset.indices[axes[access.tensor]].symbols & inner for access in accessed)

    def _names_axes(self, graph: Graph) -> Refusal | None:
        arrays = [name for name in graph.arguments if name in graph.tensors and graph.tensors[name].ndim]
        if not arrays:
            return Refusal(f"{graph.name} has no array argument to distribute.")
        for name, axis in self.axes_in(graph).items():
            if name not in arrays:
                return Refusal(f"{name} is not an array argument.", remedy=f"Those are: {', '.join(arrays)}.")
            if not -graph.tensors[name].ndim <= axis < graph.tensors[name].ndim:
                return Refusal(f"`{graph.tensors[name]}` has no axis {axis}.")
        return None

    def _declare(self, layout: Decomposition) -> None:
        """The hints are those of a rank in the middle."""
        graph, hints = layout.graph, layout.graph.hints
        blocked = (tensor.blocked for scope in outer_scopes(graph) for tensor in scope.tensors.values())
        used = graph.uses.symbols.union(block.partition for block in blocked if block)
        used |= {node.properties().get("partition", "") for node in graph.all(Communication)}
        partitions = tuple(run for run in layout.partitions.values() if {run.start, run.length} & used)
        middle = self.ranks // 2
        symbols = {layout.first: Symbol(int(middle == 0)), layout.last: Symbol(int(middle == self.ranks - 1))}
        for run in partitions:
            rows = run.extent.evaluate(hints) // self.ranks if run.extent.symbols <= hints.keys() else None
            symbols |= {run.start: Symbol(rows and rows * middle), run.length: Symbol(rows)}
        graph.symbols = {**graph.symbols, **symbols}
        facts = facts_at(graph)
        graph.assume(*(at_most(run.high, facts.simplify(maximum(run.extent, 0))) for run in partitions))
        graph.distribution = Distribution(partitions, layout.first, layout.last, self.ranks)


def _is_unplanned(graph: Graph) -> Refusal | None:
    if graph.distribution:
        return Refusal(f"{graph.name} is distributed already.")
    remedy = "Apply Distribute first, and then optimize: it plans what is inside a rank."
    for node in graph.all(Map):
        if node.derived or node.has_gpu_schedule:
            return Refusal(f"`{title(node)}` is already tiled or on a GPU.", node.nearest_location, remedy=remedy)
    for scope in outer_scopes(graph):
        for tensor in scope.tensors.values():
            if tensor.storage == Storage.GPU_GLOBAL:
                return Refusal(f"{tensor.name} is already on a GPU.", tensor.location, remedy=remedy)
    for body in graph.all(StateGraph):
        if not body.structured and not body.enclosing(Map):
            reason = "the states branch or form a cycle."
            return Refusal(reason, body.nearest_location, remedy="Apply RaiseControlFlow first.")
    return None


def _scheduled_axes(graph: Graph) -> dict[str, int]:
    axes: dict[str, int] = {}
    for node in graph.all(Map):
        for access in accesses(node) if node.schedule == Schedule.MPI_RANK and node.params else ():
            for axis, index in enumerate(access.subset.indices if access.tensor in graph.arguments else ()):
                if node.params[0].name in index.symbols:
                    axes.setdefault(access.tensor, axis)
    return axes


def _largest_arguments(graph: Graph) -> dict[str, int]:
    arrays = graph.argument_tensors
    largest = max(arrays, key=lambda tensor: (estimate(tensor.shape, graph), tensor.ndim))
    return {tensor.name: 0 for tensor in arrays if tensor.shape == largest.shape}


def _test_bounds(graph: Graph) -> None:
    """A rank sees only its own block, so what a call checks of the whole arrays becomes part of the graph."""
    tests = [
        Branch(
            op(_FAILS[guard.condition.relation], guard.condition.value, 0),
            StateGraph.of([Raise(guard.error, guard.message, location=guard.location)]),
        )
        for guard in bounds_guards(graph)
    ]
    if tests:
        graph.body.set_statements([*tests, *graph.body.statements()])
