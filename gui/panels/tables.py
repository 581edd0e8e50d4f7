"""The tables of tensors and of symbols. Their columns are the declared fields, and every cell can be edited."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from PySide6.QtCore import QAbstractItemModel, QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QColor, QShowEvent
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem, QTableView, QWidget

from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.gui.canvas.canvas import Canvas
from sdflow.gui.canvas.pen import mono_font
from sdflow.gui.look import look
from sdflow.gui.model import declaring, drawing, values
from sdflow.gui.model.document import Document
from sdflow.gui.panels.forms import Slot
from sdflow.gui.panels.scheduling import store_elsewhere
from sdflow.gui.panels.widgets import Choice, Panel, button, column, fill, tip
from sdflow.ir import dtypes
from sdflow.ir.declarations import declared
from sdflow.ir.parsing import parse_scalar

Index: TypeAlias = QModelIndex | QPersistentModelIndex
Entry: TypeAlias = tuple[ir.Nest, str]

_ROOT = QModelIndex()
_NARROWEST, _WIDEST, _MEASURED_ROWS = 70, 220, 30


def _choices(slot: Slot) -> list[str]:
    what = declared(slot.hint)
    if what.of is np.dtype and not slot.get().names:
        return list(dtypes.NAMES)
    return [
        str(member) for member in ((True, False) if what.of is bool else what.members if what.kind == "choice" else ())
    ]


class _Model(QAbstractTableModel):
    def __init__(self, document: Document, slots: Callable[[Entry], list[Slot]]) -> None:
        super().__init__()
        self._document, self._slots = document, slots
        self.entries: list[Entry] = []
        self.names = [slot.name for slot in slots((document.graph, ""))]

    def slot(self, index: Index) -> Slot:
        return self._slots(self.entries[index.row()])[index.column()]

    def rowCount(self, parent: Index = _ROOT) -> int:
        return len(self.entries)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(self.names)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        is_title = orientation == Qt.Orientation.Horizontal and role == Qt.ItemDataRole.DisplayRole
        return self.names[section].capitalize() if is_title else None

    def flags(self, index: Index) -> Qt.ItemFlag:
        return super().flags(index) | Qt.ItemFlag.ItemIsEditable

    def data(self, index: Index, role: int = 0) -> Any:
        if role in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.EditRole):
            return values.to_text(self.slot(index).get())
        if role == Qt.ItemDataRole.ToolTipRole:
            return tip(self.data(index))
        if role == Qt.ItemDataRole.ForegroundRole:
            value = self.slot(index).get()
            return QColor(
                look().colour(value if isinstance(value, ir.Storage) else "muted" if value is False else "text")
            )
        return mono_font(11) if role == Qt.ItemDataRole.FontRole else None

    def setData(self, index: Index, value: Any, role: int = 0) -> bool:
        slot = self.slot(index)
        if value != self.data(index):
            self._document.attempt(f"Change {slot.name}", lambda: _set(slot, value))
        return True


def _set(slot: Slot, text: str) -> None:
    slot.set(values.from_text(text, slot.hint, parse_scalar))


class _Delegate(QStyledItemDelegate):
    def createEditor(self, parent: QWidget, option: QStyleOptionViewItem, index: Index) -> QWidget:
        model = index.model()
        choices = _choices(model.slot(index)) if isinstance(model, _Model) else []
        if not choices:
            return super().createEditor(parent, option, index)
        box = Choice(*choices)
        box.setParent(parent)
        box.activated.connect(lambda: self.commitData.emit(box))
        box.activated.connect(lambda: self.closeEditor.emit(box))
        return box

    def setModelData(self, editor: QWidget, model: QAbstractItemModel, index: Index) -> None:
        model.setData(index, editor.property("currentText" if isinstance(editor, Choice) else "text"))


class _Table(Panel):
    def __init__(self, document: Document, actions: dict[str, Callable[[], object]]) -> None:
        super().__init__()
        self.document = document
        self.model = _Model(document, self.slots)
        self.view = QTableView(showGrid=False)
        self.view.setModel(self.model)
        self.view.setItemDelegate(_Delegate(self.view))
        self.view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.view.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.view.setWordWrap(False)
        self.view.verticalHeader().hide()
        self.view.verticalHeader().setDefaultSectionSize(24)
        header = self.view.horizontalHeader()
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        header.setHighlightSections(False)
        header.setStretchLastSection(True)
        header.setResizeContentsPrecision(_MEASURED_ROWS)
        buttons = column(*(button(text, action) for text, action in actions.items()), None, margin=8, gap=5)
        fill(self, "row", self.view, buttons)
        document.opened.connect(lambda: self._refresh(afresh=True))
        document.changed.connect(self._refresh)

    def slots(self, entry: Entry) -> list[Slot]:
        raise NotImplementedError

    def entries(self) -> list[Entry]:
        raise NotImplementedError

    def with_current(self, label: str, change: Callable[[Any, str], Any]) -> None:
        if self.view.currentIndex().isValid():
            self.document.attempt(label, lambda: change(*self.model.entries[self.view.currentIndex().row()]))

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self, afresh: bool = False) -> None:
        entries = self.entries() if self.isVisible() else []
        if len(entries) == len(self.model.entries) and not afresh:
            self.model.entries = entries
            self.view.viewport().update()
            return
        self.model.beginResetModel()
        self.model.entries = entries
        self.model.endResetModel()
        for position in range(len(self.model.names)):
            wanted = max(self.view.sizeHintForColumn(position), self.view.horizontalHeader().sectionSizeHint(position))
            self.view.setColumnWidth(position, min(max(wanted + 10, _NARROWEST), _WIDEST))


class Tensors(_Table):
    def __init__(self, document: Document, canvas: Canvas) -> None:
        def trace(scope: ir.Nest, name: str) -> None:
            canvas.trace(scope, name)

        actions: dict[str, Callable[[], object]] = {
            "Add": lambda: canvas.put("Temporary", next(iter(document.selected), document.graph)),
            "Place": lambda: self.with_current("Add a node", self._place),
            "Trace": lambda: self.with_current("Trace", trace),
            "Remove": lambda: self.with_current("Remove a tensor", declaring.remove_tensor),
        }
        super().__init__(document, actions)

    def _place(self, scope: ir.Nest, name: str) -> list[ir.Element]:
        """Another node of the tensor, at the selection if the tensor is in sight there."""
        place = next((element for element in self.document.selected if element.owner_of(name) is scope), scope)
        access = ir.Access(name)
        drawing.state_at(place).add(access)
        return [access]

    def entries(self) -> list[Entry]:
        return [(scope, name) for scope in self.document.graph.all(ir.Nest) for name in scope.tensors]

    def slots(self, entry: Entry) -> list[Slot]:
        (scope, name), graph = entry, self.document.graph

        def recast(role: declaring.Role) -> None:
            if scope is not graph:
                raise SdflowError(f"{name} belongs to {ir.title(scope)}, so the caller cannot see it.")
            declaring.set_role(graph, name, role)

        def move(text: str) -> None:
            raise SdflowError("A tensor's scope follows its nodes.", remedy="Drag them into another scope.")

        def redeclare(new: ir.Tensor) -> None:
            if not store_elsewhere(self.document, scope, name, new):
                declaring.set_tensor(scope, name, new)

        tensor = Slot("", ir.Tensor, lambda: scope.tensors[name], redeclare)
        fields = [slot for slot in tensor.fields(ir.Tensor) if values.fits_one_line(slot.hint)]
        facts = tensor.field("facts", ir.IndexFacts)
        role = Slot("role", declaring.Role, lambda: declaring.role_of(graph, name), recast)
        place = Slot("scope", str, lambda: graph.name if scope is graph else ir.title(scope), move)
        fields.sort(key=lambda slot: slot.name not in ("name", "dtype", "shape", "storage"))
        return [*fields[:4], role, place, *fields[4:], *facts.fields(ir.IndexFacts)]


class Symbols(_Table):
    def __init__(self, document: Document) -> None:
        def add() -> None:
            declaring.declare_symbols(document.graph, [document.graph.namer().fresh("N")])

        actions: dict[str, Callable[[], object]] = {
            "Add": lambda: document.attempt("Add a symbol", add),
            "Remove": lambda: self.with_current("Remove a symbol", declaring.remove_symbol),
        }
        super().__init__(document, actions)

    def entries(self) -> list[Entry]:
        return [(self.document.graph, name) for name in self.document.graph.symbols]

    def slots(self, entry: Entry) -> list[Slot]:
        name, graph = entry[1], self.document.graph

        def redeclare(symbol: ir.Symbol) -> None:
            graph.symbols = {**graph.symbols, name: symbol}

        def recast(by_position: bool) -> None:
            declaring.set_role(graph, name, "argument" if by_position else "temporary")

        return [
            Slot("name", str, lambda: name, lambda new: declaring.rename(graph, name, new)),
            *Slot("", ir.Symbol, lambda: graph.symbols[name], redeclare).fields(ir.Symbol),
            Slot("argument", bool, lambda: name in graph.arguments, recast),
        ]
