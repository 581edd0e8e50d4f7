"""The one kind of list in the editor: rows with a coloured mark, a title, a detail and a remark on the right."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontMetrics, QPainter, QPaintEvent
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem, QTreeWidget, QTreeWidgetItem

from sdflow.files.pictures.style import mix, printable
from sdflow.gui.canvas.pen import QtPen, faded, mono_font
from sdflow.gui.look import look
from sdflow.gui.panels.widgets import tip
from sdflow.gui.units import quoted

_ROLE = Qt.ItemDataRole.UserRole
_LINE, _DETAIL_LINE = 23, 14
_LONGEST_BAR = 48
_MARKS = {
    # mark: (width, height, radius)
    "pill": (14, 9, 4.5),
    "box": (13, 10, 1.5),
    "frame": (13, 12, 2.5),
    "dot": (7, 7, 3.5),
}


@dataclass(frozen=True)
class Row:
    """`colour` is a tone or a colour of the look. `share` draws a bar of that length behind the remark."""

    title: str
    detail: str = ""
    remark: str = ""
    colour: str = ""
    mark: Literal["pill", "box", "frame", "dot"] = "dot"
    style: Literal["plain", "code", "heading", "muted"] = "plain"
    share: float = 0
    tip: str = ""
    value: Any = None


def row_of(item: QTreeWidgetItem) -> Row:
    row: Row = item.data(0, _ROLE)
    return row


def set_row(item: QTreeWidgetItem, row: Row) -> None:
    item.setData(0, _ROLE, row)
    item.setText(0, row.title)
    item.setToolTip(0, tip(row.tip))
    if row.style == "heading":
        item.setFlags(Qt.ItemFlag.ItemIsEnabled)


class Rows(QTreeWidget):
    """`empty` is shown while there are no rows."""

    def __init__(self, empty: str = "", nested: bool = False) -> None:
        super().__init__()
        self.empty = empty
        self.setHeaderHidden(True)
        self.setIndentation(17 if nested else 0)
        self.setVerticalScrollMode(QTreeWidget.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setItemDelegate(_RowPainter(self))

    def add(self, row: Row, parent: QTreeWidgetItem | None = None) -> QTreeWidgetItem:
        item = QTreeWidgetItem()
        set_row(item, row)
        (parent or self.invisibleRootItem()).addChild(item)
        return item

    def all_items(self, parent: QTreeWidgetItem | None = None) -> Iterator[QTreeWidgetItem]:
        parent = parent or self.invisibleRootItem()
        for position in range(parent.childCount()):
            if child := parent.child(position):
                yield child
                yield from self.all_items(child)

    def chosen(self) -> list[Any]:
        return [row_of(item).value for item in self.selectedItems()]

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.topLevelItemCount():
            with QPainter(self.viewport()) as painter:
                painter.setPen(QColor(look().muted))
                area = self.viewport().rect().adjusted(18, 0, -18, 0)
                painter.drawText(area, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.empty)


class _RowPainter(QStyledItemDelegate):
    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        row: Row = index.data(_ROLE)
        return QSize(60, _LINE + (_DETAIL_LINE if row.detail else 0) + (5 if row.style == "heading" else 0))

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        row: Row = index.data(_ROLE)
        colours, area = look(), QRectF(option.rect)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(area, QColor(colours.selected))
        elif option.state & QStyle.StateFlag.State_MouseOver and row.style != "heading":
            painter.fillRect(area, QColor(colours.hover))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        line = QRectF(area.left() + (0 if area.left() else 11), area.top() + 5 * (row.style == "heading"), 0, _LINE)
        line.setRight(area.right() - 9)
        if row.colour:
            _paint_mark(painter, row, line.left() + 7, line.center().y())
            line.setLeft(line.left() + 21)
        small = QFont(option.font)
        small.setPixelSize(11)
        below = line.translated(0, _DETAIL_LINE + 1).adjusted(0, 0, -(_LONGEST_BAR + 4) * bool(row.share), 0)
        _write(painter, row.detail, below, small, colours.muted)
        remark_width = QFontMetrics(small).horizontalAdvance(row.remark)
        if row.share:
            length = max(row.share * _LONGEST_BAR, 2)
            QtPen(painter).box(line.right() - length, line.bottom() + 2, length, 4, 2, faded(colours.warm, 0.85))
        _write(painter, row.remark, line.adjusted(line.width() - remark_width - 1, 0, 1, 0), small, colours.muted)
        line.setRight(line.right() - remark_width - 6 * bool(remark_width))
        title = row.title.upper() if row.style == "heading" else row.title
        _write(
            painter,
            title,
            line,
            _title_font(row, option.font),
            colours.text if row.style in ("plain", "code") else colours.muted,
        )
        painter.restore()


def _title_font(row: Row, usual: QFont) -> QFont:
    font = QFont(mono_font(11) if row.style == "code" else usual)
    if row.style == "heading":
        font.setPixelSize(10)
        font.setBold(True)
    return font


def _paint_mark(painter: QPainter, row: Row, x: float, y: float) -> None:
    colour, (width, height, radius) = look().colour(row.colour), _MARKS[row.mark]
    fill = colour if row.mark == "dot" else mix(look().panel, colour, 0.2)
    QtPen(painter).box(x - width / 2, y - height / 2, width, height, radius, fill, colour)
    if row.mark == "frame":
        QtPen(painter).box(x - width / 2, y - height / 2, width, 3.5, 1.5, colour)


def _write(painter: QPainter, text: str, area: QRectF, font: QFont, colour: str) -> None:
    if text:
        painter.setFont(font)
        painter.setPen(QColor(colour))
        shown = QFontMetrics(font).elidedText(
            printable(quoted(text[:300])), Qt.TextElideMode.ElideRight, int(area.width())
        )
        painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, shown)
