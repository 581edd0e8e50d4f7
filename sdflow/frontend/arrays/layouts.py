"""Whether NumPy would lay an array out row by row, as sdflow always does.

NumPy gives a result the axis order of its operands, and that decides whether reshaping it later gives a view or a copy.
Where the order may be another, a reshaped array is a copy, and the program is refused if the difference could show.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sdflow.frontend.arrays.values import Array, Data
from sdflow.ir import Load

if TYPE_CHECKING:
    from sdflow.frontend.arrays.tracer import Tracer

_SOME_SIZE = 7


def is_by_rows(t: Tracer, data: Data) -> bool:
    """Whether a result that is laid out like this array is surely row-major."""
    if not isinstance(data, Array) or data.ndim < 2:
        return True
    if data.by_rows is not None and not data.stored:
        return data.by_rows
    orders = [_order(t, load, data.ndim) for load in data.tree.loads]
    is_decided = any(order and len(order) == data.ndim and order == sorted(order) for order in orders)
    return is_decided or all(order is not None and order == sorted(order) for order in orders)


def _order(t: Tracer, load: Load, ndim: int) -> list[int] | None:
    """The view's axes that the load runs along, from the longest stride to the shortest."""
    tensor, used = t.tensors[load.tensor], [axis for axis in range(ndim) if f"_{axis}" in load.symbols]
    if len(used) < 2:
        return used
    if load.tensor in t.unordered:
        return None
    offset = t.guards.normal(tensor.offset(load.indices))
    known = t.guards.parameters
    values = {name: known[name].example or _SOME_SIZE if name in known else _SOME_SIZE for name in offset.symbols}
    origin = values | {f"_{axis}": 0 for axis in used}
    return sorted(used, key=lambda axis: -abs(offset.evaluate(origin | {f"_{axis}": 1}) - offset.evaluate(origin)))


def note_layout(t: Tracer, result: Array, *models: Data) -> Array:
    """Record that NumPy lays out a new array like others."""
    if result.ndim > 1 and not all(is_by_rows(t, model) for model in models):
        t.unordered.add(result.load.tensor)
    return result
