"""Write the communication nodes, and the tensors that they fill."""

from __future__ import annotations

from typing import Any

from sdflow.errors import Location
from sdflow.ir import Builder, Combiner, Communication, Namer, Tensor
from sdflow.ir.dtypes import INT64
from sdflow.ir.library import AllGather, AllReduce, AllToAll, HaloExchange
from sdflow.ir.library.effect import NEXT_TURN, TURN
from sdflow.symbolic import expr
from sdflow.transformations.distribution.layout import Decomposition, with_axis
from sdflow.transformations.distribution.planning import Box
from sdflow.transformations.distribution.work import Move


class Messenger:
    """Makes builders that share one source of names and one turn."""

    def __init__(self, layout: Decomposition) -> None:
        self.layout = layout
        own = (name for run in layout.partitions.values() for name in (run.start, run.length))
        self.namer = Namer(layout.graph.namer().taken.union(own, (layout.first, layout.last)))
        self.turn = Tensor(self.namer.fresh("turn"), INT64)

    def builder(self, location: Location | None) -> Builder:
        return Builder(self.namer, location)

    def send(self, build: Builder, node: Communication, **ports: Tensor) -> None:
        build.call(node, **ports, **{TURN: self.turn, NEXT_TURN: self.turn})

    def in_place(self, name: str) -> Move:
        """To the rank's block of a tensor."""
        return Move(name, self.layout.corner(name))

    def halo(self, build: Builder, name: str, low: range, high: range) -> tuple[Move, Move]:
        """Copies of a tensor's rows at these distances from the start and from the end of the rank's run."""
        block, blocked = self.layout.local(name), self.layout.blocked[name]
        run = self.layout.partitions[blocked.partition]
        lower, upper = (
            build.tensor(f"{name}_{side}", block.dtype, *with_axis(block.shape, blocked.axis, expr(len(rows))))
            for side, rows in (("low", low), ("high", high))
        )
        node = HaloExchange(**self._rows(name), low_from=low.start, high_from=high.start)
        self.send(build, node, x=block, low=lower, high=upper)
        return (
            Move(lower.name, self.layout.corner(name, run.low + low.start)),
            Move(upper.name, self.layout.corner(name, run.high + high.start)),
        )

    def fetch(self, build: Builder, window: Box) -> Move:
        """A copy of a box of a blocked tensor."""
        name, corner = window.tensor, window.corner
        block, blocked = self.layout.local(name), self.layout.blocked[name]
        copy = build.tensor(f"{name}_part", block.dtype, *window.box.shape)
        position = with_axis(corner, blocked.axis, corner[blocked.axis] + blocked.offset)
        self.send(
            build, (AllGather if window.common else AllToAll)(**self._rows(name), corner=position), x=block, out=copy
        )
        return Move(copy.name, corner)

    def combined(
        self, build: Builder, partial: Tensor, combiner: Combiner, kind: type[AllReduce] = AllReduce
    ) -> Tensor:
        total = build.tensor("total", partial.dtype, *partial.shape)
        self.send(build, kind(combiner), x=partial, out=total)
        return total

    def _rows(self, name: str) -> dict[str, Any]:
        blocked = self.layout.blocked[name]
        return {"partition": blocked.partition, "axis": blocked.axis, "before": blocked.before, "after": blocked.after}
