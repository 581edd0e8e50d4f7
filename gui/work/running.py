"""The job that runs a graph, checks its results and times it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

import sdflow
from sdflow import ir
from sdflow.analysis import cost_of, validate, value_at
from sdflow.api.compile import Compiled, compile, uses_gpu
from sdflow.api.inputs import random_inputs
from sdflow.api.verify import differences, named_values, verify
from sdflow.errors import Mismatch, SdflowError
from sdflow.gui.model.timeline import checkpoints, graph_at
from sdflow.gui.work.checking import owners_in
from sdflow.gui.work.loading import random_operands, values_in
from sdflow.gui.work.sizes import chosen_sizes
from sdflow.gui.work.snapshots import shared_graph
from sdflow.ir.dtypes import dtype_name
from sdflow.ir.graph import flatten_results
from sdflow.runtime.calling.signature import Signature
from sdflow.symbolic import at_least, less

if TYPE_CHECKING:
    from sdflow.api.profile import Profile

_SLOW_TARGETS = ("interpreter", "emulator")
_MOST_TIMED_ALONE = 16
_SHOWN_VALUES = 8


@dataclass(frozen=True)
class Request:
    """`files` are `.npz` archives, or hold one argument each. The results are written to `output`."""

    target: str
    output: Path
    sizes: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    files: tuple[Path, ...] = ()
    check: bool = True
    time_steps: bool = False


class Value(NamedTuple):
    name: str
    type: str
    start: str


class Ran(NamedTuple):
    target: str
    sizes: dict[str, int]
    values: list[Value]


class Timed(NamedTuple):
    seconds: float
    bandwidth: float | None


class Checked(NamedTuple):
    agrees: bool | None
    text: str


class KernelTime(NamedTuple):
    id: int
    name: str
    seconds: float
    bandwidth: float | None
    details: str


class StepTime(NamedTuple):
    steps: int
    seconds: float


Report: TypeAlias = Ran | Timed | Checked | KernelTime | StepTime


def run(text: str, request: Request) -> Iterator[Report]:
    graph = shared_graph(text)
    validate(graph)
    compiled = compile(graph, request.target or _default_target(graph))
    inputs = _Inputs(graph, request, compiled.target)
    outcome = _outcome(compiled, inputs.fresh())
    kept = _changed(graph, compiled, outcome)
    np.savez(request.output, **kept)
    yield Ran(compiled.target, inputs.sizes, [_summary(name, value) for name, value in kept.items()])
    measured = sdflow.profile(compiled, **inputs.fresh())
    yield Timed(measured.seconds, _rate(measured.bytes, measured.seconds))
    yield StepTime(len(graph.history), measured.seconds)
    if request.check:
        yield _check(graph, compiled.target, inputs, outcome)
    yield from _kernels(graph, measured) if measured.kernels else _maps_alone(graph, measured, inputs.sizes)
    for count in range(len(graph.history)) if request.time_steps else ():
        with contextlib.suppress(SdflowError):  # a step may be out of reach, or not for this target
            yield StepTime(
                count, sdflow.profile(compile(graph_at(graph, count), compiled.target), **inputs.fresh()).seconds
            )


def _default_target(graph: ir.Graph) -> str:
    from sdflow.runtime.calling.caller import Caller

    if not uses_gpu(graph):
        return "cpu"
    try:
        Caller().gpu()
    except SdflowError:
        return "emulator"
    return "cuda"


class _Inputs:
    """Loaded arrays where there are any, and random ones for the rest."""

    def __init__(self, graph: ir.Graph, request: Request, target: str) -> None:
        found = {name: array for path in request.files for name, array in values_in(path, graph).items()}
        self._graph, self._seed = graph, request.seed
        self._take(found, request.sizes, target)
        if generated := random_operands(graph, found, self.sizes, request.sizes, request.seed):
            self._take(found | generated, request.sizes, target)

    def _take(self, found: Mapping[str, Any], sizes: Mapping[str, int], target: str) -> None:
        graph = self._graph
        self._loaded = {name: array for name, array in found.items() if name in graph.tensors}
        given = {**sizes, **{name: int(value) for name, value in found.items() if name in graph.symbols}}
        self.sizes = chosen_sizes(graph, given | self._sizes_from_shapes(given), target in _SLOW_TARGETS)

    def _sizes_from_shapes(self, given: Mapping[str, int]) -> dict[str, int]:
        signature = Signature.of(self._graph).whole
        if self._loaded and all(tensor.name in self._loaded for tensor in signature.inputs):
            with contextlib.suppress(SdflowError):
                unshaped = {n: v for n, v in given.items() if all(n not in t.symbols for t in signature.inputs)}
                return dict(signature.unify(self._loaded | unshaped).symbols)
        pairs = (zip(self._graph.tensors[name].shape, a.shape, strict=False) for name, a in self._loaded.items())
        return {extent.name: size for shape in pairs for extent, size in shape if extent.name}

    def fresh(self) -> dict[str, Any]:
        inputs = random_inputs(self._graph, self.sizes, self._seed)
        for name, array in self._loaded.items():
            if (array.dtype, array.shape) != (inputs[name].dtype, inputs[name].shape):
                raise SdflowError(f"{name} must be {_type_of(inputs[name])}, but the file has {_type_of(array)}.")
            inputs[name][...] = array
        return inputs


def _outcome(compiled: Compiled, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """All that a call leaves behind, by name."""
    signature = compiled.signature
    result = compiled(**{n: v for n, v in inputs.items() if n in signature.tensors or n in signature.symbols})
    arguments = {f"argument {tensor.name}": inputs[tensor.name] for tensor in signature.inputs}
    return dict(named_values("result", result)) | arguments


def _changed(graph: ir.Graph, compiled: Compiled, outcome: Mapping[str, Any]) -> dict[str, Any]:
    """The results under their tensors' names, and the arguments that were written."""
    results = {name: value for name, value in outcome.items() if name.startswith("result")}
    names = [result.tensor for result in flatten_results(graph.results)]
    named = dict(zip(names, results.values(), strict=True)) if len(names) == len(results) else results
    return named | {name: outcome[f"argument {name}"] for name in compiled.signature.written if name in graph.arguments}


