"""One step of the history: its parameters, and a sweep over one of them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from PySide6.QtWidgets import QCheckBox

from sdflow.errors import SdflowError
from sdflow.gui.model import sweeps
from sdflow.gui.model.document import Document
from sdflow.gui.model.times import SweptValue
from sdflow.gui.panels.forms import Form, Section, Slot, caption
from sdflow.gui.panels.history import History
from sdflow.gui.panels.manual import described
from sdflow.gui.panels.plots import SweepPlot
from sdflow.gui.panels.run import Run
from sdflow.gui.panels.widgets import Choice, Line, Panel, button, column, fill, label, mono, row, scrolled, tool
from sdflow.gui.units import counted
from sdflow.gui.work import searching
from sdflow.gui.work.pool import Job
from sdflow.ir.plain import to_plain
from sdflow.transformations import Recipe, Transformation, catalog
from sdflow.transformations.auto.stages import STAGES


class StepPanel(Panel):
    def __init__(self, document: Document, history: History, runner: Run) -> None:
        super().__init__()
        self._document, self._history, self._runner = document, history, runner
        self._step: Transformation[Any] | None = None
        self._position = 0
        self._title, self._about = label(role="title"), label(role="muted", wrap=True)
        self.failure, self.form, self.enabled = label(role="bad", wrap=True), Form(), QCheckBox("On")
        tools = (
            tool("fold", "Move up  (Alt+Up)", lambda: history.move_by(-1)),
            tool("unfold", "Move down  (Alt+Down)", lambda: history.move_by(1)),
            tool("close", "Remove  (Del)", history.remove),
        )
        self.parameter, self.values, self.plot = Choice(), mono(Line()), SweepPlot()
        self.values.setToolTip("Values between commas, or tuples between semicolons: 16, 32; 32, 32")
        self.start, self.take = button("Sweep", self.sweep), button("Take the best", self._take_the_best, "primary")
        self._complaint = label(role="bad", wrap=True)
        asking = row(self.parameter, self.values), row(self.start, None, self.take)
        self._sweeping = column(label("Sweep", "heading"), *asking, self._complaint, self.plot, gap=7)
        self._sweeping.setContentsMargins(0, 8, 0, 0)
        heading = row(self._title, None, self.enabled, *tools, gap=2)
        parts = heading, self._about, self.failure, self.form, self._sweeping, None
        fill(self, "column", scrolled(column(*parts, margin=11, gap=9)))
        self.enabled.clicked.connect(history.toggle)
        self.parameter.activated.connect(self._suggest)
        self.values.returnPressed.connect(self.sweep)
        self.plot.picked.connect(self._take)
        history.chosen.connect(self._show)
        document.timed.connect(self._show_points)

    def _show(self, span: range | None) -> None:
        if not span:
            self._step = None
            return
        steps = self._history.steps[span.start : span.stop]
        record, was = steps[0].record, (self._position, type(self._step))
        is_one = len(span) == 1 and record.transformation in catalog()
        self._position, self._step = span.start, Recipe((record,)).steps()[0] if is_one else None
        self._title.setText(f"{span.stop}. {record.transformation}" if len(span) == 1 else record.stage)
        why = STAGES[record.stage].why if record.stage in STAGES else ""
        about = (described(record.transformation).summary, f"At {record.summary}") if is_one else ()
        self._about.setText("\n".join(filter(None, about or (why, counted(len(span), "step")))))
        self.failure.setText("\n".join(step.failure for step in steps if step.failure))
        self.failure.setVisible(bool(self.failure.text()))
        self.enabled.setChecked(any(step.enabled for step in steps))
        self._complaint.hide()
        names = sweeps.parameters_of(self._step) if self._step and steps[0].is_applied else []
        self._sweeping.setVisible(bool(names))
        if self._step and was == (self._position, type(self._step)):
            self.form.refresh()
        else:
            self.form.show_sections(self._sections)
            self.parameter.clear()
            for name in sweeps.parameters_of(self._step) if self._step else ():
                self.parameter.addItem(caption(name), name)
            self._suggest()
        self._show_points()

    def _sections(self) -> list[Section]:
        cls = type(self._step)
        return [Section("", Slot("", cls, lambda: self._step, self._set_step).fields(cls))] if self._step else []

    def _set_step(self, step: Transformation[Any]) -> None:
        self._step, record = step, self._history.steps[self._position].record
        self._history.change(self._position, replace(record, parameters=to_plain(step)))

    @property
    def _key(self) -> str:
        return f"{self._history.key_before(self._position)} {type(self._step).__name__} {self.parameter.currentData()}"

    @property
    def points(self) -> tuple[SweptValue, ...]:
        is_shown = self._step is not None and self._position < len(self._history.steps)
        return self._document.sheet.times.sweeps.get(self._key, ()) if is_shown else ()

    def _suggest(self) -> None:
        if self._step and (name := self.parameter.currentData()):
            earlier = "; ".join(point.text for point in self.points)
            self.values.setText(earlier or sweeps.suggestion(self._step, name))
            self.values.setCursorPosition(0)
            self._show_points()

    def _show_points(self) -> None:
        name = self.parameter.currentData()
        self.plot.show_points(self.points, sweeps.current_text(self._step, name) if self._step and name else "")
        self.take.setVisible(any(point.seconds for point in self.points))

    def sweep(self) -> None:
        assert self._step is not None
        document, key, name, points = self._document, self._key, self.parameter.currentData(), list[SweptValue]()

        def keep(swept: searching.Swept) -> None:
            points.append(swept.value)
            times = document.sheet.times
            states = {swept.key: swept.measurement} if swept.measurement and swept.key not in times.states else {}
            document.keep_times(True, sweeps={**times.sweeps, key: tuple(points)}, states={**times.states, **states})

        try:
            values = sweeps.parsed(self._step, name, self.values.text())
            arguments = document.current_text(), self._runner.request(), self._history.number_of(self._position)
        except SdflowError as error:
            self._complaint.setText(str(error))
            self._complaint.show()
            return
        self._complaint.hide()
        self._runner.submit(Job(searching.sweep, (*arguments, name, values), keep, title=f"Sweeping {name}"))

    def _take_the_best(self) -> None:
        self._take(min((point for point in self.points if point.seconds), key=lambda point: point.seconds or 0).text)

    def _take(self, text: str) -> None:
        assert self._step is not None
        name = self.parameter.currentData()
        self._set_step(replace(self._step, **{name: sweeps.parsed(self._step, name, f"{text};")[0]}))
