"""Sorts, selections and searches."""

import ml_dtypes
import numpy as np
import pytest

import sdflow
from sdflow.ir import GraphBuilder
from sdflow.ir.library import ArgPartition, ArgSort, Partition, SearchSorted, Select, Sort
from sdflow.ir.library.sort import comparable
from tests.ir.library.running import RNG, chosen, random, run
from tests.support import NATIVE_TARGETS, TARGETS, assert_matches


def awkward(shape, dtype, nans=True):
    """Ties, both zeros, the ends of the range, and neighbours that differ only in their last bits."""
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        values = RNG.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype if dtype.kind != "b" else "u1")[
            ..., 0
        ]
        return np.where(RNG.random(shape) < 0.5, values, values % 3) if dtype.kind != "b" else values > 99
    special = RNG.choice([0.0, -0.0, np.inf, -np.inf, *[np.nan, -np.nan] * nans], shape)
    close = 1 + RNG.integers(0, 99, shape) * np.finfo(float).eps
    return np.choose(RNG.integers(0, 3, shape), [special, close, random(*shape)]).astype(dtype)


CASES = [
    ((2, 35), 1, "f4"),
    ((2, 9000), 1, "f4"),
    ((5, 37, 2), 1, "f8"),
    ((4500, 2), 0, "f8"),
    *(((3, length), 1, dtype) for length in (0, 1, 2, 16, 600, 2048, 4096, 8192) for dtype in ("f4", "f8")),
    *(((length,), 0, dtype) for length in (300, 70_000) for dtype in (bool, "i1", "u2", "u4", "u8", "f2", "f4", "f8")),
    ((70_000,), 0, ml_dtypes.bfloat16),
    ((700, 300), 0, "i4"),
    ((2, 70, 43), 1, "f4"),
]


def cases(target, listed=CASES):
    return [case for case in chosen(target, listed, 2) if target != "interpreter" or np.prod(case[0]) < 100]


@pytest.mark.parametrize("target", TARGETS)
def test_sorts_are_stable_and_put_nans_last(target):
    for shape, axis, dtype in cases(target):
        x = awkward(shape, dtype)
        order = np.argsort(comparable(x), axis, stable=True)
        np.testing.assert_array_equal(run(ArgSort(axis), target, order, x=x), order, f"{shape} {dtype}")
        np.testing.assert_array_equal(comparable(run(Sort(axis), target, x, x=x)), np.sort(comparable(x), axis))


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@pytest.mark.parametrize("keys", [[0], [0, 255], [0, 1 << 40], [5, 1 << 8, 1 << 16], [1 - (1 << 63), 0, 1]])
def test_keys_that_agree_in_most_bytes(target, keys):
    x = np.array(keys).view(float)[RNG.integers(len(keys), size=(5000, 2))]
    np.testing.assert_array_equal(run(ArgSort(0), target, order := np.argsort(x, 0, stable=True), x=x), order)
    np.testing.assert_array_equal(run(Sort(0), target, x, x=x), np.sort(x, 0))


@pytest.mark.parametrize("target", TARGETS)
def test_selection(target):
    for at, (shape, axis, dtype) in enumerate(case for case in cases(target) if all(case[0])):
        x = awkward(shape, dtype, nans=False)
        if x.ndim > 1 and x.dtype.kind == "f":
            x.flat[0] = np.nan
        ranks = np.array([shape[axis] - 1, *RNG.integers(shape[axis], size=11 if at % 3 == 0 else 2), 0])
        ordered = np.sort(comparable(x), axis)
        expected = np.where(np.isnan(ordered.take([-1], axis)), ordered.take([-1], axis), ordered.take(ranks, axis))
        actual = run(Select(axis), target, expected.astype(dtype), x=x, ranks=ranks)
        np.testing.assert_array_equal(comparable(actual), expected, f"{shape} {dtype}")


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_partitions(target):
    doubles_first = sorted(CASES, key=lambda case: case[-1] != "f8")  # their keys are the ones that lose bits
    for shape, axis, dtype in (case for case in cases(target, [((2, 35), 1, "f8"), *doubles_first]) if all(case[0])):
        x, ranks = awkward(shape, dtype), np.sort(RNG.integers(shape[axis], size=2))
        order = run(ArgPartition(axis), target, np.empty(shape, np.int64), x=x, ranks=ranks[::-1])
        cuts = sorted([*ranks, *ranks + 1])
        for actual in (run(Partition(axis), target, x, x=x, ranks=ranks[::-1]), np.take_along_axis(x, order, axis)):
            parts = [np.sort(comparable(part), axis) for part in np.split(actual, cuts, axis)]
            np.testing.assert_array_equal(np.concatenate(parts, axis), np.sort(comparable(x), axis), f"{shape} {dtype}")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("side", ["left", "right"])
def test_searches(target, side):
    for _, dtype in chosen(target, list(enumerate(["f8", "f4", "u8", "i1", "f2"])), 1):
        for length in (0, 1, 2, 77, 30_001):
            a, x = np.sort(awkward((length,), dtype)), awkward((3, 19), dtype)
            expected = np.searchsorted(a, x, side)
            np.testing.assert_array_equal(run(SearchSorted(side == "right"), target, expected, a=a, x=x), expected)


def test_a_stable_sort_keeps_the_order_of_the_zeros():
    x = np.array([0.0, -0.0, 1.0, 0.0, -0.0])
    ordered = sdflow.program(lambda x: np.sort(x, kind="stable"), target="cpu")(x)
    assert np.signbit(ordered).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("length", (1, 2, 5, 8, 9))
def test_tiny_lines_take_a_network_that_sorts_every_pattern_of_bits(length):
    patterns = np.arange(1 << length)[:, None] >> np.arange(length) & 1
    build = GraphBuilder()
    x, out = build.argument("x", "int64", *patterns.shape), build.tensor("out", "int64", *patterns.shape)
    build.call(Sort(1), x=x, out=out)
    np.testing.assert_array_equal(sdflow.compile(build.finish(out), target="interpreter")(patterns), np.sort(patterns))


def test_unique_counts_integers_of_a_narrow_range_and_sorts_the_others():
    dtype = np.int64
    program = sdflow.program(lambda x: np.unique(x, return_counts=True), target="cpu")
    wide = awkward((70_000,), dtype)
    for x in (wide, np.iinfo(dtype).max - wide % 101):
        assert_matches(program(x), np.unique(x, return_counts=True))
