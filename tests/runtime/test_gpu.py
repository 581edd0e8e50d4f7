"""Device arrays of each library, their streams and their graphs, on a real GPU."""

import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import sdflow
from sdflow.runtime.calling.call import Call
from tests.api import graphs
from tests.support import assert_matches

pytestmark = pytest.mark.gpu
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

X = np.arange(12, dtype=np.float32).reshape(3, 4)
REPEATS = range(5)
BUSY_CYCLES = 50_000_000


@pytest.fixture(scope="module")
def scaled():
    return sdflow.compile(graphs.scaled(), "cuda")


@pytest.fixture(scope="module")
def accumulate():
    return sdflow.compile(graphs.accumulate(), "cuda")


@pytest.fixture(scope="module")
def smoothing():
    return sdflow.compile(graphs.smoothing(), "cuda")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def gpu():
    from sdflow.runtime.gpu.driver import Gpu

    gpu = Gpu.primary(0)
    with gpu.pushed():
        yield gpu


@pytest.fixture(params=["pycuda", "cupy", "torch", "jax"])
def library(request, gpu):
    module = pytest.importorskip(request.param.replace("pycuda", "pycuda.gpuarray"))
    to_device, to_host = {
        "pycuda": (lambda x: module.to_gpu(x), lambda x: x.get()),
        "cupy": (lambda x: module.asarray(x), lambda x: x.get()),
        "torch": (lambda x: module.from_numpy(x).cuda(), lambda x: x.cpu().numpy()),
        "jax": (lambda x: module.device_put(x), np.asarray),
    }[request.param]
    return SimpleNamespace(name=request.param, to_device=to_device, to_host=to_host)


def on_device(array):
    from pycuda import gpuarray

    return gpuarray.to_gpu(array)


def free_bytes():
    from pycuda import driver

    gc.collect()
    driver.Context.synchronize()
    return driver.mem_get_info()[0]


def test_results_are_of_the_arguments_own_type(scaled, library):
    for repeat in REPEATS:
        x = library.to_device(X + repeat)
        y = scaled(x, 2.0)
        assert type(y) is type(x)
        assert_matches(library.to_host(y), (X + repeat) * 2)


def test_writes_in_place_and_out(scaled, accumulate, library):
    x, out = library.to_device(X), library.to_device(X * 0)
    if library.name == "jax":
        with pytest.raises(sdflow.SdflowError, match="writable"):
            scaled(x, 1, out=out)
        return
    y, ones = library.to_device(np.zeros(1000)), library.to_device(np.ones(1000))
    for count in REPEATS:
        assert scaled(x, count, out=out) is out
        same, total = accumulate(y, ones)
        assert same is y
        assert_matches([library.to_host(z) for z in (out, y, total)], [X * count, np.full(1000, count + 1.0), 1000.0])
    with pytest.raises(ValueError, match="overlaps"):
        accumulate(y, y)


WEIGHTS = np.arange(4, dtype=np.float32)
PROGRAMS = {
    "a number on the device": lambda x, total: x / total,
    "a global array": lambda x, total: x * WEIGHTS,
    "a size from data": lambda x, total: x[x > total / 12],
    "a column-major result": lambda x, total: x.T * 2,
    "a result with permuted axes": lambda x, total: x.reshape(2, 2, 3).swapaxes(1, 2) * 2,
    "a branch on data": lambda x, total: x + 1 if x.max() > 3 else x - 1,
    "routines": lambda x, total: np.sort(x.T @ x, axis=0),
    "numbers of both kinds": lambda x, total: (x.sum(), float(x.min()), x.shape[0]),
}


