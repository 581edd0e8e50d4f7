"""What a planner wants to know about a map: its axes' sizes, and how memory is walked along them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sdflow.analysis.cost.sizes import Estimates
from sdflow.analysis.integers import axes_of
from sdflow.ir import Assign, Element, Loop, Map, Nest, State, Storage, maps_below
from sdflow.symbolic import Expr

HEAVY_RATIO = 4
"""An access is heavy if the main one moves at most this many times as much."""


@dataclass(frozen=True)
class AccessPattern:
    """One access to memory. `strides` says how many elements it moves for a step of each index; None is a gather."""

    tensor: str
    itemsize: int
    written: bool
    updated: bool
    offset: Expr
    strides: Mapping[str, int | None]
    bytes: int
    """How much distinct memory it touches in one run of the planned map."""

    def depends_on(self, names: Sequence[str]) -> bool:
        return any(self.strides.get(name, 0) != 0 for name in names)


@dataclass(frozen=True)
class Shape:
    """A map's parameters with their sizes, the accesses that it makes itself, and the maps directly inside it."""

    map: Map
    sizes: Mapping[str, int]
    own_accesses: tuple[AccessPattern, ...]
    sweeps: tuple[Shape, ...]
    leader: str | None = None
    """A tensor that counts as the main one, whatever else moves more."""

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(self.sizes)

    @property
    def trips(self) -> int:
        return math.prod(self.sizes.values())

    @cached_property
    def work(self) -> int:
        """Innermost iterations in all."""
        return self.trips * max(sum(sweep.work for sweep in self.sweeps), 1)

    @cached_property
    def accesses(self) -> tuple[AccessPattern, ...]:
        return self.own_accesses + tuple(access for sweep in self.sweeps for access in sweep.accesses)

    @property
    def main_access(self) -> AccessPattern | None:
        """The access that moves most; of equals, a read."""
        return max(self.accesses, key=self._weight, default=None)

    def _weight(self, access: AccessPattern) -> tuple[bool, int, bool]:
        return access.tensor == self.leader, access.bytes, not access.written

    @property
    def heavy_accesses(self) -> list[AccessPattern]:
        """The accesses that move about as much as the main one, unlike a broadcast operand."""
        most = max((access.bytes for access in self.accesses), default=0)
        return [access for access in self.accesses if HEAVY_RATIO * access.bytes >= most]

    def walk(self) -> Iterator[Shape]:
        yield self
        for sweep in self.sweeps:
            yield from sweep.walk()

    def line_cost(self, axis: str, line_bytes: int) -> float:
        """The bytes moved if neighbouring lanes take neighbouring values of `axis`, and memory comes in lines."""

        def waste(access: AccessPattern) -> float:
            stride = access.strides.get(axis, 0)
            worst = line_bytes / access.itemsize
            return worst if stride is None else min(max(abs(stride), 1), worst)

        return sum(access.bytes * waste(access) for access in self.accesses)

    def memory_order(self) -> tuple[str, ...]:
        """The parameters from slowest to fastest, as the heaviest accesses lie in memory."""
        accesses = sorted(self.accesses, key=self._weight, reverse=True)

        def rank(axis: str) -> tuple[bool, float]:
            strides = (access.strides.get(axis, 0) for access in accesses)
            stride = next((stride for stride in strides if stride != 0), None)
            return self.sizes[axis] > 1, -abs(stride) if stride else -math.inf

        return tuple(sorted(self.axes, key=rank))

    def mergeable(self, outer: str, inner: str) -> bool:
        """Whether two parameters walk every access as one longer axis would."""
        pairs = ((access.strides.get(outer, 0), access.strides.get(inner, 0)) for access in self.accesses)
        return all(a is not None and b is not None and a == b * self.sizes[inner] for a, b in pairs)


def shape_of(node: Map) -> Shape:
    return _shape(node, node, {})


def _shape(node: Map, top: Map, outer_sizes: Mapping[str, int]) -> Shape:
    estimates = Estimates(node)
    sizes = {axis.name: estimates.size(axis) for axis in node.params}
    in_scope = {**outer_sizes, **sizes}
    accesses = tuple(dict(_accesses(node.body, top, in_scope)).values())
    return Shape(node, sizes, accesses, tuple(_shape(inner, top, in_scope) for inner in maps_below(node)))


def _accesses(element: Element, top: Map, sizes: Mapping[str, int]) -> Iterator[tuple[object, AccessPattern]]:
    if isinstance(element, Loop) and element.axis:
        sizes = {**sizes, element.axis.name: Estimates(element).size(element.axis)}
    if not isinstance(element, State):
        for child in element.children():
            yield from _accesses(child, top, sizes)
        return
    for step in element.steps():
        if isinstance(step, Assign):
            for load, written in (*((load, False) for load in step.value.loads), (step.element, True)):
                tensor = element.tensor(load.tensor)
                if tensor.storage in (Storage.HOST, Storage.GPU_GLOBAL) and (tensor.shape or written):
                    offset = tensor.offset(load.indices)
                    strides = _strides(offset, element, top, sizes)
                    count = math.prod(size for name, size in sizes.items() if strides[name] != 0)
                    itemsize, updated = tensor.dtype.itemsize, written and step.target.wcr is not None
                    access = AccessPattern(tensor.name, itemsize, written, updated, offset, strides, count * itemsize)
                    yield (load, written), access


def _strides(offset: Expr, state: State, top: Map, sizes: Mapping[str, int]) -> dict[str, int | None]:
    """Strides by differences, so that reshaped indices, which divide, get their usual one."""
    estimates, gathered = Estimates(state), _bound_from(state, top)
    strides: dict[str, int | None] = {}
    for scope in state.ancestors():
        for axis in axes_of(scope):
            if axis.name not in sizes:
                continue
            if any(axis.name in gathered.get(name, ()) for name in offset.symbols):
                strides[axis.name] = None
                continue
            first, second, third = (offset.substitute({axis.name: axis.range.at(at)}) for at in range(3))
            step, later = (second - first).evaluate(estimates), (third - second).evaluate(estimates)
            strides[axis.name] = min(step, later or step, key=abs)  # a periodic index may wrap round at once
    return strides


def _bound_from(state: State, top: Map) -> dict[str, frozenset[str]]:
    """For each symbol that is bound or derived inside the planned map, the indices that it follows from."""
    sources: dict[str, frozenset[str]] = {}
    for scope in reversed([nest for nest in state.ancestors() if isinstance(nest, Nest)]):
        if scope is not top and top not in scope.ancestors():
            continue
        made = [(binding.name, binding.symbols) for t in scope.body.transitions for binding in t.assignments]
        if isinstance(scope, Map):
            derived = [(axis.name, frozenset(d.sources)) for d in scope.derived for axis in d.axes]
            made = [*derived, *((binding.name, binding.symbols) for binding in scope.bindings), *made]
        for name, symbols in made:
            sources[name] = symbols.union(*(sources.get(symbol, ()) for symbol in symbols))
    return sources
