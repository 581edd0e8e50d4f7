import numpy as np
import pytest

import sdflow
from sdflow.lowering import lower
from sdflow.lowering.polling import Poll

N = sdflow.symbol("N")


def one_pass(x: sdflow.float64[N]):
    for i in range(1, N):
        x[i] += x[i - 1]


def pairs(x: sdflow.float64[N]):
    for i in range(N):
        for j in range(N):
            x[j] += x[i]


def few(x: sdflow.float64[4]):
    for k in range(1000):
        x[k % 4] += np.sin(x[0])


def many(x: sdflow.float64[4]):
    for k in range(10**10):
        x[k % 4] += np.sin(x[0])


@pytest.mark.parametrize(("function", "variables"), [(one_pass, ""), (pairs, "i"), (few, ""), (many, "k")])
def test_only_loops_that_may_run_for_long_poll(function, variables):
    lowered = lower(sdflow.program(function).to_graph())
    assert [element.axis.name for element in lowered.walk() if element.decision(Poll)] == list(variables)
