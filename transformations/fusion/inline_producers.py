"""InlineProducers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sdflow.analysis import on_gpu
from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    DType,
    Graph,
    Load,
    Map,
    Memlet,
    Namer,
    Scalar,
    StateGraph,
    Statement,
    Storage,
    Tensor,
    bodies_of,
    body_around,
    cached_on_graph,
    nest_around,
    uses_of,
)
from sdflow.symbolic import Expr
from sdflow.transformations.cleanup.propagate_scalars import fold_single_uses
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.statements import positions, replace_loads, undeclare
from sdflow.transformations.fusion.producers import Inlining, Producer, producer_of

Producers = Map | tuple[Map, ...]


@dataclass(frozen=True)
class InlineProducers(Transformation[Producers]):
    """Compute the elements of a temporary where they are read, as often as that takes, and remove its map.

    This is fusion with recomputation: into stencils, reductions, broadcasts and several consumers.
    A site is one elementwise map, or a tuple of maps from one body, such as a whole chain.

    before: map i: t[i] = f(x[i]); map j: y[j] = t[j] + t[j + 1]
    after:  map j: y[j] = f(x[j]) + f(x[j + 1])
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        for node in graph.all(Map)[::-1]:
            if (producer := producer_of(node)) and producer.tensor.name not in graph.interface:
                yield node

    def check(self, graph: Graph, site: Producers) -> Refusal | None:
        nodes = _as_tuple(site)
        body = body_around(nodes[0])
        if not body.structured or any(body_around(node) is not body for node in nodes):
            return Refusal("The maps must stand in one body of structured control flow.")
        inlining = Inlining(body)
        for node in sorted(nodes, key=positions(body).__getitem__, reverse=True):
            producer = producer_of(node)
            if producer is None:
                return Refusal("The map does more than write each element of one tensor once.", node.location)
            if refusal := inlining.obstacle(producer) or _crosses_schedules(node, inlining.readers(producer)):
                return refusal
            inlining.accept(producer)
        return None

    def rewrite(self, graph: Graph, site: Producers) -> tuple[Map, ...]:
        nodes = set(_as_tuple(site))
        producers = {producer.tensor.name: producer for producer in map(producer_of, _as_tuple(site)) if producer}
        body, namer = body_around(_as_tuple(site)[0]), graph.namer()
        namer.taken.difference_update(producers)
        rest = [step for step in body.statements() if not (isinstance(step, Map) and step in nodes)]
        readers = tuple(step for step in rest if isinstance(step, Map) and not step.uses.reads.isdisjoint(producers))
        undeclare(body, producers)
        for reader in readers:
            _Evaluator(reader.body, producers, namer).rewrite()
        body.set_statements(rest)
        return readers


def _as_tuple(site: Producers) -> tuple[Map, ...]:
    return site if isinstance(site, tuple) else (site,)


def _crosses_schedules(node: Map, readers: Mapping[Map, object]) -> Refusal | None:
    """Work stays on its side: the other might not reach the producer's inputs."""
    if all(_runs_on_gpu(reader) == _runs_on_gpu(node) for reader in readers):
        return None
    return Refusal("One map is scheduled on the GPU and the other is not.", node.location)


@cached_on_graph
def _runs_on_gpu(node: Map) -> bool:
    return on_gpu(node) or any(map(_runs_on_gpu, node.inner_maps()))


class _Evaluator:
    """Replaces the loads of inlined tensors in one body by registers, and computes each element once."""

    def __init__(self, body: StateGraph, producers: Mapping[str, Producer], namer: Namer) -> None:
        self.body, self.producers, self.namer = body, producers, namer
        self.statements: list[Statement] = []
        self.registers: dict[str, Tensor] = {}
        self.computed: dict[Load, Scalar] = {}

    def rewrite(self) -> None:
        if self.body.uses.reads.isdisjoint(self.producers):
            return
        for statement in self.body.statements():
            if isinstance(statement, Assign):
                self._compute(statement.value.loads)
                statement = replace_loads(statement, lambda load: self.computed.get(load, load))
            elif uses_of(statement).assigned:
                self.computed.clear()
            for inner in bodies_of(statement):
                _Evaluator(inner, self.producers, self.namer).rewrite()
            self.statements.append(statement)
        self.body.set_statements(fold_single_uses(self.statements, self.registers))
        left = self.body.uses.writes
        nest_around(self.body).declare(*(tensor for name, tensor in self.registers.items() if name in left))

    def _compute(self, loads: list[Load]) -> None:
        """Inputs first. The stack is explicit because a chain may be thousands long."""
        pending = [(load, False) for load in reversed(loads)]
        while pending:
            load, inputs_ready = pending.pop()
            producer = self.producers.get(load.tensor)
            if producer is None or load in self.computed:
                continue
            if inputs_ready:
                self.computed[load] = self._instance(producer, producer.parameters(load.indices))
            else:
                pending += [(load, True), *((i, False) for i in reversed(list(producer.inputs_for(load.indices))))]

    def _instance(self, producer: Producer, parameters: Mapping[str, Expr]) -> Scalar:
        own: dict[Load, Scalar] = {}

        def resolve(node: Scalar) -> Scalar:
            return (own.get(node) or self.computed.get(node, node)) if isinstance(node, Load) else node

        for step in producer.steps:
            value = step.value.substitute(parameters).map(resolve)
            if value.operands or (isinstance(value, Load) and value.indices):
                register = self._register(step.target.name, value.dtype)
                self.statements.append(Assign(Memlet.of(register), value, step.location))
                value = register
            own[step.element] = value
        return value

    def _register(self, hint: str, dtype: DType) -> Load:
        tensor = Tensor(self.namer.fresh(hint), dtype, storage=Storage.REGISTER)
        self.registers[tensor.name] = tensor
        return tensor[()]
