"""Run the graph in a child process, check its results, and show its times against a baseline."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QProgressBar, QSizePolicy

from sdflow.errors import SdflowError
from sdflow.files import write_atomically
from sdflow.gui.canvas.overlays import Overlays
from sdflow.gui.model import values
from sdflow.gui.model.document import Document
from sdflow.gui.model.revision import Revision
from sdflow.gui.model.times import Measurement
from sdflow.gui.panels.kernels import KernelTable, change_colour
from sdflow.gui.panels.plots import Roofline
from sdflow.gui.panels.rows import Row, Rows
from sdflow.gui.panels.widgets import Choice, Panel, button, column, fill, label, mono, row, split, tip, tool, with_role
from sdflow.gui.units import change_text, counted, seconds_text
from sdflow.gui.work import running, searching
from sdflow.gui.work.arguments import TARGET_NAMES, Request
from sdflow.gui.work.pool import Job
from sdflow.gui.work.server import Failure
from sdflow.ir.parsing import parse_scalar

_TARGETS = {"Automatic": "", **{name: target for target, name in TARGET_NAMES.items()}}
_VERDICTS = {True: ("good", "Results agree"), False: ("bad", "Results differ"), None: ("warm", "Not checked")}


class Results(Panel):
    """The first values of what the last run wrote."""

    def __init__(self) -> None:
        super().__init__()
        self._folder = tempfile.TemporaryDirectory(prefix="sdflow-run-")
        self.output = Path(self._folder.name, "results.npz")
        self.rows, self._save = Rows("Run the graph to see its results."), button("Save results…", self._save_results)
        fill(self, "row", self.rows, column(self._save, None, margin=8))
        self.show_values([])

    def show_values(self, results: list[running.Value]) -> None:
        self.rows.clear()
        for result in results:
            self.rows.add(Row(f"{result.name} = {result.start}", "", result.type, "host", "pill", "code"))
        self._save.setEnabled(bool(results))

    def _save_results(self) -> None:
        name, _ = QFileDialog.getSaveFileName(self, "Save results", "results.npz", "NumPy archive (*.npz)")
        if name:
            write_atomically(self.output.read_bytes(), name)


class Run(Panel):
    tuning_seconds = 30.0

    def __init__(self, document: Document, overlays: Overlays) -> None:
        super().__init__()
        self._document, self._overlays, self.results = document, overlays, Results()
        self.files: tuple[Path, ...] = ()
        self.reports: list[running.Report] = []
        self._tuned = ""
        self.target, self.sizes = Choice(*_TARGETS), mono(QLineEdit(placeholderText="Sizes, such as N = 4096"))
        self.target.setMinimumWidth(112)
        self.seed = mono(QLineEdit("0"))
        self.seed.setMaximumWidth(36)
        self.seed.setToolTip("The seed of the random inputs")
        self._inputs = button("Random…", self._pick_files)
        self._inputs.setToolTip(
            "Load inputs from a .npz archive, or from .npy, .mtx and .tns files named after arguments"
        )
        self._inputs.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._forget = tool("close", "Use random inputs", self.use_files)
        self.check, self.time_steps = QCheckBox("Check"), QCheckBox("Time each step")
        self.check.setChecked(True)
        self.check.setToolTip("Compare the results with those of the graph from before the first step.")
        self.start, self.stop = button("Run", self.run, "primary"), button("Stop", self.interrupt)
        self.time, self.change, self.status = label(role="title"), label(), label(role="muted", wrap=True)
        self.conditions = label(role="muted")
        self.conditions.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.conditions.setMinimumWidth(1)
        self._idle = Rows("Run (F5) to see the time of each kernel.")
        self.verdict, self.progress = label(), with_role(QProgressBar(textVisible=False), "wide")
        self.pin = button("Pin as baseline", self._pin, "small")
        self.kernels, self.roofline = KernelTable(document), Roofline()
        self._arrange()
        self.use_files()
        self.sizes.editingFinished.connect(self._share_sizes)
        self.roofline.picked.connect(lambda number: document.select([number], reveal=True))
        document.opened.connect(self._start_afresh)
        document.changed.connect(self._outdate)
        document.timed.connect(self._show_times)
        document.selection_changed.connect(self._plot)
        document.workers.activity_changed.connect(self._follow_work)

    def _arrange(self) -> None:
        inputs = self._inputs, self._forget, self.seed
        settings = row(self.target, self.sizes, *inputs, self.check, self.time_steps, self.stop, self.start, gap=8)
        self._outcome = row(self.time, self.change, self.conditions, self.verdict, self.pin, gap=12)
        top = column(settings, self._outcome, self.status, self.progress, margin=8)
        top.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        details = split("row", (self._idle, 640), (self.kernels, 640), (self.roofline, 260), elastic=1)
        details.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        fill(self, "column", top, details)

    @property
    def is_running(self) -> bool:
        return "run" in self._document.workers.pending

    def use_files(self, *files: Path) -> None:
        self.files = files
        names = ", ".join(file.name for file in files)
        self._inputs.setText(names[:18].replace("&", "&&") + "…" * (len(names) > 18) if files else "Random…")
        self._forget.setVisible(bool(files))

    def request(self) -> Request:
        seed = abs(values.from_text(self.seed.text(), int, parse_scalar))
        target, checks = _TARGETS[self.target.currentText()], (self.check.isChecked(), self.time_steps.isChecked())
        return Request(target, self.results.output, self._given_sizes(), seed, self.files, *checks)

    def submit(self, job: Job) -> None:
        """One thing is timed at a time."""
        self._tuned = ""
        self._document.workers.cancel("run", at_once=True)
        self._document.workers.submit("run", "run", job)

    def run(self) -> None:
        self._begin(lambda text, request: Job(running.run, (text, request), self._report, self._fail, "Running"))

    def tune(self) -> None:
        self._begin(
            lambda *given: Job(searching.tune, (*given, self.tuning_seconds), self._advance, self._fail, "Tuning")
        )

    def interrupt(self) -> None:
        if self.is_running:
            self._document.workers.cancel("run", at_once=True)
            self._say("Stopped.", "warm")

    def _begin(self, make_job: Callable[[str, Request], Job]) -> None:
        self._clear()
        try:
            self.submit(make_job(self._document.current_text(), self.request()))
            self._say("Compiling and running…")
        except SdflowError as error:
            self._say(str(error), "bad")

    def _given_sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = values.from_text(self.sizes.text(), dict[str, int], parse_scalar)
        symbols = self._document.graph.symbols
        if unknown := [name for name in sizes if name not in symbols]:
            remedy = f"The graph has: {', '.join(symbols) or 'none'}."
            raise SdflowError(f"There is no symbol {unknown[0]}.", remedy=remedy)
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

    def _outdate(self) -> None:
        self._tuned = ""
        self._document.workers.cancel("run")
        self._clear()

    def _clear(self) -> None:
        self.reports = []
        self.results.show_values([])
        self.verdict.clear()
        self._say("")

    def _follow_work(self) -> None:
        """A search that ends, or is stopped, leaves its best graph."""
        self.stop.setVisible(self.is_running)
        if not self.is_running:
            self.progress.hide()
            tuned, self._tuned = self._tuned, ""
            if tuned:
                self._document.replace("Tune", Revision(tuned, self.status.text()))

    def _say(self, text: str, role: str = "muted") -> None:
        with_role(self.status, role).setText("\n".join(text.splitlines()[:6]))
        self.status.setVisible(bool(text))

    def _fail(self, failure: Failure) -> None:
        self._say(failure.message, "bad")

    def _advance(self, tuned: searching.Tuned) -> None:
        state, self._tuned = tuned.state, tuned.text or self._tuned
        self.progress.setValue(round(100 * tuned.share))
        self.progress.show()
        times = f"{seconds_text(state.before)} as planned, {seconds_text(state.after)} at best"
        self._say(f"Tuning: {times}, after {counted(state.tried, 'other plan')}.")

    def _report(self, report: running.Report) -> None:
        self.reports.append(report)
        match report:
            case running.Ran(key, sizes, results):
                self._say("")
                self._overlays.set_sizes(sizes)
                self.results.show_values(results)
                self._document.identify(key)
            case running.Checked(agrees, text):
                colour, word = _VERDICTS[agrees]
                with_role(self.verdict, colour).setText(word)
                self.verdict.setToolTip(tip(text))
                self._say("" if agrees else text, colour)
            case running.Timed(key, measurement):
                states = {other: m for other, m in self._document.sheet.times.states.items() if other != key}
                self._document.keep_times(states=states | {key: measurement})

    def _baseline(self) -> Measurement | None:
        """It says nothing of a run at other sizes or on another target."""
        now, baseline = self._document.measurement, self._document.sheet.times.baseline
        return baseline if now and baseline and baseline.conditions == now.conditions else None

    def _is_pinned(self) -> bool:
        return self._document.measurement == self._document.sheet.times.baseline

    def _pin(self) -> None:
        document = self._document
        baseline, key = (None, "") if self._is_pinned() else (document.measurement, document.state_key)
        document.keep_times(True, baseline=baseline, baseline_key=key)

    def _show_times(self) -> None:
        now, baseline, pinned = self._document.measurement, self._baseline(), self._document.sheet.times.baseline
        self.time.setText(seconds_text(now.seconds) if now else "")
        if now and baseline and not self._is_pinned():
            ratio = now.seconds / baseline.seconds
            with_role(self.change, change_colour(ratio)).setText(f"Against the baseline: {change_text(ratio)}")
        else:
            with_role(self.change, "muted").setText(
                "The baseline had other conditions." * bool(now and pinned and not baseline)
            )
        self.change.setToolTip(tip(f"{seconds_text(pinned.seconds)} on {pinned.conditions}") if pinned else "")
        self.change.setVisible(bool(self.change.text()))
        emulated = "GPU emulator, whose times say nothing of a GPU"
        self.conditions.setText(now.conditions.replace(TARGET_NAMES["emulator"], emulated) if now else "")
        self.conditions.setToolTip(tip(self.conditions.text()))
        self._outcome.setVisible(now is not None)
        self.pin.setText("Unpin" if self._is_pinned() else "Pin as baseline")
        self._idle.setVisible(not (now and now.kernels))
        self.kernels.show_kernels(now, None if self._is_pinned() else baseline)
        self._plot()

    def _plot(self) -> None:
        around = [outer.id for element in self._document.selected for outer in (element, *element.ancestors())]
        self.roofline.show_kernels(self._document.measurement, None if self._is_pinned() else self._baseline(), around)

    def _pick_files(self) -> None:
        names, _ = QFileDialog.getOpenFileNames(self, "Load inputs", "", "Tensors (*.npz *.npy *.mtx *.tns *.gz)")
        if names:
            self.use_files(*map(Path, names))
