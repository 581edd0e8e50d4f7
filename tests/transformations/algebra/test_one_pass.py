import numpy as np
import pytest

import sdflow
from sdflow.ir import GraphBuilder, op
from sdflow.transformations import OnePassMoments, OnlineSoftmax
from tests.support import assert_matches
from tests.transformations.kernels import assert_refused, top

INF, NAN = np.inf, np.nan
SPECIAL_ROWS = [[-INF, 0, 1], [INF, 0, 1], [0, INF, INF], [0, NAN, 1], [-INF] * 3, [INF, -INF, 0], [2, 2, 2], [3, 1, 2]]


def two_sweeps(dtype, gather, centre, term, hint=3):
    """For each row: `centre` of the first reduction, and the sum of `term(x - centre)`."""
    build = GraphBuilder("rows")
    m, n = build.symbol("M", 8), build.symbol("N", hint)
    x = build.argument("x", dtype, m, n)
    centres, sums = build.tensor("centres", dtype, m), build.tensor("sums", dtype, m)
    with build.map(i=m) as i:
        first = build.register("first", dtype, 0 if gather == "add" else -INF)
        with build.map(j=n) as j:
            build.assign(first, x[i, j], gather)
        middle, total = build.register("middle", dtype, centre(first, n)), build.register("total", dtype, 0)
        with build.map(k=n) as k:
            build.assign(total, term(build.register("d", dtype, x[i, k] - middle)), "add")
        build.assign(centres[i], middle)
        build.assign(sums[i], total)
    return build.finish(centres, sums)


def variance(dtype, hint=3):
    return two_sweeps(dtype, "add", lambda total, n: total / n, lambda d: d * d, hint)


def softmax(dtype):
    return two_sweeps(dtype, "maximum", lambda top, n: top, lambda d: op("exp", d))


def expected_moments(x):
    with np.errstate(all="ignore"):
        return x.mean(axis=1, dtype=np.float64), x.var(axis=1, dtype=np.float64) * x.shape[1]


@pytest.mark.parametrize(("dtype", "hint"), [("float32", 3), ("float32", None), ("float64", 3)])
def test_moments_keep_nans_and_infinities(dtype, hint):
    graph, x = variance(dtype, hint), np.array(SPECIAL_ROWS, dtype)
    assert len(OnePassMoments().apply(graph).inner_maps()) == 1
    assert_matches(sdflow.compile(graph, "interpreter")(x), expected_moments(x), length=3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_moments_survive_a_large_mean_and_an_outlier_in_front(dtype):
    graph, x = variance(dtype), np.random.default_rng(0).random((3, 50_000)).astype(dtype)
    x[1] += 100
    x[2, 0] = 1e6
    OnePassMoments().apply(graph)
    for actual, expected in zip(sdflow.compile(graph, "cpu")(x), expected_moments(x), strict=True):
        assert_matches(actual / expected.astype(dtype), np.ones(3), length=x.shape[1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_online_softmax_keeps_nans_and_infinities(dtype):
    graph, x = softmax(dtype), np.array(SPECIAL_ROWS, dtype)
    assert len(OnlineSoftmax().apply(graph).inner_maps()) == 1
    with np.errstate(all="ignore"):
        expected = x.max(axis=1), np.exp(x - x.max(axis=1, keepdims=True), dtype=np.float64).sum(axis=1)
    assert_matches(sdflow.compile(graph, "interpreter")(x), expected, length=3)


def test_other_centres_and_terms_are_refused():
    for step, graph in [
        (OnePassMoments(), two_sweeps("float32", "add", lambda total, n: op("sign", total), lambda d: d * d)),
        (OnePassMoments(), two_sweeps("float32", "add", lambda total, n: total / n, lambda d: d * d * d)),
        (OnePassMoments(), softmax("float32")),
        (OnlineSoftmax(), two_sweeps("float32", "maximum", lambda top, n: top / 2, lambda d: op("exp", d))),
        (OnlineSoftmax(), variance("float32")),
    ]:
        assert_refused(step, graph, top(graph), "has no sweep")
