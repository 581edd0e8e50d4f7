"""The values of symbols and tensors, and of expressions over them.

A symbol holds an int, or an array of ints when many iterations run in step. Tuples are Python tuples.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdflow.errors import describe
from sdflow.ir import Binding, Cast, Const, DType, Field, Index, Load, Memlet, Op, Pack, Port, Scalar
from sdflow.ir.operations import OPERATIONS
from sdflow.symbolic import Expr

_ON_ARRAYS = {"floordiv": np.floor_divide, "mod": np.remainder, "min": np.minimum, "max": np.maximum}

zero_filling = ContextVar("zero_filling", default=False)
"""Fills new tensors with zeros. What changes in a run's results then depends on memory that nothing set."""


@dataclass
class Memory:
    arrays: dict[str, NDArray[Any]]
    symbols: dict[str, Any]
    distinct: frozenset[str] = frozenset()
    ports: Mapping[str, Any] = field(default_factory=dict)

    def integer(self, value: Expr) -> Any:
        result = 0
        for atoms, factor in value.terms:
            term: Any = factor
            for atom in atoms:
                if isinstance(atom, str):
                    term = term * self.symbols[atom]
                else:
                    part = reduce(_ON_ARRAYS[atom.kind], map(self.integer, atom.args))
                    term = term * (part if isinstance(part, np.ndarray) else int(part))
            result = result + term
        return result

    def value(self, node: Scalar) -> Any:
        return node.fold(self._computed)

    def _computed(self, node: Scalar, operands: list[Any]) -> Any:
        match node:
            case Load():
                return self.load(node.tensor, node.indices)
            case Op(name="where"):
                return _select(*operands)
            case Op():
                return convert(OPERATIONS[node.name].function(*operands), node.dtype)
            case Const():
                return node.dtype.type(node.value)
            case Index():
                value = self.integer(node.value)  # it wraps, as in compiled code
                return np.int64((value + 2**63) % 2**64 - 2**63 if isinstance(value, int) else value)
            case Cast():
                return convert(operands[0], node.dtype)
            case Pack():
                return tuple(operands)
            case Field():
                return operands[0][node.position]
            case Port():
                return self.ports[node.name]
        raise TypeError(node)

    def combined(self, combine: Scalar, a: Any, b: Any) -> Any:
        return Memory(self.arrays, self.symbols, ports={"a": a, "b": b}).value(combine)

    def place(self, tensor: str, indices: tuple[Expr, ...]) -> tuple[Any, ...]:
        """The checked position of an element: in the IR no index wraps."""
        position = tuple(map(self.integer, indices))
        for index, extent in zip(position, self.arrays[tensor].shape, strict=True):
            if not (0 <= index < extent if isinstance(index, int) else np.all((index >= 0) & (index < extent))):
                raise IndexError(
                    f"{tensor}[{', '.join(map(str, indices))}] is outside the shape {self.arrays[tensor].shape}"
                )
        return position

    def places(self, memlet: Memlet) -> tuple[Any, ...]:
        """The checked positions of all the elements of a subset, as an index of NumPy's."""
        shape = [max(self.integer(extent), 0) for extent in memlet.shape]
        axes = {f"_{axis}": positions for axis, positions in enumerate(np.indices(shape))}
        position = Memory(self.arrays, self.symbols | axes).place(memlet.name, memlet.indices)
        return tuple(np.broadcast_to(index, shape) for index in position)

    def load(self, tensor: str, indices: tuple[Expr, ...]) -> Any:
        return read(self.arrays[tensor], self.place(tensor, indices))

    def bind(self, binding: Binding) -> None:
        value = np.int64(self.value(binding.value))
        if binding.limit is not None:
            value, limit = np.broadcast_arrays(value, self.integer(binding.limit))  # type: ignore[assignment]
            outside = (value < -limit) | (value >= limit)
            if outside.any():
                cause = f"index {np.extract(outside, value)[0]} is out of bounds for size {limit[outside][0]}"
                raise IndexError(describe(cause, binding.location))
            for load in binding.value.loads if (value < 0).any() else ():
                if load.tensor in self.distinct:
                    check_distinct(load.tensor, self.arrays[load.tensor] % limit.flat[0])
            value = value + limit * (value < 0)
        self.symbols[binding.name] = value if np.ndim(value) else int(value)


def check_distinct(name: str, indices: NDArray[Any]) -> None:
    if np.unique(indices).size != indices.size:
        raise ValueError(f"{name} was promised to hold distinct indices, but it names one element twice.")


def convert(value: Any, dtype: DType) -> Any:
    if getattr(value, "dtype", None) == dtype:
        return value
    array = np.asarray(value)
    return (array.real if array.dtype.kind == "c" and dtype.kind not in "cb" else array).astype(dtype)[()]


def read(array: NDArray[Any], position: tuple[Any, ...]) -> Any:
    return tuple(read(array[name], position) for name in array.dtype.names) if array.dtype.names else array[position]


def write(array: NDArray[Any], position: tuple[Any, ...], value: Any) -> None:
    if array.dtype.names:
        for name, member in zip(array.dtype.names, value, strict=True):
            write(array[name], position, member)
    else:
        array[position] = value


def uninitialised(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Filled so that a read of what nothing wrote shows in the results."""
    array = np.empty([max(extent, 0) for extent in shape], dtype)
    for member in [array[name] for name in dtype.names] if dtype.names else [array]:
        if member.dtype.names:
            member[...] = uninitialised((), member.dtype)
        else:
            member[...] = 0 if zero_filling.get() else 0x5A if member.dtype.kind in "biu" else np.nan
    return array


def _select(condition: Any, chosen: Any, other: Any) -> Any:
    if isinstance(chosen, tuple):
        return tuple(_select(condition, *pair) for pair in zip(chosen, other, strict=True))
    return np.where(condition, chosen, other) if np.ndim(condition) else (chosen if condition else other)
