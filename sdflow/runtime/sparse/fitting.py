"""Making a sparse argument what a graph takes: sound, in its format, and sorted if that matters."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sdflow.frontend.index.formats import Format
from sdflow.runtime.calling.arrays import DeviceArray, address_of
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.libraries import library_of
from sdflow.runtime.sparse.kinds import Operand, note, operand_of
from sdflow.runtime.sparse.levels import Levels, converted
from sdflow.runtime.sparse.placing import on_host, placed_like
from sdflow.runtime.sparse.structure import BrokenStructure, checked, is_canonical

LARGE = 1 << 14
"""Below this many entries or rows, one plan is as good as another."""

_MOST_MEASURED = 256
_measured: dict[tuple[int, int], int] = {}


class Spacing(NamedTuple):
    """What a plan for one level depends on: about how long its segments are on average, and at most."""

    level: int
    mean: int
    longest: int | None


def viewed(name: str, operand: Operand) -> Levels:
    """The arrays as the runtime sees them, to tell their types by."""
    if any(library_of(array) is None for array in operand.levels.arrays):
        raise BrokenStructure(f"{name} has a part that is no array.", remedy="Build it again from its entries.")
    return operand.levels.mapped(Caller().view)


def index_dtypes(levels: Levels) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """Of the offsets and of the coordinates, once `fitted`."""
    kinds = levels.offsets.values() or levels.coordinates.values(), levels.coordinates.values()
    offsets, coordinates = (np.int32 if all(x.dtype == np.int32 for x in arrays) else np.int64 for arrays in kinds)
    return np.dtype(offsets), np.dtype(coordinates)


def fitted(name: str, operand: Operand, format_: Format, canonical: bool) -> Levels:
    """The operand's own arrays wherever they will do.

    Those on a GPU are fetched only if they must be sorted or converted. Otherwise the kernel checks them.
    """
    levels, views = operand.levels, viewed(name, operand)
    dtypes = index_dtypes(views)
    kinds = zip((views.offsets, views.coordinates), dtypes, strict=True)
    has_widths = all(array.dtype == dtype for arrays, dtype in kinds for array in arrays.values())
    stays = format_ == levels.format and has_widths
    if stays and (operand.kind.is_owned or (isinstance(views.values, DeviceArray) and not canonical)):
        return levels
    sound = checked(name, levels.with_indices(on_host))
    if stays and (not canonical or is_canonical(sound)):
        return levels if sound.values is levels.values else _trimmed(levels, sound)
    if format_ != levels.format:
        cause = f"{name} is stored as {levels.format}, but is needed as {format_}"
    else:
        cause = f"{name} has {'unsorted or repeated entries' if has_widths else 'indices of an unusual type'}"
    remedy = f"Convert it once, with sdflow.SparseTensor.of({name}, {str(format_)!r})."
    note(f"{cause}, so it is converted at each call. {remedy}")
    copy = converted(sound.with_values(on_host(sound.values)), format_)
    return _with_widths(name, copy, *dtypes).mapped(functools.partial(placed_like, levels.values))


def diagnose(values: Mapping[str, Any]) -> None:
    """After a call has failed: raises what is wrong with the structure of an operand, if anything is."""
    for name, value in values.items():
        if (operand := operand_of(value)) and not operand.kind.is_owned:
            try:
                viewed(name, operand)
                checked(name, operand.levels.with_indices(on_host))
            except BrokenStructure as error:
                raise error from None


def spacings(levels: Levels, on_gpu: bool) -> tuple[Spacing, ...]:
    """Rounded, so that similar tensors share their code."""
    found = []
    for level, offsets in levels.offsets.items():
        segments, stored = math.prod(offsets.shape) - 1, math.prod(levels.coordinates[level].shape)
        if stored >= LARGE and segments > 0:
            longest = 1 << max(_longest(offsets) - 1, 0).bit_length() if on_gpu else None
            found.append(Spacing(level, round(2 * math.log2(stored / segments)), longest))
    return tuple(found)


def _longest(offsets: Any) -> int:
    """It is measured once for each array on a GPU. A stale figure can only cost speed."""
    view = Caller().view(offsets)
    key = address_of(view), view.size
    if isinstance(view, DeviceArray) and key in _measured:
        return _measured[key]
    if len(_measured) >= _MOST_MEASURED:
        _measured.clear()
    longest = _measured[key] = int(np.diff(on_host(offsets)).max())
    return longest


def _trimmed(levels: Levels, sound: Levels) -> Levels:
    coordinates = {level: array[: len(sound.coordinates[level])] for level, array in levels.coordinates.items()}
    return Levels(levels.format, levels.shape, levels.offsets, coordinates, sound.values)


def _with_widths(name: str, levels: Levels, offsets: np.dtype[Any], coordinates: np.dtype[Any]) -> Levels:
    if np.int32 in (offsets, coordinates) and any(array.dtype == np.int64 for array in levels.arrays[:-1]):
        raise BrokenStructure(f"{name} is too large for its 32-bit indices.", remedy="Give it 64-bit ones.")
    return Levels(
        levels.format,
        levels.shape,
        {level: array.astype(offsets, copy=False) for level, array in levels.offsets.items()},
        {level: array.astype(coordinates, copy=False) for level, array in levels.coordinates.items()},
        levels.values,
    )
