"""Signals, forks, threads and scarce memory, for real."""

import gc
import itertools
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdflow
from sdflow.runtime.build import toolchain
from sdflow.runtime.gpu.emulated import EmulatedStream, emulated_stream
from sdflow.runtime.tolerance import mismatch
from tests.support import assert_matches

X = np.random.default_rng(0).random((40, 300))


def centred(x):
    return x - x.mean(axis=0)


def start(tmp_path, script, **environment):
    path = tmp_path / "script.py"
    path.write_text("import numpy as np, sdflow\n" + textwrap.dedent(script))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([os.getcwd(), *sys.path])} | environment
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, path], stdout=pipe, stderr=pipe, text=True, env=environment)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_during_generated_code_is_raised_and_skips_no_work():
    @sdflow.program
    def churn(x, steps):
        for _ in range(steps):
            for k in range(100_000):
                x[k % 4] = np.sin(x[(k + 1) % 4]) + 1
            x[:] = np.linalg.solve(np.diag(x), x + 1)

    x = np.ones(4)
    for _ in range(3):
        churn(x, np.int64(1)), churn(x, np.int64(2))
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
                churn(x, np.int64(200))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def waiting(x, count):
    while x[0] > 0:
        x[1] += 1


def counting(x, count):
    for k in range(count):
        x[k % 4] = x[(k + 1) % 4] * 0.5


def waiting_in_the_last_row(x, count):
    for i in sdflow.map[0 : len(x)]:
        value = x[i]
        while value > len(x) - 1.5:
            value = value * 0.5 + len(x)
        x[i] = value


def sweeping(x, count):
    while count > 0:
        x[:] = np.roll(x, 1)


@pytest.mark.parametrize(
    ("function", "target"),
    [
        *((function, "cpu") for function in (waiting, counting, waiting_in_the_last_row)),
        *((function, "emulator") for function in (waiting_in_the_last_row, sweeping)),
        *(pytest.param(f, "cuda", marks=pytest.mark.gpu) for f in (waiting, waiting_in_the_last_row, sweeping)),
    ],
)
def test_ctrl_c_stops_a_loop_that_would_not_end(function, target):
    program, size = sdflow.program(function, target=target), 20_000
    program.prepare((np.zeros(size), 1 << 50), {})
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            program(np.arange(size) + 0.25, 1 << 50)
    if function is waiting_in_the_last_row:
        program(x := np.ones(size), 1 << 50)
        assert (x == 1).all()


