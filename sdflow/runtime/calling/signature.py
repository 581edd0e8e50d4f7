"""What a graph asks of its caller, and the binding of one call's values to it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from sdflow.codegen.abi import Failure
from sdflow.errors import SdflowError
from sdflow.ir import Aligned, Assumption, Distribution, Graph, IndexFacts, Results, Symbol, Tensor
from sdflow.ir.dtypes import dtype_name, kind_of
from sdflow.runtime.calling.arrays import Array, DeviceArray, has_strides, is_writable, overlap, overlaps_itself
from sdflow.symbolic import Condition, Expr

Guards: TypeAlias = tuple[tuple[Condition, Failure], ...]

_KINDS_THAT_FIT = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc", "t": "t"}
_INT64 = range(-(2**63), 2**63)


class ArgumentError(SdflowError, TypeError, ValueError):
    """The values of a call do not fit the program."""


@dataclass(frozen=True)
class Binding:
    """The arrays and symbols of one call."""

    arrays: Mapping[str, Array]
    symbols: Mapping[str, int]


@dataclass(frozen=True)
class Signature:
    """A graph's interface, without its body. `needed` are the symbols that must have a value.

    A call that breaks an assumption needs another graph. One that breaks a guard is in error, as it would be in NumPy.
    """

    name: str
    arguments: tuple[str, ...]
    tensors: Mapping[str, Tensor]
    symbols: Mapping[str, Symbol]
    needed: tuple[str, ...]
    assumptions: tuple[Assumption, ...]
    results: Results
    written: tuple[str, ...]
    guards: Guards
    defaults: Mapping[str, Any]
    distribution: Distribution | None = None

    @classmethod
    def of(cls, graph: Graph, guards: Guards = ()) -> Signature:
        names = dict.fromkeys(name for name in graph.arguments + graph.result_tensors if name in graph.tensors)
        tensors = {name: graph.tensors[name] for name in names}
        conditions = [assumption for assumption in graph.assumptions if isinstance(assumption, Condition)]
        conditions += [condition for condition, _ in guards]
        ranges = [tensor.facts.within for tensor in tensors.values() if tensor.facts.within]
        used = graph.uses.symbols.union(graph.arguments, *(c.symbols for c in conditions), *(r.symbols for r in ranges))
        return cls(
            graph.name,
            graph.arguments,
            tensors,
            dict(graph.symbols),
            tuple(name for name in graph.symbols if name in used),
            graph.assumptions,
            graph.results,
            tuple(name for name in names if name in graph.body.uses.changes or name not in graph.arguments),
            guards,
            graph.default_values(),
            graph.distribution,
        )

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor for name, tensor in self.tensors.items() if name in self.arguments]

    @property
    def outputs(self) -> list[Tensor]:
        """The results that are not arguments."""
        return [tensor for name, tensor in self.tensors.items() if name not in self.arguments]

    @functools.cached_property
    def whole(self) -> Signature:
        """That of all the ranks together."""
        if self.distribution is None:
            return self
        own, extents = self.distribution.symbols, (partition.extent for partition in self.distribution.partitions)
        tensors = {name: tensor.unblocked() for name, tensor in self.tensors.items()}
        needed = frozenset(self.needed).union(*(e.symbols for e in extents), *(t.symbols for t in tensors.values()))
        symbols = {name: symbol for name, symbol in self.symbols.items() if name not in own}
        assumptions = tuple(a for a in self.assumptions if isinstance(a, Aligned) or a.symbols.isdisjoint(own))
        names = tuple(name for name in symbols if name in needed)
        return replace(
            self, tensors=tensors, symbols=symbols, needed=names, assumptions=assumptions, guards=(), distribution=None
        )

    def without_facts(self, names: Collection[str]) -> Signature:
        """For arguments whose contents have been checked already, or are checked by the code."""
        bare = {name: replace(self.tensors[name], facts=IndexFacts()) for name in names}
        return replace(self, tensors={**self.tensors, **bare})

    def alignment(self, name: str) -> int:
        """What a tensor's address is assumed to be a multiple of."""
        return math.lcm(*(a.bytes for a in self.assumptions if isinstance(a, Aligned) and a.tensor == name))

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The values of a call by name."""
        if len(args) > len(self.arguments):
            raise self._error(f"takes {len(self.arguments)} arguments by position, but {len(args)} were given.")
        values = dict(zip(self.arguments, args, strict=False))
        for name, value in kwargs.items():
            if name in values:
                raise self._error(f"got two values for {name}.")
            if name not in self.arguments and name not in self.symbols:
                known = ", ".join(dict.fromkeys((*self.arguments, *self.symbols)))
                raise self._error(f"has no argument or symbol {name}.", f"It has: {known}.")
            values[name] = value
        values = {**self.defaults, **values}
        if missing := [tensor.name for tensor in self.inputs if tensor.name not in values]:
            raise self._error(f"needs a value for {', '.join(missing)}.")
        return values

    def bind(self, values: Mapping[str, Any]) -> Binding:
        """Finds the symbols, and checks what the graph assumes, but for alignment and the contents of index tensors."""
        binding = self.unify(values)
        self.check_writes(binding.arrays)
        return binding

    def unify(self, values: Mapping[str, Any]) -> Binding:
        """As `bind`, without the checks on written arrays."""
        arrays = {tensor.name: self._array(tensor, values[tensor.name]) for tensor in self.inputs}
        symbols = {name: self._integer(name, values[name]) for name in self.symbols if name in values}
        self._solve(arrays, symbols)
        for name, array in arrays.items():
            self._check_layout(self.tensors[name], array, symbols)
        self._check_assumptions(symbols)
        return Binding(arrays, symbols)

    def _array(self, tensor: Tensor, value: Any) -> Array:
        wanted = dtype_name(tensor.dtype)
        if isinstance(value, int | float | complex | np.generic) and tensor.ndim == 0:
            kind = "i" if type(value) is int else kind_of(np.asarray(value).dtype)
            if kind not in _KINDS_THAT_FIT[kind_of(tensor.dtype)]:
                raise self._error(f"takes {tensor.name} as {wanted}, which cannot hold {value!r}.")
            return np.array(value, tensor.dtype)
        if not isinstance(value, np.ndarray | DeviceArray):
            is_distributed = type(value).__name__ == "DistributedArray"
            remedy = "Apply Distribute to the graph, or gather the array." if is_distributed else "Use np.asarray."
            raise self._error(f"takes {tensor.name} as an array, not as {type(value).__name__}.", remedy)
        if value.dtype != tensor.dtype:
            raise self._error(f"takes {tensor.name} as {wanted}, not as {value.dtype}.", "Convert it with astype.")
        if value.ndim != tensor.ndim:
            raise self._error(f"takes {tensor.name} with {tensor.ndim} dimensions, not with shape {value.shape}.")
        return value

    def _integer(self, name: str, value: Any) -> int:
        try:
            number = operator.index(value)
        except TypeError:
            raise self._error(f"takes {name} as an integer, not as {type(value).__name__}.") from None
        if number not in _INT64:
            raise OverflowError(f"{self.name} takes {name} as a 64-bit integer, which cannot hold {number}.")
        return number

    def _solve(self, arrays: Mapping[str, Array], symbols: dict[str, int]) -> None:
        equations = list(self._equations(arrays))
        while unknown := [name for name in self.needed if name not in symbols]:
            found = next(filter(None, (solution(zero, symbols) for zero in equations)), None)
            if found is None:
                raise self._error(f"cannot tell {unknown[0]} from its arguments.", f"Pass {unknown[0]}=... by name.")
            symbols[found[0]] = found[1]

    def _equations(self, arrays: Mapping[str, Array]) -> Iterator[Expr]:
        """Expressions that should be zero, the most telling first: a stride that is never used may be anything."""
        strides: dict[bool, list[Expr]] = {True: [], False: []}
        for name, array in arrays.items():
            tensor = self.tensors[name]
            yield from (extent - actual for extent, actual in zip(tensor.shape, array.shape, strict=True))
            for stride, actual, extent in zip(tensor.strides or (), array.strides, array.shape, strict=False):
                strides[extent > 1 and array.size > 0].append(stride - actual // array.dtype.itemsize)
        yield from strides[True]
        yield from (a.value for a in self.assumptions if isinstance(a, Condition) and a.relation == "==")
        yield from strides[False]

    def _check_layout(self, tensor: Tensor, array: Array, symbols: Mapping[str, int]) -> None:
        shape, strides = layout_of(tensor, symbols)
        if array.shape != shape:
            declared = f"({', '.join(map(str, tensor.shape))})"
            worked_out = f" = {shape}" if any(extent.symbols for extent in tensor.shape) else ""
            raise self._error(f"takes {tensor.name} with shape {declared}{worked_out}, not {array.shape}.")
        if not has_strides(array, strides):
            raise self._error(
                f"takes {tensor.name} with strides {strides}, not {array.strides}.",
                "Pass a copy in that layout, or make the graph from an example like this one.",
            )

    def _check_assumptions(self, symbols: Mapping[str, int]) -> None:
        for name, value in symbols.items():
            if value < 0 and self.symbols[name].nonnegative:
                raise self._error(f"assumes {name} >= 0, but {name} = {value}.")
        remedy = "Make the graph from arguments like these, or call the program, which compiles for each case."
        for assumption in self.assumptions:
            if isinstance(assumption, Condition) and not assumption.holds(symbols):
                actual = ", ".join(f"{name} = {symbols[name]}" for name in sorted(assumption.symbols))
                raise self._error(f"assumes {assumption}, but {actual}.", remedy)

    def check_writes(self, arrays: Mapping[str, Array]) -> None:
        for name in self.written:
            if name not in arrays:
                continue
            if not is_writable(arrays[name]):
                raise self._error(f"writes to {name}, which is read-only.", "Pass a copy.")
            if overlaps_itself(arrays[name]):
                raise self._error(f"writes to {name}, whose elements overlap one another.", "Pass a copy.")
            for other, array in arrays.items():
                if other != name and overlap(arrays[name], array):
                    raise self._error(f"writes to {name}, which overlaps {other}.", "Pass a copy of one of them.")

    def _error(self, cause: str, remedy: str = "") -> ArgumentError:
        return ArgumentError(f"{self.name} {cause}", remedy=remedy)


def layout_of(tensor: Tensor, symbols: Mapping[str, int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape, and the strides in bytes."""
    shape = tuple(max(extent.evaluate(symbols), 0) for extent in tensor.shape)
    return shape, tuple(stride.evaluate(symbols) * tensor.dtype.itemsize for stride in tensor.layout)


def solution(zero: Expr, known: Mapping[str, int]) -> tuple[str, int] | None:
    """The value of the one unknown symbol of a linear equation. One that is not exact fails a later check."""
    unknown = [name for name in zero.symbols if name not in known]
    slope = zero.coefficient(unknown[0]) if len(unknown) == 1 else None
    if slope is None or slope.evaluate(known) == 0:
        return None
    return unknown[0], -zero.evaluate({**known, unknown[0]: 0}) // slope.evaluate(known)
