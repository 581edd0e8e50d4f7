"""The disk cache: private to its user, bounded in size, and safe to share between processes.

An entry is one file, named by a digest of everything that went into it. It is written under a temporary name
and renamed, so readers see all of it or nothing, and it ends in a checksum, so damage counts as a miss.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from sdflow.errors import SdflowError

DEFAULT_MEGABYTES = 1024
_CHECKSUM_BYTES = 16
_UNFINISHED = "unfinished-"
_ABANDONED_AFTER_SECONDS = 3600
_TRIM_EVERY_SECONDS = 60


def digest(*parts: object) -> str:
    """A name for whatever is made from `parts`, which must have a complete and stable repr."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def version() -> str:
    """It changes whenever one of sdflow's files does, in a checkout as in a release."""
    stamps = []
    for place, folders, names in os.walk(Path(__file__).parents[2], followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__", "gui"})
        statuses = ((name, os.stat(f"{place}/{name}")) for name in sorted(names))
        stamps += [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
    return digest(stamps, sys.version, np.__version__)


def folder() -> Path:
    """Where entries are kept: $SDFLOW_CACHE, or the user's cache folder. Only its `entries` subfolder is touched."""
    chosen = os.environ.get("SDFLOW_CACHE")
    usual = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.abspath(os.path.expanduser(chosen or f"{usual}/sdflow")), "entries")


def limit() -> int:
    """The most bytes to keep."""
    text = os.environ.get("SDFLOW_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise SdflowError(f"SDFLOW_CACHE_MB is {text!r}.", remedy="Set it to a whole number of megabytes.")
    return int(text) << 20


def size() -> int:
    """The bytes now kept."""
    return sum(status.st_size for _, status in _listing(folder()))


def count() -> int:
    return sum(1 for _ in _listing(folder()))


def clear() -> None:
    """Removes every entry. Writes that are under way go on, and code that is loaded keeps running."""
    for path, _ in list(_listing(folder())):
        if not path.name.startswith(_UNFINISHED):
            path.unlink(missing_ok=True)


def check_folder() -> None:
    """Raises OSError if entries cannot be stored."""
    _store(folder(), f"check-{os.getpid()}", b"").unlink()


def read(name: str) -> bytes | None:
    """The contents of an entry, or None where it is absent or damaged."""
    found = _find(name)
    return found[1] if found else None


def write(name: str, contents: bytes) -> Path:
    """Stores an entry. Where the cache cannot take it, it is kept until this process ends."""
    try:
        return _store(folder(), name, contents)
    except OSError as error:
        warnings.warn(
            f"sdflow cannot write to its cache {folder()} ({error.strerror}), so compiled code is not kept. "
            "Set SDFLOW_CACHE to a folder of your own with free space.",
            RuntimeWarning,
            stacklevel=1,
        )
    return _store_spare(name, contents)


def file(name: str, make: Callable[[], bytes]) -> Path:
    """The path of an entry, made first if need be. The checksum follows the contents, which loaders ignore."""
    return find(name) or write(name, make())


def find(name: str) -> Path | None:
    """The path of an entry, or None where it is absent or damaged."""
    found = _find(name)
    return found[0] if found else None


def spare_copy(path: Path) -> Path:
    """A copy of an entry outside the cache, which is kept until this process ends."""
    return _store_spare(path.name, path.read_bytes(), checked=False)


def text_file(name: str, text: str) -> Path:
    """The path of a plain file that holds `text`, for people and profilers to read."""
    path = folder() / name
    with contextlib.suppress(OSError):
        if _is_private(path.parent) and path.read_bytes() == text.encode():
            return path
    try:
        return _store(folder(), name, text.encode(), checked=False)
    except OSError:
        return _store_spare(name, text.encode(), checked=False)


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """An empty private folder to build in."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="sdflow-", ignore_cleanup_errors=True)
    except OSError as error:
        raise _no_room(error) from error
    with scratch:
        yield Path(scratch.name)


def trim(place: Path, sparing: str = "") -> None:
    """Removes abandoned writes, then the entries longest unused, until the rest fit the limit."""
    room = limit()
    for path, status in sorted(_listing(place), key=lambda entry: -entry[1].st_mtime):
        if path.name.startswith(_UNFINISHED):
            unwanted = time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS
        else:
            room -= status.st_size
            unwanted = room < 0 and path.name != sparing
        if unwanted:
            with contextlib.suppress(OSError):
                path.unlink()


def _find(name: str) -> tuple[Path, bytes] | None:
    for place in (folder(), *_spare):
        with contextlib.suppress(OSError):
            if not _is_private(place):
                continue
            stored = (place / name).read_bytes()
            contents = stored[:-_CHECKSUM_BYTES]
            if stored[-_CHECKSUM_BYTES:] == _checksum(name, contents):
                with contextlib.suppress(OSError):
                    os.utime(place / name)
                return place / name, contents
    return None


def _store(place: Path, name: str, contents: bytes, checked: bool = True) -> Path:
    place.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(place):
        raise PermissionError(0, "other users can write to it")
    descriptor, unfinished = tempfile.mkstemp(prefix=_UNFINISHED, dir=place)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(contents + _checksum(name, contents) if checked else contents)
        os.replace(unfinished, place / name)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(unfinished)
        raise
    _trim_now_and_then(place, name, len(contents))
    return place / name


_last_trims: dict[Path, tuple[float, int]] = {}


def _trim_now_and_then(place: Path, name: str, added: int) -> None:
    """Listing a full cache takes longer than a compile, so it waits for a minute or a sixteenth of the limit."""
    when, since = _last_trims.get(place, (0.0, 0))
    _last_trims[place] = (when, since + added)
    if time.time() - when > _TRIM_EVERY_SECONDS or since + added > limit() // 16:
        _last_trims[place] = (time.time(), 0)
        trim(place, sparing=name)


def _listing(place: Path) -> Iterator[tuple[Path, os.stat_result]]:
    with contextlib.suppress(OSError):
        for path in place.iterdir():
            with contextlib.suppress(FileNotFoundError):
                yield path, path.lstat()


def _is_private(place: Path) -> bool:
    """Entries are code that will run, so nobody else may be able to plant one."""
    status = place.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()[:_CHECKSUM_BYTES]


_spare: list[Path] = []


def _store_spare(name: str, contents: bytes, checked: bool = True) -> Path:
    try:
        return _store(_spare_folder(), name, contents, checked)
    except OSError as error:
        raise _no_room(error) from error


def _spare_folder() -> Path:
    if not _spare or not _spare[0].is_dir():
        _spare[:] = [Path(tempfile.mkdtemp(prefix="sdflow-"))]
        atexit.register(functools.partial(_remove_spare, _spare[0], os.getpid()))
    return _spare[0]


def _remove_spare(place: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(place, ignore_errors=True)


def _no_room(error: OSError) -> SdflowError:
    return SdflowError(
        f"There is nowhere to write compiled code: {error.strerror}.",
        remedy="Free some disk space, or set SDFLOW_CACHE and TMPDIR to folders that have some.",
    )
