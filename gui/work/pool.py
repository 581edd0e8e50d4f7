"""The editor's side of its workers: lanes that each do one job at a time, and can be stopped."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Literal, TypeAlias

from PySide6.QtCore import QObject, Signal

from sdflow.gui.work.server import Failure, Finished, replies
from sdflow.ir import LIBRARY

LaneName: TypeAlias = Literal["thread", "layout", "check", "advice", "transform", "run"]

_GRACE = 1.5
"""Seconds that an unwanted job may run. Letting a short one finish is cheaper than starting a process."""

_MODULES = {
    "layout": "charting",
    "check": "checking",
    "advice": "checking",
    "transform": "transforming",
    "run": "running",
}


@dataclass(eq=False)
class Job:
    """`done` gets the result, or each value that the function yields. A `title` shows in the status bar."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    done: Callable[[Any], object]
    failed: Callable[[Failure], object] | None = None
    title: str = ""
    wanted: bool = True
    grace: float = _GRACE


class Workers(QObject):
    """A job replaces the earlier one of its key. Replies arrive in the window's thread, never for a replaced job."""

    activity_changed = Signal()
    failed = Signal(object)
    _replied = Signal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self._lanes: dict[LaneName, _Lane] = {}
        self._jobs: dict[str, Job] = {}
        self._replied.connect(self._deliver)

    def warm_up(self, *names: LaneName) -> None:
        for name in names:
            self._lane(name)

    def submit(self, lane: LaneName, key: str, job: Job) -> None:
        if key in self._jobs:
            self._jobs[key].wanted = False
        self._jobs[key] = job
        self._lane(lane).jobs.put(job)
        self.activity_changed.emit()

    def cancel(self, *keys: str, at_once: bool = False) -> None:
        for key in keys:
            if job := self._jobs.pop(key, None):
                job.wanted, job.grace = False, 0 if at_once else job.grace
                self.activity_changed.emit()

    @property
    def pending(self) -> dict[str, str]:
        """The titles of the jobs that are not finished, by their keys."""
        return {key: job.title for key, job in self._jobs.items()}

    def close(self) -> None:
        self.cancel(*self._jobs, at_once=True)
        for lane in self._lanes.values():
            lane.jobs.put(None)
        while self._lanes:
            self._lanes.popitem()[1].join()

    def _lane(self, name: LaneName) -> _Lane:
        if name not in self._lanes:
            self._lanes[name] = _Lane(_Process(name) if name != "thread" else None, self._replied.emit)
            self._lanes[name].start()
        return self._lanes[name]

    def _deliver(self, job: Job, reply: Any) -> None:
        if not job.wanted:
            return
        if isinstance(reply, Finished):
            self.cancel(*(key for key, other in self._jobs.items() if other is job))
        elif isinstance(reply, Failure):
            (job.failed or self.failed.emit)(reply)
        else:
            job.done(reply)


class _Lane(threading.Thread):
    """Without a process, the jobs run in this thread: that is for reading and writing the document itself."""

    def __init__(self, process: _Process | None, reply: Callable[[Job, Any], None]) -> None:
        super().__init__(daemon=True)
        self.jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._process, self._reply = process, reply

    def run(self) -> None:
        while job := self.jobs.get():
            if job.wanted:
                for reply in self._process.replies(job) if self._process else replies(job.function, job.arguments):
                    self._reply(job, reply)
        if self._process:
            self._process.stop()


class _Process:
    """Started as a command and not through `multiprocessing`, which would run the user's script again."""

    def __init__(self, lane: LaneName) -> None:
        self._module = f"sdflow.gui.work.{_MODULES[lane]}"
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            program = "from sdflow.gui.work.server import serve; serve()"
            arguments = [str(theirs.fileno()), str(os.getpid()), self._module, *_plug_in_modules()]
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", program, *arguments],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that stopping it stops its compilers too
            )
        self._connection = Connection(ours.detach())

    def stop(self) -> int:
        if self._child.poll() is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._connection.close()
        return self._child.wait()

    def replies(self, job: Job) -> Iterator[Any]:
        if self._child.poll() is not None:
            self.stop()
            self._start()
        try:
            yield from self._exchange(job)
        except (EOFError, OSError):
            status = self.stop()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            yield Failure(f"The worker process ended unexpectedly ({cause}). The next job starts a new one.")
        except Exception as error:
            self.stop()
            yield Failure.of(error)
        yield Finished()

    def _exchange(self, job: Job) -> Iterator[Any]:
        self._connection.send((job.function, job.arguments))
        started = time.monotonic()
        while job.wanted or time.monotonic() - started < job.grace:
            if self._connection.poll(0.05):
                reply = self._connection.recv()
                if isinstance(reply, Finished):
                    return
                yield reply
        self.stop()


def _plug_in_modules() -> list[str]:
    """The modules that define the library nodes and transformations that the editor's process knows."""
    base = sys.modules.get("sdflow.transformations.core.base")
    modules = {cls.__module__ for cls in (*LIBRARY.values(), *(base.catalog().values() if base else ()))}
    return sorted(name for name in modules if name != "__main__" and not name.startswith("sdflow."))
