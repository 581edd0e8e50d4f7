import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QColor, QFontMetricsF, QTextCursor, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

import sdflow
from benchmarks.large_graph import large_graph
from sdflow import ir
from sdflow.files.pictures.style import SMALL_SIZE, TEXT_SIZE, text_width
from sdflow.gui.canvas.pen import mono_font
from sdflow.gui.look import LOOKS
from sdflow.gui.panels.help import Help
from sdflow.gui.panels.rows import Rows, row_of
from tests.files.graphs import GRAPHS, control_flow, mid_edit, nested_row_max, scheduled_argmax
from tests.gui.driver import CONTROL, LEFT, PLAIN, SHIFT


def turn_wheel(widget, pixel, modifier):
    no_button, phase = Qt.MouseButton.NoButton, Qt.ScrollPhase.NoScrollPhase
    QApplication.sendEvent(
        widget, QWheelEvent(pixel, pixel, QPoint(), QPoint(0, 120), no_button, modifier, phase, False)
    )


def click_line(editor, text, words):
    cursor = text.document().find(words)
    cursor.setPosition(cursor.selectionStart() + 1, QTextCursor.MoveMode.MoveAnchor)
    QTest.mouseClick(text.viewport(), LEFT, pos=text.cursorRect(cursor).center())
    editor.settle()


def marked_text(text):
    return [text.toPlainText().split("\n")[line - 1].strip() for line in text.marked]


@pytest.mark.parametrize("size", [TEXT_SIZE, SMALL_SIZE])
def test_the_font_is_no_wider_than_the_layout_expects(qapp, size):
    sample = "map Wi in 0:M · x[i]" * 3
    assert QFontMetricsF(mono_font(size, bold=True)).horizontalAdvance(sample) <= text_width(sample, size)


def test_pan_zoom_fit_and_the_minimap(editor):
    canvas = editor.canvas
    editor.show(large_graph(120))
    editor.press("Ctrl+1")
    origin, spot = canvas.origin, QPointF(200, 300)
    editor.drag(QPoint(3, 300), QPoint(23, 100))
    assert canvas.origin - origin == QPointF(20, -200)
    under, zoom = canvas.to_chart(spot), canvas.zoom
    turn_wheel(canvas, spot, CONTROL)
    assert canvas.zoom > zoom and (canvas.to_chart(spot) - under).manhattanLength() < 0.01
    top = canvas.seen().top()
    QTest.mouseClick(editor.window.minimap, LEFT, pos=QPoint(10, 5))
    assert canvas.seen().top() < top - 1000
    editor.press("Ctrl+0")
    assert canvas.seen().contains(canvas.whole()) and not editor.window.minimap.isVisible()


def test_search_opens_a_collapsed_map_and_goes_there(editor):
    editor.show(large_graph(120))
    editor.press("Ctrl+[")
    assert not any(tasklet.id in editor.canvas.chart.positions for tasklet in editor.graph.all(ir.Tasklet))
    editor.press("Ctrl+F")
    QTest.keyClicks(editor.window.outline.query, "1.625")
    editor.settle()
    editor.press("Return")
    (found,) = editor.document.selected
    assert "1.625" in str(found.expression)
    assert editor.canvas.seen().contains(editor.canvas.bounds_of([found.id]))


def test_the_fold_mark_collapses_and_expands(editor):
    editor.show(nested_row_max())
    rows, reduce = editor.graph.all(ir.Map)[0], editor.graph.all(ir.Reduce)[0]
    for shown in (False, True):
        QTest.mouseClick(editor.canvas, LEFT, pos=editor.pixel(rows) - QPoint(22, 0))
        editor.settle()
        assert (reduce.id in editor.canvas.chart.positions) == shown


def test_canvas_source_and_code_select_one_another(editor):
    editor.show(nested_row_max())
    source, code = editor.window.source.text, editor.window.code.text
    reduce = editor.graph.all(ir.Reduce)[0]
    editor.select(reduce)
    assert marked_text(source) == ["y[i] = x[i].max()"] and any("maximum" in line for line in marked_text(code))
    click_line(editor, source, "for i")
    assert editor.document.selected == editor.graph.all(ir.Map)
    click_line(editor, code, "sd::maximum")
    assert editor.document.selected == [reduce]
    assert row_of(editor.window.outline.tree.currentItem()).value == reduce.id


def test_tooltips_and_tracing(editor):
    editor.show(scheduled_argmax())
    state = next(access for access in editor.graph.all(ir.Access) if access.name == "best")
    state.label = "<img src=x>"
    tip = editor.canvas.tip_at(QPointF(editor.pixel(state)))
    assert "best: (float32, int64) register" in tip and "<img" not in tip
    editor.select(state)
    editor.press("Ctrl+T")
    first, update, last = (tasklet.id for tasklet in editor.graph.all(ir.Tasklet))
    assert {first, update} <= set(editor.canvas.traced.writers) and last in editor.canvas.traced.readers


def test_a_problem_leads_to_its_element(editor):
    editor.show(mid_edit())
    editor.tab(editor.window.problems)
    problem = editor.pick(editor.window.problems, "").value
    assert editor.document.selection == problem.element_ids[:1] != ()


