"""Sort and ArgSort, with NaNs last."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sdflow.ir.dtypes import INT64, DType, kind_of, widened
from sdflow.ir.nodes import LIBRARY, AxisLabels, LibraryNode, Operand, line_labels
from sdflow.ir.routine import provided_by
from sdflow.ir.scalar import Scalar, op, scalar, where
from sdflow.ir.tensor import Tensor
from sdflow.symbolic import Expr, expr

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

_LONGEST_NETWORK = 9
"""Longer ones take the C++ compiler seconds."""


class Ordering(LibraryNode):
    """Works on each line of `x` along `axis`, in ascending order."""

    INPUTS: ClassVar[tuple[str, ...]] = ("x",)
    MAY_RAISE = False
    GIVES_POSITIONS: ClassVar[bool] = False
    """Whether `out` has the positions of the elements, and not their values."""

    axis: int = 0

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        x = operands["x"]
        if not 0 <= self.axis < x.ndim:
            raise ValueError(f"an array of {x.ndim} dimensions has no axis {self.axis}")
        if x.dtype.names or operands["out"].dtype != (INT64 if self.GIVES_POSITIONS else x.dtype):
            raise ValueError("numbers are sorted into their own dtype, and their positions into int64")
        return {"out": x.shape}

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        return line_labels(ranks, self.axis)

    def has_routine(self, operands: Mapping[str, Operand], on_gpu: bool) -> bool:
        return not on_gpu or (self.run_on_gpu is not None and operands["x"].dtype.kind != "c")

    def tiny_length(self, operands: Mapping[str, Operand]) -> int:
        """That of the lines, if their values can be sorted in registers; else 0."""
        length = operands["x"].shape[self.axis].constant or 0
        return length if length <= _LONGEST_NETWORK and not self.GIVES_POSITIONS else 0

    def prefers_routine(self, operands: Mapping[str, Operand], size: Callable[[Expr], int], on_gpu: bool) -> bool:
        return not self.tiny_length(operands)


del LIBRARY[Ordering.__name__]


class Sort(Ordering):
    """`out` is `x` with each line along `axis` in ascending order. That of 0.0 and -0.0 is left open."""

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        if length := self.tiny_length(operands):
            _by_network(build, operands["x"], operands["out"], self.axis, length)
            return
        x, order = operands["x"], _merge_sort(build, operands["x"], self.axis)
        with build.over(order.shape) as (*line, k):
            source = build.bind("source", order[(*line, k)], limit=order.shape[-1])
            build.assign(operands["out"][at_axis(line, self.axis, k)], x[at_axis(line, self.axis, source)])

    def run(self, x: Any, out: Any) -> None:
        out[...] = np.sort(comparable(x), self.axis)

    c_routine = provided_by("sdflow.runtime.cpu.sorting:sort")
    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.sorting:sort")

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        x = operands["x"]
        order = build.result_of(ArgSort(self.axis), INT64, x.shape, x=x)
        with build.over(x.shape) as index:
            source = build.bind("source", order[index], limit=x.shape[self.axis])
            line = index[: self.axis] + index[self.axis + 1 :]
            build.assign(tangents["out"][index], tangents["x"][at_axis(line, self.axis, source)])


class ArgSort(Ordering):
    """`out` has the positions that put each line of `x` along `axis` in ascending order. Ties keep theirs."""

    GIVES_POSITIONS = True

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        order = _merge_sort(build, operands["x"], self.axis)
        with build.over(order.shape) as (*line, k):
            build.assign(operands["out"][at_axis(line, self.axis, k)], order[(*line, k)])

    def run(self, x: Any, out: Any) -> None:
        out[...] = np.argsort(comparable(x), self.axis, stable=True)

    c_routine = provided_by("sdflow.runtime.cpu.sorting:sort")
    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.sorting:sort")


def at_axis(line: Sequence[Expr], axis: int, k: Expr) -> tuple[Expr, ...]:
    return (*line[:axis], k, *line[axis:])


def comparable(x: Any) -> Any:
    """NumPy does not put the NaNs of a bfloat16 array last."""
    return x.astype(widened(x.dtype), copy=False)


def order_bits(dtype: DType) -> tuple[int, int]:
    """The type's sign bit and the bits of its infinity, or 0 where it has none: `sd::Order` in routines/keys.h."""
    infinity = int(np.array(np.inf, dtype).view(f"u{dtype.itemsize}")) if kind_of(dtype) == "f" else 0
    return 0 if kind_of(dtype) in "bu" else 1 << (8 * dtype.itemsize - 1), infinity


