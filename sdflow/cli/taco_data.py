"""The operands of `sdflow taco`, read or generated, and the dense evaluation that checks its result."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sdflow.api.index_program import DEFAULT_SIZE
from sdflow.cli.taco_flags import Flags
from sdflow.errors import SdflowError
from sdflow.files import FileError
from sdflow.files.tensors import Entries, read_entries, states_shape
from sdflow.frontend.index import Access, Assignment, Format
from sdflow.frontend.index.notation import Binary, Expression, Negation, Number, Sum, factors_of, free_indices, walk
from sdflow.ir.dtypes import DType, dtype_named, kind_of
from sdflow.runtime.calling.arrays import HostArray
from sdflow.runtime.sparse.levels import refuse_if_huge
from sdflow.runtime.sparse.tensor import SparseTensor, fitting_modes, tensor_from

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_FILLS = {"s": (0.1, 32), "h": (0.01, 1 / 8)}  # the density, and the most entries for each step of the longest mode
_BANDS, _BLOCK, _SLICES = (-3, -1, 0, 1, 3), 4, 0.01  # TACO's diagonals, side of a block, and share of full slices
_MOST_DENSE_ELEMENTS, _MOST_DENSE_STEPS = 1 << 25, 1 << 31


class Data:
    """`sizes` holds the size of each index: from -d, or else from the files, or else the default."""

    def __init__(self, assignment: Assignment, flags: Flags) -> None:
        self._assignment, self._flags = assignment, flags
        self._accesses = [assignment.result, *assignment.accesses]
        self._files = {name: self._read(name, path) for name, path in flags.inputs.items()}
        self.sizes = self._sizes()

    def operands(self) -> dict[str, Any]:
        """Those without a file are generated, the same on each run."""
        found, rng = {}, np.random.default_rng(0)
        for name, access in {access.tensor: access for access in self._assignment.accesses}.items():
            shape = tuple(self.sizes[index] for index in access.indices)
            format_ = Format.parse(self._flags.formats.get(name, "d" * len(shape)))
            fill = self._flags.fills.get(name, "d" if format_.is_dense else "s")
            if fill in "fblv" and len(shape) != 2:
                raise SdflowError(f"-g={name}:{fill} makes a matrix, which {access} is not.", remedy="Use d, s or h.")
            source = self._files[name] if name in self._files else _generated(rng, shape, fill, self._dtype(name))
            try:
                found[name] = tensor_from(source, str(format_), shape, self._dtype(name))
            except SdflowError as error:
                raise FileError(f"{self._flags.inputs.get(name, name)}: {error.cause}", remedy=error.remedy) from None
        return found

    def _dtype(self, name: str) -> DType:
        return dtype_named(self._flags.dtypes.get(name, "float64"))

    def _read(self, name: str, path: str) -> Entries | HostArray:
        return read_entries(path, integers=self._dtype(name).kind in "iu")

    def _sizes(self) -> dict[str, int]:
        """Indices that meet in one mode of a tensor have one size. A .tns file may only show the least that will do."""
        groups = {index: {index} for index in self._assignment.indices}
        for first in self._accesses:
            for second in self._accesses:
                for one, other in (
                    zip(first.indices, second.indices, strict=True) if first.tensor == second.tensor else ()
                ):
                    groups |= dict.fromkeys(groups[one] | groups[other], groups[one] | groups[other])
        claims, sizes = list(self._claims()), {}
        for index, group in groups.items():
            own = [(size, source, is_exact) for named, size, source, is_exact in claims if named in group]
            size, source, _ = max(own, default=(DEFAULT_SIZE, "", True))
            for claimed, claimant, is_exact in own:
                if is_exact and claimed != size:
                    raise SdflowError(f"The size of {index} is {claimed} in {claimant}, but {size} in {source}.")
            sizes[index] = size
        return sizes

    def _claims(self) -> Iterator[tuple[str, int, str, bool]]:
        indices: dict[str, tuple[str, ...]] = {index: (index,) for index in self._assignment.indices}
        indices |= {access.tensor: access.indices for access in self._accesses}
        for name, sizes in self._flags.sizes.items():
            if name not in indices:
                raise SdflowError(
                    f"-d names {name}, which the expression lacks.", remedy=f"It has: {', '.join(indices)}."
                )
            if len(sizes) not in (1, len(indices[name])):
                raise SdflowError(f"-d gives {len(sizes)} sizes for {name}, which takes {len(indices[name])}.")
            yield from ((index, sizes[at % len(sizes)], f"-d={name}", True) for at, index in enumerate(indices[name]))
        for name, found in self._files.items():
            path, modes = self._flags.inputs[name], fitting_modes(found.shape, len(indices[name]))
            if len(modes) != len(indices[name]):
                raise FileError(
                    f"{path} holds a tensor of shape {found.shape}, but {name} has {len(indices[name])} modes."
                )
            yield from (
                (i, found.shape[m], path, states_shape(path)) for i, m in zip(indices[name], modes, strict=True)
            )


def _generated(rng: np.random.Generator, shape: tuple[int, ...], fill: str, dtype: DType) -> Entries | HostArray:
    def values(*extents: int) -> HostArray:
        refuse_if_huge(extents, dtype)
        if kind_of(dtype) in "biu":
            return np.asarray(rng.integers(1, 4, extents)).astype(dtype)
        parts = rng.uniform(0.5, 1.5, (1 + (dtype.kind == "c"), *extents))
        return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)

    if fill == "d" or not shape or 0 in shape:
        return values(*shape)
    if fill in "lv":
        mode = "lv".index(fill)
        drawn = values(math.ceil(_SLICES * shape[mode]), shape[1 - mode])
        which, along = np.indices(drawn.shape).reshape(2, -1)
        slices = np.take(rng.choice(shape[mode], len(drawn), replace=False), which)
        return Entries(shape, (along, slices) if mode else (slices, along), drawn.ravel())
    if fill in "fb":
        side = _BLOCK if fill == "b" else 1
        drawn = values(min(shape[0], shape[1] + side * (max(_BANDS) + 1)), len(_BANDS), side)
        rows, bands, within = np.unravel_index(np.arange(drawn.size), drawn.shape)
        columns = (rows // side + np.array(_BANDS)[bands]) * side + within
        inside = (columns >= 0) & (columns < shape[1])
        return Entries(shape, (rows[inside], columns[inside]), drawn.ravel()[inside])
    density, most = _FILLS[fill]
    drawn = values(math.ceil(min(density * math.prod(shape), most * max(shape))))
    return Entries(shape, tuple(rng.integers(0, extent, len(drawn)) for extent in shape), drawn)


def dense_result(assignment: Assignment, operands: Mapping[str, Any], sizes: Mapping[str, int]) -> HostArray | None:
    """By NumPy, in double precision. None if that would take too much memory or time."""
    shapes = [[sizes[i] for i in a.indices] for a in (assignment.result, *assignment.accesses)]
    steps = max(math.prod(sizes[index] for index in free_indices(node)) for node in walk(assignment.value))
    if max(map(math.prod, shapes)) > _MOST_DENSE_ELEMENTS or steps > _MOST_DENSE_STEPS:
        return None
    arrays = {name: x.toarray() if isinstance(x, SparseTensor) else x for name, x in operands.items()}
    wide = {
        name: x if x.dtype.kind in "biu" else x.astype(complex if x.dtype.kind == "c" else float)
        for name, x in arrays.items()
    }
    try:
        with np.errstate(all="ignore"):
            value = _Dense(wide, sizes).value(assignment.value, assignment.result.indices)
    except MemoryError:
        return None
    return np.broadcast_to(value, shapes[0])


class _Dense:
    def __init__(self, arrays: Mapping[str, HostArray], sizes: Mapping[str, int]) -> None:
        self._arrays, self._sizes = arrays, sizes
        self._dtype = np.result_type(bool, *arrays.values())

    def value(self, node: Expression, axes: tuple[str, ...]) -> Any:
        """With an axis for each of `axes`, which has one element if the expression lacks that index."""
        own = [index for index in axes if index in free_indices(node)]
        shape = [self._sizes[index] if index in own else 1 for index in axes]
        if math.prod(shape) > _MOST_DENSE_ELEMENTS:
            raise MemoryError
        match node:
            case Number(number):
                return number
            case Negation(operand):
                return -self.value(operand, axes)
            case Binary(symbol, left, right):
                return _OPERATORS[symbol](self.value(left, axes), self.value(right, axes))
            case Access(tensor, indices):
                return _contracted([(self._arrays[tensor].astype(self._dtype), indices)], own).reshape(shape)
        assert isinstance(node, Sum)
        factors = [
            (self.value(factor, free_indices(factor)), free_indices(factor)) for factor in factors_of(node.operand)
        ]
        counts = [(np.ones(self._sizes[index], self._dtype), (index,)) for index in node.indices]
        return _contracted([*factors, *counts], own).reshape(shape)


def _contracted(factors: list[tuple[Any, tuple[str, ...]]], kept: list[str]) -> HostArray:
    labels = list(dict.fromkeys(index for _, indices in factors for index in indices))
    operands = [part for array, indices in factors for part in (array, [labels.index(index) for index in indices])]
    return np.asarray(np.einsum(*operands, [labels.index(index) for index in kept], optimize=len(factors) > 1))
