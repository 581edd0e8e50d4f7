"""The main window: where the panels stand, and what they tell one another."""

from __future__ import annotations

from PySide6.QtCore import QByteArray, QSettings, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication, QIcon
from PySide6.QtWidgets import QLineEdit, QMainWindow, QProgressBar, QStackedWidget, QTabWidget, QToolBar, QWidget

from sdflow import ir
from sdflow.gui.canvas.canvas import Canvas
from sdflow.gui.canvas.minimap import Minimap
from sdflow.gui.commands import Commands
from sdflow.gui.filing import Filing
from sdflow.gui.look import LOOKS, apply_look, look
from sdflow.gui.look.icons import icon
from sdflow.gui.model.document import Document
from sdflow.gui.model.storage import state_folder
from sdflow.gui.panels.code import GeneratedCode, PythonSource
from sdflow.gui.panels.comparison import ComparisonView
from sdflow.gui.panels.docks import FoldingTabs, SheetTabs
from sdflow.gui.panels.history import History
from sdflow.gui.panels.inspector import Inspector
from sdflow.gui.panels.outline import Outline
from sdflow.gui.panels.palette import Palette
from sdflow.gui.panels.problems import Problems, culprits
from sdflow.gui.panels.run import Run
from sdflow.gui.panels.start import StartScreen
from sdflow.gui.panels.step import StepPanel
from sdflow.gui.panels.tables import Symbols, Tensors
from sdflow.gui.panels.transform import Transform
from sdflow.gui.panels.widgets import Notice, column, label, split, tabs
from sdflow.gui.units import counted
from sdflow.gui.work.pool import Workers
from sdflow.gui.work.server import Failure

_USUAL_SIZE, _DECORATIONS = QSize(1840, 1040), QSize(0, 40)
_ROOM_FOR_CODE = 1800
_LOWER_PANEL = 270
_MESSAGE_MS = 6000
_PATIENCE_MS = 250
"""Work that ends sooner is not announced, so that the status bar does not flicker."""


