"""SearchSorted: where values belong in a sorted vector."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflow.ir.dtypes import INT64
from sdflow.ir.library.sort import comparable, precedes
from sdflow.ir.nodes import AxisLabels, LibraryNode, Operand
from sdflow.ir.routine import provided_by
from sdflow.ir.scalar import Scalar, op, where
from sdflow.symbolic import Expr, maximum, minimum

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

_FEWEST_VALUES = 32
"""The host's routine gains by running many searches at once."""
_LONG_TABLE, _MANY_VALUES = 2048, 1 << 18
"""The GPU's gains by keeping part of a long table in shared memory, which each block has to fill first."""


class SearchSorted(LibraryNode):
    """`out` counts the elements of the sorted vector `a` that come before each of `x`; with `right`, or tie with it."""

    INPUTS = ("a", "x")
    MAY_RAISE = False

    right: bool = False

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        a, x = operands["a"], operands["x"]
        if a.ndim != 1 or a.dtype != x.dtype or a.dtype.names or operands["out"].dtype != INT64:
            raise ValueError("a must be a vector of numbers, x must have its dtype, and out must be of int64")
        return {"out": x.shape}

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        every = tuple(range(ranks["x"]))
        return AxisLabels({"a": (len(every),), "x": every, "out": every}, every)

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        """Every search takes the same steps, and none branches on data."""
        a, length = operands["a"], operands["a"].shape[0]

        def comes_before(place: Scalar, value: Scalar) -> Scalar:
            element = a[minimum(maximum(build.bind("probe", place), 0), length - 1)]
            return ~precedes(value, element) if self.right else precedes(element, value)

        with build.over(operands["out"].shape) as index:
            value = build.register("value", a.dtype, operands["x"][index])
            low, left = build.register("low", INT64, 0), build.register("left", INT64, length)
            with build.if_(op("greater", length, 0)):
                with build.while_(left > 1):
                    half = op("right_shift", left, 1)
                    build.assign(low, where(comes_before(low + half - 1, value), low + half, low))
                    build.assign(left, left - half)
                build.assign(low, low + comes_before(low, value).astype(INT64))
            build.assign(operands["out"][index], low)

    def has_routine(self, operands: Mapping[str, Operand], on_gpu: bool) -> bool:
        return operands["x"].dtype.kind != "c"

    def prefers_routine(self, operands: Mapping[str, Operand], size: Callable[[Expr], int], on_gpu: bool) -> bool:
        length, values = (size(operands[port].subset.size) for port in self.INPUTS)
        return length >= _LONG_TABLE and values >= _MANY_VALUES if on_gpu else values >= _FEWEST_VALUES

    def run(self, a: Any, x: Any, out: Any) -> None:
        out[...] = np.searchsorted(comparable(a), comparable(x), "right" if self.right else "left")

    c_routine = provided_by("sdflow.runtime.cpu.sorting:search")
    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.sorting:search")
