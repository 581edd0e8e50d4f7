"""What plans need to know about the inner maps of a kernel."""

from __future__ import annotations

from collections import Counter

from sdflow.analysis import facts_at
from sdflow.analysis.cost.shape import Shape
from sdflow.ir import WARP_SIZE, Assign, Device, Map
from sdflow.transformations.auto.plans.gpu.runs import Run, chunk_count
from sdflow.transformations.auto.plans.gpu.sizing import (
    BLOCK_THREADS,
    ceiling,
    power_of_two,
)

_SHORT_VECTOR = 128
"""One thread takes so many elements without a loop."""

_MANY_USES = 8
"""Elements that are used this often come from the caches, so that memory does not limit the kernel."""


def is_straight(shape: Shape) -> bool:
    """Whether a body has only assignments and sweeps."""
    body = shape.map.body
    return body.structured and all(isinstance(statement, Assign | Map) for statement in body.statements())


def runs_once(sweep: Shape, shape: Shape) -> bool:
    """Blocks cannot wait for one another, so they share no sweep that is inside a loop or a branch."""
    return shape.map.body.structured and any(statement is sweep.map for statement in shape.map.body.statements())


def team_sweeps(shape: Shape) -> list[Shape]:
    """The maps that a team shares: those in the row's body, or the long contiguous ones inside those."""
    found: list[Shape] = []
    for sweep in shape.sweeps:
        long = [nested for nested in sweep.sweeps if nested.trips > _SHORT_VECTOR and _is_contiguous(nested)]
        found += team_sweeps(sweep) if not sweep.sizes else long or [sweep]
    return found


def _is_contiguous(shape: Shape) -> bool:
    main = shape.main_access
    return main is not None and any(main.strides.get(axis) in (1, -1) for axis in shape.axes)


def is_short(shape: Shape) -> bool:
    return bool(shape.sizes) and not shape.sweeps and shape.map.trips.is_constant and shape.trips <= _SHORT_VECTOR


def is_cached(shape: Shape) -> bool:
    """Whether each element is used many times."""
    return all(
        _MANY_USES * access.bytes <= shape.work * access.itemsize for access in shape.accesses if not access.written
    )


def rows_per_block(shape: Shape, threads: int, device: Device) -> int:
    """Enough to fill a block, but few enough that each multiprocessor gets two blocks."""
    enough = power_of_two(shape.trips / device.multiprocessors / 2, least=max(WARP_SIZE // threads, 1))
    return max(min(BLOCK_THREADS // threads, enough), 1) if shape.sizes else 1


def reread(shape: Shape) -> list[str]:
    """The tensors of which several sweeps read the same row."""
    reads = Counter(
        tensor
        for sweep in shape.sweeps
        for tensor in dict.fromkeys(
            s.tensor for s in sweep.accesses if s.depends_on(shape.axes) and s.depends_on(sweep.axes)
        )
    )
    return [tensor for tensor, count in reads.items() if count > 1 and tensor not in shape.map.uses.changes]


def shared_updates(shape: Shape) -> list[str]:
    """The arrays to which every row adds a row."""
    accesses = ((sweep, access) for sweep in shape.sweeps for access in sweep.own_accesses if access.updated)
    rows = (s for sweep, s in accesses if s.depends_on(sweep.axes) and not s.depends_on(shape.axes))
    return list(dict.fromkeys(access.tensor for access in rows if None not in access.strides.values()))


def proved_chunks(shape: Shape, sweep: Shape, run: Run) -> int | None:
    """The most chunks that a row can have, if all its sweeps are alike."""
    if any(other.trips != sweep.trips or other.sweeps for other in shape.sweeps):
        return None
    if sweep.map.trips.is_constant:
        return chunk_count(sweep, run)
    most = facts_at(sweep.map).bounds(sweep.map.trips)[1]
    return None if most is None or len(sweep.sizes) > 1 else ceiling(most + (run.width - 1) * bool(run.peel), run.width)
