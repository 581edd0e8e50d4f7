"""`sdflow.program`: a NumPy function that is traced, optimised and compiled when it is called."""

from __future__ import annotations

import functools
import inspect
import linecache
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from sdflow.api.call_traces import CallTracer
from sdflow.api.callbacks import keep_callbacks
from sdflow.api.compile import Compiled
from sdflow.api.dispatch import Dispatcher, Resolved, compiling, kept
from sdflow.api.gradients.recording import allow_in_graph, is_recorded
from sdflow.api.objects import Opener, objects_in, require_separate, without_items
from sdflow.api.parameters import note_parameters
from sdflow.api.schedules import Schedule, as_recipe, needs_gpu, steps_of
from sdflow.api.sparse_arguments import SparseArguments, sparsity_of
from sdflow.api.specs import Path, described, kind, leaves, mapped, with_buffers
from sdflow.api.variants import alignments
from sdflow.errors import SdflowError, Unsupported
from sdflow.frontend.arrays.arguments import Converted, Opened, Spec, Structured, condensed
from sdflow.frontend.arrays.errstate import STATE, raising
from sdflow.frontend.python.calls import plain_function, signature_of, unbound
from sdflow.frontend.python.interface import sees_symbol
from sdflow.frontend.python.tracing import Traced, trace
from sdflow.ir import Graph
from sdflow.ir.defaults import MOST_ELEMENTS, Default
from sdflow.ir.dtypes import INT64
from sdflow.runtime.calling.arrays import DeviceArray, is_writable
from sdflow.runtime.calling.call import split_options
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.libraries import ALIGNMENT
from sdflow.runtime.calling.shortcuts import Finish, Terms, Watched
from sdflow.runtime.calling.signature import ArgumentError, Binding, Signature
from sdflow.runtime.memory import planning_for
from sdflow.symbolic import Condition

if TYPE_CHECKING:
    from sdflow.api.distributed import OverRanks

_MOST_KINDS, _MOST_TRACES_OF_A_KIND, _MOST_DERIVED = 256, 32, 256


@overload
def program(function: Callable[..., Any], /, *, target: str | None = None, schedule: Schedule = None) -> Program: ...
@overload
def program(*, target: str | None = None, schedule: Schedule = None) -> Callable[[Callable[..., Any]], Program]: ...
def program(
    function: Callable[..., Any] | None = None, /, *, target: str | None = None, schedule: Schedule = None
) -> Any:
    """Makes a function a program; with or without parentheses, it is a decorator.

    The default target follows the arguments of each call: "cuda" for device arrays, and otherwise "cpu".
    A `schedule`, which is a Recipe or a saved graph's path, takes the optimiser's place.
    """
    make = functools.partial(Program, target=target, schedule=schedule)
    return make if function is None else make(function)


@dataclass(frozen=True)
class Trace:
    traced: Traced
    signature: Signature

    def values(self, given: Mapping[Path, Any], more: Mapping[str, Any], caller: Caller) -> dict[str, Any]:
        """By the graph's names. `more` has them already: symbols, and the buffers of arrays that overlap."""
        arrays = {**self.traced.captured, **{name: read() for name, read in self.traced.rebound.items()}}
        captured = {name: caller.view(array, captured=True) for name, array in arrays.items()}
        live = {name: number.read() for name, number in self.traced.live.items()}
        return {**{name: given[path] for name, path in self.traced.inputs.items()}, **more, **captured, **live}


@dataclass(frozen=True)
class _Head:
    """A function's parameters. A notebook that reloads a module gives its functions new defaults in place."""

    signature: inspect.Signature
    identities: tuple[tuple[Callable[[], object], object], ...]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> _Head:
        signature, function = signature_of(function), unbound(function).func
        names = [name for name in ("__code__", "__defaults__", "__kwdefaults__") if getattr(function, name, None)]
        readers = [functools.partial(getattr, function, name) for name in names]
        return cls(signature, tuple((read, read()) for read in readers))

    def is_current(self) -> bool:
        return all(read() is value for read, value in self.identities)

    def watching(self, traced: Traced) -> Watched:
        """The trace watches the code itself. It is also good for just one choice of floating-point errors."""
        own, errors = (*self.identities[1:], (STATE.get, STATE.get())), raising()
        identities = None if traced.identities is None else traced.identities + own
        return Watched(identities, lambda: self.is_current() and traced.is_current() and raising() == errors)


