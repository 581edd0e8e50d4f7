"""The arguments of a run: from files where there are any, and random otherwise."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from sdflow.api.compile import uses_gpu
from sdflow.api.inputs import random_inputs
from sdflow.errors import SdflowError
from sdflow.gui.model.source import source_of
from sdflow.gui.work.loading import random_operands, values_in
from sdflow.gui.work.sizes import chosen_sizes
from sdflow.ir import Graph
from sdflow.ir.dtypes import dtype_name, kind_of
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.signature import Signature

Kind: TypeAlias = Literal["signed", "positive", "small"]

TARGET_NAMES = {"cpu": "CPU", "cuda": "GPU", "emulator": "GPU emulator", "interpreter": "Interpreter"}
_SLOW_TARGETS = ("interpreter", "emulator")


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


def default_target(graph: Graph) -> str:
    if not uses_gpu(graph):
        return "cpu"
    try:
        Caller().gpu()
    except SdflowError:
        return "emulator"
    return "cuda"


class Arguments:
    def __init__(self, graph: Graph, request: Request) -> None:
        found = {name: array for path in request.files for name, array in values_in(path, graph).items()}
        self._graph, self._seed, self.target = graph, request.seed, request.target or default_target(graph)
        self._take(found, request.sizes)
        if generated := random_operands(graph, found, self.sizes, request.sizes, request.seed):
            self._take(found | generated, request.sizes)
        self._files = [path.name for path in request.files]

    @property
    def conditions(self) -> str:
        """What a time depends on, besides the graph."""
        graph, sizes = self._graph, self.sizes
        arrays = (f"{t.name}{[extent.evaluate(sizes) for extent in t.shape]}" for t in graph.argument_tensors if t.ndim)
        numbers = (f"{name} = {sizes[name]}" for name in graph.arguments if name in sizes)
        return "  ·  ".join(filter(None, (TARGET_NAMES[self.target], ", ".join([*arrays, *numbers]), *self._files)))

    def fresh(self, kind: Kind = "signed") -> dict[str, Any]:
        """Densities and logarithms want `positive` values, and a network's weights `small` ones."""
        inputs = random_inputs(self._graph, self.sizes, self._seed, positive=kind == "positive")
        given = self._graph.defaults.keys() | self._loaded.keys()
        for name, array in inputs.items():
            if kind == "small" and name not in given and np.ndim(array) and kind_of(array.dtype) in "fc":
                array[...] = array / max(len(array), 1) ** 0.5
        for name, number in self._example_numbers().items():
            inputs[name][...] = number
        for name, array in self._loaded.items():
            if (array.dtype, array.shape) != (inputs[name].dtype, inputs[name].shape):
                raise SdflowError(f"{name} must be {type_of(inputs[name])}, but the file has {type_of(array)}.")
            inputs[name][...] = array
        return inputs

    def _example_numbers(self) -> dict[str, Any]:
        """A rate or a tolerance keeps the value that the function was opened with."""
        source, numbers = source_of(self._graph), {}
        for tensor in self._graph.argument_tensors:
            if source and not tensor.ndim and tensor.name in source.examples:
                with contextlib.suppress(ValueError, TypeError, SyntaxError, OverflowError):
                    numbers[tensor.name] = np.array(ast.literal_eval(source.examples[tensor.name]), tensor.dtype).item()
        return numbers

    def _take(self, found: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
        graph = self._graph
        self._loaded = {name: array for name, array in found.items() if name in graph.tensors}
        given = {**sizes, **{name: int(value) for name, value in found.items() if name in graph.symbols}}
        self.sizes = chosen_sizes(graph, given | self._sizes_from_shapes(given), self.target in _SLOW_TARGETS)

    def _sizes_from_shapes(self, given: Mapping[str, int]) -> dict[str, int]:
        signature = Signature.of(self._graph).whole
        if self._loaded and all(tensor.name in self._loaded for tensor in signature.inputs):
            with contextlib.suppress(SdflowError):
                unshaped = {n: v for n, v in given.items() if all(n not in t.symbols for t in signature.inputs)}
                return dict(signature.unify(self._loaded | unshaped).symbols)
        pairs = (zip(self._graph.tensors[name].shape, a.shape, strict=False) for name, a in self._loaded.items())
        return {extent.name: size for shape in pairs for extent, size in shape if extent.name}


def taken_by(graph: Graph, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """An earlier or a later graph of a history may have other symbols."""
    return {name: value for name, value in inputs.items() if name in graph.tensors or name in graph.symbols}


def type_of(array: Any) -> str:
    return dtype_name(array.dtype) + (str(list(array.shape)) if array.ndim else "")
