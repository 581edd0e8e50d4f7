"""The kernels of a run, as a table that sorts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QColor, QPainter
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem, QTreeWidget, QTreeWidgetItem

from sdflow.gui.canvas.pen import QtPen, faded
from sdflow.gui.look import look
from sdflow.gui.model.document import Document
from sdflow.gui.model.times import KernelTime, Measurement
from sdflow.gui.panels.widgets import tip
from sdflow.gui.units import bandwidth_text, bytes_text, change_text, seconds_text, speed_text

_ORDER, _ID = Qt.ItemDataRole.UserRole, Qt.ItemDataRole.UserRole + 1
_NOISE = 0.03
_COLUMNS = {
    "Kernel": "",
    "Time": "Of all its runs in one call.",
    "Share": "Of the time of all kernels.",
    "Change": "Against the kernel of the same name in the baseline.",
    "Bandwidth": "The bytes of Memory in a second.",
    "Speed": "Operations in a second.",
    "Memory": "Each element that it reads or writes, once. No schedule moves less.",
    "Global": "What its threads load from and store to global memory, caches included.",
    "Shared": "What its threads load from and store to shared memory.",
    "L2": "What does not stay in the L1 cache, by the data that its inner maps touch.",
    "L1": "All its loads and stores.",
    "Details": "",
}
_LEVELS = {"Memory": "memory", "Global": "global", "Shared": "shared", "L2": "L2", "L1": "L1"}


class _Cell(NamedTuple):
    text: str = ""
    order: float | str = 0.0


class _Item(QTreeWidgetItem):
    def __lt__(self, other: QTreeWidgetItem) -> bool:
        column = self.treeWidget().sortColumn()
        return bool(self.data(column, _ORDER) < other.data(column, _ORDER))


class _ShareBars(QStyledItemDelegate):
    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        super().paint(painter, option, index)
        area = option.rect.adjusted(4, 4, -4, -4)
        painter.save()
        QtPen(painter).box(
            area.x(), area.y(), area.width() * index.data(_ORDER), area.height(), 2, faded(look().warm, 0.35)
        )
        painter.restore()


class KernelTable(QTreeWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self.setObjectName("kernels")
        self.setRootIsDecorated(False)
        self.header().setStretchLastSection(False)
        self._document = document
        self.setHeaderLabels(list(_COLUMNS))
        for at, meaning in enumerate(_COLUMNS.values()):
            self.headerItem().setToolTip(at, tip(meaning))
            self.headerItem().setTextAlignment(at, _alignment(at))
        self.setItemDelegateForColumn(list(_COLUMNS).index("Share"), _ShareBars(self))
        self.setSortingEnabled(True)
        self.sortByColumn(list(_COLUMNS).index("Time"), Qt.SortOrder.DescendingOrder)
        self.setHorizontalScrollMode(QTreeWidget.ScrollMode.ScrollPerPixel)
        self.itemSelectionChanged.connect(self._choose)
        document.selection_changed.connect(self._follow)

    def column(self, name: str) -> list[str]:
        return [item.text(list(_COLUMNS).index(name)) for item in self._items()]

    def show_kernels(self, now: Measurement | None, baseline: Measurement | None) -> None:
        kernels, earlier = now.kernels if now else (), {k.name: k for k in (baseline.kernels if baseline else ())}
        total = sum(kernel.seconds for kernel in kernels) or 1
        self.blockSignals(True)
        self.clear()
        self.blockSignals(False)
        self.addTopLevelItems([_item(kernel, total, earlier.get(kernel.name), bool(earlier)) for kernel in kernels])
        for at, name in enumerate(_COLUMNS):
            self.setColumnHidden(at, not any(self.column(name)))
            self.setColumnWidth(at, max(map(self.fontMetrics().horizontalAdvance, (name, *self.column(name)))) + 16)
        self.setVisible(bool(kernels))
        self._follow()

    def _items(self) -> Iterator[QTreeWidgetItem]:
        return filter(None, map(self.topLevelItem, range(self.topLevelItemCount())))

    def _choose(self) -> None:
        self._document.select([item.data(0, _ID) for item in self.selectedItems()], reveal=True)

    def _follow(self) -> None:
        around = {outer.id for element in self._document.selected for outer in (element, *element.ancestors())}
        self.blockSignals(True)
        for item in self._items():
            item.setSelected(item.data(0, _ID) in around)
        self.blockSignals(False)


def change_colour(ratio: float) -> str:
    return "muted" if abs(ratio - 1) < _NOISE else "good" if ratio < 1 else "bad"


def _alignment(column: int) -> Qt.AlignmentFlag:
    side = Qt.AlignmentFlag.AlignRight if 0 < column < len(_COLUMNS) - 1 else Qt.AlignmentFlag.AlignLeft
    return side | Qt.AlignmentFlag.AlignVCenter


def _item(kernel: KernelTime, total: float, earlier: KernelTime | None, has_baseline: bool) -> QTreeWidgetItem:
    ratio = kernel.seconds / earlier.seconds if earlier and earlier.seconds else 1
    counts = {name: kernel.levels.get(level) or 0 for name, level in _LEVELS.items()}
    cells = {
        "Kernel": _Cell(kernel.name, kernel.name),
        "Time": _Cell(seconds_text(kernel.seconds), kernel.seconds),
        "Share": _Cell(f"{kernel.seconds / total:.0%}", kernel.seconds / total),
        "Change": _Cell(change_text(ratio) if earlier else "new" * has_baseline, ratio),
        "Bandwidth": _Cell(bandwidth_text(kernel.bandwidth), kernel.bandwidth or 0),
        "Speed": _Cell(speed_text(kernel.speed), kernel.speed or 0),
        **{name: _Cell(bytes_text(count), float(count)) if count else _Cell() for name, count in counts.items()},
        "Details": _Cell(kernel.details, kernel.details),
    }
    item = _Item()
    for at, name in enumerate(_COLUMNS):
        item.setText(at, cells[name].text)
        item.setData(at, _ORDER, cells[name].order)
        item.setTextAlignment(at, _alignment(at))
        item.setToolTip(at, tip(kernel.details))
    item.setData(0, _ID, kernel.id)
    item.setForeground(list(_COLUMNS).index("Change"), QColor(look().colour(change_colour(ratio))))
    item.setForeground(len(_COLUMNS) - 1, QColor(look().muted))
    return item
