"""What is known about symbols at one point of a program, and how a binding changes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace

import numpy as np

from sdflow.analysis.integers import as_expr
from sdflow.ir import Binding, Cast, Element, IndexFacts, Load, Scalar
from sdflow.symbolic import Condition, Expr, Range, at_least, at_most, equal, less, sym
from sdflow.symbolic.facts import Facts


@dataclass(frozen=True)
class Lookup:
    """`value` is a function of `indices` for as long as `tensor` is unchanged.

    `kind` tells the functions of one tensor apart: it is the limit of an index that may wrap, or the rows of a search.
    """

    value: Expr
    tensor: str
    indices: tuple[Expr, ...]
    kind: Expr | Range | None = None
    sorted: bool = False
    distinct: bool = False

    @property
    def symbols(self) -> frozenset[str]:
        return self.value.symbols.union(*(part.symbols for part in (*self.indices, self.kind) if part is not None))

    def substitute(self, values: Mapping[str, Expr]) -> Lookup:
        indices = tuple(index.substitute(values) for index in self.indices)
        kind = None if self.kind is None else self.kind.substitute(values)
        return replace(self, value=self.value.substitute(values), indices=indices, kind=kind)


def bound_name(name: str) -> str:
    """The parts of a bound value that are no index arithmetic are named `symbol#0`, `symbol#1`, ... in facts."""
    return name.partition("#")[0]


@dataclass(frozen=True)
class Knowledge:
    facts: Facts
    lookups: tuple[Lookup, ...] = ()

    def assuming(self, *conditions: Condition) -> Knowledge:
        return Knowledge(self.facts.assuming(*conditions), self.lookups) if conditions else self

    def about(self, names: Set[str]) -> Knowledge:
        """With all that bears on these symbols, and on those of the lookups, among the facts' conditions."""
        if self.facts.background is None:
            return self
        return Knowledge(self.facts.about(frozenset(names).union(*(k.symbols for k in self.lookups))), self.lookups)

    def without(self, names: Set[str]) -> Knowledge:
        """What is left when these symbols change."""
        known = self.facts.symbols.union(*(lookup.symbols for lookup in self.lookups))
        gone = {name for name in known if bound_name(name) in names}
        return Knowledge(self.facts.without(gone), tuple(k for k in self.lookups if gone.isdisjoint(k.symbols)))

    def substitute(self, values: Mapping[str, Expr]) -> Knowledge:
        facts = self.facts.instead(tuple(condition.substitute(values) for condition in self.facts.conditions))
        return Knowledge(facts, tuple(lookup.substitute(values) for lookup in self.lookups))

    def assigning(self, values: Mapping[str, Expr]) -> Knowledge:
        """After symbols get new values, all at once. The values may use the old ones."""
        old = {name: sym(f"{name}#old") for name in values}
        if all(values.keys().isdisjoint(value.symbols) for value in values.values()):
            return self.without(values.keys()).assuming(*(equal(sym(name), value) for name, value in values.items()))
        for name, value in values.items():
            if len(values) == 1 and name not in (step := value - sym(name)).symbols:
                return self.substitute({name: sym(name) - step})
        both = self.substitute(old).assuming(*(equal(sym(n), value.substitute(old)) for n, value in values.items()))
        kept = [c for c in self.facts.conditions if not c.symbols.isdisjoint(values) and both.facts.proves(c)]
        return self.without(values.keys()).assuming(*kept)

    def binding(self, binding: Binding, place: Element) -> Knowledge:
        """After a binding that stands at `place`."""
        name, limit = binding.name, binding.limit
        value = as_expr(binding.value)
        if value is not None and (limit is None or self.facts.proves(at_least(value, 0))):
            after = self.assigning({name: value})
        elif name in binding.symbols:
            after = self.without({name})
        else:
            after = self.without({name})._reading(binding, place)
        if limit is None or name in limit.symbols:
            return after
        return after.assuming(less(0, limit), at_least(sym(name), 0), less(sym(name), limit))

    def _reading(self, binding: Binding, place: Element) -> Knowledge:
        parts: dict[Scalar, Expr] = {}
        value = as_expr(
            _without_idle_cast(binding.value, place),
            lambda part: parts.setdefault(part, sym(f"{binding.name}#{len(parts)}")),
        )
        assert value is not None
        target = sym(binding.name)
        known = self.assuming(*(c for part, name in parts.items() for c in _value_range(part, name, place)))
        wraps = binding.limit is not None and not known.facts.suggests(at_least(value, 0))
        if wraps:
            loads = [part for part, name in parts.items() if isinstance(part, Load) and name == value]
            lookups = [replace(_lookup(load, target, place), kind=binding.limit, sorted=False) for load in loads]
            return Knowledge(self.facts, (*self.lookups, *lookups))
        lookups = [_lookup(part, name, place) for part, name in parts.items() if isinstance(part, Load)]
        known = Knowledge(known.facts, (*self.lookups, *lookups))
        if value.name and value in parts.values():
            return known.substitute({value.name: target})
        return known.assuming(equal(target, value))

    def kept_by(self, other: Knowledge, assigned: Set[str]) -> Knowledge:
        """The part that holds at `other` too. Proofs are tried only for what speaks of `assigned` symbols."""
        there = set(other.facts.conditions)
        kept: list[Condition] = []
        for condition in self.facts.conditions:
            if condition in there or (self.facts.background and condition in self.facts.background.order):
                kept.append(condition)
            elif not assigned.isdisjoint(condition.symbols):
                kept += filter(other.facts.proves, _halves(condition))
        return Knowledge(
            self.facts.instead(tuple(kept)), tuple(lookup for lookup in self.lookups if lookup in other.lookups)
        )

    def joined(self, other: Knowledge, assigned: Set[str]) -> Knowledge:
        """What holds where two paths meet."""
        return self.kept_by(other, assigned).assuming(*other.kept_by(self, assigned).facts.conditions)


def _halves(condition: Condition) -> tuple[Condition, ...]:
    return (at_least(condition.value, 0), at_most(condition.value, 0)) if condition.relation == "==" else (condition,)


def _index_facts(name: str, place: Element) -> IndexFacts:
    owner = place.owner_of(name)
    return owner.tensors[name].facts if owner else IndexFacts()


def _without_idle_cast(value: Scalar, place: Element) -> Scalar:
    """Making an index unsigned changes nothing if its tensor holds no negative ones."""
    if not (isinstance(value, Cast) and isinstance(load := value.operand, Load) and value.dtype.kind == "u"):
        return value
    within = _index_facts(load.tensor, place).within
    is_idle = within and not within.descends and within.start == 0 and value.dtype.itemsize >= load.dtype.itemsize
    return load if is_idle else value


def _lookup(load: Load, value: Expr, place: Element) -> Lookup:
    facts = _index_facts(load.tensor, place)
    return Lookup(value, load.tensor, load.indices, None, facts.sorted and len(load.indices) == 1, facts.distinct)


def _value_range(part: Scalar, value: Expr, place: Element) -> Iterator[Condition]:
    """What the type of a value, and the tensor that it comes from, say about it."""
    within = _index_facts(part.tensor, place).within if isinstance(part, Load) else None
    if within is not None and not within.descends:
        yield from (at_least(value, within.start), less(value, within.stop))
    elif part.dtype.kind == "b":
        yield from (at_least(value, 0), at_most(value, 1))
    elif part.dtype.kind in "iu" and part.dtype.itemsize <= 2:
        yield from (at_least(value, np.iinfo(part.dtype).min), at_most(value, np.iinfo(part.dtype).max))
    elif part.dtype == np.uint32:
        yield at_least(value, 0)
