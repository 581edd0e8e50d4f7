"""What the colours on the canvas mean, and the keys."""

from __future__ import annotations

from collections.abc import Mapping

from PySide6.QtWidgets import QDialog, QWidget

from sdflow import ir
from sdflow.gui.panels.rows import Row, Rows
from sdflow.gui.panels.widgets import fill

_EDGES = {
    "edge": "a memlet",
    "wcr": "dashed: a memlet with a WCR",
    "plain": "dashed: order only",
    "host": "thick: a transition",
}
_GESTURES = {
    "Pan": "drag the background, or scroll",
    "Zoom": "Ctrl+wheel, or pinch",
    "Collapse or expand": "click a frame's triangle",
    "Select several": "Shift+click, or Shift+drag",
    "Move, or change scope": "drag a node",
    "Connect": "drag from the dot under a node",
    "Order without data": "hold Shift at the end of that",
    "Edit properties": "double-click",
    "Add a node": "right-click",
    "Move a step": "drag it in the history",
    "Compare two steps": "Ctrl+click in the history",
}


class Help(QDialog):
    def __init__(self, parent: QWidget, keys: Mapping[str, str]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Colours and keys")
        self.resize(900, 690)
        colours = {
            "Maps, by schedule": [Row(str(level), colour=str(level), mark="frame") for level in ir.Schedule],
            "Tensors, by storage": [Row(str(place), colour=str(place), mark="pill") for place in ir.Storage],
            "Edges": [Row(meaning, colour=tone) for tone, meaning in _EDGES.items()],
        }
        lists = _listed(colours), _listed({"Mouse": _pairs(_GESTURES)}), _listed({"Keys": _pairs(keys)})
        lists[1].setMinimumWidth(350)
        fill(self, "row", *lists, gap=1)


def _pairs(remarks: Mapping[str, str]) -> list[Row]:
    return [Row(title, remark=remark) for title, remark in remarks.items()]


def _listed(groups: Mapping[str, list[Row]]) -> Rows:
    rows = Rows()
    rows.setSelectionMode(Rows.SelectionMode.NoSelection)
    for title, members in groups.items():
        for row in (Row(title, style="heading"), *members):
            rows.add(row)
    return rows
