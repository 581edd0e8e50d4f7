"""Forms, made from the declared types of properties."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QCheckBox, QFormLayout, QLabel, QLineEdit, QWidget

from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.gui.model import values
from sdflow.gui.panels.widgets import Choice, Line, fill, label, mono, row, tool, with_role
from sdflow.ir import dtypes
from sdflow.ir.declarations import declared, properties_of
from sdflow.ir.parsing import parse_scalar
from sdflow.symbolic import Expr, Range, Subset

_NONE, _CUSTOM = "none", "custom"
_LABEL_WIDTH, _INDENT = 86, 10
_MOST_UNFOLDED = 9
"""A record with more fields than this starts folded."""
_ACRONYMS = re.compile(r"\b(cpu|gpu|wcr|l1|l2)\b", re.IGNORECASE)
_EXAMPLES: dict[Any, str] = {Expr: "M, N", Range: "0:N", Subset: "i, 0:N", ir.Axis: "i in 0:N", int: "0, 1"}


def _plain_scalar(text: str, old: ir.Scalar | None) -> ir.Scalar:
    return parse_scalar(text, _ports_of(old), dtype=old.dtype if old else None)


@dataclass(frozen=True)
class Slot:
    """A value that a form can read and change. `set` refuses by raising SdflowError.

    `parse` reads a scalar expression, given the one it replaces, and `dtype` is that of a new combiner.
    """

    name: str
    hint: Any
    get: Callable[[], Any]
    set: Callable[[Any], object]
    parse: Callable[[str, ir.Scalar | None], ir.Scalar] = _plain_scalar
    dtype: Callable[[], ir.DType] = lambda: dtypes.FLOAT32
    choices: Sequence[str] = ()
    title: str = ""

    def field(self, name: str, hint: Any) -> Slot:
        def change(value: Any) -> None:
            self.set(dataclasses.replace(self.get(), **{name: value}))

        return Slot(name, hint, lambda: getattr(self.get(), name), change, self.parse, self.dtype)

    def fields(self, cls: type) -> list[Slot]:
        return [self.field(name, field.hint) for name, field in properties_of(cls).items() if name != "location"]

    def item(self, position: int, hint: Any) -> Slot:
        def change(value: Any) -> None:
            self.set((*self.get()[:position], value, *self.get()[position + 1 :]))

        return Slot(f"{position + 1}", hint, lambda: self.get()[position], change, self.parse, self.dtype)


@dataclass(frozen=True)
class Section:
    title: str
    slots: Iterable[Slot]


class Form(QWidget):
    """Values are refreshed in place, so that the focus stays. It is built again only when its rows differ."""

    def __init__(self) -> None:
        super().__init__()
        fill(self, "column")
        self._sections: Callable[[], Iterable[Section]] = tuple
        self._body = QWidget()
        self._unfolded: set[str] = set()
        self._depth = 0
        self._refreshers: list[Callable[[], object]] = []
        self._premises: list[Callable[[], bool]] = []

    def show_sections(self, sections: Callable[[], Iterable[Section]]) -> None:
        for line in self._body.findChildren(QLineEdit):
            line.blockSignals(True)  # losing the focus must not commit to what is no longer shown
        self._body.hide()
        self._body.deleteLater()
        self._sections, self._refreshers, self._premises, self._body = sections, [], [], QWidget()
        self._rows = QFormLayout(self._body)
        self._rows.setContentsMargins(0, 0, 0, 0)
        self._rows.setVerticalSpacing(5)
        self._rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        for section in sections():
            if section.title:
                self._heading(section.title)
            for slot in section.slots:
                self._add(slot)
        layout = self.layout()
        assert layout is not None
        layout.addWidget(self._body)
        self._body.show()
        self._refresh_values()

    def refresh(self) -> None:
        if all(premise() for premise in self._premises):
            self._refresh_values()
        else:
            self.show_sections(self._sections)

    def editor(self, name: str) -> Any:
        """The widget of the first property of this name."""
        return self._body.findChild(QWidget, name)

    def editors(self) -> list[QWidget]:
        return [child for child in self._body.findChildren(QWidget) if child.accessibleName() and child.objectName()]

    def focus_first(self) -> None:
        for editor in self.editors()[:1]:
            editor.setFocus(Qt.FocusReason.TabFocusReason)

    def _refresh_values(self) -> None:
        for refresher in self._refreshers:
            refresher()

    def _assume(self, question: Callable[[], object]) -> None:
        answer = question()
        self._premises.append(lambda: question() == answer)

    def _heading(self, title: str, *tools: QWidget) -> None:
        heading = row(label(title.replace("_", " "), "heading"), None, *tools)
        heading.setContentsMargins(0, 7 if self._rows.rowCount() else 0, 0, 0)
        self._rows.addRow(heading)

    def _row(self, slot: Slot, editor: QWidget, *tools: QWidget) -> Callable[[Callable[[], Any]], None]:
        """Gives the function that commits a value, and shows a refusal under the row."""
        name, complaint = (
            label(slot.title or caption(slot.name), "muted", wrap=True),
            label("", "bad", wrap=True),
        )
        name.setFixedWidth(_LABEL_WIDTH)
        name.setMinimumHeight(25)
        name.setIndent(_INDENT * self._depth)
        editor.setObjectName(slot.name)
        editor.setAccessibleName(name.text())
        self._rows.addRow(name, row(editor, *tools, gap=2) if tools else editor)
        self._rows.addRow(complaint)
        rows = self._rows
        rows.setRowVisible(complaint, False)
        return lambda value: self._commit(slot, value, editor, rows, complaint)

    def _commit(
        self, slot: Slot, value: Callable[[], Any], editor: QWidget, rows: QFormLayout, complaint: QLabel
    ) -> None:
        try:
            slot.set(value())
            complaint.clear()
        except (SdflowError, TypeError, ValueError, OverflowError) as error:
            complaint.setText(str(error))
        rows.setRowVisible(complaint, bool(complaint.text()))
        with_role(editor, "bad" if complaint.text() else "")
        if not complaint.text():
            self.refresh()

    def _add(self, slot: Slot, *tools: QWidget) -> None:
        what = declared(slot.hint)
        members = what.members if what.kind == "union" else (slot.hint,)
        kinds = [declared(member) for member in members if member is not type(None)]
        optional = len(kinds) < len(members)
        if [kind.of for kind in kinds] == [ir.Combiner]:
            self._add_combiner(slot, optional)
        elif slot.choices or all(kind.kind == "choice" for kind in kinds):
            self._add_choice(slot, [*slot.choices, *(str(m) for kind in kinds for m in kind.members)], optional)
        elif what.of is np.dtype and not slot.get().names:
            self._add_choice(slot, dtypes.NAMES, optional)
        elif what.of is bool:
            self._add_switch(slot)
        elif values.fits_one_line(slot.hint):
            self._add_line(slot, optional, *tools)
        elif what.kind == "union":
            self._add_union(slot, members, *tools)
        elif what.kind == "list":
            self._add_list(slot, what.members[0])
        elif what.kind == "record":
            self._add_record(slot, slot.fields(what.of), *tools)

    def _add_record(self, slot: Slot, fields: Sequence[Slot], *tools: QWidget) -> None:
        def toggle() -> None:
            self._unfolded ^= {slot.name}
            self.show_sections(self._sections)

        is_long, is_open = len(fields) > _MOST_UNFOLDED, slot.name in self._unfolded
        folder = [tool("fold" if is_open else "unfold", f"Show or hide the {slot.name}", toggle)] if is_long else []
        self._heading(f"No. {slot.name}" if slot.name.isdigit() else slot.name, *tools, *folder)
        for field in fields if is_open or not is_long else ():
            self._add(field)

    def _add_all(self, slots: Iterable[Slot]) -> None:
        """Rows that belong to the one above."""
        self._depth += 1
        for slot in slots:
            self._add(slot)
        self._depth -= 1

    def _add_line(self, slot: Slot, optional: bool, *tools: QWidget) -> None:
        line = mono(Line(placeholderText=_NONE if optional else _example(slot.hint)))
        commit = self._row(slot, line, *tools)

        def finished() -> None:
            if line.isModified():
                line.setModified(False)
                old = slot.get() if isinstance(slot.get(), ir.Scalar) else None
                commit(lambda: values.from_text(line.text(), slot.hint, lambda text: slot.parse(text, old)))

        def refresh() -> None:
            if not line.isModified() and line.text() != (text := values.to_text(slot.get())):
                line.setText(text)
                line.setCursorPosition(0)

        line.editingFinished.connect(finished)
        self._refreshers.append(refresh)

    def _add_switch(self, slot: Slot) -> None:
        box = QCheckBox()
        box.setMinimumHeight(25)
        commit = self._row(slot, box)
        box.clicked.connect(lambda: commit(box.isChecked))
        self._refreshers.append(lambda: box.setChecked(slot.get()))

    def _combo(
        self, slot: Slot, names: Iterable[str], shown: Callable[[], str], meant: Callable[[str], Any], *tools: QWidget
    ) -> None:
        box = Choice(*dict.fromkeys([*names, shown()]))
        commit = self._row(slot, box, *tools)
        box.activated.connect(lambda: commit(lambda: meant(box.currentText())))
        self._refreshers.append(lambda: box.setCurrentText(shown()))

    def _add_choice(self, slot: Slot, names: Sequence[str], optional: bool) -> None:
        unset = "unset"

        def meant(name: str) -> Any:
            return values.from_text("" if optional and name == unset else name, slot.hint, parse_scalar)

        self._assume(lambda: values.to_text(slot.get()) in (*names, "") or slot.get())
        self._combo(slot, [*[unset] * optional, *names], lambda: values.to_text(slot.get()) or unset, meant)

    def _add_combiner(self, slot: Slot, optional: bool) -> None:
        def shown() -> str:
            return _NONE if slot.get() is None else values.builtin_name(slot.get()) or _CUSTOM

        def meant(name: str) -> ir.Combiner | None:
            if name == _CUSTOM:
                return dataclasses.replace(slot.get() or values.builtin_combiner("add", slot.dtype()), name=_CUSTOM)
            return None if name == _NONE else values.builtin_combiner(name, slot.dtype())

        def parse(text: str, old: ir.Scalar | None) -> ir.Scalar:
            state = slot.get().dtype
            ports = {"a": state, "b": state, "x": slot.dtype(), "index": dtypes.INT64}
            return parse_scalar(text, ports, dtype=old.dtype if isinstance(old, ir.Const) else None)

        self._assume(lambda: shown() == _CUSTOM)
        self._combo(slot, [*[_NONE] * optional, *values.COMBINERS, _CUSTOM], shown, meant)
        if shown() == _CUSTOM:
            self._add_all(dataclasses.replace(slot, parse=parse).fields(ir.Combiner))

    def _add_union(self, slot: Slot, members: Sequence[Any], *tools: QWidget) -> None:
        hints = {_name_of(member): member for member in members}

        def shown() -> str:
            return next((name for name, hint in hints.items() if isinstance(slot.get(), declared(hint).of)), _NONE)

        def meant(name: str) -> Any:
            return slot.get() if name == shown() else values.first_value(hints[name])

        self._assume(shown)
        self._combo(slot, hints, shown, meant, *tools)
        chosen = declared(hints[shown()])
        if chosen.kind == "record":
            self._add_all(sorted(slot.fields(chosen.of), key=lambda field: not values.fits_one_line(field.hint)))
        elif slot.get() is not None:
            self._add_all([dataclasses.replace(slot, name=shown(), hint=hints[shown()])])

    def _add_list(self, slot: Slot, member: Any) -> None:
        def change(items: Iterable[Any]) -> None:
            slot.set(tuple(items))
            QTimer.singleShot(0, self, self.refresh)

        def remover(position: int) -> QWidget:
            return tool("remove", "Remove", lambda: change(v for at, v in enumerate(slot.get()) if at != position))

        self._assume(lambda: len(slot.get()))
        self._heading(
            slot.name, tool("add", f"Add to {slot.name}", lambda: change((*slot.get(), values.first_value(member))))
        )
        for position in range(len(slot.get())):
            self._add(slot.item(position, member), remover(position))


def caption(name: str) -> str:
    return _ACRONYMS.sub(lambda word: word[0].upper(), name.replace("_", " ").capitalize())


def _name_of(hint: Any) -> str:
    cls = declared(hint).of
    return _NONE if cls is type(None) else str(cls.__name__)


def _example(hint: Any) -> str:
    what = declared(hint)
    example = _EXAMPLES.get(declared(what.members[0]).of if what.kind == "list" else what.of, "")
    return f"such as {example}" if example and (what.kind == "list" or what.of not in (Expr, int)) else ""


def _ports_of(tree: ir.Scalar | None) -> dict[str, ir.DType]:
    return {node.name: node.dtype for node in tree.walk() if isinstance(node, ir.Port)} if tree else {}
