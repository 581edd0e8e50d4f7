"""Use the editor as a person does: with the mouse and the keyboard."""

import time

from PySide6.QtCore import QEventLoop, QPoint, QPointF, Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QCheckBox, QComboBox, QPushButton

from sdflow.files.pictures.scene import FRAMES, Shape
from sdflow.gui.canvas.picking import handle_of, label_centre
from sdflow.gui.panels.rows import row_of

LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
CONTROL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier


def pause(milliseconds):
    """Unlike QTest.qWait, this lets the other threads run."""
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the editor did not get there"
        pause(5)


class Driver:
    def __init__(self, window, size=(1840, 1200)):
        self.window, self.canvas, self.document = window, window.canvas, window.document
        window.resize(*size)
        window.commands.actions["Code"].setChecked(size[0] > 1800)
        window.show()
        self.activate()

    @property
    def graph(self):
        return self.document.graph

    def activate(self):
        self.window.activateWindow()
        QTest.qWaitForWindowActive(self.window, 1000)

    def settle(self):
        wait_until(lambda: not self.window.workers.pending)
        pause(1)

    def show(self, graph):
        self.window.filing.show_graph(graph)
        self.settle()

    def open(self, place):
        self.window.filing.open(str(place))
        self.settle()

    def press(self, keys):
        QTest.keySequence(QApplication.focusWidget() or self.window, keys)
        self.settle()

    def click(self, widget):
        QTest.mouseClick(widget, LEFT, pos=QPoint(8, widget.height() // 2))
        self.settle()

    def answer(self, holder, text):
        self.click(next(button for button in holder.findChildren(QPushButton) if button.text() == text))

    def tab(self, page):
        holder = page.parent().parent()
        if holder.currentWidget() is not page or not getattr(holder, "is_open", True):
            QTest.mouseClick(holder.tabBar(), LEFT, pos=holder.tabBar().tabRect(holder.indexOf(page)).center())
        self.settle()

    def pick(self, rows, title, modifier=PLAIN):
        item = next(item for item in rows.all_items() if title in row_of(item).title)
        rows.scrollToItem(item)
        QTest.mouseClick(rows.viewport(), LEFT, modifier, rows.visualItemRect(item).center())
        self.settle()
        return row_of(item)

    def pixel(self, element):
        """A point of the element's caption, or of an edge's label."""
        part = self.canvas.chart.part(element.id)
        if not isinstance(part, Shape):
            return self.canvas.to_pixel(label_centre(part)).toPoint()
        across = 30 if part.form in FRAMES else part.width / 2
        return self.canvas.to_pixel(QPointF(part.x + across, part.y + 10)).toPoint()

    def inside(self, element):
        """A free point in a frame."""
        part = self.canvas.chart.part(element.id)
        return self.canvas.to_pixel(QPointF(part.x + 7, part.y + part.head + 7)).toPoint()

    def select(self, element, modifier=PLAIN):
        QTest.mouseClick(self.canvas, LEFT, modifier, self.pixel(element))
        self.settle()

    def drag(self, start, end, modifier=PLAIN, widget=None):
        widget = widget or self.canvas
        QTest.mousePress(widget, LEFT, modifier, start)
        for share in (0.5, 1):
            QTest.mouseMove(widget, start + (end - start) * share)
            widget.repaint()
        QTest.mouseRelease(widget, LEFT, modifier, end)
        self.settle()

    def above(self):
        """A free point over the whole graph."""
        return self.canvas.to_pixel(QPointF(self.canvas.whole().center().x(), -40)).toPoint()

    def add(self, name, into, at=None):
        self.tab(self.window.stamps)
        item = next(item for item in self.window.stamps.all_items() if row_of(item).value == name)
        self.window.stamps.scrollToItem(item)
        QTest.mouseClick(self.window.stamps.viewport(), LEFT, pos=self.window.stamps.visualItemRect(item).center())
        QTest.mouseClick(self.canvas, LEFT, pos=at or (self.inside(into) if into else self.above()))
        self.settle()
        return self.document.selected[0]

    def connect(self, source, target, modifier=PLAIN):
        handle = self.canvas.to_pixel(handle_of(self.canvas.chart.part(source.id))).toPoint()
        self.drag(handle, self.pixel(target), modifier)
        return self.document.selected[0]

    def enter(self, widget, text):
        if isinstance(widget, QComboBox):
            QTest.mouseClick(widget, LEFT)
            QTest.keyClick(widget.view(), Qt.Key.Key_Home)
            for _ in range(widget.findText(text)):
                QTest.keyClick(widget.view(), Qt.Key.Key_Down)
            QTest.keyClick(widget.view(), Qt.Key.Key_Return)
            self.activate()
        elif isinstance(widget, QCheckBox):
            self.click(widget)
        else:
            QTest.mouseClick(widget, LEFT)
            QTest.keySequence(widget, "Ctrl+A")
            QTest.keyClicks(widget, text)
            QTest.keyClick(widget, Qt.Key.Key_Return)
        self.settle()

    def fill(self, form=None, **values):
        for name, text in values.items():
            self.enter((form or self.window.inspector.form).editor(name), text)

    def transform(self, name, place="", **parameters):
        """Choose a transformation and fill in its form."""
        panel = self.window.transform
        self.tab(panel)
        offers = self.pick(panel.offers, name).value
        if place and len(offers) > 1:
            self.enter(panel.sites, next(offer.place for offer in offers if place in offer.place))
        self.fill(panel.form, **parameters)


def reports(editor, kind):
    return [report for report in editor.window.runner.reports if isinstance(report, kind)]
