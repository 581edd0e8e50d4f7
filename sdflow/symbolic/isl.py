"""The bridge to isl. Its work is bounded, and every answer errs on the side of "there may be a solution"."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any, TypeVar

from sdflow.symbolic.condition import Condition, at_least, equal, less
from sdflow.symbolic.expr import Expr, Func, sym
from sdflow.symbolic.relaxation import Cases, Relaxation

T = TypeVar("T")

MAX_OPERATIONS = 150_000
MAX_PROJECTING = 30_000
"""A step of a projection can square the number of constraints, so far fewer are allowed."""
MAX_GUESSES = 40

_LOCK = threading.RLock()


@cache
def _library() -> tuple[Any, Any]:
    import islpy

    return islpy, islpy.Context()


class _System:
    """A relaxation in isl's terms, with one dimension for each monomial."""

    def __init__(self, relaxation: Relaxation) -> None:
        self.relaxation = relaxation
        self.isl, self.context = _library()
        self.position = {monomial: at for at, monomial in enumerate(relaxation.monomials)}
        self._space = f"[{', '.join(f'v{at}' for at in self.position.values())}]"

    def ask(self, question: Callable[[Any], T], unknown: T, operations: int = MAX_OPERATIONS) -> T:
        """The answer to a question about the set of solutions, or `unknown` if it takes too long."""
        with _LOCK:
            self.context.set_max_operations(operations)
            self.context.reset_operations()
            try:
                return question(self._solutions())
            except self.isl.Error:
                return unknown

    def _solutions(self) -> Any:
        solutions = self.where([self.relaxation.rows])
        for cases in self.relaxation.choices:
            solutions = solutions.intersect(self.where(cases))
        return solutions

    def where(self, cases: Iterable[Iterable[Condition]]) -> Any:
        text = " or ".join(f"({' and '.join(map(self._condition, case)) or 'true'})" for case in cases)
        return self.isl.Set.read_from_str(self.context, f"{{ {self._space} : {text or 'false'} }}")

    def function(self, value: Expr) -> Any:
        return self.isl.Aff.read_from_str(self.context, f"{{ {self._space} -> [({self._linear(value)})] }}")

    def _condition(self, condition: Condition) -> str:
        return f"{self._linear(condition.value)} {condition.relation.replace('==', '=')} 0"

    def _linear(self, value: Expr) -> str:
        terms = (f"{factor}*v{self.position[atoms]}" if atoms else str(factor) for atoms, factor in value.terms)
        return " + ".join(terms) or "0"


@lru_cache(maxsize=8192)
def may_hold(conditions: tuple[Condition, ...], choices: tuple[Cases, ...] = (), signs: tuple[Expr, ...] = ()) -> bool:
    """False only if no integers satisfy all conditions and one case of each choice.

    Where products leave that open, the sign of each of `signs` is tried in turn.
    """
    if any(condition.value.is_constant and not condition.holds({}) for condition in conditions):
        return False
    relaxation = Relaxation(conditions, choices)
    if _System(relaxation).ask(lambda solutions: solutions.is_empty(), False):
        return False
    if relaxation.is_exact or not signs:
        return True
    cases = equal(signs[0], 0), less(signs[0], 0), less(0, signs[0])
    return any(may_hold((*conditions, case), choices, signs[1:]) for case in cases)


def extremes(conditions: Sequence[Condition], value: Expr) -> tuple[int | None, int | None]:
    """Bounds on a value where the conditions hold."""
    system = _System(Relaxation(conditions, terms=[value]))

    def both(solutions: Any) -> tuple[int | None, int | None]:
        function = system.function(value)
        return _integer(solutions.min_val(function)), _integer(solutions.max_val(function))

    unbounded: tuple[int | None, int | None] = None, None
    return system.ask(both, unbounded)


def _integer(value: Any) -> int | None:
    text = value.to_str() if value.is_int() else None  # None too, once the operations are used up
    return None if text is None else int(text)


