"""`sdflow.compile`: a graph, as it stands, made callable."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sdflow.api.parameters import as_arguments, is_data
from sdflow.api.progress import progress
from sdflow.codegen.abi import Failure, Module
from sdflow.errors import MissingDependency, SdflowError
from sdflow.ir import Device, Graph, Map, Schedule, Scope, Storage
from sdflow.ir.graph import require_graph
from sdflow.runtime.build import cache
from sdflow.runtime.calling.call import Call, split_options
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.shortcuts import Leaves, Terms, WithShortcuts, native
from sdflow.runtime.calling.signature import Guards, Signature
from sdflow.runtime.cpu.host import host_device
from sdflow.runtime.executables import Executable, Interpreted, OnHost
from sdflow.runtime.sparse.kinds import has_sparse

TARGETS = ("cpu", "cuda", "emulator", "interpreter")


def compile(graph: Graph, target: str | None = None) -> Compiled:
    """Compiles a graph without optimising it. What it leaves unset is filled in on a copy.

    The default target is "cuda" for a graph that is scheduled or stored on a GPU, and otherwise "cpu".
    """
    require_graph(graph, "compile")
    target = checked_target(target or ("cuda" if uses_gpu(graph) else "cpu"))
    if target == "cpu" and uses_gpu(graph):
        raise SdflowError(
            f"{graph.name} is scheduled for a GPU.",
            remedy='Use target="cuda" or target="emulator", or take it to the CPU with optimize(graph, "cpu").',
        )
    graph = graph.copy()
    graph.device = device_for(graph, target)
    if any(node.schedule == Schedule.MPI_RANK for node in graph.all(Map)):
        from sdflow.transformations import Distribute

        Distribute().apply(graph)
    guards = checked_guards(graph)
    if target != "interpreter":
        from sdflow.transformations.auto.pipeline import fill_defaults

        fill_defaults(graph, target)
    compiled = Compiled(Build.of(graph, target, guards), functools.partial(Graph.copy, graph))
    if target != "cuda":
        compiled.executable(Caller())
    return compiled


def checked_target(target: str) -> str:
    if target not in TARGETS:
        raise SdflowError(f"There is no target {target!r}.", remedy=f"Use one of {', '.join(TARGETS)}.")
    return target


def device_for(graph: Graph, target: str) -> Device:
    """This machine's GPU; or the device that the graph was planned for, or else this machine's processor."""
    if target == "cuda":
        with contextlib.suppress(MissingDependency):  # its source can be read without a GPU
            return Caller().gpu().device
        return graph.device
    return host_device() if graph.device == Device() else graph.device


def checked_guards(graph: Graph) -> Guards:
    """Validates a graph, and returns what its sizes must satisfy for its accesses to be in bounds."""
    from sdflow.analysis import bounds_guards, validate

    validate(graph)
    return tuple(
        (guard.condition, Failure(guard.error, guard.message, guard.location)) for guard in bounds_guards(graph)
    )


def uses_gpu(graph: Graph) -> bool:
    scheduled = any(node.has_gpu_schedule for node in graph.all(Map))
    tensors = (tensor for scope in graph.all(Scope) for tensor in scope.tensors.values())
    return scheduled or any(tensor.storage == Storage.GPU_GLOBAL for tensor in tensors)


@dataclasses.dataclass(frozen=True)
class Build:
    """All that running a graph needs, as plain data. The interpreter has no module."""

    target: str
    signature: Signature
    module: Module | None

    @classmethod
    def of(cls, graph: Graph, target: str, guards: Guards) -> Build:
        """For a graph that has nothing left to fill in."""
        if target == "interpreter":
            return cls(target, Signature.of(graph, guards), None)
        from sdflow.codegen import emit

        module = emit(graph)  # which validates it
        return cls(target, Signature.of(graph, guards), module)


class Compiled(WithShortcuts):
    """A compiled graph. It takes arguments by position or name, symbols by name or by shapes, `out=` and `stream=`."""

    def __init__(self, build: Build, make_graph: Callable[[], Graph]) -> None:
        self.target, self.signature = build.target, build.signature
        self._build, self._make_graph = build, make_graph
        self._executable: Executable | None = None
        super().__init__()

    def __repr__(self) -> str:
        return f"<compiled {self.signature.name}({', '.join(self.signature.arguments)}) for {self.target}>"

    def _repr_html_(self) -> str | None:
        return self.graph._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._build, functools.partial(Graph.copy, self.graph))

    @functools.cached_property
    def graph(self) -> Graph:
        """A copy of the graph that the code was made from."""
        return self._make_graph()

    @property
    def module(self) -> Module:
        """The generated code, with its kernels and the graph element behind each line."""
        if self._build.module is None:
            raise SdflowError("The interpreter has no generated code.", remedy="Compile for another target.")
        return self._build.module

    @property
    def source(self) -> str:
        """The CUDA of the kernels, if there are any, and then the C++ of the host."""
        return "\n".join(filter(None, (self.module.device_source, self.module.host_source)))

    @property
    def source_path(self) -> Path:
        """A file in the cache that holds `source`."""
        suffix = ".cu" if self.module.device_source else ".cpp"
        return cache.text_file(cache.digest(self.source) + suffix, self.source)

    @property
    def ptx(self) -> str:
        """The kernels as NVRTC compiles them for the graph's device."""
        from sdflow.runtime.gpu.cubins import cubin_of

        return cubin_of(self.module.device_source, self.graph.device).ptx if self.module.kernels else ""

    def executable(self, caller: Caller) -> Executable:
        """Builds and loads the code, once."""
        if self._executable is None:
            with progress("building the code"):
                self._executable = self._load(caller)
        return self._executable

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """A call that is bound and checked, but has not run."""
        values, caller, out = self._viewed(args, kwargs)
        if self.signature.distribution:
            from sdflow.runtime.mpi.share import binding_alone

            return Call(self.executable(caller), caller, binding_alone(self.signature, values, caller), out)
        binding = self.signature.bind(values)
        return Call(self.executable(caller), caller, binding, out)

    def _taken_apart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
        """The values by name, if the call has any that the graph does not take as they are."""
        if has_sparse(args, kwargs):
            from sdflow.api.index_operands import by_parts

            return by_parts(self.graph, args, kwargs)
        own = split_options(kwargs, self.signature.arguments)[0]
        return None if all(map(is_data, (*args, *own.values()))) else as_arguments(self.graph, args, kwargs)

    def _viewed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Caller, Any]:
        if (parts := self._taken_apart(args, kwargs)) is not None:
            args, kwargs = (), parts
        named, out, stream = split_options(kwargs, (*self.signature.arguments, *self.signature.symbols))
        caller = Caller(stream)
        given, defaults = self.signature.named(args, named), self.signature.defaults
        values = {name: caller.view(value, captured=value is defaults.get(name)) for name, value in given.items()}
        if len({tensor.storage for tensor in self.signature.inputs if tensor.ndim}) == 1:
            caller.refuse_mixing()
        return values, caller, out

    def _call_on_ranks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from sdflow.runtime.mpi.share import Share, ranks_for

        ranks = ranks_for((*args, *kwargs.values()))
        with ranks.preparing():
            values, caller, out = self._viewed(args, kwargs)
            share = Share(self.signature, values, caller, ranks)
            return share.run(self.executable(caller), share.binding, out)

    def _load(self, caller: Caller) -> Executable:
        if self.target == "interpreter":
            return Interpreted(self.signature, self._make_graph())
        if self.target != "emulator":
            native.start()
        if self.target == "cpu":
            return OnHost(self.signature, self.module)
        from sdflow.runtime.gpu.executables import Emulated, OnDevice

        if self.target == "emulator":
            return Emulated(self.signature, self.module)
        return OnDevice.for_gpu(self.signature, self.module, caller.gpu().device)

    def _call_in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.signature.distribution:
            return self._call_on_ranks(args, kwargs)
        if (values := self._taken_apart(args, kwargs)) is not None:
            return self.prepare((), values).run()
        call = self.prepare(args, kwargs)
        result = call.run()
        self._learn(call, args, kwargs, self._sources, Terms())
        return result

    def _sources(self, leaves: Leaves) -> dict[str, int]:
        named = split_options(leaves.kwargs, (*self.signature.arguments, *self.signature.symbols))[0]
        return {**dict(zip(self.signature.arguments, leaves.args, strict=False)), **named}
