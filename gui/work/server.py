"""A worker process: it calls the functions that the editor sends, and sends back what they return or yield."""

from __future__ import annotations

import contextlib
import gc
import importlib
import inspect
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from sdflow.errors import Refusal, Refused, SdflowError


class Failure(NamedTuple):
    """Why a job ended early. `details` is the traceback of an error that is not the user's."""

    message: str
    refusal: Refusal | None = None
    details: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, SdflowError):
            return cls(str(error), error.refusal if isinstance(error, Refused) else None)
        return cls(f"{type(error).__name__}: {error}", None, "".join(traceback.format_exception(error)))


class Finished:
    """The last reply to each job."""


def replies(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Iterator[Any]:
    try:
        result = function(*arguments)
        yield from result if inspect.isgenerator(result) else (result,)
    except (Exception, SystemExit) as error:
        yield Failure.of(error)
    yield Finished()


def serve() -> None:
    """The arguments are the connection's descriptor, the editor's process id, and modules to import."""
    connection = Connection(int(sys.argv[1]))
    threading.Thread(target=_end_with, args=(int(sys.argv[2]),), daemon=True).start()
    gc.set_threshold(50_000)
    for module in sys.argv[3:]:
        with contextlib.suppress(ImportError):  # a plug-in that cannot be found here stays unknown here
            importlib.import_module(module)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            for reply in replies(*connection.recv()):
                connection.send(reply)


def _end_with(editor: int) -> None:
    """A program that never ends must not outlive an editor that was killed."""
    while os.getppid() == editor:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)
