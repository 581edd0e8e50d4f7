"""How many seconds a loop would take on the host, in one block of the GPU, and as a launch for each of its maps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.analysis.cost.sizes import estimate
from sdflow.ir import Assign, Binding, Branch, Call, Device, Loop, Map, Nest, Scalar, Statement, bodies_of, maps_below

_UNKNOWN_TRIPS = 100
"""Stands in for the trips of a while loop."""

_OPERATIONS_PER_LOAD, _OPERATIONS_PER_INDEX = 2, 4
"""Loading an element, with the arithmetic on its subscripts; and loading or storing an index, with its use."""

_INSTRUCTIONS_PER_OPERATION, _HOST_LANES = 10 / 3, 3
"""A core does about one operation of a plain loop a cycle, and vectors make a small map some three times faster."""

_LOADS_PER_STATEMENT = 4 / 3

_HOST_ENTRY_SECONDS, _THREAD_STATEMENT_SECONDS = 1e-9, 10e-9
"""Entering a scope on the host; and a statement in one GPU thread, without its loads."""

Time = Callable[[Statement], float]


def trips(nest: Nest) -> int:
    if isinstance(nest, Loop):
        return estimate([nest.axis.length], nest) if nest.axis else _UNKNOWN_TRIPS
    return estimate((axis.length for axis in nest.params), nest) if isinstance(nest, Map) else 1


@dataclass(frozen=True)
class LoopTimes:
    device: Device

    def on_host(self, statement: Statement) -> float:
        if isinstance(statement, Assign | Call):
            return _operations(statement) * _INSTRUCTIONS_PER_OPERATION / self.device.cpu_instructions
        is_vector = isinstance(statement, Map) and statement.params and len(statement.all(Map)) == 1
        return _HOST_ENTRY_SECONDS + _inside(statement, self.on_host) / (_HOST_LANES if is_vector else 1)

    def there_and_back(self, loop: Loop) -> float:
        """The time to bring a loop's arrays to the host, and those that it changes back."""
        tensors = map(loop.tensor, (*loop.uses.tensors, *loop.uses.changes))
        return sum(self.copying(estimate(t.shape, loop) * t.dtype.itemsize) for t in tensors if t.shape)

    def copying(self, size: int) -> float:
        """The time to copy so many bytes between the host and the device, and to wait for them."""
        return self.device.fetch_seconds + size / self.device.bus_bandwidth

    def in_one_block(self, statement: Statement) -> float:
        """Without the launch."""
        device = self.device
        if isinstance(statement, Assign):
            return _THREAD_STATEMENT_SECONDS + self._latency(statement) * (2 if statement.target.indices else 1)
        if isinstance(statement, Map) and statement.params:
            rounds = math.ceil(trips(statement) / device.threads_per_block) if statement.all(Loop) else 1
            work = max(_operations(statement) / device.block_operations, rounds * self._latency(statement))
            return device.barrier_seconds * len(statement.all(Map)) + work
        return math.inf if isinstance(statement, Call) else _inside(statement, self.in_one_block)

    def in_one_thread(self, statements: int) -> float:
        """The time of so many statements that each wait for a load, and that now and then wait for a second."""
        return statements * self.device.gpu_load_seconds * _LOADS_PER_STATEMENT

    def in_passes(self, passes: int, elements: int) -> float:
        """The time of some kernels that each load or store an index for every element."""
        return passes * (self.device.launch_seconds + _OPERATIONS_PER_INDEX * elements / self.device.gpu_operations)

    def by_launches(self, loop: Loop, inner_loop: Callable[[Loop], float]) -> float:
        """`inner_loop` gives the time of a loop inside, wherever that runs."""
        device, on_device = self.device, frozenset().union(*(node.uses.changes for node in maps_below(loop)))

        def reads_device(values: Iterable[Scalar]) -> bool:
            return any(load.indices or load.tensor in on_device for value in values for load in value.loads)

        def time(statement: Statement) -> float:
            match statement:
                case Map():
                    work = max(_operations(statement) / device.gpu_operations, self._latency(statement))
                    return device.launch_seconds + work
                case Call():
                    return device.fetch_seconds
                case Assign():  # Neighbouring ones share a launch.
                    return device.launch_seconds / 2 * reads_device([statement.value, statement.element])
                case Loop() if statement is not loop:
                    return inner_loop(statement)
            fetches = reads_device(_tested(statement)) * (trips(loop) if statement is loop else 1)
            return fetches * device.fetch_seconds + _inside(statement, time)

        return time(loop)

    def _latency(self, statement: Statement) -> float:
        """How long one GPU thread waits for its loads, however many others there are."""
        if isinstance(statement, Assign):
            return self.device.gpu_load_seconds * any(load.indices for load in statement.value.loads)
        return _inside(statement, self._latency) / (trips(statement) if isinstance(statement, Map) else 1)


def _inside(statement: Statement, time: Time) -> float:
    """The time of all that a statement holds. Of two arms the longer one counts."""
    bodies = (sum(map(time, body.statements())) if body.structured else 0 for body in bodies_of(statement))
    return max(bodies, default=0) * (trips(statement) if isinstance(statement, Nest) else 1)


def _operations(statement: Statement) -> float:
    if isinstance(statement, Assign):
        loads = sum(bool(load.indices) for load in statement.value.loads)
        return 1 + arithmetic(statement.value) + _OPERATIONS_PER_LOAD * loads
    return math.inf if isinstance(statement, Call) else _inside(statement, _operations)


def _tested(statement: Statement) -> Iterator[Scalar]:
    if isinstance(statement, Binding):
        yield statement.value
    elif isinstance(statement, Branch | Loop) and statement.condition is not None:
        yield statement.condition
