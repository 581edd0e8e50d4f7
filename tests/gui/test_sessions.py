"""Whole sessions, from the first click to the result."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication, QFileDialog, QMessageBox, QPushButton

import sdflow
from sdflow import ir
from sdflow.files import dumps
from sdflow.gui.model.storage import orphans
from sdflow.gui.model.timeline import with_origin
from sdflow.gui.panels.function_dialog import FunctionDialog
from sdflow.gui.panels.start import examples
from sdflow.gui.work import running
from sdflow.transformations import ExpandReduce, GpuOffload
from tests.files.graphs import control_flow, nested_row_max
from tests.files.tidiness import assert_tidy
from tests.gui.driver import CONTROL, pause, reports, wait_until
from tests.support import assert_matches

Answer = QMessageBox.StandardButton


@pytest.fixture
def choose_file(monkeypatch):
    """Answers the system's file dialogs."""

    def choose(path):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(path)], ""))
        return path

    return choose


def will_answer(answer):
    QTimer.singleShot(0, lambda: QApplication.activeModalWidget().button(answer).click())


def run_on(editor, choose_file, folder, x):
    np.save(choose_file(folder / "x.npy"), x)
    editor.tab(editor.window.runner)
    editor.answer(editor.window.runner, "Random…")
    editor.press("F5")
    assert reports(editor, running.Checked)[0].agrees, editor.window.runner.status.text()
    choose_file(folder / "results.npz")
    editor.tab(editor.window.runner.results)
    editor.answer(editor.window.runner.results, "Save results…")
    return np.load(folder / "results.npz")


def start_row_max(editor):
    editor.press("Ctrl+N")
    state = editor.graph.body.blocks[0]
    x = editor.add("Argument", into=None)
    editor.fill(shape="M, N")
    y = editor.add("Result", into=state)
    editor.fill(shape="M")
    return state, x, y


def test_build_a_row_maximum_from_an_empty_canvas(editor, choose_file, tmp_path):
    state, x, y = start_row_max(editor)
    rows = editor.add("Map", into=state)
    editor.fill(params="i in 0:M")
    reduce = editor.add("Reduce", into=rows)
    editor.fill(combiner="maximum")
    assert editor.document.problems
    assert str(editor.connect(x, reduce).memlet) == "x[i, 0:N]"
    assert str(editor.connect(reduce, y).memlet) == "y[i]"
    assert not editor.document.problems

    data = np.random.default_rng(0).normal(size=(7, 13)).astype(np.float32)
    np.testing.assert_array_equal(run_on(editor, choose_file, tmp_path, data)["y"], data.max(axis=1))
    assert editor.canvas.overlays.times[rows.id].bandwidth > 0


def test_build_row_sums_from_tasklets_and_a_wcr(editor, choose_file, tmp_path):
    state, x, y = start_row_max(editor)
    rows = editor.add("Map", into=state)
    editor.fill(params="i in 0:M")
    total = editor.add("Temporary", into=rows)
    zero = editor.add("Tasklet", into=rows)
    editor.fill(expression="0")
    editor.connect(zero, total)
    square = editor.add("Tasklet", into=rows)
    editor.press("Ctrl+M")
    columns = editor.document.selected[0]
    editor.fill(params="j in 0:N")
    editor.connect(x, square)
    editor.select(square)
    editor.fill(expression="a * a")
    editor.select(rows)
    editor.tab(editor.window.tensors)
    editor.window.tensors.view.selectRow(2)
    editor.answer(editor.window.tensors, "Place")
    summed = editor.document.selected[0]
    editor.connect(square, summed)
    editor.fill(wcr="add")
    editor.connect(total, columns, modifier=Qt.KeyboardModifier.ShiftModifier)
    editor.connect(summed, y)
    assert not editor.document.problems

    data = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_array_equal(run_on(editor, choose_file, tmp_path, data)["y"], (data * data).sum(axis=1))


