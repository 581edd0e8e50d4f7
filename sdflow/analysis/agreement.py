"""The quick half of a conflict query: which indices two accesses must share if they touch one element."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set

from sdflow.symbolic import Expr, Func, at_least, expr, less, unequal
from sdflow.symbolic.estimates import atoms_of, linear_in, of_atom
from sdflow.symbolic.expr import Atom
from sdflow.symbolic.facts import Facts


def agreeing(values: Iterable[Expr], varying: Set[str], sides: Sequence[Facts]) -> frozenset[str]:
    """The varying symbols that have one value on both sides, given that each of `values` has."""
    return _Agreement(varying, sides).solve(values)


class _Agreement:
    def __init__(self, varying: Set[str], sides: Sequence[Facts]) -> None:
        self.varying, self.sides = varying, sides
        self.known: dict[Atom, None] = {}

    def solve(self, values: Iterable[Expr]) -> frozenset[str]:
        pending, count = list(values), -1
        while pending and count != len(self.known):
            count = len(self.known)
            pending = [left for value in pending for left in self._learn(value)]
            pending += self._dividends()
        return frozenset(atom for atom in self.known if isinstance(atom, str))

    def _settled(self, atom: Atom) -> bool:
        return atom in self.known or all(n in self.known or n not in self.varying for n in of_atom(atom).symbols)

    def _learn(self, value: Expr) -> list[Expr]:
        """Note what follows from a value that agrees, and return what may say more later."""
        value = Expr({atoms: factor for atoms, factor in value.terms if not all(map(self._settled, atoms))})
        for atom in atoms_of(value):
            if self._settled(atom):
                continue
            slope, rest = linear_in(value, atom)
            if all(map(self._settled, atoms_of(slope))) and self._is_digit(slope, rest):
                self.known[atom] = None
                return [rest]
        return [value] if value.terms else []

    def _is_digit(self, weight: Expr, rest: Expr) -> bool:
        """Whether `weight * x + rest` decides x, as a number decides its leading digit."""
        if rest == 0:
            return all(facts.suggests(unequal(weight, 0)) for facts in self.sides)
        bases = [expr(abs(weight.offset))] if weight.is_constant else [weight, -weight]
        if bases == [1] and len(rest.terms) > 1:
            return False  # The rest would have to be zero, and failing to prove so takes long.
        return any(
            all(facts.suggests(less(lower, base)) and facts.suggests(at_least(lower, 0)) for facts in self.sides)
            for base in bases
            for lower in (rest, -rest)
        )

    def _dividends(self) -> Iterator[Expr]:
        """A quotient and a remainder together decide what was divided."""
        for func in self.known:
            if isinstance(func, Func) and func.kind in ("floordiv", "mod"):
                dividend, divisor = func.args
                fixed = all(map(self._settled, atoms_of(divisor))) and self._is_positive(divisor)
                if fixed and any(all(map(self._settled, atoms_of(other))) for other in self._complements(func)):
                    yield dividend

    def _complements(self, func: Func) -> Iterator[Expr]:
        """The remainder that goes with a quotient or the other way round, also as unravelling an index writes it."""
        dividend, divisor = func.args
        yield dividend // divisor if func.kind == "mod" else dividend % divisor
        inner = dividend.atom
        if isinstance(inner, Func) and (inner.kind, func.kind) in (("floordiv", "mod"), ("mod", "floordiv")):
            whole, base = inner.args
            if self._is_positive(base) and (func.kind == "mod" or base % divisor == 0):
                yield whole // (base * divisor) if func.kind == "mod" else whole % divisor

    def _is_positive(self, value: Expr) -> bool:
        return all(facts.suggests(at_least(value, 1)) for facts in self.sides)
