"""What a command works on: a graph file or a Python function, with the values that were given for it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from sdflow.api.check import check
from sdflow.api.compile import Compiled, checked_target, compile, device_for, uses_gpu
from sdflow.api.files import load
from sdflow.api.index_program import IndexProgram
from sdflow.api.inputs import random_inputs, random_values, sizes_from_shapes
from sdflow.api.modules import import_file, users_errors
from sdflow.api.program import Program
from sdflow.api.schedules import as_recipe
from sdflow.api.variants import Variants
from sdflow.cli.output import suggestion
from sdflow.cli.values import Shaped, read_values
from sdflow.errors import Refusal, SdflowError
from sdflow.frontend.python.calls import plain_function
from sdflow.ir import Graph
from sdflow.runtime.calling.arrays import DeviceArray
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.signature import Binding, Signature

_GRAPH_SUFFIXES = (".sdflow", ".sdflow.gz", ".sdflowz", ".json")
_FUNCTION = re.compile(r"(?P<module>.+\.py)(?::(?P<name>[\w.]+))?|(?P<dotted>[\w.]+):(?P<member>[\w.]+)", re.DOTALL)


@dataclass(frozen=True)
class Job:
    """A graph with a value for each argument, by the graph's names. `reference` is the plain function's call."""

    graph: Graph
    inputs: Mapping[str, Any]
    reference: Callable[[], Any] | None = None

    def binding(self) -> Binding:
        """For a distributed graph, that of this rank."""
        signature = Signature.of(self.graph)
        if signature.distribution is None:
            return signature.bind(self.inputs)
        from sdflow.runtime.mpi.share import Share, ranks_for

        return Share(signature, self.inputs, Caller(), ranks_for(self.inputs.values())).binding


class Subject:
    """A graph from a file, or one that a module has made."""

    optimized_by_default = False

    def __init__(self, graph: Graph, words: Sequence[str], unread: bool = False) -> None:
        self._graph = graph
        known = tuple(dict.fromkeys((*graph.arguments, *graph.symbols)))
        self._given = read_values(words, graph.arguments, known, graph.name, unread)

    @functools.cached_property
    def graph(self) -> Graph:
        """As it was written. Sizes that were given are its hints."""
        return _hinted(self._graph, self._given)

    def refusals(self) -> list[Refusal]:
        """All that keeps a function from having a graph."""
        return []

    def job(self, random: bool, seed: int) -> Job:
        """With `random`, arguments that have no value get one. A type alone always does."""
        return Job(self.graph, _completed(self.graph, self._given, random, seed))

    def target(self, chosen: str | None) -> str:
        return checked_target(chosen or ("cuda" if uses_gpu(self.graph) else "cpu"))

    def optimizes(self, chosen: bool | None) -> bool:
        return self.optimized_by_default if chosen is None else chosen

    def prepared(self, target: str | None, optimize: bool | None) -> Graph:
        """The graph, optimised for all sizes if that is asked for or usual."""
        from sdflow import transformations
        from sdflow.analysis import validate

        chosen = self.target(target)
        if not self.optimizes(optimize):
            return self.graph
        validate(self.graph)
        return transformations.optimize(self.graph.copy(), chosen, device_for(self.graph, chosen))

    def compiled(self, job: Job, target: str | None, optimize: bool | None) -> Compiled:
        """Optimised code is what a program would run for these values, and shares its cache and its tuning."""
        if not self.optimizes(optimize):
            return compile(job.graph, self.target(target))
        return self.variants(job, target).select(job.binding())[0]

    def variants(self, job: Job, target: str | None) -> Variants:
        chosen = self.target(target)
        return Variants(job.graph, chosen, device_for(job.graph, chosen))


class Function(Subject):
    """Its types come from the values, and from its annotations where there are none."""

    optimized_by_default = True

    def __init__(self, function: Callable[..., Any], words: Sequence[str], unread: bool = False) -> None:
        self._program = function if isinstance(function, Program) else Program(function)
        self._function = self._program.__sdflow_function__
        self._signature = inspect.signature(self._function)
        self._parameters = {
            name: parameter
            for name, parameter in self._signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        self._name = getattr(self._function, "__name__", "function")
        self._given = read_values(words, tuple(self._parameters), None, self._name, unread)

    @functools.cached_property
    def graph(self) -> Graph:
        if self._missing() and not self._given.keys() & self._parameters.keys():
            return _hinted(self._annotated(), self._given)
        args, kwargs = self._call(self._arguments(True, None))
        with users_errors():
            return self._program.to_graph(*args, **kwargs)

    def refusals(self) -> list[Refusal]:
        if self._missing():  # only the annotations say what it takes
            return []
        args, kwargs = self._call(self._arguments(True, None))
        with users_errors():
            return check(self._program, *args, **kwargs)

    def job(self, random: bool, seed: int) -> Job:
        args, kwargs = self._call(self._arguments(random, seed))
        with users_errors():
            resolved = self._program.resolve(args, kwargs)
        inputs = {**resolved.binding.arrays, **resolved.binding.symbols}
        return Job(resolved.graph, inputs, functools.partial(self._function, *args, **kwargs))

    def target(self, chosen: str | None) -> str:
        return checked_target(chosen or self._program.target or "cpu")

    def prepared(self, target: str | None, optimize: bool | None) -> Graph:
        if self._program.is_scheduled and self.optimizes(optimize):
            return as_recipe(self._program.steps).replay(self.graph.copy())
        return super().prepared(target, optimize)

    def variants(self, job: Job, target: str | None) -> Variants:
        chosen, program = self.target(target), self._program
        return Variants(job.graph, chosen, device_for(job.graph, chosen), None, program.is_scheduled, program.steps)

    def _missing(self) -> list[str]:
        return [name for name, p in self._parameters.items() if p.default is p.empty and name not in self._given]

    def _annotated(self) -> Graph:
        try:
            with users_errors():
                return self._program.to_graph()
        except SdflowError as error:
            unknown = [name for name in self._missing() if self._parameters[name].annotation is inspect.Parameter.empty]
            if not unknown:
                raise
            remedy = f"Give {unknown[0]}=FILE.npy or '{unknown[0]}=float32[64,128]', or annotate it."
            raise SdflowError(f"The type of {unknown[0]!r} is not known.", error.location, remedy) from None

    def _arguments(self, random: bool, seed: int | None) -> dict[str, Any]:
        """New arrays each time. Without a seed only their types matter."""
        values = {name: value for name, value in self._given.items() if name in self._parameters}
        if missing := self._missing():
            if not random:
                raise _no_value(self._name, missing)
            graph = self._annotated()
            own = {n: v for n, v in self._given.items() if n not in self._parameters or n in graph.arguments}
            made = _completed(_hinted(graph, own), own, True, seed or 0)
            values |= {name: _as_annotated(made[name], self._parameters[name].annotation) for name in missing}
        elif strays := [name for name in self._given if name not in self._parameters]:
            remedy = suggestion(strays[0], self._parameters) or f"It has: {', '.join(self._parameters)}."
            raise SdflowError(f"{self._name} has no argument {strays[0]}.", remedy=remedy)
        rng = None if seed is None else np.random.default_rng(seed)
        extents = [n for value in values.values() for n in getattr(value, "shape", ()) if n > 1]
        return {name: _fresh(value, min(extents, default=2), rng) for name, value in values.items()}

    def _call(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        bound = inspect.BoundArguments(self._signature, arguments)
        bound.apply_defaults()
        return bound.args, bound.kwargs


def open_subject(
    place: str, words: Sequence[str] | None = None, unread: bool = False, grad: str | None = None
) -> Subject:
    """`place` is a graph file, `file.py:name`, `package.module:name`, or a file with just one function."""
    match = _FUNCTION.fullmatch(place)
    if match is None or (match["dotted"] and os.path.exists(place)):
        return Subject(_gradient_of_graph(load(place), grad), words or (), unread)
    module = imported(match["module"] or match["dotted"])
    found = _member(module, match["name"] or match["member"], match["module"] or match["dotted"])
    if isinstance(found, Graph | IndexProgram):
        graph = found if isinstance(found, Graph) else found.to_graph()
        return Subject(_gradient_of_graph(graph, grad), words or (), unread)
    if not callable(found):
        raise SdflowError(f"{place} is a {type(found).__name__}, not a function or a graph.")
    return Function(found if grad is None else _gradient_of_function(found, grad), words or (), unread)


def _gradient_of_graph(graph: Graph, names: str | None) -> Graph:
    if names is not None:
        from sdflow.transformations import Differentiate

        Differentiate(inputs=tuple(names.split(","))).apply(graph := graph.copy())
    return graph


def _gradient_of_function(function: Callable[..., Any], names: str) -> Program:
    from sdflow.api.gradients.functions import grad

    parameters = list(inspect.signature(plain_function(function)).parameters)
    for name in names.split(","):
        if name not in parameters:
            raise SdflowError(f"There is no argument {name}.", remedy=f"There are: {', '.join(parameters)}.")
    positions = [parameters.index(name) for name in names.split(",")]
    return grad(function, positions if len(positions) > 1 else positions[0])


def check_graph_file(path: Path | None) -> None:
    """An output's name is checked before the work, and so that a slip does not overwrite a source file."""
    if path is not None and not path.name.lower().endswith(_GRAPH_SUFFIXES):
        raise SdflowError(f"{path} is no name for a graph file.", remedy="End it in .sdflow or .sdflow.gz.")


