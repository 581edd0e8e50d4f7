"""Views of one array whose place is decided as the program runs, as for `previous = a[i]` or `rest = rest[1:]`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sdflow.frontend.arrays.values import Array, Number, Value, integer
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Index, Scalar, Tensor
from sdflow.symbolic import ZERO, Expr, view_axis


@dataclass(frozen=True)
class BoxView:
    """A box in a tensor. Each dimension has a start, and the view's axis that runs along it if there is one.

    A start or an extent of None differs from path to path.
    """

    tensor: Tensor
    along: tuple[int | None, ...]
    starts: tuple[Expr | None, ...]
    shape: tuple[Expr | None, ...]
    writable: bool

    @classmethod
    def of(cls, t: Tracer, value: Value, since: int) -> BoxView | None:
        """The box that an array is, if its tensor was made before `since` and stays where it is."""
        if not isinstance(value, Array) or not value.stored or t.aliases.born[value.load.tensor] >= since:
            return None
        tensor, indices = t.tensors[value.load.tensor], value.load.indices
        along = tuple(next((a for a in range(value.ndim) if f"_{a}" in i.symbols), None) for i in indices)
        starts = _starts(indices, along)
        is_box = sorted(axis for axis in along if axis is not None) == list(range(value.ndim))
        if not is_box or tensor.name in t.refilled or any(f"_{a}" in s.symbols for s in starts for a in along):
            return None

        def lasting(values: Sequence[Expr]) -> tuple[Expr | None, ...]:
            return tuple(t.guards.normal(v) if t.is_older(Number(Index(v)), since) else None for v in values)

        return cls(tensor, along, lasting(starts), lasting(value.shape), value.writable)

    def joined(self, other: BoxView) -> BoxView | None:
        if (self.tensor.name, self.along, self.writable) != (other.tensor.name, other.along, other.writable):
            return None
        starts, shape = (
            tuple(a if a == b else None for a, b in zip(*sides, strict=True))
            for sides in ((self.starts, other.starts), (self.shape, other.shape))
        )
        return replace(self, starts=starts, shape=shape)

    @property
    def unknowns(self) -> int:
        return sum(part is None for part in self.starts + self.shape)

    def numbers(self, array: Array) -> list[Value]:
        """What has to be stored to find one of the views again."""
        actual = zip(self.starts + self.shape, (*_starts(array.load.indices, self.along), *array.shape), strict=True)
        return [integer(value) for common, value in actual if common is None]

    def view(self, t: Tracer, hint: str, numbers: Sequence[Scalar]) -> Array:
        """The numbers are bound with limits, from which analysis can tell that the view is inside its tensor."""
        stored = iter(numbers)
        starts, shape = ([next(stored) if n is None else n for n in part] for part in (self.starts, self.shape))
        indices, extents = [], [ZERO] * len(shape)
        for size, axis, start in zip(self.tensor.shape, self.along, starts, strict=True):
            extent = ZERO + 1 if axis is None else shape[axis]
            if not isinstance(start, Expr):
                room = size - extent if isinstance(extent, Expr) else size
                start = t.bind_anew(f"{hint}_start", start, limit=room + 1)
            if not isinstance(extent, Expr):
                extent = t.bind_anew(f"{hint}_length", extent, limit=size - start + 1)
            if axis is not None:
                extents[axis] = extent
            indices.append(start if axis is None else start + view_axis(axis))
        return Array(self.tensor[tuple(indices)], tuple(extents), stored=True, writable=self.writable)


def _starts(indices: Sequence[Expr], along: Sequence[int | None]) -> list[Expr]:
    return [index if axis is None else index - view_axis(axis) for index, axis in zip(indices, along, strict=True)]
