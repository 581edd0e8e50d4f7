"""The order of an array's axes in memory.

NumPy gives a result the axis order of its operands. Following it saves a transposition, and is what callers expect. It
also decides whether a later reshape is a view or a copy, so where the order may be other than row-major, a reshaped
array is a copy, and the program is refused if the difference could show.
"""

from __future__ import annotations

from collections.abc import Mapping

from sdflow.frontend.arrays.guards import Guards
from sdflow.frontend.arrays.values import Array, Data, Shape
from sdflow.ir import Load, Tensor
from sdflow.symbolic import product

_SOME_SIZE = 7


class Layouts:
    """`uncertain` holds the tensors that NumPy may lay out otherwise than by rows."""

    def __init__(self, tensors: Mapping[str, Tensor], guards: Guards) -> None:
        self._tensors, self._guards = tensors, guards
        self.uncertain: set[str] = set()

    def is_by_rows(self, data: Data) -> bool:
        """Whether NumPy surely lays out by rows what it computes from this array."""
        if not isinstance(data, Array) or data.ndim < 2:
            return True
        if data.by_rows is not None and not data.stored:
            return data.by_rows
        orders = [(load, self._order(load, data.ndim)) for load in data.tree.loads]
        rising = [order == sorted(order) and (len(order) < 2 or x.tensor not in self.uncertain) for x, order in orders]
        return all(rising) or any(
            rises and len(order) == data.ndim for rises, (_, order) in zip(rising, orders, strict=True)
        )

    def strides_like(self, model: Data, shape: Shape) -> Shape | None:
        """Those of a new array with the model's order of axes. None means by rows, which wins if operands disagree."""
        if not isinstance(model, Array) or model.ndim != len(shape) or self.is_by_rows(model):
            return None
        orders = {tuple(self._order(load, model.ndim)) for load in model.tree.loads}
        order, *others = [order for order in orders if len(order) == max(map(len, orders))] or [()]
        is_known = all(self._guards.is_global(self._guards.normal(extent)) for extent in shape)
        if others or list(order) == sorted(order) or not is_known:
            return None
        places = iter(order)
        axes = [next(places) if axis in order else axis for axis in range(len(shape))]
        return tuple(product(shape[inner] for inner in axes[axes.index(axis) + 1 :]) for axis in range(len(shape)))

    def note(self, result: Array, *models: Data) -> Array:
        """Record that NumPy lays out a new array like others."""
        if result.ndim > 1 and not all(map(self.is_by_rows, models)):
            self.uncertain.add(result.load.tensor)
        return result

    def _order(self, load: Load, ndim: int) -> list[int]:
        """The view's axes that the load runs along, from the longest stride to the shortest."""
        used = [axis for axis in range(ndim) if f"_{axis}" in load.symbols]
        if len(used) < 2:
            return used
        offset, known = self._guards.normal(self._tensors[load.tensor].offset(load.indices)), self._guards.parameters
        values = {name: known[name].example or _SOME_SIZE if name in known else _SOME_SIZE for name in offset.symbols}

        def stride(axis: int) -> int:
            """The shorter of two steps, one of which may be the jump of a rolled array."""
            origin = values | {f"_{other}": 0 for other in used}
            first, second, third = (offset.evaluate(origin | {f"_{axis}": step}) for step in range(3))
            return min(abs(second - first), abs(third - second)) or abs(third - first)

        return sorted(used, key=stride, reverse=True)
