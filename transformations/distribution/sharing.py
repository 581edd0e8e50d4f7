"""Write one rank's share of a statement: its messages, and its part of the iterations."""

from __future__ import annotations

from dataclasses import replace

from sdflow.analysis import MemoryAccess
from sdflow.ir import Axis, Call, Combiner, MatMul, Operand, Reduce, Statement, Tensor, op, pack, scalar, where
from sdflow.ir.combiner import argmax, argmin, plain
from sdflow.ir.dtypes import INT64, widened
from sdflow.ir.library import ExclusiveScan, Scan
from sdflow.symbolic import ZERO, Expr, Range, Subset, maximum, minimum
from sdflow.transformations.distribution.messages import Messenger
from sdflow.transformations.distribution.planning import Box, Cut, Plan
from sdflow.transformations.distribution.work import Move, Moves


class Share:
    """After `write`, `build` holds the rank's statements.

    `afterwards` holds those that put totals in their places. They are still in terms of the whole arrays.
    """

    def __init__(self, plan: Plan, messenger: Messenger) -> None:
        self.plan, self.work, self.messenger = plan, plan.work, messenger
        self.build = messenger.builder(plan.work.node.nearest_location)
        self.afterwards = messenger.builder(plan.work.node.nearest_location)
        self.moves: dict[MemoryAccess, Move] = {access: messenger.in_place(access.tensor) for access in plan.local}

    def write(self) -> list[Statement]:
        cut, step = self.plan.cut, self.work.step
        for window in self.plan.fetched:
            self.moves |= dict.fromkeys(window.accessed, self.messenger.fetch(self.build, window))
        if cut is None:
            self.build.add(self.work.rebuilt(self.moves))
        elif cut.axis.name in self.work.folded:
            assert isinstance(step, Call)
            self._fold(step, self.plan.part(*self._frame(cut)))
        else:
            partials = [self._start_total(window) for window in self.plan.totals]
            self._sweep(cut)
            for window, partial in zip(self.plan.totals, partials, strict=True):
                self._finish_total(window, partial)
        return self.build.statements + self.afterwards.statements

    def _frame(self, cut: Cut) -> tuple[Expr, Expr]:
        return self.messenger.layout.frame(cut.partition.start, cut.before, cut.after)

    # ---- Halos ----

    def _sweep(self, cut: Cut) -> None:
        """The interior reads the blocks themselves. Only the iterations at the two edges read small copies."""
        (low, high), (below, above), run = self._frame(cut), self.plan.reach, cut.partition
        lower, upper = dict(self.moves), dict(self.moves)
        for name in dict.fromkeys(access.tensor for access in self.plan.near):
            near = {access: ends for access, ends in self.plan.near.items() if access.tensor == name}
            least, most = min(ends[0] for ends in near.values()), max(ends[1] for ends in near.values())
            at_start = range(least - cut.before, below + most) if below else range(0)
            at_end = range(least - above, cut.after + most) if above else range(0)
            copies = self.messenger.halo(self.build, name, at_start, at_end)
            for moves, move in zip((lower, upper, self.moves), (*copies, self.messenger.in_place(name)), strict=True):
                moves |= dict.fromkeys(near, move)
        inner_low, inner_high = run.low + below if below else low, run.high - above if above else high
        self._piece(cut, self.moves, inner_low, inner_high)
        if below:
            self._piece(cut, lower, low, minimum(inner_low, high))
        if above:
            self._piece(cut, upper, maximum(inner_high, inner_low), high)

    def _piece(self, cut: Cut, moves: Moves, low: Expr, high: Expr) -> None:
        self.build.add(piece(self.plan, moves, low, high, cut.partition.low))

    # ---- Updates ----

    def _start_total(self, window: Box) -> Tensor:
        combiner = _combiner(window)
        partial = self.build.tensor(f"{window.tensor}_partial", combiner.dtype, *window.box.shape)
        with self.build.over(partial.shape) as index:
            self.build.assign(partial[index], combiner.identity or 0)
        self.moves |= dict.fromkeys(window.accessed, Move(partial.name, window.corner))
        return partial

    def _finish_total(self, window: Box, partial: Tensor) -> None:
        combiner = _combiner(window)
        total = self.messenger.combined(self.build, partial, combiner)
        target = Operand(self.messenger.layout.tensor(window.tensor), window.box)
        with self.afterwards.over(total.shape) as index:
            self.afterwards.assign(target[index], combiner.combined(target[index], total[index]))

    # ---- Library nodes ----

    def _fold(self, call: Call, part: Axis) -> None:
        node, out = call.node, call.operands()["out"]
        own = self.work.rebuilt(self.moves, part)
        assert isinstance(own, Call)
        if isinstance(node, MatMul):
            combiner, initial = plain("add", widened(out.dtype)), None
            partial = self.build.tensor(f"{out.tensor.name}_partial", combiner.dtype, *out.shape)
            self.build.call(own.node, **{**own.memlets, "out": partial.whole()})
        elif isinstance(node, Reduce):
            node = node.regroupable()
            combiner, initial = node.combiner, node.initial
            partial = self._reduce(call, node, part)
        else:
            assert isinstance(node, Scan)
            self._scan(call, node, own, part)
            return
        total = self.messenger.combined(self.build, partial, combiner)
        with self.afterwards.over(out.shape) as index:
            state = combiner.combined(initial, total[index]) if initial else total[index]
            self.afterwards.assign(out[index], combiner.finished(state))

    def _reduce(self, call: Call, node: Reduce, part: Axis) -> Tensor:
        """The states of the rank's part. A combiner still sees positions in the whole array."""
        moved = self.work.rebuilt(self.moves)
        assert isinstance(moved, Call)
        x = _operand(call, moved, "x")
        kept = [extent for axis, extent in enumerate(x.shape) if axis not in node.axes]
        ranges = [part.range if f"_{axis}" == part.name else Range.of(x.shape[axis]) for axis in node.axes]
        partial = self.build.tensor(f"{call.memlets['out'].name}_partial", node.combiner.dtype, *kept)
        is_position = _is_position(node.combiner)
        skipped = node.flat_position(x, [values.start for values in ranges]) if is_position else ZERO
        with self.build.over(kept) as index:
            state = self.build.register("acc", node.combiner.dtype, node.combiner.identity)
            with self.build.over([values.length for values in ranges], "k") as steps:
                reduced = [values.at(step) for values, step in zip(ranges, steps, strict=True)]
                self.build.assign(state, node.lifted_input(x, index, reduced, skipped), node.combiner)
            if (
                is_position and node.combiner.identity
            ):  # counted from the part's start, so that 32 bits will do for longer
                found = pack(state.field(0), state.field(1) + scalar(skipped, INT64))
                has_any = op("greater", minimum(*(values.length for values in ranges)), 0)
                self.build.assign(partial[index], where(has_any, found, node.combiner.identity))
            else:
                self.build.assign(partial[index], state)
        return partial

    def _scan(self, call: Call, node: Scan, own: Call, part: Axis) -> None:
        """Each rank scans its part, and then takes in the total of the ranks before it."""
        partial = self._reduce(call, Reduce(node.combiner, (node.axis,)), part)
        before = self.messenger.combined(self.build, partial, node.combiner, ExclusiveScan)
        self.build.add(own)
        out = _operand(call, own, "out")
        with self.build.over(out.shape) as index:
            earlier = before[index[: node.axis] + index[node.axis + 1 :]]
            self.build.assign(out[index], node.combiner.combined(earlier, out[index].astype(node.combiner.dtype)))


def piece(plan: Plan, moves: Moves, low: Expr, high: Expr, origin: Expr) -> Statement:
    """The iterations at the positions `low:high`. Where it can, the index counts the positions from `origin`."""
    cut = plan.cut
    assert cut is not None
    counts_rows = cut.stride == 1 and cut.axis.range.step == 1
    return plan.work.rebuilt(moves, plan.part(low, high), origin - cut.offset if counts_rows else ZERO)


def _is_position(combiner: Combiner) -> bool:
    dtype = combiner.input_dtype
    return combiner.builtin in ("argmax", "argmin") and combiner in (argmax(dtype), argmin(dtype))


def _combiner(window: Box) -> Combiner:
    combiner = window.accessed[0].wcr
    assert combiner is not None
    return combiner


def _operand(original: Call, moved: Call, port: str) -> Operand:
    memlet = moved.memlets[port]
    return Operand(replace(original.operands()[port].tensor, name=memlet.name), memlet.subset or Subset())
