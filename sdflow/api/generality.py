"""How much a variant may assume about sizes: everything at first, and less about those that keep changing."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from sdflow.ir import Graph, Scope
from sdflow.symbolic import Condition, at_least, equal, less, sym

# A general variant serves the values between two of these, so that its plan suits them all.
_SIZE_CLASSES = (32, 256, 2048, 1 << 14, 1 << 17, 1 << 20, 1 << 23)
# A GPU keeps a row in registers by the bound on its length. So that bound is close, and is itself a power of two.
_ROW_CLASSES = tuple(1 + (1 << bits) for bits in (5, 7, *range(9, 18), 20, 23))
_NUMBER_CLASSES = (256, 1 << 16)
_SMALL_SPARSE_CLASSES = (1 << 10, 1 << 14)
_WIDE_ACCESS = 8  # elements; rows that are a multiple of it all start as aligned as the first
_LARGE_ARRAY = 1 << 18
# A size that creeps up gets one variant as far as this, or this many times itself, planned for a size in between.
_LEAST_GROWN, _MOST_GROWTH = 1 << 14, 16
_PLANNED_FOR_GROWN, _PLANNED_GROWTH = 512, 4
_PATIENCE, _MOST_PATIENCE = 3, 12


@dataclass(frozen=True)
class Choice:
    """The symbols that become constants, what is assumed of the others, and the sizes to plan for if not the call's."""

    exact: tuple[tuple[str, int], ...]
    conditions: tuple[Condition, ...] = ()
    hints: tuple[tuple[str, int], ...] = ()


def creeping(before: Mapping[str, int], now: Mapping[str, int]) -> list[str]:
    """The symbols that have changed, if each has grown by a little, as the length of a cache does. A graph has no
    symbol for an extent of 1.
    """
    changed = {name: before.get(name, 1) for name, value in now.items() if value != before.get(name, 1)}
    return [*changed] if all(0 < now[name] - old <= max(old // 8, 1) for name, old in changed.items()) else []


class Generality:
    """Chooses for the calls of one traced graph, from the sizes that it has had so far.

    No two sparse operands have the same sizes, so the `sparse` symbols are never exact while they are small.
    """

    def __init__(self, graph: Graph, wide_accesses: bool, sparse: frozenset[str] = frozenset()) -> None:
        self._sparse = sparse
        tensors = [tensor for scope in graph.all(Scope) for tensor in scope.tensors.values()]
        arguments = graph.argument_tensors
        self._extents = frozenset().union(*(extent.symbols for tensor in tensors for extent in tensor.shape))
        self._strides = frozenset().union(*(stride.symbols for tensor in arguments for stride in tensor.layout))
        self._arguments, self._wide_accesses = arguments, wide_accesses
        self._exact: list[dict[str, int]] = []
        self._for_growth: Choice | None = None
        self._families: list[dict[str, int]] = []

    def expect_growth(self, symbols: Mapping[str, int], growing: Collection[str]) -> None:
        if self._sparse:
            return
        exact = tuple(sorted((name, value) for name, value in symbols.items() if name not in growing))
        sizes = {name: symbols[name] for name in sorted(growing)}
        lows = [at_least(sym(name), size) for name, size in sizes.items()]
        highs = [less(sym(name), max(_LEAST_GROWN, _MOST_GROWTH * size)) for name, size in sizes.items()]
        # An odd size leads no plan to assume that it divides.
        hints = tuple((name, max(_PLANNED_FOR_GROWN, _PLANNED_GROWTH * size) | 1) for name, size in sizes.items())
        self._for_growth = Choice(exact, (*lows, *highs), hints)

    def choose(self, symbols: Mapping[str, int]) -> Choice:
        grown = self._for_growth
        if grown and {*grown.exact} <= symbols.items() and all(bound.holds(symbols) for bound in grown.conditions):
            return grown
        fixed = self._fixed({name: value for name, value in symbols.items() if not self._is_small(name, value)})
        fixed = fixed | {name: symbols[name] for name in self._short_rows(symbols)}
        conditions = [c for name in sorted(symbols) if name not in fixed for c in self._class_of(name, symbols[name])]
        return Choice(tuple(sorted(fixed.items())), tuple(conditions))

    def size_class(self, symbols: Mapping[str, int]) -> tuple[Condition, ...]:
        """What all the sizes have in common with those that the same plans suit."""
        return tuple(c for name in sorted(symbols) for c in self._class_of(name, symbols[name]))

    def _short_rows(self, symbols: Mapping[str, int]) -> Iterator[str]:
        """Short rows are read fast only if their length is known. For a large array that is worth a variant."""
        for tensor in self._arguments:
            if tensor.size.symbols <= symbols.keys() and tensor.size.evaluate(symbols) >= _LARGE_ARRAY:
                rows = (extent for extent, stride in zip(tensor.shape, tensor.layout, strict=True) if stride == 1)
                names = sorted(name for extent in rows for name in extent.symbols - self._sparse)
                yield from (name for name in names if symbols[name] < _SIZE_CLASSES[0])

    def _is_small(self, name: str, value: int) -> bool:
        return name in self._sparse and value < _SMALL_SPARSE_CLASSES[-1]

    def _fixed(self, symbols: dict[str, int]) -> dict[str, int]:
        if symbols in self._exact:
            return symbols
        for family in self._families:
            if family.items() <= symbols.items():
                return family
        changes = [frozenset(n for n in symbols if symbols[n] != earlier.get(n)) for earlier in self._exact]
        for changing in sorted([*changes, frozenset().union(*changes)], key=len):
            if sum(change <= changing for change in changes) >= self._patience(changing, symbols):
                self._families.append({name: value for name, value in symbols.items() if name not in changing})
                return self._families[-1]
        self._exact.append(symbols)
        return symbols

    def _patience(self, changing: frozenset[str], symbols: Mapping[str, int]) -> int:
        """How many exact variants come before a general one. The more sizes are unknown, the slower that is."""
        sizes = len({symbols[name] for name in changing & self._extents})
        return max(min(_PATIENCE * sizes**2, _MOST_PATIENCE), 1)

    def _class_of(self, name: str, value: int) -> Iterator[Condition]:
        bounds: tuple[int, ...] = _SIZE_CLASSES if name in self._extents | self._sparse else _NUMBER_CLASSES
        is_row = self._wide_accesses and name in self._strides - self._sparse
        bounds = _ROW_CLASSES if is_row and name in self._extents else bounds
        bounds = _SMALL_SPARSE_CLASSES if self._is_small(name, value) else bounds
        position = bisect.bisect_right(bounds, value)
        if position:
            yield at_least(sym(name), bounds[position - 1])
        if position < len(bounds):
            yield less(sym(name), bounds[position])
        if is_row and value % _WIDE_ACCESS == 0:
            yield equal(sym(name) % _WIDE_ACCESS, 0)
