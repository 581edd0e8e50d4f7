"""Running totals, and the positions of a mask."""

import numpy as np
import pytest

import sdflow
from sdflow.analysis.cost.sizes import estimate
from sdflow.ir.combiner import plain
from sdflow.ir.library import Nonzero, Scan
from sdflow.transformations.core.editing import call_of
from tests.ir.library.running import RNG, chosen, random, run
from tests.support import CUDA, GPU_TARGETS, NATIVE_TARGETS, assert_matches

SCANS = [
    ("add", (2, 12_000), "f8", "f8"),
    ("add", (3, 300), "?", "i8"),
    ("maximum", (1, 30_000), "f4", "f4"),
    ("add", (1, 3_000_000), "f4", "f4"),
    ("add", (1, 3_000_000), "i1", "i8"),
    ("logical_xor", (5, 70_000), "?", "?"),
    ("logaddexp", (2, 9000), "f8", "f8"),
    ("multiply", (2, 9000), "u4", "u8"),
]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_scans_give_the_same_bits_each_time(target):
    for name, shape, dtype, state in chosen(target, SCANS, 1):
        x = RNG.random(shape) < 0.5 if dtype == "?" else (9 * abs(random(*shape)) + 1).astype(dtype)
        expected = getattr(np, name).accumulate(x.astype(np.longdouble if state[0] == "f" else state), 1)
        first, second = (run(Scan(plain(name, np.dtype(state)), 1), target, expected.astype(state), x=x) for _ in "12")
        assert_matches(first, expected, shape[1])
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_nonzero(target, share):
    for shape in [(0, 3), (7, 9), (3, 9001), (11 if target == "emulator" else 1000, 3001)]:
        x = RNG.random(shape) < share
        np.testing.assert_array_equal(run(Nonzero(), target, np.flatnonzero(x), x=x), np.flatnonzero(x))


def survivors(x, rate):
    for _ in range(3):
        x = x * rate
        x, rate = x[x < 1], rate[x < 1]
    return x


def test_arrays_that_one_mask_selects_from_share_its_positions_and_are_guessed_to_be_large():
    x, rate = RNG.random(100_000), 1 + RNG.random(100_000)
    graph = sdflow.program(survivors).to_graph(x, rate)
    (node,) = graph.all(Nonzero)
    assert estimate(call_of(node).memlets["out"].shape, node) == 50_000
    assert_matches(sdflow.compile(graph, target="cpu")(x, rate), survivors(x, rate))


@pytest.mark.parametrize("target", ["cpu", CUDA])
def test_bins_are_private_or_not(target):
    def count(keys, weights):
        return np.bincount(keys), np.bincount(keys, weights, 7)

    program = sdflow.program(count, target=target)
    for largest in (0, 2047, 2048, 4095, 4096):
        arguments = np.append(RNG.integers(largest + 1, size=32_999), largest), random(33_000)
        assert_matches(program(*arguments), count(*arguments), 33_000, scale=300)
    with pytest.raises(ValueError, match="negative"):
        program(arguments[0] - 4096, arguments[1])


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_one_plan_lists_the_positions_of_masks_of_like_sizes(target, monkeypatch):
    planned, routine = [], Nonzero.run_on_gpu
    monkeypatch.setattr(Nonzero, "run_on_gpu", lambda *arguments: planned.append(routine(*arguments)))
    compiled = sdflow.compile(sdflow.program(lambda x: np.flatnonzero(x)).to_graph(np.ones(9, bool)), target=target)
    for size in (17_000, 32_000, 16_384, 20_000):
        mask = np.arange(size) >= size - 1000 - size % 7
        np.testing.assert_array_equal(compiled(mask), np.flatnonzero(mask))
    assert len(planned) == 1
