"""Elementwise producers of temporaries, and the places that would compute their values instead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sdflow.analysis.cost.sizes import UNKNOWN_SIZE, estimate
from sdflow.errors import Refusal
from sdflow.ir import Assign, Axis, Load, Loop, Map, StateGraph, Statement, Tensor, bodies_of, cached_on_graph, uses_of
from sdflow.symbolic import Expr
from sdflow.transformations.core.statements import altered, header_uses, is_confined, needed, positions
from sdflow.transformations.fusion.outline import same_value


@dataclass(frozen=True)
class Producer:
    """A map that writes all of one tensor, as a way to compute any element. `axes` has the one of each dimension."""

    node: Map
    tensor: Tensor
    steps: tuple[Assign, ...]
    axes: tuple[Axis | None, ...]

    def parameters(self, indices: tuple[Expr, ...]) -> dict[str, Expr]:
        """The iteration that writes an element."""
        first = {axis.name: axis.range.start for axis in self.node.params}
        return first | {axis.name: axis.range.at(i) for axis, i in zip(self.axes, indices, strict=True) if axis}

    @cached_property
    def inputs(self) -> list[Load]:
        loads = (load for step in self.steps for load in step.value.loads)
        return list(dict.fromkeys(load for load in loads if load.tensor not in self.node.tensors))

    def inputs_for(self, indices: tuple[Expr, ...]) -> Iterator[Load]:
        values = self.parameters(indices)
        for load in self.inputs:
            yield Load(load.tensor, tuple(index.substitute(values) for index in load.indices), load.dtype)


@cached_on_graph
def producer_of(node: Map) -> Producer | None:
    if node.derived or node.bindings or not node.params or not node.body.structured:
        return None
    statements = node.body.statements()
    steps = tuple(step for step in statements if isinstance(step, Assign) and step.target.wcr is None)
    if not steps or len(steps) < len(statements) or any(tensor.shape for tensor in node.tensors.values()):
        return None
    target = steps[-1].target
    written = [step.target.name for step in steps]
    if sorted(written[:-1]) != sorted(node.tensors) or target.name in (*node.tensors, *node.uses.reads):
        return None
    tensor = node.tensor(target.name)
    by_position = {axis.index - axis.range.start: axis for axis in node.params if axis.range.step == 1}
    axes = tuple(by_position.pop(index, None) for index in target.indices)
    lengths = [axis.length if axis else 1 - index for axis, index in zip(axes, target.indices, strict=True)]
    covers = all(same_value(length, extent, node) for length, extent in zip(lengths, tensor.shape, strict=True))
    once = all(axis in axes or axis.length == 1 for axis in node.params)
    return Producer(node, tensor, steps, axes) if covers and once else None


class Demand(NamedTuple):
    """One evaluation in each run of `body`."""

    body: StateGraph
    indices: tuple[Expr, ...]


class Inlining:
    """Who reads each temporary of a body, as producers are accepted for inlining from the last to the first."""

    def __init__(self, body: StateGraph) -> None:
        self.body = body
        self.producers: dict[str, Producer] = {}
        self.runs: dict[StateGraph, int] = {}
        self._demands: defaultdict[str, dict[Map, dict[Demand, None]]] = defaultdict(dict)
        self._pinned: set[str] = set()
        self._changes: defaultdict[str, list[int]] = defaultdict(list)
        for position, statement in enumerate(body.statements()):
            for name in altered(uses_of(statement)):
                self._changes[name].append(position)
            if isinstance(statement, Map):
                self._survey(statement, statement, 1)
            else:
                self._pinned |= uses_of(statement).reads

    def _survey(self, statement: Statement, reader: Map, runs: int) -> None:
        self._pinned |= header_uses(statement).reads
        if isinstance(statement, Map):
            runs *= estimate((axis.length for axis in statement.params), statement)
        elif isinstance(statement, Loop):
            runs *= estimate((statement.axis.length,), statement) if statement.axis else UNKNOWN_SIZE
        for body in bodies_of(statement):
            self.runs[body] = runs
            if not body.structured:
                self._pinned |= body.uses.reads
            for inner in body.statements() if body.structured else ():
                if not isinstance(inner, Assign):
                    self._survey(inner, reader, runs)
                    continue
                for load in inner.value.loads:
                    self._add(load, reader, body)

    def _add(self, load: Load, reader: Map, body: StateGraph) -> None:
        self._demands[load.tensor].setdefault(reader, {})[Demand(body, load.indices)] = None

    def readers(self, producer: Producer) -> Mapping[Map, Mapping[Demand, None]]:
        return self._demands[producer.tensor.name]

    def obstacle(self, producer: Producer) -> Refusal | None:
        """Why the readers could not compute this tensor themselves."""
        name, at = producer.tensor.name, positions(self.body)
        if not is_confined(name, self.body) or name in self._pinned:
            return Refusal(
                f"{name} is needed as an array: it is not a temporary that only the maps beside its producer read.",
                producer.node.location,
                remedy="Use FuseMaps, which keeps the array.",
            )
        if len(self._changes[name]) > 1 or any(at[reader] < at[producer.node] for reader in self.readers(producer)):
            return Refusal(f"{name} also holds values that this map does not write.", producer.node.location)
        for reader, demands in self.readers(producer).items():
            for source in sorted(needed(producer.node.uses)):
                changes = [p for p in self._changes[source] if at[producer.node] < p <= at[reader]]
                if changes and not (changes == [at[reader]] and _updates_in_place(reader, source, producer, demands)):
                    return Refusal(
                        f"{name} is computed from {source}, which is changed before the last read of {name}.",
                        reader.location,
                        element_ids=(producer.node.id, reader.id),
                    )
        return None

    def accept(self, producer: Producer) -> None:
        self.producers[producer.tensor.name] = producer
        for load in producer.inputs:
            self._demands[load.tensor].pop(producer.node, None)
        for reader, demands in self.readers(producer).items():
            for demand in demands:
                for load in producer.inputs_for(demand.indices):
                    self._add(load, reader, demand.body)


def _updates_in_place(reader: Map, source: str, producer: Producer, demands: Mapping[Demand, None]) -> bool:
    """Whether the reader's one change to `source` comes last, and overwrites just the element that it would read."""
    *earlier, last = reader.body.statements()
    if not isinstance(last, Assign) or last.target.wcr or any(source in uses_of(step).changes for step in earlier):
        return False
    loads = (load for demand in demands for load in producer.inputs_for(demand.indices) if load.tensor == source)
    return all(load == last.element for load in loads)
