"""Select, Partition and ArgPartition: what a sort would put at a few ranks, without the sort."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sdflow.ir.dtypes import INT64, kind_of
from sdflow.ir.library.sort import ArgSort, Ordering, Sort, at_axis, comparable
from sdflow.ir.nodes import LIBRARY, AxisLabels, Operand
from sdflow.ir.routine import provided_by
from sdflow.ir.scalar import op, where
from sdflow.symbolic import Expr, maximum, minimum

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder


class _ByRank(Ordering):
    """`ranks` is a vector of positions along `axis`, each of which must exist."""

    INPUTS: ClassVar[tuple[str, ...]] = ("x", "ranks")

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        if (operands["ranks"].dtype, operands["ranks"].ndim) != (INT64, 1):
            raise ValueError("ranks must be a vector of int64")
        return super().shapes(operands)

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        lines, unused = super().axis_labels(ranks), ranks["x"]
        return lines._replace(ports={**lines.ports, "ranks": (unused,)})

    def operations(self, operands: Mapping[str, Operand]) -> Expr:
        return 3 * operands["x"].subset.size


del LIBRARY[_ByRank.__name__]


class Partition(_ByRank):
    """As `np.partition`. The order between the ranks is left open; the expansion sorts."""

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        build.call(Sort(self.axis), x=operands["x"], out=operands["out"])

    def run(self, x: Any, ranks: Any, out: Any) -> None:
        out[...] = np.partition(comparable(x), ranks, self.axis) if x.size else x

    c_routine = provided_by("sdflow.runtime.cpu.sorting:partition")

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        """A routine's order need not be the expansion's, so each result finds its source by its rank."""
        x, length = operands["x"], operands["x"].shape[self.axis]

        def order_of(values: Operand) -> Operand:
            return build.result_of(ArgSort(self.axis), INT64, x.shape, x=values)

        order, ranks = order_of(x), order_of(order_of(operands["out"]))
        with build.over(x.shape) as index:
            line, rank = index[: self.axis] + index[self.axis + 1 :], build.bind("rank", ranks[index], limit=length)
            source = build.bind("source", order[at_axis(line, self.axis, rank)], limit=length)
            build.assign(tangents["out"][index], tangents["x"][at_axis(line, self.axis, source)])


class ArgPartition(_ByRank):
    """As `np.argpartition`. The order between the ranks is left open; the expansion sorts."""

    GIVES_POSITIONS = True

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        build.call(ArgSort(self.axis), x=operands["x"], out=operands["out"])

    def run(self, x: Any, ranks: Any, out: Any) -> None:
        out[...] = np.argsort(comparable(x), self.axis, stable=True)

    c_routine = provided_by("sdflow.runtime.cpu.sorting:partition")


class Select(_ByRank):
    """`out` has the element of each of the ranks, for each line. A line that holds a NaN gives that for all."""

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        shape = super().shapes(operands)["out"]
        return {"out": (*shape[: self.axis], *operands["ranks"].shape, *shape[self.axis + 1 :])}

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        lines = super().axis_labels(ranks)
        out = (*lines.free[: self.axis], *lines.ports["ranks"], *lines.free[self.axis :])
        return lines._replace(ports={**lines.ports, "out": out})

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        x, ranks, out = operands["x"], operands["ranks"], operands["out"]
        ordered, last = build.tensor("ordered", x.dtype, *x.shape), x.shape[self.axis] - 1
        build.call(Sort(self.axis), x=x, out=ordered)
        with build.over(out.shape) as index, build.if_(op("greater_equal", last, 0)):
            line = index[: self.axis] + index[self.axis + 1 :]
            rank = minimum(maximum(build.bind("rank", ranks[index[self.axis]]), 0), last)
            value, greatest = (ordered[at_axis(line, self.axis, k)] for k in (rank, last))
            build.assign(
                out[index], where(op("isnan", greatest), greatest, value) if kind_of(x.dtype) in "fc" else value
            )

    def run(self, x: Any, ranks: Any, out: Any) -> None:
        if out.size:
            ordered = np.sort(comparable(x), self.axis)
            greatest = ordered.take([-1], self.axis)
            out[...] = np.where(np.isnan(greatest), greatest, ordered.take(ranks, self.axis))

    c_routine = provided_by("sdflow.runtime.cpu.sorting:select")
    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.sorting:select")
