"""`sdflow.explain`: what a graph will run as, what it relies on, and why it is not more parallel or more fused."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sdflow.analysis import bounds_guards, colliding_maps, cost_of, on_gpu, schedule_of, value_at
from sdflow.analysis.advice import Advice
from sdflow.analysis.cost.counts import repeats
from sdflow.analysis.gpu import geometry
from sdflow.analysis.kernel_names import kernel_names, outermost_nodes
from sdflow.api.advice import advice_on
from sdflow.api.compile import Compiled
from sdflow.errors import Refusal, SdflowError
from sdflow.ir import (
    Assign,
    Call,
    Combiner,
    Communication,
    Edge,
    Element,
    Graph,
    IndexFacts,
    LibraryNode,
    Loop,
    Map,
    Nest,
    State,
    title,
)
from sdflow.ir.dtypes import kind_of
from sdflow.ir.library import AllReduce
from sdflow.lowering import lower
from sdflow.lowering.updates import UpdateRoute
from sdflow.symbolic import Expr
from sdflow.transformations import catalog
from sdflow.transformations.auto.stages import plan
from sdflow.transformations.differentiation.modes import tapes_of

_EXACT_IN_ANY_ORDER = ("minimum", "maximum", "fmin", "fmax", "argmin", "argmax")
_PLANNED_APART = "The optimiser left them apart, and then planned each. The graph before its stage Plan shows why."
_UNITS = (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3))


@dataclass(frozen=True)
class Count:
    """A formula in the graph's symbols, and its value if the sizes decide it."""

    formula: str
    value: int | None

    def __str__(self) -> str:
        if self.value is None:
            return self.formula
        short = (f"{self.value / size:.3g} {unit}" for unit, size in _UNITS if self.value >= 0.9995 * size)
        number = next(short) if self.value >= 10_000 else str(self.value)
        return number if self.formula == str(self.value) else f"{number} ({self.formula})"


@dataclass(frozen=True)
class Update:
    """A write with a WCR. `method` has its `steps` in words. It is `reproducible` if runs give the same bits."""

    element_id: int
    target: str
    combiner: str
    collides_over: tuple[str, ...]
    steps: tuple[str, ...]
    method: str
    reproducible: bool

    def __str__(self) -> str:
        over = f" over {', '.join(self.collides_over)}" if self.collides_over else ""
        warning = "" if self.reproducible else "; the last bits may differ from run to run"
        return f"{self.combiner} into {self.target}{over}: {self.method}{warning}"


@dataclass(frozen=True)
class Launch:
    blocks: Count
    threads: int
    blocks_per_cluster: int
    shared_bytes: Count

    def __str__(self) -> str:
        clusters = f" in clusters of {self.blocks_per_cluster}" if self.blocks_per_cluster > 1 else ""
        blocks, threads = "block" + "s" * (self.blocks.value != 1), "thread" + "s" * (self.threads != 1)
        shared = f"{self.shared_bytes} bytes of shared memory"
        return f"{self.blocks} {blocks} of {self.threads} {threads}{clusters}, {shared}"


@dataclass(frozen=True)
class Kernel:
    """An outermost map or library node. Its counts are for one run of it."""

    element_id: int
    title: str
    location: str | None
    schedules: tuple[str, ...]
    launch: Launch | None
    bytes: Count
    operations: Count
    updates: tuple[Update, ...]
    name: str

    def __str__(self) -> str:
        lines = [*(self.schedules or [self.title])]
        lines[0] += f"  # {', '.join(filter(None, (self.name, self.location)))}"
        details = [*([f"launch: {self.launch}"] if self.launch else [])]
        details += [f"bytes: {self.bytes}", f"operations: {self.operations}", *map(str, self.updates)]
        return "\n".join([*lines, *(f"  - {detail}" for detail in details)])


@dataclass(frozen=True)
class Message:
    """A communication node. In each of its `runs` a rank gets about `bytes`, in `rounds` one after another."""

    element_id: int
    kind: str
    tensor: str
    location: str | None
    bytes: Count
    rounds: int
    runs: Count

    def __str__(self) -> str:
        head = f"{self.kind} of {self.tensor}" + (f"  # {self.location}" if self.location else "")
        return f"{head}\n  - bytes received: {self.bytes}\n  - rounds: {self.rounds}\n  - runs: {self.runs}"


@dataclass(frozen=True)
class Obstacle:
    """Why a loop is still a loop, or two maps are still two. If it is `legal`, nothing but a choice is in the way."""

    element_ids: tuple[int, ...]
    subject: str
    legal: bool
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}\n{textwrap.indent(self.reason, '  ')}"