def example(
    conditions: Sequence[Condition], choices: Sequence[Cases] = (), order: Sequence[str] = ()
) -> dict[str, int] | None:
    """A true solution, if one is found. It has all symbols of `order`, and the earlier of them are the smaller."""
    everything = [*conditions, *(condition for cases in choices for case in cases for condition in case)]
    names = list(dict.fromkeys([*order, *(name for c in everything for name in sorted(c.symbols))]))
    for values in islice(_guesses(tuple(conditions), tuple(choices), names), MAX_GUESSES):
        if values is None or not all(condition.holds(values) for condition in conditions):
            continue
        if all(any(all(condition.holds(values) for condition in case) for case in cases) for cases in choices):
            return values
    return None


def _guesses(
    conditions: tuple[Condition, ...], choices: tuple[Cases, ...], names: Sequence[str]
) -> Iterator[dict[str, int] | None]:
    """The relaxation's solution, and then those with more and more factors of products fixed."""
    relaxation = Relaxation(conditions, choices, [sym(name) for name in names])
    values = _smallest(_System(relaxation), names)
    yield values
    factors = {name for monomial in relaxation.monomials if len(monomial) > 1 for name in _plain_factors(monomial)}
    name = next((name for name in names if name in factors), None)
    if values is None or name is None:
        return
    for value in dict.fromkeys((values[name], values[name] + 1, 2, 3, 4)):
        fixed = tuple(_fixed(conditions, name, value))
        narrowed = tuple(tuple(tuple(_fixed(case, name, value)) for case in cases) for cases in choices)
        for guess in _guesses(fixed, narrowed, [other for other in names if other != name]):
            yield guess if guess is None else {**guess, name: value}


def _plain_factors(monomial: Iterable[str | Func]) -> Iterator[str]:
    for atom in monomial:
        yield from (atom,) if isinstance(atom, str) else sorted(atom.args[-1].symbols)


def _fixed(conditions: Iterable[Condition], name: str, value: int) -> Iterator[Condition]:
    return (condition.substitute({name: value}) for condition in conditions)


def _smallest(system: _System, names: Sequence[str]) -> dict[str, int] | None:
    def settle(solutions: Any) -> dict[str, int] | None:
        values = {}
        for name in names:
            system.context.reset_operations()
            function = system.function(sym(name))
            value = _integer(solutions.intersect(system.where([[at_least(sym(name), 0)]])).min_val(function))
            value = _integer(solutions.max_val(function)) if value is None else value
            if value is None:
                return None
            values[name] = value
            solutions = solutions.intersect(system.where([[equal(sym(name), value)]]))
        return values

    return system.ask(settle, None)


def shadow(conditions: Sequence[Condition], onto: frozenset[str], given: Sequence[Condition] = ()) -> Cases | None:
    """Conditions on the symbols `onto` that follow from `conditions`, leaving out what `given` says already."""
    relaxation = Relaxation([*given, *conditions])
    system = _System(relaxation)
    monomials = [Expr({monomial: 1}) for monomial in relaxation.monomials]
    kind = system.isl.dim_type.set

    def condition(constraint: Any) -> Condition:
        factors = (int(constraint.get_coefficient_val(kind, at).to_str()) for at in range(len(monomials)))
        terms = {
            **dict(zip(relaxation.monomials, factors, strict=True)),
            (): int(constraint.get_constant_val().to_str()),
        }
        return Condition(Expr(terms), "==" if constraint.is_equality() else ">=")

    def project(solutions: Any) -> Cases:
        for at, monomial in enumerate(monomials):
            if not monomial.symbols <= onto:
                solutions = solutions.eliminate(kind, at, 1)
        known = Relaxation(given).rows
        context = system.where([[row for row in known if row in relaxation.rows]])
        solutions = solutions.remove_divs().coalesce().gist(context).remove_divs()
        system.context.set_max_operations(0)  # reading the answer must not be cut short
        return tuple(tuple(map(condition, piece.get_constraints())) for piece in solutions.get_basic_sets())

    return system.ask(project, None, MAX_PROJECTING)
