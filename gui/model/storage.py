"""The document and the disk: copies of unsaved work that outlive a crash, and notice of changes by others."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import uuid
from pathlib import Path
from typing import IO, NamedTuple

from PySide6.QtCore import QObject, QTimer, Signal

from sdflow.files import write_atomically
from sdflow.gui.model.document import Document
from sdflow.gui.work.pool import Job

_AUTOSAVE_MS = 500
_WATCH_MS = 1000


def state_folder() -> Path:
    """For the editor's settings and its copies of unsaved work."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "sdflow"


class Orphan(NamedTuple):
    """Unsaved work of an editor that did not close in order."""

    copy: Path
    title: str
    path: Path | None

    def discard(self) -> None:
        self.copy.unlink(missing_ok=True)
        self.copy.with_suffix(".owner").unlink(missing_ok=True)


def orphans() -> list[Orphan]:
    """Newest first. A running editor holds a lock on its `.owner` file, which the system frees when it ends."""
    found = []
    for copy in (state_folder() / "unsaved").glob("*.sdflow"):
        with contextlib.suppress(OSError, ValueError), open(copy.with_suffix(".owner")) as owner:
            fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
            title, path = json.load(owner)
            found.append((copy.stat().st_mtime, Orphan(copy, title, Path(path) if path else None)))
    return [orphan for _, orphan in sorted(found, key=lambda pair: -pair[0])]


class Autosave(QObject):
    """Keeps a copy of the document for as long as it has unsaved changes."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        self._own = Orphan(state_folder() / "unsaved" / f"{uuid.uuid4().hex}.sdflow", "", None)
        self._owner: IO[str] | None = None
        self.adopted: Orphan | None = None
        """Recovered work, whose old copy goes once there is a new one."""
        self._timer = QTimer(self, singleShot=True, interval=_AUTOSAVE_MS)
        self._timer.timeout.connect(self._update)
        document.settled.connect(self._timer.start)
        document.saved.connect(self._update)

    def discard(self) -> None:
        self._timer.stop()
        self._document.workers.cancel("autosave")
        self._clear()

    def _update(self) -> None:
        document = self._document
        if not document.modified:
            job = Job(self._clear, (), bool)
        elif document.text:
            job = Job(self._write, (document.text, document.title, document.path), bool)
        else:
            return
        document.workers.submit("thread", "autosave", job)

    def _write(self, text: str, title: str, path: Path | None) -> None:
        if self._owner is None:
            self._own.copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._owner = open(self._own.copy.with_suffix(".owner"), "w")  # noqa: SIM115  (the lock lasts while it is open)
            fcntl.flock(self._owner, fcntl.LOCK_EX)
        self._owner.seek(0)
        json.dump([title, str(path or "")], self._owner)
        self._owner.truncate()
        self._owner.flush()
        write_atomically(text.encode(), self._own.copy)
        self._release_adopted()

    def _clear(self) -> None:
        self._release_adopted()
        if self._owner:
            self._own.discard()
            self._owner.close()
            self._owner = None

    def _release_adopted(self) -> None:
        if self.adopted:
            self.adopted.discard()
            self.adopted = None


class FileWatch(QObject):
    """Polls, since watchers lose a file that is replaced by renaming, and do not work on network drives."""

    changed = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.path: Path | None = None
        self._known = self._noticed = self._stamp()
        timer = QTimer(self, interval=_WATCH_MS)
        timer.timeout.connect(self.look)
        timer.start()

    def follow(self, path: Path | None) -> None:
        """Take the file as it is now for the known one."""
        self.path = path
        self._known = self._noticed = self._stamp()

    @property
    def outdated(self) -> bool:
        return self._stamp() not in (self._known, None)

    def look(self) -> None:
        if (stamp := self._stamp()) != self._noticed:
            self._noticed = stamp
            self.changed.emit(self.path)

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat() if self.path else None
        except OSError:
            return None
        return status and (status.st_mtime_ns, status.st_size)
