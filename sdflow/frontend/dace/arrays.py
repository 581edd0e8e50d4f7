"""DaCe's arrays as subsets of tensors. A view, or an array of a nested SDFG, is an address with a shape and strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from sdflow.analysis.integers import view_conditions
from sdflow.frontend.arrays.values import Array, Shape
from sdflow.frontend.arrays.views import squeezed, with_new_axes
from sdflow.frontend.dace.parts import Damaged, no_counterpart
from sdflow.ir import Load, Tensor
from sdflow.symbolic import ONE, ZERO, Expr, ExprLike, Range, Subset, product, total, view_axis
from sdflow.symbolic.facts import Facts

_SOME_SIZE = 1009


def dense_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Tiles:
    """A range that takes `size` neighbouring elements at each of its `starts`."""

    starts: Range
    size: Expr
    step = ONE

    @property
    def length(self) -> Expr:
        return self.starts.length * self.size

    def at(self, position: Expr) -> Expr:
        if self.starts.length == 1 or self.starts.step == self.size:
            return self.starts.start + position
        return self.starts.at(position // self.size) + position % self.size


@dataclass(eq=False, kw_only=True)
class Container(Array):
    """A stored array with what DaCe knows of it besides.

    strides  are DaCe's, which only serve to place views; the tensor may be laid out otherwise
    offset   is added to each subscript
    value    is what a scalar is known to hold
    lanes    is the length of a vector type. The vectors of the last axis lie end to end along it
    """

    stored: bool = True
    tensor: Tensor
    strides: Shape
    offset: Shape = ()
    value: Expr | None = None
    lanes: Expr = ONE

    @classmethod
    def of(cls, tensor: Tensor) -> Container:
        return cls(Array.of(tensor).tree, tensor.shape, tensor=tensor, strides=tensor.layout)

    @property
    def first(self) -> Load:
        return self.element([ZERO] * self.ndim)

    def __getitem__(self, position: Sequence[Expr]) -> Load:
        return self.element(position)

    def view(self, position: Sequence[ExprLike], shape: Sequence[ExprLike]) -> Self:
        address = total(stride * index for stride, index in zip(self.strides, position, strict=True))
        strides = tuple(address.coefficient(f"_{axis}") or ZERO for axis in range(len(shape)))
        seen = super().view(position, shape)
        return replace(self, tree=seen.tree, shape=seen.shape, strides=strides, offset=(), lanes=ONE)

    def select(self, ranges: Sequence[Range | Tiles]) -> Container:
        """The part that a memlet names. It keeps every axis."""
        if len(ranges) != self.ndim:
            if self.long_axes or any(part.length != 1 for part in ranges):
                raise Damaged(f"{self.tensor.name} is given {len(ranges)} subscripts, and needs {self.ndim}.")
            return self
        if self.lanes != 1 and isinstance(last := ranges[-1], Range):
            starts = Range(last.start * self.lanes, last.stop * self.lanes, last.step * self.lanes)
            ranges = [*ranges[:-1], Tiles(starts, self.lanes)]
        position = [
            shift + part.at(ZERO if part.length == 1 else view_axis(axis))
            for axis, (part, shift) in enumerate(zip(ranges, self.offset or (ZERO,) * self.ndim, strict=True))
        ]
        strides = tuple(stride * part.step for stride, part in zip(self.strides, ranges, strict=True))
        return replace(self.view(position, [part.length for part in ranges]), strides=strides, lanes=self.lanes)

    def reshaped(self, shape: Shape) -> Container:
        """The same elements in row-major order, wherever they lie."""
        dense, short = squeezed(self), [axis for axis, extent in enumerate(shape) if extent == 1]
        dense.strides = dense_strides(dense.shape)
        if len(shape) - len(short) == dense.ndim and dense.size != product(shape):
            return with_new_axes(dense, short)  # the extents may be equal at run time, which each call then checks
        return dense.viewed(shape, dense_strides(shape))

    def viewed(self, shape: Shape, strides: Shape, offset: Shape = ()) -> Container:
        """The array that starts at this one's first element, with these strides through memory."""
        steps = {axis: stride for axis, stride in enumerate(strides) if shape[axis] != 1}
        indices = self._matched(steps)
        if indices is None:
            facts = Facts(view_conditions(Subset((), shape)))
            indices = tuple(map(facts.simplify, self._unravelled(steps)))
        return replace(self.view(indices, shape), strides=strides, offset=offset)

    def _matched(self, steps: dict[int, Expr]) -> Shape | None:
        """The indices, if the view's axes are just this array's own."""
        free = sorted(range(self.ndim), key=lambda axis: self.shape[axis] == 1)
        indices = [ZERO] * self.ndim
        for axis, stride in steps.items():
            own = next((own for own in free if self.strides[own] == stride), None)
            if own is None:
                return None
            free.remove(own)
            indices[own] = view_axis(axis)
        return tuple(indices) if all(self.shape[own] == 1 for own in free) else None

    def _unravelled(self, steps: dict[int, Expr]) -> Shape:
        """The indices of the element at the same address, found from the largest stride down."""
        axes = sorted(self.long_axes or range(self.ndim), key=lambda axis: -_magnitude(self.strides[axis]))
        finest = self.strides[axes[-1]] if axes else ZERO
        if finest == 0 or any(stride % finest != 0 for stride in (*steps.values(), *(self.strides[a] for a in axes))):
            raise no_counterpart(f"a view whose strides do not fit those of {self.tensor.name}", "Copy the data first.")
        rest = total(view_axis(axis) * stride for axis, stride in steps.items())
        indices = [ZERO] * self.ndim
        for axis in axes:
            indices[axis], rest = rest // self.strides[axis], rest % self.strides[axis]
        return tuple(indices)


def _magnitude(stride: Expr) -> int:
    return abs(stride.evaluate(dict.fromkeys(stride.symbols, _SOME_SIZE)))
