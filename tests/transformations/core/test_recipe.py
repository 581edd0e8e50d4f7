"""Recipes outlive edits of the source and of themselves."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sdflow
from sdflow.ir import Map
from sdflow.transformations import (
    CacheLocally,
    GpuOffload,
    Recipe,
    SetSchedule,
    SplitMap,
    TileMap,
    optimize,
    select,
    select_one,
    together,
)

X = np.arange(30, dtype=np.float32).reshape(5, 6) / 7
ORIGINAL = """
import numpy as np
def halve(a):
    a *= 0.5
def f(x):
    scaled = x * 2
    waves = np.sin(scaled)
    halve(waves)
    halve(waves)
    return waves + scaled
"""
EDITS = {
    "a comment": ("def f(x):", "# about f\n\ndef f(x):\n    # first"),
    "a statement before": ("    scaled =", "    x = np.cos(x + 1)\n    scaled ="),
    "another constant": ("np.sin(scaled)", "np.sin(scaled - 3)"),
    "another name": ("waves", "ripples"),
}


@pytest.fixture
def traced(tmp_path):
    def trace(text):
        path = tmp_path / f"v{len(list(tmp_path.iterdir()))}.py"
        path.write_text(text)
        function = runpy.run_path(str(path))["f"]
        return sdflow.program(function).to_graph(X), function(X)

    return trace


def scheduled(graph):
    TileMap((2, 4)).apply(graph, select_one(graph, Map, source="np.sin"))
    SetSchedule("unrolled").apply(graph, select_one(graph, Map, variable="i0i"))
    SplitMap(size=3, names=("outer", "inner")).apply(graph, select(graph, Map, source="a *= 0.5")[1])
    return graph


def run_script(recipe, graph, folder):
    (folder / "script.py").write_text(recipe.script())
    runpy.run_path(str(folder / "script.py"))["schedule"](graph)
    return graph


@pytest.mark.parametrize("edit", EDITS)
def test_a_saved_recipe_finds_its_sites_after_an_edit_of_the_source(traced, edit, tmp_path):
    sdflow.save(scheduled(traced(ORIGINAL)[0]), tmp_path / "tuned.sdflow")
    graph, expected = traced(ORIGINAL.replace(*EDITS[edit]))
    direct = scheduled(graph.copy())
    assert str(Recipe.of(sdflow.load(tmp_path / "tuned.sdflow")).replay(graph)) == str(direct)
    np.testing.assert_allclose(sdflow.compile(graph, "interpreter")(X), expected, rtol=1e-5)


def test_a_script_names_its_sites(traced, tmp_path):
    recipe = Recipe.of(scheduled(traced(ORIGINAL)[0]))
    assert 'select_one(graph, Map, variable="i0i")' in recipe.script() and "find(" not in recipe.script()
    graph = traced(ORIGINAL.replace(*EDITS["a statement before"]))[0]
    assert str(run_script(recipe, graph.copy(), tmp_path)) == str(scheduled(graph))


def test_the_optimisers_steps_outlive_a_comment_and_make_a_script(traced, tmp_path):
    done = optimize(traced(ORIGINAL)[0], "cuda")
    graph = traced(ORIGINAL.replace(*EDITS["a comment"]))[0]
    assert str(Recipe.of(done).replay(graph.copy())) == str(run_script(Recipe.of(done), graph, tmp_path)) == str(done)


def test_a_history_of_ids_alone_replays(traced, tmp_path):
    done = scheduled(traced(ORIGINAL)[0])
    recipe = Recipe(tuple(replace(record, traits=()) for record in done.history))
    assert (
        str(recipe.replay(traced(ORIGINAL)[0])) == str(run_script(recipe, traced(ORIGINAL)[0], tmp_path)) == str(done)
    )


def test_steps_whose_statement_is_gone_are_passed_over_with_the_reason(traced):
    recipe = Recipe.of(scheduled(traced(ORIGINAL)[0]))
    graph = traced(ORIGINAL.replace("    waves = np.sin(scaled)\n", "").replace("waves", "scaled"))[0]
    refusals = recipe.attempt(graph)
    assert list(refusals) == [1, 2] and "waves = np.sin(scaled)" in refusals[1].reason
    assert [record.transformation for record in graph.history] == ["SplitMap"]


def test_later_steps_follow_a_changed_or_removed_one(traced):
    recipe = Recipe.of(scheduled(traced(ORIGINAL)[0]))
    graph = recipe.changed("TileMap", sizes=(3, 2)).replay(traced(ORIGINAL)[0])
    assert "map i0i in 0:3, i1i in 0:2 [unrolled]" in str(graph)
    assert list(recipe.without(1).attempt(traced(ORIGINAL)[0])) == [1]
    for step, parameters, cause in ((4, {}, "no step 4"), ("TileMap", {"size": 3}, "It has: sizes")):
        with pytest.raises(sdflow.SdflowError, match=cause):
            recipe.changed(step, **parameters)


def test_the_step_that_breaks_a_limit_of_the_device_is_blamed(traced):
    graph = traced("def f(x):\n    return x * 2")[0]
    done = graph.copy()
    GpuOffload().apply(done)
    with together(done):
        blocks, tile = TileMap((8, 8)).apply(done)
        SetSchedule("gpu_block").apply(done, blocks)
        SetSchedule("gpu_thread").apply(done, tile)
        CacheLocally("x", "gpu_shared").apply(done, blocks)
    refusals = Recipe.of(done).changed("TileMap", sizes=(512, 512)).attempt(graph)
    assert list(refusals) == [5] and "shared" in refusals[5].reason
    sdflow.validate(graph)


def softmax(x: sdflow.float32[sdflow.symbol("M"), sdflow.symbol("N")]):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_history_of_format_1_replays(target):
    saved = sdflow.load(Path(__file__).parents[2] / "files" / "format1" / "programs" / f"softmax_{target}.sdflow.gz")
    graph = Recipe.of(saved).replay(sdflow.program(softmax).to_graph())
    assert [scope.schedule for scope in graph.all(Map)] == [scope.schedule for scope in saved.all(Map)]
    np.testing.assert_allclose(sdflow.compile(graph, "interpreter")(X), softmax(X), rtol=1e-5)
