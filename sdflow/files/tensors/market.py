"""Matrix Market files, with TACO's extension to tensors of any order."""

from __future__ import annotations

import math

import numpy as np

from sdflow.files.tensors.table import MOST_MODES, Column, Entries, Line, Lines, Numbers, rows_text

_FIELDS = {
    "real": [Column("value", np.float64)],
    "double": [Column("value", np.float64)],
    "integer": [Column("value", np.int64)],
    "unsigned-integer": [Column("value", np.uint64)],
    "complex": [Column("real part", np.float64), Column("imaginary part", np.float64)],
    "pattern": [],
}
_MIRRORS = {"symmetric": np.positive, "skew-symmetric": np.negative, "hermitian": np.conjugate}
_WORDS = {
    "object": ("matrix", "vector", "tensor"),
    "format": ("coordinate", "array"),
    "field": tuple(_FIELDS),
    "symmetry": ("general", *_MIRRORS),
}
_EXAMPLE = "The first line reads like: %%MatrixMarket matrix coordinate real general"


def is_banner(line: Line) -> bool:
    return _words(line)[:1] == ["matrixmarket"]


def read(lines: Lines) -> Entries | Numbers:
    kind, layout, field, symmetry = _banner(lines)
    if not (found := lines.peek(1)):
        raise lines.error(None, "The file ends before its sizes.", "Was it cut short?")
    lines.skip(1)
    sizes, is_listed = lines.sizes(found[0]), layout == "coordinate"
    shape = sizes[:-1] if is_listed else sizes
    if not 0 < len(shape) <= MOST_MODES or len(shape) != {"matrix": 2, "vector": 1}.get(kind, len(shape)):
        expected = "rows and columns" if kind == "matrix" else "size of each mode"
        raise lines.error(found[0], f"Expected the {expected}{', then the number of entries' * is_listed}.")
    if symmetry != "general" and (len(shape) != 2 or shape[0] != shape[1]):
        raise lines.error(found[0], f"A {symmetry} matrix must be square.")
    titles = ["row", "column"] if len(shape) == 2 else [f"coordinate {mode + 1}" for mode in range(len(shape))]
    modes = [Column(title, np.int64, extent) for title, extent in zip(titles, shape, strict=True) if is_listed]
    columns = lines.columns([*modes, *_FIELDS[field]])
    count, stated = len(columns[0]), sizes[-1] if is_listed else _array_length(shape, symmetry)
    if count != stated:
        remedy = "Was the file cut short?" if count < stated else "Mend the sizes, or drop the extra lines."
        raise lines.error(found[0], f"These sizes call for {stated} entries, but the file has {count}.", remedy)
    values = _values(columns[len(modes) :], count)
    if not is_listed:
        return _array(lines, shape, values, symmetry)
    entries = Entries(shape, tuple(columns[: len(modes)]), values)
    return entries if symmetry == "general" else _mirrored(lines, entries, symmetry)


def text(tensor: Entries | Numbers) -> str:
    """A vector is written as a column, and a number as a matrix of one element."""
    shape = (*tensor.shape, 1, 1)[: max(len(tensor.shape), 2)]
    if isinstance(tensor, Entries):
        values, layout, sizes = tensor.values, "coordinate", (*shape, len(tensor.values))
        coordinates = (*tensor.coordinates, *[np.zeros(len(values), np.int8)] * 2)[: len(shape)]
    else:
        values, layout, sizes, coordinates = tensor.ravel(order="F"), "array", shape, ()
    field = {"c": "complex", "i": "integer", "u": "integer", "b": "integer"}.get(values.dtype.kind, "real")
    field = "unsigned-integer" if values.dtype == np.uint64 else field
    banner = f"%%MatrixMarket {'matrix' if len(shape) == 2 else 'tensor'} {layout} {field} general\n"
    parts = (values.real, values.imag) if field == "complex" else (values,)
    return banner + " ".join(map(str, sizes)) + "\n" + rows_text(coordinates, *parts)


def _words(line: Line) -> list[str]:
    return line.text.lower().replace("%", " ").split()


def _banner(lines: Lines) -> list[str]:
    if not is_banner(lines.first):
        raise lines.error(lines.first, "This is not a Matrix Market file.", _EXAMPLE)
    words = _words(lines.first)[1:]
    words += ["general"] * (len(words) == 3)
    if len(words) != len(_WORDS):
        raise lines.error(lines.first, f"The header must name these: {', '.join(_WORDS)}.", _EXAMPLE)
    for word, (subject, known) in zip(words, _WORDS.items(), strict=True):
        if word not in known:
            raise lines.error(lines.first, f"There is no {subject} {word[:40]!r}.", f"Use one of {', '.join(known)}.")
    if words[1:3] == ["array", "pattern"] or words[2:] == ["unsigned-integer", "skew-symmetric"]:
        raise lines.error(lines.first, f"A matrix cannot be {' '.join(words[1:])}.")
    return words


def _values(columns: list[Numbers], count: int) -> Numbers:
    if len(columns) == 2:
        return np.stack(columns, axis=1).view(np.complex128)[:, 0]
    return columns[0] if columns else np.ones(count)


def _array_length(shape: tuple[int, ...], symmetry: str) -> int:
    if symmetry == "general":
        return math.prod(shape)
    return shape[0] * (shape[0] + (-1 if symmetry == "skew-symmetric" else 1)) // 2


def _array(lines: Lines, shape: tuple[int, ...], values: Numbers, symmetry: str) -> Numbers:
    """Columns come first, and of a symmetric matrix only the lower triangle."""
    if symmetry == "general":
        try:
            return np.ascontiguousarray(values.reshape(shape, order="F"))
        except ValueError:
            raise lines.error(None, f"The shape {shape} is too large for an array.") from None
    columns, rows = np.triu_indices(shape[0], int(symmetry == "skew-symmetric"))
    array = np.zeros(shape, values.dtype)
    array[columns, rows] = _MIRRORS[symmetry](values)
    array[rows, columns] = values
    return array


def _mirrored(lines: Lines, half: Entries, symmetry: str) -> Entries:
    """Either triangle will do. An entry that is listed in both could be meant once or twice."""
    (rows, columns), values = half.coordinates, half.values
    below, above = rows > columns, rows < columns
    if below.any() and above.any():
        lower = np.rec.fromarrays([rows[below], columns[below]])
        if len(both := np.intersect1d(lower, np.rec.fromarrays([columns[above], rows[above]]))):
            row, column = (int(index) + 1 for index in both[0])
            cause = f"The matrix is {symmetry}, but lists both ({row}, {column}) and ({column}, {row})."
            raise lines.error(None, cause, "Keep one triangle, or write `general` in the header.")
    off = below | above
    coordinates = np.concatenate([rows, columns[off]]), np.concatenate([columns, rows[off]])
    return Entries(half.shape, coordinates, np.concatenate([values, _MIRRORS[symmetry](values[off])]))
