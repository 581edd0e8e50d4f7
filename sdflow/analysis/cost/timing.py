"""How long a loop would take on the host, in one block of the GPU, and as a launch for each of its maps.

Times are in nanoseconds. They come from hints, and only steer a choice.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.analysis.cost.sizes import estimate
from sdflow.ir import (
    Assign,
    Binding,
    Branch,
    Call,
    Loop,
    Map,
    Nest,
    Scalar,
    Statement,
    bodies_of,
    maps_below,
)

LAUNCH = 2500
_FETCH = 10_000
"""To copy a value to the host and wait for it."""
_BUS_BYTES = 10
"""What crosses the bus in a nanosecond."""

_BARRIER, _LOAD = 450, 150
"""The wait after a map in a block, with that for its first loads; and for a load that depends on the last store."""
_THREADS = 1024
_BLOCK_OPERATIONS, _DEVICE_OPERATIONS = 45, 4000
"""Done in a nanosecond, with the arithmetic on their indices."""
_HOST_OPERATIONS, _HOST_LANES = 3, 3

_UNKNOWN_TRIPS = 100

Time = Callable[[Statement], float]


def trips(nest: Nest) -> int:
    if isinstance(nest, Loop):
        return estimate([nest.axis.length], nest) if nest.axis else _UNKNOWN_TRIPS
    return estimate((axis.length for axis in nest.params), nest) if isinstance(nest, Map) else 1


def _inside(statement: Statement, time: Time) -> float:
    """The time of all that a statement holds. Of two arms the longer one counts."""
    bodies = (sum(map(time, body.statements())) if body.structured else 0 for body in bodies_of(statement))
    return max(bodies, default=0) * (trips(statement) if isinstance(statement, Nest) else 1)


def _operations(statement: Statement) -> float:
    if isinstance(statement, Assign):
        return 1 + arithmetic(statement.value) + 2 * sum(bool(load.indices) for load in statement.value.loads)
    return math.inf if isinstance(statement, Call) else _inside(statement, _operations)


def _chain(statement: Statement) -> float:
    """What one thread waits for, however many others there are."""
    if isinstance(statement, Assign):
        return _LOAD * any(load.indices for load in statement.value.loads)
    return _inside(statement, _chain) / (trips(statement) if isinstance(statement, Map) else 1)


def on_host(statement: Statement) -> float:
    if isinstance(statement, Assign | Call):
        return _operations(statement) / _HOST_OPERATIONS
    is_vector = isinstance(statement, Map) and statement.params and len(statement.all(Map)) == 1
    return 1 + _inside(statement, on_host) / (_HOST_LANES if is_vector else 1)


def there_and_back(loop: Loop) -> float:
    """The time to bring a loop's arrays to the host, and those that it changes back."""
    tensors = map(loop.tensor, (*loop.uses.tensors, *loop.uses.changes))
    return sum(_FETCH + estimate(t.shape, loop) * t.dtype.itemsize / _BUS_BYTES for t in tensors if t.shape)


def in_one_block(statement: Statement) -> float:
    if isinstance(statement, Assign):
        return 10 + _chain(statement) * (2 if statement.target.indices else 1)
    if isinstance(statement, Map) and statement.params:
        rounds = math.ceil(trips(statement) / _THREADS) if statement.all(Loop) else 1
        work = max(_operations(statement) / _BLOCK_OPERATIONS, rounds * _chain(statement))
        return _BARRIER * len(statement.all(Map)) + work
    return math.inf if isinstance(statement, Call) else _inside(statement, in_one_block)


def in_passes(passes: int, elements: int) -> float:
    """The time of some kernels that each load or store an index for every element."""
    return passes * (LAUNCH + 4 * elements / _DEVICE_OPERATIONS)


def by_launches(loop: Loop, inner_loop: Callable[[Loop], float]) -> float:
    """`inner_loop` gives the time of a loop inside, wherever that runs."""
    on_device = frozenset().union(*(node.uses.changes for node in maps_below(loop)))

    def reads_device(values: Iterable[Scalar]) -> bool:
        return any(load.indices or load.tensor in on_device for value in values for load in value.loads)

    def time(statement: Statement) -> float:
        match statement:
            case Map():
                return LAUNCH + max(_operations(statement) / _DEVICE_OPERATIONS, _chain(statement))
            case Call():
                return _FETCH
            case Assign():
                return LAUNCH / 2 * reads_device([statement.value, statement.element])
            case Loop() if statement is not loop:
                return inner_loop(statement)
        waits = _FETCH * reads_device(_tested(statement)) * (trips(loop) if statement is loop else 1)
        return waits + _inside(statement, time)

    return time(loop)


def _tested(statement: Statement) -> Iterator[Scalar]:
    if isinstance(statement, Binding):
        yield statement.value
    elif isinstance(statement, Branch | Loop) and statement.condition is not None:
        yield statement.condition
