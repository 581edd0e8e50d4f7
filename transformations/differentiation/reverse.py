"""Reverse mode: a forward sweep that keeps what is needed, and a backward sweep that carries the adjoints.

A counted loop keeps its values on tapes, with a row for each trip. A map, a region, and a loop whose trips depend on
data are run again in the backward sweep, from snapshots of their inputs.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from sdflow.analysis import implied
from sdflow.analysis.integers import axes_of, axis_conditions
from sdflow.ir import (
    Assign,
    Axis,
    Binding,
    Branch,
    Call,
    Loop,
    Map,
    Nest,
    Region,
    Rewriter,
    Statement,
    Swap,
    Tensor,
    bodies_of,
    clone,
    uses_of,
)
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import Condition, Expr, Range, in_bounds, maximum, sym, total
from sdflow.transformations.core.statements import header_uses, needed
from sdflow.transformations.differentiation import checkpoints, keeping, slicing
from sdflow.transformations.differentiation.activity import nested
from sdflow.transformations.differentiation.adjoints import Adjoints
from sdflow.transformations.differentiation.elementwise import as_elementwise
from sdflow.transformations.differentiation.jumps import ends_early
from sdflow.transformations.differentiation.products import SummedProduct, without_summed_products
from sdflow.transformations.differentiation.slicing import is_guard, sliced, uses_in
from sdflow.transformations.differentiation.snapshots import Snapshots
from sdflow.transformations.differentiation.steps import pull_back_call, pull_back_elementwise
from sdflow.transformations.differentiation.workspace import Workspace, branching, rewritten, with_body

_LIKELY_TRIPS = 4096
"""What is planned for where data decides the number of trips."""
_WORKING_COPIES = 4
"""Of each array that a loop changes: itself, its copy for running again, its adjoint and a spare."""
_SUMMED = "one product sums the gradient of shared weights over all trips"


class Sweeps(NamedTuple):
    forward: list[Statement]
    backward: list[Statement]


class Reverse:
    """Writes the backward sweep through the workspace, and returns the forward one.

    budget   the bytes that the loop at hand may keep
    reasons  why each tape is there, by its name
    """

    def __init__(
        self, work: Workspace, active: Collection[str], masked: Collection[str], budget: float = math.inf
    ) -> None:
        self.work, self.active, self.budget = work, frozenset(active), budget
        self.adjoints = Adjoints(work, masked)
        self.reasons: dict[str, str] = {}
        self._axes: list[Axis] = []
        self._bound: frozenset[str] = frozenset()

    def joined(self, statements: Sequence[Statement], carried: Collection[str] | None = None) -> Sweeps:
        """The sweeps for a scope in which the backward one directly follows the forward one."""
        outside, self._bound = self._bound, uses_in(statements).assigned
        snapshots = Snapshots(self.work, statements, ())
        forward, backward = self._sweeps(statements, snapshots, carried)
        self._bound = outside
        return Sweeps(snapshots.inserted(forward, uses_in(backward).reads), backward)

    def _parted(
        self, body: Sequence[Statement], later: Collection[str], carried: Collection[str], loop: bool
    ) -> Sweeps:
        """The sweeps for a trip or an arm. The backward one binds its symbols anew, and may compute values again."""
        work, snapshots = self.work, Snapshots(self.work, body, later)
        forward, backward = self._sweeps(body, snapshots, carried, is_loop=loop)

        def repeated(position: int) -> Statement:
            with work.knowing(*_facts_after(body[:position])):
                moves = snapshots.reading(body[position], position).moves
                reads = {name: move for name, move in moves.items() if name in uses_of(body[position]).reads}
                return rewritten([body[position]], Rewriter(moves=reads))[0]

        guards = {position for position, statement in enumerate(body) if backward and is_guard(statement)}
        wanted = needed(uses_in([*backward, *(body[position] for position in guards)]))
        own = work.nearest_scope.tensors if loop else {}
        again = guards | keeping.recomputed(work, body, own, wanted, repeated)
        backward = [*map(repeated, sorted(again)), *backward]
        return Sweeps(snapshots.inserted(forward, uses_in(backward).reads), backward)

    def _sweeps(
        self, body: Sequence[Statement], snapshots: Snapshots, carried: Collection[str] | None, is_loop: bool = False
    ) -> tuple[list[Sequence[Statement]], list[Statement]]:
        forward: list[Sequence[Statement]] = []
        telling = [(position, facts) for position, statement in enumerate(body) if (facts := _facts_after([statement]))]
        with self.work.aside() as backward, self.adjoints.across(carried, is_loop=is_loop):
            for position, statement in reversed(list(enumerate(body))):
                self.work.location = statement.location or self.work.location
                with self.work.knowing(*(fact for at, facts in telling if at < position for fact in facts)):
                    forward.append(self._statement(statement, snapshots, position))
        return forward[::-1], backward

    def _statement(self, statement: Statement, snapshots: Snapshots, position: int) -> Sequence[Statement]:
        work, adjoints, uses = self.work, self.adjoints, uses_of(statement)
        if _never_runs(statement) or all(map(adjoints.is_zero, uses.changes)):
            return [statement]
        has_sizes_from_data = not _sizes(statement).isdisjoint(self._bound)
        elementwise = as_elementwise(statement)
        if elementwise and (isinstance(statement, Assign) or not (work.in_map or has_sizes_from_data)):
            pull_back_elementwise(adjoints, self.active, statement, snapshots, position)
        elif isinstance(statement, Swap):
            first, second = map(adjoints.take_whole, (statement.first, statement.second))
            adjoints.add(statement.first, second)
            adjoints.add(statement.second, first)
        elif isinstance(statement, Branch):
            return [self._branch(statement, snapshots, position)]
        elif isinstance(statement, Loop) and (statement.axis is None or ends_early(statement)):
            return self._uncounted(statement, snapshots, position)
        elif isinstance(statement, Map | Region):
            self._replay(statement, snapshots, position)
        elif has_sizes_from_data:
            self._replay(work.new_region("replay", [statement]), snapshots, position)
        elif isinstance(statement, Loop):
            return [self._loop(statement, snapshots.overwritten(position))]
        else:
            assert isinstance(statement, Call)
            pull_back_call(adjoints, self.active, statement, snapshots, position)
        return [statement]

    def _carried(self, statement: Statement) -> list[str]:
        """Put in their buffers the adjoints that pass into or out of a statement."""
        names = uses_of(statement).tensors & self.active
        if not isinstance(statement, Map):
            wanted = {name for name in names if not self.adjoints.is_zero(name)}
            names &= wanted | sliced([statement], wanted, self.work.known).inputs
        for name in sorted(names):
            self.adjoints.buffer(name)
        return sorted(names)

    def _branch(self, branch: Branch, snapshots: Snapshots, position: int) -> Branch:
        carried, arms = self._carried(branch), []
        for arm, outcome in zip(bodies_of(branch), (True, False), strict=True):
            with self.work.knowing(*implied(branch.condition, outcome)):
                arms.append(self._parted(arm.statements(), snapshots.overwritten(position + 1), carried, loop=False))
        test = Branch(branch.condition, location=branch.location)
        test.condition = snapshots.reading(test, position).apply(test.condition)
        self.work.add(branching(test, *(arm.backward for arm in arms)))
        return branching(branch, *(arm.forward for arm in arms))

    def _replay(self, nest: Map | Region, snapshots: Snapshots, position: int) -> None:
        work, carried = self.work, self._carried(nest)
        with self._inside(nest) as tensors:
            forward, backward = self.joined(nest.body.statements(), carried)
        again = slicing.repeated(forward, needed(uses_in(backward)), work.known)
        both = with_body(nest, [*again.statements, *backward], tensors.values())
        work.add(*snapshots.replayed(both, position, again.inputs))

    def _uncounted(self, loop: Loop, snapshots: Snapshots, position: int) -> list[Statement]:
        """The forward sweep counts the trips, and the backward one runs that many again."""
        work, body = self.work, loop.body.statements()
        with work.aside() as forward:
            trips = work.register("trips", INT64, 0)
            with work.aside() as counting:
                work.assign(trips, trips + 1)
            work.add(with_body(loop, [*counting, *body], loop.tensors.values()))
        count = work.bind("trip_count", trips, limit=maximum(loop.axis.length, 0) + 1 if loop.axis else None)
        work.guesses[str(count)] = min(work.estimate(loop.axis.length), _LIKELY_TRIPS) if loop.axis else _LIKELY_TRIPS
        axis = loop.axis or Axis(work.namer.fresh("trip"), Range.of(count))
        axis = replace(axis, range=replace(axis.range, stop=axis.range.at(count)))
        counted = with_body(
            loop, body[:-1] if ends_early(loop) else body, loop.tensors.values(), axis=axis, condition=None
        )
        self._replay(work.new_region("replay", [counted]), snapshots, position)
        return forward

    def _loop(self, loop: Loop, later: Collection[str], may_be_cut: bool = True) -> Loop:
        assert loop.axis is not None
        work, axis, body, carried = self.work, loop.axis, loop.body.statements(), self._carried(loop)
        swapped = uses_in(step for step in nested(body) if isinstance(step, Swap)).changes
        with self._inside(loop) as tensors:
            forward, backward = self._parted(body, {*later, *swapped}, carried, loop=True)
        backward, sums = (backward, []) if work.in_map else without_summed_products(work, backward, tensors, axis)
        behind = uses_in(backward)
        lasting = (behind.reads - behind.changes).union(*(product.factors for product in sums))
        kept = [tensors[name] for name in sorted(lasting) if name in tensors]
        if any(keeping.bound(extent, axis) is None for tensor in kept for extent in tensor.shape):
            trip = with_body(work.new_region("trip"), body, loop.tensors.values())
            return self._loop(with_body(loop, [trip], ()), later, may_be_cut)
        shapes = [[self._largest(extent, axis) for extent in (axis.length, *tensor.shape)] for tensor in kept]
        work.location = loop.location
        tapes = {t.name: work.tensor(f"{t.name}_tape", t.dtype, *s) for t, s in zip(kept, shapes, strict=True)}
        if may_be_cut and tapes and not work.in_map:
            changed = [*map(work.known.__getitem__, loop.uses.changes), *loop.tensors.values()]
            room = self.budget - _WORKING_COPIES * work.bytes_of(changed)
            if work.bytes_of(tapes.values()) > room:
                return self._with_checkpoints(loop, later, work.bytes_of(tapes.values()), room)
            checkpoints.assume_within(work, total(tape.size * tape.dtype.itemsize for tape in tapes.values()), room)
        for name, tape in tapes.items():
            usual = _SUMMED if name in behind.changes else _reason(name in loop.tensors, may_be_cut)
            self.reasons[tape.name] = self.reasons.get(name, usual)
        self._write_backwards(loop, backward, tensors, tapes, sums)
        return with_body(loop, rewritten(forward, keeping.on_tapes(tapes, axis.position)), tensors.values())

    def _write_backwards(
        self,
        loop: Loop,
        backward: Sequence[Statement],
        tensors: Mapping[str, Tensor],
        tapes: dict[str, Tensor],
        sums: Sequence[SummedProduct],
    ) -> None:
        assert loop.axis is not None
        axis = loop.axis
        by_position = replace(keeping.on_tapes(tapes, axis.index), values={axis.name: axis.range.at(axis.index)})
        own, descending = by_position.apply(list(tensors.values())), Range.of(axis.length - 1, -1, -1)
        self.work.add(with_body(loop, rewritten(backward, by_position), own, axis=Axis(axis.name, descending)))
        for product in sums:
            product.write(self.work, by_position.apply(clone(product.call)), axis)

    def _with_checkpoints(self, loop: Loop, later: Collection[str], kept: int, room: float) -> Loop:
        assert loop.axis is not None
        work, budget = self.work, self.budget
        changing = loop.uses.changes & sliced([loop], loop.uses.changes & self.active, work.known).inputs
        state = work.bytes_of(work.known[name] for name in changing & loop.uses.reads)
        trips = work.estimate(self._largest(loop.axis.length))
        length = checkpoints.segment_length(loop, trips, kept // max(trips, 1), state, room)
        self.budget -= math.ceil(trips / length) * state
        outer = self._loop(checkpoints.in_segments(work, loop, length), later, may_be_cut=False)
        self.budget = budget
        checkpoints.assume_within(work, loop.axis.length, trips)
        return outer

    def _largest(self, extent: Expr, *axes: Axis) -> Expr:
        """An extent that does for all trips of these loops and of those round them, as far as one can be found."""
        for axis in (*axes, *reversed(self._axes)):
            extent = keeping.bound(extent, axis) or extent
        return self.work.count(extent)

    @contextmanager
    def _inside(self, nest: Nest) -> Iterator[dict[str, Tensor]]:
        facts = [condition for axis in axes_of(nest) for condition in axis_conditions(axis)]
        facts += _facts_after(nest.bindings) if isinstance(nest, Map) else ()
        own = list(axes_of(nest)) if isinstance(nest, Loop) else []
        self._axes += own
        with self.work.scope(nest) as frame, self.work.knowing(*facts):
            yield frame.tensors
        del self._axes[len(self._axes) - len(own) :]


def _reason(is_own: bool, is_whole_loop: bool) -> str:
    if not is_whole_loop:
        return "checkpoints, from which each segment of the loop runs again"
    return "computing it again would take longer" if is_own else "the loop overwrites it"


def _never_runs(statement: Statement) -> bool:
    lengths = (axis.length for axis in axes_of(statement)) if isinstance(statement, Nest) else ()
    return any(length.is_constant and length.offset < 1 for length in lengths)


def _sizes(statement: Statement) -> frozenset[str]:
    """The symbols in the sizes of the arrays that the backward sweep makes for a statement."""
    if isinstance(statement, Call):
        return frozenset().union(*(extent.symbols for memlet in statement.memlets.values() for extent in memlet.shape))
    if not isinstance(statement, Map | Loop):
        return frozenset()
    own = frozenset().union(*(axis.length.symbols for axis in axes_of(statement)))
    return own | header_uses(statement).symbols if isinstance(statement, Loop) else own


def _facts_after(statements: Sequence[Statement]) -> list[Condition]:
    facts: list[Condition] = []
    for statement in statements:
        if isinstance(statement, Binding) and statement.limit is not None:
            facts += in_bounds([sym(statement.name)], [statement.limit])
        elif isinstance(statement, Branch) and is_guard(statement):
            facts += implied(statement.condition, not statement.then.statements())
    return facts