def test_a_refusal_lights_the_elements_of_its_witness(editor):
    build = ir.GraphBuilder("prefix")
    n = build.symbol("N")
    a = build.argument("a", "float32", n + 1)
    with build.loop(i=n) as i:
        build.assign(a[i + 1], a[i] + 1)
    editor.show(build.finish())
    editor.transform("LoopToMap")
    assert "iteration" in editor.window.transform.verdict.text()
    assert editor.graph.all(ir.Tasklet)[0].id in editor.canvas.lit


def test_move_within_and_into_a_scope(editor):
    editor.show(nested_row_max())
    y, state = editor.graph.all(ir.Access)[-1], editor.graph.body.blocks[0]
    rows = editor.graph.all(ir.Map)[0]

    def offset():
        return editor.canvas.chart.part(y.id).x - editor.canvas.chart.part(rows.id).x

    before, zoom = offset(), editor.canvas.zoom
    editor.drag(editor.pixel(y), editor.pixel(y) + QPoint(150, 0))
    assert offset() - before == pytest.approx(150 / zoom, abs=1)
    editor.press("Ctrl+L")
    assert offset() == before
    tasklet = editor.add("Tasklet", into=state)
    editor.drag(editor.pixel(tasklet), editor.inside(rows))
    assert tasklet.enclosing(ir.Map) is rows


def test_lasso_cut_and_paste(editor):
    editor.show(nested_row_max())
    before, state = str(editor.graph), editor.canvas.chart.part(editor.graph.body.blocks[0].id)
    corner = editor.canvas.to_pixel(QPointF(state.x + state.width + 9, state.y + state.height + 9)).toPoint()
    editor.drag(editor.inside(editor.graph.body.blocks[0]), corner, SHIFT)
    assert len(editor.document.selection) == 3
    editor.press("Ctrl+X")
    assert not editor.graph.all(ir.Node)
    editor.press("Ctrl+V")
    assert str(editor.graph) == before and not editor.document.problems


def test_states_are_joined_by_dragging(editor):
    editor.press("Ctrl+N")
    first, second = editor.graph.body.blocks[0], editor.add("State", into=None)
    back = editor.connect(second, first, PLAIN)
    editor.fill(condition="1 < 0")
    assert (back.source, back.target, back.condition.dtype) == (second, first, bool)
    editor.select(back)
    editor.press("Del")
    assert editor.graph.body.chain() == (first, second)


def test_a_form_refuses_bad_text_and_keeps_the_value(editor):
    editor.show(nested_row_max())
    editor.select(editor.graph.all(ir.Map)[0])
    editor.fill(params="i in 0:open('x')")
    assert (
        editor.window.inspector.form.editor("params").property("role") == "bad" and not editor.document.sheet.modified
    )
    editor.fill(params="row in 0:M")
    assert "x[row, 0:N]" in str(editor.graph) and not editor.document.problems
    editor.press("Ctrl+Z")
    assert editor.window.inspector.form.editor("params").text() == "i in 0:M" and not editor.document.sheet.modified


def test_the_tables_edit_declarations(editor):
    editor.show(nested_row_max())
    for table, column, text in ((editor.window.symbols, 0, "rows"), (editor.window.tensors, 0, "data")):
        editor.tab(table)
        cell = table.view.visualRect(table.model.index(0, column)).center()
        QTest.mouseClick(table.view.viewport(), LEFT, pos=cell)
        QTest.mouseDClick(table.view.viewport(), LEFT, pos=cell)
        editor.enter(QApplication.focusWidget(), text)
    assert "data: float32[rows, N]" in str(editor.graph) and not editor.document.problems


@pytest.mark.parametrize("make", GRAPHS.values(), ids=GRAPHS)
def test_every_element_has_a_form(editor, make):
    editor.show(make())
    for element in editor.graph.walk():
        editor.document.select([element.id])
        assert editor.window.inspector.form.editor("label").text() == element.label
    assert not editor.document.sheet.modified


def test_the_theme_reaches_the_canvas(editor):
    editor.show(control_flow())
    for name in ("dark", "light"):
        editor.window.commands.actions["Dark theme"].setChecked(name == "dark")
        assert editor.canvas.grab().toImage().pixelColor(1, 1) == QColor(LOOKS[name].theme.background)


def test_every_cell_of_the_tables_can_be_shown(editor):
    editor.show(scheduled_argmax())
    for table in (editor.window.tensors, editor.window.symbols):
        editor.tab(table)
        texts = [table.model.index(0, column).data() for column in range(table.model.columnCount())]
        assert texts[0] == table.model.entries[0][1] and "False" in texts


def test_the_other_views_and_the_help(editor):
    editor.show(nested_row_max())
    for view, text in (("Graph text", str(editor.graph)), ("Report", str(sdflow.explain(editor.graph)))):
        editor.enter(editor.window.code.target, view)
        assert editor.window.code.text.toPlainText() == text
    editor.press("F1")
    listed = [row_of(item) for rows in editor.window.findChild(Help).findChildren(Rows) for item in rows.all_items()]
    assert {("Undo", "Ctrl+Z"), ("gpu_warp", "")} <= {(row.title, row.remark) for row in listed}
