"""What is known about symbols, and what follows from it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property, lru_cache

from networkx.utils import UnionFind

from sdflow.symbolic import isl
from sdflow.symbolic.condition import Condition, at_least, at_most, less, unequal
from sdflow.symbolic.estimates import Estimates, exact_quotient, has_products, of_atom
from sdflow.symbolic.expr import ZERO, Atom, Expr, ExprLike, Func, call, expr, maximum, product, total

MAX_RELATED = 120
_MOST_PRODUCTS = 6
_FEW_CONDITIONS = 24


class Background:
    """Many conditions on symbols that never change, sorted into groups that share no symbol."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.order = {condition: position for position, condition in enumerate(conditions)}
        linked: UnionFind[str] = UnionFind()
        for condition in conditions:
            linked.union(*condition.symbols)
        groups: dict[str, list[Condition]] = {}
        for condition in conditions:
            groups.setdefault(linked[min(condition.symbols)], []).append(condition)
        self.groups: Mapping[str, Sequence[Condition]] = {name: groups[linked[name]] for name in list(linked)}

    def about(self, names: Iterable[str]) -> set[Condition]:
        return {condition for name in names for condition in self.groups.get(name, ())}


class Facts:
    """Conditions that all hold. Quick estimates are tried first and isl after; what is not proved is unknown.

    List outer symbols before the inner ones that they bound: the estimates are at their best then.
    The conditions of a `background` hold too. They join `conditions` only when one of their symbols is mentioned, so
    that a proof takes no longer in a graph with thousands of symbols.
    """

    def __init__(self, conditions: Iterable[Condition] = (), background: Background | None = None) -> None:
        telling = (c for c in conditions if not (c.value.is_constant and c.holds({})))
        self.conditions, self.background = tuple(dict.fromkeys(telling)), background
        if background:
            self.conditions = self._with(background.about(_symbols_in(self.conditions)))
        self._proved: dict[Condition, bool] = dict.fromkeys(self.conditions, True)
        self._suggested: dict[Condition, bool] = {}
        self._bounds: dict[Expr, tuple[int | None, int | None]] = {}

    @staticmethod
    def of_lasting(conditions: Sequence[Condition]) -> Facts:
        """For conditions whose symbols never change. If there are many, they go in the background."""
        if len(conditions) <= _FEW_CONDITIONS:
            return shared(tuple(conditions))
        return Facts((c for c in conditions if not c.symbols), Background([c for c in conditions if c.symbols]))

    def _with(self, outer: set[Condition]) -> tuple[Condition, ...]:
        assert self.background is not None
        return tuple(dict.fromkeys((*sorted(outer, key=self.background.order.__getitem__), *self.conditions)))

    def about(self, names: Set[str]) -> Facts:
        """The same facts, with all that bears on these symbols among the `conditions`."""
        if self.background is None or not (more := self.background.about(names - self.symbols)):
            return self
        return self.instead(self._with(more | self.background.about(self.symbols)))

    def instead(self, conditions: tuple[Condition, ...]) -> Facts:
        """Other conditions before the same background."""
        return shared(conditions, self.background) if self.background else shared(conditions)

    def assuming(self, *conditions: Condition) -> Facts:
        return self.instead(self.conditions + conditions) if conditions else self

    def without(self, names: Set[str]) -> Facts:
        """What is left when these symbols change."""
        if names.isdisjoint(self.symbols):
            return self
        return self.instead(tuple(condition for condition in self.conditions if names.isdisjoint(condition.symbols)))

    @cached_property
    def symbols(self) -> frozenset[str]:
        return _symbols_in(self.conditions)

    @cached_property
    def estimates(self) -> Estimates:
        return Estimates(self.conditions)

    @cached_property
    def decided(self) -> Facts:
        """The same facts with fewer cases. `max(a, b) >= 0` says "a or b", and is `a >= 0` once b is ruled out."""

        def narrowed(condition: Condition) -> Condition:
            either = condition.value.atom
            if condition.relation != ">=" or not isinstance(either, Func) or either.kind != "max":
                return condition
            possible = [case for case in either.args if not plain.suggests(less(case, 0))]
            return at_least(maximum(*possible), 0) if possible else condition

        plain = Facts(c for c in self.conditions if not isinstance(c.value.atom, Func))
        conditions = tuple(map(narrowed, self.conditions))
        return self if conditions == self.conditions else self.instead(conditions)

    def proves(self, condition: Condition) -> bool:
        if condition not in self._proved:
            self._proved[condition] = self.suggests(condition) or self.about(condition.symbols)._follows(condition)
        return self._proved[condition]

    def suggests(self, condition: Condition) -> bool:
        """A proof by estimates alone: as sound as `proves`, weaker, and quick to fail."""
        if condition not in self._suggested:
            self._suggested[condition] = self._estimated(condition)
        return self._suggested[condition]

    def _estimated(self, condition: Condition) -> bool:
        if (value := condition.value).is_constant:
            return condition.holds({})
        nonnegative = self.about(value.symbols).estimates.nonnegative
        if condition.relation == "!=":
            return nonnegative(value - 1) or nonnegative(-value - 1)
        return nonnegative(value) and (condition.relation == ">=" or nonnegative(-value))

    def _follows(self, condition: Condition) -> bool:
        if condition.relation == "==":
            return self.proves(at_least(condition.value, 0)) and self.proves(at_most(condition.value, 0))
        if self.decided is not self:
            return self.decided.proves(condition)
        attempts = dict.fromkeys(related(c, condition.symbols) for c in (self.core(condition.symbols), self.conditions))
        return any(not isl.may_hold((*conditions, condition.negated())) for conditions in attempts)

    def core(self, names: Set[str]) -> tuple[Condition, ...]:
        """The linear conditions, and of the others just the ranges of these names: not how indices were derived."""
        hard = {condition for condition in self.conditions if has_products(condition.value)}
        if not hard:
            return self.conditions
        ranges = _defining([c for c in self.conditions if c not in hard or c.relation != "==" or c.value.atom], names)
        return tuple(condition for condition in self.conditions if condition not in hard or condition in ranges)

    def bounds(self, value: ExprLike) -> tuple[int | None, int | None]:
        """The least and greatest that a value can be, as far as is known. None means no bound."""
        value = expr(value)
        if value not in self._bounds:
            facts = self.about(value.symbols)
            low, high = facts.estimates.interval(value)
            if low != high:
                least, most = isl.extremes(related(facts.conditions, value.symbols), value)
                low, high = max(low, low if least is None else least), min(high, high if most is None else most)
            self._bounds[value] = (None if low == -math.inf else int(low), None if high == math.inf else int(high))
        return self._bounds[value]

    def simplify(self, value: ExprLike) -> Expr:
        """An equal expression, without the minima, maxima, divisions and symbols that the facts decide."""
        value = expr(value)
        simplified = self.about(value.symbols)._simplify
        return total(product(map(simplified, atoms)) * factor for atoms, factor in value.terms)

    def _simplify(self, atom: Atom) -> Expr:
        low, high = self.estimates.interval(of_atom(atom))
        if low == high:
            return expr(int(low))
        if isinstance(atom, str):
            return of_atom(atom)
        args = [self.simplify(arg) for arg in atom.args]
        proves = self.suggests if any(map(_is_unwieldy, args)) else self.proves
        if atom.kind in ("min", "max"):
            beats = at_most if atom.kind == "min" else at_least
            for arg in list(args):
                if any(other is not arg and proves(beats(other, arg)) for other in args):
                    args = [other for other in args if other is not arg]
        elif proves(less(args[0], args[1])) and proves(at_least(args[0], 0)):
            return args[0] if atom.kind == "mod" else ZERO
        elif args[0] == -1 and proves(less(0, args[1])):
            return args[1] - 1 if atom.kind == "mod" else args[0]
        elif atom.kind == "mod" and proves(Condition(call("mod", args), "==")):
            return ZERO
        elif atom.kind == "floordiv" and not self.proves(unequal(args[1], 0)):
            return exact_quotient(*args)
        return call(atom.kind, args)

    def __repr__(self) -> str:
        return f"Facts({', '.join(map(str, self.conditions))})"


