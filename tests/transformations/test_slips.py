"""What a user who scripts gets for the usual slips and shorthands."""

import numpy as np
import pytest

import sdflow
from sdflow.ir import Loop, Map
from sdflow.transformations import LoopToMap, Recipe, TileMap, catalog, optimize, select, select_one, undo


@sdflow.program
def double(x, y):
    for i in range(len(x)):
        y[i] = 2 * x[i]


@pytest.fixture
def graph():
    return double.to_graph(np.ones(9), np.ones(9))


@pytest.mark.parametrize(
    "use",
    [
        *(sdflow.validate, sdflow.compile, sdflow.explain, optimize, select, undo, Recipe.of, Recipe(()).replay),
        *(TileMap().apply, TileMap().apply_everywhere),
        lambda program: sdflow.verify(program, program),
        lambda program: sdflow.draw(program, "never.svg"),
        lambda program: sdflow.save(program, "never.sdflow"),
        lambda program: sdflow.export(program, "never.cpp"),
    ],
)
def test_a_program_in_place_of_its_graph(use):
    with pytest.raises(sdflow.SdflowError, match=r"(?s)takes a graph.*to_graph"):
        use(double)


def test_every_check_refuses_stale_handles_and_things_that_are_no_sites(graph):
    loop = select_one(graph, Loop)
    assert "not a site" in TileMap().check(graph, loop).reason
    LoopToMap().apply(graph, loop)
    for kind in catalog().values():
        assert "replaced by map" in kind().check(graph, loop).reason
    assert "not a site" in LoopToMap().check(graph, "i").reason


def test_shorthands(graph):
    LoopToMap().apply(graph, select(graph, variable="i"))
    assert TileMap(4) == TileMap((4,))
    TileMap(4).apply(graph)
    assert repr(Recipe.of(graph)[-1]).startswith("1. TileMap(sizes=(4,)) at map i")
    with pytest.raises(sdflow.SdflowError, match="no class"):
        select(graph, "Map")


def test_sites_say_what_they_are(graph):
    LoopToMap().apply(graph)
    assert "map i in 0:x_n0 (test_slips.py:" in str(select_one(graph, Map))


def test_a_graph_can_be_profiled(graph):
    assert sdflow.profile(graph, np.ones(9), np.ones(9)).bytes == 2 * 9 * 8
