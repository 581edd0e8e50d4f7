import numpy as np
import pytest

import sdflow
from sdflow.analysis import schedule_of
from sdflow.ir import Combiner, Copy, LibraryNode, Map, Port, Reduce, Schedule, State, const
from sdflow.ir.combiner import plain
from sdflow.ir.library import Scan
from sdflow.symbolic import Range
from sdflow.transformations import (
    CollapseMaps,
    ExpandLibrary,
    ExpandReduce,
    ExpandScan,
    GpuOffload,
    LiftReduce,
    SplitMap,
    SplitReduction,
)
from tests.transformations import kernels
from tests.transformations.kernels import F32, assert_refused, keeping_results, start, top

HALVING = Combiner("halving", Port("a", F32) / 2 + Port("b", F32), const(0, F32))


@pytest.mark.parametrize("order", ["expand", "offload expand", "expand offload"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("expansion", ["pure", "in_order", "update"])
def test_every_expansion_works_at_any_depth(expansion, nested, order):
    with keeping_results(kernels.row_sums(nested=nested)) as graph:
        for name in order.split():
            (GpuOffload() if name == "offload" else ExpandReduce(expansion)).apply(graph)
    assert not graph.all(Reduce)
    if nested:
        assert {schedule_of(node) for node in graph.all(Map)[1:]} == {Schedule.SEQUENTIAL}


def test_only_a_reorderable_combiner_expands_into_updates():
    with keeping_results(kernels.row_sums(HALVING)) as graph:
        assert_refused(ExpandReduce("update"), graph, None, "not known to be associative")
        ExpandReduce().apply(graph)


def test_a_state_expands_all_its_nodes_but_transfers():
    with keeping_results(kernels.row_sums(nested=True)) as graph:
        GpuOffload().apply(graph, top(graph))
        assert_refused(ExpandLibrary(), graph, graph.all(Copy)[0], "between the host and the device")
        for state in graph.all(State):
            ExpandLibrary().apply(graph, state)
    assert {type(node) for node in graph.all(LibraryNode)} == {Copy}


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize(("make", "index"), [(kernels.atax, "i"), (kernels.histogram, "i"), (kernels.normalize, "j")])
def test_partial_results(make, index, offload):
    with keeping_results(make()) as graph:
        if offload:
            GpuOffload().apply(graph)
        pieces, _ = SplitMap(index, pieces=3).apply(graph)
        partials = SplitReduction().apply(graph, pieces)
    assert pieces.tensor(partials.tensor).shape[0] == 3
    assert pieces.uses.updates == {partials.tensor}


def test_an_iteration_that_is_skipped_still_has_a_partial_result():
    with keeping_results(kernels.row_sums()) as graph:
        ExpandReduce().apply(graph)
        tiles = SplitMap(size=4).apply(graph, graph.all(Map)[-1])
        assert SplitReduction().apply(graph, CollapseMaps().apply(graph, tiles)).reset


def test_there_must_be_a_reduction_to_split():
    graph = kernels.normalize()
    assert_refused(SplitReduction(), graph, top(graph), "does not update an outer tensor")


def column_maxima(value):
    build, m, n, x = start("maxima")
    y = build.argument("y", F32, n)
    with build.map(i=m, j=Range.of(n - 1, 0, -2)) as (i, j):
        build.assign(y[j], value(x, i, j), plain("maximum", F32))
    return build.finish()


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("make", [kernels.normalize, lambda: column_maxima(lambda x, i, j: x[i, j - 1] * x[i, j - 1])])
def test_an_update_is_lifted(make, offload):
    with keeping_results(make()) as graph:
        if offload:
            GpuOffload().apply(graph)
        assert LiftReduce().apply(graph).axes == (0,)


@pytest.mark.parametrize("value", [lambda x, i, j: x[i, j] * x[i, 0], lambda x, i, j: x[i, j] + i])
def test_only_one_array_is_lifted(value):
    assert_refused(LiftReduce(), column_maxima(value), None, "one array's element alone")


@pytest.mark.parametrize("blocks", [(), (4,), (2, 3, 2)])
@pytest.mark.parametrize("axis", [0, 1])
def test_scans_in_blocks(blocks, axis):
    graph = sdflow.program(lambda x: np.maximum.accumulate(x, axis=axis) + x.cumsum(axis)).to_graph(
        np.ones((9, 9), int)
    )
    assert ExpandScan(blocks).apply_everywhere(graph)
    compiled = sdflow.compile(graph, "interpreter")
    for shape in [(0, 3), (1, 2), (3, 4), (25, 13)]:
        x = np.random.default_rng(0).integers(-9, 9, shape)
        np.testing.assert_array_equal(compiled(x), np.maximum.accumulate(x, axis=axis) + x.cumsum(axis))


def test_a_block_of_a_scan_fits_in_registers():
    graph = sdflow.program(lambda x: x.cumsum()).to_graph(np.ones(9))
    assert_refused(ExpandScan((1000,)), graph, graph.all(Scan)[0], "2 to 64 elements")
