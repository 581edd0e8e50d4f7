"""SciPy's filters, on images of real size. The generated test of the table has their options."""

import numpy as np
import pytest
from scipy import ndimage, signal

import sdflow
from sdflow.ir.library import Fourier
from sdflow.transformations import optimize
from tests.support import NATIVE_TARGETS, assert_matches


def edges(image):
    smooth = ndimage.gaussian_filter(image, 1.5)
    return smooth, ndimage.sobel(smooth, 0), ndimage.uniform_filter(image, 4)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_bytes_are_truncated_just_as_in_scipy(target):
    image = np.random.default_rng(0).integers(0, 256, (9, 13), np.uint8).repeat(16, 0).repeat(16, 1)
    assert_matches(sdflow.program(edges, target=target)(image), edges(image))


def test_sigma_may_be_computed():
    program = sdflow.program(lambda image, sigma: ndimage.gaussian_filter(image, sigma), target="interpreter")
    image = np.random.default_rng(0).random((7, 6))
    for sigma in (0.0, 0.8, 2.1):
        assert_matches(program(image, sigma), ndimage.gaussian_filter(image, sigma), image.size)


def test_a_large_kernel_goes_through_transforms():
    program, x = sdflow.program(lambda x: signal.convolve(x, x[:500], "same")), np.random.default_rng(0).random(900)
    assert program.to_graph(x).all(Fourier)
    assert_matches(program(x), signal.convolve(x, x[:500], "same"), x.size)


def test_a_filter_fuses_with_its_reader():
    def step(u):
        return u + 0.1 * ndimage.convolve(u, [[0, 1, 0], [1, -4, 1], [0, 1, 0]], mode="wrap")

    graph = optimize(sdflow.program(step).to_graph(np.ones((300, 300))))
    shape = graph.tensors["u"].shape
    assert {name for name, tensor in graph.tensors.items() if tensor.shape == shape} == {"u", *graph.result_tensors}
