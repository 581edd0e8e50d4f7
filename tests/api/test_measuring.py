"""`profile` and `tune`."""

import numpy as np
import pytest

import sdflow
from sdflow.api import tune as tuner
from sdflow.runtime.bench import Bench, Measurement
from tests.api import graphs
from tests.support import GPU_TARGETS, NATIVE_TARGETS, assert_matches

X = np.random.default_rng(0).random((64, 512), np.float32)


def normalize(x):
    x /= x.sum(axis=1, keepdims=True)


@pytest.fixture
def short_search(monkeypatch, tmp_path):
    """Two candidates, of which the first seems the fastest."""
    candidates, times = tuner.candidates, iter([3.0, 1.0, 1.0, 2.0])
    monkeypatch.setattr(tuner, "candidates", lambda *given: list(candidates(*given))[-2:])
    monkeypatch.setattr(Bench, "measure", lambda bench: Measurement(next(times), {}))
    monkeypatch.setenv("SDFLOW_CACHE", str(tmp_path))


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


def test_a_profile_on_the_cpu_has_the_whole_run():
    x = X.copy()
    profile = sdflow.profile(normalize, x)
    assert (profile.kernels, profile.bytes, profile.seconds > 0) == ((), X.nbytes, True)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_the_winner_is_kept_for_later_programs(target, short_search):
    program, x = sdflow.program(normalize, target=target), X.copy()
    planned = program.variant(x).source
    tuning = sdflow.tune(program, x)
    assert (tuning.before, tuning.after, tuning.tried, tuning.rejected) == (3, 1, 2, ())
    np.testing.assert_array_equal(x, X)
    assert planned != program.variant(x).source == sdflow.program(normalize, target=target).variant(x).source
    program(x)
    assert_matches(x, X / X.sum(axis=1, keepdims=True, dtype=float), length=512)


def test_a_wrong_candidate_never_wins(short_search, monkeypatch):
    outputs, errors = Bench.outputs, iter([0, 1, 1])
    monkeypatch.setattr(Bench, "outputs", lambda bench: {"x": outputs(bench)["x"] + next(errors)})
    tuning = sdflow.tune(sdflow.program(normalize), X.copy())
    assert tuning.plans == {}
    assert ["is wrong" in reason for _, reason in tuning.rejected] == [True, True]


def test_an_interrupted_search_keeps_the_best_so_far(short_search, monkeypatch):
    def once(search, *candidate, attempt=tuner.Search._attempt):
        attempt(search, *candidate)
        raise KeyboardInterrupt

    monkeypatch.setattr(tuner.Search, "_attempt", once)
    program, x = sdflow.program(normalize), X.copy()
    planned = program.variant(x).source
    with pytest.raises(KeyboardInterrupt):
        sdflow.tune(program, x)
    assert program.variant(x).source != planned


def test_the_budget_is_kept():
    assert sdflow.tune(sdflow.program(normalize), X.copy(), budget=0).tried == 0
    with pytest.raises(sdflow.SdflowError, match="seconds"):
        sdflow.tune(sdflow.program(normalize), X, budget=-1)


def test_a_program_that_only_calls_a_library_is_timed_on_the_device():
    x = np.ones((256, 256), np.float32)
    report = sdflow.profile(sdflow.program(lambda x: x @ x, target="emulator"), x)
    assert report.seconds == sum(kernel.seconds for kernel in report.kernels) > 0
