"""The few widgets and layouts that all panels are made of. Text from graphs and files is always plain text."""

from __future__ import annotations

import html
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, TypeVar

from PySide6.QtCore import QEvent, QSize, Qt
from PySide6.QtGui import QKeyEvent, QKeySequence, QWheelEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFrame,
    QLabel,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSplitter,
    QStyledItemDelegate,
    QTabWidget,
    QToolButton,
    QWidget,
)

from sdflow.gui.look.icons import neutral_icon
from sdflow.gui.units import quoted

W = TypeVar("W", bound=QWidget)


def with_role(widget: W, role: str) -> W:
    """A role picks rules of the style sheet."""
    if widget.property("role") != role:
        widget.setProperty("role", role)
        widget.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        if widget.testAttribute(Qt.WidgetAttribute.WA_WState_Polished):
            widget.style().unpolish(widget)
            widget.style().polish(widget)
    return widget


def mono(widget: W) -> W:
    widget.setProperty("mono", True)
    return widget


def tip(text: str) -> str:
    return f"<p style='white-space: pre-wrap'>{html.escape(quoted(text))}</p>" if text else ""


class _Label(QLabel):
    def setText(self, text: str) -> None:
        super().setText(quoted(text))


def label(text: str = "", role: str = "", wrap: bool = False) -> QLabel:
    result = with_role(_Label(text.upper() if role == "heading" else text), role)
    result.setTextFormat(Qt.TextFormat.PlainText)
    if wrap:
        result.setWordWrap(True)
        result.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        result.setMinimumWidth(1)
    return result


def button(text: str, action: Callable[[], object], role: str = "") -> QPushButton:
    result = with_role(QPushButton(text), role)
    result.setObjectName(text)
    result.clicked.connect(lambda: action())
    return result


def tool(icon: str, name: str, action: Callable[[], object]) -> QToolButton:
    result = QToolButton()
    result.setIcon(neutral_icon(icon))
    result.setIconSize(QSize(14, 14))
    result.setToolTip(name)
    result.setAccessibleName(name)
    result.clicked.connect(lambda: action())
    return result


def search_box(placeholder: str) -> QLineEdit:
    box = QLineEdit(placeholderText=placeholder)
    box.addAction(neutral_icon("search"), QLineEdit.ActionPosition.LeadingPosition)
    return box


class Line(QLineEdit):
    """Once its text is committed, undo and redo are the document's."""

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.ShortcutOverride and not self.isModified():
            keys = QKeySequence.StandardKey
            if event.matches(keys.Undo) or event.matches(keys.Redo):
                return False
        return super().event(event)


class Choice(QComboBox):
    """Scrolling past it changes nothing."""

    def __init__(self, *items: str) -> None:
        super().__init__()
        self.addItems(items)
        self.setItemDelegate(QStyledItemDelegate(self))  # the default one ignores the style sheet
        self.setMaxVisibleItems(24)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(8)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


def fill(holder: W, direction: Literal["row", "column"], *parts: QWidget | None, margin: int = 0, gap: int = 0) -> W:
    """Lay widgets out in a holder. None is a stretch."""
    across = QBoxLayout.Direction.LeftToRight if direction == "row" else QBoxLayout.Direction.TopToBottom
    layout = QBoxLayout(across, holder)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(gap)
    for part in parts:
        if part is None:
            layout.addStretch(1)
        else:
            layout.addWidget(part)
    return holder


def row(*parts: QWidget | None, margin: int = 0, gap: int = 6) -> QWidget:
    holder = fill(QWidget(), "row", *parts, margin=margin, gap=gap)
    holder.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
    return holder


def column(*parts: QWidget | None, margin: int = 0, gap: int = 6) -> QWidget:
    return fill(QWidget(), "column", *parts, margin=margin, gap=gap)


def bar(title: str, *parts: QWidget | None) -> QWidget:
    """A panel's heading, as high as a row of tabs."""
    holder = with_role(row(label(title), *parts), "bar")
    holder.setContentsMargins(11, 0, 4, 0)
    holder.setFixedHeight(30)
    return holder


def scrolled(content: QWidget) -> QScrollArea:
    area = QScrollArea(widgetResizable=True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidget(content)
    return area


def split(direction: Literal["row", "column"], *parts: tuple[QWidget, int], elastic: int = 0) -> QSplitter:
    """Widgets with their first sizes. The one at position `elastic` takes up changes of the window's size."""
    splitter = QSplitter(Qt.Orientation.Horizontal if direction == "row" else Qt.Orientation.Vertical)
    splitter.setHandleWidth(1)
    splitter.setChildrenCollapsible(False)
    for widget, _ in parts:
        splitter.addWidget(widget)
    splitter.setStretchFactor(elastic, 1)
    splitter.setSizes([size for _, size in parts])
    return splitter


def tabs(holder: QTabWidget, /, **pages: QWidget) -> QTabWidget:
    holder.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
    holder.tabBar().setFixedHeight(30)
    for title, page in pages.items():
        holder.addTab(page, title)
    return holder


class Panel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        with_role(self, "panel")


class Notice(QWidget):
    """A strip with a message and some answers, which never blocks the window."""

    def __init__(self) -> None:
        super().__init__()
        self.message, self._answers = label(wrap=True), row()
        self.message.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        fill(self, "row", self.message, self._answers, tool("close", "Dismiss", self.hide), margin=6, gap=8)
        self.setContentsMargins(8, 0, 0, 0)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self.hide()

    def say(self, text: str, answers: Mapping[str, Callable[[], object]] | None = None, role: str = "notice") -> None:
        self.message.setText("\n".join(line[:400] for line in text.splitlines()[:8]))
        layout = self._answers.layout()
        assert layout is not None
        for old in self._answers.findChildren(QPushButton):
            old.setParent(None)
            old.deleteLater()
        for answer, action in (answers or {}).items():
            layout.addWidget(button(answer, partial(self._answer, action)))
        with_role(self, role).show()

    def _answer(self, action: Callable[[], object]) -> None:
        self.hide()
        action()
