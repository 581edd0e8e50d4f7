"""Boolean masks. `x[mask]` is packed into a shorter array only if something needs that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sdflow.frontend.arrays.guards import Interval
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Data
from sdflow.frontend.arrays.views import unravelled
from sdflow.ir import DType, Reduce, op, scalar
from sdflow.ir.combiner import plain
from sdflow.ir.dtypes import INT64
from sdflow.ir.library import Nonzero
from sdflow.symbolic import ZERO, Expr, sym


class Selection(Array):
    """The elements of `dense` where `mask`, of the same shape, is true.

    Arithmetic, sums and masked assignment work on the dense form, as in `z[m] = z[m] ** 2 + c[m]`.
    Asking for the tree or the shape packs the elements, after which this is an array like any other.
    """

    def __init__(self, t: ArrayTracer, mask: Array, dense: Array) -> None:
        self._tracer, self.mask, self.dense = t, mask, dense
        self.is_packed, self.is_ndarray = False, dense.is_ndarray

    @property
    def dtype(self) -> DType:
        return self.dense.dtype

    @property
    def ndim(self) -> int:
        return 1

    def __getattr__(self, name: str) -> Any:
        if name not in ("tree", "shape"):
            raise AttributeError(name)
        t, flat = self._tracer, _shared_positions(self._tracer, self.mask)
        packed = t.allocate("selected", self.dtype, flat.shape)
        with t.over(flat.shape) as index:
            position = _position(t, flat, index, self.mask)
            t.assign(packed.element(index), self.dense.at(position))
        self.tree, self.shape, self.is_packed = packed.tree, packed.shape, True
        return getattr(self, name)


def _position(t: ArrayTracer, flat: Array, index: Sequence[Expr], mask: Array) -> list[Expr]:
    """One checked index for each axis of the mask."""
    parts = unravelled(t.bind("flat", flat.at(index), limit=mask.size), mask.shape)
    return (
        parts if mask.ndim == 1 else [t.bind("at", scalar(p), limit=n) for p, n in zip(parts, mask.shape, strict=True)]
    )


def is_lazy(data: Data) -> bool:
    return isinstance(data, Selection) and not data.is_packed


def is_same_mask(first: Array, second: Array) -> bool:
    return (first.tree, first.shape) == (second.tree, second.shape)


def common_selection(operands: Sequence[Data]) -> Array | None:
    """The mask, if all operands but scalars are selected by the same one."""
    masks = [data.mask for data in operands if isinstance(data, Selection) and is_lazy(data)]
    if not masks or len(masks) != sum(data.ndim > 0 for data in operands):
        return None
    return masks[0] if all(is_same_mask(mask, masks[0]) for mask in masks) else None


def count_true(t: ArrayTracer, mask: Array) -> Expr:
    """A symbol for the number of true elements. One mask has one symbol for as long as it is unchanged."""
    known = t.bound_earlier(mask.tree, mask.shape)
    if known is not None:
        return known
    key, total = mask.tree, t.allocate("count", INT64)
    t.call(Reduce(plain("add", INT64), tuple(range(mask.ndim))), total, x=mask)
    count = t.bind("selected_size", op("maximum", t.freeze(total).tree, 0), within=Interval(ZERO))
    for tree in (key, mask.tree):
        t.remember(tree, mask.shape, count)
    return count


def true_positions(t: ArrayTracer, mask: Array) -> Array:
    """Where the mask is true, counting through it in row-major order."""
    positions = t.allocate("positions", INT64, (count_true(t, mask),))
    t.call(Nonzero(), positions, x=mask)
    return positions


def _shared_positions(t: ArrayTracer, mask: Array) -> Array:
    """As `true_positions`, but the same array for as long as the mask is unchanged. So nothing may write to it."""
    key, role = mask.tree, ("positions", mask.shape)
    if (known := t.bound_earlier(key, role)) is not None:
        return Array.of(t.tensors[str(known)])
    positions = true_positions(t, mask)
    for tree in (key, mask.tree):
        t.remember(tree, role, sym(positions.load.tensor))
    return positions
