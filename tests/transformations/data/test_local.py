"""Caches and partial results."""

import pytest

from sdflow.analysis import accesses
from sdflow.ir import Branch, Loop, Map, op
from sdflow.symbolic import Range
from sdflow.transformations import (
    AccumulateLocally,
    Assume,
    CacheLocally,
    GpuOffload,
    SetSchedule,
    SplitMap,
    TileMap,
)
from tests.transformations import kernels
from tests.transformations.kernels import F32, assert_refused, keeping_results, start, top


@pytest.mark.parametrize("indexed_by", ["box", None])
@pytest.mark.parametrize("tensor", ["x", "y"])
@pytest.mark.parametrize("make", [kernels.stencil, kernels.transpose, kernels.normalize, kernels.columns])
def test_a_tile_is_cached(make, tensor, indexed_by):
    with keeping_results(make()) as graph:
        outer, inner = TileMap((3,) * len(top(graph).params)).apply(graph, top(graph))
        local = CacheLocally(tensor, indexed_by=indexed_by).apply(graph, outer)
        assert local.tensor in inner.uses.tensors and tensor not in inner.uses.tensors


def test_whole_tiles_need_no_clamp_and_no_guard():
    graph = kernels.transpose()
    Assume("M % 2 == 0").apply(graph)
    Assume("N % 4 == 0").apply(graph)
    outer, _ = TileMap((2, 4)).apply(graph)
    for tensor in "xy":
        CacheLocally(tensor, indexed_by="box").apply(graph, outer)
    assert not graph.all(Branch) and "min(" not in str(graph)


def test_a_flush_may_not_cover_what_other_iterations_write():
    graph = kernels.scale()
    outer, _ = SplitMap(size=2, interleaved=True).apply(graph)
    step = CacheLocally("y", indexed_by="box")
    witness = assert_refused(step, graph, outer, "race on y").witness
    assert witness.first.iteration["jo"] != witness.second.iteration["jo"]
    with step.tried(graph, outer):
        for side in witness.first, witness.second:
            (touch,) = (touch for touch in accesses(graph.find(side.element_id)) if touch.tensor == "y")
            values = {**witness.sizes, **side.iteration}
            assert tuple(index.evaluate(values) for index in touch.subset.indices) == witness.element


@pytest.mark.parametrize("kind", [Map, Loop])
def test_a_loop_reads_what_its_last_trip_wrote(kind):
    build, m, n, x = start("running")
    with build.map(i=m) as i, build.loop(j=n - 1) as j:
        build.assign(x[i, j + 1], x[i, j + 1] + x[i, j])
    with keeping_results(build.finish()) as graph:
        assert CacheLocally("x").apply(graph, graph.all(kind)[0]).fill


def test_an_element_that_is_written_twice_has_one_place():
    build, m, n, x = start("pairs")
    with build.map(i=m) as i, build.loop(j=n) as j:
        build.assign(x[i, j // 2], 2 * x[i, j // 2] + 1)
    with keeping_results(build.finish()) as graph:
        assert_refused(CacheLocally("x", indexed_by="sweep"), graph, top(graph), "may write one element")
        CacheLocally("x").apply(graph, top(graph))


def test_a_box_with_gaps_is_filled_before_it_is_written():
    build, m, n, x = start("every_other")
    with build.map(i=m) as i, build.map(j=Range.of(0, n, 2)) as j:
        build.assign(x[i, j], 1)
    with keeping_results(build.finish()) as graph:
        assert CacheLocally("x", indexed_by="box").apply(graph, top(graph)).fill


def test_a_guarded_read_is_not_made_early():
    build, m, n, x = start("guarded")
    y = build.argument("y", F32, m, n)
    with build.map(i=m) as i, build.map(j=n) as j, build.if_(op("less", j + 1, n)):
        build.assign(y[i, j], x[i, j + 1])
    with keeping_results(build.finish()) as graph:
        assert_refused(CacheLocally("x", indexed_by="sweep"), graph, top(graph), "cannot prove that x")
        CacheLocally("x").apply(graph, top(graph))


def test_sweeps_must_be_alike():
    graph = kernels.normalize()
    SplitMap("j", 4).apply(graph)
    assert_refused(CacheLocally("x", indexed_by="sweep"), graph, top(graph), "not alike")


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (CacheLocally("z"), "does not read or write an outer tensor z"),
        (CacheLocally("x", order=(0, 0)), "each of 1 dimensions"),
        (CacheLocally("x", "gpu_shared"), "gpu_shared"),
        (AccumulateLocally("x"), "does not update"),
    ],
    ids=str,
)
def test_refusals(step, reason):
    graph = kernels.atax()
    assert_refused(step, graph, top(graph), reason)


@pytest.mark.parametrize(("make", "tensor"), [(kernels.atax, "y"), (kernels.histogram, "counts")])
@pytest.mark.parametrize("indexed_by", ["box", None])
def test_updates_are_collected(make, tensor, indexed_by):
    with keeping_results(make()) as graph:
        outer, inner = SplitMap("i", 2).apply(graph)
        local = AccumulateLocally(indexed_by=indexed_by).apply(graph, outer)
        assert inner.uses.updates == {local.tensor} and local.flush.uses.updates == {tensor}


def test_a_histogram_is_private_to_a_block():
    with keeping_results(kernels.histogram()) as graph:
        GpuOffload().apply(graph)
        block, threads = graph.all(Map)
        SetSchedule("gpu_block").apply(graph, block)
        SetSchedule("gpu_thread").apply(graph, threads)
        AccumulateLocally("counts", "gpu_shared").apply(graph, block)
    assert str(block.tensors["counts_partial"]) == "counts_partial: int64[4] gpu_shared"


def test_a_total_that_is_read_is_not_accumulated_apart():
    build, m, n, x = start("running")
    total = build.argument("total", F32)
    with build.loop(i=m) as i:
        build.assign(total[()], 1, "add")
        with build.map(j=n) as j:
            build.assign(x[i, j], total[()])
    graph = build.finish()
    assert_refused(AccumulateLocally("total"), graph, graph.all(Loop)[0], "does more to total")
    assert_refused(CacheLocally("total"), graph, graph.all(Loop)[0], "AccumulateLocally")
