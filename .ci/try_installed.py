"""Tries an installed sdflow with the gui extra: the main job, the command line and the editor, in an empty folder."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import sdflow

X = np.random.default_rng(0).standard_normal((20, 300), np.float32)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def try_programs():
    from sdflow.runtime.calling.shortcuts import native

    for target in ("cpu", "emulator"):
        np.testing.assert_allclose(sdflow.program(softmax, target=target)(X), softmax(X), rtol=1e-5)
    assert not native.problem() or "headers" in native.problem(), native.problem()


def try_command_line():
    np.save("x.npy", X)
    for words in (
        ["--version"],
        ["optimize", f"{__file__}:softmax", "x.npy", "-o", "fast.sdflow"],
        ["run", "fast.sdflow", "x.npy", "-o", "y.npy"],
        ["show", "fast.sdflow", "-o", "fast.png"],
        ["export", "fast.sdflow", "-o", "fast.cpp"],
    ):
        subprocess.run([Path(sys.prefix, "bin", "sdflow"), *words], stdout=subprocess.DEVNULL, check=True)
    np.testing.assert_allclose(np.load("y.npy"), softmax(X), rtol=1e-5)
    assert Path("fast.png").read_bytes().startswith(b"\x89PNG")


def try_editor():
    """It is closed once its worker processes have laid the graph out and checked it."""
    from PySide6.QtCore import QTimer
    from PySide6.QtWidgets import QApplication

    from sdflow.gui.window import Window

    application, timer, faults = QApplication(["sdflow"]), QTimer(), []
    deadline = time.monotonic() + 120

    def close_when_settled():
        window = next(widget for widget in application.topLevelWidgets() if isinstance(widget, Window))
        window.workers.failed.connect(faults.append)
        if time.monotonic() > deadline:
            faults.append("the editor did not settle")
        if faults or not window.workers.pending:
            faults.extend(["nothing was drawn"] * (not window.canvas.chart.scene.parts))
            window.close()

    timer.timeout.connect(close_when_settled)
    timer.start(20)
    assert sdflow.edit("fast.sdflow").name == "softmax"
    assert not faults, faults


if __name__ == "__main__":
    assert Path(sdflow.__file__).is_relative_to(sys.prefix), f"{sdflow.__file__} is not the installed one"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(SDFLOW_CACHE=f"{folder}/cache", XDG_STATE_HOME=f"{folder}/state", QT_QPA_PLATFORM="offscreen")
        try_programs()
        try_command_line()
        try_editor()