@pytest.mark.parametrize("case", PROGRAMS)
def test_programs_follow_their_arguments_to_the_device(library, case):
    def on_host(value):
        return (
            tuple(map(on_host, value))
            if isinstance(value, tuple)
            else value
            if np.isscalar(value)
            else library.to_host(value)
        )

    program, x = sdflow.program(PROGRAMS[case]), library.to_device(X)
    total = sdflow.program(lambda x: x.sum())(x)
    for _ in REPEATS:
        assert_matches(on_host(program(x, total)), PROGRAMS[case](X, X.sum()))
    assert [variant.target for variant in program.variants] == ["cuda"]


def test_what_crosses_the_bus_needs_no_call_in_full(library, monkeypatch):
    offsets = np.zeros(4, np.float32)
    program = sdflow.program(lambda x, n: (float((x + offsets).max()), np.int64(n) + 1))
    for n in REPEATS:
        offsets[:] = n
        if n == 3:
            monkeypatch.delattr(Call, "run")
        top, count = program(library.to_device(X + n), n)
        assert (top, library.to_host(count)) == (11 + 2 * n, n + 1)


def test_an_argument_that_gives_only_its_shape_is_not_fetched(library, monkeypatch):
    program = sdflow.program(lambda x, like: x * len(like))
    for n in REPEATS:
        if n == 3:
            monkeypatch.delattr(Call, "run")
        assert_matches(library.to_host(program(library.to_device(X + n), library.to_device(X))), (X + n) * 3)


def test_a_number_on_the_device_stays_there(gpu):
    x, number = on_device(X), on_device(np.array(2, np.float32))
    scale = sdflow.program(lambda x, a: x * (a + 1) if a > 0 else x * 0)
    assert_matches(scale(x, number).get(), X * 3)
    assert sdflow.program(lambda x, a: x * a).variant(x, number).signature.tensors["a"].storage == "gpu_global"


def test_results_are_ordinary_pycuda_arrays_that_may_outlive_its_context(scaled):
    from sdflow.runtime.gpu.driver import Gpu

    with Gpu.primary(0).pushed():
        y = scaled(on_device(X), 2)
        assert_matches(y[1:].copy().get(), X[1:] * 2)
    del y


def test_device_arguments_may_overlap(gpu):
    def add_into(a, b):
        a += b

    program, expected = sdflow.program(add_into), np.arange(32.0)
    memory = on_device(expected)
    for first, second in [(0, 16)] * 3 + [(2, 0), (0, 2)]:
        for function, x in ((program, memory), (add_into, expected)):
            function(x[first : first + 8], x[second : second + 8])
    assert_matches(memory.get(), expected)


def test_device_arrays_may_run_on_the_cpu(library):
    x = library.to_device(X)
    y = sdflow.compile(graphs.scaled(), "cpu")(x, 3)
    assert type(y) is type(x)
    assert_matches(library.to_host(y), X * 3)


def test_anything_with_the_cuda_array_interface_or_dlpack(scaled, gpu, torch):
    x = torch.from_numpy(X).cuda()
    by_interface = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    by_dlpack = SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    for foreign in (by_interface, by_dlpack):
        assert_matches(scaled(foreign, 2).get(), X * 2)


def test_mixed_devices_are_refused(accumulate, gpu):
    with pytest.raises(sdflow.SdflowError, match="different devices"):
        accumulate(on_device(np.zeros(3)), np.zeros(3))


def test_gradients_are_refused_unless_they_are_off(scaled, torch):
    x = torch.from_numpy(X).cuda().requires_grad_()
    with torch.no_grad():
        for _ in REPEATS:
            assert_matches(scaled(x, 2).cpu().numpy(), X * 2)
    with pytest.raises(sdflow.SdflowError, match="gradients"):
        scaled(x, 2)


@pytest.mark.parametrize("explicit", [False, True])
def test_a_call_takes_its_turn_on_torchs_stream(scaled, torch, explicit):
    side, x = torch.cuda.Stream(), torch.zeros(3, 4, device="cuda")
    torch.cuda.synchronize()
    for value in REPEATS:
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY_CYCLES)
            x.fill_(value)
            y = None if explicit else scaled(x, 2)
        y = scaled(x, 2, stream=side) if explicit else y
        side.synchronize()
        assert (y == 2 * value).all()


