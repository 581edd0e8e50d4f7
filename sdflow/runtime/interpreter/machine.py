"""Walk a graph's control flow and maps."""

from __future__ import annotations

import builtins
import itertools
import math
import random
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sdflow.errors import describe
from sdflow.ir import (
    Allocate,
    Assign,
    Block,
    Branch,
    Break,
    Call,
    Continue,
    Derivation,
    Exit,
    Graph,
    Loop,
    Map,
    Nest,
    Operand,
    Raise,
    Region,
    Search,
    State,
    StateGraph,
    Step,
    Swap,
    Tensor,
    declared_names,
    expansion,
)
from sdflow.ir.combiner import is_fused_term
from sdflow.runtime.interpreter.lockstep import WORTHWHILE_TRIPS, can_run_in_step, in_range, run_in_step
from sdflow.runtime.interpreter.memory import Memory, check_distinct, read, uninitialised, write
from sdflow.symbolic import Subset

Jump: TypeAlias = Break | Continue | Exit | None


def interpret(
    graph: Graph, arrays: Mapping[str, NDArray[Any]], symbols: Mapping[str, int], seed: int = 0
) -> dict[str, NDArray[Any]]:
    """Run a valid graph on its argument tensors, which change in place, and return its result tensors."""
    unbound = dict.fromkeys(declared_names(graph), 0)
    promised = frozenset(name for name in arrays if graph.tensors[name].facts.distinct)
    machine = _Machine(graph, Memory(dict(arrays), unbound | dict(symbols), promised), random.Random(seed))
    for name, tensor in graph.tensors.items():
        if name not in arrays:
            machine.allocate(tensor)
        elif tensor.facts.distinct:
            check_distinct(name, arrays[name])
    with np.errstate(all="ignore"):
        machine.body(graph.body)
    return {name: machine.memory.arrays[name] for name in graph.result_tensors}


class _Machine:
    def __init__(self, graph: Graph, memory: Memory, order: random.Random) -> None:
        self.memory, self.order = memory, order
        self.namer = graph.namer()
        self.expansions: dict[object, list[Step]] = {}
        self.tensors: dict[str, Tensor] = dict(graph.tensors)

    def allocate(self, tensor: Tensor) -> None:
        if tensor.resizable:
            self.memory.symbols.update(dict.fromkeys(tensor.symbols, 0))
        self.tensors[tensor.name] = tensor
        self.memory.arrays[tensor.name] = uninitialised(tuple(map(self.memory.integer, tensor.shape)), tensor.dtype)

    def scope(self, nest: Nest) -> Jump:
        for tensor in nest.tensors.values():
            self.allocate(tensor)
        return self.body(nest.body)

    def body(self, body: StateGraph) -> Jump:
        block = body.blocks[0] if body.blocks else None
        while block is not None:
            if jump := self.block(block):
                return jump
            block = self.follow(body, block)
        return None

    def follow(self, body: StateGraph, block: Block) -> Block | None:
        for transition in body.transitions_from(block):
            if transition.condition is None or self.memory.value(transition.condition):
                for binding in transition.assignments:
                    self.memory.bind(binding)
                return transition.target
        return None

    def block(self, block: Block) -> Jump:
        match block:
            case State():
                for step in block.steps():
                    self.step(step)
            case Loop():
                return self.loop(block)
            case Branch():
                return self.body(block.then if self.memory.value(block.condition) else block.otherwise)
            case Region():
                jump = self.scope(block)
                return None if isinstance(jump, Exit) and jump.region == block.name else jump
            case Break() | Continue() | Exit():
                return block
            case Raise():
                error = np.linalg.LinAlgError if block.error == "LinAlgError" else getattr(builtins, block.error)
                raise error(describe(block.message, block.location))
            case Allocate():
                shape = tuple(map(self.memory.integer, block.shape))
                self.give(block.name, uninitialised(shape, self.tensors[block.name].dtype))
            case Swap():
                first, second = self.memory.arrays[block.first], self.memory.arrays[block.second]
                self.give(block.first, second)
                self.give(block.second, first)
        return None

    def give(self, name: str, array: NDArray[Any]) -> None:
        self.memory.arrays[name] = array
        if self.tensors[name].resizable:
            self.memory.symbols.update(zip(map(str, self.tensors[name].shape), array.shape, strict=True))

    def loop(self, loop: Loop) -> Jump:
        for value in loop.axis.range.evaluate(self.memory.symbols) if loop.axis else itertools.count():
            if loop.axis:
                self.memory.symbols[loop.axis.name] = value
            elif loop.condition is not None and not self.memory.value(loop.condition):
                break
            jump = self.scope(loop)
            if isinstance(jump, Break | Exit):
                return jump if isinstance(jump, Exit) else None
        return None

    def step(self, step: Step) -> None:
        if isinstance(step, Assign):
            self.assign(step)
        elif isinstance(step, Call):
            self.call(step)
        else:
            self.map(step)

    def call(self, call: Call) -> None:
        node = call.node
        if node not in self.expansions:
            operands = {port: Operand(self.tensors[m.name], m.subset or Subset()) for port, m in call.memlets.items()}
            if node.run is not None and not node.has_expansion(operands):
                self.run_routine(call)
                return
            self.expansions[node] = expansion(call, self.namer, operands)
        for part in self.expansions[node]:
            self.step(part)

    def run_routine(self, call: Call) -> None:
        node, memory = call.node, self.memory
        places = {port: (call.memlets[port].name, memory.places(call.memlets[port])) for port in node.data_ports}
        arrays = {port: np.array(memory.arrays[name][place]) for port, (name, place) in places.items()}
        integers = [np.array([*map(memory.integer, node.integers)], np.int64)] if node.integers else []
        assert node.run is not None
        node.run(*arrays.values(), *integers)
        for port, (name, place) in places.items():
            if port in node.OUTPUTS:
                memory.arrays[name][place] = arrays[port]

    def assign(self, step: Assign) -> None:
        memory, target = self.memory, step.target
        array, position = memory.arrays[target.name], memory.place(target.name, target.indices)
        if target.wcr is None:
            value = memory.value(step.value)
        elif is_fused_term(step.value):
            value = memory.value(target.wcr.combined(step.element, step.value))
        else:
            value = memory.combined(target.wcr.combine, read(array, position), memory.value(step.value))
        write(array, position, value)

    def map(self, node: Map) -> None:
        ranges = [axis.range.evaluate(self.memory.symbols) for axis in node.params]
        if math.prod(map(len, ranges)) >= WORTHWHILE_TRIPS and can_run_in_step(node):
            run_in_step(node, ranges, self.memory)
            return
        iterations = list(itertools.product(*ranges))
        self.order.shuffle(iterations)
        for iteration in iterations:
            self.memory.symbols.update(zip((axis.name for axis in node.params), iteration, strict=True))
            if all(map(self.derive, node.derived)):
                for binding in node.bindings:
                    self.memory.bind(binding)
                self.scope(node)

    def derive(self, derivation: Derivation) -> bool:
        """Compute derived indices, unless the iteration is to be skipped."""
        symbols = self.memory.symbols
        if isinstance(derivation, Search):
            rows = derivation.axis.range.evaluate(symbols)
            offsets = self.memory.arrays[derivation.offsets][rows.start : rows.stop + 1]
            symbols[derivation.axis.name] = (
                rows.start + int(offsets.searchsorted(symbols[derivation.source], "right")) - 1
            )
            return symbols[derivation.axis.name] in rows
        symbols.update((a.name, v.evaluate(symbols)) for a, v in zip(derivation.axes, derivation.values, strict=True))
        return bool(in_range(derivation, self.memory))
