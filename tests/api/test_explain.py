import json

import pytest

import sdflow
from sdflow.api.explain import Count
from sdflow.ir import Combiner, GraphBuilder, IndexFacts, Port, const
from sdflow.ir.dtypes import FLOAT32
from sdflow.symbolic import Range, parse_condition, sym

N, i = sym("N"), sym("i")


def histogram(dtype="float32", storage="host", wcr="add", distinct=False):
    build = GraphBuilder("histogram")
    facts = IndexFacts(Range.of(build.symbol("B", 1 << 20)), distinct=distinct)
    bins = build.argument("bins", "int32", build.symbol("N", 1000), storage=storage, facts=facts)
    counts = build.argument("counts", dtype, sym("B"), storage=storage)
    with build.map(i=N):
        build.assign(counts[build.bind("s", bins[i])], 1, wcr)
    return build.finish()


@pytest.mark.parametrize("storage", ["host", "gpu_global"])
@pytest.mark.parametrize(
    ("dtype", "wcr", "reproducible"), [("float32", "add", False), ("int32", "add", True), ("float32", "maximum", True)]
)
def test_floating_point_atomics_are_named(storage, dtype, wcr, reproducible):
    report = sdflow.explain(histogram(dtype, storage, wcr))
    (update,) = report.kernels[0].updates
    assert "atomic" in update.method
    assert (update.collides_over, report.reproducible) == (("i",), reproducible)
    assert ("from run to run" in str(report)) != reproducible


def test_promises_and_assumptions_are_listed():
    a, b = Port("a", FLOAT32), Port("b", FLOAT32)
    graph = histogram(wcr=Combiner("either", a + b - a * b, const(0, FLOAT32), promised=True), distinct=True)
    graph.assume(parse_condition("N % 4 == 0"))
    report = sdflow.explain(graph)
    assert report.promises == ("bins holds no index twice", "the combiner either is associative and commutative")
    assert report.assumptions == ("N % 4 == 0", "the values of bins are within 0:B")
    assert report.kernels[0].updates[0].method == "a plain update"


def test_a_kernel_has_its_launch_and_its_counts():
    build = GraphBuilder("rows")
    x = build.argument("x", "float32", build.symbol("N", 100), 64, storage="gpu_global")
    y = build.tensor("y", "float32", N, storage="gpu_global")
    with build.map("gpu_block", i=N):
        total = build.register("total", "float32", 0)
        with build.map("gpu_thread", j=64) as j:
            build.assign(total, x[i, j], "add")
        build.assign(y[i], total)
    data = json.loads(json.dumps(sdflow.explain(build.finish(y), {"N": 10}).data()))
    (kernel,) = data["kernels"]
    assert (kernel["launch"]["blocks"]["value"], kernel["launch"]["threads"]) == (10, 64)
    assert (kernel["bytes"], kernel["operations"]["value"]) == ({"formula": "260*N", "value": 2600}, 640)
    assert "shuffles" in kernel["updates"][0]["method"]


def test_it_says_why_loops_and_maps_stay_as_they_are():
    build = GraphBuilder("smooth")
    a, b = build.argument("a", "float32", build.symbol("N")), build.argument("b", "float32", N)
    with build.map(i=Range.of(1, N)):
        build.assign(b[i], a[i - 1])
    with build.map(i=Range.of(1, N)):
        build.assign(a[i], b[i])
    with build.loop(i=Range.of(1, N)):
        build.assign(a[i], a[i - 1])
    with build.loop(i=N):
        build.assign(b[i], 0)
    graph = build.finish()
    before = str(graph)
    report = sdflow.explain(sdflow.compile(graph, "interpreter"))
    assert [loop.legal for loop in report.sequential_loops] == [False, True]
    assert "With N = 3, iteration i = 2 reads a[1], which iteration i = 1 writes." in str(report)
    assert [pair.legal for pair in report.unfused_maps] == [False]
    assert str(graph) == before


def test_bad_arguments_get_a_remedy():
    with pytest.raises(sdflow.SdflowError, match="to_graph"):
        sdflow.explain(len)
    with pytest.raises(sdflow.SdflowError, match="It has: B, N"):
        sdflow.explain(histogram(), {"n": 1})


@pytest.mark.parametrize(("value", "text"), [(9999, "9999"), (60_000, "60 k"), (999_600, "1 M"), (8 << 20, "8.39 M")])
def test_large_counts_have_three_digits(value, text):
    assert str(Count(str(value), value)) == text