def test_offload_expand_be_refused_undo_redo_save_and_reopen(editor, choose_file, tmp_path):
    window = editor.window
    sdflow.save(nested_row_max(), choose_file(tmp_path / "rows.sdflow"))
    editor.press("Ctrl+O")
    original = window.code.listing.text
    editor.transform("GpuOffload")
    editor.click(window.transform.apply)
    editor.transform("ExpandReduce")
    editor.click(window.transform.preview)
    assert window.comparison.isVisible() and editor.graph.all(ir.Reduce)
    assert window.comparison.comparison.changes[editor.graph.all(ir.Reduce)[0].id] == "removed"
    editor.click(window.comparison.accept)
    code = window.code.listing.text
    assert "__global__" in code and not editor.graph.all(ir.Reduce)

    inner = editor.graph.all(ir.Map)[-1]
    editor.select(inner)
    editor.transform("SetSchedule", schedule="gpu_block")
    assert "gpu_thread" in window.transform.verdict.text() and not window.transform.apply.isEnabled()
    assert inner.id in editor.canvas.lit

    editor.select(inner)
    for keys, expected in (("Ctrl+Z", original), ("Ctrl+Shift+Z", code)):
        editor.press(keys)
        editor.press(keys)
        assert window.code.listing.text == expected
    editor.press("Ctrl+S")
    assert not window.isWindowModified()
    editor.press("Ctrl+N")
    editor.open(window.filing.recent[0])
    assert window.code.listing.text == code

    editor.pick(window.history.rows, "Original")
    editor.pick(window.history.rows, "2. ExpandReduce", CONTROL)
    assert "+" in window.comparison.comparison.difference and "Reduce" in window.comparison.comparison.difference
    editor.pick(window.history.rows, "1. GpuOffload")
    editor.click(window.comparison.accept)
    assert [record.transformation for record in editor.graph.history] == ["GpuOffload"]


@pytest.mark.parametrize("keys", ["Ctrl+Shift+C", "Ctrl+Shift+G"])
def test_optimising_arrives_as_steps_that_make_a_script(editor, keys, tmp_path):
    editor.show(nested_row_max())
    editor.press(keys)
    assert 2 < editor.window.history.rows.topLevelItemCount() < len(editor.graph.history)
    assert "memory is read in order" in editor.pick(editor.window.history.rows, "Plan").detail
    editor.click(editor.window.history.copy)
    (tmp_path / "script.py").write_text(QApplication.clipboard().text())
    replayed = nested_row_max()
    replayed.device = editor.graph.device
    runpy.run_path(tmp_path / "script.py")["schedule"](replayed)
    assert str(replayed) == str(editor.graph)
    editor.press(keys)
    assert "nothing to change" in editor.window.complaint.message.text()
    editor.press("Ctrl+Z")
    assert editor.document.text == dumps(nested_row_max())


def test_a_run_is_checked_against_the_original_and_times_each_step(editor):
    window, graph = editor.window, nested_row_max()
    GpuOffload().apply(graph)
    ExpandReduce().apply(graph)
    editor.show(with_origin(graph))
    editor.tab(window.runner)
    editor.enter(window.runner.target, "GPU emulator")
    editor.enter(window.runner.sizes, "M = 5, N = 40")
    editor.click(window.runner.time_steps)
    editor.click(window.runner.start)
    assert reports(editor, running.Checked) == [(True, "Agrees with the untransformed graph.")]
    assert sorted(window.history.times) == [0, 1, 2]
    assert list(editor.canvas.overlays.times) == [graph.all(ir.Map)[0].id]
    editor.press("Ctrl+B")
    assert editor.canvas.overlays.traffic[graph.body.blocks[0].edges[0].id] == 5 * 40 * 4

    editor.select(editor.graph.all(ir.Tasklet)[-1])
    editor.fill(expression="in0 + 1")
    editor.click(window.runner.time_steps)
    editor.click(window.runner.start)
    assert reports(editor, running.Checked)[0].agrees is False


def test_an_endless_run_can_be_stopped(editor):
    build = ir.GraphBuilder("endless")
    x = build.argument("x", "float32", 1)
    with build.while_(True):
        build.assign(x[0], x[0] + 1)
    editor.show(build.finish())
    editor.tab(editor.window.runner)
    editor.enter(editor.window.runner.target, "Interpreter")
    editor.window.runner.start.click()
    pause(300)
    editor.click(editor.window.runner.stop)
    assert editor.window.runner.status.text() == "Stopped."
    editor.show(control_flow())
    editor.click(editor.window.runner.start)
    assert reports(editor, running.Ran)


