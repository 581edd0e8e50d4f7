"""Ask for an expression in tensor index notation, with its formats and its schedule."""

from __future__ import annotations

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QLineEdit, QPlainTextEdit, QWidget

from sdflow.gui.panels.widgets import button, fill, label, mono, row


class ExpressionDialog(QDialog):
    """It stays until the graph opens, so that a mistake can be mended in place."""

    submitted = Signal(str, str, str)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("New from index notation")
        self.setMinimumWidth(560)
        self.expression = mono(QLineEdit("y(i) = A(i,j) * x(j)"))
        self.formats = mono(QLineEdit("A:ds", placeholderText="such as A:csr B:ds:1,0 C:sss"))
        self.schedule = mono(
            QPlainTextEdit(placeholderText="such as split(i,i0,i1,32), parallelize(i0,CPUThread,NoRaces)")
        )
        self.schedule.setTabChangesFocus(True)
        self.schedule.setFixedHeight(84)
        self.complaint = mono(label(role="bad", wrap=True))
        accept = button("Open", self._submit, "primary")
        fields = {"Expression": self.expression, "Formats": self.formats, "Schedule": self.schedule}
        parts = (part for title, field in fields.items() for part in (label(title, "heading"), field))
        answers = row(None, button("Cancel", self.reject), accept)
        fill(self, "column", *parts, self.complaint, None, answers, margin=16, gap=8)
        accept.setDefault(True)

    def _submit(self) -> None:
        self.complaint.clear()
        self.submitted.emit(self.expression.text(), self.formats.text(), self.schedule.toPlainText())
