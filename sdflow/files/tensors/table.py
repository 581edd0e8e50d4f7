"""Lines of numbers: read quickly where they are plain, and one by one where they are not."""

from __future__ import annotations

import contextlib
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO, TypeAlias

import numpy as np

from sdflow.errors import Location
from sdflow.files.disk import Source, decompressed, encoding_of, name_of
from sdflow.files.spec import FileError

Numbers: TypeAlias = np.ndarray[Any, np.dtype[Any]]

LARGEST = 2**63 - 1
MOST_MODES = 32
_CHUNK = 1 << 22
_LONGEST_LINE = 1 << 20
_LONGEST_QUOTE = 100
_FORTRAN_LETTERS = str.maketrans("dDqQ#", "eeee%")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])(?=[+-]\d{3}$)")  # it drops the letter to fit three digits
_COMMENT = re.compile(r"%|(?<!\b1\.)#")
_MICROSOFT_NUMBER = re.compile(r"([+-]?)(?:1\.#(INF|IND|[QS]NAN)0*(?:e\+0+)?|nan\(\w*\))", re.IGNORECASE)


@dataclass(frozen=True)
class Entries:
    """Coordinates from zero, one array a mode, in any order and maybe repeated."""

    shape: tuple[int, ...]
    coordinates: tuple[Numbers, ...]
    values: Numbers


class Column(NamedTuple):
    """What stands in one column. A coordinate lies between `least` and `extent`."""

    title: str
    dtype: type[np.number[Any]]
    extent: int | None = None
    least: int = 1


class Line(NamedTuple):
    number: int
    text: str

    @property
    def fields(self) -> list[str]:
        return _COMMENT.split(self.text, maxsplit=1)[0].split()


