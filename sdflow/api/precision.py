"""Tell a wrong result from a differently rounded one.

Two right programs differ by more than a few roundings where the program itself amplifies them. How far is measured:
by a run in double precision, and by a run on inputs that are changed in their last bit.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from sdflow.api.compile import compile, uses_gpu
from sdflow.errors import SdflowError
from sdflow.ir import Cast, Const, DType, Element, Graph, Load, Port, Scalar, Tensor
from sdflow.ir.dtypes import FLOAT64, fields_of, kind_of, tuple_of
from sdflow.runtime.bench import Bench
from sdflow.runtime.calling.call import Call
from sdflow.runtime.tolerance import mismatch, tolerance

Outputs: TypeAlias = Mapping[str, Any]

_NOISE_MARGIN = 8
"""Another order of operations may round this many times worse than the two samples did."""


class Verdict(NamedTuple):
    """`rounding` is a difference that the inputs make too large to judge."""

    kind: Literal["agrees", "differs", "rounding"]
    difference: str = ""


def outputs_of(call: Call) -> Outputs:
    """What a call writes, by tensor. Its arguments stay as they are."""
    with contextlib.ExitStack() as stack:
        return Bench(call, stack).outputs()


class Reference:
    """`expected` is what `graph` gives for `inputs`. The further runs are made only if a result is in doubt."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Any], expected: Outputs) -> None:
        self._graph, self._inputs, self._expected = graph, inputs, expected
        self._length = max((getattr(value, "size", 1) for value in (*inputs.values(), *expected.values())), default=1)

    def judge(self, outputs: Outputs) -> Verdict:
        verdicts = [self._judge(name, outputs[name]) for name in self._expected if name in outputs]
        return min(verdicts, key=lambda v: ("differs", "rounding", "agrees").index(v.kind), default=Verdict("agrees"))

    def _judge(self, name: str, actual: Any) -> Verdict:
        expected = self._expected[name]
        if not (difference := mismatch(actual, expected, self._length)):
            return Verdict("agrees")
        difference, samples = f"in {name}, {difference}", [run[name] for run in self._other_runs]
        if not samples or actual.shape != expected.shape:
            return Verdict("differs", difference)
        if kind_of(actual.dtype) not in "fc" or any(sample.shape != expected.shape for sample in samples):
            is_steady = all(np.array_equal(sample, expected) for sample in samples)
            return Verdict("differs" if is_steady else "rounding", difference)
        noise = max(_distance(sample, expected) for sample in samples)
        if noise > tolerance(actual.dtype) ** 0.5:
            return Verdict("rounding", difference)
        is_close = _distance(actual, expected) <= _NOISE_MARGIN * noise + tolerance(actual.dtype, self._length)
        return Verdict("agrees") if is_close else Verdict("differs", difference)

    @cached_property
    def _other_runs(self) -> list[Outputs]:
        """Inputs on a device are not at hand, so with those there are none."""
        is_on_host = all(isinstance(value, np.ndarray | np.generic | int | float) for value in self._inputs.values())
        return list(self._runs()) if is_on_host else []

    def _runs(self) -> Iterator[Outputs]:
        rng = np.random.default_rng(0)
        trials = [(self._graph, {name: _nudged(value, rng) for name, value in self._inputs.items()})]
        if any(_wide(tensor.dtype) != tensor.dtype for tensor in self._graph.tensors.values()):
            wide = {name: _converted(value, self._graph.tensors.get(name)) for name, value in self._inputs.items()}
            trials.append((in_double_precision(self._graph), wide))
        for graph, inputs in trials:
            with contextlib.suppress(SdflowError, ArithmeticError, IndexError, ValueError):  # it proves nothing then
                yield outputs_of(compile(graph, "emulator" if uses_gpu(graph) else "cpu").prepare((), inputs))


def _distance(actual: Any, expected: Any) -> float:
    """The largest difference, relative to each element or to the typical one. Infinite if only one is finite."""
    actual, expected = (np.asarray(x).astype(_wide(x.dtype)).ravel() for x in (actual, expected))
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    sizes = np.abs(expected[finite])
    with np.errstate(all="ignore"):
        errors = np.abs(actual[finite] - expected[finite]) / np.maximum(sizes, sizes.mean() if sizes.size else 0)
    return float(np.nanmax(errors, initial=0))


def _nudged(value: Any, rng: np.random.Generator) -> Any:
    """Numbers that are given alone, like a rate or a limit, stay exact."""
    if not isinstance(value, np.ndarray) or not value.ndim or kind_of(value.dtype) not in "fc":
        return value
    nudged = value.copy(order="K")
    step = 2.0**-7 if value.dtype.kind == "V" else float(np.finfo(value.dtype).eps)
    nudged[...] = value * (1 + step * rng.integers(-1, 2, value.shape))
    return nudged


def _converted(value: Any, tensor: Tensor | None) -> Any:
    return value if tensor is None else np.asarray(value).astype(_wide(tensor.dtype), order="K")


def in_double_precision(graph: Graph) -> Graph:
    """A copy in which every float is a float64, and every complex number a complex128."""
    wide = graph.copy()
    wide.defaults = {}
    for element in list(wide.walk()):
        for name, value in element.properties().items():
            if name not in element.CHILDREN and (new := _retyped(value)) is not value:
                setattr(element, name, new)
    return wide


def _wide(dtype: DType) -> DType:
    if dtype.names:
        return tuple_of(*map(_wide, fields_of(dtype)))
    return {"f": FLOAT64, "c": np.dtype(np.complex128)}.get(kind_of(dtype), dtype)


def _retyped(value: Any) -> Any:
    """The same object if nothing in it changes."""
    if isinstance(value, np.dtype):
        return value if _wide(value) == value else _wide(value)
    if isinstance(value, Scalar):
        return value.map(_retyped_node)
    if type(value) is tuple:
        members = tuple(map(_retyped, value))
        return value if all(new is old for new, old in zip(members, value, strict=True)) else members
    if isinstance(value, dict):
        return {key: _retyped(member) for key, member in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, Element | type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        changed = {name: new for name, old in fields.items() if (new := _retyped(old)) is not old}
        return dataclasses.replace(value, **changed) if changed else value
    return value


def _retyped_node(node: Scalar) -> Scalar:
    return dataclasses.replace(node, dtype=_wide(node.dtype)) if isinstance(node, Const | Load | Port | Cast) else node
