"""What follows from a kernel's schedules: its teams, storage, reductions, barriers and shared memory."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from sdflow.analysis.gpu.barriers import Barriers, Roles
from sdflow.analysis.gpu.collisions import Reductions
from sdflow.analysis.gpu.parts import Part
from sdflow.analysis.gpu.reductions import BlockReduction, Reduction, ThreadReduction
from sdflow.analysis.gpu.storage import Ownership
from sdflow.analysis.gpu.teams import Teams, can_wait
from sdflow.ir import WARP_SIZE, Device, Map, Storage, cached_on_graph
from sdflow.symbolic import ZERO, Expr, ceil_div, expr

_SHARED_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class KernelAnalysis:
    teams: Teams
    ownership: Ownership
    reductions: Reductions
    roles: Roles
    barriers: Barriers

    @property
    def kernel(self) -> Part:
        return self.teams.kernel

    def reductions_at(self, part: Part) -> list[Reduction]:
        return self.reductions.rooted.get(part, [])

    def takes_ticket(self, part: Part) -> bool:
        """Whether something follows a map over blocks, to be done by the last of them."""
        if part not in self.teams.over_grid or not self.teams.spreads_blocks(part) or part.parent is None:
            return False
        gathers = any(
            isinstance(reduction, BlockReduction) and reduction.finish == "last_block"
            for reduction in self.reductions_at(part)
        )
        return gathers or part is not part.parent.children[-1]

    @cached_property
    def first_barriers(self) -> dict[Part, int]:
        """The first hardware barrier of each map whose teams are several warps. Number 0 is the block's."""
        teams, numbers = self.teams, dict[tuple[int, ...], int]()
        first, free = {}, 1
        for part, division in teams.over_threads.items():
            if part in self.barriers.waiting and WARP_SIZE < division.size < teams.threads:
                # Teams of the same threads share their barriers.
                path = [teams.over_threads[outer] for outer in part.up_to(None) if outer in teams.over_threads]
                key = tuple(number for outer in path for number in (outer.units, outer.size))
                if key not in numbers:
                    numbers[key], free = free, free + teams.count(part)
                first[part] = numbers[key]
        return first

    @cached_property
    def shared(self) -> dict[Hashable, tuple[Expr, Expr]]:
        """The offset and the bytes of each piece of shared memory."""
        pieces, offset = {}, ZERO
        for key, size in sorted(self._shared_pieces(), key=lambda piece: not piece[1].is_constant):
            pieces[key] = offset, _aligned(size)
            offset += _aligned(size)
        return pieces

    @property
    def shared_bytes(self) -> Expr:
        return sum((size for _, size in self.shared.values()), ZERO)

    def pitch(self, owner: Part, name: str) -> Expr:
        """The elements from one team's slice of a tensor to the next team's, which keep wide accesses aligned."""
        piece = self.ownership.slices[owner, name]
        itemsize = piece.tensor.dtype.itemsize
        unit = _SHARED_ALIGNMENT // itemsize if piece.tensor.ndim and _SHARED_ALIGNMENT % itemsize == 0 else 1
        return ceil_div(piece.size or ZERO, unit) * unit

    def scratch_slices(self, owner: Part, name: str) -> int | None:
        """How many slices of a tensor each block has in global memory; None unless that is where it is kept."""
        teams, piece = self.teams, self.ownership.slices[owner, name]
        if piece.tensor.storage == Storage.GPU_GLOBAL:
            return teams.count(teams.team_inside(owner))
        return None if piece.tensor.storage == Storage.GPU_SHARED or piece.in_registers else teams.threads

    def _shared_pieces(self) -> Iterator[tuple[Hashable, Expr]]:
        """Keys: (owner, name) for a tensor, a part for its ticket, a reduction r for scratch, (r,) for its copy."""
        teams = self.teams
        for (owner, name), piece in self.ownership.slices.items():
            if piece.tensor.storage == Storage.GPU_SHARED:
                count = teams.count(teams.team_inside(owner))
                yield (owner, name), self.pitch(owner, name) * count * piece.tensor.dtype.itemsize
        for part in self.kernel.walk():
            if self.takes_ticket(part):
                yield part, expr(1)
            for reduction in self.reductions_at(part):
                itemsize = reduction.tensor.dtype.itemsize
                if isinstance(reduction, BlockReduction) and not reduction.in_registers:
                    room = max(reduction.size, teams.threads) if reduction.finish == "last_block" else reduction.size
                    yield (reduction,), expr(room * itemsize)
                elif values := self._scratch_values(reduction):
                    yield reduction, expr(values * itemsize)

    def _scratch_values(self, reduction: Reduction) -> int:
        teams = self.teams
        team = teams.team_of(reduction.root)
        if isinstance(reduction, ThreadReduction) and reduction.finish == "table":
            return reduction.rows * reduction.columns * teams.count(team)
        if reduction.finish == "cluster":
            return reduction.size * teams.cluster
        totals = reduction.finish in ("replicas", "team", "last_block") and teams.size(team) > WARP_SIZE
        return reduction.size * teams.threads // WARP_SIZE if totals else 0


def _aligned(size: Expr) -> Expr:
    return ceil_div(size, _SHARED_ALIGNMENT) * _SHARED_ALIGNMENT


@cached_on_graph
def analyze(kernel: Map) -> KernelAnalysis:
    """Team sizes decide the reductions and barriers, which may ask for other sizes: it repeats until they fit."""
    root = Part.around(kernel)
    device = kernel.graph.device if kernel.graph else Device()
    waiting: frozenset[Part] = frozenset()
    grid_strides = False
    while True:
        teams = Teams(root, device, waiting, grid_strides)
        ownership = Ownership(teams)
        reductions = Reductions(teams, ownership)
        roles = Roles(teams, reductions)
        barriers = Barriers(teams, reductions, roles)
        outermost = reductions.rooted.get(teams.kernel, ())
        should_stride = teams.kernel in teams.over_threads and any(isinstance(s, BlockReduction) for s in outermost)
        if all(_is_aligned(teams, team) for team in barriers.waiting) and should_stride <= grid_strides:
            return KernelAnalysis(teams, ownership, reductions, roles, barriers)
        waiting, grid_strides = waiting | barriers.waiting, grid_strides or should_stride


def _is_aligned(teams: Teams, team: Part) -> bool:
    """Whether each such team is some lanes of one warp, or whole warps."""
    size = teams.size(team)
    outer = (teams.size(part) for part in team.ancestors if part in teams.over_threads)
    return can_wait(size) and all(around % min(size, WARP_SIZE) == 0 for around in outer)
