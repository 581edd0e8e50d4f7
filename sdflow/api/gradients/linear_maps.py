"""A function's tangent and pullback, as functions that can be traced."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass

from sdflow.api.gradients.tracing import TracedCall, seeds_for
from sdflow.api.gradients.trees import Tree
from sdflow.errors import SdflowError
from sdflow.frontend.arrays.values import Value
from sdflow.frontend.python.calls import Keywords
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.wrappers import Wrapper


def trace_jvp(t: Tracer, function: Value, primals: Value, tangents: Value) -> Value:
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list) and len(primals) == len(tangents)):
        raise SdflowError("jvp takes two tuples of one length: the arguments, and their tangents.", t.location)
    positions = [at for at, tangent in enumerate(tangents) if tangent is not None]
    trees = [Tree.of(t, primals[at]) for at in positions]
    given = [leaf for at, tree in zip(positions, trees, strict=True) for leaf in tree.matched(tangents[at], "tangent")]
    seeds = seeds_for(t, [leaf for tree in trees for leaf in tree.floats], t.settle(given))
    traced = TracedCall(t, function, primals, {}, positions)
    return traced.result.value, traced.push_forward(seeds)


@dataclass(frozen=True)
class Tangent(Wrapper):
    __signature__ = inspect.signature(lambda primals, tangents: None)

    def __sdflow_trace__(self, t: Tracer, arguments: Sequence[Value], keywords: Keywords) -> Value:
        return trace_jvp(t, self.function, *arguments)


@dataclass(frozen=True)
class Unchanging(Wrapper):
    """The function, which now leaves its arguments as they are and returns new arrays."""

    def __sdflow_trace__(self, t: Tracer, arguments: Sequence[Value], keywords: Keywords) -> Value:
        traced = TracedCall(t, self.function, arguments, keywords, ())
        traced.push_forward(())
        return traced.result.value


@dataclass(frozen=True)
class Pullback(Wrapper):
    """It runs again what it needs of the function. `positions` are those of the arguments to differentiate by."""

    positions: tuple[int, ...] | None = None

    __signature__ = inspect.signature(lambda primals, cotangent: None)

    def __sdflow_trace__(self, t: Tracer, arguments: Sequence[Value], keywords: Keywords) -> Value:
        primals, cotangent = t.settle(arguments)
        traced = TracedCall(t, self.function, primals, {}, self.positions or range(len(primals)))
        outputs = traced.result.floats
        seeds = seeds_for(t, outputs, traced.result.matched(cotangent, "cotangent"))
        return tuple(traced.pull_back(outputs, seeds, None, has_run=True))
