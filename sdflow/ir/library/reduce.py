"""Reduce: combine an array along some of its axes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from sdflow.ir.combiner import Combiner, plain, scaled_product
from sdflow.ir.derivatives import converted
from sdflow.ir.dtypes import INT64, widened
from sdflow.ir.indices import Axis, Fuse
from sdflow.ir.library.scan import Scan
from sdflow.ir.nodes import AxisLabels, LibraryNode, Operand
from sdflow.ir.scalar import Load, Scalar, op, scalar, where
from sdflow.symbolic import ZERO, Expr, Range, maximum, product

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

_SHORT_PRODUCT = 16
"""A product of so few factors runs in order, which costs less than carrying its exponent."""
_EXTREMES: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "maximum": lambda value, result: ~(value < result),
    "minimum": lambda value, result: ~(value > result),
    "fmax": partial(op, "equal"),
    "fmin": partial(op, "equal"),
}
"""Whether an input is one that the result was taken from."""
_SOFT_MAXIMA = {"logaddexp": "exp", "logaddexp2": "exp2"}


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

    def has_derivative(self, operands: Mapping[str, Operand]) -> bool:
        is_plain = not (self.combiner.lift or self.combiner.finish)
        return is_plain and self.combiner.operator in ("add", "multiply", *_EXTREMES, *_SOFT_MAXIMA)

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        x, out, change, operator = operands["x"], operands["out"], tangents["x"], self.combiner.operator
        dtype = widened(self.combiner.dtype)

        def summed(name: str, term: Callable[[tuple[Expr, ...]], Scalar]) -> Operand:
            terms = build.formula(name, x.shape, term)
            return build.result_of(Reduce(plain("add", widened(terms.dtype)), self.axes), dtype, out.shape, x=terms)

        def is_chosen(index: tuple[Expr, ...]) -> Scalar:
            return _EXTREMES[str(operator)](x[index].astype(out.dtype), out[self._kept(index)])

        if operator == "add":
            build.call(Reduce(self.combiner, self.axes), x=change, out=tangents["out"])
        elif operator in _EXTREMES:
            ties = summed("ties", lambda index: is_chosen(index).astype(dtype))
            shares = summed("chosen", lambda index: where(is_chosen(index), change[index], 0))
            build.set(tangents["out"], lambda index: shares[index] / op("maximum", ties[index], 1))
        else:
            weight = self._others(build, x) if operator == "multiply" else partial(self._soft_weight, x, out)
            total = summed("weighted", lambda index: weight(index) * change[index])
            build.set(tangents["out"], total.__getitem__)

    def is_linear_in(self, ports: Collection[str]) -> bool:
        return self.combiner.operator == "add"

    def adjoint(self, build: Builder, operands: Mapping[str, Operand], adjoints: Mapping[str, Operand]) -> None:
        build.set(adjoints["x"], lambda index: converted(adjoints["out"][self._kept(index)], adjoints["x"].dtype))

    def _kept(self, index: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(i for axis, i in enumerate(index) if axis not in self.axes)

    def _soft_weight(self, x: Operand, out: Operand, index: tuple[Expr, ...]) -> Scalar:
        return op(_SOFT_MAXIMA[str(self.combiner.operator)], x[index] - out[self._kept(index)])

    def _others(self, build: Builder, x: Operand) -> Callable[[tuple[Expr, ...]], Scalar]:
        """The product of all factors but one, from those before it and those after. A quotient would fail at zeros."""
        axes = tuple(Axis("k", Range.of(x.shape[axis])) for axis in self.axes)
        count, dtype = product(axis.length for axis in axes), self.combiner.dtype
        shape = (*self._kept(x.shape), count)

        def running(name: str, place: Callable[[Expr], Expr]) -> Operand:
            def factor(index: tuple[Expr, ...]) -> Scalar:
                reduced = [k.substitute({"k": place(maximum(index[-1] - 1, 0))}) for k in Fuse(axes, "k").values]
                return where(scalar(index[-1]) > 0, self.lifted_input(x, index[:-1], reduced), 1)

            factors = build.formula(name, shape, factor)
            return build.result_of(Scan(self.combiner, len(shape) - 1), dtype, shape, x=factors)

        before, after = running("before", lambda k: k), running("after", lambda k: count - 1 - k)

        def others(index: tuple[Expr, ...]) -> Scalar:
            kept, k = self._kept(index), self.flat_position(x, [index[axis] for axis in self.axes])
            both = before[(*kept, k)] * after[(*kept, count - 1 - k)]
            return both * self.initial if self.initial else both

        return others
