"""Two graphs side by side with their differences marked: the preview of a step, or two points of the history."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QKeySequence, QShortcut

from sdflow.gui.canvas.view import ChartView
from sdflow.gui.look import look
from sdflow.gui.panels.text import SourceText
from sdflow.gui.panels.widgets import Choice, Panel, bar, button, column, fill, label, row, split, with_role
from sdflow.gui.work.transforming import Change, Comparison

_COLOURS: dict[Change, str] = {"added": "good", "changed": "warm", "removed": "bad"}


class ComparisonView(Panel):
    opened = Signal()
    closed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.before, self.after, self.difference = ChartView(), ChartView(), SourceText()
        self.comparison: Comparison | None = None
        self._title, self._names = label(role="title"), (label(role="muted"), label(role="muted"))
        self._counts = {change: label(role=colour) for change, colour in _COLOURS.items()}
        self._on_accept: Callable[[], object] = self.closed.emit
        self.accept = button("Apply", lambda: self._on_accept(), "primary")
        self.mode = Choice("Graph", "Graph text", "Code")
        self.mode.setMinimumWidth(100)
        heading = row(
            self._title,
            *self._counts.values(),
            None,
            self.mode,
            button("Close", self.closed.emit),
            self.accept,
            margin=7,
            gap=12,
        )
        heading.setContentsMargins(4, 0, 0, 0)
        sides = (
            column(bar(title, name, None), view, gap=0)
            for title, name, view in zip(("Before", "After"), self._names, (self.before, self.after), strict=True)
        )
        pictures = split("row", *((side, 1000) for side in sides))
        pictures.setStretchFactor(1, 1)
        fill(self, "column", with_role(heading, "bar"), pictures, self.difference)
        self.difference.hide()
        self._pictures = pictures
        self.mode.currentTextChanged.connect(self._show_difference)
        QShortcut(QKeySequence(Qt.Key.Key_Escape), self).activated.connect(self.closed)

    def show_comparison(
        self,
        comparison: Comparison,
        title: str,
        names: tuple[str, str],
        answer: str,
        accept: Callable[[], object] | None,
    ) -> None:
        """The comparison comes again when its code is ready."""
        self.comparison, self._on_accept = comparison, accept or self.closed.emit
        self._show_difference()
        if comparison.code_difference:
            return
        self._title.setText(title)
        self.accept.setText(answer)
        self.accept.setVisible(accept is not None)
        for heading, name in zip(self._names, names, strict=True):
            heading.setText(name)
        counts = Counter(comparison.changes.values())
        for change, count in self._counts.items():
            count.setText(f"{counts[change]} {change}")
            count.setVisible(counts[change] > 0)
        self.before.show_chart(comparison.before)
        self.after.show_chart(comparison.after)
        self.mark_changes()
        self.opened.emit()
        QTimer.singleShot(0, self, self._frame_changes)

    def _show_difference(self) -> None:
        mode, comparison = self.mode.currentText(), self.comparison
        self._pictures.setVisible(mode == "Graph")
        self.difference.setVisible(mode != "Graph")
        if comparison and mode == "Code":
            self.difference.show_text(comparison.code_difference, "diff", "Generating code…")
        elif comparison:
            self.difference.show_text(comparison.difference, "diff", "The text of the two graphs is the same.")

    def mark_changes(self) -> None:
        changes = self.comparison.changes if self.comparison else {}
        self.before.marks = self.after.marks = {number: look().colour(_COLOURS[c]) for number, c in changes.items()}

    def _frame_changes(self) -> None:
        """At one zoom, so that what is the same looks the same."""
        views = self.before, self.after
        for view in views:
            view.frame()
        zoom = min(view.zoom for view in views)
        for view in views:
            view.zoom_by(zoom / view.zoom)
            view.reveal(view.marks)
