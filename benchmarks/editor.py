"""Open, pan, zoom and edit a graph of 5,000 nodes in the editor, and watch for the longest stall of its window.

Without a display, set QT_QPA_PLATFORM=offscreen. Times are by the wall clock, since a user waits by that.
"""

import contextlib
import os
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from PySide6.QtCore import QEventLoop, QPointF, QTimer
from PySide6.QtWidgets import QApplication

import sdflow
from benchmarks.large_graph import large_graph
from sdflow import ir
from sdflow.gui.application import responsive
from sdflow.gui.model import declaring
from sdflow.gui.window import Window
from sdflow.gui.work.pool import Workers

FRAMES = 120


def wait_until(condition) -> float:
    """Runs the event loop, and returns the longest time for which it did not get round to a timer."""
    loop, timer, beats = QEventLoop(), QTimer(interval=2), [time.perf_counter()]

    def beat() -> None:
        beats.append(time.perf_counter())
        if condition():
            loop.quit()

    timer.timeout.connect(beat)
    timer.start()
    loop.exec()
    return max(later - earlier for earlier, later in pairwise(beats))


def report(name: str, action, done) -> None:
    start, started = time.perf_counter(), []
    QTimer.singleShot(0, lambda: started.append(action()))
    stall = wait_until(lambda: started and done())
    print(f"{name:34} {time.perf_counter() - start:6.2f} s   longest stall {stall * 1000:4.0f} ms")


def report_frames(name: str, canvas, step) -> None:
    times = []
    for _ in range(FRAMES):
        start = time.perf_counter()
        step()
        canvas.repaint()
        QApplication.processEvents()
        times.append(time.perf_counter() - start)
    print(f"{name:34} {FRAMES / sum(times):6.0f} fps longest frame {max(times) * 1000:4.0f} ms")


def measure(window: Window, path: Path) -> None:
    canvas, document = window.canvas, window.document

    def idle() -> bool:
        return not window.workers.pending

    def laid_out() -> bool:
        return not {"snapshot", "layout"} & window.workers.pending.keys()

    def edit() -> None:
        tasklet = document.graph.all(ir.Tasklet)[0]
        document.edit("Label", lambda: declaring.set_property(tasklet, "label", "edited"))

    window.filing.new()
    wait_until(idle)
    report("open until it shows", lambda: window.filing.open(str(path)), lambda: len(canvas.chart.positions) > 1)
    report("validate and generate code", lambda: None, idle)
    for zoom in (1, 0.45, 0.15, 0.02):
        canvas.centre_on(canvas.whole().center(), zoom)
        report_frames(
            f"pan at {zoom:.0%}", canvas, lambda: canvas.set_view(canvas.zoom, canvas.origin - QPointF(0, 25))
        )
    canvas.centre_on(canvas.whole().center(), 2)
    report_frames("zoom from 200% to 0.4%", canvas, lambda: canvas.zoom_by(0.95))
    canvas.frame()
    report("select a state", lambda: document.select([document.graph.body.blocks[0].id]), idle)
    document.select(())
    report("search", lambda: window.outline.query.setText("t40"), idle)
    report("edit until it shows", edit, laid_out)
    report("save", window.filing.save, idle)
    report("list the transformations", window.find_transformation, idle)


def main() -> None:
    graph = large_graph(int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
    print(f"{len(graph.all(ir.Node)):,} nodes")
    application = QApplication([])
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Workers()) as workers, responsive():
        os.environ["XDG_STATE_HOME"] = folder
        sdflow.save(graph, Path(folder, "large.sdflow"))
        del graph
        window = Window(workers)
        window.resize(1600, 1000)
        window.show()
        measure(window, Path(folder, "large.sdflow"))
    application.shutdown()


if __name__ == "__main__":
    main()
