"""Many small calls in a loop run side by side."""

import numpy as np
import pytest

import sdflow
from sdflow.ir import LibraryNode, Map
from sdflow.transformations import optimize
from tests.ir.library.running import random
from tests.support import NATIVE_TARGETS, assert_matches


def median_filter(image):
    out = np.zeros((image.shape[0] - 4, image.shape[1] - 4))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.median(image[i : i + 5, j : j + 5])
    return out


def solutions(a, b):
    out = np.empty_like(b)
    for i in range(len(a)):
        out[i] = np.linalg.solve(a[i], b[i])
    return out


def spectra(signal):
    out = np.empty((len(signal) - 29, 16))
    for i in range(len(out)):
        out[i] = np.abs(np.fft.rfft(signal[i : i + 30]))
    return out


CASES = {
    median_filter: (random(40, 36),),
    solutions: (random(1024, 8, 8) + 9 * np.eye(8), random(1024, 8)),
    spectra: (random(1100),),
}


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@pytest.mark.parametrize("function", CASES)
def test_no_call_is_left_outside_a_map(function, target):
    arguments = CASES[function]
    graph = optimize(sdflow.program(function).to_graph(*arguments), target)
    assert all(node.enclosing(Map) for node in graph.all(LibraryNode))
    assert bool(graph.all(LibraryNode)) == (target == "cpu")
    assert_matches(sdflow.compile(graph, target=target)(*arguments), function(*arguments), 64)


def test_a_thread_raises_what_numpy_does():
    a, b = CASES[solutions]
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        sdflow.program(solutions, target="cpu")(a * (np.arange(len(a)) != 700)[:, None, None], b)
