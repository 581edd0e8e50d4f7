"""The transformations that apply to the selection, those that are refused and why, and the form to take a step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QLineEdit, QTreeWidgetItem, QWidget

from sdflow.errors import Refusal
from sdflow.gui.model.document import Document
from sdflow.gui.panels.comparison import ComparisonView
from sdflow.gui.panels.forms import Form, Section, Slot, caption
from sdflow.gui.panels.manual import described
from sdflow.gui.panels.problems import culprits
from sdflow.gui.panels.rows import Row, Rows, row_of, set_row
from sdflow.gui.panels.widgets import (
    Choice,
    Panel,
    button,
    column,
    fill,
    label,
    mono,
    row,
    scrolled,
    search_box,
    split,
    tip,
    with_role,
)
from sdflow.gui.work import transforming
from sdflow.gui.work.pool import Job
from sdflow.gui.work.server import Failure
from sdflow.gui.work.transforming import Offer
from sdflow.transformations import Transformation, catalog
from sdflow.transformations.core.base import parameter_types
from sdflow.transformations.core.scripts import call_text

_WIDEST_SITES = 640
_GROUPS = {"Applies": "good", "Checked when chosen": "plain", "Refused": "bad"}


class Transform(Panel):
    left = Signal()
    """The keyboard should go back to the canvas."""

    def __init__(self, document: Document, comparison: ComparisonView) -> None:
        super().__init__()
        self._document, self._comparison, self._stale = document, comparison, True
        self._offer: Offer | None = None
        self._is_steered = False
        self._step: Transformation[Any] | None = None
        self.filter, self.offers, self.form = search_box("Name, purpose or parameter"), Rows(), Form()
        self._scope, self._name = label(role="muted"), label(role="title")
        self.sites = Choice()
        self._summary, self._example = label(role="muted", wrap=True), mono(label(role="muted", wrap=True))
        self.verdict, self._parameters = label(wrap=True), label(role="muted", wrap=True)
        self.preview, self.apply = button("Preview", self._preview), button("Apply", self._apply, "primary")
        self.apply.setToolTip("Ctrl+Enter")
        self.everywhere = button("Everywhere", lambda: self._apply(everywhere=True))
        self.everywhere.setToolTip("Apply it at every site of the graph where it is legal.")
        details = column(
            self._name,
            self._summary,
            self.sites,
            self.form,
            self.verdict,
            self._example,
            self._parameters,
            None,
            margin=11,
            gap=8,
        )
        self._details = column(scrolled(details), row(self.everywhere, None, self.preview, self.apply, margin=9), gap=0)
        listing = column(row(self.filter, self._scope, margin=7, gap=9), self.offers, gap=0)
        fill(self, "column", split("column", (listing, 370), (self._details, 430), elastic=1))
        self._details.hide()
        self._add_keys()
        self.filter.textChanged.connect(self._retype)
        self.offers.itemPressed.connect(lambda: setattr(self, "_is_steered", True))
        self.offers.itemSelectionChanged.connect(self._choose)
        self.sites.activated.connect(self._choose_site)
        document.changed.connect(self._outdate)
        document.settled.connect(self._survey)
        document.selection_changed.connect(self._survey)

    def showEvent(self, event: QShowEvent) -> None:
        if self._stale:
            self._survey()

    def _outdate(self) -> None:
        self._document.workers.cancel("survey", "verdict")
        self.offers.clear()

    def _survey(self) -> None:
        document = self._document
        self._stale = not (self.isVisible() and document.text)
        if self._stale:
            return
        self._outdate()
        self._scope.setText("selection" if document.selection else "whole graph")
        self._groups = [self.offers.add(Row(title, style="heading")) for title in _GROUPS]
        self.offers.expandAll()
        job = Job(transforming.survey, (document.text, document.selection), self._list, title="Finding transformations")
        document.workers.submit("transform", "survey", job)

    def _list(self, offers: list[Offer]) -> None:
        """The offers of one transformation make a row for the sites where it applies, and one for the others.

        Each row leads to all the sites, its own first: other parameters may change the verdict.
        """
        for title, group in zip(_GROUPS, self._groups, strict=True):
            if own := [offer for offer in offers if _group_of(offer) == title]:
                name, refusal, step = own[0].name, own[0].refusal, own[0].step
                settings = "" if step == type(step)() else f"With {call_text(step).partition('(')[2][:-1]}. "
                detail = refusal.reason if refusal else settings + described(name).summary
                count = f"{len(own)}{'+' * (len(offers) == transforming.MOST_SITES)} sites" * (len(own) > 1)
                sites = sorted(offers, key=lambda offer: _group_of(offer) != title)
                self.offers.add(Row(name, detail, count, _GROUPS[title], tip=detail, value=sites), group)
        if offers:
            self._filter()

    def _filter(self) -> None:
        words = self.filter.text().lower().split()
        for item in self.offers.all_items():
            if offers := row_of(item).value:
                text = " ".join([described(offers[0].name).searched, *(offer.place.lower() for offer in offers)])
                item.setHidden(not all(word in text for word in words))
        for group in self._groups if self.offers.topLevelItemCount() else ():
            count = sum(not item.isHidden() for item in self.offers.all_items(group))
            set_row(group, Row(row_of(group).title, remark=str(count), style="heading"))
            group.setHidden(not count)
        if words and not self._is_steered and (matches := self._matches()):
            self.offers.setCurrentItem(min(matches, key=lambda item: _distance(row_of(item).value[0], words)))

    def _matches(self) -> list[QTreeWidgetItem]:
        return [item for item in self.offers.all_items() if row_of(item).value and not item.isHidden()]

    def _retype(self) -> None:
        self._is_steered = False
        self._filter()

    def _steer(self, distance: int) -> None:
        matches, self._is_steered = self._matches(), True
        at = matches.index(current) + distance if (current := self.offers.currentItem()) in matches else 0
        if matches:
            self.offers.setCurrentItem(matches[at % len(matches)])

    def _enter(self) -> None:
        """From the filter: on to the parameters, if there are any."""
        if self._offer and parameter_types(type(self._offer.step)):
            self.form.focus_first()
        elif self._offer:
            self._apply()

    def _finish(self) -> None:
        if isinstance(line := self.focusWidget(), QLineEdit):
            line.editingFinished.emit()
        self._apply()

    def _add_keys(self) -> None:
        keys: dict[str, tuple[QWidget, Callable[[], object]]] = {
            "Down": (self.filter, lambda: self._steer(1)),
            "Up": (self.filter, lambda: self._steer(-1)),
            "Ctrl+Return; Ctrl+Enter": (self, self._finish),
            "Esc": (self, self.left.emit),
        }
        for sequences, (widget, action) in keys.items():
            shortcut = QShortcut(widget)
            shortcut.setContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
            shortcut.setKeys(QKeySequence.listFromString(sequences))
            shortcut.activated.connect(action)
        self.filter.returnPressed.connect(self._enter)
        self.offers.itemActivated.connect(self._enter)

    def _choose(self) -> None:
        offers: list[Offer] = next(iter(self.offers.chosen()), [])
        self._offer = None
        self._details.setVisible(bool(offers))
        if not offers:
            return
        cls, (summary, example, parameters, _) = catalog()[offers[0].name], described(offers[0].name)
        self._offer, self._step = offers[0], offers[0].step
        self._name.setText(offers[0].name)
        self._summary.setText(summary if len(offers) > 1 else f"{summary}\nAt {offers[0].place}")
        self._example.setText(example)
        self._parameters.setText("\n\n".join(f"{caption(name)}: {meaning}" for name, meaning in parameters.items()))
        self.sites.clear()
        self.sites.addItems([offer.place for offer in offers])
        self.sites.view().setMinimumWidth(min(self.sites.view().sizeHintForColumn(0) + 24, _WIDEST_SITES))
        self.sites.setToolTip(tip(offers[0].place))
        self.sites.setVisible(len(offers) > 1)
        self.form.show_sections(lambda: [Section("", Slot("", cls, lambda: self._step, self._set_step).fields(cls))])
        for pair in pairwise(
            [self.filter, self.sites, *self.form.editors(), self.apply, self.preview, self.everywhere]
        ):
            self.setTabOrder(*pair)
        self._document.workers.cancel("verdict")
        self._show_verdict(offers[0].refusal)
        if not offers[0].is_checked:
            with_role(self.verdict, "muted").setText("Checking…")
            self._set_step(offers[0].step)
        QTimer.singleShot(0, self, lambda: self.offers.scrollTo(self.offers.currentIndex()))  # the form takes its room

    def _choose_site(self, position: int) -> None:
        """The parameters stay as they were set."""
        assert self._step is not None
        self._offer = self.offers.chosen()[0][position]
        self.sites.setToolTip(tip(self.sites.currentText()))
        self._set_step(self._step)

    def _set_step(self, step: Transformation[Any]) -> None:
        self._step = step
        self._submit("verdict", transforming.verdict, self._show_verdict, "")

    def _show_verdict(self, refusal: Refusal | None) -> None:
        assert self._offer is not None
        lines = (refusal.reason, str(refusal.witness or ""), refusal.remedy) if refusal else ("It applies here.",)
        with_role(self.verdict, "bad" if refusal else "good").setText("\n".join(filter(None, lines)))
        self.preview.setEnabled(not refusal)
        self.apply.setEnabled(not refusal)
        self._document.lit.emit(culprits(refusal) or self._offer.ids if refusal else ())
        self._document.pointed.emit(() if refusal else self._offer.ids)

    def _submit(self, key: str, function: Any, done: Any, title: str, everywhere: bool = False) -> None:
        if self._offer and self._document.text:
            arguments = self._document.text, self._step, None if everywhere else self._offer.site
            self._document.workers.submit(
                "check" if key == "verdict" else "transform",
                key,
                Job(function, arguments, done, self._show_failure, title),
            )

    def _show_failure(self, failure: Failure) -> None:
        if self._offer and not failure.details:
            self._show_verdict(failure.refusal or Refusal(failure.message))
        else:
            self._document.workers.failed.emit(failure)

    def _preview(self) -> None:
        name = type(self._step).__name__

        def show(comparison: transforming.Comparison) -> None:
            self._comparison.show_comparison(comparison, f"Preview of {name}", ("", ""), "Apply", self._apply)

        self._submit("compare", transforming.preview, show, f"Previewing {name}")

    def _apply(self, everywhere: bool = False) -> None:
        def take(text: str) -> None:
            self.filter.clear()
            self._document.replace(name, text)
            self.left.emit()

        name = type(self._step).__name__
        self._submit("apply", transforming.applied, take, name, everywhere)


def _group_of(offer: Offer) -> str:
    return "Refused" if offer.refusal else "Applies" if offer.is_checked else "Checked when chosen"


def _distance(offer: Offer, words: Sequence[str]) -> tuple[object, ...]:
    """The best match has all the words in its name. Failing that, it applies, and has most in its summary."""
    name, summary = offer.name.lower(), described(offer.name).summary.lower()
    is_named, in_summary = all(word in name for word in words), sum(word in summary for word in words)
    return not is_named, bool(offer.refusal), not name.startswith(words[0]), -in_summary
