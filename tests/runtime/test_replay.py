import numpy as np
import pytest

import sdflow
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