@dataclass(frozen=True)
class Tape:
    """An array in which a gradient keeps a value of each trip of a loop, for its backward sweep."""

    tensor: str
    location: str | None
    bytes: Count
    reason: str

    def __str__(self) -> str:
        head = self.tensor + (f"  # {self.location}" if self.location else "")
        return f"{head}\n  - bytes: {self.bytes}\n  - why: {self.reason}"


@dataclass(frozen=True, repr=False)
class Report:
    """Print it, read its fields, or take `data()`. For a distributed graph, all counts are one rank's."""

    name: str
    sizes: Mapping[str, int]
    bytes: Count
    operations: Count
    kernels: tuple[Kernel, ...]
    sequential_loops: tuple[Obstacle, ...]
    unfused_maps: tuple[Obstacle, ...]
    promises: tuple[str, ...]
    assumptions: tuple[str, ...]
    ranks: int = 1
    messages: tuple[Message, ...] = ()
    advice: tuple[Advice, ...] = ()
    tapes: tuple[Tape, ...] = ()

    @property
    def reproducible(self) -> bool:
        """Whether each run with the same plan and thread count gives the same bits."""
        return all(update.reproducible for kernel in self.kernels for update in kernel.updates)

    def data(self) -> dict[str, Any]:
        """The report as dictionaries, sequences, strings and numbers, fit for JSON."""
        return {**dataclasses.asdict(self), "reproducible": self.reproducible}

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes.items())
        head = [self.name + (f" at {sizes}" if sizes else ""), f"bytes: {self.bytes}", f"operations: {self.operations}"]
        sections: dict[str, Sequence[object]] = {
            f"Kernels ({len(self.kernels)})": self.kernels,
            f"Messages to one of {self.ranks} ranks ({len(self.messages)})": self.messages,
            "Kept for the backward sweep": self.tapes,
            "Advice": self.advice,
            "Loops that run in order": self.sequential_loops,
            "Maps that are apart": self.unfused_maps,
            "Taken on trust": self.promises,
            "Checked at each call": self.assumptions,
        }
        body = (f"{heading}:\n{_indented(parts)}" for heading, parts in sections.items() if parts)
        return "\n\n".join(["\n".join(head), *body])

    __repr__ = __str__


def _indented(parts: Iterable[object]) -> str:
    return textwrap.indent("\n".join(map(str, parts)), "  ")


def explain(graph: Graph | Compiled, sizes: Mapping[str, int] | None = None) -> Report:
    """A report on a graph as it stands, or on the graph of compiled code. `sizes` overrides the symbols' hints."""
    if isinstance(graph, Compiled):
        graph = graph.graph
    if not isinstance(graph, Graph):
        remedy = "For a program, pass program.variant(*arguments) or program.to_graph(*arguments)."
        raise SdflowError(f"explain takes a graph or compiled code, not {type(graph).__name__}.", remedy=remedy)
    if unknown := sorted({*(sizes or ())} - graph.symbols.keys()):
        raise SdflowError(f"{graph.name} has no symbol {unknown[0]}.", remedy=f"It has: {', '.join(graph.symbols)}.")
    graph = lower(graph)
    known = {**graph.hints, **(sizes or {})}
    whole, ranks = cost_of(graph), graph.distribution.ranks if graph.distribution else 1
    counted = whole.bytes.symbols | whole.operations.symbols
    return Report(
        graph.name,
        {name: value for name, value in known.items() if name in counted},
        _count(whole.bytes, known),
        _count(whole.operations, known),
        tuple(_kernel(node, known) for node in outermost_nodes(graph) if not isinstance(node, Communication)),
        tuple(_obstacles(graph, "LoopToMap")),
        tuple(_obstacles(graph, "FuseMaps")),
        tuple(dict.fromkeys(_promises(graph))),
        tuple(dict.fromkeys(_assumptions(graph))),
        ranks,
        tuple(_message(node, graph, ranks, known) for node in graph.all(Communication)),
        tuple(advice_on(graph, sizes)),
        tuple(_tapes(graph, known)),
    )


def _tapes(graph: Graph, sizes: Mapping[str, int]) -> Iterator[Tape]:
    for tensor, reason in tapes_of(graph):
        size = _count(tensor.size * tensor.dtype.itemsize, sizes)
        yield Tape(tensor.name, str(tensor.location) if tensor.location else None, size, reason)


def _count(value: Expr, sizes: Mapping[str, int]) -> Count:
    return Count(str(value), value_at(value, sizes))


