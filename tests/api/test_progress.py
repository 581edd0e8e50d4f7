"""A long compile says what it is doing, but only to a person."""

import io
import threading

import pytest

from sdflow.api import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def write(self, text):
        super().write(text)
        self.written.set()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_line_is_shown_on_a_terminal_and_wiped(monkeypatch, is_terminal):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.001)
    monkeypatch.setattr("sys.stderr", screen := Screen(is_terminal))
    with progress.progress("building f"):
        assert screen.written.wait(30 if is_terminal else 0.05) == is_terminal
    assert screen.getvalue().startswith("\rsdflow: building f, ") == screen.getvalue().endswith(" \r") == is_terminal
