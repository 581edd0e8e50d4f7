"""The arrays and numbers inside a traced value, and values of the same structure with others in their places."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

from sdflow.errors import SdflowError
from sdflow.frontend.arrays.arguments import members_in
from sdflow.frontend.arrays.conversion import data_of
from sdflow.frontend.arrays.values import Array, Data, Listed, Number, Sparse, Value, as_number, is_number, kind_name
from sdflow.frontend.python.cases import single
from sdflow.frontend.python.expressions import attribute_of
from sdflow.frontend.python.heap import Instance
from sdflow.frontend.python.mixed import Mixed
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir.dtypes import kind_of

_DEEPEST_OBJECT = 8


@dataclasses.dataclass(frozen=True)
class Tree:
    """A value and its parts. A leaf has `data` instead; anything else, such as a string, has neither."""

    t: Tracer
    value: Value
    parts: dict[Any, Tree] = dataclasses.field(default_factory=dict)
    data: Data | None = None

    @classmethod
    def of(cls, t: Tracer, value: Value, depth: int = 0) -> Tree:
        if isinstance(value, Mixed):
            value = single(t, value)
        if isinstance(value, Array | Listed | Sparse) or is_number(value):
            data = value.values if isinstance(value, Sparse) else as_number(value) if is_number(value) else value
            return cls(t, value, data=data_of(t, data))
        if (members := members_in(value)) is not None:
            keys = value if isinstance(value, dict) else range(len(value))
            return cls(t, value, {key: cls.of(t, member, depth) for key, member in zip(keys, members, strict=True)})
        names = _attributes(value) if depth < _DEEPEST_OBJECT else ()
        parts = {name: cls.of(t, attribute_of(t, value, name), depth + 1) for name in names}
        return cls(t, value, parts if any(part.leaves for part in parts.values()) else {})

    @property
    def leaves(self) -> list[Data]:
        return [leaf for part in self.parts.values() for leaf in part.leaves] if self.data is None else [self.data]

    @property
    def floats(self) -> list[Data]:
        return list(filter(is_float, self.leaves))

    def with_leaves(self, change: Callable[[Data], Value]) -> Value:
        """The same kind of value, with each leaf changed."""
        if self.data is not None:
            if (new := change(self.data)) is self.data:
                return self.value
            return dataclasses.replace(self.value, values=new) if isinstance(self.value, Sparse) else new
        parts = {key: part.with_leaves(change) for key, part in self.parts.items()}
        if members_in(self.value) is not None or not parts:
            return self._container(parts)
        return self.t.created(Instance(self.value.cls if isinstance(self.value, Instance) else type(self.value), parts))

    def derivative(self, floats: Iterator[Value]) -> Value:
        """With one of `floats` for each float leaf. An object becomes a dict, and what holds no floats None."""
        if not self.parts:
            return next(floats) if self.floats else None
        parts = {key: part.derivative(floats) for key, part in self._derived_parts.items()}
        return parts if members_in(self.value) is None else self._container(parts)

    def matched(self, given: Value, role: str) -> list[Data]:
        """The float leaves of a value that has the structure of `derivative`."""
        t, other = self.t, Tree.of(self.t, given)
        if not self.floats:
            return []
        if self.data is None and self._derived_parts.keys() == other._derived_parts.keys():
            parts = self._derived_parts.items()
            return [leaf for key, part in parts for leaf in part.matched(other.parts[key].value, role)]
        if self.data is None or other.data is None:
            raise SdflowError(f"The {role} of {kind_name(self.value)} must have its structure.", t.location)
        shapes = self.data.shape, other.data.shape
        if len(shapes[0]) != len(shapes[1]) or not all(map(t.same, *shapes)):
            cause = f"The {role} has the shape {t.shown(*shapes[1])}, where {t.shown(*shapes[0])} is needed."
            raise SdflowError(cause, t.location)
        return [other.data]

    @property
    def _derived_parts(self) -> dict[Any, Tree]:
        is_object = members_in(self.value) is None
        return {key: part for key, part in self.parts.items() if part.floats or not is_object}

    def _container(self, parts: dict[Any, Value]) -> Value:
        if isinstance(self.value, dict):
            return self.t.created(parts)
        if not isinstance(self.value, tuple | list):
            return self.value
        made = getattr(self.value, "_make", type(self.value))(parts.values())
        return self.t.created(made) if isinstance(made, list) else made


def is_float(data: Data) -> bool:
    return kind_of(data.dtype) in "fc"


def like(model: Data, t: Tracer, array: Array) -> Data:
    """A stored array as the kind of value that the model is."""
    return dataclasses.replace(t.freeze(array), weak=model.weak) if isinstance(model, Number) else array


def _attributes(value: Value) -> Iterable[str]:
    if isinstance(value, Instance):
        return list(value.attributes)
    if isinstance(value, type | ModuleType) or type(value).__module__.partition(".")[0] in (
        "builtins",
        "numpy",
        "sdflow",
    ):
        return ()
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return list(getattr(value, "__dict__", ()))
