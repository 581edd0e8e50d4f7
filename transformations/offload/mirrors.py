"""Let a piece of a program work on copies of tensors that are kept on the other side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sdflow.ir import Block, Call, Copy, Element, Map, Namer, Storage, Tensor, rename
from sdflow.transformations.core.editing import Place

_SUFFIXES = {Storage.HOST: "host", Storage.GPU_GLOBAL: "gpu"}


def mirror(user: Map | Block, around: Map | Block, tensors: Sequence[Tensor], storage: Storage, namer: Namer) -> None:
    """Make `user` use copies in `storage`. They are made before `around`, which holds it, and sent back after."""
    if not tensors:
        return
    changed, place = user.uses.changes, Place(around)
    pairs = [(tensor, _twin(tensor, storage, namer)) for tensor in tensors]
    rename(user, {tensor.name: twin.name for tensor, twin in pairs})
    before = [_copy(tensor, twin, around) for tensor, twin in pairs]
    after = [_copy(twin, tensor, around) for tensor, twin in pairs if tensor.name in changed]
    place.fill([*before, around, *after], [twin for _, twin in pairs])


def _twin(tensor: Tensor, storage: Storage, namer: Namer) -> Tensor:
    name = namer.fresh(f"{tensor.name}_{_SUFFIXES[storage]}")
    return replace(tensor, name=name, strides=None, storage=storage, resizable=False)


def _copy(source: Tensor, target: Tensor, near: Element) -> Call:
    return Call(Copy(location=near.nearest_location), {"x": source.whole(), "out": target.whole()})
