"""`sdflow.SparseTensor`, and reading and writing tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sdflow.errors import SdflowError
from sdflow.files import FileError
from sdflow.files.disk import PathLike, Source, name_of
from sdflow.files.tensors import Entries, read_entries, write_entries
from sdflow.frontend.index.formats import Format
from sdflow.runtime.calling.arrays import HostArray
from sdflow.runtime.calling.libraries import library_of
from sdflow.runtime.calling.signature import ArgumentError
from sdflow.runtime.sparse.kinds import Operand, Owner, kind, operand_of
from sdflow.runtime.sparse.levels import Levels, converted, densified, entries_of, nonzeros, packed
from sdflow.runtime.sparse.placing import on_host, placed_like
from sdflow.runtime.sparse.structure import check_coordinates, checked


class SparseTensor(Owner):
    """A sparse tensor of any order, from one array of coordinates for each mode, and the values.

    Entries are sorted, and repeated ones summed. The structure is checked once and cannot change, so programs never
    check it again. `values` may be written to, and the tensor lives in their library and on their device.
    The default format is CSR for a matrix, and otherwise compressed at every level.
    """

    def __init__(
        self, coordinates: Sequence[Any], values: Any, shape: Sequence[int] | None = None, format: str | None = None
    ) -> None:
        values = _as_array(values)
        entries = _entries([on_host(_as_array(part)) for part in coordinates], on_host(values), shape)
        self._own(packed(entries, format_for(format, len(entries.shape))), values)

    @classmethod
    def of(cls, source: Any, format: str | None = None) -> SparseTensor:
        """A copy of a dense array, or of a sparse one of any library, which by default keeps its format."""
        operand = operand_of(source)
        if operand is None:
            array = on_host(source := _as_array(source))
            format_ = format_for(format, array.ndim)
            return cls.around(packed(nonzeros(array), format_), source)
        levels = checked("The tensor", operand.levels.mapped(on_host))
        format_ = format_for(format or str(levels.format), len(levels.shape))
        return cls.around(converted(levels, format_), operand.levels.values)

    @classmethod
    def around(cls, levels: Levels, like: Any = None) -> SparseTensor:
        """For sound and sorted arrays that nobody else holds. With `like`, they move from the host to where that is."""
        tensor = cls.__new__(cls)
        tensor._own(levels, like)
        return tensor

    def _own(self, levels: Levels, like: Any) -> None:
        if like is not None:
            levels = levels.mapped(functools.partial(placed_like, like))
        self._levels = levels.with_indices(_frozen)
        self.spread = (kind("sdflow", levels.format), *levels.shape, *self._levels.arrays)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._levels.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def format(self) -> str:
        return str(self._levels.format)

    @property
    def nnz(self) -> int:
        """How many values are stored."""
        return int(np.prod(tuple(self.values.shape)))

    @property
    def values(self) -> Any:
        return self._levels.values

    @property
    def offsets(self) -> Mapping[int, HostArray]:
        """By level, read-only and on the host."""
        return {level: _frozen(on_host(array)) for level, array in self._levels.offsets.items()}

    @property
    def coordinates(self) -> Mapping[int, HostArray]:
        """By level, read-only and on the host."""
        return {level: _frozen(on_host(array)) for level, array in self._levels.coordinates.items()}

    def with_values(self, values: Any) -> SparseTensor:
        """The same structure around other values, which are not copied. They may be of another library or device."""
        values = _as_array(values)
        if tuple(values.shape) != tuple(self.values.shape):
            raise ArgumentError(f"The values have the shape {tuple(values.shape)}, not {tuple(self.values.shape)}.")
        levels = self._levels.with_values(values)
        if len({(type(x), str(getattr(x, "device", ""))) for x in (values, self.values)}) > 1:
            levels = levels.with_indices(lambda array: placed_like(values, on_host(array)))
        return self.around(levels)

    def entries(self) -> tuple[tuple[HostArray, ...], HostArray]:
        """The coordinates by mode and the values, on the host."""
        entries = entries_of(self._levels.mapped(on_host))
        return entries.coordinates, entries.values

    def toarray(self) -> HostArray:
        """A dense NumPy array."""
        return densified(Entries(self.shape, *self.entries()))

    def to_scipy(self) -> Any:
        """A copy as a `csr_array`, or for other orders a `coo_array`."""
        import scipy.sparse

        coordinates, values = self.entries()
        listed = scipy.sparse.coo_array((values, coordinates), shape=self.shape, copy=True)
        return listed.tocsr() if self.ndim == 2 else listed

    def __repr__(self) -> str:
        return f"<SparseTensor {self.dtype}{list(self.shape)} as {self.format}, with {self.nnz} stored>"

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseTensor.around, (self._levels,)


def read_tensor(
    path: Source, format: str | None = None, *, shape: Sequence[int] | None = None, dtype: Any = None
) -> SparseTensor | HostArray:
    """Reads a `.mtx` or `.tns` file, by name or open, and maybe compressed. A dense format gives a NumPy array.

    So does a Matrix Market `array` by default. `shape` may be larger than the one that the file shows.
    """
    found = read_entries(path, integers=dtype is not None and np.dtype(dtype).kind in "iu")
    try:
        return tensor_from(found, format, shape, dtype)
    except SdflowError as error:
        raise FileError(f"{name_of(path)}: {error.cause}", remedy=error.remedy) from None


def tensor_from(
    found: Entries | HostArray, format: str | None, shape: Sequence[int] | None, dtype: Any
) -> SparseTensor | HostArray:
    """What a file holds, in the form that is asked for. A matrix of one row or column may stand for a vector."""
    if isinstance(found, Entries):
        entries = found
    elif found.shape == tuple(found.shape if shape is None else shape) and format in (None, "d" * found.ndim):
        return _cast(found, dtype)
    elif found.ndim == 0:
        raise SdflowError("It holds a single number.")
    else:
        entries = nonzeros(found)
    ndim = len(entries.shape if shape is None else shape) if format is None else Format.parse(format).ndim
    modes = fitting_modes(entries.shape, ndim)
    values, coordinates = _cast(entries.values, dtype), [entries.coordinates[mode] for mode in modes]
    if len(modes) != ndim:
        raise SdflowError(f"It holds a tensor of shape {entries.shape}, not one of {ndim} modes.")
    if not ndim:
        return np.asarray(values.sum(dtype=values.dtype))
    entries = _entries(coordinates, values, [entries.shape[mode] for mode in modes] if shape is None else shape)
    if Format.parse(format).is_dense if format is not None else not isinstance(found, Entries):
        return densified(entries)
    return SparseTensor.around(packed(entries, format_for(format, ndim)))


def fitting_modes(shape: Sequence[int], ndim: int) -> list[int]:
    """The modes that are left when those of one element are dropped, from the last, until there are `ndim`."""
    modes = list(range(len(shape)))
    while len(modes) > ndim and (spare := [mode for mode in modes if shape[mode] == 1]):
        modes.remove(spare[-1])
    return modes


def write_tensor(tensor: Any, path: PathLike) -> None:
    """Writes a dense or sparse tensor of any library as `.mtx` or `.tns`, gzipped if the name ends in `.gz`."""
    operand = operand_of(tensor)
    write_entries(on_host(_as_array(tensor)) if operand is None else _listed(operand), path)


def format_for(format: str | None, ndim: int) -> Format:
    format_ = Format.parse(format or ("ds" if ndim == 2 else "s" * ndim))
    if format_.is_dense:
        raise SdflowError(f"The format {format_.levels!r} has no sparse level.", remedy="Use a NumPy array.")
    if format_.ndim != ndim:
        raise SdflowError(f"The format {format_} has {format_.ndim} levels, but the tensor has {ndim} modes.")
    return format_


def _listed(operand: Operand) -> Entries:
    return entries_of(checked("The tensor", operand.levels.mapped(on_host)))


def _entries(coordinates: list[HostArray], values: HostArray, shape: Sequence[int] | None) -> Entries:
    if not coordinates or values.ndim != 1 or any(part.shape != values.shape for part in coordinates):
        shapes = ", ".join(str(part.shape) for part in (*coordinates, values))
        remedy = "Give a vector of coordinates for each mode, and a vector of values, all of one length."
        raise ArgumentError(f"The coordinates and values have the shapes {shapes}.", remedy=remedy)
    if len(values) and any(part.dtype.kind not in "iu" for part in coordinates):
        raise ArgumentError("The coordinates are not integers.", remedy="Convert them with astype.")
    if shape is None:
        shape = [max(int(part.max()) + 1, 0) if len(part) else 0 for part in coordinates]
    extents = tuple(map(operator.index, shape))
    if len(extents) != len(coordinates) or not all(0 <= extent < 2**63 for extent in extents):
        raise ArgumentError(f"{extents} is no shape for a tensor of {len(coordinates)} modes.")
    for mode, part in enumerate(coordinates):
        check_coordinates("The tensor", part, mode, extents)
    return Entries(extents, tuple(part.astype(np.int64, copy=False) for part in coordinates), values)


def _as_array(value: Any) -> Any:
    if library_of(value):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biufcV":
        raise ArgumentError(f"Expected an array of numbers, not {type(value).__name__}.")
    return array


def _cast(values: HostArray, dtype: Any) -> HostArray:
    """Floats may be rounded, but nothing else may be lost."""
    if dtype is None or values.dtype == dtype:
        return values
    kind = np.dtype(dtype).kind
    with np.errstate(all="ignore"):
        cast = (values if kind == "c" else values.real).astype(dtype)
    lost = cast != values if kind in "biu" else (np.isfinite(values) & ~np.isfinite(cast))
    if (lost := lost | ((values.imag != 0) & (kind != "c"))).any():
        raise SdflowError(f"{np.dtype(dtype)} cannot hold the value {values[lost][0]}.", remedy="Use a wider type.")
    return cast


def _frozen(array: Any) -> Any:
    """A view of a read-only array cannot be made writable."""
    if not isinstance(array, np.ndarray):
        return array
    owner = array if array.flags.owndata else array.copy() if array.flags.writeable else array
    owner.flags.writeable = False
    return owner.view()