def imported(name: str) -> ModuleType:
    """A file, or a module that can be found from the current folder. What it prints goes to standard error."""
    if name.endswith(".py") and not os.path.isfile(name):
        raise SdflowError(f"Cannot read {name}: No such file.")
    with users_errors(importing=True), contextlib.redirect_stdout(sys.stderr):
        if name.endswith(".py"):
            return import_file(Path(name))
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise SdflowError(f"There is no module {name}.", remedy="For a file, write NAME.py:FUNCTION.") from None


def _member(module: ModuleType, name: str | None, shown: str) -> object:
    own = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, Program | IndexProgram | Graph)
        or (inspect.isfunction(value) and value.__module__ == module.__name__)
    }
    listing = f"It has: {', '.join(own)}." if own else "It has no function."
    if name is None:
        candidates: list[object] = [
            value for value in own.values() if isinstance(value, Program | IndexProgram)
        ] or list(own.values())
        if len(candidates) != 1:
            raise SdflowError(f"Name a function, as in {shown}:NAME.", remedy=listing)
        return candidates[0]
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise SdflowError(f"{shown} has no function {name}.", remedy=suggestion(name, own) or listing) from None


def _hinted(graph: Graph, given: Mapping[str, Any]) -> Graph:
    if not given:
        return graph
    if strays := [name for name in given if name not in graph.arguments and name not in graph.symbols]:
        raise SdflowError(f"{graph.name} has no size {strays[0]}.", remedy=f"It has: {', '.join(graph.symbols)}.")
    sizes, graph = _sizes(graph, given), graph.copy()
    graph.set_hints(sizes)
    return graph


