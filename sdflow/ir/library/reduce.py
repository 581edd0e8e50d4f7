"""Reduce: combine an array along some of its axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from sdflow.ir.combiner import Combiner, scaled_product
from sdflow.ir.dtypes import INT64
from sdflow.ir.indices import Axis, Fuse
from sdflow.ir.nodes import AxisLabels, LibraryNode, Operand
from sdflow.ir.scalar import Load, Scalar, scalar
from sdflow.symbolic import ZERO, Expr, Range, product

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

_SHORT_PRODUCT = 16
"""A product of so few factors runs in order, which costs less than carrying its exponent."""


class Reduce(LibraryNode):
    """`out` has the other axes of `x`, in order. A combiner's `index` counts through `axes`, the last fastest.

    `initial` is a state that enters once. Without it or an identity, there must be at least one input.
    """

    INPUTS = ("x",)
    MAY_RAISE = False

    combiner: Combiner
    axes: tuple[int, ...]
    initial: Scalar | None = None

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        x = operands["x"]
        if len(set(self.axes)) != len(self.axes) or not all(0 <= axis < x.ndim for axis in self.axes):
            raise ValueError(f"the axes {self.axes} are not distinct axes of an array of {x.ndim} dimensions")
        if self.initial is not None and (self.initial.dtype != self.combiner.dtype or self.initial.loads):
            raise ValueError(f"initial must be a {self.combiner.dtype} that reads no tensor")
        for wanted, port in ((self.combiner.input_dtype, "x"), (self.combiner.result_dtype, "out")):
            if wanted != operands[port].dtype and (wanted.names or operands[port].dtype.names):
                raise ValueError(f"{port} must be {wanted}")
        return {"out": tuple(extent for axis, extent in enumerate(x.shape) if axis not in self.axes)}

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        every = tuple(range(ranks["x"]))
        kept = tuple(axis for axis in every if axis not in self.axes)
        return AxisLabels({"x": every, "out": kept}, kept, self.axes if self.combiner.reorderable else ())

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        x, out = operands["x"], operands["out"]
        extents = [x.shape[axis] for axis in self.axes]
        node = self if 0 < (product(extents).constant or 0) <= _SHORT_PRODUCT else self.regroupable()
        combiner = node.combiner
        with build.over(out.shape) as kept:
            state = build.register("acc", combiner.dtype, node.initial or combiner.identity)
            if combiner.reorderable and not combiner.may_overflow_if_regrouped:
                with build.over(extents, "k") as reduced:
                    build.assign(state, node.lifted_input(x, kept, reduced), combiner)
            else:
                self.fold_in_order(build, state, x, kept)
            build.assign(out[kept], combiner.finished(state))

    def regroupable(self) -> Reduce:
        """The same reduction, with the exponent of a product carried apart."""
        if not self.combiner.may_overflow_if_regrouped:
            return self
        combiner = scaled_product(self.combiner.dtype)
        return Reduce(combiner, self.axes, self.initial and combiner.lifted(self.initial, scalar(0)))

    def fold_in_order(self, build: Builder, state: Load, x: Operand, kept: Sequence[Expr]) -> None:
        axes = tuple(Axis("k", Range.of(x.shape[axis])) for axis in self.axes)
        needs_seed = self.initial is None and self.combiner.identity is None
        if needs_seed:
            build.assign(state, self.lifted_input(x, kept, [ZERO] * len(axes)))
        with build.loop(k=Range.of(int(needs_seed), product(axis.length for axis in axes))) as position:
            reduced = Fuse(axes, str(position)).values
            build.assign(state, self.combiner.combined(state, self.lifted_input(x, kept, reduced)))

    def lifted_input(self, x: Operand, kept: Sequence[Expr], reduced: Sequence[Expr], origin: Expr = ZERO) -> Scalar:
        """The combiner sees positions that count from `origin`."""
        others = iter(kept)
        position = tuple(reduced[self.axes.index(a)] if a in self.axes else next(others) for a in range(x.ndim))
        return self.combiner.lifted(x[position], scalar(self.flat_position(x, reduced) - origin, INT64))

    def flat_position(self, x: Operand, reduced: Sequence[Expr]) -> Expr:
        flat = ZERO
        for axis, index in zip(self.axes, reduced, strict=True):
            flat = flat * x.shape[axis] + index
        return flat
