import ctypes
import struct

import numpy as np
import pytest

import sdflow
from sdflow.runtime.calling.shortcuts import native
from sdflow.runtime.table import Entry
from tests.api import graphs
from tests.support import GPU_TARGETS, assert_matches


@pytest.fixture
def host_runs(monkeypatch):
    """One item for each run of generated host code."""
    runs, call = [], Entry.__call__
    monkeypatch.setattr(Entry, "__call__", lambda *arguments: runs.append(1) or call(*arguments))
    return runs


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_repeated_sizes_are_replayed_on_new_arrays(target, host_runs):
    compiled, rng = sdflow.compile(graphs.smoothing(), target), np.random.default_rng(0)
    for repeat in range(5):
        host_runs.clear()
        for size, steps in [(9, 1), (9, 6), (700, 6)]:
            x = rng.random(size)
            expected = graphs.smoothed(x, steps)
            compiled(x, steps)
            assert_matches(x, expected)
        assert bool(host_runs) == (repeat < 2)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_numbers_are_never_taken_for_addresses_or_replayed_stale(target):
    compiled, x = sdflow.compile(graphs.scaled("int64"), target), np.ones((1, 3), np.int64)
    for number in [1 << 44, 3 << 44, 5] * 3:
        assert compiled(x, number).tolist() == [[number] * 3]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_host_code_that_reads_data_runs_each_time(target):
    compiled = sdflow.compile(graphs.halving(), target)
    for first in (8.0, 8.0, 2.0, 64.0):
        x = np.array([first, 3 * first])
        compiled(x)
        assert x.tolist() == [1, 3]


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_long_loop_with_a_number_is_replayed(target):
    def relax(x, rate):
        for _ in range(12):
            x[:] = np.roll(x, 1) * rate + x.mean()
        return x

    program, start = sdflow.program(relax, target=target), np.random.default_rng(0).random(3000)
    for rate in [0.5] * 5 + [0.25] * 5:
        assert_matches(program(start.copy(), rate), relax(start.copy(), rate), start.size)


def test_the_extension_calls_the_driver_as_cuda_declares_it():
    pointer, calls, failures = ctypes.c_void_p, [], []

    @ctypes.CFUNCTYPE(ctypes.c_int, pointer, *[ctypes.c_uint] * 7, pointer, pointer, ctypes.POINTER(pointer))
    def launch_kernel(*arguments):
        *numbers, extra = arguments
        size = ctypes.c_size_t.from_address(extra[3]).value
        calls.append((*numbers, extra[0], extra[2], extra[4], ctypes.string_at(extra[1], size)))
        return 700 if len(calls) == 2 else 0

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(pointer))
    def get_current(context):
        context[0] = 55
        return 0

    fields = ctypes.cast(launch_kernel, pointer).value, 11, 22, 3, 64, 128
    launch = native.launcher(fields, struct.pack("qqi", 0, 9, 7), [(0, 1, 16)], failures.append)
    for address in (1000, 2000):
        launch([None, address])
        assert calls[-1] == (11, 3, 1, 1, 64, 1, 1, 128, 22, None, 1, 2, None, struct.pack("qqi", address + 16, 9, 7))
    assert failures == [700]
    address = ctypes.cast(get_current, pointer).value
    assert [native.context_test(address, context)() for context in (55, 56)] == [True, False]
