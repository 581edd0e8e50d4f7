"""Programs that follow a recipe, and sweeps over one."""

import pickle

import numpy as np
import pytest

import sdflow
from sdflow.ir import Map
from sdflow.transformations import GpuOffload, Recipe, Specialize, TileMap

X = np.arange(35, dtype=np.float32).reshape(5, 7)


def shift(x):
    return x * 2 + 1


def shift_after_an_edit(x):
    # It has grown since it was tuned.
    y = np.cumsum(x, axis=1)
    return x * 2 + 1, y


def tiled(*first):
    graph = sdflow.program(shift).to_graph(X)
    for step in (*first, TileMap((2, 4))):
        step.apply(graph)
    return graph


def inner_extents(compiled):
    return [str(axis.length) for axis in next(m for m in compiled.graph.all(Map) if m.derived).params]


def test_a_program_follows_a_saved_schedule_at_any_size(tmp_path):
    sdflow.save(tiled(Specialize()), tmp_path / "tuned.sdflow")
    program = sdflow.program(schedule=tmp_path / "tuned.sdflow")(shift_after_an_edit)
    for x in (X, X[:3, :5].copy()):
        np.testing.assert_array_equal(program(x), shift_after_an_edit(x))
        assert inner_extents(program.variant(x)) == ["2", "4"]
    assert pickle.loads(pickle.dumps(program)).steps == program.steps


def test_a_schedule_for_a_gpu_chooses_the_target():
    assert sdflow.program(shift, schedule=Recipe.of(tiled(GpuOffload()))).target == "cuda"
    with pytest.raises(sdflow.SdflowError, match="is for a GPU"):
        sdflow.program(shift, target="cpu", schedule=Recipe.of(tiled(GpuOffload())))(X)


def test_a_schedule_that_does_not_fit_is_refused():
    with pytest.raises(sdflow.Refused, match="Step 1 of the recipe"):
        sdflow.program(lambda row: row.sum(), schedule=Recipe.of(tiled()))(X)
    with pytest.raises(sdflow.SdflowError, match="no schedule"):
        sdflow.program(shift, schedule=tiled())


@pytest.mark.parametrize("subject", [shift, sdflow.program(shift).to_graph(X)], ids=["function", "graph"])
def test_a_sweep_times_each_value_and_keeps_the_best(subject):
    swept = sdflow.sweep(subject, Recipe.of(tiled()), "TileMap", "sizes", [(2, 4), (0, 4), (4, 2)], X)
    first, refused, last = swept.points
    assert refused.seconds is None and "at least 1" in refused.failure and "at least 1" in str(swept)
    assert swept.best == min(first, last, key=lambda point: point.seconds).value == swept.recipe.steps()[0].sizes
    with pytest.raises(sdflow.SdflowError, match="No value of sizes"):
        sdflow.sweep(subject, Recipe.of(tiled()), 1, "sizes", [0], X)
