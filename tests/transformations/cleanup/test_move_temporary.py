import numpy as np
import pytest

import sdflow
from sdflow.ir import Swap
from sdflow.transformations import MoveTemporary, optimize
from tests.support import assert_matches


def shrinking(x):
    while len(x) > 2:
        x = x[1:] - x[:-1]
    return x


def filtering(x):
    y = x * 2
    for limit in range(4):
        keep = x > limit
        x, y = x[keep], y[keep] + 1
    return x, y


def wanted_twice(x):
    y = x
    for limit in range(4):
        x = y = x[x > limit]
    return x.sum(), y.sum()


@pytest.mark.parametrize("function", [shrinking, filtering, wanted_twice])
def test_an_array_that_changes_size_takes_its_temporarys_memory(function):
    x = np.random.default_rng(0).integers(9, size=12)
    graph = optimize(sdflow.program(function).to_graph(x))
    assert graph.all(Swap) and MoveTemporary.__name__ in str(graph.history)
    for target in ("interpreter", "cpu"):
        assert_matches(sdflow.compile(graph, target)(x), function(x))
