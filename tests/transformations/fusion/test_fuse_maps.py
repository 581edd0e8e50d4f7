import pytest

from sdflow.ir import Map, Raise, maps_below, op, text
from sdflow.symbolic import Range, maximum
from sdflow.transformations import (
    FactorAxis,
    FuseMaps,
    InlineProducers,
    InterchangeReduction,
    SetSchedule,
    ShrinkTemporaries,
    SplitMap,
)
from tests.transformations.kernels import F32, assert_refused, fill, keeping_results, start


def row_sums(build, x, name="sums", dtype=F32):
    sums = build.tensor(name, dtype, x.shape[0])
    with build.map(i=x.shape[0]) as i:
        total = build.register("total", F32, 0)
        with build.map(k=x.shape[1]) as k:
            build.assign(total, x[i, k], "add")
        build.assign(sums[i], total)
    return sums


def pair(graph):
    maps = maps_below(graph)
    return maps[0], maps[-1]


def test_a_producer_joins_its_transposed_consumer_and_the_temporary_becomes_a_register():
    build, m, n, x = start("f")
    t = fill(build, build.tensor("t", F32, m, n), lambda i, j: x[i, j] + 1)
    y = fill(build, build.tensor("y", F32, n, m), lambda j, i: t[i, j] * t[i, j])
    with keeping_results(build.finish(y)) as graph:
        fused = ShrinkTemporaries().apply(graph, FuseMaps().apply(graph))
    assert text(fused).splitlines() == [
        "map i0 in 0:N, i1 in 0:M:",
        "    t: float32 register",
        "    t = x[i1, i0] + 1.0",
        "    y[i0, i1] = t * t",
    ]


def test_the_axes_that_do_not_line_up_become_an_inner_map():
    build, m, n, x = start("f")
    sums = row_sums(build, x)
    y = fill(build, build.tensor("y", F32, n, m), lambda j, i: x[i, j] - sums[i])
    with keeping_results(build.finish(y)) as graph:
        fused = FuseMaps().apply(graph)
    assert [str(axis.range) for axis in fused.params] == ["0:M"]
    assert len(fused.inner_maps()) == 2


def test_shifted_and_descending_ranges_line_up_by_position():
    build, m, n, x = start("f")
    t = build.argument("t", F32, m, n)
    with build.map(i=m, j=Range.of(n - 1, 0, -1)) as (i, j):
        build.assign(t[i, j], x[i, j - 1])
    with build.map(i=m, j=n - 1) as (i, j):
        build.assign(t[i, n - 1 - j], 2 * t[i, n - 1 - j])
    with keeping_results(build.finish()) as graph:
        assert len(FuseMaps().apply(graph).params) == 2


def test_siblings_keep_their_own_scalars_and_bindings_apart():
    build, m, n, x = start("f")
    outputs = [build.argument(name, F32, m, n) for name in "yz"]
    for shift, output in enumerate(outputs):
        build.namer.taken -= {"v", "at"}
        with build.map(i=m, j=n) as (i, j):
            at = build.bind("at", (j + shift) % n, limit=n)
            build.assign(output[i, j], build.register("v", F32, x[i, at]))
    with keeping_results(build.finish()) as graph:
        fused = FuseMaps().apply(graph)
    assert len(fused.tensors) == len(fused.bindings) == 2


def test_a_whole_chain_is_one_site():
    build, _, _, x = start("f")
    for step in range(5):
        fill(build, x, lambda i, j, step=step: x[i, j] * 0.5 + step)
    with keeping_results(build.finish()) as graph:
        FuseMaps().apply(graph, tuple(maps_below(graph)))
    assert len(graph.all(Map)) == len(graph.history) == 1


def stencil_after_producer(change_input=False):
    build, m, n, x = start("f")
    t = fill(build, build.tensor("t", F32, m, n), lambda i, j: op("sin", x[i, j]))
    y = x if change_input else build.argument("y", F32, m, n)
    fill(build, y, lambda i, j: t[i, j] + t[i + 1, j + 1], m - 1, n - 1)
    return build.finish()


def test_a_stencil_is_refused_and_then_fused_by_recomputation():
    graph = stencil_after_producer()
    assert_refused(FuseMaps(), graph, pair(graph), "no axis in common")
    with keeping_results(graph):
        InlineProducers().apply(graph)
    assert "t" not in graph.tensors
    assert str(graph).count("sin(") == 2


