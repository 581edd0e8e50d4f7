"""Which axes of several maps can become one.

Two axes are *tied* by a pair of accesses if they index one dimension in the same way, so that the same element means
the same position along both. Axes that every conflicting pair ties can be fused, whatever the other axes do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from sdflow.analysis import accesses, facts_at
from sdflow.ir import Axis, Combiner, Element, Loop, Map, Tasklet, cached_on_contents, declared_names
from sdflow.symbolic import Expr, equal, is_view_axis, view_axis

Member = Map | Tasklet
"""A tasklet takes part as a map without parameters."""

NEARBY = 8
"""Elements that are closer than this may share a line of the cache."""

Tie = tuple[Axis, Axis]


class Subscript(NamedTuple):
    """`form` is the index by position along `axis`; without an axis, an index that no iteration changes."""

    axis: Axis | None
    form: Expr


@dataclass(frozen=True)
class Reference:
    """An access from inside a member. A subscript is None if it is not of a simple kind."""

    tensor: str
    subscripts: tuple[Subscript | None, ...]
    changes: bool
    wcr: Combiner | None

    def _pairs(self, other: Reference) -> Iterator[tuple[Subscript, Subscript]]:
        return ((a, b) for a, b in zip(self.subscripts, other.subscripts, strict=False) if a and b)

    def conflicts_with(self, other: Reference) -> bool:
        if not (self.changes or other.changes) or (self.wcr and self.wcr == other.wcr and self.wcr.reorderable):
            return False
        return not self.distance(other)

    def distance(self, other: Reference) -> int:
        """The widest gap between subscripts that no iteration changes."""
        gaps = ((a.form - b.form).constant for a, b in self._pairs(other) if not a.axis and not b.axis)
        return max((abs(gap) for gap in gaps if gap), default=0)

    def ties(self, other: Reference) -> list[Tie]:
        return [(a.axis, b.axis) for a, b in self._pairs(other) if a.axis and b.axis and a.form == b.form]

    def translated(self, axes: Mapping[Axis, Axis]) -> Reference:
        """In terms of other axes. What is known about the rest is dropped."""

        def translate(subscript: Subscript | None) -> Subscript | None:
            if subscript is None or subscript.axis is None:
                return subscript
            return Subscript(axes[subscript.axis], subscript.form) if subscript.axis in axes else None

        return replace(self, subscripts=tuple(map(translate, self.subscripts)))


def same_value(first: Expr, second: Expr, place: Element) -> bool:
    if (first - second).is_constant:
        return first == second
    return facts_at(place).proves(equal(first, second))


@cached_on_contents
def axes_of(member: Member) -> tuple[Axis, ...]:
    """The parameters, but for those of one value that no index is derived from."""
    if not isinstance(member, Map):
        return ()
    if all(axis.length != 1 for axis in member.params):
        return member.params
    sources = {name for node in member.all(Map) for derivation in node.derived for name in derivation.sources}
    return tuple(axis for axis in member.params if axis.length != 1 or axis.name in sources)


@cached_on_contents
def is_flat(member: Member) -> bool:
    """Whether an iteration is a fixed amount of work."""
    return not any(isinstance(part, Map | Loop) and part is not member for part in member.walk())


def references(member: Member) -> tuple[Reference, ...]:
    return _map_references(member) if isinstance(member, Map) else tuple(_references(member))


@cached_on_contents
def _map_references(node: Map) -> tuple[Reference, ...]:
    return tuple(dict.fromkeys(_references(node)))


def _references(member: Member) -> Iterator[Reference]:
    local = declared_names(member)
    for access in accesses(member):
        scopes = (scope for scope in access.scopes if isinstance(scope, Map))
        axes = {axis.name: axis for scope in scopes for axis in scope.params if axis.name in local}
        fixed = {name: axis.range.start for name, axis in axes.items() if axis.length == 1}
        indices = (index.substitute(fixed) for index in access.subset.indices)
        subscripts = tuple(_subscript(index, axes, local) for index in indices)
        yield Reference(access.tensor, subscripts, access.mode != "read", access.wcr)


def _subscript(index: Expr, axes: Mapping[str, Axis], local: frozenset[str]) -> Subscript | None:
    varying = [name for name in index.symbols if name in local or is_view_axis(name)]
    if not varying:
        return Subscript(None, index)
    axis = axes.get(varying[0]) if len(varying) == 1 else None
    slope = index.coefficient(axis.name) if axis else None
    if axis is None or slope is None or not slope.constant:
        return None
    return Subscript(axis, index.substitute({axis.name: axis.range.at(view_axis(0))}))


class Match(NamedTuple):
    """How one more member lines up with a group."""

    ties: list[Tie]
    """Axes of the group with axes of the member, those of inner maps included."""
    shared: dict[Axis, Axis]
    """The parameters that can be fused: the member's for each of the group's."""
    dependent: bool
    """Whether the order of the group and the member matters."""


def _agreeing(reads: list[list[Tie]]) -> list[Tie]:
    """The ties of the read that has most, and those of the others that tie no axis a second time."""
    found: list[Tie] = []
    for ties in sorted(reads, key=len, reverse=True):
        new = [tie for tie in ties if tie not in found]
        if all(old != ours and own != theirs for old, own in new for ours, theirs in found):
            found += new
    return found


class Group:
    """Members to be fused along `axes`, which are named as in the first."""

    def __init__(self, first: Member) -> None:
        self.axes = axes_of(first)
        self.members: dict[Member, Mapping[Axis, Axis]] = {first: {axis: axis for axis in self.axes}}
        self.heavy = None if is_flat(first) else first
        """The first member that has sweeps or loops."""
        self._references: defaultdict[str, dict[Reference, None]] = defaultdict(dict)
        self._remember(references(first))

    def _remember(self, new: Iterable[Reference]) -> None:
        for reference in new:
            self._references[reference.tensor][reference] = None

    def match(self, member: Member) -> Match:
        """Line up by the accesses that conflict; if none do, by the shared reads."""
        pairs = [(old, new) for new in references(member) for old in self._references.get(new.tensor, ())]
        conflicts = [old.ties(new) for old, new in pairs if old.conflicts_with(new)]
        if conflicts:
            ties = [tie for tie in conflicts[0] if all(tie in others for others in conflicts)]
        else:
            ties = _agreeing([old.ties(new) for old, new in pairs if old.distance(new) < NEARBY])
        ties = [(old, new) for old, new in ties if same_value(old.length, new.length, member)]
        shared: dict[Axis, Axis] = {}
        for old, new in ties:
            if old in self.axes and new in axes_of(member) and new not in shared.values():
                shared.setdefault(old, new)
        if not conflicts:
            shared = max(shared, self.in_order(member), key=len)
        return Match(ties, shared, bool(conflicts))

    def in_order(self, member: Member) -> dict[Axis, Axis]:
        """Line up the leading parameters that have the same lengths. Nothing says that this is legal."""
        shared: dict[Axis, Axis] = {}
        for old, new in zip(self.axes, axes_of(member), strict=False):
            if not same_value(old.length, new.length, member):
                break
            shared[old] = new
        return shared

    def add(self, member: Member, shared: Mapping[Axis, Axis]) -> None:
        self.axes = tuple(axis for axis in self.axes if axis in shared)
        self.members[member] = shared
        self.heavy = self.heavy or (None if is_flat(member) else member)
        back = {new: old for old, new in shared.items()}
        self._remember(reference.translated(back) for reference in references(member))
