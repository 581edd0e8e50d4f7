"""Reading and writing through subscripts, with index arrays and masks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdflow.frontend.arrays.conversion import converted
from sdflow.frontend.arrays.elementwise import apply_ufunc
from sdflow.frontend.arrays.indexing import Subscript, checked_index
from sdflow.frontend.arrays.selection import Selection, is_lazy, is_same_mask, true_positions
from sdflow.frontend.arrays.storing import begin_write, store, write
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Data, Number, Shape, as_array, axes
from sdflow.frontend.arrays.views import broadcast, broadcast_shapes
from sdflow.ir import Index, Load, Scalar, const, where
from sdflow.ir.combiner import REORDERABLE_OPERATIONS, plain
from sdflow.ir.dtypes import BOOL, is_half
from sdflow.ir.operations import OPERATIONS
from sdflow.symbolic import Expr, equal, product


@dataclass(frozen=True)
class Gather:
    """The elements of `view` that index arrays pick. `indices` has one for each such axis, broadcast to `shape`."""

    view: Array
    indices: dict[int, Array]
    others: dict[int, int]
    shape: Shape

    def source(self, t: ArrayTracer, position: Sequence[Expr]) -> list[Expr]:
        """The position in `view` for one of the result. It binds the checked indices."""
        return [
            self._index(t, axis, position) if axis in self.indices else position[self.others[axis]]
            for axis in range(self.view.ndim)
        ]

    def _index(self, t: ArrayTracer, axis: int, position: Sequence[Expr]) -> Expr:
        tree = self.indices[axis].at(position)
        number = Number(tree, index=tree.value if isinstance(tree, Index) else None)
        return checked_index(t, number, self.view.shape[axis], axis)


def coordinates(t: ArrayTracer, mask: Array) -> list[Array]:
    """For each axis, the indices at which a mask is true."""
    flat = true_positions(t, mask)
    trees = [flat.tree // product(mask.shape[axis + 1 :]) % extent for axis, extent in enumerate(mask.shape)]
    return [flat] if mask.ndim == 1 else [Array(tree, flat.shape) for tree in trees]


def _check_mask(t: ArrayTracer, chosen: Subscript, first: int, mask: Array) -> None:
    for axis, extent in enumerate(mask.shape, first):
        message = f"boolean index did not match indexed array along axis {axis}"
        if t.same(extent, chosen.view.shape[axis]) or not t.same(extent, 0):  # NumPy lets an empty mask pass
            t.require(equal(extent, chosen.view.shape[axis]), IndexError, message)


def _gather(t: ArrayTracer, chosen: Subscript) -> Gather:
    indices: dict[int, Array] = {}
    for first, array in chosen.arrays:
        if array.dtype == BOOL:
            _check_mask(t, chosen, first, array)
        indices |= enumerate(coordinates(t, array) if array.dtype == BOOL else [array], first)
    picked = broadcast_shapes(t, [array.shape for array in indices.values()], IndexError)
    kept = [axis for axis in range(chosen.view.ndim) if axis not in indices]
    extents = [chosen.view.shape[axis] for axis in kept]
    if any(t.same(extent, 0) for extent in extents):  # nothing is moved, but the indices must still be in range
        with t.over(picked) as position:
            for axis, index in indices.items():
                checked_index(t, Number(broadcast(t, index, picked).at(position)), chosen.view.shape[axis], axis)
    shape = (*extents[: chosen.place], *picked, *extents[chosen.place :])
    others = {axis: at + len(picked) * (at >= chosen.place) for at, axis in enumerate(kept)}
    among = axes(len(picked), chosen.place)
    return Gather(
        chosen.view, {a: broadcast(t, i, picked).view(among, shape) for a, i in indices.items()}, others, shape
    )


def _only_mask(t: ArrayTracer, chosen: Subscript) -> Array | None:
    """The mask, spread over the whole view, if the subscript has one and no other array."""
    first, mask = chosen.arrays[0]
    if len(chosen.arrays) > 1 or mask.dtype != BOOL or any(t.same(extent, 0) for extent in mask.shape):
        return None
    _check_mask(t, chosen, first, mask)
    # Of two sizes from data that were checked to be equal, the mask's lets all that it selects from share one count.
    own = {axis: extent for axis, extent in enumerate(mask.shape, first) if not t.guards.is_global(extent)}
    return mask.view(axes(mask.ndim, first), [own.get(axis, extent) for axis, extent in enumerate(chosen.view.shape)])


def read(t: ArrayTracer, chosen: Subscript) -> Data:
    if not chosen.arrays:
        tree = chosen.view.tree
        return Number(tree, index=tree.value if isinstance(tree, Index) else None) if chosen.is_point else chosen.view
    mask = _only_mask(t, chosen)
    if mask is not None and chosen.arrays[0][1].ndim == mask.ndim:
        return Selection(t, mask, chosen.view.view(axes(mask.ndim), mask.shape))
    gather = _gather(t, chosen)
    result = t.layouts.note(t.allocate("gathered", chosen.view.dtype, gather.shape), chosen.view)
    if chosen.place:
        t.layouts.uncertain.add(result.load.tensor)
    with t.over(gather.shape) as position:
        t.assign(result.element(position), chosen.view.at(gather.source(t, position)))
    return result


def assign(t: ArrayTracer, chosen: Subscript, value: Data) -> None:
    """`array[subscript] = value`. Where an index repeats, the last value stays."""
    target = chosen.view
    if not chosen.arrays:
        store(t, target, value)
        return
    begin_write(t, target)
    mask = _only_mask(t, chosen)
    if mask is not None and isinstance(value, Selection) and is_lazy(value) and is_same_mask(mask, value.mask):
        value = value.dense
    elif mask is None or value.ndim > 0:
        gather = _gather(t, chosen)
        source = Array(converted(t, value, target.dtype), value.shape)
        _scatter(t, gather, source, not _are_distinct(t, gather), t.assign)
        return
    write(t, target, Array(where(mask.tree, converted(t, value, target.dtype), target.tree), target.shape))


def update(t: ArrayTracer, ufunc: np.ufunc, chosen: Subscript, value: Data | None) -> None:
    """`ufunc.at`: an update for each occurrence of an index."""
    target, name = chosen.view, ufunc.__name__
    begin_write(t, target)
    gather = _gather(t, chosen) if chosen.arrays else _everywhere(target)
    source = as_array(value or Number(const(0)))
    adds_up = np.can_cast(source.dtype, target.dtype) or (source.dtype.kind == target.dtype.kind and name == "add")
    if name == "subtract" and adds_up and target.dtype != BOOL:
        name, source = "add", Array(-source.tree.astype(target.dtype), source.shape)
    is_reorderable = name in REORDERABLE_OPERATIONS and target.dtype.kind in OPERATIONS[name].kinds
    if (
        is_reorderable
        and adds_up
        and not is_half(target.dtype)
        and not (combiner := plain(name, target.dtype)).may_overflow_if_regrouped
    ):
        _scatter(t, gather, source, False, lambda element, tree: t.assign(element, tree, combiner))
        return

    def apply(element: Load, tree: Scalar) -> None:
        t.assign(element, apply_ufunc(t, ufunc, [Number(element), Number(tree)][: ufunc.nin]).tree)

    _scatter(t, gather, source, True, apply)


def _everywhere(view: Array) -> Gather:
    return Gather(view, {}, {axis: axis for axis in range(view.ndim)}, view.shape)


def _are_distinct(t: ArrayTracer, gather: Gather) -> bool:
    """Whether the subscript is one argument, read in order, that the user promised has no value twice."""
    (index, *others), written = gather.indices.values(), gather.view.load
    if others or not isinstance(index.tree, Load) or not t.tensors[index.tree.tensor].facts.distinct:
        return False
    used = {*(f"_{axis}" for axis in gather.others.values()), *(str(part) for part in index.tree.indices)}
    return used == set(map(str, axes(len(gather.shape)))) and written.tensor not in t.overlapping


def _scatter(
    t: ArrayTracer, gather: Gather, source: Array, in_order: bool, put: Callable[[Load, Scalar], None]
) -> None:
    def apart(array: Array) -> Array:
        overlaps = any(load.tensor == gather.view.load.tensor for load in array.tree.loads)
        return t.computed(array) if overlaps else array

    gather = replace(gather, indices={axis: apart(index) for axis, index in gather.indices.items()})
    source = broadcast(t, apart(source), gather.shape)
    with t.over(gather.shape, in_order=in_order) as position:
        put(gather.view.element(gather.source(t, position)), source.at(position))
