"""The few names that a program can use beyond NumPy's. Each also works in a function that is not compiled."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflow.errors import SdflowError
from sdflow.ir.dtypes import DType, dtype_named
from sdflow.ir.names import is_valid_name
from sdflow.symbolic import Expr, expr, sym


class ParallelRange:
    """`for i in sdflow.map[0:n]` and `for i, j in sdflow.map[0:m, 0:n]`: iterations that may run in any order."""

    def __getitem__(self, bounds: slice | tuple[slice, ...]) -> Iterable[Any]:
        if isinstance(bounds, tuple):
            return itertools.product(*(self[part] for part in bounds))
        return range(bounds.start or 0, bounds.stop, 1 if bounds.step is None else bounds.step)


parallel_range = ParallelRange()


@dataclass(frozen=True)
class Symbol:
    """A declared size, or arithmetic on such sizes."""

    expression: Expr

    def __add__(self, other: Symbol | int) -> Symbol:
        return Symbol(self.expression + extent_of(other))

    def __sub__(self, other: Symbol | int) -> Symbol:
        return Symbol(self.expression - extent_of(other))

    def __rsub__(self, other: int) -> Symbol:
        return Symbol(other - self.expression)

    def __mul__(self, other: Symbol | int) -> Symbol:
        return Symbol(self.expression * extent_of(other))

    def __floordiv__(self, other: Symbol | int) -> Symbol:
        return Symbol(self.expression // extent_of(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return str(self.expression)


def extent_of(size: Symbol | int) -> Expr:
    return size.expression if isinstance(size, Symbol) else expr(size)


def symbol(name: str) -> Symbol:
    """Declare a size, for use in annotations such as `sdflow.float32[M, N]` and in the function's body."""
    if not is_valid_name(name):
        raise SdflowError(f"{name[:40]!r} cannot name a symbol.", remedy="Use a Python identifier.")
    return Symbol(sym(name))


@dataclass(frozen=True)
class Type:
    """An annotation: `float32` for a scalar, and `float32[M, N]` for an array. NumPy takes it as a dtype."""

    name: str
    shape: tuple[Expr, ...] | None = None

    @property
    def dtype(self) -> DType:
        return dtype_named(self.name)

    def __getitem__(self, shape: Symbol | int | tuple[Symbol | int, ...]) -> Type:
        return Type(self.name, tuple(map(extent_of, shape if isinstance(shape, tuple) else (shape,))))

    def __call__(self, value: Any) -> Any:
        return self.dtype.type(value)

    def __repr__(self) -> str:
        return self.name + ("" if self.shape is None else str(list(self.shape)))


@dataclass(frozen=True)
class Combiner:
    """A reduction for `sdflow.reduce` that may run in parallel.

    `combine(a, b)` merges two states, each a number or a tuple of numbers. It must be associative and commutative,
    with `identity` as the state that changes nothing; these laws are tested on random values.
    `lift(x)` makes a state of an element, and `finish(state)` the result of the last state.
    """

    combine: Callable[[Any, Any], Any]
    identity: Any = None
    lift: Callable[[Any], Any] | None = None
    finish: Callable[[Any], Any] | None = None

    def lifted(self, element: Any) -> Any:
        return self.lift(element) if self.lift else element

    def finished(self, state: Any) -> Any:
        return self.finish(state) if self.finish else state


def reduce(
    function: Callable[[Any, Any], Any] | Combiner, x: Any, axis: int | Sequence[int] | None = None, initial: Any = None
) -> Any:
    """Fold `x` along axes, from the left. A plain function's result has the dtype of `x`."""
    combiner = function if isinstance(function, Combiner) else Combiner(function)
    x = np.asarray(x)
    reduced = sorted(np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    rows = np.moveaxis(x, reduced, range(-len(reduced), 0))
    kept = rows.shape[: x.ndim - len(reduced)]
    start = combiner.identity if initial is None else initial

    def fold(row: Any) -> Any:
        states = [*([] if start is None else [start]), *map(combiner.lifted, row.flat)]
        if not states:
            raise ValueError("zero-size array to a reduction which has no identity")
        return combiner.finished(functools.reduce(combiner.combine, states))

    results = [fold(rows[(*position, ...)]) for position in np.ndindex(kept)]
    return np.array(results, None if combiner.lift or combiner.finish else x.dtype).reshape(kept)[()]


def distinct(indices: Any) -> Any:
    """Promise that an integer argument has no value twice, so that a scatter through it may run in parallel."""
    return indices
