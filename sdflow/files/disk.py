"""Files on disk: bounded reading, gzip, and saving that never leaves half a file."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from sdflow.files import spec
from sdflow.files.reading import loads
from sdflow.files.spec import FileError
from sdflow.files.writing import dumps
from sdflow.ir import Graph

PathLike: TypeAlias = str | os.PathLike[str]

COMPRESSED_SUFFIXES = (".gz", ".sdflowz")
_GZIP_MAGIC = b"\x1f\x8b"


def read_graph(path: PathLike) -> Graph:
    return loads(read_text(path), os.fspath(path))


def write_graph(graph: Graph, path: PathLike) -> None:
    write_text(dumps(graph), path)


def read_text(path: PathLike) -> str:
    """The text of a file that may be compressed, whatever its name, and may start with a BOM."""
    name = os.fspath(path)
    with decompressed(path) as file:
        data = file.read(spec.MAX_BYTES + 1)
    if len(data) > spec.MAX_BYTES:
        raise FileError(f"{name}: {spec.too_large()}")
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(f"{name}:{line}: This is not UTF-8 text.", remedy="Is it a graph file?") from None


@contextlib.contextmanager
def decompressed(path: PathLike) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Opens a file that may be compressed, whatever its name. A failure to read it becomes a FileError."""
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FileError(f"{name}: The gzip data is damaged: {error}.", remedy="Restore it from a copy.") from None
    except OSError as error:
        raise FileError(f"Cannot read {name}: {error.strerror}.") from None


def encoding_of(start: bytes) -> str:
    """By the BOM, if there is one."""
    return "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"


def write_text(text: str, path: PathLike) -> None:
    """Save text, compressed if the name asks for it."""
    data = text.encode()
    compressed = Path(path).suffix.lower() in COMPRESSED_SUFFIXES
    write_atomically(gzip.compress(data, compresslevel=6, mtime=0) if compressed else data, path)


def write_atomically(data: bytes, path: PathLike) -> None:
    """The file holds either what it held, or all of `data`. Links and permissions are kept."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(data)  # a pipe or a device must not be replaced
        elif target.exists() and not os.access(target, os.W_OK):
            raise FileError(f"Cannot write {os.fspath(path)}: It is read-only.", remedy="Save it under another name.")
        else:
            _replace(target, data)
    except OSError as error:
        raise FileError(f"Cannot write {os.fspath(path)}: {error.strerror}.") from None


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".sdflow-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
