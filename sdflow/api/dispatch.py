"""What programs of both front ends share: from a call's values to a compiled variant, and to its shortcuts."""

from __future__ import annotations

import functools
import os
import threading
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sdflow.api.compile import Compiled, checked_target
from sdflow.api.generality import creeping
from sdflow.api.specs import Path, leaves, mapped
from sdflow.api.variants import Sparsity, Variants
from sdflow.ir import Device, Graph, Record
from sdflow.runtime.calling.call import Call
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.shortcuts import Leaves, Terms, WithShortcuts, native
from sdflow.runtime.calling.signature import Binding
from sdflow.runtime.cpu.host import host_device
from sdflow.runtime.sparse.kinds import has_sparse

MOST_GRAPHS = 256


@dataclass(frozen=True)
class Resolved:
    """A call's values, matched with a graph.

    paths       where in the call each argument of the graph is found
    terms       on which a shortcut may repeat the call, and what makes its results from the graph's
    repeatable  false if the values were converted or checked in a way that a shortcut would skip
    """

    graph: Graph
    binding: Binding
    caller: Caller
    out: Any
    paths: Mapping[str, Path]
    terms: Terms
    sparsity: Sparsity = field(default_factory=Sparsity)
    repeatable: bool = True

    def finish(self, results: Any) -> Any:
        return self.terms.finish(results) if self.terms.finish else results


class Dispatcher(WithShortcuts):
    """A callable that finds a graph for its arguments, and compiles variants of it."""

    is_scheduled = False
    """Whether its graphs are compiled as they stand, after its `steps`."""
    steps: tuple[Record, ...] = ()

    def __init__(self, target: str | None) -> None:
        self.target = target and checked_target(target)
        self._variants: dict[Hashable, Variants] = {}
        self._variants_of_graph: dict[Hashable, tuple[Graph, Variants]] = {}
        self._first_sizes: list[Mapping[str, int]] = []
        super().__init__()

    @abstractmethod
    def resolve(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Resolved: ...

    def resolve_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Resolved:
        """For the graph that a call runs. Its results may mean little before `Resolved.finish`."""
        return self.resolve(args, kwargs)

    @abstractmethod
    def _named(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The values of a call by parameter, without options and defaults."""

    @property
    def variants(self) -> tuple[Compiled, ...]:
        """What has been compiled so far."""
        return tuple(compiled for variants in self._variants.values() for compiled in variants.all())

    def _repr_html_(self) -> str | None:
        """A notebook shows the latest variant. Before the first call there is none, and it shows the text."""
        return self.variants[-1]._repr_html_() if self.variants else None

    def variant(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """The compiled graph that a call with these arguments runs."""
        resolved = self.resolve_call(args, kwargs)
        with compiling():
            return self.variants_for(resolved).select(resolved.binding)[0]

    def target_for(self, caller: Caller) -> str:
        return self.target or ("cuda" if caller.on_device else "cpu")

    def variants_for(self, resolved: Resolved) -> Variants:
        """A graph that is traced again, after a global has changed back, finds its old variants."""
        target = self.target_for(resolved.caller)
        device: Device = resolved.caller.gpu().device if target == "cuda" else host_device()
        if target in ("cpu", "cuda"):
            native.start()
        key = id(resolved.graph), target, device, resolved.sparsity
        if key not in self._variants_of_graph:
            variants = Variants(resolved.graph, target, device, resolved.sparsity, self.is_scheduled, self.steps)
            variants = kept(self._variants, variants.name, variants, MOST_GRAPHS)
            kept(self._variants_of_graph, key, (resolved.graph, variants), MOST_GRAPHS)
        variants = self._variants_of_graph[key][1]
        self._watch_growth(variants, resolved.binding.symbols)
        return variants

    def _watch_growth(self, variants: Variants, symbols: Mapping[str, int]) -> None:
        """The first two sizes tell whether they creep up. They may have different graphs."""
        if len(self._first_sizes) < 2 and symbols not in self._first_sizes:
            self._first_sizes.append(symbols)
            if len(self._first_sizes) == 2 and (growing := creeping(*self._first_sizes)):
                variants.generality.expect_growth(symbols, growing)

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """A call that is compiled, bound and checked, but has not run."""
        return self._prepared(self.resolve_call(args, kwargs))

    def _prepared(self, resolved: Resolved) -> Call:
        with compiling():
            compiled, binding = self.variants_for(resolved).select(resolved.binding)
            return Call(compiled.executable(resolved.caller), resolved.caller, binding, resolved.out)

    def _call_in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        resolved = self.resolve_call(args, kwargs)
        call, terms = self._prepared(resolved), resolved.terms
        if has_sparse(args, kwargs):
            terms = replace(terms, explain=self._diagnose)
        try:
            results = call.run()
        except (IndexError, ValueError):
            self._diagnose(*args, **kwargs)
            raise
        if resolved.repeatable:
            self._learn(call, args, kwargs, functools.partial(self._sources, resolved.paths), terms)
        return resolved.finish(results)

    def _sources(self, paths: Mapping[str, Path], numbered: Leaves) -> dict[str, int]:
        named = self._named(numbered.args, numbered.kwargs)
        positions = leaves({name: mapped(lambda position: position, value) for name, value in named.items()})
        return {name: positions[path] for name, path in paths.items() if path in positions}

    def _diagnose(self, /, *args: Any, **kwargs: Any) -> None:
        """A kernel that meets a broken sparse structure cannot say much."""
        if has_sparse(args, kwargs):
            from sdflow.runtime.sparse.fitting import diagnose

            diagnose(self._named(args, kwargs))


def kept(table: dict[Hashable, Any], key: Hashable, value: Any, most: int) -> Any:
    """As `setdefault`, in a table that drops its oldest entry when it is full."""
    if key not in table and len(table) >= most:
        del table[next(iter(table))]
    return table.setdefault(key, value)


_lock = threading.RLock()


def compiling() -> threading.RLock:
    """Tracing and optimising hold the GIL anyway, and a second thread should not compile what the first is."""
    return _lock


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


# A child must not inherit half a compile, with the locks and pipes that it holds.
os.register_at_fork(before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_renew_lock)
