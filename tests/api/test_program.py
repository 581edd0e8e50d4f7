import functools
import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdflow
from sdflow.api.generality import Generality
from sdflow.runtime.build import cache
from tests.support import NATIVE_TARGETS, TARGETS, assert_matches

X = np.random.default_rng(0).random((6, 8))
REPEATS = range(4)  # a full call, the one that learns, and shortcuts
GAIN = 2.0
WEIGHTS = np.arange(8.0)


@sdflow.program
def row_sums(x):
    return x.sum(axis=1)


def add_into(a, b):
    a += b


def amplified(x):
    return x * GAIN + WEIGHTS


@pytest.mark.parametrize("target", TARGETS)
def test_it_takes_what_the_function_takes(target):
    def mixed(x, scale=2.0, *more, flip=False, pair=(1, 2.5)):
        y = x[::-1] if flip else x
        return y * scale + pair[1], (len(more) + pair[0], x.max())

    program = sdflow.program(mixed, target=target)
    for count in REPEATS:
        assert_matches(program(X), mixed(X))
        assert_matches(program(flip=True, scale=count / 2, x=X), mixed(X, count / 2, flip=True))
        assert_matches(program(X, 1.5, X, pair=(1, count / 2)), mixed(X, 1.5, X, pair=(1, count / 2)))
    assert len(program.variants) == 3
    with pytest.raises(TypeError, match="missing a required argument"):
        program()


def test_it_is_a_decorator_of_functions_and_methods():
    class Layer:
        gain = 3.0

        @sdflow.program(target="interpreter")
        def apply(self, x):
            """Scales."""
            return x * self.gain

    assert_matches(Layer().apply(X), X * 3)
    assert (Layer.apply.__name__, Layer.apply.__doc__) == ("apply", "Scales.")


def test_parameters_named_out_and_stream_are_the_functions_own():
    @sdflow.program
    def fill(x, out, stream):
        out[:] = x + stream

    for count in REPEATS:
        out = np.empty_like(X)
        assert fill(X, out=out, stream=count) is None
        assert_matches(out, X + count)


def test_each_dtype_and_layout_gets_its_own_code():
    views = [X, X.astype(np.float32), np.asfortranarray(X), X[::-1, ::2], np.broadcast_to(X[0], X.shape), X[:1], X[:0]]
    for x in views * 3:
        assert row_sums(x).dtype == x.dtype
        assert_matches(row_sums(x), x.sum(axis=1), length=8)


@pytest.mark.parametrize("target", TARGETS)
def test_overlapping_arguments_mean_what_they_do_in_numpy(target):
    program = sdflow.program(add_into, target=target)
    for first, second in [(0, 16)] * 3 + [(2, 0), (0, 2), (0, 0)]:
        ours, expected = np.arange(32.0), np.arange(32.0)
        for function, memory in ((program, ours), (add_into, expected)):
            function(memory[first : first + 8], memory[second : second + 8])
        assert_matches(ours, expected)


def test_writes_that_numpy_refuses_or_that_cannot_be_followed():
    program, x = sdflow.program(add_into, target="interpreter"), np.zeros(8)
    with pytest.raises(ValueError, match="read-only"):
        program(np.broadcast_to(x, (2, 8)), x)
    with pytest.raises(sdflow.SdflowError, match="different types"):
        program(x, x.view(np.int64))


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_changed_globals_are_noticed(target, monkeypatch):
    program = sdflow.program(amplified, target=target)
    for gain, weights in [(2.0, np.arange(8.0)), (3.0, np.arange(8.0)), (2.0, np.ones(8))]:
        monkeypatch.setitem(globals(), "GAIN", gain)
        monkeypatch.setitem(globals(), "WEIGHTS", weights)
        for _ in REPEATS:
            weights += 1
            assert_matches(program(X), amplified(X))
    assert len(program.variants) <= 2


def test_changed_closures_are_noticed():
    offset = 1

    @sdflow.program
    def shifted(x):
        return x + offset

    for offset in (1, 1, 1, 2, 2.5):
        assert_matches(shifted(X), X + offset)


def test_a_thousand_row_counts_need_few_variants():
    generality = Generality(row_sums.to_graph(X), wide_accesses=True)
    rows, columns = (extent.name for extent in row_sums.to_graph(X).tensors["x"].shape)
    counts = np.random.default_rng(0).permutation(np.geomspace(2, 1e9, 1000).astype(int)).tolist()
    choices = [generality.choose({rows: count, columns: 8}) for count in counts]
    assert len(set(choices)) <= 13  # none and one are graphs of their own
    assert dict(choices[0].exact) == {rows: counts[0], columns: 8}
    assert dict(choices[-1].exact) == {columns: 8}


def test_short_rows_of_large_arrays_stay_exact():
    generality = Generality(row_sums.to_graph(X), wide_accesses=False)
    rows, columns = (extent.name for extent in row_sums.to_graph(X).tensors["x"].shape)
    for length in range(2, 30):
        generality.choose({rows: 100 + length, columns: length})
    assert generality.choose({rows: 1000, columns: 7}).exact == ()
    assert generality.choose({rows: 10**6, columns: 7}).exact == ((columns, 7),)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_general_variants_are_right_at_every_size(target):
    program, x = sdflow.program(row_sums, target=target), np.random.default_rng(0).random((100, 8))
    for count in range(97, 39, -3):
        assert_matches(program(x[:count]), x[:count].sum(axis=1), length=8)
    assert len(program.variants) == 4


