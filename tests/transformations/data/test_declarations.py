"""Storage, layout, assumptions and updates."""

import pytest

from sdflow.ir import Aligned, Tasklet, op, text
from sdflow.transformations import (
    Assume,
    CacheLocally,
    ChangeLayout,
    FissionMap,
    SetStorage,
    Specialize,
    TileMap,
    UpdateToWcr,
)
from tests.transformations import kernels
from tests.transformations.kernels import F32, assert_refused, keeping_results, start, top


def test_a_temporary_changes_its_layout():
    with keeping_results(kernels.stencil()) as graph:
        outer, _ = TileMap((2, 4)).apply(graph)
        name = CacheLocally("x").apply(graph, outer).tensor
        ChangeLayout(order=(1, 0), pad=1).apply(graph, name)
        SetStorage("host").apply(graph, (outer, name))
    assert str(outer.tensors[name]) == "x_local: float32[4, 6] strides (1, 5)"


def test_specialize_makes_constants():
    with keeping_results(kernels.stencil(), [{"M": 5, "N": 11}]) as graph:
        Specialize().apply(graph)
    assert top(graph).trips == 27
    assert [str(assumption) for assumption in graph.assumptions] == ["M == 5", "N == 11"]


@pytest.mark.parametrize(
    ("step", "site", "reason"),
    [
        (SetStorage("register"), "x", "has to stay in memory"),
        (SetStorage("gpu_global"), "acc", "gpu_global"),
        (SetStorage("register", (1,)), "acc", "not all dimensions"),
        (SetStorage(), "nothing", "no tensor nothing"),
        (ChangeLayout(), "x", "the caller sees x"),
        (ChangeLayout((1, 0)), "acc", "each of 1 dimensions"),
        (Assume(), None, "no assumption"),
        (Assume("i < 3"), None, "i is not a symbol that the caller fixes"),
        (Assume("N < 0"), None, "contradicts"),
        (Assume(Aligned("x", 12)), None, "power of two"),
        (Assume(Aligned("acc", 16)), None, "not an array argument"),
        (Specialize({"N": -1}), None, "contradicts"),
        (Specialize({"K": None}), None, "not a symbol with a hint"),
    ],
    ids=str,
)
def test_refusals(step, site, reason):
    graph = kernels.normalize()
    FissionMap().apply(graph)
    assert_refused(step, graph, site, reason)


def folding(combine):
    build, m, _, x = start("fold")
    total = build.argument("total", F32)
    with build.loop(i=m) as i:
        build.assign(total[()], combine(total[()], x[i, 0]))
    return build.finish()


@pytest.mark.parametrize(
    ("combine", "update"),
    [
        (lambda total, x: total + x, "total (add)= x[i, 0]"),
        (lambda total, x: total - x, "total (add)= negative(x[i, 0])"),
        (lambda total, x: x + (total - x * x), "total (add)= x[i, 0] + negative(x[i, 0] * x[i, 0])"),
        (lambda total, x: op("maximum", x, total), "total (maximum)= x[i, 0]"),
    ],
)
def test_an_update_becomes_a_wcr(combine, update):
    with keeping_results(folding(combine), [{"M": 5, "N": 1}]) as graph:
        UpdateToWcr().apply(graph)
    assert update in text(graph)


@pytest.mark.parametrize("combine", [lambda t, x: x - t, lambda t, x: t / x, lambda t, x: t + t * x])
def test_other_recurrences_are_refused(combine):
    graph = folding(combine)
    assert_refused(UpdateToWcr(), graph, graph.all(Tasklet)[0], "one associative operation")
