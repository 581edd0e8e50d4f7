"""Running totals, and the positions of a mask."""

import numpy as np
import pytest

from sdflow.ir.combiner import plain
from sdflow.ir.library import Nonzero, Scan
from tests.ir.library.running import RNG, chosen, random, run
from tests.support import GPU_TARGETS, NATIVE_TARGETS, assert_matches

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
    for name, shape, dtype, state in chosen(target, SCANS, 2):
        x = RNG.random(shape) < 0.5 if dtype == "?" else (9 * abs(random(*shape)) + 1).astype(dtype)
        expected = getattr(np, name).accumulate(x.astype(np.longdouble if state[0] == "f" else state), 1)
        first, second = (run(Scan(plain(name, np.dtype(state)), 1), target, expected.astype(state), x=x) for _ in "12")
        assert_matches(first, expected, shape[1])
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_nonzero(target, share):
    for shape in chosen(target, [(0, 3), (7, 9), (3, 9001), (1000, 3001)], 3):
        x = RNG.random(shape) < share
        np.testing.assert_array_equal(run(Nonzero(), target, np.flatnonzero(x), x=x), np.flatnonzero(x))
