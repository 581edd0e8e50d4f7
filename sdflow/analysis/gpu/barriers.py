"""Who runs the code between maps, and where teams must wait for one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from sdflow.analysis.gpu.collisions import Reductions
from sdflow.analysis.gpu.parts import Part, TensorUse
from sdflow.analysis.gpu.reductions import BlockReduction, ThreadReduction
from sdflow.analysis.gpu.teams import Teams
from sdflow.ir import WARP_SIZE, Branch, Map, Storage

Reach: TypeAlias = Literal["team", "cluster"]


class Roles:
    """All threads of a team run a statement that changes registers. One runs a statement that changes memory."""

    def __init__(self, teams: Teams, reductions: Reductions) -> None:
        self._teams, self._reductions = teams, reductions

    def storage(self, use: TensorUse) -> Storage | None:
        """What an access really goes to; None for an accumulator that must count each update once."""
        reduction = self._reductions.innermost(use.part, use.tensor)
        if isinstance(reduction, ThreadReduction):
            return None
        return (reduction.copy if reduction else use.part.tensor(use.tensor)).storage

    def by_leader(self, part: Part) -> bool:
        """Whether the first thread of its team runs a statement alone."""
        if self._teams.size(self._teams.team_of(part)) == 1 or any(map(self._teams.is_parallel, part.walk())):
            return False
        changes = self._changes(part)
        return bool(changes) and all(self.storage(use) != Storage.REGISTER for use in changes) and _is_detached(part)

    def by_first_block(self, part: Part) -> bool:
        """Whether one block runs a statement alone, of several that run the code around it."""
        replicator = self._teams.replicator(part)
        if replicator is None or any(map(self._teams.spreads_blocks, part.walk())):
            return False
        changes = self._changes(part)
        return bool(changes) and not any(is_replicated(use, replicator) for use in changes) and _is_detached(part)

    def _changes(self, part: Part) -> list[TensorUse]:
        outer = part.uses.changes
        return [use for use in part.accesses if use.mode != "read" and use.tensor in outer]


def is_replicated(use: TensorUse, replicator: Part) -> bool:
    """Whether each block of one iteration of `replicator` has a tensor of its own."""
    owner = use.part.owner(use.tensor)
    inside = owner is not None and replicator in (owner, *owner.ancestors)
    return inside and use.part.tensor(use.tensor).storage != Storage.GPU_GLOBAL


def _is_detached(part: Part) -> bool:
    return part.is_closed and not part.uses.assigned


@dataclass(frozen=True)
class _Touch:
    tensor: str
    writes: bool
    by_leader: bool
    reach: Reach


_Pending: TypeAlias = frozenset[_Touch]
_NOTHING: _Pending = frozenset()


class Barriers:
    """A barrier parts any two statements of a team that use one tensor in memory, unless both only read it.

    before   the barrier that precedes a part
    opening  the barrier that starts each iteration of a part, ahead of its condition, searches and bindings
    waiting  the thread maps whose teams have any barrier, those inside reductions included
    """

    def __init__(self, teams: Teams, reductions: Reductions, roles: Roles) -> None:
        self._teams, self._reductions, self._roles = teams, reductions, roles
        self.before: dict[Part, Reach] = {}
        self.opening: dict[Part, Reach] = {}
        self._jumps: dict[Part, _Pending] = {}
        self._statement(teams.kernel, _NOTHING)
        every = [reduction for rooted in reductions.rooted.values() for reduction in rooted]
        collective = [s.root for s in every if isinstance(s, ThreadReduction) and s.finish != "own"]
        waiting = [*map(teams.team_of, [*self.before, *collective]), *map(teams.team_inside, self.opening)]
        self.waiting = frozenset(team for team in waiting if team is not None)

    def _statement(self, part: Part, pending: _Pending) -> _Pending:
        """Places the barriers of a statement, and returns what has been touched since the last one."""
        teams = self._teams
        if self._roles.by_leader(part):
            return self._step(self.before, part, pending, self._touches(part, part.accesses, by_leader=True))
        if part in teams.over_threads or part in teams.over_cluster:
            self._iterations(part, _NOTHING, inherited=teams.repeats(part))
            outer = [use for use in part.accesses if use.tensor in part.uses.tensors]
            pending = self._step(self.before, part, pending, self._touches(part, outer))
        elif self._roles.by_first_block(part):
            # The other blocks skip it, so a barrier for all must stand outside.
            self._open(part, _NOTHING)
            pending = self._step(self.before, part, pending, self._touches(part, part.accesses))
        else:
            # A block's copy in shared memory is cleared behind a barrier.
            cleared = any(
                isinstance(s, BlockReduction) and not s.in_registers for s in self._reductions.rooted.get(part, ())
            )
            pending = self._open(part, frozenset(t for t in pending if not cleared or t.reach == "cluster"))
        return self._finish_reductions(part, pending)

    def _open(self, part: Part, pending: _Pending) -> _Pending:
        """A statement whose bodies are run by the same team."""
        if part.bodies and not isinstance(part.statement, Branch):
            return self._iterations(part, pending, inherited=False)
        pending = self._step(self.before, part, pending, self._touches(part, part.own_accesses))
        if target := part.target:
            self._jumps[target] = self._jumps.get(target, _NOTHING) | pending
        return _NOTHING.union(*(self._body(body, pending) for body in part.bodies)) if part.bodies else pending

    def _body(self, body: list[Part], pending: _Pending) -> _Pending:
        for part in body:
            pending = self._statement(part, pending)
        return pending

    def _iterations(self, part: Part, entry: _Pending, *, inherited: bool) -> _Pending:
        """Goes through a body again with what its last run left, until that holds nothing new."""
        teams = self._teams
        again = inherited or (part.iterates and not (teams.is_parallel(part) or part in teams.over_grid))
        while True:
            opened = self._step(self.opening, part, entry, self._touches(part, part.own_accesses, inside=True))
            left = self._body(part.bodies[0], opened) | self._jumps.get(part, _NOTHING)
            carried = frozenset(touch for touch in left if again and self._is_carried(part, touch))
            if carried <= entry:
                return entry | opened | left
            entry |= carried

    def _is_carried(self, part: Part, touch: _Touch) -> bool:
        """The iterations of a map share only what they update, and the storage of their own tensors."""
        if not isinstance(part.statement, Map) or touch.tensor not in part.uses.tensors:
            return True
        return touch.tensor in part.uses.updates

    def _finish_reductions(self, part: Part, pending: _Pending) -> _Pending:
        teams = self._teams
        for reduction in reversed(self._reductions.rooted.get(part, ())):
            of_warps = teams.size(teams.team_of(part)) > WARP_SIZE and not self._roles.by_first_block(part)
            if (
                isinstance(reduction, ThreadReduction)
                and reduction.finish in ("replicas", "team", "table")
                and of_warps
            ):
                pending = frozenset(t for t in pending if t.reach == "cluster" or t.tensor == reduction.tensor.name)
            if (reduction.tensor.storage != Storage.REGISTER) or (
                isinstance(reduction, BlockReduction) and not reduction.in_registers
            ):
                pending |= {_Touch(reduction.tensor.name, True, False, self._reach_of(part, reduction.tensor.storage))}
        return pending

    def _step(self, barriers: dict[Part, Reach], part: Part, pending: _Pending, touches: _Pending) -> _Pending:
        for reach in (old.reach for old in pending for new in touches if _conflict(old, new)):
            barriers[part] = "cluster" if barriers.get(part) == "cluster" else reach
        if part in barriers:
            pending = frozenset(touch for touch in pending if touch.reach == "cluster" != barriers[part])
        return pending | touches

    def _touches(
        self, part: Part, uses: Sequence[TensorUse], *, by_leader: bool = False, inside: bool = False
    ) -> _Pending:
        """What a team sees of these accesses: none that go to registers, or to a reduction that is still open.

        `inside` is for the header of a scope, which is run by the team of its body.
        """
        teams = self._teams
        team = teams.team_inside(part) if inside else teams.team_of(part)
        if teams.size(team) == 1 and self._reach(part) == "team":
            return _NOTHING
        touches = set()
        for use in uses:
            reductions = self._reductions.around(use.part, use.tensor)
            reduction = next((reduction for reduction in reductions if reduction.root in part.ancestors), None)
            if isinstance(reduction, ThreadReduction):
                continue
            storage = (reduction.copy if reduction else use.part.tensor(use.tensor)).storage
            if storage in (Storage.GPU_SHARED, Storage.GPU_GLOBAL):
                reach = self._reach_of(part.children[0] if inside and part.children else part, storage)
                touches.add(_Touch(use.tensor, use.mode != "read", by_leader, reach))
        return frozenset(touches)

    def _reach(self, part: Part) -> Reach:
        """Whether a whole cluster runs a part, and so can wait in front of it."""
        teams = self._teams
        if teams.cluster == 1 or teams.team_of(part) is not None:
            return "team"
        inside = part.up_to(None)[:-1]
        if any(outer in teams.over_cluster or self._roles.by_first_block(outer) for outer in inside[1:]):
            return "team"
        return "cluster" if list(teams.over_grid)[-1] in inside else "team"

    def _reach_of(self, part: Part, storage: Storage) -> Reach:
        return self._reach(part) if storage == Storage.GPU_GLOBAL else "team"


def _conflict(old: _Touch, new: _Touch) -> bool:
    same_thread = old.by_leader and new.by_leader and old.reach == "team"
    return old.tensor == new.tensor and (old.writes or new.writes) and not same_thread