def test_a_call_waits_for_another_librarys_stream(accumulate, torch):
    cupy = pytest.importorskip("cupy")
    y, x = cupy.zeros(4), torch.zeros(4, dtype=torch.float64, device="cuda")
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        for value in REPEATS:
            torch.cuda._sleep(BUSY_CYCLES)
            x.fill_(value)
            assert accumulate(y, x)[1].get() == 4 * value


def test_streams_of_cupy_and_pycuda_and_plain_handles(scaled, gpu):
    cupy = pytest.importorskip("cupy")
    from pycuda import driver

    own, other = cupy.cuda.Stream(non_blocking=True), driver.Stream()
    for stream, waiter in [(own, own), (other, other), (own.ptr, own)] * 3:
        results = [scaled(x, 2, stream=stream) for x in (cupy.asarray(X), on_device(X))]
        waiter.synchronize()
        assert_matches([y.get() for y in results], [X * 2] * 2)


@pytest.mark.parametrize("warm_calls", [1, 3])
def test_calls_can_be_captured_in_the_callers_graph(smoothing, accumulate, torch, warm_calls):
    start = np.random.default_rng(0).random(5000 + warm_calls)
    x, y = (torch.zeros(start.size, dtype=torch.float64, device="cuda") for _ in range(2))
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side if warm_calls > 1 else torch.cuda.current_stream()):
        for _ in range(warm_calls):
            smoothing(x, 6), accumulate(y, x)
    with torch.cuda.graph(graph, stream=side):
        smoothing(x, 6)
        total = accumulate(y, x)[1]
    for _ in range(2):
        x.copy_(torch.from_numpy(start))
        graph.replay()
        expected = graphs.smoothed(start, 6)
        assert_matches((x.cpu().numpy(), total.item()), (expected, expected.sum()), start.size)


def test_a_long_loop_becomes_a_cuda_graph(smoothing, gpu, monkeypatch):
    from sdflow.runtime.gpu.streams import CudaStream

    made, make = [], CudaStream.graph
    monkeypatch.setattr(CudaStream, "graph", lambda *arguments: made.append(1) or make(*arguments))
    start = np.random.default_rng(0).random(300)
    x = on_device(start)
    for _ in REPEATS:
        smoothing(x, 50)
    assert_matches(x.get(), graphs.smoothed(start, 50 * len(REPEATS)), length=1000)
    assert made == [1]


def test_a_second_call_on_a_stream_that_has_joined_a_capture_waits_for_its_arguments(scaled, torch):
    side, (a, b, ya, yb) = torch.cuda.Stream(), (torch.zeros(3, 4, device="cuda") for _ in range(4))
    for _ in REPEATS:
        scaled(a, 2, out=ya, stream=side)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scaled(a, 2, out=ya, stream=side)
        torch.cuda._sleep(BUSY_CYCLES)
        b.fill_(3)
        scaled(b, 2, out=yb, stream=side)
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert (yb == 6).all()


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_temporary_argument_outlives_a_call_on_another_stream(scaled, torch, name):
    module, side = pytest.importorskip(name), torch.cuda.Stream()
    a, y = (module.from_dlpack(torch.ones(1024, 1024, device="cuda")) for _ in range(2))
    for _ in REPEATS:
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY_CYCLES)
        scaled(a + 1, 2, out=y, stream=side)
        unrelated = module.full_like(a, 100)
        torch.cuda.synchronize()
        assert (y == 4).all() and (unrelated == 100).all()


def test_building_a_graph_lets_another_thread_wait_for_the_device(smoothing, torch):
    arrays, done = [torch.ones(3000 + n, dtype=torch.float64, device="cuda") for n in range(6)], threading.Event()

    def waits():
        while not done.wait(0.0003):
            torch.cuda.synchronize()

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(waits)
        try:
            for x in arrays * len(REPEATS):
                smoothing(x, 200)
        finally:
            done.set()
        waiting.result()
    assert all((x == 1).all() for x in arrays)


