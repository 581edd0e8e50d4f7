import pytest

from sdflow.ir import Branch, Break, Continue, Loop, Map, maps_below, op, text
from sdflow.symbolic import Range
from sdflow.transformations import HoistInvariant, LoopToMap, PeelLoop, UnrollLoop
from tests.transformations.kernels import F32, SIZES, assert_refused, keeping_results, start


def outer_loop(graph):
    return graph.all(Loop)[0]


def test_a_nest_with_a_private_scalar_and_a_reduction_becomes_maps():
    build, m, n, x = start("f")
    square, total = build.tensor("square", F32), build.argument("total", F32)
    with build.loop(i=m) as i, build.loop(j=Range.of(n - 1, -1, -2)) as j:
        with build.if_(x[i, j] < 0):
            build.add(Continue())
        build.assign(square[()], x[i, j] * x[i, j])
        build.assign(total[()], total[()] - square[()])
        build.assign(x[i, j], x[i, j] + square[()])
    with keeping_results(build.finish()) as graph:
        assert LoopToMap().apply_everywhere(graph) == 2
    assert "total (add)= " in str(graph)
    assert "x[i, j] = x[i, j] + square" in str(graph)
    assert "square" not in graph.tensors


def test_two_loops_that_share_a_scratch_name_each_get_their_own():
    build, m, n, x = start("f")
    row = build.tensor("row", F32, n)
    for _ in range(2):
        with build.loop(i=m) as i:
            with build.map(j=n) as j:
                build.assign(row[j], x[i, j])
            with build.map(j=n) as j:
                build.assign(x[i, j], row[n - 1 - j] + i)
    with keeping_results(build.finish()) as graph:
        assert LoopToMap().apply_everywhere(graph) == 2
    assert all(len(node.tensors) == 1 for node in maps_below(graph))


def test_a_carried_value_is_refused_with_a_witness():
    build, m, n, x = start("f")
    with build.loop(i=Range.of(1, m)) as i, build.map(j=n) as j:
        build.assign(x[i, j], x[i - 1, j] + x[i, j])
    graph = build.finish()
    witness = assert_refused(LoopToMap(), graph, outer_loop(graph), "depend on one another").witness
    assert witness.element[0] == witness.first.iteration["i"] == witness.second.iteration["i"] - 1


@pytest.mark.parametrize("fault", ["last value", "running total", "two operations", "sometimes set", "symbol"])
def test_scalars_that_leave_a_trip_are_refused(fault):
    build, m, _, _ = start("f")
    y, s = build.argument("y", F32, m), build.tensor("s", F32)
    build.assign(s[()], 1)
    at = build.bind("at", 0)
    with build.loop(i=m) as i:
        if fault == "last value":
            build.assign(s[()], y[i])
        elif fault == "running total":
            build.assign(s[()], s[()] + y[i])
        elif fault == "two operations":
            build.assign(s[()], s[()] + y[i])
            build.assign(s[()], s[()] * y[i])
        elif fault == "sometimes set":
            with build.if_(y[i] > 0):
                build.assign(s[()], y[i])
        else:
            build.namer.taken.discard("at")
            build.bind("at", i)
        build.assign(y[i], 2 if fault == "two operations" else s[()])
    result = build.tensor("result", F32)
    build.assign(result[()], s[()] + at if fault in ("last value", "symbol") else 0)
    graph = build.finish(result)
    assert_refused(LoopToMap(), graph, outer_loop(graph), "through s|value of at")


def recurrence(values, jump=None):
    build, m, n, x = start("f")
    with build.loop(j=values(n)) as j:
        column = build.tensor("column", F32, m)
        with build.map(i=m) as i:
            build.assign(column[i], x[i, j] * 0.5)
        build.add(*filter(None, [jump]))
        with build.map(i=m) as i:
            build.assign(x[i, 0], x[i, 0] * 0.25 + column[i])
    return build.finish()


@pytest.mark.parametrize("values", [lambda n: Range.of(1, n), lambda n: Range.of(n - 1, 0, -3)])
@pytest.mark.parametrize("step", [PeelLoop(), PeelLoop(2, last=True), UnrollLoop(2), UnrollLoop(3)])
def test_peeling_and_unrolling_keep_the_order_at_every_size(values, step):
    graph = recurrence(values)
    with keeping_results(graph, [*SIZES, {"M": 2, "N": 2}, {"M": 1, "N": 6}]):
        step.apply(graph)
    assert len(graph.all(Map)) > 2


def test_a_constant_loop_unrolls_completely_and_peels_without_a_test():
    with keeping_results(recurrence(lambda n: Range.of(1, 5)), SIZES[:1]) as graph:
        PeelLoop().apply(graph)
        UnrollLoop().apply(graph)
    assert (len(graph.all(Map)), graph.all(Loop), graph.all(Branch)) == (8, [], [])


def test_jumps_and_unknown_trips_are_refused():
    graph = recurrence(Range.of, Break())
    for step in (PeelLoop(), UnrollLoop(2), LoopToMap()):
        assert_refused(step, graph, outer_loop(graph), "`break`")
    graph = recurrence(Range.of)
    assert_refused(UnrollLoop(), graph, outer_loop(graph), "Give a factor")
    assert_refused(PeelLoop(0), graph, outer_loop(graph), "count must be")


def test_invariant_expressions_and_arrays_are_hoisted():
    build, m, n, x = start("f")
    w, s = build.argument("w", F32, n), build.argument("s", F32)
    with build.loop(i=m) as i:
        waves = build.tensor("waves", F32, n)
        with build.map(j=n) as j:
            build.assign(waves[j], op("sin", w[j]))
        with build.map(j=n) as j:
            build.assign(x[i, j], x[i, j] * op("cos", s[()]) + waves[j])
    with keeping_results(build.finish()) as graph:
        assert HoistInvariant().apply_everywhere(graph) == 2
    assert not any(name in text(outer_loop(graph)) for name in ("sin", "cos"))


def test_a_load_that_may_be_out_of_bounds_is_not_hoisted():
    build, m, _, x = start("f")
    w = build.argument("w", F32, m)
    with build.loop(i=m) as i:
        build.assign(x[i, 0], op("sin", w[0]))
    graph = build.finish()
    assert_refused(HoistInvariant(), graph, outer_loop(graph), "safe to compute before")