def precedes(a: Scalar, b: Scalar) -> Scalar:
    """Whether `a` is sorted strictly before `b`. Complex numbers go by which parts are NaN, and then by the parts."""
    if a.dtype.kind != "c":
        return (a < b) | (op("isnan", b) & ~op("isnan", a)) if kind_of(a.dtype) == "f" else a < b
    (a_real, a_imag), (b_real, b_imag) = parts = [(op("real", z), op("imag", z)) for z in (a, b)]
    rank, other = (2 * op("isnan", real).astype(INT64) + op("isnan", imag).astype(INT64) for real, imag in parts)
    by_parts = (a_real < b_real) | (~(a_real > b_real) & (a_imag < b_imag))
    return (rank < other) | (op("equal", rank, other) & by_parts)


def comparators(length: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort, without the pairs that reach past the end."""
    for run in (1 << level for level in range((length - 1).bit_length())):
        for gap in (run >> level for level in range(run.bit_length())):
            for low in range(gap % run, length - gap):
                if (low - gap % run) // gap % 2 == 0 and low // (2 * run) == (low + gap) // (2 * run):
                    yield low, low + gap


def _by_network(build: Builder, x: Operand, out: Operand, axis: int, length: int) -> None:
    """Straight lines, which fuse and run in vectors across the lines."""
    with build.over(x.shape[:axis] + x.shape[axis + 1 :]) as line:
        values: list[Scalar] = [x[at_axis(line, axis, expr(k))] for k in range(length)]
        for low, high in comparators(length):
            a, b = values[low], values[high]
            values[low] = build.register("lesser", x.dtype, where(precedes(b, a), b, a))
            values[high] = build.register("greater", x.dtype, where(precedes(b, a), a, b))
        for k, value in enumerate(values):
            build.assign(out[at_axis(line, axis, expr(k))], value)


def _merge_sort(build: Builder, x: Operand, axis: int) -> Tensor:
    """The order of each line, along a last axis. Runs double in length, and each merged element is found on its own."""
    length = x.shape[axis]
    shape = (*x.shape[:axis], *x.shape[axis + 1 :], length)
    order, merged = (build.tensor(name, INT64, *shape) for name in ("order", "merged"))
    with build.over(shape) as position:
        build.assign(order[position], position[-1])
    width = build.tensor("width", INT64)[()]
    build.assign(width, 1)
    with build.while_(width < length):
        with build.over(shape) as (*line, k):
            place = _merged_place(build, x, axis, order, line, scalar(k), width)
            build.assign(merged[(*line, k)], order[(*line, build.bind("place", place, limit=length))])
        with build.over(shape) as position:
            build.assign(order[position], merged[position])
        build.assign(width, width * 2)
    return order


def _merged_place(
    build: Builder, x: Operand, axis: int, order: Tensor, line: Sequence[Expr], k: Scalar, width: Scalar
) -> Scalar:
    """Which entry of `order` comes to position `k` when the two runs around `k` are merged."""
    length = order.shape[-1]

    def key(place: Scalar) -> Scalar:
        entry = order[(*line, build.bind("entry", op("minimum", place, length - 1), limit=length))]
        return x[at_axis(line, axis, build.bind("element", entry, limit=length))]

    start = build.register("start", INT64, k - k % (2 * width))
    middle = build.register("middle", INT64, op("minimum", start + width, length))
    end = build.register("end", INT64, op("minimum", middle + width, length))
    # Bisect for `left`, the first entry of the left run that the positions before k do not take.
    left = build.register("left", INT64, op("maximum", start, k - (end - middle)))
    beyond = build.register("beyond", INT64, op("minimum", k, middle))
    with build.while_(left < beyond):
        probe = build.register("probe", INT64, (left + beyond) // 2)
        is_later = build.register("is_later", bool, precedes(key(middle + k - probe - 1), key(probe)))
        build.assign(beyond, where(is_later, probe, beyond))
        build.assign(left, where(is_later, left, probe + 1))
    right = build.register("right", INT64, middle + k - left)
    takes_right = (right < end) & ((left >= middle) | precedes(key(right), key(left)))
    return where(takes_right, right, left)
