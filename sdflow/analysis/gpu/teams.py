"""Which blocks and threads run each iteration of a kernel's maps.

The threads that run one iteration together are a team. They are neighbours, and they all take the same path through
the code between the inner maps, so a team can wait at a barrier of its own wherever that stands.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sdflow.analysis.gpu.parts import Part
from sdflow.ir import WARP_SIZE, Device, Schedule, Storage
from sdflow.symbolic import ONE, Expr, at_least, ceil_div, maximum, minimum, product

USUAL_THREADS = 256
"""The size of a block that no map decides."""
STRIDING_BLOCKS = 1024
"""The most blocks for a thread map that spans the grid and reduces across it."""

_OF_THREADS = (Schedule.GPU_WARP, Schedule.GPU_THREAD)
_OF_BLOCKS = (Schedule.GPU_CLUSTER, Schedule.GPU_BLOCK)


@dataclass(frozen=True)
class Division:
    """A map runs `units` iterations at once, each on `size` threads or blocks, and takes turns if it `strides`."""

    units: int
    size: int
    strides: bool


class Teams:
    """A map in none of the three tables runs its iterations one after another.

    over_grid     the nest of maps that number the blocks or clusters, outermost first, with their counts
    over_cluster  the maps that divide the blocks of a cluster
    over_threads  the maps that divide a team. One that spans the grid is in `over_grid` as well

    `waiting` are the thread maps whose teams have barriers, which the hardware has only for some sizes.
    """

    def __init__(self, root: Part, device: Device, waiting: Collection[Part], grid_strides: bool) -> None:
        self.root, self.kernel = root, root.children[0]
        self._waiting = waiting
        self._natural: dict[Part, int] = {}
        self.over_threads: dict[Part, Division] = {}
        self.threads = self._width(root, device.threads_per_block)
        if self.threads > 1:
            self.threads = _round_up(self.threads, WARP_SIZE)
        self._divide(root, self.threads, grid_strides)

        self.over_grid = dict(self._grid_axes(grid_strides))
        innermost = list(self.over_grid)[-1]
        members = (
            list(_outermost(innermost, (Schedule.GPU_BLOCK,))) if innermost.schedule == Schedule.GPU_CLUSTER else []
        )
        self.cluster = max((_cluster_size(member, device) for member in members), default=1)
        self.over_cluster = {member: _division(member, self.cluster, 1) for member in members if self.cluster > 1}

    # ---- Sizes ----

    def _width(self, part: Part, room: int) -> int:
        """The threads that the thread maps below `part` can use, innermost maps served first."""
        widths = [1]
        for inner in _outermost(part, _OF_THREADS):
            size = self._natural[inner] = self._team_size(inner, room)
            widths.append(size * min(self._wanted_units(inner, size), room // size))
        return max(widths)

    def _team_size(self, part: Part, room: int) -> int:
        is_warp = part.schedule == Schedule.GPU_WARP and room >= WARP_SIZE
        holds_warps = any(_outermost(part, (Schedule.GPU_WARP,)))
        size = self._width(part, WARP_SIZE if is_warp and not holds_warps else room)
        if is_warp:
            return _round_up(size, WARP_SIZE)
        if part in self._waiting:
            return _round_up(size, _alignment(size))
        waiting_inside = (inner for inner in part.walk() if inner in self._waiting)
        return _round_up(size, max((_alignment(self._natural[inner]) for inner in waiting_inside), default=1))

    def _wanted_units(self, part: Part, size: int) -> int:
        usual = max(USUAL_THREADS // size, 1)
        if part is self.kernel:
            return max(min(usual, _most_trips(part) or usual), 1)
        if part.trips.is_constant:
            return max(part.trips.offset, 1)
        if size == 1 and any(outer.schedule in _OF_THREADS for outer in part.ancestors):
            usual = WARP_SIZE
        return max(min(usual, _most_trips(part) or usual), 1)

    def _divide(self, part: Part, threads: int, grid_strides: bool) -> None:
        for inner in _outermost(part, _OF_THREADS):
            size = self._natural[inner]
            if inner is self.kernel:
                self.over_threads[inner] = Division(threads // size, size, grid_strides)
            elif size < threads:
                self.over_threads[inner] = _division(inner, threads // size, size)
            self._divide(inner, size, grid_strides)

    def _grid_axes(self, grid_strides: bool) -> Iterator[tuple[Part, Expr]]:
        axis: Part | None = self.kernel
        if division := self.over_threads.get(self.kernel):
            blocks = ceil_div(self.kernel.trips, division.units)
            yield self.kernel, minimum(blocks, STRIDING_BLOCKS) if grid_strides else blocks
            return
        while axis is not None:
            # The code around an inner map needs a block even if that map is empty.
            filled = axis is self.kernel or axis.facts_outside.proves(at_least(axis.trips, 1))
            yield axis, axis.trips if filled else maximum(axis.trips, 1)
            axis = self._next_axis(axis)

    def _next_axis(self, outer: Part) -> Part | None:
        """The first map of the same level directly inside, if the host can count its iterations."""
        inner = next((child for child in outer.children if child.schedule in _OF_BLOCKS), None)
        if inner is None or inner.schedule != outer.schedule or inner.trips.symbols & self.kernel.names:
            return None
        if inner.schedule == Schedule.GPU_BLOCK:
            return inner
        # Clusters take no tickets, so nothing may wait for their results.
        on_chip = any(inner.tensor(name).storage != Storage.GPU_GLOBAL for name in inner.uses.changes)
        others = any(part.schedule in _OF_BLOCKS for child in outer.children[:-1] for part in child.walk())
        return None if inner is not outer.children[-1] or on_chip or others else inner

    # ---- Questions ----

    @property
    def blocks(self) -> Expr:
        return self.blocks_of(self.root)

    def blocks_of(self, part: Part) -> Expr:
        """How many blocks run one iteration of a part."""
        below = [count for axis, count in self.over_grid.items() if part in axis.ancestors]
        in_cluster = not any(outer in self.over_cluster for outer in (part, *part.ancestors))
        return product(below) * (self.cluster if in_cluster else ONE)

    def team_inside(self, part: Part) -> Part | None:
        """The thread map whose team runs the body of a part; None for a whole block."""
        return next((outer for outer in (part, *part.ancestors) if outer in self.over_threads), None)

    def team_of(self, part: Part) -> Part | None:
        """The thread map whose team runs a part."""
        return self.team_inside(part.parent) if part.parent else None

    def size(self, team: Part | None) -> int:
        return self.over_threads[team].size if team else self.threads

    def count(self, team: Part | None) -> int:
        """How many such teams a block has."""
        path = team.up_to(None) if team else []
        return math.prod(self.over_threads[part].units for part in path if part in self.over_threads)

    def spreads_blocks(self, part: Part) -> bool:
        return part in self.over_cluster or self.over_grid.get(part, ONE) != 1

    def is_parallel(self, part: Part) -> bool:
        return part in self.over_threads or self.spreads_blocks(part)

    def repeats(self, part: Part) -> bool:
        """Whether a thread may run the body of a part more than once."""
        division = self.over_threads.get(part) or self.over_cluster.get(part)
        again = division.strides if division else part.iterates and part not in self.over_grid
        return again or (part.parent is not None and self.repeats(part.parent))

    def replicator(self, part: Part) -> Part | None:
        """The map of which several blocks all run this part, if there is one."""
        path = part.up_to(None)
        if any(inner in self.over_cluster for inner in path) or part in self.over_grid:
            return None
        axis = next(outer for outer in reversed(path) if outer in self.over_grid)
        siblings = axis.children
        inner = next((child for child in siblings if child in self.over_grid), None)
        if inner is not None and siblings.index(path[path.index(axis) + 1]) > siblings.index(inner):
            return None
        return axis if self.blocks_of(axis) != 1 else None


def can_wait(size: int) -> bool:
    """Whether the hardware has a barrier for a team of this many threads."""
    return size % _alignment(size) == 0


def _alignment(size: int) -> int:
    return min(1 << (size - 1).bit_length(), WARP_SIZE)


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _outermost(part: Part, schedules: Collection[Schedule]) -> Iterator[Part]:
    for child in part.children:
        if child.schedule in schedules:
            yield child
        else:
            yield from _outermost(child, schedules)


def _most_trips(part: Part) -> int | None:
    return part.trips.offset if part.trips.is_constant else part.facts_outside.bounds(part.trips)[1]


def _division(part: Part, room: int, size: int) -> Division:
    most = _most_trips(part)
    return Division(room, size, True) if most is None or most > room else Division(max(most, 1), size, False)


def _cluster_size(member: Part, device: Device) -> int:
    """A constant extent gets its way up to twice the portable size, which the chips with clusters allow."""
    portable, most = max(device.blocks_per_cluster, 2), _most_trips(member)
    return max(most, 1) if most is not None and most <= 2 * portable else portable