def test_threads_on_the_per_thread_stream_have_scratch_of_their_own(smoothing):
    cupy, starts = pytest.importorskip("cupy"), np.random.default_rng(0).random((4, 200_000))

    def work(start):
        with cupy.cuda.Stream.ptds:
            x = cupy.asarray(start)
            for _ in range(20):
                smoothing(x, 5)
            return x.get()

    with ThreadPoolExecutor(4) as pool:
        assert_matches(list(pool.map(work, starts)), [graphs.smoothed(start, 100) for start in starts], length=1000)


def test_mpi_is_given_memory_that_another_process_can_map(gpu):
    from sdflow.runtime.gpu.bindings import driver
    from sdflow.runtime.gpu.streams import stream_on

    stream = stream_on(gpu, 0)
    with stream.temporary(100) as pooled, stream.shareable(100) as plain:
        for address in (pooled, plain):
            assert stream.is_shareable(address) == (not driver.cuIpcGetMemHandle(address)[0])
        assert stream.is_shareable(plain)


def test_copies_and_fills_go_into_graphs(library):
    def shuffled(x, y):
        for _ in range(8):
            x, y = y.copy(), np.sort(x, axis=0) + y[::-1]
        return x, y

    program, (x, y) = sdflow.program(shuffled), map(library.to_device, (X, -X))
    for _ in range(6):
        assert_matches([*map(library.to_host, program(x, y))], shuffled(X, -X))


@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_may_share_a_program(smoothing, torch, own_streams):
    starts, results = np.random.default_rng(0).random((4, 3000)), {}

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream() if own_streams else None):
            x = torch.from_numpy(starts[number]).cuda()
            for _ in range(50):
                smoothing(x, 2)
            results[number] = x.cpu().numpy()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert_matches([results[n] for n in range(4)], [graphs.smoothed(start, 100) for start in starts], length=1000)


def test_the_call_after_running_out_of_memory_works(gpu):
    compiled, x = sdflow.compile(graphs.wasteful(), "cuda"), on_device(np.array([7.0]))
    for _ in range(3):
        with pytest.raises(MemoryError, match="GPU"):
            compiled(x, N=1 << 36)
        assert compiled(x, N=1000).get() == 7


def test_calls_leak_no_device_memory(accumulate, gpu):
    y, x = on_device(np.zeros(3000)), on_device(np.ones(3000))
    for _ in REPEATS:
        accumulate(y, x)
    losses = []  # a leak shows in every round, and another process's allocation only in some
    while len(losses) < 8 and all(loss > 2 << 20 for loss in losses):
        before = free_bytes()
        for _ in range(100_000):
            accumulate(y, x)
        losses.append(before - free_bytes())
    assert losses[-1] <= 2 << 20
    assert y.get()[0] == 100_000 * len(losses) + len(REPEATS)


def test_kept_memory_can_be_given_back(gpu):
    compiled, x = sdflow.compile(graphs.wasteful(), "cuda"), on_device(np.array([7.0]))
    for _ in REPEATS:
        compiled(x, N=1 << 24)
    before = free_bytes()
    sdflow.release_memory()
    assert free_bytes() - before >= 8 << 24
    assert compiled(x, N=1 << 24).get() == 7


def test_arrays_of_pycudas_own_context():
    script = """
import numpy, pycuda.autoinit, pycuda.gpuarray, sdflow
from tests.api import graphs
scaled = sdflow.compile(graphs.scaled(), "cuda")
x = pycuda.gpuarray.to_gpu(numpy.ones((1, 2), "f4"))
print([scaled(x, 2).get().sum().item() for _ in range(3)])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[4.0, 4.0, 4.0]\n", "")
