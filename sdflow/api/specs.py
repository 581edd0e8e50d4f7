"""Describing a call's values to the front end."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from types import MethodType
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.arguments import (
    ArraySpec,
    Buffer,
    Constant,
    ScalarSpec,
    SparseSpec,
    Spec,
    members_in,
    spec_of,
    tuple_like,
)
from sdflow.ir.dtypes import as_dtype
from sdflow.runtime.calling.arrays import (
    Array,
    DeviceArray,
    address_of,
    host_view,
    is_row_major,
    overlap,
    overlaps_itself,
    span_of,
)
from sdflow.runtime.calling.shortcuts.values import has_plain_bounds

Path: TypeAlias = tuple[Any, ...]
"""A parameter's name, then positions in nested tuples."""

_COMPARED_BY_VALUE = (Collection, np.dtype, MethodType, SparseSpec)


@dataclasses.dataclass(frozen=True)
class _Itself:
    """An object by identity, since a trace watches that one's attributes: Step(dt=1) equals Step(dt=1.0)."""

    identity: int
    kept_alive: object = dataclasses.field(compare=False)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The value with `function` applied to each leaf. Lists and dicts become tuples."""
    if (members := members_in(value)) is not None:
        return tuple_like(value, [mapped(function, member) for member in members])
    return function(value)


def leaves(values: Mapping[str, Any]) -> dict[Path, Any]:
    def below(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
        if isinstance(value, tuple):
            for position, member in enumerate(value):
                yield from below((*path, position), member)
        else:
            yield path, value

    return dict(leaf for name, value in values.items() for leaf in below((name,), value))


def described(value: Any, library: str | None = None) -> Spec:
    if not isinstance(value, np.ndarray | DeviceArray):
        if type(value).__name__ == "DistributedArray":
            remedy = "Pass one rank's .local instead, or time whole calls."
            raise Unsupported("A call on distributed arrays cannot be profiled or tuned.", remedy=remedy)
        return spec_of(value)
    strides = None if is_row_major(value) else tuple(stride // value.dtype.itemsize for stride in value.strides)
    return ArraySpec(as_dtype(value.dtype), value.shape, strides, library=library)


def kind(spec: Spec) -> object:
    """What two calls must have in common to share a trace. Their sizes are then checked against its graph."""
    match spec:
        case tuple():
            return type(spec), getattr(spec, "keys", None), *map(kind, spec)
        case ArraySpec(buffer=None):
            steps = spec.strides or ()
            order = tuple(sorted(range(len(steps)), key=lambda axis: abs(steps[axis])))
            special = tuple(min(extent, 2) for extent in spec.shape), tuple(max(min(step, 2), -2) for step in steps)
            return spec.dtype, order, special, spec.library
        case ScalarSpec():
            return spec.dtype, spec.weak
        case Constant(slice() | range() as value) if has_plain_bounds(value):
            return repr(value)
        case Constant(value):
            return type(value), value if isinstance(value, _COMPARED_BY_VALUE) else _Itself(id(value), value)
    return spec


def with_buffers(
    specs: Mapping[str, Spec], arrays: Mapping[Path, Array], written: Collection[Path]
) -> tuple[dict[str, Spec], dict[str, Array]]:
    """The specs again, with each written array and all that it overlaps in one buffer; and the buffers by name."""
    touching: nx.Graph[Path] = nx.Graph()
    for path in written:
        touching.add_edges_from(
            (path, other)
            for other, array in arrays.items()
            if (overlaps_itself(array) if other == path else overlap(arrays[path], array))
        )
    replaced: dict[Path, ArraySpec] = {}
    buffers: dict[str, Array] = {}
    for group in nx.connected_components(touching):
        members = {path: array for path, array in arrays.items() if path in group}
        name = "_".join(["shared", *dict.fromkeys(path[0] for path in members), str(len(buffers))])
        whole = buffers[name] = _covering(members)
        for path, array in members.items():
            strides = tuple(stride // array.dtype.itemsize for stride in array.strides)
            offset = (address_of(array) - address_of(whole)) // array.dtype.itemsize
            replaced[path] = ArraySpec(as_dtype(array.dtype), array.shape, strides, Buffer(name, whole.size), offset)

    def rebuilt(path: Path, spec: Spec) -> Spec:
        if isinstance(spec, tuple):
            return tuple_like(spec, (rebuilt((*path, position), member) for position, member in enumerate(spec)))
        return dataclasses.replace(replaced[path], library=getattr(spec, "library", None)) if path in replaced else spec

    return {name: rebuilt((name,), spec) for name, spec in specs.items()}, buffers


def _covering(members: Mapping[Path, Array]) -> Array:
    """The vector from the lowest element of the arrays to the highest."""
    first, *_ = arrays = list(members.values())
    size = first.dtype.itemsize
    if any(x.dtype != first.dtype or (address_of(x) - address_of(first)) % size for x in arrays):
        names = " and ".join(dict.fromkeys(path[0] for path in members))
        raise Unsupported(
            f"{names} view the same memory as different types, and one is written.", remedy="Pass a copy."
        )
    ends = [address_of(array) + end for array in arrays for end in span_of(array)]
    shape = ((max(ends) - min(ends)) // size,)
    if isinstance(first, DeviceArray):
        return dataclasses.replace(first, address=min(ends), shape=shape, strides=(size,), writable=True, owner=arrays)
    return host_view(min(ends), first.dtype, shape, (size,), arrays)