class Lines:
    """A file that is read once. Its opening lines can be looked at before they are taken."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self._stream, self._name, self._count = stream, name, 0
        self._ahead: list[Line] = []
        while (line := self._next()) and not line.text.strip():
            pass
        self.first = line or Line(1, "")
        self._ahead += [self.first] if self.first.fields else []

    def peek(self, count: int) -> list[Line]:
        """Up to `count` lines that hold more than a comment."""
        while len(self._ahead) < count and (line := self._next()):
            self._ahead += [line] if line.fields else []
        return self._ahead[:count]

    def skip(self, count: int) -> None:
        del self._ahead[:count]

    def error(self, line: Line | None, cause: str, remedy: str = "") -> FileError:
        if line is None:
            return FileError(f"{self._name}: {cause}", remedy=remedy)
        if "\0" in line.text:
            return FileError(f"{self._name}: This is not a text file.", remedy="Save the tensor as .mtx or .tns.")
        quoted = "".join(letter if letter.isprintable() else " " for letter in line.text[:_LONGEST_QUOTE])
        return FileError(cause, Location(self._name, line.number, text=quoted), remedy)

    def sizes(self, line: Line) -> tuple[int, ...]:
        sizes = tuple(int(self._number(line, field, Column("size", np.int64))) for field in line.fields)
        if min(sizes) < 0:
            raise self.error(line, "A size is negative.")
        return sizes

    def columns(self, columns: Sequence[Column]) -> list[Numbers]:
        """All the remaining lines. Coordinates come back less one."""
        row = np.dtype([("", column.dtype) for column in columns])
        parts = [np.array([self._row(line, columns) for line in self._ahead], row)]
        while text := self._stream.read(_CHUNK):
            first, text = self._count + 1, text + self._rest_of_line()
            self._count += text.count("\n")
            rows = _plain_rows(text, row, columns)
            if rows is None:
                lines = map(Line._make, enumerate(text.split("\n"), first))
                rows = np.array([self._row(line, columns) for line in lines if line.fields], row)
            parts.append(rows)
        return [
            np.concatenate([part[name] if column.extent is None else part[name] - 1 for part in parts])
            for name, column in zip(row.names or (), columns, strict=True)
        ]

    def _next(self) -> Line | None:
        text = self._rest_of_line()
        self._count += 1
        return Line(self._count, text) if text else None

    def _rest_of_line(self) -> str:
        text = self._stream.readline(_LONGEST_LINE)
        if len(text) == _LONGEST_LINE:
            raise self.error(None, "A line has over a million characters.", "Is it a tensor file?")
        return text

    def _row(self, line: Line, columns: Sequence[Column]) -> tuple[float, ...]:
        if len(fields := line.fields) != len(columns):
            expected = f"{len(columns)} fields ({', '.join(column.title for column in columns)})"
            raise self.error(line, f"Expected {expected}, but found {len(fields)}.", _hint(line))
        return tuple(self._number(line, field, column) for field, column in zip(fields, columns, strict=True))

    def _number(self, line: Line, field: str, column: Column) -> float:
        subject, number = f"The {column.title} {field[:_LONGEST_QUOTE]!r}", _parsed(field)
        if number is None:
            raise self.error(line, f"{subject} is not a number.", _hint(line))
        if column.dtype is np.float64:
            return number
        limits = np.iinfo(column.dtype)  # type: ignore[type-var]
        if not limits.min <= number <= limits.max or number != int(number):
            raise self.error(line, f"{subject} is not an integer that fits in {np.dtype(column.dtype)}.")
        if column.extent is not None and number < column.least:
            raise self.error(line, f"{subject} is below {column.least}.", "Coordinates in a file count from 1.")
        if column.extent is not None and number > column.extent:
            raise self.error(line, f"{subject} is beyond the size, {column.extent}.")
        return int(number)


@contextlib.contextmanager
def opened(source: Source) -> Iterator[Lines]:
    """Comments may be in any encoding: what is not text can only spoil a number, which is then reported."""
    name = name_of(source)
    try:
        with decompressed(source) as data:
            yield Lines(io.TextIOWrapper(data, encoding_of(data.peek(2)), errors="replace"), name)
    except MemoryError:
        raise FileError(f"{name}: It holds more than fits in memory.") from None


def rows_text(coordinates: Sequence[Numbers], *values: Numbers) -> str:
    """A line an entry, with coordinates from one and the shortest digits that read back as the same value."""
    wide = [x if x.dtype.kind in "iu" else x.astype(np.uint8 if x.dtype == bool else float) for x in values]
    columns = [*(part.astype(np.int64) + 1 for part in coordinates), *wide]
    line, step = " ".join(["{}"] * len(columns)) + "\n", 1 << 16
    chunks = ([column[start : start + step].tolist() for column in columns] for start in range(0, len(wide[0]), step))
    return "".join("".join(map(line.format, *chunk)) for chunk in chunks)


def _plain_rows(text: str, row: np.dtype[Any], columns: Sequence[Column]) -> Numbers | None:
    if "1.#" in text:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # no rows at all, or in older NumPy a fraction cut off
            rows: Numbers = np.loadtxt(text.translate(_FORTRAN_LETTERS).split("\n"), row, comments="%", ndmin=1)
    except (ValueError, OverflowError, Warning):
        return None
    limited = [(rows[name], c) for name, c in zip(row.names or (), columns, strict=True) if c.extent is not None]
    return rows if all(part.min() >= c.least and part.max() <= c.extent for part, c in limited) else None


def _parsed(field: str) -> float | None:
    if "_" in field or not field.isascii():
        return None
    if special := _MICROSOFT_NUMBER.fullmatch(field):
        return float(special[1] + ("inf" if (special[2] or "").upper() == "INF" else "nan"))
    with contextlib.suppress(ValueError):
        return int(field) if len(field) <= 21 and field.lstrip("+-").isdigit() else float(field)
    with contextlib.suppress(ValueError):
        return float(_FORTRAN_EXPONENT.sub("e", field.translate(_FORTRAN_LETTERS)))
    return None


def _hint(line: Line) -> str:
    has_commas = any(mark in field for field in line.fields for mark in ",;")
    return "Separate the fields by spaces or tabs, and write decimals with a point." if has_commas else ""
