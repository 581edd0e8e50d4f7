"""The document and the disk: copies of unsaved work that outlive a crash, and notice of changes by others."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple
from weakref import WeakKeyDictionary

from PySide6.QtCore import QObject, QTimer, Signal

from sdflow.errors import SdflowError
from sdflow.files import write_atomically
from sdflow.gui.model.document import Document, Sheet
from sdflow.gui.model.times import Times
from sdflow.gui.work.pool import Job
from sdflow.ir.plain import from_plain, to_plain

_AUTOSAVE_MS = 500
_WATCH_MS = 1000


def state_folder() -> Path:
    """For the editor's settings and its copies of unsaved work."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "sdflow"


class Orphan(NamedTuple):
    """Unsaved work of an editor that did not close in order."""

    copy: Path
    title: str = ""
    path: Path | None = None
    module: Path | None = None
    times: Times = Times()

    def discard(self) -> None:
        self.copy.unlink(missing_ok=True)
        self.copy.with_suffix(".owner").unlink(missing_ok=True)


def orphans() -> list[Orphan]:
    """Newest first. A running editor holds a lock on its `.owner` file, which the system frees when it ends."""
    found = []
    for copy in (state_folder() / "unsaved").glob("*.sdflow"):
        with contextlib.suppress(OSError, ValueError, SdflowError), open(copy.with_suffix(".owner")) as owner:
            fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
            facts: list[Any] = json.load(owner)
            title, path, module, times = facts + ["", {}][len(facts) - 2 :]  # the first release wrote only two
            path, module = (Path(place) if place else None for place in (path, module))
            found.append((copy.stat().st_mtime, Orphan(copy, title, path, module, from_plain(times, Times))))
    return [orphan for _, orphan in sorted(found, key=lambda pair: -pair[0])]


class _Copy:
    """The copy of one sheet."""

    def __init__(self) -> None:
        self._own = Orphan(state_folder() / "unsaved" / f"{uuid.uuid4().hex}.sdflow")
        self._own.copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._owner: IO[str] = open(self._own.copy.with_suffix(".owner"), "w")  # noqa: SIM115  (it holds the lock)
        fcntl.flock(self._owner, fcntl.LOCK_EX)
        self._text = ""

    def write(self, text: str, facts: list[Any]) -> None:
        self._owner.seek(0)
        json.dump(facts, self._owner)
        self._owner.truncate()
        self._owner.flush()
        if text is not self._text:
            write_atomically(text.encode(), self._own.copy)
            self._text = text

    def discard(self) -> None:
        self._own.discard()
        self._owner.close()


class Autosave(QObject):
    """Keeps a copy of each sheet for as long as it has unsaved changes."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        self._copies: dict[Sheet, _Copy] = {}
        self.adopted: list[Orphan] = []
        """Recovered work, whose old copies go once there are new ones."""
        self._timer = QTimer(self, singleShot=True, interval=_AUTOSAVE_MS)
        self._timer.timeout.connect(self._update)
        document.settled.connect(self._timer.start)
        document.timed.connect(self._timer.start)
        document.saved.connect(self._update)

    def discard(self) -> None:
        self._timer.stop()
        self._document.workers.cancel("autosave")
        self._write({}, self.adopted)

    def _update(self) -> None:
        unsaved = [sheet for sheet in self._document.sheets if sheet.modified]
        if all(sheet.text for sheet in unsaved):
            facts = {s: (s.text, [s.title, str(s.path or ""), str(s.module or ""), to_plain(s.times)]) for s in unsaved}
            self._document.workers.submit("thread", "autosave", Job(self._write, (facts, list(self.adopted)), bool))

    def _write(self, unsaved: Mapping[Sheet, tuple[str, list[Any]]], adopted: Iterable[Orphan]) -> None:
        for sheet, contents in unsaved.items():
            self._copies[sheet] = self._copies.get(sheet) or _Copy()
            self._copies[sheet].write(*contents)
        for sheet in self._copies.keys() - unsaved.keys():
            self._copies.pop(sheet).discard()
        for orphan in adopted:
            orphan.discard()


_Stamp = tuple[int, int] | None


class FileWatch(QObject):
    """Polls, since watchers lose a file that is replaced by renaming, and do not work on network drives."""

    changed = Signal(object)

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        self._known: WeakKeyDictionary[Sheet, dict[Path, _Stamp]] = WeakKeyDictionary()
        self._noticed: WeakKeyDictionary[Sheet, dict[Path, _Stamp]] = WeakKeyDictionary()
        self.timer = QTimer(self, interval=_WATCH_MS)
        self.timer.timeout.connect(self.look)
        self.timer.start()

    def follow(self, *paths: Path) -> None:
        """Take files of the current sheet, as they are now, for the known ones."""
        for stamps in (self._known, self._noticed):
            stamps.setdefault(self._document.sheet, {}).update({path: _stamp(path) for path in paths})

    def forget(self, path: Path) -> None:
        self._noticed.get(self._document.sheet, {}).pop(path, None)

    def is_outdated(self, path: Path) -> bool:
        return _stamp(path) not in (self._known.get(self._document.sheet, {}).get(path), None)

    def look(self) -> None:
        noticed = self._noticed.get(self._document.sheet, {})
        for path in list(noticed):
            if (stamp := _stamp(path)) != noticed[path]:
                noticed[path] = stamp
                self.changed.emit(path)


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
