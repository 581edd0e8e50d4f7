"""Answer questions about sizes, by proof or else by a guard: an assumption that the example sizes satisfy.

A question that mentions loop variables is reduced to questions about the arguments' symbols alone, by putting in
each variable's worst value. So `a[i + 1]` in a loop over `range(n)` stays affine, under the guard `n < len(a)`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sdflow.symbolic import ONE, ZERO, Condition, Expr, Func, at_least, equal, expr, sym
from sdflow.symbolic.expr import Atom, call


@dataclass(frozen=True)
class Interval:
    """Inclusive bounds of a local symbol. Of several upper bounds, each holds."""

    low: Expr | None = None
    highs: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Context:
    """What is known at a point: the local symbols, oldest first, and expressions that are not negative."""

    intervals: Mapping[str, Interval] = field(default_factory=dict)
    facts: tuple[Expr, ...] = ()

    def with_symbol(self, name: str, interval: Interval) -> Context:
        return Context({**self.intervals, name: interval}, self.facts)

    def assuming(self, conditions: Sequence[Condition]) -> Context:
        signs = {">=": (1,), "==": (1, -1), "!=": ()}
        facts = (condition.value * sign for condition in conditions for sign in signs[condition.relation])
        return Context(self.intervals, (*self.facts, *facts))


@dataclass(frozen=True)
class Parameter:
    """A symbol that the caller supplies.

    named    the user can see it, so it is never replaced by others
    guessed  there is no example, and `example` is just some large size
    """

    example: int
    nonnegative: bool = True
    named: bool = False
    guessed: bool = False


class Guards:
    """The symbols of the arguments, and what the trace has come to assume about them."""

    def __init__(self) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.replaced: dict[str, Expr] = {}
        self._examples: dict[str, int] = {}
        self._floors: dict[Expr, int] = {}
        self._others: dict[Condition, None] = {}

    def declare(self, name: str, parameter: Parameter) -> Expr:
        self.parameters[name], self._examples[name] = parameter, parameter.example
        return sym(name)

    def normal(self, value: Expr) -> Expr:
        """The expression without the symbols that turned out to equal something else."""
        return value.substitute(self.replaced)

    def example(self, value: Expr) -> int | None:
        """The value for the example arguments, if they decide it."""
        known = all(name in self.parameters and not self.parameters[name].guessed for name in value.symbols)
        return value.evaluate(self._examples) if known else None

    def is_global(self, value: Expr) -> bool:
        return all(name in self.parameters for name in value.symbols)

    def assumptions(self) -> tuple[Condition, ...]:
        floors = (at_least(base, floor) for base, floor in self._floors.items())
        conditions = (condition.substitute(self.replaced) for condition in (*floors, *self._others))
        named = (equal(sym(name), value) for name, value in self.replaced.items() if self.parameters[name].named)
        return tuple(dict.fromkeys(c for c in (*named, *conditions) if c.symbols))

    def holds(self, condition: Condition, context: Context, *, guard: bool = True) -> bool:
        """Whether the condition is proved or, if `guard` allows, can be assumed. In that case it now is."""
        value = self.normal(condition.value)
        if value.is_constant:
            return Condition(value, condition.relation).holds({})
        if guard and self.is_global(value) and condition.relation != ">=":
            return self._guard_exactly(Condition(value, condition.relation), context)
        if condition.relation == "==":
            return (guard and self._unify(value)) or self._nonnegative((value, -value), context, guard)
        if condition.relation == "!=":
            return any(self._nonnegative((side - 1,), context, guard) for side in (value, -value))
        return self._nonnegative((value,), context, guard)

    def assume(self, condition: Condition) -> None:
        """Record a condition on the arguments' symbols."""
        (value,) = self.cancelled(self.normal(condition.value))
        if condition.relation == ">=":
            value = _lowest_terms(value)
            base = value - value.offset
            self._floors[base] = max(self._floors.get(base, -value.offset), -value.offset)
        elif condition.relation == "!=" or not self._solve(value):
            self._others[Condition(value, condition.relation)] = None

    def cancelled(self, *values: Expr) -> tuple[Expr, ...]:
        """The values without the positive factors that all their terms share, which proofs cannot see through."""
        terms = [term for value in values for term in value.terms]
        shared = expr(math.gcd(*(factor for _, factor in terms)) or 1)
        for name in self.parameters:
            if terms and all(name in atoms for atoms, _ in terms) and self.is_evident(sym(name) - 1):
                shared *= sym(name)
        return tuple(value // shared for value in values)

    def _guard_exactly(self, condition: Condition, context: Context) -> bool:
        if not condition.holds(self._examples):
            return False
        if condition.relation == "==" or not self.holds(condition, context, guard=False):
            self.assume(condition)
        return True

    def _solve(self, zero: Expr) -> bool:
        """Turn `zero == 0` into a replacement: of a size by the other symbols, or of any symbol by a constant."""
        for name in reversed([name for name in self.parameters if name in zero.symbols]):
            slope = zero.coefficient(name)
            if slope in (1, -1) and (not self.parameters[name].named or len(zero.symbols) == 1):
                value = sym(name) - zero * expr(slope)
                self.replaced = {old: new.substitute({name: value}) for old, new in self.replaced.items()}
                self.replaced[name] = value
                return True
        return False

    def _unify(self, zero: Expr) -> bool:
        """Whether the expression vanishes once symbols with equal examples are assumed equal."""
        first: dict[int, Expr] = {}
        names = [name for name in self.parameters if name in zero.symbols]
        merged = {name: first.setdefault(self._examples[name], sym(name)) for name in names}
        if zero.substitute(merged) != 0:
            return False
        for name, other in merged.items():
            if self.normal(other - sym(name)) != 0:
                self.assume(equal(sym(name), other))
        return True

    def _nonnegative(self, values: Sequence[Expr], context: Context, guard: bool) -> bool:
        facts = [self.normal(fact) for fact in context.facts]
        for may_guard in (False, True)[: 1 + guard]:
            needed = _Search(self, context, may_guard).all_of(values, facts)
            if needed is not None:
                for value in needed:
                    self.assume(at_least(value, 0))
                return True
        return False

    def is_evident(self, value: Expr) -> bool:
        """Whether signs, or the guards so far, show that an expression of the arguments is not negative."""
        value = _lowest_terms(value)
        floor = self._floors.get(value - value.offset)
        if floor is not None and floor + value.offset >= 0:
            return True
        lowest = value.offset
        for atoms, factor in value.terms:
            if atoms and (factor < 0 or not all(map(self._is_nonnegative_atom, atoms))):
                return False
            if len(atoms) == 1 and isinstance(atoms[0], str):
                lowest += factor * max(self._floors.get(sym(atoms[0]), 0), 0)
        return lowest >= 0

    def _is_nonnegative_atom(self, atom: Atom) -> bool:
        if isinstance(atom, str):
            return self.parameters[atom].nonnegative or self._floors.get(sym(atom), -1) >= 0
        return (any if atom.kind == "max" else all)(map(self.is_evident, atom.args))

    def fits_examples(self, value: Expr) -> bool:
        return value.evaluate(self._examples) >= 0


@dataclass
class _Search:
    """Looks for guards under which expressions are not negative. None means that it found none."""

    guards: Guards
    context: Context
    may_guard: bool
    steps_left: int = 400

    def all_of(self, values: Sequence[Expr], facts: Sequence[Expr]) -> list[Expr] | None:
        needed: list[Expr] = []
        for value in values:
            more = self._guards_for(value, facts)
            if more is None:
                return None
            needed += more
        return needed

    def _guards_for(self, value: Expr, facts: Sequence[Expr]) -> list[Expr] | None:
        self.steps_left -= 1
        if self.steps_left < 0:
            return None
        if self.guards.is_global(value):
            if self.guards.is_evident(value):
                return []
            if self.may_guard and self.guards.fits_examples(value):
                return [value]
        for values, unused in self._stronger_claims(value, facts):
            needed = self.all_of(values, unused)
            if needed is not None:
                return needed
        return None

    def _stronger_claims(self, value: Expr, facts: Sequence[Expr]) -> Iterator[tuple[Sequence[Expr], Sequence[Expr]]]:
        """Ways to show the claim, each with the facts that it may still use."""
        for cases in _without_extreme(value):
            yield cases, facts
        name = next((name for name in reversed(list(self.context.intervals)) if name in value.symbols), None)
        if name is not None:
            interval = self.context.intervals[name]
            for high in interval.highs or (None,):
                lowest = self._bound(value, name, (interval.low, high), upper=False)
                if lowest is not None:
                    yield (self.guards.normal(lowest),), facts
        for fact in facts:
            if len((value - fact).terms) <= len(value.terms) + 1 and fact.symbols & value.symbols:
                yield (value - fact,), ()

    def _bound(self, value: Expr, name: str, ends: tuple[Expr | None, Expr | None], upper: bool) -> Expr | None:
        """A bound of the value over all values of one symbol."""
        slopes: dict[Atom, Expr] = {}
        bound = ZERO
        for atoms, factor in value.terms:
            varying = [atom for atom in atoms if name in Expr({(atom,): 1}).symbols]
            if len(varying) > 1:
                return None
            rest = Expr({tuple(atom for atom in atoms if atom not in varying): factor})
            if varying:
                slopes[varying[0]] = slopes.get(varying[0], ZERO) + rest
            else:
                bound += rest
        for atom, slope in slopes.items():
            rises = self._rises(slope)
            end = None if rises is None else self._atom_bound(atom, name, ends, upper == rises)
            if end is None:
                return None
            bound += slope * end
        return bound

    def _rises(self, slope: Expr) -> bool | None:
        if slope.is_constant:
            return slope.offset > 0
        signs = (sign for sign in (1, -1) if self._holds(slope * sign))
        return next((sign > 0 for sign in signs), None)

    def _holds(self, value: Expr) -> bool:
        """A side question. It gets no facts that have products, which could lead back to it."""
        simple = tuple(fact for fact in self.context.facts if all(map(_is_plain, dict(fact.terms))))
        return self.guards.holds(at_least(value, 0), Context(self.context.intervals, simple), guard=self.may_guard)

    def _atom_bound(self, atom: Atom, name: str, ends: tuple[Expr | None, Expr | None], upper: bool) -> Expr | None:
        if isinstance(atom, str):
            return ends[upper]
        if atom.kind in ("min", "max"):
            bounds = [self._bound(arg, name, ends, upper) for arg in atom.args]
            known = [bound for bound in bounds if bound is not None]
            enough = len(known) == len(bounds) or (known and upper == (atom.kind == "min"))
            return call(atom.kind, known) if enough else None
        dividend, divisor = atom.args
        if name in divisor.symbols or not self._holds(divisor - ONE):
            return None
        if atom.kind == "mod":
            return divisor - 1 if upper else ZERO
        end = self._bound(dividend, name, ends, upper)
        return None if end is None else end // divisor


def _lowest_terms(value: Expr) -> Expr:
    """What is not negative just when `value` is not, with the least coefficients."""
    return value // (math.gcd(*(factor for atoms, factor in value.terms if atoms)) or 1)


def _is_plain(atoms: tuple[Atom, ...]) -> bool:
    return len(atoms) < 2 and all(isinstance(atom, str) or atom.args[-1].is_constant for atom in atoms)


def _without_extreme(value: Expr) -> Iterator[Sequence[Expr]]:
    """Case splits on the first minimum or maximum. Any one of them, with all its members, implies `value >= 0`."""
    for atoms, factor in value.terms:
        if len(atoms) == 1 and isinstance(atoms[0], Func) and atoms[0].kind in ("min", "max"):
            cases = [value - Expr({atoms: factor}) + arg * factor for arg in atoms[0].args]
            yield from [cases] if (atoms[0].kind == "min") == (factor > 0) else ([case] for case in cases)
            return
