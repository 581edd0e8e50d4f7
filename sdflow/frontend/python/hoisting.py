"""Move checks out of the loops that do not change them, and from between statements that could be fused.

A check may overtake a write to an array, but nothing else that shows: no jump, no `raise` and no call with effects.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sdflow.frontend.arrays.drafts import Draft, Fork, Item, Nested
from sdflow.frontend.python.checks import Check, only_if, raises
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.walking import axes_of, bodies_in
from sdflow.ir import (
    Allocate,
    Assign,
    Binding,
    Break,
    Call,
    Continue,
    Exit,
    Index,
    Load,
    Loop,
    Map,
    Region,
    Scalar,
    Swap,
    Tensor,
    const,
    uses_of,
)
from sdflow.symbolic import at_least

_LARGEST_COPY = 40
"""The most nodes of a variable's formula that a check computes again, so as not to wait for the variable."""


@dataclass
class _Effects:
    """What some statements assign or declare, and where they may jump: "loop", a region's name, or "" for out."""

    changes: set[str] = field(default_factory=set)
    jumps: set[str] = field(default_factory=set)

    def add(self, other: _Effects) -> None:
        self.changes |= other.changes
        self.jumps |= other.jumps


def hoist_checks(t: Tracer) -> None:
    _Hoisting(t).body(t.root, None)


class _Hoisting:
    def __init__(self, t: Tracer) -> None:
        self._t = t
        self._formulas: dict[str, Scalar] = {}

    def body(self, draft: Draft, nest: Loop | Map | Region | None) -> tuple[list[Check], _Effects]:
        """Rearrange a body. Gives the checks that leave it, if it is that of a nest, and its effects."""
        whole, changed_at = _Effects(), dict[str, int]()
        before: list[dict[object, Item]] = [{}]  # the checks that move to before each item, and then the item
        earliest = last_nest = 0
        for item in list(draft.flat()):
            checks, effects = self._item(item)
            for one in checks:
                formula = replace(one, condition=self._inlined(one.condition))
                at = max([earliest, *(changed_at.get(name, 0) for name in _names(formula.condition))])
                may_leave = at == 0 and nest is not None and _names(formula.condition).isdisjoint(nest.indices)
                is_worth_it = one is not item or (_is_scalar(formula.condition) and (at < last_nest or may_leave))
                before[at if is_worth_it else -1].setdefault(formula.condition, formula if is_worth_it else one)
            if not any(one is item for one in checks):
                before[-1][None] = item
                changed_at |= dict.fromkeys(effects.changes, len(before))
                earliest = len(before) if effects.jumps else earliest
                last_nest = len(before) if isinstance(item, Nested | Call) else last_nest
                before.append({})
            whole.add(effects)
        own = whole.changes | set(nest.indices if nest else ())
        first = [(key, one) for key, one in before[0].items() if nest and key is not None and isinstance(one, Check)]
        leaving = [
            (key, one) for key, one in first if own.isdisjoint(_names(one.condition)) and _is_scalar(one.condition)
        ]
        for key, _ in leaving:
            del before[0][key]
        draft.items = [item for place in before for item in place.values()]
        return [one for _, one in leaving], whole

    def _item(self, item: Item) -> tuple[Sequence[Check], _Effects]:
        match item:
            case Check() if raises(item):
                return [item], _Effects()
            case Nested(nest=nest):
                checks, effects = self.body(item.body, nest)
                effects.jumps.discard(nest.name if isinstance(nest, Region) else "loop")
                return [self._if_entered(one, nest) for one in checks], effects
            case Fork():
                effects = _Effects()
                for arm in bodies_in(item):
                    effects.add(self.body(arm, None)[1])
                return [], effects
            case Assign() if item.target.name in self._t.frozen and not item.target.wcr:
                formula = self._inlined(item.value)
                if all(load.tensor in self._t.frozen for load in formula.loads) and formula.tree_size <= _LARGEST_COPY:
                    self._formulas[item.target.name] = formula
        return [], self._effects(item)

    def _effects(self, item: Item) -> _Effects:
        match item:
            case Assign() | Call():
                is_seen = isinstance(item, Call) and item.node.HAS_EFFECTS
                return _Effects({*item.uses.changes}, {""} if is_seen else set())
            case Tensor() | Binding():
                return _Effects({item.name})
            case Allocate() | Swap():
                names = [item.name] if isinstance(item, Allocate) else [item.first, item.second]
                return _Effects({*names}.union(*(self._t.tensors[name].symbols for name in names)))
            case Break() | Continue():
                return _Effects(jumps={"loop"})
            case Exit():
                return _Effects(jumps={item.region})
        assert not isinstance(item, Draft | Fork | Nested)
        return _Effects({*uses_of(item).changes, *uses_of(item).assigned}, {""})  # a `raise`, or a finished nest

    def _inlined(self, tree: Scalar) -> Scalar:
        return tree.map(lambda node: self._formulas.get(node.tensor, node) if isinstance(node, Load) else node)

    def _if_entered(self, one: Check, nest: Loop | Map | Region) -> Check:
        if isinstance(nest, Loop) and nest.condition is not None and nest.condition != const(True):
            return only_if(one, nest.condition)
        for length in (axis.range.length for axis in (() if isinstance(nest, Region) else axes_of(nest))):
            is_global = self._t.guards.is_global(length)
            if not (is_global and self._t.holds(at_least(length, 1), guard=False)):
                one = only_if(one, Index(length) > 0)
        return one


def _names(tree: Scalar) -> set[str]:
    return {*tree.symbols, *(load.tensor for load in tree.loads)}


def _is_scalar(tree: Scalar) -> bool:
    """A check that reads an array stays beside the statement that it belongs to."""
    return not any(load.indices for load in tree.loads)
