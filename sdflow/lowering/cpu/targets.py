"""What decides how an update may be accumulated: the scopes above it, and how its target and its values move."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from sdflow.analysis import facts_at
from sdflow.analysis.widths import short_index
from sdflow.ir import (
    Assign,
    Axis,
    Branch,
    Combiner,
    Derivation,
    Fuse,
    Index,
    Map,
    Nest,
    Scalar,
    Schedule,
    Search,
    State,
    StateGraph,
    assignments_in,
    declared_names,
    node_of,
)
from sdflow.ir.dtypes import INT64
from sdflow.lowering.cpu.vectors import SimdLanes, lanes_of
from sdflow.lowering.indices import guards, resolved, resolved_guards
from sdflow.symbolic import ZERO, Expr, Range, less, sym

_MOST_ROWS = 8


def updates_in(map_: Map) -> list[Assign]:
    """The updates, at any depth, of tensors that the map does not own."""
    return [step for step in assignments_in(map_) if step.target.wcr and step.target.name in map_.uses.updates]


def combiner_of(update: Assign) -> Combiner:
    """The part of its combiner that an update uses."""
    combiner = update.target.wcr
    assert combiner is not None
    return _without_finish(combiner) if combiner.finish else combiner


@cache
def _without_finish(combiner: Combiner) -> Combiner:
    return replace(combiner, finish=None)


def identity_of(combiner: Combiner) -> Scalar:
    assert combiner.identity is not None
    return combiner.identity


def can_defer(update: Assign, map_: Map) -> bool:
    """Whether the update's effect may wait until the map ends, since nothing in the map could see it."""
    name, combiner = update.target.name, combiner_of(update)
    others = [step for step in assignments_in(map_) if step is not update and name in step.uses.tensors]
    if not combiner.reorderable or name in map_.uses.writes:
        return False
    if name not in map_.uses.reads:
        return all(step.target.wcr == update.target.wcr or _are_apart(step, update, map_) for step in others)
    # An update that reads its own tensor cannot see other runs of itself: among maps alone, that would be a race.
    path = path_to(update, map_)
    return not others and all(_only_nests(scope, name) for scope in path)


def _are_apart(one: Assign, other: Assign, map_: Map) -> bool:
    """Whether a subscript that the map does not change keeps two targets from ever being the same."""
    pairs = zip(one.target.indices, other.target.indices, strict=True)
    return any((a - b).constant and a.symbols.isdisjoint(declared_names(map_)) for a, b in pairs)


def _only_nests(scope: Nest, tensor: str) -> bool:
    """Whether a scope is a map that leaves the tensor to the tasklets and maps of its one state."""
    if not isinstance(scope, Map) or tensor in scope.header_uses.reads or len(scope.body.blocks) != 1:
        return False
    state = scope.body.blocks[0]
    return isinstance(state, State) and sum(tensor in step.uses.tensors for step in state.steps()) == 1


def path_to(update: Assign, map_: Map) -> list[Nest]:
    """The scopes from the map down to the update."""
    scopes = [scope for scope in node_of(update).ancestors() if isinstance(scope, Nest)]
    return scopes[scopes.index(map_) :: -1]


def derivations_on(path: Sequence[Nest]) -> list[Derivation]:
    return [derivation for scope in path if isinstance(scope, Map) for derivation in scope.derived]


def lanes_on(path: Sequence[Nest]) -> SimdLanes | None:
    return next((lanes for scope in path if isinstance(scope, Map) and (lanes := lanes_of(scope))), None)


def depends_on_lane_alone(name: str, path: Sequence[Nest], lanes: SimdLanes) -> bool:
    """Whether an index, and whether it lies in its range, are the same in each run of the vector map."""
    derivations, changing = derivations_on(path), declared_names(path[0]) - {lanes.axis.name}
    derivation = next((each for each in derivations if any(axis.name == name for axis in each.axes)), None)
    if derivation is None or isinstance(derivation, Search):
        return name not in changing
    values = [sym(name), *(guard.value for guard in guards(derivation))]
    values += [sym(symbol) for axis in derivation.axes for symbol in axis.range.symbols]
    if any(resolved(value, derivations).symbols & changing for value in values):
        return False
    wraps_round = isinstance(derivation, Fuse) and name != derivation.axes[0].name
    return wraps_round or all(depends_on_lane_alone(source, path, lanes) for source in derivation.sources)


def unrolled_rows(update: Assign, path: Sequence[Nest]) -> Axis | None:
    """The parameter of a short unrolled map just outside the lanes, if the update's target moves with it."""
    if len(path) < 3 or not isinstance(around := path[-2], Map) or around.schedule != Schedule.UNROLLED:
        return None
    lanes, axis = lanes_on(path), around.params[-1] if around.params else None
    if not (lanes and lanes.map is path[-1] and lanes.groups and axis and axis.range == Range.of(axis.range.stop)):
        return None
    moves = any(axis.name in resolved(index, derivations_on(path)).symbols for index in update.target.indices)
    return axis if moves and 0 < (axis.length.constant or 0) <= _MOST_ROWS else None


def _position(update: Assign) -> Expr | None:
    position = update.value.field(1)
    return position.value if isinstance(position, Index) else short_index(position, facts_at(node_of(update)))


def first_position(update: Assign, path: Sequence[Nest], rows: Axis | None) -> Expr | None:
    """Of ascending positions, the one in the first iteration, if the update is sure to run in that or in none."""
    index, derivations, facts = _position(update), derivations_on(path), facts_at(path[0])
    if index is None or path[0].all(Branch) or any(isinstance(derivation, Search) for derivation in derivations):
        return None
    axes = [axis for scope in path if isinstance(scope, Map) for axis in scope.params]
    starts = {axis.name: axis.range.start for axis in axes if axis != rows}
    tests = [guard for _, guard in resolved_guards(derivations) if not rows or guard.symbols & starts.keys()]
    needs = [guard.substitute(starts) for guard in tests]
    needs += [less(0, axis.length) for axis in axes]
    is_sure = all(body.structured for body in path[0].all(StateGraph)) and all(map(facts.proves, needs))
    return resolved(index, derivations).substitute(starts) if is_sure else None


def positions_ascend(update: Assign, path: Sequence[Nest], apart: Sequence[Axis | None]) -> bool:
    """Whether each run of an argmax's update has a later position than the run before with the same target."""
    position, facts, index = update.value.field(1), facts_at(node_of(update)), _position(update)
    if index is None or update.value.field(0).dtype.kind == "c" or not all(isinstance(scope, Map) for scope in path):
        return False
    low, high = facts.bounds(index)
    if position.dtype != INT64 and (low is None or high is None or low < 0 or high >= np.iinfo(position.dtype).max):
        return False
    index, passed, changing = resolved(index, derivations_on(path)), ZERO, declared_names(path[0])
    axes = [axis for scope in path if isinstance(scope, Map) for axis in scope.params]
    axes = [axis for axis in axes if axis not in apart]
    for axis in reversed(axes):
        slope = index.coefficient(axis.name)
        if slope is None or (slope.symbols | axis.range.symbols) & changing:
            return False
        if axis.length != 1 and not facts.proves(less(passed, slope * axis.range.step)):
            return False
        passed += slope * axis.range.step * (axis.length - 1)
    return index.symbols & changing <= {axis.name for axis in axes}
