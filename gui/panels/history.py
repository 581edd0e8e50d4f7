"""The steps that were applied: walk them, compare two, go back to one, copy them as a script."""

from __future__ import annotations

from PySide6.QtGui import QGuiApplication

from sdflow.gui.model.document import Document
from sdflow.gui.model.values import to_text
from sdflow.gui.panels.comparison import ComparisonView
from sdflow.gui.panels.rows import Row, Rows, row_of, set_row
from sdflow.gui.panels.widgets import Panel, bar, fill, tool
from sdflow.gui.units import seconds_text
from sdflow.gui.work import transforming
from sdflow.gui.work.pool import Job
from sdflow.ir import Record
from sdflow.ir.plain import to_plain
from sdflow.transformations import catalog

_MOST_LISTED = 1000


class History(Panel):
    """A row's value is the number of steps up to it."""

    def __init__(self, document: Document, comparison: ComparisonView) -> None:
        super().__init__()
        self._document, self._comparison = document, comparison
        self._records: tuple[Record, ...] = ()
        self.times: dict[int, float] = {}
        self.steps = Rows("Transformations that you apply are listed here.")
        self.steps.setSelectionMode(Rows.SelectionMode.ExtendedSelection)
        self.steps.setToolTip("Click a step to see what it did. Ctrl-click two to compare them.")
        self.copy = tool("code", "Copy as a Python script", self.copy_script)
        fill(self, "column", bar("History", None, self.copy), self.steps)
        self.steps.itemSelectionChanged.connect(self._compare)
        comparison.closed.connect(self.steps.clearSelection)
        document.changed.connect(self._list)

    def set_time(self, steps: int, seconds: float) -> None:
        self.times[steps] = seconds
        self._relabel()

    def clear_times(self) -> None:
        self.times.clear()
        self._relabel()

    def _list(self) -> None:
        records = self._document.graph.history
        self.copy.setEnabled(bool(records))
        if records != self._records:
            self._records = records
            self.steps.clear()
            for count in range(len(records) + 1)[-_MOST_LISTED:] if records else ():
                self.steps.add(self._row(count))
            self.steps.scrollToBottom()
        if self.times:
            self.clear_times()

    def _relabel(self) -> None:
        for item in self.steps.all_items():
            set_row(item, self._row(row_of(item).value))

    def _row(self, count: int) -> Row:
        seconds = self.times.get(count)
        remark, share = (seconds_text(seconds), seconds / max(self.times.values())) if seconds else ("", 0.0)
        colour = "accent" if count == len(self._records) else "plain"
        if not count:
            return Row("Original", "before any step", remark, colour, share=share, value=0)
        record = self._records[count - 1]
        settings = _settings(record)
        title, tip = f"{count}. {record.transformation}", f"{record.transformation}({settings})\nat {record.summary}"
        return Row(title, settings or record.summary, remark, colour, share=share, tip=tip, value=count)

    def _name(self, count: int) -> str:
        return f"step {count}, {self._records[count - 1].transformation}" if count else "the original"

    def _compare(self) -> None:
        chosen, text = sorted(self.steps.chosen()), self._document.text
        if not chosen or not text:
            self._document.workers.cancel("compare")
            return
        first, last = chosen[0] if len(chosen) > 1 else max(chosen[0] - 1, 0), chosen[-1]
        title = f"Steps {first + 1} to {last}" if last - first > 1 else f"Step {last}" if last else "The original"
        names, accept = (
            (self._name(first), self._name(last)),
            None if last == len(self._records) else lambda: self._go_back(last),
        )

        def show(comparison: transforming.Comparison) -> None:
            self._comparison.show_comparison(comparison, title, names, "Continue from here", accept)

        job = Job(transforming.compare_steps, (text, first, last), show, title="Replaying the history")
        self._document.workers.submit("transform", "compare", job)

    def _go_back(self, count: int) -> None:
        self._document.transform(f"Go back to {self._name(count)}", transforming.text_at, count)

    def copy_script(self) -> None:
        def copy(script: str) -> None:
            QGuiApplication.clipboard().setText(script)
            self._document.told.emit("The history is on the clipboard, as a Python script.")

        self._document.workers.submit(
            "transform", "script", Job(transforming.script, (self._document.current_text(),), copy)
        )


def _settings(record: Record) -> str:
    """The parameters that are not at their defaults."""
    cls = catalog().get(record.transformation)
    usual = to_plain(cls()) if cls else {}
    return ", ".join(
        f"{name} = {to_text(value)}" for name, value in record.parameters.items() if value != usual.get(name)
    )
