"""TransformToReal."""

import numpy as np
import pytest

import sdflow
from sdflow.ir.library import Fourier
from sdflow.transformations import TransformToReal
from tests.support import assert_matches


def traced(function, shape):
    rng = np.random.default_rng(0)
    z = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return sdflow.program(function).to_graph(z), z


@pytest.mark.parametrize("shape", [(3, 4), (2, 5)])
@pytest.mark.parametrize("function", [lambda z: np.fft.ifft2(z).real + 1, lambda z: 2 * np.real(np.fft.fft(z, axis=0))])
def test_the_real_part_is_computed_alone(function, shape):
    graph, z = traced(function, shape)
    TransformToReal().apply(graph)
    assert all(graph.tensors[name].dtype.kind == "f" for name in graph.tensors if name.startswith("transformed"))
    assert_matches(sdflow.compile(graph, target="interpreter")(z), function(z), z.size)


def both_parts(z):
    y = np.fft.fft(z)
    return y.real + y.imag


def written(z):
    y = np.fft.fft(z)
    y[0] = 1j
    return y.real + 1


@pytest.mark.parametrize("function", [both_parts, written, lambda z: np.fft.fft(z)])
def test_a_result_with_other_uses_is_refused(function):
    graph, _ = traced(function, (2, 4))
    assert TransformToReal().check(graph, *graph.all(Fourier)) is not None
