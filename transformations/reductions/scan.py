"""ExpandScan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from sdflow.errors import Refusal
from sdflow.ir import Builder, Call, Combiner, Graph, Load, Map, Namer, Scalar, Step, Storage, Tensor, op, scalar
from sdflow.ir.combiner import scaled_product
from sdflow.ir.library import Scan
from sdflow.symbolic import ONE, ZERO, Expr, Range
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.reductions.expand import expand_calls

_LONGEST_BLOCK = 64

Indices: TypeAlias = tuple[Expr, ...]


@dataclass(frozen=True)
class ExpandScan(Transformation[Scan]):
    """Replace a Scan node by a tree of short blocks, each of which fits one thread's registers.

    before: y = Scan<add>(x)
    after:  map b: totals[b] = the sum of block b; totals = Scan<add>(totals); map b: scan block b from totals[b - 1]

    blocks  the length of a block at each level. The last level's totals are scanned in order

    Returns the new maps.
    """

    blocks: tuple[int, ...] = (16,)

    def sites(self, graph: Graph) -> Iterable[Scan]:
        return graph.all(Scan)

    def check(self, graph: Graph, site: Scan) -> Refusal | None:
        if not all(2 <= block <= _LONGEST_BLOCK for block in self.blocks):
            return Refusal(f"a block has 2 to {_LONGEST_BLOCK} elements, not {self.blocks}.")
        if self.blocks and not site.combiner.reorderable:
            return Refusal(f"the combiner {site.combiner} is not known to be associative.", remedy="Use blocks=().")
        return schedules_survive(self, graph, site) if site.enclosing(Map) else None

    def rewrite(self, graph: Graph, site: Scan) -> tuple[Map, ...]:
        return expand_calls(graph, [call_of(site)], self._steps)

    def _steps(self, call: Call, namer: Namer) -> list[Step]:
        node, x, out = call.node, call.operands()["x"], call.operands()["out"]
        assert isinstance(node, Scan)
        build, combiner = Builder(namer, call.location), node.combiner
        if self.blocks and combiner.may_overflow_if_regrouped:
            combiner = scaled_product(combiner.dtype)
        with build.over(()):
            _Level(
                build,
                combiner,
                x.shape,
                node.axis,
                read=lambda at: combiner.lifted(x[at], scalar(at[node.axis])),
                write=lambda at, state: build.assign(out[at], combiner.finished(state)),
            ).scan(self.blocks)
        return [statement for statement in build.statements if isinstance(statement, Map)]


@dataclass(frozen=True)
class _Level:
    build: Builder
    combiner: Combiner
    shape: Indices
    axis: int
    read: Callable[[Indices], Scalar]
    write: Callable[[Indices, Load], None]

    def scan(self, blocks: Sequence[int]) -> None:
        """What is left after the whole blocks runs apart, so that no block needs a guard."""
        build, length = self.build, self.shape[self.axis]
        if not blocks:
            self._in_order(Range.of(length))
            return
        size, count = blocks[0], length // blocks[0]
        totals = build.tensor("totals", self.combiner.dtype, *self._moved(self.shape, count))
        with build.over(totals.shape) as block:
            state = build.register("acc", self.combiner.dtype, self.combiner.identity)
            with build.map(k=size) as k:
                build.assign(state, self.read(self._inside(block, size, k)), self.combiner)
            build.assign(totals[block], state)
        running = build.tensor("running", self.combiner.dtype, *totals.shape)
        above = replace(
            self, shape=totals.shape, read=totals.__getitem__, write=lambda at, total: build.assign(running[at], total)
        )
        above.scan(blocks[1:])
        with build.over(totals.shape) as block:
            self._in_registers(block, size, self._start(running, block))
        if length % size != 0:
            self._in_order(Range(count * size, length), running)

    def _start(self, running: Tensor | None, block: Indices) -> Load:
        """A register that holds the total of all blocks before this one."""
        state, number = self.build.register("acc", self.combiner.dtype, self.combiner.identity), block[self.axis]
        if running:
            with self.build.if_(op("greater", number, 0)):
                self.build.assign(state, running[self._moved(block, number - 1)])
        return state

    def _in_registers(self, block: Indices, size: int, state: Load) -> None:
        build = self.build
        values = build.tensor("values", self.combiner.dtype, size, storage=Storage.REGISTER)
        with build.map(k=size) as k:
            build.assign(values[k], self.read(self._inside(block, size, k)))
        with build.loop(k=size) as k:
            build.assign(state, self.combiner.combined(state, values[k]))
            build.assign(values[k], state)
        with build.map(k=size) as k:
            self.write(self._inside(block, size, k), values[k])

    def _in_order(self, positions: Range, running: Tensor | None = None) -> None:
        build, axis = self.build, self.axis
        # The axis stays, with one value: a single line too is then a map's work, and stays where its data is.
        with build.over(self._moved(self.shape, ONE)) as first:
            line = self._moved(first, running.shape[axis] if running else ZERO)
            state = self._start(running, line)
            with build.loop(k=positions) as k:
                build.assign(state, self.combiner.combined(state, self.read(self._moved(line, k))))
                self.write(self._moved(line, k), state)

    def _inside(self, block: Indices, size: int, k: Expr) -> Indices:
        return self._moved(block, block[self.axis] * size + k)

    def _moved(self, indices: Indices, to: Expr) -> Indices:
        return (*indices[: self.axis], to, *indices[self.axis + 1 :])
