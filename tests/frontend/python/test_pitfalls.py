"""Each pitfall gives what plain Python gives, or raises what it raises."""

import os

import numpy as np
import pytest

import sdflow
from tests.frontend.python.pitfalls import CASES, RAISES
from tests.frontend.python.plain import outcome
from tests.support import CUDA, assert_matches, signature

OUTGROW_64_BITS = ("fourth_powers", "mean_square")
ALL = CASES | RAISES


@pytest.mark.parametrize("target", ["cpu", "emulator", CUDA])
@pytest.mark.parametrize("name", ALL)
def test_pitfall(name, target):
    if target == "emulator" and list(ALL).index(name) % 3 and not os.environ.get("SDFLOW_TEST_ALL"):
        pytest.skip("the emulator builds a share, unless SDFLOW_TEST_ALL is set")
    function, make_arguments = ALL[name]
    arguments = make_arguments(np.random.default_rng(0))
    actual, ours = outcome(sdflow.program(function, target=target), arguments)
    if name in OUTGROW_64_BITS:
        assert actual is OverflowError
        return
    expected, theirs = outcome(function, arguments)
    if name in RAISES:
        assert actual is expected and issubclass(expected, Exception)
        return
    assert signature(actual) == signature(expected)
    assert_matches(actual, expected, length=64)
    assert_matches(ours, theirs)
