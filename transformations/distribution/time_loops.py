"""Take a time loop of stencil sweeps through several trips between messages.

Each rank runs the trips on its block as if it were the whole grid, which leaves the loop as the planners know it.
That spoils some rows at each end, so the same trips also run on deep halos around the ends, and mend them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from sdflow.analysis.cost.sizes import estimate
from sdflow.errors import Refusal
from sdflow.ir import Builder, Loop, Map, StateGraph, Statement, Swap, op
from sdflow.symbolic import ZERO, Expr, Range, at_least, ceil_div, expr, less, maximum, minimum, product
from sdflow.transformations.core.statements import may_stop
from sdflow.transformations.distribution.layout import Decomposition, with_axis
from sdflow.transformations.distribution.messages import Messenger
from sdflow.transformations.distribution.planning import Plan, best_plan
from sdflow.transformations.distribution.sharing import piece
from sdflow.transformations.distribution.work import Move, Work

_FEWEST_TRIPS, _MOST_TRIPS = 4, 32
_ROWS_PER_HALO_ROW = 48
"""The halos are six times as deep as they mend, so this keeps the extra work to an eighth."""


class TimeLoop:
    def __init__(self, loop: Loop, sweeps: list[Plan | Swap], layout: Decomposition) -> None:
        self.loop, self.sweeps, self.layout = loop, sweeps, layout
        plans = [sweep for sweep in sweeps if isinstance(sweep, Plan)]
        self.below, self.above = (sum(plan.reach[side] for plan in plans) for side in (0, 1))
        self.fields = sorted(loop.uses.tensors & layout.blocked.keys())
        self.run = layout.partitions[layout.blocked[self.fields[0]].partition]

    @classmethod
    def of(cls, loop: Loop, layout: Decomposition) -> TimeLoop | None:
        """If the loop is nothing but sweeps over one partition that read at constant distances."""
        statements, used = loop.body.statements(), loop.body.uses
        places = {(b.partition, b.before, b.after) for name, b in layout.blocked.items() if name in used.tensors}
        if loop.axis is None or not loop.axis.range.step.is_constant or not used.changes <= layout.blocked.keys():
            return None
        if [place[1:] for place in places] != [(0, 0)] or loop.uses.tensors.isdisjoint(layout.blocked):
            return None
        sweeps: list[Plan | Swap] = []
        for statement in statements:
            if isinstance(statement, Swap):
                sweeps.append(statement)
            elif isinstance(statement, Map) and not may_stop(statement) and not statement.uses.assigned:
                plan = best_plan(Work.of(statement), layout)
                if isinstance(plan, Refusal) or not _is_sweep(plan):
                    return None
                sweeps.append(plan)
            else:
                return None
        found = cls(loop, sweeps, layout)
        return found if found.below or found.above else None

    def best_trips(self, ranks: int) -> int:
        """More than one where blocks are too large for the cache, and so thick that deep halos cost little."""
        assert self.loop.axis is not None
        tensors = map(self.layout.tensor, self.fields)
        size = sum(estimate([product(t.shape)], self.loop) * t.dtype.itemsize for t in tensors) // ranks
        rows = estimate([self.run.extent], self.loop) // ranks
        affordable = rows // (_ROWS_PER_HALO_ROW * max(self.below, self.above))
        trips = min(affordable, estimate([self.loop.axis.length], self.loop), _MOST_TRIPS)
        return trips if trips >= _FEWEST_TRIPS and size > self.layout.graph.device.cpu_l2_bytes else 1

    def write(self, messenger: Messenger, trips: int) -> Statement:
        assert self.loop.axis is not None
        build, run, steps = messenger.builder(self.loop.location), self.run, self.loop.axis.range
        below, above = self.below * trips, self.above * trips
        at_start = range(-below, below + above) if below else range(0)
        at_end = range(-above - below, above) if above else range(0)
        with build.loop(exchange=ceil_div(steps.length, trips)) as exchange:
            first = exchange * trips
            some = Range(steps.at(first), steps.at(minimum(first + trips, steps.length)), steps.step)
            halos = {name: messenger.halo(build, name, at_start, at_end) for name in self.fields}
            blocks = {name: messenger.in_place(name) for name in self.fields}
            self._advance(build, some, blocks, run.low, run.high - run.low)
            if below:
                with build.if_(op("greater", run.low, 0)):
                    lower = {name: pair[0] for name, pair in halos.items()}
                    self._advance(build, some, lower, run.low + at_start.start, expr(len(at_start)))
                    self._mend(build, lower, Range(ZERO, minimum(below, run.high - run.low)))
            if above:
                with build.if_(op("less", run.high, run.extent)):
                    upper = {name: pair[1] for name, pair in halos.items()}
                    self._advance(build, some, upper, run.high + at_end.start, expr(len(at_end)))
                    self._mend(build, upper, Range(maximum(run.high - run.low - above, 0), run.high - run.low))
        return build.statements[0]

    def _advance(self, build: Builder, steps: Range, fields: Mapping[str, Move], low: Expr, rows: Expr) -> None:
        """Some trips on tensors that hold `rows` positions from `low` on."""
        assert self.loop.axis is not None
        moves, own = dict(fields), {}
        for name, tensor in self.loop.tensors.items():
            if name in self.layout.blocked:
                shape = with_axis(tensor.shape, self.layout.blocked[name].axis, rows)
                copy = replace(tensor, name=build.namer.fresh(name), shape=shape, strides=None)
                moves[name], own[copy.name] = Move(copy.name, self.layout.corner(name, low)), copy
        body: list[Statement] = []
        for sweep in self.sweeps:
            if isinstance(sweep, Swap):
                body.append(Swap(moves[sweep.first].tensor, moves[sweep.second].tensor, location=sweep.location))
            else:
                moved = {access: moves[access.tensor] for access in (*sweep.local, *sweep.near)}
                body.append(piece(sweep, moved, low + sweep.reach[0], low + rows - sweep.reach[1], low))
        build.add(Loop(replace(self.loop.axis, range=steps), tensors=own, body=StateGraph.of(body)))

    def _mend(self, build: Builder, halos: Mapping[str, Move], rows: Range) -> None:
        for name in sorted(self.loop.uses.changes):
            block, axis = self.layout.local(name), self.layout.blocked[name].axis
            halo, shift = (
                replace(block, name=halos[name].tensor),
                self.layout.corner(name)[axis] - halos[name].corner[axis],
            )
            with build.over([*block.shape[:axis], rows, *block.shape[axis + 1 :]]) as index:
                build.assign(block[index], halo[with_axis(index, axis, index[axis] + shift)])


def _is_sweep(plan: Plan) -> bool:
    """Nothing mends the rows at the ends of the grid, so no iteration there may reach outside it."""
    cut, (below, above) = plan.cut, plan.reach
    if cut is None or plan.fetched or plan.totals:
        return False
    inside = at_least(cut.position, below), less(cut.position + above, cut.partition.extent)
    return all(map(plan.work.facts.proves, inside))
