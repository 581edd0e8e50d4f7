import inspect

import numpy as np
import pytest

import sdflow
from samples.tiled_matmul import matmul, schedule
from tests.support import GPU_TARGETS, assert_matches


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("m", "n", "k"), [(256, 128, 32), (130, 70, 37)])
def test_the_scheduled_product_is_right(m, n, k, target):
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (k, n), (m, n)))
    expected = c + a.astype(np.float64) @ b
    sdflow.compile(schedule(sdflow.program(matmul).to_graph(a, b, c)), target)(a, b, c)
    assert_matches(c, expected, k)


def test_a_short_script_gives_wide_loads_from_shared_memory():
    assert len(inspect.getsourcelines(schedule)[0]) <= 25
    graph = schedule(sdflow.program(matmul).to_graph(*np.empty((3, 256, 256), np.float32)))
    assert "ld.shared.v4" in sdflow.compile(graph, "cuda").ptx
