"""A piece of advice, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from sdflow.errors import Location

Kind: TypeAlias = Literal[
    "uncoalesced access", "bank conflicts", "one thread", "spills", "low occupancy", "float64", "unwritten result"
]


class MendStep(NamedTuple):
    """`site` is as in the history. None stands for the map that the step before made."""

    transformation: str
    parameters: Mapping[str, Any]
    site: Any

    def __str__(self) -> str:
        return f"{self.transformation}({', '.join(f'{name}={value!r}' for name, value in self.parameters.items())})"


Mend: TypeAlias = tuple[MendStep, ...]


class Usage(Protocol):
    """What the compiler reports of a kernel."""

    @property
    def registers(self) -> int: ...
    @property
    def spill_bytes(self) -> int: ...
    @property
    def stack_bytes(self) -> int: ...


@dataclass(frozen=True)
class Advice:
    """`mends` are alternatives. The analysis only suggests them; `sdflow.explain` keeps the first that works."""

    kind: Kind
    finding: str
    remedy: str
    element_ids: tuple[int, ...]
    location: Location | None = None
    kernel: str = ""
    mends: tuple[Mend, ...] = ()

    def __str__(self) -> str:
        place = ", ".join(filter(None, (self.kernel, str(self.location or ""))))
        mends = [f"  - mend: {', then '.join(map(str, mend))}" for mend in self.mends]
        return "\n".join([f"{self.kind}: {self.finding}" + f"  # {place}" * bool(place), f"  - {self.remedy}", *mends])
