"""Fourier transforms of all kinds of length, along any axes."""

import numpy as np
import pytest

import sdflow
from sdflow.ir.library import Fourier
from sdflow.transformations import Distribute
from tests.ir.library.running import chosen, random, run
from tests.support import NATIVE_TARGETS, TARGETS, assert_matches, widen

CASES = [
    ((3, 12), (1,), "d"),
    ((2, 3, 3, 2), (1, 0, 3), "d"),
    ((3, 5, 2), (2, 1), "f"),
    *(((rows, n), (1,), dtype) for rows in (1, 19) for n in (1, 2, 3, 64, 210, 1001, 1024, 2018) for dtype in "fd"),
    *(((n, 37), (0,), dtype) for n in (1, 8, 45, 96) for dtype in "fd"),
    *(((2, n), (1,), dtype) for n in (1 << 15, 131 * 500, 3**9) for dtype in "fd"),
    ((20_000, 3), (0,), "d"),
    ((128, 96), (0, 1), "d"),
    ((4, 1, 6, 18), (0, 1, 2, 3), "f"),
    ((0, 8), (1,), "f"),
]


@pytest.mark.parametrize("target", TARGETS)
def test_transforms(target):
    def check(node, x, expected, dtype):
        assert_matches(run(node, target, expected.astype(dtype), x=x), expected, x.size)

    for shape, axes, real in chosen(target, CASES, 1 if target == "cpu" else 2):
        x, z, lengths = random(*shape, dtype=real), random(*shape, dtype=real.upper()), [shape[axis] for axis in axes]
        check(Fourier(axes), z, np.fft.fftn(widen(z), lengths, axes), z.dtype)
        check(Fourier(axes, inverse=True), z, np.fft.ifftn(widen(z), lengths, axes, "forward"), z.dtype)
        check(Fourier(axes), x, half := np.fft.rfftn(widen(x), lengths, axes), z.dtype)
        half = random(*half.shape, dtype=z.dtype)
        check(Fourier(axes, inverse=True), half, np.fft.irfftn(widen(half), lengths, axes, "forward"), real)


def test_rows_can_be_distributed():
    x = random(4, 6)
    graph = sdflow.program(lambda x: np.fft.rfft(x, axis=1)).to_graph(x)
    Distribute().apply(graph)
    assert_matches(sdflow.compile(graph, target="interpreter")(x), np.fft.rfft(x, axis=1), 6)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_operands_of_other_layouts(target):
    def transforms(x):
        return np.fft.rfft(x.swapaxes(1, 2)), np.fft.rfft(x, axis=0), np.fft.rfft(x[::-1, 1:, ::2], axis=1)

    x = random(5, 18, 20, dtype="f")
    assert_matches(sdflow.program(transforms, target=target)(x), transforms(widen(x)), 20)
