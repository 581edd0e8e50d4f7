"""The main window: where the panels stand, and what they tell one another."""

from __future__ import annotations

from PySide6.QtCore import QByteArray, QSettings, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QGuiApplication
from PySide6.QtWidgets import QLineEdit, QMainWindow, QProgressBar, QSplitter, QStackedWidget, QToolBar, QWidget

from sdflow import ir
from sdflow.errors import Refusal
from sdflow.gui.canvas.canvas import Canvas
from sdflow.gui.commands import Commands
from sdflow.gui.filing import Filing
from sdflow.gui.look import LOOKS, apply_look, look
from sdflow.gui.look.icons import icon
from sdflow.gui.model.document import Document
from sdflow.gui.model.storage import state_folder
from sdflow.gui.panels.code import GeneratedCode, PythonSource
from sdflow.gui.panels.comparison import ComparisonView
from sdflow.gui.panels.history import History
from sdflow.gui.panels.inspector import Inspector
from sdflow.gui.panels.outline import Outline
from sdflow.gui.panels.palette import Palette
from sdflow.gui.panels.problems import Problems, culprits
from sdflow.gui.panels.run import Run
from sdflow.gui.panels.start import StartScreen
from sdflow.gui.panels.tables import Symbols, Tensors
from sdflow.gui.panels.transform import Transform
from sdflow.gui.panels.widgets import Notice, column, label, split, tabs
from sdflow.gui.units import counted
from sdflow.gui.work.pool import Workers
from sdflow.gui.work.server import Failure

_USUAL_SIZE = QSize(1600, 1000)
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
        self.workers, self.has_graph = workers, False
        document = self.document = Document(workers)
        self.recovery, self.notice, self.complaint = Notice(), Notice(), Notice()
        self.filing = Filing(self, document, self.notice, self.settings)
        self.canvas, self.comparison = Canvas(document), ComparisonView()
        self.stamps, self.outline = Palette(self.canvas), Outline(document)
        self.history, self.inspector = History(document, self.comparison), Inspector(document)
        self.transform, self.problems = Transform(document, self.comparison), Problems(document)
        self.source, self.code = PythonSource(document), GeneratedCode(document)
        self.tensors, self.symbols = Tensors(document, self.canvas), Symbols(document)
        self.runner = Run(document, self.history, self.canvas.overlays)
        self.start = StartScreen(self.filing.new, self.filing.browse)
        self._arrange()
        self._build_status_bar()
        self.commands = Commands(self)
        self._connect()
        self._restore()
        self.filing.offer_recovery(self.recovery)

    def _chosen_theme(self) -> str:
        system = "dark" if QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark else "light"
        chosen = str(self.settings.value("theme", system))
        return chosen if chosen in LOOKS else system

    def _arrange(self) -> None:
        self.left = tabs(Outline=self.outline, Palette=self.stamps)
        self.right = tabs(Properties=self.inspector, Transform=self.transform)
        self.bottom = tabs(Problems=self.problems, Tensors=self.tensors, Symbols=self.symbols, Run=self.runner)
        self.code_column = split("column", (self.source, 200), (self.code, 480), elastic=1)
        self._editing = split("row", (self.canvas, 620), (self.code_column, 420))
        self._editing.setStretchFactor(1, 1)
        self._stage = _stack(self._editing, self.comparison)
        middle = split("column", (self._stage, 690), (self.bottom, 205))
        side = split("column", (self.left, 540), (self.history, 355))
        self._bench = split("row", (side, 235), (middle, 1040), (self.right, 325), elastic=1)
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
        document.told.connect(self._tell)
        self.workers.failed.connect(self.show_failure)
        self.workers.activity_changed.connect(self._follow_activity)
        self.comparison.opened.connect(lambda: self._stage.setCurrentWidget(self.comparison))
        self.comparison.closed.connect(lambda: self._stage.setCurrentWidget(self._editing))
        self.problems.found.connect(self._count_problems)
        self.canvas.activated.connect(self.edit_properties)
        self.canvas.view_changed.connect(lambda: self._zoom.setText(f"{self.canvas.zoom:.0%}" * self.has_graph))
        self.canvas.stamp_changed.connect(self._explain_stamp)
        self.start.chosen.connect(self.filing.open)
        self.filing.recent_changed.connect(lambda: self.start.show_recent(self.filing.recent))
        self.start.show_recent(self.filing.recent)

    def _splitters(self) -> list[QSplitter]:
        return self.findChildren(QSplitter)

    def _restore(self) -> None:
        geometry = self.settings.value("geometry")
        if not isinstance(geometry, QByteArray) or not self.restoreGeometry(geometry):
            self.resize(self.screen().availableSize().boundedTo(_USUAL_SIZE))
        for position, splitter in enumerate(self._splitters()):
            if isinstance(state := self.settings.value(f"splitter{position}"), QByteArray):
                splitter.restoreState(state)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.commit_typing()
        if not self.filing.may_discard():
            event.ignore()
            return
        self.workers.cancel(*self.workers.pending)
        self.filing.autosave.discard()
        self.settings.setValue("geometry", self.saveGeometry())
        for position, splitter in enumerate(self._splitters() if self.has_graph else ()):
            if all(splitter.sizes()):
                self.settings.setValue(f"splitter{position}", splitter.saveState())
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

    def toggle_start_screen(self) -> None:
        self._pages.setCurrentIndex(1 - self._pages.currentIndex())

    def edit_properties(self) -> None:
        self.right.setCurrentWidget(self.inspector)
        self.inspector.form.focus_first()

    def find_in_graph(self) -> None:
        self.left.setCurrentWidget(self.outline)
        self.outline.query.setFocus()
        self.outline.query.selectAll()

    def find_transformation(self) -> None:
        self.right.setCurrentWidget(self.transform)
        self.transform.filter.setFocus()
        self.transform.filter.selectAll()

    def run_graph(self) -> None:
        self.commands.actions["Lower panel"].setChecked(True)
        self.bottom.setCurrentWidget(self.runner)
        self.runner.run()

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
        self.has_graph = True
        self.toolbar.show()
        self._pages.setCurrentWidget(self._bench)
        is_empty = not self.document.graph.all(ir.Node)
        self.left.setCurrentWidget(self.stamps if is_empty else self.outline)
        self.canvas.setFocus()
        self.workers.warm_up("transform")

    def _after_change(self) -> None:
        self.complaint.hide()
        self.comparison.closed.emit()
        self._counts.setText(counted(len(self.document.graph.all(ir.Node)), "node"))
        self._show_title()

    def _show_title(self) -> None:
        self.setWindowTitle(f"{self.document.title}[*] - sdflow")
        self.setWindowModified(self.document.modified)
        for verb, stack in (("Undo", self.document.done), ("Redo", self.document.undone)):
            self.commands.actions[verb].setText(f"{verb}: {stack[-1].label}" if stack else verb)

    def _count_problems(self, problems: list[Refusal]) -> None:
        self.bottom.setTabText(0, f"Problems ({len(problems)})" if problems else "Problems")
        self.canvas.overlays.set_problems(problems)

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
