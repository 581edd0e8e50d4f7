from sdflow.ir import Copy, Exit, Map, MatMul, Region, maps_below, op, text
from sdflow.transformations import (
    OpenScope,
    PropagateScalars,
    RemoveCommonSubexpressions,
    RemoveDeadCode,
    RemoveRedundantCopy,
    ReuseTemporaries,
    ShrinkTemporaries,
)
from tests.transformations.kernels import F32, assert_refused, fill, keeping_results, start, top


def body_of(node):
    return [str(statement) for statement in node.body.statements()]


def test_dead_maps_dead_stores_and_unused_tensors_go():
    build, m, n, x = start("f")
    t = fill(build, build.tensor("t", F32, m, n), lambda i, j: x[i, j])
    fill(build, build.tensor("u", F32, m, n), lambda i, j: t[i, j])
    with build.map(i=m, j=n) as (i, j):
        build.assign(x[i, j], 1)
        build.assign(x[i, j], 2)
    with keeping_results(build.finish()) as graph:
        RemoveDeadCode().apply(graph)
    assert list(graph.tensors) == ["x"]
    assert body_of(top(graph)) == ["x[i, j] = 2.0"]


def test_values_for_the_next_trip_and_checked_indices_stay():
    build, m, n, x = start("f")
    last = build.tensor("last", F32)
    build.assign(last[()], 0)
    with build.loop(i=m) as i:
        with build.map(j=n) as j:
            build.assign(x[i, j], x[i, j] + last[()])
        build.assign(last[()], i)
    build.bind("unused", 3, limit=m)
    graph = build.finish()
    assert_refused(RemoveDeadCode(), graph, graph, "no dead code")


def test_a_stored_value_is_forwarded_until_its_tensor_may_change():
    build, m, n, x = start("f")
    y = build.argument("y", F32, m, n)
    with build.map(i=m, j=n) as (i, j):
        build.assign(y[i, j], x[i, j] + 1)
        build.assign(x[i, j], y[i, j] * 2)
    with build.loop(i=m) as i, build.loop(j=n) as j:
        build.assign(y[i, j], 5)
        build.assign(y[0, 0], 7)
        build.assign(x[i, j], x[i, j] + y[i, j])
    with keeping_results(build.finish()) as graph:
        PropagateScalars().apply(graph)
    assert body_of(top(graph)) == ["y_value = x[i, j] + 1.0", "y[i, j] = y_value", "x[i, j] = y_value * 2.0"]
    assert_refused(PropagateScalars(), graph, graph, "no load of a known value")


def test_repeated_expressions_are_shared_until_an_input_changes():
    build, m, n, x = start("f")
    y = build.argument("y", F32, m, n)
    with build.map(i=m, j=n) as (i, j):
        build.assign(y[i, j], op("sin", x[i, j]) + 1)
        build.assign(x[i, j], op("sin", x[i, j]) * 2)
        build.assign(y[i, j], y[i, j] + op("sin", x[i, j]))
    with keeping_results(build.finish()) as graph:
        RemoveCommonSubexpressions().apply(graph)
    assert str(graph).count("sin(") == 2
    assert_refused(RemoveCommonSubexpressions(), graph, graph, "no repeated computation")


def test_twin_totals_are_summed_once():
    build, m, n, x = start("f")
    y = build.argument("y", F32, m)
    with build.map(i=m) as i:
        totals = [build.register("total", F32, first) for first in (0, 0, 1)]
        with build.map(j=n) as j:
            for total in totals:
                build.assign(total, x[i, j], "add")
        build.assign(y[i], totals[0] * totals[1] + totals[2])
    with keeping_results(build.finish()) as graph:
        RemoveCommonSubexpressions().apply(graph)
    assert str(graph).count("(add)=") == 2


def test_a_repeated_product_and_the_copies_around_it_go():
    build, m, n, x = start("f")
    w, out = build.argument("w", F32, n, n), build.argument("out", F32, m, n)
    copy, first, second = (build.tensor(name, F32, m, n) for name in ("copy", "first", "second"))
    build.call(Copy(), x=x, out=copy)
    build.call(MatMul(), a=copy, b=w, out=first)
    build.call(MatMul(), a=copy, b=w, out=second)
    fill(build, out, lambda i, j: second[i, j])
    with keeping_results(build.finish()) as graph:
        RemoveCommonSubexpressions().apply(graph)
        assert RemoveRedundantCopy().apply_everywhere(graph) == 3
    assert text(graph.body) == "out[0:M, 0:N] = MatMul(x[0:M, 0:N], w[0:N, 0:N])"


def test_a_snapshot_is_not_redundant():
    build, m, n, x = start("f")
    old = build.tensor("old", F32, m, n)
    build.call(Copy(), x=x, out=old)
    fill(build, x, lambda i, j: old[i, j + 1], m, n - 1)
    graph = build.finish()
    assert_refused(RemoveRedundantCopy(), graph, graph.all(Copy)[0], "copy is needed")


def test_a_temporary_that_others_read_is_not_shrunk():
    build, m, n, x = start("f")
    t = fill(build, build.tensor("t", F32, m, n), lambda i, j: x[i, j])
    fill(build, x, lambda i, j: t[i, j] + 1)
    graph = build.finish()
    assert_refused(ShrinkTemporaries(), graph, top(graph), "this map alone")


def test_scopes_open_and_their_names_stay_apart():
    build, m, n, x = start("f")
    with build.map(i=m, j=n) as (i, j):
        for _ in range(2):
            build.namer.taken.discard("v")
            with build.over(()), build.region("helper"):
                build.assign(x[i, j], build.register("v", F32, x[i, j] + 1) * 2)
                build.add(Exit("helper"))
        with build.if_(False):
            build.assign(x[i, j], 0)
    with keeping_results(build.finish()) as graph:
        assert OpenScope().apply_everywhere(graph) == 5
    assert len(graph.all(Map)) == 1
    assert len(body_of(top(graph))) == 4


def test_a_region_that_is_left_from_a_loop_stays():
    build, m, _, x = start("f")
    with build.region("helper"):
        with build.loop(k=m) as k, build.if_(op("less", 3, k)):
            build.add(Exit("helper"))
        fill(build, x, lambda i, j: 1)
    graph = build.finish()
    assert_refused(OpenScope(), graph, graph.all(Region)[0], "left early")


def test_temporaries_share_memory_only_when_their_lifetimes_are_apart():
    build, m, n, x = start("f")
    for _ in range(5):
        x = fill(build, build.tensor("t", F32, m, n), lambda i, j, x=x: x[m - 1 - i, j] + j)
    with keeping_results(build.finish(x)) as graph:
        ReuseTemporaries().apply(graph)
    assert list(graph.tensors) == ["x", "t", "t_1", "t_4"]
    assert len(maps_below(graph)) == 5
    assert_refused(ReuseTemporaries(), graph, graph, "different times")