class Window(QMainWindow):
    """The workers are the caller's to close."""

    closed = Signal()

    def __init__(self, workers: Workers) -> None:
        super().__init__()
        self.settings = QSettings(str(state_folder() / "editor.ini"), QSettings.Format.IniFormat)
        apply_look(self._chosen_theme())
        self.workers = workers
        document = self.document = Document(workers)
        self.recovery, self.notice, self.complaint = Notice(), Notice(), Notice()
        self.filing = Filing(self, document, self.notice, self.settings)
        self.canvas, self.comparison = Canvas(document), ComparisonView()
        self.minimap, self.sheet_tabs = Minimap(self.canvas), SheetTabs(document, self.filing.close)
        self.stamps, self.outline = Palette(self.canvas), Outline(document)
        self.history, self.inspector = History(document, self.comparison), Inspector(document)
        self.transform, self.problems = Transform(document, self.comparison), Problems(document, self.canvas.overlays)
        self.source, self.code = PythonSource(document), GeneratedCode(document)
        self.tensors, self.symbols = Tensors(document, self.canvas), Symbols(document)
        self.runner = Run(document, self.canvas.overlays)
        self.step = StepPanel(document, self.history, self.runner)
        self.start = StartScreen(self.filing.new, self.filing.browse)
        self._arrange()
        self._build_status_bar()
        self.commands = Commands(self)
        self._connect()
        self._restore()
        self.filing.offer_recovery(self.recovery)

    @property
    def has_graph(self) -> bool:
        return bool(self.document.sheets)

    def _chosen_theme(self) -> str:
        system = "dark" if QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark else "light"
        chosen = str(self.settings.value("theme", system))
        return chosen if chosen in LOOKS else system

    def _arrange(self) -> None:
        self.left = tabs(QTabWidget(), Outline=self.outline, Palette=self.stamps)
        self.right = tabs(QTabWidget(), Properties=self.inspector, Transform=self.transform, Step=self.step)
        pages = {"Problems": self.problems, "Run": self.runner, "Results": self.runner.results}
        self.bottom = FoldingTabs(_LOWER_PANEL, **pages, Tensors=self.tensors, Symbols=self.symbols)
        self.code_column = split("column", (self.source, 200), (self.code, 480), elastic=1)
        self._editing = split("row", (self.canvas, 500), (self.code_column, 460))
        self._editing.setStretchFactor(1, 1)
        self._stage = _stack(self._editing, self.comparison)
        middle = split("column", (column(self.sheet_tabs, self._stage, gap=0), 750), (self.bottom, 30))
        self.side = column(split("column", (self.left, 330), (self.history, 450), elastic=1), self.minimap, gap=0)
        self._bench = split("row", (self.side, 250), (middle, 900), (self.right, 290), elastic=1)
        self._pages = _stack(self.start, self._bench)
        self.setCentralWidget(column(self.recovery, self.notice, self.complaint, self._pages, gap=0))
        self.toolbar = QToolBar("Tools", movable=False)
        self.addToolBar(self.toolbar)
        self.toolbar.hide()
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.setWindowIcon(icon("brand", look().accent))
        self.setWindowTitle("sdflow")
        self.setAcceptDrops(True)

    def _build_status_bar(self) -> None:
        self._activity, self._progress = label(), QProgressBar(maximum=0, textVisible=False)
        self._message, self._counts, self._zoom = label(), label(), label()
        self._message.setMinimumWidth(1)
        for widget in (self._activity, self._progress, self._counts, self._zoom):
            self.statusBar().addPermanentWidget(widget)
        self.statusBar().setSizeGripEnabled(False)
        self.statusBar().addWidget(self._message, 1)
        self._quiet = QTimer(self, singleShot=True, interval=_MESSAGE_MS)
        self._quiet.timeout.connect(self._message.clear)
        self._patience = QTimer(self, singleShot=True, interval=_PATIENCE_MS)
        self._patience.timeout.connect(self._show_activity)
        self._show_activity()

    def _connect(self) -> None:
        document = self.document
        document.opened.connect(self._show_bench)
        document.changed.connect(self._after_change)
        document.saved.connect(self._show_title)
        document.refused.connect(lambda text: self.complaint.say(text, role="alarm"))
        document.asked.connect(self.complaint.say)
        document.told.connect(self._tell)
        document.timed.connect(self._show_title)
        document.selection_changed.connect(self._follow_selection)
        self.history.chosen.connect(self._show_step)
        self.transform.left.connect(self.canvas.setFocus)
        self.workers.failed.connect(self.show_failure)
        self.workers.activity_changed.connect(self._follow_activity)
        self.comparison.opened.connect(lambda: self._stage.setCurrentWidget(self.comparison))
        self.comparison.closed.connect(lambda: self._stage.setCurrentWidget(self._editing))
        self.problems.counted.connect(self._count_problems)
        self.canvas.activated.connect(self.edit_properties)
        self.canvas.view_changed.connect(lambda: self._zoom.setText(f"{self.canvas.zoom:.0%}" * self.has_graph))
        self.canvas.stamp_changed.connect(self._explain_stamp)
        self.start.chosen.connect(self.filing.open)
        self.filing.recent_changed.connect(lambda: self.start.show_recent(self.filing.recent))
        self.start.show_recent(self.filing.recent)

    def _restore(self) -> None:
        geometry = self.settings.value("geometry")
        if not isinstance(geometry, QByteArray) or not self.restoreGeometry(geometry):
            self.resize((self.screen().availableSize() - _DECORATIONS).boundedTo(_USUAL_SIZE))
        if isinstance(state := self.settings.value("columns"), QByteArray):
            self._bench.restoreState(state)
        self.commands.actions["Code"].setChecked(
            self.settings.value("code", self.width() >= _ROOM_FOR_CODE, bool) is True
        )

    def closeEvent(self, event: QCloseEvent) -> None:
        self.commit_typing()
        if not all(map(self.filing.may_discard, self.document.sheets)):
            event.ignore()
            return
        self.workers.cancel(*self.workers.pending)
        self.filing.autosave.discard()
        self.settings.setValue("geometry", self.saveGeometry())
        self.settings.setValue("code", self.commands.actions["Code"].isChecked())
        if all(self._bench.sizes()):
            self.settings.setValue("columns", self._bench.saveState())
        self.settings.sync()
        self.closed.emit()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        self.filing.open(event.mimeData().urls()[0].toLocalFile())

    def commit_typing(self) -> None:
        """A command acts on what the user sees, even if a field has not been left yet."""
        line = self.focusWidget()
        if isinstance(line, QLineEdit) and line.isModified():
            line.editingFinished.emit()

    def set_dark(self, dark: bool) -> None:
        apply_look("dark" if dark else "light")
        self.settings.setValue("theme", look().theme.name)
        self.commands.paint_icons()
        self.comparison.mark_changes()
        self.document.timed.emit()

    def toggle_start_screen(self) -> None:
        self._pages.setCurrentIndex(1 - self._pages.currentIndex())

    def edit_properties(self) -> None:
        self._show_on_the_right(self.inspector)
        self.inspector.form.focus_first()

    def find_text(self) -> None:
        """In the code if that has the keyboard, and else in the graph."""
        query = self.code.query if self.code.isAncestorOf(self.focusWidget() or self) else self.outline.query
        if query is self.outline.query:
            self.commands.actions["Left panel"].setChecked(True)
            self.left.setCurrentWidget(self.outline)
        query.setFocus()
        query.selectAll()

    def find_transformation(self) -> None:
        self._show_on_the_right(self.transform)
        self.transform.filter.setFocus()
        self.transform.filter.selectAll()

    def run_graph(self) -> None:
        self.bottom.show_page(self.runner)
        self.runner.run()

    def tune_graph(self) -> None:
        self.bottom.show_page(self.runner)
        self.runner.tune()

    def stoppable(self) -> list[str]:
        return [key for key, title in self.workers.pending.items() if title]

    def stop_work(self) -> None:
        self.runner.interrupt()
        self.workers.cancel(*self.stoppable(), at_once=True)

    def show_failure(self, failure: Failure) -> None:
        copy = {"Copy the details": lambda: QGuiApplication.clipboard().setText(failure.details)}
        self.complaint.say(failure.message, copy if failure.details else None, "alarm")
        if failure.refusal:
            self.document.lit.emit(culprits(failure.refusal))

    def _show_bench(self) -> None:
        self.toolbar.setVisible(self.has_graph)
        self._pages.setCurrentWidget(self._bench if self.has_graph else self.start)
        is_empty = not self.document.graph.all(ir.Node)
        self.left.setCurrentWidget(self.stamps if is_empty else self.outline)
        self.canvas.setFocus()
        self.workers.warm_up("transform")

    def _show_on_the_right(self, page: QWidget) -> None:
        self.commands.actions["Right panel"].setChecked(True)
        self.right.setCurrentWidget(page)

    def _show_step(self, span: range | None) -> None:
        if not span and self.right.currentWidget() is self.step:
            self.right.setCurrentWidget(self.inspector)
        self.right.setTabVisible(self.right.indexOf(self.step), bool(span))
        if span:
            self.right.setCurrentWidget(self.step)

    def _follow_selection(self) -> None:
        if self.canvas.hasFocus() and self.right.currentWidget() is self.step:
            self.right.setCurrentWidget(self.inspector)

    def _after_change(self) -> None:
        self.complaint.hide()
        self.comparison.closed.emit()
        self._counts.setText(counted(len(self.document.graph.all(ir.Node)), "node"))
        self._show_title()

    def _show_title(self) -> None:
        sheet = self.document.sheet
        self.setWindowTitle(f"{sheet.title}[*] - sdflow" if self.has_graph else "sdflow[*]")
        self.setWindowModified(sheet.modified)
        for verb, stack in (("Undo", sheet.done), ("Redo", sheet.undone)):
            self.commands.actions[verb].setText(f"{verb}: {stack[-1].label}" if stack else verb)

    def _count_problems(self, count: int) -> None:
        self.bottom.setTabText(0, f"Problems ({count})" if count else "Problems")
        colour = look().bad if self.document.problems else look().warm
        self.bottom.setTabIcon(0, icon("warning", colour) if count else QIcon())

    def _tell(self, text: str) -> None:
        self._message.setText(text)
        self._quiet.start()

    def _explain_stamp(self, stamp: str) -> None:
        self._tell(f"Click where the {stamp} should go, or press Esc." if stamp else "")

    def _follow_activity(self) -> None:
        if not self.stoppable() or self._progress.isVisible():
            self._show_activity()
        elif not self._patience.isActive():
            self._patience.start()

    def _show_activity(self) -> None:
        titles = [title for title in self.workers.pending.values() if title]
        self._activity.setText(f"{titles[-1]}…" if titles else "")
        self._progress.setVisible(bool(titles))


def _stack(*pages: QWidget) -> QStackedWidget:
    stack = QStackedWidget()
    for page in pages:
        stack.addWidget(page)
    return stack
