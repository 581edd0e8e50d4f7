"""Tensors as text: Matrix Market's `.mtx` and FROSTT's `.tns`, plain or compressed."""

from __future__ import annotations

import os
from pathlib import Path

from sdflow.files.disk import COMPRESSORS, PathLike, Source, name_of, write_text
from sdflow.files.spec import FileError
from sdflow.files.tensors import frostt, market
from sdflow.files.tensors.table import Entries, Numbers, opened

__all__ = ["Entries", "read_entries", "states_shape", "suffix_of", "write_entries"]


def read_entries(source: Source, integers: bool = False) -> Entries | Numbers:
    """The listed entries, or a dense array. `integers` says what the values are where the file does not."""
    with opened(source) as lines:
        if _suffix(name_of(source)) == ".mtx" or market.is_banner(lines.first):
            return market.read(lines)
        return frostt.read(lines, integers)


def write_entries(tensor: Entries | Numbers, path: PathLike) -> None:
    write_text((market if suffix_of(path) == ".mtx" else frostt).text(tensor), path)


def states_shape(path: PathLike) -> bool:
    """False where the shape that is read may only be the least that holds the entries."""
    return _suffix(path) == ".mtx"


def suffix_of(path: PathLike) -> str:
    """The kind of file that a name asks for."""
    if _suffix(path) not in (".mtx", ".tns"):
        raise FileError(f"Cannot tell how to write {os.fspath(path)}.", remedy="End its name in .mtx or .tns.")
    return _suffix(path)


def _suffix(path: PathLike) -> str:
    name = Path(os.fspath(path).lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSORS else name.suffix
