"""Differentiate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from sdflow.errors import Refusal, Unsupported
from sdflow.ir import Graph, LibraryNode, Map, Nest, Result, Results, Storage, Tensor, const, title
from sdflow.ir.dtypes import kind_of
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.differentiation.modes import pull_back, push_forward
from sdflow.transformations.differentiation.workspace import elements


@dataclass(frozen=True)
class Differentiate(Transformation[Graph]):
    """Make a graph compute its derivative. Unlike other steps, this changes what the graph takes and returns.

    before: f(x) -> y
    after:  f(x, d_y) -> d_x in reverse mode, and f(x, d_x) -> d_y in forward mode

    mode    "reverse" gives gradients, and takes no `d_y` if the only output is a real number. "forward" gives tangents.
    inputs  the arguments to differentiate by; by default, all that hold floats
    outputs the results, or the arguments that are written, to differentiate; by default, all that hold floats
    values  whether to return the old results too, as the first of a pair
    memory  the bytes that reverse mode may keep for loops, at the sizes of the hints

    The new graph writes to no argument.
    """

    mode: Literal["reverse", "forward"] = "reverse"
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    values: bool = False
    memory: int | None = None

    def sites(self, graph: Graph) -> Iterator[Graph]:
        yield graph

    def check(self, graph: Graph, site: Graph) -> Refusal | None:
        if graph.distribution:
            return Refusal("the graph is one rank's share.", remedy="Differentiate first, and then distribute.")
        for role, chosen, possible in ("input", self.inputs, _inputs(graph)), ("output", self.outputs, _outputs(graph)):
            if wrong := [name for name in chosen if name not in possible]:
                remedy = f"Choose among {', '.join(possible) or 'none'}."
                return Refusal(f"{wrong[0]} is no {role} of {graph.name} that holds floats.", remedy=remedy)
            if not possible:
                return Refusal(f"{graph.name} has no {role} that holds floats.")
        if sized := [name for name in self.outputs or _outputs(graph) if graph.tensors[name].resizable]:
            return Refusal(f"the size of {sized[0]} depends on data.", remedy="Reduce it to a result of fixed size.")
        if refusal := is_structured(graph):
            return refusal
        remedy = "Differentiate first, and then schedule or optimise."
        if any(t.storage == Storage.GPU_GLOBAL for scope in graph.all(Nest) for t in scope.tensors.values()):
            return Refusal("the graph is scheduled for a GPU.", remedy=remedy)
        for node in (node for node in graph.all(Map) if node.derived or node.schedule):
            return Refusal(f"`{title(node)}` is scheduled.", node.nearest_location, remedy=remedy)
        is_plain = all(
            not node.HAS_EFFECTS and node.has_expansion(call_of(node).operands()) for node in graph.all(LibraryNode)
        )
        return None if is_plain and self.memory is None else self._tried(graph)

    def _tried(self, graph: Graph) -> Refusal | None:
        """Only the sweeps can tell whether a node lies on the path, and what a loop has to keep."""
        try:
            self.rewrite(copy := graph.copy(), copy)
        except Unsupported as error:
            return Refusal(error.cause, error.location, remedy=error.remedy)
        return None

    def rewrite(self, graph: Graph, site: Graph) -> None:
        inputs, outputs = self.inputs or _inputs(graph), self.outputs or _default_outputs(graph)
        seeded, derived = (outputs, inputs) if self.mode == "reverse" else (inputs, outputs)
        preserved, namer, first = graph.arguments, graph.namer(), graph.tensors[seeded[0]]

        def companions(names: Sequence[str]) -> dict[str, Tensor]:
            models = (graph.tensors[name] for name in names)
            made = {t.name: Tensor(namer.fresh(f"d_{t.name}"), t.dtype, t.shape, location=t.location) for t in models}
            graph.declare(*made.values())
            return made

        if self.mode == "reverse" and len(seeded) == 1 and not first.shape and kind_of(first.dtype) == "f":
            seeds = {first.name: const(1, first.dtype)}
        else:
            given = companions(seeded)
            graph.arguments += tuple(tensor.name for tensor in given.values())
            seeds = {name: elements(tensor) for name, tensor in given.items()}  # type: ignore[misc]
        targets = {name: tensor.name for name, tensor in companions(derived).items()}
        new = tuple(Result(name, "array" if graph.tensors[name].shape else "scalar") for name in targets.values())
        derivatives: Results = new if len(new) > 1 else new[0]
        graph.results = (graph.results, derivatives) if self.values else derivatives
        if self.mode == "reverse":
            pull_back(graph, seeds, targets, preserved, self.memory)
        else:
            push_forward(graph, seeds, targets, preserved)


def _floats(graph: Graph, names: Sequence[str]) -> tuple[str, ...]:
    tensors = (graph.tensors[name] for name in dict.fromkeys(names) if name in graph.tensors)
    return tuple(tensor.name for tensor in tensors if kind_of(tensor.dtype) in "fc")


def _inputs(graph: Graph) -> tuple[str, ...]:
    return _floats(graph, graph.arguments)


def _outputs(graph: Graph) -> tuple[str, ...]:
    return _floats(graph, [*graph.result_tensors, *(n for n in graph.arguments if n in graph.body.uses.changes)])


def _default_outputs(graph: Graph) -> tuple[str, ...]:
    return _floats(graph, graph.result_tensors) or _outputs(graph)
