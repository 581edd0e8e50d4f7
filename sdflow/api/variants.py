"""The compiled variants of one traced graph, in memory and on disk."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sdflow.api.compile import Build, Compiled, checked_guards, uses_gpu
from sdflow.api.fingerprint import fingerprint
from sdflow.api.generality import Choice, Generality
from sdflow.api.progress import progress
from sdflow.api.schedules import as_recipe
from sdflow.errors import Refused, SdflowError
from sdflow.ir import Aligned, Device, Graph, Record, Storage
from sdflow.runtime.build import cache
from sdflow.runtime.calling.arrays import DeviceArray, address_of
from sdflow.runtime.calling.libraries import ALIGNMENT
from sdflow.runtime.calling.signature import ArgumentError, Binding

GPU_TARGETS = ("cuda", "emulator")


def alignments(binding: Binding) -> tuple[Aligned, ...]:
    """How each array is aligned. A poor alignment is stated too, so that no plan assumes a better one."""
    arrays = binding.arrays.items()
    return tuple(Aligned(name, math.gcd(address_of(x) if x.size else 0, ALIGNMENT)) for name, x in arrays if x.ndim)


@dataclass(frozen=True)
class Sparsity:
    """What a call knows of the index arrays of its sparse operands.

    trusted   those whose facts are sure to hold
    borrowed  those that their owner may change between calls, which the kernels check as they read them
    spacings  what a plan depends on, besides sizes
    """

    trusted: tuple[str, ...] = ()
    borrowed: tuple[str, ...] = ()
    spacings: tuple[tuple[int | None, ...], ...] = ()

    def sizes(self, graph: Graph) -> frozenset[str]:
        tensors = [graph.tensors[name] for name in (*self.trusted, *self.borrowed)]
        return frozenset().union(*(t.symbols | (t.facts.within.symbols if t.facts.within else set()) for t in tensors))

    def checked(self, graph: Graph) -> tuple[Graph, tuple[str, ...]]:
        """The graph to emit, and the arguments whose facts a call need not check."""
        from sdflow.transformations.index_checks import with_index_checks

        checking = with_index_checks(graph, self.borrowed) if self.borrowed else None
        return (graph, self.trusted) if checking is None else (checking, self.trusted + self.borrowed)


@dataclass(frozen=True)
class Recipe:
    """How a traced graph becomes the graph of a variant.

    device_numbers  the 0-d arguments that are on the device; others are passed by value
    is_scheduled    whether the graph stays as it is after the user's `steps`
    plans           a tuner's, pickled
    """

    target: str
    device: Device
    choice: Choice
    alignments: tuple[Aligned, ...]
    device_numbers: tuple[str, ...]
    hints: tuple[tuple[str, int], ...]
    is_scheduled: bool = False
    steps: tuple[Record, ...] = ()
    plans: bytes = b""

    def with_plans(self, plans: Mapping[int, Any]) -> Recipe:
        return dataclasses.replace(self, plans=_pickled(plans))

    def specialized(self, traced: Graph) -> Graph:
        from sdflow.transformations import Specialize

        graph = traced.copy()
        graph.device = self.device
        graph.set_hints(dict(self.hints))
        graph.assume(*self.choice.conditions, *self.alignments)
        if self.steps:
            as_recipe(self.steps).replay(graph)
        if self.choice.exact:
            Specialize(dict(self.choice.exact)).apply(graph)
        return graph

    def optimize(self, specialized: Graph) -> Graph:
        from sdflow.transformations import SetStorage, optimize
        from sdflow.transformations.auto.pipeline import fill_defaults

        if self.is_scheduled and self.target == "cpu" and uses_gpu(specialized):
            raise SdflowError(f"The schedule of {specialized.name} is for a GPU.", remedy='Use target="cuda".')
        if self.is_scheduled:
            graph = fill_defaults(specialized, self.target)
        else:
            graph = optimize(specialized, self.target, plans=pickle.loads(self.plans) if self.plans else None)
        for name in self.device_numbers:
            with contextlib.suppress(Refused):  # the host needs it, so it is fetched at each call
                SetStorage(Storage.GPU_GLOBAL).apply(graph, name)
        return graph


class Variants:
    def __init__(
        self,
        graph: Graph,
        target: str,
        device: Device,
        sparsity: Sparsity | None = None,
        is_scheduled: bool = False,
        steps: tuple[Record, ...] = (),
    ) -> None:
        self.graph, self.target, self.device = graph, target, device
        self._sparsity, self.is_scheduled, self._steps = sparsity or Sparsity(), is_scheduled, steps
        self.name = cache.digest(
            fingerprint(graph), target, device, self._sparsity, is_scheduled, steps, cache.version()
        )
        self.generality = Generality(graph, target in GPU_TARGETS, self._sparsity.sizes(graph))
        self._compiled: dict[object, list[Compiled]] = {}

    def all(self) -> list[Compiled]:
        return [compiled for group in self._compiled.values() for compiled in group]

    def select(self, binding: Binding) -> tuple[Compiled, Binding]:
        """A variant for a call, compiled if need be. Plans add assumptions, so one key may have several."""
        recipe = self.recipe(binding)
        group = self._compiled.setdefault((recipe.choice, recipe.alignments, recipe.device_numbers), [])
        values: Mapping[str, Any] = {**binding.arrays, **binding.symbols}
        for compiled in group:
            try:
                return compiled, compiled.signature.bind(values)
            except ArgumentError:
                continue
        group.append(self._tuned_or_planned(recipe, binding))
        return group[-1], group[-1].signature.bind(values)

    def recipe(self, binding: Binding) -> Recipe:
        choice = Choice(()) if self.target == "interpreter" else self.generality.choose(binding.symbols)
        aligned = alignments(binding) if self.target in GPU_TARGETS else ()
        on_device = [name for name, x in binding.arrays.items() if isinstance(x, DeviceArray) and not x.ndim]
        numbers = tuple(on_device) if self.target == "cuda" else ()
        hints = tuple(sorted({**binding.symbols, **dict(choice.hints)}.items()))
        return Recipe(self.target, self.device, choice, aligned, numbers, hints, self.is_scheduled, self._steps)

    def compile(self, recipe: Recipe) -> Compiled:
        """A warm cache saves optimising and emitting, and the imports that they need."""
        if self.target == "interpreter":
            return Compiled(Build.of(self.graph, self.target, checked_guards(self.graph)), self.graph.copy)
        name = f"{cache.digest(self.name, _stable(recipe))}.build"
        if stored := cache.read(name):
            return Compiled(pickle.loads(stored), lambda: self._final(recipe, recipe.specialized(self.graph))[0])
        graph = recipe.specialized(self.graph)
        guards = checked_guards(graph)
        with progress(f"optimising {graph.name}"):
            graph, unchecked = self._final(recipe, graph)
            build = Build.of(graph, self.target, guards)
        build = dataclasses.replace(build, signature=build.signature.without_facts(unchecked))
        cache.write(name, pickle.dumps(build))
        return Compiled(build, graph.copy)

    def keep_plans(self, binding: Binding, plans: Mapping[int, Any]) -> None:
        """Makes a tuner's plans those of this device and class of sizes, here and in later processes."""
        cache.write(self._plans_name(binding), _pickled(plans))
        self._compiled.clear()

    def kept_plans(self, binding: Binding) -> bytes | None:
        return cache.read(self._plans_name(binding))

    def _final(self, recipe: Recipe, specialized: Graph) -> tuple[Graph, tuple[str, ...]]:
        return self._sparsity.checked(recipe.optimize(specialized))

    def _plans_name(self, binding: Binding) -> str:
        return f"{cache.digest(self.name, list(map(str, self.generality.size_class(binding.symbols))))}.plans"

    def _tuned_or_planned(self, recipe: Recipe, binding: Binding) -> Compiled:
        """Plans that were tuned on other sizes of the class may not fit these."""
        if plans := self.kept_plans(binding):
            try:
                compiled = self.compile(dataclasses.replace(recipe, plans=plans))
                compiled.signature.bind({**binding.arrays, **binding.symbols})
                return compiled
            except SdflowError:
                pass
        return self.compile(recipe)


def _pickled(plans: Mapping[int, Any]) -> bytes:
    return pickle.dumps(dict(plans)) if plans else b""


def _stable(recipe: Recipe) -> object:
    return (
        recipe.choice.exact,
        list(map(str, recipe.choice.conditions)),
        recipe.alignments,
        recipe.device_numbers,
        recipe.hints,
        recipe.plans,
    )
