"""Keep a graph in step with the Python source that it was traced from."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject

from sdflow.gui.model.document import Document
from sdflow.gui.model.source import files_digest, source_files, source_of
from sdflow.gui.model.storage import FileWatch
from sdflow.gui.panels.widgets import Notice
from sdflow.gui.work import opening
from sdflow.gui.work.pool import Job


class Following(QObject):
    """Opening a graph file runs nothing, so a source that lies beside it is followed only once the user agrees."""

    def __init__(self, document: Document, watch: FileWatch, notice: Notice) -> None:
        super().__init__(document)
        self._document, self._watch, self._notice = document, watch, notice
        document.leaving.connect(lambda: document.workers.cancel("follow"))
        document.changed.connect(self._restart)

    @property
    def module(self) -> Path | None:
        sheet, source = self._document.sheet, source_of(self._document.graph)
        module = sheet.module or (sheet.path.parent / source.file if sheet.path and source else None)
        return module if source and module and module.is_file() else None

    def start(self) -> None:
        if module := self.module:
            self._watch.follow(*source_files(self._document.graph, module))
            self.catch_up()

    def catch_up(self) -> None:
        graph, module = self._document.graph, self.module
        source = source_of(graph)
        if not module or not source or source.digest == files_digest(graph, module):
            return
        if self._document.sheet.module:
            self.trace_again()
        else:
            question = f"{module.name} has changed since this graph was traced. Tracing it again runs the module."
            self._notice.say(question, {"Follow the source": self.trace_again})

    def trace_again(self) -> None:
        if module := self.module:
            document, label = self._document, f"Follow {module.name}"
            document.sheet.module = module
            job = Job(
                opening.retraced, (document.current_text(), module), partial(document.replace, label), title=label
            )
            document.workers.cancel("run", at_once=True)
            document.workers.submit("run", "follow", job)

    def _restart(self) -> None:
        """An edit that comes while the source is being traced must not be lost, and nor must the new source."""
        if "follow" in self._document.workers.pending:
            self._document.workers.cancel("follow")
            self.catch_up()
