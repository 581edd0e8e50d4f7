"""How a tensor is stored, level by level."""

from __future__ import annotations

import re
from dataclasses import dataclass

from sdflow.errors import SdflowError

_NAMED = {"csr": "ds", "csc": "ds:1,0", "dcsr": "ss", "dcsc": "ss:1,0", "coo": "uq"}
_LETTERS = "d (dense), s (compressed), u (compressed with repeats), q (singleton) and c (singleton with repeats)"


@dataclass(frozen=True)
class Format:
    """`levels` has one of TACO's letters for each level, outermost first, and `order` the mode that each one holds.

    d     every coordinate has a position
    s, u  offsets give each position of the level above a segment of coordinates; in u these may repeat
    q, c  one coordinate for each position of the level above, which is a u or a c; in c these may repeat
    """

    levels: str
    order: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", tuple(self.order) or tuple(range(len(self.levels))))
        if stray := re.search("[^dsuqc]", self.levels):
            raise SdflowError(
                f"The format {self.levels!r} has the unknown level {stray[0]!r}.", remedy=f"Levels are {_LETTERS}."
            )
        if sorted(self.order) != list(range(self.ndim)):
            raise SdflowError(
                f"The format {self.levels!r} cannot have its modes in the order {self.order}.",
                remedy=f"Name each of 0 to {self.ndim - 1} once.",
            )
        if re.search("(^|[dsq])[qc]", self.levels):
            raise SdflowError(
                f"The format {self.levels!r} has a singleton level that follows no level with repeats.",
                remedy="Coordinate lists are uq, ucq, uccq and so on.",
            )

    @classmethod
    def parse(cls, text: str | Format) -> Format:
        """From "ds", "ds:1,0", or one of the names csr, csc, dcsr, dcsc and coo."""
        if isinstance(text, Format):
            return text
        if not isinstance(text, str):
            raise SdflowError(f"A format is text, not {type(text).__name__}.", remedy='CSR is "ds".')
        levels, colon, modes = _NAMED.get(text.strip().lower(), text).partition(":")
        if colon and not re.fullmatch(r"\s*[0-9]{1,4}\s*(,\s*[0-9]{1,4}\s*)*", modes):
            raise SdflowError(f"The format {text!r} has no list of modes after its colon.", remedy='CSC is "ds:1,0".')
        return cls(levels.strip(), tuple(map(int, modes.split(","))) if colon else ())

    @classmethod
    def dense(cls, ndim: int) -> Format:
        return cls("d" * ndim)

    @property
    def ndim(self) -> int:
        return len(self.levels)

    @property
    def is_dense(self) -> bool:
        return not self.sparse_depth

    @property
    def sparse_depth(self) -> int:
        """How many levels there are down to the last one that has coordinates."""
        return len(self.levels.rstrip("d"))

    def has_coordinates(self, level: int) -> bool:
        return self.levels[level] != "d"

    def has_offsets(self, level: int) -> bool:
        """The first level is a single segment, and needs none."""
        return level > 0 and self.levels[level] in "su"

    def is_singleton(self, level: int) -> bool:
        return level < self.ndim and self.levels[level] in "qc"

    def __str__(self) -> str:
        in_order = self.order == tuple(range(self.ndim))
        return self.levels if in_order else f"{self.levels}:{','.join(map(str, self.order))}"
