"""Conditions on polynomials, weakened to conditions that are linear in their monomials.

Each product and each function becomes an unknown of its own, tied to the others by true statements.
So every solution of the conditions solves their relaxation, but not the other way round.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

from sdflow.symbolic.condition import Condition, at_least, at_most, equal, less
from sdflow.symbolic.estimates import Estimates, atoms_of, linear_in, of_atom
from sdflow.symbolic.expr import ONE, Expr, Func, Monomial

Cases: TypeAlias = tuple[tuple[Condition, ...], ...]
"""True if all the conditions of any one case are."""

MAX_PRODUCTS = 160
MAX_NEW_MONOMIALS = 2


class Relaxation:
    """`rows` and `choices` all hold. `terms` are further expressions that will be asked about."""

    def __init__(
        self, conditions: Sequence[Condition], choices: Sequence[Cases] = (), terms: Iterable[Expr] = ()
    ) -> None:
        self._given = conditions
        self.rows: dict[Condition, None] = {}
        self.choices: list[Cases] = []
        self.monomials: dict[Monomial, None] = {}
        self._defined: set[Func] = set()
        self._may_vanish: dict[Expr, None] = {}
        for condition in conditions:
            self._add(condition)
        for cases in choices:
            self._choose(cases)
        for value in terms:
            self._register(value)
        if not self.is_exact:
            self._multiply(terms)
            self._vanish()

    @property
    def is_exact(self) -> bool:
        return all(len(monomial) == 1 for monomial in self.monomials)

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self._given)

    def _add(self, *conditions: Condition) -> None:
        for condition in conditions:
            self.rows[condition] = None
            self._register(condition.value)

    def _choose(self, cases: Cases) -> None:
        self.choices.append(cases)
        for case in cases:
            for condition in case:
                self._register(condition.value)

    def _register(self, value: Expr) -> None:
        for atoms, _ in value.terms:
            if atoms and atoms not in self.monomials:
                self.monomials.update(dict.fromkeys([*((atom,) for atom in atoms), atoms]))
                for atom in atoms:
                    if isinstance(atom, Func) and atom not in self._defined:
                        self._define(atom)

    def _define(self, func: Func) -> None:
        if func.kind in ("floordiv", "mod"):
            self._define_division(*func.args)
            return
        self._defined.add(func)
        value, within = of_atom(func), at_most if func.kind == "min" else at_least
        self._add(*(within(value, arg) for arg in func.args))
        self._choose(tuple((equal(value, arg),) for arg in func.args))

    def _define_division(self, dividend: Expr, divisor: Expr) -> None:
        funcs = Func("floordiv", (dividend, divisor)), Func("mod", (dividend, divisor))
        self._defined.update(funcs)
        quotient, rest = map(of_atom, funcs)
        whole = equal(dividend, quotient * divisor + rest)
        positive = (whole, at_least(rest, 0), less(rest, divisor))
        negative = (whole, at_most(rest, 0), less(divisor, rest))
        zero = (equal(divisor, 0), equal(quotient, 0), equal(rest, 0))
        if divisor.is_constant:
            self._add(*(positive if divisor.offset > 0 else negative))
            return
        if not self._estimates.nonnegative(divisor):
            self._choose((positive, negative, zero))
            return
        if self._estimates.nonnegative(divisor - 1):
            self._add(*positive)
        else:
            self._choose((positive, zero))
            self._may_vanish[divisor] = None
        if self._estimates.nonnegative(dividend):
            self._add(at_least(quotient, 0), at_most(quotient, dividend))
        inner = dividend.atom
        if isinstance(inner, Func) and inner.kind == "floordiv" and self._estimates.nonnegative(inner.args[1]):
            self._add(equal(quotient, of_atom(Func("floordiv", (inner.args[0], inner.args[1] * divisor)))))

    def _multiply(self, terms: Iterable[Expr]) -> None:
        """Add products of a row and a factor of known sign, where they speak of products that are there already."""
        rows, products = list(self.rows), [monomial for monomial in self.monomials if len(monomial) > 1]
        known, limit = set(products), len(self.rows) + MAX_PRODUCTS
        for factor in _factors([*(row.value for row in rows), *terms], products):
            excess = self._excess(factor)
            if excess is not None:
                self._add(at_least(excess, 0))
            partners = {_without(monomial, factor.terms[0][0]) for monomial in products} - {None, ()}
            for row in rows:
                scale = factor if row.relation == "==" else excess
                if scale is None or row.relation == "!=" or partners.isdisjoint(atoms for atoms, _ in row.value.terms):
                    continue
                value = row.value * scale
                new = sum(len(atoms) > 1 and atoms not in known for atoms, _ in value.terms)
                if new <= MAX_NEW_MONOMIALS and len(self.rows) < limit:
                    self._add(Condition(value, row.relation))

    def _vanish(self) -> None:
        """A divisor that is zero makes zero of all that it is a factor of."""
        products = [monomial for monomial in self.monomials if len(monomial) > 1]
        for divisor in self._may_vanish:
            partners = filter(None, (_without(monomial, divisor.terms[0][0]) for monomial in products))
            self._choose(((less(0, divisor),), tuple(equal(divisor * Expr({atoms: 1}), 0) for atoms in partners)))

    def _excess(self, factor: Expr) -> Expr | None:
        """How far the factor, or its negative, is above its lower bound; None if its sign is unknown."""
        for value in (factor, -factor):
            if self._estimates.nonnegative(value):
                low = self._estimates.interval(value)[0]
                return value - int(max(low, self._estimates.nonnegative(value - ONE)))
        return None


def _factors(values: Iterable[Expr], products: Sequence[Monomial]) -> Iterator[Expr]:
    """What each atom is multiplied by: in whole expressions, and in single products."""
    found: dict[Expr, None] = {}
    for value in (*values, *(Expr({monomial: 1}) for monomial in products)):
        if value.terms and len(value.terms[0][0]) > 1:
            for atom in atoms_of(value):
                slope = linear_in(value, atom)[0]
                if not slope.is_constant:
                    found[slope if slope.terms[0][1] > 0 else -slope] = None
    found.update(dict.fromkeys(of_atom(atom) for monomial in products for atom in monomial))
    return iter(found)


def _without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in divisor:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)
