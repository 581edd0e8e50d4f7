"""Find the dimensions of an on-chip tensor that the executing GPU unit indexes."""

from __future__ import annotations

from dataclasses import replace

from sdflow.analysis import schedule_of
from sdflow.ir import Map, Nest, Schedule, Search, Storage, Tensor
from sdflow.transformations.data.uses import Use, uses_in

_UNITS = {
    Storage.REGISTER: (Schedule.GPU_BLOCK, Schedule.GPU_WARP, Schedule.GPU_THREAD),
    Storage.GPU_SHARED: (Schedule.GPU_BLOCK,),
}


def with_owners(tensor: Tensor, scope: Nest) -> Tensor:
    """The tensor, owned by the dimensions that every access indexes by the parameters of GPU maps alone."""
    uses = uses_in(scope, tensor.name) if tensor.ndim and tensor.storage in _UNITS else []
    owned = [_unit_dimensions(use, _UNITS[tensor.storage]) for use in uses]
    return replace(tensor, owners=tuple(sorted(set.intersection(*owned))) if owned else ())


def _unit_dimensions(use: Use, units: tuple[Schedule, ...]) -> set[int]:
    maps = [node for node in use.path if isinstance(node, Map)]
    names = {axis.name for node in maps if schedule_of(node) in units for axis in node.params}
    indices = use.subset.indices
    for derivation in reversed([derivation for node in maps for derivation in node.derived]):
        if not isinstance(derivation, Search):
            values = {axis.name: value for axis, value in zip(derivation.axes, derivation.values, strict=True)}
            indices = tuple(index.substitute(values) for index in indices)
    return {at for at, index in enumerate(indices) if index.symbols and index.symbols <= names}
