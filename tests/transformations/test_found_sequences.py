"""Sequences that random runs found to leave a graph invalid, or to fail with another error than a refusal."""

import numpy as np
import pytest

import sdflow
from sdflow.ir import GraphBuilder, Map
from sdflow.transformations import (
    CacheLocally,
    FlattenMap,
    FuseMaps,
    GpuOffload,
    PermuteMap,
    RemoveDeadCode,
    SplitMap,
    TileMap,
)
from tests.transformations.kernels import assert_refused


def test_a_cache_round_unravelled_indices_can_be_tiled():
    x = np.random.default_rng(0).random((5, 3))
    graph = sdflow.program(lambda x: x.T + 1).to_graph(x)
    FlattenMap().apply(graph)
    outer, _ = SplitMap(size=4).apply(graph)
    staged = CacheLocally("x", "host", "box").apply(graph, outer)
    TileMap((3, 3)).apply(graph, staged.fill)
    assert (sdflow.compile(graph, "interpreter")(x) == x.T + 1).all()


def test_the_only_write_of_a_tensor_that_is_copied_unset_stays():
    build = GraphBuilder()
    out, spare = build.tensor("out", "float32", 2), build.tensor("spare", "float32")
    build.assign(out[0], spare[()])
    build.assign(spare[()], 1)
    with build.map(i=2) as i:
        build.assign(out[i], 2)
    graph = build.finish(out)
    RemoveDeadCode().apply_everywhere(graph)
    assert sdflow.compile(graph, "interpreter")().tolist() == [2, 2]


def test_parameters_that_an_inner_map_derives_from_are_not_fused():
    graph = sdflow.program(lambda x: (x + 1, x[1:] * 2)).to_graph(np.ones((4, 9)))
    maps = tuple(graph.all(Map))
    for node in maps:
        SplitMap(node.params[1].name, 4).apply(graph, node)
    PermuteMap().apply(graph, maps[0])
    assert_refused(FuseMaps(), graph, maps, "derives indices")


def test_a_map_whose_arrays_data_sizes_is_not_offloaded():
    build = GraphBuilder()
    x = build.argument("x", "int64", 4)
    with build.map(i=4) as i:
        length = build.bind("length", x[i])
        with build.map():
            row = build.tensor("row", "int64", sdflow.symbolic.maximum(length, 1))
            build.assign(row[0], 1)
            build.assign(x[i], row[0])
    graph = build.finish()
    assert_refused(GpuOffload(), graph, graph, "no bound")


def test_device_memory_in_an_inner_scope_makes_a_gpu_graph():
    build = GraphBuilder()
    with build.loop(step=2):
        build.tensor("staged", "float32", 4, storage="gpu_global")
    with pytest.raises(sdflow.SdflowError, match="for a GPU"):
        sdflow.compile(build.finish(), "cpu")
