"""What is wrong with the graph, and what makes it slow, kept current while it is edited."""

from __future__ import annotations

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from sdflow.analysis.advice import Advice
from sdflow.errors import Refusal
from sdflow.gui.canvas.overlays import Overlays
from sdflow.gui.model.document import Document
from sdflow.gui.panels.rows import Row, Rows
from sdflow.gui.panels.widgets import button, row, tip
from sdflow.gui.work import checking, transforming
from sdflow.gui.work.pool import Job


def culprits(refusal: Refusal) -> tuple[int, ...]:
    """The ids of the elements at fault, those of the witness first."""
    touches = (refusal.witness.first, refusal.witness.second) if refusal.witness else ()
    return tuple(dict.fromkeys(filter(None, (*(touch.element_id for touch in touches), *refusal.element_ids))))


class Problems(Rows):
    """Advice is for a valid graph, so it is looked for once there are no problems."""

    counted = Signal(int)

    def __init__(self, document: Document, overlays: Overlays) -> None:
        super().__init__("No problems, and no advice.")
        self._document, self._overlays = document, overlays
        self.advice: list[Advice] = []
        document.opened.connect(lambda: self._show([]))
        document.changed.connect(self._outdate)
        document.settled.connect(self._validate)
        overlays.resized.connect(self._validate)
        self.itemSelectionChanged.connect(self._jump)
        self.itemClicked.connect(self._jump)

    def _outdate(self) -> None:
        self._document.workers.cancel("advice")
        if self.advice:
            self._show([])

    def _validate(self) -> None:
        if self._document.text:
            job = Job(checking.find_problems, (self._document.text,), self._take, title="Validating")
            self._document.workers.submit("check", "problems", job)

    def _take(self, problems: list[Refusal]) -> None:
        self._show(problems)
        if not problems and self._document.text:
            job = Job(checking.find_advice, (self._document.text, self._overlays.sizes), self._advise)
            self._document.workers.submit("advice", "advice", job)

    def _show(self, problems: list[Refusal]) -> None:
        self._document.problems, self.advice = problems, []
        self.clear()
        for problem in problems[: checking.MOST_LISTED]:
            detail = " ".join(filter(None, (str(problem.witness or ""), problem.remedy)))
            self.add(Row(problem.reason, detail, str(problem.location or ""), "bad", tip=str(problem), value=problem))
        self._announce()

    def _advise(self, advice: Advice) -> None:
        self.advice.append(advice)
        place = ", ".join(filter(None, (advice.kernel, str(advice.location or ""))))
        title = f"{advice.kind[0].upper()}{advice.kind[1:]}: {advice.finding}"
        item = self.add(Row(title, advice.remedy, place, "warm", tip=str(advice), value=advice))
        if advice.mends:
            self.setItemWidget(item, 0, self._mender(advice))
        self._announce()

    def _mender(self, advice: Advice) -> QWidget:
        (mend,) = advice.mends
        name = " and ".join(dict.fromkeys(step.transformation for step in mend))
        apply = button(f"Apply {name}", lambda: self._document.transform(name, transforming.mended, mend), "small")
        apply.setToolTip(tip("\n".join(map(str, mend))))
        holder = row(None, apply)
        holder.setContentsMargins(0, 18, 8, 0)
        return holder

    def _announce(self) -> None:
        self._overlays.set_findings(self._document.problems, self.advice)
        self.counted.emit(len(self._document.problems) + len(self.advice))

    def _jump(self) -> None:
        for finding in self.chosen():
            self._document.select(finding.element_ids[:1], reveal=isinstance(finding, Advice))
            self._document.lit.emit(culprits(finding) if isinstance(finding, Refusal) else ())
