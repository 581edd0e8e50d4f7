"""How long a map would take on a CPU core, with or without lanes on one of its parameters.

The model counts simple instructions. The counts for lanes follow the code in the vector headers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.analysis.cost.shape import AccessPattern, Shape
from sdflow.analysis.cost.sizes import Estimates
from sdflow.analysis.widths import MOST_COLUMNS, fits_in_lane, lane_bytes
from sdflow.ir import (
    Assign,
    Branch,
    Device,
    Element,
    Index,
    LibraryNode,
    Loop,
    Map,
    Nest,
    Raise,
    State,
    Transition,
    assignments_in,
    cached_on_contents,
)
from sdflow.symbolic import Expr

SHORT_SWEEP = 16
"""A sweep of constant length up to this is unrolled when the lanes lie outside it."""

LINE_BYTES = 64

_OPEN_ENDED_TRIPS = 32
"""Stands in for the trips of a while loop."""

_LONGEST_UNROLLED = 160
"""A short sweep is unrolled only if that makes no more instructions than this."""

_LOOP_ENTRY = 4
_TRANSPOSING = 4
"""For each vector of short rows that is transposed in registers."""
_LANE_UPDATE = 4
"""To take one lane out of a vector and update a total with it."""
_FINAL_SHUFFLES = 3
"""Rounds of a reduction across lanes, beyond one for each halving."""
_GATHERED_LANE, _SCATTERED_LANE = 3, 6
"""For each lane, where subscripts come from data."""
_STRIDED_LOAD, _STRIDED_STORE = 2, 2.5
"""For each lane, where they lie a fixed distance apart."""

FLAT_REGISTERS = 4
"""How many registers take short rows that are read as one long row."""


def lane_count(node: Map, device: Device) -> int:
    return max(device.vector_bytes // lane_bytes(node), 2)


@cached_on_contents
def operations(element: Element) -> int:
    """The arithmetic of one run of a scope's body, without the maps inside it."""
    if isinstance(element, State):
        steps = [step for step in element.steps() if isinstance(step, Assign)]
        return sum(
            arithmetic(step.value) + (arithmetic(step.target.wcr.combine) if step.target.wcr else 0) for step in steps
        )
    once = sum(map(operations, element.children()))
    if isinstance(element, Loop):
        return (once + 1) * (Estimates(element).size(element.axis) if element.axis else _OPEN_ENDED_TRIPS)
    return once


def lanes_keep_step(node: Map, name: str) -> bool:
    """Whether neighbouring values of a parameter take the same path through the map's body."""
    checks = {element for branch in node.all(Branch) if branch.is_check for element in branch.walk()}
    inside = [element for element in node.walk() if element is not node and element not in checks]
    bound = {binding.name for scope in node.all(Map) for binding in scope.bindings}
    bound.update(binding.name for transition in node.all(Transition) for binding in transition.assignments)
    axes = [axis for scope in inside if isinstance(scope, Map) for axis in scope.axes]
    axes += [loop.axis for loop in inside if isinstance(loop, Loop) and loop.axis]
    tests = [block.condition for block in inside if isinstance(block, Branch | Loop) and block.condition is not None]
    own = {tensor.name: tensor for scope in node.all(Nest) for tensor in scope.tensors.values()}
    elements = [load for step in assignments_in(node) for load in (*step.value.loads, step.element)]
    return not (
        node.derived
        or any(isinstance(element, Raise | LibraryNode) for element in inside)
        or not all(fits_in_lane(tensor, node) for tensor in own.values())
        or any(load.symbols & {name, *bound} for load in elements if load.tensor in own)
        or any(axis.range.symbols & {name, *bound} for axis in axes)
        or any(test.symbols & {name, *bound} for test in tests)
        or any(load.tensor in own for test in tests for load in test.loads)
    )


def continues(shape: Shape, outer: str, inner: str, offsets: Sequence[Expr]) -> bool:
    """Whether a step of `outer` moves every offset just as far as all the steps of `inner` do, whatever the sizes."""
    axes = {axis.name: axis for part in shape.walk() for axis in part.map.params}
    for offset in offsets:
        slow, fast = offset.coefficient(outer), offset.coefficient(inner)
        if slow is None or fast is None:
            return False
        if slow * axes[outer].range.step != fast * axes[inner].range.step * axes[inner].length:
            return False
    return True


def index_values(node: Map) -> list[Expr]:
    return [part.value for step in assignments_in(node) for part in step.value.walk() if isinstance(part, Index)]


