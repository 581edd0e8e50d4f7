"""What makes a sparse tensor's arrays sound, and what to say where they are not. All of it runs on the host."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sdflow.errors import SdflowError
from sdflow.runtime.calling.arrays import HostArray
from sdflow.runtime.sparse.levels import Levels

_REMEDY = "Mend its arrays, or build it again from its entries."


class BrokenStructure(SdflowError, ValueError, IndexError):
    """The offsets or coordinates of a sparse tensor describe no tensor of its shape."""


def checked(name: str, levels: Levels) -> Levels:
    """The same arrays, less any room past the last offset, which SciPy allows. Only the indices are read."""
    format_, coordinates, counts, room = levels.format, dict(levels.coordinates), [1], 0
    for level in range(format_.ndim):
        if level not in coordinates:
            counts = [*counts, levels.extent(level)] if level else [levels.extent(level)]
            continue
        own = _vector(name, "coordinates", coordinates[level])
        if level in levels.offsets:
            counts = [_checked_level(name, levels, level, math.prod(counts), len(own))]
        elif not level:
            counts = [len(own)]
        elif len(own) != room:
            raise _broken(name, f"has {room} coordinates for one mode, but {len(own)} for another.")
        room, coordinates[level] = len(own), own[: counts[0]]
        check_coordinates(name, coordinates[level], format_.order[level], levels.shape)
    if tuple(levels.values.shape) != (room, *counts[1:]):
        raise _broken(name, f"has {room} coordinates, but values of shape {tuple(levels.values.shape)}.")
    values = levels.values if room == counts[0] else levels.values[: counts[0]]
    return Levels(format_, levels.shape, levels.offsets, coordinates, values)


def check_coordinates(name: str, coordinates: HostArray, mode: int, shape: Sequence[int]) -> None:
    if len(coordinates) and (coordinates.min() < 0 or int(coordinates.max()) >= shape[mode]):
        at = int(np.argmax((coordinates < 0) | (coordinates >= shape[mode])))
        word = ("row", "column")[mode] if len(shape) == 2 else f"mode-{mode} coordinate"
        place = f"the {word} {coordinates[at]} at position {at}"
        raise _broken(name, f"has {place}, which is out of range for its shape {tuple(shape)}.")


def is_canonical(levels: Levels) -> bool:
    """Whether the entries of a sound tensor are sorted, and none is repeated."""
    for level, own in levels.coordinates.items():
        if not levels.format.is_singleton(level):
            rises = np.zeros(len(own) + 1, bool)  # whether each position is known to come after the one before
            rises[levels.offsets.get(level, [0, -1])] = True
        between = rises[1:-1]
        if not levels.format.is_singleton(level + 1):
            if not (between | (own[1:] > own[:-1])).all():
                return False
        elif (between | (own[1:] >= own[:-1])).all():
            between |= own[1:] > own[:-1]
        else:
            return False
    return True


def _checked_level(name: str, levels: Levels, level: int, segments: int, room: int) -> int:
    offsets = _vector(name, "offsets", levels.offsets[level])
    is_matrix = levels.format.levels == "ds"
    segment = ("row", "column")[levels.format.order[0]] if is_matrix else f"level {level}, segment"
    if len(offsets) != segments + 1:
        raise _broken(name, f"has {len(offsets)} offsets, but its shape {levels.shape} calls for {segments + 1}.")
    if offsets[0] != 0:
        raise _broken(name, f"has offsets that start at {offsets[0]}, not at 0.")
    if (falls := offsets[1:] < offsets[:-1]).any():
        at = int(falls.argmax())
        raise _broken(name, f"has offsets that fall from {offsets[at]} to {offsets[at + 1]} in {segment} {at}.")
    if offsets[-1] > room:
        raise _broken(name, f"has offsets that end at {offsets[-1]}, but only {room} coordinates.")
    return int(offsets[-1])


def _vector(name: str, role: str, array: HostArray) -> HostArray:
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise _broken(name, f"has {role} of {array.dtype} with shape {array.shape}, not a vector of integers.")
    return array


def _broken(name: str, cause: str) -> BrokenStructure:
    return BrokenStructure(f"{name} {cause}", remedy=_REMEDY)
