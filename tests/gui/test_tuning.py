"""Change, measure, compare: the editor as a workbench."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

import sdflow
from sdflow import ir
from sdflow.files import dumps
from sdflow.files.pictures.scene import socket_places
from sdflow.gui.canvas.picking import handle_of, top_of
from sdflow.gui.model.schedule import steps_of
from sdflow.gui.model.storage import Orphan, state_folder
from sdflow.gui.panels.function_dialog import FunctionDialog
from sdflow.gui.panels.rows import row_of
from sdflow.gui.work import running, transforming
from sdflow.gui.work.charting import chart_of
from sdflow.transformations import optimize
from tests.analysis.advice import kernels
from tests.files.graphs import nested_row_max
from tests.files.tidiness import assert_tidy
from tests.gui.driver import CONTROL, LEFT, reports, wait_until

PRODUCT = """
import numpy as np
from sdflow import float32, map

def product(a: float32[12, 5], b: float32[5, 20]):
    c = np.empty((12, 20), np.float32)
    for i, j in map[0:12, 0:20]:
        total = np.float32(0)
        for k in range(5):
            total += a[i, k] * b[k, j]
        c[i, j] = total
    return c
"""


def type_step(editor, words, *values):
    """With the keyboard alone."""
    editor.press("Ctrl+K")
    QTest.keyClicks(QApplication.focusWidget(), words)
    editor.settle()
    editor.press("Return")
    for value in values:
        QTest.keyClicks(QApplication.focusWidget(), value)
        editor.press("Tab")
    if values:
        editor.press("Ctrl+Return")


def extents(editor):
    return [[axis.length for axis in node.params] for node in editor.graph.all(ir.Map)]


def edit_source(editor, path, old, new):
    path.write_text(path.read_text().replace(old, new))
    editor.window.filing.watch.look()
    editor.settle()


@pytest.fixture
def tiled(editor, tmp_path):
    """A product in tiles of 4 x 4, with two later steps on the tile."""
    path = tmp_path / "product.py"
    path.write_text(PRODUCT)
    editor.open(f"{path}:product")
    type_step(editor, "cut tiles", "4, 4")
    editor.select(editor.graph.all(ir.Map)[1])
    type_step(editor, "split", "ji", "2")
    editor.select(editor.graph.all(ir.Map)[2])
    editor.tab(editor.window.inspector)
    editor.fill(schedule="unrolled")
    assert [record.transformation for record in editor.graph.history] == ["TileMap", "SplitMap", "SetSchedule"]
    editor.tab(editor.window.runner)
    editor.enter(editor.window.runner.target, "Interpreter")
    return path


def test_steps_are_changed_switched_off_moved_and_removed(editor, tiled, tmp_path):
    history, step = editor.window.history, editor.window.step
    editor.pick(history.rows, "1. TileMap")
    editor.fill(step.form, sizes="8, 6")
    assert extents(editor) == [[2, 4], [8, 3], [2]] and editor.graph.all(ir.Map)[2].schedule == "unrolled"
    a, b = np.arange(60, dtype=np.float32).reshape(12, 5), np.arange(100, dtype=np.float32).reshape(5, 20)
    np.testing.assert_array_equal(sdflow.compile(editor.graph, "interpreter")(a, b), a @ b)

    editor.click(step.enabled)
    assert extents(editor) == [[12, 20]] and "no Map over ii, ji" in editor.pick(history.rows, "2. SplitMap").detail
    editor.window.filing.save_to(tmp_path / "off.sdflow")
    editor.press("Ctrl+W")
    editor.open(tmp_path / "off.sdflow")
    editor.pick(history.rows, "1. TileMap")
    editor.press("Space")
    assert extents(editor) == [[2, 4], [8, 3], [2]]

    editor.pick(history.rows, "3. SetSchedule")
    editor.press("Alt+Up")
    assert [bool(step.failure) for step in steps_of(editor.graph)] == [False, True, False]
    editor.press("Del")
    assert len(steps_of(editor.graph)) == 2 and editor.graph.all(ir.Map)[2].schedule is None
    editor.pick(history.rows, "Original")
    editor.pick(history.rows, "2. SplitMap", CONTROL)
    editor.enter(editor.window.comparison.mode, "Code")
    assert any(
        line.startswith("+") and "io" in line for line in editor.window.comparison.difference.toPlainText().split("\n")
    )


def test_the_schedule_follows_the_source(editor, tiled, tmp_path):
    editor.press("F5")
    edit_source(editor, tiled, "    c = ", "    # the result\n    c = ")
    assert "# the result" in editor.window.source.text.toPlainText() and len(editor.graph.history) == 3
    assert 3 in editor.window.history.times, "a comment does not change the times"
    edit_source(editor, tiled, "    c = ", "    a = a * 2\n    c = ")
    assert extents(editor) == [[12, 5], [3, 5], [4, 2], [2]] and not editor.window.history.times

    edit_source(editor, tiled, "return c", "return c +")
    assert "SyntaxError" in editor.window.complaint.message.text() and len(editor.graph.history) == 3
    edit_source(editor, tiled, tiled.read_text().partition("    c = ")[2], "a @ b\n    return c\n")
    assert all(step.failure for step in steps_of(editor.graph)) and len(steps_of(editor.graph)) == 3
    editor.press("Ctrl+Z")
    assert len(editor.graph.history) == 3

    editor.window.filing.save_to(tmp_path / "tuned.sdflow")
    editor.press("Ctrl+W")
    tiled.write_text(PRODUCT)
    editor.open(tmp_path / "tuned.sdflow")
    assert len(extents(editor)) == 4, "opening a graph runs nothing"
    editor.answer(editor.window.notice, "Follow the source")
    assert extents(editor) == [[3, 5], [4, 2], [2]]

    tiled.write_text(PRODUCT.replace("float32(0)", "float32(1.5)"))
    editor.window.filing.watch.look()
    editor.document.edit("Rename while it is traced", lambda: setattr(editor.graph, "name", "mine"))
    editor.settle()
    assert editor.graph.name == "mine" and "edits by hand" in editor.window.complaint.message.text()


def test_a_recovered_graph_follows_its_source(editor, tiled):
    wait_until(lambda: any("SetSchedule" in copy.read_text() for copy in state_folder().glob("unsaved/*.sdflow")))
    (copy,) = state_folder().glob("unsaved/*.sdflow")
    left = Orphan(copy.with_stem("left"))
    for suffix in (".sdflow", ".owner"):
        left.copy.with_suffix(suffix).write_bytes(copy.with_suffix(suffix).read_bytes())
    tiled.write_text(PRODUCT.replace("float32(0)", "float32(7)"))
    editor.window.filing.offer_recovery(editor.window.recovery)
    editor.answer(editor.window.recovery, "Recover")
    assert "7.0" in str(editor.graph) and extents(editor) == [[3, 5], [4, 2], [2]]


def test_sweep_pin_save_and_reopen(editor, tiled, tmp_path):
    window, step = editor.window, editor.window.step
    editor.press("F5")
    editor.click(window.runner.pin)
    editor.pick(window.history.rows, "1. TileMap")
    editor.enter(step.values, "2, 0, 6")
    points = step.points
    assert [point.text for point in points] == ["2, 2", "0, 0", "6, 6"] and "at least 1" in points[1].failure
    best = min(points[::2], key=lambda point: point.seconds)
    editor.click(step.take)
    assert step.form.editor("sizes").text() == best.text and window.history.times[3].seconds == best.seconds

    window.filing.save_to(tmp_path / "swept.sdflow")
    editor.press("Ctrl+W")
    editor.open(tmp_path / "swept.sdflow")
    assert editor.document.measurement.seconds == best.seconds and "baseline" in window.runner.change.text()
    editor.pick(window.history.rows, "1. TileMap")
    assert step.points == points
    editor.fill(step.form, sizes="4, 4")
    assert "baseline" in editor.pick(window.history.rows, "3. SetSchedule").remark
    editor.press("Ctrl+Z")
    assert window.history.times[3].seconds == best.seconds


def test_advice_is_followed_and_goes(editor):
    editor.show(kernels.transpose(64, pad=0, flush=None))
    editor.tab(editor.window.problems)
    for kind, step in (("one thread", "SetSchedule"), ("bank conflicts", "ChangeLayout")):
        assert editor.window.problems.advice[0].kind == kind
        editor.answer(editor.window.problems, f"Apply {step}")
    assert not editor.window.problems.advice and editor.window.bottom.tabText(0) == "Problems"


def dense(x, weights):
    hidden = x @ weights
    dense = np.tanh(hidden)
    return dense


def test_kernels_and_library_calls_are_timed_sorted_and_compared(editor):
    x, runner = np.zeros((96, 96), np.float32), editor.window.runner
    editor.show(sdflow.program(dense).to_graph(x, x))
    editor.press("F5")
    assert sorted(runner.kernels.column("Kernel")) == ["dense", "hidden"] and runner.roofline.isVisible()
    for order in (["dense", "hidden"], ["hidden", "dense"]):
        QTest.mouseClick(runner.kernels.header().viewport(), LEFT, pos=QPoint(20, 8))
        assert runner.kernels.column("Kernel") == order
    row = runner.kernels.topLevelItem(runner.kernels.column("Kernel").index("hidden"))
    QTest.mouseClick(runner.kernels.viewport(), LEFT, pos=runner.kernels.visualItemRect(row).topLeft() + QPoint(9, 9))
    assert editor.document.selected == editor.graph.all(ir.MatMul)
    editor.click(runner.pin)
    editor.press("F5")
    assert all(runner.kernels.column("Change"))
    for overlay in ("Bytes", "Operations", "Intensity"):
        editor.window.commands.actions[overlay].trigger()
    editor.settle()
    assert "1.77 Mop · 16 op/B" in " ".join(editor.canvas.chart.part(editor.document.selection[0]).caption.details)
    assert_tidy(editor.canvas.chart.scene)


def test_tuning_leaves_the_best_plan_as_steps(editor):
    editor.show(sdflow.program(lambda x: x * 2).to_graph(np.zeros(100, np.float32)))
    editor.window.runner.tuning_seconds = 0.01
    editor.press("Ctrl+Shift+T")
    assert editor.document.sheet.done[-1].label == "Tune" and editor.graph.history[-1].stage


def test_a_function_in_a_package_keeps_its_examples_and_is_judged_fairly(editor):
    examples = {"f": "float64[9, 12, 12]", "omega": "1.2", "steps": "30"}
    editor.open("samples/programs/fluids.py:lattice_boltzmann")
    editor.fill(editor.window.findChild(FunctionDialog).form, **examples)
    editor.activate()
    editor.press("Ctrl+Shift+C")
    editor.press("F5")
    assert reports(editor, running.Checked)[0].agrees
    editor.open("samples/programs/fluids.py:lattice_boltzmann")
    assert editor.window.findChildren(FunctionDialog)[-1].examples == examples


def test_the_dialog_shows_parameters_as_they_are_written(editor, tmp_path):
    (tmp_path / "mine.py").write_text("def split(w_in, heads=4):\n    return w_in.reshape(heads, -1) * 2\n")
    editor.open(tmp_path / "mine.py")
    form = editor.window.findChild(FunctionDialog).form
    assert (form.editor("w_in").accessibleName(), form.editor("heads").text()) == ("w_in", "4")
    editor.fill(form, heads="8")
    assert editor.graph.hints["heads"] == 8


def test_a_step_that_applies_with_other_parameters_is_offered_with_them(editor):
    build = ir.GraphBuilder("outer")
    x = build.argument("a", "float32", 4, 16, storage="gpu_global")
    y = build.argument("y", "float32", 4, 16, 16, storage="gpu_global")
    with build.map("gpu_block", b=4) as b, build.map("gpu_thread", i=16, j=16) as (i, j):
        build.assign(y[b, i, j], x[b, j])
    editor.show(build.finish())
    editor.select(editor.graph.all(ir.Map)[0])
    editor.tab(editor.window.transform)
    offers = [offer for item in editor.window.transform.offers.all_items() for offer in row_of(item).value or ()]
    (offer,) = (offer for offer in offers if offer.name == "CacheLocally")
    assert not offer.refusal and offer.step.storage == "gpu_shared"


def test_a_storage_is_a_step_and_later_edits_by_hand_are_asked_about(editor):
    window = editor.window
    editor.show(kernels.scale(8))
    editor.select(editor.graph.all(ir.Access)[0])
    editor.fill(storage="host")
    assert not editor.graph.history and "host" in window.complaint.message.text()
    editor.answer(window.complaint, "Set it anyway")
    assert editor.graph.history[0].transformation == "SetStorage" and editor.document.problems
    editor.document.edit("Rename", lambda: setattr(editor.graph, "name", "mine"))
    editor.pick(window.history.rows, "SetStorage")
    editor.press("Del")
    assert editor.graph.name == "mine"
    editor.answer(window.complaint, "Go on without them")
    assert str(editor.graph) == str(kernels.scale(8))


def test_a_large_graph_leaves_checks_of_all_of_it_for_later(monkeypatch):
    monkeypatch.setattr(transforming, "_LARGE_GRAPH", 0)
    offers = {offer.name: offer for found in transforming.survey(dumps(kernels.scale(8)), ()) for offer in found}
    assert offers["TileMap"].is_checked and not (offers["Distribute"].is_checked or offers["SetStorage"].is_checked)


def test_nodes_that_the_first_release_moved_are_still_moved_and_damaged_notes_are_passed_over(editor):
    graph = nested_row_max()
    y, usual = graph.all(ir.Access)[-1], chart_of(graph)
    graph.notes = {
        "editor.moved": f"{y.id} 0 90",
        "editor.times": "[1, 2",
        "editor.steps": "[{}]",
        "editor.source": "7",
    }
    editor.show(graph)
    assert editor.canvas.chart.part(y.id).y == usual.part(y.id).y + 90


def test_machine_code_and_search(editor):
    pytest.importorskip("cuda.bindings.nvrtc")
    editor.show(kernels.scale(64))
    code = editor.window.code
    for view, instruction in (("PTX", "st.global"), ("SASS", "STG")):
        editor.enter(code.target, view)
        editor.enter(code.query, instruction)
        cursor = code.text.textCursor()
        assert cursor.selectedText() == instruction and code.hits.text() == "1 of 1"
        assert code.listing.owners[cursor.blockNumber()] == editor.graph.all(ir.Tasklet)[0].id


def test_a_large_graph_opens_as_its_kernels_and_the_canvas_has_most_of_the_window(editor):
    from samples.programs import SAMPLES

    sample = SAMPLES["transformer_block"]
    editor.window.commands.actions["Code"].setChecked(False)
    editor.window.resize(1440, 860)
    editor.show(optimize(sample.program.to_graph(*sample.inputs(np.random.default_rng(0), 64))))
    canvas = editor.canvas
    assert editor.window.size().toTuple() == (1440, 860) and canvas.width() * canvas.height() > 1440 * 860 / 2
    assert canvas.seen().contains(canvas.whole())
    assert {"layer_norm", "softmax"} <= {canvas.chart.part(number).caption.name for number in canvas.collapsed}


def test_several_graphs_keep_their_own_undo(editor):
    editor.show(nested_row_max())
    editor.fill(name="first")
    editor.show(kernels.scale())
    editor.press("Ctrl+Z")
    editor.press("Ctrl+Tab")
    assert editor.graph.name == "first" and editor.window.sheet_tabs.count() == 2
    editor.press("Ctrl+Z")
    editor.press("Ctrl+W")
    assert editor.graph.name == "scale" and not editor.window.sheet_tabs.isVisible()


def test_nodes_stay_where_they_are_put_and_bind_to_the_port_of_their_name(editor):
    canvas, centre = editor.canvas, QPoint(300, 400)
    editor.press("Ctrl+N")
    tasklet = editor.add("Tasklet", None, centre)
    editor.fill(expression="s * alpha + t")

    def add_from_the_menu(pixel, name):
        canvas.customContextMenuRequested.emit(pixel)
        menu = QApplication.activePopupWidget()
        next(action for action in menu.actions()[0].menu().actions() if action.text() == "Argument").trigger()
        menu.close()
        editor.activate()
        editor.settle()
        editor.fill(name=name)
        return editor.document.selected[0]

    alpha, other = (
        add_from_the_menu(centre - QPoint(150, 150), "alpha"),
        add_from_the_menu(centre + QPoint(150, -150), "x"),
    )
    assert editor.connect(alpha, tasklet).port == "alpha"
    shape = canvas.chart.part(tasklet.id)
    assert shape.caption.sockets == ("s", "t")
    socket = canvas.to_pixel(QPointF(socket_places(shape)["t"], shape.y + 3)).toPoint()
    editor.drag(canvas.to_pixel(handle_of(canvas.chart.part(other.id))).toPoint(), socket)
    assert editor.document.selected[0].port == "t"
    places = [canvas.to_pixel(top_of(canvas.chart.part(node.id))).x() for node in (alpha, tasklet, other)]
    assert places == pytest.approx([150, 300, 450], abs=2)
    assert_tidy(canvas.chart.scene)
