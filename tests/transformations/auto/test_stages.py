import logging
from pathlib import Path

import numpy as np
import pytest

import sdflow
from benchmarks import workloads
from sdflow.transformations import optimize
from sdflow.transformations.auto.pipeline import PIPELINES, fill_defaults, run_stages
from sdflow.transformations.auto.stages import STAGES, Job, Stage, simplify


def softmax_graph():
    return sdflow.program(workloads.softmax).to_graph(np.ones((64, 256), np.float32))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_each_step_names_its_stage_in_the_order_of_the_table(target):
    graph = softmax_graph()
    traced = len(graph.history)
    stages = list(dict.fromkeys(record.stage for record in optimize(graph, target).history[traced:]))
    assert {"Expand", "Fuse", "Plan"} <= set(stages)
    assert stages == [name for name in dict.fromkeys(stage.name for stage in PIPELINES[target]) if name in stages]
    assert all(record.stage in STAGES for record in fill_defaults(softmax_graph(), target).history[traced:])


def test_a_stage_is_timed_and_comes_again_only_after_a_change(caplog):
    runs = []
    note, expand = Stage("Note", "", runs.append), STAGES["Expand"]
    with caplog.at_level(logging.DEBUG, "sdflow.transformations.auto.pipeline"):
        seconds = run_stages([simplify, note, note, expand, note, expand, note], Job(softmax_graph()))
    assert len(runs) == 2
    assert list(seconds) == ["Simplify", "Note", "Expand"]
    assert "softmax: Expand took" in caplog.text


def test_the_manual_names_every_stage():
    manual = " ".join((Path(__file__).parents[3] / "docs" / "optimizer.md").read_text().split())
    assert [name for name in STAGES if name not in manual] == []
