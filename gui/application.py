"""Start Qt, show the window, and clear up after it."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import TracebackType

from PySide6.QtCore import QEventLoop
from PySide6.QtWidgets import QApplication

from sdflow.errors import MissingDependency
from sdflow.gui.work.pool import Workers
from sdflow.gui.work.server import Failure
from sdflow.ir import Graph

_DISPLAYS = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def run(subject: Graph | str | None) -> Graph:
    """Returns when the window is closed, with the graph that it then shows."""
    if sys.platform == "linux" and not any(map(os.environ.get, _DISPLAYS)):
        raise MissingDependency(
            "The editor needs a display, and there is none.",
            remedy="Use ssh -X, or draw the graph with sdflow show -o.",
        )
    application = QApplication.instance() or QApplication(["sdflow"])
    with contextlib.closing(Workers()) as workers:
        workers.warm_up("layout", "check")  # they start while the window's own modules are imported
        from sdflow.gui.model.timeline import with_origin
        from sdflow.gui.window import Window

        window, loop = Window(workers), QEventLoop(application)
        window.closed.connect(loop.quit)
        window.show()
        if isinstance(subject, Graph):
            window.filing.show_graph(with_origin(subject))
        elif subject:
            window.filing.open(subject)
        else:
            workers.warm_up("run")
        with responsive(), _errors_shown(workers), _interrupt_closes(window.close):
            loop.exec()
        return window.document.graph


@contextlib.contextmanager
def responsive() -> Iterator[None]:
    """The window gets the interpreter back quickly from a thread that reads a graph, and collections are rare."""
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(0.0005)
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def _errors_shown(workers: Workers) -> Iterator[None]:
    """A fault in the editor is reported in the window, which goes on with the user's work intact."""

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        traceback.print_exception(error)
        workers.failed.emit(Failure.of(error))

    hook, sys.excepthook = sys.excepthook, show
    try:
        yield
    finally:
        sys.excepthook = hook


@contextlib.contextmanager
def _interrupt_closes(close: Callable[[], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, lambda *_: close())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
