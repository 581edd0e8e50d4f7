"""The way of an update's values to its target, in the same words for all targets."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Via(StrEnum):
    """A place where values are collected, or a way to combine those that collide."""

    REGISTER = "register"
    COMPENSATED = "compensated"
    LANES = "lanes"
    PARTIALS = "partials"
    SHUFFLES = "shuffles"
    SHARED = "shared"
    CLUSTER = "cluster"
    LAST_BLOCK = "last_block"
    RUNS = "runs"
    ATOMIC = "atomic"


_PHRASES = {
    Via.REGISTER: "an accumulator in a register",
    Via.COMPENSATED: "a compensated sum",
    Via.LANES: "a tree over the lanes",
    Via.PARTIALS: "one partial a thread, combined in a fixed order",
    Via.SHUFFLES: "shuffles",
    Via.SHARED: "shared memory",
    Via.CLUSTER: "the cluster's shared memory",
    Via.LAST_BLOCK: "partials in scratch, which the last block combines in a fixed order",
    Via.RUNS: "one total for each of the runs of equal indices",
    Via.ATOMIC: "atomics",
}


@dataclass(frozen=True)
class UpdateRoute:
    """What an update passes through, first to last. With no steps, it reads, combines and writes its target."""

    steps: tuple[Via, ...] = ()

    @property
    def has_fixed_order(self) -> bool:
        return Via.ATOMIC not in self.steps

    def after(self, *steps: Via) -> UpdateRoute:
        return UpdateRoute(tuple(dict.fromkeys(steps + self.steps)))

    def __str__(self) -> str:
        return ", then ".join(_PHRASES[step] for step in self.steps) or "a plain update"