def _sizes(graph: Graph, given: Mapping[str, Any]) -> dict[str, int]:
    sizes = {name: value for name, value in given.items() if name in graph.symbols}
    for name, value in sizes.items():
        if not isinstance(value, int | np.integer) or not -(2**63) <= value < 2**63:
            raise SdflowError(f"{graph.name} takes {name} as a 64-bit integer, not as {value!r}.")
        if value < 0 and graph.symbols[name].nonnegative:
            raise SdflowError(f"{graph.name} assumes {name} >= 0, but {name} = {value}.")
    shapes = {
        name: value.shape for name, value in given.items() if isinstance(value, np.ndarray | DeviceArray | Shaped)
    }
    return sizes_from_shapes(graph, shapes, {name: int(value) for name, value in sizes.items()})


def _completed(graph: Graph, given: Mapping[str, Any], random: bool, seed: int) -> dict[str, Any]:
    inputs = {name: value for name, value in given.items() if not isinstance(value, Shaped)}
    missing = [
        name for name in graph.arguments if name in graph.tensors and name not in {*given, *graph.default_values()}
    ]
    if missing and not random:
        raise _no_value(graph.name, missing)
    for name, value in inputs.items():
        if isinstance(value, np.ndarray) and name in graph.tensors:
            inputs[name] = value.copy(order="C" if graph.tensors[name].strides is None else "K")
    if not random and len(inputs) == len(given):
        return inputs
    sizes = _sizes(graph, given)
    try:
        made = random_inputs(graph, graph.hints | sizes, seed)
    except SdflowError:  # the example's other sizes need not go with those that were given
        made = random_inputs(graph, sizes, seed)
    for name, value in given.items():
        if isinstance(value, Shaped) and Shaped(made[name].dtype, made[name].shape) != value:
            raise SdflowError(f"{graph.name} takes {graph.tensors[name]}, not {value.dtype}{list(value.shape)}.")
    return made | inputs


def _no_value(owner: str, missing: Sequence[str]) -> SdflowError:
    remedy = f"Give {missing[0]}=FILE.npy or a number, or use --random."
    return SdflowError(f"{owner} needs a value for {', '.join(missing)}.", remedy=remedy)


def _as_annotated(value: Any, annotation: object) -> Any:
    """Python's own numbers take the type of the arrays that they meet."""
    is_python = annotation in (float, complex, "float", "complex")
    return value.item() if is_python else value[()] if isinstance(value, np.ndarray) and not value.ndim else value


def _fresh(value: Any, index_bound: int, rng: np.random.Generator | None) -> Any:
    if isinstance(value, np.ndarray):
        return value if rng is None else value.copy(order="K")
    if not isinstance(value, Shaped):
        return value
    array = np.zeros(value.shape, value.dtype)
    if rng is not None:
        array[...] = random_values(value.dtype, value.shape, index_bound, False, rng)
    return array
