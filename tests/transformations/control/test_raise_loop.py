import numpy as np
import pytest

import sdflow
from sdflow.ir import Loop, Map
from sdflow.transformations import OpenScope, RaiseLoop, SplitMap
from sdflow.transformations.auto.stages import Job, simplify
from tests.support import assert_like_numpy
from tests.transformations.kernels import assert_refused


def columns(x):
    for j in sdflow.map[0 : x.shape[1]]:
        for k in range(1, x.shape[0]):
            x[k, j] += 0.5 * x[k - 1, j]


def triangle(x):
    for j in sdflow.map[0 : x.shape[1]]:
        for k in range(min(j, x.shape[0])):
            x[0, j] *= x[k, j]


def until_large(x):
    for j in sdflow.map[0 : x.shape[1]]:
        for k in range(x.shape[0]):
            if x[k, j] > 0.9:
                break
            x[k, j] = 0


def make(rng):
    return [rng.random((6, 7))]


def traced(function):
    graph = sdflow.program(function).to_graph(*make(np.random.default_rng(0)))
    simplify.run(Job(graph))
    OpenScope().apply_everywhere(graph)
    return graph


def test_a_tile_with_a_tail_makes_each_trip_together():
    graph = traced(columns)
    tile = SplitMap(size=3).apply(graph, graph.all(Map)[0]).inner
    loop = RaiseLoop().apply(graph, tile)
    assert graph.all(Loop) == [loop] and tile.enclosing(Loop) is loop
    assert_like_numpy(sdflow.compile(graph, target="interpreter"), columns, make)


@pytest.mark.parametrize(("function", "reason"), [(triangle, "depends on j"), (until_large, "may end early")])
def test_iterations_that_make_different_trips_keep_their_loops(function, reason):
    graph = traced(function)
    assert_refused(RaiseLoop(), graph, graph.all(Map)[0], reason)
