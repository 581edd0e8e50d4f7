"""The bytes that a kernel moves at each level of memory, and its operations, at the sizes of the graph's hints."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sdflow.analysis.cost.counts import repeating_axes, unsimplified_cost
from sdflow.analysis.cost.sizes import Estimates
from sdflow.analysis.integers import axes_of
from sdflow.analysis.schedules import on_gpu, schedule_of
from sdflow.ir import Assign, Device, Element, LibraryNode, Load, Map, Nest, Schedule, Storage, maps_below
from sdflow.ir.maps import assignments_in
from sdflow.symbolic import Expr

_LEVELS = {Storage.HOST: "L1", Storage.GPU_GLOBAL: "global", Storage.GPU_SHARED: "shared"}


class Traffic(NamedTuple):
    """For one run of a kernel. None stands for a count that depends on data.

    levels  "memory" has each element once, which is the least that any schedule moves. On a GPU, "global" and "shared"
            are what its threads load and store. On a CPU, "L1" is that, and "L2" what does not stay in the L1 cache.
    """

    operations: int | None
    levels: dict[str, int | None]

    @property
    def intensity(self) -> float | None:
        """Operations for each byte of memory."""
        least = self.levels["memory"]
        return self.operations / least if self.operations is not None and least else None


def traffic_of(node: Map | LibraryNode) -> Traffic:
    cost = unsimplified_cost(node)
    levels = {"memory": typical(cost.bytes, node)}
    if isinstance(node, Map) and levels["memory"] is not None:
        accessed = _loads_and_stores(node)
        if everything := accessed.get("L1"):
            misses = _cache_misses(node, (node.graph.device if node.graph else Device()).cpu_l1_bytes)
            levels["L2"] = misses and min(misses, everything)
        levels |= accessed
    return Traffic(typical(cost.operations, node), levels)


def typical(count: Expr, place: Element) -> int | None:
    """A count in the middle of the loops around a place."""
    values = Estimates(place)
    return max(count.evaluate(values), 0) if count.symbols <= values.keys() else None


def runs(element: Element, root: Element) -> int | None:
    """How often an element runs in one run of a scope around it. A range that varies counts with its middle length."""
    values, axes = Estimates(element), repeating_axes(element, root)
    return math.prod(map(values.size, axes)) if all(axis.range.symbols <= values.keys() for axis in axes) else None


def executions(element: Element, indices: tuple[Expr, ...], kernel: Map) -> float | None:
    """How often an access is made. A value that an inner loop or an unrolled nest reuses stays in a register."""
    count, values = runs(element, kernel), Estimates(element)
    if count is None:
        return None
    needed, varies, reuses = {name for index in indices for name in index.symbols}, False, 1
    for scope in (outer for outer in element.ancestors() if isinstance(outer, Nest)):
        schedule = schedule_of(scope) if isinstance(scope, Map) else Schedule.SEQUENTIAL
        if (scope is kernel and on_gpu(kernel)) or not (schedule.in_order or schedule == Schedule.VECTOR):
            break
        if isinstance(scope, Map):
            for derivation in reversed(scope.derived):
                needed.update(derivation.sources if any(a.name in needed for a in derivation.axes) else ())
            needed.update(name for b in scope.bindings if b.name in needed for name in b.symbols)
        for axis in reversed(scope.params if isinstance(scope, Map) else axes_of(scope)):
            if axis.name in needed:
                varies = varies or schedule == Schedule.SEQUENTIAL
            elif not varies:
                reuses *= max(values.size(axis), 1)
        if scope is kernel:
            break
    return count / reuses


def _loads_and_stores(kernel: Map) -> dict[str, int | None]:
    totals, unknown = Counter[str](), set()
    for step in assignments_in(kernel):
        assert step.node is not None
        for access in _accesses(step):
            tensor = step.node.tensor(access.tensor)
            if (level := _LEVELS.get(tensor.storage)) and tensor.ndim:
                count = executions(step.node, access.indices, kernel)
                unknown.update([level] if count is None else [])
                totals[level] += math.ceil(count or 0) * tensor.dtype.itemsize
    return {level: None if level in unknown else count for level, count in sorted(totals.items())}


def _accesses(step: Assign) -> Iterator[Load]:
    yield from dict.fromkeys(step.value.loads)
    yield from [step.element] * (2 if step.target.wcr else 1)


def _cache_misses(node: Map, capacity: int) -> int | None:
    """The outermost maps whose data fits load it once in each of their runs."""
    whole, inner = typical(unsimplified_cost(node).bytes, node), maps_below(node)
    if whole is None or whole <= capacity or not inner:
        return whole
    parts = [(runs(part, node), _cache_misses(part, capacity)) for part in inner]
    known = [count * misses for count, misses in parts if count is not None and misses is not None]
    return max(whole, sum(known)) if len(known) == len(parts) else None
