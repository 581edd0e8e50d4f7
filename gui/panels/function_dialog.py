"""Ask which function of a module to open, and for example arguments where it has no annotations."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QDialog, QWidget

from sdflow.gui.panels.forms import Form, Section, Slot
from sdflow.gui.panels.widgets import Choice, button, fill, label, row
from sdflow.gui.work.opening import Function

_USUAL = "float32[256, 256]"


class FunctionDialog(QDialog):
    def __init__(
        self, parent: QWidget, module: str, functions: Sequence[Function], earlier: Mapping[str, Mapping[str, str]]
    ) -> None:
        """`earlier` has the examples that each function was last opened on."""
        super().__init__(parent)
        self.setWindowTitle(f"Open a function of {module}")
        self.setMinimumWidth(420)
        self._functions, self._earlier, self._typed = functions, earlier, dict[str, str]()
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

    @property
    def examples(self) -> dict[str, str]:
        """A default that was left as it is may be any expression, so the function supplies it."""
        defaults = self._functions[self.choice.currentIndex()].defaults
        return {name: text for name, text in self._typed.items() if text != defaults.get(name)}

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Enter goes on to the next example, and opens the function after the last."""
        later = itertools.dropwhile(lambda name: not self.form.editor(name).hasFocus(), self._typed)
        following = next(itertools.islice(later, 1, None), None)
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and following:
            self.form.editor(following).setFocus(Qt.FocusReason.TabFocusReason)
        else:
            super().keyPressEvent(event)

    def accept(self) -> None:
        self.setFocus()  # commits the field that is being typed in
        super().accept()

    def _ask(self) -> None:
        function = self._functions[self.choice.currentIndex()]
        self._typed = {name: function.defaults.get(name, _USUAL) for name in function.parameters if function.untyped}
        self._typed |= {name: text for name, text in self._earlier[function.name].items() if name in self._typed}
        asking = "Give an example of each argument, like float32[64, 128], csr float64[900, 900] or 0.5."
        self._hint.setText(f"{asking if self._typed else 'Its annotations give the types.'} Opening runs the module.")
        self.form.show_sections(lambda: [Section("", map(self._slot, self._typed))])

    def _slot(self, name: str) -> Slot:
        return Slot(name, str, lambda: self._typed[name], lambda text: self._typed.update({name: text}), title=name)
