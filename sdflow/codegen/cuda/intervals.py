"""The values that index arithmetic can pass through, which decide whether 32 bits hold it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from sdflow.symbolic import Expr, Func
from sdflow.symbolic.expr import Atom


class Interval(NamedTuple):
    low: int
    high: int

    @classmethod
    def of(cls, low: int | None, high: int | None) -> Interval:
        return cls(-(2**63) if low is None else low, 2**63 - 1 if high is None else high)

    @property
    def magnitude(self) -> int:
        return max(abs(self.low), abs(self.high))

    @property
    def is_narrow(self) -> bool:
        return self.magnitude < 2**31

    @property
    def ctype(self) -> str:
        return "int" if self.is_narrow else "int64_t"

    def hull(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def meet(self, other: Interval) -> Interval:
        """What both allow. Code that is never reached may have no such value, and keeps this interval."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Interval(low, high) if low <= high else self


ANY = Interval.of(None, None)
Lookup = Callable[[str], Interval]


def interval(value: Expr, lookup: Lookup) -> Interval:
    terms = [_term(atoms, factor, lookup) for atoms, factor in value.terms]
    return Interval(sum(term.low for term in terms), sum(term.high for term in terms))


def stays_narrow(value: Expr, lookup: Lookup) -> bool:
    """Whether every product and partial sum fits 32 bits, in any order."""
    reach = 0
    for atoms, factor in value.terms:
        size = abs(factor)
        for atom in atoms:
            size *= max(_atom(atom, lookup).magnitude, 1)
        reach += size
    return reach < 2**31


def _term(atoms: tuple[Atom, ...], factor: int, lookup: Lookup) -> Interval:
    result = Interval(factor, factor)
    for atom in atoms:
        corners = [a * b for a in result for b in _atom(atom, lookup)]
        result = Interval(min(corners), max(corners))
    return result


def _atom(atom: Atom, lookup: Lookup) -> Interval:
    return lookup(atom) if isinstance(atom, str) else _function(atom, [interval(arg, lookup) for arg in atom.args])


def _function(func: Func, args: list[Interval]) -> Interval:
    if func.kind in ("min", "max"):
        pick = min if func.kind == "min" else max
        return Interval(pick(arg.low for arg in args), pick(arg.high for arg in args))
    dividend, divisor = args
    if divisor.low < 0:
        size = dividend.magnitude if func.kind == "floordiv" else divisor.magnitude
        return Interval(-size, size)
    if func.kind == "mod":
        return Interval(0, max(min(divisor.high - 1, dividend.high if dividend.low >= 0 else divisor.high), 0))
    corners = [a // b if b else 0 for a in dividend for b in (*divisor, max(divisor.low, 1))]
    return Interval(min(corners), max(corners))
