"""Opening, saving, exporting and recovering: all that passes between the window and files."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QSettings, Qt, Signal
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from sdflow.errors import SdflowError
from sdflow.files import loads, read_graph, read_text, write_atomically
from sdflow.gui.following import Following
from sdflow.gui.look import look
from sdflow.gui.model.document import Document, Sheet
from sdflow.gui.model.storage import Autosave, FileWatch, Orphan, orphans
from sdflow.gui.model.timeline import digest
from sdflow.gui.model.times import Times
from sdflow.gui.panels.expression_dialog import ExpressionDialog
from sdflow.gui.panels.function_dialog import FunctionDialog
from sdflow.gui.panels.start import EXAMPLES
from sdflow.gui.panels.widgets import Notice, with_role
from sdflow.gui.work import charting, checking, opening
from sdflow.gui.work.pool import Job
from sdflow.ir import Graph

_OWN_SUFFIXES = (".sdflow", ".sdflow.gz", ".sdflowz")
_MOST_RECENT = 8
_OPENABLE = "Graphs and programs (*.sdflow *.sdflow.gz *.sdflowz *.sdfg *.sdfgz *.py);;All files (*)"
_PICTURES = "SVG (*.svg);;PNG (*.png);;PDF (*.pdf);;DOT (*.dot);;HTML (*.html)"
_Answer = QMessageBox.StandardButton


class Filing(QObject):
    recent_changed = Signal()

    def __init__(self, window: QWidget, document: Document, notice: Notice, settings: QSettings) -> None:
        super().__init__(window)
        self._window, self._document, self._notice, self._settings = window, document, notice, settings
        self.autosave, self.watch = Autosave(document), FileWatch(document)
        self.following = Following(document, self.watch, notice)
        self.expression_dialog = ExpressionDialog(window)
        self.expression_dialog.submitted.connect(self._open_expression)
        self.expression_dialog.rejected.connect(lambda: document.workers.cancel("open"))
        self.watch.changed.connect(self._notice_change)
        document.opened.connect(notice.hide)
        document.saved.connect(notice.hide)

    @property
    def recent(self) -> list[str]:
        return str(self._settings.value("recent", "")).splitlines()

    def new(self) -> None:
        self.show_graph(Graph("untitled"))

    def show_graph(self, graph: Graph) -> None:
        self._document.workers.cancel("open", at_once=True)
        self._document.open(Sheet(graph))

    def new_from_expression(self) -> None:
        self.expression_dialog.open()

    def _open_expression(self, *texts: str) -> None:
        def show(text: str) -> None:
            dialog.accept()
            self.show_graph(loads(text))

        dialog, workers = self.expression_dialog, self._document.workers
        job = Job(opening.expression_text, texts, show, lambda why: dialog.complaint.setText(why.message), "Lowering")
        workers.cancel("run", at_once=True)
        workers.submit("run", "open", job)

    def browse(self) -> None:
        name, _ = QFileDialog.getOpenFileName(self._window, "Open", str(self._folder()), _OPENABLE)
        if name:
            self.open(name)

    def open(self, place: str) -> None:
        """A graph file, `module.py` or `module.py:function`."""
        module = re.fullmatch(r"(.*\.py)(?::(\w+))?", place, re.DOTALL)
        path = Path(module[1] if module else place).expanduser().absolute()
        if shown := next((sheet for sheet in self._document.sheets if sheet.path == path), None):
            self._document.show(shown)
        elif not module:
            self._open_file(path)
        else:
            try:
                self._choose_function(path, module[2])
            except SdflowError as error:
                self._document.refused.emit(str(error))

    def _open_file(self, path: Path, instead_of: Sheet | None = None) -> None:
        """Only a file of our own format is saved back to where it came from."""
        is_own = path.name.lower().endswith(_OWN_SUFFIXES)

        def show(graph: Graph, text: str, remarks: str = "") -> None:
            module = instead_of.module if instead_of else None
            self._document.open(Sheet(graph, text, path if is_own else None, module), instead_of)
            self.watch.follow(path)
            self._remember(str(path))
            if remarks:
                self._notice.say(remarks)
            self.following.start()

        def read_imported(got: tuple[str, str]) -> None:
            self._read(got[0], path.name, partial(show, remarks=got[1]))

        self._document.workers.cancel("run", at_once=True)
        if is_own:
            job = Job(read_text, (path,), lambda text: self._read(text, path.name, show), title="Opening")
        else:
            job = Job(opening.imported_text, (path,), read_imported, title="Importing")
        self._document.workers.submit("thread" if is_own else "run", "open", job)

    def _choose_function(self, path: Path, name: str | None) -> None:
        functions = [function for function in opening.functions_in(path) if name in (None, function.name)]
        if name and not any(function.untyped for function in functions):
            self._open_function(path, name, {})
            return
        earlier = {function.name: self._examples(path, function.name) for function in functions}
        dialog = FunctionDialog(self._window, path.name, functions, earlier)
        dialog.accepted.connect(lambda: self._open_function(path, dialog.choice.currentText(), dialog.examples))
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()

    def _examples(self, path: Path, name: str) -> dict[str, str]:
        """Those that the function was last opened on."""
        lines = str(self._settings.value(_examples_key(path, name), "")).splitlines()
        return dict(line.partition("=")[::2] for line in lines)

    def _open_function(self, path: Path, name: str, examples: Mapping[str, str]) -> None:
        def show(graph: Graph, text: str) -> None:
            self._document.open(Sheet(graph, text, module=path))
            self.following.start()
            if path != EXAMPLES:
                self._remember(f"{path}:{name}")

        def read(text: str) -> None:
            self._read(text, path.name, show)

        if examples:
            self._settings.setValue(_examples_key(path, name), "\n".join(map("=".join, examples.items())))
        job = Job(opening.traced_text, (path, name, examples), read, title=f"Tracing {name}")
        self._document.workers.cancel("run", at_once=True)
        self._document.workers.submit("run", "open", job)

    def _read(self, text: str, name: str, show: Callable[[Graph, str], None]) -> None:
        workers = self._document.workers
        workers.submit("layout", "prepare", Job(charting.prepare, (text,), bool, bool))
        workers.submit("thread", "open", Job(loads, (text, name), lambda graph: show(graph, text), title="Opening"))

    def save(self) -> bool:
        path = self._document.sheet.path
        if path and self.watch.is_outdated(path):
            question = f"{path.name} has changed on disk since it was opened. Overwrite it?"
            if self._ask(question, _Answer.Save | _Answer.Cancel) != _Answer.Save:
                return False
        return self.save_to(path) if path else self.save_as()

    def save_as(self) -> bool:
        path = self._path_for("Save", ".sdflow", "sdflow graph (*.sdflow);;Compressed graph (*.sdflowz)")
        return path is not None and self.save_to(path)

    def save_to(self, path: Path) -> bool:
        earlier = self._document.sheet.path
        try:
            self._document.save(path)
        except SdflowError as error:
            self._document.refused.emit(str(error))
            return False
        self.watch.forget(earlier or path)
        self.watch.follow(path)
        self._remember(str(path))
        self._document.told.emit(f"Saved {path}")
        return True

    def export_picture(self, collapsed: frozenset[int]) -> None:
        if path := self._path_for("Export a picture", ".svg", _PICTURES):
            arguments = self._document.current_text(), collapsed, look().theme.name, path
            self._document.workers.submit(
                "layout", "picture", Job(charting.export_picture, arguments, self._exported, title="Exporting")
            )

    def export_code(self, target: str) -> None:
        def write(listing: checking.Listing) -> None:
            suffix = ".cu" if listing.language == "cuda" else ".cpp"
            if path := self._path_for("Export the code", suffix, f"Source (*{suffix})"):
                job = Job(write_atomically, (listing.text.encode(), path), lambda _: self._exported(path))
                self._document.workers.submit("thread", "export", job)

        job = Job(checking.generate, (self._document.current_text(), target), write, title="Generating code")
        self._document.workers.submit("check", "export", job)

    def may_discard(self, sheet: Sheet) -> bool:
        """Whether a sheet may go, after asking about its unsaved changes."""
        if not sheet.modified:
            return True
        if sheet is not self._document.sheet:
            self._document.show(sheet)
        answer = self._ask(f"Save the changes to {sheet.title}?", _Answer.Save | _Answer.Discard | _Answer.Cancel)
        return self.save() if answer == _Answer.Save else answer == _Answer.Discard

    def close(self, sheet: Sheet) -> None:
        if self.may_discard(sheet):
            self._document.close(sheet)

    def offer_recovery(self, notice: Notice) -> None:
        def discard(orphan: Orphan) -> None:
            orphan.discard()
            self.offer_recovery(notice)

        def recover(orphan: Orphan) -> None:
            def show(graph: Graph) -> None:
                sheet = Sheet(graph, None, orphan.path, orphan.module, saved_at=None, times=orphan.times)
                sheet.has_unsaved_times = orphan.times != Times()
                self._document.open(sheet)
                self.autosave.adopted.append(orphan)
                self.watch.follow(*filter(None, [orphan.path]))
                self.following.start()
                self.offer_recovery(notice)

            self._document.workers.submit("thread", "open", Job(read_graph, (orphan.copy,), show, title="Recovering"))

        for orphan in [orphan for orphan in orphans() if orphan not in self.autosave.adopted][:1]:
            answers = {"Recover": partial(recover, orphan), "Discard": partial(discard, orphan)}
            notice.say(f"The editor ended with unsaved changes to {orphan.title}.", answers)

    def _notice_change(self, path: Path) -> None:
        sheet = self._document.sheet

        def reload(asking: bool) -> None:
            if not asking or self.may_discard(sheet):
                self._open_file(path, sheet)

        if path.suffix == ".py":
            self.following.catch_up()
        elif not path.exists():
            self._notice.say(f"{path.name} is no longer on disk.", {"Save": self.save})
        else:
            answer = "Reload and lose my changes" if sheet.modified else "Reload"
            self._notice.say(f"{path.name} has changed on disk.", {answer: partial(reload, not sheet.modified)})

    def _ask(self, question: str, answers: QMessageBox.StandardButton) -> QMessageBox.StandardButton:
        box = QMessageBox(QMessageBox.Icon.NoIcon, "sdflow", question, answers, self._window)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setDefaultButton(_Answer.Save)
        with_role(box.button(_Answer.Save), "primary")
        return _Answer(box.exec())

    def _folder(self) -> Path:
        path = self._document.sheet.path or self._document.sheet.module
        return path.parent if path and path != EXAMPLES else Path.cwd()

    def _path_for(self, title: str, suffix: str, kinds: str) -> Path | None:
        stem = re.sub(r"[^\w-]", "_", self._document.sheet.title.partition(".")[0])
        name, kind = QFileDialog.getSaveFileName(self._window, title, str(self._folder() / (stem + suffix)), kinds)
        chosen = re.search(r"\*(\.\w+)", kind)
        return None if not name else Path(name if Path(name).suffix else name + (chosen[1] if chosen else suffix))

    def _exported(self, path: Path) -> None:
        self._document.told.emit(f"Exported {path}")

    def _remember(self, place: str) -> None:
        self._settings.setValue("recent", "\n".join(list(dict.fromkeys([place, *self.recent]))[:_MOST_RECENT]))
        self.recent_changed.emit()


def _examples_key(path: Path, name: str) -> str:
    return f"examples/{digest(f'{path}:{name}')}"