def _symbols_in(conditions: Iterable[Condition]) -> frozenset[str]:
    return frozenset().union(*(condition.symbols for condition in conditions))


def _is_unwieldy(value: Expr) -> bool:
    """A sum of many products, such as a count of operations. isl takes seconds to say that it cannot tell."""
    return sum(len(atoms) > 1 for atoms, _ in value.terms) > _MOST_PRODUCTS


@lru_cache(maxsize=4096)
def shared(conditions: tuple[Condition, ...], background: Background | None = None) -> Facts:
    """The same conditions give the same object, so that a proof is done once for all scopes that are alike."""
    return Facts(conditions, background)


def related(conditions: Sequence[Condition], names: Set[str]) -> tuple[Condition, ...]:
    """The conditions that say something about the names, however indirectly."""
    reached, count = set(names), -1
    while count != len(reached):
        count = len(reached)
        for condition in reversed(conditions):
            if not reached.isdisjoint(condition.symbols):
                reached |= condition.symbols
    found = tuple(condition for condition in conditions if condition.symbols <= reached)
    return found if len(found) <= MAX_RELATED else _defining(found, names)


def _defining(conditions: Sequence[Condition], names: Set[str]) -> tuple[Condition, ...]:
    """Of very many conditions, those that bound the names by older symbols, and those in turn."""
    age = {name: at for at, name in enumerate(dict.fromkeys(n for c in conditions for n in sorted(c.symbols)))}
    reached = set(names)
    for condition in sorted(conditions, key=lambda c: -max(map(age.__getitem__, c.symbols), default=0)):
        if max(condition.symbols, key=age.__getitem__, default=None) in reached:
            reached |= condition.symbols
    return tuple(condition for condition in conditions if condition.symbols <= reached)