def run_along(shape: Shape, name: str) -> tuple[str, ...]:
    """The parameters that memory lets one walk as a single axis, the last of which is `name`."""
    run: tuple[str, ...] = (name,)
    if any(inner.bindings or inner.body.uses.assigned for inner in shape.map.all(Map)):
        return run
    offsets = [access.offset for access in shape.accesses] + index_values(shape.map)
    while outer := next((o for o in shape.axes if o not in run and continues(shape, o, run[0], offsets)), None):
        if not lanes_keep_step(shape.map, outer):
            break
        run = (outer, *run)
    return run


def reads_flat(shape: Shape, part: Shape, name: str, lanes: int) -> bool:
    """Whether a part of the map, which may be all of it, can take its short rows along `name` as one long row.

    What is the same for all rows, or all along a row, is then spread over the lanes in a fixed pattern.
    """
    extent = next(axis.length for axis in shape.map.params if axis.name == name).constant
    rows = [axis for axis in part.memory_order() if axis != name]
    if not extent or extent >= lanes or not rows or part.map.bindings or part.map.body.uses.assigned:
        return False
    if len(run_along(shape, name)) > 1 or (part is shape and not lanes_keep_step(shape.map, rows[-1])):
        return False
    row = rows[-1]
    moving = [s for s in part.accesses if s.depends_on([row]) and (s.written or s.depends_on([name]))]
    stored = [s for s in part.accesses if s.written and not s.updated]
    contiguous = all(access.strides.get(name) == 1 for access in moving) and all(s in moving for s in stored)
    return bool(moving) and contiguous and continues(shape, row, name, [access.offset for access in moving])


