"""Make docs/editor.png: `python -m docs.editor_screenshot`."""

import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np
from PySide6.QtWidgets import QApplication

import sdflow
from sdflow import ir
from sdflow.gui.model.timeline import with_origin
from sdflow.gui.window import Window
from sdflow.gui.work.pool import Workers
from sdflow.transformations import AccumulateLocally, ReorderMaps, Specialize, SplitMap, Vectorize
from tests.gui.driver import Driver, pause


def product(a, b, c):
    for i, j, k in sdflow.map[0 : a.shape[0], 0 : b.shape[1], 0 : a.shape[1]]:
        c[i, j] += a[i, k] * b[k, j]


def tiled():
    graph = sdflow.program(product).to_graph(*np.zeros((3, 384, 384), np.float32))
    Specialize().apply(graph)
    SplitMap("i", 4).apply(graph)
    SplitMap("j", 16).apply(graph)
    tiles, *_, row = ReorderMaps(("io jo", "k", "ii", "ji")).apply(graph, graph.all(ir.Map)[0])
    AccumulateLocally("c").apply(graph, tiles)
    Vectorize(8).apply(graph, row)
    return graph


def stage(editor: Driver) -> None:
    window = editor.window
    window.commands.actions["Dark theme"].setChecked(True)
    editor.show(with_origin(tiled()))
    editor.press("F5")
    editor.click(window.runner.pin)
    editor.pick(window.history.rows, "3. SplitMap")
    editor.enter(window.step.values, "8, 16, 32, 64, 128")
    editor.click(window.step.take)
    editor.press("F5")
    window.comparison.closed.emit()
    editor.press("Ctrl+B")
    editor.canvas.centre_on(editor.canvas.bounds_of([editor.graph.all(ir.Map)[4].id]).center(), 0.85)
    editor.canvas.setFocus()
    pause(300)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(QT_QPA_PLATFORM="offscreen", QT_SCALE_FACTOR="1.5", XDG_STATE_HOME=folder)
        application = QApplication([])
        with contextlib.closing(Workers()) as workers:
            editor = Driver(Window(workers), (1440, 900))
            stage(editor)
            editor.window.grab().save(str(Path(__file__).with_name("editor.png")))
        application.shutdown()


if __name__ == "__main__":
    main()