class Program(Dispatcher):
    """Call it as the function, with `out=` and `stream=` besides."""

    def __init__(self, function: Callable[..., Any], target: str | None = None, schedule: Schedule = None) -> None:
        function = plain_function(function)
        if not callable(function):
            raise SdflowError(
                f"program takes a function, not {type(function).__name__}.",
                remedy='Pass the target by name: target="cuda".',
            )
        functools.update_wrapper(self, function if isinstance(function, types.FunctionType) else unbound(function).func)
        self.__sdflow_function__ = function
        self._head = _Head.of(function)
        if isinstance(function, types.FunctionType):  # its file may be edited before the first call
            linecache.getlines(function.__code__.co_filename, function.__globals__)
        self._traces: dict[Hashable, list[Trace]] = {}
        self._call_tracers = {views: CallTracer(function, views) for views in (False, True)}
        self._opener = Opener()
        self._by_ranks: dict[object, OverRanks] = {}
        self.is_scheduled, self.steps = schedule is not None, steps_of(schedule)
        super().__init__(target or ("cuda" if needs_gpu(self.steps) else None))
        allow_in_graph(self)

    @property
    def schedule(self) -> Schedule:
        return as_recipe(self.steps) if self.is_scheduled else None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<program {self._name}{self._parameters}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function has given its name to the program, so the program goes by that name."""
        name = getattr(self.__sdflow_function__, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if "cloudpickle" in sys.modules and (found is not self or self.__module__ == "__main__"):
            from sdflow.api.shipping import shipped

            return shipped(Program, self.__sdflow_function__, self.target, self.schedule)
        return name if found is self else (Program, (self.__sdflow_function__, self.target, self.schedule))

    def to_graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph as written, for example arguments, or else from the function's annotations."""
        if not args and not kwargs and any(p.default is p.empty for p in self._parameters.parameters.values()):
            traced = trace(self.__sdflow_function__, None)
            traced.graph.defaults = self._defaults(traced.graph, traced.inputs, traced.captured)
            defaults = {n: 0 if p.default is p.empty else p.default for n, p in self._parameters.parameters.items()}
            note_parameters(traced.graph, defaults, traced.inputs)
            return traced.graph.copy()
        if over_ranks := self._over_ranks(args, kwargs):
            args, kwargs = over_ranks.as_whole(args, kwargs)
        resolved = self.resolve(args, kwargs, reuse=False)
        graph = resolved.graph
        graph.assume(*(aligned for aligned in alignments(resolved.binding) if aligned.bytes < ALIGNMENT))
        graph.defaults = self._defaults(graph, resolved.paths, resolved.caller.captured(resolved.binding.arrays))
        keep_callbacks(graph, resolved.binding.arrays)
        note_parameters(graph, self._bound(args, self._split_options(kwargs)[0], defaults=True), resolved.paths)
        return graph.copy()

    def _defaults(self, graph: Graph, paths: Mapping[str, Path], captured: Mapping[str, Any]) -> dict[str, Default]:
        """So that the graph can be called as the function is. A default of another type would mean another graph."""
        on_host = {name: x for name, x in captured.items() if isinstance(x, np.ndarray)}
        values: dict[str, Any] = {
            name: x for name, x in on_host.items() if x.flags.c_contiguous and x.size <= MOST_ELEMENTS
        }
        declared = leaves({name: mapped(lambda x: x, p.default) for name, p in self._parameters.parameters.items()})
        for name, path in paths.items():
            wanted = graph.tensors[name].dtype if name in graph.tensors else INT64
            if isinstance(value := declared.get(path), int | float | complex) and np.asarray(value).dtype == wanted:
                values[name] = value
        return {name: Default.of(value) for name, value in values.items()}

    def resolve_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Resolved:
        try:
            return self.resolve(args, kwargs, for_call=True)
        except _NotOpened:
            self._opener.is_on = False
            return self.resolve(args, kwargs, for_call=True)

    def resolve(
        self,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        reuse: bool = True,
        apart: Hashable = None,
        for_call: bool = False,
    ) -> Resolved:
        """Calls share traces only if they have the same `apart`."""
        named, out, stream = self._split_options(kwargs)
        caller, symbols = Caller(stream), self._symbols_among(named)
        sparse, bound = SparseArguments(caller, self.target), self._bound(args, named, defaults=True)
        opened = self._opener.opened(bound) if for_call else bound
        are_opened = opened is not bound
        opened, unread = without_items(opened, self._unread if for_call and self._opener.is_on else ())
        values = {name: mapped(functools.partial(sparse.view, name), condensed(x)) for name, x in opened.items()}
        caller.refuse_mixing()
        specs = {name: mapped(lambda x: described(x, caller.methods_of(x)), value) for name, value in values.items()}
        given = leaves(values)
        if for_call:
            apart = self._call_tracers[out is None and caller.library.has_views]
        with compiling(), _as_attempt(are_opened or bool(unread)):
            found, binding = self._trace(specs, given, symbols, caller, reuse, apart)
            if found.traced.needs_arguments or are_opened:
                require_separate(bound, found.traced, are_opened, unread)
            compared = [path for name, path in found.traced.inputs.items() if name in found.traced.compared]
            if apart_from_others := self._written(found, given) + compared:
                arrays = {path: x for path, x in given.items() if isinstance(x, np.ndarray | DeviceArray)}
                specs, buffers = with_buffers(specs, arrays, apart_from_others)
                if buffers:
                    found, binding = self._trace(specs, given, symbols | buffers, caller, reuse, apart)
                    for name in buffers.keys() & found.traced.graph.result_tensors:
                        caller.name_buffer(buffers[name])
        found.signature.check_writes(binding.arrays)
        traced = found.traced
        conditions = tuple(assumption for assumption in traced.graph.assumptions if isinstance(assumption, Condition))
        numbers = {name: (live.read, live.kind(_bound_number(binding, name))) for name, live in traced.live.items()}
        numbers |= {name: (read, read()) for name, read in traced.rebound.items()}
        terms = Terms(conditions, binding.symbols, self._head.watching(traced), numbers, _finish(traced, bound))
        if traced.needs_arguments or are_opened:
            admit = functools.partial(self._admit, traced, are_opened, frozenset(unread))
            terms = replace(terms, admit=admit, opened=[*(objects_in(bound) if are_opened else ()), *unread.values()])
        defaults = (bound[name] for name in bound.keys() - self._bound(args, named, defaults=False))
        is_converted = any(isinstance(x, Converted) and not isinstance(x, Opened | Structured) for x in values.values())
        repeatable = sparse.are_as_given and not (
            is_converted or compared or symbols or any(map(_can_change, defaults))
        )
        return Resolved(
            traced.graph, binding, caller, out, traced.inputs, terms, sparsity_of(traced, given), repeatable
        )

    @property
    def _unread(self) -> frozenset[Path]:
        return self._call_tracers[False].unread | self._call_tracers[True].unread

    def _admit(
        self, traced: Traced, are_opened: bool, unread: frozenset[Path], /, *args: Any, **kwargs: Any
    ) -> Finish | Literal[False]:
        """What a shortcut's key cannot tell: which containers a call has, and whether they are separate."""
        bound = self._bound(args, self._split_options(kwargs)[0], defaults=True)
        try:
            require_separate(bound, traced, are_opened, unread)
        except Unsupported:
            return False
        return _finish(traced, bound)

    @property
    def _parameters(self) -> inspect.Signature:
        if not self._head.is_current():
            self._head = _Head.of(self.__sdflow_function__)
        return self._head.signature

    def variant(self, /, *args: Any, **kwargs: Any) -> Compiled:
        over_ranks = self._over_ranks(args, kwargs)
        return over_ranks.variant(args, kwargs) if over_ranks else super().variant(*args, **kwargs)

    def _call_in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_recorded((*args, *kwargs.values())):
            from sdflow.api.gradients.pytorch import call_recorded

            return call_recorded(
                self.__sdflow_function__, functools.partial(program_for, target=self.target), args, kwargs
            )
        over_ranks = self._over_ranks(args, kwargs)
        try:
            return over_ranks.call(args, kwargs) if over_ranks else super()._call_in_full(args, kwargs)
        except Unsupported as refusal:  # it names the user's line, to which our own frames add nothing
            raise refusal.with_traceback(None) from None

    def _over_ranks(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> OverRanks | None:
        """For a call with a distributed array, which cannot exist before its module is loaded."""
        if "sdflow.runtime.mpi.array" not in sys.modules:
            return None
        from sdflow.api.distributed import OverRanks, ranks_of_call

        ranks = ranks_of_call(args, kwargs)
        if ranks and self.is_scheduled:
            remedy = "Leave the schedule out, or compile a graph to which Distribute was applied."
            raise SdflowError(f"{self._name} has a schedule, so it takes no distributed arrays.", remedy=remedy)
        resolve = functools.partial(self.resolve, apart=ranks)
        return self._by_ranks.setdefault(ranks, OverRanks(self, resolve, ranks)) if ranks else None

    @property
    def _name(self) -> str:
        return str(getattr(self, "__name__", "function"))

    def _named(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self._bound(args, self._split_options(kwargs)[0], defaults=False)

    def _split_options(self, kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Any, Any]:
        """A wrapper that takes `**kwargs` passes `out` on, if the function that it wraps has it."""
        own = self._parameters.parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values()):
            return split_options(kwargs, (*own, *inspect.signature(self.__sdflow_function__).parameters))
        return split_options(kwargs, own)

    def _symbols_among(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords that are no parameters, but name sizes that were declared with `sdflow.symbol`."""
        return {
            name: x for name, x in kwargs.items() if name not in self._parameters.parameters and self._has_symbol(name)
        }

    def _has_symbol(self, name: str) -> bool:
        function = unbound(self.__sdflow_function__).func
        return isinstance(function, types.FunctionType) and sees_symbol(function, name)

    def _bound(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], defaults: bool) -> dict[str, Any]:
        symbols = self._symbols_among(kwargs)
        try:
            bound = self._parameters.bind(*args, **{name: x for name, x in kwargs.items() if name not in symbols})
        except TypeError as error:
            raise ArgumentError(f"{self._name}(): {error}.") from None
        if defaults:
            bound.apply_defaults()
        return bound.arguments

    def _trace(
        self,
        specs: Mapping[str, Spec],
        given: Mapping[Path, Any],
        more: Mapping[str, Any],
        caller: Caller,
        reuse: bool,
        apart: Hashable,
    ) -> tuple[Trace, Binding]:
        """An earlier trace that is good for these values, or else a new one."""
        key = apart, raising(), *map(kind, specs.values())
        traces = kept(self._traces, key, [], _MOST_KINDS) if reuse and _is_hashable(key) else []
        traces[:] = [earlier for earlier in traces[-_MOST_TRACES_OF_A_KIND:] if earlier.traced.is_current()]
        for earlier in traces:
            try:
                return earlier, earlier.signature.unify(earlier.values(given, more, caller))
            except ArgumentError:
                continue
        sizes = {name: int(x) for name, x in more.items() if isinstance(x, int | np.integer)}
        tracer = apart.trace if isinstance(apart, CallTracer) else functools.partial(trace, self.__sdflow_function__)
        with planning_for(caller.gpu if self.target_for(caller) == "cuda" else None):
            traced = tracer(specs, sizes)
        new = Trace(traced, Signature.of(traced.graph))
        binding = new.signature.unify(new.values(given, more, caller))
        traces.append(new)
        return new, binding

    def _written(self, found: Trace, given: Mapping[Path, Any]) -> list[Path]:
        paths = [path for name, path in found.traced.inputs.items() if name in found.signature.written]
        arrays = [path for path in paths if isinstance(given[path], np.ndarray | DeviceArray)]
        for path in arrays:
            if not is_writable(given[path]):
                raise ArgumentError(f"{self._name} writes to {path[0]}, which is read-only.", remedy="Pass a copy.")
        return arrays


def _finish(traced: Traced, arguments: Mapping[str, Any]) -> Finish:
    if traced.repack and traced.needs_arguments:
        return functools.partial(traced.repack, arguments=arguments)
    return traced.repack


class _NotOpened(Exception):
    """The function needs its objects and lists as they are: as constants, say, or to run properties on the host."""


@contextmanager
def _as_attempt(is_one: bool) -> Iterator[None]:
    try:
        yield
    except SdflowError:
        if is_one:
            raise _NotOpened from None
        raise


def program_for(wrapper: Callable[..., Any], target: str | None) -> Program:
    """`grad(f)(x)` is often written in a loop, and should not trace at each turn."""
    try:
        return _cached_program(wrapper, target)
    except TypeError:  # a callable object that cannot be hashed
        return Program(wrapper, target)


_cached_program = functools.lru_cache(_MOST_DERIVED)(Program)


def _bound_number(binding: Binding, name: str) -> Any:
    return binding.symbols[name] if name in binding.symbols else np.asarray(binding.arrays[name])[()]


def _can_change(value: object) -> bool:
    """A shortcut would keep what a default list or dict holds now."""
    return isinstance(value, list | dict) or (isinstance(value, tuple) and any(map(_can_change, value)))


def _is_hashable(key: object) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True
