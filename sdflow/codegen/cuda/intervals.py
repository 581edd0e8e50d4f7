"""The values that index arithmetic can pass through, which decide whether 32 bits hold it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from sdflow.symbolic import Expr
from sdflow.symbolic.estimates import Estimates, of_atom

_LEAST, _GREATEST = -(2**63), 2**63 - 1


class IndexInterval(NamedTuple):
    low: int
    high: int

    @classmethod
    def of(cls, low: float | None, high: float | None) -> IndexInterval:
        """What 64 bits hold of these bounds. None is no bound."""
        low, high = _LEAST if low is None else low, _GREATEST if high is None else high
        return cls(int(max(low, _LEAST)), int(min(high, _GREATEST)))

    @property
    def magnitude(self) -> int:
        return max(abs(self.low), abs(self.high))

    @property
    def is_narrow(self) -> bool:
        return self.magnitude < 2**31

    @property
    def ctype(self) -> str:
        return "int" if self.is_narrow else "int64_t"

    def hull(self, other: IndexInterval) -> IndexInterval:
        return IndexInterval(min(self.low, other.low), max(self.high, other.high))

    def meet(self, other: IndexInterval) -> IndexInterval:
        """What both allow. Code that is never reached may have no such value, and keeps this interval."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return IndexInterval(low, high) if low <= high else self


ANY = IndexInterval(_LEAST, _GREATEST)
Lookup: TypeAlias = Callable[[str], IndexInterval]


def interval(value: Expr, lookup: Lookup) -> IndexInterval:
    return IndexInterval.of(*_estimates(value, lookup).interval(value))


def stays_narrow(value: Expr, lookup: Lookup) -> bool:
    """Whether every product and partial sum fits 32 bits, in any order."""
    estimates = _estimates(value, lookup)
    sizes = (
        abs(factor)
        * math.prod(max(IndexInterval.of(*estimates.interval(of_atom(atom))).magnitude, 1) for atom in atoms)
        for atoms, factor in value.terms
    )
    return sum(sizes) < 2**31


def _estimates(value: Expr, lookup: Lookup) -> Estimates:
    return Estimates((), {name: lookup(name) for name in value.symbols})