def test_a_reversal_is_refused_with_a_witness():
    build, m, n, x = start("f")
    t = fill(build, build.tensor("t", F32, m, n), lambda i, j: x[i, j])
    y = fill(build, build.tensor("y", F32, m, n), lambda i, j: t[m - 1 - i, n - 1 - j])
    graph = build.finish(y)
    witness = assert_refused(FuseMaps(), graph, pair(graph), "depend on one another").witness
    places = {touch.verb: tuple(touch.iteration.values()) for touch in (witness.first, witness.second)}
    mirrored = tuple(witness.sizes[size] - 1 - at for size, at in zip("MN", places["reads"], strict=True))
    assert places["writes"] == witness.element == mirrored != places["reads"]


def test_a_step_that_must_run_between_is_refused():
    build, m, n, x = start("f")
    t = fill(build, build.tensor("t", F32, m, n), lambda i, j: x[i, j])
    sums = row_sums(build, t)
    y = fill(build, build.tensor("y", F32, m, n), lambda i, j: t[i, j] / sums[i])
    graph = build.finish(y)
    assert_refused(FuseMaps(), graph, pair(graph), "uses sums has to run between")
    assert_refused(FuseMaps(), graph, pair(graph)[::-1], "in the order")


def test_an_error_between_is_not_crossed():
    build, m, _, x = start("f")
    fill(build, x, lambda i, j: x[i, j] + 1)
    with build.if_(op("less", m, 2)):
        build.add(Raise())
    fill(build, x, lambda i, j: x[i, j] + 1)
    graph = build.finish()
    assert_refused(FuseMaps(), graph, pair(graph), "may skip")


@pytest.mark.parametrize(("step", "reason"), [(SetSchedule("sequential"), "schedule"), (SplitMap(), "derives")])
def test_scheduled_maps_are_refused(step, reason):
    build, m, n, x = start("f")
    for _ in range(2):
        with build.map(i=m) as i, build.map(j=n) as j:
            build.assign(x[i, j], x[i, j] + 1)
    graph = build.finish()
    step.apply(graph, pair(graph)[0])
    if reason == "derives":
        pair(graph)[0].derived = pair(graph)[0].inner_maps()[0].derived
    assert_refused(FuseMaps(), graph, pair(graph), reason)


def test_inlining_is_refused_where_the_input_changes():
    graph = stencil_after_producer(change_input=True)
    assert_refused(InlineProducers(), graph, pair(graph)[0], "changed before the last read")


def test_inlining_is_refused_for_results_and_partial_writes():
    build, m, n, x = start("f")
    t = fill(build, build.tensor("t", F32, m, n), lambda i, j: x[i, j])
    u = fill(build, build.tensor("u", F32, m, n), lambda i, j: t[i, j], m, n - 1)
    graph = build.finish(t, u)
    assert_refused(InlineProducers(), graph, pair(graph)[0], "needed as an array")
    assert_refused(InlineProducers(), graph, pair(graph)[1], "each element of one tensor")


def test_inlining_reaches_into_an_update_in_place_and_computes_each_value_once():
    build, m, n, x = start("f")
    t = fill(build, build.tensor("t", F32, m, n), lambda i, j: op("sin", x[i, j]))
    u = fill(build, build.tensor("u", F32, m, n), lambda i, j: t[i, j] * x[i, j])
    fill(build, x, lambda i, j: u[i, j] + t[i, j])
    with keeping_results(build.finish()) as graph:
        InlineProducers().apply(graph, tuple(maps_below(graph)[:2]))
    assert len(graph.all(Map)) == str(graph).count("sin(") == 1


@pytest.mark.parametrize(("dtype", "maps"), [("float32", 2), ("float16", 3)])
def test_a_reduction_is_turned_inside_out(dtype, maps):
    build, _, n, x = start("f")
    with keeping_results(build.finish(row_sums(build, x, dtype=dtype))) as graph:
        outer = InterchangeReduction().apply(graph)
    assert outer.params[0].length == n
    assert len(maps_below(graph)) == maps


def test_a_reshaped_axis_is_factored_if_its_length_is_a_product():
    build, m, n, x = start("f")
    flat = fill(build, build.tensor("flat", F32, m * n), lambda k: x[k // n, k % n] * k)
    with keeping_results(build.finish(flat)) as graph:
        assert_refused(FactorAxis(size=2), graph, pair(graph)[0], "multiple of 2")
        FactorAxis(size=n).apply(graph)
    assert "= x[i0o, i0i] *" in str(graph)


def test_a_triangular_reduction_is_not_turned():
    build, _, n, x = start("f")
    sums = row_sums(build, x)
    graph = build.finish(sums)
    outer, sweep = graph.all(Map)
    sweep.params = (type(sweep.params[0])("k", Range.of(maximum(outer.params[0].index, 0), n)),)
    assert_refused(InterchangeReduction(), graph, outer, "may not depend")
