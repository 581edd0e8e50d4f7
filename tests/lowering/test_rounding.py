"""An operation rounds as NumPy's does, and a value has one value, on every target."""

import math
from fractions import Fraction

import numpy as np
import pytest

import sdflow
from sdflow.ir import GraphBuilder, op
from sdflow.transformations import FuseMultiplyAdds, optimize
from tests.support import NATIVE_TARGETS, TARGETS, assert_matches


def exactly_rounded(r, growth, a, b, p, q):
    outer = r * (1.0 + growth)
    s = a * b + a[::-1] * b[::-1]
    return (
        np.sqrt(outer * outer - r * r),
        (s == s.min(axis=0)).sum(),
        (s == s.max()).sum(),
        (s == s[::-1]).all(),
        np.sign(p[:, 0] * q[:, 1] - p[:, 1] * q[:, 0]),
        (p * q).sum(axis=1),
        np.maximum(-0.0 * r, 0.0),
    )


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_no_product_is_fused_with_an_addition_that_numpy_rounds(target):
    rng = np.random.default_rng(0)
    points = rng.random((1000, 2))
    arguments = rng.random(1003), 0.0, rng.random((200, 300)), rng.random((200, 300)), points, points.copy()
    actual = sdflow.program(exactly_rounded, target=target)(*arguments)
    assert [np.asarray(x).tobytes() for x in actual] == [x.tobytes() for x in exactly_rounded(*arguments)]


def masked_softmax(s, keep, scale):
    z = np.where(keep[:, None] & keep, s, np.finfo(s.dtype).min) * scale
    e = np.exp(z - z.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_the_maximum_of_scaled_scores_is_one_of_them(target):
    arguments = np.random.default_rng(0).standard_normal((64, 64), np.float32), np.arange(64) < 50, 1 / math.sqrt(48)
    assert_matches(sdflow.program(masked_softmax, target=target)(*arguments), masked_softmax(*arguments), 64)


def sine_equals_itself(a, first):
    s, n = np.sin(a), 0
    for i in range(len(a)):
        if s[i] != np.sin(a[i]):
            n += 1
        if n > 900:
            break
    return n, (np.exp(a * 0 + first) == np.exp(first)).all()


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_a_function_has_one_value_in_lanes_scalars_kernels_and_the_host(target):
    a, program = np.random.default_rng(0).random(1003, np.float32), sdflow.program(sine_equals_itself, target=target)
    assert [program(a, first) for first in a[:30]] == [(0, True)] * 30


POINTS = tuple(np.random.default_rng(0).uniform(0.1, 3, 12).tolist())


def at_known_points(x):
    alike = 0
    for at, point in enumerate(POINTS):
        alike += (
            (np.tanh(x[at]) == np.tanh(point)) & (np.cos(x[at]) - math.cos(point) == 0) & (x[at] ** 1.3 == point**1.3)
        )
    return alike, np.log(x) / np.log(POINTS[0]), x[: int(math.log2(5))] / np.exp(0.3)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_a_function_of_a_constant_has_the_same_value_as_of_data(target):
    x = np.array(POINTS)
    alike, logarithms, scaled = sdflow.program(at_known_points, target=target)(x)
    assert (alike, logarithms[0]) == (len(POINTS), 1)
    np.testing.assert_array_equal(scaled, x[:2] / np.exp(0.3))


def products(x, rows, z):
    p = 1.0
    for v in x:
        p *= v
    return p, np.prod(x), rows.prod(axis=1, initial=3), np.cumprod(x), np.prod(z)


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_that_stays_in_range_does_not_overflow(target):
    x, rows = np.tile([2.0**100, 2.0**-100], 9000), np.tile(np.float32([2.0**60, 2.0**-60]), (7, 40))
    rows[1:, 5] = 0, np.inf, np.nan, -(2.0**-100), 2.0**-61, 0.5**10
    rows[5, 7::2] = 2.0**-64
    arguments = x, rows, x[:400] * 1j
    with np.errstate(all="ignore"):
        expected = products(*arguments)
    for actual, wanted in zip(sdflow.program(products, target=target)(*arguments), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def column_dots(a, b):
    return (a * b).sum(axis=0)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_long_sums_of_products_are_fused_alike_in_every_column(target):
    a, b = np.random.default_rng(0).standard_normal((2, 24, 1), np.float32).repeat(37, axis=2)
    graph = optimize(sdflow.program(column_dots).to_graph(a, b), target)
    assert "fma(" in str(graph)
    sums = sdflow.compile(graph, target=target)(a, b)
    assert len(set(sums)) == 1
    assert_matches(sums, column_dots(a.astype(float), b.astype(float)), 24, scale=24)
    assert "fma(" not in str(optimize(sdflow.program(column_dots).to_graph(a[:7], b[:7]), target))


@pytest.mark.parametrize("target", TARGETS)
def test_a_script_may_fuse_any_multiply_add(target):
    build = GraphBuilder()
    x, y = build.argument("x", np.float64, 21), build.tensor("y", np.float64, 21)
    with build.map(i=21) as i:
        build.assign(y[i], op("subtract", 0.5, x[i] * x[i]))
    graph = build.finish(y)
    FuseMultiplyAdds().apply(graph)
    values = math.sqrt(0.5) + np.arange(21) * 1e-9
    actual = sdflow.compile(optimize(graph, target), target=target)(values)
    assert actual.tolist() == [float(Fraction(1, 2) - Fraction(value) ** 2) for value in values]
