"""Products that fuse on a CPU."""

import numpy as np
import pytest

import sdflow
from benchmarks import models
from sdflow.ir import Device
from sdflow.transformations import FuseTiles, StoreFactors, optimize
from tests.transformations.tiles.programs import PROGRAMS, assert_as_precise_as_numpy, f32, padded_attention, traced

TINY_CACHE = Device(cpu_threads=2, cpu_l2_bytes=4096)


def fused(function, arguments):
    graph = optimize(traced(function, arguments), "cpu", TINY_CACHE)
    assert "MatMul" not in str(graph) and any(record.transformation == "FuseTiles" for record in graph.history)
    return sdflow.compile(graph, "cpu")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, f32) for name in ("attention", "window", "narrow", "nearest", "normalised")),
        ("halves", np.float64),
    ],
)
def test_products_run_in_tiles_that_stay_in_the_cache(name, dtype):
    function, _, shapes = PROGRAMS[name]
    arguments = models.random_inputs(dtype, [(*s[:-2], 120, s[-1]) if s[-2:-1] == (70,) else s for s in shapes])
    assert_as_precise_as_numpy(fused(function, arguments)(*arguments), function, arguments)


def test_masked_rows_infinities_and_nans_give_what_numpy_gives():
    q, k, v = (x[0] for x in models.random_inputs(f32, [(1, 100, 16), (1, 300, 16), (1, 300, 16)]))
    keep = np.ones((100, 300), bool)
    keep[0], keep[1, :290], keep[2, 200:] = False, False, False
    q[3, 0], q[4, 0], v[250, 1], v[295, 2] = np.inf, np.nan, np.inf, np.nan
    arguments = q, k, v, keep
    assert_as_precise_as_numpy(fused(padded_attention, arguments)(*arguments), padded_attention, arguments)


@pytest.mark.parametrize("shapes", [[(4, 16), (16, 3000)], [(128, 300), (300, 300)]], ids=["few rows", "deep"])
def test_products_that_gain_nothing_are_left_whole(shapes):
    graph = optimize(traced(models.best_match, models.random_inputs(f32, shapes)), "cpu", TINY_CACHE)
    assert all(record.transformation != "FuseTiles" for record in graph.history)


def test_a_factor_is_computed_once():
    function, arguments = PROGRAMS["double"][0], models.random_inputs(np.float64, [(5, 4), (4, 3), (3, 6)])
    graph = traced(function, arguments)
    node = StoreFactors().apply(graph, FuseTiles(4).apply(graph))
    assert "left[i, j] = tanh(" in str(node.graph) and StoreFactors().check(graph, node)
    np.testing.assert_allclose(sdflow.compile(graph, "interpreter")(*arguments), function(*arguments))
