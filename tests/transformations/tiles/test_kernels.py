"""Tile kernels on the emulator, and on a GPU."""

import math

import numpy as np
import pytest

import sdflow
from benchmarks import models
from sdflow.ir import Device
from sdflow.lowering.gpu import tile_waits
from sdflow.transformations import optimize
from sdflow.transformations.auto.plans.gpu import products
from sdflow.transformations.auto.plans.gpu.products import TilePlan
from tests.support import GPU_TARGETS
from tests.transformations.tiles.programs import (
    PROGRAMS,
    assert_as_precise_as_numpy,
    bf16,
    inputs,
    padded_attention,
    traced,
)

HOPPER, AMPERE = Device(multiprocessors=2), Device(multiprocessors=2, compute_capability=(8, 0))


@pytest.fixture
def fused(monkeypatch):
    """Compiles with tiles, although they do not pay at these sizes."""

    def fused(function, arguments, target="emulator", device=HOPPER, plan=None):
        monkeypatch.setattr(products, "seconds_apart", lambda *_: math.inf)
        if plan:
            monkeypatch.setattr(products, "_plans", lambda *_: [plan])
        compiled = sdflow.compile(optimize(traced(function, arguments), "cuda", device), target)
        assert "TileProduct" in str(compiled.graph) and "MatMul" not in str(compiled.graph)
        return compiled

    return fused


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_products_fuse_with_what_surrounds_them(fused, name, target):
    function, arguments = PROGRAMS[name][0], inputs(name)
    assert_as_precise_as_numpy(fused(function, arguments, target)(*arguments), function, arguments)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("name", "device", "plan"),
    [
        ("attention", AMPERE, None),
        ("transposed", AMPERE, TilePlan(1, 2, 32)),
        ("narrow", AMPERE, None),
        ("attention", HOPPER, TilePlan(1, 1, 64, parts=4)),
        ("causal", HOPPER, TilePlan(3, 1, 48)),
        ("gated", HOPPER, TilePlan(2, 2, 32)),
    ],
)
def test_other_instructions_and_plans(fused, name, device, plan, target):
    function, arguments = PROGRAMS[name][0], inputs(name)
    assert_as_precise_as_numpy(fused(function, arguments, target, device, plan)(*arguments), function, arguments)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_masked_rows_infinities_and_nans_give_what_numpy_gives(fused, target):
    q, k, v = models.random_inputs(bf16, [(1, 8, 16), (1, 300, 16), (1, 300, 16)])
    keep = np.ones((8, 300), bool)
    keep[0], keep[1, :290], keep[2, 200:] = False, False, False
    q[0, 3, 0], q[0, 4, 0], v[0, 250, 1], v[0, 295, 2] = np.inf, np.nan, np.inf, np.nan
    arguments = q[0], k[0], v[0], keep
    compiled = fused(padded_attention, arguments, target)
    assert_as_precise_as_numpy(compiled(*arguments), padded_attention, arguments)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_skipped_tile_still_spreads_an_infinity(fused, target):
    arguments = inputs("causal")
    arguments[2][0, -1, 3] = np.inf
    compiled = fused(models.causal_attention, arguments, target)
    assert "runs_all" in str(compiled.graph)
    assert_as_precise_as_numpy(compiled(*arguments), models.causal_attention, arguments)


def test_a_long_sum_of_float32_keeps_its_small_terms(fused):
    def weighted(x, y, b):
        return np.abs(x @ y) @ b

    x, y, b = np.eye(16, dtype=np.float32), np.ones((16, 4096), np.float32), np.zeros(4096, np.float32)
    b[::64], b[0] = 1, 2**25
    assert (fused(weighted, (x, y, b), plan=TilePlan(1, 1, 32))(x, y, b) == np.float32(2**25 + 63)).all()


def test_the_emulator_notices_a_missing_wait(fused, monkeypatch):
    function, arguments = PROGRAMS["normalised"][0], inputs("normalised")
    monkeypatch.setattr(tile_waits._Waits, "_conflicts", lambda *_: False)
    assert not np.allclose(fused(function, arguments)(*arguments), function(*arguments), atol=0.1)
