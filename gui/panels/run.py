"""Run the graph in a child process, check its results, and show its times."""

from __future__ import annotations

import tempfile
from pathlib import Path

from PySide6.QtWidgets import QCheckBox, QFileDialog, QGridLayout, QLineEdit, QWidget

from sdflow.errors import SdflowError
from sdflow.files import write_atomically
from sdflow.gui.canvas.overlays import Overlays
from sdflow.gui.model import values
from sdflow.gui.model.document import Document
from sdflow.gui.panels.history import History
from sdflow.gui.panels.rows import Row, Rows
from sdflow.gui.panels.widgets import Choice, Panel, button, column, fill, label, mono, row, split, tool, with_role
from sdflow.gui.units import bandwidth_text, seconds_text
from sdflow.gui.work import running
from sdflow.gui.work.pool import Job
from sdflow.gui.work.server import Failure
from sdflow.ir.parsing import parse_scalar

_TARGETS = {"Automatic": "", "CPU": "cpu", "GPU": "cuda", "GPU emulator": "emulator", "Interpreter": "interpreter"}
_IDLE = "Run the graph to see its results and times."


class Run(Panel):
    def __init__(self, document: Document, history: History, overlays: Overlays) -> None:
        super().__init__()
        self._document, self._history, self._overlays = document, history, overlays
        self._folder = tempfile.TemporaryDirectory(prefix="sdflow-run-")
        self.output = Path(self._folder.name, "results.npz")
        self.files: tuple[Path, ...] = ()
        self.reports: list[running.Report] = []
        self.target, self.sizes = Choice(*_TARGETS), mono(QLineEdit(placeholderText="such as N = 4096"))
        self.seed = mono(QLineEdit("0"))
        self.seed.setMaximumWidth(48)
        self._inputs, self._forget = (
            button("Random…", self._pick_files),
            tool("close", "Use random inputs", self.use_files),
        )
        self._inputs.setToolTip(
            "Load inputs from a .npz archive, or from .npy, .mtx and .tns files named after arguments"
        )
        self.check, self.time_steps = QCheckBox("Check results"), QCheckBox("Time each step")
        self.check.setChecked(True)
        self.check.setToolTip("Compare with the graph from before the first transformation.")
        self.start, self.stop = button("Run", self.run, "primary"), button("Stop", self.interrupt)
        self._save = button("Save results…", self._save_results)
        self.status, self.results = label(wrap=True), Rows(_IDLE)
        self.status.setContentsMargins(11, 8, 11, 4)
        outcome = column(self.status, self.results, gap=0)
        fill(self, "column", split("row", (self._settings(), 340), (outcome, 600), elastic=1))
        self.use_files()
        self.sizes.editingFinished.connect(self._share_sizes)
        self.results.itemSelectionChanged.connect(
            lambda: document.select(filter(None, self.results.chosen()), reveal=True)
        )
        document.opened.connect(self._start_afresh)
        document.changed.connect(self._outdate)
        document.workers.activity_changed.connect(self._enable)

    def _settings(self) -> QWidget:
        holder = QWidget()
        grid = QGridLayout(holder)
        grid.setContentsMargins(11, 9, 11, 9)
        grid.setVerticalSpacing(5)
        inputs = row(self._inputs, self._forget, None, label("Seed", "muted"), self.seed)
        for position, (name, widget) in enumerate(
            {"Target": self.target, "Sizes": self.sizes, "Inputs": inputs}.items()
        ):
            grid.addWidget(label(name, "muted"), position, 0)
            grid.addWidget(widget, position, 1)
        grid.addWidget(row(self.check, self.time_steps, None, gap=14), 3, 1)
        grid.setRowMinimumHeight(3, 24)
        grid.setRowStretch(4, 1)
        grid.addWidget(row(self._save, None, self.stop, self.start), 5, 0, 1, 2)
        return holder

    @property
    def is_running(self) -> bool:
        return "run" in self._document.workers.pending

    def use_files(self, *files: Path) -> None:
        self.files = files
        names = ", ".join(file.name for file in files)
        self._inputs.setText(names[:18].replace("&", "&&") + "…" * (len(names) > 18) if files else "Random…")
        self._forget.setVisible(bool(files))

    def run(self) -> None:
        self._clear()
        try:
            seed = abs(values.from_text(self.seed.text(), int, parse_scalar))
            target, checks = _TARGETS[self.target.currentText()], (self.check.isChecked(), self.time_steps.isChecked())
            request = running.Request(target, self.output, self._given_sizes(), seed, self.files, *checks)
            job = Job(running.run, (self._document.current_text(), request), self._report, self._fail, "Running")
        except SdflowError as error:
            self._say(str(error), "bad")
            return
        self._document.workers.cancel("run", at_once=True)
        self._document.workers.submit("run", "run", job)
        self._say("Compiling and running…", "muted")

    def interrupt(self) -> None:
        if self.is_running:
            self._document.workers.cancel("run", at_once=True)
            self._say("Stopped.", "warm")

    def _given_sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = values.from_text(self.sizes.text(), dict[str, int], parse_scalar)
        symbols = self._document.graph.symbols
        if unknown := [name for name in sizes if name not in symbols]:
            raise SdflowError(
                f"There is no symbol {unknown[0]}.", remedy=f"The graph has: {', '.join(symbols) or 'none'}."
            )
        return sizes

    def _share_sizes(self) -> None:
        try:
            self._overlays.set_sizes(self._given_sizes())
        except SdflowError as error:
            self._say(str(error), "bad")

    def _start_afresh(self) -> None:
        self.sizes.clear()
        self.use_files()
        self._overlays.set_sizes({})
        self._clear()

    def _outdate(self) -> None:
        if self.is_running or self.reports:
            self._document.workers.cancel("run")
            self._clear()

    def _clear(self) -> None:
        self.reports = []
        self.results.clear()
        self._say("")
        self._history.clear_times()
        self._overlays.set_times(())
        self._enable()

    def _enable(self) -> None:
        self.stop.setEnabled(self.is_running)
        self._save.setEnabled(bool(self.reports))

    def _say(self, text: str, role: str = "") -> None:
        with_role(self.status, role).setText("\n".join(text.splitlines()[:10]))
        self.status.setVisible(bool(text))
        self.results.empty = "" if text else _IDLE

    def _fail(self, failure: Failure) -> None:
        self._say(failure.message, "bad")

    def _report(self, report: running.Report) -> None:
        self.reports.append(report)
        match report:
            case running.Ran(target, sizes, results):
                name = next(name for name, known in _TARGETS.items() if known == target)
                name += " (its times say nothing of a GPU)" * (target == "emulator")
                self._say(f"{name}  ·  {values.to_text(sizes)}".rstrip(" ·"), "muted")
                self._overlays.set_sizes(sizes)
                for result in results:
                    self.results.add(Row(f"{result.name} = {result.start}", "", result.type, "host", "pill", "code"))
            case running.Timed(seconds, bandwidth):
                self._say(
                    "  ·  ".join(filter(None, (seconds_text(seconds), bandwidth_text(bandwidth), self.status.text())))
                )
            case running.Checked(agrees, text):
                self.results.add(Row(text, colour={True: "good", False: "bad", None: "warm"}[agrees], tip=text))
            case running.StepTime(steps, seconds):
                self._history.set_time(steps, seconds)
            case running.KernelTime(number, name, seconds, bandwidth, details):
                remark = "  ·  ".join(filter(None, (seconds_text(seconds), bandwidth_text(bandwidth))))
                self.results.add(Row(name, details, remark, "warm", "frame", "code", value=number))
                self._overlays.set_times([r for r in self.reports if isinstance(r, running.KernelTime)])

    def _pick_files(self) -> None:
        names, _ = QFileDialog.getOpenFileNames(self, "Load inputs", "", "Tensors (*.npz *.npy *.mtx *.tns *.gz)")
        if names:
            self.use_files(*map(Path, names))

    def _save_results(self) -> None:
        name, _ = QFileDialog.getSaveFileName(self, "Save results", "results.npz", "NumPy archive (*.npz)")
        if name:
            job = Job(lambda: write_atomically(self.output.read_bytes(), name), (), bool, title="Saving results")
            self._document.workers.submit("thread", "results", job)
