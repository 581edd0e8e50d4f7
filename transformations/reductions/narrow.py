"""NarrowPositions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sdflow.analysis import facts_at
from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Branch,
    Call,
    Combiner,
    Const,
    Field,
    Graph,
    Index,
    Load,
    Nest,
    Pack,
    Scalar,
    State,
    Swap,
    Transition,
    Uses,
    assignments_in,
    combiner,
    const,
    node_of,
)
from sdflow.ir.dtypes import INT32, INT64, fields_of
from sdflow.transformations.core.base import Transformation

_MAKERS = {"argmax": combiner.argmax, "argmin": combiner.argmin}
_NOWHERE, _NOWHERE_32 = np.iinfo(np.int64).max, np.iinfo(np.int32).max


@dataclass(frozen=True)
class NarrowPositions(Transformation[tuple[Nest, str]]):
    """Keep the positions of an argmax or argmin in 32 bits, where they fit. A vector then holds twice as many.

    before: best: (float32, int64); map k in 0:1000: best (argmax)= (x[k], k); out = best.f1
    after:  best: (float32, int32); map k in 0:1000: best (argmax)= (x[k], int32(k)); out = int64(best.f1)

    The position of an empty sweep, which means nothing, becomes the largest int32.
    The site is a scope and the name of its accumulator.
    """

    def sites(self, graph: Graph) -> Iterator[tuple[Nest, str]]:
        for scope in graph.all(Nest):
            for name, tensor in scope.tensors.items():
                if fields_of(tensor.dtype)[1:] == (INT64,) and not tensor.shape and _narrow_combiner(scope, name):
                    yield scope, name

    def check(self, graph: Graph, site: tuple[Nest, str]) -> Refusal | None:
        scope, name = site
        if not _narrow_combiner(scope, name) or name in graph.interface or name in _used_beyond_tasklets(scope):
            return Refusal(f"{name} is not just the accumulator of an argmax or argmin.")
        for step in _assignments(scope, name):
            whole = (part for node in step.value.walk() if not isinstance(node, Field) for part in node.operands)
            if any(_is(part, name) for part in (step.value, *whole)):
                return Refusal(f"{name} is read whole, and not by its members.", step.location)
            if step.target.name == name and not _fits(step):
                return Refusal(f"cannot prove that the position in {step.value} fits in 32 bits.", step.location)
        return None

    def rewrite(self, graph: Graph, site: tuple[Nest, str]) -> None:
        scope, name = site
        narrow = _narrow_combiner(scope, name)
        assert narrow is not None

        def widen(node: Scalar) -> Scalar:
            if isinstance(node, Field) and _is(node.operand, name):
                return Load(name, (), narrow.dtype).field(node.position).astype(node.dtype)
            return node

        steps = _assignments(scope, name)
        scope.declare(replace(scope.tensors[name], dtype=narrow.dtype))
        for step in steps:
            value, target, state = step.value.map(widen), step.target, node_of(step).parent
            if target.name == name:
                position = value.field(1)
                position = (
                    const(_NOWHERE_32, INT32)
                    if isinstance(position, Const) and position.value == _NOWHERE
                    else position
                )
                value, target = (
                    Pack((value.field(0), position.astype(INT32))),
                    replace(target, wcr=target.wcr and narrow),
                )
            assert isinstance(state, State)
            state.replace({node_of(step): [replace(step, target=target, value=value)]})


def _assignments(scope: Nest, name: str) -> list[Assign]:
    return [step for step in assignments_in(scope) if name in step.uses.tensors]


def _used_beyond_tasklets(scope: Nest) -> frozenset[str]:
    uses = [nest.header_uses for nest in scope.all(Nest)]
    uses += [part.uses for part in scope.walk() if isinstance(part, Transition | Swap)]
    uses += [Uses.of(branch.condition) for branch in scope.all(Branch)]
    uses += [step.uses for state in scope.all(State) for step in state.steps() if isinstance(step, Call)]
    return Uses.union(uses).tensors


def _narrow_combiner(scope: Nest, name: str) -> Combiner | None:
    kinds = {
        step.target.wcr.builtin for step in _assignments(scope, name) if step.target.name == name and step.target.wcr
    }
    make = _MAKERS.get(kinds.pop() or "") if len(kinds) == 1 else None
    return make(fields_of(scope.tensors[name].dtype)[0], INT32) if make else None


def _is(node: Scalar, name: str) -> bool:
    return isinstance(node, Load) and node.tensor == name


def _fits(step: Assign) -> bool:
    position = step.value.field(1)
    if isinstance(position, Const):
        return bool(position.value == _NOWHERE or 0 <= position.value < _NOWHERE_32)
    low, high = facts_at(node_of(step)).bounds(position.value) if isinstance(position, Index) else (None, None)
    return low is not None and high is not None and low >= 0 and high < _NOWHERE_32