def test_a_counter_does_not_compile_at_each_value():
    @sdflow.program
    def row(x, t):
        return x[t] * t

    for t in range(6):
        assert_matches(row(X, t), X[t] * t)
    assert len(row.variants) == 2
    with pytest.raises(IndexError):
        row(X, 6)


def test_a_misaligned_array_gets_code_that_reads_it_in_place():
    program, memory = sdflow.program(row_sums, target="emulator"), np.arange(65, dtype=np.float32)
    for x in (memory[:64].reshape(2, 32), memory[1:].reshape(2, 32)):
        assert_matches(program(x), x.sum(axis=1))
        assert program.variant(x).signature.alignment("x") == np.gcd(x.ctypes.data, 16)


SCRIPT = """
import sys, numpy, sdflow, helper
print(sdflow.program(helper.outer)(numpy.ones(2))[0], "sdflow.transformations.auto.pipeline" in sys.modules)
assert not {"scipy", "sdflow.files", "sdflow.frontend.index.lowering"} & sys.modules.keys()
"""


def test_a_new_process_reuses_the_cache_unless_a_helper_has_changed(tmp_path):
    def run(factor, seed):
        (tmp_path / "other.py").write_text(f"def inner(x):\n    return x * {factor}\n")
        environment = {"PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join([str(tmp_path), os.getcwd(), *sys.path])}
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.check_output(command, env=os.environ | environment, text=True).split()

    (tmp_path / "helper.py").write_text("import other\ndef outer(x):\n    return other.inner(x)\n")
    factor = os.getpid()
    assert run(factor, "1") == [f"{factor}.0", "True"]
    assert run(factor, "2") == [f"{factor}.0", "False"]
    assert run(factor + 0.5, "1") == [f"{factor}.5", "True"]


def test_another_version_of_sdflow_builds_anew(monkeypatch):
    def builds():
        sdflow.program(row_sums).variant(X)
        return set(cache.folder().glob("*.build"))

    before = builds()
    monkeypatch.setattr(cache, "version", lambda: f"another {os.getpid()}")
    assert builds() - before


def test_threads_may_call_one_program_at_once():
    program, inputs = sdflow.program(row_sums), [X * k for k in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert_matches(list(pool.map(program, inputs)), [x.sum(axis=1) for x in inputs], length=8)
    assert len(program.variants) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_parallel_code_that_its_parent_has_run():
    x, context = np.ones((1024, 1024)), multiprocessing.get_context("fork")
    assert "#pragma omp" in row_sums.variant(x).source or os.cpu_count() == 1
    row_sums(x)
    child = context.Process(target=lambda: os._exit(int(row_sums(x)[-1] != 1024)), daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert row_sums(x)[0] == 1024


def test_programs_pickle_for_other_processes(tmp_path, monkeypatch):
    (tmp_path / "jobs.py").write_text("import sdflow\n@sdflow.program\ndef double(x):\n    return x * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    import jobs

    assert pickle.loads(pickle.dumps(jobs.double)) is jobs.double
    wrapped = pickle.loads(pickle.dumps(sdflow.program(add_into, target="interpreter")))
    assert (wrapped.target, wrapped.__wrapped__) == ("interpreter", add_into)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for function in (jobs.double, jobs.double.variant(X)):
            assert_matches(pool.apply(function, [X]), X * 2)


def test_an_interrupted_compile_can_be_tried_again(monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    program = sdflow.program(row_sums)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sdflow.runtime.build.toolchain.load", interrupt)
        program(X)
    assert_matches(program(X), X.sum(axis=1), length=8)


def test_calls_leak_no_memory():
    program = sdflow.program(lambda x, a: (x * a, x.sum()))
    call = functools.partial(program, X, a=2.0)
    for _ in REPEATS:
        call()
    references = sys.getrefcount(X), sys.getrefcount(X.dtype)
    tracemalloc.start()
    for _ in range(100_000):
        call()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 10_000
    assert (sys.getrefcount(X), sys.getrefcount(X.dtype)) == references


def test_large_results_are_ordinary_arrays_that_share_nothing():
    program, x = sdflow.program(lambda x, a: x * a), np.ones(1 << 16)
    results = [program(x, float(a)) for a in range(6)]
    sdflow.release_memory()
    assert [y[-1] for y in results] == list(range(6))
    results[-1].resize(1 << 17, refcheck=False)
    assert results[-1].sum() == 5 << 16


@pytest.mark.parametrize("target", TARGETS)
def test_a_graph_keeps_its_functions_defaults_and_global_arrays(target, tmp_path):
    order, phases = np.array([2, 0, 1]), np.array([1j, -0.0, 2.5], np.complex64)

    def shuffled(x, scale=0.5, times=2):
        for _ in range(times):
            x = x[order] * scale
        return x * phases

    x = np.arange(3.0)
    sdflow.save(sdflow.program(shuffled).to_graph(x, 9.0), tmp_path / "g.sdflow")
    compiled = sdflow.compile(sdflow.load(tmp_path / "g.sdflow"), target)
    for _ in range(3):
        assert_matches(compiled(x), shuffled(x))
        assert_matches(compiled(x, 2.0, times=1), shuffled(x, 2.0, times=1))
