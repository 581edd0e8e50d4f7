"""Read-only source text with line numbers, syntax colours and marked lines."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from PySide6.QtCore import QEvent, QRect, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QTextBlock,
    QTextCharFormat,
    QTextCursor,
    QTextFormat,
    QTextLayout,
)
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit, QWidget

from sdflow.files.pictures.style import mix
from sdflow.gui.canvas.pen import mono_font
from sdflow.gui.look import look
from sdflow.gui.panels.widgets import mono
from sdflow.gui.units import quoted

_MOST_MARKED = 400
_LONGEST_COLOURED = 2000
_COLOURS = (
    ("Token.Comment.Preproc", "branch"),
    ("Token.Comment", "muted"),
    ("Token.Keyword.Type", "gpu_cluster"),
    ("Token.Keyword", "register"),
    ("Token.Operator.Word", "register"),
    ("Token.Name.Builtin", "gpu_thread"),
    ("Token.Name.Function", "cpu_thread"),
    ("Token.Name.Decorator", "loop"),
    ("Token.Literal.Number", "gpu_shared"),
    ("Token.Literal.String", "gpu_global"),
    ("Token.Generic.Inserted", "good"),
    ("Token.Generic.Deleted", "bad"),
    ("Token.Generic.Subheading", "muted"),
)


@cache
def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language)


@lru_cache(maxsize=4096)
def _spans(line: str, language: str) -> list[tuple[int, int, str]]:
    spans = []
    for start, token, text in _lexer(language).get_tokens_unprocessed(line[:_LONGEST_COLOURED] + "\n"):
        if colour := next((colour for prefix, colour in _COLOURS if str(token).startswith(prefix)), None):
            spans.append((start, len(text), colour))
    return spans


class SourceText(QPlainTextEdit):
    """Lines are coloured when they first come into view, so a long text opens at once."""

    line_chosen = Signal(int, int)
    """A line counted from 1, and a column."""

    def __init__(self) -> None:
        super().__init__(readOnly=True)
        self.language = "python"
        self.marked: list[int] = []
        self._paint_round = 0
        self._gutter = _Gutter(self)
        mono(self).setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.setTextInteractionFlags(self.textInteractionFlags() | Qt.TextInteractionFlag.TextSelectableByKeyboard)
        self.updateRequest.connect(lambda: self._gutter.update())

    def show_text(self, text: str, language: str, empty: str = "") -> None:
        self.language = language
        self.setLineWrapMode(self.LineWrapMode.WidgetWidth if language == "text" else self.LineWrapMode.NoWrap)
        self.setPlaceholderText(quoted(empty))
        if text != self.toPlainText():
            position = self.verticalScrollBar().value()
            self.setPlainText(text)
            self.verticalScrollBar().setValue(position)
        width = 20 + 7 * max(len(str(self.blockCount())), 2) if text else 8
        self.setViewportMargins(width, 2, 0, 0)
        self._gutter.setGeometry(0, 2, width, self.height())

    def mark(self, lines: Iterable[int], scroll: bool = True) -> None:
        self.marked = sorted(set(lines))[:_MOST_MARKED]
        selections = []
        for line in self.marked:
            selection: Any = QTextEdit.ExtraSelection()
            selection.cursor = QTextCursor(self.document().findBlockByNumber(line - 1))
            selection.format.setBackground(QColor(mix(look().panel, look().accent, 0.14)))
            selection.format.setProperty(QTextFormat.Property.FullWidthSelection, True)
            selections.append(selection)
        self.setExtraSelections(selections)
        seen = [block.blockNumber() + 1 for block in self.blocks_in_view()]
        if scroll and self.marked and not {self.marked[0], min(self.marked[-1], self.marked[0] + 12)} <= set(seen[:-1]):
            self.verticalScrollBar().setValue(self.marked[0] - 4)

    def find_next(self, words: str, backwards: bool = False, from_here: bool = False) -> str:
        """Select the next occurrence, going round at the end. Returns which of how many it is."""
        starts = [match.start() for match in re.finditer(re.escape(words), self.toPlainText(), re.IGNORECASE)]
        cursor = self.textCursor()
        if not words or not starts:
            cursor.clearSelection()
            self.setTextCursor(cursor)
            return "none" * bool(words)
        at = (bisect_left(starts, cursor.selectionStart() + (not from_here and not backwards)) - backwards) % len(
            starts
        )
        cursor.setPosition(starts[at])
        cursor.setPosition(starts[at] + len(words), QTextCursor.MoveMode.KeepAnchor)
        self.setTextCursor(cursor)
        self.centerCursor()
        return f"{at + 1} of {len(starts)}"

    def blocks_in_view(self) -> list[QTextBlock]:
        blocks, block = [], self.firstVisibleBlock()
        for _ in range(self.viewport().height() // self.fontMetrics().height() + 1):
            if block.isValid():
                blocks.append(block)
                block = block.next()
        return blocks

    def top_of(self, block: QTextBlock) -> int:
        return round(self.blockBoundingGeometry(block).translated(self.contentOffset()).top())

    def paintEvent(self, event: QPaintEvent) -> None:
        for block in self.blocks_in_view():
            if block.userState() != self._paint_round:
                block.setUserState(self._paint_round)
                block.layout().setFormats([_format(*span) for span in _spans(block.text(), self.language)])
                self.document().markContentsDirty(block.position(), block.length())
        super().paintEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and hasattr(self, "marked"):
            self._paint_round += 1
            self.mark(self.marked, scroll=False)
        super().changeEvent(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._gutter.resize(self._gutter.width(), self.viewport().height())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        self._announce()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        super().keyPressEvent(event)
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            self._announce()

    def _announce(self) -> None:
        cursor = self.textCursor()
        if not cursor.hasSelection():
            self.line_chosen.emit(cursor.blockNumber() + 1, cursor.positionInBlock())


def _format(start: int, length: int, colour: str) -> QTextLayout.FormatRange:
    style = QTextCharFormat()
    style.setForeground(QColor(look().colour(colour)))
    span: Any = QTextLayout.FormatRange()
    span.start, span.length, span.format = start, length, style
    return span  # type: ignore[no-any-return]


class _Gutter(QWidget):
    def __init__(self, text: SourceText) -> None:
        super().__init__(text)
        self._text = text

    def paintEvent(self, event: QPaintEvent) -> None:
        text, colours = self._text, look()
        with QPainter(self) as painter:
            painter.setFont(mono_font(10))
            for block in text.blocks_in_view() if not text.document().isEmpty() else ():
                number = block.blockNumber() + 1
                painter.setPen(
                    QColor(colours.accent if number in text.marked else mix(colours.panel, colours.muted, 0.65))
                )
                area = QRect(0, text.top_of(block), self.width() - 9, text.fontMetrics().height())
                painter.drawText(area, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter, str(number))
