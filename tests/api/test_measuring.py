"""`profile` and `tune`."""

import numpy as np
import pytest

import sdflow
from tests.api import graphs
from tests.support import GPU_TARGETS, assert_matches

X = np.random.default_rng(0).random((64, 512), np.float32)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_profile_has_each_kernel(target):
    x, compiled = np.arange(1000.0) ** 2, sdflow.compile(graphs.smoothing(), target)
    profile = sdflow.profile(compiled, x, 5)
    assert_matches(x, np.arange(1000.0) ** 2)
    assert [(kernel.launches, kernel.bytes) for kernel in profile.kernels] == [(5, 16000), (5, 15984)]
    assert profile.seconds == sum(kernel.seconds for kernel in profile.kernels) > 0
    for kernel in profile.kernels:
        assert kernel.blocks * kernel.threads >= 998
        assert kernel.name in str(profile)
        assert isinstance(compiled.graph.find(kernel.element_id), sdflow.ir.Map)


def test_a_profile_has_what_the_assembler_reports():
    pytest.importorskip("cuda.bindings.nvrtc")
    profile = sdflow.profile(sdflow.compile(graphs.scaled(), "emulator"), X, 2)
    (kernel,) = profile.kernels
    assert (0 < kernel.registers < 64, kernel.spill_bytes, 0.5 <= kernel.occupancy <= 1) == (True, 0, True)
    assert kernel.name in profile.compiled.ptx
