"""Tabs that give their room back, and the tabs of the open graphs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSplitter, QStackedWidget, QTabBar, QTabWidget, QWidget

from sdflow.gui.look.icons import neutral_icon
from sdflow.gui.model.document import Document, Sheet
from sdflow.gui.panels.widgets import tabs, tool

_STRIP, _UNLIMITED = 30, (1 << 24) - 1


class FoldingTabs(QTabWidget):
    """Folded, only the row of tabs is left. A click on the current tab folds or unfolds it."""

    unfolded = Signal(bool)

    def __init__(self, height: int, **pages: QWidget) -> None:
        super().__init__()
        self._height, self.is_open = height, True
        self._arrow = tool("unfold", "Fold or unfold  (Ctrl+J)", lambda: self.set_open(not self.is_open))
        tabs(self, **pages).setCornerWidget(self._arrow)
        self.tabBarClicked.connect(lambda at: self.set_open(at != self.currentIndex() or not self.is_open))
        self.set_open(False)

    def show_page(self, page: QWidget) -> None:
        self.setCurrentWidget(page)
        self.set_open(True)

    def set_open(self, is_open: bool) -> None:
        if is_open == self.is_open:
            return
        splitter = self.parent()
        self.is_open, self._height = is_open, self.height() if self.isVisible() and not is_open else self._height
        self.setMinimumHeight(5 * _STRIP if is_open else _STRIP)
        self.setMaximumHeight(_UNLIMITED if is_open else _STRIP)
        for pages in self.findChildren(QStackedWidget):
            pages.setVisible(is_open)
        self._arrow.setIcon(neutral_icon("unfold" if is_open else "fold"))
        if isinstance(splitter, QSplitter):
            own = self._height if is_open else _STRIP
            splitter.setSizes([splitter.height() - own, own])
        self.unfolded.emit(is_open)


class SheetTabs(QTabBar):
    """They show while more than one graph is open."""

    def __init__(self, document: Document, close: Callable[[Sheet], None]) -> None:
        super().__init__(expanding=False, drawBase=False)
        self.setObjectName("sheets")
        self.hide()
        self._document, self._close = document, close
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.currentChanged.connect(lambda at: document.show(document.sheets[at]))
        for signal in (document.changed, document.saved, document.timed):
            signal.connect(self._follow)

    def step(self, distance: int) -> None:
        self.setCurrentIndex((self.currentIndex() + distance) % self.count())

    def _follow(self) -> None:
        sheets = self._document.sheets
        self.blockSignals(True)
        while self.count() > len(sheets):
            self.removeTab(self.count() - 1)
        for at in range(self.count(), len(sheets)):
            closer = tool("close", "Close  (Ctrl+W)", partial(self._close_at, at))
            self.setTabButton(self.addTab(""), QTabBar.ButtonPosition.RightSide, closer)
        for at, sheet in enumerate(sheets):
            self.setTabText(at, sheet.title.replace("&", "&&") + " •" * sheet.modified)
            if sheet is self._document.sheet:
                self.setCurrentIndex(at)
        self.blockSignals(False)
        self.setVisible(len(sheets) > 1)

    def _close_at(self, position: int) -> None:
        self._close(self._document.sheets[position])