def _type_of(array: Any) -> str:
    return dtype_name(array.dtype) + (str(list(array.shape)) if array.ndim else "")


def _summary(name: str, value: Any) -> Value:
    array = np.asarray(value)
    shown = [f"{x:.6g}" if array.dtype.kind in "fc" else str(x) for x in array.flat[:_SHOWN_VALUES]]
    return Value(name, _type_of(array), ", ".join(shown + ["…"] * (array.size > _SHOWN_VALUES)))


def _check(graph: ir.Graph, target: str, inputs: _Inputs, outcome: dict[str, Any]) -> Checked:
    first = next(iter(checkpoints(graph)), None)
    try:
        if first is None:
            verify(graph, graph, target=target, trials=2)
            return Checked(True, "Agrees with the interpreter on small random inputs.")
        original = graph_at(graph, first)
        own = target if uses_gpu(original) and target != "cpu" else _default_target(original)
        expected = _outcome(compile(original, own), inputs.fresh())
    except SdflowError as error:
        return (
            Checked(False, error.cause) if isinstance(error, Mismatch) else Checked(None, f"Not checked: {error.cause}")
        )
    reference = f"the graph after step {first}" if first else "the untransformed graph"
    difference = next(differences(outcome, expected), None)
    return (
        Checked(False, f"Differs from {reference}: {difference}.")
        if difference
        else Checked(True, f"Agrees with {reference}.")
    )


def _rate(count: int | None, seconds: float) -> float | None:
    return count / seconds if count and seconds else None


def _kernels(graph: ir.Graph, measured: Profile) -> Iterator[KernelTime]:
    owners = owners_in(graph, measured.compiled.graph)
    for kernel in measured.kernels:
        facts = {
            "emulated on the CPU": measured.compiled.target == "emulator",
            f"{kernel.launches} launches": kernel.launches > 1,
            f"{kernel.blocks} blocks of {kernel.threads}": kernel.threads,
            f"{kernel.registers} registers": kernel.registers,
            f"{kernel.shared_bytes} B shared": kernel.shared_bytes,
            f"{kernel.spill_bytes} B spilled": kernel.spill_bytes,
            f"{kernel.occupancy or 0:.0%} occupancy": kernel.occupancy,
        }
        details = ", ".join(text for text, known in facts.items() if known)
        yield KernelTime(owners.get(kernel.element_id, 0), kernel.name, kernel.seconds, kernel.bandwidth, details)


def _maps_alone(graph: ir.Graph, measured: Profile, sizes: Mapping[str, int]) -> Iterator[KernelTime]:
    """The CPU has no timers between maps, so each outermost one is timed as a graph of its own."""
    nodes = [n for n in graph.all(ir.Node) if isinstance(n, ir.Map | ir.LibraryNode) and not n.enclosing(ir.Map)]
    for node in nodes if len(nodes) <= _MOST_TIMED_ALONE and measured.compiled.target == "cpu" else ():
        with contextlib.suppress(SdflowError, IndexError, ValueError):  # it may depend on data that is not there
            if len(nodes) == 1 and not node.enclosing(ir.Loop):
                seconds, details = measured.seconds, ""
            else:
                alone = _alone(graph, node)
                inputs = random_inputs(alone, {n: v for n, v in sizes.items() if n in alone.symbols}, positive=True)
                seconds, details = (
                    sdflow.profile(compile(alone, "cpu"), **inputs).seconds,
                    "timed alone, on random data",
                )
            yield KernelTime(
                node.id, ir.title(node), seconds, _rate(value_at(cost_of(node).bytes, sizes), seconds), details
            )


def _alone(graph: ir.Graph, node: ir.Node) -> ir.Graph:
    assert isinstance(node.parent, ir.State)
    step = ir.clone(node.parent.step_of(node))
    tensors = {name: node.tensor(name) for name in sorted(step.uses.tensors)}
    axes = [loop.axis for loop in node.ancestors() if isinstance(loop, ir.Loop) and loop.axis]
    bounds = [limit for a in axes for limit in (at_least(a.index, a.range.start), less(a.index, a.range.stop))]
    bound = {*step.uses.symbols, *(axis.name for axis in axes)}
    return ir.Graph(
        graph.name,
        tuple(tensors),
        symbols={**graph.symbols, **dict.fromkeys(sorted(bound - graph.symbols.keys()), ir.Symbol())},
        assumptions=(*(a for a in graph.assumptions if not isinstance(a, ir.Aligned) or a.tensor in tensors), *bounds),
        device=graph.device,
        tensors=tensors,
        body=ir.StateGraph.of([step]),
    )
