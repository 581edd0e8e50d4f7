"""Programs that array compilers have got wrong, optimised and compiled as a user gets them."""

import pytest

import sdflow
from tests.frontend.numpy import neighbours
from tests.frontend.numpy.miscompiles import CASES
from tests.support import NATIVE_TARGETS, assert_like_numpy


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_known_fault(name, target):
    function, make_arguments = CASES[name]
    assert_like_numpy(sdflow.program(function, target=target), function, make_arguments)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@pytest.mark.parametrize("name", neighbours.CASES)
def test_neighbour(name, target):
    function, make_arguments = neighbours.CASES[name]
    assert_like_numpy(sdflow.program(function, target=target), function, make_arguments)
