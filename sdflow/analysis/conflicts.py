"""Can two accesses touch one element, in iterations that stand in a given relation?"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TypeAlias

from sdflow.analysis.agreement import agreeing
from sdflow.analysis.integers import axes_of, view_conditions
from sdflow.analysis.knowledge import Knowledge, Lookup, bound_name
from sdflow.analysis.memory_accesses import MemoryAccess
from sdflow.analysis.propagation import varying_symbols
from sdflow.errors import Refusal, Touch, Witness
from sdflow.ir import Allocate, Element, Graph, Map, State, Swap, Transition, cached_on_graph
from sdflow.symbolic import (
    Condition,
    Expr,
    ExprLike,
    Subset,
    at_least,
    at_most,
    equal,
    expr,
    is_view_axis,
    isl,
    less,
    sym,
    unequal,
)
from sdflow.symbolic.estimates import of_atom
from sdflow.symbolic.facts import related
from sdflow.symbolic.relaxation import Cases

Relation: TypeAlias = Sequence[Sequence[Condition]]
"""Alternatives, each a list of conditions. Plain symbols belong to the first access, `primed` ones to the second."""

ALWAYS: Cases = ((),)
MAX_SIGNS = 3

_VERBS = {"read": "reads", "write": "writes", "update": "updates"}


def primed(value: ExprLike | str) -> Expr:
    """The value as the second access sees it. Priming a symbol that both accesses share changes nothing."""
    value = sym(value) if isinstance(value, str) else expr(value)
    return value.substitute({name: sym(name + "'") for name in value.symbols})


def precedes(first: Sequence[Expr], second: Sequence[Expr] | None = None) -> Cases:
    """The first access's indices come lexicographically before the second's. Give both unprimed."""
    return _ordered(tuple(first), tuple(first if second is None else second), False)


def follows(first: Sequence[Expr], second: Sequence[Expr] | None = None) -> Cases:
    """The first access's indices come lexicographically after the second's."""
    return _ordered(tuple(first), tuple(first if second is None else second), True)


def differ(first: Sequence[Expr], second: Sequence[Expr] | None = None) -> Cases:
    """The first access's indices are not all equal to the second's."""
    return precedes(first, second) + follows(first, second)


@lru_cache(maxsize=1024)
def _ordered(first: tuple[Expr, ...], second: tuple[Expr, ...], backwards: bool) -> Cases:
    gaps = [a - primed(b) if backwards else primed(b) - a for a, b in zip(first, second, strict=True)]
    return tuple((*(equal(gap, 0) for gap in gaps[:at]), less(0, gaps[at])) for at in range(len(gaps)))


def commute(first: MemoryAccess, second: MemoryAccess) -> bool:
    """Whether two accesses to one element give the same in either order."""
    if first.mode == second.mode == "read":
        return True
    a, b = first.wcr, second.wcr
    return a is not None and b is not None and a.reorderable and b.reorderable and a.combine == b.combine


@dataclass(frozen=True)
class Conflict:
    """Two accesses that were not proved apart. The witness is sought only when it is asked for."""

    first: MemoryAccess
    second: MemoryAccess
    _query: _Query

    @property
    def tensor(self) -> str:
        return self.first.tensor

    @property
    def depends_on_data(self) -> bool:
        """Whether a subscript uses a value that was read while the iterations ran."""
        return any(not data_symbols(access).isdisjoint(access.subset.symbols) for access in (self.first, self.second))

    @cached_property
    def witness(self) -> Witness | None:
        """The smallest sizes and iterations that show the conflict; None if none were found."""
        owner = self.first.element.owner_of(self.tensor)
        values = self._query.example(owner.tensors[self.tensor].shape if owner else ())
        if values is None:
            return None
        varying = self._query.varying
        shown = {
            name: value for name, value in values.items() if "#" not in name and not is_view_axis(name.rstrip("'"))
        }

        def side(access: MemoryAccess, suffix: str) -> Touch:
            names = [*(name for scope in access.scopes for name in scope.indices), *sorted(access.subset.symbols)]
            iteration = {name: shown[name + suffix] for name in names if name in varying and name + suffix in shown}
            return Touch(iteration, _VERBS[access.mode], access.element.id)

        sizes = {name: value for name, value in shown.items() if name.rstrip("'") not in varying}
        element = tuple(index.evaluate(values) for index in self.first.subset.indices)
        return Witness(sizes, self.tensor, element, side(self.first, ""), side(self.second, "'"))

    def refusal(self, reason: str, remedy: str = "") -> Refusal:
        """`reason` says what cannot be done, as a full sentence; the witness, or the lack of a proof, follows it."""
        if self.witness is None or self.depends_on_data:
            both = f"{self.first}" if str(self.first) == str(self.second) else f"{self.first} and {self.second}"
            reason += f" It cannot be proved that the accesses {both} never meet."
        if self.depends_on_data:
            remedy = f"{remedy} If an index array holds no value twice, say so with sdflow.distinct.".strip()
        ids = tuple(dict.fromkeys((self.first.element.id, self.second.element.id)))
        culprit = self.first if self.second.mode == "read" else self.second
        return Refusal(reason, culprit.location, self.witness, remedy, ids)


def conflict(
    first: Iterable[MemoryAccess], second: Iterable[MemoryAccess], relation: Relation = ALWAYS
) -> Conflict | None:
    """An access of each list that do not commute and may touch one element under the relation; None if none can.

    Each access has its own values of the symbols that its root declares or assigns.
    """
    others: dict[str, list[MemoryAccess]] = defaultdict(list)
    for access in _distinct(second):
        others[access.tensor].append(access)
    pairs = ((a, b) for a in _distinct(first) for b in others.get(a.tensor, ()) if not commute(a, b))
    return next(filter(None, (overlap(a, b, relation) for a, b in pairs)), None)


def overlap(first: MemoryAccess, second: MemoryAccess, relation: Relation = ALWAYS) -> Conflict | None:
    """Whether two accesses to a tensor may touch one element under the relation, whatever they do to it."""
    cases = tuple(map(tuple, relation))
    asked = first.subset.symbols.union(second.subset.symbols, *(c.symbols for case in cases for c in case))
    asked = frozenset(name.rstrip("'") for name in asked)
    sides = first.knowledge.about(asked), second.knowledge.about(asked)
    names = asked.union(
        *(side.facts.symbols for side in sides), *(lookup.symbols for side in sides for lookup in side.lookups)
    )
    private = _private(first.root, second.root)
    varying = frozenset(name for name in names if any(bound_name(name) in part for part in private))
    varying |= {f"_{axis}" for access in (first, second) for axis in range(len(access.subset.shape))}
    stable = _usable(sides[0], first, second, varying), _usable(sides[1], first, second, varying)
    query = _Query((first.subset, second.subset), stable, varying, cases)
    return Conflict(first, second, query) if _may_meet(query) else None


def data_symbols(access: MemoryAccess) -> frozenset[str]:
    """The symbols around an access that come from data read inside its root, or range over such values."""
    inner = varying_symbols(access.root)
    axes = [axis for scope in access.scopes for axis in axes_of(scope)]
    found = set(inner & (access.subset.symbols | access.facts.symbols)) - {axis.name for axis in axes}
    found |= {name for lookup in access.knowledge.lookups for name in lookup.value.symbols & inner}
    for axis in axes:
        if not found.isdisjoint(axis.range.symbols):
            found.add(axis.name)
    return frozenset(found)


def _distinct(accessed: Iterable[MemoryAccess]) -> Iterable[MemoryAccess]:
    """Accesses that are alike and stand in one state need one query."""
    kept: dict[object, MemoryAccess] = {}
    for access in accessed:
        in_header = access.element.CHILDREN or not isinstance(access.element.parent, State)
        place = (access.element, access.stage) if in_header else access.element.parent
        kept.setdefault((access.tensor, access.subset, access.mode, id(access.wcr), place), access)
    return kept.values()


def _private(first: Element, second: Element) -> list[frozenset[str]]:
    """Sets of the symbols whose values the two sides need not share."""
    if first is second:
        return [varying_symbols(first)]
    names = [varying_symbols(first), varying_symbols(second)]
    if first.parent is not second.parent or not isinstance(first.parent, State):
        around = {*first.ancestors()} & {*second.ancestors()}
        owner = next((e for e in first.ancestors() if e in around and isinstance(e, Map | Graph)), None)
        names += [_reassigned(owner)] if owner else []
        names += [varying_symbols(e) for root in (first, second) for e in root.ancestors() if e not in around]
    return names


@cached_on_graph
def _reassigned(owner: Element) -> frozenset[str]:
    """The symbols of a map or graph that may change between two of its statements."""
    counts: dict[str, int] = defaultdict(int)
    pending = list(owner.children())
    while pending:
        element = pending.pop()
        if isinstance(element, Transition):
            for binding in element.assignments:
                counts[binding.name] += 1
        elif isinstance(element, Allocate | Swap):
            for name in element.uses.assigned:
                counts[name] += 1
        elif not isinstance(element, State):
            pending += element.children()
    return frozenset(name for name, count in counts.items() if count > 1)


def _usable(known: Knowledge, first: MemoryAccess, second: MemoryAccess, varying: frozenset[str]) -> Knowledge:
    """Keep the lookups that are made inside the roots, from tensors that stay as they are meanwhile."""
    if not known.lookups:
        return known
    uses = [getattr(access.root, "uses", None) for access in (first, second)]
    inside = varying_symbols(first.root) | varying_symbols(second.root)
    changed = inside.union(*(part.changes for part in uses if part))
    lookups = (k for k in known.lookups if k.tensor not in changed and k.value.symbols <= varying)
    return replace(known, lookups=tuple(k for k in lookups if inside.issuperset(map(bound_name, k.value.symbols))))


@lru_cache(maxsize=4096)
def _may_meet(query: _Query) -> bool:
    """Each pair of lookups adds cases, so that a proof may succeed only without those that are beside the point."""
    return query.may_meet() and (query == (focused := query.focused()) or focused.may_meet())


@dataclass(frozen=True)
class _Query:
    """A conflict as a question about integers, free of the graph, so that alike scopes share one answer."""

    subsets: tuple[Subset, Subset]
    sides: tuple[Knowledge, Knowledge]
    varying: frozenset[str]
    relation: Cases

    def may_meet(self) -> bool:
        if any((a - b).constant for a, b in self._subscripts() if a.symbols.isdisjoint(self.varying)):
            return False
        same = [a for a, b in self._subscripts() if a == b]
        first, second = (side.facts for side in self.sides)
        both = set(second.conditions)
        same += [c.value for c in first.conditions if c.relation == "==" and c in both]
        apart = self.varying - agreeing(same, self.varying, (first,) if first is second else (first, second))
        for case in self._cases(apart):
            conditions, choices = self._system(case, apart)
            if isl.may_hold(conditions, choices, self._signs(conditions, apart)):
                return True
        return False

    def focused(self) -> _Query:
        """With the lookups of only those tensors whose values are in the subscripts, if there are any."""
        used = self.subsets[0].symbols | self.subsets[1].symbols
        tensors = {lookup.tensor for side in self.sides for lookup in side.lookups if lookup.value.symbols & used}
        first, second = (replace(s, lookups=tuple(k for k in s.lookups if k.tensor in tensors)) for s in self.sides)
        return replace(self, sides=(first, second)) if tensors else self

    def example(self, shape: Sequence[Expr]) -> dict[str, int] | None:
        """Elements inside the tensor are preferred."""
        ends = zip(self.subsets[0].indices, shape, strict=False)
        inside = tuple(condition for index, extent in ends for condition in (at_least(index, 0), less(index, extent)))
        for extra in (inside, ()):
            for case in self._cases(self.varying):
                conditions, choices = self._system((*case, *extra), self.varying, whole=True)
                names = [name for condition in conditions for name in sorted(condition.symbols)]
                names += [name for index in self.subsets[0].indices for name in sorted(index.symbols)]
                names += [name + "'" * (name in self.varying) for name in sorted(self.subsets[1].symbols)]
                order = sorted(dict.fromkeys(names), key=lambda name: name.rstrip("'") in self.varying)
                if (values := isl.example(conditions, choices, order)) is not None:
                    return values
        return None

    def _subscripts(self) -> Iterator[tuple[Expr, Expr]]:
        return zip(self.subsets[0].indices, self.subsets[1].indices, strict=False)

    def _cases(self, apart: frozenset[str]) -> Iterator[tuple[Condition, ...]]:
        """The alternatives of the relation that are left when only the symbols `apart` differ."""
        for case in self.relation:
            names = {name for condition in case for name in condition.symbols if name[-1] == "'"}
            merged = {name: sym(name[:-1]) for name in names if name[:-1] not in apart}
            conditions = tuple(condition.substitute(merged) for condition in case)
            if all(condition.holds({}) for condition in conditions if condition.value.is_constant):
                yield conditions

    def _system(
        self, case: Sequence[Condition], apart: frozenset[str], *, whole: bool = False
    ) -> tuple[tuple[Condition, ...], tuple[Cases, ...]]:
        """The conditions for a meeting. Unless `whole`, ranges that have no bearing on it are left out."""
        primes = {name: sym(name + "'") for name in apart}
        first, second = (
            (*side.facts.conditions, *view_conditions(subset))
            for side, subset in zip(self.sides, self.subsets, strict=True)
        )
        known = tuple(dict.fromkeys((*first, *(condition.substitute(primes) for condition in second))))
        goal = (*case, *(equal(a, b.substitute(primes)) for a, b in self._subscripts()))
        pairs = ((a, b.substitute(primes)) for a in self.sides[0].lookups for b in self.sides[1].lookups)
        choices = tuple(cases for a, b in pairs for cases in _axioms(a, b))
        wanted = [*goal, *(condition for cases in choices for option in cases for condition in option)]
        names = frozenset().union(*(condition.symbols for condition in wanted), *(s.symbols for s in self.subsets))
        names |= (
            self.varying | {name + "'" for name in apart} if whole else {n for n in self.varying if is_view_axis(n)}
        )
        return (*related(known, names), *goal), choices

    def _signs(self, conditions: Sequence[Condition], apart: frozenset[str]) -> tuple[Expr, ...]:
        """The differences between the two sides' values of the factors in products."""
        primes = {name: sym(name + "'") for name in apart}
        products = (atoms for condition in conditions for atoms, _ in condition.value.terms if len(atoms) > 1)
        factors = dict.fromkeys(of_atom(atom) for atoms in products for atom in atoms)
        twins = ((factor, factor.substitute(primes)) for factor in factors)
        return tuple(a - b for a, b in twins if a != b and b in factors)[:MAX_SIGNS]


def _axioms(a: Lookup, b: Lookup) -> Iterator[Cases]:
    """What ties two values that were read from one tensor."""
    if (a.tensor, a.kind, len(a.indices)) != (b.tensor, b.kind, len(b.indices)) or a == b:
        return
    places = list(zip(a.indices, b.indices, strict=True))
    if a.sorted and b.sorted:
        ((here, there),) = places
        yield (less(there, here),), (at_most(a.value, b.value),)
        yield (less(here, there),), (at_least(a.value, b.value),)
    else:
        yield *((unequal(here, there),) for here, there in places), (equal(a.value, b.value),)
    if a.distinct:
        yield tuple(equal(here, there) for here, there in places), (unequal(a.value, b.value),)
