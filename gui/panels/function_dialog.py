"""Ask which function of a module to open, and for example arguments where it has no annotations."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtWidgets import QDialog, QWidget

from sdflow.gui.panels.forms import Form, Section, Slot
from sdflow.gui.panels.widgets import Choice, button, fill, label, row
from sdflow.gui.work.opening import Function

_USUAL = "float32[256, 256]"


class FunctionDialog(QDialog):
    def __init__(self, parent: QWidget, module: str, functions: Sequence[Function]) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Open a function of {module}")
        self.setMinimumWidth(420)
        self._functions, self.examples = functions, dict[str, str]()
        self.choice, self.form = Choice(*(function.name for function in functions)), Form()
        self._hint = label(role="muted", wrap=True)
        accept = button("Open", self.accept, "primary")
        answers = row(None, button("Cancel", self.reject), accept)
        fill(
            self,
            "column",
            label("Function", "heading"),
            self.choice,
            self._hint,
            self.form,
            None,
            answers,
            margin=16,
            gap=10,
        )
        accept.setDefault(True)
        self.choice.currentIndexChanged.connect(self._ask)
        self._ask()

    def accept(self) -> None:
        self.setFocus()  # commits the field that is being typed in
        super().accept()

    def _ask(self) -> None:
        function = self._functions[self.choice.currentIndex()]
        self.examples = dict.fromkeys(function.parameters if function.untyped else (), _USUAL)
        asking = "Give an example of each argument, like float32[64, 128], csr float64[900, 900] or 0.5."
        self._hint.setText(f"{asking if self.examples else 'Its annotations give the types.'} Opening runs the module.")
        self.form.show_sections(lambda: [Section("", map(self._slot, self.examples))])

    def _slot(self, name: str) -> Slot:
        return Slot(name, str, lambda: self.examples[name], lambda text: self.examples.update({name: text}))
