"""ExpandLibrary and ExpandReduce."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from sdflow.analysis import on_gpu
from sdflow.errors import Refusal
from sdflow.ir import (
    Builder,
    Call,
    Copy,
    Graph,
    LibraryNode,
    Map,
    Namer,
    Node,
    Operand,
    Reduce,
    State,
    Step,
    expansion,
)
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.offload.placing import crosses_devices, place_expansion

Expansion: TypeAlias = Literal["pure", "in_order", "update"]
Expander: TypeAlias = Callable[[Call, Namer], list[Step]]


def has_expansion(call: Call) -> bool:
    """Inside a kernel, all operands are within reach of a map."""
    return call.node.has_expansion(call.operands()) or (isinstance(call.node, Copy) and on_gpu(call.node))


@dataclass(frozen=True)
class ExpandLibrary(Transformation[LibraryNode | State]):
    """Replace a library node by the maps that are its meaning.

    before: c = MatMul(a, b)
    after:  map i, j: (acc) acc = 0; map k: acc (add)= a[i, k] * b[k, j]; c[i, j] = acc

    The site may also be a state, for all its nodes at once. Returns the new maps.
    """

    def sites(self, graph: Graph) -> Iterable[LibraryNode | State]:
        return [node for node in graph.all(LibraryNode) if not node.HAS_EFFECTS]

    def check(self, graph: Graph, site: LibraryNode | State) -> Refusal | None:
        if isinstance(site, LibraryNode) and crosses_devices(call_of(site)):
            return Refusal("the node moves data between the host and the device, which no map can.")
        if isinstance(site, LibraryNode) and not has_expansion(call_of(site)):
            return Refusal(f"no map can do what {type(site).__name__} does, so it has only a routine.")
        return schedules_survive(self, graph, site) if site.enclosing(Map) else None

    def rewrite(self, graph: Graph, site: LibraryNode | State) -> tuple[Map, ...]:
        nodes = [node for node in site.nodes if isinstance(node, LibraryNode)] if isinstance(site, State) else [site]
        return expand_calls(graph, [call for call in map(call_of, nodes) if has_expansion(call)], expansion)


@dataclass(frozen=True)
class ExpandReduce(Transformation[Reduce]):
    """Replace a Reduce node by maps, at any depth. Their schedules follow from where it stands.

    before: y = Reduce<add, axes=(1,)>(x)
    after:  map i: (acc) acc = 0; map k: acc (add)= x[i, k]; y[i] = acc

    expansion  "pure": a map over the kept axes round one over the reduced axes, with a private accumulator.
               "in_order": the same with a loop inside, so that the inputs are combined first to last.
               "update": one map over all axes of the input, with a WCR into an array of accumulators

    Returns the new maps.
    """

    expansion: Expansion = "pure"

    def sites(self, graph: Graph) -> Iterable[Reduce]:
        return graph.all(Reduce)

    def check(self, graph: Graph, site: Reduce) -> Refusal | None:
        if self.expansion == "update" and not site.combiner.reorderable:
            return Refusal(
                f"the combiner {site.combiner} is not known to be associative and commutative.",
                remedy='Use the "pure" expansion.',
            )
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Reduce) -> tuple[Map, ...]:
        return expand_calls(graph, [call_of(site)], self._steps)

    def _steps(self, call: Call, namer: Namer) -> list[Step]:
        node, operands = call.node, call.operands()
        assert isinstance(node, Reduce)
        if self.expansion == "pure":
            return expansion(call, namer)
        build = Builder(namer, call.location)
        if self.expansion == "in_order":
            _in_order(node, build, operands)
        else:
            _by_updates(node.regroupable(), build, operands)
        return [statement for statement in build.statements if isinstance(statement, Map)]


def _in_order(node: Reduce, build: Builder, operands: Mapping[str, Operand]) -> None:
    with build.over(operands["out"].shape) as kept:
        state = build.register("acc", node.combiner.dtype, node.initial or node.combiner.identity)
        node.fold_in_order(build, state, operands["x"], kept)
        build.assign(operands["out"][kept], node.combiner.finished(state))


def _by_updates(node: Reduce, build: Builder, operands: Mapping[str, Operand]) -> None:
    x, out, start = operands["x"], operands["out"], node.initial or node.combiner.identity
    assert start is not None
    with build.over((), schedule="sequential"):
        states = build.tensor("acc", node.combiner.dtype, *out.shape)
        with build.over(out.shape) as kept:
            build.assign(states[kept], start)
        with build.over(x.shape) as index:
            kept = tuple(value for axis, value in enumerate(index) if axis not in node.axes)
            build.assign(states[kept], node.lifted_input(x, kept, [index[axis] for axis in node.axes]), node.combiner)
        with build.over(out.shape) as kept:
            build.assign(out[kept], node.combiner.finished(states[kept]))


def expand_calls(graph: Graph, calls: Sequence[Call], expander: Expander) -> tuple[Map, ...]:
    """Expand library nodes of one state."""
    namer = graph.namer()
    replacements: dict[Node, Sequence[Step]] = {}
    for call in calls:
        replacements[call.node] = place_expansion(call, expander(call, namer), namer)
    if calls and isinstance(state := calls[0].node.parent, State):
        state.replace(replacements)
    return tuple(step for steps in replacements.values() for step in steps if isinstance(step, Map))
