"""Look through the drafts of a finished trace."""

from __future__ import annotations

from collections.abc import Iterator

from sdflow.frontend.arrays.drafts import Draft, Fork, Item, Nested
from sdflow.ir import Axis, Binding, Loop, Map, Swap, Tensor, uses_of


def bodies_in(item: Item) -> tuple[Draft, ...]:
    return (item.body,) if isinstance(item, Nested) else (item.then, item.otherwise) if isinstance(item, Fork) else ()


def bodies_from(draft: Draft) -> Iterator[Draft]:
    """The draft and all bodies below it."""
    yield draft
    for item in draft.flat():
        for body in bodies_in(item):
            yield from bodies_from(body)


def axes_of(nest: Loop | Map) -> tuple[Axis, ...]:
    return nest.params if isinstance(nest, Map) else (nest.axis,) if nest.axis else ()


def tensors_in(item: Item) -> set[str]:
    """Those that an item reads or writes itself, apart from its bodies."""
    match item:
        case Swap():
            return {item.first, item.second}
        case Binding(value=tree) | Fork(condition=tree) | Nested(nest=Loop(condition=tree)) if tree is not None:
            return {load.tensor for load in tree.loads}
    return set() if isinstance(item, Tensor | Draft | Fork | Nested) else {*uses_of(item).tensors}