@pytest.mark.parametrize("target", ["cpu", "emulator"])
def test_ctrl_c_ends_the_process_and_all_its_compilers(tmp_path, target):
    compiler, begun = tmp_path / "compiler", tmp_path / "begun"
    # Like a real one, it reads its source first. One whose start was interrupted gets none, and ends by itself.
    compiler.write_text(f"#!/bin/sh\ngrep -q . || exit\necho $$ >> {begun}\nexec sleep 100\n")
    compiler.chmod(0o700)
    begun.touch()
    (scratch := tmp_path / "scratch").mkdir()
    script = f"sdflow.program(lambda x: -x, target={target!r})(np.ones(3))"
    process = start(tmp_path, script, CXX=str(compiler), TMPDIR=str(scratch))
    while len(begun.read_text().split()) < 2:  # one of the two is in the background
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=50)[1].endswith("KeyboardInterrupt\n")
    assert not list(scratch.iterdir())
    for pid in begun.read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_ctrl_c_during_tuning_leaves_the_program_right(monkeypatch):
    program, calls, load = sdflow.program(centred), itertools.count(), toolchain.load

    def interrupted(*arguments, **options):
        if next(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return load(*arguments, **options)

    monkeypatch.setattr(toolchain, "load", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sdflow.tune(program, X, budget=100)
    assert_matches(program(X), centred(X), length=40, scale=1)


def test_a_disk_with_no_room_at_all_is_named_and_the_next_call_works(tmp_path):
    script = """
        import resource, warnings
        warnings.simplefilter("ignore")
        program, limits = sdflow.program(lambda x: -x), resource.getrlimit(resource.RLIMIT_FSIZE)
        for room in (0, 3000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            try:
                program(np.ones(1))
            except sdflow.SdflowError as error:
                print("space" in error.remedy or error)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        print(program(np.ones(1)))
    """
    process = start(tmp_path, script, SDFLOW_CACHE=str(tmp_path / "cache"), PYTHONDONTWRITEBYTECODE="1")
    assert process.communicate() == ("True\nTrue\n[-1.]\n", "")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_another_threads_compile(monkeypatch):
    program, inside, load = sdflow.program(centred), threading.Event(), toolchain.load
    loading = []

    def slow(*arguments, **options):
        loading.append(1), inside.set(), time.sleep(0.2), loading.pop()
        return load(*arguments, **options)

    def in_child():
        os._exit(len(loading) or bool(mismatch(program(X), centred(X), X.size)))

    monkeypatch.setattr(toolchain, "load", slow)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(program, X)
        assert inside.wait(60), result.exception()
        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0
    assert_matches(result.result(), centred(X), length=40, scale=1)


@pytest.mark.skipif(sys.platform != "linux", reason="it names GNU's OpenMP")
def test_a_child_may_use_openmp_that_only_another_library_had_started(tmp_path):
    script = """
        import ctypes, os, signal
        program = sdflow.program(lambda x: np.exp(x))
        nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None)
        ctypes.CDLL("libgomp.so.1").GOMP_parallel(nothing, None, 2, 0)
        if not os.fork():
            signal.alarm(60)
            os._exit(int(program(np.zeros(1 << 20)).sum() != 1 << 20))
        print(os.wait()[1])
    """
    assert start(tmp_path, script, OMP_NUM_THREADS="2").communicate()[0] == "0\n"


def test_a_team_may_be_smaller_than_was_asked_for(tmp_path):
    script = """
        def totals(x, bins):
            return x.sum(), x.sum(axis=0), x.argmax(), np.bincount(bins, minlength=9), np.cumsum(bins)
        x, bins = np.random.default_rng(0).integers(99, size=(9000, 50)), np.arange(500_000) % 9
        print(all(map(np.array_equal, sdflow.program(totals)(x, bins), totals(x, bins))))
    """
    assert start(tmp_path, script, OMP_NUM_THREADS="7", OMP_THREAD_LIMIT="3").communicate() == ("True\n", "")


@pytest.mark.parametrize("target", ["cpu", "emulator"])
def test_threads_get_their_own_results_and_errors(target):
    program = sdflow.program(lambda x, rows: np.sort(x[rows].sum(axis=0)), target=target)

    def work(number):
        try:
            return program(X, np.array([0, number]))
        except IndexError as error:
            return str(error)

    with ThreadPoolExecutor(6) as pool:
        numbers = np.random.default_rng(0).permutation(80)
        for number, result in zip(numbers, pool.map(work, numbers), strict=True):
            if number < len(X):
                assert_matches(result, np.sort(X[0] + X[number]))
            else:
                assert f"index {number} " in result


def test_device_memory_may_run_out_at_any_allocation(monkeypatch):
    def function(x):
        return np.sort(x.sum(axis=0)) @ x.T, x[x > 0.99]

    program, stream, allocate = sdflow.program(function, target="emulator"), emulated_stream(), EmulatedStream.allocate
    program(X)
    held = set(stream.blocks)
    for failing in itertools.count():
        counter = itertools.count()

        def scarce(self, size, failing=failing, counter=counter):
            if next(counter) == failing:
                raise MemoryError
            return allocate(self, size)

        monkeypatch.setattr(EmulatedStream, "allocate", scarce)
        try:
            result = program(X)
            break
        except MemoryError:
            assert set(stream.blocks) == held
    assert failing > 4
    assert_matches(result, function(X), length=X.size)


def resident_bytes():
    gc.collect()
    with open("/proc/self/statm") as figures:
        return int(figures.read().split()[1]) * resource.getpagesize()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_calls_that_fail_or_return_sizes_from_data_leak_nothing():
    program, x = sdflow.program(lambda x, i: np.sort(x[x > 0])[i]), np.ones(20_000)

    def calls(count):
        for _ in range(count):
            program(x, np.arange(20_000))
            with pytest.raises(IndexError):
                program(x, np.arange(20_000) + 1)

    calls(20)
    before = resident_bytes()
    calls(300)
    assert resident_bytes() - before < 30 * x.nbytes


def test_sums_have_the_same_bits_however_many_threads_there_really_are(tmp_path):
    script = """
        def totals(x):
            ragged = 0.0
            for i in sdflow.map[0 : len(x)]:
                for j in range(i % 7):
                    ragged += x[i, j]
            return x.sum(), x[1::2, ::-1].sum(axis=0), ragged
        x = np.random.default_rng(0).random((9001, 50))
        results = np.hstack(sdflow.program(totals)(x))
        print(np.allclose(results, np.hstack(totals(x))), results.tobytes().hex())
    """
    settings = [{"OMP_THREAD_LIMIT": "1"}, {"OMP_THREAD_LIMIT": "2"}, {}]
    printed = {start(tmp_path, script, OMP_NUM_THREADS="5", **each).communicate() for each in settings}
    assert len(printed) == 1 and printed.pop()[0].startswith("True")
