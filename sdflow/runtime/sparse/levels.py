"""A sparse tensor as its arrays, and the way between those and a list of entries."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflow.errors import SdflowError
from sdflow.frontend.index.formats import Format
from sdflow.runtime.calling.arrays import HostArray
from sdflow.runtime.table import memory_bytes

if TYPE_CHECKING:
    from sdflow.files.tensors import Entries

CSR, CSC = Format("ds"), Format("ds", (1, 0))


@dataclass(frozen=True, eq=False)
class Levels:
    """Arrays of any library, laid out as `frontend.index.storage` declares them. `shape` is by mode."""

    format: Format
    shape: tuple[int, ...]
    offsets: Mapping[int, Any]
    coordinates: Mapping[int, Any]
    values: Any

    @classmethod
    def of(cls, format_: Format, shape: Sequence[int], arrays: Sequence[Any]) -> Levels:
        """The reverse of `arrays`."""
        rest, offsets, coordinates = iter(arrays), {}, {}
        for level in range(format_.ndim):
            if format_.has_offsets(level):
                offsets[level] = next(rest)
            if format_.has_coordinates(level):
                coordinates[level] = next(rest)
        return cls(format_, tuple(shape), offsets, coordinates, next(rest))

    @property
    def arrays(self) -> tuple[Any, ...]:
        """Level by level the offsets and the coordinates, where it has them, and then the values."""
        kinds = (self.offsets, self.coordinates)
        return (*(kind[level] for level in range(self.format.ndim) for kind in kinds if level in kind), self.values)

    def extent(self, level: int) -> int:
        return self.shape[self.format.order[level]]

    def mapped(self, function: Callable[[Any], Any]) -> Levels:
        return Levels.of(self.format, self.shape, [function(array) for array in self.arrays])

    def with_indices(self, function: Callable[[Any], Any]) -> Levels:
        return Levels.of(self.format, self.shape, [*map(function, self.arrays[:-1]), self.values])

    def with_values(self, values: Any) -> Levels:
        return dataclasses.replace(self, values=values)


def entries_of(levels: Levels) -> Entries:
    """For sound arrays on the host. The entries keep their order."""
    from sdflow.files.tensors import Entries

    found: list[HostArray] = []
    count = 1
    for level in range(levels.format.ndim):
        if level in levels.coordinates:
            own = levels.coordinates[level]
            repeats = np.diff(levels.offsets[level]) if level in levels.offsets else 1
        else:
            repeats = levels.extent(level)
            own = np.tile(np.arange(repeats if count else 0), count)
        found, count = [*(np.repeat(above, repeats) for above in found), own], len(own)
    by_mode = tuple(found[levels.format.order.index(mode)] for mode in range(len(found)))
    return Entries(levels.shape, by_mode, levels.values.reshape(-1))


def nonzeros(array: HostArray) -> Entries:
    from sdflow.files.tensors import Entries

    coordinates = array.nonzero()
    return Entries(array.shape, coordinates, array[coordinates])


def densified(entries: Entries) -> HostArray:
    array = _zeros(entries.shape, entries.values.dtype)
    np.add.at(array, entries.coordinates, entries.values)
    return array


def converted(levels: Levels, format_: Format) -> Levels:
    """A sorted copy of sound arrays on the host. SciPy is several times faster at what it can do."""
    if format_ not in (CSR, CSC) or levels.values.dtype.char not in "?ilqfdFD" or 0 in levels.shape:
        return packed(entries_of(levels), format_)
    import scipy.sparse

    refuse_if_huge([levels.shape[format_.order[0]]], levels.values.dtype)
    if levels.format in (CSR, CSC):
        make = scipy.sparse.csr_array if levels.format == CSR else scipy.sparse.csc_array
        matrix = make(levels.arrays[::-1], shape=levels.shape)
    else:
        entries = entries_of(levels)
        matrix = scipy.sparse.coo_array((entries.values, entries.coordinates), shape=levels.shape)
    matrix = matrix.tocsr(copy=True) if format_ == CSR else matrix.tocsc(copy=True)
    matrix.sum_duplicates()
    return _narrowed(Levels.of(format_, levels.shape, (matrix.indptr, matrix.indices, matrix.data)))


def packed(entries: Entries, format_: Format) -> Levels:
    """Sorted, with repeated entries summed."""
    extents = [entries.shape[mode] for mode in format_.order]
    keys, values = _sorted([entries.coordinates[mode] for mode in format_.order], extents, entries.values)
    starts = list(_starts(keys))
    offsets, coordinates = {}, {}
    position, counts = np.zeros(len(values), np.int64), [1]
    for level, (key, extent) in enumerate(zip(keys, extents, strict=True)):
        if not format_.has_coordinates(level):
            counts = [*counts, extent] if level else [extent]
            refuse_if_huge(counts, values.dtype)
            position = position * extent + key
            continue
        if format_.has_offsets(level) or not level:
            last = next(below for below in range(level, len(keys)) if not format_.is_singleton(below + 1))
            is_new, parents = starts[last], math.prod(counts)
            if level:
                offsets[level] = _zeros((parents + 1,), np.dtype(np.int64))
                np.cumsum(np.bincount(position[is_new], minlength=parents), out=offsets[level][1:])
            position = np.cumsum(is_new) - 1
        coordinates[level] = key[is_new]
        counts = [len(coordinates[level])]
    stored = _zeros(tuple(counts), values.dtype)
    if starts[-1].all():
        stored.reshape(-1)[position] = values
    else:
        np.add.at(stored.reshape(-1), position, values)
    return _narrowed(Levels(format_, entries.shape, offsets, coordinates, stored))


def _narrowed(levels: Levels) -> Levels:
    """Indices are 32-bit where that is enough."""
    dtype = np.int32 if max(*levels.shape, len(levels.values)) <= np.iinfo(np.int32).max else np.int64
    return levels.with_indices(lambda array: array.astype(dtype, copy=False))


def _sorted(keys: list[HostArray], extents: list[int], values: HostArray) -> tuple[list[HostArray], HostArray]:
    keys = [key.astype(np.int64, copy=False) for key in keys]
    if 0 < math.prod(extents) < 2**63:
        order = np.argsort(np.ravel_multi_index(keys, extents), kind="stable")
    else:
        order = np.lexsort(keys[::-1])
    return [key[order] for key in keys], values[order]


def _starts(keys: list[HostArray]) -> Iterator[HostArray]:
    """For each level, the sorted entries that differ from the one before in that level or one above."""
    is_new = np.arange(len(keys[0])) == 0
    for key in keys:
        is_new = is_new.copy()
        is_new[1:] |= key[1:] != key[:-1]
        yield is_new


def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    refuse_if_huge(shape, dtype)
    return np.zeros(shape, dtype)


def refuse_if_huge(shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    """A few bytes of a file can state any size, and the system would end the process rather than refuse."""
    if math.prod(max(extent, 1) for extent in shape) * max(dtype.itemsize, 8) > memory_bytes() // 2:
        raise SdflowError(
            f"Dense levels of {' by '.join(map(str, shape))} elements do not fit in memory.",
            remedy="Use a format whose levels are all compressed, such as ss.",
        )
