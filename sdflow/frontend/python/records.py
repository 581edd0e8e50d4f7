"""Structured arrays, as one array for each field."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays import gathering
from sdflow.frontend.arrays.conversion import data_of
from sdflow.frontend.arrays.indexing import subscript
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Compound, Failure, Number, Shape, Stream, Value, as_array, integer
from sdflow.symbolic import Range, product


@dataclass(frozen=True, eq=False)
class Records(Compound):
    """A field has the array's axes and then its own. With no axes, this is one record, and still a view."""

    dtype: np.dtype[Any]
    fields: Mapping[str, Array]

    def parts(self) -> Sequence[Value]:
        return [*self.fields.values()]

    @property
    def shape(self) -> Shape:
        name, field = next(iter(self.fields.items()))
        return field.shape[: field.ndim - self.dtype[name].ndim]

    def rows(self, t: ArrayTracer) -> Stream:
        if not self.shape:
            raise Unsupported("A single record cannot be looped over.", t.location, "Take its fields by name.")
        t.settle(self)
        return Stream(Range.of(self.shape[0]), lambda position: item(t, self, integer(position)))

    def each(self, change: Callable[[str, Array], Array]) -> Records:
        return Records(self.dtype, {name: change(name, field) for name, field in self.fields.items()})


def is_structured(dtype: object) -> bool:
    return isinstance(dtype, list | dict) or (isinstance(dtype, np.dtype) and dtype.names is not None)


def alike(t: ArrayTracer, dtype: np.dtype[Any], fields: Mapping[str, Array]) -> Records:
    """The caller's array, whose fields have sizes that are known to agree."""
    records = Records(dtype, fields)
    for name, field in fields.items():
        for extent, known in zip(field.shape, (*records.shape, *dtype[name].shape), strict=True):
            t.same(extent, known)
    return records


def item(t: ArrayTracer, records: Records, key: Value) -> Value:
    if not isinstance(key, str):
        parts = {name: subscript(t, field, _for_field(records, name, key)) for name, field in records.fields.items()}
        return records.each(lambda name, _: as_array(gathering.read(t, parts[name])))
    if key not in records.fields:
        raise Failure(ValueError, f"no field of name {key}")
    field = records.fields[key]
    return field if field.ndim else Number(field.tree)


def _for_field(records: Records, name: str, key: Value) -> tuple[Value, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    has_ellipsis = any(part is Ellipsis for part in parts)
    return (*parts, *[slice(None)] * records.dtype[name].ndim) if has_ellipsis else (*parts, Ellipsis)


def assign(t: ArrayTracer, records: Records, key: Value, value: Value) -> None:
    """Fields are matched by position, as in NumPy."""
    if isinstance(key, str):
        item(t, records, key)
        gathering.assign(t, subscript(t, records.fields[key], Ellipsis), data_of(t, value))
        return
    given = value.parts() if isinstance(value, Records) else value if isinstance(value, tuple) else None
    if given is not None and len(given) != len(records.fields):
        raise Failure(ValueError, f"{len(given)} values cannot be assigned to {len(records.fields)} fields")
    t.settle([key, value])  # either may read a field that is written first
    for (name, field), part in zip(records.fields.items(), given or [value] * len(records.fields), strict=True):
        gathering.assign(t, subscript(t, field, _for_field(records, name, key)), data_of(t, part))


def attribute(t: ArrayTracer, records: Records, name: str) -> Value:
    known = {
        "shape": tuple(map(integer, records.shape)),
        "size": integer(product(records.shape)),
        "ndim": len(records.shape),
        "dtype": records.dtype,
    }
    if name not in known:
        cause = f"The attribute {name!r} of a structured array cannot be compiled."
        raise Unsupported(cause, t.location, "Work on its fields.")
    return known[name]


def packed(dtype: np.dtype[Any], fields: Sequence[Any]) -> Any:
    """The structured array that holds copies of these fields."""
    array = np.empty(np.shape(fields[0])[: np.ndim(fields[0]) - dtype[0].ndim], dtype)
    for name, field in zip(dtype.names or (), fields, strict=True):
        array[name] = field
    return array if array.ndim else array[()]