@dataclass(frozen=True)
class MapTimes:
    """The seconds that one run of a map takes on one core."""

    shape: Shape
    device: Device

    def computing(self, lanes: str | None) -> float:
        """With the lanes on a parameter; or with None, the best for each map inside."""
        return (self._across(lanes) if lanes else self._inside()) / self.device.cpu_instructions

    def loading(self) -> float:
        """The time to move the map's data from the caches, which threads share out as they do arithmetic."""
        sizes = {access.tensor: access.bytes for access in self.shape.accesses}
        return sum(sizes.values()) / self.device.cpu_l2_bandwidth

    @property
    def _latency(self) -> int:
        """How many instructions could be done while one update waits for the last."""
        return round(self.device.cpu_latency_seconds * self.device.cpu_instructions)

    def _least(self) -> float:
        return min([self._inside(), *map(self._across, self.lane_axes())])

    def lane_axes(self) -> list[str]:
        sizes = self.shape.sizes
        return [
            name
            for name in self.shape.memory_order()[::-1]
            if sizes[name] > 1 and lanes_keep_step(self.shape.map, name)
        ]

    def _inside(self) -> float:
        """With no lanes on the map itself, and the best for each map inside it."""
        shape = self.shape
        own = operations(shape.map) + 1.0 + len(shape.own_accesses)
        if not shape.sweeps and shape.axes:
            fastest = shape.memory_order()[-1]
            own += sum(self._wasted_lines(s, abs(s.strides.get(fastest) or 1), 1) for s in shape.own_accesses)
            if shape.trips > SHORT_SWEEP and shape.map.uses.updates:
                own = max(own, self._latency)
        return _LOOP_ENTRY + shape.trips * (own + sum(MapTimes(sweep, self.device)._least() for sweep in shape.sweeps))

    def _across(self, name: str) -> float:
        """With the lanes on one of the map's parameters."""
        shape, lanes = self.shape, lane_count(self.shape.map, self.device)
        length = max(math.prod(shape.sizes[axis] for axis in run_along(shape, name)), 1)
        flat = all(reads_flat(shape, part, name, lanes) for part in shape.sweeps or [shape])
        if shape.sweeps and shape.main_access and shape.main_access.strides.get(name) != 1:
            flat = False  # Such sweeps take each vector by itself, and not column by column.
        vectors = shape.trips / length * (length / lanes if flat else math.ceil(length / lanes))
        folded = [step.target.wcr for step in assignments_in(shape.map) if not _varies(step, name, shape.map)]
        folds = sum(arithmetic(wcr.combine) + 1 for wcr in folded if wcr) * (lanes.bit_length() + _FINAL_SHUFFLES)
        if flat:  # After each sweep, its lanes go to their columns' totals one by one.
            spread = (
                min(part.trips * length, FLAT_REGISTERS * lanes) for part in shape.sweeps if part.map.uses.updates
            )
            folds += shape.trips // length * sum(spread) * _LANE_UPDATE
        elif not shape.sweeps and shape.map.uses.updates:  # The last chunk of a strided sum is loaded lane by lane.
            strided = sum(abs(access.strides.get(name) or 0) > 1 for access in shape.own_accesses)
            folds += shape.trips // length * strided * (length % (2 * lanes)) * _LANE_UPDATE
        return _LOOP_ENTRY + folds + vectors * self._per_vector(shape, name, lanes, 1)

    def _per_vector(self, part: Shape, name: str, lanes: int, repeats: int) -> float:
        """`repeats` counts the trips of the loops between the lanes and this part."""
        cost = operations(part.map) + 1.0
        if part is not self.shape and not is_short(part) and part.map.uses.updates and part.trips <= MOST_COLUMNS:
            cost = max(cost, self._latency)
        for access in part.own_accesses:
            price = self._access(access, name, lanes)
            if readers := self._sharing_a_row(access, name):
                price = min(price, 1 + _TRANSPOSING * (1 if part.trips <= SHORT_SWEEP else 2) / readers)
            outer = [axis for axis in access.strides if axis not in part.axes and axis not in self.shape.axes]
            hoisted = (is_short(part) or readers) and not access.written and not access.depends_on(outer)
            cost += price / repeats if hoisted else price
        for sweep in part.sweeps:
            around = repeats * (1 if part is self.shape else max(part.trips, 1))
            cost += sweep.trips * self._per_vector(sweep, name, lanes, around)
        return cost

    def _sharing_a_row(self, access: AccessPattern, name: str) -> int:
        """If each lane has a short row that is transposed whole, how many accesses each element serves. Else 0."""
        if (
            access.updated
            or not access.strides.get(name)
            or access.tensor in self.shape.map.uses.reads & self.shape.map.uses.writes
        ):
            return 0
        sizes = {
            axis: size for sweep in self.shape.sweeps for part in sweep.walk() for axis, size in part.sizes.items()
        }
        columns: list[int] = []
        for other in self.shape.accesses:
            if other.tensor == access.tensor and all(
                other.strides.get(a) == access.strides.get(a) for a in self.shape.axes
            ):
                steps = [(sizes[axis], step) for axis, step in other.strides.items() if axis in sizes and step != 0]
                if math.prod(size for size, _ in steps) > MOST_COLUMNS:
                    return 0
                terms = product(*([at * (step or MOST_COLUMNS) for at in range(size)] for size, step in steps))
                columns += [other.offset.offset + sum(term) for term in terms]
        reached = set(columns)
        is_row = len(reached) > 1 and max(reached) - min(reached) < min(MOST_COLUMNS, 2 * len(reached) - 1)
        return len(columns) // len(reached) if is_row else 0

    def _access(self, access: AccessPattern, name: str, lanes: int) -> float:
        stride = access.strides.get(name, 0)
        if stride is None:
            return (_SCATTERED_LANE if access.written else _GATHERED_LANE) * lanes
        if abs(stride) <= 1:
            return 1 + (stride < 0) * (lanes if access.written else 1)
        arranging = _STRIDED_STORE * lanes if access.written else _STRIDED_LOAD * min(abs(stride), lanes)
        return arranging + self._wasted_lines(access, abs(stride), lanes)

    def _wasted_lines(self, access: AccessPattern, stride: int, lanes: int) -> float:
        """A strided walk fetches whole lines. Their other elements are wanted by an outer map, perhaps much later."""
        inner = [axis for part in self.shape.walk() for axis in part.axes]
        if stride == 1 or any(abs(access.strides.get(axis) or stride) < stride for axis in inner):
            return 0
        per_element = min(stride * access.itemsize, LINE_BYTES)
        sizes = [size for part in self.shape.walk() for axis, size in part.sizes.items() if access.depends_on([axis])]
        span = math.prod(sizes) * per_element
        if span <= self.device.cpu_l1_bytes:
            return 0
        device = self.device
        bandwidth = device.cpu_l2_bandwidth if span <= device.cpu_l2_bytes // 2 else device.cpu_bandwidth
        return lanes * per_element * device.cpu_instructions / bandwidth


def is_short(sweep: Shape) -> bool:
    small = 0 < sweep.trips <= SHORT_SWEEP and sweep.trips * operations(sweep.map) <= _LONGEST_UNROLLED
    return small and not sweep.sweeps and sweep.map.trips.is_constant


def _varies(update: Assign, name: str, node: Map) -> bool:
    return name in update.element.symbols or update.target.name not in node.uses.updates
