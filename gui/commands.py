"""The commands of the menus and the toolbar, as one table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QPoint, QPointF, QSize, Qt
from PySide6.QtGui import QAction, QGuiApplication, QKeySequence
from PySide6.QtWidgets import QMenu, QSizePolicy, QToolButton, QWidget

from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.files.pictures.scene import Placement
from sdflow.gui.look import look
from sdflow.gui.look.icons import icon
from sdflow.gui.model import drawing, moving, notes, tracing
from sdflow.gui.panels.help import Help
from sdflow.gui.work import transforming

if TYPE_CHECKING:
    from sdflow.gui.window import Window

_TOOLBAR = (
    "New", "Open…", "Save", "|", "Undo", "Redo", "|", "Zoom out", "Zoom in", "Fit", "Collapse", "Expand", "|",
    "Optimise for CPU", "Optimise for GPU", "Tune", "|", "Run", "Stop", " ",
    "Overlays", "Code", "|", "Left panel", "Lower panel", "Right panel", "|", "Dark theme",
)  # fmt: skip
_WITH_TEXT = ("Optimise for CPU", "Optimise for GPU", "Tune", "Run", "Overlays", "Code")
_CONTEXT = (
    "Properties", "Transformations", "Trace the tensor", "|", "Cut", "Copy", "Paste", "Delete", "Wrap in a map", "|",
    "Collapse", "Expand", "Fit",
)  # fmt: skip


@dataclass(frozen=True)
class Command:
    """One with `checked` is a switch, and `do` gets its new state. `possible` defaults to having a graph open."""

    name: str
    do: Callable[..., object]
    keys: str = ""
    icon: str = ""
    possible: Callable[[], object] | None = None
    checked: bool | None = None
    on_canvas: bool = False


class Commands(QObject):
    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._window, self._document, self._canvas = window, window.document, window.canvas
        self.actions: dict[str, QAction] = {}
        self._commands: list[Command] = []
        for title, commands in self._menus().items():
            menu = window.menuBar().addMenu(title)
            for command in commands:
                if isinstance(command, Command):
                    menu.addAction(self._action(command))
                elif command is None:
                    menu.addSeparator()
                else:
                    menu.addMenu(command)
        self._build_toolbar()
        window.bottom.unfolded.connect(self.actions["Lower panel"].setChecked)
        self._canvas.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self._canvas.customContextMenuRequested.connect(self._show_context_menu)
        document = self._document
        for signal in (document.changed, document.saved, document.selection_changed, document.workers.activity_changed):
            signal.connect(self.enable)
        self.enable()

    def _menus(self) -> dict[str, list[Command | QMenu | None]]:
        window, document, canvas, filing = self._window, self._document, self._canvas, self._window.filing
        following = filing.following
        overlays = self._overlays_menu()
        always, selection = lambda: True, lambda: document.selection
        return {
            "&File": [
                Command("New", filing.new, "Ctrl+N", "new", always),
                Command("New from index notation…", filing.new_from_expression, "Ctrl+Shift+N", possible=always),
                Command("Open…", filing.browse, "Ctrl+O", "open", always),
                self._recent_menu(),
                Command("Start screen", window.toggle_start_screen),
                None,
                Command("Save", filing.save, "Ctrl+S", "save"),
                Command("Save as…", filing.save_as, "Ctrl+Shift+S"),
                Command("Export a picture…", lambda: filing.export_picture(canvas.collapsed)),
                Command("Export the code…", lambda: filing.export_code(window.code.target_name)),
                None,
                Command("Next graph", partial(window.sheet_tabs.step, 1), "Ctrl+Tab; Ctrl+PgDown"),
                Command("Previous graph", partial(window.sheet_tabs.step, -1), "Ctrl+Shift+Tab; Ctrl+PgUp"),
                Command("Close", lambda: filing.close(document.sheet), "Ctrl+W"),
                Command("Quit", window.close, "Ctrl+Q", possible=always),
            ],
            "&Edit": [
                Command("Undo", document.undo, "Ctrl+Z", "undo", lambda: document.sheet.done),
                Command("Redo", document.redo, "Ctrl+Shift+Z; Ctrl+Y", "redo", lambda: document.sheet.undone),
                None,
                Command("Cut", self._cut, "Ctrl+X", possible=selection, on_canvas=True),
                Command("Copy", self._copy, "Ctrl+C", possible=selection, on_canvas=True),
                Command("Paste", self._paste, "Ctrl+V", on_canvas=True),
                Command("Delete", self._delete, "Del; Backspace", possible=selection, on_canvas=True),
                Command("Select all", self._select_all, "Ctrl+A", on_canvas=True),
                None,
                Command("Wrap in a map", self._wrap, "Ctrl+M", possible=selection),
                Command("Properties", window.edit_properties, "F2"),
                Command("Find", window.find_text, "Ctrl+F"),
            ],
            "&View": [
                Command("Zoom in", partial(canvas.zoom_by, 1.25), "Ctrl++; Ctrl+=", "zoom in"),
                Command("Zoom out", partial(canvas.zoom_by, 0.8), "Ctrl+-", "zoom out"),
                Command("Actual size", lambda: canvas.zoom_by(1 / canvas.zoom), "Ctrl+1"),
                Command("Fit", canvas.fit, "Ctrl+0", "fit"),
                None,
                Command("Collapse", self._collapse, "Ctrl+[", "collapse"),
                Command("Expand", self._expand, "Ctrl+]", "expand"),
                Command("Tidy the layout", self._tidy, "Ctrl+L", possible=self._is_placed_by_hand),
                Command("Trace the tensor", self._trace, "Ctrl+T", possible=self._traced_tensor),
                None,
                overlays,
                Command("Minimap", window.minimap.set_enabled, checked=True),
                Command("Code", window.code_column.setVisible, "Ctrl+E", "code", checked=True),
                Command("Left panel", window.side.setVisible, "Ctrl+Shift+L", "left panel", checked=True),
                Command("Lower panel", window.bottom.set_open, "Ctrl+J", "lower panel", checked=False),
                Command("Right panel", window.right.setVisible, "Ctrl+Shift+R", "right panel", checked=True),
                Command("Dark theme", window.set_dark, "", "theme", always, checked=look().theme.name == "dark"),
            ],
            "&Transform": [
                Command("Transformations", window.find_transformation, "Ctrl+K"),
                Command("Optimise for CPU", partial(self._optimise, "CPU", "cpu"), "Ctrl+Shift+C", "cpu"),
                Command("Optimise for GPU", partial(self._optimise, "GPU", "cuda"), "Ctrl+Shift+G", "gpu"),
                Command("Tune", window.tune_graph, "Ctrl+Shift+T", "tune"),
                None,
                Command("Trace the source again", following.trace_again, possible=lambda: following.module),
                Command(
                    "Copy the history as a script", window.history.copy_script, possible=lambda: document.graph.history
                ),
            ],
            "&Run": [
                Command("Run", window.run_graph, "F5; Ctrl+R", "run"),
                Command("Stop", window.stop_work, "Shift+F5", "stop", window.stoppable),
            ],
            "&Help": [Command("Colours and keys", self._show_help, "F1", possible=always)],
        }

    def _action(self, command: Command) -> QAction:
        action = self.actions[command.name] = QAction(command.name, self._window)
        self._commands.append(command)
        action.setShortcuts(QKeySequence.listFromString(command.keys))
        action.setIconVisibleInMenu(False)
        keys = _keys_of(action)
        action.setToolTip(command.name.removesuffix("…") + (f"  ({keys})" if keys else ""))
        if command.checked is None:
            action.triggered.connect(lambda: self._perform(command))
        else:
            action.setCheckable(True)
            action.setChecked(command.checked)
            action.toggled.connect(lambda checked: command.do(checked))
        if command.on_canvas:
            action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
            self._canvas.addAction(action)
        return action

    def _perform(self, command: Command) -> None:
        self._window.commit_typing()
        command.do()

    def _overlays_menu(self) -> QMenu:
        menu, show = QMenu("Overlays", self._window), self._canvas.overlays.show
        for command in (
            Command("Times", partial(show, "times"), checked=True),
            Command("Bytes", partial(show, "bytes"), "Ctrl+B", checked=False),
            Command("Operations", partial(show, "operations"), checked=False),
            Command("Intensity", partial(show, "intensity"), checked=False),
        ):
            menu.addAction(self._action(command))
        self.actions["Overlays"] = menu.menuAction()
        menu.menuAction().setIconVisibleInMenu(False)
        return menu

    def _recent_menu(self) -> QMenu:
        menu, filing = QMenu("Open recent", self._window), self._window.filing

        def fill() -> None:
            menu.clear()
            for place in filing.recent:
                menu.addAction(place.replace("&", "&&"), partial(filing.open, place))
            menu.setEnabled(bool(filing.recent))

        fill()
        filing.recent_changed.connect(fill)
        return menu

    def _build_toolbar(self) -> None:
        toolbar = self._window.toolbar
        toolbar.setIconSize(QSize(16, 16))
        for name in _TOOLBAR:
            if name == "|":
                toolbar.addSeparator()
            elif name == " ":
                stretch = QWidget()
                stretch.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
                toolbar.addWidget(stretch)
            else:
                toolbar.addAction(self.actions[name])
                if name in _WITH_TEXT and isinstance(
                    button := toolbar.widgetForAction(self.actions[name]), QToolButton
                ):
                    button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
                    button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
                    self.actions[name].setIconText(f" {name}")
        self.paint_icons()

    def paint_icons(self) -> None:
        colours = {"run": look().good, "stop": look().bad}
        self.actions["Overlays"].setIcon(icon("overlays"))
        for command in self._commands:
            if command.icon:
                self.actions[command.name].setIcon(icon(command.icon, colours.get(command.icon, "")))

    def enable(self) -> None:
        for command in self._commands:
            self.actions[command.name].setEnabled(
                bool(command.possible() if command.possible else self._window.has_graph)
            )

    def _show_context_menu(self, pixel: QPoint) -> None:
        menu = QMenu(self._canvas)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        adding, point = menu.addMenu("Add"), self._canvas.to_chart(QPointF(pixel))
        for group, members in groupby(drawing.stamps().items(), key=lambda entry: entry[1].group):
            holder = adding if group in ("Data", "Compute") else adding.addMenu(group)
            for name, _ in members:
                holder.addAction(name, partial(self._canvas.put, name, self._canvas.place_at(point), point))
        for name in ("|", *_CONTEXT):
            if name == "|":
                menu.addSeparator()
            else:
                menu.addAction(self.actions[name])
        menu.popup(self._canvas.mapToGlobal(pixel))

    def _show_help(self) -> None:
        keys = {c.name.removesuffix("…"): _keys_of(self.actions[c.name]) for c in self._commands if c.keys}
        dialog = Help(self._window, keys)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.show()

    def _copy(self) -> bool:
        try:
            QGuiApplication.clipboard().setText(moving.copied(self._document.selected))
        except SdflowError as error:
            self._document.refused.emit(str(error))
            return False
        return True

    def _cut(self) -> None:
        if self._copy():
            self._document.attempt("Cut", lambda: drawing.delete(self._document.selected, undeclare=False))

    def _paste(self) -> None:
        """Into the selected state, and else beside the selection, so that copy and paste makes a twin."""
        text, place = QGuiApplication.clipboard().text(), next(iter(self._document.selected), self._document.graph)
        if self._canvas.underMouse():
            place = self._canvas.place_under_pointer()
        elif not isinstance(place, ir.State):
            place = place.parent or place
        self._document.attempt("Paste", lambda: moving.paste(text, place))

    def _delete(self) -> None:
        self._document.attempt("Delete", lambda: drawing.delete(self._document.selected))

    def _wrap(self) -> None:
        self._document.attempt("Wrap in a map", lambda: moving.wrap_in_map(self._document.selected))

    def _select_all(self) -> None:
        """The siblings of the selection, or the nodes of a graph of one state."""
        body = self._document.graph.body
        top = body.blocks[0] if len(body.blocks) == 1 else body
        holder = next((element.parent for element in self._document.selected if element.parent), top)
        self._document.select(part.id for part in holder.children() if isinstance(part, ir.Node | ir.Block))

    def _collapse(self) -> None:
        scopes = [element for element in self._document.selected if element.CHILDREN] or self._document.graph.all(
            ir.Map
        )
        self._canvas.set_collapsed(self._canvas.collapsed.union(scope.id for scope in scopes))

    def _expand(self) -> None:
        roots = [element for element in self._document.selected if element.CHILDREN] or [self._document.graph]
        self._canvas.set_collapsed(self._canvas.collapsed.difference(part.id for root in roots for part in root.walk()))

    def _is_placed_by_hand(self) -> bool:
        return notes.placement_of(self._document.graph) != Placement()

    def _tidy(self) -> None:
        self._document.attempt("Tidy the layout", lambda: notes.unpin(self._document.graph))

    def _traced_tensor(self) -> str | None:
        element = self._document.graph.find(self._document.selection[0]) if self._document.selection else None
        return tracing.tensor_named_by(element) if element else None

    def _trace(self) -> None:
        if name := self._traced_tensor():
            self._canvas.trace(self._document.selected[0], name)

    def _optimise(self, name: str, target: str) -> None:
        self._document.transform(f"Optimise for {name}", transforming.optimized, target)


def _keys_of(action: QAction) -> str:
    return action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
