import numpy as np
import pytest

import sdflow
from sdflow.analysis import on_gpu
from sdflow.ir import Binding, Copy, GraphBuilder, IndexFacts, Loop, Map, State, Storage, Symbol, Transition, op
from sdflow.symbolic import Range
from sdflow.transformations import GpuOffload
from tests.transformations import kernels
from tests.transformations.kernels import F32, assert_refused, keeping_results, start, top

FILLED = [{"M": 5, "N": 11}, {"M": 1, "N": 1}]


def halve(build, x):
    with build.over(x.shape) as index:
        build.assign(x[index], x[index] / 2)


def kernels_of(graph):
    return [node for node in graph.all(Map) if on_gpu(node) and not node.enclosing(Map)]


def test_a_scalar_between_kernels_follows_its_data():
    build, m, n, x = start("centre")
    factor, twice, first = build.argument("factor", F32), build.tensor("twice", F32), build.tensor("first", F32)
    halve(build, x)
    build.assign(twice[()], 2 * factor[()])
    build.assign(first[()], x[0, 0] * twice[()])
    with build.map(i=m, j=n) as (i, j):
        build.assign(x[i, j], x[i, j] - first[()] * factor[()])
    with keeping_results(build.finish(), FILLED) as graph:
        GpuOffload().apply(graph)
    assert [name for name, t in graph.tensors.items() if t.storage == Storage.GPU_GLOBAL] == ["x", "first"]
    assert len(kernels_of(graph)) == 3 and not graph.all(Copy)


def test_control_flow_fetches_what_it_tests():
    build, _, n, x = start("converge")
    with build.while_(op("absolute", x[0, 0]) > 0.01):
        halve(build, x)
    with build.if_(x[0, 0] > 0):
        halve(build, x)
    first = build.bind("first", (x[0, 0] * 1000).astype(np.int64) % n, limit=n)
    second = build.bind("second", (x[0, first] * 1000).astype(np.int64) % n, limit=n)
    build.assign(x[0, second], 7)
    with keeping_results(build.finish(), FILLED) as graph:
        GpuOffload().apply(graph)
    assert [copy.enclosing(Loop) is not None for copy in graph.all(Copy)].count(False) == 3


def test_a_cycle_of_states_fetches_too():
    build, _, _, x = start("cycle")
    halve(build, x)
    graph = build.finish()
    (state,), end = graph.body.blocks, State()
    graph.body.add(end, Transition(state, state, op("absolute", x[0, 0]) > 0.01))
    graph.body.add(Transition(state, end, None, (Binding("last", x[0, 0].astype(np.int64)),)))
    with keeping_results(graph, FILLED):
        GpuOffload().apply(graph)
    assert len(graph.all(Copy)) == 2


def running_sums():
    build, rows, columns, x = start("running")
    halve(build, x)
    with build.loop(i=rows) as i, build.loop(j=columns - 1) as j:
        build.assign(x[i, j + 1], x[i, j + 1] + x[i, j])
    return build.finish()


@pytest.mark.parametrize(("hint", "launches", "copies"), [(2000, 1, 2), (4, 2, 0)])
def test_a_serial_loop_is_not_launched_element_by_element(hint, launches, copies):
    graph = running_sums()
    graph.symbols = dict.fromkeys("MN", Symbol(hint))
    with keeping_results(graph):
        GpuOffload().apply(graph)
    assert (len(kernels_of(graph)), len(graph.all(Copy))) == (launches, copies)
    assert not any(node.enclosing(Loop) for node in [*kernels_of(graph), *graph.all(Copy)])


@pytest.mark.parametrize(("rows", "columns", "launches"), [(10**5, 8, 0), (10**5, 10**4, 1), (5, 8, 1)])
def test_a_long_loop_of_small_maps_stays_on_the_host(rows, columns, launches):
    build, m, n, x = start("rows")
    with build.loop(i=m - 1) as i, build.map(j=n) as j:
        build.assign(x[i + 1, j], x[i + 1, j] + x[i, j])
    graph = build.finish()
    graph.symbols = {"M": Symbol(rows), "N": Symbol(columns)}
    with keeping_results(graph):
        GpuOffload().apply(graph)
    assert len(kernels_of(graph)) == launches


@pytest.mark.parametrize("host_reads", [False, True])
def test_copies_for_one_map_leave_the_loop_if_they_can(host_reads):
    build, _, _, x = start("steps")
    y = build.argument("y", F32, 3)
    with build.loop(t=3) as t:
        halve(build, x)
        build.assign(y[t], x[0, 0] if host_reads else 1)
    with keeping_results(build.finish(), FILLED) as graph:
        GpuOffload().apply(graph, top(graph))
    assert [copy.enclosing(Loop) is not None for copy in graph.all(Copy)] == [host_reads] * 2
    assert graph.tensors["x"].storage == Storage.HOST


def test_offloading_again_changes_nothing():
    graph = kernels.atax()
    GpuOffload().apply(graph)
    once = str(graph)
    GpuOffload().apply(graph)
    assert str(graph) == once
    assert_refused(GpuOffload(), graph, top(graph), "already")
    assert_refused(GpuOffload(), graph, graph.all(Map)[1], "inside another map")


def test_offsets_that_the_host_fetches_stay_in_range():
    build = GraphBuilder()
    x = build.argument("x", F32, build.symbol("n", 1 << 20))
    offsets = build.argument("offsets", "int32", 3, facts=IndexFacts(Range.of(x.shape[0] + 1)))
    with build.map(j=2) as j:
        build.assign(x[0], offsets[j], "add")
    with build.loop(t=2) as t:
        start, stop = build.bind("start", offsets[t]), build.bind("stop", offsets[t + 1])
        with build.map(p=Range(start, stop)) as p:
            build.assign(x[p], x[p] * 2)
    graph, values = build.finish(), np.ones(5, F32)
    GpuOffload().apply(graph)
    sdflow.compile(graph, "interpreter")(values, np.array([1, 2, 4], np.int32))
    assert graph.all(Copy) and values.tolist() == [4, 2, 2, 2, 1]
