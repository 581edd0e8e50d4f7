"""Selecting sites, handles, and the history as a recipe."""

import runpy
from dataclasses import dataclass, replace

import pytest

from sdflow.errors import Location, Refused, SdflowError
from sdflow.ir import Map, Reduce, Symbol, Tasklet
from sdflow.transformations import (
    CacheLocally,
    ExpandReduce,
    GpuOffload,
    InterchangeMaps,
    Recipe,
    SetSchedule,
    SetStorage,
    Specialize,
    SplitMap,
    TileMap,
    Transformation,
    catalog,
    select,
    select_one,
    together,
    undo,
)
from tests.transformations import kernels
from tests.transformations.kernels import assert_refused, keeping_results, top


def test_select():
    graph = kernels.normalize()
    rows, first, second = graph.all(Map)
    second.label, first.location = "divide", Location("f.py", 7)
    assert select(graph, Map, tensor="y") == [rows, second]
    assert select(graph, variable="j") == select(graph, line=7) == [first]
    assert select_one(graph, label="divide") is second
    assert len(select(first, Tasklet, tensor="acc")) == 1
    assert select(SplitMap().sites(graph), variable="k") == [second]
    assert select(SetStorage().sites(graph), tensor="acc") == ["acc"]
    with pytest.raises(SdflowError, match="3 sites match"):
        select_one(graph, Map)
    with pytest.raises(SdflowError, match=r"(?s)Nothing matches.*map i in 0:M"):
        select_one(graph, Map, variable="z")


def test_a_handle_says_what_replaced_it():
    graph = kernels.row_sums()
    node = select_one(graph, Reduce)
    ExpandReduce().apply(graph, node)
    assert_refused(ExpandReduce(), graph, node, "was replaced by map i0 in 0:M in ExpandReduce")
    assert_refused(SplitMap(), graph, top(kernels.scale()), "is not part of row_sums")
    assert_refused(SplitMap(), graph, "x", "x is not a site")


def test_a_failed_rewrite_changes_nothing():
    @dataclass(frozen=True)
    class _Failing(SplitMap):
        def rewrite(self, graph, site):
            super().rewrite(graph, site)
            raise ZeroDivisionError

    graph = kernels.scale()
    with pytest.raises(ZeroDivisionError):
        _Failing().apply(graph)
    assert (str(graph), graph.history) == (str(kernels.scale()), ())


def transposed_in_tiles(graph):
    Specialize({"M": graph.hints["M"]}).apply(graph)
    GpuOffload().apply(graph)
    with together(graph):
        block, tile = TileMap((2, 4)).apply(graph)
        rows, _ = SplitMap("ji", 2).apply(graph, tile)
        tile, _ = InterchangeMaps().apply(graph, rows)
        SetSchedule("gpu_thread").apply(graph, tile)
        SetSchedule("gpu_block").apply(graph, block)
        for tensor in "yx":
            local = CacheLocally(tensor, "gpu_shared").apply(graph, block)
            SetSchedule("gpu_thread").apply(graph, local.fill or local.flush)
    return graph


def test_a_recipe_lists_its_steps():
    lines = str(Recipe.of(transposed_in_tiles(kernels.transpose()))[:3]).splitlines()
    assert lines[2] == "3. TileMap(sizes=(2, 4)) at map i in 0:5, j in 0:N [gpu_thread]"


def test_a_script_takes_the_same_steps(tmp_path):
    done, fresh = transposed_in_tiles(kernels.transpose()), kernels.transpose()
    done.history = tuple(replace(record, summary="one\nraise SystemExit") for record in done.history)
    (tmp_path / "script.py").write_text(Recipe.of(done).script())
    runpy.run_path(str(tmp_path / "script.py"))["schedule"](fresh)
    assert str(fresh) == str(done)


@pytest.mark.parametrize("rows", [5, 8])
def test_a_recipe_is_replayed_at_other_sizes(rows):
    recipe, fresh, direct = (
        Recipe.of(transposed_in_tiles(kernels.transpose())),
        kernels.transpose(),
        kernels.transpose(),
    )
    fresh.symbols = direct.symbols = {**fresh.symbols, "M": Symbol(rows)}
    with keeping_results(fresh, [{"M": rows, "N": 7}]):
        recipe.replay(fresh)
    assert str(fresh) == str(transposed_in_tiles(direct))


def test_a_recipe_for_another_program_is_refused_whole():
    graph = kernels.normalize()
    with pytest.raises(Refused, match=r"Step \d+ of the recipe"):
        Recipe.of(transposed_in_tiles(kernels.transpose())).replay(graph)
    assert str(graph) == str(kernels.normalize())


def test_undo_goes_back_step_by_step():
    graph = transposed_in_tiles(kernels.transpose())
    recipe = Recipe.of(graph)
    with pytest.raises(SdflowError, match="Only 0 steps"):
        undo(graph.copy())
    for length in (9, 8, 3, 0):
        undo(graph, len(graph.history) - length)
        assert str(graph) == str(recipe[:length].replay(kernels.transpose()))
    with pytest.raises(SdflowError, match="Cannot undo"):
        undo(graph)


def test_a_plug_in_appears_by_import():
    from samples.own_transformation import ReverseMap

    assert catalog()["ReverseMap"] is ReverseMap and issubclass(ReverseMap, Transformation)
    with keeping_results(kernels.backwards()) as graph:
        ReverseMap().apply(graph)
    assert "from samples.own_transformation import ReverseMap" in Recipe.of(graph).script()
    outer, _ = SplitMap("i").apply(graph)
    assert_refused(ReverseMap(), graph, outer, "counts from zero")


def test_a_check_may_leave_out_the_site_as_apply_does():
    assert ExpandReduce().check(kernels.row_sums()) is None
    assert "matches nothing" in ExpandReduce().check(kernels.scale(), None).reason
