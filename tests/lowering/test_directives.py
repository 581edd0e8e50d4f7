"""Each of lowering's estimates can be overridden, in either direction, and the results stay right."""

import numpy as np
import pytest

import sdflow
from sdflow.codegen import emit
from sdflow.errors import Refused
from sdflow.ir import GraphBuilder, maps_below
from sdflow.transformations import DirectLowering, SplitMap
from tests.support import assert_matches

X = np.random.default_rng(0).random((3, 64), np.float32)


def shares_of_rows():
    build = GraphBuilder()
    x, y = build.argument("x", np.float32, 3, 64), build.tensor("y", np.float32, 3, 64)
    everything = build.argument("everything", np.float32, 1)
    with build.map("cpu_thread", i=3) as i:
        total = build.register("total", np.float32, 0)
        with build.map("sequential", k=64) as k:
            build.assign(total, x[i, k], "add")
        with build.map("vector", j=64) as j:
            build.assign(y[i, j], x[i, j] / total)
        build.assign(everything[0], total, "add")
    return build.finish(y)


def doubled_in_tiles():
    build = GraphBuilder()
    x, y = (
        make(name, np.float32, 3, 64, storage="gpu_global")
        for make, name in ((build.argument, "x"), (build.tensor, "y"))
    )
    with build.map("gpu_block", i=3) as i, build.map("gpu_thread", j=64) as j:
        build.assign(y[i, j], 2 * x[i, j])
    graph = build.finish(y)
    SplitMap("j", 5).apply(graph, maps_below(graph)[0].inner_maps()[0]).inner.schedule = sdflow.ir.Schedule.UNROLLED
    return graph


def directed(graph, **directives):
    DirectLowering(**directives).apply(graph, maps_below(graph)[0])
    return graph


@pytest.mark.parametrize(
    ("make", "name", "values", "sign"),
    [
        (shares_of_rows, "streaming_stores", (True, False), "sd::stream("),
        (shares_of_rows, "prefetching", (True, False), "sd::prefetch("),
        (shares_of_rows, "private_copies", (True, False), "sd::Partials"),
        (shares_of_rows, "block_terms", (8, 1000), "total_block"),
        (doubled_in_tiles, "early_loads", (True, False), "x_loaded"),
        (doubled_in_tiles, "two_versions", (True, False), "} else {"),
    ],
)
def test_a_directive_shows_in_the_code(make, name, values, sign):
    modules = [emit(directed(make(), **{name: value})) for value in values]
    assert [sign in module.host_source + module.device_source for module in modules] == [True, False]


def test_directed_graphs_are_saved_and_give_the_same_values(tmp_path):
    graph = directed(shares_of_rows(), streaming_stores=True, prefetching=True, private_copies=False, block_terms=8)
    sdflow.save(graph, tmp_path / "directed.sdflow")
    loaded, everything = sdflow.load(tmp_path / "directed.sdflow"), np.zeros(1, np.float32)
    assert "[streaming_stores=True, prefetching=True, private_copies=False, block_terms=8]" in str(loaded)
    assert_matches(
        sdflow.compile(loaded, target="cpu")(X, everything), X / X.sum(axis=1, keepdims=True, dtype=float), 64
    )
    assert_matches(everything[0], X.sum(dtype=float), X.size)
    tiled = directed(doubled_in_tiles(), early_loads=False, two_versions=False)
    np.testing.assert_array_equal(sdflow.compile(tiled, target="emulator")(X), 2 * X)


def test_a_block_needs_two_terms():
    with pytest.raises(Refused, match="at least 2 terms"):
        directed(shares_of_rows(), block_terms=1)
