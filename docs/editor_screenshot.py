"""Make docs/editor.png: `python -m docs.editor_screenshot`."""

import contextlib
import os
import tempfile
from pathlib import Path

from PySide6.QtWidgets import QApplication

from sdflow import ir
from sdflow.gui.panels.start import EXAMPLES
from sdflow.gui.window import Window
from sdflow.gui.work.pool import Workers
from tests.gui.driver import Driver, pause


def stage(editor: Driver) -> None:
    window = editor.window
    window.commands.actions["Dark theme"].setChecked(True)
    editor.open(f"{EXAMPLES}:softmax")
    editor.press("Ctrl+Shift+G")
    editor.tab(window.tensors)
    sweep = next(node for node in editor.graph.all(ir.Map) if node.schedule == "gpu_thread" and node.uses.updates)
    editor.document.select([sweep.id], reveal=True)
    editor.transform("SetSchedule", schedule="gpu_cluster")
    editor.canvas.centre_on(editor.canvas.bounds_of([sweep.id]).center(), 0.9)
    pause(300)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(QT_QPA_PLATFORM="offscreen", QT_SCALE_FACTOR="1.5", XDG_STATE_HOME=folder)
        application = QApplication([])
        with contextlib.closing(Workers()) as workers:
            editor = Driver(Window(workers))
            stage(editor)
            editor.window.grab().save(str(Path(__file__).with_name("editor.png")))
        application.shutdown()


if __name__ == "__main__":
    main()
