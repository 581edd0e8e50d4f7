"""Sort and ArgSort: stable, with NaNs last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflow.ir.dtypes import INT64, kind_of, widened
from sdflow.ir.nodes import LIBRARY, AxisLabels, LibraryNode, Operand, line_labels
from sdflow.ir.scalar import Scalar, op, scalar, where
from sdflow.ir.tensor import Tensor
from sdflow.symbolic import Expr

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder


class _Ordering(LibraryNode):
    INPUTS = ("x",)
    MAY_RAISE = False

    axis: int = 0

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        return line_labels(ranks, self.axis)


del LIBRARY[_Ordering.__name__]


class Sort(_Ordering):
    """`out` is `x` with each line along `axis` in ascending order."""

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        return _shapes(operands, self.axis, operands["x"].dtype == operands["out"].dtype)

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        x, order = operands["x"], _merge_sort(build, operands["x"], self.axis)
        with build.over(order.shape) as (*line, k):
            source = build.bind("source", order[(*line, k)], limit=order.shape[-1])
            build.assign(operands["out"][_at(line, self.axis, k)], x[_at(line, self.axis, source)])

    def run(self, x: Any, out: Any) -> None:
        out[...] = np.sort(x.astype(widened(x.dtype), copy=False), self.axis)


class ArgSort(_Ordering):
    """`out` has the positions that put each line of `x` along `axis` in ascending order."""

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        return _shapes(operands, self.axis, operands["out"].dtype == INT64)

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        order = _merge_sort(build, operands["x"], self.axis)
        with build.over(order.shape) as (*line, k):
            build.assign(operands["out"][_at(line, self.axis, k)], order[(*line, k)])

    def run(self, x: Any, out: Any) -> None:
        out[...] = np.argsort(x.astype(widened(x.dtype), copy=False), self.axis, stable=True)


def _shapes(operands: Mapping[str, Operand], axis: int, types_fit: bool) -> Mapping[str, tuple[Expr, ...]]:
    x = operands["x"]
    if not 0 <= axis < x.ndim:
        raise ValueError(f"an array of {x.ndim} dimensions has no axis {axis}")
    if not types_fit or x.dtype.names:
        raise ValueError("numbers are sorted into their own dtype, and their positions into int64")
    return {"out": x.shape}


def _at(line: Sequence[Expr], axis: int, k: Expr) -> tuple[Expr, ...]:
    return (*line[:axis], k, *line[axis:])


def precedes(a: Scalar, b: Scalar) -> Scalar:
    """Whether `a` is sorted strictly before `b`."""
    return (a < b) | (op("isnan", b) & ~op("isnan", a)) if kind_of(a.dtype) in "fc" else a < b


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
        return x[_at(line, axis, build.bind("element", entry, limit=length))]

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
