import numpy as np

import sdflow
from sdflow import ir
from sdflow.gui.work import running
from tests.gui.driver import reports
from tests.runtime.mpi.programs import jacobi


def test_distribute_shows_its_messages_runs_and_is_undone(editor):
    editor.show(sdflow.program(jacobi).to_graph(np.ones((9, 9)), np.ones((9, 9)), 2))
    before = str(editor.graph)
    editor.transform("Distribute")
    editor.click(editor.window.transform.apply)
    halos = editor.graph.all(ir.Communication)
    editor.document.select([halos[0].id], reveal=True)
    editor.settle()
    assert len(halos) == 2
    editor.tab(editor.window.runner)
    editor.enter(editor.window.runner.target, "Interpreter")
    editor.click(editor.window.runner.start)
    assert reports(editor, running.Checked)[0].agrees
    editor.document.undo()
    assert str(editor.graph) == before
