"""All that is decided about a kernel before its code is written."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from sdflow.analysis.gpu.barriers import Barriers, Roles
from sdflow.analysis.gpu.parts import Part
from sdflow.analysis.gpu.reductions import Reductions
from sdflow.analysis.gpu.stages import BlockStage, Stage, ThreadStage
from sdflow.analysis.gpu.storage import Homes
from sdflow.analysis.gpu.teams import Teams, can_wait
from sdflow.ir import WARP_SIZE, Device, Map, Storage, cached_on_graph
from sdflow.symbolic import ZERO, Expr, ceil_div, expr

_SHARED_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Layout:
    teams: Teams
    homes: Homes
    reductions: Reductions
    roles: Roles
    barriers: Barriers

    @property
    def kernel(self) -> Part:
        return self.teams.kernel

    def stages(self, part: Part) -> list[Stage]:
        return self.reductions.stages.get(part, [])

    def takes_ticket(self, part: Part) -> bool:
        """Whether something follows a map over blocks, to be done by the last of them."""
        if part not in self.teams.over_grid or not self.teams.spreads_blocks(part) or part.parent is None:
            return False
        gathers = any(isinstance(stage, BlockStage) and stage.finish == "last_block" for stage in self.stages(part))
        return gathers or part is not part.parent.children[-1]

    @cached_property
    def first_barriers(self) -> dict[Part, int]:
        """The first hardware barrier of each map whose teams are several warps. Number 0 is the block's."""
        teams, numbers = self.teams, dict[tuple[int, ...], int]()
        first, free = {}, 1
        for part, share in teams.over_threads.items():
            if part in self.barriers.waiting and WARP_SIZE < share.size < teams.threads:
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
        piece = self.homes.slices[owner, name]
        itemsize = piece.tensor.dtype.itemsize
        unit = _SHARED_ALIGNMENT // itemsize if piece.tensor.ndim and _SHARED_ALIGNMENT % itemsize == 0 else 1
        return ceil_div(piece.size or ZERO, unit) * unit

    def _shared_pieces(self) -> Iterator[tuple[Hashable, Expr]]:
        """Keys: (owner, name) for a tensor, a part for its ticket, a stage for its scratch, (stage,) for its copy."""
        teams = self.teams
        for (owner, name), piece in self.homes.slices.items():
            if piece.tensor.storage == Storage.GPU_SHARED:
                count = teams.count(teams.team_inside(owner))
                yield (owner, name), self.pitch(owner, name) * count * piece.tensor.dtype.itemsize
        for part in self.kernel.walk():
            if self.takes_ticket(part):
                yield part, expr(1)
            for stage in self.stages(part):
                itemsize = stage.tensor.dtype.itemsize
                if isinstance(stage, BlockStage) and not stage.in_registers:
                    room = max(stage.size, teams.threads) if stage.finish == "last_block" else stage.size
                    yield (stage,), expr(room * itemsize)
                elif values := self._scratch_values(stage):
                    yield stage, expr(values * itemsize)

    def _scratch_values(self, stage: Stage) -> int:
        teams = self.teams
        team = teams.team_of(stage.root)
        if isinstance(stage, ThreadStage) and stage.finish == "table":
            return stage.rows * stage.columns * teams.count(team)
        if stage.finish == "cluster":
            return stage.size * teams.cluster
        totals = stage.finish in ("replicas", "team", "last_block") and teams.size(team) > WARP_SIZE
        return stage.size * teams.threads // WARP_SIZE if totals else 0


def _aligned(size: Expr) -> Expr:
    return ceil_div(size, _SHARED_ALIGNMENT) * _SHARED_ALIGNMENT


@cached_on_graph
def layout(kernel: Map) -> Layout:
    """Team sizes decide the reductions and barriers, which may ask for other sizes: it repeats until they fit."""
    root = Part.around(kernel)
    device = kernel.graph.device if kernel.graph else Device()
    waiting: frozenset[Part] = frozenset()
    grid_strides = False
    while True:
        teams = Teams(root, device, waiting, grid_strides)
        homes = Homes(teams)
        reductions = Reductions(teams, homes)
        roles = Roles(teams, reductions)
        barriers = Barriers(teams, reductions, roles)
        stages = reductions.stages.get(teams.kernel, ())
        should_stride = teams.kernel in teams.over_threads and any(isinstance(s, BlockStage) for s in stages)
        if all(_is_aligned(teams, team) for team in barriers.waiting) and should_stride <= grid_strides:
            return Layout(teams, homes, reductions, roles, barriers)
        waiting, grid_strides = waiting | barriers.waiting, grid_strides or should_stride


def _is_aligned(teams: Teams, team: Part) -> bool:
    """Whether each such team is some lanes of one warp, or whole warps."""
    size = teams.size(team)
    outer = (teams.size(part) for part in team.ancestors if part in teams.over_threads)
    return can_wait(size) and all(around % min(size, WARP_SIZE) == 0 for around in outer)
