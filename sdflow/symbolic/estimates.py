"""Quick, incomplete reasoning about integers: intervals, and replacing a symbol by one of its bounds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product as combinations

from sdflow.symbolic.condition import Condition
from sdflow.symbolic.expr import ONE, ZERO, Atom, Expr, Func, Monomial

Interval = tuple[float, float]
"""Its ends are ints, or infinite."""

EVERYTHING: Interval = (-math.inf, math.inf)
MAX_STEPS = 48


def of_atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def exact_quotient(dividend: Expr, divisor: Expr) -> Expr:
    """A floor division that cancels no symbol, as `//` does, and so is right for a divisor of zero too."""
    return dividend // divisor if divisor.is_constant else of_atom(Func("floordiv", (dividend, divisor)))


def atoms_of(value: Expr) -> list[Atom]:
    """The symbols and functions that `value` is a polynomial of."""
    return list(dict.fromkeys(atom for atoms, _ in value.terms for atom in atoms))


def has_products(value: Expr) -> bool:
    """Whether a symbol is multiplied or divided by another."""
    for atoms, _ in value.terms:
        if len(atoms) > 1:
            return True
        for func in (atom for atom in atoms if isinstance(atom, Func)):
            divides = func.kind in ("floordiv", "mod") and not func.args[1].is_constant
            if divides or any(map(has_products, func.args)):
                return True
    return False


def linear_in(value: Expr, atom: Atom) -> tuple[Expr, Expr]:
    """(slope, rest) with `value = slope * atom + rest`. The slope holds the atom if that has a higher power."""
    slope: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for atoms, factor in value.terms:
        if atom in atoms:
            at = atoms.index(atom)
            slope[atoms[:at] + atoms[at + 1 :]] = factor
        else:
            rest[atoms] = factor
    return Expr(slope), Expr(rest)


class Estimates:
    """Each condition bounds the newest symbol in it by older ones, as an inner index is bounded by outer ones."""

    def __init__(self, conditions: Sequence[Condition], ranges: Mapping[str, Interval] | None = None) -> None:
        """`ranges` gives the intervals of further symbols directly."""
        self._age: dict[str, int] = {}
        self._lower: dict[str, list[Expr]] = {}
        self._upper: dict[str, list[Expr]] = {}
        self._floors: dict[Expr, int] = {}
        self._intervals: dict[Atom, Interval] = {}
        self._steps = 0
        for condition in conditions:
            for name in sorted(condition.symbols):
                self._age.setdefault(name, len(self._age))
            if condition.relation != "!=":
                self._learn(condition.value)
            if condition.relation == "==":
                self._learn(-condition.value)
        self._learn_factors()
        self._learn_clamped()
        self._intervals.clear()
        self._intervals.update((ranges or {}).items())
        for name in self._age:  # oldest first, so that a long chain of bounds needs no deep recursion
            self._interval_of(name)

    def _learn(self, value: Expr) -> None:
        if value.is_constant:
            return
        base = value - value.offset
        self._floors[base] = max(self._floors.get(base, -value.offset), -value.offset)
        newest = max(value.symbols, key=self._age.__getitem__)
        slope, rest = linear_in(value, newest)
        if newest in rest.symbols:
            return
        if slope == 1:
            self._lower.setdefault(newest, []).append(-rest)
        elif slope == -1:
            self._upper.setdefault(newest, []).append(rest)

    def _learn_factors(self) -> None:
        """A product of sizes is positive only if each of them is."""
        for name, highs in list(self._upper.items()):
            for high, low in list(combinations(filter(has_products, highs), self._lower.get(name, ()))):
                self._learn(high - low)
        for base, floor in list(self._floors.items()):
            atoms, factor = base.terms[0]
            if len(base.terms) == 1 and len(atoms) > 1 and factor > 0 and floor > 0:
                factors = [of_atom(atom) for atom in atoms]
                if all(map(self.nonnegative, factors)):
                    self._floors.update({value: max(self._floors.get(value, 1), 1) for value in factors})

    def _learn_clamped(self) -> None:
        """A length such as `max(N - 2, 0)` is positive only if `N - 2` is."""
        for base, floor in list(self._floors.items()):
            if isinstance(func := base.atom, Func) and func.kind == "max":
                reaching = [arg for arg in func.args if not arg.is_constant or arg.offset >= floor]
                if len(reaching) == 1:
                    self._learn(reaching[0] - floor)

    def nonnegative(self, value: Expr) -> bool:
        """True only if `value >= 0` follows."""
        self._steps = MAX_STEPS
        return self._nonnegative(value)

    def _nonnegative(self, value: Expr) -> bool:
        if value.is_constant:
            return value.offset >= 0
        if self._floors.get(value - value.offset, -math.inf) + value.offset >= 0:
            return True
        low, high = self.interval(value)
        self._steps -= 1
        if low >= 0 or high < 0 or self._steps < 0:
            return low >= 0
        atom = max(atoms_of(value), key=self._rank)
        slope, rest = linear_in(value, atom)
        rising = self._nonnegative(slope)
        if not rising and not self._nonnegative(-slope):
            return False
        if isinstance(atom, Func) and atom.kind == ("min" if rising else "max"):
            return all(self._nonnegative(slope * arg + rest) for arg in atom.args)
        return any(self._nonnegative(slope * bound + rest) for bound in self._bounds(atom, lower=rising))

    def _rank(self, atom: Atom) -> tuple[int, bool]:
        ages = (self._age.get(name, len(self._age)) for name in of_atom(atom).symbols)
        return max(ages, default=0), isinstance(atom, Func)

    def _bounds(self, atom: Atom, *, lower: bool) -> Iterator[Expr]:
        if isinstance(atom, str):
            yield from (self._lower if lower else self._upper).get(atom, ())
        elif atom.kind in ("min", "max"):
            yield from atom.args if lower == (atom.kind == "max") else ()
        elif self._nonnegative(atom.args[1] - 1):
            dividend, divisor = atom.args
            if atom.kind == "mod":
                yield ZERO if lower else divisor - 1
            elif not lower and self._nonnegative(-dividend - 1):
                yield -ONE
            elif not dividend.is_constant:
                yield from (bound // divisor for bound in self._moved(dividend, lower=lower))
            if self._nonnegative(dividend):
                yield ZERO if lower else dividend

    def _moved(self, value: Expr, *, lower: bool) -> Iterator[Expr]:
        """Bounds on a value, from those of its newest atom."""
        atom = max(atoms_of(value), key=self._rank)
        slope, rest = linear_in(value, atom)
        if slope.is_constant:
            yield from (slope * bound + rest for bound in self._bounds(atom, lower=lower == (slope.offset > 0)))

    def interval(self, value: Expr) -> Interval:
        low: float = 0
        high: float = 0
        for atoms, factor in value.terms:
            term: Interval = (factor, factor)
            for atom in atoms:
                term = _times(term, self._interval_of(atom))
            low, high = low + term[0], high + term[1]
        return low, high

    def _interval_of(self, atom: Atom) -> Interval:
        if atom not in self._intervals:
            if isinstance(atom, Func):
                low, high = _function(atom, [self.interval(arg) for arg in atom.args])
            else:
                low = max((self.interval(bound)[0] for bound in self._lower.get(atom, ())), default=-math.inf)
                high = min((self.interval(bound)[1] for bound in self._upper.get(atom, ())), default=math.inf)
            self._intervals[atom] = max(low, self._floors.get(of_atom(atom), low)), high
        return self._intervals[atom]


def _times(left: Interval, right: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a, b in combinations(left, right)]
    return min(corners), max(corners)


def _function(func: Func, args: Sequence[Interval]) -> Interval:
    if func.kind in ("min", "max"):
        pick = min if func.kind == "min" else max
        return pick(low for low, _ in args), pick(high for _, high in args)
    (low, high), (least, most) = args
    if least < 0:
        return EVERYTHING
    if func.kind == "mod":
        return 0, max(min(most - 1, high if low >= 0 else math.inf), 0)
    if least == 0:
        return min(low, 0), max(high, 0)
    corners = [_quotient(a, b) for a, b in combinations((low, high), (least, most))]
    return min(corners), max(corners)


def _quotient(dividend: float, divisor: float) -> float:
    if abs(dividend) == math.inf:
        return dividend
    return -(dividend < 0) if divisor == math.inf else dividend // divisor
