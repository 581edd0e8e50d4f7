"""FROSTT's `.tns` files: a line an entry, with its coordinates and then its value."""

from __future__ import annotations

import numpy as np

from sdflow.files.spec import FileError
from sdflow.files.tensors.table import LARGEST, MOST_MODES, Column, Entries, Line, Lines, Numbers, rows_text


def read(lines: Lines, integers: bool) -> Entries | Numbers:
    """Without a header, each mode is as long as its largest coordinate. A zero shows that all count from 0."""
    opening = lines.peek(3)
    if not opening:
        raise lines.error(None, "The file has no entries, so its shape is not known.", "List one entry, even a zero.")
    header = _has_header(opening)
    counts, extents = map(lines.sizes, opening[:2]) if header else ((), (LARGEST,) * (len(opening[0].fields) - 1))
    if len(extents) > MOST_MODES:
        raise lines.error(opening[0], f"A tensor has at most {MOST_MODES} modes.", "Write one entry a line.")
    lines.skip(2 * header)
    modes = [Column(f"coordinate {mode + 1}", np.int64, extent, least=0) for mode, extent in enumerate(extents)]
    *coordinates, values = lines.columns([*modes, Column("value", np.int64 if integers else np.float64)])
    if counts[1:] not in ((), (len(values),)):
        raise lines.error(opening[0], f"The header calls for {counts[1]} entries, but the file has {len(values)}.")
    if not coordinates:
        if len(values) > 1:
            raise lines.error(opening[1], "The lines have no coordinates.", "Start each with them, counted from 1.")
        return values.reshape(())
    if any(part.min(initial=0) < 0 for part in coordinates):
        coordinates = [part + 1 for part in coordinates]
    shape = tuple(int(part.max(initial=-1)) + 1 for part in coordinates)
    if any(size > extent for size, extent in zip(shape, extents, strict=True)):
        raise lines.error(None, f"The coordinates count from 0, so they need the sizes {shape}.", "Count from 1.")
    if not header and _may_be_sizes(opening, coordinates):
        *sizes, count = opening[0].fields
        remedy = (
            f"If they are sizes, write the two lines `{len(sizes)} {count}` and `{' '.join(sizes)}` in its place. "
            f"If it is an entry, write its value as {count}.0."
        )
        raise lines.error(opening[0], "This line may be an entry, or the sizes and the number of entries.", remedy)
    return Entries(extents if header else shape, tuple(coordinates), values)


def text(tensor: Entries | Numbers) -> str:
    """The format has no place for the shape, so a zero in the far corner stands for it where no entry does."""
    if not isinstance(tensor, Entries):
        tensor = Entries(tensor.shape, tuple(part.ravel() for part in np.indices(tensor.shape)), tensor.ravel())
    if tensor.values.dtype.kind == "c" or 0 in tensor.shape:
        raise FileError("A .tns file cannot hold complex values or a size of zero.", remedy="Write a .mtx file.")
    modes = zip(tensor.coordinates, tensor.shape, strict=True)
    shows_shape = all(len(part) and part.max() == extent - 1 for part, extent in modes)
    corner = "" if shows_shape else " ".join(map(str, (*tensor.shape, 0))) + "\n"
    return rows_text(tensor.coordinates, tensor.values) + corner


def _has_header(opening: list[Line]) -> bool:
    """The order, maybe with the number of entries, and then the sizes. Entries would all have one length."""
    first, *others = (line.fields for line in opening)
    lengths = {len(fields) for fields in (first, *others)}
    is_empty_matrix = first == ["2", "0"] and len(others) == 1 and all(n.strip("0").isdigit() for n in others[0])
    return (len(lengths) > 1 or is_empty_matrix) and len(first) <= 2 and first[0] == str(len(others[0]))


def _may_be_sizes(opening: list[Line], coordinates: list[Numbers]) -> bool:
    """Whether the first line reads like `rows cols nnz`: it bounds the others, and counts them or more."""
    first, *others = (line.fields[-1] for line in opening)
    if not others or not first.isdigit() or any(part[0] < part.max() for part in coordinates):
        return False
    count = len(coordinates[0]) - 1
    return first == str(count) or (float(first) > count and all("." in value for value in others))
