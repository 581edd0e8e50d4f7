"""The steps that were taken: walk them, compare two, switch them off, move them, copy them as a script."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

from PySide6.QtCore import QPoint, Qt, Signal
from PySide6.QtGui import QAction, QDropEvent, QGuiApplication, QKeySequence
from PySide6.QtWidgets import QMenu

from sdflow.gui.model.document import Document
from sdflow.gui.model.schedule import Step, applied_counts, steps_of
from sdflow.gui.model.timeline import state_keys
from sdflow.gui.model.times import Measurement
from sdflow.gui.model.values import to_text
from sdflow.gui.panels.comparison import ComparisonView
from sdflow.gui.panels.rows import Row, Rows, row_of, set_row
from sdflow.gui.panels.widgets import Panel, bar, fill, tool
from sdflow.gui.units import counted, seconds_text
from sdflow.gui.work import transforming
from sdflow.gui.work.pool import Job
from sdflow.ir import Record
from sdflow.ir.plain import to_plain
from sdflow.transformations import catalog
from sdflow.transformations.auto.stages import STAGES


class _StepRows(Rows):
    dropped = Signal(int)
    """The position before which the selected steps should go."""

    def dropEvent(self, event: QDropEvent) -> None:
        item, point = self.itemAt(event.position().toPoint()), event.position()
        span: range = row_of(item or list(self.all_items())[-1]).value
        is_above = item is not None and point.y() < self.visualItemRect(item).center().y()
        event.ignore()  # the rows follow the graph
        self.dropped.emit(span.start if is_above else span.stop)


class History(Panel):
    """A row's value is the range of its steps, which is empty for the original. Stages of the optimiser are groups."""

    chosen = Signal(object)

    def __init__(self, document: Document, comparison: ComparisonView) -> None:
        super().__init__()
        self._document, self._comparison = document, comparison
        self.steps: list[Step] = []
        self.span: range | None = None
        self._counts, self._keys = [0], [""]
        self.rows = _StepRows(nested=True)
        self.rows.setSelectionMode(Rows.SelectionMode.ExtendedSelection)
        self.rows.setDragDropMode(Rows.DragDropMode.DragDrop)
        self.copy = tool("code", "Copy as a Python script", self.copy_script)
        fill(self, "column", bar("History", None, self.copy), self.rows)
        self._add_action("Switch on or off", "Space", self.toggle)
        self._add_action("Move up", "Alt+Up", lambda: self.move_by(-1))
        self._add_action("Move down", "Alt+Down", lambda: self.move_by(1))
        self._add_action("Remove", "Del", self.remove)
        self._add_action("Pin its time as the baseline", "", self._pin)
        self.rows.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.rows.customContextMenuRequested.connect(self._show_menu)
        self.rows.itemSelectionChanged.connect(self._choose)
        self.rows.itemClicked.connect(lambda: None if comparison.isVisible() else self._compare())
        self.rows.dropped.connect(self._move_before)
        document.opened.connect(lambda: self._select(None))
        document.changed.connect(self._list)
        document.timed.connect(self._relabel)

    @property
    def times(self) -> dict[int, Measurement]:
        """By the length of the history."""
        states = self._document.sheet.times.states
        return {count: states[key] for count, key in enumerate(self._keys) if key in states}

    def number_of(self, position: int) -> int:
        """Of an applied step in the graph's history."""
        return self._counts[position + 1]

    def key_before(self, position: int) -> str:
        return self._keys[self._counts[position]]

    def change(self, position: int, record: Record) -> None:
        steps = [*self.steps[:position], replace(self.steps[position], record=record), *self.steps[position + 1 :]]
        self._revise(f"Change {record.transformation}", steps, self.span)

    def toggle(self) -> None:
        if span := self.span:
            enabled = not any(self.steps[at].enabled for at in span)
            steps = [replace(step, enabled=enabled) if at in span else step for at, step in enumerate(self.steps)]
            self._revise(f"Switch {'on' if enabled else 'off'} {self._title(span)}", steps, span)

    def remove(self) -> None:
        if span := self.span:
            self._revise(f"Remove {self._title(span)}", self.steps[: span.start] + self.steps[span.stop :], None)

    def move_by(self, distance: int) -> None:
        if self.span:
            self._move_before((self.span.start if distance < 0 else self.span.stop) + distance)

    def copy_script(self) -> None:
        def copy(script: str) -> None:
            QGuiApplication.clipboard().setText(script)
            self._document.told.emit("The history is on the clipboard, as a Python script.")

        job = Job(transforming.script, (self._document.current_text(),), copy)
        self._document.workers.submit("transform", "script", job)

    def _move_before(self, position: int) -> None:
        span = self.span
        if span and 0 <= position <= len(self.steps) and not span.start <= position <= span.stop:
            others = self.steps[: span.start] + self.steps[span.stop :]
            start = position - len(span) * (position > span.stop)
            steps = [*others[:start], *self.steps[span.start : span.stop], *others[start:]]
            self._revise(f"Move {self._title(span)}", steps, range(start, start + len(span)))

    def _revise(self, label: str, steps: Sequence[Step], span: range | None) -> None:
        self.span = span
        self._document.transform(label, transforming.revised, steps)

    def _pin(self) -> None:
        count = self._counts[self.span.stop if self.span else 0]
        if count in self.times:
            self._document.keep_times(True, baseline=self.times[count], baseline_key=self._keys[count])
        else:
            self._document.told.emit("This step has no time yet. Run with “Time each step”.")

    def _add_action(self, name: str, keys: str, do: Callable[[], object]) -> None:
        action = QAction(name, self, shortcut=QKeySequence(keys), shortcutContext=Qt.ShortcutContext.WidgetShortcut)
        action.triggered.connect(lambda: do())
        self.rows.addAction(action)

    def _show_menu(self, pixel: QPoint) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addActions(self.rows.actions())
        menu.popup(self.rows.mapToGlobal(pixel))

    def _list(self) -> None:
        graph, steps = self._document.graph, steps_of(self._document.graph)
        self._counts, self._keys = applied_counts(steps), state_keys(graph, graph.history)
        self.setVisible(bool(steps))
        if steps != self.steps:
            has_grown, self.steps = len(steps) > len(self.steps), steps
            self._fill(has_grown)
            self._select(None if has_grown or (self.span and self.span.stop > len(steps)) else self.span)

    def _fill(self, show_the_end: bool) -> None:
        opened = {row_of(item).title for item in self.rows.all_items() if item.isExpanded()}
        scrolled, latest = self.rows.verticalScrollBar().value(), self._latest()
        self.rows.blockSignals(True)
        self.rows.clear()
        self.rows.add(self._row(range(0), latest))
        for stage, members in groupby(range(len(self.steps)), lambda at: self.steps[at].record.stage):
            positions = list(members)
            group = self.rows.add(self._group(range(positions[0], positions[-1] + 1), latest)) if stage else None
            for at in positions:
                self.rows.add(self._row(range(at, at + 1), latest), group)
            if group:
                group.setExpanded(stage in opened or any(self.steps[at].failure for at in positions))
        self.rows.setRootIsDecorated(any(step.record.stage for step in self.steps))
        self.rows.blockSignals(False)
        self.rows.doItemsLayout()
        self.rows.verticalScrollBar().setValue(self.rows.verticalScrollBar().maximum() if show_the_end else scrolled)

    def _select(self, span: range | None) -> None:
        items = [item for item in self.rows.all_items() if span and row_of(item).value == span]
        self.rows.blockSignals(True)
        self.rows.clearSelection()
        for item in items[-1:]:
            self.rows.setCurrentItem(item)
        self.rows.blockSignals(False)
        self.span = span if items else None
        self.chosen.emit(self.span)

    def _relabel(self) -> None:
        latest = self._latest()
        for item in self.rows.all_items():
            set_row(item, (self._group if item.childCount() else self._row)(row_of(item).value, latest))

    def _latest(self) -> dict[int, float]:
        """The times that were taken under the same conditions as the last one."""
        last = self._document.measurement or next(reversed(dict(self._document.sheet.times.states).values()), None)
        return {count: m.seconds for count, m in self.times.items() if last and m.conditions == last.conditions}

    def _row(self, span: range, latest: dict[int, float]) -> Row:
        if not span:
            return self._timed(Row("Original", "before any step", colour="plain", value=span), latest)
        step = self.steps[span.start]
        record, settings = step.record, _settings(step.record)
        tip = f"{record.transformation}({settings})\nat {record.summary}\n{step.failure}".strip()
        row = Row(f"{span.stop}. {record.transformation}", settings or record.summary, tip=tip, value=span)
        if not step.is_applied:
            return replace(row, detail=step.failure or "off", colour="bad" if step.failure else "border", style="muted")
        return self._timed(replace(row, colour="accent"), latest)

    def _group(self, span: range, latest: dict[int, float]) -> Row:
        steps, name = self.steps[span.start : span.stop], self.steps[span.start].record.stage
        why, is_on = STAGES[name].why if name in STAGES else "", any(step.enabled for step in steps)
        colour = "bad" if any(step.failure for step in steps) else "accent" if is_on else "border"
        row = Row(name, why, counted(len(span), "step"), colour, "frame", "plain" if is_on else "muted", 0, why, span)
        return self._timed(row, latest) if any(step.is_applied for step in steps) else row

    def _timed(self, row: Row, latest: dict[int, float]) -> Row:
        count = self._counts[min(row.value.stop, len(self._counts) - 1)]
        measurement = self._document.sheet.times.states.get(self._keys[count])
        if measurement is None:
            return row
        text, tip = seconds_text(measurement.seconds), f"{row.tip}\nTimed on {measurement.conditions}".strip()
        if count not in latest:
            return replace(row, remark=f"({text})", tip=tip)
        is_baseline = self._keys[count] == self._document.sheet.times.baseline_key
        return replace(
            row, remark="baseline · " * is_baseline + text, share=latest[count] / max(latest.values()), tip=tip
        )

    def _title(self, span: range) -> str:
        return self.steps[span.start].record.transformation if len(span) == 1 else counted(len(span), "step")

    def _name(self, position: int) -> str:
        return f"step {position}, {self.steps[position - 1].record.transformation}" if position else "the original"

    def _choose(self) -> None:
        spans: list[range] = self.rows.chosen()
        self.span = spans[0] if len(spans) == 1 else None
        self.chosen.emit(self.span)
        self._compare()

    def _compare(self) -> None:
        spans, text = sorted(self.rows.chosen(), key=lambda span: span.stop), self._document.text
        first, last = (spans[0].stop if len(spans) > 1 else spans[0].start, spans[-1].stop) if spans else (0, 0)
        if not text or not spans or (last and self._counts[first] == self._counts[last]):
            self._document.workers.cancel("compare")
            self._comparison.closed.emit()
            return
        title = f"Steps {first + 1} to {last}" if last - first > 1 else f"Step {last}" if last else "The original"
        names, accept = (
            (self._name(first), self._name(last)),
            None if last == len(self.steps) else lambda: self._go_back(last),
        )

        def show(comparison: transforming.Comparison) -> None:
            self._comparison.show_comparison(comparison, title, names, "Continue from here", accept)

        arguments = text, self._counts[first], self._counts[last]
        job = Job(transforming.compare_steps, arguments, show, title="Replaying the history")
        self._document.workers.submit("transform", "compare", job)

    def _go_back(self, position: int) -> None:
        self._document.transform(f"Go back to {self._name(position)}", transforming.text_at, self._counts[position])


def _settings(record: Record) -> str:
    """The parameters that are not at their defaults."""
    usual = _defaults(record.transformation)
    changed = {name: value for name, value in record.parameters.items() if value != usual.get(name)}
    return to_text(changed)


@cache
def _defaults(transformation: str) -> dict[str, Any]:
    cls = catalog().get(transformation)
    return dict(to_plain(cls())) if cls else {}