def _kernel(node: Map | LibraryNode, sizes: Mapping[str, int]) -> Kernel:
    assert isinstance(node.parent, State) and node.graph is not None
    launch = None
    if isinstance(node, Map) and on_gpu(node):
        grid = geometry(node)
        launch = Launch(_count(grid.blocks, sizes), grid.threads, grid.cluster, _count(grid.shared_bytes, sizes))
    steps = (step for state in node.all(State) for step in state.steps())
    return Kernel(
        node.id,
        title(node.parent.step_of(node)),
        str(node.nearest_location) if node.nearest_location else None,
        tuple(_schedules(node, 0)) if isinstance(node, Map) else (),
        launch,
        _count(cost_of(node).bytes, sizes),
        _count(cost_of(node).operations, sizes),
        tuple(_update(step, step.target.wcr) for step in steps if isinstance(step, Assign) and step.target.wcr),
        kernel_names(node.graph)[node.id],
    )


def _message(node: Communication, graph: Graph, ranks: int, sizes: Mapping[str, int]) -> Message:
    assert isinstance(node.parent, State)
    call = node.parent.step_of(node)
    assert isinstance(call, Call)
    operands = call.operands()
    received = node.received(operands, ranks) * operands["x"].dtype.itemsize * (ranks > 1)
    return Message(
        node.id,
        type(node).__name__ + (f"<{node.combiner}>" if isinstance(node, AllReduce) else ""),
        operands["x"].tensor.name,
        str(node.nearest_location) if node.nearest_location else None,
        _count(received, sizes),
        node.rounds(ranks),
        _count(repeats(node, graph), sizes),
    )


def _schedules(scope: Map, depth: int) -> Iterator[str]:
    inferred = f" [{schedule_of(scope)}, inferred]" if scope.schedule is None and scope.params else ""
    yield "  " * depth + title(scope) + inferred
    for inner in scope.inner_maps():
        yield from _schedules(inner, depth + 1)


def _update(step: Assign, combiner: Combiner) -> Update:
    assert step.node is not None
    (route,) = step.node.decided(UpdateRoute)
    exact = kind_of(combiner.dtype) in "biu" or combiner.builtin in _EXACT_IN_ANY_ORDER
    names = tuple(axis.name for scope in colliding_maps(step) for axis in scope.params)
    steps = tuple(map(str, route.steps))
    return Update(
        step.node.id, str(step.target), combiner.name, names, steps, str(route), exact or route.has_fixed_order
    )


def _obstacles(graph: Graph, name: str) -> Iterator[Obstacle]:
    """Ask a transformation about each of its sites. Maps inside maps are apart by design."""
    step = catalog()[name]()
    planned = {record.site for record in graph.history if record.stage == plan.name and isinstance(record.site, int)}
    for site in list(step.sites(graph)):
        parts: Sequence[Element] = [site] if isinstance(site, Element) else site
        if isinstance(parts[0], Loop) or parts[0].enclosing(Map) is None:
            refusal: Refusal | None = step.check(graph, site)
            subject = " and ".join(title(part) + (f" ({part.location})" if part.location else "") for part in parts)
            reason = str(dataclasses.replace(refusal, location=None)) if refusal else f"{name} would be legal."
            if refusal and name == "FuseMaps" and any(inner.id in planned for part in parts for inner in part.all(Map)):
                reason = _PLANNED_APART
            yield Obstacle(tuple(part.id for part in parts), subject, refusal is None, reason[0].upper() + reason[1:])


def _promises(graph: Graph) -> Iterator[str]:
    for element in graph.walk():
        values = [element.memlet.wcr] if isinstance(element, Edge) else element.properties().values()
        for value in values:
            if isinstance(value, Combiner) and value.promised and value.builtin is None:
                yield f"the combiner {value} is associative and commutative"
        for tensor in element.tensors.values() if isinstance(element, Nest) else ():
            if tensor.facts.distinct:
                yield f"{tensor.name} holds no index twice"
            if element is not graph or tensor.name not in graph.arguments:
                yield from _checkable(tensor.name, tensor.facts)


def _assumptions(graph: Graph) -> Iterator[str]:
    yield from map(str, graph.assumptions)
    for name in graph.arguments:
        yield from _checkable(name, graph.tensors[name].facts) if name in graph.tensors else ()
    yield from (f"{guard.condition}, or else: {guard.message}" for guard in bounds_guards(graph))


def _checkable(name: str, facts: IndexFacts) -> Iterator[str]:
    if facts.within is not None:
        yield f"the values of {name} are within {facts.within}"
    if facts.sorted:
        yield f"{name} is sorted"
