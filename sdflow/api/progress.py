"""The line that a long compile shows on a terminal or in a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS, TICK_SECONDS = 2.0, 0.25
_began = _ended = 0.0


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Phases that follow one another at once count as one compile."""
    global _began, _ended
    if not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        yield
        return
    now, done = time.monotonic(), threading.Event()
    _began = _began if now - _ended < TICK_SECONDS else now
    ticker = threading.Thread(target=_show, args=(activity, done), daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
        _ended = time.monotonic()


def _show(activity: str, done: threading.Event) -> None:
    line = ""
    while not done.wait(TICK_SECONDS):
        if (seconds := time.monotonic() - _began) > QUIET_SECONDS:
            line = f"sdflow: {activity}, {seconds:.0f} s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
    if line:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