KILLED_EDITOR = """
import sys
from PySide6.QtWidgets import QApplication
from sdflow.gui.window import Window
from sdflow.gui.work.pool import Workers
from tests.gui.driver import Driver, pause

application = QApplication([])
editor = Driver(Window(Workers()))
editor.open(sys.argv[1])
editor.fill(name="unsaved_work")
pause(100_000)
"""


def test_recover_after_a_kill(editor, tmp_path):
    path = tmp_path / "rows.sdflow"
    sdflow.save(nested_row_max(), path)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen([sys.executable, "-c", KILLED_EDITOR, path], env=environment) as other:
        try:
            wait_until(lambda: any(tmp_path.glob("state/sdflow/unsaved/*.sdflow")) or other.poll())
            assert not orphans(), "the work of an editor that is still running is not offered"
        finally:
            other.kill()
    editor.window.filing.offer_recovery(editor.window.recovery)
    editor.answer(editor.window.recovery, "Recover")
    assert (editor.graph.name, editor.document.sheet.path, editor.document.sheet.modified) == (
        "unsaved_work",
        path,
        True,
    )
    editor.press("Ctrl+S")
    assert sdflow.load(path).name == "unsaved_work"
    assert not list(tmp_path.glob("state/sdflow/unsaved/*"))


def test_unsaved_work_is_asked_about(editor, choose_file, tmp_path):
    editor.show(nested_row_max())
    editor.fill(name="changed")
    will_answer(Answer.Cancel)
    assert not editor.window.close()
    path = choose_file(tmp_path / "kept.sdflow")
    will_answer(Answer.Save)
    assert editor.window.close()
    assert sdflow.load(path).name == "changed"


def test_a_change_on_disk_is_noticed_and_not_overwritten(editor, tmp_path):
    path = tmp_path / "g.sdflow"
    sdflow.save(nested_row_max(), path)
    editor.open(path)
    sdflow.save(control_flow(), path)
    wait_until(editor.window.notice.isVisible)
    will_answer(Answer.Cancel)
    editor.press("Ctrl+S")
    editor.answer(editor.window.notice, "Reload")
    assert editor.graph.name == "control"


@pytest.mark.parametrize("name", ["damaged.sdflow", "missing.sdflow", "broken.py", "damaged.sdfg"])
def test_a_bad_file_leaves_the_document_as_it_was(editor, name, tmp_path):
    editor.show(nested_row_max())
    if "missing" not in name:
        (tmp_path / name).write_text("{ def")
    editor.open(tmp_path / name)
    assert name in editor.window.complaint.message.text() and editor.graph.name == "row_max"


def test_a_function_without_annotations_is_asked_for_examples(editor, tmp_path):
    (tmp_path / "mine.py").write_text("def other(): ...\ndef scale(x, factor):\n    return x * factor\n")
    editor.open(tmp_path / "mine.py")
    dialog = editor.window.findChild(FunctionDialog)
    editor.enter(dialog.choice, "scale")
    editor.fill(dialog.form, factor="0.5")
    assert editor.graph.name == "scale" and editor.graph.tensors["x"].ndim == 2
    assert "x * factor" in editor.window.source.text.toPlainText()


@pytest.mark.parametrize("name", examples())
def test_each_sample_opens_from_the_start_screen(editor, name):
    editor.click(editor.window.start.findChild(QPushButton, name))
    assert editor.graph.name == name, editor.window.complaint.message.text()
    assert not editor.document.problems and editor.window.code.listing
    assert_tidy(editor.canvas.chart.scene)


def test_pictures_and_code_are_exported(editor, choose_file, tmp_path):
    editor.show(nested_row_max())
    for command, name, start in (("Export a picture…", "g.svg", "<svg"), ("Export the code…", "g.cpp", "// row_max")):
        path = choose_file(tmp_path / name)
        editor.window.commands.actions[command].trigger()
        editor.settle()
        assert path.read_text().startswith(start)


def test_edit_returns_the_graph_that_the_window_showed(qapp, tmp_path, monkeypatch):
    def rename_and_close():
        window = next(w for w in qapp.topLevelWidgets() if w.isVisible() and hasattr(w, "filing"))
        window.document.edit("Rename", lambda: setattr(window.document.graph, "name", "edited"))
        window.filing.may_discard = lambda sheet: True
        window.close()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    graph = nested_row_max()
    QTimer.singleShot(0, rename_and_close)
    assert (sdflow.edit(graph).name, graph.name) == ("edited", "row_max")


