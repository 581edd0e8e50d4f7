import numpy as np
import pytest

import sdflow
from sdflow import Mismatch
from sdflow.api.inputs import random_inputs
from sdflow.ir import Aligned, GraphBuilder, IndexFacts, Raise
from sdflow.symbolic import Range, expr, parse_condition, sym

N, i = sym("N"), sym("i")


def summing(start=0, backwards=False, then=None, dtype="float32"):
    build = GraphBuilder("total")
    x, total = build.argument("x", dtype, build.symbol("N")), build.tensor("total", dtype)
    build.assign(total[()], 0)
    with build.loop(i=Range.of(N - 1, -1, -1) if backwards else Range.of(start, N)):
        build.assign(total[()], x[i], "add")
    if then:
        then(build, x)
    return build.finish(total)


def test_reordered_sums_agree_at_varied_sizes():
    assert len({sizes["N"] for sizes in sdflow.verify(summing(), summing(backwards=True)).sizes}) > 1
    assert sdflow.verify(summing(), summing(backwards=True), sizes={"N": 500}, trials=1).sizes == ({"N": 500},)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"start": 1}, r"in the result.*\n.*N = \d+, seed = 0"),
        ({"then": lambda build, x: build.assign(x[0], 7)}, "in the argument x"),
        ({"then": lambda build, x: build.add(Raise())}, "the first returns, but the second raises ValueError"),
        ({"dtype": "float64"}, "different arguments"),
    ],
)
def test_differences_are_found(other, message):
    with pytest.raises(Mismatch, match=message):
        sdflow.verify(summing(), summing(**other))


def test_graphs_that_always_raise_are_not_called_verified():
    failing = summing(then=lambda build, x: build.add(Raise()))
    with pytest.raises(sdflow.SdflowError, match="Nothing was compared"):
        sdflow.verify(failing, failing)


def test_sizes_suit_both_graphs():
    before, after = summing(), summing()
    after.assume(parse_condition("N % 16 == 0"), parse_condition("N >= 20"))
    assert {sizes["N"] for sizes in sdflow.verify(before, after).sizes} == {32}
    with pytest.raises(sdflow.SdflowError, match="No sizes"):
        sdflow.verify(before, after, sizes={"N": 33})


@pytest.mark.parametrize("seed", range(5))
def test_inputs_respect_layouts_and_facts(seed):
    build = GraphBuilder()
    m, n, count, stride = (build.symbol(name) for name in ("M", "N", "count", "stride"))
    build.argument("columns", "float16", m, n, strides=(expr(1), stride))
    build.argument("reversed", "complex64", n, strides=(expr(-2),))
    build.argument("offsets", "int32", m + 1, facts=IndexFacts(Range.of(count + 1), sorted=True))
    build.argument("chosen", "uint8", count, facts=IndexFacts(Range.of(n), distinct=True))
    graph = build.finish(assumptions=(Aligned("reversed", 512), parse_condition("M*N >= 30")))
    inputs = random_inputs(graph, seed=seed)
    offsets, chosen = inputs["offsets"].tolist(), inputs["chosen"].tolist()
    assert inputs["M"] * inputs["N"] >= 30
    assert inputs["columns"].flags.f_contiguous
    assert (inputs["reversed"].strides, inputs["reversed"].ctypes.data % 512) == ((-16,), 0)
    assert (offsets, offsets[0], offsets[-1]) == (sorted(offsets), 0, inputs["count"])
    assert len({*chosen} & {*range(inputs["N"])}) == inputs["count"] > 0
    assert np.array_equal(inputs["columns"], random_inputs(graph, seed=seed)["columns"])
    sdflow.compile(graph, "interpreter")(**inputs)


def test_memory_that_neither_graph_writes_is_not_compared():
    def partly_set(first):
        build = GraphBuilder("partly_set")
        y = build.tensor("y", "int64", 3)
        build.assign(y[0], first)
        return build.finish(y)

    assert sdflow.verify(partly_set(1), partly_set(1), target="cpu").sizes
    with pytest.raises(sdflow.Mismatch, match="1 of 3 elements"):
        sdflow.verify(partly_set(1), partly_set(2), target="cpu")
