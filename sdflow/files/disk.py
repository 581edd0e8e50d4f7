"""Files on disk: bounded reading, compression, and saving that never leaves half a file."""

from __future__ import annotations

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

from sdflow.files import spec
from sdflow.files.reading import loads
from sdflow.files.spec import FileError
from sdflow.files.writing import dumps
from sdflow.ir import Graph

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathLike | IO[Any]

_GZIP = functools.partial(gzip.compress, compresslevel=6, mtime=0)
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": _GZIP,
    ".sdflowz": _GZIP,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_OTHER_FORMATS = {
    rb"PK\x03\x04": ("a zip archive", "Unpack it. If it is an .npz file, use numpy.load or scipy.sparse.load_npz."),
    rb".{257}ustar": ("a tar archive", "Unpack it, and name the file inside."),
    rb"7z\xbc\xaf": ("a 7-Zip archive", "Unpack it, and name the file inside."),
    rb"\x28\xb5\x2f\xfd": ("compressed with zstd", "Unpack it, or use gzip, bzip2 or xz."),
    rb"\x93NUMPY": ("an .npy file", "Read it with numpy.load."),
    rb"\x89HDF": ("an HDF5 file", "Read it with h5py."),
    rb"MATLAB \d": ("a MATLAB file", "Read it with scipy.io.loadmat."),
    rb"(?:[^\n]*\n){2}[RCPIrcpi][SUHZRsuhzr][AEae] {11}": ("a Harwell-Boeing file", "Read it with scipy.io.hb_read."),
}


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
def decompressed(source: Source) -> Iterator[io.BufferedReader]:
    """Opens a file that may be compressed, whatever its name. A failure to read it becomes a FileError."""
    name = name_of(source)
    try:
        with _binary(source) as file:
            start = file.peek()
            unpack = next((unpack for magic, unpack in _DECOMPRESSORS.items() if start.startswith(magic)), None)
            data = unpack(file) if unpack else file
            for pattern, (kind, remedy) in _OTHER_FORMATS.items():
                if re.match(pattern, data.peek(512), re.DOTALL):
                    raise FileError(f"{name}: This is {kind}.", remedy=remedy)
            yield data
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise FileError(f"Cannot read {name}: {error.strerror}.") from None
        cause = f"{name}: The compressed data is damaged: {error}."
        raise FileError(cause, remedy="Restore it from a copy.") from None


def name_of(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "<file>"))


def _binary(source: Source) -> io.BufferedReader:
    if isinstance(source, str | os.PathLike):
        return open(source, "rb")
    try:
        content = source.read()
    except ValueError as error:
        raise FileError(f"Cannot read {name_of(source)}: {error}", remedy='Open it with the mode "rb".') from None
    return io.BufferedReader(io.BytesIO(content.encode(errors="replace") if isinstance(content, str) else content))


def encoding_of(start: bytes) -> str:
    """By the BOM, if there is one."""
    return "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"


def write_text(text: str, path: PathLike) -> None:
    """Save text, compressed if the name asks for it."""
    write_atomically(COMPRESSORS.get(Path(path).suffix.lower(), bytes)(text.encode()), path)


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
