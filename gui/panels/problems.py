"""What is wrong with the graph, kept current while it is edited."""

from __future__ import annotations

from PySide6.QtCore import Signal

from sdflow.errors import Refusal
from sdflow.gui.model.document import Document
from sdflow.gui.panels.rows import Row, Rows
from sdflow.gui.work import checking
from sdflow.gui.work.pool import Job


def culprits(refusal: Refusal) -> tuple[int, ...]:
    """The ids of the elements at fault, those of the witness first."""
    touches = (refusal.witness.first, refusal.witness.second) if refusal.witness else ()
    return tuple(dict.fromkeys(filter(None, (*(touch.element_id for touch in touches), *refusal.element_ids))))


class Problems(Rows):
    found = Signal(object)

    def __init__(self, document: Document) -> None:
        super().__init__("No problems.")
        self._document = document
        self.problems: list[Refusal] = []
        document.opened.connect(lambda: self._show([]))
        document.settled.connect(self._validate)
        self.itemSelectionChanged.connect(self._jump)
        self.itemClicked.connect(self._jump)

    def _validate(self) -> None:
        job = Job(checking.find_problems, (self._document.text,), self._show, title="Validating")
        self._document.workers.submit("check", "problems", job)

    def _show(self, problems: list[Refusal]) -> None:
        self.problems = problems
        self.clear()
        for problem in problems[: checking.MOST_LISTED]:
            detail = " ".join(filter(None, (str(problem.witness or ""), problem.remedy)))
            self.add(Row(problem.reason, detail, str(problem.location or ""), "bad", tip=str(problem), value=problem))
        self.found.emit(problems)

    def _jump(self) -> None:
        for problem in self.chosen():
            self._document.select(problem.element_ids[:1])
            self._document.lit.emit(culprits(problem))
