"""Ranges of integers, and the parts of a tensor that a memlet names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from sdflow.symbolic.condition import Condition, at_least, less
from sdflow.symbolic.expr import ONE, ZERO, Expr, ExprLike, ceil_div, expr, product, sym


@dataclass(frozen=True)
class Range:
    """As Python's range. A step that is not constant must be positive."""

    start: Expr
    stop: Expr
    step: Expr = ONE

    @classmethod
    def of(cls, *bounds: ExprLike) -> Range:
        """From the arguments of Python's range."""
        return cls(ZERO, expr(bounds[0])) if len(bounds) == 1 else cls(*map(expr, bounds))

    @property
    def descends(self) -> bool:
        return self.step.is_constant and self.step.offset < 0

    @cached_property
    def length(self) -> Expr:
        """The number of values. It is not clamped: a negative length means an empty range."""
        if self.descends:
            return ceil_div(self.start - self.stop, -self.step)
        return ceil_div(self.stop - self.start, self.step)

    @property
    def symbols(self) -> frozenset[str]:
        return self.start.symbols | self.stop.symbols | self.step.symbols

    def at(self, position: ExprLike) -> Expr:
        return self.start + self.step * position

    def bounds_on(self, index: Expr) -> tuple[Condition, Condition]:
        """That an index lies between the ends. They say nothing of the step."""
        if self.descends:
            return at_least(self.start, index), less(self.stop, index)
        return at_least(index, self.start), less(index, self.stop)

    def substitute(self, values: Mapping[str, ExprLike]) -> Range:
        return Range(self.start.substitute(values), self.stop.substitute(values), self.step.substitute(values))

    def evaluate(self, values: Mapping[str, int]) -> range:
        return range(self.start.evaluate(values), self.stop.evaluate(values), self.step.evaluate(values))

    def __str__(self) -> str:
        return f"{self.start}:{self.stop}" + ("" if self.step == 1 else f":{self.step}")


def in_bounds(indices: Iterable[Expr], shape: Iterable[Expr]) -> list[Condition]:
    """The conditions under which an array has an element."""
    return [bound for index, extent in zip(indices, shape, strict=True) for bound in Range.of(extent).bounds_on(index)]


@cache
def view_axis(position: int) -> Expr:
    """The index along one axis of a subset. The names `_0`, `_1`, ... are reserved for these."""
    return sym(f"_{position}")


def is_view_axis(name: str) -> bool:
    return name[:1] == "_" and name[1:].isdigit()


@dataclass(frozen=True)
class Subset:
    """An array of `shape` whose element `(_0, _1, ...)` is the tensor's element `indices`.

    One form serves points (shape `()`), slices, transposes, broadcasts and diagonals.
    """

    indices: tuple[Expr, ...] = ()
    shape: tuple[Expr, ...] = ()

    @classmethod
    def of(cls, *parts: ExprLike | Range) -> Subset:
        """A box: each range gives it an axis, and each index none."""
        indices: list[Expr] = []
        shape: list[Expr] = []
        for part in parts:
            if isinstance(part, Range):
                indices.append(part.at(view_axis(len(shape))))
                shape.append(part.length)
            else:
                indices.append(expr(part))
        return cls(tuple(indices), tuple(shape))

    @classmethod
    def whole(cls, shape: Iterable[Expr]) -> Subset:
        return cls.of(*map(Range.of, shape))

    @property
    def size(self) -> Expr:
        return product(self.shape)

    @cached_property
    def symbols(self) -> frozenset[str]:
        names = frozenset().union(*(part.symbols for part in self.indices + self.shape))
        return frozenset(name for name in names if not is_view_axis(name)) if self.shape else names

    def at(self, position: Sequence[ExprLike]) -> tuple[Expr, ...]:
        """The tensor's indices for one position in the subset."""
        axes = {f"_{axis}": index for axis, index in enumerate(position)}
        return tuple(index.substitute(axes) for index in self.indices)

    def view(self, inner: Subset) -> Subset:
        """The subset `inner` of this subset, in the tensor's indices."""
        return Subset(self.at(inner.indices), inner.shape)

    def transposed(self, order: Sequence[int]) -> Subset:
        position = [view_axis(order.index(axis)) for axis in range(len(order))]
        return Subset(self.at(position), tuple(self.shape[axis] for axis in order))

    def substitute(self, values: Mapping[str, ExprLike]) -> Subset:
        return Subset(
            tuple(i.substitute(values) for i in self.indices), tuple(n.substitute(values) for n in self.shape)
        )

    def box(self) -> tuple[Expr | Range, ...] | None:
        """The parts that `of` would make this subset from, if it is a box."""
        parts: list[Expr | Range] = []
        axis = 0
        for index in self.indices:
            step = index.coefficient(f"_{axis}") if axis < len(self.shape) else ZERO
            if step is None:
                return None
            start = index - step * view_axis(axis)
            if any(map(is_view_axis, start.symbols | step.symbols)):
                return None
            parts.append(start if step == 0 else Range(start, start + step * self.shape[axis], step))
            axis += step != 0
        return tuple(parts) if Subset.of(*parts) == self else None

    def __str__(self) -> str:
        parts = self.box() if self.shape else self.indices
        if parts is not None:
            return ", ".join(map(str, parts))
        return f"{', '.join(map(str, self.indices))} over {', '.join(map(str, self.shape))}".strip()
