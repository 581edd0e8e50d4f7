"""Reading and writing some rows of a .npy file, and nothing else of it."""

from __future__ import annotations

import contextlib
import io
import math
import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sdflow.files import FileError
from sdflow.ir.dtypes import UNNAMED_HALF, DType, dtype_named
from sdflow.runtime.calling.arrays import HostArray
from sdflow.runtime.mpi.ranks import Ranks


def mapped(path: str | os.PathLike[str]) -> Any:
    """The array in a file as an `np.memmap`, of which nothing has been read yet."""
    try:
        array: Any = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception:  # NumPy lets through whatever ast and mmap raise
        raise FileError(f"{path} is damaged, or holds no plain array.", remedy="Write it with np.save.") from None
    return array.view(dtype_named("bfloat16")) if array.dtype == UNNAMED_HALF else array


def read_rows(stored: np.memmap[Any, Any], axis: int, rows: range) -> HostArray:
    """It reads the file, since pages of the map would count as this process's memory."""
    is_transposed = not stored.flags.c_contiguous
    shape, along = (stored.shape[::-1], stored.ndim - 1 - axis) if is_transposed else (stored.shape, axis)
    block = np.empty((*shape[:along], len(rows), *shape[along + 1 :]), stored.dtype)
    with open(str(stored.filename), "rb") as file:
        for run in _runs(file, stored.offset, block, shape, along, rows.start):
            if file.readinto(run) != len(run):
                raise FileError(f"{stored.filename} has become shorter while it was read.")
    return np.asarray(block.T if is_transposed else block, block.dtype.newbyteorder("="), order="C")


def write_rows(path: Path, ranks: Ranks, block: HostArray, shape: tuple[int, ...], axis: int, start: int) -> None:
    """All ranks write to one new file, which takes the name once it is complete."""
    path, header = Path(os.path.realpath(path)), _header(block.dtype, shape)
    with ranks.together(f"saves to {path.name}"):
        unfinished = path.with_name(f".{path.name}.{ranks.collect(secrets.token_hex(4))[0]}.unfinished")
    try:
        with _step(ranks, path):
            if ranks.rank == 0:
                with open(unfinished, "xb") as new:
                    new.write(header)
                    new.truncate(len(header) + math.prod(shape) * block.itemsize)
        with _step(ranks, path), open(unfinished, "r+b") as file:
            for run in _runs(file, len(header), np.ascontiguousarray(block), shape, axis, start):
                file.write(run)
            file.flush()
            os.fsync(file.fileno())
        with _step(ranks, path):
            if ranks.rank == 0:
                os.replace(unfinished, path)
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()


@contextlib.contextmanager
def _step(ranks: Ranks, path: Path) -> Iterator[None]:
    with ranks.preparing():
        try:
            yield
        except OSError as error:
            remedy = "Choose a folder that every rank can write to."
            raise FileError(f"Cannot write {path}: {error.strerror or error}.", remedy=remedy) from None
    with ranks.together(f"saves to {path.name}"):
        pass


def _header(dtype: DType, shape: tuple[int, ...]) -> bytes:
    text = io.BytesIO()
    description = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(text, description)
    return text.getvalue()


def _runs(
    file: BinaryIO, offset: int, block: HostArray, shape: Sequence[int], axis: int, start: int
) -> Iterator[memoryview]:
    """The stretches of a row-major block that lie together in the file, which is put at the start of each."""
    row_bytes = math.prod(shape[axis + 1 :]) * block.itemsize
    for number, run in enumerate(block.reshape(math.prod(shape[:axis]), -1).view(np.uint8) if block.size else ()):
        file.seek(offset + (number * shape[axis] + start) * row_bytes)
        yield run.data
