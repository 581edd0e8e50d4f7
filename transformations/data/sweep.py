"""A window with one place for each iteration of the maps around an access."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sdflow.analysis import facts_inside, race
from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Axis,
    Binding,
    Branch,
    Derivation,
    Loop,
    Map,
    Memlet,
    Nest,
    Schedule,
    Split,
    StateGraph,
    Statement,
    Tensor,
    declared_names,
    rename,
)
from sdflow.symbolic import equal, in_bounds
from sdflow.transformations.data.uses import Use, runs_straight
from sdflow.transformations.data.window import Indices, Transfer, Window


@dataclass(frozen=True)
class Level:
    """What an access needs of one map or loop around it."""

    params: tuple[Axis, ...] = ()
    derived: tuple[Derivation, ...] = ()
    bindings: tuple[Binding, ...] = ()
    schedule: Schedule | None = None

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.params, *(axis for derivation in self.derived for axis in derivation.axes))

    @property
    def header(self) -> tuple[object, ...]:
        return self.params, self.derived, self.bindings


class SweepWindow(Window):
    """For accesses that are alike but for their names: `row[t, k, v]` stands for the element that (t, k, v) touches."""

    def __init__(self, scope: Nest, tensor: Tensor, uses: Sequence[Use]) -> None:
        self._scope, self._tensor, self._uses = scope, tensor, uses
        self._levels = {use: _levels(use) for use in uses}
        self._first = self._levels[uses[0]]
        self.extents = tuple(axis.length for level in self._first for axis in level.params)
        self.is_overwritten = uses[0].mode == "write" and self._is_exact(uses[0])

    @property
    def reads_indices(self) -> bool:
        return any(level.bindings for level in self._first)

    def problem(self) -> Refusal | None:
        """Why the window cannot stand for the accesses."""
        name, first = self._tensor.name, self._uses[0]
        if any(use.subset.shape for use in self._uses):
            return Refusal(f"a library node takes {name} as an array.", remedy='Expand it, or use indexed_by="box".')
        if any(self._pattern(use) != self._pattern(first) for use in self._uses[1:]):
            return Refusal(
                f"the maps around the accesses to {name} are not alike.",
                remedy='Split them in the same way, or use indexed_by="box".',
            )
        exact = {use.mode for use in self._uses if self._is_exact(use)}
        is_written = any(use.mode == "write" for use in self._uses)
        return (
            self._is_known_beforehand()
            or (None if exact else self._is_in_bounds())
            or (self._is_one_to_one() if is_written and "write" not in exact else None)
        )

    def position(self, use: Use, indices: Indices) -> Indices:
        axes = (axis for level in self._levels[use] for axis in level.params)
        return tuple(axis.position for axis in axes)

    def cover(self, transfer: Transfer) -> list[Statement]:
        first = self._uses[0]
        statement: Statement = transfer(self.position(first, ()), first.subset.indices)
        for level in reversed(self._first):
            body, location = StateGraph.of([statement]), first.element.nearest_location
            statement = Map(level.params, level.derived, level.bindings, level.schedule, body=body, location=location)
        return [statement]

    flush = cover

    def _pattern(self, use: Use) -> object:
        levels = self._levels[use]
        own = [name for level in levels for name in (*(a.name for a in level.axes), *(b.name for b in level.bindings))]
        names = {name: f"#{at}" for at, name in enumerate(own)}
        return rename((tuple(level.header for level in levels), use.subset), names)

    def _is_exact(self, use: Use) -> bool:
        """Whether the access happens for every place in the window."""
        maps = [node for node in use.path if isinstance(node, Map)]
        kept = {axis for level in self._levels[use] for axis in level.axes}
        whole = all(axis in kept for node in maps for axis in node.axes)
        return whole and use.only_through_maps and runs_straight(self._scope)

    def _is_known_beforehand(self) -> Refusal | None:
        headers = [Map(level.params, level.derived, level.bindings) for level in self._first]
        own = {name for header in headers for name in header.indices}
        needed = self._uses[0].subset.symbols.union(*(header.header_uses.symbols for header in headers))
        inside, name = declared_names(self._scope.body), self._tensor.name
        sizes = frozenset().union(*(extent.symbols for extent in self.extents))
        if late := sorted((needed - own | sizes) & inside):
            return Refusal(f"the accesses to {name} depend on {late[0]}, which is not known before the body runs.")
        read = frozenset().union(*(header.header_uses.reads for header in headers))
        if changed := sorted(read & (self._scope.body.uses.changes | inside)):
            return Refusal(f"the accesses to {name} take an index from {changed[0]}, which the body changes.")
        return None

    def _is_one_to_one(self) -> Refusal | None:
        """Two places for one element would not see each other's writes."""
        element = self._tensor[self._uses[0].subset.indices]
        (nest,) = self.cover(lambda here, there: Assign(Memlet.of(element), element))
        if isinstance(nest, Map) and any(map(race, nest.all(Map))):
            return Refusal(f"different iterations may write one element {element}.", remedy='Use indexed_by="box".')
        return None

    def _is_in_bounds(self) -> Refusal | None:
        """The window may have places that the program never touches."""
        ranges = [condition for level in self._first for axis in level.axes for condition in axis.bounds]
        splits = [derivation for level in self._first for derivation in level.derived if isinstance(derivation, Split)]
        facts = facts_inside(self._scope).assuming(*ranges, *(equal(s.axis.index, s.values[0]) for s in splits))
        inside = all(map(facts.proves, in_bounds(self._uses[0].subset.indices, self._tensor.shape)))
        if inside and not self.reads_indices:
            return None
        return Refusal(
            f"cannot prove that {self._tensor.name}[{self._uses[0].subset}] exists where the program does not use it.",
            remedy='Use indexed_by="box".',
        )


def _levels(use: Use) -> list[Level]:
    """The parameters that the element depends on, and whatever can be derived from those."""
    needed, levels = set(use.subset.symbols), [_level(node) for node in use.path]
    for level in reversed(levels):
        for binding in reversed(level.bindings):
            needed |= binding.symbols if binding.name in needed else set()
        for derivation in reversed(level.derived):
            needed |= derivation.symbols if any(axis.name in needed for axis in derivation.axes) else set()
        needed.update(*(axis.range.symbols for axis in level.params if axis.name in needed))
    lost: set[str] = set()
    kept = [_restricted(level, needed, lost) for level in levels]
    return [level for level in kept if any(level.header)]


def _level(node: Nest | Branch) -> Level:
    if isinstance(node, Map):
        return Level(node.params, node.derived, node.bindings, node.schedule)
    return Level((node.axis,)) if isinstance(node, Loop) and node.axis else Level()


def _restricted(level: Level, needed: set[str], lost: set[str]) -> Level:
    """A level without the parameters that are not needed. `lost` collects the names that go with them."""
    params = tuple(axis for axis in level.params if axis.name in needed)
    lost.update(axis.name for axis in level.params if axis not in params)
    derived: list[Derivation] = []
    for derivation in level.derived:
        if derivation.symbols & lost:
            lost.update(axis.name for axis in derivation.axes)
        else:
            derived.append(derivation)
    bindings = tuple(binding for binding in level.bindings if binding.name in needed)
    lost.update(binding.name for binding in level.bindings if binding not in bindings)
    schedule = level.schedule if params else None
    return replace(level, params=params, derived=tuple(derived), bindings=bindings, schedule=schedule)
