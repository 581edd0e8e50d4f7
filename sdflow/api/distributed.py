"""Calling a program on distributed arrays, and choosing this rank's variant of a distributed graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from sdflow.api.compile import Compiled
from sdflow.api.dispatch import MOST_GRAPHS, Dispatcher, Resolved, compiling, kept
from sdflow.api.fingerprint import fingerprint
from sdflow.api.specs import leaves, mapped
from sdflow.api.variants import Sparsity
from sdflow.errors import Unsupported
from sdflow.ir import Graph
from sdflow.runtime.calling.signature import Binding, Signature
from sdflow.runtime.mpi.array import DistributedArray
from sdflow.runtime.mpi.ranks import Ranks
from sdflow.runtime.mpi.share import Share, ranks_for
from sdflow.runtime.mpi.stand_ins import StandIns, stood_for

_LONGEST_HALO = 256


@dataclass(frozen=True)
class _Distributed:
    traced: Graph  # kept, since its id is in the key
    graph: Graph
    signature: Signature
    fingerprint: str


class OverRanks:
    """A program's calls on some ranks. No other call affects its traces, so every rank comes to the same graph."""

    def __init__(self, program: Dispatcher, resolve: Callable[..., Resolved], ranks: Ranks) -> None:
        """`resolve` is the program's, with traces that are kept apart for these ranks."""
        self.program, self._resolve, self.ranks = program, resolve, ranks
        self._graphs: dict[Hashable, _Distributed] = {}

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        with self.ranks.preparing():
            resolved, distributed, share = self._share(args, kwargs)
            compiled, binding = self._select(resolved, distributed, share)
            result = share.run(compiled.executable(resolved.caller), binding, resolved.out, distributed.fingerprint)
        return resolved.finish(result)

    def variant(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Compiled:
        with self.ranks.preparing():
            compiled = self._select(*self._share(args, kwargs))[0]
            with self.ranks.together(f"asks for a variant of {compiled.signature.name}"):
                return compiled

    @staticmethod
    def as_whole(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        stand_ins = StandIns()

        def whole(value: Any) -> Any:
            return stand_ins.whole(value) if isinstance(value, DistributedArray) else value

        return mapped(whole, args), {name: mapped(whole, value) for name, value in kwargs.items()}

    def _share(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Resolved, _Distributed, Share]:
        resolved = self._resolve(*self.as_whole(args, kwargs))
        if resolved.sparsity != Sparsity():
            remedy = "Multiply each rank's rows of the matrix by a plain vector, and join the results with from_local."
            raise Unsupported("A sparse matrix cannot be used beside a distributed array.", remedy=remedy)
        values = {name: stood_for(array) for name, array in resolved.binding.arrays.items()}
        axes = {name: value.axis for name, value in values.items() if isinstance(value, DistributedArray)}
        with compiling():
            distributed = self._distributed(resolved.graph, axes, resolved.binding.symbols)
        share = Share(distributed.signature, {**values, **resolved.binding.symbols}, resolved.caller, self.ranks)
        resolved.caller.refuse_mixing()
        return dataclasses.replace(resolved, out=mapped(stood_for, resolved.out)), distributed, share

    def _select(self, resolved: Resolved, distributed: _Distributed, share: Share) -> tuple[Compiled, Binding]:
        with compiling():
            variants = self.program.variants_for(dataclasses.replace(resolved, graph=distributed.graph))
            return variants.select(share.binding)

    def _distributed(self, traced: Graph, axes: Mapping[str, int], sizes: Mapping[str, int]) -> _Distributed:
        """Distribute may rely on an array being longer than a halo, and chooses their depth by rough sizes."""
        rough = tuple((min(size, _LONGEST_HALO), size.bit_length()) for size in sizes.values())
        key = id(traced), tuple(axes.items()), rough
        if key not in self._graphs:
            from sdflow.transformations import Distribute
            from sdflow.transformations.auto import pipeline

            graph = traced.copy()
            graph.set_hints(sizes)
            graph = pipeline.distributed(graph, Distribute(axes, self.ranks.size))
            kept(self._graphs, key, _Distributed(traced, graph, Signature.of(graph), fingerprint(graph)), MOST_GRAPHS)
        return self._graphs[key]


def ranks_of_call(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Ranks | None:
    """None if no argument is distributed."""
    values = leaves({"all": mapped(lambda value: value, (*args, *kwargs.values()))}).values()
    return ranks_for(values) if any(isinstance(value, DistributedArray) for value in values) else None
