"""What has been measured of a document. It is saved with the graph, and undo leaves it alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

TIMES = "editor.times"


@dataclass(frozen=True)
class KernelTime:
    """A kernel, a library call or a copy. All counts cover its `launches` in one run; `levels` are bytes."""

    id: int
    name: str
    seconds: float
    launches: int = 1
    operations: int | None = None
    levels: Mapping[str, int | None] = field(default_factory=dict)
    details: str = ""

    @property
    def bandwidth(self) -> float | None:
        return _ratio(self.levels.get("memory"), self.seconds)

    @property
    def speed(self) -> float | None:
        """Operations a second."""
        return _ratio(self.operations, self.seconds)

    def intensity(self, level: str = "memory") -> float | None:
        return _ratio(self.operations, self.levels.get(level))


@dataclass(frozen=True)
class Roofs:
    """What a large copy and a large matrix product reach on the target: bytes and operations a second."""

    bandwidth: float
    speed: float


@dataclass(frozen=True)
class Measurement:
    """Times compare only under the same `conditions`, which name the target and the sizes."""

    conditions: str
    seconds: float
    kernels: tuple[KernelTime, ...] = ()
    roofs: Roofs | None = None


@dataclass(frozen=True)
class SweptValue:
    text: str
    seconds: float | None
    failure: str = ""


@dataclass(frozen=True)
class Times:
    """`states` goes by the keys of the timeline, and `sweeps` by the key before a step, its name and the parameter."""

    states: Mapping[str, Measurement] = field(default_factory=dict)
    sweeps: Mapping[str, tuple[SweptValue, ...]] = field(default_factory=dict)
    baseline: Measurement | None = None
    baseline_key: str = ""


def _ratio(count: float | None, divisor: float | None) -> float | None:
    return count / divisor if count and divisor else None
