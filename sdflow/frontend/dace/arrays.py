"""DaCe's arrays as subsets of tensors. A view, or an array of a nested SDFG, is an address with a shape and strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sdflow.analysis.integers import view_conditions
from sdflow.frontend.dace.parts import Damaged, no_counterpart
from sdflow.ir import DType, Load, Memlet, Tensor
from sdflow.symbolic import ONE, ZERO, Expr, Range, Subset, product, total, view_axis
from sdflow.symbolic.facts import Facts

Shape = tuple[Expr, ...]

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


@dataclass(frozen=True)
class Array:
    """`subset` leads from the array's axes to the tensor's.

    strides  are DaCe's, which only serve to place views; the tensor may be laid out otherwise
    offset   is added to each subscript
    value    is what a scalar is known to hold
    lanes    is the length of a vector type. The vectors of the last axis lie end to end along it
    """

    tensor: Tensor
    subset: Subset
    strides: Shape
    offset: Shape = ()
    value: Expr | None = None
    lanes: Expr = ONE

    @classmethod
    def of(cls, tensor: Tensor) -> Array:
        return cls(tensor, Subset.whole(tensor.shape), tensor.layout)

    @property
    def shape(self) -> Shape:
        return self.subset.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def memlet(self) -> Memlet:
        return Memlet(self.tensor.name, self.subset)

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, extent in enumerate(self.shape) if extent != 1]

    @property
    def first(self) -> Load:
        return self[[ZERO] * self.ndim]

    def __getitem__(self, position: Sequence[Expr]) -> Load:
        return self.tensor[self.subset.at(position)]

    def select(self, ranges: Sequence[Range | Tiles]) -> Array:
        """The part that a memlet names. It keeps every axis."""
        if len(ranges) != self.ndim:
            if self.long_axes or any(part.length != 1 for part in ranges):
                raise Damaged(f"{self.tensor.name} is given {len(ranges)} subscripts, and needs {self.ndim}.")
            return self
        if self.lanes != 1 and isinstance(last := ranges[-1], Range):
            starts = Range(last.start * self.lanes, last.stop * self.lanes, last.step * self.lanes)
            ranges = [*ranges[:-1], Tiles(starts, self.lanes)]
        shifts = self.offset or (ZERO,) * self.ndim
        indices = (
            shift + part.at(ZERO if part.length == 1 else view_axis(axis))
            for axis, (part, shift) in enumerate(zip(ranges, shifts, strict=True))
        )
        strides = tuple(stride * part.step for stride, part in zip(self.strides, ranges, strict=True))
        subset = Subset(tuple(indices), tuple(part.length for part in ranges))
        return replace(self._seen(subset, strides), lanes=self.lanes)

    def arranged(self, axes: Sequence[int]) -> Array:
        """These axes, in this order. The others have one element."""
        indices = tuple(view_axis(axes.index(axis)) if axis in axes else ZERO for axis in range(self.ndim))
        shape = tuple(self.shape[axis] for axis in axes)
        return self._seen(Subset(indices, shape), tuple(self.strides[axis] for axis in axes))

    def squeezed(self) -> Array:
        return self.arranged(self.long_axes)

    def resized(self, shape: Shape) -> Array:
        return replace(self, subset=Subset(self.subset.indices, shape))

    def broadcast(self, shape: Shape) -> Array:
        """As in NumPy, where axes line up from the last."""
        new = len(shape) - self.ndim
        indices = tuple(ZERO if extent == 1 else view_axis(new + axis) for axis, extent in enumerate(self.shape))
        extents = (*shape[:new], *(b if a == 1 else a for a, b in zip(self.shape, shape[new:], strict=True)))
        return self._seen(Subset(indices, extents), (ZERO,) * new + self.strides)

    def reshaped(self, shape: Shape) -> Array:
        """The same elements in row-major order, wherever they lie."""
        axes = [axis for axis, extent in enumerate(shape) if extent != 1]
        dense = replace(self.squeezed(), strides=dense_strides(self.squeezed().shape))
        if len(axes) == dense.ndim and dense.subset.size != product(shape):
            # The extents may be equal at run time, which each call then checks.
            extents = tuple(dense.shape[axes.index(axis)] if axis in axes else ONE for axis in range(len(shape)))
            return dense._seen(Subset(tuple(map(view_axis, axes)), extents), dense_strides(extents))
        return dense.viewed(shape, dense_strides(shape))

    def viewed(self, shape: Shape, strides: Shape, offset: Shape = ()) -> Array:
        """The array that starts at this one's first element, with these strides through memory."""
        steps = {axis: stride for axis, stride in enumerate(strides) if shape[axis] != 1}
        indices = self._matched(steps)
        if indices is None:
            facts = Facts(view_conditions(Subset((), shape)))
            indices = tuple(map(facts.simplify, self._unravelled(steps)))
        return replace(self._seen(Subset(indices, shape), strides), offset=offset)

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

    def _seen(self, inner: Subset, strides: Shape) -> Array:
        return Array(self.tensor, self.subset.view(inner), strides, value=self.value)


def _magnitude(stride: Expr) -> int:
    return abs(stride.evaluate(dict.fromkeys(stride.symbols, _SOME_SIZE)))