def test_index_notation_opens_and_runs_on_a_matrix_file(editor, tmp_path):
    editor.press("Ctrl+Shift+N")
    dialog = editor.window.filing.expression_dialog
    editor.enter(dialog.expression, "C(i,j) = A(i,j) + 0 * B(i,j")
    assert dialog.isVisible() and "Expected" in dialog.complaint.text()
    dialog.formats.setText("A:ds:1,0, B:csc C:csc")
    editor.enter(dialog.expression, "C(i,j) = A(i,j) + 0 * B(i,j)")
    editor.activate()
    assert not dialog.isVisible() and "A(i,j)" in editor.window.source.text.toPlainText()
    matrix = np.triu(np.arange(35.0).reshape(5, 7), 3)
    sdflow.write_tensor(scipy.sparse.csr_array(matrix), tmp_path / "A.mtx")
    editor.window.runner.use_files(tmp_path / "A.mtx")
    editor.enter(editor.window.runner.target, "Interpreter")
    editor.press("F5")
    parts = np.load(editor.window.runner.results.output)
    total = scipy.sparse.csc_array((parts["C_vals"], parts["C2_crd"], parts["C2_pos"]), matrix.shape)
    assert total.has_canonical_format and total.nnz > np.count_nonzero(matrix) and (total == matrix).all()


def test_a_function_is_opened_on_a_sparse_example(editor, tmp_path):
    (tmp_path / "mine.py").write_text("def rows(A):\n    return A.sum(axis=1)\n")
    editor.open(tmp_path / "mine.py")
    editor.fill(editor.window.findChild(FunctionDialog).form, A="csr float32[20, 30]")
    assert editor.graph.tensors["A_vals"].dtype == np.float32


def test_a_step_is_taken_at_the_chosen_site_and_the_script_owns_up_to_edits(editor):
    graph = nested_row_max()
    ExpandReduce().apply(graph)
    editor.show(graph)
    inner = graph.all(ir.Map)[-1]
    editor.transform("SetSchedule", ir.title(inner), schedule="sequential")
    editor.click(editor.window.transform.apply)
    assert [scope.id for scope in editor.graph.all(ir.Map) if scope.schedule] == [inner.id]
    for is_edited in (False, True):
        editor.click(editor.window.history.copy)
        assert ("edited by hand" in QApplication.clipboard().text()) == is_edited
        editor.document.edit("Rename", lambda: setattr(editor.graph, "name", "other"))


def test_the_manuals_hand_schedule_replays_at_other_sizes(editor, tmp_path):
    (tmp_path / "kernels.py").write_text("import numpy as np\ndef row_norms(x): return np.sqrt((x * x).sum(axis=1))")
    editor.open(tmp_path / "kernels.py")
    editor.fill(editor.window.findChild(FunctionDialog).form, x="float32[64, 1000]")
    editor.activate()

    def step(name, depth=None, **parameters):
        editor.transform(name, "" if depth is None else ir.title(editor.graph.all(ir.Map)[depth]), **parameters)
        editor.click(editor.window.transform.apply)

    for name in ("ExpandReduce", "InlineProducers", "FuseMaps", "GpuOffload"):
        step(name)
    step("SetSchedule", 0, schedule="gpu_block")
    step("SplitMap", 1, size="256", interleaved=True)
    step("SetSchedule", 1, schedule="gpu_thread")
    editor.click(editor.window.history.copy)
    (tmp_path / "script.py").write_text(QApplication.clipboard().text())
    x = np.random.default_rng(0).random((3, 300), np.float32)
    function = runpy.run_path(tmp_path / "kernels.py")["row_norms"]
    graph = sdflow.program(function).to_graph(x)
    runpy.run_path(tmp_path / "script.py")["schedule"](graph)
    assert [scope.schedule for scope in graph.all(ir.Map)] == ["gpu_block", "gpu_thread", None]
    assert_matches(sdflow.compile(graph, "interpreter")(x), function(x.astype(float)), x.shape[1])


def test_the_importers_warnings_are_shown(editor):
    editor.open(Path(__file__).parents[1] / "frontend" / "dace" / "files" / "cholesky.gpu.sdfgz")
    assert editor.window.notice.isVisible() and "inferred again" in editor.window.notice.message.text()
