"""The job that runs a graph, checks its results and times it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np

from sdflow import ir
from sdflow.analysis import validate
from sdflow.api.compile import Compiled, compile, uses_gpu
from sdflow.api.precision import Reference, Verdict, outputs_of
from sdflow.api.profile import profile
from sdflow.api.verify import named_values, verify
from sdflow.errors import Mismatch, SdflowError
from sdflow.gui.model.timeline import checkpoints, graph_at, state_key, state_keys
from sdflow.gui.model.times import Measurement
from sdflow.gui.work.arguments import Arguments, Kind, Request, default_target, taken_by, type_of
from sdflow.gui.work.measuring import measurements
from sdflow.gui.work.snapshots import shared_graph
from sdflow.ir.dtypes import kind_of
from sdflow.ir.graph import flatten_results

_SHOWN_VALUES = 8


class Value(NamedTuple):
    name: str
    type: str
    start: str


class Ran(NamedTuple):
    key: str
    sizes: dict[str, int]
    values: list[Value]


class Checked(NamedTuple):
    agrees: bool | None
    text: str


class Timed(NamedTuple):
    """`key` names a state of the history. A later report for it has more in it."""

    key: str
    measurement: Measurement


Report: TypeAlias = Ran | Timed | Checked


def run(text: str, request: Request) -> Iterator[Report]:
    graph = shared_graph(text)
    validate(graph)
    arguments, key = Arguments(graph, request), state_key(graph)
    compiled = compile(graph, arguments.target)
    results = _results(graph, compiled, taken_by(graph, arguments.fresh()))
    np.savez(request.output, **results)
    yield Ran(key, arguments.sizes, [_summary(name, value) for name, value in results.items()])
    growing = (Timed(key, measurement) for measurement in measurements(graph, compiled, arguments))
    yield next(growing)
    if request.check:
        yield _check(graph, compiled, arguments)
    yield from growing
    for count, earlier in enumerate(state_keys(graph, graph.history)[:-1]) if request.time_steps else ():
        with contextlib.suppress(SdflowError):  # a step may be out of reach, or not for this target
            past = graph_at(graph, count)
            seconds = profile(compile(past, arguments.target), **taken_by(past, arguments.fresh())).seconds
            yield Timed(earlier, Measurement(arguments.conditions, seconds))


def _results(graph: ir.Graph, compiled: Compiled, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The results under their tensors' names, and the arguments that were written."""
    signature = compiled.signature
    returned = compiled(**{n: v for n, v in inputs.items() if n in signature.tensors or n in signature.symbols})
    results = dict(named_values("result", returned))
    names = [result.tensor for result in flatten_results(graph.results)]
    named = dict(zip(names, results.values(), strict=True)) if len(names) == len(results) else results
    return named | {name: inputs[name] for name in signature.written if name in graph.arguments}


def _summary(name: str, value: Any) -> Value:
    array = np.asarray(value)
    shown = [f"{x:.6g}" if array.dtype.kind in "fc" else str(x) for x in array.flat[:_SHOWN_VALUES]]
    return Value(name, type_of(array), ", ".join(shown + ["…"] * (array.size > _SHOWN_VALUES)))


def _check(graph: ir.Graph, compiled: Compiled, arguments: Arguments) -> Checked:
    first = next(iter(checkpoints(graph)), None)
    try:
        if first is None:
            verify(graph, graph, target=compiled.target, trials=2)
            return Checked(True, "Agrees with the interpreter on small random inputs.")
        verdict = _verdict(graph_at(graph, first), compiled, arguments)
    except Mismatch as error:
        return Checked(False, error.cause)
    except SdflowError as error:
        return Checked(None, f"Not checked: {error.cause}")
    reference = f"the graph after step {first}" if first else "the untransformed graph"
    if verdict.kind == "rounding":
        return Checked(None, "Not checked: on these inputs the program magnifies its rounding errors. Load your own.")
    if verdict.kind == "differs":
        return Checked(False, f"Differs from {reference}: {verdict.difference}.")
    return Checked(True, f"Agrees with {reference}.")


def _verdict(original: ir.Graph, compiled: Compiled, arguments: Arguments) -> Verdict:
    """On the first kind of random inputs for which the program is finite and steady, or else on the last."""
    own_target = compiled.target if uses_gpu(original) and compiled.target != "cpu" else default_target(original)
    before = compile(original, own_target)
    for kind in get_args(Kind):
        inputs = taken_by(original, arguments.fresh(kind))
        expected = outputs_of(before.prepare((), inputs))
        actual = outputs_of(compiled.prepare((), taken_by(compiled.graph, arguments.fresh(kind))))
        verdict = Reference(original, inputs, expected).judge(actual)
        is_finite = all(np.isfinite(x).all() for x in expected.values() if kind_of(x.dtype) in "fc")
        if is_finite and verdict.kind != "rounding":
            break
    return verdict
