import numpy as np
import pytest

import sdflow
from sdflow.api.precision import Reference, in_double_precision


def cancelling(x):
    return (x + 300) * 1.1 - 330


def chaotic(x):
    for _ in range(100):
        x = 3.9 * x * (1 - x)
    return x


def judged(function, x, actual):
    graph = sdflow.program(function).to_graph(x)
    (name,) = graph.result_tensors
    return Reference(graph, {"x": x}, {name: function(x)}).judge({name: actual}).kind


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_another_rounding_agrees_and_an_error_does_not(dtype):
    x = np.random.default_rng(0).uniform(0.5, 0.9, 2000).astype(dtype)
    assert judged(cancelling, x, x * 1.1) == "agrees"
    assert judged(cancelling, x, x * 1.11) == "differs"
    assert judged(cancelling, x, np.where(x > 0.89, np.nan, cancelling(x))) == "differs"


def test_a_chaotic_program_is_not_judged():
    x = np.linspace(0.1, 0.9, 50, dtype=np.float32)
    assert judged(chaotic, x, chaotic(x.astype(float)).astype(np.float32)) == "rounding"


def test_the_precise_graph_computes_in_float64():
    def function(x):
        return np.exp(x - x.max()).sum() + x.argmax() + (x.astype(np.float16) @ x)

    x = np.random.default_rng(0).random(9, np.float32)
    precise = sdflow.compile(in_double_precision(sdflow.program(function).to_graph(x)), "interpreter")
    wide = x.astype(float)
    assert precise(wide) == pytest.approx(np.exp(wide - wide.max()).sum() + x.argmax() + wide @ wide, rel=1e-14)
