"""The elements that can be added: click one and then the canvas, drag it there, or press Enter."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Literal

from PySide6.QtCore import QMimeData, Qt
from PySide6.QtWidgets import QTreeWidgetItem

from sdflow.gui.canvas.canvas import STAMP_TYPE, Canvas
from sdflow.gui.model.drawing import Stamp, stamps
from sdflow.gui.panels.rows import Row, Rows, row_of

_FRAMED = ("Map", "State", "Loop", "Branch", "Region")


class Palette(Rows):
    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self._canvas = canvas
        for group, members in groupby(stamps().items(), key=lambda entry: entry[1].group):
            heading = self.add(Row(group, style="heading"))
            for name, stamp in members:
                self.add(Row(name, colour=stamp.tone, mark=_mark(name, stamp), tip=stamp.tip, value=name), heading)
        self.expandAll()
        self.setItemsExpandable(False)
        self.setDragEnabled(True)
        self.itemClicked.connect(self._arm)
        self.itemActivated.connect(self._add)
        canvas.stamp_changed.connect(self._follow)

    def _follow(self, stamp: str) -> None:
        if not stamp:
            self.clearSelection()

    def _arm(self, item: QTreeWidgetItem) -> None:
        self._canvas.arm(row_of(item).value or "")
        self._canvas.setFocus()

    def _add(self, item: QTreeWidgetItem) -> None:
        document = self._canvas.document
        if name := row_of(item).value:
            self._canvas.put(name, next(iter(document.selected), document.graph))

    def mimeData(self, items: Sequence[QTreeWidgetItem]) -> QMimeData:
        data = QMimeData()
        data.setText(row_of(items[0]).value)
        data.setData(STAMP_TYPE, b"")
        return data

    def supportedDropActions(self) -> Qt.DropAction:
        return Qt.DropAction.CopyAction


def _mark(name: str, stamp: Stamp) -> Literal["pill", "box", "frame"]:
    return "pill" if stamp.group == "Data" else "frame" if name in _FRAMED else "box"
