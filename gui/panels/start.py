"""The first screen: a new graph, a file, a recent one, or a sample."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QGridLayout, QLabel, QPushButton, QWidget

from sdflow.gui.look import LOOKS
from sdflow.gui.look.icons import icon
from sdflow.gui.panels.rows import Row, Rows, row_of
from sdflow.gui.panels.widgets import button, column, fill, label, row, with_role
from sdflow.gui.work.opening import defined_by

EXAMPLES = Path(__file__).parents[1] / "examples.py"
_COLUMNS, _WIDTH = 3, 780


def examples() -> dict[str, str]:
    """The captions of the samples, by name."""
    body = ast.parse(EXAMPLES.read_text()).body
    return {
        name: ast.get_docstring(node if isinstance(node, ast.FunctionDef) else ast.Module(body[at + 1 :], [])) or ""
        for at, node in enumerate(body)
        if (name := defined_by(node))
    }


class StartScreen(QWidget):
    chosen = Signal(str)

    def __init__(self, new: Callable[[], object], browse: Callable[[], object]) -> None:
        super().__init__()
        emblem = QLabel()
        emblem.setPixmap(icon("brand", LOOKS["dark"].accent).pixmap(48, 48))
        name = column(label("sdflow", "brand"), label("See, edit, transform and run dataflow graphs.", "lead"), gap=0)
        heading = row(emblem, name, None, button("Open…", browse), button("New graph", new, "primary"), gap=12)
        heading.setContentsMargins(0, 0, 0, 26)
        self.recent = Rows("Files that you open or save are listed here.")
        self.recent.setFixedHeight(120)
        self.recent.setCursor(Qt.CursorShape.PointingHandCursor)
        self.recent.itemClicked.connect(lambda item: self.chosen.emit(row_of(item).value))
        self.recent.itemActivated.connect(lambda item: self.chosen.emit(row_of(item).value))
        sheet = with_role(column(self.recent, margin=4), "sheet")
        page = column(heading, label("Samples", "heading"), self._cards(), label("Recent", "heading"), sheet, gap=10)
        page.setFixedWidth(_WIDTH)
        fill(with_role(self, "start"), "column", None, row(None, page, None), None)

    def show_recent(self, places: Sequence[str]) -> None:
        self.recent.clear()
        for place in places:
            self.recent.add(Row(Path(place).name, remark=str(Path(place).parent)[-70:], tip=place, value=place))

    def _cards(self) -> QWidget:
        holder = QWidget()
        grid = QGridLayout(holder)
        grid.setContentsMargins(0, 0, 0, 18)
        grid.setSpacing(10)
        for position, (name, caption) in enumerate(examples().items()):
            grid.addWidget(self._card(name, caption), *divmod(position, _COLUMNS))
        return holder

    def _card(self, name: str, caption: str) -> QPushButton:
        card = button("", partial(self.chosen.emit, f"{EXAMPLES}:{name}"), "card")
        card.setObjectName(name)
        card.setAccessibleName(name)
        card.setFixedHeight(76)
        card.setCursor(Qt.CursorShape.PointingHandCursor)
        text = label(caption.removesuffix("."), "muted")
        text.setWordWrap(True)
        return fill(card, "column", label(name, "title"), text, None, margin=13, gap=4)
