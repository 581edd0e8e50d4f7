"""Compilers' processes, and builds in the background. Neither outlives Python, nor holds up its end for long."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TypeVar

from sdflow.errors import SdflowError

T = TypeVar("T")

_GRACE_SECONDS = 1.0

_groups: set[int] = set()
_threads: set[threading.Thread] = set()
_ending = threading.Event()


def run(command: Sequence[str], text: str, environment: Mapping[str, str]) -> tuple[int, str]:
    """The exit status and the output. The command gets a process group, so that all its stages can be ended."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment, process_group=0
    ) as process:
        try:
            _groups.add(process.pid)
            if _ending.is_set() and threading.current_thread() in _threads:  # the others have been ended already
                raise SdflowError("Python is ending.")
            output = process.communicate(text.encode())[0]
        except BaseException:
            _kill(process.pid)
            process.wait()
            raise
        finally:
            _groups.discard(process.pid)
    return process.returncode, output.decode(errors="replace")


def in_background(build: Callable[[], T]) -> Future[T]:
    """An executor would make Ctrl-C wait for the compiler."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(build())
        except BaseException as error:
            future.set_exception(error)
        finally:
            _threads.discard(threading.current_thread())

    thread = threading.Thread(target=work, name="sdflow-build", daemon=True)
    try:
        _threads.add(thread)
        thread.start()
    except RuntimeError:  # Python is ending, or the system allows no more threads
        _threads.discard(thread)
        work()
    return future


def _kill(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def _wait_for_builds() -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in list(_threads):
        if thread.is_alive():
            thread.join(deadline - time.monotonic())


@atexit.register
def _end_builds() -> None:
    """A build that is nearly done reaches the cache. Others are stopped, and remove their folders."""
    try:
        _wait_for_builds()
    finally:
        _ending.set()
        for group in list(_groups):
            _kill(group)
    _wait_for_builds()


os.register_at_fork(after_in_child=_groups.clear)
os.register_at_fork(after_in_child=_threads.clear)
